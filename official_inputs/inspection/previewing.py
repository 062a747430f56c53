"""What the model gets at one step, as text and as a picture."""

import collections
import posixpath

import numpy as np

from official_inputs.errors import counted
from official_inputs.files.image_set import ImageSet
from official_inputs.files.record_set import Part
from official_inputs.info.class_lists import class_names_beside
from official_inputs.info.label_maps import read_class_names, read_label_map
from official_inputs.input_fn import InputFn, pipeline_of
from official_inputs.inspection import batches, tiles
from official_inputs.inspection.classes import Classes
from official_inputs.inspection.columns import tables_of
from official_inputs.inspection.contact_sheet import contact_sheet
from official_inputs.inspection.pipelines import PipelineSpec, Recipe
from official_inputs.inspection.text_tables import aligned, shortened, wrapped
from official_inputs.ops.datasets import size_of
from official_inputs.parsers.previews import Preview
from official_inputs.parsers.vision.marks import label_names
from official_inputs.terminal import printable


def preview(
    pipeline: PipelineSpec, step: int, count: int, names_file: str | None, width: int
) -> tuple[str, bytes | None]:
    """Describes a step as text of about `width` columns, and as a PNG file's bytes if it holds images."""
    fn, recipe = pipeline.input_fn, pipeline.recipe
    given_names = read_class_names(names_file) if names_file else {}
    if fn.num_steps is not None and step >= fn.num_steps:
        raise ValueError(f"--step={step} lies beyond the run, whose last step is {fn.num_steps - 1}.")
    batch = next(iter(pipeline.dataset(step)), None)
    if batch is None:
        raise ValueError(f"The task makes no batch of the examples from step {step} on. Try an earlier step.")
    size = size_of(batch)
    examples = [batches.example_at(batch, row) for row in range(min(count, size))]
    locations = _locations(fn, recipe, step, size)

    columns = [["Row", *map(str, range(len(examples)))]]
    if locations:
        indexed = {file.path for file in pipeline_of(fn).reader.indexes()}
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
    hints = pipeline_of(fn).parser._preview or Preview()
    shown = tiles.tiles_of(examples, hints, _names_in_records(fn, recipe, hints, locations) | given_names)
    if shown and hints.image:
        columns.append(["Labels", *(shortened(tile.caption, width // 2) for tile in shown)])
    else:
        texts = list(map(hints.texts, examples))
        columns += [[f"{key}, as text", *(printable(each[key]) for each in texts)] for key in texts[0]]
        columns += batches.columns_of(examples)
    heading = f"Step {step:,} has {counted(size, 'row')}:"
    lines = [heading, *aligned(batches.layout_of(batch), "  "), "", *wrapped(columns, width)]
    return "\n".join(lines), contact_sheet(shown) if shown else None


def _locations(fn: InputFn, recipe: Recipe, step: int, size: int) -> list[tuple[str, int]]:
    """The path and ordinal of each row's record, without padding. Empty where rows may have moved."""
    if recipe.bucket or recipe.rebatched or pipeline_of(fn).reader.run.skips:
        return []
    locations = [location for location in fn.records_at(step) for _ in range(recipe.rows_per_record)]
    return locations if size in (len(locations), fn.global_batch_size) else []


def _names_in_records(
    fn: InputFn, recipe: Recipe, hints: Preview, locations: list[tuple[str, int]]
) -> dict[int, str]:
    if label_map := recipe.params.get("label_map"):
        # A display name comes last, and so wins.
        return {number: name for name, number in read_label_map(label_map).items()}
    if recipe.name == "segmentation":
        paths = (file.path for file in pipeline_of(fn).reader.indexes())
        return label_names(class_names_beside(paths), recipe.params)
    classes = Classes(recipe.params)
    for table in tables_of(_read(fn, locations) or fn.source._sample()):
        classes.add(table)
    names = classes.names(objects=hints.labels_objects)
    for records in fn.source._record_sets:
        names |= dict(enumerate(records.class_names)) if isinstance(records, ImageSet) else {}
    return {label + hints.label_offset: name for label, name in names.items()}


def _read(fn: InputFn, locations: list[tuple[str, int]]) -> list[bytes]:
    """The records at `locations`, each once and in no particular order."""
    files = {file.path: file for file in pipeline_of(fn).reader.indexes()}
    ordinals = collections.defaultdict(set)
    for path, ordinal in locations:
        if path in files:
            ordinals[path].add(ordinal)
    return [
        record for path in ordinals for record in Part(files[path], np.array(sorted(ordinals[path]))).read()
    ]
