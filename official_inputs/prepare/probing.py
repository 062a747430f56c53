"""Gives each image in a form that TensorFlow decodes rightly. The worker processes load no TensorFlow."""

import contextlib
import dataclasses
import functools
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from PIL import Image

from official_inputs.files import pictures
from official_inputs.files.pictures import Stored
from official_inputs.files.retrying import retry_io
from official_inputs.files.storage import is_remote
from official_inputs.files.workers import parallel_map
from official_inputs.problems import Unusable

Size = tuple[int, int]  # Width and height.
# Decoding takes about a sixth longer at 95, and a quarter less at 75.
_DEFAULT_QUALITY = 90
# Colour at full resolution takes about a sixth longer too.
_SUBSAMPLING = "4:2:0"
USUAL_IMAGE_BYTES = 2**17  # In a bucket, to ask each for its size would take a request.


class ImageFile(NamedTuple):
    """It has a `path`, or is `encoded` in memory. `size` is the one at which it was annotated, if any."""

    path: str | None
    encoded: bytes | None = None
    size: Size | None = None

    def num_bytes(self) -> int:
        if self.encoded is None and is_remote(self.path or ""):
            return USUAL_IMAGE_BYTES
        with contextlib.suppress(OSError):
            if self.encoded is None and self.path:
                return os.path.getsize(self.path)
            return len(self.encoded or b"")
        return 0


@dataclasses.dataclass(frozen=True)
class Treatment:
    """What the options of these names ask for. Only an image that `is_annotated` may stay unturned."""

    short_side: int | None = None
    quality: int | None = None
    bits: int | None = None
    apply_exif: bool | None = None
    is_annotated: bool = False

    @classmethod
    def of(cls, options: Any, *, is_annotated: bool = False) -> "Treatment":
        names = ("short_side", "quality", "bits", "apply_exif")
        return cls(**{name: getattr(options, name, None) for name in names}, is_annotated=is_annotated)

    def size_for(self, size: Size) -> Size:
        scale = min(1, (self.short_side or min(size)) / min(size))
        return round(size[0] * scale), round(size[1] * scale)

    def shrinks(self, picture: Image.Image) -> bool:
        return self.quality is not None or self.size_for(picture.size) != picture.size

    def shrunk(self, pixels: Image.Image) -> Stored:
        size = self.size_for(pixels.size)
        # With the gap, a large photo is first averaged by whole factors, which is faster and looks the same.
        resized = pixels.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)
        with pictures.naming_damage():
            return Stored(
                pictures.as_jpeg(resized, self.quality or _DEFAULT_QUALITY, _SUBSAMPLING), "jpeg", size
            )


class ImageInfo(NamedTuple):
    """An image as it is to be stored.

    Attributes:
        original_digest: A hash of the user's file if it was encoded anew, and otherwise empty.
        dark_bits: How many of its 16 bits it uses, if they are so few that it looks dark.
        may_be_turned: Whether EXIF data turns it, and nothing says which way it was annotated.
        is_untried: Whether it keeps bytes that TensorFlow may fail on.
    """

    stored: Stored
    original_digest: str = ""
    dark_bits: int = 0
    may_be_turned: bool = False
    is_untried: bool = False


def probe_images(
    images: Iterable[ImageFile], treatment: Treatment, count: int | None, *, decodes: bool = True
) -> Iterator[ImageInfo | Unusable]:
    """`probe_image` on all cores. Those that keep their bytes are decoded, so damage shows now.

    A caller that decodes them itself turns off `decodes`.
    """

    def decoded(chunk: list[ImageFile], results: list[ImageInfo | Unusable]) -> list[ImageInfo | Unusable]:
        with contextlib.suppress(MemoryError):
            if not decodes or _decodes(results):
                return results
        return list(map(alone, chunk, results))

    def alone(image: ImageFile, result: ImageInfo | Unusable) -> ImageInfo | Unusable:
        is_sound = retry_io(image.path or "An image", lambda: _decodes([result]), retry_if_missing=True)
        return result if is_sound else probe_image(treatment, image, may_keep=False)

    probe = functools.partial(_probe_and_try if decodes else probe_image, treatment)
    return parallel_map(probe, images, count, ImageFile.num_bytes, decoded)


def _probe_and_try(treatment: Treatment, image: ImageFile) -> ImageInfo | Unusable:
    """Tries a JPEG here, so that a set of photos is converted without the seconds of TensorFlow's import."""
    result = probe_image(treatment, image)
    if isinstance(result, ImageInfo) and result.is_untried and pictures.is_sound_jpeg(result.stored.encoded):
        return result._replace(is_untried=False)
    return result


def probe_image(treatment: Treatment, image: ImageFile, *, may_keep: bool = True) -> ImageInfo | Unusable:
    """A failure to read, or a lack of memory, is tried again and then raises `StorageError`."""
    try:
        return retry_io(
            image.path or "An image", lambda: _probed(treatment, image, may_keep), retry_if_missing=True
        )
    except Unusable as problem:
        return problem.with_traceback(None)


def _probed(treatment: Treatment, image: ImageFile, may_keep: bool) -> ImageInfo:
    if image.encoded is None and not image.path:
        raise Unusable("it has no image")
    original = pictures.read_file(str(image.path)) if image.encoded is None else image.encoded
    picture = pictures.opened(encoded := pictures.stretched(original, treatment.bits))
    size, turned = picture.size, was_turned(picture, image.size) if treatment.is_annotated else True
    if treatment.shrinks(picture):
        stored = treatment.shrunk(pictures.as_shown(picture, upright=True))
    else:
        upright = bool(treatment.apply_exif) if turned is None else turned
        stored = pictures.for_tensorflow(encoded, picture, upright=upright, may_keep=may_keep)
    if image.size not in (None, stored.size):
        raise Unusable(f"the annotations are for a size of {image.size}, but the image has {size}")
    return ImageInfo(
        stored,
        "" if stored.encoded is original else hashlib.sha256(original).hexdigest()[:16],
        0 if treatment.bits else pictures.dark_bits(encoded, picture),
        turned is None and treatment.apply_exif is None,
        stored.encoded is original,
    )


def was_turned(picture: Image.Image, annotated: Size | None) -> bool | None:
    """What the `annotated` size shows, or None if the EXIF data turns the photo and both readings fit."""
    if annotated not in (None, picture.size):
        return True
    is_sideways = pictures.orientation_of(picture) > 4 and picture.width != picture.height
    return False if pictures.orientation_of(picture) == 1 or (annotated and is_sideways) else None


def _decodes(results: Iterable[ImageInfo | Unusable]) -> bool:
    kept = [each.stored.encoded for each in results if isinstance(each, ImageInfo) and each.is_untried]
    if not kept:
        return True
    import tensorflow as tf

    try:
        _decoder()(tf.constant(kept, tf.string))
    except tf.errors.ResourceExhaustedError as error:
        raise MemoryError from error
    except tf.errors.OpError:
        return False
    return True


@functools.cache
def _decoder() -> Callable[..., Any]:
    import tensorflow as tf

    from official_inputs.ops.decoding import decode_image

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def sizes(images: tf.Tensor) -> tf.Tensor:
        size = tf.autograph.experimental.do_not_convert(lambda image: tf.size(decode_image(image, 3)))
        return tf.map_fn(size, images, fn_output_signature=tf.int32, parallel_iterations=1)

    return sizes
