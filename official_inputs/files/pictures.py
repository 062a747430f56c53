"""Reads image files, and encodes anew those that TensorFlow would fail on or show wrongly.

Each `Unusable` here ends a sentence about one image, as in "cat.jpg: it is empty". A `StorageError` or a
`MemoryError` says nothing of the image, and must never leave it out.
"""

import contextlib
import io
import os
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, JpegImagePlugin

from official_inputs.errors import StorageError
from official_inputs.files.access import open_file
from official_inputs.files.retrying import leads_nowhere
from official_inputs.ops.limits import OVER_THE_LIMIT
from official_inputs.problems import Unusable, option

NO_IMAGE, EMPTY = "it is not an image", "it is empty"
# Pillow knows more, but hands some to other programs and takes stray files for others.
_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF")
# Not BMP, where TensorFlow takes a palette's indexes for grey. MPO is the JPEG of many phones.
_DECODED_AS = {"JPEG": "jpeg", "MPO": "jpeg", "PNG": "png", "GIF": "gif", "WEBP": "webp"}
_PHOTOS = ("JPEG", "MPO", "AVIF")
_SMALL_BYTES = 2**20
# What a decoder may ask for: for each pixel, and before the size is known.
_BYTES_A_PIXEL, _BYTES_TO_OPEN = 12, 2**28
# What Pillow doesn't open, by how the file begins.
_UNREAD = {
    rb".{4}ftyp(heic|heix|mif1)": "a HEIC image, which can't be read. Export it as JPEG.",
    rb".{128}DICM": "a DICOM image, which can't be read. Export it as a 16-bit PNG.",
    rb"\xff\x0a|.{4}JXL ": "a JPEG XL image, which can't be read. Export it as JPEG or PNG.",
    rb"II[*+]\0|MM\0[*+]": "a TIFF image that is damaged, or of a rare kind. Export it as PNG.",
    rb"\x89PNG": "a PNG image whose header is damaged. Copy it again.",
    rb"version https://git-lfs": "only Git LFS's pointer to an image. Run `git lfs pull`.",
}
# Of 16 bits the parsers keep the upper 8, so with so many, nothing is brighter than a quarter.
_MOST_DARK_BITS = 14
_JPEG_SCAN, _JPEG_END = b"\xff\xda", b"\xff\xd9"
_USUAL_SEGMENT = re.compile(rb"\xff[\xc0\xc2\xc4\xda\xdb\xdd\xe0-\xef\xfe]")
_END_OF_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7]")
# An orientation other than upright: as EXIF's entry in either order of bytes, and as XMP has it.
_TURNED = [
    re.compile(rb"\x12\x01.\0\x01\0\0\0[^\x01]", re.DOTALL),
    re.compile(rb"\x01\x12\0.\0\0\0\x01\0[^\x01]", re.DOTALL),
    re.compile(rb'tiff:Orientation(="|>)[^1]'),
]
_PNG_DEPTH = 24  # The byte of the file that gives it.


class Stored(NamedTuple):
    encoded: bytes
    format: str
    size: tuple[int, int]  # Width and height.


def read_file(path: str) -> bytes:
    """The bytes of a file that was found. A failure is tried again, and then raises `StorageError`."""
    with contextlib.suppress(OSError), open(path, "rb") as plain_file:  # Quicker, for what is usual.
        size = os.fstat(plain_file.fileno()).st_size
        if size <= _SMALL_BYTES and len(encoded := plain_file.read()) == size:
            return encoded
    with open_file(path, retry_if_missing=True) as file:
        identified(file)  # Refuses what is no image, such as a film, before reading all of it.
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        return file.read(size)


def header_at(path: str) -> Image.Image | None:
    """The image for its size and its EXIF data only, or None if the file is no sound image."""
    try:
        with open_file(path) as file:
            return identified(file)
    except StorageError as error:
        if not leads_nowhere(error.__cause__):
            raise
    except Unusable:
        pass
    return None


def opened(encoded: bytes) -> Image.Image:
    """The image, opened with Pillow. Only its header is read so far."""
    return identified(io.BytesIO(encoded))


def identified(file: BinaryIO) -> Image.Image:
    head = file.read(132)
    Image.init()
    with naming_damage():
        try:
            return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])
        except Image.UnidentifiedImageError:
            pass
    if head.startswith(b"\xff\xd8\xff"):
        raise Unusable(_fault_of_jpeg(file))
    for signature, kind in _UNREAD.items():
        if re.match(signature, head, re.DOTALL):
            raise Unusable(f"it is {kind}")
    raise Unusable(f"{NO_IMAGE}: it begins with {head[:12]!r}" if head else EMPTY)


def _fault_of_jpeg(file: BinaryIO) -> str:
    """`Image.open` drops the reason why it passed over a format."""
    file.seek(0)
    try:
        JpegImagePlugin.JpegImageFile(file)
    except SyntaxError as error:
        if depth := re.search(r"\d+-bit", str(error)):
            return f"it is a {depth[0]} JPEG, and only 8 bits can be read. Export it as a 16-bit PNG."
    return "it is a JPEG image whose header is damaged or cut short. Copy it again."


@contextlib.contextmanager
def naming_damage(picture: Image.Image | None = None) -> Iterator[None]:
    """Turns any of the many errors that Pillow's decoders raise into an `Unusable` that gives the cause."""
    try:
        yield
    except Image.DecompressionBombError as error:
        pixels = int(re.findall(r"\d+", str(error))[0])
        raise Unusable(f"it has {pixels:,} pixels, {OVER_THE_LIMIT}") from None
    except (Unusable, StorageError, MemoryError, ImportError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:  # From the system, and not about the bytes.
            raise
        # libjpeg and libwebp call a lack of memory broken data. This raises then, and touches no page.
        np.empty(_BYTES_A_PIXEL * picture.width * picture.height if picture else _BYTES_TO_OPEN, np.uint8)
        raise Unusable(f"it is damaged or cut short ({error}). Copy it again.") from None


def for_tensorflow(encoded: bytes, picture: Image.Image, *, upright: bool, may_keep: bool) -> Stored:
    """The image in a form that TensorFlow decodes rightly, which is `encoded` itself where possible.

    With `upright`, a photo is turned as its EXIF data says. Whether TensorFlow decodes bytes that are kept is
    the caller's to try, and if it doesn't, `may_keep` is false.
    """
    stored_as = _DECODED_AS.get(str(picture.format))
    with naming_damage(picture):
        looks_right = not (upright and is_turned(picture)) and not _has_transparency(picture)
    if stored_as and looks_right and may_keep:
        return Stored(encoded, stored_as, picture.size)
    pixels = as_shown(picture, upright=upright)
    if picture.format in _PHOTOS:
        return Stored(as_jpeg(pixels, quality=95, subsampling="4:4:4"), "jpeg", pixels.size)
    return Stored(as_png(pixels), "png", pixels.size)


def is_sound_jpeg(encoded: bytes) -> bool:
    """Whether libjpeg reads all of a usual JPEG file. TensorFlow has the same library, so it does too."""
    if not _has_usual_segments(encoded):
        return False
    try:
        picture = JpegImagePlugin.JpegImageFile(io.BytesIO(encoded))
        picture.draft("L", (1, 1))  # All coded data is still read.
        picture.load()
    except Exception:
        return False
    return picture.mode == "L" and not ImageFile.LOAD_TRUNCATED_IMAGES


def _has_usual_segments(encoded: bytes) -> bool:
    """Whether it is baseline or progressive, up to its end marker. Pillow alone forgives a lost end."""
    at = 2 if encoded.startswith(b"\xff\xd8") else len(encoded)
    while _USUAL_SEGMENT.match(marker := encoded[at : at + 2]):
        at += 2 + max(2, int.from_bytes(encoded[at + 2 : at + 4], "big"))
        if marker == _JPEG_SCAN:
            at = end.start() if (end := _END_OF_SCAN.search(encoded, at)) else len(encoded)
    return marker == _JPEG_END


def may_look_different(encoded: bytes) -> bool:
    """Whether an image file may be turned or transparent. Opening it would cost a fifth of decoding it."""
    if encoded.startswith(b"\x89PNG"):
        has_alpha = encoded[_PNG_DEPTH + 1 : _PNG_DEPTH + 2] in (b"\4", b"\6")
        return has_alpha or any(word in encoded for word in (b"tRNS", b"eXIf", b"XML:com.adobe.xmp"))
    if not encoded.startswith(b"\xff\xd8"):
        return encoded.startswith(b"GIF8") or encoded[8:12] == b"WEBP"
    at = 2
    while (marker := encoded[at : at + 2]) != _JPEG_SCAN and b"\xff\xc0" <= marker < b"\xff\xff":
        start, at = at, at + 2 + int.from_bytes(encoded[at + 2 : at + 4], "big")
        if marker == b"\xff\xe1" and any(each.search(encoded, start, at) for each in _TURNED):
            return True
    return marker != _JPEG_SCAN


def orientation(picture: Image.Image) -> int:
    """1 is upright, 2 to 4 are mirrored or upside down, and 5 to 8 lie on their side."""
    value = picture.getexif().get(ExifTags.Base.Orientation, 1)
    return int(value) if value in range(1, 9) else 1


def orientation_of(picture: Image.Image) -> int:
    """The `orientation` that is still to be applied, by the header alone."""
    # Pillow turns a TIFF as it reads it, and would decode all of a PNG to look for EXIF data.
    if picture.format == "TIFF" or (picture.format == "PNG" and "exif" not in picture.info):
        return 1
    with naming_damage():
        return orientation(picture)


def is_turned(picture: Image.Image) -> bool:
    return orientation(picture) > 1


def _may_be_transparent(picture: Image.Image) -> bool:
    return picture.mode in ("RGBA", "LA", "PA") or "transparency" in picture.info


def _alpha_of(picture: Image.Image) -> Image.Image:
    if is_deep_grey(picture):  # Pillow would clip the samples at 255 before it compares them.
        return Image.fromarray(np.uint8(255) * (np.asarray(picture) != picture.info["transparency"]))
    return picture.convert("RGBA").getchannel("A")


def _has_transparency(picture: Image.Image) -> bool:
    return _may_be_transparent(picture) and _alpha_of(picture).getextrema() != (255, 255)


def as_shown(picture: Image.Image, *, upright: bool) -> Image.Image:
    """The pixels as a viewer shows them on a white page, in 8-bit grey or colour."""
    pixels = plain(picture)
    with naming_damage(picture):
        if _has_transparency(picture):
            page = Image.new(pixels.mode, pixels.size, "white")
            pixels = Image.composite(pixels, page, _alpha_of(picture))
        if upright and is_turned(picture):
            # Only the orientation: Pillow can't write back all the EXIF data that cameras write.
            pixels.info = {}
            pixels.getexif()[ExifTags.Base.Orientation] = picture.getexif()[ExifTags.Base.Orientation]
            ImageOps.exif_transpose(pixels, in_place=True)
    return pixels


def is_deep_grey(picture: Image.Image) -> bool:
    """Whether it is grey with 16 bits."""
    return picture.mode.startswith("I;16") or (picture.mode == "I" and picture.format in ("PNG", "PPM"))


def plain(picture: Image.Image) -> Image.Image:
    """The pixels as the parsers see them: 8-bit grey or colour, with alpha and EXIF data ignored."""
    is_deep = is_deep_grey(picture)
    if picture.mode in ("I", "F") and not is_deep:
        raise Unusable(
            "its pixels are signed or 32-bit numbers, of no known range. Save it with 8 or 16 bits."
        )
    with naming_damage(picture):
        if is_deep:  # Pillow would clip them at 255.
            return Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        pixels = picture.convert("L" if picture.mode in ("1", "L", "LA") else "RGB")
    pixels.info = {}  # Or Pillow would write some of it again.
    return pixels


def as_jpeg(pixels: Image.Image, quality: int, subsampling: str) -> bytes:
    """Encodes the pixels as a baseline JPEG. A progressive one takes three times as long to decode."""
    buffer = io.BytesIO()
    pixels.save(buffer, "JPEG", quality=quality, subsampling=subsampling, optimize=True)
    return buffer.getvalue()


def as_png(pixels: Image.Image) -> bytes:
    buffer = io.BytesIO()
    pixels.save(buffer, "PNG")
    return buffer.getvalue()


def has_16_bits(encoded: bytes, picture: Image.Image) -> bool:
    if picture.format == "PNG":
        return encoded[_PNG_DEPTH] == 16
    if picture.format == "PPM" and picture.mode == "RGB":  # Pillow stretches those of another maximum.
        return re.match(rb"P6\s.*?\s65535\s", encoded[:200], re.DOTALL) is not None
    depths = getattr(picture, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, ())
    return is_deep_grey(picture) or (16 in depths and picture.mode in ("RGB", "RGBA"))


def dark_bits(encoded: bytes, picture: Image.Image) -> int:
    """How many bits a 16-bit image uses, if they are so few that it looks dark. Otherwise 0."""
    if not has_16_bits(encoded, picture):
        return 0
    with naming_damage(picture):
        pixels, shift = (picture, 0) if is_deep_grey(picture) else (picture.convert("RGB"), 8)
        highest = int(np.asarray(pixels).max()) << shift
        if shift and not highest:
            highest = int(deep_colours(encoded)[..., :3].max())
    return highest.bit_length() if highest.bit_length() <= _MOST_DARK_BITS else 0


def stretched(encoded: bytes, bits: int | None) -> bytes:
    """A 16-bit image as a PNG whose `bits` lower bits have become the upper. Others stay as they are."""
    if not bits or not has_16_bits(encoded, picture := opened(encoded)):
        return encoded
    with naming_damage(picture):
        samples = np.array(picture, np.uint16) if is_deep_grey(picture) else deep_colours(encoded)
    light = samples if samples.ndim == 2 else samples[..., :3]
    if light.max() >> bits:
        raise Unusable(f"it uses {int(light.max()).bit_length()} bits, more than {option('bits', bits)}")
    light <<= 16 - bits
    if samples.ndim == 2:
        Image.fromarray(samples).save(file := io.BytesIO(), "PNG", exif=picture.info.get("exif"))
        return file.getvalue()
    import cv2

    return cv2.imencode(".png", samples)[1].tobytes()


def deep_colours(encoded: bytes) -> np.ndarray:
    import cv2  # Pillow reads only 8 bits of a colour.

    return np.array(cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_UNCHANGED), np.uint16)
