"""Texts, or lists of ids, become records of token ids. docs/reference/converters.md has the rules."""

import collections
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.errors import counted
from official_inputs.files.suffixes import Suffix
from official_inputs.files.workers import CORES, in_parallel
from official_inputs.formats.batches import ID_MASKS, PLACE, TEXTS, changed, is_filled, place_of, places
from official_inputs.formats.options import TokenOptions, given
from official_inputs.formats.plan import Plan
from official_inputs.info.vocabulary import made_equal
from official_inputs.prepare.cells import Column
from official_inputs.prepare.labels import listed
from official_inputs.prepare.packing import Features, Joiner, Packer, Sequences, as_lists, ids_feature
from official_inputs.prepare.step import Batches, Read, Step
from official_inputs.problems import Problem, Refusal, Report, WrongOptions, option, refuse_unknown
from official_inputs.sums import Rules
from official_inputs.terminal import quoted
from official_inputs.tokens import text_records as keys
from official_inputs.tokens.templates import BARE_TEXT, Ids
from official_inputs.tokens.tokenizer import Tokenizer
from official_inputs.tokens.tokenizer_files import read_tokenizer, train_tokenizer

_BETWEEN_IDS = r"[\s\[\],]+"
MOST_IDS = 2**31

# Enough that Python's share of the work is small, and little enough for a core's cache.
_PIECE_BYTES = 2**19
# The libraries spread each piece over all cores themselves. These threads keep them busy meanwhile.
THREADS = min(CORES, 8)


def texts_in(batch: pa.RecordBatch, name: str) -> pa.Array:
    column = Column.of(batch, name)
    if column.lengths or column.kind not in ("text", None):
        held = "lists" if column.lengths else "numbers"
        are_ids = column.lengths and column.kind == "whole"
        raise Refusal(
            column.place(),
            f"{option('tokenize')} takes one text for each row, but it holds {held}",
            f"If those are token ids, name it with {option('ids')}." if are_ids else "Name another column.",
        )
    return column.as_text().fill_null("")


def _whole_numbers(column: Column) -> Column:
    """`column` as a list of numbers for each row. Text such as "5 6 7" or "[5, 6, 7]" is one too."""
    if not column.lengths and column.kind in ("text", None):
        texts = pc.utf8_trim(
            pc.replace_substring_regex(column.as_text().fill_null(""), _BETWEEN_IDS, " "), " "
        )
        if (at := pc.index(pc.match_substring_regex(texts, r"^(-?\d{1,18}( |$))*$"), False).as_py()) >= 0:
            way_out = f"Correct it, or if the column holds text, name it with {option('tokenize')}."
            raise Refusal(column.place(at), f"{str(column.values[at])[:60]!r} is no list of ids", way_out)
        lists = pc.split_pattern(pc.if_else(pc.equal(texts, ""), None, texts), " ")
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        return Column(column.batch, column.name, lists.flatten().cast(pa.int64()), (lengths,))
    if (
        len(column.lengths) != 1
        or (column.kind != "whole" and len(column.values))
        or column.values.null_count
    ):
        cause = f"{option('ids')} takes a list of whole numbers for each row, but it holds something else"
        raise Refusal(column.place(), cause, "Name another column.")
    if len(column.values):
        return column
    return Column(column.batch, column.name, pa.array([], pa.int64()), column.lengths)


def ids_in(rows: pa.RecordBatch, name: str, mask_name: str | None, size: int | None) -> Ids:
    """A column's ids, which lie below a tokenizer's `size`, without those whose mask is 0."""
    column = _whole_numbers(Column.of(rows, name))
    values, ends = column.values.to_numpy(), column.ends()
    is_real = np.ones(len(values), bool)
    if mask_name:
        mask = _whole_numbers(Column.of(rows, mask_name))
        if len(unlike := np.flatnonzero(mask.lengths[0] != column.lengths[0])):
            raise Refusal(place_of(rows, unlike[0]), f"{mask.name} is not as long as {name}", "Mend it.")
        is_real = mask.values.to_numpy() != 0
    if len(wrong := np.flatnonzero(((values < 0) | (values >= (size or MOST_IDS))) & is_real)):
        way_out = f"Give the {option('tokenizer')} that made it" if size else "Correct it"
        cause = f"the id {values[wrong[0]]} is outside 0 to {(size or MOST_IDS) - 1:,}"
        raise Refusal(column.place(wrong[0]), cause, f"{way_out}, or name another column.")
    if mask_name:
        values, ends = values[is_real], np.concatenate([[0], np.cumsum(is_real)])[ends]
    return Ids(values.astype(np.int64), np.diff(ends))


def kept_column(column: Column, *, are_cells: bool) -> pa.Array:
    """A column that is stored beside the ids, as it is."""
    if column.lengths:
        raise Refusal(
            column.place(), f"it holds lists, and with text {option('columns')} takes one value a row"
        )
    if are_cells:  # Or "ann" and " ann" would be two groups in a split.
        cells = column.cells()
        return cells.texts.take(cells.picks)
    if column.kind in ("text", None):
        return column.as_text().fill_null("")
    numbers, way_out = column.numbers(), "Store the column as text."
    numbers.refuse(
        numbers.blank, "is missing, and 0 would look like a value", "Fill it in, or store the column as text."
    )
    if column.kind == "whole":
        return pa.array(numbers.wholes(way_out))
    if equal := made_equal(floats := numbers.floats(way_out)):
        raise Refusal(column.place(), f"float32 would make {equal[0]!r} and {equal[1]!r} equal", way_out)
    return pa.array(floats)


class _Reason(NamedTuple):
    cause: str
    is_loss: bool


class _TokenizedRows(NamedTuple):
    """Some rows, of which `kept` are examples. `dropped` has a mask of the others for each reason."""

    rows: pa.RecordBatch
    dropped: dict[_Reason, np.ndarray]
    kept: pa.RecordBatch
    sequences: Sequences


class Tokens(Step):
    option_groups = (TokenOptions,)
    purpose = f"text, which {option('tokenize')} names"
    suffixes = (Suffix.SENTENCE_PIECE, Suffix.TOKENIZER)
    sums: ClassVar[Rules] = {"_tokens": operator.add, "_longest": max}

    @classmethod
    def is_needed(cls, plan: Plan) -> bool:
        return plan.is_text and not plan.is_chat

    def __init__(self, plan: Plan, report: Report, earlier: Sequence[Step] = ()) -> None:
        super().__init__(plan, report, earlier)
        options = self.options
        self._are_ids = bool(getattr(options, "ids", ()))
        self._is_table = TEXTS[0] not in plan.columns
        self._sides = options.tokenize or options.ids if self._is_table else plan.columns
        self._kept = options.columns if self._is_table else ()
        self._check_options()
        self._masks = {name: ID_MASKS[name] for name in self._sides if ID_MASKS.get(name) in plan.columns}
        self.reads = [*self._sides, *self._masks.values(), *self._kept]
        self.keeps_count = not (options.pack or options.join)
        self._tokenizer = read_tokenizer(options.tokenizer, options.end_token) if options.tokenizer else None
        self._tokens = self._longest = 0

    def _check_options(self) -> None:
        options, are_given = self.options, given(self.options).keys()
        source = "ids" if self._are_ids else "tokenize"
        if self._is_table and options.tokenize and options.ids:
            raise WrongOptions(
                f"{option('tokenize')} names text, and {option('ids')} names ids", "Choose one."
            )
        if self._sides[2:]:
            raise WrongOptions(f"{option(source)} takes one column, or the two of a pair")
        if unused := are_given & {"label", "classes", "vocab_size"} if self._are_ids else None:
            raise WrongOptions(f"{option(min(unused))} has no use with {option('ids')}", "Leave it out.")
        if options.tokenizer == "":
            raise WrongOptions(f"{option('tokenizer')} is empty")
        if options.tokenizer and "vocab_size" in are_given:
            raise WrongOptions(
                f"{option('vocab_size')} is for training a model, and {option('tokenizer')} gives one"
            )
        if options.end_token and not options.tokenizer:
            if not self._are_ids:
                raise WrongOptions(f"{option('end_token')} goes with {option('tokenizer')}")
            if not (options.end_token.isdecimal() and int(options.end_token) < MOST_IDS):
                raise WrongOptions(
                    f"With no {option('tokenizer')}, {option('end_token')} is an id, such as 50256"
                )
        if options.pack and options.join:
            cause = f"{option('pack')} keeps examples whole, and {option('join')} cuts them into full rows"
            raise WrongOptions(cause, "Choose one.")
        if options.join and self._sides[1:]:
            raise WrongOptions(
                f"{option('join')} is for single texts", f"Pairs can share rows with {option('pack')}."
            )
        if (options.pack or options.join) and (single := are_given & {"label", "classes", "columns"}):
            cause = f"{option(min(single))} needs a record for each example"
            raise WrongOptions(cause, f"Leave out {option('pack' if options.pack else 'join')}.")
        if self.plan.classifies_text and {keys.LABEL, keys.LABEL_TEXT} & set(self._kept):
            raise WrongOptions(
                f"{option('columns')} can't have label or label_text, which {option('label')} writes"
            )
        refuse_unknown(source, self._sides, self.plan.columns)
        refuse_unknown("columns", self._kept, self.plan.columns)

    def fit(self, read: Read) -> None:
        options = self.options
        if self._tokenizer is None and not self._are_ids:
            self.report.note("Training a SentencePiece model.")
            self._tokenizer = train_tokenizer(
                lambda title: map(self._to_learn, read(self._sides, title)), options.vocab_size
            )
            if self._tokenizer is None:
                raise Refusal(options.path, f"it has no {self.plan.noun} with text", "Check the path.")
        if tokenizer := self._tokenizer:
            pad_id, self._end_id = None if tokenizer.pads_with_unknown else tokenizer.pad_id, tokenizer.end_id
        else:
            pad_id = self._end_id = int(options.end_token) if options.end_token else None
        self._template = tokenizer.template if tokenizer and not self._are_ids else BARE_TEXT
        if tokenizer and self.plan.classifies_text:
            self._template = tokenizer.classifier_templates[len(self._sides) - 1]
        is_bare = self._template == BARE_TEXT and not self._are_ids
        if tokenizer and options.join and is_bare and options.end_token is None:
            raise Refusal(
                "",
                f"No token would stand between the texts that {option('join')} puts together",
                f"Name one with {_likely_end(tokenizer)}, or pass {option('end_token', '')} for none.",
            )
        self._stamp = keys.stamp_for(tokenizer, pad_id, self._end_id, packed=not self.keeps_count)
        self._packer, self._joiner = Packer(options.pack, self._end_id), Joiner(options.join)

    def _to_learn(self, batch: pa.RecordBatch) -> list[pa.Array]:
        sides = [texts_in(batch, name) for name in self._sides]
        are_whole = np.all(list(map(is_filled, sides)), axis=0)
        return [side.filter(are_whole) for side in sides]

    def apply(self, batches: Batches) -> Batches:
        pieces = self._reported(in_parallel(self._tokenized, in_pieces(batches), THREADS))
        records: Batches
        if self.keeps_count:
            records = in_parallel(self._one_each, pieces, THREADS, ahead=1)
        else:
            records = self._shared_rows(piece.sequences for piece in pieces)
        has_lists = self.keeps_count and (self.plan.classifies_text or self._sides[1:])
        for batch in records:
            for lengths in _lengths_in(batch):
                self._tokens += int(lengths.sum())
                self._longest = max(self._longest, int(lengths.max()))
            yield with_stamp(batch, self._stamp, keys.VERSION_OF_LISTS if has_lists else keys.VERSION)

    def _tokenized(self, rows: pa.RecordBatch) -> _TokenizedRows:
        texts, ids = [], []
        if self._are_ids:
            size = self._tokenizer.size if self._tokenizer else None
            ids = [ids_in(rows, name, self._masks.get(name), size) for name in self._sides]
        else:
            texts = [texts_in(rows, name) for name in self._sides]
        filled = np.array([side.lengths > 0 for side in ids] or list(map(is_filled, texts)))
        # A blank row of a corpus is no example. With a label or a translation, one is lost.
        is_partial, is_kept = filled.any(axis=0) | self.plan.classifies_text, filled.all(axis=0)
        nothing = "it has no ids" if self._are_ids else "it has no text"
        dropped: dict[_Reason, Any] = {
            _Reason(nothing, is_loss=False): ~is_partial,
            _Reason("it has a blank side" if self._sides[1:] else nothing, is_loss=True): is_partial
            & ~is_kept,
        }
        if self._tokenizer and texts:
            ids = [self._tokenizer.bare_ids(side.to_pylist()) for side in texts]
            # A tokenizer may drop all of a text's characters, and a parser refuses a record with no id.
            has_ids = np.all([side.lengths + len(self._template.ids) > 1 for side in ids], axis=0)
            dropped[_Reason("the tokenizer keeps nothing of it", is_loss=True)] = is_kept & ~has_ids
            is_kept &= has_ids
        kept = rows
        if not is_kept.all():
            kept, texts = rows.filter(is_kept), [side.filter(is_kept) for side in texts]
            ids = [Ids(side.values[np.repeat(is_kept, side.lengths)], side.lengths[is_kept]) for side in ids]
        if self._are_ids and self.options.end_token and self._end_id is not None:
            ids = [side.ended(self._end_id) for side in ids]
        if not self.plan.classifies_text:
            ids = list(map(self._template.around, ids))
        return _TokenizedRows(rows, dropped, kept, Sequences(ids, texts))

    def _reported(self, pieces: Iterator[_TokenizedRows]) -> Iterator[_TokenizedRows]:
        """Those that have examples. A corpus may drop millions of rows, so each reason is listed once."""
        counts, first_places = collections.Counter[_Reason](), dict[_Reason, str]()
        for piece in pieces:
            for reason, mask in piece.dropped.items():
                if mask.any():
                    counts[reason] += int(mask.sum())
                    first_places.setdefault(reason, place_of(piece.rows, int(mask.argmax())))
            self.report.kept["example"] += len(piece.kept)
            if len(piece.kept):
                yield piece
        for reason, count in counts.items():
            problem = Problem(
                first_places[reason], reason.cause + (f", like {count - 1:,} more" if count > 1 else "")
            )
            if reason.is_loss:
                self.report.leave_out(problem, count=count)
            else:
                self.report.pass_over(problem)

    def _one_each(self, piece: _TokenizedRows) -> pa.RecordBatch:
        ids, texts = piece.sequences
        features: Features
        if self.plan.classifies_text:  # A pair is one sequence. The texts' spans let a parser shorten each.
            whole, spans = self._template.around(*ids), self._template.spans_of(*ids)
            features = {
                keys.WORD_IDS: as_lists(whole),
                keys.TYPE_IDS: as_lists(Ids(self._template.types_of(*ids), whole.lengths)),
                keys.SPANS: pa.FixedSizeListArray.from_arrays(spans.ravel(), spans.shape[1]),
                **dict(zip(keys.CLASSIFIER_TEXTS, texts, strict=False)),
            }
        elif not ids[1:]:
            features = ids_feature(keys.SEQUENCE_KEYS[0], ids[0])
        else:
            features = dict(zip(keys.SEQUENCE_KEYS, map(as_lists, ids), strict=False))
            features |= {key + keys.TEXT: side for key, side in zip(keys.SEQUENCE_KEYS, texts, strict=False)}
        others = {
            name: kept_column(Column.of(piece.kept, name), are_cells=self.plan.are_cells)
            for name in self._kept
        }
        return changed(changed(piece.kept, self.reads, others), [], features)

    def _shared_rows(self, chunks: Iterator[Sequences]) -> Batches:
        done = 0
        for features in (self._packer if self.options.pack else self._joiner).rows(chunks):
            numbers = np.arange(done, done := done + len(next(iter(features.values()))))
            yield pa.record_batch({PLACE: places(f"{self.options.path}, sequence", numbers), **features})

    def companions(self) -> Mapping[str, str | bytes]:
        return {self._tokenizer.suffix: self._tokenizer.content} if self._tokenizer else {}

    def summary(self, prefix: str) -> list[str]:
        lines = [
            f"There are {counted(self._tokens, 'token')}, and the longest sequence has {self._longest:,}."
        ]
        if length := self.options.pack or self.options.join:
            rows = self.report.kept["record"]
            fill = self._tokens / (rows * length * len(self._sides))
            lines.append(f"They are packed into {counted(rows, 'row')} of {length}, {fill:.1%} full.")
        if too_long := self._packer.too_long:
            fate = "Cut" if self._sides[1:] else "Split"
            lines.append(f"{fate}: {counted(too_long, self.plan.noun)} of more than {length} tokens.")
        if self._joiner.left_over:
            lines.append(f"Left out: the last {counted(self._joiner.left_over, 'token')}, too few for a row.")
        if self._is_table:
            names = dict.fromkeys([*self._sides, *(self.options.label or ()), *self._kept])
            lines.append(f"Of the columns, only {listed(list(names))} went into the records.")
        if tokenizer := self._tokenizer:
            path = quoted(prefix + tokenizer.suffix)
            lines += [*tokenizer.remarks, f"The tokenizer, of {tokenizer.size:,} tokens, is {path}"]
            lines.append(_special_tokens(tokenizer))
        return lines


def _lengths_in(records: pa.RecordBatch) -> Iterator[np.ndarray]:
    """For each sequence that the records have, its tokens in each."""
    for name, column in zip(records.schema.names, records.columns, strict=True):
        if (raw := keys.raw_type_in(name)) and name.partition(":")[0] in keys.SEQUENCE_KEYS:
            yield pc.binary_length(column).to_numpy() // np.dtype(raw).itemsize
        elif name in (keys.WORD_IDS, *keys.SEQUENCE_KEYS) and pa.types.is_nested(column.type):
            yield np.diff(column.offsets.to_numpy())


def with_stamp(records: pa.RecordBatch, stamp: keys.Stamp, version: int = keys.VERSION) -> pa.RecordBatch:
    zeros, features = pa.array(np.zeros(len(records), np.int32)), stamp.features(version)
    return changed(
        records,
        [],
        {key: pa.DictionaryArray.from_arrays(zeros, pa.array([features[key]])) for key in features},
    )


def in_pieces(batches: Batches) -> Batches:
    for batch in batches:
        step = -(-len(batch) // max(batch.nbytes // _PIECE_BYTES, 1))
        yield from (batch[start : start + step] for start in range(0, len(batch), step))


def _likely_end(tokenizer: Tokenizer) -> str:
    likely = (each for each in tokenizer.special_tokens() if re.search(r"end|eos|</s>", each, re.IGNORECASE))
    return option("end_token", next(likely, None))


def _special_tokens(tokenizer: Tokenizer) -> str:
    def named(token_id: int) -> str:
        return f"{tokenizer.token_of(token_id)} (id {token_id})"

    pad_id, end_id = tokenizer.pad_id, tokenizer.end_id
    if end_id is None:
        end = f"It adds no end token. To add one, name it with {_likely_end(tokenizer)}."
    else:
        end = f"Each text ends with {named(end_id)}."
    if pad_id is None or tokenizer.pads_with_unknown:
        return f"{end} It has no padding token, so go by the masks that the parsers give."
    if pad_id == end_id:
        return f"{end} That is also the padding, so go by the masks that the parsers give."
    return f"{end} Padding is {named(pad_id)}."
