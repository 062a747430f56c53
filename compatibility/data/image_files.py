"""Image files for `oi.Images`. Each has its number as its name."""

import tensorflow as tf
from PIL import Image

from compatibility.data.writing import picture, written_once


def image_number(record: tf.Tensor) -> tf.Tensor:
    features = {"image/filename": tf.io.FixedLenFeature([], tf.string)}
    name = tf.io.parse_single_example(record, features)["image/filename"]
    return tf.strings.to_number(tf.strings.regex_replace(name, r"\D", ""), tf.int64)


@written_once
def pets(folder):
    """40 images, of which a quarter are dogs."""
    for n in range(40):
        path = folder / ("cat" if n % 4 else "dog") / f"{n}.jpg"
        path.parent.mkdir(exist_ok=True)
        picture(n, 16, 16 + n % 5).save(path)


@written_once
def visits(folder):
    """`list.csv` names 40 images of 14 patients, in no sorted order."""
    rows = ["path,label,patient\n"]
    for n in (7 * k % 40 for k in range(40)):
        picture(100 + n, 16, 16).save(folder / f"{n}.png")
        rows.append(f"{n}.png,{'well' if n % 5 else 'ill'},P{n // 3}\n")
    (folder / "list.csv").write_text("".join(rows))


@written_once
def kinds(folder):
    """Kinds of file that are read as they are, and kinds that are encoded anew."""
    (folder := folder / "any").mkdir()
    photo, turned = picture(0, 18, 24), Image.Exif()
    turned[0x0112] = 6
    see_through = photo.copy()
    see_through.putalpha(picture(1, 18, 24).convert("L"))
    photo.save(folder / "0.jpg")
    photo.save(folder / "1.jpg", exif=turned)
    photo.convert("CMYK").save(folder / "2.jpg")
    photo.convert("L").save(folder / "3.png")
    photo.convert("P").save(folder / "4.png")
    photo.convert("1").save(folder / "5.png")
    see_through.save(folder / "6.png")
    photo.save(folder / "7.tiff")
    photo.save(folder / "8.webp")
    photo.save(folder / "9.bmp")
