"""A Keras 3 run that notes which records each step got, and can be continued from its backup."""

import contextlib

import keras

import official_inputs as oi
from compatibility.data.numbered import to_number

_BATCH_SIZE = 4
_STEPS = 8


class _Recorder(keras.Model):
    """Keeps each step's record numbers in a weight, which a backup stores."""

    def __init__(self):
        super().__init__()
        self.seen = self.add_weight(shape=(_STEPS, _BATCH_SIZE), initializer="zeros", trainable=False)
        self.count = self.add_weight(shape=(), initializer="zeros", dtype="int32", trainable=False)
        self.built = True

    def train_step(self, numbers):
        row = keras.ops.one_hot(self.count.value, _STEPS)
        self.seen.assign_add(keras.ops.outer(row, keras.ops.cast(numbers, "float32")))
        self.count.assign_add(1)
        return {"loss": 0.0}  # Keras 3.12 needs a result.


class _PreemptedError(Exception):
    pass


def keras_3_fit(files, backup, parser=to_number, *, stop_after=None, **options) -> list[list[int]]:
    """Fits two epochs of 4 steps, with a backup every 3. Returns the records of all steps so far."""
    fn, model = oi.InputFn(files, parser, "train", _BATCH_SIZE, **options), _Recorder()

    class Preempt(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if model.count.numpy() == stop_after:
                raise _PreemptedError

    callbacks = [oi.BackupAndResume(fn, backup, save_freq=3), Preempt()]
    model.compile("sgd", jit_compile=False)
    with contextlib.suppress(_PreemptedError):
        model.fit(fn(), steps_per_epoch=_STEPS // 2, epochs=2, callbacks=callbacks, shuffle=False, verbose=0)
    return model.seen.numpy()[: model.count.numpy()].astype(int).tolist()
