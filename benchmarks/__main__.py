"""Runs the benchmarks, each in a process of its own, and prints the tables of docs/performance.md.

python -m benchmarks --photos=FOLDER --annotations=instances.json --images=FOLDER --input=a.en --target=a.de

One whose data is not given is left out. The modules that are not named here are longer trials of things that
the tests also check. They run alone.
"""

import subprocess
import time

from absl import app, flags

from benchmarks.processes import run_forked

DATA = {
    "photos": "A folder of JPEG files, with ImageNet's classes in their paths.",
    "annotations": "A COCO JSON file.",
    "images": "The folder of its images.",
    "input": "A text file.",
    "target": "Its translation.",
    "documents": "JSON Lines files with documents under `text`, with commas between them.",
    "tokenizer": "A tokenizer.json that has <|endoftext|>.",
    "fashion": "The folder of Fashion-MNIST's four .gz files.",
    "loader_python": "The Python of an environment with JAX, PyTorch, torchvision and Grain.",
    "peers_python": "That of one with FFCV, DALI and Grain. Without it, they are left out.",
}
# A module with its fixed arguments, and the flags that it needs.
NEEDS = {
    "classification --turns=3": ["photos", "peers_python"],
    "decoded --turns=3": ["photos", "peers_python"],
    "training": ["photos"],
    "prepared_accuracy": ["photos"],
    "detection --turns=3 --seconds=1": ["annotations", "images"],
    "segmentation --turns=3": ["annotations", "images"],
    "tables --turns=3": [],
    "text": ["input", "target"],
    "buckets": ["input", "target"],
    "packing": ["documents", "tokenizer", "loader_python"],
    "changes --turns=3 --seeds=1": ["photos", "fashion"],
    "own_data --turns=3 --seconds=1": ["photos", "loader_python"],
    "loader --turns=5 --seconds=1.5": ["photos", "loader_python"],
    "sources": [],
    "image_folders --turns=3": ["photos"],
    "splits": [],
    "service scaling overhead": ["photos"],
    "converters --counts=3000,30000": [],
    "converters --formats=parquet,parquet_images,jsonl,write": [],
    "image_converters": [],
    "text_converter --copies=3 --tokenizers=openai-community/gpt2": ["input", "target"],
    "cluster --parts=100": [],
    "predicting --counts=5000 --rounds=2": ["photos"],
    "correctness": [],
    "shuffling": [],
    "scale": [],
    "object_storage --files=6 --mebibytes=128": [],
}
for flag, meaning in DATA.items():
    flags.DEFINE_string(flag, None, meaning)


def run(command: str, given: dict[str, str]) -> int | None:
    name, *arguments = command.split()
    arguments += [f"--{need}={value}" for need, value in given.items() if need != "loader_python"]
    if python := given.get("loader_python"):
        return subprocess.call([python, "-m", f"benchmarks.{name}", *arguments])
    return run_forked(f"benchmarks.{name}", arguments)


def main(_: list[str]) -> int:
    status, began = 0, time.perf_counter()
    for command, needs in NEEDS.items():
        print(f"\n## {command}\n", flush=True)
        given = {need: flags.FLAGS[need].value for need in needs}
        if not given.get("peers_python"):
            given.pop("peers_python", None)
        if all(given.values()):
            start = time.perf_counter()
            failed = run(command, given) != 0
            status |= failed
            ending = "failed after" if failed else "took"
            print(f"\nThat {ending} {time.perf_counter() - start:.0f} s.", flush=True)
        else:
            print(f"Left out. It needs --{' and --'.join(needs)}.")
    print(f"\nThe whole run took {(time.perf_counter() - began) / 60:.0f} minutes.")
    return status


if __name__ == "__main__":
    app.run(main)
