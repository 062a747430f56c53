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
from official_inputs.sources.file_index import FileIndex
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
# From the number of a file to its records, each after its origin.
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

    def _opener(self, files: tf.Tensor) -> tuple[_Opener, tf.Tensor]:
        """What opens each of `files`, and their numbers. The first `num_examples` records count as one."""
        read = tf.function(
            lambda path: self._stream.dataset_fn(path), input_signature=[tf.TensorSpec([], tf.string)]
        )
        if not isinstance(given := read.get_concrete_function().structured_outputs, tf.data.Dataset):
            raise ValueError(
                f"dataset_fn returned {given!r}. It must return a tf.data.Dataset of the file's records."
            )
        names, limit = tf.constant(self._stream.paths), self._settings.num_examples
        numbers = tf.constant([0], tf.int64) if limit else files

        def with_origins(file: tf.Tensor) -> tf.data.Dataset:
            origins = tf.data.Dataset.range(file * _FILE_RECORDS, (file + 1) * _FILE_RECORDS)
            return tf.data.Dataset.zip(origins, read(names[file]))

        def open_file(number: tf.Tensor) -> tf.data.Dataset:
            if limit:
                return tf.data.Dataset.from_tensor_slices(files).flat_map(with_origins).take(limit)
            return with_origins(number)

        if self._caches is None:
            return open_file, numbers
        known = tf.get_static_value(numbers)  # A saved pipeline may be given any of the files.
        kept = np.arange(len(self._stream.paths), dtype=np.int64) if known is None else known

        # One cache for each file, so that the files can still come in a new order each epoch.
        def cached() -> tf.Tensor:
            return tf.stack([tf.data.experimental.to_variant(open_file(number).cache()) for number in kept])

        caches = self._caches.get(kept.tobytes(), cached)
        spec = tf.TensorSpec([], tf.int64), given.element_spec

        def open_cached(number: tf.Tensor) -> tf.data.Dataset:
            return tf.data.experimental.from_variant(caches[tf.searchsorted(kept, number[None])[0]], spec)

        return open_cached, numbers

    def _every_file(self) -> tf.Tensor:
        return tf.constant(np.arange(len(self._stream.paths)), tf.int64)

    @functools.cached_property
    def _has_records(self) -> list[bool]:
        def has_records(path: str) -> bool:
            if tf.io.gfile.stat(path).length > _MAX_EMPTY_BYTES:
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
        are_own = (count >= host.count) & (self._settings.num_examples is None)
        return tf.boolean_mask(files, ~are_own | (tf.range(count) % host.count == host.index)), are_own

    def _training(self, host: Host) -> tf.data.Dataset:
        stream, settings, seed = self._stream, self._settings, self._settings.order_seed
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
            return records if seed is None else records.shuffle(stream.shuffle_buffer, seed=key)

        size = settings.global_batch_size // host.replicas
        nothing = (
            "Host ",
            host.index,
            f" found no record in its part of {described(stream.paths)}. Check the files.",
        )
        chunks = tf.data.Dataset.range(self._epochs).flat_map(
            lambda epoch: streams.nonempty(one_epoch(epoch).batch(size), *nothing)
        )
        return streams.own_batches(chunks, host, size, settings.remainder, endless=self.is_endless)

    def _evaluation(self, host: Host) -> tf.data.Dataset:
        settings, seed = self._settings, self._settings.order_seed
        (read, files), size = self._opener(self._every_file()), settings.global_batch_size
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

            chunks = tf.data.Dataset.from_tensor_slices(files).flat_map(read).batch(chunk)
            nothing = f"There is no record in {described(self._stream.paths)}. Check the files."
            rows = streams.nonempty(chunks, nothing).enumerate().map(numbered)
            return streams.sliced_batches(rows.prefetch(1), host, size // host.replicas, settings.remainder)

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

    def indexes(self) -> list[FileIndex]:
        return []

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
