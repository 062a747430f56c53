"""Tables, text and lists of images in JSON Lines: an object on each line.

Usage: official-inputs convert jsonl --input=train.jsonl --output=PREFIX [--label=NAME | --tokenize=NAME]

Each key becomes a feature of its name, for the features parser. The images that file_name names are stored
for the classification parser, and --tokenize writes text as `convert text` does. It writes
PREFIX-00000-of-0000N.tfrecord, PREFIX_schema.json, PREFIX_vocabulary.json and any PREFIX_classes.txt.
"""

import bisect
import contextlib
import functools
import itertools
import json
import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from official_inputs import limits
from official_inputs.files.documents import without_repeats
from official_inputs.files.spreading import spread
from official_inputs.files.text import MAY_BE_PACKED, first_lines, open_text, text_blocks, unpacked_name
from official_inputs.formats import typed_tables
from official_inputs.formats.inputs import first_file, input_files, may_tell_splits, splits_below
from official_inputs.formats.typed_tables import Options, Selection, TablePlan, flattened, innermost
from official_inputs.problems import Refusal, Report, option
from official_inputs.progress import progress_bar

ALSO_READS = ("images", "text")
_NAME = re.compile(
    r"^(?!(dataset_(infos?|dict)|state)\.json$).*\.(jsonl?|ndjson)" + MAY_BE_PACKED, re.IGNORECASE
)
_CONFLICT = re.compile(r"Column\(/(.*)\) changed from (\w+) to (\w+)")
# As pandas begins one by default, and with the orients "split" and "table".
_WHOLE_TABLE = re.compile(r'\{("[^"]*":\{"\d+":|"columns":\[|"schema":\{"fields":)')
_BETWEEN_ITEMS = re.compile(r"\s*,?\s*")
_BLOCK = typed_tables.BATCH_BYTES // 2  # Parsing takes several times its size.
_BATCH_CELLS = 2**22
_LONG_LINE = 900_000  # pyarrow 27 parses no object of over a million bytes.
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # One level in or out.
_NO_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))
_IF_DEEP = "Store it with fewer."


class JsonFile(NamedTuple):
    """All files have one schema, in which a key that a line lacks is null."""

    path: str
    schema: pa.Schema


class _JsonLines(NamedTuple):
    """Some objects of a file. Messages call each by the `unit` and its number."""

    path: str
    unit: str
    numbers: np.ndarray
    texts: Sequence[str]

    def place(self, at: int) -> str:
        return f"{self.path}, {self.unit} {self.numbers[at]:,}"

    def has_long_one(self) -> bool:
        return max(map(len, self.texts)) > _LONG_LINE


class _FileSurvey(NamedTuple):
    """What one file holds. `last` has the numbers of its last lines, for messages."""

    schema: pa.Schema
    keys: int
    count: int  # type: ignore[assignment]
    last: _JsonLines | None


class _Outline(NamedTuple):
    """What JSON text shows without being parsed."""

    depth: int
    keys: int
    distinct_keys: int


def recognises(path: str) -> bool:
    if not (file := first_file(path, _NAME)):
        return False
    lines = [text for line in first_lines(file) if (text := line.strip())]
    if re.match(r'\[\s*\{\s*"', "".join(lines[:3])):
        return True
    if not lines or not re.match(r'\{\s*["}]', lines[0]):
        return False
    if lines[1:]:
        return lines[0].endswith(("}", "},")) and lines[1].startswith("{")
    return not _is_document(file)


def _is_document(path: str) -> bool:
    return unpacked_name(path).lower().endswith(".json")


def splits(path: str) -> list[str]:
    return splits_below(path, _NAME)


def plan(options: Options, report: Report) -> TablePlan:
    paths, selection = input_files(options, _NAME), Selection(options, "jsonl")
    schema, keys, count = pa.schema([]), 0, 0
    surveys = spread(functools.partial(_surveyed, selection, is_alone=len(paths) == 1), paths)
    for path, own in zip(paths, surveys, strict=True):
        try:
            schema = pa.unify_schemas([schema, own.schema], promote_options="permissive")
        except pa.ArrowException:  # Held to the earlier types, the parser names the line, or mends it.
            schema = _surveyed(selection, path, schema).schema
        keys, count = keys + own.keys, count + own.count
        if own.last:
            _check_keys(len(typed_tables.outer_names(path, schema)), keys, count, own.last)
    parts = [JsonFile(path, schema) for path in paths]
    return typed_tables.plan_table(options, parts, count, selection, read, report)


def _surveyed(
    selection: Selection, path: str, known: pa.Schema | None = None, *, is_alone: bool = False
) -> _FileSurvey:
    _refuse_whole_table(path, is_alone=is_alone)
    parser, schema, count, last = _JsonParser(selection), known or pa.schema([]), 0, None
    with progress_bar("Finding types", unit="line", unit_scale=True) as bar:
        for lines in _chunks(path):
            count, last = count + len(lines.texts), lines._replace(texts=[])
            if (wider := parser.widened(schema, lines)) != schema:
                schema = wider
                _check_keys(len(typed_tables.outer_names(path, schema)), parser.keys, count, lines)
            bar.update(len(lines.texts))
    return _FileSurvey(schema, parser.keys, count, last)


def _refuse_whole_table(path: str, *, is_alone: bool) -> None:
    """One object would become one record, though it may hold all the examples."""
    lines = [text for line in first_lines(path) if (text := line.strip())]
    if len(lines) != 1 or not lines[0].startswith("{"):
        return
    is_nested = is_alone and _is_document(path) and re.search(r'":\s*[\[{]', lines[0])
    if not (is_nested or _WHOLE_TABLE.match(lines[0])):
        return
    if sum(len(each.texts) for each in itertools.islice(_chunks(path), 2)) == 1:
        way_out = "Save an object on each line, as pandas does with orient='records' and lines=True."
        raise Refusal("", f"{path} holds a whole table as one object", way_out)


def read(
    plan: TablePlan, part: JsonFile, columns: Collection[str], report: Report
) -> Iterator[pa.RecordBatch]:
    wanted, parser = plan.stored(columns), _JsonParser(Selection(plan.options, "jsonl"))
    schema = pa.schema([field for field in part.schema if field.name in wanted])
    for lines in _chunks(part.path, _BATCH_CELLS // len(plan.outer)):
        flat = flattened(parser.parsed(lines, schema))
        yield typed_tables.batch_of(
            plan, flat, columns, path=part.path, unit=lines.unit, numbers=lines.numbers, report=report
        )


class _JsonParser:
    """Parses with pyarrow. Python's slow parser comes in only to mend lines first, or to name a fault.

    Attributes:
        keys: How many `widened` has seen.
    """

    def __init__(self, selection: Selection) -> None:
        self._selection, self._as_text, self.keys = selection, set(selection.as_text), 0

    def widened(self, schema: pa.Schema, lines: _JsonLines) -> pa.Schema:
        """The schema that also fits `lines`."""
        found = pa.schema(self._kept("", self._inferred(lines).schema))
        try:
            return pa.unify_schemas([schema, found], promote_options="permissive")
        except pa.ArrowException as error:
            for field in found:  # Held to the earlier type, the parser names the line.
                if (at := schema.get_field_index(field.name)) >= 0 and not _fit(schema.field(at), field):
                    self.parsed(lines, pa.schema([schema.field(at)]))
            raise _refusal(lines, str(error)) from None

    def _inferred(self, lines: _JsonLines) -> pa.Table:
        # pyarrow would crash on deep nesting, and fill the memory with the nulls of ever new keys.
        data, count = _joined(lines.texts), len(lines.texts)
        outline = _outline(data)
        self.keys += outline.keys
        is_plain = outline.depth <= limits.NESTING.most and not lines.has_long_one()
        if is_plain and _are_few(outline.distinct_keys, outline.keys, count):
            with contextlib.suppress(pa.ArrowInvalid):
                if len(table := _read(data, None)) == count and not self._needs_mending(table):
                    return table
        del data
        lines = self._mended(lines)
        outline = _outline(_joined(lines.texts))
        _check_keys(outline.distinct_keys, outline.keys, count, lines)
        return _read_or_refuse(lines, None)

    def parsed(self, lines: _JsonLines, schema: pa.Schema) -> pa.Table:
        if not lines.has_long_one():
            with contextlib.suppress(pa.ArrowInvalid):
                return _read(_joined(lines.texts), schema)
        return _read_or_refuse(self._mended(lines), schema)

    def _needs_mending(self, table: pa.Table) -> bool:
        for name, column in flattened(table).items():
            values = innermost(column)
            is_number = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
            outer = typed_tables.with_outer(name)
            if not self._as_text.isdisjoint(outer if is_number else outer[:-1]):
                return True
            # pyarrow rounds a whole number that is too large for int64 to a float. Infinity is found too.
            if pa.types.is_floating(values.type) and (pc.max(pc.abs(values)).as_py() or 0) >= 2**63:
                return True
        return False

    def _needs(self, name: str) -> bool:
        if self._selection.needs(name):
            return True
        if is_split := may_tell_splits(name):  # It is read even if it isn't stored, whatever it holds.
            self._as_text.add(name)
        return is_split

    def _kept(self, start: str, fields: Iterable[pa.Field]) -> list[pa.Field]:
        needed = (each for each in fields if self._needs(start + each.name))
        return [each.with_type(self._kept_type(start + each.name, each.type)) for each in needed]

    def _kept_type(self, name: str, given: pa.DataType) -> pa.DataType:
        if pa.types.is_list(given):
            return pa.list_(self._kept_type(name, given.value_type))
        if pa.types.is_timestamp(given) or (name in self._as_text and not pa.types.is_null(given)):
            return pa.string()  # pyarrow takes text for dates.
        return pa.struct(self._kept(f"{name}/", given)) if pa.types.is_struct(given) else given

    def _mended(self, lines: _JsonLines) -> _JsonLines:
        texts = []
        for at, text in enumerate(lines.texts):
            try:
                texts.append(json.dumps(self._value("", json.loads(text, object_pairs_hook=without_repeats))))
            except json.JSONDecodeError as error:
                found = error.doc[error.pos : error.pos + 20].strip()
                cause = f"it has {repr(found) if found else 'nothing more'} at character {error.pos + 1:,}"
                way_out = "Correct or remove it."
                raise Refusal(lines.place(at), f"it is not JSON: {cause} ({error.msg})", way_out) from None
            except RecursionError:
                raise limits.NESTING.refusal(lines.place(at), _IF_DEEP) from None
            except ValueError as error:
                raise Refusal(lines.place(at), str(error)) from None
        return lines._replace(texts=texts)

    def _value(self, name: str, value: Any, depth: int = 1) -> Any:
        """`value` without the keys that aren't needed, and with text where that is wanted."""
        if depth > limits.NESTING.most and isinstance(value, list | dict):
            raise RecursionError
        if isinstance(value, list):
            return [self._value(name, each, depth + 1) for each in value]
        # Python writes NaN and Infinity, which are not JSON, and only older releases of pyarrow read them.
        if isinstance(value, float) and math.isnan(value):
            return None
        if name in self._as_text and not isinstance(value, str | None):
            return json.dumps(value, ensure_ascii=False)
        if isinstance(value, float) and math.isinf(value):
            raise ValueError(f"{name} is infinite. Write a number or null, or pass {option('text', name)}")
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            raise ValueError(f"{name} is {value}, too large for int64. {option('text', name)} keeps it.")
        if not isinstance(value, dict):
            return value
        inner = ((key, f"{name}/{key}" if name else key) for key in value)
        return {key: self._value(full, value[key], depth + 1) for key, full in inner if self._needs(full)}


def _fit(*fields: pa.Field) -> bool:
    with contextlib.suppress(pa.ArrowException):
        pa.unify_schemas([pa.schema([each]) for each in fields], promote_options="permissive")
        return True
    return False


def _outline(data: bytes) -> _Outline:
    if b'\\"' in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    quotes = np.flatnonzero(np.frombuffer(data, np.uint8) == ord('"'))
    edges = pa.py_buffer(np.concatenate([[0], quotes, [len(data)]]))
    # Every other piece is a string, and a key if a colon comes next.
    pieces = pa.Array.from_buffers(pa.large_binary(), len(quotes) + 1, [None, edges, pa.py_buffer(data)])
    _, ends, between = pieces.take(np.arange(0, len(pieces), 2)).buffers()
    marks = np.frombuffer(between, np.uint8)
    brackets = np.frombuffer(marks.tobytes().translate(_STEPS, _NO_BRACKETS), np.int8)
    after = np.searchsorted(np.frombuffer(ends, np.int64), np.flatnonzero(marks == ord(":")), "right") - 1
    keys = pieces.take(np.maximum(2 * after - 1, 0))
    return _Outline(int(brackets.cumsum(dtype=np.int32).max(initial=0)), len(keys), len(pc.unique(keys)))


def _are_few(distinct: int, keys: int, lines: int) -> bool:
    """Whether so many `distinct` keys make a table, if they occur `keys` times in all."""
    return distinct <= (limits.RARE_KEYS if distinct * lines > 100 * keys else limits.COLUMNS).most


def _check_keys(distinct: int, keys: int, count: int, lines: _JsonLines) -> None:
    if not _are_few(distinct, keys, count):
        way_out = (
            f"If ids or words are an object's keys, name the object with {option('text')} or "
            f"{option('drop')}. Or choose keys with {option('columns')}."
        )
        limit = limits.COLUMNS if distinct > limits.COLUMNS.most else limits.RARE_KEYS
        raise limit.refusal(lines.path, way_out)


def _joined(texts: Iterable[str]) -> bytes:
    return "\n".join(texts).encode()


def _read(data: bytes, schema: pa.Schema | None) -> pa.Table:
    return arrow_json.read_json(
        pa.BufferReader(data),
        arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),  # So its rows count from here.
        arrow_json.ParseOptions(schema, unexpected_field_behavior="infer" if schema is None else "ignore"),
    )


def _read_or_refuse(lines: _JsonLines, schema: pa.Schema | None) -> pa.Table:
    if lines.has_long_one():
        return _read_long(lines, schema)
    try:
        return _read(_joined(lines.texts), schema)
    except pa.ArrowInvalid as error:
        raise _refusal(lines, str(error)) from None


def _read_long(lines: _JsonLines, schema: pa.Schema | None) -> pa.Table:
    """Mended lines by way of Python's values."""
    rows, given = list(map(json.loads, lines.texts)), None if schema is None else pa.struct(schema)

    def fault(last: int) -> str:
        try:
            pa.array(rows[: last + 1], given)
        except (ValueError, TypeError) as error:
            return str(error)[-200:]
        return ""

    with contextlib.suppress(ValueError, TypeError):
        return pa.Table.from_struct_array(pa.array(rows, given))
    at = bisect.bisect_left(range(len(rows)), True, key=lambda last: bool(fault(last)))
    way_out = f"Give each key one type, or name it with {option('text')} or {option('drop')}."
    raise Refusal(lines.place(at), f"a value doesn't fit its key's others ({fault(at)})", way_out)


def _refusal(lines: _JsonLines, message: str) -> Refusal:
    """For pyarrow's `message` about the lines."""

    def fails(last: int) -> bool:
        with contextlib.suppress(pa.ArrowInvalid):
            _read(_joined(lines.texts[: last + 1]), None)
            return False
        return True

    row, count = re.search(r" in row (\d+)", message), len(lines.texts)
    at = min(int(row[1]), count - 1) if row else bisect.bisect_left(range(count), True, key=fails) % count
    if conflict := _CONFLICT.search(message):
        name, before, now = conflict[1].replace("/[]", ""), conflict[2], conflict[3]
        return Refusal(
            lines.place(at),
            f"{name} is of the type {now} here, and of the type {before} before",
            f"Give it one type, or pass {option('text', name)} to store it as text, or "
            f"{option('drop', name)} to leave it out.",
        )
    return Refusal(lines.place(at), message[: row.start() if row else None].rstrip("."), "Correct it.")


def _chunks(path: str, most: int = _BATCH_CELLS) -> Iterator[_JsonLines]:
    """The file's objects, some megabytes and at `most` so many at a time."""
    is_array = "".join(first_lines(path)).lstrip().startswith("[")
    most, done = min(most, typed_tables.BATCH_ROWS), 0
    for texts in _items(path) if is_array else _lines(path):
        numbers = done + 1 + np.flatnonzero(np.fromiter(map(len, texts), np.int64, len(texts)))
        done, texts = done + len(texts), list(filter(None, texts))
        for start in range(0, len(texts), most):
            run = slice(start, start + most)
            lines = _JsonLines(path, "item" if is_array else "line", numbers[run], texts[run])
            if wrong := [text for text in lines.texts if text[0] != "{" or text[-1] != "}"]:
                raise Refusal(lines.place(lines.texts.index(wrong[0])), *_fault_of(wrong[0]))
            yield lines


def _lines(path: str) -> Iterator[list[str]]:
    for block in text_blocks(path, size=_BLOCK):
        plain = block.replace("\r\n", "\n").replace("\r", "\n") if "\r" in block else block
        yield list(map(str.strip, plain.removesuffix("\n").split("\n")))


def _items(path: str) -> Iterator[list[str]]:
    """The entries of a file that is one array, each as a line."""
    decoder, done = json.JSONDecoder(), 0
    with open_text(path) as file:
        rest = file.read(_BLOCK).partition("[")[2]
        while True:
            more = file.read(max(_BLOCK, len(rest)))
            text, at, items = rest + more, 0, []
            try:
                while True:
                    start = _BETWEEN_ITEMS.match(text, at).end()  # type: ignore[union-attr]
                    at = decoder.raw_decode(text, start)[1]
                    items.append(text[start:at].replace("\n", " ").replace("\r", " "))
            except ValueError as error:  # Mostly it only goes on in the next block.
                rest, done, cause = text[at:], done + len(items), getattr(error, "msg", error)
            except RecursionError:
                raise limits.NESTING.refusal(f"{path}, item {done + len(items) + 1:,}", _IF_DEEP) from None
            if (not more and rest.strip(", \t\r\n") != "]") or len(rest) > limits.LINE.most:
                raise Refusal(
                    "",
                    f"{path} is neither one JSON array, nor has it an object on each line: item {done + 1:,} "
                    f"is faulty ({cause}), or has over {limits.LINE.most:,} characters",
                    'Write each example as {"name": value, ...}.',
                )
            yield items
            if not more:
                return


def _fault_of(text: str) -> tuple[str, str]:
    if text[0] != "{":
        way_out = 'Write each example as {"name": value, ...}. Plain sentences are for `convert text`.'
        return f"{text[:40]!r} is not a JSON object", way_out
    if text.endswith("},"):
        return "it ends in a comma", "Remove the commas between the lines."
    return (
        "the object doesn't end on this line",
        "If the file is cut short, copy it again. If it is indented, `jq -c . FILE` puts each object on one "
        "line.",
    )
