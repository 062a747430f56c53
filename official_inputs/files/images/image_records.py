"""Makes images' records on all cores, and has TensorFlow decode those that are kept as they are."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from official_inputs.files import workers
from official_inputs.files.images.image_features import IMAGE_KEY
from official_inputs.files.retrying import patiently
from official_inputs.progress import progress_bar

_CHUNK_IMAGES, _CHUNK_BYTES = 128, 2**20
# Fewer are done before processes would have started. Threads do for large ones, whose codecs take the time.
_IMAGES_FOR_PROCESSES = 500


@dataclasses.dataclass
class Converted:
    """What became of one image. `left_out` has a line for each thing that could not be used."""

    record: bytes | None = None
    left_out: list[str] = dataclasses.field(default_factory=list)
    is_original: bool = False
    dark_bits: int = 0  # How many of its 16 bits it uses, if they are so few that it looks dark.
    objects: int = 0
    may_be_turned: bool = False


Result = TypeVar("Result", bound=Converted)
# Takes an image, and whether its bytes may be kept as they are.
Converter = Callable[[Any, bool], Result]


def converted(
    convert: Converter[Result],
    images: Iterable[Any],
    title: str | None = "Converting",
    *,
    count: int | None = None,
) -> Iterator[Result]:
    """The result for each of `images`, which have a `path`, or `nbytes` if they are in memory.

    With a `count`, `images` may be an iterator, of which only a little is read ahead. With no `title`, no
    progress is shown. A failure to read, or a lack of memory, is tried again and then raises `StorageError`.
    """
    count = len(images) if count is None else count  # type: ignore[arg-type]
    with workers.Processes() if count >= _IMAGES_FOR_PROCESSES else contextlib.nullcontext() as pool:

        def finish(chunk: list[Any]) -> list[Result]:
            results = pool.run(_each, convert, chunk) if pool else _each(convert, chunk)
            with contextlib.suppress(MemoryError):
                if _decodes(results):
                    return results
            return [_tried_alone(convert, *pair) for pair in zip(chunk, results, strict=True)]

        # While one thread waits for TensorFlow, another keeps a process busy.
        chunks = workers.in_parallel(finish, _chunks(images), 2 * workers.CORES if pool else workers.CORES)
        bar = progress_bar(title or "", total=count, unit="image", delay=1, disable=not title)
        with contextlib.closing(chunks), bar:  # type: ignore[type-var]
            for results in chunks:
                yield from results
                bar.update(len(results))


def _each(convert: Converter[Result], images: list[Any]) -> list[Result]:
    return [_retried(image, functools.partial(convert, image, True)) for image in images]


def _tried_alone(convert: Converter[Result], image: Any, result: Result) -> Result:
    """`result`, or if TensorFlow can't decode its image, one that is encoded anew or left out."""
    return _retried(image, lambda: result if _decodes([result]) else convert(image, False))


def _retried(image: Any, call: Callable[[], Result]) -> Result:
    return patiently(getattr(image, "path", "") or getattr(image, "name", "An image"), call, was_there=True)


def _chunks(images: Iterable[Any]) -> Iterator[list[Any]]:
    chunk, size = [], 0
    for image in images:
        chunk.append(image)
        with contextlib.suppress(OSError):
            size += image.nbytes if hasattr(image, "nbytes") else os.path.getsize(image.path)
        if len(chunk) == _CHUNK_IMAGES or size >= _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    yield chunk


def _decodes(results: Sequence[Converted]) -> bool:
    import tensorflow as tf

    records = [each.record for each in results if each.is_original]
    try:
        _decoder()(tf.constant(records, tf.string))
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
    def sizes(records: tf.Tensor) -> tf.Tensor:
        images = tf.io.parse_example(records, {IMAGE_KEY: tf.io.FixedLenFeature([], tf.string)})[IMAGE_KEY]
        size = tf.autograph.experimental.do_not_convert(lambda image: tf.size(decode_image(image, 3)))
        return tf.map_fn(size, images, fn_output_signature=tf.int32, parallel_iterations=1)

    return sizes
