"""Small tokenizers in the manner of GPT-2's, Llama's and BERT's, and the library's own view of them."""

import json
import string

import tokenizers

from tests.sentences import ENGLISH, GERMAN

END = "<|endoftext|>"
WORD_PIECES = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "!",
    ".",
    *ENGLISH,
    *GERMAN,
    "zwolf",
    "##s",
    "a",
    "good",
    "bad",
]


def _special(token, number):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": number, "content": token, "special": True} | flags


def _bpe(letters, merges, specials, **parts):
    tokens = [*letters, *(merge.replace(" ", "") for merge in merges), *specials]
    return {
        "version": "1.0",
        "added_tokens": [_special(token, tokens.index(token)) for token in specials],
        "model": {"type": "BPE", "vocab": {token: n for n, token in enumerate(tokens)}, "merges": merges},
    } | parts


def like_gpt2():
    """Id 0 is "!", and it has no padding token and adds no end token."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 324)]
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    merges = ["o n", "on e", "Ġ t", "Ġt w", "Ġtw o", "Ċ Ċ"]
    return _bpe(map(chr, visible), merges, [END], pre_tokenizer=level, decoder=level)


def like_llama():
    """It marks only the input's first word, starts with <s>, and drops characters that it doesn't know."""
    space = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    document = _bpe("▁" + string.ascii_letters, ["▁ o", "n e"], ["<s>", "</s>", "<pad>"], pre_tokenizer=space)
    start, a, b = (
        {kind: {"id": name, "type_id": 0}}
        for kind, name in (("SpecialToken", "<s>"), ("Sequence", "A"), ("Sequence", "B"))
    )
    document["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [start, a],
        "pair": [start, a, start, b],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [55], "tokens": ["<s>"]}},
    }
    return document


def like_bert(max_length=None):
    """What `WORD_PIECES` stands for as a vocab.txt."""
    cut = {"max_length": max_length, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    options = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True}
    return {
        "version": "1.0",
        "truncation": cut if max_length else None,
        "added_tokens": [_special(token, n) for n, token in enumerate(WORD_PIECES[:4])],
        "normalizer": {"type": "BertNormalizer"} | options,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
        "model": {
            "type": "WordPiece",
            "vocab": {token: n for n, token in enumerate(WORD_PIECES)},
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
    }


def write_tokenizer(folder, document, name="tokenizer.json"):
    (folder / name).write_text(json.dumps(document))
    return str(folder / name)


def write_vocab(folder, tokens=WORD_PIECES):
    (folder / "vocab.txt").write_bytes("".join(token + "\n" for token in tokens).encode())
    return str(folder / "vocab.txt")


def encodings(document, inputs):
    library = tokenizers.Tokenizer.from_str(json.dumps(document))
    return library.compile().encode_batch(inputs)


def library_ids(document, inputs):
    return [each.ids for each in encodings(document, inputs)]
