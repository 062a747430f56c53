"""This process's rank in a job, from its framework or from the variables that its launcher set."""

import contextlib
import dataclasses
import functools
import json
import logging
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import psutil

from official_inputs.errors import check_choice

if TYPE_CHECKING:
    import tensorflow as tf

__all__ = ["input_context", "is_primary"]

_LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Ranks:
    """A process's ranks, of which `local_rank` may be unknown. A `bystander` doesn't train."""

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

    def read(self) -> _Ranks | None:
        rank, size = _number(self.rank), _number(self.size)
        if rank is None and size is None:
            return None
        if rank is None or size is None:
            present, absent = (self.size, self.rank) if rank is None else (self.rank, self.size)
            raise ValueError(
                f"{present} is set, but {absent} is not. {self.launcher} sets both: set both or neither."
            )
        if size == 1 and rank == 0:
            return _Ranks(self.launcher)
        local = next((name for name in self.local_ranks if os.environ.get(name)), self.local_ranks[0])
        # MindSpore's local rank is a device's number, which a job on part of a machine may exceed.
        for name in {self.rank, local} - {"DEVICE_ID"}:
            if (_number(name) or 0) >= size:
                raise ValueError(
                    f"{name}={_number(name)} is not below {self.size}={size}. Ranks count from 0."
                )
        return _Ranks(self.launcher, rank, size, _number(local), local)


def _number(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if text and not text.isdecimal():
        raise ValueError(f"{name}={text!r} must be a whole number of at least 0. Correct it, or unset it.")
    return int(text) if text else None


def _tf_config() -> _Ranks | None:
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
        return _Ranks("TF_CONFIG", bystander=True)
    machines = dict(tasks)
    if task not in machines:
        raise ValueError(
            f"TF_CONFIG's task is {task[0]} {task[1]}, which its cluster doesn't list. Correct one of them."
        )
    rank = list(machines).index(task)
    return _Ranks("TF_CONFIG", rank, len(machines), list(machines.values())[:rank].count(machines[task]))


def _slurm() -> _Ranks | None:
    # A batch script has SLURM_PROCID=0 and no step. It is one process, however many tasks the job has.
    if (_number("SLURM_PROCID") == 0 and _number("SLURM_STEP_NUM_TASKS") is None) or _is_in_slurm_shell():
        return None
    return _Variables("Slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ("SLURM_LOCALID",)).read()


def _is_in_slurm_shell() -> bool:
    """Whether this runs in the terminal of `srun --pty`, which has the variables of task 0 of several."""
    if "SLURM_PTY_PORT" not in os.environ or _number("SLURM_PROCID") != 0:
        return False
    # The tasks of an srun from that shell inherit the variable, but have no terminal.
    task = _number("SLURM_TASK_PID")
    return not task or not psutil.pid_exists(task) or psutil.Process(task).terminal() is not None


def _torchrun_or_lightning() -> _Ranks | None:
    """Lightning's own launcher sets torchrun's variables, with NODE_RANK in place of RANK."""
    size, node, local = map(_number, ("WORLD_SIZE", "NODE_RANK", "LOCAL_RANK"))
    if _number("RANK") is not None or size is None or node is None or local is None:
        return _TORCHRUN.read()
    if node and not _number("LOCAL_WORLD_SIZE"):
        raise ValueError(
            f"Lightning's launcher doesn't say which ranks NODE_RANK={node} has. Read the data once the "
            "Trainer has joined its processes, as in train_dataloader(), or set LOCAL_WORLD_SIZE to the "
            "number of processes on each machine."
        )
    rank = node * (_number("LOCAL_WORLD_SIZE") or 0) + local
    if rank >= size:
        raise ValueError(f"NODE_RANK={node} and LOCAL_RANK={local} are beyond WORLD_SIZE={size}.")
    return _Ranks("Lightning", rank, size, local, "LOCAL_RANK")


_HOROVOD = _Variables("Horovod", "HOROVOD_RANK", "HOROVOD_SIZE", ("HOROVOD_LOCAL_RANK",))
_OPEN_MPI = _Variables(
    "Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", ("OMPI_COMM_WORLD_LOCAL_RANK",)
)
_PMI = _Variables("PMI", "PMI_RANK", "PMI_SIZE", ("MPI_LOCALRANKID", "SLURM_LOCALID"))
_TORCHRUN = _Variables("torchrun", "RANK", "WORLD_SIZE", ("LOCAL_RANK",))
_MINDSPORE = _Variables("MindSpore", "RANK_ID", "RANK_SIZE", ("DEVICE_ID",))

# Horovod runs inside MPI.
_MPI_LAUNCHERS = (_HOROVOD.read, _OPEN_MPI.read, _PMI.read)
# These may run inside MPI. But clouds also set their variables for each machine, and run MPI inside that.
_OTHER_LAUNCHERS = (_torchrun_or_lightning, _MINDSPORE.read, _tf_config)


def _first(*launchers: Callable[[], _Ranks | None]) -> _Ranks | None:
    return next(filter(None, (read() for read in launchers)), None)


def _by_launcher() -> _Ranks:
    """What the innermost launcher says. A process inherits the variables of all those around it."""
    # Only torchrun itself sets this, and what it starts is the program.
    if os.environ.get("TORCHELASTIC_RUN_ID") and (process := _TORCHRUN.read()):
        return process
    mpi = _first(*_MPI_LAUNCHERS)
    if mpi is None or (_is_from_srun(mpi) and _is_in_slurm_shell()):
        return _first(*_OTHER_LAUNCHERS, _slurm) or _Ranks("no launcher")
    for read in _OTHER_LAUNCHERS:
        with contextlib.suppress(ValueError):  # A job's script often exports WORLD_SIZE alone.
            # An inner launcher starts several processes for each of the outer's, and srun is never inner.
            other, outer_size = read(), 1 if _is_from_srun(mpi) else mpi.size
            if other and other.size > outer_size:
                return other
    return mpi


def _is_from_srun(mpi: _Ranks) -> bool:
    """Whether these are the variables of `srun --mpi=pmi2`."""
    of_slurm = _number("SLURM_PROCID"), _number("SLURM_STEP_NUM_TASKS")
    return mpi.launcher == _PMI.launcher and (mpi.rank, mpi.size) == of_slurm


def _by_horovod() -> _Ranks | None:
    """What Horovod says after `hvd.init()`. When an elastic job changes, `os.environ` doesn't."""
    for name in ("horovod.tensorflow", "horovod.torch"):  # Its Keras modules import the first.
        hvd = sys.modules.get(name)
        # Started by another's launcher, it takes each process for the only one.
        if hvd and getattr(hvd, "is_initialized", bool)() and (hvd.size() > 1 or _HOROVOD.rank in os.environ):
            return _Ranks(_HOROVOD.launcher, hvd.rank(), hvd.size(), hvd.local_rank())
    return None


def _by_framework() -> _Ranks | None:
    """What JAX or PyTorch says, once the program has joined its processes. It imports and starts neither."""
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch.distributed")
    if jax and getattr(jax.distributed, "is_initialized", bool)():
        return _Ranks("JAX", jax.process_index(), jax.process_count(), None, "LOCAL_RANK")
    if torch and torch.is_available() and torch.is_initialized():
        return _Ranks("torch.distributed", torch.get_rank(), torch.get_world_size(), None, "LOCAL_RANK")
    return None


def _this_process() -> _Ranks:
    joined = _by_framework()
    if joined is None or joined.size == 1:
        return _by_horovod() or _by_launcher()
    with contextlib.suppress(ValueError):  # The framework needs none of its variables.
        launched = _by_horovod() or _by_launcher()
        if (launched.rank, launched.size) == (joined.rank, joined.size):
            return launched  # It knows the local rank too.
    return dataclasses.replace(joined, local_rank=_number("LOCAL_RANK"))


def input_context() -> "tf.distribute.InputContext":
    """One input pipeline and one replica for each process of the job. Call an `InputFn` with it.

    JAX, `torch.distributed` and Horovod are asked first, once they are initialized. Otherwise the launcher's
    variables count. With none, there is one process. A Slurm batch script outside `srun` is one process. So
    is a program in the shell of `srun --pty`, and a `TF_CONFIG` evaluator, which is never primary. A share
    that only the variables tell of is logged.

    | Launcher | Rank | Size | Local rank |
    | --- | --- | --- | --- |
    | Horovod | `HOROVOD_RANK` | `HOROVOD_SIZE` | `HOROVOD_LOCAL_RANK` |
    | Open MPI | `OMPI_COMM_WORLD_RANK` | `OMPI_COMM_WORLD_SIZE` | `OMPI_COMM_WORLD_LOCAL_RANK` |
    | PMI | `PMI_RANK` | `PMI_SIZE` | `MPI_LOCALRANKID` or `SLURM_LOCALID` |
    | torchrun | `RANK` | `WORLD_SIZE` | `LOCAL_RANK` |
    | Lightning | From `NODE_RANK` and `LOCAL_RANK` | `WORLD_SIZE` | `LOCAL_RANK` |
    | MindSpore | `RANK_ID` | `RANK_SIZE` | `DEVICE_ID` |
    | `TF_CONFIG` | The chief, then the workers | Their number | By host name |
    | Slurm | `SLURM_PROCID` | `SLURM_STEP_NUM_TASKS` | `SLURM_LOCALID` |

    A process inherits the variables of every launcher around it, and the innermost counts. Under
    `srun --mpi=pmi2 torchrun`, that is torchrun. The rules, in order:

    1. torchrun wins if it has really started the process, which `TORCHELASTIC_RUN_ID` shows.
    2. Slurm is outside any other launcher, also with the PMI variables that `srun` sets.
    3. Between the first three rows and the next four, the one with more processes wins, since clouds also
       set `RANK` or `TF_CONFIG` for a whole machine and run MPI inside it.
    4. Otherwise the first row that is set counts.

    Raises:
        ValueError: The launcher's variables are half set, or impossible. It names them.
    """
    import tensorflow as tf

    process = _this_process()
    if process.size > 1 and not (_by_framework() or _by_horovod()):
        _log_share(process)
    return tf.distribute.InputContext(process.size, process.rank, process.size)


@functools.cache  # So that it logs once.
def _log_share(process: _Ranks) -> None:
    # At this level Python shows it by default, and a variable that was left over is noticed.
    message = "By the variables of %s, this is rank %d of %d processes, so it reads that share of each step."
    _LOG.warning(message, process.launcher, process.rank, process.size)


def is_primary(scope: str = "global") -> bool:
    """Whether this is the first process, which alone should write checkpoints or logs.

    Args:
        scope: "global" for the first of the job, or "local" for the first of each machine.

    Raises:
        ValueError: `scope` is "local", and the launcher gives no local rank.
    """
    check_choice("scope", scope, ["global", "local"])
    process = _this_process()
    if scope == "local" and process.local_rank is None:
        raise ValueError(
            f"{process.launcher}'s variables give no local rank, so scope='local' can't be answered. "
            f"Set {process.local_variable}, or use scope='global'."
        )
    return not process.bystander and (process.rank if scope == "global" else process.local_rank) == 0


def refuse_unsharded(context: "tf.distribute.InputContext | None") -> None:
    """Raises if one of several processes would train as the only host, as Keras has it do under Horovod."""
    # `ParameterServerStrategy` always asks as the only host, and its workers then share a service's job.
    if getattr(context, "num_input_pipelines", 1) > 1 or under_parameter_server():
        return
    try:
        process = _this_process()
    except ValueError:  # Variables that only look like a launcher's.
        return
    if process.size > 1:
        raise ValueError(
            f"This is one of {process.size} processes ({process.launcher}), but the InputFn was called as "
            "the only pipeline, so each of them would train on the same batches. To share the examples out, "
            "use the dataset fn(oi.cluster.input_context()). To give this process all of them, use "
            "fn(tf.distribute.InputContext())."
        )


def is_first_of_framework() -> bool:
    """False if JAX or PyTorch has joined this process to others, and it is not their first."""
    joined = _by_framework()
    return joined is None or joined.rank == 0


def under_parameter_server() -> bool:
    """Whether `ParameterServerStrategy` is asking. It traces a function once, and not always in its scope."""
    import tensorflow as tf

    if isinstance(tf.distribute.get_strategy(), tf.distribute.ParameterServerStrategy):
        return True
    return tf.inside_function() and any("/job:ps/" in each.name for each in tf.config.list_logical_devices())


def refuse_parameter_server(other_way: str = "") -> None:
    if under_parameter_server():
        raise ValueError(
            "ParameterServerStrategy doesn't tell an input function which worker it is on, so every worker "
            f"would get the same batches. Use tf.distribute.MultiWorkerMirroredStrategy{other_way}."
        )
