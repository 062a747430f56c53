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
    prediction stay in order. Steps then differ between runs, `records_at` is refused, and a `Bucket` doesn't
    give all replicas one length. After a resume, some records are repeated and as many left out. A built-in
    image parser sends uint8, which the trainer normalises, so a pixel differs by up to half a grey level. One
    that is extended with `then`, or that mixes or erases images, sends what it returns.

    **Memory.** In order, batches that come early wait in the trainer. For each worker, that takes up to 256
    MiB, or 16 batches, or two steps or windows of a `Bucket`, whichever is most.

    **Sharing a job.** Trainers with the same `job_name` and the same input each take batches from one job, as
    fast as they can. The hosts of one strategy with finite `epochs` still get a share each. A named job
    outlives its trainers by 5 to 15 minutes. Until then a later `fn()` continues it, or fails if it is
    finished. Iterating over one dataset again starts the job again. What a trainer has fetched and not used
    is lost with it. When a worker dies:

    - If the job has had one trainer, nothing is lost. If another joins later and the worker was only slow,
      some batches may come twice.
    - If it is shared and endless, what that worker owed is left out of this epoch.
    - If it is shared and finite, each trainer gets an error after `timeout`.

    `ParameterServerStrategy` has no order, so it needs `ordered=False` or a `job_name`, and its workers share
    one job. Evaluation is refused under it: evaluate the checkpoints in another process. So is
    `BackupAndResume`: use Keras's `BackupAndRestore` with a `job_name`.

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
