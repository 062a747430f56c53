"""Existing records pass through, with smaller images if asked for. The files beside them come along."""

import contextlib
import glob
import hashlib
import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import tqdm
from google.protobuf.message import DecodeError
from PIL import Image

from official_inputs.errors import counted
from official_inputs.files import pictures
from official_inputs.files.access import read_bytes, status_of
from official_inputs.files.examples import Example
from official_inputs.files.finding import find_files
from official_inputs.files.image_keys import IMAGE_KEYS
from official_inputs.files.retrying import retry_io
from official_inputs.files.storage import absolute
from official_inputs.files.suffixes import INFO_SUFFIX, Suffix
from official_inputs.files.workers import in_parallel
from official_inputs.formats.batches import RECORD, changed, place_of
from official_inputs.formats.options import ShrinkOptions
from official_inputs.formats.plan import Plan
from official_inputs.formats.records import kinds_in
from official_inputs.info.data_info import DataInfo, info_at, info_text, prefix_of
from official_inputs.prepare.probing import Size, Treatment
from official_inputs.prepare.step import Batches, Read, Step
from official_inputs.problems import Problem, Refusal, Report, Unusable, option
from official_inputs.sums import Rules

# A normalised box may overhang a little, but one that reaches this far is in pixels.
_NORMALISED_LIMIT = 2
_PNG_DEPTH_AND_COLOUR = slice(24, 26)


class Rewriting(Step):
    option_groups = (ShrinkOptions,)
    purpose = "images, and the input has none"
    suffixes = Suffix.ALL
    reads = (RECORD,)
    sums: ClassVar[Rules] = dict.fromkeys(["_unchanged", "_images"], operator.iadd)

    @classmethod
    def is_needed(cls, plan: Plan) -> bool:
        return RECORD in plan.columns

    def __init__(self, plan: Plan, report: Report, earlier: Sequence[Step] = ()) -> None:
        super().__init__(plan, report, earlier)
        self._treatment = Treatment.of(plan.options)
        self._shrinks = self._treatment != Treatment()
        self._unchanged: list[Problem] = []
        self._images, self._has_boxes = 0, False
        self._info, self._files = _shared_info(plan.files)

    def fit(self, read: Read) -> None:
        if not self._shrinks:
            return
        keys = sorted(kinds_in(next(read(self.reads, "Reading"))[RECORD].to_pylist()))
        way_out = f"Leave out {option('short_side')} and {option('quality')} to copy them as they are."
        if not keys:
            raise Refusal("", "The records are not tf.train.Examples", way_out)
        if not set(keys) & set(IMAGE_KEYS):
            cause = f"The records have no image in {' or '.join(map(repr, IMAGE_KEYS))}"
            raise Refusal("", cause, f"They have: {', '.join(keys)}. {way_out}")
        self._has_boxes = any("bbox" in key for key in keys)

    def apply(self, batches: Batches) -> Batches:
        return self._shrunk(batches) if self._shrinks else batches

    def _shrunk(self, batches: Batches) -> Batches:
        ahead, behind = itertools.tee(batches)
        results = in_parallel(self._attempt, (each.as_py() for batch in ahead for each in batch[RECORD]))
        with contextlib.closing(results):
            for batch in behind:
                records = []
                for row, result in zip(range(len(batch)), results, strict=False):
                    if isinstance(result, Unusable):
                        self._unchanged.append(result.at(place_of(batch, row)))
                    self._images += isinstance(result, bytes)
                    records.append(result if isinstance(result, bytes) else batch[RECORD][row].as_py())
                yield changed(batch, [RECORD], {RECORD: pa.array(records, pa.large_binary())})

    def finish(self) -> None:
        if 0 < len(self._unchanged) == self.report.kept["record"]:
            raise Refusal(
                "", "No image could be written anew", f"The first: {self._unchanged[0].text(option)}"
            )

    def _attempt(self, record: bytes) -> bytes | Unusable | None:
        try:
            return retry_io("A record", lambda: shrunk(record, self._treatment), retry_if_missing=True)
        except Unusable as problem:
            return problem.with_traceback(None)

    def companions(self) -> Mapping[str, str | bytes]:
        """The info stays that of the first conversion, since the labels and pixels mean what they did."""
        own = {name: size for name in ("short_side", "quality") if (size := getattr(self.options, name))}
        plan = {"format": self.plan.format, **self._info.plan}
        plan |= {key: self._info.plan.get(key, {}) | own for key in ("given", "options")}
        return self._files | {INFO_SUFFIX: info_text(self._files, plan, is_shuffled=self._info.is_shuffled)}

    def summary(self, prefix: str) -> list[str]:
        written = find_files(glob.escape(absolute(prefix)) + "-?????-of-?????.tfrecord", to_copy=True)
        lines = [f"Copied as it is: {problem.text(option)}" for problem in self._unchanged]
        if self._shrinks:
            lines.append(f"Encoded anew: {counted(self._images, 'image')}.")
        lines += [f"Before: {_size(self.plan.files)}", f"After:  {_size(written)}"]
        if self._has_boxes and self._images and self.options.short_side:
            lines.append(
                "A COCO annotation file for the old sizes doesn't fit these images. To score against one, "
                "evaluate on the old records."
            )
        if set(written) & set(find_files(self.options.path, allow_gaps=True, to_copy=True)):
            lines.append(
                f"{self.options.path} now names the new files too. Move them, or each record comes twice."
            )
        return lines


def _shared_info(paths: Iterable[str]) -> tuple[DataInfo, dict[str, bytes]]:
    """What the sets at `paths` all say of themselves, and the content of the files beside them, by suffix."""
    infos = [
        info_at(prefix) if prefix else DataInfo() for prefix in sorted({prefix_of(p) or "" for p in paths})
    ]
    files: dict[str, bytes] = {}
    first_paths: dict[str, str] = {}
    for suffix, path in (each for info in infos for each in info.files.items()):
        first = first_paths.setdefault(suffix, path)
        if files.setdefault(suffix, content := read_bytes(path)) != content:
            raise Refusal(
                "",
                f"{first} and {path} differ, so one id may mean two things",
                f"Convert one set at a time, or first convert the second with {option('like')}.",
            )
    shared = {suffix: files[suffix] for suffix in files if all(suffix in info.files for info in infos)}
    return infos[0] if len(infos) == 1 else DataInfo(), shared


def _size(paths: Sequence[str]) -> str:
    size = sum(status_of(path).size for path in paths)
    return f"{tqdm.tqdm.format_sizeof(size, 'B')} in {counted(len(paths), 'file')}"


def shrunk(record: bytes, treatment: Treatment) -> bytes | None:
    """The record with its image shrunk, or None if there is nothing to do."""
    try:
        example = Example.FromString(record)
    except DecodeError:
        raise Unusable("it is no tf.train.Example") from None
    features = example.features.feature
    image_key = next((key for key in IMAGE_KEYS if key in features), "")
    images = features[image_key].bytes_list.value if image_key else []
    if len(images) != 1:
        raise Unusable(f"it holds {len(images)} images, not one")
    with _naming(image_key):
        if not treatment.shrinks(picture := pictures.opened(images[0])):
            return None
        if bits := pictures.dark_bits(images[0], picture):
            cause = f"it uses only {bits} of its 16 bits, and would be nearly black as a JPEG"
            raise Unusable(cause, f"Convert the images again with {option('bits')}.")
        # EXIF orientation is not applied: TensorFlow ignores it, so boxes are for the stored pixels.
        stored = treatment.shrunk(pictures.plain(picture))
    if stored.size != picture.size:
        for key in sorted(features.keys() - {image_key}):
            _follow(key, features[key], picture.size, stored.size)
    _describe(features, images[0], stored)
    images[0] = stored.encoded
    return example.SerializeToString(deterministic=True)


@contextlib.contextmanager
def _naming(key: str) -> Iterator[None]:
    try:
        yield
    except Unusable as problem:
        cause, way_out = problem.args
        raise Unusable(f"{key}: {cause}", way_out) from None


def _follow(key: str, feature: Any, old: Size, new: Size) -> None:
    """Scales `feature` from the `old` image size to the `new`, if it is an area or a mask."""
    floats, integers, strings = feature.float_list.value, feature.int64_list.value, feature.bytes_list.value
    words = key.split("/")
    if "bbox" in words and words[-1] != "label" and max([*floats, *integers], default=0) > _NORMALISED_LIMIT:
        raise Unusable(
            f"{key} is in pixels", "Divide the boxes by the height and the width, to run from 0 to 1."
        )
    if words[-1] == "area" and "object" in key:  # A negative one stands for none.
        scale = new[0] * new[1] / (old[0] * old[1])
        _replace(floats, [area * scale if area > 0 else area for area in floats])
        _replace(integers, [max(1, round(area * scale)) if area > 0 else area for area in integers])
    elif words[-1] == "mask" and floats and len(floats) % (old[0] * old[1]) == 0:
        # The Object Detection API's numerical masks.
        masks = np.array(floats, np.float32).reshape(-1, old[1], old[0])
        resized = [Image.fromarray(mask).resize(new, Image.Resampling.NEAREST) for mask in masks]
        _replace(floats, np.array(resized).ravel().tolist())
    else:
        with _naming(key):
            _replace(strings, [_mask(value, old, new) for value in strings])


def _replace(stored: Any, values: list[Any]) -> None:
    if values:  # Writing to an empty list would change the feature's kind.
        stored[:] = values


def _mask(value: bytes, old: Size, new: Size) -> bytes:
    """`value` resized if it is a mask, that is, a PNG of the image's size. Its ids are never blended."""
    if not value.startswith(b"\x89PNG") or (mask := pictures.opened(value)).size != old:
        return value
    depth, colour = value[_PNG_DEPTH_AND_COLOUR]
    if depth == 16 and colour:
        raise Unusable("it has several channels of 16 bits, and shrinking would keep only 8")
    with pictures.naming_damage():
        return pictures.as_png(mask.resize(new, Image.Resampling.NEAREST))


def _describe(features: Any, old: bytes, new: pictures.Stored) -> None:
    """Updates the image's width, height, format, channels and hash, where the record has them."""
    before, after = pictures.opened(old), pictures.opened(new.encoded)
    numbers = {"image/width": after.width, "image/height": after.height}
    texts = {"image/key/sha256": hashlib.sha256(new.encoded).hexdigest()}
    for side in ("width", "height"):  # Under so short a name, it may be something else's.
        if side in features and features[side].int64_list.value == [getattr(before, side)]:
            numbers[side] = getattr(after, side)
    if before.format != "JPEG":
        texts["image/format"] = new.format
    if before.mode != after.mode:
        numbers["image/channels"] = len(after.getbands())
    for key in numbers.keys() & features.keys():
        _replace(features[key].int64_list.value, [numbers[key]] * len(features[key].int64_list.value))
    for key in texts.keys() & features.keys():
        _replace(features[key].bytes_list.value, [texts[key].encode()] * len(features[key].bytes_list.value))
