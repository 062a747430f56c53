"""This process's place in a job, from the variables that its launcher set."""

import dataclasses
import json
import os
from typing import TYPE_CHECKING

from official_inputs.errors import check_choice

if TYPE_CHECKING:
    import tensorflow as tf

__all__ = ["input_context", "is_primary"]


@dataclasses.dataclass(frozen=True)
class Place:
    """`local_rank` is None where the launcher doesn't say. A `bystander` serves a job without training."""

    launcher: str
    rank: int = 0
    size: int = 1
    local_rank: int | None = 0
    local_variable: str = ""
    bystander: bool = False


@dataclasses.dataclass(frozen=True)
class _Variables:
    launcher: str
    rank: str
    size: str
    local_ranks: tuple[str, ...]

    def read(self) -> Place | None:
        rank, size = _number(self.rank), _number(self.size)
        if rank is None and size is None:
            return None
        if rank is None or size is None:
            present, absent = (self.size, self.rank) if rank is None else (self.rank, self.size)
            raise ValueError(
                f"{present} is set, but {absent} is not. {self.launcher} sets both: set both or neither."
            )
        if size == 1 and rank == 0:
            return Place(self.launcher)
        local = next((name for name in self.local_ranks if os.environ.get(name)), self.local_ranks[0])
        # MindSpore's local rank is a device's number, which a job on part of a machine may exceed.
        for name in {self.rank, local} - {"DEVICE_ID"}:
            if (_number(name) or 0) >= size:
                raise ValueError(
                    f"{name}={_number(name)} is not below {self.size}={size}. Ranks count from 0."
                )
        return Place(self.launcher, rank, size, _number(local), local)


def _number(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if text and not text.isdecimal():
        raise ValueError(f"{name}={text!r} must be a whole number of at least 0. Correct it, or unset it.")
    return int(text) if text else None


def _tf_config() -> Place | None:
    text = os.environ.get("TF_CONFIG", "").strip()
    try:
        config = json.loads(text or "{}")
        if not config.get("cluster"):
            return None
        # As in TensorFlow, the chief comes first. A job is a list of addresses, or a dict by index.
        tasks = [
            ((job, int(index)), address.rpartition(":")[0])
            for job in ("chief", "master", "worker")
            for addresses in [config["cluster"].get(job, [])]
            for index, address in (addresses.items() if isinstance(addresses, dict) else enumerate(addresses))
        ]
        task = config["task"]["type"], int(config["task"].get("index", 0))
    except (ValueError, KeyError, TypeError, AttributeError):
        example = (
            '{"cluster": {"worker": ["host1:2222", "host2:2222"]}, "task": {"type": "worker", "index": 0}}'
        )
        raise ValueError(
            f"TF_CONFIG={text!r} must be JSON with a cluster and a task, such as {example}"
        ) from None
    if task[0] in ("evaluator", "ps"):
        return Place("TF_CONFIG", bystander=True)
    machines = dict(tasks)
    if task not in machines:
        raise ValueError(
            f"TF_CONFIG's task is {task[0]} {task[1]}, which its cluster doesn't list. Correct one of them."
        )
    rank = list(machines).index(task)
    return Place("TF_CONFIG", rank, len(machines), list(machines.values())[:rank].count(machines[task]))


def _slurm() -> Place | None:
    # A batch script has SLURM_PROCID=0 and no step. It is one process, however many tasks the job has.
    if _number("SLURM_PROCID") == 0 and _number("SLURM_STEP_NUM_TASKS") is None:
        return None
    return _Variables("Slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ("SLURM_LOCALID",)).read()


# The first that is set counts. Horovod runs inside MPI, and any of them may run inside Slurm.
_LAUNCHERS = (
    _Variables("Horovod", "HOROVOD_RANK", "HOROVOD_SIZE", ("HOROVOD_LOCAL_RANK",)).read,
    _Variables(
        "Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", ("OMPI_COMM_WORLD_LOCAL_RANK",)
    ).read,
    _Variables("PMI", "PMI_RANK", "PMI_SIZE", ("MPI_LOCALRANKID", "SLURM_LOCALID")).read,
    _Variables("torchrun", "RANK", "WORLD_SIZE", ("LOCAL_RANK",)).read,
    _Variables("MindSpore", "RANK_ID", "RANK_SIZE", ("DEVICE_ID",)).read,
    _tf_config,
    _slurm,
)


def current_place() -> Place:
    return next(filter(None, (read() for read in _LAUNCHERS)), Place("no launcher"))


def input_context() -> "tf.distribute.InputContext":
    """One input pipeline and one replica for each process of the job. With no launcher, there is one.

    Raises:
        ValueError: The launcher's variables are half set, or impossible.
    """
    import tensorflow as tf

    place = current_place()
    return tf.distribute.InputContext(place.size, place.rank, place.size)


def is_primary(scope: str = "global") -> bool:
    """Whether this is the first process of the job, or with `scope="local"`, of its machine."""
    check_choice("scope", scope, ["global", "local"])
    place = current_place()
    if scope == "local" and place.local_rank is None:
        raise ValueError(
            f"{place.launcher}'s variables give no local rank, so scope='local' can't be answered. "
            f"Set {place.local_variable}, or use scope='global'."
        )
    return not place.bystander and (place.rank if scope == "global" else place.local_rank) == 0
