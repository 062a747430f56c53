"""Packing while reading, beside rows that were packed beforehand, and Grain's packing of the same ids.

python -m benchmarks.packing --documents=a.jsonl,b.jsonl --tokenizer=tokenizer.json [--many=10000000]

Each file has a document a line, under `text`. Grain must be installed.
"""

import pathlib
import statistics
import time

import grain
import numpy as np
import pyarrow as pa
from absl import app, flags
from pyarrow import parquet

import official_inputs as oi
from benchmarks import timing

DOCUMENTS = flags.DEFINE_list("documents", None, "JSON Lines files.", required=True)
TOKENIZER = flags.DEFINE_string("tokenizer", None, "One that has <|endoftext|>.", required=True)
MANY = flags.DEFINE_integer("many", 10**7, "The made-up documents whose start is timed.")
TURNS = flags.DEFINE_integer("turns", 3, "How often each is timed, in turn.")
LENGTH, BATCH = 2048, 8


def input_of(source: object, batching: oi.Pack | None = None, **arguments: object) -> oi.InputFn:
    params = None if batching else {"max_seq_length": LENGTH, "static_batch": True}
    return oi.InputFn(source, "language_model", "train", BATCH, params=params, batching=batching, **arguments)


def converted(ids: list[np.ndarray] | pa.Array, path: str, **options: object) -> oi.Converted:
    parquet.write_table(pa.table({"ids": ids}), path)
    return oi.Converted(path, ids="ids", **options)


def with_grain(ids: list[np.ndarray], packer: type, **options: object) -> object:
    """Its ids lie in memory, which spares it reading and parsing."""
    documents = grain.MapDataset.source([{"inputs": each} for each in ids]).seed(0).shuffle().repeat()
    rows = packer(
        documents.to_iter_dataset(grain.ReadOptions(0, 0)), length_struct={"inputs": LENGTH}, **options
    )
    return rows.batch(BATCH)


def compare(path: str, scratch: str) -> list[list[str]]:
    source = oi.Converted(path, tokenize="text", tokenizer=TOKENIZER.value, end_token="<|endoftext|>")
    read = oi.InputFn(source, "language_model", "eval", 64, params={"with_mask": True})()
    ids = [
        row[mask > 0]
        for x in read.as_numpy_iterator()
        for row, mask in zip(x["inputs"], x["inputs_mask"], strict=True)
    ]
    # Neither Grain's packer nor --pack lets a document go on in another row.
    pieces = [each[start : start + LENGTH] for each in ids for start in range(0, len(each), LENGTH)]
    name, tokens, packers, rows = pathlib.Path(path).stem, sum(map(len, ids)), grain.experimental, []
    for join, before, peer in [
        (
            False,
            converted(pieces, f"{scratch}/{name}.parquet", pack=LENGTH),
            with_grain(pieces, packers.FirstFitPackIterDataset, num_packing_bins=128),
        ),
        (
            True,
            converted(ids, f"{scratch}/{name}-whole.parquet", join=LENGTH),
            with_grain(ids, packers.ConcatThenSplitIterDataset),
        ),
    ]:
        ours = input_of(source, oi.Pack(LENGTH, join=join))
        pipelines = {"ours": ours, "before": input_of(before), "grain": lambda peer=peer: peer}
        rates, _ = timing.rates_in_turns(pipelines, BATCH * LENGTH, turns=TURNS.value, seconds=1.5)
        rows.append(
            [
                f"{name}: {len(ids):,} of {tokens / len(ids):,.0f} tokens",
                "Joined" if join else "Best fit",
                f"{1 - tokens / ours.num_examples / LENGTH:.3%}",
                timing.rate(rates["ours"]),
                *(timing.ratio(rates["ours"], rates[other]) for other in ("before", "grain")),
            ]
        )
    return rows


def starts(scratch: str) -> None:
    lengths = np.random.default_rng(0).lognormal(2.5, 0.8, MANY.value).astype(np.int32) + 1
    edges = np.append(0, np.cumsum(lengths)).astype(np.int32)
    converted(
        pa.ListArray.from_arrays(edges, np.full(edges[-1], 7, np.uint16)), path := f"{scratch}/many.parquet"
    )

    def seconds(step: int) -> float:
        began = time.perf_counter()
        next(iter(input_of(oi.Converted(path, ids="ids"), oi.Pack(LENGTH), start_step=step)()))
        return time.perf_counter() - began

    first, later = seconds(0), np.transpose([[seconds(0), seconds(10**7)] for _ in range(TURNS.value)])
    row = [f"{MANY.value:,}", *(f"{each:.2f} s" for each in (first, *map(statistics.median, later)))]
    timing.print_table(["Documents", "The first start ever", "At step 0", "At step 10,000,000"], [row])


def main(_: list[str]) -> None:
    with timing.scratch_folder() as scratch:
        rows = [row for path in DOCUMENTS.value for row in compare(path, scratch)]
        timing.print_table(
            ["Documents", "Rows", "Padding", "Tokens", "Against packed beforehand", "Against Grain"], rows
        )
        if MANY.value:
            print()
            starts(scratch)


if __name__ == "__main__":
    app.run(main)
