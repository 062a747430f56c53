"""BERT's `vocab.txt`, as the `tokenizer.json` that does the same."""

import json
import re

from official_inputs.errors import DataError
from official_inputs.parsers.text.hugging_face import HuggingFace, post_processor
from official_inputs.parsers.text.templates import bert_templates

_NEEDED = ("[UNK]", "[CLS]", "[SEP]")
_BRACKETED = re.compile(r"\[.+\]|<.+>")


def word_piece(path: str, text: str) -> HuggingFace:
    """The file doesn't say whether to lower-case text, so its tokens tell: none then has a capital."""
    ids = {line.rstrip(): number for number, line in enumerate(re.split(r"\r?\n", text.rstrip("\r\n")))}
    if missing := [token for token in _NEEDED if token not in ids]:
        raise DataError(
            f"{path} is no tokenizer.json and no SentencePiece model. Nor is it a WordPiece vocab.txt, with "
            f"a token on each line, since it lacks {missing[0]}. Give the model's tokenizer.json, or its "
            ".model file."
        )
    lowers = all(token == token.lower() or _BRACKETED.fullmatch(token) for token in ids)
    special = {ids[token]: token for token in ("[PAD]", *_NEEDED, "[MASK]") if token in ids}
    as_typed = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    document = {
        "version": "1.0",
        "added_tokens": [
            {"id": n, "content": special[n], "special": True} | as_typed for n in sorted(special)
        ],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": None,
            "lowercase": lowers,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": post_processor(bert_templates(ids["[CLS]"], ids["[SEP]"]), special, "1.0"),
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": ids,
        },
    }
    tokenizer = HuggingFace(json.dumps(document, ensure_ascii=False).encode())
    if lowers:
        tokenizer.remarks = [f"{path} has no capitals, so text is lower-cased and loses its accents."]
    return tokenizer
