"""A `tokenizer.json`, run by Hugging Face's `tokenizers`. Its release 1.0 has other calls than 0.20."""

import json
import re
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from official_inputs.packages import needed_by
from official_inputs.parsers.text.templates import FIRST, SECOND, Ids, Template
from official_inputs.parsers.text.text_records import JSON_SUFFIX
from official_inputs.parsers.text.tokenizer import Tokenizer

# A token that we add, and that no text holds. It stands for a text, or between two.
_MARK = "\0\1official_inputs\1\0"
_TEXTS_JOINED = 256
# They differ in what a tokenizer may treat specially at a text's ends.
_PROBES = ["One", " two ", "", "'s 3", "\n\nfour\n", "\u0301é  ", "猫", " ", ".five.", "six"]
_PAD_TOKEN = re.compile(r"[\[<|]+(pad|padding)[\]>|]+", re.IGNORECASE)


class HuggingFace(Tokenizer):
    """It neither pads nor truncates, whatever the file says. The parsers do."""

    suffix = JSON_SUFFIX

    def __init__(self, content: bytes) -> None:
        with needed_by("A tokenizer.json or vocab.txt"):
            import tokenizers

        self.content, document = content, json.loads(content)
        editable: Any = tokenizers.Tokenizer.from_str(content.decode())
        editable.add_tokens([tokenizers.AddedToken(_MARK, normalized=False)])
        if is_recent := hasattr(editable, "compile"):
            editable.padding = editable.truncation = None
        else:
            editable.no_padding()
            editable.no_truncation()
        self._library = library = editable.compile() if is_recent else editable
        self._encode_batch = library.encode_batch if is_recent else library.encode_batch_fast

        self._ids = library.get_vocab()
        self._mark = self._ids.pop(_MARK)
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
        self._joins = is_recent and self._joined(_PROBES).tolist() == self._singly(_PROBES).tolist()

    def _template_of(self, marks: str | tuple[str, str]) -> Template:
        (encoding,), places = self._library.encode_batch([marks]), iter((FIRST, SECOND))
        ids = tuple(next(places) if each == self._mark else each for each in encoding.ids)
        return Template(ids, tuple(encoding.type_ids))

    def bare_ids(self, texts: list[str]) -> Ids:
        return self._joined(texts) if self._joins and texts else self._singly(texts)

    def _singly(self, texts: list[str]) -> Ids:
        encodings = self._encode_batch(texts, add_special_tokens=False)
        return Ids.of(encodings, (each.ids for each in encodings))

    def _joined(self, texts: list[str]) -> Ids:
        """Tokenizes many texts as one. An object for each would cost more than GPT-2's tokenizing does."""
        joined = [
            _MARK.join([*texts[n : n + _TEXTS_JOINED], ""]) for n in range(0, len(texts), _TEXTS_JOINED)
        ]
        encodings = self._encode_batch(joined, add_special_tokens=False)
        values = np.concatenate([np.from_dlpack(each.ids_dlpack) for each in encodings])
        is_mark = values == self._mark
        return Ids(values[~is_mark], np.diff(np.flatnonzero(is_mark), prepend=-1) - 1)

    def decode(self, ids: Iterable[int]) -> str:
        return self._library.decode(list(map(int, ids)))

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
