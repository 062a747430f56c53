"""Gives another split the training set's ids, by filling in the options that name its files."""

import dataclasses
import glob
import posixpath
from typing import Any

from official_inputs.files.folders import Folders
from official_inputs.files.split_names import split_of, telling_words
from official_inputs.files.storage import absolute
from official_inputs.files.suffixes import Suffix
from official_inputs.formats.options import given
from official_inputs.info.data_info import DataInfo, info_at, prefix_of
from official_inputs.problems import Refusal, Report, option

# These change what an id or a pixel means, so all splits share them.
_OF_MEANING = ("bits", "threshold", "end_token")


def training_set_beside(prefix: str) -> str | None:
    """The prefix of the training set in the same folder, if `prefix` is named as another split of it."""
    folder, name = posixpath.split(absolute(prefix))
    if split_of(name) in (None, "train"):
        return None
    prefixes = {prefix_of(path) for path in Folders().glob(posixpath.join(glob.escape(folder), "*-of-*"))}
    names = {each: posixpath.basename(each) for each in prefixes if each}
    found = sorted(
        each
        for each, other in names.items()
        if split_of(other) == "train" and telling_words(other) == telling_words(name)
    )
    if found[1:]:
        way_out = f"Name it with {option('like')}, or pass {option('like', '')} for ids of its own."
        raise Refusal(prefix, f"its training set may be {found[0]} or {found[1]}", way_out)
    return found[0] if found else None


def like_training_set(options: Any, prefix: str, like: str | None, report: Report) -> Any:
    """Gives a further split the training set's ids.

    Args:
        options: The user's, for the format.
        prefix: This split's output.
        like: The training set's prefix, or None to look for it beside that.
        report: Hears what is taken.

    Returns:
        The options to convert with.
    """
    path = training_set_beside(prefix) if like is None else like.removesuffix("-*")
    if not path:
        return options
    if not any(Folders().glob(glob.escape(absolute(path)) + "-*-of-*")):
        raise Refusal("", f"{option('like', like)} is no converted set", "Give the training set's --output.")
    filled = options_like(options, info_at(absolute(path)), wholly=like is not None)
    if taken := [option(*each) for each in given(filled).items() if each[0] not in given(options)]:
        report.note(f"Like the training set {path}, it takes {' '.join(taken)}")
    return filled


def options_like(options: Any, info: DataInfo, *, wholly: bool) -> Any:
    """`options`, with what they leave open taken from the training set's `info`.

    That is its ids and its depth of pixels. `wholly` also takes the options that were given for it.
    """
    fields, own = {field.name: field.metadata for field in dataclasses.fields(options)}, given(options)
    taken = {
        key: value
        for key, value in info.plan.get("given", {}).items()
        if key in fields and not fields[key].get("of_split") and (wholly or key in _OF_MEANING)
    }
    chosen = taken | own
    if "tokenizer" in fields and ("tokenize" not in fields or chosen.keys() & {"tokenize", "ids", "chat"}):
        ids = {"tokenizer": info.tokenizer, "classes": _classes(info) if "label" in chosen else None}
        if info.tokenizer and "tokenizer" not in own:  # None is trained, whatever size is asked for.
            own["vocab_size"] = type(options).vocab_size
    elif "vocabulary" in fields and Suffix.VOCABULARY in info.files:
        ids = {"vocabulary": info.files[Suffix.VOCABULARY]}
    elif "label_map" in fields:
        ids = {"label_map": info.files.get(Suffix.LABEL_MAP)}
    else:
        ids = {"classes": _classes(info)}
    taken |= {key: value for key, value in ids.items() if value and key in fields}
    return dataclasses.replace(options, **taken | own)


def _classes(info: DataInfo) -> Any:
    path = info.files.get(Suffix.MASK_VALUES) or info.files.get(Suffix.CLASSES)
    return path or tuple(info.names.values())
