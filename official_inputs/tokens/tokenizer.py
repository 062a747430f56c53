"""What the converters and the parsers need of a tokenizer, from `sentencepiece` or from `tokenizers`."""

import abc
import functools
import json
import re
import zlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from official_inputs import limits
from official_inputs.errors import DataError, guess
from official_inputs.files.suffixes import Suffix
from official_inputs.packages import MissingPackage, needed_by
from official_inputs.problems import Refusal, option
from official_inputs.tokens.templates import (
    BARE_PAIR,
    BARE_TEXT,
    FIRST,
    SECOND,
    Ids,
    Template,
    bert_templates,
)

if TYPE_CHECKING:
    import tensorflow as tf

# A token that we add, and that no text holds. It stands for a text, or between two.
_MARK = "\0\1official_inputs\1\0"
_TEXTS_JOINED = 256
_LONG_TEXT, _PART = 2**20, 2**10
_BETWEEN_WORDS = re.compile(r"(?<=\w) (?=\w)")
# They differ in what a tokenizer may treat specially at a text's ends.
_PROBES = ["One", " two ", "", "'s 3", "\n\nfour\n", "\u0301é  ", "猫", " ", ".five.", "six"]
_PAD_TOKEN = re.compile(r"[\[<|]+(pad|padding)[\]>|]+", re.IGNORECASE)


class Tokenizer(abc.ABC):
    """`tokenizer_files.read_tokenizer` gives one.

    Attributes:
        content: The bytes of a file from which it can be read again.
        suffix: What follows the records' prefix in that file's name.
        checksum: Tells its vocabulary from others.
        size: One more than its highest id.
        template: The special tokens around a text.
        classifier_templates: Those around the one text of a classifier, and around its two.
        remarks: What was assumed about its file.
        pads_with_unknown: Whether `pad_id` is also the id of the characters that it doesn't know.
    """

    content: bytes
    suffix: str
    checksum: int
    size: int
    template: Template
    classifier_templates: tuple[Template, Template]
    remarks: Sequence[str] = ()
    pads_with_unknown: bool = False
    _pad_id: int | None

    @abc.abstractmethod
    def bare_ids(self, texts: list[str]) -> Ids:
        """The texts' ids without any template. Other threads run meanwhile."""

    @abc.abstractmethod
    def decode(self, ids: Iterable[int], *, with_special: bool = False) -> str:
        """The text. Only a Hugging Face tokenizer spells its special tokens, if it is asked to."""

    @abc.abstractmethod
    def id_of(self, token: str) -> int | None: ...

    @abc.abstractmethod
    def token_of(self, token_id: int) -> str: ...

    @abc.abstractmethod
    def special_tokens(self) -> list[str]: ...

    @property
    def end_id(self) -> int | None:
        return self.template.end_id

    @property
    def pad_id(self) -> int | None:
        """Its padding token, or else its end token, as is the custom with GPT-2."""
        return self.end_id if self._pad_id is None else self._pad_id

    def encode(self, texts: Iterable[str]) -> list[list[int]]:
        """Each text's ids, as the converter stores them."""
        return self.template.around(self.bare_ids(list(texts))).tolist()

    def end_with(self, token: str) -> None:
        """Makes `token` follow each text."""
        if (end_id := self.id_of(token)) is None:
            known = self.special_tokens()
            listed = f"Its special tokens begin with {', '.join(known[:8])}" if known else "Check its file."
            cause = f"{option('end_token', token)} is no token of this tokenizer"
            raise Refusal("", cause, guess(token, known) or listed)
        if self.end_id is None:
            self._add_end(end_id)
        elif self.end_id != end_id:
            cause = f"This tokenizer already ends each text with {self.token_of(self.end_id)}"
            raise Refusal("", cause, f"Leave out {option('end_token', token)}.")

    def _add_end(self, end_id: int) -> None:
        one, pair = (
            each if each.end_id is not None else each.ended(end_id) for each in self.classifier_templates
        )
        self.template, self.classifier_templates = self.template.ended(end_id), (one, pair)


class SentencePiece(Tokenizer):
    """It adds its end token to a text, and no start token. Only this kind also runs in a graph."""

    suffix = Suffix.SENTENCE_PIECE

    def __init__(self, model: bytes) -> None:
        with needed_by("A SentencePiece model"):
            import sentencepiece

        self.content, self.checksum = model, zlib.crc32(model)
        self._processor = processor = sentencepiece.SentencePieceProcessor()
        processor.LoadFromSerializedProto(model)
        self.size, self._zero_is_text = len(processor), not (processor.IsUnknown(0) or processor.IsControl(0))
        # Most models have no padding token, and their users pad with the unknown one.
        self._pad_id = processor.pad_id() if processor.pad_id() >= 0 else None if self._zero_is_text else 0
        self.pads_with_unknown = self._pad_id == processor.unk_id()
        self.template, self.classifier_templates = BARE_TEXT, (BARE_TEXT, BARE_PAIR)
        cls, sep = self.id_of("[CLS]"), self.id_of("[SEP]")
        if cls is not None and sep is not None:  # As ALBERT's and DeBERTa's have.
            self.classifier_templates = bert_templates(cls, sep)
        if processor.eos_id() >= 0:
            self._add_end(processor.eos_id())

    def pad_with_zero(self, path: str) -> None:
        """For Model Garden's `sentencepiece_model_path`, with which id 0 is padding."""
        advice = "Give it as the option tokenizer instead."
        if not self.end_id:
            raise DataError(f"{path} has no end token, or it is id 0, which is padding here. {advice}")
        if self._zero_is_text:
            raise DataError(f"In {path}, id 0 is a piece of text, but here it is padding. {advice}")
        self._pad_id, self.pads_with_unknown = 0, self._processor.IsUnknown(0)

    def bare_ids(self, texts: list[str]) -> Ids:
        if max(map(len, texts), default=0) > _LONG_TEXT and self._goes_word_by_word:
            rows = list(map(self._in_parts, texts))
            return Ids(np.concatenate(rows), np.array(list(map(len, rows))))
        rows = self._processor.Encode(texts)
        return Ids.of(rows, rows)

    def _in_parts(self, text: str) -> np.ndarray:
        """The library takes some 30 bytes of memory for each character that it is given at once."""
        parts, start = [], 0
        while start < len(text):
            space = _BETWEEN_WORDS.search(text, start + _PART)
            stop = space.start() if space else len(text)
            parts.append(np.array(self._processor.Encode(text[start:stop]), np.int64))
            start = stop + 1
        return np.concatenate(parts or [np.zeros(0, np.int64)])

    @functools.cached_property
    def _goes_word_by_word(self) -> bool:
        """Whether no piece spans a space, and a text's start counts as one."""
        whole, first, second = self._processor.Encode(["a b", "a", "b"])
        return whole == first + second and not any(
            "▁" in self.token_of(n).lstrip("▁") for n in range(self.size)
        )

    def decode(self, ids: Iterable[int], *, with_special: bool = False) -> str:
        return self._processor.Decode(list(map(int, ids)))

    def id_of(self, token: str) -> int | None:
        found = self._processor.PieceToId(token)
        return found if self.token_of(found) == token else None

    def token_of(self, token_id: int) -> str:
        return self._processor.IdToPiece(token_id)

    def special_tokens(self) -> list[str]:
        return [self.token_of(each) for each in range(self.size) if self._processor.IsControl(each)]

    def in_graph(self, texts: "tf.Tensor") -> "tf.RaggedTensor":
        """Each text's ids, and the model's own end token."""
        # Pipelines of token ids have to run where only TensorFlow is installed.
        with needed_by("Tokenizing in the graph"):
            import tensorflow_text

        # Made here, the model is a part of the graph, and is saved and sent along with it.
        has_end = self._processor.eos_id() >= 0
        return tensorflow_text.SentencepieceTokenizer(self.content, add_eos=has_end).tokenize(texts)


class HuggingFace(Tokenizer):
    """A `tokenizer.json`. It neither pads nor truncates, whatever the file says. The parsers do."""

    suffix = Suffix.TOKENIZER

    def __init__(self, content: bytes) -> None:
        with needed_by("A tokenizer.json or vocab.txt"):
            import tokenizers

        if not hasattr(tokenizers.Tokenizer, "compile"):
            raise MissingPackage(
                "A tokenizer.json or vocab.txt needs release 1 of tokenizers, and so Python 3.11 or later. "
                "Run `pip install 'tokenizers~=1.0'`."
            )
        self.content, document = content, json.loads(content)
        editable: Any = tokenizers.Tokenizer.from_str(_without_gaps(document) or content.decode())
        editable.add_tokens([tokenizers.AddedToken(_MARK, normalized=False)])
        editable.padding = editable.truncation = None
        self._library = editable.compile()

        ids = self._library.get_vocab()
        self._mark, self._ids = ids[_MARK], {token: n for token, n in ids.items() if _MARK not in token}
        self.size = max(self._ids.values()) + 1
        # So a vocab.txt and the tokenizer.json of the same model agree.
        self.checksum = zlib.crc32("\n".join(sorted(self._ids, key=self._ids.__getitem__)).encode())
        self._special = [
            each["content"] for each in document.get("added_tokens") or () if each.get("special")
        ]
        self.template = self._template_of(_MARK)
        self.classifier_templates = self.template, self._template_of((_MARK, _MARK))

        roles, padding = document.get("role_to_token") or {}, document.get("padding") or {}
        pads: list[Any] = [
            roles.get("pad_token"),
            padding.get("pad_token"),
            *filter(_PAD_TOKEN.fullmatch, self._special),
        ]
        self._pad_id = next((self._ids[token] for token in pads if token in self._ids), None)
        self.named_end = roles.get("eos_token")
        # Some, such as Llama's, treat the start of the whole input differently.
        self._joins = self._joined(_PROBES).tolist() == self._singly(_PROBES).tolist()

    def __reduce__(self) -> tuple[Any, ...]:
        # The library can't be pickled, and lists its tokens in another order each time.
        state = {name: value for name, value in vars(self).items() if name not in ("_library", "_ids")}
        return HuggingFace, (self.content,), state

    def _template_of(self, marks: str | tuple[str, str]) -> Template:
        (encoding,), places = self._library.encode_batch([marks]), iter((FIRST, SECOND))
        ids = tuple(next(places) if each == self._mark else each for each in encoding.ids)
        return Template(ids, tuple(encoding.type_ids))

    def bare_ids(self, texts: list[str]) -> Ids:
        return self._joined(texts) if self._joins and texts else self._singly(texts)

    def _singly(self, texts: list[str]) -> Ids:
        encodings = self._library.encode_batch(texts, add_special_tokens=False)
        return Ids.of(encodings, (each.ids for each in encodings))

    def _joined(self, texts: list[str]) -> Ids:
        """Tokenizes many texts as one. For sentences, a result for each takes five times as long."""
        joined = [
            _MARK.join([*texts[n : n + _TEXTS_JOINED], ""]) for n in range(0, len(texts), _TEXTS_JOINED)
        ]
        encodings = self._library.encode_batch(joined, add_special_tokens=False)
        values = np.concatenate([np.from_dlpack(each.ids_dlpack) for each in encodings])
        is_mark = values == self._mark
        return Ids(values[~is_mark], np.diff(np.flatnonzero(is_mark), prepend=-1) - 1)

    def decode(self, ids: Iterable[int], *, with_special: bool = False) -> str:
        return self._library.decode(list(map(int, ids)), skip_special_tokens=not with_special)

    def id_of(self, token: str) -> int | None:
        return self._ids.get(token)

    def token_of(self, token_id: int) -> str:
        return self._library.id_to_token(token_id)

    def special_tokens(self) -> list[str]:
        return self._special

    def _add_end(self, end_id: int) -> None:
        """The stored file adds it too, for other splits and for prediction."""
        super()._add_end(end_id)
        document = json.loads(self.content)
        tokens = {each: self.token_of(each) for t in self.classifier_templates for each in t.ids if each >= 0}
        document["post_processor"] = post_processor(
            self.classifier_templates, tokens, document.get("version")
        )
        self.content = json.dumps(document, ensure_ascii=False).encode()


def _without_gaps(document: dict[str, Any]) -> str | None:
    """The file with a token for each unused id, if it has any, as a repeated line of a vocab.txt leaves.

    The library numbers a new token by how many there are, so `_MARK` would get a real word's id.
    """
    if not isinstance(vocabulary := document["model"].get("vocab"), dict):
        return None
    used = {*vocabulary.values(), *(each["id"] for each in document.get("added_tokens") or ())}
    limits.TOKENS.check(max(used), "", "Check its ids.")
    gaps = {f"{_MARK}{n}": n for n in range(max(used)) if n not in used}
    if gaps:
        return json.dumps(document | {"model": document["model"] | {"vocab": vocabulary | gaps}})
    return None


def post_processor(templates: Iterable[Template], tokens: dict[int, str], version: str | None) -> Any:
    """The templates for one text and for a pair, as a `tokenizer.json` of that version has them."""

    def part(token: int, kind: int) -> dict[str, Any]:
        text = {FIRST: "A", SECOND: "B"}.get(token)
        if version == "2.0":
            return ({"seq": text} if text else {"ids": [token]}) | {"type_id": kind}
        return {"Sequence" if text else "SpecialToken": {"id": text or tokens[token], "type_id": kind}}

    single, pair = (list(map(part, *template)) for template in templates)
    described: dict[str, Any] = {"type": "TemplateProcessing", "single": single, "pair": pair}
    if version != "2.0":
        described["special_tokens"] = {
            name: {"id": name, "ids": [token], "tokens": [name]} for token, name in tokens.items()
        }
    return described
