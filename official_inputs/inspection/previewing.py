"""What the model gets at one step, as text and as a picture."""

import collections
import json
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.errors import counted
from official_inputs.files.record_set import Part
from official_inputs.info.data_info import reads_alike
from official_inputs.info.label_maps import read_class_names, read_label_map
from official_inputs.input_fn import InputFn, is_changing, pipeline_of, timeline_of
from official_inputs.inspection.columns import tables_of
from official_inputs.inspection.contact_sheet import contact_sheet, tiles_of
from official_inputs.inspection.pipelines import PipelineSpec, Recipe
from official_inputs.inspection.statistics import Classes
from official_inputs.inspection.text_tables import aligned, number, shortened, wrapped
from official_inputs.ops.datasets import size_of
from official_inputs.parsers.previews import Preview, preview_of
from official_inputs.parsers.vision.marks import label_names
from official_inputs.sources.columns import features_of
from official_inputs.sources.given import NAME_KEY
from official_inputs.terminal import printable

_TUPLE_NAMES = ("inputs", "labels", "weights")  # As Keras reads a tuple.
_VALUES_SHOWN = 64
_TEXT_SHOWN = 200


def preview(
    pipeline: PipelineSpec,
    step: int,
    count: int,
    names_file: str | None,
    width: int,
    *,
    prints_without: bool = False,
) -> tuple[str, bytes | None]:
    """Describes what the model gets at a step.

    Args:
        pipeline: The input.
        step: Counted from 0.
        count: How many of its examples to show.
        names_file: A class list or label map, in place of the names that the data has.
        width: About how many columns the text may take.
        prints_without: Whether to end with the records, as a change in a config takes them.

    Returns:
        The text, and a PNG file's bytes if the step holds images.
    """
    fn, recipe = pipeline.input_fn, pipeline.recipe
    given_names = read_class_names(names_file) if names_file else {}
    if fn.num_steps is not None and step >= fn.num_steps:
        raise ValueError(f"--step={step} lies beyond the run, whose last step is {fn.num_steps - 1}.")
    batch = next(iter(pipeline.dataset(step)), None)
    if batch is None:
        raise ValueError(f"The task makes no batch of the examples from step {step} on. Try an earlier step.")
    size = size_of(batch)
    examples = [example_at(batch, row) for row in range(min(count, size))]
    locations = _locations(fn, recipe, step, size)
    parser = (timeline_of(fn).span_at(step).setup.pipeline if is_changing(fn) else pipeline_of(fn)).parser

    columns = [["Row", *map(str, range(len(examples)))]]
    if locations:
        indexed = {file.path for file in pipeline_of(fn).from_step(step).indexes()}
        # An image has no ordinal, and often the same name as one in another class's folder.
        named = [
            f"{printable(posixpath.basename(path))}, {ordinal}"
            if path in indexed
            else printable("/".join(path.split("/")[-2:]))
            for path, ordinal in locations
        ]
        columns.append(
            ["File, record" if indexed else "File", *[*named, *["padding"] * size][: len(examples)]]
        )
    hints, records = preview_of(parser), _read(fn, locations)
    shown = tiles_of(examples, hints, _names_in_records(fn, recipe, hints, [*records.values()]) | given_names)
    if shown and any(images := [_image_name(records.get(each, b"")) for each in locations[: len(examples)]]):
        columns.append(["Image", *images, *[""] * (len(examples) - len(images))])
    if shown and hints.image:
        columns.append(["Labels", *(shortened(tile.caption, width // 2) for tile in shown)])
    else:
        texts = list(map(hints.texts, examples))
        columns += [[f"{key}, as text", *(printable(each[key]) for each in texts)] for key in texts[0]]
        columns += columns_of(examples)
    heading = f"Step {step:,} has {counted(size, 'row')}:"
    lines = [heading, *aligned(layout_of(batch), "  "), "", *wrapped(columns, width)]
    if locations and fn.mode == "train" and prints_without:
        distinct = dict.fromkeys(locations[: len(examples)])
        listed = json.dumps([{"path": path, "ordinal": n} for path, n in distinct], ensure_ascii=False)
        lines += ["", "To go on without these records, keep the ones that you mean in this change:"]
        lines += [printable(f"  {{step: {step}, without: {listed}}}")]
    return "\n".join(lines), contact_sheet(shown) if shown else None


def _locations(fn: InputFn, recipe: Recipe, step: int, size: int) -> list[tuple[str, int]]:
    """The path and ordinal of each row's record, without padding. Empty where rows may have moved."""
    if recipe.rebatched or pipeline_of(fn).reader.run.skips or pipeline_of(fn).opened.has_several_records:
        return []
    locations = [location for location in fn.records_at(step) for _ in range(recipe.rows_per_record)]
    return locations if size in (len(locations), fn.global_batch_size) else []


def _names_in_records(fn: InputFn, recipe: Recipe, hints: Preview, records: list[bytes]) -> dict[int, str]:
    if label_map := recipe.params.get("label_map"):
        # A display name comes last, and so wins.
        return {number: name for name, number in read_label_map(label_map).items()}
    if recipe.name == "segmentation":
        return label_names(list(fn.source.info.class_names.values()), recipe.params)
    classes = Classes(recipe.params)
    for table in tables_of(records or fn.source._sample()):
        classes.add(table)
    names = classes.names(objects=hints.labels_objects)
    if reads_alike(recipe.params, recipe.params) and not fn.source._decoder:  # TFDS's objects count from 0.
        names |= fn.source.info.class_names
    return {label + hints.label_offset: name for label, name in names.items()}


def _image_name(record: bytes) -> str:
    feature = features_of(record).get(NAME_KEY)
    return printable(b"".join(feature.bytes_list.value)) if feature else ""


def _read(fn: InputFn, locations: list[tuple[str, int]]) -> dict[tuple[str, int], bytes]:
    """The records at those of `locations` that are in TFRecord files."""
    files = {file.path: file for file in pipeline_of(fn).reader.indexes()}
    ordinals = collections.defaultdict(set)
    for path, ordinal in locations:
        if path in files:
            ordinals[path].add(ordinal)
    records: dict[tuple[str, int], bytes] = {}
    for path, wanted in ordinals.items():
        part = Part(files[path], np.array(sorted(wanted)))
        records |= dict(zip(((path, each) for each in sorted(wanted)), part.read(), strict=True))
    return records


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each tensor of a batch with its name, such as "labels.boxes". Keys of the inputs get no prefix."""
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, tuple) and not name and len(value) in (2, 3):
        for part, default in zip(value, _TUPLE_NAMES, strict=False):
            yield from _leaves(part, "" if default == "inputs" and isinstance(part, Mapping) else default)
    elif isinstance(value, Mapping | tuple):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(part, f"{name}.{key}" if name else str(key))
    elif value is not None:
        yield printable(name or "inputs"), value


def layout_of(batch: Any) -> list[list[str]]:
    return [[name, x.dtype.name, str(x.shape.as_list())] for name, x in _leaves(batch)]


def example_at(batch: Any, row: int) -> Any:
    """The example in one row of `batch`, as NumPy arrays. A tensor with no rows is given whole."""
    size = size_of(batch)

    def part(x: Any) -> np.ndarray | None:
        if x is None:
            return None
        if isinstance(x, tf.SparseTensor):  # Dense, it could be of any size.
            return x.values.numpy()[x.indices.numpy()[:, 0] == row]
        x = x[row] if x.shape.rank and x.shape[0] == size else x
        x = x.to_tensor() if isinstance(x, tf.RaggedTensor) else x
        x = tf.cast(x, tf.float32) if x.dtype in (tf.bfloat16, tf.float16) else x
        return np.asarray(x.numpy(), object if x.dtype == tf.string else None)

    return tf.nest.map_structure(part, batch)


def columns_of(examples: Sequence[Any]) -> list[list[str]]:
    """For each tensor, its name and then each example's values."""
    columns = zip(*map(_leaves, examples), strict=True)
    return [[column[0][0], *(_cell(values) for _, values in column)] for column in columns]


def _cell(values: np.ndarray) -> str:
    if values.ndim > 1 and values.size > _VALUES_SHOWN and values.dtype.kind in "fiu":
        return _range(values)
    if values.ndim > 1 and 0 < values.size <= _VALUES_SHOWN:
        return f"[{' '.join(map(_cell, values))}]"
    text = " ".join(map(_value, values.ravel()[:_VALUES_SHOWN].tolist()))
    return f"[{text}{' ...' if values.size > _VALUES_SHOWN else ''}]" if values.ndim else text


def _range(values: np.ndarray) -> str:
    """Zeros at the end of the first axis, such as a sequence's padding, are counted apart."""
    used = int(np.flatnonzero(values)[-1]) // values[0].size + 1 if values.any() else len(values)
    text = f"from {number(values[:used].min().item())} to {number(values[:used].max().item())}"
    return text if used == len(values) else f"first {used:,} {text}, last {len(values) - used:,} zeros"


def _value(value: Any) -> str:
    if isinstance(value, bytes) and len(value) > _TEXT_SHOWN and b"\0" in value:  # Such as a video's frame.
        return f"<{len(value):,} bytes>"
    if isinstance(value, bytes):
        return shortened(printable(value[: 4 * _TEXT_SHOWN + 4]), _TEXT_SHOWN)
    return f"{value:.6g}" if isinstance(value, float) else str(value)
