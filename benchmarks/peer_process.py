"""Times `benchmarks.other_loaders` in a process of their environment, which idles between its turns."""

import contextlib
import functools
import itertools
import json
import pathlib
import subprocess
import tempfile
from collections.abc import Iterator, Sequence

from absl import flags

from benchmarks import timing

PYTHON = flags.DEFINE_string("peers_python", None, "The Python of an environment with FFCV, DALI and Grain.")


def write_files(photos: list[bytes], folder: str, count: int) -> str:
    """Writes `count` JPEG files into `folder`. The photos are repeated as `write_records` does it."""
    pathlib.Path(folder).mkdir(parents=True)
    for number, photo in zip(range(count), itertools.cycle(photos)):
        pathlib.Path(folder, f"{number}.jpg").write_bytes(photo)
    return folder


@contextlib.contextmanager
def loaders(
    names: Sequence[str], photos: list[bytes], count: int, size: int, batch: int
) -> Iterator[dict[str, timing.Elsewhere]]:
    """Yields the loaders of these names on `count` of `photos`, or none without `--peers_python`."""
    if not PYTHON.value:
        print(f"Left out, for lack of --peers_python: {', '.join(names)}.\n")
        yield {}
        return
    with tempfile.TemporaryDirectory() as folder:
        files = write_files(photos, f"{folder}/photos", count)
        command = [PYTHON.value, "-m", "benchmarks.other_loaders", files, str(size), str(batch)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

            def timed(name: str, seconds: float) -> tuple[float, float]:
                print(json.dumps([name, seconds]), file=process.stdin, flush=True)
                if not (answer := process.stdout.readline()):
                    raise RuntimeError(f"{name} failed in {PYTHON.value}. Its own error is above.")
                return tuple(json.loads(answer))

            for name in names:  # This converts and compiles, which no turn should wait for.
                timed(name, 0)
            yield {name: timing.Elsewhere(functools.partial(timed, name)) for name in names}
