"""Files of any format, read from front to back with no index."""

import functools
import itertools
from collections.abc import Callable

import tensorflow as tf

from official_inputs.errors import DataError, as_int
from official_inputs.sources.files import Files, described, find_files, is_remote
from official_inputs.sources.framing import detect_compression, first_length

# Fixed numbers, so that a seed gives the same batches on any machine.
_CYCLE_LENGTH = 16
_SHUFFLE_BUFFER = 10_000
# Handing a record of up to this size from one thread to another costs more than reading it.
_SMALL_RECORD_BYTES = 4096


class Stream:
    """The classic chain: list the files, shard, repeat, interleave and shuffle.

    In training it gives up exact epochs over all hosts, the same steps on any topology, and resuming.
    Hosts get disjoint files, or disjoint records where there are fewer files than hosts. Evaluation stays
    exact, because each host reads every file.

    Args:
        files: Anything that `TFRecords` takes.
        dataset_fn: From a file's name, a scalar tensor, to a dataset of its records. They may be any
            structure of tensors that can be stacked. By default it reads TFRecord files.
        cycle_length: How many files a host reads at once in training. By default 16.
        block_length: How many records in a row come from one of those.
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
        self._reads_in_threads = True
        if dataset_fn is None:
            compression, path = _compression_of(self.paths)
            dataset_fn = functools.partial(tf.data.TFRecordDataset, compression_type=compression)
            self._reads_in_threads = (
                bool(compression) or is_remote(path) or first_length(path) > _SMALL_RECORD_BYTES
            )
        self.dataset_fn = dataset_fn

    def __repr__(self) -> str:
        return f"<Stream {described(self.paths)}>"


def _compression_of(paths: tuple[str, ...]) -> tuple[str, str]:
    """That of all the TFRecord files, and one of them, which is not empty if any isn't."""
    # Opening a file on object storage fetches 64 MiB, so there one speaks for all.
    nonempty = (path for path in paths if tf.io.gfile.stat(path).length)
    kinds = {
        detect_compression(path): path
        for path in itertools.islice(nonempty, 1 if is_remote(paths[0]) else None)
    }
    if len(kinds) > 1:
        raise DataError(
            f"{' and '.join(kinds.values())} differ in compression, which only oi.TFRecords allows."
        )
    return next(iter(kinds.items()), ("", paths[0]))
