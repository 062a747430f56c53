"""Writes the rows of Parquet or JSON Lines files as records."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from official_inputs.convert.other_splits import files_beside, is_other_split
from official_inputs.convert.tables.any_table import BLANK_SUFFIX
from official_inputs.convert.tables.conversion import Conversion
from official_inputs.convert.tables.encodings import VOCABULARY_SUFFIX, Encoding, read_vocabulary
from official_inputs.convert.tables.learning import Limits, learn
from official_inputs.convert.typed import shapes
from official_inputs.convert.typed.cells import cells_of
from official_inputs.convert.typed.files import TypedFiles, is_within
from official_inputs.convert.typed.leaves import Leaf
from official_inputs.convert.typed.recipe import TypedRecipe
from official_inputs.errors import DataError, warn
from official_inputs.files.images.folders import split_of
from official_inputs.terminal import quoted


def learned(files: TypedFiles, recipe: TypedRecipe, limits: Limits, image: str | None) -> list[Encoding]:
    """How to store each column, from one pass that leaves the column `image` unread."""
    names = [name for name in files.names if image is None or not is_within(name, image)]
    learners = recipe.learners(names, limits)
    encodings = [
        dataclasses.replace(each, names=files.described(each.name).get("names"))
        if each.kind == "whole"
        else each
        for each in (learn(files, learners) if learners else [])
    ]
    return encodings if image is None else [Encoding(name=image, kind="image"), *encodings]


def check_against(files: TypedFiles, encodings: Sequence[Encoding]) -> None:
    """Compares another split with the training data's `encodings`."""
    for each in encodings:
        if each.names and files.described(each.name).get("names", each.names) != each.names:
            raise DataError(
                f"The input gives {each.name} other classes than the training data, or in another order. "
                "Cast both splits to one ClassLabel, and export them again."
            )
    for name in (*files.names, *files.unread):
        if not any(
            name == each.name or (is_within(name, each.name) and each.kind == "image") for each in encodings
        ):
            files.notes[f"Left out: the column {name}, which is not one of the training data's."] = None


def warn_of_other_schema(prefix: str, encodings: Sequence[Encoding]) -> None:
    """Warns if training data beside `prefix` has these columns in another form."""
    if not is_other_split(prefix):
        return
    for path in files_beside(prefix, VOCABULARY_SUFFIX):
        if split_of(os.path.basename(path)) != "train":
            continue
        with contextlib.suppress(DataError):  # It may be another converter's.
            theirs = {each.name: _form(each) for each in read_vocabulary(path, "parquet")}
            if other := [
                each.name for each in encodings if theirs.get(each.name, _form(each)) != _form(each)
            ]:
                warn(
                    f"{path} stores {other[0]} in another form. To store it alike, pass "
                    f"--vocabulary={quoted(path)}"
                )


def _form(encoding: Encoding) -> tuple[Any, ...]:
    return encoding.kind, encoding.marks_blanks, encoding.shape, encoding.names


class TypedConversion(Conversion):
    _files: TypedFiles
    _recipe: TypedRecipe

    def __init__(
        self, recipe: TypedRecipe, files: TypedFiles, encodings: list[Encoding], rows_per_record: int
    ) -> None:
        super().__init__(recipe, files, encodings, rows_per_record)
        # Where some lines of the training data lack a key, all lines of a smaller split may.
        files.optional = {
            each.name for each in encodings if each.marks_blanks or (each.shape or [0])[0] == -1
        }
        stored: set[str] = set()
        for encoding in self._encodings:
            if rows_per_record > 1 and (-1 in (encoding.shape or ())):
                raise ValueError(
                    f"--rows_per_record needs rows of one size, and those of {encoding.name} differ. "
                    f"Leave it out, or pass --drop={quoted(encoding.name)}"
                )
            for feature, *_ in recipe.described(encoding):
                if feature in stored:
                    raise ValueError(
                        f"Two features would be named {feature}. Rename that column, or pass "
                        f"--drop={quoted(feature)}"
                    )
                stored.add(feature)

    def _tables(self) -> Iterator[pa.Table]:
        for leaves in self._files.chunks([each.name for each in self._encodings], "Converting"):
            yield pa.table(self._features(leaves))

    def _features(self, leaves: dict[str, Leaf]) -> dict[str, pa.Array]:
        encodings = [each for each in self._encodings if each.kind != "image"]
        leaves = {each.name: shapes.fitted(leaves[each.name], each.shape or ()) for each in encodings}
        for label in (leaves[each.name] for each in encodings if each.label):
            if label.values.null_count == len(label.values) > 0:
                raise DataError(
                    f"{label.rows.place(0)}: there is no {label.name}. Fill it in, or for a split without "
                    f"labels pass --drop={quoted(label.name)}"
                )
        chunk = {each.name: cells_of(leaves[each.name], each.kind) for each in encodings}
        flat, features = self._recipe.features(encodings, self._encoded(chunk), chunk), {}
        for encoding in encodings:
            name, leaf = encoding.name, leaves[encoding.name]
            values = (
                flat[name].cast(pa.large_binary()).fill_null(b"") if encoding.kind == "text" else flat[name]
            )
            features[name] = shapes.by_row(values, leaf)
            if encoding.marks_blanks:
                features[name + BLANK_SUFFIX] = shapes.by_row(flat[name + BLANK_SUFFIX], leaf)
            for depth, key in shapes.length_names(name, encoding.shape or ()).items():
                features[key] = shapes.by_row(leaf.lengths[depth], leaf, depth)
        return features
