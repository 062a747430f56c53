"""Users' text on its way to a terminal: it stays text, and what is meant for pasting can be pasted."""

import glob
import re
import shlex
import sys

# Control characters, line breaks, bytes that are not UTF-8, and marks that turn the direction of writing.
_ACTED_ON = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str | bytes) -> str:
    """`text` on one line, with no character that a terminal would act on."""
    text = text.decode(errors="backslashreplace") if isinstance(text, bytes) else text
    return _ACTED_ON.sub(lambda found: ascii(found[0])[1:-1], text)


def say(*lines: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"  # It may lack a name's letters.
    for line in lines:
        print(printable(line).encode(encoding, "backslashreplace").decode(encoding))


def quoted(text: str) -> str:
    """`text` as one word of a shell's command."""
    if _ACTED_ON.search(text):
        return "$'" + repr(text.encode(errors="surrogateescape") + b'"')[2:-2] + "'"
    return text if re.fullmatch(r"[\w@%+=:,./-]+", text) else shlex.quote(text)


def shards_pattern(prefix: str) -> str:
    """The pattern for the files that begin with `prefix` and a hyphen, for a shell's command."""
    return f"{prefix}-*" if quoted(prefix) == prefix else quoted(f"{glob.escape(prefix)}-*")
