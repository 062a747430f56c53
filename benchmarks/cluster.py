"""How `convert --cluster` scales, and what each part costs the command that drives it.

python -m benchmarks.cluster
"""

import pathlib
import subprocess
import sys
import time

import distributed
from absl import app, flags

from benchmarks import timing
from benchmarks.dask_cluster import running_cluster
from official_inputs.files.spreading import on_cluster, spread

WORKERS = flags.DEFINE_integer("workers", 16, "The worker processes whose parts only wait.")
SECONDS = flags.DEFINE_float("seconds", 1, "How long each such part waits.")
PARTS = flags.DEFINE_integer(
    "parts", 200, "The files of the smaller conversion. The larger has ten times as many."
)
# It measures itself, since `getrusage` would report the peak memory of the process that has forked it.
_DRIVER = """
import sys, time
from benchmarks.processes import megabytes
from official_inputs.cli.main import run
assert run(sys.argv[1:]) == 0
print(time.process_time(), megabytes("VmHWM"))
"""


def rate_of_waiting(address: str, workers: int) -> float:
    with distributed.Client(address) as client:
        client.wait_for_workers(workers)
    with on_cluster(address):
        list(spread(time.sleep, [0.5] * 2 * workers))  # Each worker imports the package.
        began = time.perf_counter()
        count = len(list(spread(time.sleep, [SECONDS.value] * 8 * workers)))
        return count / (time.perf_counter() - began)


def cost_of_driving(address: str, folder: pathlib.Path, parts: int, rows: int) -> tuple[float, float]:
    """The command's processor seconds, and its peak memory in MB."""
    (data := folder / f"{parts}x{rows}").mkdir()
    for part in range(parts):
        (data / f"{part}.jsonl").write_text('{"a": 1, "b": 2.5}\n' * rows)
    flags = [f"--output={data}-out/a", "--part_size=0", f"--cluster={address}"]
    command = [sys.executable, "-c", _DRIVER, "convert", "jsonl", f"--input={data}", *flags]
    seconds, memory = subprocess.check_output(command, text=True).splitlines()[-1].split()
    return float(seconds), float(memory)


def main(_: list[str]) -> None:
    with running_cluster() as cluster, timing.scratch_folder() as scratch:
        cluster.add_worker()
        alone = rate_of_waiting(cluster.address, 1)
        cluster.add_worker()
        jobs = [(PARTS.value, 1000), (PARTS.value, 10_000), (10 * PARTS.value, 1000)]
        costs = [cost_of_driving(cluster.address, pathlib.Path(scratch), *job) for job in jobs]
        rows = [
            [*job, f"{seconds:.1f} s", f"{memory:.0f} MB"]
            for job, (seconds, memory) in zip(jobs, costs, strict=True)
        ]
        timing.print_table(["Parts", "Rows of each", "The command's processor time", "Its peak memory"], rows)
        for _worker in range(WORKERS.value - 2):
            cluster.add_worker()
        print(
            f"\n{WORKERS.value} workers have {rate_of_waiting(cluster.address, WORKERS.value) / alone:.1f} "
            f"times the rate of one."
        )


if __name__ == "__main__":
    app.run(main)
