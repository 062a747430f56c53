"""Fine-tunes a pretrained model on a folder of photos with Keras 3, and saves it for serving.

    pip install huggingface_hub safetensors
    python experiments/fine_tune.py --photos=photos --model_dir=runs/fine --group='^[^_]+'

The folder has a folder for each class. With that --group, plant7_top.jpg and plant7_side.jpg stay on one side
of the split, so the validation score is that for plants which the model has never seen.
"""

import os
import re

import keras
import tensorflow as tf
from absl import app, flags
from keras import layers

import official_inputs as oi

PHOTOS = flags.DEFINE_string("photos", None, "A folder with a folder for each class.", required=True)
MODEL_DIR = flags.DEFINE_string("model_dir", None, "The folder for the models.", required=True)
BACKBONE = flags.DEFINE_string("backbone", "timm/resnet18.a1_in1k", "A ResNet of timm's, or a .keras file.")
GROUP = flags.DEFINE_string(
    "group", r"^[^.]+", "Photos whose names have the same match of this stay together."
)
IMAGE_SIZE = flags.DEFINE_integer("image_size", 224, "The side of the model's input.")
BATCH_SIZE = flags.DEFINE_integer("batch_size", 32, "The batch size.")
HEAD_EPOCHS = flags.DEFINE_integer("head_epochs", 3, "The epochs in which only the new layer learns.")
EPOCHS = flags.DEFINE_integer("epochs", 5, "The epochs after those, in which all layers learn.")


def group_of(path: bytes) -> str:
    name = os.path.basename(os.fsdecode(path))
    if not (match := re.search(GROUP.value, name)):
        raise app.UsageError(f"--group={GROUP.value} matches nothing in {name}.")
    return match[0]


def timm_resnet(name: str) -> keras.Model:
    """A plain ResNet of timm's without its last layer. The names of its weights show its blocks."""
    import huggingface_hub
    import safetensors.numpy

    weights = safetensors.numpy.load_file(huggingface_hub.hf_hub_download(name, "model.safetensors"))

    def convolved(x: keras.KerasTensor, conv: str, norm: str, stride: int = 1) -> keras.KerasTensor:
        kernel = weights[f"{conv}.weight"].transpose(2, 3, 1, 0)
        convolution = layers.Conv2D(kernel.shape[3], kernel.shape[:2], stride, use_bias=False)
        normalization = layers.BatchNormalization(epsilon=1e-5)
        x = normalization(convolution(layers.ZeroPadding2D(len(kernel) // 2)(x)))  # As PyTorch pads.
        convolution.set_weights([kernel])
        parts = ("weight", "bias", "running_mean", "running_var")
        normalization.set_weights([weights[f"{norm}.{part}"] for part in parts])
        return x

    images = keras.Input([None, None, 3])
    x = layers.ReLU()(convolved(images, "conv1", "bn1", 2))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for block in sorted({key[: key.index(".bn1")] for key in weights if ".bn1." in key}, key=numbers_in):
        stride, depth = (
            1 + (block in ("layer2.0", "layer3.0", "layer4.0")),
            2 + (f"{block}.bn3.bias" in weights),
        )
        shortcut = x
        if f"{block}.downsample.0.weight" in weights:
            shortcut = convolved(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        for n in range(1, depth + 1):
            x = convolved(x, f"{block}.conv{n}", f"{block}.bn{n}", stride if n == depth - 1 else 1)
            x = layers.ReLU()(x + shortcut if n == depth else x)
    return keras.Model(images, x)


def numbers_in(text: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", text)))


def save_for_serving(model: keras.Model, fn: oi.InputFn, class_names: list[str], path: str) -> None:
    """A SavedModel that takes files' bytes, and prepares them exactly as validation did."""

    def serve(encoded: tf.Tensor) -> dict[str, tf.Tensor]:
        logits = model(fn.preprocess(encoded), training=False)
        return {"class": tf.gather(class_names, tf.argmax(logits, 1)), "probabilities": tf.nn.softmax(logits)}

    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", serve, [tf.TensorSpec([None], tf.string, "encoded")])
    archive.write_out(path, verbose=False)


def main(_: list[str]) -> None:
    photos = oi.Images(PHOTOS.value)
    rest, held = photos.holdout(0.2, group=list(map(group_of, photos.column("image/filename"))))
    # The parser normalises with ImageNet's mean and deviation, as timm's ResNets expect.
    params = {"output_size": IMAGE_SIZE.value, "crop_area_range": (0.5, 1.0)}
    train = oi.InputFn(rest, "classification", "train", BATCH_SIZE.value, params=params, cache="decoded")
    test = train.replace(source=held, mode="eval")

    keras.utils.set_random_seed(0)
    backbone = (keras.saving.load_model if BACKBONE.value.endswith(".keras") else timm_resnet)(BACKBONE.value)
    images = keras.Input([IMAGE_SIZE.value, IMAGE_SIZE.value, 3])
    features = layers.GlobalAveragePooling2D()(backbone(images))
    model = keras.Model(images, layers.Dense(len(photos.class_names))(features))

    done = 0
    for epochs, learning_rate, is_whole in ((HEAD_EPOCHS.value, 3e-3, False), (EPOCHS.value, 1e-4, True)):
        backbone.trainable = is_whole
        for layer in backbone.layers:  # A few small batches would spoil the statistics that they hold.
            if isinstance(layer, layers.BatchNormalization):
                layer.trainable = False
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(learning_rate), loss, metrics=["accuracy"])
        model.fit(
            train.replace(start_step=done * train.steps_per_epoch)(),
            steps_per_epoch=train.steps_per_epoch,
            initial_epoch=done,
            epochs=(done := done + epochs),
            validation_data=test(),
            shuffle=False,  # The data is shuffled already, and Keras would warn.
            verbose=2,
        )

    os.makedirs(MODEL_DIR.value, exist_ok=True)
    model.save(f"{MODEL_DIR.value}/model.keras")
    if keras.backend.backend() == "tensorflow":
        save_for_serving(model, test, photos.class_names, f"{MODEL_DIR.value}/saved_model")


if __name__ == "__main__":
    app.run(main)
