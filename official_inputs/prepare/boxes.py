"""Annotated objects become Model Garden's features: class ids, boxes in fractions, areas and masks."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.errors import counted
from official_inputs.files.suffixes import Suffix
from official_inputs.files.workers import CORES, parallel_map
from official_inputs.formats.batches import OBJECTS, changed, place_of
from official_inputs.formats.objects import SOURCE_ID, ObjectPlan
from official_inputs.formats.options import BoxOptions
from official_inputs.formats.plan import Plan
from official_inputs.formats.shapes import EncodedMask, ImageShapes, encoded_masks
from official_inputs.info.class_lists import class_name
from official_inputs.info.label_maps import id_offset_in, label_map_text, read_label_map
from official_inputs.ops.limits import OVERHANG
from official_inputs.prepare.step import Batches, Step
from official_inputs.problems import Problem, Report, Unusable, option
from official_inputs.sums import Rules, added_counts
from official_inputs.terminal import quoted

_CLASS_IDS = range(1, 2**31)
# Four fifths of a mask's time go to its PNG, during which other threads run. Only more cores need processes.
_CORES_FOR_THREADS = 4
_USUAL_MOST_OBJECTS = 100  # The parsers' default for `max_num_instances`.


class ClassIds(NamedTuple):
    ids: dict[int, int]  # By the input's own number. A class that can have none is lacking.
    names: dict[int, str]  # By id.
    offset: int  # 1 if each id is one above the input's own, which count from 0.


def class_ids(plan: ObjectPlan, label_map: str | None) -> ClassIds:
    """Returns the ids that a label map gives the classes' names, or without one, the input's own."""
    names, offset = plan.class_names[OBJECTS], plan.id_offset
    distinct = _distinct(names, plan.used, offset)
    own = {number: number + offset for number in names if number >= 0 and number + offset in _CLASS_IDS}
    own_names = {class_id: distinct[number] for number, class_id in own.items()}
    if not label_map:
        return ClassIds(own, own_names, offset)
    known = {class_name(name): class_id for name, class_id in read_label_map(label_map).items()}
    known_names = {class_id: name for name, class_id in reversed(known.items())}
    repeated = {names[number] for number in names if distinct[number] != names[number]}
    ids = {}
    for number, name in names.items():
        # Which of two namesakes has the plain name depends on the split.
        numbered = known.get(f"{name} ({number + offset})") if name in repeated else None
        if class_id := numbered or known.get(name):
            ids[number] = class_id
    is_moved = bool(id_offset_in(label_map)) and all(ids[number] == number + 1 for number in ids)
    lacking = own.keys() - ids.keys()
    is_renamed = any(own[number] in known_names and names[number] != str(number) for number in lacking)
    if is_moved and plan.shares_numbers and not is_renamed:
        return ClassIds(own, own_names | known_names, 1)
    return ClassIds(ids, known_names, int(is_moved))


def _distinct(names: Mapping[int, str], used: Collection[int], offset: int) -> dict[int, str]:
    """Returns `names`, with the id added to each repeat of a name, since a label map needs each name once.

    Roboflow's exports give an unused category the name of a class, so a `used` one keeps the plain name.
    """
    owners = {names[number]: number for number in sorted(names, key=lambda number: (number in used, -number))}
    return {
        number: name if owners[name] == number else f"{name} ({number + offset})"
        for number, name in names.items()
    }


class _Checked(NamedTuple):
    """A batch, and its usable objects in one run. Those of row n lie from `edges[n]` to `edges[n + 1]`."""

    batch: pa.RecordBatch
    edges: np.ndarray
    objects: pa.StructArray
    ids: np.ndarray
    boxes: np.ndarray  # In fractions, and within the image.
    areas: np.ndarray


class Boxes(Step):
    option_groups, purpose = (BoxOptions,), "annotated objects, and the input has none"
    suffixes, reads = (Suffix.LABEL_MAP,), (OBJECTS, SOURCE_ID)
    sums: ClassVar[Rules] = {"_most_objects": max, "_without_shape": added_counts}
    plan: ObjectPlan

    @classmethod
    def is_needed(cls, plan: Plan) -> bool:
        return OBJECTS in plan.columns

    def __init__(self, plan: Plan, report: Report, earlier: Sequence[Step] = ()) -> None:
        super().__init__(plan, report, earlier)
        self.classes = class_ids(cast(ObjectPlan, plan), self.options.label_map)
        self._ids = {str(number): class_id for number, class_id in self.classes.ids.items()}
        self._most_objects, self._without_shape = 0, collections.Counter[str]()

    def apply(self, batches: Batches) -> Batches:
        checked = map(self._checked, batches)
        if not self.plan.has_masks:
            yield from map(self._with_features, checked)
            return
        ahead, behind = itertools.tee(checked)
        shapes = itertools.chain.from_iterable(map(_shapes_in, ahead))
        draw = functools.partial(encoded_masks, in_fractions=self.plan.in_fractions)
        masks = parallel_map(
            draw, shapes, self.plan.count if CORES > _CORES_FOR_THREADS else 0, ImageShapes.work
        )
        with contextlib.closing(masks) as results:  # type: ignore[type-var]
            for each in behind:
                yield self._with_features(each, self._settled(each, results))

    def finish(self) -> None:
        if count := self._without_shape.total():
            first = next(iter(self._without_shape))
            self.report.note(
                f"{counted(count, 'annotation')} with no polygon, such as in {first}, got no mask, which "
                "matters only with include_mask=True."
            )

    def _checked(self, batch: pa.RecordBatch) -> _Checked:
        objects = batch[OBJECTS].flatten()
        rows = np.repeat(np.arange(len(batch)), pc.list_value_length(batch[OBJECTS]).to_numpy())
        width, height = (batch[key].to_numpy()[rows] for key in ("image/width", "image/height"))
        given = objects.field("box").flatten().to_numpy().reshape(-1, 4)
        if not self.plan.in_fractions:
            given = given / np.stack([width, height, width, height], 1)
        boxes = np.clip(given, 0, 1)
        fits = (boxes[:, :2] < boxes[:, 2:]).all(1) & (abs(given - boxes) <= OVERHANG).all(1)  # Not NaN.
        categories = objects.field("category").to_pylist()
        ids = np.array([self._ids.get(each, 0) for each in categories], np.int64)
        kept = fits & (ids > 0)
        for n in np.flatnonzero(~kept):
            place = f"{place_of(batch, rows[n])}: {objects.field('name')[n].as_py()}"
            wrong_box = Problem(place, "its box is empty, inverted or outside the image")
            self.report.leave_out(wrong_box if ids[n] else self._unknown(place, int(categories[n])), "object")
        areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]) * width * height
        stated = objects.field("area").to_numpy()
        counts = np.bincount(rows[kept], minlength=len(batch))
        self.report.kept["object"] += int(counts.sum())
        self._most_objects = max(self._most_objects, int(counts.max()))
        edges, areas = np.concatenate([[0], np.cumsum(counts)]), np.where(stated > 0, stated, areas)
        return _Checked(batch, edges, objects.filter(kept), ids[kept], boxes[kept], areas[kept])

    def _unknown(self, place: str, number: int) -> Problem:
        if (name := self.plan.class_names[OBJECTS].get(number)) is None:
            return Problem(place, f"its class is {number}, and there is no such class")
        if label_map := self.options.label_map:
            return Problem(place, f"its class {name!r} is not in the label map", f"Add it to {label_map}.")
        cause = f"its category has the id {number}, which no class can have"
        return Problem(place, cause, f"Pass a {option('label_map')}.")

    def _settled(
        self, checked: _Checked, results: Iterator[list[EncodedMask | Unusable | None]]
    ) -> list[EncodedMask]:
        """Returns each object's mask. An empty one is no loss: a parser that needs it refuses the record."""
        masks: list[EncodedMask] = []
        for row, drawn in zip(range(len(checked.batch)), results, strict=False):
            for mask in drawn:
                if isinstance(mask, Unusable):
                    name = checked.objects.field("name")[len(masks)].as_py()
                    self.report.pass_over(mask.at(f"{place_of(checked.batch, row)}: the mask of {name}"))
                elif mask is None:
                    self._without_shape[place_of(checked.batch, row)] += 1
                masks.append(mask if isinstance(mask, EncodedMask) else EncodedMask(b"", 0))
        return masks

    def _with_features(self, checked: _Checked, masks: Sequence[EncodedMask] | None = None) -> pa.RecordBatch:
        objects, (left, top, right, bottom) = checked.objects, checked.boxes.T
        values = {
            "bbox/xmin": left,
            "bbox/ymin": top,
            "bbox/xmax": right,
            "bbox/ymax": bottom,
            "class/label": checked.ids,
            "class/text": pa.array([self.classes.names[each] for each in checked.ids.tolist()], pa.string()),
            "area": checked.areas,
            "is_crowd": objects.field("is_crowd").cast(pa.int64()),
            "difficult": objects.field("difficult").cast(pa.int64()),
        }
        if masks is not None:
            values["mask"] = pa.array([mask.encoded for mask in masks], pa.large_binary())
            if self.plan.in_fractions:  # Such formats give no area, and COCO's metrics go by the mask's.
                pixels = np.array([mask.pixels for mask in masks])
                values["area"] = np.where(pixels > 0, pixels, checked.areas)
        edges = pa.array(checked.edges, pa.int32())
        lists = {f"image/object/{key}": pa.ListArray.from_arrays(edges, each) for key, each in values.items()}
        return changed(checked.batch, [OBJECTS], lists)

    def companions(self) -> Mapping[str, str | bytes]:
        return {Suffix.LABEL_MAP: label_map_text(self.classes.names, self.classes.offset)}

    def summary(self, prefix: str) -> list[str]:
        count, classes = counted(self.report.kept["object"], "object"), max(self.classes.names, default=0) + 1
        label_map = quoted(prefix + Suffix.LABEL_MAP)
        lines = [f"They have {count}. The label map is {label_map}. Use num_classes={classes}."]
        if (most := self._most_objects) > _USUAL_MOST_OBJECTS:
            lines.append(f"One image has {most:,} objects. Use max_num_instances={most} or more.")
        return lines


def _shapes_in(checked: _Checked) -> Iterator[ImageShapes]:
    polygons, runs = (checked.objects.field(name).to_pylist() for name in ("polygons", "runs"))
    sizes = zip(*(checked.batch[key].to_pylist() for key in ("image/height", "image/width")), strict=True)
    for (height, width), (start, end) in zip(sizes, itertools.pairwise(checked.edges), strict=True):
        yield ImageShapes(height, width, polygons[start:end], runs[start:end])
