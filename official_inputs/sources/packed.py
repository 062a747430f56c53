"""A source of documents as one of packed rows. `Pack` makes it."""

import dataclasses
import functools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from official_inputs.errors import DataError
from official_inputs.files.record_set import Records
from official_inputs.info.data_info import DataInfo
from official_inputs.ops import token_lists
from official_inputs.order.dealing import PackedOrder, as_tensors
from official_inputs.order.packing import BestFit, Joined
from official_inputs.order.stages import CARRY, DOCUMENTS, ROW_LENGTH
from official_inputs.order.steps import Run
from official_inputs.prepare.writing import record_of
from official_inputs.reading.continued import Renumbering
from official_inputs.reading.in_bulk import read_in_bulk, with_progress
from official_inputs.reading.packed import NO_CARRY, Carry, PackedReader, RowForm
from official_inputs.sources import Source
from official_inputs.sources.any_order import reader_for_any_order
from official_inputs.sources.columns import Feature, features_of, kept_with_index
from official_inputs.sources.indexed import IndexedSource
from official_inputs.sources.mix import Mix
from official_inputs.tokens import text_records as keys

_RAW_TYPES = {"int64_list": tf.int32, "float_list": tf.float32}
_made: "weakref.WeakKeyDictionary[Source, weakref.WeakValueDictionary[Packing, Packed]]" = (
    weakref.WeakKeyDictionary()
)


class Packing(NamedTuple):
    """`Pack`'s arguments, and the parser's `text_key`."""

    length: int
    join: bool
    cut: bool | None
    key: str | None


def packed(source: Source, packing: Packing) -> Source:
    """`source` in rows. A mixture's weights count tokens, so one whose rows are less full gets more rows."""
    source = source._unpacked or source
    if not isinstance(source, Mix):
        return _packed(source, packing)
    parts = [_packed(each, packing) for each in source.sources]
    weights = [weight / each.fill for each, weight in zip(parts, source.weights, strict=True)]
    return source._with_sources(parts, weights)


def _packed(source: Source, packing: Packing) -> "Packed":
    """The same object for the same rows, by which a change knows that it continues them."""
    if not isinstance(source, IndexedSource) or source._rows_per_record() > 1:
        raise ValueError(f"Pack needs documents that can be counted, one a record, and {source!r} has none.")
    known = _made.setdefault(source, weakref.WeakValueDictionary())
    return known.get(packing) or known.setdefault(packing, Packed(source, packing))


class Packed(Source):
    """`documents` in rows. With a `carry`, it is the end of an epoch whose rows have become longer."""

    def __init__(
        self, documents: IndexedSource, packing: Packing, carry: Carry = NO_CARRY, width: int | None = None
    ) -> None:
        self._unpacked, self._packing, self._carry = documents, packing, carry
        self._documents, self._width, self._may_load = documents, width or packing.length, True
        self._record_sets, self._originals = documents._record_sets, documents._originals
        self._is_split_by_content, self._whole = documents._is_split_by_content, documents._whole
        self._form = _form_of(documents._sample(), packing.key, self._width)
        self._lengths = token_counts(documents._records_for(Run(batch_size=1)), self._form.key)
        self._plans: dict[int, Any] = {}
        is_chat = keys.LOSS_MASK in self._form.others
        may_cut = packing.join or (not is_chat if packing.cut is None else packing.cut)
        if not may_cut and len(long := np.flatnonzero(self._lengths > packing.length)):
            raise DataError(
                f"{documents._records.name_of(long[0])} has {self._lengths[long[0]]:,} tokens, and is one of "
                f"{len(long):,} that no row of {packing.length:,} holds. The longest has "
                f"{self._lengths.max():,}. Raise the length, or to let them go on in other rows, pass "
                f"cut=True."
            )

    @property
    def info(self) -> DataInfo:
        return self._documents.info

    @property
    def fill(self) -> float:
        """The share of its rows that is no padding."""
        return (
            int(self._lengths.sum(dtype=np.int64)) / self._plan(len(self._lengths))[1] / self._packing.length
        )

    def _plan(self, count: int) -> tuple[Any, int, tf.Tensor]:
        """For the first `count` documents: their plan, its rows, and their lengths."""
        if count not in self._plans:
            if not (lengths := self._lengths[:count]).any():
                raise DataError(f"No record of {self._documents!r} has a token under {self._form.key!r}.")
            plan = (Joined if self._packing.join else BestFit).of(lengths, self._packing.length)
            self._plans[count] = as_tensors(plan), plan.num_rows, as_tensors(lengths)
        return self._plans[count]

    def _open(self, run: Run) -> PackedReader:
        records, packing = self._documents._records_for(run), self._packing
        reader = reader_for_any_order(records, dataclasses.replace(run, batch_size=1), "Pack", self._may_load)
        reader.run = dataclasses.replace(run, caches=reader.run.caches)
        order = PackedOrder.of(*self._plan(len(records)), packing.length, run.seed)
        facts: dict[str, Any] = {
            DOCUMENTS: len(records),
            ROW_LENGTH: packing.length,
            "packing": "joined" if packing.join else "best fit",
        }
        if self._carry != NO_CARRY:
            facts[CARRY] = list(self._carry)
        return PackedReader(reader, order, self._form, self._carry, facts)

    @functools.cached_property
    def _first_row(self) -> list[bytes]:
        return self._open_briefly(Run(batch_size=1)).first_rows(1).records.numpy().tolist()  # type: ignore[attr-defined]

    def _sample(self) -> Sequence[bytes]:
        return self._first_row

    def _earlier(
        self, inventory: Mapping[str, Any] | None, facts: Mapping[str, Any]
    ) -> tuple["Packed", Renumbering] | None:
        count, length = facts.get(DOCUMENTS, 0), facts.get(ROW_LENGTH, 0)
        if not 0 < length <= self._width or (count, length) == (len(self._documents), self._packing.length):
            return None
        found: Any = self._documents, Renumbering.of([range(count)])
        if count != len(self._documents):
            found = self._documents._earlier(inventory, {**facts, "num_examples": count})
        if not found:
            return None
        carry = Carry(*facts.get(CARRY, ()))
        earlier = Packed(found[0], self._packing._replace(length=length, cut=True), carry, self._width)
        earlier._may_load = False  # It is read in the same way as the source that it is part of.
        return earlier, found[1]

    def __len__(self) -> int:
        return len(self._documents)

    def __repr__(self) -> str:
        return f"{self._documents!r} in rows of {self._packing.length:,}"


def _form_of(sample: Sequence[bytes], given: str | None, width: int) -> RowForm:
    found = [each for each in map(features_of, sample) if each]
    kinds = {name: feature.WhichOneof("kind") for each in found for name, feature in each.items()}
    lists = {
        name.partition(":")[0]
        for name, kind in kinds.items()
        if kind == "int64_list" or keys.raw_type_in(name)
    }
    key = next((name for name in ([given] if given else keys.LANGUAGE_MODEL_KEYS) if name in lists), None)
    if key is None:
        raise ValueError(
            f"Pack needs token ids under {given or ' or '.join(keys.LANGUAGE_MODEL_KEYS)}, and the records "
            f"have {', '.join(sorted(kinds)) or 'no feature'}. Convert the text, or set the parser's "
            f"text_key."
        )
    if not given and (keys.SPANS in lists or lists >= set(keys.SEQUENCE_KEYS)):
        raise ValueError(
            "Pack takes single texts, and these are pairs or have labels. Convert pairs with --pack."
        )
    if lists & {key + keys.SEGMENTATION, key + keys.LENGTHS}:
        raise ValueError(
            "The records are packed already. Leave batching out, or convert without --pack and --join."
        )
    others = {name.partition(":")[0]: tf.as_dtype(raw) for name in kinds if (raw := keys.raw_type_in(name))}
    counts = [_count_in(each, key) for each in found]
    for name, kind in kinds.items():
        own = [
            (len(getattr(each[name], kind).value), n)
            for each, n in zip(found, counts, strict=True)
            if name in each and kind in _RAW_TYPES
        ]
        # A single number, such as a score, is as long as a document of one token.
        if own and all(a == b for a, b in own) and max(own)[0] > 1 and name not in keys.STAMP_KEYS:
            others.setdefault(name, _RAW_TYPES[kind])
    others.pop(key, None)
    stamp = keys.stamp_of(lambda name: [list(each[name].int64_list.value) for each in found if name in each])
    constants = stamp._replace(packed=True).features() if stamp else {}
    return RowForm(key, dict(sorted(others.items())), record_of(constants | {keys.ROW_LENGTH: width}))


def _count_in(features: Mapping[str, Any], key: str) -> int:
    for dtype in token_lists.ID_TYPES:
        if (name := token_lists.raw_key(key, dtype)) in features:
            return sum(map(len, features[name].bytes_list.value)) // dtype.size
    return len(features[key].int64_list.value) if key in features else 0


def token_counts(records: Records, key: str) -> np.ndarray:
    """How many ids each record has under `key`. For a large source they are stored with the index."""
    features = token_lists.features_of(key, token_lists.ID_TYPES)
    features[keys.STAMP_KEY] = tf.io.FixedLenFeature([3], tf.int64, [0, -1, 0])

    def read() -> Feature:
        counts, tokenizers = [], set()
        for first, chunk in with_progress("Counting tokens", len(records), read_in_bulk(records)):
            try:
                parsed = tf.io.parse_example(tf.constant(chunk), features)
            except (tf.errors.InvalidArgumentError, UnicodeDecodeError):
                raise DataError(
                    f"One of {len(chunk):,} records from {records.name_of(first)} on has no token ids "
                    f"under {key!r}. `official-inputs check` lists all such."
                ) from None
            counts.append(tf.add_n(token_lists.lengths_of(parsed, key, token_lists.ID_TYPES)).numpy())
            tokenizers.update(np.unique(parsed[keys.STAMP_KEY][:, 1]).tolist())
        if len(tokenizers - {-1}) > 1:
            raise DataError("The records were converted with different tokenizers. Convert all files alike.")
        return Feature(np.concatenate(counts).astype(np.int32), np.ones(len(records), np.int8))

    with tf.init_scope():
        return kept_with_index(records, f"\0tokens of {key}", read).values
