"""Which devices a run takes: what its config says, and otherwise what is there."""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf
from official.common import distribute_utils
from official.core.config_definitions import RuntimeConfig

from official_inputs.errors import as_int, counted


@dataclasses.dataclass(frozen=True)
class Hardware:
    """What this process can see.

    Attributes:
        gpus: How many GPUs are visible.
        has_tpu: Whether this machine has a TPU of its own.
        workers: How many machines `TF_CONFIG` lets train together with this one, itself included.
        has_parameter_servers: Whether `TF_CONFIG` lists any.
    """

    gpus: int = 0
    has_tpu: bool = False
    workers: int = 1
    has_parameter_servers: bool = False

    @classmethod
    def here(cls) -> "Hardware":
        """Looks, but starts no device."""
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        try:
            jobs = {} if resolver.task_type == "evaluator" else resolver.cluster_spec().as_dict()
        except (ValueError, TypeError) as error:
            raise ValueError(f"TF_CONFIG must be JSON with a cluster and a task: {error}") from None
        return cls(
            gpus=len(tf.config.get_visible_devices("GPU")),
            has_tpu=bool(tf.config.get_visible_devices("TPU")),
            workers=sum(len(jobs.get(job, ())) for job in ("chief", "worker")) or 1,
            has_parameter_servers="ps" in jobs,
        )


@dataclasses.dataclass(frozen=True)
class Devices:
    """What a run takes. The first three are `distribution_strategy`, `num_gpus` and `tpu` of its config."""

    strategy: str
    gpus: int = 0
    tpu: str | None = None
    cpus: int = 1

    @property
    def is_local(self) -> bool:
        return str(self.strategy).lower() in ("mirrored", "one_device", "off")

    def describe(self, found: Hardware) -> str:
        """The line that tells the user."""
        if self.strategy == "tpu":
            return f"Running on the TPU {self.tpu or 'of this machine'}."
        taken = counted(self.gpus, "GPU") if self.gpus else "the CPU"
        if not self.is_local:
            return f"Running on {taken} here, under {self.strategy} with {counted(found.workers, 'worker')}."
        if self.cpus > 1:
            taken = f"{self.cpus} logical CPU devices"
        if self.gpus < found.gpus:
            return f"Running on {taken}, with {counted(found.gpus, 'GPU')} visible."
        return f"Running on {taken}." if found.gpus else f"Running on {taken}: TensorFlow sees no GPU."


def choose_devices(
    runtime: RuntimeConfig, found: Hardware, num_cpus: int | None = None, batch_sizes: Sequence[int] = ()
) -> Devices:
    """Returns the devices to take. A `distribution_strategy` or `num_gpus` of None is left open.

    Args:
        runtime: The config's, with `--tpu`.
        found: What is there.
        num_cpus: `--num_cpus`.
        batch_sizes: In records. Left open, the number of GPUs is the highest that divides each.
    """
    strategy, gpus, tpu = runtime.distribution_strategy, runtime.num_gpus, runtime.tpu
    if isinstance(strategy, str):
        strategy = strategy.lower()
    elif strategy is None and (tpu or (found.has_tpu and gpus is None and not num_cpus)):
        strategy, tpu = "tpu", tpu or "local"
    elif strategy is None and found.has_parameter_servers:
        raise ValueError(
            "TF_CONFIG lists parameter servers, which train doesn't take by itself. Remove them, or set "
            "runtime.distribution_strategy."
        )
    elif strategy is None:
        strategy = "multi_worker_mirrored" if found.workers > 1 else "mirrored"

    if tpu and strategy != "tpu":
        raise ValueError(
            f"The TPU {tpu} would not be used, since runtime.distribution_strategy is {strategy}. Remove one."
        )
    if num_cpus:
        if strategy != "mirrored":
            raise ValueError(
                f"--num_cpus={num_cpus} goes with runtime.distribution_strategy=mirrored, and this run has "
                f"{strategy}. Remove it, or set that."
            )
        return Devices(strategy, cpus=num_cpus)
    if strategy == "tpu":
        return Devices(strategy, tpu=tpu)
    if not Devices(strategy).is_local:  # These take every GPU that they see.
        return Devices(strategy, found.gpus)
    if gpus is None:
        counts = range(found.gpus if strategy == "mirrored" else min(found.gpus, 1), 0, -1)
        gpus = next((count for count in counts if all(size % count == 0 for size in batch_sizes)), 0)
    if as_int("runtime.num_gpus", gpus, 0) > found.gpus:
        raise ValueError(
            f"runtime.num_gpus={gpus}, but TensorFlow sees {counted(found.gpus, 'GPU')}. Remove it to take "
            "what is there. If a GPU is missing, check CUDA_VISIBLE_DEVICES and TensorFlow's CUDA libraries."
        )
    return Devices(strategy, gpus)


def split_cpu(count: int) -> None:
    """Makes `count` logical devices of the CPU. No op may have run yet."""
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * count)


def strategy_on(devices: Devices, runtime: RuntimeConfig) -> tf.distribute.Strategy:
    """Makes the strategy, and notes the choice in `runtime`, where Model Garden's trainer looks for XLA."""
    runtime.override({"distribution_strategy": devices.strategy, "num_gpus": devices.gpus})
    if devices.cpus > 1:
        names = [f"CPU:{number}" for number in range(devices.cpus)]
        return tf.distribute.MirroredStrategy(names, tf.distribute.ReductionToOneDevice())
    return distribute_utils.get_distribution_strategy(
        distribution_strategy=devices.strategy,
        all_reduce_alg=runtime.all_reduce_alg,
        num_gpus=devices.gpus,
        tpu_address=devices.tpu,
    )
