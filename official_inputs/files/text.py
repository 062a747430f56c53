"""Reads text files, and names those that are something else."""

import codecs
import io
import os
import re
from collections.abc import Iterator
from typing import Any

from official_inputs.errors import DataError
from official_inputs.files.access import open_file
from official_inputs.files.storage import absolute

HEAD_BYTES = 512
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".lz4": "lz4", ".zst": "zstd"}
# By how they begin.
_OTHER_FORMATS = {
    rb"PK\x03\x04": "a zip archive, or a workbook such as .xlsx. Unpack it, or export the sheet as CSV",
    rb"\xd0\xcf\x11\xe0": "an Office file, such as .xls. Export the sheet as CSV",
    rb"PAR1\x15": "a Parquet file. Use `official-inputs convert parquet`, or export it as CSV",
    rb"ARROW1\0": "an Arrow or Feather file. Use `official-inputs convert parquet`, or export it as CSV",
    rb"SQLite format 3\0": "an SQLite database. Export its table as CSV",
    rb"\x89HDF|\x93NUMPY": "a file of arrays, as HDF5 and NumPy write. Export its table as CSV",
    rb"\x1f\x8b\x08|BZh\d1AY&SY|\xfd7zXZ\0|\x28\xb5\x2f\xfd": "compressed. Unpack it",
    rb".{257}ustar[\0 ]|7z\xbc\xaf|Rar!\x1a": "an archive. Unpack it",
    rb"\xff\xd8\xff|\x89PNG": "an image. Check the path",
    rb"version https://git-lfs": "only Git LFS's pointer to a file. Run `git lfs pull`",
}


def unpacked_name(path: str) -> str:
    stem, suffix = os.path.splitext(path)
    return stem if suffix in _COMPRESSIONS else path


def refuse_other_format(path: str, head: bytes) -> None:
    """Raises if the file that begins with `head` is of a known kind that holds no plain text."""
    for signature, kind in _OTHER_FORMATS.items():
        if re.match(signature, head, re.DOTALL):
            raise DataError(f"{path} is {kind}.")


def not_text(path: str, encoding: str | None) -> DataError:
    if encoding is None:
        return DataError(f"{path} is not UTF-8 text. Save it as UTF-8, not as UTF-16 or a local code page.")
    return DataError(
        f"{path} is not text in {encoding}. Save it as CSV in UTF-8, or pass its --encoding, such "
        "as cp1252 or utf-16."
    )


def text_lines(path: str, encoding: str | None = None) -> Iterator[str]:
    """The file's lines with their ends, unpacked if its name says so.

    `encoding` is the value of `--encoding`, or None where there is no such flag and files are UTF-8.
    """
    with open_file(absolute(path)) as stored:
        unpacked: Any = stored
        if compression := _COMPRESSIONS.get(os.path.splitext(path)[1]):
            import pyarrow as pa

            unpacked = pa.input_stream(stored, compression)
        file = io.BufferedReader(unpacked, 2**18)
        try:
            head = file.peek(HEAD_BYTES)[:HEAD_BYTES]
            refuse_other_format(path, head)
            looks_like_utf16 = 8 * head.count(0) > len(head)
            if looks_like_utf16 and codecs.lookup(encoding or "utf-8").name == "utf-8":
                raise not_text(path, encoding)
            for line in io.TextIOWrapper(file, encoding or "utf-8", newline=""):
                yield line.removeprefix("\ufeff")  # Files that were joined have the mark further down too.
        except UnicodeError:
            raise not_text(path, encoding) from None
        except OSError as error:
            raise DataError(f"{path} can't be read: {error}") from None
