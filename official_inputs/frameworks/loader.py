"""`Loader`: an `InputFn`'s batches for a loop of one's own."""

import contextlib
import functools
import types
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import tensorflow as tf

from official_inputs import gpu_memory
from official_inputs.changes import inventories
from official_inputs.compat import lightning
from official_inputs.compat.devices import refuse_after_fork
from official_inputs.errors import as_int, check_bool, check_choice
from official_inputs.frameworks import resuming
from official_inputs.frameworks.arrays import Target, ToNumpy, ToTorch
from official_inputs.frameworks.fetching import Fetcher
from official_inputs.frameworks.jax import ToJax
from official_inputs.frameworks.loader_state import LoaderState
from official_inputs.frameworks.waiting import WaitMeter
from official_inputs.input_fn import InputFn, copy_of, is_changing, pipeline_of, timeline_of
from official_inputs.order.hashing import derive
from official_inputs.order.stages import Stage
from official_inputs.packages import needed_by
from official_inputs.service import jobs
from official_inputs.settings import EpochsOfEachLoop

_TARGETS: dict[str, type[Target]] = {"numpy": ToNumpy, "jax": ToJax, "torch": ToTorch}
_NO_WORKERS = (
    "A Loader needs no workers, and no DataLoader around it: it reads, parses and batches on all cores by "
    "itself."
)
_WAY_OUT = "To go on all the same, pass allow_changed_input=True to load_state_dict."


class Loader:
    """Gives this process's batch of each step, as arrays of NumPy, JAX or PyTorch.

    Loop over it, call `next` on it, or hand it to Lightning in place of a `DataLoader`. While you work on one
    batch, the next is already on its way to the device.

    | The `InputFn` | A new loop gives | `len(loader)` |
    | --- | --- | --- |
    | Endless training | The steps that follow those of the last loop | An error |
    | Training with `epochs=` | That many further epochs, or what an unfinished loop left | Their steps |
    | Any other mode | Everything again, from `start_step` | Those steps |

    The first loop after `load_state_dict` goes on from the state. The epochs are those of endless training,
    each in a new order, but every loop ends with a `remainder` of its own.

    Text stays in NumPy arrays of bytes, and ragged and sparse tensors are refused. NumPy's arrays are
    TensorFlow's own memory, so they are read-only. JAX cuts 64-bit integers to 32 bits unless
    `jax_enable_x64` is set, so a number that would change raises. For PyTorch, int32, uint16 and uint32
    become int64, which its losses take for labels and token ids. So do the `masks` of the parser
    "segmentation". On the CPU, its other tensors share TensorFlow's memory unless they are under 1 MiB, and
    you may write to them. The copy to a CUDA device runs on a stream of its own.

    Args:
        fn: The `InputFn`.
        to: "numpy", "jax" or "torch".
        sharding: For JAX, a `NamedSharding`, which makes the batches global arrays, or a device. By default
            JAX's default device. For PyTorch, it means the same as `device`.
        device: For PyTorch, a device such as "cuda:0". By default the accelerator that is current when the
            loop begins, if there is one.
        input_context: A `tf.distribute.InputContext`, to choose this process's share yourself. By default the
            sharding tells, or else Lightning's `Trainer`, JAX, `torch.distributed` or the launcher. They are
            asked when a loop takes its first batch. Processes whose devices hold the same rows, as under
            model parallelism, read the same share.

    Raises:
        DataError: From `next`, for a bad record or storage that fails. It gives the file, the record and the
            cause in two lines, and the step is not counted. TensorFlow logs its own long form first, unless
            `TF_CPP_MIN_LOG_LEVEL` is 2 or more.
        RuntimeError: It is used in a process that was forked after TensorFlow had started.
    """

    batch_sampler = None  # Lightning reads it of whatever has a `sampler`.

    def __init__(
        self,
        fn: InputFn,
        *,
        to: str = "numpy",
        sharding: Any = None,
        device: Any = None,
        input_context: tf.distribute.InputContext | None = None,
    ) -> None:
        refuse_after_fork()
        if not isinstance(fn, InputFn):
            raise ValueError(f"Loader takes the InputFn itself, as in oi.Loader(train), not {fn!r}.")
        check_choice("to", to, _TARGETS)
        if sharding is not None and (to == "numpy" or device is not None):
            raise ValueError("sharding= is for JAX. Add to='jax', or for PyTorch use only device=.")
        if device is not None and to != "torch":
            raise ValueError("device= is for PyTorch. Add to='torch', or for JAX use to='jax' and sharding=.")
        with needed_by(f"to={to!r}"):
            self._target = _TARGETS[to](fn, sharding if device is None else device)
        if input_context is not None:
            if not isinstance(input_context, tf.distribute.InputContext):
                raise ValueError(
                    f"input_context={input_context!r} must be a tf.distribute.InputContext, or None."
                )
            hosts, host = self._target.place(input_context)
            pipeline_of(fn).host(tf.distribute.InputContext(hosts, host, hosts))  # Refuses an uneven split.
        if to != "numpy":
            gpu_memory.warn_if_gpu_memory_is_taken()
        self._fn, self._input_context, self._settings = fn, input_context, pipeline_of(fn).settings
        self._has_loops = self._settings.training and self._settings.epoch_count is not None
        # Where steps have fixed records, one pipeline runs through all loops, and reads ahead into the next.
        self._runs_on = self._has_loops and fn.num_steps is not None and jobs.keeps_order(self._settings)
        self._meter = WaitMeter(fn)
        # Of a loop in which a state was loaded, in a run that changes.
        self._first_steps: dict[int, int] = {}
        self._fetcher: Fetcher | None = None
        self._fetcher_is_for: tuple[tuple[int, int], int] | None = None  # The share, and the loop.
        self._epoch: int | None = None  # What `set_epoch` was last told.
        self._resume_at(0, fn.start_step)

    def _go_to(self, loop: int, step: int) -> None:
        self._loop, self._step = loop, step  # `step` counts from the start of that loop.
        self._held = 0  # Batches that Lightning has fetched, and not yet trained on.
        self._has_ended = self._is_under_way = False

    def _resume_at(self, loop: int, step: int) -> None:
        self._go_to(loop, step)
        self._is_resumed = True  # Until a batch is asked for.
        self._last_iterator: weakref.ref[_Iterator] | None = None

    @property
    def _is_at_end(self) -> bool:
        return self._has_ended or self._step == self._steps_in(self._loop)

    def __iter__(self) -> Iterator[Any]:
        refuse_after_fork()
        # Trainers call this more than once before they take a batch, which must not lose a loaded state.
        is_first_since_resuming = self._is_resumed and self._last_iterator is None
        has_finished = self._is_at_end and not is_first_since_resuming
        if not self._settings.training:
            if has_finished or not self._is_resumed:
                self._go_to(0, self._fn.start_step)
        elif has_finished:
            self._go_to(self._loop + 1, 0)
        elif self._held and pipeline_of(self._fn).reader.schedule:
            self._go_to(self._loop, self._step - self._held)
        self._is_under_way = False
        iterator = _Iterator(self)
        self._last_iterator = weakref.ref(iterator)
        return iterator

    def __next__(self) -> Any:
        refuse_after_fork()
        self._is_resumed = False
        if self._has_ended or (self._runs_on and self._is_at_end):
            self._has_ended = True
            raise StopIteration
        if not self._is_under_way:
            self._begin_loop()
        assert self._fetcher
        step = self._step_of_run if self._runs_on else self._step
        try:
            batch = self._meter.timed(functools.partial(self._fetcher.batch, step))
        except StopIteration:
            self._has_ended = True
            raise
        self._step += 1
        return batch

    def _begin_loop(self) -> None:
        """Settles the share only now, since Lightning starts the other processes after a loader is made."""
        share, loop = self._target.place(self._input_context), 0 if self._runs_on else self._loop
        if self._fetcher_is_for != (share, loop):
            running = self._input_of(loop)
            if not self._fetcher_is_for or share != self._fetcher_is_for[0]:
                self._meter = WaitMeter(running, share[0])
            self._fetcher, self._fetcher_is_for = Fetcher(running, self._target, *share), (share, loop)
        self._held, self._is_under_way = lightning.batches_fetched_ahead(), True
        self._meter.restart()

    def _input_of(self, loop: int) -> InputFn:
        """The input that is really run."""
        changes: dict[str, Any] = {}
        with tf.device("CPU"):
            if self._runs_on:
                changes["epochs"] = EpochsOfEachLoop(self._settings.epoch_count or 0)
            elif loop:  # There is no order to go on with, so another seed gives a new one.
                changes |= {"seed": int(derive(self._fn.seed, loop)), "start_step": 0}
            return self._fn.replace(**changes) if changes else self._fn

    @property
    def _loops_vary(self) -> bool:
        return self._runs_on and is_changing(self._fn)

    def _first_step_of(self, loop: int) -> int:
        if not self._loops_vary:
            return loop * (self._fn.num_steps or 0)
        return self._first_steps.get(loop, loop and timeline_of(self._fn).loop_end(loop - 1))

    def _steps_in(self, loop: int) -> int | None:
        if not self._loops_vary:
            return self._fn.num_steps
        return timeline_of(self._fn).loop_end(loop) - self._first_step_of(loop)

    @property
    def _step_of_run(self) -> int:
        return self._first_step_of(self._loop) + self._step

    def __len__(self) -> int:
        """The steps of a whole loop, wherever the loader stands."""
        lightning.load_skipped_states()  # It asks for the length just before it would load them.
        if self._fn.num_steps is None:
            raise TypeError(
                "This run has no known end, so no length. Give the InputFn epochs=, or use steps_per_epoch. "
                + _NO_WORKERS
            )
        return (self._steps_in(self._loop) or 0) - (0 if self._settings.training else self._fn.start_step)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> NoReturn:
        raise TypeError(f"{_NO_WORKERS} Loop over it directly, since it has no index.")

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"A Loader can't be copied or sent to another process: make one there, or save its state_dict(). "
            f"{_NO_WORKERS}"
        )

    @property
    def sampler(self) -> Any:
        """Has `set_epoch(n)`, by which Lightning says that an epoch begins. You need not call it.

        The first call takes finite training to loop `n`, but never back behind a state that was just loaded.
        After that, a higher number begins the next loop.
        """
        return types.SimpleNamespace(set_epoch=self._set_epoch)

    def _set_epoch(self, epoch: int) -> None:
        # Lightning may end an epoch early, as with `limit_train_batches`, or make a new loader for each.
        epoch, steps_done = as_int("epoch", epoch, minimum=0), self._step - self._held
        if self._has_loops:
            self._begin_epoch(epoch, steps_done)
            if self._loops_vary:
                lightning.set_epoch_length(len(self))
        elif self._settings.training and epoch and not steps_done:
            raise ValueError(
                f"Epoch {epoch} begins, but this endless Loader is at step 0, and would repeat the first "
                "batches. Keep one Loader for all epochs, or load its state. Or give the InputFn epochs=1, "
                "so that each loop is an epoch."
            )

    def _begin_epoch(self, epoch: int, steps_done: int) -> None:
        if self._epoch is not None and self._fn.num_steps and lightning.reenters_finished_epoch():
            loop = self._loop if steps_done else self._loop - 1
            self._go_to(loop, self._steps_in(loop) or 0)
            return
        last, self._epoch = self._epoch, epoch
        if last is not None and epoch > last:  # Not by its number, which a resumed Lightning may skip.
            if steps_done:
                self._go_to(self._loop + 1, 0)
        elif self._is_resumed:
            if last is None and epoch > self._loop:
                self._go_to(epoch, 0)
        elif (epoch, 0) != (self._loop, steps_done):
            self._go_to(epoch, 0)

    def stats(self) -> dict[str, Any]:
        """How long your loops have waited for input, and what would help.

        See docs/guides/make-it-faster.md#is-input-my-bottleneck.

        Returns:
            The `steps` and `seconds` that were measured, the `wait_seconds` of those, and the `wait_fraction`
            from 0 to 1. If that is above a fifth, `limit` names the slowest stage and `advice` says what to
            do, and otherwise both are None. The start of each loop is left out.
        """
        return self._meter.stats()

    def state_dict(self) -> dict[str, Any]:
        """The `step` that comes next, and what identifies the input, in plain integers.

        It is the same in all processes, and counts only the batches that you took. JSON, `torch.save`,
        `torch.distributed.checkpoint` and Orbax's `StandardSave` can all store it.
        """
        # A loop that stops at `len` never asks for the end. It is over once it has dropped its iterator.
        is_in_loop = not self._has_ended and (not self._last_iterator or self._last_iterator() is not None)
        step = self._step_of_run - self._held
        ends_loop = is_in_loop and self._is_at_end and not self._held
        described, stage = self._described, None
        if self._settings.training:
            timeline = timeline_of(self._fn)
            stage = timeline.span_at(max(step - 1, timeline.spans[0].begin)).stage
            described = described | {"stage": stage.as_json()}
        return LoaderState(step, described, ends_loop, self._loop_size_at(step, stage), self._epoch).as_dict()

    @functools.cached_property
    def _described(self) -> dict[str, Any]:
        with tf.device("CPU"):
            described = resuming.described(self._without_cache)
            if self._settings.training:
                with contextlib.suppress(tf.errors.OpError):  # Added records may then be refused.
                    inventories.store(timeline_of(self._fn).library, None)
        return described

    @functools.cached_property
    def _without_cache(self) -> InputFn:
        """Describing a `Bucket` reads records, which must not fill a second cache."""
        return self._fn.replace(cache=False) if self._settings.cache and self._settings.bucket else self._fn

    def _loop_size_at(self, step: int, stage: Stage | None) -> list[int] | None:
        """What else decides the records of a step of `stage`, once that lies beyond the first loop."""
        if not (self._has_loops and stage):
            return None
        pace = timeline_of(self._fn).pace
        loops = stage.loops(pace)
        return [loops.size, loops.steps] if step > stage.loop_end(0, pace) else None

    def records_at(self, step: int) -> list[tuple[str, int]]:
        """`InputFn.records_at` over all of this loader's loops, and with what a resume has changed.

        Args:
            step: It counts from the first loop's start.
        """
        return self._input_of(0).records_at(step)

    def load_state_dict(self, state: Mapping[str, Any], allow_changed_input: bool = False) -> None:
        """Continues at a saved step at once, on any number of processes.

        The next loop gives what the saved one had left. That is nothing if the state was taken inside the
        loop, at its last batch. If it was taken after the loop, the next is a whole one.

        In training, a new batch size, new weights of a `Mix` and added records are [changes at the saved
        step](docs/guides/change-a-run.md#let-a-resume-make-the-change). Later states hold them.

        Args:
            state: What `state_dict` returned.
            allow_changed_input: Goes on at that step although it now stands for other records.

        Raises:
            ValueError: The input has changed in another way, and the message says how. Outside training,
                any change counts, but a state at the start or the end of a loop stands for no records, and
                always loads.
        """
        check_bool("allow_changed_input", allow_changed_input)
        saved, fn = LoaderState.from_dict(state), self._fn
        if not self._settings.training:
            steps_in_pass, passes = saved.input["facts"].get("steps in each pass"), self._settings.epoch_count
            if saved.step in (0, fn.start_step, (steps_in_pass or 0) * (passes or 0)):
                self._resume_at(0, fn.num_steps if saved.ends_loop and fn.num_steps else fn.start_step)
                return
        with tf.device("CPU"):
            fn = copy_of(fn)
            refusal = self._go_on(fn, saved)
        if refusal and not allow_changed_input:
            raise ValueError(f"{refusal} {_WAY_OUT}")
        self._fn, self._first_steps, self._fetcher_is_for = fn, {}, None
        if self._has_loops and fn.num_steps is not None:
            self._resume_at(*self._place_of(saved))
            self._epoch = saved.epoch
            if self._loops_vary:
                lightning.set_batches_done(self._step or len(self))
        else:
            pipeline_of(fn).check_start(saved.step)
            self._resume_at(0, saved.step)

    def _go_on(self, fn: InputFn, saved: LoaderState) -> str | None:
        """Makes `fn` go on from the state, or returns why it can't."""
        if not (self._settings.training and saved.step):
            return resuming.change_between(saved.input, self._described, "the saved state")
        stage = resuming.stage_in(saved.input)
        if saved.loop_size != self._loop_size_at(saved.step, stage):
            return (
                f"The saved state's step {saved.step} lies beyond a first loop, and was counted with other "
                "epochs= or remainder=, so it would stand for other records. Undo that change."
            )
        history = [(stage.step, saved.input)]
        return resuming.go_on(fn, self._described, history, saved.step, None, "the saved state")

    def _place_of(self, saved: LoaderState) -> tuple[int, int]:
        """The loop of a state of finite training, and the steps that it has had."""
        last = saved.step - 1 if saved.ends_loop and saved.step else saved.step
        if not self._loops_vary:
            loop = last // (self._fn.num_steps or 1)
            return loop, saved.step - self._first_step_of(loop)
        # The loop counts as if it had always had today's steps, so that it is as long as the next.
        timeline = timeline_of(self._fn)
        loop, stage = timeline.loop_at(last), timeline.span_at(saved.step).stage
        is_begun = saved.step > timeline.loop_end(loop - 1) if loop else saved.step > 0
        first = min(timeline.loop_end(loop) - stage.loops(timeline.pace).steps, saved.step - 1)
        self._first_steps[loop] = first if is_begun else saved.step
        return loop, saved.step - self._first_steps[loop]


class _Iterator:
    """One loop over a `Loader`. Unlike a generator, it can go on after an error."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def __iter__(self) -> "_Iterator":
        return self

    def __next__(self) -> Any:
        return next(self._loader)
