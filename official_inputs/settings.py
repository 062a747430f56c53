"""`InputFn`'s arguments, checked."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from official_inputs.batching import Batching
from official_inputs.errors import (
    as_int,
    as_member,
    as_seed,
    check_bool,
    check_choice,
    is_int,
    nearest_multiples,
)
from official_inputs.modes import Mode
from official_inputs.order.steps import Remainder, Run
from official_inputs.parsing.decoder import Decoded


class EpochsOfEachLoop(int):
    """As `epochs` in training, it makes the run go on after each pass, for a `Loader`'s next loop."""


@dataclasses.dataclass(frozen=True)
class Settings:
    """The arguments beside the source, as given. They are checked first, since indexing may take minutes."""

    parser: Any
    mode: Mode
    global_batch_size: int
    params: Mapping[str, Any] | None
    seed: int
    start_step: int
    epochs: float | None
    num_examples: int | None
    shuffle: bool | None
    remainder: Remainder
    on_error: str
    cache: bool | str | Decoded
    native: bool
    batching: Any  # A `Batching` or None.
    service: Any  # A `Service` or None, which `service.jobs` checks.
    threads: int | None
    input_options: tf.distribute.InputOptions | None

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {
            "mode": as_member("mode", self.mode, Mode),
            "remainder": as_member("remainder", self.remainder, Remainder),
            "global_batch_size": as_int("global_batch_size", self.global_batch_size, minimum=1),
            "start_step": as_int("start_step", self.start_step, minimum=0),
            "seed": as_seed(self.seed),
        }
        for name in ("num_examples", "threads"):
            if getattr(self, name) is not None:
                checked[name] = as_int(name, getattr(self, name), minimum=1)
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if not isinstance(self.cache, bool) and not self.decoded:
            raise ValueError(f"cache={self.cache!r} must be True, False, 'decoded' or an oi.Decoded(...).")
        check_bool("native", self.native)
        check_choice("on_error", self.on_error, ["raise", "skip"])
        if not isinstance(self.batching, Batching | None):
            raise ValueError(
                f"batching={self.batching!r} must be an oi.Bucket(lengths), an oi.Pack(length), or None."
            )
        if self.epochs not in (None, math.inf) and not (is_int(self.epochs) and self.epochs > 0):
            raise ValueError(
                f"epochs={self.epochs!r} must be a whole number of at least 1, math.inf or None."
            )
        if self.shuffle is not None:
            check_bool("shuffle", self.shuffle)
        if not isinstance(self.input_options, tf.distribute.InputOptions | None):
            raise ValueError(f"input_options={self.input_options!r} must be a tf.distribute.InputOptions.")

    @property
    def training(self) -> bool:
        return self.mode is Mode.TRAIN

    @property
    def bucket(self) -> Any:
        """`batching`, if that regroups and pads the parser's examples."""
        return self.batching if self.batching and self.batching._steps_together() else None

    @property
    def decoded(self) -> Decoded | None:
        """The options of the decoded cache, if there is one."""
        if isinstance(self.cache, str):
            return Decoded() if self.cache == "decoded" else None
        return self.cache if isinstance(self.cache, Decoded) else None

    @property
    def epoch_count(self) -> int | None:
        """None if the run is endless."""
        epochs = self.epochs or (math.inf if self.training else 1)
        return None if epochs == math.inf else int(epochs)

    def run(self, rows_per_record: int) -> Run:
        """What these settings ask of a source."""
        for name in ("global_batch_size", "num_examples"):
            if (size := getattr(self, name) or 0) % rows_per_record:
                raise ValueError(
                    f"{name}={size} is no multiple of rows_per_record={rows_per_record}. "
                    f"Use {nearest_multiples(size, rows_per_record)}."
                )
        return Run(
            batch_size=self.global_batch_size // rows_per_record,
            training=self.training,
            epochs=self.epoch_count,
            remainder=self.remainder,
            seed=self.seed if (self.training if self.shuffle is None else self.shuffle) else None,
            limit=self.num_examples and self.num_examples // rows_per_record,
            caches=self.cache is True,
            skips=self.on_error == "skip",
            loops=isinstance(self.epochs, EpochsOfEachLoop),
        )
