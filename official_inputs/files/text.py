"""Reads text files, and names those that are something else."""

import contextlib
import io
import os
import re
from collections.abc import Iterator
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc

from official_inputs import limits
from official_inputs.errors import DataError
from official_inputs.files.access import open_file
from official_inputs.files.storage import absolute
from official_inputs.problems import Refusal, option

HEAD_BYTES = 512
_BLOCK = 2**19
_MARK = re.compile("(?<![^\r\n])\ufeff")
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".lz4": "lz4", ".zst": "zstd"}
# For the end of a pattern of file names.
MAY_BE_PACKED = f"({'|'.join(map(re.escape, _COMPRESSIONS))})?$"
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
            raise Refusal("", f"{path} is {kind}.")


def not_text(path: str, encoding: str | None, near: bytes = b"") -> Refusal:
    if encoding is None:
        cause = f"{path} is not UTF-8 text" + (f", as in {near!r}" if near else "")
        return Refusal("", cause, "Save it as UTF-8, not as UTF-16 or a local code page.")
    way_out = f"Save it as CSV in UTF-8, or pass its {option('encoding')}, such as cp1252 or utf-16."
    return Refusal("", f"{path} is not text in {encoding}", way_out)


@contextlib.contextmanager
def open_text(path: str, encoding: str | None = None, newline: str = "") -> Iterator[TextIO]:
    """The file as text, unpacked if its name says so. `encoding` is None where no option gives one."""
    with open_file(absolute(path)) as stored:
        file = io.BufferedReader(pa.input_stream(stored, _COMPRESSIONS.get(os.path.splitext(path)[1])), 2**18)
        try:
            refuse_other_format(path, file.peek(HEAD_BYTES)[:HEAD_BYTES])
            yield io.TextIOWrapper(file, encoding or "utf-8", newline=newline)
        except UnicodeDecodeError as error:
            raise not_text(path, encoding, error.object[max(error.start - 20, 0) : error.end + 20]) from None
        except UnicodeError:
            raise not_text(path, encoding) from None
        except OSError as error:
            raise Refusal("", f"{path} can't be read: {error}") from None


def text_blocks(path: str, encoding: str | None = None, *, size: int, newline: str = "") -> Iterator[str]:
    """The text in runs of whole lines, of about `size` characters. `newline` is as for `open`."""
    with open_text(path, encoding, newline) as file:
        is_first = True
        while block := file.read(size):
            begun = len(block) - 1 - max(block.rfind("\n"), -1 if newline else block.rfind("\r"))
            rest = file.readline(max(limits.LINE.most + 1 - begun, 1))
            limits.LINE.check(begun + len(rest), path, "Check that it is text, with an example on each line.")
            if is_first and 8 * block.count("\0", 0, HEAD_BYTES) > len(block[:HEAD_BYTES]):  # As in UTF-16.
                raise not_text(path, encoding)
            is_first, block = False, block + rest
            # Files that were joined have the mark further down too.
            yield _MARK.sub("", block) if "\ufeff" in block else block


def text_lines(path: str, encoding: str | None = None) -> Iterator[str]:
    """The file's lines with their ends."""
    for block in text_blocks(path, encoding, size=2**16):
        yield from io.StringIO(block, newline="")


def line_blocks(path: str) -> Iterator[pa.Array]:
    """The lines of a corpus without their ends, many at a time.

    Only a line feed ends a line, if the file has any. Another break would put a parallel pair out of step.
    """
    done = 0
    for block in text_blocks(path, size=_BLOCK, newline="\n"):
        end = "\n" if done or "\n" in block else "\r"
        if (zero := block.find("\0")) >= 0:
            place = f"{path}, line {done + block.count(end, 0, zero) + 1:,}"
            raise Refusal(place, "there is a zero byte", "Remove it, or if this is UTF-16, save it as UTF-8.")
        lines = pc.split_pattern(pa.array([block.removesuffix(end)], pa.large_string()), end).flatten()
        done += len(lines)
        yield pc.utf8_rtrim(lines, "\r") if "\r" in block else lines


def lines_of(path: str) -> Iterator[str]:
    return (line for lines in line_blocks(path) for line in lines.to_pylist())


def first_lines(path: str, encoding: str | None = None) -> list[str]:
    """Up to 100 lines to recognise a format by, of which the last may be cut. It is empty for no text."""
    with contextlib.suppress(DataError), open_text(path, encoding) as file:
        return io.StringIO(file.read(2**18).removeprefix("\ufeff"), newline="").readlines()[:100]
    return []
