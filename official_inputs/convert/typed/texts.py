"""One column of text, or a parallel pair of them, for `--tokenize`."""

from collections.abc import Iterator, Sequence

from official_inputs.convert.lines import has_text
from official_inputs.convert.typed.cells import as_text
from official_inputs.convert.typed.files import TypedFiles
from official_inputs.convert.typed.leaves import Leaf
from official_inputs.errors import DataError, check_choice


class ColumnCorpus:
    """Like `lines.Corpus`, with a row for a line. `first_blank` names the file and the row."""

    def __init__(self, files: TypedFiles, names: Sequence[str]) -> None:
        for name in names:
            check_choice("--tokenize", name, files.names)
        self._files, self._names = files, names
        self.count = self.characters = self.blank = 0
        self.first_blank = ""
        for leaves in files.chunks(names, "Counting"):
            for at, texts in enumerate(self._rows(leaves)):
                if _have_text(texts):
                    self.count += 1
                    self.characters += sum(map(len, texts))
                else:
                    self.blank += 1
                    self.first_blank = self.first_blank or leaves[names[0]].rows.place(at)
        if not self.count:
            raise DataError(f"No row has text in {' and '.join(names)}. Check --tokenize.")

    def _rows(self, leaves: dict[str, Leaf]) -> Iterator[tuple[str, ...]]:
        for leaf in leaves.values():
            if leaf.non_text:
                raise DataError(
                    f"--tokenize takes one text for each row, but {leaf.name} holds "
                    f"{leaf.non_text}. Name another column."
                )
        return zip(*(as_text(leaves[name]).fill_null("").to_pylist() for name in self._names), strict=True)

    def __iter__(self) -> Iterator[tuple[str, ...]]:
        for leaves in self._files.chunks(self._names, ""):
            yield from filter(_have_text, self._rows(leaves))


def _have_text(texts: tuple[str, ...]) -> bool:
    return all(map(has_text, texts))
