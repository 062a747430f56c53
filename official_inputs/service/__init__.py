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

    No step is lost or repeated: what a dead or frozen worker owes, the trainer makes itself. In training,
    batches arrive as the workers finish them, so a step has no fixed records and resuming is approximate,
    and built-in parsers send their images rounded to uint8. Evaluation stays exact.

    Args:
        address: The dispatcher's `host:port`.
        job_name: Trainers with the same name and the same input share the batches. Give each run a new one.
            Once several read, none knows what the others got, so a worker that dies takes batches with it.
        coordinated: Gives all replicas batches of the same step, and so under `Bucket` of the same length.
            It needs a `job_name` and endless training.
        ordered: Gives exactly the batches of a local run, in their order. Those that come early wait in the
            trainer's memory.
        timeout: The seconds to wait for the service, at the start and for any batch, before it is an error.
    """

    address: str
    _: dataclasses.KW_ONLY
    job_name: str | None = None
    coordinated: bool = False
    ordered: bool = False
    timeout: float = 60

    def __post_init__(self) -> None:
        object.__setattr__(self, "address", host_and_port("address", self.address))
        if self.job_name is not None and not (isinstance(self.job_name, str) and self.job_name):
            raise ValueError(f"job_name={self.job_name!r} must be a string that isn't empty, or None.")
        check_bool("coordinated", self.coordinated)
        check_bool("ordered", self.ordered)
        as_number("timeout", self.timeout, 0, above=True)
        if self.ordered and (self.job_name or self.coordinated):
            raise ValueError(
                "ordered=True gives each host its own batches, step by step, so there is no job to share or "
                "to coordinate. Leave job_name and coordinated out."
            )
        if self.coordinated and not self.job_name:
            raise ValueError(
                "coordinated=True needs a job_name. Give one, or use ordered=True, which also keeps the "
                "replicas at the same step."
            )
