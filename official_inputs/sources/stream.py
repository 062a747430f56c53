"""Files of any format, read from front to back with no index."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from official_inputs.errors import DataError, as_int
from official_inputs.files.access import status_of
from official_inputs.files.finding import Files, described, find_files
from official_inputs.files.framing import detect_compression, first_length
from official_inputs.files.index import FileIndex
from official_inputs.files.record_set import leading_sample
from official_inputs.files.storage import is_remote
from official_inputs.info.data_info import DataInfo, info_of_files, prefixes_of
from official_inputs.ops.checks import asserted
from official_inputs.ops.datasets import ending_empty, length_of, nonempty
from official_inputs.order.hashing import Purpose, derive, permute, root_key
from official_inputs.order.steps import ENDLESS, Host, Run
from official_inputs.reading.reader import NUM_SPARES, PASS_POSITIONS, Reader, ReadRows, Rows
from official_inputs.sources import Source

# Fixed numbers, so that a seed gives the same batches on any machine.
_CYCLE_LENGTH = 16
_SHUFFLE_BUFFER = 10_000
# Handing a record of up to this size from one thread to another costs more than reading it.
_SMALL_RECORD_BYTES = 4096
# An origin is the number of a file times this, plus the number of a record in it.
_FILE_RECORDS = 2**40
# With fewer files for each host, empty ones could leave a host with nothing, so they are looked for.
_FEW_FILES = 4
_MAX_EMPTY_BYTES = 4096  # A header, or a compressed file of no records.
_COUNTED_RECORDS = 64
# From the number of a file to its records, each after its origin.
_Opener = Callable[[tf.Tensor], tf.data.Dataset]


class Stream(Source):
    """Files of any format, read with no index: listed, sharded, repeated, interleaved and shuffled.

    In training it gives up *exactly once* over all hosts, *any topology* and *resume at once*. Hosts get
    disjoint files, or disjoint records where there are fewer files than hosts. Each host has epochs of its
    own, so with `epochs` they may end at different steps. Evaluation stays exact, with the batches of an
    indexed source, because each host reads every file.

    What needs an index is refused: `start_step`, `steps_per_epoch`, the attribute `num_examples`,
    `records_at`, `fingerprint`, `Bucket` and, in training, `record_id` and a `Service`.

    TensorFlow's own readers do the reading. So a TFRecord file that is cut inside a header ends silently, and
    storage that fails is tried again only as they do. Such a failure is never skipped or cached.

    Args:
        files: Anything that `TFRecords` takes.
        dataset_fn: From a file's name, a scalar tensor, to a dataset of its records. They may be any
            structure of tensors that can be stacked. By default it reads TFRecord files, all of one
            compression.
        cycle_length: How many files a host reads at once in shuffled training. By default 16.
        block_length: How many records in a row come from one of those, as in `Dataset.interleave`.
        shuffle_buffer: The size of each host's shuffle buffer. By default 10,000 records.
    """

    def __init__(
        self,
        files: Files,
        dataset_fn: Callable[[tf.Tensor], tf.data.Dataset] | None = None,
        *,
        cycle_length: int | None = None,
        block_length: int = 1,
        shuffle_buffer: int | None = None,
    ) -> None:
        if dataset_fn is not None and not callable(dataset_fn):
            raise ValueError(
                f"dataset_fn={dataset_fn!r} must be a function, such as tf.data.TextLineDataset."
            )
        self.cycle_length = as_int("cycle_length", _CYCLE_LENGTH if cycle_length is None else cycle_length, 1)
        self.block_length = as_int("block_length", block_length, 1)
        self.shuffle_buffer = as_int(
            "shuffle_buffer", _SHUFFLE_BUFFER if shuffle_buffer is None else shuffle_buffer, 1
        )
        self.paths = tuple(find_files(files, any_format=dataset_fn is not None))
        if len(prefixes_of(self.paths)) > 1:
            info_of_files(self.paths)  # It raises if the sets' ids differ.
        self._reads_in_threads = True
        if dataset_fn is None:
            compression, path = _compression_of(self.paths)
            dataset_fn = functools.partial(tf.data.TFRecordDataset, compression_type=compression)
            self._reads_in_threads = (
                bool(compression) or is_remote(path) or first_length(path) > _SMALL_RECORD_BYTES
            )
        self.dataset_fn = dataset_fn

    @functools.cached_property
    def info(self) -> DataInfo:
        """What the files beside the records say."""
        return info_of_files(self.paths)

    def _open(self, run: Run) -> Reader:
        return _StreamReader(self, run)

    def _in_order(self) -> tf.data.Dataset:
        return tf.data.Dataset.from_tensor_slices(list(self.paths)).flat_map(self.dataset_fn)

    def _sample(self) -> Sequence[bytes]:
        records = self._in_order()
        is_serialized = records.element_spec == tf.TensorSpec([], tf.string)
        return leading_sample(records.as_numpy_iterator()) if is_serialized else ()

    def __repr__(self) -> str:
        return f"<Stream {described(self.paths)}>"


def _compression_of(paths: tuple[str, ...]) -> tuple[str, str]:
    """The compression that the files share, and the path of one that is not empty, if there is one."""
    # Opening a file on object storage fetches 64 MiB, so there one speaks for all.
    filled = (path for path in paths if status_of(path).size)
    kinds = {
        detect_compression(path): path
        for path in itertools.islice(filled, 1 if is_remote(paths[0]) else None)
    }
    if len(kinds) > 1:
        raise DataError(
            f"{' and '.join(kinds.values())} differ in compression, which only oi.TFRecords allows."
        )
    return next(iter(kinds.items()), ("", paths[0]))


def _never_ending_if_failed(records: tf.data.Dataset) -> tf.data.Dataset:
    """`records`, to be cached. After an error `tf.data` pulls on, and would keep what is left as the file."""

    def count(given: tf.Tensor, pair: tuple[tf.Tensor, Any]) -> tuple[tf.Tensor, Any]:
        tried, chunk = pair
        return asserted(given + 1, given == tried, ["A file could not be read to its end."]), chunk

    chunks = (
        ending_empty(records.batch(_COUNTED_RECORDS), -1).enumerate().scan(tf.constant(0, tf.int64), count)
    )
    return chunks.take_while(lambda *chunk: length_of(chunk) > 0).unbatch()


class _StreamReader(Reader):
    """In training a host reads files or records of its own. Otherwise each host reads all rows."""

    def __init__(self, stream: Stream, run: Run) -> None:
        super().__init__(run)
        self._stream, self.knows_numbers = stream, not run.training

    def open(self, host: Host) -> ReadRows:
        if not self.run.training:
            return self._passes()
        rows = self._own_rows(host)
        return lambda start, stop: rows

    def _opener(self, files: tf.Tensor) -> tuple[_Opener, tf.Tensor]:
        """A function that opens a file, and the numbers to call it with. A run with a limit is one file."""
        read = tf.function(
            lambda path: self._stream.dataset_fn(path), input_signature=[tf.TensorSpec([], tf.string)]
        )
        if not isinstance(given := read.get_concrete_function().structured_outputs, tf.data.Dataset):
            raise ValueError(
                f"dataset_fn returned {given!r}. It must return a tf.data.Dataset of the file's records."
            )
        names, limit = tf.constant(self._stream.paths), self.run.limit
        numbers = tf.constant([0], tf.int64) if limit else files

        def with_origins(file: tf.Tensor) -> tf.data.Dataset:
            origins = tf.data.Dataset.range(file * _FILE_RECORDS, (file + 1) * _FILE_RECORDS)
            return tf.data.Dataset.zip(origins, read(names[file]))

        def open_file(number: tf.Tensor) -> tf.data.Dataset:
            if limit:
                return tf.data.Dataset.from_tensor_slices(files).flat_map(with_origins).take(limit)
            return with_origins(number)

        if not self.run.caches:
            return open_file, numbers
        known = tf.get_static_value(numbers)  # A saved pipeline may be given any of the files.
        kept = np.arange(len(self._stream.paths), dtype=np.int64) if known is None else known

        whole = tf.function(
            lambda number: _never_ending_if_failed(open_file(number)),
            autograph=False,
            input_signature=[tf.TensorSpec([], tf.int64)],
        )

        # One cache for each file, so that the files can still come in a new order each epoch.
        def cached() -> tf.Tensor:
            return tf.stack([tf.data.experimental.to_variant(whole(number).cache()) for number in kept])

        caches = self.cached(kept.tobytes(), cached)
        spec = tf.TensorSpec([], tf.int64), given.element_spec

        def open_cached(number: tf.Tensor) -> tf.data.Dataset:
            return tf.data.experimental.from_variant(caches[tf.searchsorted(kept, number[None])[0]], spec)

        return open_cached, numbers

    def _every_file(self) -> tf.Tensor:
        return tf.constant(np.arange(len(self._stream.paths)), tf.int64)

    @functools.cached_property
    def _has_records(self) -> list[bool]:
        def has_records(path: str) -> bool:
            if status_of(path).size > _MAX_EMPTY_BYTES:
                return True
            with tf.init_scope():
                return any(True for _ in self._stream.dataset_fn(tf.constant(path)).take(1))

        return list(map(has_records, self._stream.paths))

    def _files_of(self, host: Host) -> tuple[tf.Tensor, tf.Tensor]:
        """The numbers of the files that `host` reads in training, and whether they are its alone."""
        files, total = self._every_file(), len(self._stream.paths)
        most_hosts = host.replicas if tf.is_tensor(host.count) else host.count
        if most_hosts > 1 and total < _FEW_FILES * most_hosts and any(self._has_records):
            are_few = tf.logical_and(host.count > 1, total < _FEW_FILES * host.count)
            files = tf.boolean_mask(files, ~are_few | self._has_records)
        count = tf.size(files, tf.int64)
        are_own = (count >= host.count) & (self.run.limit is None)
        return tf.boolean_mask(files, ~are_own | (tf.range(count) % host.count == host.index)), are_own

    def _own_rows(self, host: Host) -> tf.data.Dataset:
        """All of `host`'s rows in training."""
        stream, seed, size = self._stream, self.run.seed, self.run.batch_size // host.replicas
        files, are_own = self._files_of(host)
        read, files = self._opener(files)
        places = tf.range(count := tf.size(files, tf.int64))
        cycle = tf.minimum(count, stream.cycle_length)
        shares = tf.cast(~are_own, tf.int64)

        def one_epoch(epoch: tf.Tensor) -> tf.data.Dataset:
            key = derive(root_key(seed or 0, Purpose.STREAMS), host.index, epoch)
            if seed is None:
                records = tf.data.Dataset.from_tensor_slices(files).flat_map(read)
            else:
                # Hosts that share files have to see them in one order, or their records would overlap.
                order = tf.gather(files, tf.where(are_own, permute(places, count, key), places))
                records = tf.data.Dataset.from_tensor_slices(order).interleave(
                    read, cycle, stream.block_length, cycle if stream._reads_in_threads else None
                )
            if not tf.get_static_value(are_own):
                records = records.shard(1 + shares * (host.count - 1), shares * host.index)
            graph = tf.compat.v1.get_default_graph()  # That of this function alone.
            graph.seed = graph.seed or None  # With a global seed of 0, `shuffle` fails on a tensor seed.
            return records if seed is None else records.shuffle(stream.shuffle_buffer, seed=key)

        def as_rows(index: tf.Tensor, chunk: tuple[tf.Tensor, Any]) -> Rows:
            origins, records = chunk
            slots = tf.range(origins.shape[0] or length_of(origins), dtype=tf.int64)
            positions = (index * size + slots) * host.count + host.index
            return Rows(positions, tf.zeros_like(positions), records, origins)

        nothing = f" found no record in its part of {described(stream.paths)}. Check the files."
        chunks = tf.data.Dataset.range(self.run.epochs or ENDLESS).flat_map(
            lambda epoch: nonempty(one_epoch(epoch).batch(size), "Host ", host.index, nothing)
        )
        return chunks.rebatch(size, drop_remainder=self.run.epochs is None).enumerate().map(as_rows)

    def _passes(self) -> ReadRows:
        (read, files), seed = self._opener(self._every_file()), self.run.seed
        chunk = self.run.batch_size if seed is None else self._stream.shuffle_buffer

        def one_pass(start: tf.Tensor, stop: tf.Tensor) -> tf.data.Dataset:
            def as_rows(index: tf.Tensor, found: tuple[tf.Tensor, Any]) -> Rows:
                picked = slots = tf.range(length_of(found))
                # `Dataset.shuffle` depends on the global seed, which hosts may not share.
                if seed is not None:
                    key = derive(root_key(seed, Purpose.STREAMS), start // PASS_POSITIONS, index)
                    picked = permute(slots, tf.size(slots, tf.int64), key)
                    found = tf.nest.map_structure(lambda column: tf.gather(column, picked), found)
                first, (origins, records) = index * chunk, found
                return Rows(start + first + slots, first + picked, records, origins)

            chunks = tf.data.Dataset.from_tensor_slices(files).flat_map(read).batch(chunk)
            nothing = f"There is no record in {described(self._stream.paths)}. Check the files."
            return nonempty(chunks, nothing).enumerate().map(as_rows).prefetch(1)

        return one_pass

    def spares(self) -> Rows:
        records = next(iter(ending_empty(self._stream._in_order().batch(NUM_SPARES))))
        numbers = tf.range(length_of(records))
        return Rows(numbers, numbers, records)

    def names(self, rows: Rows) -> tf.Tensor:
        paths = tf.gather(self._stream.paths, rows.origins // _FILE_RECORDS)
        return paths + ", record " + tf.as_string(rows.origins % _FILE_RECORDS)

    def indexes(self) -> list[FileIndex]:
        return []

    def counted(self, purpose: str, way_out: str = "") -> NoReturn:
        raise ValueError(
            f"{purpose} needs an index, and a Stream has none. {way_out}For TFRecord files, use oi.TFRecords."
        )

    def locate(self, positions: range) -> list[tuple[str, int]]:
        self.counted("records_at")

    def facts(self) -> dict[str, Any]:
        self.counted("A fingerprint, like resuming,")
