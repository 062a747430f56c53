"""A `Loader`'s place in its run, and the form in which checkpoints store it (docs/formats.md)."""

import dataclasses
import json
import struct
import zlib
from collections.abc import Mapping
from typing import Any

from official_inputs.errors import as_int

STATE_VERSION = 2
# Orbax restores into a tree of the same shape, so different inputs have to give equally many numbers.
_PACKED_BYTES = 1024


@dataclasses.dataclass(frozen=True)
class LoaderState:
    """What `Loader.state_dict` stands for.

    Attributes:
        step: The step that comes next, counted over all loops of a training run.
        input: The input, as `resuming.described` gives it.
        ends_loop: Whether it was taken inside a loop that had had its last batch.
        loop_size: The examples and the steps of each loop, if `step` lies beyond the first.
        epoch: The number that a trainer gave to the current loop of finite training, if it gave one.
    """

    step: int
    input: dict[str, Any]
    ends_loop: bool = False
    loop_size: list[int] | None = None
    epoch: int | None = None

    def as_dict(self) -> dict[str, Any]:
        """Only integers: Orbax stores no text, and JSON and `torch.load` take no NumPy arrays."""
        # `torch.distributed.checkpoint` fails on a key that a checkpoint lacks, so version 1's keys hold all.
        rest = {name: value for name, value in vars(self).items() if name != "step"}
        packed = zlib.compress(json.dumps(rest, sort_keys=True).encode())
        packed += bytes(-len(packed) % _PACKED_BYTES)
        numbers = [number for (number,) in struct.iter_unpack("<q", packed)]
        return {"version": STATE_VERSION, "step": self.step, "input": numbers}

    @classmethod
    def from_dict(cls, state: Mapping[str, Any]) -> "LoaderState":
        """Reads a state of any version. Its numbers may be any framework's."""
        try:
            version, step = as_int("version", state["version"]), as_int("step", state["step"], minimum=0)
            if version > STATE_VERSION:
                raise ValueError("This state is from a newer release. Upgrade official_inputs.")
            if version == 1:
                described = json.loads(str(state["input"]))
                # Training then had a single loop, so a state at its end has nothing left to give.
                return cls(step, described, ends_loop=described["facts"].get("steps in each pass") is None)
            packed = b"".join(struct.pack("<q", int(number)) for number in state["input"])
            return cls(step, **json.loads(zlib.decompress(packed)))
        except (KeyError, TypeError, json.JSONDecodeError, struct.error, zlib.error):
            raise ValueError(
                f"{state!r:.200} is not from a Loader's state_dict(). To start at a step that you know, use "
                "oi.Loader(fn.replace(start_step=step))."
            ) from None
