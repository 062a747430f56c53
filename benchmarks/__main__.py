"""Runs every benchmark, each in a process of its own, and prints the tables of docs/performance.md.

python -m benchmarks --photos=FOLDER --annotations=instances.json --images=FOLDER --input=a.en --target=a.de

One whose data is not given is left out.
"""

import time

from absl import app, flags

from benchmarks.processes import run_forked

DATA = {
    "photos": "A folder of JPEG files.",
    "annotations": "A COCO JSON file.",
    "images": "The folder of its images.",
    "input": "A text file.",
    "target": "Its translation.",
}
NEEDS = {
    "classification": ["photos"],
    "detection": ["annotations", "images"],
    "segmentation": ["annotations", "images"],
    "segmentation_accuracy": [],
    "tables": [],
    "text": ["input", "target"],
    "buckets": ["input", "target"],
    "training": ["photos"],
    "sources": [],
    "correctness": [],
    "failures": ["photos"],
    "threads": ["photos"],
    "shuffling": [],
    "scale": [],
    "memory": [],
    "object_storage": [],
    "converters": [],
    "image_converters": [],
    "text_converter": ["input", "target"],
    "image_folders": ["photos"],
    "splits": [],
    "predicting": ["photos"],
}
for flag, meaning in DATA.items():
    flags.DEFINE_string(flag, None, meaning)


def main(_: list[str]) -> int:
    status = 0
    for name, needs in NEEDS.items():
        print(f"\n## {name}\n", flush=True)
        given = {need: flags.FLAGS[need].value for need in needs}
        if all(given.values()):
            start = time.perf_counter()
            arguments = [f"--{need}={value}" for need, value in given.items()]
            status |= run_forked(f"benchmarks.{name}", arguments) != 0
            print(f"\nThat took {time.perf_counter() - start:.0f} s.", flush=True)
        else:
            print(f"Left out. It needs --{' and --'.join(needs)}.")
    return status


if __name__ == "__main__":
    app.run(main)
