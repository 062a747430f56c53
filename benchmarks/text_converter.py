"""`convert text` beside the batches of the `tokenizers` library, and its memory at ten times the size.

python -m benchmarks.text_converter --input=train.en.gz --target=train.de.gz

It downloads the tokenizers from the Hugging Face Hub, unless they are given as files.
"""

import contextlib
import io
import os
import pathlib
import tempfile
import time
from collections.abc import Callable

import huggingface_hub
import tokenizers
from absl import app, flags

from benchmarks.processes import in_new_process, megabytes
from official_inputs.cli.main import run
from official_inputs.files.text import lines_of

INPUT = flags.DEFINE_string("input", None, "A text file.", required=True)
TARGET = flags.DEFINE_string("target", None, "Another, which follows it.", required=True)
MODELS = ["openai-community/gpt2", "google-bert/bert-base-uncased", "google-t5/t5-small"]
TOKENIZERS = flags.DEFINE_list("tokenizers", MODELS, "Models' names, or tokenizer.json files.")
COPIES = flags.DEFINE_integer("copies", 10, "How often the smaller corpus holds the text.")
ROWS = flags.DEFINE_bool("rows", False, "Also time --join and --pack, at the smaller size.")

BATCH = 8192


def seconds_of(work: Callable[[], object]) -> tuple[float, float]:
    """By the clock, and on the processors."""
    clock, processors = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - clock, time.process_time() - processors


def library(tokenizer: str, path: str, with_ids: bool) -> tuple[float, float]:
    """Its seconds for lines that are in memory, once it is loaded. It reads and writes nothing."""
    loaded, lines = tokenizers.Tokenizer.from_file(tokenizer), list(lines_of(path))
    encode = loaded.compile().encode_batch

    def work() -> None:
        for start in range(0, len(lines), BATCH):
            for encoding in encode(lines[start : start + BATCH])[: BATCH * with_ids]:
                encoding.ids  # noqa: B018

    return seconds_of(work)


def ours(tokenizer: str, path: str, *more: str) -> tuple[float, float, float]:
    """The command's seconds, with loading the tokenizer, reading and writing, and its peak megabytes."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        given = [f"--input={path}", f"--output={folder}/out", f"--tokenizer={tokenizer}", *more]
        seconds = seconds_of(lambda: run(["convert", "text", *given]))
        if not os.listdir(folder):
            raise RuntimeError("Converting failed.")
    return *seconds, megabytes("VmHWM")


def main(_: list[str]) -> None:
    text = "".join(f"{line}\n" for path in (INPUT.value, TARGET.value) for line in lines_of(path))
    count = text.count("\n") * COPIES.value
    print(f"Lines a second, and processor time a line. The sizes are {count:,} and {10 * count:,} lines.\n")
    titles = ["`encode_batch`", "With `.ids`", "`convert text`", "Against each", "Peak memory at both sizes"]
    titles += ["`--join=512`", "`--pack=512`"] * ROWS.value
    print(f"| Tokenizer | {' | '.join(titles)} |\n|{' --- |' * (len(titles) + 1)}")

    def rate(lines: int, seconds: float, processors: float, *_: float) -> str:
        return f"{lines / seconds:,.0f} ({processors / lines * 1e6:.1f} µs)"

    with tempfile.TemporaryDirectory() as folder:
        small, large = f"{folder}/small.txt", f"{folder}/large.txt"
        pathlib.Path(small).write_text(text * COPIES.value, encoding="utf-8")
        pathlib.Path(large).write_text(text * COPIES.value * 10, encoding="utf-8")
        for name in TOKENIZERS.value:
            path = name if os.path.isfile(name) else huggingface_hub.hf_hub_download(name, "tokenizer.json")
            peers = [in_new_process(library, path, small, with_ids) for with_ids in (False, True)]
            smaller, larger = (in_new_process(ours, path, each) for each in (small, large))
            cells = [*(rate(count, *peer) for peer in peers), rate(10 * count, *larger)]
            cells.append(", ".join(f"{10 * peer[0] / larger[0]:.0%}" for peer in peers))
            cells.append(f"{smaller[2]:,.0f} MB, {larger[2]:,.0f} MB")
            for flag in ("--join=512", "--pack=512") * ROWS.value:
                cells.append(rate(count, *in_new_process(ours, path, small, flag, "--end_token=")))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    app.run(main)
