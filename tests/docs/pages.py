"""The manual's pages, and the examples in them."""

import pathlib
import re
from typing import NamedTuple

ROOT = pathlib.Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
_BLOCK = re.compile(
    r"(?P<excuse><!-- not run: [^\n]* -->\s*)?"
    r'^```(?P<language>python|sh|shell|yaml(?= title))( title="(?P<file>.*?)")?\n(?P<code>.*?)^```\n'
    r"(\s*^```text\n(?P<printed>.*?)^```)?",
    re.MULTILINE | re.DOTALL,
)


class Block(NamedTuple):
    language: str
    code: str
    printed: str | None = None  # The `text` block that follows it at once.
    is_excused: bool = False
    file: str | None = None  # Where the reader is to save it.

    def lines(self):
        """A shell block's commands."""
        lines = self.code.replace("\\\n", " ").splitlines()
        return [line for line in lines if line.strip() and not line.startswith("#")]

    def check_output(self, output):
        """`printed` must be whole lines of `output`, in a row. `...` is anything, and spacing is free."""
        if self.printed is not None:
            pattern = "".join(map(_pattern, _squeezed(self.printed).splitlines(keepends=True)))
            found = re.search(f"^{pattern}", _squeezed(output), re.MULTILINE | re.DOTALL)
            assert found, f"{self.code}\nThe page says:\n{self.printed}\nIt prints:\n{output}"


def _pattern(line):
    return "(.*?\n)?" if line == "...\n" else ".*?".join(map(re.escape, line.split("...")))


def _squeezed(text):
    return "".join(" ".join(line.split()) + "\n" for line in text.splitlines() if line.strip())


def blocks_of(page):
    found = _BLOCK.finditer(page.read_text())
    return [
        Block(*each.group("language", "code", "printed"), bool(each["excuse"]), each["file"])
        for each in found
    ]


def examples_of(page):
    return [block for block in blocks_of(page) if not block.is_excused]


def trains(page):
    return any("official-inputs train" in block.code for block in examples_of(page))
