"""The options that several formats have, in one group for each step. Flags and their help come from them."""

import codecs
import dataclasses
import functools
import os
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any

from official_inputs import limits
from official_inputs.errors import is_int, is_number, suggestion
from official_inputs.problems import WrongOptions, option

Names = tuple[str, ...]


def described(default: Any, meaning: str, **rules: Any) -> Any:
    """A field of options.

    Args:
        default: Its value if it isn't given.
        meaning: The flag's help.
        **rules: `low`, `high` and `choices` bound the value. With `path`, `~` is expanded, and with
            `exists` it has to be there. With `repeated`, the flag may be given several times. An option
            that is `of_split` says where one split lies, so `like` doesn't pass it on.
    """
    return dataclasses.field(default=default, metadata={"meaning": meaning, **rules})


@dataclasses.dataclass(frozen=True, kw_only=True)
class CommonOptions:
    """What every format has. Values are checked against their fields' types and rules."""

    input: str | None = described(None, "A file, a folder, or a pattern in quotes.", path=True, of_split=True)
    split: str | None = described(
        None,
        "The split to take, such as train, where there are several. `all` takes them as one.",
        of_split=True,
    )
    max_left_out: float = described(
        0.05, "The share of the examples that may be missing or damaged. 1 allows any.", low=0, high=1
    )

    def __post_init__(self) -> None:
        cls: type = type(self)
        for field in dataclasses.fields(self):
            if (value := getattr(self, field.name)) is not field.default:
                object.__setattr__(self, field.name, _checked(field, types_of(cls)[field.name], value))

    @property
    def path(self) -> str:
        """The main file or folder. A format whose flags have other names for it says which."""
        if not self.input:
            raise WrongOptions(f"{option('input')} is required")
        return self.input


@dataclasses.dataclass(frozen=True, kw_only=True)
class QuoteOptions(CommonOptions):
    encoding: str = described("utf-8", "The files' text encoding, such as cp1252 or utf-16.")
    quotes: bool | None = described(
        None,
        "Quotation marks enclose cells, as in CSV. With --noquotes they are plain text, as in much TSV.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise WrongOptions(
                f"{option('encoding', self.encoding)} is unknown", "Try cp1252 or utf-16."
            ) from None


@dataclasses.dataclass(frozen=True, kw_only=True)
class VocabularyOptions:
    rows_per_record: int = described(
        1, "The rows in each record. Many are read much faster. Give the source the same number.", low=1
    )
    vocabulary: str | None = described(
        None, "For other splits: the training data's PREFIX_vocabulary.json.", path=True, exists=True
    )
    min_count: int = described(1, "A rarer category gets no id of its own.", low=1)
    max_vocabulary: int = described(
        1_000_000, "The most categories of a column. The most frequent get ids.", low=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ColumnOptions(VocabularyOptions):
    categorical: Names = described(
        (),
        "Columns whose values become ids from 1, the most frequent first. Id 0 is for rare and unknown ones.",
    )
    scale: Names = described((), "Columns of numbers to bring to mean 0 and standard deviation 1.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableOptions:
    """Which of a table's columns are what. Several steps look here."""

    label: Names | None = described(
        None,
        "Columns to predict. They may have no blanks, and other splits may lack them. Text becomes classes "
        "from 0, in sorted order. With images or --tokenize, one column.",
    )
    columns: Names = described(
        (), "The columns to keep. By default all, or with --tokenize none. A nested one is OUTER/INNER."
    )
    text: Names = described((), "Columns that stay text, although they look like numbers.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelOptions:
    classes: str | Names | None = described(
        None,
        "A class list, with a name on each line. By default classes go in sorted order.",
        path=True,
        exists=True,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DepthOptions:
    bits: int | None = described(
        None,
        "How many bits the 16-bit images use, such as 12. They are stretched to the whole range.",
        low=1,
        high=16,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShrinkOptions:
    short_side: int | None = described(
        None,
        "Shrinks each larger image to this short side, and writes it as JPEG. Others stay as they are.",
        low=1,
    )
    quality: int | None = described(
        None,
        "Writes every image as JPEG of this quality. Without it, those that shrink get 90.",
        low=1,
        high=100,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TurnOptions:
    apply_exif: bool | None = described(
        None,
        "Photos were annotated as their EXIF data turns them, or with --noapply_exif as they are stored. It "
        "counts only where the annotated size doesn't tell.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class BoxOptions:
    label_map: str | None = described(
        None, "The classes' ids by name, such as the first split's label map.", path=True, exists=True
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TokenOptions:
    tokenizer: str | None = described(
        None,
        "A tokenizer.json, a WordPiece vocab.txt or a SentencePiece model. By default one is trained.",
        path=True,
    )
    end_token: str | None = described(
        None, "The token to add after each text, where the tokenizer adds none, such as '<|endoftext|>'."
    )
    vocab_size: int = described(
        8000, "The most pieces of a model that is trained.", low=1, high=limits.CLASSES.most
    )
    pack: int | None = described(
        None, "Packs whole examples into rows of this many tokens.", low=2, high=2**24
    )
    join: int | None = described(
        None,
        "For pretraining: joins all texts, and cuts them into full rows of this many tokens.",
        low=2,
        high=2**24,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextColumnOptions:
    tokenize: Names = described(
        (), "A column of text, or two for pairs, to write as token ids. With --label, for a classifier."
    )
    ids: Names = described((), "In place of --tokenize: a column that holds token ids already, or two.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChatOptions:
    chat: str | None = described(
        None, "A column of conversations, as lists of role and content. It needs --tokenizer."
    )
    chat_template: str | None = described(
        None, "A Jinja file, in place of the tokenizer's own chat template.", path=True
    )
    loss: str = described(
        "assistant",
        "Which tokens count: the assistant's turns, only its last, or all.",
        choices=("assistant", "last", "all"),
    )


def options_from(cls: Any, values: Mapping[str, Any], owner: str) -> Any:
    """`cls(**values)`, with a message for a name that `owner` doesn't have."""
    known = [field.name for field in dataclasses.fields(cls)]
    if unknown := sorted(values.keys() - set(known)):
        raise WrongOptions(f"{option(unknown[0])} is no option of {owner}", suggestion(unknown[0], known))
    return cls(**values)


def given(options: Any) -> dict[str, Any]:
    """The options that differ from their defaults."""
    values = ((field, getattr(options, field.name)) for field in dataclasses.fields(options))
    return {field.name: value for field, value in values if value != field.default}


@functools.cache
def types_of(cls: type) -> dict[str, tuple[Any, ...]]:
    """The types that each field may have, the flag's first."""
    hints = typing.get_type_hints(cls).items()
    return {
        name: typing.get_args(hint) if isinstance(hint, types.UnionType) else (hint,) for name, hint in hints
    }


_KINDS = {
    bool: ("True or False", lambda value: isinstance(value, bool)),
    int: ("a whole number", is_int),
    float: ("a number", is_number),
    str: ("text", lambda value: isinstance(value, str)),
    Names: ("a list of names", lambda value: type(value) is tuple and all(isinstance(n, str) for n in value)),
    type(None): ("None", lambda value: value is None),
}


def _checked(field: dataclasses.Field[Any], kinds: tuple[Any, ...], value: Any) -> Any:
    rules = field.metadata
    if isinstance(value, str | os.PathLike):
        value = os.fspath(value) if str in kinds else tuple(filter(None, [os.fspath(value)]))
    elif isinstance(value, Iterable) and not isinstance(value, Mapping | set | frozenset | bytes):
        value = tuple(os.fspath(each) if isinstance(each, os.PathLike) else each for each in value)
    if not any(_KINDS[kind][1](value) for kind in kinds):
        raise WrongOptions(f"{option(field.name)} must be {_KINDS[kinds[0]][0]}, and not {value!r:.60}")
    if isinstance(value, str) and rules.get("path"):
        value = os.path.expanduser(value)  # Shells leave a ~ after = as it is.
    if value is None:
        return None
    if "choices" in rules and value not in rules["choices"]:
        raise WrongOptions(f"{option(field.name, value)} is unknown", suggestion(value, rules["choices"]))
    if "low" in rules and not rules["low"] <= value <= rules.get("high", value):
        bound = (
            f"from {rules['low']:,} to {rules['high']:,}" if "high" in rules else f"at least {rules['low']:,}"
        )
        raise WrongOptions(f"{option(field.name, value)} must be {bound}")
    return value
