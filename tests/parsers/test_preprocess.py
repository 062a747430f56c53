import struct
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import official_inputs as oi
from official_inputs.files import pictures
from official_inputs.ops import decoding, headers
from tests.image_files import turned, write_files
from tests.support import batches, encode, example, picture, write_records


def _with_tiff(tiff):
    return encode(picture(0), exif=b"Exif\0\0" + tiff)


def _directory(order, kind, value, offset=8):
    mark, padded = {"<": b"II", ">": b"MM"}[order], {3: "H2x", 4: "I"}[kind]
    return mark + struct.pack(f"{order}HIHHHI{padded}I", 42, offset, 1, 0x0112, kind, 1, value, 0)


def _see_through(mode):
    image = picture(1).convert(mode)
    image.putalpha(picture(2).convert("L"))
    return image


def _files():
    palette, deep = picture(3).quantize(8), np.asarray(picture(4).convert("L")).astype(np.uint16) * 257
    return {
        **{f"{n}.{kind}": turned(n, kind) for n in range(1, 9) for kind in ("jpeg", "png")},
        "turned.webp": turned(6, "WEBP"),
        "grey.jpeg": encode(picture(0).convert("L"), exif=b"Exif\0\0" + _directory("<", 3, 8)),
        "alpha.png": encode(_see_through("RGB"), "PNG"),
        "grey_alpha.png": encode(_see_through("L"), "PNG"),
        "alpha.webp": encode(_see_through("RGB"), "WEBP", lossless=True),
        "palette.png": encode(palette, "PNG", transparency=2),
        "one_colour.png": encode(palette.convert("RGB"), "PNG", transparency=tuple(palette.getpalette()[:3])),
        "deep.png": encode(Image.fromarray(deep), "PNG"),
        "plain.gif": encode(palette, "GIF"),
        "plain.bmp": encode(picture(5), "BMP"),
        **_every_depth_and_palette(),
    }


def _every_depth_and_palette():
    # An odd width leaves a part of each line's last byte empty.
    colour = picture(6).crop((0, 0, 37, 21))
    deep = Image.fromarray(np.asarray(colour.convert("L")).astype(np.uint16) // 128 * 40_000)
    images = {mode: colour.convert(mode) for mode in ("1", "L", "RGB")}
    images |= {f"P{count}": colour.quantize(count) for count in (2, 4, 16, 200)}
    files = {}
    for name, image in images.items():
        some = image.getpixel((0, 0))
        files |= {f"{name}.{kind}": encode(image, kind) for kind in ("png", "gif", "bmp")}
        files[f"{name}_clear.png"] = encode(image, "PNG", transparency=some)
        if name != "RGB":
            files[f"{name}_clear.gif"] = encode(image, "GIF", transparency=some, comment="a" * 300, loop=0)
        if name.startswith("P"):  # These are what TensorFlow makes of opaque, with so few bits.
            files |= {
                f"{name}_faint{alpha}.png": encode(image, "PNG", transparency=bytes([alpha] * int(name[1:])))
                for alpha in (1, 3, 15)
            }
    holed = colour.copy()
    holed.putalpha(images["1"])
    film = {"save_all": True, "append_images": [holed.rotate(180)]}
    return files | {
        **{f"holed.{kind}": encode(holed, kind) for kind in ("gif", "bmp", "webp")},
        **{f"film.{kind}": encode(holed, kind, **film) for kind in ("gif", "png", "webp")},
        "own_table.gif": encode(images["P16"], "GIF", transparency=3, include_color_table=True),
        "deep_clear.png": encode(deep, "PNG", transparency=40_000),
        "turned_1.png": encode(images["1"], "PNG", exif=b"Exif\0\0" + _directory("<", 3, 6)),
        "cmyk.jpeg": encode(colour.convert("CMYK")),
        "turned_cmyk.jpeg": encode(colour.convert("CMYK"), exif=b"Exif\0\0" + _directory("<", 3, 6)),
    }


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder, files = tmp_path_factory.mktemp("photos"), _files()
    write_files(folder, {f"{name[-1]}/{name}": content for name, content in files.items()})
    params = {"output_size": [24, 32], "three_augment": True}
    return oi.InputFn(oi.Images(folder), "classification", "train", len(files), params=params)


def test_a_saved_model_gets_the_pixels_of_prediction_exactly(served, tmp_path):
    predicting = served.replace(mode="predict")
    paths = [Path(path) for path, _ in predicting.records_at(0)]
    module = tf.Module()
    module.run = tf.function(served.preprocess, input_signature=[tf.TensorSpec([None], tf.string)])
    tf.saved_model.save(module, tmp_path)
    given = tf.saved_model.load(tmp_path).run([path.read_bytes() for path in paths]).numpy()
    (expected,) = batches(predicting())
    assert given.shape == expected.shape
    assert [path.name for path, a, b in zip(paths, given, expected, strict=True) if (a != b).any()] == []


@pytest.mark.parametrize(
    ("encoded", "message"),
    [
        (b"one file", r"a vector of files' bytes.*\[path.read_bytes\(\)\]"),
        ([b"cat.jpg"], "no JPEG, PNG, GIF, BMP or WebP"),
        ([encode(picture(0).quantize(8), "BMP")[:-9]], "BMP that is compressed, damaged"),
    ],
    ids=["scalar", "path", "cut"],
)
def test_what_is_no_readable_file_is_refused(served, encoded, message):
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=message):
        served.preprocess(encoded)


def test_a_record_s_bmp_has_its_palette_s_colours():
    image = picture(0).quantize(8)
    upwards = encode(image, "BMP")
    downwards = upwards[:22] + struct.pack("<i", -image.height) + upwards[26:]
    for file in (upwards, downwards):
        np.testing.assert_array_equal(decoding.decode_image(file, 3), pictures.opened(file).convert("RGB"))


def test_the_orientation_is_pillows_however_it_is_stored():
    plain = encode(picture(0))
    files = [
        *(_with_tiff(_directory(order, kind, 6)) for order in "<>" for kind in (3, 4)),
        _with_tiff(_directory("<", 3, 9)),
        _with_tiff(_directory(">", 3, 6, offset=2**31 + 5)),
        _with_tiff(_directory("<", 3, 6)[:15]),
        _with_tiff(b""),
        turned(3)[:2] + b"\xff\xff" + turned(3)[2:],
        encode(picture(0), xmp=b'<rdf:Description tiff:Orientation="8"/>'),
        encode(picture(0), xmp=b"<tiff:Orientation>5</tiff:Orientation>"),
        plain + turned(6),  # The second picture of a phone's file has EXIF data of its own.
    ]
    find = tf.function(headers.orientation, input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
    expected = [6, 6, 6, 6, 1, 1, 1, 1, 3, 8, 5, 1]
    with pytest.warns(UserWarning, match="EXIF"):
        assert [pictures.orientation(pictures.opened(file)) for file in files] == expected
    assert [find(file) for file in files] == expected


def test_options_for_the_records_do_not_apply_to_files(tmp_path):
    records = write_records(tmp_path / "raw", [example(pixels=np.asarray(picture(0)).tobytes())])
    params = {"image_field_key": "pixels", "raw_shape": [48, 64, 3], "output_size": 16}
    fn = oi.InputFn(records, "classification", "predict", 1, params=params)
    np.testing.assert_array_equal(fn.preprocess([encode(picture(0), "PNG")]), batches(fn())[0])


def test_a_parser_that_is_not_for_images_in_prediction_is_refused(ten_records):
    with pytest.raises(ValueError, match="built-in one for images"):
        oi.InputFn(ten_records, None, "predict", 2).preprocess([b""])
    with pytest.raises(ValueError, match="Give the parser by name"):
        oi.InputFn(ten_records, oi.Parser(each=tf.identity), "train", 2).preprocess([b""])
