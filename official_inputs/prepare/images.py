"""Image files become Model Garden's features: upright, of a depth that shows, and if asked for, smaller."""

import contextlib
import dataclasses
import functools
import itertools
import operator
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa

from official_inputs.errors import counted
from official_inputs.files import pictures
from official_inputs.files.image_keys import CLASS_NAME_KEY, IMAGE_FEATURES
from official_inputs.files.listing import looks_like_image
from official_inputs.formats.batches import IMAGE, OBJECTS, SIZE, changed, place_of
from official_inputs.formats.images import lost_classes
from official_inputs.formats.options import DepthOptions, ShrinkOptions, TurnOptions
from official_inputs.formats.plan import Plan
from official_inputs.prepare import probing
from official_inputs.prepare.probing import ImageFile, ImageInfo, Treatment
from official_inputs.prepare.step import Batches, NeedsAllParts, Read, Step
from official_inputs.problems import Problem, Refusal, Report, Unusable, option
from official_inputs.sums import Rules

_BATCH_BYTES = 4 * 2**20


class ImageStep(Step):
    option_groups = (DepthOptions, ShrinkOptions, TurnOptions)
    purpose = "images, and the input has none"
    decodes = True  # `predict` turns it off, since its parser finds the damage.
    sums: ClassVar[Rules] = dict.fromkeys(["_count", "_encoded_anew"], operator.add) | dict.fromkeys(
        ["_dark_bits", "_kept_classes", "_lost_classes"], operator.ior
    )

    @classmethod
    def is_needed(cls, plan: Plan) -> bool:
        return IMAGE in plan.columns

    def __init__(self, plan: Plan, report: Report, earlier: Sequence[Step] = ()) -> None:
        super().__init__(plan, report, earlier)
        self.reads = [name for name in (IMAGE, SIZE) if name in plan.columns]
        self._treatment = Treatment.of(plan.options, is_annotated=plan.is_annotated)
        self._count = self._encoded_anew = 0
        self._dark_bits: dict[str, int] = {}
        self._kept_classes, self._lost_classes = set[str](), set[str]()

    def fit(self, read: Read) -> None:
        self._read = read

    def apply(self, batches: Batches) -> Batches:
        ahead, behind = itertools.tee(batches)
        files = itertools.chain.from_iterable(map(files_in, ahead))
        probed = probing.probe_images(files, self._treatment, self.plan.count, decodes=self.decodes)
        with contextlib.closing(probed) as results:  # type: ignore[type-var]
            for batch in behind:
                kept: dict[int, ImageInfo] = {}
                size = 0
                for row, result in zip(range(len(batch)), results, strict=False):
                    if info := self._settled(batch, row, result):
                        kept[row], size = info, size + len(info.stored.encoded)
                    if kept and (size >= _BATCH_BYTES or row == len(batch) - 1):
                        yield (finished := _with_features(batch, kept))
                        self._kept_classes.update(self._classes_in(finished))
                        kept, size = {}, 0

    def look_at_all(self) -> None:
        _ = self._usual

    def finish(self) -> None:
        check_classes(self.plan, self._lost_classes - self._kept_classes, self._count, self.report)
        check_depth(self._dark_bits, self._count, self.report)

    def _settled(self, batch: pa.RecordBatch, row: int, result: ImageInfo | Unusable) -> ImageInfo | None:
        if isinstance(result, ImageInfo) and result.may_be_turned:
            has_annotations = OBJECTS not in batch.schema.names or bool(batch[OBJECTS][row].as_py())
            if has_annotations and self._is_turned(place_of(batch, row)):
                treatment = dataclasses.replace(self._treatment, apply_exif=True)
                result = probing.probe_image(treatment, next(files_in(batch[row : row + 1])), may_keep=False)
        if isinstance(result, Unusable):
            if leave_out(self.plan, result.at(place_of(batch, row)), self.report):
                self._lost_classes.update(self._classes_in(batch[row : row + 1]))
            return None
        self._count += 1
        self._encoded_anew += bool(result.original_digest)
        if result.dark_bits:
            self._dark_bits[place_of(batch, row)] = result.dark_bits
        return result

    def _classes_in(self, batch: pa.RecordBatch) -> list[str]:
        has_names = CLASS_NAME_KEY in batch.schema.names and self.plan.labels_are_names
        return batch[CLASS_NAME_KEY].flatten().unique().to_pylist() if has_names else []

    def _is_turned(self, place: str) -> bool:
        """Whether a photo whose size doesn't tell was annotated as its EXIF data turns it."""
        if self._usual is None:
            raise Refusal(
                place,
                "EXIF data turns it, and no size shows which way it was annotated",
                f"If it was as a viewer shows it, pass {option('apply_exif', True)}, and if as it is stored, "
                f"{option('apply_exif', False)}. `official-inputs preview` shows which fits.",
            )
        way = "turned" if self._usual else "stored, unturned"
        self.report.note(f"Photos with EXIF data were annotated as {way}, as the sizes of some show.")
        return self._usual

    @functools.cached_property
    def _usual(self) -> bool | None:
        """Whether the photos that lie on their side were annotated turned, or None unless they all agree."""
        if self.plan.is_narrowed:
            raise NeedsAllParts
        readings = set()
        for image in itertools.chain.from_iterable(map(files_in, self._read(self.reads, "Comparing sizes"))):
            picture = pictures.header_at(image.path) if image.path and image.size else None
            with contextlib.suppress(Unusable):
                if (
                    picture
                    and pictures.orientation_of(picture) > 4
                    and sorted(image.size or ()) == sorted(picture.size)
                ):
                    readings.add(probing.was_turned(picture, image.size))
        readings.discard(None)
        return readings.pop() if len(readings) == 1 else None

    def summary(self, prefix: str) -> list[str]:
        return [f"Encoded anew: {counted(self._encoded_anew, 'image')}."] if self._encoded_anew else []


def files_in(batch: pa.RecordBatch, column: str = IMAGE) -> Iterator[ImageFile]:
    _, paths, contents = batch[column].flatten()
    sizes = batch[SIZE].to_pylist() if SIZE in batch.schema.names else itertools.repeat(None)
    for path, content, size in zip(paths.to_pylist(), contents, sizes, strict=False):
        yield ImageFile(path and os.fsdecode(path), content.as_py(), size and (size["width"], size["height"]))


def image_features(names: pa.Array, stored: Sequence[pictures.Stored]) -> dict[str, pa.Array]:
    encoded, formats, sizes = zip(*stored, strict=True)
    widths, heights = np.array(sizes, np.int64).T
    values = pa.array(encoded, pa.large_binary()), pa.array(formats), names.fill_null(b""), widths, heights
    return dict(zip(IMAGE_FEATURES, values, strict=True))


def _with_features(batch: pa.RecordBatch, kept: Mapping[int, ImageInfo]) -> pa.RecordBatch:
    rows = np.fromiter(kept, np.int64)
    names, others = batch[IMAGE].flatten()[0].take(rows), changed(batch, [IMAGE, SIZE], {}).take(rows)
    return changed(others, [], image_features(names, [each.stored for each in kept.values()]))


def leave_out(plan: Plan, problem: Problem, report: Report) -> bool:
    """Lists an unusable file. Returns whether that is a loss, as a README among photos is not."""
    is_no_image = problem.cause.startswith((pictures.NO_IMAGE, pictures.EMPTY))
    if plan.has_strays and is_no_image and not looks_like_image(problem.place):
        report.pass_over(problem)
        return False
    report.leave_out(problem)
    return True


def check_classes(plan: Plan, lost: Collection[str], count: int, report: Report) -> None:
    """Raises if some classes have `lost` all their images, while `count` others are kept."""
    if lost and count and plan.options.max_left_out < 1:
        raise lost_classes(plan.options.path, lost, report)


def check_depth(dark_bits: Mapping[str, int], count: int, report: Report) -> None:
    """Raises if over a tenth of `count` images are dark. `dark_bits` has those by name."""
    if not dark_bits:
        return
    bits = max(*dark_bits.values(), 8)
    bits += bits % 2  # As sensors have.
    cause = (
        f"{counted(len(dark_bits), '16-bit image')}, such as {min(dark_bits)}, would be nearly black to a "
        f"model: only the lower {bits} bits are used"
    )
    way_out = f"To keep the picture, pass {option('bits', bits)}, or as many as the sensor has."
    if len(dark_bits) > max(1, count / 10) or len(dark_bits) == count:
        raise Refusal("", cause, f"{way_out} If they are meant to be dark, that is 16.")
    report.note(f"{cause}. {way_out}")
