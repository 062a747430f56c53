"""What the ids in a source's records mean, by their stamp and by a parser's options."""

import dataclasses
import itertools
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.errors import as_int, check_bool
from official_inputs.ops.checks import assert_all
from official_inputs.parsers.sample import SampleKeys
from official_inputs.terminal import quoted
from official_inputs.tokens.text_records import NO_ID, NO_TOKENIZER, USUAL_IDS, stamp_of
from official_inputs.tokens.tokenizer import Tokenizer
from official_inputs.tokens.tokenizer_files import read_tokenizer

RAGGED_IDS = tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int64)
_MOST_IDS = 2**31


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextOptions:
    """The options of all text parsers.

    Args:
        tokenizer: A [tokenizer's file](docs/reference/converters.md#tokenizers). Stored ids need none. With
            one, they are checked against it, and `preview` shows their text. For `translation` and
            `language_model`, a SentencePiece model also tokenizes stored text.
        pad_id: What to pad with. By default the padding that the records name, or else the tokenizer's, or 0.
        max_seq_length: Cuts a longer sequence, which keeps any end token. A pipeline reports its first cut on
            standard error. A longer packed row is an error.
        static_batch: Pads to `max_seq_length`, for TPUs and XLA. Outside training, add `remainder="pad"`.
    """

    tokenizer: Any = None
    pad_id: int | None = None
    max_seq_length: int | None = None
    static_batch: bool = False

    def __post_init__(self) -> None:
        check_path("tokenizer", self.tokenizer)
        check_bool("static_batch", self.static_batch)
        self._check_id("pad_id", -_MOST_IDS)
        if self.max_seq_length is not None:
            object.__setattr__(self, "max_seq_length", as_int("max_seq_length", self.max_seq_length, 2))
        elif self.static_batch:
            raise ValueError("static_batch=True needs max_seq_length, the length that it pads to.")

    def _check_id(self, name: str, least: int) -> None:
        if (value := getattr(self, name)) is not None:
            object.__setattr__(self, name, as_int(name, value, least))
            if value >= _MOST_IDS:
                raise ValueError(f"{name}={value} must fit in int32.")

    def read_tokenizer(self) -> tuple[Tokenizer | None, Any]:
        """The tokenizer that the options name, and its path."""
        return read_tokenizer(self.tokenizer) if self.tokenizer else None, self.tokenizer


def check_path(name: str, value: Any) -> None:
    if not isinstance(value, str | os.PathLike | None):
        raise ValueError(f"{name}={value!r} must be a path.")


class TokenIds:
    """The ids of the records that `keys` samples.

    Attributes:
        pad_id: None if nothing names one, as with `end_id`.
        is_padding_ambiguous: Whether a token of a text may have the padding's id.
        features: What `check_stamp` needs parsed.
    """

    def __init__(
        self, options: TextOptions, keys: SampleKeys, pad_id: int | None, end_id: int | None = None
    ) -> None:
        """`pad_id` and `end_id` are those that the options ask for."""
        (self.tokenizer, path), stamp = options.read_tokenizer(), stamp_of(keys.values)
        if stamp and self.tokenizer and stamp.tokenizer not in (self.tokenizer.checksum, NO_TOKENIZER):
            raise ValueError(
                f"The records hold the ids of another vocabulary than that of {path}. Give the tokenizer "
                f"beside them, or convert the text again with --tokenizer={quoted(str(path))}"
            )
        # Each source of the two ids, from the most binding on.
        known: list[tuple[int | None, int | None]] = [(pad_id, end_id)]
        if stamp:
            pad, end = (
                None if each == NO_ID else each for each in stamp.special_ids or (USUAL_IDS[0], NO_ID)
            )
            known.append((pad, end))
        if self.tokenizer:
            known.append((self.tokenizer.pad_id, self.tokenizer.end_id))
        elif (stamp and not stamp.special_ids) or known == [(None, None)]:
            known.append(USUAL_IDS)
        self.pad_id, self.end_id = (
            next((n for n in ids if n is not None), None) for ids in zip(*known, strict=True)
        )
        unknown_id = self.tokenizer.pad_id if self.tokenizer and self.tokenizer.pads_with_unknown else None
        self.is_padding_ambiguous = self.pad_id in (None, self.end_id, unknown_id)

        self._stamp = stamp.features() if stamp else {}
        # The default lets records from elsewhere be mixed in.
        self.features = {
            key: tf.io.FixedLenFeature([len(values)], tf.int64, values) for key, values in self._stamp.items()
        }

    def check_stamp(self, parsed: Mapping[str, Any]) -> None:
        for key, values in self._stamp.items():
            assert_all(
                parsed[key][:, 1:] == values[1:],  # The version and the padding don't change the stored ids.
                "It was converted with another tokenizer or --end_token than the first records, or only one "
                "of them with --pack or --join. Convert all files alike, or leave some out.",
            )

    def checked(
        self, rows: tf.RaggedTensor, key: str, room: int = 0, *, may_be_empty: bool = False
    ) -> tf.RaggedTensor:
        """Stored ids as int32, in which there has to be `room` to add to them."""
        end = self.tokenizer.size if self.tokenizer else _MOST_IDS - room
        if not may_be_empty:
            assert_all(rows.row_splits[1:] > rows.row_splits[:-1], f"The feature {key} is missing or empty.")
        is_inside = (tf.reduce_min(rows.values) >= 0) & (tf.reduce_max(rows.values) <= end - 1)
        assert_all(is_inside, f"The feature {key} holds an id outside 0 to {end - 1}.")
        return tf.cast(rows, tf.int32)

    def text_of(self, ids: np.ndarray, segments: np.ndarray, counts: np.ndarray | None = None) -> str:
        """The text of a row, with a bar between its `segments`. Segment 0 is padding.

        With `counts`, special tokens show too, and what counts for the loss stands in «guillemets».
        """
        tokenizer = self.tokenizer
        assert tokenizer

        def text(is_own: np.ndarray) -> str:
            if counts is None:
                return tokenizer.decode(ids[is_own])
            runs = itertools.groupby(
                zip(ids[is_own], counts[is_own], strict=True), lambda pair: bool(pair[1])
            )
            parts = (
                (is_marked, tokenizer.decode((n for n, _ in run), with_special=True))
                for is_marked, run in runs
            )
            return "".join(f"«{part}»" if is_marked else part for is_marked, part in parts)

        return " | ".join(text((segments == each) & (ids >= 0)) for each in np.unique(segments[segments > 0]))
