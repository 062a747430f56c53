"""Advice for photos that are stored much larger than the model sees them."""

import contextlib
import io
import statistics
from typing import Any

import tensorflow as tf
from PIL import Image

from official_inputs.files.image_keys import IMAGE_KEYS
from official_inputs.input_fn import InputFn, pipeline_of
from official_inputs.parsers.sample import SampleKeys

# From here on, most random crops can still be decoded at half their size.
_TOO_LARGE = 3
# As 288 is to 224, which leaves room for the crop.
_MARGIN = 9 / 7


def advice(fn: InputFn, batch_spec: Any) -> str | None:
    """What would speed up decoding, if the first images' median short side is several times the output's."""
    settings = pipeline_of(fn).settings
    params, is_shrunk = settings.params or {}, settings.decoded and settings.decoded.short_side
    if not pipeline_of(fn).images or params.get("raw_shape") or is_shrunk:
        return None
    keys, sides, jpegs = SampleKeys(fn.source._sample()), [], 0
    names = [params["image_field_key"]] if params.get("image_field_key") else IMAGE_KEYS
    for encoded, *_ in (values for name in names for values in keys.values(name) if values):
        with contextlib.suppress(OSError, TypeError, ValueError, Image.DecompressionBombError):
            image = Image.open(io.BytesIO(encoded))
            sides.append(min(image.size))
            jpegs += image.format in ("JPEG", "MPO")
    output = _output_side(batch_spec)
    if not sides or not output or (stored := statistics.median_low(sides)) < _TOO_LARGE * output:
        return None
    can_reduce = 2 * jpegs > len(sides) and not params.get("reduce_jpeg") and not settings.decoded
    command = "records" if all(each.record_files for each in fn.source._record_sets) else "images"
    text = (
        f"The images have a short side of about {stored:,} pixels, and the model gets {output}. Shrink "
        f"them once, with cache=oi.Decoded(short_side={(side := round(_MARGIN * output))}) or with "
        f"`official-inputs convert {command} --short_side={side}`."
    )
    if can_reduce:
        text += " With no new files, the parser's reduce_jpeg=true decodes fewer pixels."
    return text


def _output_side(batch_spec: Any) -> int | None:
    """The longer side of the batch's images, which come first, or are named."""
    inputs = batch_spec[0] if isinstance(batch_spec, tuple) else batch_spec
    image = inputs.get("image") if isinstance(inputs, dict) else inputs
    if isinstance(image, tf.TensorSpec) and image.shape.rank == 4 and image.shape[1:].is_fully_defined():
        return max(image.shape[1:])
    return None
