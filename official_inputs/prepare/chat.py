"""Conversations become records of token ids with a loss mask (docs/reference/converters.md)."""

import datetime
import json
import operator
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa

from official_inputs.errors import counted
from official_inputs.files.suffixes import Suffix
from official_inputs.files.workers import in_parallel
from official_inputs.formats.batches import changed, place_of
from official_inputs.formats.options import ChatOptions, TokenOptions, given
from official_inputs.formats.plan import Plan
from official_inputs.prepare.cells import Column
from official_inputs.prepare.packing import as_raw, ids_feature
from official_inputs.prepare.step import Batches, Step
from official_inputs.prepare.tokens import THREADS, in_pieces, kept_column, with_stamp
from official_inputs.problems import Problem, Refusal, Report, Unusable, WrongOptions, option
from official_inputs.sums import Rules
from official_inputs.tokens import text_records as keys
from official_inputs.tokens.chat import ChatTemplate, Conversation, read_config
from official_inputs.tokens.tokenizer_files import read_tokenizer

_CONFIG_SUFFIX = Suffix.TOKENIZER.removesuffix(".json") + "_config.json"
_ROLES = ("system", "user", "assistant", "tool")
_NOT_FOR_CHAT = {"tokenize", "ids", "label", "classes", "end_token", "vocab_size", "pack", "join"}


class Chat(Step):
    option_groups = (TokenOptions, ChatOptions)
    purpose = f"conversations, which {option('chat')} names"
    suffixes = (Suffix.TOKENIZER, _CONFIG_SUFFIX)
    sums: ClassVar[Rules] = {"_tokens": operator.add, "_counting": operator.add, "_longest": max}

    @classmethod
    def is_needed(cls, plan: Plan) -> bool:
        return plan.is_chat

    def __init__(self, plan: Plan, report: Report, earlier: Sequence[Step] = ()) -> None:
        super().__init__(plan, report, earlier)
        options = self.options
        if unused := given(options).keys() & _NOT_FOR_CHAT:
            way_out = "oi.Pack packs while reading." if unused & {"pack", "join"} else "Leave it out."
            raise WrongOptions(f"{option(min(unused))} doesn't go with {option('chat')}", way_out)
        if not options.tokenizer:
            raise WrongOptions(f"{option('chat')} needs the model's tokenizer.json as {option('tokenizer')}")
        inner = (name for name in plan.columns if name.startswith(f"{options.chat}/"))
        self._fields = {name.removeprefix(f"{options.chat}/"): name for name in inner}
        if not self._fields.keys() >= {"role", "content"}:
            found = ", ".join(self._fields) or "no fields"
            cause = f"it holds {found}, and {option('chat')} takes lists of role and content, as text"
            raise Refusal(f"The column {options.chat}", cause, "Write each turn so.")
        self.reads = [*self._fields.values(), *options.columns]
        self._tokenizer = tokenizer = read_tokenizer(options.tokenizer)
        self._config = config = read_config(options.tokenizer, options.chat_template)
        self._template = ChatTemplate(config, tokenizer, datetime.date.today())
        pad_id, end_id = (tokenizer.id_of(config.get(name, "")) for name in ("pad_token", "eos_token"))
        pad_id = next((each for each in (pad_id, tokenizer.pad_id, end_id) if each is not None), None)
        self._stamp = keys.stamp_for(tokenizer, pad_id, None, packed=False)
        self._tokens = self._counting = self._longest = 0

    def apply(self, batches: Batches) -> Batches:
        for records, problems, lengths, counting in in_parallel(self._records, in_pieces(batches), THREADS):
            for problem in problems:
                self.report.leave_out(problem)
            self._tokens, self._counting = self._tokens + int(lengths.sum()), self._counting + counting
            self._longest = max(self._longest, int(lengths.max(initial=0)))
            yield records

    def _records(self, rows: pa.RecordBatch) -> tuple[pa.RecordBatch, list[Problem], np.ndarray, int]:
        rendered, problems, is_kept = [], [], np.ones(len(rows), bool)
        for row, turns in enumerate(self._turns(rows)):
            try:
                rendered.append(self._template.rendered(_checked(turns), self.options.loss))
            except Unusable as problem:
                problems.append(problem.at(place_of(rows, row)))
                is_kept[row] = False
        if not len(kept := rows.filter(is_kept)):
            return kept, problems, np.zeros(0, int), 0
        ids, mask = self._template.encoded(rendered)
        features = ids_feature(keys.SEQUENCE_KEYS[0], ids) | as_raw(keys.LOSS_MASK, mask, ids.lengths)
        others = {name: kept_column(Column.of(kept, name), are_cells=False) for name in self.options.columns}
        records = changed(changed(kept, self.reads, others), [], features)
        return with_stamp(records, self._stamp), problems, ids.lengths, int(mask.sum())

    def _turns(self, rows: pa.RecordBatch) -> list[Conversation]:
        columns = [rows[name].to_pylist() for name in self._fields.values()]
        return [
            [
                dict(zip(self._fields, turn, strict=True))
                for turn in zip(*(each or () for each in row), strict=True)
            ]
            for row in zip(*columns, strict=True)
        ]

    def companions(self) -> Mapping[str, str | bytes]:
        return {
            self._tokenizer.suffix: self._tokenizer.content,
            _CONFIG_SUFFIX: json.dumps(self._config, indent=2),
        }

    def summary(self, prefix: str) -> list[str]:
        return [
            f"There are {counted(self._tokens, 'token')}, of which {self._counting / self._tokens:.0%} count "
            f"for the loss. The longest conversation has {self._longest:,}."
        ]


def _checked(turns: Conversation) -> Conversation:
    """Without the fields that a turn lacks."""
    if not turns:
        raise Unusable("it has no turn")
    for number, turn in enumerate(turns, 1):
        if not isinstance(turn["role"], str) or not isinstance(turn["content"], str):
            raise Unusable(f"its turn {number} has no text as its role or content")
        # A template would pass it through, and an "Assistant" would not count for the loss.
        if (meant := turn["role"].strip(" \t.:").lower()) in _ROLES and meant != turn["role"]:
            raise Unusable(f"its turn {number} has the role {turn['role']!r}", f"Write {meant!r}.")
        if nested := [
            name for name, value in turn.items() if value and ("/" in name or isinstance(value, list))
        ]:
            raise Unusable(
                f"its turn {number} has {nested[0].partition('/')[0]}, which can't be handed to the template"
            )
    return [
        {name: value for name, value in turn.items() if value is not None and "/" not in name}
        for turn in turns
    ]
