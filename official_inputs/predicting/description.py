"""`model.json`: what a model's inputs and outputs stand for (docs/formats.md)."""

import dataclasses
import json
import posixpath
from collections.abc import Iterator
from typing import Any

from official_inputs.errors import DataError, as_int, as_mapping
from official_inputs.files.access import read_bytes, status_if_there, write_atomically
from official_inputs.files.documents import read_json

DESCRIPTION_FILE = "model.json"
_VERSION = 2
_MASK_VALUES = "mask_values.csv"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Description:
    """What predicting needs beside the config and a checkpoint.

    Attributes:
        experiment: Its registered name.
        imports: What `--import` was given. It is only ever shown: a folder must not be able to run code.
        parser: The validation data's parser, or None for a task that `predict` doesn't know.
        params: That parser's options.
        classes: The classes' names, by the model's numbers. Some or all may be missing.
        id_offset: How far the model's numbers lie above the user's own.
        files: The paths of vocabularies and of the masks' values, by the name of the option that takes each.
        bits: The depth from which the training data's 16-bit images were stretched, if they were.
    """

    experiment: str = ""
    imports: list[str] = dataclasses.field(default_factory=list)
    parser: str | None = None
    params: dict[str, Any] = dataclasses.field(default_factory=dict)
    classes: dict[int, str] = dataclasses.field(default_factory=dict)
    id_offset: int = 0
    files: dict[str, str] = dataclasses.field(default_factory=dict)
    bits: int | None = None

    def name_of(self, label: int) -> str:
        return self.classes.get(label) or str(label - self.id_offset)


def write_description(description: Description, model_dir: str) -> None:
    """Copies the description's files into `model_dir` too, so that the folder can be moved."""
    for name, content in copies_to_make(description, model_dir):
        write_atomically(posixpath.join(model_dir, name), content)
    names = {option: _name_of_copy(path) for option, path in description.files.items()}
    stored = dataclasses.replace(
        _with_files(description, names), classes=dict(sorted(description.classes.items()))
    )
    text = json.dumps({"version": _VERSION, **dataclasses.asdict(stored)}, indent=2, ensure_ascii=False)
    write_atomically(
        posixpath.join(model_dir, DESCRIPTION_FILE), f"{text}\n".encode(errors="backslashreplace")
    )


def copies_to_make(description: Description, model_dir: str) -> Iterator[tuple[str, bytes]]:
    """The name in `model_dir` and the content of each of the description's files that is not there yet."""
    for path in description.files.values():
        name, content = _name_of_copy(path), read_bytes(path)
        copy = posixpath.join(model_dir, name)
        if not status_if_there(copy) or read_bytes(copy) != content:
            yield name, content


def _name_of_copy(path: str) -> str:
    if path.endswith(_MASK_VALUES):
        return _MASK_VALUES
    return "vocabulary" + posixpath.splitext(path)[1]


def read_description(model_dir: str) -> Description | None:
    """None for a folder that has none, as those of earlier releases."""
    path = posixpath.join(model_dir, DESCRIPTION_FILE)
    if not status_if_there(path):
        return None
    document = read_json(path)
    advice = "Restore it, or remove it to predict with class numbers."
    if not isinstance(document, dict) or "version" not in document:
        raise DataError(f"{path} is not a model's description. {advice}")
    if (version := document.pop("version")) not in (1, _VERSION):
        raise DataError(
            f"{path} has version {version!r}, and this release reads {_VERSION}. Upgrade official-inputs."
        )
    try:
        stored = Description(**document)
        as_int("id_offset", stored.id_offset)
        if stored.bits is not None and as_int("bits", stored.bits, minimum=1) > 16:
            raise ValueError(f"bits={stored.bits} must be at most 16.")
        classes = {int(label): str(name) for label, name in as_mapping("classes", stored.classes).items()}
        paths = {
            option: posixpath.join(model_dir, posixpath.basename(name))
            for option, name in as_mapping("files", stored.files).items()
        }
        return _with_files(dataclasses.replace(stored, classes=classes), paths)
    except (TypeError, ValueError) as error:
        raise DataError(f"{path}: {str(error).rstrip('.')}. {advice}") from None


def _with_files(description: Description, files: dict[str, str]) -> Description:
    """The files may be among the parser's options too."""
    moved = {path: files[option] for option, path in description.files.items()}
    params = as_mapping("params", description.params)
    params |= {
        name: moved[value] for name, value in params.items() if isinstance(value, str) and value in moved
    }
    return dataclasses.replace(description, params=params, files=files)
