"""The `features` parser: any table of `tf.train.Example`s or `SequenceExample`s, a batch at a time."""

import dataclasses
import functools
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from official_inputs.errors import check_bool, check_choice, warn
from official_inputs.modes import Mode
from official_inputs.ops import padding
from official_inputs.parsers.options import options_from
from official_inputs.parsers.tables.columns import TableColumn, schema_from
from official_inputs.parsers.tables.sampled_columns import SampledColumns
from official_inputs.parsers.tables.table import from_columns, parse_table, takes_column
from official_inputs.parsing.built_in import BuiltIn, Context, Inputs, Lengths
from official_inputs.parsing.parser import Parser

_MASK = "_mask"


def padded(column: TableColumn, rows: Any, count: int | None) -> Any:
    """The `count` rows that `parse_table` gave, as the schema asks for them."""
    if column.ragged or not column.is_variable:
        return rows
    return _dense(rows, [count, *column.padded_shape], column.padding)


def mask_of(column: TableColumn, rows: tf.RaggedTensor, count: int | None) -> tf.Tensor | tf.RaggedTensor:
    """1 where `padded` has the record's own values, else 0. Its shape ends with the column's last -1."""
    mask = rows.with_flat_values(tf.ones(tf.shape(rows.flat_values)[:1], tf.int32))
    return mask if column.ragged else _dense(mask, [count, *column.padded_shape[: rows.ragged_rank]], 0)


def lengths_of(column: TableColumn, rows: Any) -> list[tf.Tensor]:
    """Each row's length, along each axis that has no static size once it is padded."""
    found = []
    for axis, size in enumerate(column.padded_shape, 1):
        if size is None:
            lengths = rows.row_lengths(axis)
            longest = tf.maximum(tf.reduce_max(lengths, list(range(1, axis))), 0) if axis > 1 else lengths
            found.append(tf.cast(longest, tf.int32))
    return found


def _dense(rows: tf.RaggedTensor, shape: list[int | None], padding: Any) -> tf.Tensor:
    return tf.ensure_shape(rows.to_tensor(tf.constant(padding, rows.dtype), shape=shape), shape)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FeaturesOptions:
    """The options of `features`.

    Args:
        schema: A dict of columns, or the path of a JSON file: such a dict, MindSpore's schema, or that of
            `convert csv`. By default one is found.
        columns: The names of the inputs. By default all but the label and the weight.
        label: A column's name, or a list of names for a dict of labels.
        weight: The name of the column of sample weights.
        with_mask: Adds an int32 input `NAME_mask` for each column with a `-1`, labels too. It is 1 where the
            record has a value, and its shape ends with the column's last `-1`.
        stack: Gives the inputs as one float32 matrix, for a plain MLP. They lie side by side, in the order of
            `columns`, and have to be numbers of a fixed shape.
    """

    schema: Any = None
    columns: Sequence[str] | None = None
    label: str | Sequence[str] | None = None
    weight: str | None = None
    with_mask: bool = False
    stack: bool = False

    def __post_init__(self) -> None:
        check_bool("stack", self.stack)
        check_bool("with_mask", self.with_mask)
        for option, value in (("columns", self.columns), ("label", self.label)):
            is_list = isinstance(value, list | tuple) and value and all(isinstance(x, str) for x in value)
            if not (value is None or isinstance(value, str) or is_list):
                raise ValueError(f"{option}={value!r} must be a column's name, or a list of names.")
        if self.weight is not None and (self.label is None or not isinstance(self.weight, str)):
            raise ValueError(f"weight={self.weight!r} must be a column's name, and needs a label too.")

    def inputs(self, known: Iterable[str]) -> list[str]:
        targets = _names(self.label) + _names(self.weight)
        return [name for name in _names(self.columns) or known if name not in targets]

    def wanted(self, known: Sequence[str], *, labelled: bool) -> list[str]:
        names = {"columns": self.inputs(known)}
        if labelled:
            names |= {"label": _names(self.label), "weight": _names(self.weight)}
        for option, listed in names.items():
            for name in listed:
                check_choice(option, name, known)
        if not names["columns"]:
            raise ValueError("No column is left as an input beside the label and the weight. Add one.")
        return list(dict.fromkeys(name for listed in names.values() for name in listed))


def features(
    params: Mapping[str, Any], mode: Mode, sample: Sequence[bytes] = (), rows_per_record: int = 1
) -> Parser:
    """Any table of `tf.train.Example`s or `SequenceExample`s, as a dict of columns.

    With `label` it gives `(inputs, label)`, and with `weight` too `(inputs, label, weight)`. `PREDICT` gives
    the inputs alone, and needs neither in the records.

    **A schema** is a dict of columns. Each is a type's name, or a dict with these keys:

    - `type`: `int8` to `int64`, `uint8` to `uint64`, `bool`, `float16`, `bfloat16`, `float32`, `float64` or
      `string`.
    - `shape`: that of one row, by default `[]`. One size may be `-1`, for any length.
    - `default`: one value, or a list of the shape, for a record that lacks the column. With a `-1`, such a
      record has length 0, and this is the padding.
    - `raw`: true if the values are stored as little-endian bytes. For `int8` and `uint8` this is seen from
      the records.
    - `ragged`: true for a `tf.RaggedTensor` in place of padding.
    - `pad_to`: pads the `-1` to this size, for static shapes. A longer row is an error. For two, give a list
      with a size or `None` for each.
    - `feature_list`: whether it is a `SequenceExample`'s feature list. By default the records tell. True
      allows a `-1` for the frames and another within a frame.

    Stored whole numbers can be read as any type of number, and stored floats as any float. A value that its
    type can't hold is an error that names the column, so nothing wraps around. Floats are rounded as usual. A
    column that none of the first records has, or has with that type and length, is refused when the `InputFn`
    is made, unless it is absent and has a `default`.

    Without a schema, one is found in the first records (up to 100) and printed to standard error. Pin it for
    any run that matters: a column that is rare, or whose length varies only later, doesn't show there.

    MindSpore's schema has `columns` as a mapping or a list, each with `type`, `rank` and `shape`. Its
    `numRows` doesn't limit the rows: use `InputFn(num_examples=...)`.

    **Padding.** Each `-1` is padded with the column's `default`, or else with 0 or `""`. It is padded to its
    `pad_to`, or else to the batch's longest. With a `Bucket`, every `-1` that has no `pad_to` is padded to
    the step's one length, and a ragged column becomes dense.

    **Feature lists.** Each feature of a `SequenceExample`'s context is a column like any other. A feature
    list's `shape` is its number of frames, and then the shape of one frame.

    | Case | What happens |
    | --- | --- |
    | A record lacks the list | It has no frames. Where the shape fixes their number, that is an error |
    | A frame is empty | It gets the `default`. Without one it is an error, unless its shape has a `-1` |
    | A frame has another length, or another type | An error that names the record and the column |
    | The context has the same key | It is refused, unless `feature_list` says which of the two to read |
    | The list is too rare to be in the first records | Give it `"feature_list": True` and a `default` |

    With `rows_per_record` above 1, feature lists and shapes with a `-1` are refused.
    """
    options = options_from(FeaturesOptions, params, "The features parser")
    if options.schema is None and not sample:
        return Parser(batch=_needs_sample)
    labelled = options.label is not None and mode is not Mode.PREDICT
    columns = _columns(options, sample, rows_per_record, labelled=labelled)
    inputs = options.inputs(column.name for column in columns)
    masked = _masked(columns, options, mode) if options.with_mask else []
    measured = [column for column in columns if None in column.padded_shape]
    pads = any(column.padding for column in measured)  # Otherwise a Bucket's zeros will do.

    def parse(given: Inputs, context: Context) -> Any:
        if isinstance(given.records, Mapping):
            rows, count = from_columns(given.records, columns), None
        else:
            records = tf.convert_to_tensor(given.records)
            rows, count = parse_table(records, columns, rows_per_record), records.shape[0]
        table = {each.name: padded(each, rows[each.name], count) for each in columns}
        masks = {each.name + _MASK: mask_of(each, rows[each.name], count) for each in masked}
        if pads and context.length is not None:
            fills = {each.name: each.padding for each in columns}, dict.fromkeys(masks, 0)
            table, masks = padding.padded((table, masks), context.length, first_axis=1, fills=fills)
        x = {name: table[name] for name in inputs} | masks
        if options.stack:
            x = _side_by_side(list(x.values()))
        if not labelled:
            return x
        label = options.label
        y = table[label] if isinstance(label, str) else {name: table[name] for name in _names(label)}
        return (x, y) if options.weight is None else (x, y, table[options.weight])

    def measure(records: tf.Tensor) -> tf.Tensor:
        rows = parse_table(records, columns, rows_per_record)
        lengths = [found for each in measured for found in lengths_of(each, rows[each.name])]
        # With the other columns unused, a bad value in them could go unnoticed.
        with tf.control_dependencies(tf.nest.flatten(rows, expand_composites=True)):
            return tf.reduce_max(lengths, axis=0)

    def on_columns(specs: Mapping[str, tf.TensorSpec]) -> Any:
        fits = (each.name in specs and takes_column(each, specs[each.name]) for each in columns)
        return ([each.name for each in columns], dict) if all(fits) else None

    if options.stack:
        for column in columns:
            if column.name in inputs and (
                column.dtype == tf.string or column.ragged or None in column.padded_shape
            ):
                raise ValueError(
                    f"stack=True takes numbers of a fixed shape, and the column {column.name!r} is none. "
                    "Leave it out of columns, or turn it into numbers first, as pandas.get_dummies does."
                )
    lengths = Lengths(measure, {}, pads) if measured else None
    return Parser(batch=BuiltIn(parse=parse, lengths=lengths, on_columns=on_columns))


def _side_by_side(columns: Sequence[tf.Tensor]) -> tf.Tensor:
    floats = [tf.cast(column, tf.float32) for column in columns]
    if all(column.shape.rank == 1 for column in floats):
        return tf.transpose(tf.stack(floats))  # Quicker than stacking along the last axis.
    return tf.concat([tf.reshape(x, [x.shape[0] or -1, x.shape[1:].num_elements()]) for x in floats], 1)


def _masked(columns: Sequence[TableColumn], options: FeaturesOptions, mode: Mode) -> list[TableColumn]:
    masked = [column for column in columns if column.is_variable and column.name != options.weight]
    if not masked and not (options.label and mode is Mode.PREDICT):  # The label may have one.
        raise ValueError(
            "with_mask=True would be ignored, since no column has a -1 in its shape. Leave it out."
        )
    if taken := {column.name + _MASK for column in masked} & {column.name for column in columns}:
        raise ValueError(
            f"with_mask=True would replace the column {min(taken)!r}. Leave that out of columns."
        )
    return masked


def _columns(
    options: FeaturesOptions, sample: Sequence[bytes], rows: int, *, labelled: bool
) -> list[TableColumn]:
    sampled, given = SampledColumns(sample, rows), options.schema
    if given is None:
        given = sampled.found(options.wanted(sampled.names(), labelled=labelled))
        _show(",\n".join(f"  {_json(name)}: {_json(column)}" for name, column in given.items()))
    schema = schema_from(given)
    if schema.num_rows and 0 < schema.num_rows < len(sample) * rows:
        warn(
            f"The schema's numRows is {schema.num_rows}, but there are more rows, and all are read. "
            f"To stop where MindSpore does, set num_examples={schema.num_rows}."
        )
    if labelled and (weight := schema.columns.get(options.weight or "")):
        _check_weight(weight)
    wanted = options.wanted(list(schema.columns), labelled=labelled)
    return [sampled.fitted(schema.columns[name]) for name in wanted]


def _check_weight(column: TableColumn) -> None:
    if column.ragged or column.dtype in (tf.string, tf.bool):
        raise ValueError(f"weight={column.name!r} must be a column of numbers that is not ragged.")


@functools.lru_cache(maxsize=1)  # Each changed copy of an input function finds it again.
def _show(lines: str) -> None:
    print(
        f"The schema found in the first records. To pin it, pass it as schema:\n{{\n{lines}\n}}",
        file=sys.stderr,
    )


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _names(value: str | Sequence[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else list(value or ())


def _needs_sample(records: tf.Tensor) -> Any:
    raise ValueError("The features parser needs a schema, or a source to find one in. Hand it to oi.InputFn.")
