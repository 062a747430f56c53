"""Reading on after a failure, and telling damage from storage that fails (docs/architecture.md).

A graph sees only that a read has failed, never why. So a record is given up as `LOST` only when its bytes
have been shown to arrive. Any other failure is tried again, and then raises the storage's own error.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from official_inputs.files import retrying
from official_inputs.ops.checks import asserted
from official_inputs.ops.datasets import ending_empty, guarded, ticks
from official_inputs.ops.graphs import traced_once
from official_inputs.reading.segments import LOST, MAX_BUFFER_BYTES, Block

# An examination fetches its block at once. A longer block is fetched in parts, whose ends must not fall where
# those of the failed try did, or storage could fail twice at one record. The golden ratio keeps them apart.
_CAREFUL_BYTES = 2**26
_EXAMINED_BYTES = 108_580_000
_MORE_BYTES_A_ROUND = 7_000_000
# Where nothing was read before a failure, it takes so many failures in a row to call it damage. The storage
# has to answer after each of `_PROBED_MISSES`, whose gaps grow so that no periodic fault fits them.
_MISSES = 15
_PROBED_MISSES = (0, 2, 5, 9, 14)

_KEEPS_FAILING = " cannot be read: its storage fails again and again. Check it, and resume."
_CHANGED_SIZE = " was cut short or changed after it was indexed. Copy it again, and make the source anew."


# Questions to a file from inside a graph, which sees only that a read has failed, never why. Each takes a
# condition, and unless that holds touches nothing. A `tf.cond` would delay the first batch.


def size_check(block: Block) -> tf.data.Dataset:
    """One string, which fails unless the file has the size that it was indexed with."""
    # No op gives a file's size. This one reads nothing, and fails unless the file is all footer.
    nothing = _fixed_records(block, header=0, record=2**62, footer=block.file_bytes, buffer=1)
    return nothing.concatenate(tf.data.Dataset.from_tensors(""))


def arrival_check(block: Block, stop: tf.Tensor) -> tf.data.Dataset:
    """Strings, whose first fails unless the file's bytes before `stop` arrive, whatever they hold."""
    return _fixed_records(
        block, header=stop - 1, record=1, footer=0, buffer=tf.minimum(stop, MAX_BUFFER_BYTES)
    )


def _fixed_records(block: Block, *, header: Any, record: Any, footer: Any, buffer: Any) -> tf.data.Dataset:
    variant = tf.raw_ops.FixedLengthRecordDataset(
        filenames=block.path,
        header_bytes=header,
        record_bytes=record,
        footer_bytes=footer,
        buffer_size=buffer,
    )
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))


def passes(check: tf.data.Dataset, is_wanted: tf.Tensor, *, raises: bool = False) -> tf.Tensor:
    """Whether `check` gives its first string. Only one that `raises` can show the storage's own message."""
    count = tf.cast(is_wanted, tf.int64)
    found = check.take(count) if raises else guarded(check, count)
    return found.concatenate(tf.data.Dataset.from_tensors(LOST)).take(1).get_single_element() != LOST


def try_record(block: Block, index: tf.Tensor, is_wanted: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The record at `index` or else `LOST`, and whether there are records before it and all were passed."""
    slot = tf.minimum(index, 1)
    turns = _with_marks(block, tf.maximum(index, 1), 1).skip(index)
    found = _leading(turns, (slot + 1) * tf.cast(is_wanted, tf.int64))
    return tf.gather(tf.concat([found, [LOST] * 2], 0), slot), (index > 0) & (tf.size(found) > 0)


def count_headers(block: Block, limit: tf.Tensor) -> tf.Tensor:
    """How many of the block's first `limit` records are passed, which takes only sound headers."""
    return tf.size(_leading(_with_marks(block, 1, limit).shard(2, 1), limit), tf.int64)


def _with_marks(block: Block, records: tf.Tensor | int, marks: tf.Tensor | int) -> tf.data.Dataset:
    """The block, with an empty string after so many `records`. To skip a record checks only its header."""
    turns = tf.data.Dataset.from_tensor_slices([block.open(), tf.data.Dataset.from_tensors("").repeat(marks)])
    # A skip from past the file's end may never return here, so the file's size has to be checked first.
    return turns.interleave(lambda each: each, 2, block_length=records)


def _leading(strings: tf.data.Dataset, limit: tf.Tensor) -> tf.Tensor:
    """Up to `limit` of `strings`, until one fails."""
    tries = guarded(tf.data.Dataset.zip(tf.data.Dataset.range(limit), strings), limit)
    indexes, found = ending_empty(tries.batch(limit + 1)).take(1).get_single_element()
    return found[: tf.reduce_sum(tf.cast(indexes == tf.range(tf.size(indexes, tf.int64)), tf.int64))]


def first_or_second(
    arguments: Any, read: Callable[..., tf.Tensor], again: Callable[[], tf.Tensor], in_flight: int
) -> tf.data.Dataset:
    """Maps `read` over `arguments` and stacks the results. If any call fails, gives `again()` instead."""
    count = tf.shape(tf.nest.flatten(arguments)[0], tf.int64)[0]
    found = tf.data.Dataset.from_tensor_slices(arguments).map(read, num_parallel_calls=in_flight)
    # Unlike a branch of `tf.cond`, this is not optimized before the first batch, but only once it is needed.
    second_try = tf.data.Dataset.range(1).map(lambda _: again())
    # A batch that meets the end of the map lets go of the map's thread.
    return guarded(found.batch(count + 1), 1).concatenate(second_try).take(1)


@traced_once
def read_through(block: Block, start: tf.Tensor, stop: tf.Tensor, chunk: tf.Tensor) -> tf.data.Dataset:
    """The block's records from index `start` to `stop`, with `LOST` for the damaged.

    They come in vectors of up to `chunk`, each after the index of its first. A failure reopens the file.
    """
    progress = _NextRecord(start)

    def turn(number: tf.Tensor) -> tf.data.Dataset:
        """Even turns read until a failure. The first odd one waits for the file, and later ones examine."""
        first, is_odd = progress.read(), number % 2
        # A failure discards the records of its batch. So from then on they are singled out, which is slower.
        size = tf.where(number == 0, chunk, 1)
        is_long = (number > 0) & (block.buffer_bytes > 0) & (block.stored_bytes() > _EXAMINED_BYTES)
        opened = block._replace(
            buffer_bytes=tf.maximum(block.buffer_bytes, _CAREFUL_BYTES * tf.cast(is_long, tf.int64))
        )
        batches = opened.open().skip(first).take(stop - first).batch(size)
        read = guarded(batches, (stop - first - 1) // size + 1).rebatch(chunk)

        def rows(_: tf.Tensor, record: tf.Tensor, goes_on: tf.Tensor) -> tf.data.Dataset:
            count = tf.where(goes_on, tf.ones_like(stop), stop - first) * tf.cast(number > 1, tf.int64)
            return tf.data.Dataset.from_tensors(record).repeat(count).batch(chunk)

        recovered = _recovery(block, first, number > 1).flat_map(rows)
        # Nothing of a dataset is set up if none of it is taken.
        return read.take(is_odd - 1).concatenate(recovered.take(-is_odd)).map(progress.advance)

    return tf.data.Dataset.range(2**62).take_while(lambda _: progress.read() < stop).flat_map(turn)


def read_whole(block: Block, count: tf.Tensor) -> tf.Tensor:
    """The block's first `count` records, with `LOST` for the damaged."""
    chunks = read_through(block, tf.zeros_like(count), count, count).map(lambda _, records: records)
    return chunks.rebatch(count).get_single_element()


class _NextRecord:
    """The index of the next record, by which one turn tells the next where to begin."""

    def __init__(self, start: tf.Tensor) -> None:
        # Not a variable, which all readers would share once a SavedModel has loaded it.
        self._table = tf.raw_ops.AnonymousMutableHashTable(key_dtype=tf.int64, value_dtype=tf.int64)
        self._start = start

    def read(self) -> tf.Tensor:
        key = tf.constant(0, tf.int64)
        found = tf.raw_ops.LookupTableFindV2(table_handle=self._table, keys=key, default_value=self._start)
        return tf.reshape(found, [])

    def advance(self, records: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        index = self.read()
        after = index + tf.size(records, tf.int64)
        tf.raw_ops.LookupTableInsertV2(table_handle=self._table, keys=tf.constant(0, tf.int64), values=after)
        return index, records


def await_file(block: Block) -> tf.Tensor:
    """Returns once the block's file can be read. It raises if that takes too long, or its size changed."""
    return _recovery(block, tf.zeros_like(block.offset), tf.constant(False)).get_single_element()[1]


class _Findings(NamedTuple):
    """What the rounds so far have shown."""

    has_header: tf.Tensor
    last_break: tf.Tensor  # The index at which the headers last seemed to break off.
    misses: tf.Tensor  # Failures in a row, while the storage seemed to work.
    failures: tf.Tensor  # Rounds in which it didn't.


def _recovery(block: Block, index: tf.Tensor, examines: tf.Tensor) -> tf.data.Dataset:
    """A dataset whose one element comes once the file can be read.

    If it `examines`, that ends with the record at `index` or `LOST`, and whether any behind it can be found.
    """
    began, zero = tf.timestamp(), tf.constant(0, tf.int64)
    stop = tf.where(examines, block.stop_byte(), 1)

    def one_round(before: _Findings, number: tf.Tensor) -> tuple[_Findings, tuple[tf.Tensor, ...]]:
        # With the block in one buffer, passing any record shows that the bytes of all have arrived.
        buffer = tf.minimum(block.stored_bytes(), _EXAMINED_BYTES + number % 16 * _MORE_BYTES_A_ROUND)
        fetched = block._replace(buffer_bytes=buffer)
        # For the next 5 s, this also makes TensorFlow take a response that ends early for a failure.
        is_there = passes(size_check(block), tf.constant(True))
        record, is_reached = try_record(fetched, index, is_there & examines)
        is_settled = is_reached | (record != LOST)

        is_open = is_there & ~is_settled
        probes = is_open & tf.reduce_any(before.misses == tf.constant(_PROBED_MISSES, tf.int64))
        headers = count_headers(fetched, tf.where(probes & examines, tf.maximum(index, 1), zero))
        arrives = passes(arrival_check(block, stop), probes & (headers == 0))
        has_header, breaks = (index == 0) & (headers > 0), (headers > 0) & (headers < index)
        is_miss = is_open & (~probes | arrives | has_header)
        misses = tf.where(is_miss, before.misses + 1, zero)

        is_hidden = (breaks & (headers == before.last_break)) | (misses == _MISSES)
        is_done = is_settled | is_hidden | (arrives & ~examines)
        is_news = is_miss | (breaks & (before.last_break == index - 1))
        failures = _after_round(block, stop, before.failures, ~is_done & ~is_news, began)
        has_header |= before.has_header | is_settled
        found = _Findings(has_header, tf.where(breaks, headers, before.last_break), misses, failures)
        return found, (is_done, record, has_header)

    rounds = tf.data.Dataset.range(2**62).scan(
        _Findings(tf.constant(False), index - 1, zero, zero), one_round
    )
    return rounds.filter(lambda is_done, *_: is_done).take(1)


def _after_round(
    block: Block, stop: tf.Tensor, failures: tf.Tensor, has_failed: tf.Tensor, began: tf.Tensor
) -> tf.Tensor:
    """Counts a failure, and waits. Once the time is up, it reads up to `stop` with no guard."""
    waits, seconds = retrying.WAITS, sum(retrying.WAITS)
    line = block.path + f" can't be read. Trying again for up to {seconds:g} s.\n"
    tf.raw_ops.PrintV2(input=tf.where(has_failed & (failures == 0), line, ""), end="")

    is_late = tf.timestamp() - began > seconds
    wait = tf.gather(tf.constant([*waits, 0], tf.float64), tf.minimum(failures, len(waits)))
    failures += ticks(wait * tf.cast(has_failed & ~is_late, tf.float64)).take(1).get_single_element()
    failures += tf.cast(has_failed, tf.int64)

    # In this order, so that a file that is cut short is not taken for one that doesn't arrive.
    is_last = has_failed & (is_late | (failures >= len(waits)))
    is_back = passes(arrival_check(block, tf.ones_like(stop)), is_last, raises=True)
    is_back = asserted(is_back, passes(size_check(block), is_back) == is_back, [block.path, _CHANGED_SIZE])
    is_back = passes(arrival_check(block, stop), is_back, raises=True)
    return asserted(failures, ~is_back | (failures < 4 * len(waits)), [block.path, _KEEPS_FAILING])
