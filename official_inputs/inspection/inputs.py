"""What `check` reads: TFRecord files, and folders or lists of images."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from official_inputs import problems
from official_inputs.errors import DataError, StorageError
from official_inputs.files.image_set import ImageSet
from official_inputs.files.images.recognising import images_at
from official_inputs.inspection.whole_files import (
    CHUNK_BYTES,
    CHUNK_RECORDS,
    Chunk,
    Damage,
    Report,
    present_files,
    read_chunks,
)
from official_inputs.progress import progress_bar
from official_inputs.sources.images import read_images, worth_listing
from official_inputs.sources.opening import arguments_for, for_other_split


class Named(NamedTuple):
    """Paths, patterns and folders, and the split that is picked in a folder. The rest is for images."""

    names: Sequence[str]
    split: str | None = None
    of_images: Mapping[str, Any] = {}
    is_multilabel: bool = False


class CheckedFiles:
    """Finds what is `named`, and reports what is missing or left out. The options may be another split's."""

    def __init__(self, named: Named, report: Report, *, is_other: bool = False) -> None:
        self._report, self._images = report, []
        found = [images_at(name, named.split) for name in named.names]
        others = [name for name, path in zip(named.names, found, strict=True) if not path]
        self._records = present_files(others, named.split, report) if others else []
        for path in filter(None, found):
            given = (
                for_other_split(path, named.of_images) | {"classes": None} if is_other else named.of_images
            )
            heard = problems.Report(problems.as_flag)
            records = read_images(
                path, heard, max_left_out=1, **arguments_for(path, given, named.is_multilabel)
            )
            for each in worth_listing(heard):
                file = os.path.join(path, each.place) if os.path.isdir(path) else path
                report(Damage("left out", file, None, f"Left out: {each.text(problems.as_flag)}"))
            self._images.append(records.listed())
        self.paths = self._records + [path for each in self._images for path in each.table.paths]

    def chunks(self) -> Iterator[Chunk]:
        yield from read_chunks(self._records, self._report) if self._records else ()
        for images in self._images:
            yield from _chunks_of(images, self._report)


def _chunks_of(images: ImageSet, report: Report) -> Iterator[Chunk]:
    records: list[bytes] = []
    paths, size = [], 0
    numbers = progress_bar("Checking", iterable=range(len(images)), unit=" images", delay=1, leave=False)
    for number in numbers:
        path = images.table.paths[number]
        try:
            records.append(images.record(number))
        except DataError as error:
            report(
                Damage("unreadable" if isinstance(error, StorageError) else "file", path, None, str(error))
            )
            continue
        paths.append(path)
        size += len(records[-1])
        if len(records) == CHUNK_RECORDS or size >= CHUNK_BYTES:
            yield Chunk("", [], records, paths)
            records, paths, size = [], [], 0
    if records:
        yield Chunk("", [], records, paths)
