"""What a built-in parser declares to the pipeline, and what the pipeline tells it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from official_inputs.ops.rows import map_rows, only_row
from official_inputs.order.hashing import example_seeds
from official_inputs.reading.reader import Rows


class Inputs(NamedTuple):
    """What a parser is given, for one record or stacked."""

    records: Any  # Serialized. An `ImageFunction` may get what its `decode` has made of them.
    seeds: Any = None
    numbers: Any = None
    partners: Any = ()  # Pairs of other records and their numbers.

    @classmethod
    def of(cls, rows: Rows, seed: int) -> "Inputs":
        return cls(rows.records, example_seeds(seed, rows.positions), rows.numbers, rows.partners)

    def at(self, slots: tf.Tensor | int) -> "Inputs":
        return tf.nest.map_structure(lambda column: tf.gather(column, slots), self)

    def as_batch(self) -> "Inputs":
        """One record's inputs as a batch of one."""
        return tf.nest.map_structure(lambda x: None if x is None else tf.expand_dims(x, 0), self)


class Context(NamedTuple):
    """How a batch is to be parsed, which is the pipeline's choice and not the parser's.

    Attributes:
        native: Whether the kernel may be used.
        as_uint8: Whether to stop before normalising, which `ImageFunction.arrival` does later.
        length: What a `Bucket` pads to.
        is_real: If the batch may have rows of padding, False for each of those.
    """

    native: bool = False
    as_uint8: bool = False
    length: tf.Tensor | None = None
    is_real: tf.Tensor | None = None


PLAIN = Context()


class Lengths(NamedTuple):
    """What a parser with a `batch` function can tell a `Bucket`."""

    measure: Callable[[tf.Tensor], tf.Tensor]  # Of serialized records, at once. It fails where parsing would.
    options: Mapping[str, Any]  # Those that change lengths.
    pads: bool = False  # Whether it fills up to `Context.length` itself, since zeros won't do.
    # Adds to records what measuring and parsing would each work out again, if that is much.
    annotated: Callable[[tf.Tensor], tf.Tensor] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class BuiltIn:
    """A built-in parser's first function, which is its `batch`.

    Attributes:
        parse: From a batch's inputs to what the model gets. It needs no AutoGraph.
        takes: Which of "seed" and "record_id" it needs.
        lengths: What it can tell a `Bucket`.
        preview: A `parsers.previews.Preview`, which says how `preview` shows the examples.
        on_columns: Given the specs of the rows of `Arrays`, by name: the names that it needs, and what makes
            its `records` of those columns. Or None, and it gets the rows serialized.
        fetches: Whether it takes its examples by their numbers, and needs no records.
        python_stages: How many calls of the worker processes it has.
    """

    parse: Callable[[Inputs, Context], Any]
    takes: tuple[str, ...] = ()
    lengths: Lengths | None = None
    preview: Any = None
    on_columns: (
        Callable[[Mapping[str, tf.TensorSpec]], tuple[list[str], Callable[..., Any]] | None] | None
    ) = None
    fetches: bool = False
    python_stages: int = 0

    @tf.autograph.experimental.do_not_convert
    def __call__(
        self, records: Any, seed: Any = None, record_id: Any = None, context: Context = PLAIN
    ) -> Any:
        return self.parse(
            Inputs(records, None if seed is None else tf.cast(seed, tf.int64), record_id), context
        )


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class RowsFunction(BuiltIn):
    """A parser's first `each`, which the pipeline gives whole batches. No row depends on another.

    Attributes:
        is_stacked: Whether all its results have fixed shapes. Any other column is `Shaped`.
        longest: From a batch's inputs to each row's longest variable size, if that is quicker than parsing.
        never_fails: Whether no example can make it fail.
    """

    is_stacked: bool = True
    longest: Callable[[Inputs], tf.Tensor] | None = None
    never_fails: bool = False

    @tf.autograph.experimental.do_not_convert
    def __call__(
        self, records: Any, seed: Any = None, record_id: Any = None, context: Context = PLAIN
    ) -> Any:
        """Parses one record."""
        seed = None if seed is None else tf.cast(seed, tf.int64)
        inputs = Inputs(records, seed, tf.cast(0 if record_id is None else record_id, tf.int64))
        return only_row(self.parse(inputs.as_batch(), context))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ImageFunction(RowsFunction):
    """A built-in image parser's first function.

    Attributes:
        decode: From a serialized record and a short side, or None, to all that `parse` needs of the record,
            with the image decoded whole. It draws nothing, so a cache may keep its result.
        arrival: If its images can travel as uint8, what finishes such a batch.
        repeats: How many rows in a row each record gives.
        partners: How many other records it needs with each.
    """

    decode: Callable[[tf.Tensor, int | None], Any]
    arrival: Callable[[Any, Context], Any] | None = None
    repeats: int = 1
    partners: int = 0

    def shrinking_to(self, short_side: int) -> "ImageFunction":
        """The function that gives what a decoded cache with that `short_side` leads to, with no cache."""

        def parse(inputs: Inputs, context: Context) -> Any:
            decoded = map_rows(lambda record: self.decode(record, short_side), inputs.records)
            return self.parse(inputs._replace(records=decoded, partners=()), context)

        return dataclasses.replace(self, parse=parse)
