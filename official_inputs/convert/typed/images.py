"""A table with a column of images, as Model Garden's classification records with the other columns added."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from official_inputs.convert.outcome import Outcome
from official_inputs.convert.shards import Output
from official_inputs.convert.shrinking import Shrinking
from official_inputs.convert.tables.any_table import Described
from official_inputs.convert.tables.encodings import Encoding
from official_inputs.convert.tables.examples import examples
from official_inputs.convert.typed.conversion import TypedConversion
from official_inputs.convert.typed.files import TypedFiles
from official_inputs.convert.typed.image_column import image_cells, leaves_of_image
from official_inputs.convert.typed.image_rows import ImageRow, converted_row
from official_inputs.convert.typed.recipe import TypedRecipe, classes_of
from official_inputs.errors import DataError, counted
from official_inputs.files.images import depths
from official_inputs.files.images.image_features import CLASS_NAME_KEY, IMAGE_FEATURES, LABEL_KEY
from official_inputs.files.images.image_records import converted


def _is_class(encoding: Encoding) -> bool:
    """Whether it is a label that the classification parser can take, unlike a float."""
    return encoding.label and encoding.kind in ("whole", "class") and len(encoding.shape or ()) < 2


@dataclasses.dataclass(kw_only=True)
class ImageRecipe(TypedRecipe):
    def described(self, encoding: Encoding) -> list[Described]:
        if encoding.kind == "image":
            return [Described(key, kind) for key, kind in IMAGE_FEATURES.items()]
        described = super().described(encoding)
        if not _is_class(encoding):
            return described
        label = described[0]._replace(name=LABEL_KEY)
        if not classes_of([encoding]):
            return [label]
        return [label, Described(CLASS_NAME_KEY, "string", shape=label.shape)]


class ImageConversion(TypedConversion):
    def __init__(
        self,
        recipe: ImageRecipe,
        files: TypedFiles,
        encodings: list[Encoding],
        shrinking: Shrinking,
        bits: int | None,
    ) -> None:
        if sum(map(_is_class, encodings)) > 1:
            raise ValueError(
                "An image takes one column of classes. Give --label one: the others are kept too."
            )
        super().__init__(recipe, files, encodings, 1)
        self._convert = functools.partial(converted_row, shrinking, bits)
        self._shrinks = bool(shrinking.short_side)
        self._label = next(filter(_is_class, self._encodings), None)
        self._classes = classes_of([self._label]) if self._label else []
        self._outcome, self._unlabelled = Outcome(), 0

    def write(self, output: Output, num_shards: int | None) -> None:
        def records() -> Iterator[bytes]:
            yield from self._records()
            self._outcome.refuse_great_loss(output, len(self._outcome.left_out))

        output.write(records(), self._companions(), num_shards=num_shards)

    def _records(self) -> Iterator[bytes]:
        outcome = self._outcome
        for result in converted(self._convert, self._image_rows(), count=self._files.count):
            outcome.add(result.place, result)
            if result.record:
                self._rows += 1
                self._unlabelled += not result.is_labelled
                yield result.record
        if not self._rows:
            raise DataError(
                "No image could be converted. To store that column as it is, pass --image=''."
                + outcome.first_left_out
            )
        self._files.notes |= dict.fromkeys(f"Left out: {line}" for line in outcome.left_out)
        depths.warn_of_dark(outcome.dark_bits)

    def _image_rows(self) -> Iterator[ImageRow]:
        image = leaves_of_image(
            self._files, next(each.name for each in self._encodings if each.kind == "image")
        )
        others = [each.name for each in self._encodings if each.kind != "image"]
        for leaves in self._files.chunks([*image, *others], ""):
            features, rows = self._features(leaves), leaves[image[0]].rows
            labels = features.pop(self._label.name).to_pylist() if self._label else itertools.repeat(None)
            records = examples(pa.table(features), 1) if features else itertools.repeat(b"")
            cells = image_cells([leaves[name] for name in image])
            for at, (cell, label, record) in enumerate(zip(cells, labels, records, strict=False)):
                yield ImageRow(rows.place(at), cell, *self._labelled(label, rows.place(at)), record)

    def _labelled(self, label: Any, place: str) -> tuple[list[int] | None, list[str] | None]:
        if label in (None, -1) and (label is None or self._classes):  # Hugging Face's test sets have -1.
            return None, None
        labels = label if isinstance(label, list) else [label]
        if not self._classes:
            return labels, None
        if not all(0 <= each < len(self._classes) for each in labels):
            raise DataError(
                f"{place}: the label {label} is none of the {len(self._classes):,} classes. Correct it."
            )
        return labels, [self._classes[each] for each in labels]

    def report(self, output: str) -> list[str]:
        lines = super().report(output)
        if self._outcome.encoded_anew:
            lines.append(f"Encoded anew: {counted(self._outcome.encoded_anew, 'image')}.")
        lists = [each.name for each in self._encodings if each.shape and each.is_number and not each.label]
        if lists and self._shrinks:
            lines.append(
                f"--short_side changed only the images, and not any coordinates in {', '.join(lists)}."
            )
        if self._label and self._unlabelled:
            lines.append(
                f"{counted(self._unlabelled, 'image')} with the label -1 got none. Only "
                "Mode.PREDICT reads those."
            )
        if self._label and self._label.shape not in (None, [1]):
            lines.append(
                "An image has a list of labels, so give the classification parser is_multilabel=True."
            )
        return lines
