"""Running the pipeline on the tf.data service. `Service` says where, and who shares the batches."""

import dataclasses
import re
from typing import Any

from official_inputs.errors import as_number, check_bool

_ADDRESS = re.compile(r"(?:grpc://)?((?:[\w.-]+|\[[\w:.%]+\]):(\d{1,5}))", re.ASCII)


def host_and_port(name: str, address: Any) -> str:
    """`address` without its protocol."""
    found = _ADDRESS.fullmatch(address) if isinstance(address, str) else None
    if not found or not 0 < int(found[2]) < 2**16:
        raise ValueError(
            f"{name}={address!r} must be a dispatcher's HOST:PORT or grpc://HOST:PORT, "
            "such as 'localhost:5050'."
        )
    return found[1]


@dataclasses.dataclass(frozen=True)
class Service:
    """Reads and parses on the workers of a tf.data service, which must see the files at the same paths.

    It gives exactly the batches of a local run, in their order, with images bit for bit between machines of
    one kind. So every promise holds, and all replicas get batches of the same step, which TensorFlow calls
    coordinated reads. What a dead or frozen worker owes, the trainer makes itself. The trainer's side is a
    plain `tf.data` graph. Its iterators can't be saved, and needn't be: the step is the state.

    `Mix`, `Bucket` and `on_error` work, and skipped records are named in the worker's log. With `cache=True`,
    each worker holds all the records for as long as the job runs. A parser that calls Python is refused. So
    is a `Stream` in training, since it has no positions to hand out. In evaluation, one worker serves each of
    its hosts.

    **With `ordered=False` or a `job_name`,** training gets batches as the workers finish them. Evaluation and
    prediction stay in order. Near an epoch's end, some batches of the next come early, and a short last step
    may come before others. Steps differ between runs and host counts, `records_at` is refused, and a `Bucket`
    doesn't give all replicas one length. A resume is approximate: about a split for each worker was under
    way, so some records are repeated and as many left out.

    A built-in image parser then stops at uint8 on the workers, and the trainer normalises and casts the whole
    batch. Shapes and types are as in a local run. A pixel differs by at most half a grey level, which is
    0.009 after the usual normalising. What bicubic resizing overshoots beyond 0 or 255 is clipped. A parser
    that is extended with `then`, or that mixes or erases images after normalising, sends what it returns.

    **Splits.** The dispatcher hands out *splits*, ranges of steps, to whichever worker is free. A split is
    four times what a reader fetches at once, or an eighth of an epoch if that is less: 1,024 photos, or up to
    1.6 million small records. It has at least 8 steps, and under `Bucket` at least 4 whole windows.

    **Overdue batches.** A batch is overdue when the *lead* has overtaken it: two splits or 16 batches for
    each worker, and at least 256 in all. Near the end of a run, it is overdue once a worker has run out of
    work and no batch has come for a twentieth of `timeout`, or for a quarter of it before the first batch.
    The trainer then makes the rest of that split, and drops the worker's copies if they come after all.

    **Memory in order.** Batches that come early wait in the trainer's memory, which holds no more than the
    lead. To keep that small, a split is cut to 128 MiB of batches, but not below one step or one window of a
    `Bucket`, and the lead's least 256 batches are cut to 256 MiB. Where shapes vary, a batch is taken to be
    as large as its records.

    | Batches | Each host holds at most, for each worker |
    | --- | --- |
    | Up to 16 MiB | 256 MiB, and usually half of that |
    | Larger | 16 batches |
    | If one step or window is larger than that | Two steps or windows |

    **Who shares a job.** A *job* is the batches that the service makes for one or more trainers.

    | Trainers | Job |
    | --- | --- |
    | With no `job_name`, or not training | One for each iterator, with its host's share |
    | With a `job_name` | One, from which each takes batches as fast as it can |
    | Hosts of one strategy, with finite `epochs` | Each its own share even with a name, so all get as many |
    | `ParameterServerStrategy` | One for all its workers, with or without a name |

    Trainers share a job only if both the name and the input are the same. The input is the records, the
    arguments that decide the batches, the start step, and what the parser computes: its ops, constants and
    tables. The seeds of stateful random ops don't count, so neither does a process's global seed.

    A named job outlives its trainers by 5 to 15 minutes. Until then a later `fn()` continues it, and a
    trainer that finds it finished gets a `tf.errors.OpError`. Iterating over one dataset again starts the job
    again, for all trainers that do so. What a trainer has fetched and not used is lost with it, unnoticed.
    And a trainer that shares a job can't tell a lost batch from one that another got. So when a worker dies:

    - If the job has had one trainer, which got its first batch, nothing is lost. The trainer waits a
      twentieth of `timeout` before it stands in. If another joins later and the worker was only slow, those
      batches may come twice.
    - If it is shared and endless, the rest of that worker's split is left out of this epoch.
    - If it is shared and finite, each trainer gets an error after `timeout` that says how many were sent.

    `ParameterServerStrategy` has no order, so it needs `ordered=False` or a `job_name`. Evaluation is refused
    under it: evaluate the checkpoints in another process. So is `BackupAndResume`: use Keras's
    `BackupAndRestore` with a `job_name`.

    Args:
        address: The dispatcher's `HOST:PORT`, with or without `grpc://`.
        job_name: Separate trainers with the same name and the same input share one job. Give each run a new
            name. Otherwise leave it out.
        ordered: Whether training gets the batches of a local run, in their order. By default it does, unless
            there is a `job_name`. False gives up *any topology* and the exact resume, and rounds pixels.
        timeout: The seconds to wait for the service. At the start, `fn()` then raises a `ValueError` that
            says whether the dispatcher or the workers are missing. Later, a batch that takes longer raises a
            `tf.errors.OpError`. Raise it if the first batch takes long, as it may with `cache=True`.
    """

    address: str
    _: dataclasses.KW_ONLY
    job_name: str | None = None
    ordered: bool | None = None
    timeout: float = 60

    def __post_init__(self) -> None:
        object.__setattr__(self, "address", host_and_port("address", self.address))
        if self.job_name is not None and not (isinstance(self.job_name, str) and self.job_name):
            raise ValueError(f"job_name={self.job_name!r} must be a string that isn't empty, or None.")
        if self.ordered is None:
            object.__setattr__(self, "ordered", not self.job_name)
        check_bool("ordered", self.ordered)
        as_number("timeout", self.timeout, 0, above=True)
        if self.ordered and self.job_name:
            raise ValueError(
                "ordered=True gives each host its own batches, step by step, so there is no job to share. "
                "Leave job_name out."
            )
