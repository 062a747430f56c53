"""`InputFn`'s arguments, checked."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from official_inputs.batching.buckets import Bucket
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
from official_inputs.order.steps import ENDLESS, Remainder, Schedule
from official_inputs.service.options import Service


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
    cache: bool
    batching: Bucket | None
    service: Service | None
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
        check_bool("cache", self.cache)
        check_choice("on_error", self.on_error, ["raise", "skip"])
        if not isinstance(self.batching, Bucket | None):
            raise ValueError(f"batching={self.batching!r} must be an oi.Bucket(lengths), or None.")
        if self.epochs not in (None, math.inf) and not (is_int(self.epochs) and self.epochs > 0):
            raise ValueError(
                f"epochs={self.epochs!r} must be a whole number of at least 1, math.inf or None."
            )
        if self.shuffle is not None:
            check_bool("shuffle", self.shuffle)
        if not isinstance(self.input_options, tf.distribute.InputOptions | None):
            raise ValueError(f"input_options={self.input_options!r} must be a tf.distribute.InputOptions.")
        if not isinstance(self.service, Service | None):
            raise ValueError(f"service={self.service!r} must be an oi.Service(address), or None.")
        if self.service and self.service.coordinated and not (self.training and self.epoch_count == math.inf):
            raise ValueError(
                "coordinated=True needs endless training: use Mode.TRAIN, and leave epochs unset. For "
                "anything else, use a Service without it."
            )

    @property
    def training(self) -> bool:
        return self.mode is Mode.TRAIN

    @property
    def skips(self) -> bool:
        return self.on_error == "skip"

    def in_records(self, rows_per_record: int) -> "Settings":
        """These settings with sizes that count records, where they counted rows."""
        if rows_per_record > 1 and self.batching:
            raise ValueError(
                f"Bucket can't regroup rows that share a record (rows_per_record={rows_per_record})."
            )
        sizes = {
            name: size for name in ("global_batch_size", "num_examples") if (size := getattr(self, name))
        }
        for name, size in sizes.items():
            if size % rows_per_record:
                raise ValueError(
                    f"{name}={size} is no multiple of rows_per_record={rows_per_record}. "
                    f"Use {nearest_multiples(size, rows_per_record)}."
                )
        return dataclasses.replace(self, **{name: size // rows_per_record for name, size in sizes.items()})

    @property
    def order_seed(self) -> int | None:
        """The seed of the order, or None for the order of the files."""
        return self.seed if (self.training if self.shuffle is None else self.shuffle) else None

    @property
    def epoch_count(self) -> float:
        return self.epochs or (math.inf if self.training else 1)

    def schedule(self, num_examples: int) -> Schedule:
        epochs = self.epoch_count
        if epochs != math.inf and epochs * num_examples > ENDLESS:
            raise ValueError(f"epochs={epochs} is more than can be counted. Use math.inf for an endless run.")
        finite_epochs = None if epochs == math.inf else int(epochs)
        schedule = Schedule(
            num_examples, self.global_batch_size, self.training, finite_epochs, self.remainder
        )
        if self.start_step > schedule.num_passes * schedule.steps_per_pass:
            raise ValueError(
                f"start_step={self.start_step} lies beyond the run's "
                f"{schedule.num_passes * schedule.steps_per_pass} steps. Lower it, or raise epochs."
            )
        return schedule
