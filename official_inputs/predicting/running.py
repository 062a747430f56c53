"""Takes examples through the parser and the model to the output, a batch at a time."""

import gc
import heapq
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from official_inputs.errors import DataError, counted, graph_error_cause
from official_inputs.files.access import write_atomically
from official_inputs.files.outputs import Destination, is_within, resolved
from official_inputs.files.workers import in_chunks, in_parallel
from official_inputs.inspection.contact_sheet import Tile, contact_sheet, tiles_of
from official_inputs.inspection.previewing import example_at
from official_inputs.parsers.previews import Preview, preview_of
from official_inputs.predicting.examples import Example, Examples
from official_inputs.predicting.model_folder import open_model
from official_inputs.predicting.outputs import destination_of
from official_inputs.predicting.predictor import Outputs, Predictor
from official_inputs.predicting.request import Request
from official_inputs.problems import as_flag
from official_inputs.progress import progress_bar
from official_inputs.terminal import quoted, say

_LOG = logging.getLogger(__name__)

_BATCH_BYTES = 16 * 2**20  # Photos may be large, whatever the model's size.
_TILES = 16
_BAD_AT_THE_START = 1000  # So many show that the input doesn't fit the model.


class _Parsed(NamedTuple):
    """Examples in their order. `inputs` has a row for each that has no problem."""

    examples: list[Example]
    inputs: Any


def predict(request: Request) -> None:
    gc.freeze()  # Or Python would walk all of TensorFlow's objects again and again.
    try:
        _predict(request)
    finally:
        gc.unfreeze()


def _predict(request: Request) -> None:
    predictor, weights = open_model(request)
    output = destination_of(request, "predict", is_folder=predictor.writes_folder)
    sheet_file = _sheet_file(request, output, predictor)
    predictor.destinations = [output, sheet_file] if sheet_file else [output]
    examples = predictor.examples()
    parse = tf.function(predictor.parse_function(examples), autograph=False).get_concrete_function(
        tf.TensorSpec([None], tf.string)
    )
    spec = tf.nest.map_structure(tf.TensorSpec.from_tensor, parse.structured_outputs)
    forward = tf.function(predictor.forward).get_concrete_function(spec)
    weights.restore()
    _LOG.info("Using the checkpoint %s.", weights.path)

    size = request.batch_size or predictor.batch_size(examples)
    batches = in_chunks(examples.items, size, _BATCH_BYTES, lambda example: len(example.payload))
    # The next batch is parsed while the model runs.
    parts = (
        part
        for each in in_parallel(lambda batch: list(_parsed(predictor, parse, batch)), batches, 1)
        for part in each
    )
    sheet, rows = _Sheet(predictor, examples), predictor.rows_per_record(examples)
    with output.writing() as path:
        with predictor.writing(examples, path):
            good, bad = _write_all(predictor, forward, parts, sheet, examples.count)
        if request.sheet and not sheet_file:
            within = os.path.join(path, os.path.relpath(resolved(request.sheet), output.path))
            if os.path.exists(within):
                raise ValueError(f"--sheet={quoted(request.sheet)} is the name of a mask. Choose another.")
            write_atomically(within, contact_sheet(sheet.tiles()))
    say(*(f"Left out: {problem.text(as_flag)}" for problem in examples.left_out))
    failed = f". {counted(bad * rows, predictor.noun)} could not be used." if bad else ""
    written = f"Wrote the results for {counted(good * rows, predictor.noun)} to {quoted(request.output)}"
    say(*predictor.summary(), written + failed)
    if sheet_file:
        sheet_file.write(contact_sheet(sheet.tiles()))
    if request.sheet:
        say(f"Drew {sheet.contents()} in {quoted(request.sheet)}")


def _sheet_file(request: Request, output: Destination, predictor: Predictor) -> Destination | None:
    """None if there is no sheet, or if it is one of the files in the output's folder."""
    if not request.sheet:
        return None
    if not is_within(request.sheet, output.path):
        return destination_of(request, "predict", "sheet")
    if not predictor.writes_folder or resolved(request.sheet) == output.path:
        raise ValueError(f"--sheet={quoted(request.sheet)} takes the place of --output. Choose another path.")
    return None


def _write_all(
    predictor: Predictor,
    forward: Callable[[Any], Any],
    parts: Iterable[_Parsed],
    sheet: "_Sheet",
    count: int | None,
) -> tuple[int, int]:
    """Returns how many examples were good, and how many bad."""
    good = bad = 0
    with progress_bar("Predicting", total=count, unit=predictor.noun) as bar:
        for examples, inputs in parts:
            columns = {} if inputs is None else {name: x.numpy() for name, x in forward(inputs).items()}
            row = 0
            for example in examples:
                if example.problem:
                    bar.clear()
                    say(f"No result for {example.name}: {example.problem}")
                    predictor.write_bad(example)
                    bad += 1
                    continue
                outputs = {name: column[row] for name, column in columns.items()}
                sheet.offer(predictor.write(example, outputs), example, inputs, row, outputs)
                row += 1
            good += row
            bar.update(len(examples))
            if not good and bad >= _BAD_AT_THE_START:
                break
    if not good:
        problem = "No example could be used" if bad else "The input is empty"
        raise DataError(f"{problem}, so nothing was written. Check that it is the right one for this model.")
    return good, bad


def _parsed(
    predictor: Predictor, parse: Callable[[tf.Tensor], Any], examples: list[Example]
) -> Iterator[_Parsed]:
    """The batch, or its parts. A failure is narrowed down by halves, and becomes one example's problem."""
    payloads = [example.payload for example in examples if not example.problem]
    try:
        inputs = parse(tf.constant(payloads)) if payloads else None
    except (tf.errors.InvalidArgumentError, UnicodeDecodeError) as error:  # It may quote a record's bytes.
        if half := len(examples) // 2:
            yield from _parsed(predictor, parse, examples[:half])
            yield from _parsed(predictor, parse, examples[half:])
            return
        if predictor.mend(examples[0]):
            yield from _parsed(predictor, parse, examples)
            return
        if isinstance(error, UnicodeDecodeError):
            examples[0].problem = "it is no tf.train.Example."
        else:
            examples[0].problem = graph_error_cause(error.message)
        inputs = None
    yield _Parsed(examples, inputs)


class _Sheet:
    """Keeps the tiles of the worst examples, or of the first, if none is wrong."""

    def __init__(self, predictor: Predictor, examples: Examples) -> None:
        request = predictor.request
        self._predictor, self._size = predictor, (request.count or _TILES) if request.sheet else 0
        self._preview = preview_of(predictor.parser_for(examples)) if self._size else Preview()
        self._kept: list[tuple[float, int, Tile]] = []

    def offer(self, wrongness: float, example: Example, inputs: Any, row: int, outputs: Outputs) -> None:
        is_full = len(self._kept) == self._size
        if not self._size or (is_full and wrongness <= self._kept[0][0]):
            return
        (plain,) = tiles_of([example_at(inputs, row)], self._preview, {})
        entry = wrongness, -example.number, self._predictor.tile(example, plain.pixels, outputs)
        (heapq.heapreplace if is_full else heapq.heappush)(self._kept, entry)

    def tiles(self) -> list[Tile]:
        return [tile for *_, tile in sorted(self._kept, reverse=True)]

    def contents(self) -> str:
        which = "worst" if any(wrongness for wrongness, *_ in self._kept) else "first"
        return f"the {which} {len(self._kept)} images" if self._kept[1:] else f"the {which} image"
