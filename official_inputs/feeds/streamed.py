"""A `Stream`: the classic chain in training, and exact steps otherwise."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from official_inputs.batching import streams
from official_inputs.feeds.feed import NUM_SPARES, Batches, Feed
from official_inputs.ops.datasets import ending_empty
from official_inputs.order.hashing import Purpose, derive, permute, root_key
from official_inputs.order.hosts import Host
from official_inputs.order.steps import ENDLESS
from official_inputs.reading.caching import Caches
from official_inputs.reading.reader import Rows
from official_inputs.settings import Settings
from official_inputs.sources.files import described
from official_inputs.sources.record_set import leading_sample
from official_inputs.sources.stream import Stream

# Keeps the positions, and so the seeds, of one pass apart from the next, whose start isn't known.
_PASS_POSITIONS = 2**40
# An origin is the number of a file times this, plus the number of a record in it.
_FILE_RECORDS = 2**40
# With fewer files for each host, empty ones could leave a host with nothing, so they are looked for.
_FEW_FILES = 4
_MAX_EMPTY_BYTES = 4096  # A header, or an empty compressed stream.
# From a number in a list of files to that file's records, each after its origin.
_Opener = Callable[[tf.Tensor], tf.data.Dataset]


def _refuse(what: str, way_out: str = "") -> NoReturn:
    raise ValueError(
        f"{what} needs an index, and a Stream has none. {way_out}For TFRecord files, use oi.TFRecords."
    )


class StreamFeed(Feed):
    def __init__(self, stream: Stream, settings: Settings) -> None:
        if settings.start_step:
            _refuse(f"start_step={settings.start_step}", "After a restart, give it another seed. ")
        if settings.batching:
            _refuse("Bucket", "Hosts that read different files can't agree on a length. ")
        self._stream, self._settings = stream, settings
        self._caches = Caches() if settings.cache else None
        self.is_endless = settings.epoch_count == math.inf
        self._epochs = ENDLESS if self.is_endless else int(settings.epoch_count)
        self.knows_numbers = not settings.training

    def open(self, host: Host) -> Batches:
        dataset = self._training(host) if self._settings.training else self._evaluation(host)
        return lambda start_step: dataset

    def _opener(self, paths: tuple[str, ...]) -> tuple[_Opener, int]:
        """What opens each file, and how many there are. The first `num_examples` records count as one."""
        read = tf.function(
            lambda path: self._stream.dataset_fn(path), input_signature=[tf.TensorSpec([], tf.string)]
        )
        if not isinstance(given := read.get_concrete_function().structured_outputs, tf.data.Dataset):
            raise ValueError(
                f"dataset_fn returned {given!r}. It must return a tf.data.Dataset of the file's records."
            )
        every_path, limit = self._stream.paths, self._settings.num_examples
        names, files_of = tf.constant(every_path), tf.constant(np.searchsorted(every_path, paths), tf.int64)
        count = 1 if limit else len(paths)

        def with_origins(file: tf.Tensor) -> tf.data.Dataset:
            origins = tf.data.Dataset.range(file * _FILE_RECORDS, (file + 1) * _FILE_RECORDS)
            return tf.data.Dataset.zip(origins, read(names[file]))

        def open_file(number: tf.Tensor | int) -> tf.data.Dataset:
            if limit:
                return tf.data.Dataset.from_tensor_slices(files_of).flat_map(with_origins).take(limit)
            return with_origins(files_of[number])

        # One cache for each file, so that the files can still come in a new order each epoch.
        def cached() -> tf.Tensor:
            return tf.stack(
                [tf.data.experimental.to_variant(open_file(number).cache()) for number in range(count)]
            )

        if self._caches is None:
            return open_file, count
        files = self._caches.get(paths, cached)
        spec = tf.TensorSpec([], tf.int64), given.element_spec
        return lambda number: tf.data.experimental.from_variant(files[number], spec), count

    @functools.cached_property
    def _paths_with_records(self) -> tuple[str, ...]:
        def has_records(path: str) -> bool:
            if tf.io.gfile.stat(path).length > _MAX_EMPTY_BYTES:
                return True
            with tf.init_scope():
                return any(True for _ in self._stream.dataset_fn(tf.constant(path)).take(1))

        return tuple(filter(has_records, self._stream.paths))

    def _training(self, host: Host) -> tf.data.Dataset:
        stream, settings, seed = self._stream, self._settings, self._settings.order_seed
        paths = stream.paths
        if host.count > 1 and len(paths) < _FEW_FILES * host.count:
            paths = self._paths_with_records or paths
        has_own_files = len(paths) >= host.count and settings.num_examples is None
        if has_own_files:
            paths = paths[host.index :: host.count]
        read, count = self._opener(paths)
        cycle = min(stream.cycle_length, count)

        def one_epoch(epoch: tf.Tensor) -> tf.data.Dataset:
            key = derive(root_key(seed or 0, Purpose.STREAMS), host.index, epoch)
            if seed is None:
                records = _numbers(count).flat_map(read)
            else:
                # Hosts that share files have to see them in one order, or their records would overlap.
                files = _numbers(count, key if has_own_files else None)
                records = files.interleave(read, cycle, stream.block_length, num_parallel_calls=cycle)
            if not has_own_files:
                records = records.shard(host.count, host.index)
            return records if seed is None else records.shuffle(stream.shuffle_buffer, seed=key)

        size = settings.global_batch_size // host.replicas
        nothing = f"Host {host.index} found no record in {described(paths)}. Check the files."
        chunks = tf.data.Dataset.range(self._epochs).flat_map(
            lambda epoch: streams.nonempty(one_epoch(epoch).batch(size), nothing)
        )
        return streams.own_batches(chunks, host, size, settings.remainder, endless=self.is_endless)

    def _evaluation(self, host: Host) -> tf.data.Dataset:
        settings, seed = self._settings, self._settings.order_seed
        (read, count), size = self._opener(self._stream.paths), settings.global_batch_size
        chunk = size if seed is None else self._stream.shuffle_buffer

        def one_pass(epoch: tf.Tensor) -> tf.data.Dataset:
            def numbered(index: tf.Tensor, found: tuple[tf.Tensor, Any]) -> Rows:
                picked = places = tf.range(streams.length(found))
                # `Dataset.shuffle` depends on the global seed, which hosts may not share.
                if seed is not None:
                    key = derive(root_key(seed, Purpose.STREAMS), epoch, index)
                    picked = permute(places, tf.size(places, tf.int64), key)
                    found = tf.nest.map_structure(lambda column: tf.gather(column, picked), found)
                first, (origins, records) = index * chunk, found
                return Rows(epoch * _PASS_POSITIONS + first + places, first + picked, records, origins)

            chunks = _numbers(count).flat_map(read).batch(chunk)
            nothing = f"There is no record in {described(self._stream.paths)}. Check the files."
            rows = streams.nonempty(chunks, nothing).enumerate().map(numbered)
            return streams.sliced_batches(rows.prefetch(1), host, size, settings.remainder)

        return tf.data.Dataset.range(self._epochs).flat_map(one_pass)

    def _in_order(self) -> tf.data.Dataset:
        return tf.data.Dataset.from_tensor_slices(list(self._stream.paths)).flat_map(self._stream.dataset_fn)

    def spares(self) -> Rows:
        with tf.init_scope():
            records = next(iter(ending_empty(self._in_order().batch(NUM_SPARES))))
            numbers = tf.range(streams.length(records))
        return Rows(numbers, numbers, records)

    def names(self, rows: Rows) -> tf.Tensor:
        paths = tf.gather(self._stream.paths, rows.origins // _FILE_RECORDS)
        return paths + ", record " + tf.as_string(rows.origins % _FILE_RECORDS)

    def sample(self) -> Sequence[bytes]:
        records = self._in_order()
        is_serialized = records.element_spec == tf.TensorSpec([], tf.string)
        return leading_sample(records.as_numpy_iterator()) if is_serialized else ()

    def num_examples(self) -> int:
        _refuse("num_examples")

    def steps_per_epoch(self) -> int:
        _refuse("steps_per_epoch", "Give Keras a number of your own, or hand it the dataset fn(). ")

    def records_at(self, step: int) -> list[tuple[str, int]]:
        _refuse("records_at")

    def facts(self) -> dict[str, Any]:
        _refuse("A fingerprint, like resuming,")


def _numbers(count: int, key: tf.Tensor | None = None) -> tf.data.Dataset:
    numbers = tf.range(count, dtype=tf.int64)
    return tf.data.Dataset.from_tensor_slices(numbers if key is None else permute(numbers, count, key))
