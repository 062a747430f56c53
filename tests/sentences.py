"""A made-up pair of languages, and a SentencePiece model for it."""

import functools
import io
import random

import sentencepiece

from tests.cli.support import run_here

ENGLISH = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "twelve")
GERMAN = ("eins", "zwei", "drei", "vier", "fünf", "sechs", "sieben", "acht", "neun", "zwölf")


def pairs(count, seed=0, longest=12):
    draw = random.Random(seed)
    numbers = (draw.choices(range(10), k=draw.randint(1, longest)) for _ in range(count))
    return [tuple(" ".join(words[n] for n in each) for words in (ENGLISH, GERMAN)) for each in numbers]


@functools.cache
def model_bytes(**changes):
    model, ids = io.BytesIO(), {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1} | changes
    sentences = (line for pair in pairs(100) for line in pair)
    sentencepiece.SentencePieceTrainer.Train(
        sentence_iterator=sentences,
        model_writer=model,
        vocab_size=60,
        hard_vocab_limit=False,
        minloglevel=2,
        **ids,
    )
    return model.getvalue()


def write_model(folder, name="given.model", **changes):
    (folder / name).write_bytes(model_bytes(**changes))
    return str(folder / name)


def ids_of(text):
    return sentencepiece.SentencePieceProcessor(model_proto=model_bytes()).Encode(text, add_eos=True)


def as_file(lines):
    return "".join(line + "\n" for line in lines).encode()


def convert(capsys, folder, contents, *flags, name="train", trains=False):
    """Runs `convert text` on one or two files with these bytes."""
    for flag, content in zip(("input", "target"), contents, strict=False):
        (folder / f"{flag}.txt").write_bytes(content)
        flags += (f"--{flag}={folder}/{flag}.txt",)
    if not trains:
        flags += (f"--tokenizer={write_model(folder)}",)
    return run_here(capsys, "convert", "text", f"--output={folder}/{name}", *flags)


def convert_pairs(capsys, folder, examples, *flags, name="train", **options):
    contents = [as_file(side) for side in zip(*examples, strict=True)]
    status, _, errors = convert(capsys, folder, contents, *flags, name=name, **options)
    assert status == 0, errors
    return f"{folder}/{name}-*"
