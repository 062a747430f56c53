"""What a format is: a module that makes a `Plan`, and reads its parts as Arrow batches."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import pyarrow as pa

from official_inputs.formats.batches import MASK, OBJECTS
from official_inputs.formats.options import TextColumnOptions, TokenOptions
from official_inputs.problems import Report

Own = TypeVar("Own", bound="Plan")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """How one input is read. All guesses are made by now. A format may add fields for its own `read`.

    Attributes:
        options: The user's, with each guess filled in. So it is printed, stored and changed as flags.
        parts: What `read` takes, in the order of the records: files, row groups or runs of images.
        files: All that is read, and the folders that are listed. A change to one is a change of the input.
        columns: The names that batches have, without `PLACE`. They decide which steps there are.
        count: The number of rows, if it is known without reading them.
        noun: What a row is called.
        label: The column of classes, if the records are for a classifier.
        class_names: What the input itself calls its numbered classes, for each column that has any.
        classes: Those that the input declares, as folders do. Each counts, and labels are spelled as they.
        labels_are_names: Whether a label is a name even if it is a number, as a folder's name is.
        are_cells: Whether all values are text, as in CSV, so that their types have to be learned.
        has_strays: Whether the images are all files of a folder, so that one that is no image is no loss.
        are_features: Whether the columns are stored as they are, with nothing to learn.
        is_shuffled: Whether the rows are in the order of their names' hashes, and not the user's.
        rows: A column and some of its values, if only the rows with those are taken.
        format: The format's name, which is filled in for it.
    """

    options: Any
    parts: Sequence[Any]
    files: Sequence[str]
    columns: Sequence[str]
    count: int | None = None
    noun: str = "row"
    label: str | None = None
    class_names: Mapping[str, Mapping[int, str]] = dataclasses.field(default_factory=dict)
    classes: Collection[str] = ()
    labels_are_names: bool = False
    are_cells: bool = False
    has_strays: bool = False
    are_features: bool = False
    is_shuffled: bool = False
    rows: tuple[str, tuple[str, ...]] | None = None
    format: str = ""
    is_narrowed: bool = False

    def narrowed(self: "Own", parts: Sequence[Any]) -> "Own":
        """The plan of a task that reads only some of the `parts`."""
        return dataclasses.replace(self, parts=parts, files=(), count=None, is_narrowed=True)

    @property
    def is_text(self) -> bool:
        """Whether the records are token ids."""
        options = self.options
        if isinstance(options, TextColumnOptions):
            return bool(options.tokenize or options.ids) or self.is_chat
        return isinstance(options, TokenOptions)

    @property
    def is_chat(self) -> bool:
        return bool(getattr(self.options, "chat", None))

    @property
    def classifies_text(self) -> bool:
        is_tokenized = isinstance(self.options, TextColumnOptions) and self.options.tokenize
        return bool(is_tokenized and (self.options.label is not None or self.options.classes))

    @property
    def is_annotated(self) -> bool:
        return OBJECTS in self.columns or MASK in self.columns


class Format(Protocol):
    """A module that reads one format. Its docstring is the help of its command.

    It may also have `splits(path)`, which lists the values for `split`, for `train` to choose among.

    Attributes:
        Options: A frozen dataclass, made of the groups in `formats/options.py`. Its fields are the flags.
        ALSO_READS: Formats whose files may be its own too. Any other's are refused, with their command.
    """

    Options: Any
    ALSO_READS: Collection[str]

    def recognises(self, path: str) -> bool:
        """Whether the file, folder or pattern may have this format. It reads little, and raises nothing."""

    def plan(self, options: Any, report: Report) -> Plan:
        """Finds the files, and settles what the options leave open.

        Args:
            options: An instance of `Options`.
            report: Hears each guess, and what is left out.

        Returns:
            The plan, with no guess left to make.

        Raises:
            Refusal: Two readings fit, or the input is not of this format.
        """

    def read(
        self, plan: Any, part: Any, columns: Collection[str], report: Report
    ) -> Iterator[pa.RecordBatch]:
        """Reads one part of the input.

        Args:
            plan: What `plan` returned.
            part: One of its `parts`.
            columns: Those that are needed. Others may be left unread.
            report: Hears what is left out.

        Returns:
            The part's rows, some megabytes at a time, with `PLACE` and at least `columns`.
        """
