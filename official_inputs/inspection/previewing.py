"""What the model gets at one step, as text and as a picture."""

import posixpath
from collections.abc import Mapping
from typing import Any

from official_inputs.convert.class_lists import read_class_list
from official_inputs.errors import counted
from official_inputs.input_fn import InputFn, pipeline_of
from official_inputs.inspection import batches, tiles
from official_inputs.inspection.classes import Classes
from official_inputs.inspection.columns import tables_of
from official_inputs.inspection.contact_sheet import contact_sheet
from official_inputs.inspection.pipelines import PipelineSpec, Recipe
from official_inputs.inspection.stored import read_places
from official_inputs.inspection.terminal import aligned, in_blocks, printable, shortened
from official_inputs.parsers.label_maps import read_label_map
from official_inputs.parsers.vocabulary import Vocabulary

_TOKEN_KEYS = ("inputs", "targets")


def preview(
    pipeline: PipelineSpec, step: int, count: int, names_file: str | None, width: int
) -> tuple[str, bytes | None]:
    """Text of about `width` columns, and a PNG file's content if the step holds images."""
    fn, recipe = pipeline.input_fn, pipeline.recipe
    given_names = _names_in_file(names_file) if names_file else {}
    if fn.num_steps is not None and step >= fn.num_steps:
        raise ValueError(f"--step={step} lies beyond the run, whose last step is {fn.num_steps - 1}.")
    batch = next(iter(pipeline.dataset(step)), None)
    if batch is None:
        raise ValueError(f"The task makes no batch of the examples from step {step} on. Try an earlier step.")
    size = batches.size_of(batch)
    examples = [batches.example_at(batch, row) for row in range(min(count, size))]
    places = _places(fn, recipe, step, size)

    columns = [["Row", *map(str, range(len(examples)))]]
    if places:
        named = [f"{printable(posixpath.basename(path))}, {record}" for path, record in places]
        columns.append(["File, record", *[*named, *["padding"] * size][: len(examples)]])
    shown = tiles.tiles_of(examples, recipe, _names_in_records(fn, recipe, places) | given_names)
    if shown and recipe.name in tiles.IMAGE_PARSERS:
        columns.append(["Labels", *(shortened(tile.caption, width // 2) for tile in shown)])
    else:
        columns += _texts(examples, recipe.params) + batches.columns_of(examples)
    heading = f"Step {step:,} has {counted(size, 'row')}:"
    lines = [heading, *aligned(batches.layout_of(batch), "  "), "", *in_blocks(columns, width)]
    return "\n".join(lines), contact_sheet(shown) if shown else None


def _places(fn: InputFn, recipe: Recipe, step: int, size: int) -> list[tuple[str, int]]:
    """The file and the record of each row but padding, or none where rows may have moved."""
    if recipe.bucket or recipe.rebatched or pipeline_of(fn).settings.skips:
        return []
    places = [place for place in fn.records_at(step) for _ in range(recipe.rows_per_record)]
    return places if size in (len(places), fn.global_batch_size) else []


def _names_in_records(fn: InputFn, recipe: Recipe, places: list[tuple[str, int]]) -> dict[int, str]:
    if label_map := recipe.params.get("label_map"):
        return _by_number(read_label_map(label_map))
    classes = Classes(recipe.params)
    for table in tables_of(read_places(fn.source, places) or pipeline_of(fn).feed.sample()):
        classes.add(table)
    if recipe.name == "classification":
        offset = recipe.params.get("label_offset", 0)
        return {label + offset: name for label, name in classes.names(objects=False).items()}
    return classes.names(objects=True if recipe.name in tiles.IMAGE_PARSERS else None)


def _names_in_file(path: str) -> dict[int, str]:
    if path.lower().endswith((".pbtxt", ".csv")):
        return _by_number(read_label_map(path))
    return dict(enumerate(read_class_list(path)))


def _by_number(ids: Mapping[str, int]) -> dict[int, str]:
    return {number: name for name, number in ids.items()}  # A display name comes last, and so wins.


def _texts(examples: list[Any], params: Mapping[str, Any]) -> list[list[str]]:
    """Columns of the text that token ids stand for, if the parser has the vocabulary."""
    path = params.get("sentencepiece_model_path")
    if not path or not isinstance(examples[0], Mapping):
        return []
    vocabulary = Vocabulary.read(path)

    def text(ids: Any) -> str:
        sentences: list[list[int]] = [[]]  # A packed row has several.
        for token in filter(None, ids.tolist()):
            sentences.append([]) if token == vocabulary.eos_id else sentences[-1].append(token)
        return printable(" | ".join(vocabulary.processor.decode(each) for each in sentences if each))

    keys = [key for key in _TOKEN_KEYS if key in examples[0]]
    return [[f"{key}, as text", *(text(example[key]) for example in examples)] for key in keys]
