"""A `Loader`'s batches as JAX's arrays, and the share of a global array that a process holds."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.errors import nearest_multiples
from official_inputs.frameworks.arrays import Target, view_of
from official_inputs.input_fn import InputFn, pipeline_of
from official_inputs.order.steps import Remainder

OLDEST_JAX = (0, 5, 1)


class ToJax(Target):
    moves_batches = True

    def __init__(self, fn: InputFn, sharding: Any) -> None:
        import jax

        if jax.__version_info__ < OLDEST_JAX:
            oldest = ".".join(map(str, OLDEST_JAX))
            raise ImportError(f"to='jax' needs JAX {oldest} or later, not {jax.__version__}.")
        if not isinstance(sharding, jax.sharding.Sharding | jax.Device | None):
            raise ValueError(
                f"With to='jax', sharding={sharding!r} must be a device or a jax.sharding.Sharding, such as "
                "NamedSharding(mesh, PartitionSpec('data'))."
            )
        self._jax = jax
        self._sharding: Any = sharding
        self._is_global = isinstance(sharding, jax.sharding.NamedSharding)
        self._for_rank = functools.cache(self._cut_to_rank)
        if self._is_global:
            self._hosts, self._host = self._share(fn)

    def _cut_to_rank(self, rank: int) -> Any:
        """One sharding serves all of a batch, so its labels go by the first of the images' axes."""
        given, spec = self._sharding, self._jax.sharding.PartitionSpec(*self._sharding.spec[:rank])
        return self._jax.sharding.NamedSharding(given.mesh, spec, memory_kind=given.memory_kind)

    def _share(self, fn: InputFn) -> tuple[int, int]:
        """Processes whose devices hold the same rows, as under model parallelism, are one host."""
        devices = len(self._sharding.device_set)
        starts: dict[int, set[int]] = {}
        for device, (rows,) in self._for_rank(1).devices_indices_map((devices,)).items():
            starts.setdefault(device.process_index, set()).add(rows.start or 0)
        shares = sorted({tuple(sorted(own)) for own in starts.values()})
        pieces = len(set().union(*shares))
        own = tuple(sorted(starts.get(self._jax.process_index(), ())))
        if not own or any(len(share) * len(shares) != pieces for share in shares):
            raise ValueError(
                "The sharding has to give each process equally many rows, which are either all another's or "
                "none. Make its mesh of jax.devices(), with the batch's axis first."
            )
        _check_rows(fn, pieces)
        return len(shares), shares.index(own)

    def place(self, given: tf.distribute.InputContext | None) -> tuple[int, int]:
        if self._is_global:
            if given and super().place(given) != (self._hosts, self._host):
                raise ValueError(
                    f"By the sharding, this process is host {self._host} of {self._hosts}, and by "
                    "input_context it is not. Leave out input_context."
                )
            return self._hosts, self._host
        if given is None and self._jax.process_count() > 1:
            return self._jax.process_count(), self._jax.process_index()
        return super().place(given)

    def _array(self, tensor: tf.Tensor) -> Any:
        local = view_of(tensor)
        self._refuse_overflow(local)
        if not self._is_global:
            return self._jax.device_put(local, self._sharding)
        shape = (len(local) * self._hosts, *local.shape[1:]) if local.ndim else ()
        return self._jax.make_array_from_process_local_data(self._for_rank(local.ndim), local, shape)

    def _refuse_overflow(self, array: np.ndarray) -> None:
        """JAX would keep the lower 32 bits without a word."""
        kept = self._jax.dtypes.canonicalize_dtype(array.dtype)
        if kept != array.dtype and kept.kind in "iu" and len(lost := array[array.astype(kept) != array]):
            raise ValueError(
                f"A batch holds {lost[0]}, which JAX would cut to {kept}. Bring such numbers into that range "
                "in the parser, or call jax.config.update('jax_enable_x64', True)."
            )


def _check_rows(fn: InputFn, pieces: int) -> None:
    size, pipeline = fn.global_batch_size, pipeline_of(fn)
    if size % pieces:
        raise ValueError(
            f"global_batch_size={size} can't be split over the sharding's {pieces} parts. "
            f"Use {nearest_multiples(size, pieces)}."
        )
    run, schedule = pipeline.reader.run, pipeline.reader.schedule
    if pieces == 1 or run.remainder is not Remainder.PARTIAL:
        return
    may_lose_rows = run.skips and not run.training
    ends_short = schedule.short_rows if schedule else run.epochs or not run.training
    if may_lose_rows or ends_short:
        raise ValueError(
            "A step of this run can be short, and a sharded array needs all its rows. Give the InputFn "
            "remainder='pad', which adds rows of weight 0 and each row's weight."
        )
