"""What a `fit` remembers outside its model: the state of Keras's callbacks, and of the running metrics."""

import collections
import contextlib
import dataclasses
import io
import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from official_inputs.compat.keras import CALLBACK_STATE, keras_classes_of
from official_inputs.files.access import read_bytes, status_if_there, write_atomically


@dataclasses.dataclass
class FitState:
    """The part of a backup that is the same for both Keras packages (docs/formats.md).

    Attributes:
        callbacks: The attributes of each callback, under the name that `Callbacks` gives it.
        metrics: The values of the metrics' variables, if the backup is from the middle of an epoch.
    """

    callbacks: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    metrics: list[np.ndarray] = dataclasses.field(default_factory=list)

    def to_bytes(self) -> bytes:
        arrays: dict[str, Any] = {}

        def set_aside(value: Any) -> Any:
            if isinstance(value, np.generic) and value.dtype.kind in "biuf":
                return value.item()
            array, name = np.asarray(value), str(len(arrays))
            # NumPy can't store bfloat16, nor strings of TensorFlow's without pickling them.
            arrays[name] = array.astype({"V": np.float32, "O": bytes}.get(array.dtype.kind, array.dtype))
            return {"__array__": name}

        text = json.dumps(vars(self), default=set_aside)
        np.savez(file := io.BytesIO(), json=np.frombuffer(text.encode(), np.uint8), **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "FitState":
        with np.load(io.BytesIO(content)) as arrays:

            def put_back(value: dict[str, Any]) -> Any:
                return arrays[value["__array__"]] if "__array__" in value else value

            return cls(**json.loads(arrays["json"].tobytes(), object_hook=put_back))


class Callbacks:
    """Those callbacks of one `fit` that are of Keras's classes with a state, or of subclasses of them."""

    def __init__(self, callbacks: list[Any]) -> None:
        # A name doesn't depend on the order, so that a restart may list them otherwise.
        self._named: dict[str, tuple[str, Any]] = {}
        counts: collections.Counter[str] = collections.Counter()
        for callback in callbacks:
            for kind in {*CALLBACK_STATE, "CSVLogger"}.intersection(keras_classes_of(callback)):
                file = os.path.basename(getattr(callback, "filepath", ""))
                name = f"{kind}:{getattr(callback, 'monitor', '')}:{file}"
                self._named[f"{name}:{counts[name]}"] = kind, callback
                counts[name] += 1

    def _of_kind(self, *kinds: str) -> dict[str, Any]:
        return {name: callback for name, (kind, callback) in self._named.items() if kind in kinds}

    def state(self) -> dict[str, dict[str, Any]]:
        found = {name: {"text": _text_of(logger)} for name, logger in self._of_kind("CSVLogger").items()}
        for name, (kind, callback) in self._named.items():
            if kind in CALLBACK_STATE:
                found[name] = {
                    key: vars(callback)[key] for key in CALLBACK_STATE[kind] if key in vars(callback)
                }
        return found

    def best_scores(self) -> list[float | None]:
        """The score of each best model that has been saved to a file."""
        return [each.best for each in self._of_kind("ModelCheckpoint", "OrbaxCheckpoint").values()]

    @contextlib.contextmanager
    def restored(self, state: dict[str, dict[str, Any]], *, writes: bool) -> Iterator[None]:
        """Goes around the callbacks' `on_train_begin`, in which they forget, and empty their files."""
        texts = {
            logger: state[name]["text"] if name in state else _text_of(logger)
            for name, logger in self._of_kind("CSVLogger").items()
        }
        for logger, text in texts.items():
            now = _text_of(logger)
            if logger.append and writes and now != text and now.startswith(text):
                write_atomically(logger.filename, text)  # The epochs after the backup will be logged again.
        yield
        for logger, text in texts.items():
            if not logger.append:
                logger.csv_file.write(text)
                logger.csv_file.flush()
                logger.append_header = not text
        for name, (kind, callback) in self._named.items():
            for key in state.get(name, {}).keys() & CALLBACK_STATE.get(kind, ()):
                setattr(callback, key, state[name][key])
        for stopping in self._of_kind("EarlyStopping").values():
            if stopping.wait < stopping.patience:  # It has been given more patience since.
                stopping.stopped_epoch = 0

    def have_stopped(self) -> bool:
        """Whether an `EarlyStopping` has ended the run."""
        return any(each.stopped_epoch for each in self._of_kind("EarlyStopping").values())

    def end(self) -> None:
        """Lets a later `fit` with the same callbacks begin its files with a header."""
        for logger in self._of_kind("CSVLogger").values():
            logger.append_header = True


def _text_of(logger: Any) -> str:
    return read_bytes(logger.filename).decode(errors="replace") if status_if_there(logger.filename) else ""
