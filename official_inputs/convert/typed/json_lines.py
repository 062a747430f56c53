"""Reads JSON Lines with pyarrow. A first pass finds each key's type, which the first lines may not show."""

import bisect
import contextlib
import dataclasses
import io
import itertools
import json
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from official_inputs.convert.typed.leaves import Rows, leaves_of
from official_inputs.convert.typed.readers import CHUNK_BYTES, CHUNK_ROWS, FOR_PLAIN_TEXT, Reader, input_files
from official_inputs.errors import DataError, warn
from official_inputs.files.documents import without_repeats
from official_inputs.files.text import text_lines
from official_inputs.progress import progress_bar
from official_inputs.terminal import quoted

_NAMES = re.compile(
    r"^(?!(dataset_(infos?|dict)|state)\.json$).*\.(jsonl?|ndjson)(\.(gz|bz2|lz4|zst))?$", re.IGNORECASE
)
_CONFLICT = re.compile(r"Column\(/(.*)\) changed from (\w+) to (\w+)")
# As pandas begins one by default, and with the orients "split" and "table".
_WHOLE_TABLE = re.compile(r'\{("[^"]*":\{"\d+":|"columns":\[|"schema":\{"fields":)')
_ONE_A_LINE = "Save a table with an object on each line, as pandas does with orient='records' and lines=True."


class _Lines(NamedTuple):
    path: str
    unit: str
    numbers: tuple[int, ...]
    texts: tuple[str, ...]

    def error(self, at: int, problem: str) -> DataError:
        return DataError(f"{self.path}, {self.unit} {self.numbers[at]:,}: {problem}")


@dataclasses.dataclass(frozen=True)
class Wishes:
    """The keys to read as text whatever they hold, and a test of whether a key is needed at all."""

    as_text: Collection[str] = ()
    is_needed: Callable[[str], bool] = lambda name: True


class JsonReader(Reader):
    """All files have one schema, in which a key that a line lacks is null."""

    def __init__(self, given: str, wishes: Wishes) -> None:
        self._paths, self._wishes = input_files(given, _NAMES, ".jsonl or .json"), wishes
        self._schema, self._count = pa.schema([]), 0
        self.passed_over: set[str] = set()
        with progress_bar("Finding types", unit="line", unit_scale=True, delay=1) as bar:
            for lines in itertools.chain.from_iterable(map(_chunks, self._paths)):
                self._widen(lines)
                self._count += len(lines.texts)
                bar.update(len(lines.texts))
        if self._count == 1:
            warn(f"{self._paths[0]} has one object, which becomes one record. {_ONE_A_LINE}")

    @property
    def schemas(self) -> dict[str, pa.Schema]:
        return dict.fromkeys(self._paths, self._schema)

    @property
    def count(self) -> int:
        return self._count

    def rows(self, path: str, columns: Collection[str]) -> Iterator[Rows]:
        schema = pa.schema([field for field in self._schema if field.name in columns])
        for lines in _chunks(path):
            yield Rows(path, lines.unit, np.array(lines.numbers), self._parsed(lines, schema))

    def _widen(self, lines: _Lines) -> None:
        found = pa.schema(self._kept("", self._parsed(lines, None).schema))
        for field in found:
            if (at := self._schema.get_field_index(field.name)) < 0:
                self._schema = self._schema.append(field)
            elif field != (earlier := self._schema.field(at)):
                both = [pa.schema([earlier]), pa.schema([field])]
                try:
                    self._schema = self._schema.set(
                        at, pa.unify_schemas(both, promote_options="permissive")[0]
                    )
                except pa.ArrowException as error:
                    self._parsed(lines, both[0])  # Held to the earlier type, the parser names the line.
                    raise _error_in(lines, str(error)) from None

    def _parsed(self, lines: _Lines, schema: pa.Schema | None) -> pa.Table:
        """Python's slow parser comes in only where a wish changes what pyarrow's would give."""
        with contextlib.suppress(pa.ArrowInvalid):
            table = _read(lines.texts, schema)
            if len(table) == len(lines.texts) and (schema is not None or self._is_as_wished(table)):
                return table
        tidied = [self._tidied_line(lines, at) for at in range(len(lines.texts))]
        try:
            return _read(tidied, schema)
        except pa.ArrowInvalid as error:
            raise _error_in(lines._replace(texts=tuple(tidied)), str(error)) from None

    def _is_as_wished(self, table: pa.Table) -> bool:
        as_text, leaves = self._wishes.as_text, leaves_of(Rows("", "", np.arange(0), table))
        # pyarrow rounds a whole number that is too large for int64 to a float. Infinity is found here too.
        floats = (leaf.values for leaf in leaves.values() if leaf.kind == "float")
        if any((pc.max(pc.abs(values)).as_py() or 0) >= 2**63 for values in floats):
            return False
        return all(
            leaf.kind in ("text", None) if name == wished else not name.startswith(f"{wished}/")
            for name, leaf in leaves.items()
            for wished in as_text
        )

    def _needs(self, name: str) -> bool:
        if not (is_needed := self._wishes.is_needed(name)):
            self.passed_over.add(name)
        return is_needed

    def _kept(self, start: str, fields: Iterable[pa.Field]) -> list[pa.Field]:
        needed = (each for each in fields if self._needs(start + each.name))
        return [each.with_type(self._kept_type(start + each.name, each.type)) for each in needed]

    def _kept_type(self, name: str, given: pa.DataType) -> pa.DataType:
        if pa.types.is_struct(given):
            return pa.struct(self._kept(f"{name}/", given))
        if pa.types.is_list(given):
            return pa.list_(self._kept_type(name, given.value_type))
        return pa.string() if pa.types.is_timestamp(given) else given  # pyarrow takes text for dates.

    def _tidied_line(self, lines: _Lines, at: int) -> str:
        try:
            return json.dumps(
                self._tidied("", json.loads(lines.texts[at], object_pairs_hook=without_repeats))
            )
        except json.JSONDecodeError as error:
            found = error.doc[error.pos : error.pos + 20].strip()
            raise lines.error(
                at,
                f"it is not JSON: it has {repr(found) if found else 'nothing more'} at character "
                f"{error.pos + 1:,} ({error.msg}). Correct or remove it.",
            ) from None
        except (ValueError, RecursionError) as error:
            raise lines.error(at, str(error)) from None

    def _tidied(self, name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [self._tidied(name, each) for each in value]
        # Python writes NaN and Infinity, which are not JSON, and only older releases of pyarrow read them.
        if isinstance(value, float) and math.isnan(value):
            return None
        if name in self._wishes.as_text and not isinstance(value, str | None):
            return json.dumps(value, ensure_ascii=False)
        if isinstance(value, float) and math.isinf(value):
            raise ValueError(f"{name} is infinite. Write a number or null, or pass --text={quoted(name)}")
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            raise ValueError(
                f"{name} is {value}, too large for int64. --text={quoted(name)} keeps every digit."
            )
        if not isinstance(value, dict):
            return value
        inner = ((key, f"{name}/{key}" if name else key) for key in value)
        return {key: self._tidied(full, value[key]) for key, full in inner if self._needs(full)}


def _read(texts: Iterable[str], schema: pa.Schema | None) -> pa.Table:
    data = "\n".join(texts).encode()
    return arrow_json.read_json(
        io.BytesIO(data),
        arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),  # So its rows count from here.
        arrow_json.ParseOptions(schema, unexpected_field_behavior="infer" if schema is None else "ignore"),
    )


def _error_in(lines: _Lines, message: str) -> DataError:
    row = re.search(r" in row (\d+)", message)
    at = min(int(row[1]), len(lines.texts) - 1) if row else _first_bad(lines.texts)
    if conflict := _CONFLICT.search(message):
        name, before, now = conflict[1].replace("/[]", ""), conflict[2], conflict[3]
        return lines.error(
            at,
            f"{name} is of the type {now} here, and of the type {before} before. Give it one type, or pass "
            f"--text={quoted(name)} to store it as text, or --drop={quoted(name)} to leave it out.",
        )
    cause = (message[: row.start()] if row else message).rstrip(".")
    return lines.error(at, f"{cause}. Correct or remove it.")


def _first_bad(texts: Sequence[str]) -> int:
    """The first line that the lines before it can't be read with."""

    def fails(last: int) -> bool:
        with contextlib.suppress(pa.ArrowInvalid):
            _read(texts[: last + 1], None)
            return False
        return True

    return bisect.bisect_left(range(len(texts)), True, key=fails) % len(texts)


def _chunks(path: str) -> Iterator[_Lines]:
    unit, numbered = _objects(path)
    waiting, size = [], 0
    for number, text in numbered:
        if text[0] != "{" or text[-1] != "}":
            may_be_other = unit == "line" and number == 1 and text[0] != "{"
            advice = f" {FOR_PLAIN_TEXT}" if may_be_other else ""
            raise DataError(f"{path}, {unit} {number:,}: {_fault_of(text)}{advice}")
        waiting.append((number, text))
        size += len(text)
        if 2 * size >= CHUNK_BYTES or len(waiting) == CHUNK_ROWS:  # Parsing takes several times its size.
            yield _Lines(path, unit, *zip(*waiting, strict=True))
            waiting, size = [], 0
    if waiting:
        yield _Lines(path, unit, *zip(*waiting, strict=True))


def _objects(path: str) -> tuple[str, Iterator[tuple[int, str]]]:
    """What the file's entries are called, and each with its number. One array is read whole."""
    lines = ((number, text) for number, line in enumerate(text_lines(path), 1) if (text := line.strip()))
    first = list(itertools.islice(lines, 2))
    if len(first) == 1 and _WHOLE_TABLE.match(first[0][1]):
        raise DataError(f"{path} holds a whole table as one object. {_ONE_A_LINE}")
    if not first or not first[0][1].startswith("["):
        return "line", itertools.chain(first, lines)
    try:
        items = json.loads("".join(text_lines(path)), object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise DataError(
            f"{path} is neither one JSON array, nor has it an object on each line: see line {error.lineno:,} "
            f'({error.msg}). Write each example as {{"name": value, ...}}.'
        ) from None
    except DataError:
        raise
    except ValueError as error:
        raise DataError(f"{path}: {error}") from None
    return "item", enumerate(map(json.dumps, items), 1)


def _fault_of(text: str) -> str:
    if text[0] != "{":
        return f'{text[:40]!r} is not a JSON object. Each example has to be like {{"name": value, ...}}.'
    if text.endswith("},"):
        return "it ends in a comma. Remove the commas between the lines."
    return (
        "the object doesn't end on this line. If the file is cut short, copy it again. If it is indented, "
        "`jq -c . FILE` puts each object on one line."
    )
