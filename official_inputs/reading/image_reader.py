"""Reading image files: each is read whole, checked, and wrapped into its record."""

import os
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from official_inputs.files.image_set import CHANGED, ImageSet, checksum
from official_inputs.files.index import FileIndex
from official_inputs.ops.checks import asserted
from official_inputs.ops.datasets import guarded
from official_inputs.ops.graphs import traced_once
from official_inputs.order.shuffles import Lanes, ShortBlockOrder, ceil_div
from official_inputs.order.steps import Run, Share
from official_inputs.reading.reader import BlockReader, Rows
from official_inputs.reading.recovery import await_file, first_or_second
from official_inputs.reading.segments import LOST, Block

# As for short blocks: a stretch costs a millisecond, and so many reads hide the latency of a network disk.
_STRETCH_BYTES = 8 * 2**20
_STRETCH_IMAGES = 256
_READS_IN_FLIGHT = 16
_TRIES = 8


class _Files(NamedTuple):
    """Columns of an `ImageTable`, or one row of them."""

    path: tf.Tensor
    head: tf.Tensor
    tail: tf.Tensor
    num_bytes: tf.Tensor
    checksum: tf.Tensor


class ImageReader(BlockReader):
    """Each file is a block of one record, so the order is a perfect shuffle."""

    records: ImageSet
    graph_inputs = (*BlockReader.graph_inputs, "_files", "_names", "_places", "_stretch_rows")

    def __init__(self, records: ImageSet, run: Run) -> None:
        super().__init__(records, run)
        self.order = ShortBlockOrder(Lanes.even(len(records), 1, 1), run.seed, 1)
        self._stretch_rows = min(records.extent.records_in(_STRETCH_BYTES), _STRETCH_IMAGES)
        table = records.table
        paths = list(map(os.fsencode, table.stored_paths))
        names = np.full(table.places.max() + 1, b"", object)
        # An error has to be UTF-8.
        names[table.places] = [path.encode(errors="backslashreplace") for path in table.paths]
        # Made eagerly and once, these are shared by every pipeline instead of copied into each graph.
        with tf.init_scope():
            columns = np.array(paths, object), table.heads, table.tails, table.num_bytes, table.checksums
            self._files = _Files._make(map(tf.constant, columns))
            self._names, self._places = tf.constant(names), tf.constant(table.places, tf.int64)

    def _places_of(self, numbers: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._places, numbers)

    def _reopened(self, run: Run) -> BlockReader:
        return ImageReader(self.records, run)

    def read(self, share: Share) -> tf.data.Dataset:
        length = self._stretch_rows * share.host.count
        stretches = self._stretches(share, length, ceil_div(self._size, length))

        def read_stretch(_: tf.Tensor, positions: tf.Tensor) -> tf.data.Dataset:
            numbers = self._numbers_in_stretch(positions)
            return _read(
                self._files, self._names, positions, numbers, self._places_of(numbers), self.run.skips
            )

        return self._ahead(stretches.flat_map(read_stretch))

    def names(self, rows: Rows) -> tf.Tensor:
        return tf.gather(self._names, rows.numbers)

    def indexes(self) -> list[FileIndex]:
        return []  # No file is read by offsets, and each is checked whenever it is read.


@traced_once
def _read(
    files: _Files, names: tf.Tensor, positions: tf.Tensor, numbers: tf.Tensor, places: tf.Tensor, skips: bool
) -> tf.data.Dataset:
    """A dataset of the one `Rows` for `numbers`. `names` go by `places`."""
    chosen = _Files._make(tf.gather(column, numbers) for column in files)

    def again() -> tf.Tensor:
        each = tf.data.Dataset.from_tensor_slices((chosen,)).map(_patiently)
        return each.batch(tf.size(numbers, tf.int64)).get_single_element()

    def rows(records: tf.Tensor) -> Rows:
        if not skips:
            is_lost = records == LOST
            name = tf.gather(names, tf.gather(places, tf.argmax(is_lost)))
            records = asserted(records, ~tf.reduce_any(is_lost), [name, CHANGED])
        return Rows(positions, places, records)

    return first_or_second((chosen,), _record, again, _READS_IN_FLIGHT).map(rows)


def _record(file: _Files) -> tf.Tensor:
    """The record, or `LOST` if the file's bytes have arrived and are not those that were indexed."""
    encoded = tf.io.read_file(file.path)
    # `tf.where` would copy the record once more.
    return tf.cond(
        checksum(encoded) == file.checksum,
        lambda: tf.strings.join([file.head, encoded, file.tail]),
        lambda: tf.constant(LOST),
    )


def _patiently(file: _Files) -> tf.Tensor:
    """`_record`. After a failure it waits for the file, and in the end raises the storage's own error."""

    def after_waiting(file: _Files) -> tf.data.Dataset:
        zero = tf.zeros_like(file.num_bytes)
        whole = Block(file.path, tf.constant(""), file.num_bytes, zero, file.num_bytes, zero)
        with tf.control_dependencies([await_file(whole)]):
            path = tf.identity(file.path)
        return guarded(tf.data.Dataset.from_tensors((file._replace(path=path),)).map(_record), 1)

    once = tf.data.Dataset.from_tensors((file,))
    # A file may answer, and then fail again.
    tries = guarded(once.map(_record), 1).concatenate(once.repeat(_TRIES).flat_map(after_waiting))
    return tries.concatenate(once.map(_record)).take(1).get_single_element()
