"""The `click_logs` parser: rows of feature ids and their values, for Wide & Deep, DeepFM or DLRM."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.errors import as_int, check_choice
from official_inputs.modes import Mode
from official_inputs.ops.checks import require
from official_inputs.parsers.options import as_sizes, options_from
from official_inputs.parsers.tables.columns import TableColumn
from official_inputs.parsers.tables.sampled_columns import SampledColumns
from official_inputs.parsers.tables.table import parse_table
from official_inputs.parsing.built_in import BuiltIn, Context, Inputs
from official_inputs.parsing.parser import Parser

_MOST_IDS = 2**31


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClickLogOptions:
    """The options of `click_logs`.

    Args:
        layout: `"wide_and_deep"` for Wide & Deep and DeepFM, or `"ranking"` for Model Garden's ranking
            models.
        num_fields: How many ids a row has.
        num_ids: An id from this up is an error. One below 0 or beyond int32 always is.
        num_dense_features: With `"ranking"`: how many fields at the start give the dense features. By default
            13.
        vocab_sizes: With `"ranking"`: the sparse fields' sizes, which `convert criteo` prints. Each field's
            ids then count from 0, as Model Garden needs. Without it they are ids of one shared table.
    """

    layout: str = "wide_and_deep"
    num_fields: int = 39
    num_ids: int | None = None
    num_dense_features: int | None = None
    vocab_sizes: Sequence[int] | None = None

    def __post_init__(self) -> None:
        check_choice("layout", self.layout, ("wide_and_deep", "ranking"))
        as_int("num_fields", self.num_fields, minimum=1)
        if self.num_ids is not None and as_int("num_ids", self.num_ids, minimum=1) > _MOST_IDS:
            raise ValueError(f"num_ids={self.num_ids} is more than int32 holds. Use the features parser.")
        if self.layout != "ranking":
            if self.num_dense_features is not None or self.vocab_sizes is not None:
                raise ValueError("num_dense_features and vocab_sizes would be ignored. Set layout='ranking'.")
            return
        sparse = self.num_fields - as_int("num_dense_features", self.dense, minimum=0)
        if sparse < 1:
            raise ValueError(f"num_dense_features={self.dense} must be below num_fields={self.num_fields}.")
        if self.vocab_sizes is not None:
            as_sizes("vocab_sizes", self.vocab_sizes, (sparse,), f"a size for each of {sparse} sparse fields")

    @property
    def dense(self) -> int:
        return 13 if self.num_dense_features is None else self.num_dense_features


def click_logs(
    params: Mapping[str, Any], mode: Mode, sample: Sequence[bytes] = (), rows_per_record: int = 1
) -> Parser:
    """Rows of feature ids and their values, for models of clicks.

    It reads records with `feat_ids`, `feat_vals` and `label`, as `convert criteo` writes them. It gives
    `(inputs, label)`, or in `PREDICT` the inputs. The label is float32 `[batch, 1]`. By default the inputs
    are:

    | `layout` | Input | Type and shape |
    | --- | --- | --- |
    | `"wide_and_deep"` | `feat_ids` | int32 `[batch, 39]` |
    | | `feat_vals` | float32 `[batch, 39]` |
    | `"ranking"` | `dense_features` | float32 `[batch, 13]` |
    | | `sparse_features` | A dict of int32 `[batch]`, under `"0"` to `"25"` |
    """
    options = options_from(ClickLogOptions, params, "The click_logs parser")
    fields, limit = (options.num_fields,), options.num_ids or _MOST_IDS
    columns = [
        TableColumn(name="feat_ids", dtype=tf.int32, stored="int64_list", shape=fields, limit=limit),
        TableColumn(name="feat_vals", dtype=tf.float32, stored="float_list", shape=fields),
    ]
    if mode is not Mode.PREDICT:
        columns.append(TableColumn(name="label", dtype=tf.float32, stored="float_list", shape=(1,)))
    sampled = SampledColumns(sample, rows_per_record)
    try:
        columns = [sampled.fitted(column) for column in columns]
    except ValueError as error:
        raise ValueError(
            f"{error} click_logs takes its shapes from num_fields, and needs labels except to predict. "
            "Other tables are for the features parser."
        ) from None

    def parse(given: Inputs, _: Context) -> Any:
        inputs = parse_table(given.records, columns, rows_per_record)
        label = inputs.pop("label", None)
        if options.layout == "ranking":
            inputs = _for_ranking(inputs["feat_ids"], inputs["feat_vals"], options)
        return inputs if label is None else (inputs, label)

    return Parser(batch=BuiltIn(parse=parse))


def _for_ranking(ids: tf.Tensor, values: tf.Tensor, options: ClickLogOptions) -> dict[str, Any]:
    fields = tf.transpose(ids[:, options.dense :])
    if options.vocab_sizes is not None:
        fields = _within_fields(fields, np.ravel(options.vocab_sizes), options.dense)
    return {
        "dense_features": values[:, : options.dense],
        "sparse_features": {str(number): field for number, field in enumerate(tf.unstack(fields))},
    }


def _within_fields(fields: tf.Tensor, sizes: np.ndarray, first_id: int) -> tf.Tensor:
    """Renumbers each sparse field's ids from 0. In the records, the fields share one range of ids."""
    fields -= (first_id + np.cumsum(sizes) - sizes)[:, None].astype(np.int32)
    fits = (tf.reduce_min(fields, 1) >= 0) & (tf.reduce_max(fields, 1) < sizes.astype(np.int32))
    return require(
        fields,
        tf.reduce_all(fits),
        lambda: [
            "The column feat_ids has an id outside the range that vocab_sizes gives sparse field ",
            tf.where(~fits)[0, 0],
            ". Use the sizes that convert criteo printed for the training data.",
        ],
    )
