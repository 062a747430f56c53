"""TFRecord files as an indexed source."""

import dataclasses
import functools
import os

from official_inputs.errors import DataError, as_int, check_choice
from official_inputs.files.finding import Files, described, find_files
from official_inputs.files.index import FileIndex
from official_inputs.files.index_folder import load_indexes
from official_inputs.files.local_copies import local_copies
from official_inputs.files.record_set import Part, RecordSet
from official_inputs.info.data_info import DataInfo, info_of_files, prefixes_of
from official_inputs.order.steps import Run
from official_inputs.sources.given import looks_shuffled
from official_inputs.sources.indexed import IndexedSource, block_reader


class TFRecords(IndexedSource):
    """The records of some TFRecord files, taken in sorted path order, however they were listed.

    Files may be empty, and a record may have up to 2 GiB. Compressed files stay exact, but shuffle less and
    resume more slowly.

    | `files` | Reads |
    | --- | --- |
    | `"data/train.tfrecord"` | One file |
    | `"data/train-*"`, `"data/**/*.tfrecord"` | A pattern. Hidden files are passed over |
    | `"data/train@8"`, `"data/train@8.tfrecord"` | `train-00000-of-00008` and so on. With no suffix, any |
    | `"data"` | A folder's files. Not subfolders, or companions such as `.json`, `.txt` and `.pbtxt` |
    | `"a-*,b-*"`, `["a-*", "b-*"]` | Several of these |

    A file named twice, a part that matches nothing, a folder that can't be listed, a link to a folder that is
    missing, and a gap in `-of-N` names that the pattern would have matched are errors. So is a folder or
    pattern whose files are named for several splits: give `split`. So are the files of two converted sets
    whose labels or ids differ in meaning.

    **The index.** Making a source scans each file that is new, or whose size or times have changed, as after
    `chmod` or a copy. The index never lies beside the data, and hosts may build it at once. If its folder
    can't be written, a warning says so, and each run scans again.

    **The shuffle** is perfect for up to about 100,000 small records, and on a local disk for up to 2 million
    records of over 32 KiB. Otherwise neighbouring records are read together, in blocks ([The
    order](docs/order.md#blocks)). So write remote or compressed records in random order, and into many files.

    **Don't change a file during a run.** As each epoch begins, each file's first and last records are
    compared with what they were, and a replaced file stops the run. That misses:

    - An edit that keeps those records. Of a remote file only the last is compared, and of a compressed file
      or a source of over 50 million records only the first.
    - A file of fewer than 50 records that average over 1 MiB, or over 4 KiB if it is remote.
    - All but 1,024 evenly spread files of a larger source.

    Args:
        files: As in the table above, on any `tf.io.gfile` file system.
        split: Takes only the files with this word, or another for the same split, in their names. "all"
            takes several splits as one.
        compression: "auto" goes by each file's content. "none", "gzip" or "zlib" insists on one kind.
            Concatenated gzip members are read whole.
        index: The folder for the index. By default `$OFFICIAL_INPUTS_CACHE`, or `~/.cache/official_inputs`.
        block_bytes: The size of a block. The order depends on it, so pass on `source.block_bytes` to get the
            same order from a copy on other storage.
        rows_per_record: How many rows of a table each record holds, flattened. That is far faster than a
            record for each row, but rows that share a record are never shuffled apart. `global_batch_size`,
            `num_examples` and `steps_per_epoch` count rows, and a replica's batch must be a multiple of this.
            `len`, subsets and `records_at` count records. The table parsers make the rows themselves, and
            `Parser` says what one of your own has to do.
        local_copy: A folder of this machine. The files are copied there now, and read there. It also takes
            fsspec's schemes, such as `s3://`. A later source fetches only files whose size or time has
            changed, and a copy that was killed continues. Processes that name one folder share the work. A
            disk that is too small is refused first. The copy of a deleted original stays until you delete it.
            No copy has wider rights than its original, and that of a remote file is for its owner alone.

    Raises:
        DataError: A file is missing, can't be read, is cut short or is not a TFRecord file.
    """

    def __init__(
        self,
        files: Files,
        *,
        split: str | None = None,
        compression: str | None = "auto",
        index: str | os.PathLike[str] | None = None,
        block_bytes: int | None = None,
        rows_per_record: int = 1,
        local_copy: str | os.PathLike[str] | None = None,
    ) -> None:
        expected = str(compression or "none").lower()  # TensorFlow spells "none" as "" or None.
        check_choice("compression", expected, ["auto", "none", "gzip", "zlib"])
        if block_bytes is not None:
            block_bytes = as_int("block_bytes", block_bytes, minimum=1)
        rows_per_record = as_int("rows_per_record", rows_per_record, minimum=1)
        paths = find_files(files, split, to_copy=local_copy is not None)
        if len(prefixes_of(paths)) > 1:
            info_of_files(paths)  # It raises if the sets' ids differ, before anything is copied or indexed.
        if local_copy is not None:
            self._originals = dict(zip(local_copies(paths, local_copy), paths, strict=True))
        indexes = load_indexes(list(self._originals) or paths, index, self._originals)
        for file in indexes:
            found = file.compression.lower() or "none"
            if file.num_records and expected not in ("auto", found):
                raise DataError(
                    f"compression={compression!r}, but that of {file.path} is {found!r}. "
                    "Leave the argument out, and each file is read as what it is."
                )
        parts = [Part(file, range(file.num_records)) for file in indexes]
        super().__init__(RecordSet(parts, block_bytes, rows_per_record), f"TFRecords {described(paths)}")
        self._paths = paths

    @functools.cached_property
    def info(self) -> DataInfo:
        """What the files beside the records say."""
        info = info_of_files(self._paths)
        # Older sets don't say, and `convert records` keeps the order that it finds.
        is_open = info.is_shuffled is None or info.plan.get("format") == "records"
        if is_open and looks_shuffled(self._records):
            return dataclasses.replace(info, is_shuffled=True)
        return info


def store_seek_tables(files: list[FileIndex]) -> None:
    """Stores with the index what a reader of all of `files` would otherwise work out at its first start."""
    if any(isinstance(file.entry, str) for file in files):
        block_reader(RecordSet(Part(file, range(file.num_records)) for file in files), Run(batch_size=1))
