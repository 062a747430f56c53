import csv
import io
import re

import cv2
import numpy as np
import pytest
from official.vision.dataloaders import segmentation_input
from PIL import Image

from official_inputs import limits
from official_inputs.formats import segmentation
from tests.cli.support import run_here
from tests.convert.support import features, records, write_files
from tests.support import encode, picture

PHOTO = encode(picture(0))  # 64 by 48.
LABELS = np.zeros((48, 64), np.uint8)
LABELS[4:20, 8:30], LABELS[30:, 40:] = 1, 2
VOID = np.where(np.arange(48)[:, None] == 25, 255, LABELS).astype(np.uint8)
BINARY = (LABELS > 0).astype(np.uint8)
COLOURS = np.array([[0, 0, 0], [10, 200, 30], [128, 64, 128]], np.uint8)
VOC = np.zeros((256, 3), np.uint8)
VOC[[1, 2, 255]] = [128, 0, 0], [0, 128, 0], [224, 224, 192]


def saved(pixels, form="PNG", palette=None, **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    if palette is not None:
        image.putpalette(palette.ravel().tolist())
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def deep(pixels):
    return cv2.imencode(".png", pixels[..., ::-1].astype(np.uint16))[1].tobytes()


def with_pixel(pixels, value):
    changed = pixels.copy()
    changed[0, 0] = value
    return saved(changed)


WHITE_FIRST = saved(1 - BINARY, palette=np.array([[255] * 3, [0] * 3]))
BLACK_FIRST = saved(BINARY, palette=np.array([[0] * 3, [255] * 3]))


def with_masks(*masks):
    return {
        f"{kind}/{n}.{end}": content
        for n, mask in enumerate(masks)
        for kind, end, content in (("images", "jpg", PHOTO), ("masks", "png", mask))
    }


SOFT = saved(
    Image.fromarray(np.kron(BINARY * 255, np.ones((3, 3), np.uint8)))
    .rotate(3)
    .resize((64, 48), Image.Resampling.BILINEAR)
)


@pytest.fixture
def convert(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(files, *flags, classes=None):
        write_files(tmp_path, files | ({"classes.txt": classes} if classes else {}))
        usual = (
            "--images=images",
            "--masks=masks",
            "--output=out/train",
            *["--classes=classes.txt"] * bool(classes),
        )
        return run_here(capsys, "convert", "segmentation", *usual, *flags)

    return run


def masks(files="out/train-*"):
    found = (each["image/segmentation/class/encoded"][0] for each in features(files))
    return [np.asarray(Image.open(io.BytesIO(each)).convert("L")).tolist() for each in found]


def test_model_garden_reads_the_result(convert):
    status, out, _ = convert(with_masks(saved(VOID, palette=VOC)))
    assert (status, "num_classes=3" in out) == (0, True)
    parse = segmentation_input.Parser([48, 64]).parse_fn(is_training=False)
    image, labels = parse(segmentation_input.Decoder().decode(*records("out")))
    assert image.shape == (48, 64, 3)
    np.testing.assert_array_equal(labels["masks"][..., 0], VOID)
    np.testing.assert_array_equal(labels["valid_masks"][..., 0], VOID != 255)
    assert features("out")[0]["image/encoded"] == [PHOTO]


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (saved(VOID), VOID),
        (saved(VOID.astype(np.uint16)), VOID),
        (saved(VOID.astype(np.float32), "TIFF"), VOID),
        (saved(np.dstack([VOID] * 3)), VOID),
        (saved(LABELS, palette=COLOURS[::-1], transparency=0), LABELS),
        (saved(VOC[VOID]), VOID),
        (saved(COLOURS[LABELS], "BMP"), LABELS),
        (saved(np.dstack([COLOURS[LABELS], BINARY * 255])), LABELS),
        (saved(np.dstack([COLOURS[LABELS], BINARY * 0])), LABELS),
        (saved(np.dstack([BINARY * 0, BINARY * 255])), BINARY),
        (saved(BINARY * 255), BINARY),
        (saved(BINARY.astype(bool)), BINARY),
        (saved(BINARY.astype(np.uint16) * 65535), BINARY),
        (WHITE_FIRST, BINARY),
        (saved(255 - BINARY * 255, "BMP", palette=np.arange(256)[::-1].repeat(3)), BINARY),
        (deep(np.dstack([VOID] * 3)), VOID),
        (deep(np.dstack([LABELS] * 3).astype(int) * 257), LABELS),
        (deep(COLOURS[LABELS]), LABELS),
        (deep(COLOURS[LABELS].astype(int) * 257), LABELS),
    ],
    ids=lambda value: "",
)
def test_every_form_of_mask_and_its_table_for_other_splits(convert, mask, expected):
    assert convert(with_masks(mask))[0] == 0
    assert convert({}, "--output=out/val", "--classes=out/train_mask_values.csv")[0] == 0
    assert masks() == masks("out/val-*") == [expected.tolist()]


def test_palettes_that_differ_count_by_colour(convert):
    _, _, errors = convert(
        with_masks(saved(LABELS, palette=COLOURS), saved(2 - LABELS, palette=COLOURS[::-1]))
    )
    assert (masks(), "another palette" in errors) == ([LABELS.tolist()] * 2, True)


@pytest.mark.parametrize(
    ("mask", "classes"),
    [
        (LABELS, "\ufeffsky\r\ntall tree\r\nroad 2\r\n"),
        (LABELS, "Pixel Value, Class\n0, sky\n1, tall tree\n2, road 2\n"),
        (LABELS * 100, "name;value\nroad 2;200\nsky;0\ntall tree;100\n"),
        (LABELS, "id,name,Remarks\n0.0,sky,blue\n1.0,tall tree,\n2.0,road 2,7\n"),
        (COLOURS[LABELS], "sky,0.0,0.0,0.0\ntall tree,10.0,200.0,30.0\nroad 2,128.0,64.0,128.0\n"),
        (LABELS + 1, "1 sky\n2 tall tree\n3 road 2"),
        (COLOURS[LABELS], "name,r,g,b\nsky,0,0,0\ntall tree,10,200,30\nroad 2,128,64,128\n"),
        (COLOURS[LABELS], "name,b,g,r\nsky,0,0,0\ntall tree,30,200,10\nroad 2,128,64,128\n"),
        (COLOURS[LABELS], "0 0 0\t\tsky\n10 200 30\ttall tree\n128 64 128\troad 2\n"),
        (
            COLOURS[LABELS],
            "# label:color_rgb:parts:actions\nsky:0,0,0::\ntall tree:10,200,30::\nroad 2:128,64,128::",
        ),
        (COLOURS[LABELS], "#000000,sky\n#0AC81E,tall tree\n#804080,road 2\n"),
        (COLOURS[LABELS], 'sky,"(0, 0, 0)"\ntall tree,"(10, 200, 30)"\nroad 2,"(128, 64, 128)"\n'),
        (COLOURS[LABELS], "id,name,r,g,b\n0,sky,0,0,0\n1,tall tree,10,200,30\n2,road 2,128,64,128\n"),
        (LABELS, "id,name,r,g,b\n0,sky,0,0,0\n1,tall tree,10,200,30\n2,road 2,128,64,128\n"),
    ],
    ids=lambda value: "",
)
def test_tables_of_classes(tmp_path, convert, mask, classes):
    status, _, errors = convert(with_masks(saved(mask)), classes=classes)
    assert status == 0, errors
    assert (masks(), (tmp_path / "out/train_classes.txt").read_text()) == (
        [LABELS.tolist()],
        "sky\ntall tree\nroad 2\n",
    )


@pytest.mark.parametrize(
    ("mask", "classes", "labels"),
    [
        (LABELS, "0,ignore\n1,thing\n2,thing", [255, 0, 0]),
        (np.minimum(LABELS * 128.0, 255).astype(np.uint8), "0,a\n128,b\n255,c", [0, 1, 2]),
        (BINARY * 255, "ground\nroad", [0, 1, 1]),
        (BINARY * 255, "0,ground\n1,road\n255,void", [0, 255, 255]),
    ],
    ids=lambda value: "",
)
def test_a_table_joins_and_ignores(convert, mask, classes, labels):
    convert(with_masks(saved(mask)), classes=classes)
    assert masks() == [np.take(labels, LABELS).tolist()]


def test_threshold(convert):
    convert(with_masks(saved(BINARY * 255, "JPEG", quality=90), SOFT), "--threshold=128")
    assert masks() == [BINARY.tolist(), (np.asarray(Image.open(io.BytesIO(SOFT))) >= 128).tolist()]


@pytest.mark.parametrize(
    ("image", "mask", "flags"),
    [
        ("images/{}.jpg", "masks/{}_mask.png", ()),
        ("images/Café{}.JPG", "masks/cafe\u0301{}.jpg.png", ()),
        ("images/img{}.jpg", "masks/seg{}.png", ()),
        ("images/{}_sat.jpg", "masks/{}_mask.png", ()),
        ("images/{}_training.tif", "masks/{}_manual1.gif", ()),
        ("images/um_{}.jpg", "masks/um_road_{}.png", ()),
        ("images/case_{}_0000.jpg", "masks/case_{}.png", ()),
        ("images/{}_2020.jpg", "masks/{}_2021.png", ("--image_suffix=_2020.jpg",)),
        ("images/{}.jpg", "images/{}_L.png", ("--masks=images",)),
        ("images/image_{}.jpg", "images/mask_{}.png", ("--masks=images",)),
        ("images/film {}/a.jpg", "masks/film {}/a.png", ()),
        ("images/day/{}.jpg", "masks/{}.png", ()),
        ("images/{}.jpg", "images/gt/{}.png", ("--masks=images/gt",)),
        ("images/a{}_jpg.rf.1f.jpg", "images/a{}_jpg.rf.1f_mask.png", ("--masks=images",)),
        ("images/{}.jpg", "images/{}.png", ("--masks=images", "--mask_suffix=.png")),
    ],
)
def test_each_image_gets_its_own_mask(convert, image, mask, flags):
    files = {image.format(n): PHOTO for n in (1, 11, 2)} | {
        mask.format(n): saved(BINARY * n) for n in (1, 11, 2)
    }
    status, out, errors = convert(files, *flags)
    assert (status, "Left out" in out) == (0, False), errors
    names = [each["image/filename"][0].decode() for each in features("out")]
    assert dict(zip(names, map(np.max, masks()), strict=True)) == {image.format(n)[7:]: n for n in (1, 11, 2)}


def test_cityscapes_kinds_of_mask(convert):
    files = {f"images/ulm/ulm_0{n}_19_leftImg8bit.png": PHOTO for n in range(3)}
    for kind, mask in {"color": COLOURS[BINARY], "labelIds": LABELS}.items():
        files |= {f"masks/ulm/ulm_0{n}_19_gtFine_{kind}.png": saved(mask) for n in range(3)}
    status, _, errors = convert(files)
    assert (status, "several kinds of mask" in errors, "--mask_suffix=_gtFine_labelIds.png" in errors) == (
        1,
        True,
        True,
    )
    assert (convert({}, "--mask_suffix=labelIds")[0], masks()) == (0, [LABELS.tolist()] * 3)


def test_the_mask_of_the_very_name_wins(convert):
    _, out, _ = convert(with_masks(saved(LABELS)) | {"masks/0_color.png": saved(COLOURS[BINARY])})
    assert (masks(), "0_color.png: no image" in out) == ([LABELS.tolist()], True)


def test_folders_of_two_splits_are_refused(convert):
    files = {"train/images/0.jpg": PHOTO, "val/masks/0.png": saved(LABELS)}
    assert "different splits" in convert(files, "--images=train/images", "--masks=val/masks")[2]


def test_a_split_with_only_background_is_named(convert):
    status, _, errors = convert(with_masks(saved(BINARY * 0)), classes="a\nb\nc")
    assert (status, "same label" in errors) == (0, True)


def test_voc_image_sets(convert):
    sets = {"Main/train": "0\n1\n", "Segmentation/train": "1\n", "Segmentation/val": "0\n"}
    sets = {f"ImageSets/{name}.txt": ids for name, ids in sets.items()}
    status, _, errors = convert(with_masks(saved(BINARY), saved(LABELS)) | sets)
    assert (status, "--split=train" in errors) == (1, True)
    assert (convert({}, "--image_set=train")[0], masks()) == (0, [LABELS.tolist()])


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{split}/{n}.jpg", "masks/{split}/{n}.png"),
        ("{split}/images/{n}.jpg", "{split}/labels/{n}.png"),
        ("{split}_images/{n}.jpg", "{split}_masks/{n}.png"),
        ("{split}/{n}.jpg", "{split}_labels/{n}_L.png"),
        ("{split}/{n}.jpg", "{split}/{n}_mask.png"),
        ("images/{split}/{n}.jpg", "masks/{n}.png"),
        ("leftImg8bit/{split}/ulm/{n}_leftImg8bit.png", "gtFine/{split}/ulm/{n}_gtFine_labelIds.png"),
        ("JPEGImages/{n}.jpg", "SegmentationClass/{n}.png"),
    ],
)
def test_one_path_is_enough(tmp_path, capsys, image, mask):
    files = {}
    for split, numbers in {"train": [1, 2, 3], "val": [4, 5]}.items():
        files |= {image.format(split=split, n=n): PHOTO for n in numbers}
        files |= {mask.format(split=split, n=n): saved(BINARY * n) for n in numbers}
        if "JPEG" in image:
            files[f"ImageSets/Segmentation/{split}.txt"] = "\n".join(map(str, numbers))
            files |= {f"SegmentationObject/{n}.png": saved(LABELS) for n in numbers}
            files |= {f"JPEGImages/1{n}.jpg": PHOTO for n in numbers}
    write_files(root := tmp_path / "set", files)
    assert [name[:3] for name in segmentation.splits(str(root))] == ["tra", "val"]
    command = "convert", str(root), f"--output={tmp_path}/out/a", "--overwrite"
    assert "--split=train" in run_here(capsys, *command)[2]
    for split, expected in {"validation": [4, 5], "all": [1, 2, 3, 4, 5]}.items():
        status, _, errors = run_here(capsys, *command, f"--split={split}")
        assert status == 0, errors
        assert list(map(np.max, masks(f"{tmp_path}/out/a-*"))) == expected


def test_a_folder_brings_its_classes(tmp_path, capsys):
    table = "Pixel Value, Class\n0, sky\n1, tree\n2, road\n"
    write_files(tmp_path / "in", {"a.jpg": PHOTO, "a_mask.png": saved(LABELS), "_classes.csv": table})
    run_here(capsys, "convert", f"{tmp_path}/in", f"--output={tmp_path}/out/a")
    assert (tmp_path / "out/a_classes.txt").read_text() == "sky\ntree\nroad\n"


@pytest.mark.parametrize("classes", [None, "ground\nroad", "0,ground\n255,road"])
def test_black_and_white_count_by_colour(convert, classes):
    convert(with_masks(WHITE_FIRST, BLACK_FIRST, saved(BINARY * 255)), classes=classes)
    assert masks() == [BINARY.tolist()] * 3


@pytest.mark.parametrize("classes", [None, "ground\nroad"])
@pytest.mark.parametrize(
    "stray",
    [
        with_pixel(BINARY * 255, 2),
        with_pixel(BINARY * 255, 1),
        with_pixel(np.dstack([BINARY * 255] * 3), (9, 0, 0)),
    ],
    ids=["2", "1", "colour"],
)
def test_a_mask_with_a_stray_pixel_is_named(convert, stray, classes):
    _, out, _ = convert(with_masks(stray, *[saved(BINARY * 255)] * 2), classes=classes)
    assert (masks(), "masks/0.png: it has" in out) == ([BINARY.tolist()] * 2, True)


def test_16_bits_are_kept_or_named(convert):
    greys, colours = np.dstack([LABELS.astype(int) + 300] * 3), COLOURS[LABELS].astype(int) + 300
    _, out, _ = convert(with_masks(deep(greys), deep(colours)), classes="300,a\n301,b\n302,c")
    assert (masks(), "1.png: its colours need 16 bits" in out) == ([LABELS.tolist()], True)


def test_names_that_look_like_formulas_stay_text(tmp_path, convert):
    names = ["=1+1", "@SUM(A1,A2)", "'=x"]
    convert(with_masks(saved(LABELS)), classes="\n".join(names))
    rows = list(csv.reader((tmp_path / "out/train_mask_values.csv").read_text().splitlines()))
    assert [name for _, name in rows[1:4]] == [f"'{name}" for name in names]
    convert({}, "--output=out/val")
    assert (tmp_path / "out/val_classes.txt").read_text().splitlines() == names


@pytest.mark.parametrize("limit", ["CLASS_LINE", "CLASSES"])
def test_a_table_has_limits(convert, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, getattr(limits, limit)._replace(most=2))
    assert "which is the limit" in convert(with_masks(saved(LABELS)), classes="0,a\n1,b\n2,c\n3,d")[2]


def test_what_is_left_out_is_named(convert):
    bad = [saved(LABELS[:10]), saved(LABELS)[:60], saved(LABELS * 2)]
    bad.append(saved(LABELS, "TIFF", save_all=True, append_images=[Image.fromarray(BINARY)]))
    files = with_masks(*bad, *[saved(LABELS)] * 9) | {"images/x.jpg": PHOTO, "masks/y.png": saved(LABELS)}
    _, out, _ = convert(files, "--max_left_out=1", classes="a\nb\nc")
    for cause in (
        r"0.jpg: .*\(64, 10\)",
        "1.jpg: its mask .* damaged",
        "2.jpg: .* has 4",
        "3.jpg: .* has 2 pages",
        "x.jpg: it has no mask",
        "y.png: no image",
    ):
        assert re.search(f"Left out: .*{cause}", out), cause
    assert masks() == [LABELS.tolist()] * 9


@pytest.mark.parametrize(
    ("files", "classes", "message"),
    [
        (with_masks(saved(BINARY * 255)), "a\nb\nc", "white is ignored"),
        (with_masks(saved(BINARY * 0)), None, "same label"),
        (with_masks(with_pixel(BINARY * 255, 2)), None, "0.png, there is 2, in stray pixels"),
        (with_masks(saved(LABELS), *[saved(BINARY * 255)] * 2), None, "0.png: it has the value 2"),
        (
            with_masks(saved(LABELS, palette=COLOURS), saved(2 - LABELS, palette=COLOURS[::-1])),
            "a\nb\nc",
            "another order",
        ),
        (
            with_masks(saved(LABELS)) | {f"images/x{n}.jpg": PHOTO for n in range(3)},
            None,
            "3 of its 4 images",
        ),
        ({"images/a_1.jpg": PHOTO, "masks/a_2.png": saved(LABELS)}, None, "No mask's name fits"),
        (with_masks(saved(LABELS, "JPEG")), None, "JPEG files.*--threshold=128"),
        (with_masks(SOFT), None, "blended edges.*--threshold=128"),
        (
            with_masks(saved(Image.fromarray(COLOURS[LABELS]).rotate(3, Image.Resampling.BILINEAR))),
            None,
            "blended",
        ),
        (with_masks(saved(LABELS * 100)), None, "values 0, 100, 200, which seem not to be labels"),
        (with_masks(saved(BINARY), saved(BINARY * 255)), None, "no mask has both.*--threshold=1"),
        (with_masks(saved(LABELS), saved(COLOURS[LABELS])), None, "0.png is grey, and .*1.png has colours"),
        (with_masks(saved(LABELS)), "cat\ndog", "0.png, there is 2, which classes.txt lacks"),
        (with_masks(saved(COLOURS[LABELS])), "a\nb\nc", "classes.txt gives no colours"),
        (with_masks(saved(LABELS)), "0,a\n1,b\n1,c", "gives 1 to 'b' and to 'c'"),
        (with_masks(saved(LABELS)), "0,a\n1,b\nc", "line 3 is 'c'"),
        (with_masks(saved(LABELS)), "name\na\nb\nc", "has a header, and line 2 is 'a'"),
        (with_masks(saved(LABELS)), "0E+00,a\n1E+00,b\n2E+00,c", "line 1 is"),
        (with_masks(saved(LABELS)), '{"0": "a"}', "JSON"),
        ({"images/a.jpg": PHOTO, "masks/b.png": saved(LABELS)}, None, "No mask's name fits"),
        ({"images/train_1.jpg": PHOTO, "masks/val_1.png": saved(LABELS)}, None, "No mask's name fits"),
        ({"images/a.jpg": PHOTO, "masks/a.txt": "0 .5 .5 .1 .1"}, None, "convert yolo"),
        (
            {f"{kind}/{split}/a.png": PHOTO for kind in ("images", "masks") for split in ("train", "val")},
            None,
            "has the splits train, val",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tmp_path, convert, files, classes, message):
    status, _, errors = convert(files, classes=classes)
    assert (status, bool(re.search(message, errors))) == (1, True), errors
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize(
    ("train", "validation", "expected"),
    [
        (saved(COLOURS[LABELS]), saved(COLOURS[BINARY * 2]), BINARY * 2),
        (BLACK_FIRST, WHITE_FIRST, BINARY),
        (saved(BINARY * 255), WHITE_FIRST, BINARY),
    ],
    ids=lambda value: "",
)
def test_validation_takes_the_values_of_the_training_set(convert, train, validation, expected):
    convert(with_masks(train))
    convert(with_masks(validation), "--output=out/val")
    assert masks("out/val-*") == [expected.tolist()]


def test_white_is_not_ignored_because_the_training_set_has_ones(convert):
    convert(with_masks(saved(BINARY)))
    status, _, errors = convert(with_masks(saved(BINARY * 255)), "--output=out/val")
    assert (status, "white is ignored" in errors) == (1, True)


@pytest.mark.parametrize("orientation", [3, 6])
def test_a_mask_is_turned_with_its_photo(convert, orientation):
    (exif := Image.Exif())[274] = orientation
    convert({"images/0.png": saved(COLOURS[LABELS], exif=exif), "masks/0.png": saved(LABELS, exif=exif)})
    assert masks() == [np.rot90(LABELS, {3: 2, 6: -1}[orientation]).tolist()]
    np.testing.assert_array_equal(
        Image.open(io.BytesIO(features("out")[0]["image/encoded"][0])), COLOURS[masks()[0]]
    )


@pytest.mark.parametrize(("turns", "has_exif"), [(0, False), (-1, False), (0, True)])
def test_the_photo_is_turned_to_fit_its_mask(convert, turns, has_exif):
    (exif := Image.Exif())[274] = 6
    mask = saved(np.rot90(LABELS, turns), **({"exif": exif} if has_exif else {}))
    convert({"images/0.png": saved(COLOURS[LABELS], exif=exif), "masks/0.png": mask})
    photo = Image.open(io.BytesIO(features("out")[0]["image/encoded"][0]))
    np.testing.assert_array_equal(photo, COLOURS[masks()[0]])
