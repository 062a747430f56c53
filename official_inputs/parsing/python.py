"""Fits a parser to what Python has to do for it: `python=` functions, and examples that no file holds."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from official_inputs.errors import DataError
from official_inputs.ops.callbacks import in_python
from official_inputs.ops.datasets import as_tensor
from official_inputs.ops.rows import FlatRows, Shaped, map_rows
from official_inputs.order.hashing import derive, example_seeds
from official_inputs.parsing.built_in import BuiltIn, Context, Inputs, RowsFunction
from official_inputs.parsing.chains import chained, parameters_of, stages_in
from official_inputs.parsing.parser import Parser, PythonStage, built_in_of, image_function_of, stages_of
from official_inputs.parsing.stacking import Stacker, Work
from official_inputs.python.layout import ExampleLayout, leaves_of, plain, rebuilt
from official_inputs.python.pool import Program, WantedExamples
from official_inputs.python.records import as_value
from official_inputs.python.shipping import Shipped
from official_inputs.python.worker import Failure
from official_inputs.reading.held import as_seeds
from official_inputs.sources.held import HeldExamples

# So many examples show the types and shapes, and the first half of them is run twice.
_EXAMPLES_TRIED = 32
_SEEDS_OF_PYTHON = 2**20  # Apart from those of any other stage.
_NOT_REPEATABLE = (
    "gave other results for the same example and seed, so a resume or another number of hosts would get "
    "other batches. It draws from a generator of its own. Give the python= function a parameter rng, which "
    "gets a seeded numpy.random.Generator, and draw from that. Make an Albumentations Compose once, outside "
    "it."
)


class Fitting(NamedTuple):
    """What a parser is fitted to.

    Attributes:
        sample: Returns the source's first records.
        held: The source's examples, if the parser is to fetch them by their numbers.
        has_sequences: Whether a `Bucket` batches it.
    """

    sample: Callable[[], Sequence[bytes]]
    held: HeldExamples | None = None
    has_sequences: bool = False
    workers: int | None = None

    def first_inputs(self) -> Inputs:
        records = (
            [b""] * min(len(self.held), _EXAMPLES_TRIED) if self.held else self.sample()[:_EXAMPLES_TRIED]
        )
        if not records:
            raise ValueError("A python= function needs the source's first records, and this one shows none.")
        numbers = tf.range(len(records), dtype=tf.int64)
        numbers = numbers * len(self.held) // len(records) if self.held else numbers
        return Inputs(tf.constant(records), example_seeds(0, numbers), numbers)


def fetches_by_number(parser: Parser, held: HeldExamples | None) -> bool:
    """Whether `parser` can take the `held` examples as they are. Otherwise it needs them serialized."""
    while stages_of(parser) and isinstance(stage := stages_of(parser)[0].function, PythonStage):
        parser = stage.before
    if not held or not (first := built_in_of(parser)):
        return bool(held)
    return first.fetches or bool(held.table and _columns_for(first, held))


def _columns_for(first: BuiltIn, held: HeldExamples) -> Any:
    assert held.table
    return first.on_columns and first.on_columns(
        dict(zip(held.table.names, held.table.gatherer.specs, strict=True))
    )


def with_python(parser: Parser, fitting: Fitting) -> Parser:
    """`parser`, ready to be traced."""
    stages, held = stages_in(parser.each), fitting.held
    first = built_in_of(parser)
    if stages and isinstance(stages[0].function, PythonStage):
        with tf.init_scope():
            return _with_first(parser, _of_python(stages[0].function, fitting))
    if not held or (first and first.fetches):
        return parser
    if first:
        names, as_records = _columns_for(first, held)

        def parse(inputs: Inputs, context: Context) -> Any:
            columns = held.columns(inputs.numbers, names, native=context.native)
            return first.parse(inputs._replace(records=as_records(columns)), context)

        return _with_first(
            parser, dataclasses.replace(first, parse=parse, takes=(*first.takes, "record_id"), fetches=True)
        )
    with tf.init_scope():
        fetch = _of_table(held) if held.table else _Python(Parser(), [], fitting).function()
    return Parser(each=functools.reduce(chained, [s.function for s in stages], fetch), batch=parser.batch)  # type: ignore[arg-type]


def _with_first(parser: Parser, first: Any) -> Parser:
    later = [stage.function for stage in stages_in(parser.each or parser.batch)[1:]]
    function = functools.reduce(chained, later, first)
    return Parser(each=function, batch=parser.batch) if parser.each else Parser(batch=function)


def _of_table(held: HeldExamples) -> RowsFunction:
    assert held.table
    return RowsFunction(
        parse=lambda inputs, context: held.batch(inputs.numbers, native=context.native),
        takes=("record_id",),
        is_stacked=all(spec.shape.is_fully_defined() for spec in held.table.gatherer.specs),
        fetches=True,
        never_fails=True,
    )


def _of_python(stage: PythonStage, fitting: Fitting) -> RowsFunction:
    functions, before = [stage.function], stage.before
    # Neighbouring functions run in one call, so that what passes between them needn't be arrays.
    while not before.batch and isinstance(before.each, PythonStage):
        functions, before = [before.each.function, *functions], before.each.before
    if stages_of(before) or (fitting.held and fitting.held.table):
        before = with_python(before, fitting)
    return _Python(before, functions, fitting).function()


class _Python:
    """Calls `functions` in the workers: on what `before` gives, or else on the source's own examples."""

    def __init__(self, before: Parser, functions: Sequence[Any], fitting: Fitting) -> None:
        self._before, self._held = before, None if stages_of(before) else fitting.held
        self._depth = 1 + getattr(built_in_of(before), "python_stages", 0)
        self._takes_id = any("record_id" in parameters_of(each) for each in functions)
        shipped = [Shipped(each, f"The function {each!r}") for each in functions]
        self._program = Program(self._held.datasets if self._held else [], shipped, fitting.workers)
        self._what = "The python= function" if functions else "The data set"
        inputs = fitting.first_inputs()
        self._as_example = None if stages_of(before) or self._held else _ExampleReader(inputs.records.numpy())
        examples = self._first_examples(inputs)
        found = self._program.each(examples, plain)
        if not (sound := [each for each in found if not isinstance(each, Failure)]):
            raise DataError(f"{self._what} fails on each of the first examples:\n{found[0].text}")
        again = self._program.each(examples.part(slice(_EXAMPLES_TRIED // 2)), plain)
        if not all(map(_are_equal, found, again)):
            raise ValueError(
                f"{self._what}{' or the data set' if functions and self._held else ''} {_NOT_REPEATABLE}"
            )
        self._layout = ExampleLayout.of(sound, has_sequences=fitting.has_sequences)

    def function(self) -> RowsFunction:
        is_stacked = all(leaf.is_fixed for leaf in self._layout.leaves)
        takes = {"seed", *(name for stage in stages_of(self._before) for name in stage.takes)}
        first = built_in_of(self._before)
        fields: dict[str, Any] = {
            "parse": self._parse,
            "takes": tuple(takes | ({"record_id"} if self._takes_id or self._held else set())),
            "is_stacked": is_stacked,
            "fetches": bool(self._held or (first and first.fetches)),
            "python_stages": self._depth,
            "longest": None if is_stacked else self._longest,
        }
        # An image parser's decoded cache, repeats and partners still apply.
        images = image_function_of(self._before)
        return dataclasses.replace(images, arrival=None, **fields) if images else RowsFunction(**fields)

    def _values(self, inputs: Inputs, context: Context) -> Any:
        """The columns that the functions are called on, or None for the source's own examples."""
        if not stages_of(self._before):
            return None if self._held else inputs.records
        stacker = Stacker(self._before, 1, weighted=False, context=context._replace(as_uint8=False))
        work = Work(inputs, tf.ones_like(inputs.numbers, tf.bool), None)
        if stacker.is_at_once():
            values = stacker.at_once(work)
        elif stacker.batch:
            values = stacker.dataset_of(work).get_single_element()
        else:
            values = map_rows(stacker.example, inputs)
        values = tf.nest.map_structure(lambda x: x if isinstance(x, Shaped) else as_tensor(x), values)
        for leaf in leaves_of(values):
            is_dense = isinstance(leaf, tf.Tensor) and leaf.shape[1:].is_fully_defined()
            if not (is_dense or isinstance(leaf, Shaped)):
                raise ValueError(
                    "A python= function takes dense tensors that are not padded by their batch, and would "
                    f"get {leaf}. Give that a fixed shape, or do the whole parsing in the function."
                )
        return values

    def _arguments(
        self, inputs: Inputs, context: Context
    ) -> tuple[list[tf.Tensor], Callable[..., WantedExamples]]:
        """The tensors for a call into Python, and what makes `WantedExamples` of their values there."""
        values = self._values(inputs, context)
        leaves = [] if values is None else leaves_of(values)
        packed = [each.packed() if isinstance(each, Shaped) else each for each in leaves]
        parts = [[x.shapes, x.values, x.starts] if isinstance(x, FlatRows) else [x] for x in packed]
        template, counts = rebuilt(values, itertools.repeat(None)), list(map(len, parts))

        def examples(seeds: np.ndarray, numbers: np.ndarray, *arrays: np.ndarray) -> WantedExamples:
            found = WantedExamples(as_seeds(seeds), numbers.tolist())
            if self._held:
                return found._replace(places=self._held.places(numbers))
            each = iter(arrays)
            columns = [_rows_of(*itertools.islice(each, count)) for count in counts]
            rows = [rebuilt(template, iter(row)) for row in zip(*columns, strict=True)]
            return found._replace(values=list(map(self._as_example, rows)) if self._as_example else rows)

        seeds = derive(inputs.seeds, _SEEDS_OF_PYTHON + self._depth)
        return [seeds, inputs.numbers, *itertools.chain(*parts)], examples

    def _first_examples(self, inputs: Inputs) -> WantedExamples:
        """Those of `inputs` that the stages before can parse."""
        made: list[Callable[..., WantedExamples]] = []
        partners = getattr(image_function_of(self._before), "partners", 0)

        def arguments(one: Inputs) -> list[tf.Tensor]:
            one = one._replace(partners=((one.records, one.numbers),) * partners)
            tensors, examples = self._arguments(one, Context(native=True))
            made.append(examples)
            return tensors

        if not stages_of(self._before):
            tensors = arguments(inputs)
            return made[0](*map(np.asarray, tensors))
        traced = tf.function(arguments, autograph=False).get_concrete_function(inputs.at([0]))
        found, failure = [], None
        for slot in range(len(inputs.numbers)):
            try:
                found.append(made[0](*map(np.asarray, traced(inputs.at([slot])))))
            except tf.errors.OpError as error:
                failure = failure or error
        if not found:
            raise DataError(
                "The parser fails on each of the first records, before its python= function."
            ) from failure
        columns: Any = (own[0] and list(itertools.chain(*own)) for own in zip(*found, strict=True))
        return WantedExamples(*columns)

    def _parse(self, inputs: Inputs, context: Context) -> Any:
        (arguments, examples), count = self._arguments(inputs, context), inputs.numbers.shape[0]

        def worker_processes(*arrays: np.ndarray) -> list[np.ndarray]:
            columns = self._program.columns(examples(*arrays), self._layout)
            return [part for column in columns for part in column if part is not None]

        specs = []
        for leaf in self._layout.leaves:
            uneven = [tf.TensorSpec([None], leaf.dtype), tf.TensorSpec([count, len(leaf.shape)], tf.int32)]
            specs += [tf.TensorSpec([count, *leaf.shape], leaf.dtype)] if leaf.is_fixed else uneven
        results = iter(in_python(worker_processes, arguments, specs))

        def column(leaf: Any) -> Any:
            if leaf.is_fixed:
                return next(results)
            values, shapes = next(results), next(results)
            starts = tf.cumsum(tf.reduce_prod(tf.cast(shapes, tf.int64), 1), exclusive=True)
            return FlatRows(tf.TensorSpec(leaf.shape, leaf.dtype), shapes, values, starts)

        return rebuilt(self._layout.template, map(column, self._layout.leaves))

    def _longest(self, inputs: Inputs) -> tf.Tensor:
        arguments, examples = self._arguments(inputs, Context(native=True))

        def worker_processes(*arrays: np.ndarray) -> list[np.ndarray]:
            columns = self._program.columns(examples(*arrays), self._layout, with_values=False)
            sizes = [
                column.shapes[:, axis]
                for leaf, column in zip(self._layout.leaves, columns, strict=True)
                for axis, size in enumerate(leaf.shape)
                if size is None and column.shapes is not None
            ]
            return [np.max(sizes, 0)]

        return in_python(worker_processes, arguments, [tf.TensorSpec([None], tf.int32)])[0]


def _rows_of(first: np.ndarray, values: np.ndarray | None = None, starts: Any = None) -> list[Any]:
    """Each row of a column, or of a `FlatRows`'s shapes, values and starts."""
    if values is None:
        return list(map(as_value, first)) if first.ndim == 1 else list(first)
    spans = zip(starts.tolist(), first.prod(1, np.int64).tolist(), first.tolist(), strict=True)
    return [values[start : start + size].reshape(shape) for start, size, shape in spans]


def _are_equal(first: Any, second: Any) -> bool:
    if isinstance(first, Failure) or isinstance(second, Failure):
        return True
    pairs = itertools.zip_longest(leaves_of(first), leaves_of(second), fillvalue=np.zeros(0))
    return all(np.array_equal(a, b, equal_nan=a.dtype.kind == b.dtype.kind == "f") for a, b in pairs)


class _ExampleReader:
    """From a serialized `tf.train.Example` to a dict. Other records stay bytes."""

    _TYPES = {"bytes_list": object, "float_list": np.float32, "int64_list": np.int64}  # noqa: RUF012

    def __init__(self, sample: Sequence[bytes]) -> None:
        found = list(map(self._arrays, sample))
        self._are_examples = any(found)
        # An image may well have one object in all the first records, and two in the next.
        lists = {key for each in found for key, values in each.items() if len(values) != 1 or "object" in key}
        self._single = {key for each in found for key in each} - lists

    def _arrays(self, record: bytes) -> dict[str, np.ndarray]:
        try:
            features = tf.train.Example.FromString(record).features.feature
        except DecodeError:
            return {}
        kinds = {key: features[key].WhichOneof("kind") or "bytes_list" for key in sorted(features)}
        return {
            key: np.array(getattr(features[key], kind).value, self._TYPES[kind])
            for key, kind in kinds.items()
        }

    def __call__(self, record: bytes) -> Any:
        if not self._are_examples:
            return record
        if not (arrays := self._arrays(record)):
            raise ValueError("It is no tf.train.Example, as the first records are.")
        return {
            key: as_value(x[0]) if key in self._single and len(x) == 1 else x for key, x in arrays.items()
        }
