import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import official_inputs as oi
from official_inputs.inspection import contact_sheet as sheets
from official_inputs.inspection import previewing
from official_inputs.inspection.contact_sheet import contact_sheet
from official_inputs.inspection.text_tables import wrapped
from official_inputs.parsers.previews import Preview, preview_of
from official_inputs.parsing.built_in import BuiltIn
from official_inputs.parsing.chains import ChainLink
from tests.cli.support import run_here
from tests.scenes import COLOURS, SIZE, rectangles, scene_record
from tests.support import encode, example, image_record, picture, write_records


def tile_of(record, name, params, mode="train"):
    """Without a pipeline, which would take a second."""
    parser = oi.make_parser(name, params, mode)
    parsed = ChainLink(parser.each)(
        tf.constant(record), seed=tf.constant([1, 2], tf.int64), record_id=tf.constant(0, tf.int64)
    )
    batch = tf.nest.map_structure(lambda x: tf.expand_dims(x, 0), parsed)
    return sheets.tiles_of([previewing.example_at(batch, 0)], preview_of(parser), {1: "red"})[0]


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"dtype": "uint8"},
        {"dtype": "bfloat16", "data_format": "channels_first"},
        {"rescale": 1 / 255, "one_hot": True, "num_classes": 3},
        {"mean": 127.5, "stddev": 127.5},
    ],
    ids=str,
)
def test_normalisation_is_undone(params):
    plain = {"output_size": [48, 64], "aug_crop": False}
    tile = tile_of(image_record(encode(picture(0), "PNG"), 1), "classification", params | plain, "eval")
    np.testing.assert_allclose(tile.pixels, np.asarray(picture(0), int), atol=1)
    assert tile.caption == "red (1)"


@pytest.mark.parametrize(
    ("name", "mode", "params"),
    [
        ("detection", "train", {"include_mask": True, "mask_stride": 2}),
        ("detection", "eval", {"box_format": "xyxy", "data_format": "channels_first"}),
        ("detection", "eval", {"box_format": "xywh", "dtype": "uint8"}),
        ("detection", "eval", {"box_format": "cxcywh", "normalized_boxes": True}),
        ("retinanet", "train", {"box_coder_weights": [10, 10, 5, 5], "max_level": 4, "anchor_size": 3}),
        ("retinanet", "eval", {"max_level": 4}),
        ("maskrcnn", "train", {"include_mask": True, "outer_boxes_scale": 1.5, "max_level": 3}),
        ("maskrcnn", "eval", {"include_mask": True, "max_level": 3}),
    ],
    ids=str,
)
def test_boxes_and_masks_lie_on_their_objects(name, mode, params):
    tile = tile_of(scene_record(2), name, params | {"output_size": [192, 240]}, mode)
    assert sorted(tile.caption.split(", ")) == ["2", "red"]
    for (mark, _), (label, *box) in zip(
        sorted(tile.marks, key=lambda m: m[0].label), rectangles(2), strict=True
    ):
        np.testing.assert_allclose(mark.box, np.multiply(box, 2), atol=0.01)
        assert tuple(tile.pixels[box[0] + box[2], box[1] + box[3]]) == COLOURS[label]
        assert (mark.mask is not None) == params.get("include_mask", False)
        if mark.mask is not None:
            area, covered = (np.prod(each[2:] - each[:2]) for each in (mark.box, mark.mask_box))
            assert mark.mask.mean() * covered == pytest.approx(area, rel=0.1)


@pytest.mark.parametrize(
    ("label", "caption"),
    [
        ([0.02, 0.28, 0.68, 0.02], "2 68%, red (1) 28%"),
        ([0.25, 0.75], "red (1) 75%, 0 25%"),
        ([1.0, 0.0, 1.0], "0, 2"),
        ([-1.5, 2.0], ""),
        (0.25, "0.25"),
    ],
    ids=str,
)
def test_captions(label, caption):
    (tile,) = sheets.tiles_of([(np.zeros((8, 8, 1)), np.array(label))], Preview(), {1: "red"})
    assert tile.caption == caption


@pytest.mark.parametrize(
    "scaled", [lambda x: x, lambda x: x / 255, lambda x: x.transpose(2, 0, 1) / 127.5 - 1]
)
def test_images_of_ones_own_parser_are_found_and_scaled(scaled):
    pixels = np.linspace(0, 255, 8 * 6 * 3).astype(np.uint8).reshape(8, 6, 3)
    (tile,) = sheets.tiles_of([{"id": np.array(3), "photo": scaled(pixels)}], Preview(), {})
    np.testing.assert_array_equal(tile.pixels, pixels)


def test_the_sheet_shows_the_masks():
    record = scene_record(1, encoded=encode(Image.new("RGB", SIZE[::-1]), "PNG"))
    tile = tile_of(record, "detection", {"output_size": [150, 200], "include_mask": True}, "eval")
    sheet = contact_sheet([tile, tile._replace(caption="a long name, " * 20)])
    inked = np.asarray(Image.open(io.BytesIO(sheet)))[6:306, 6:406].any(2)
    ((_, top, left, bottom, right),) = np.rint(np.multiply(rectangles(1), 400 / 120)).astype(int)
    assert inked[top:bottom, left:right].all()
    assert not inked[bottom + 3 :].any()
    assert not inked[:, right + 3 :].any()


def test_the_step_is_the_one_that_training_gets(tmp_path, capsys):
    records = [
        example(image__encoded=encode(picture(n)), image__class__label=n + 1, image__class__text=b"c%d" % n)
        for n in range(12)
    ]
    path = write_records(tmp_path / "a", records)
    expected = [n for _, n in oi.InputFn(path, None, "train", 4, seed=3).records_at(1000)[:3]]
    (tmp_path / "map.csv").write_text(f"{max(expected)},café\n")
    _, out, _ = run_here(
        *(capsys, "preview", path, "--parser=classification", "--params=output_size=8,label_offset=-1"),
        *("--step=1000", "--seed=3", "--global_batch_size=4", "--count=3"),
        *(f"--output={tmp_path}/new/a.png", f"--class_names={tmp_path}/map.csv"),
    )
    assert [line.split() for line in out.split("\n\n")[1].splitlines()[1:]] == [
        [str(row), "a,", str(n), "café" if n == max(expected) else f"c{n}", f"({n})"]
        for row, n in enumerate(expected)
    ]
    assert Image.open(tmp_path / "new/a.png").width == 3 * 230 + 6


def test_a_table_with_several_rows_a_record(tmp_path, capsys):
    path = write_records(tmp_path / "a", [example(x=[n + 0.5, n + 0.75], y=[n, -n]) for n in range(3)])
    flags = [path, "--parser=features", "--params=label=y", "--rows_per_record=2", "--mode=eval"]
    _, out, _ = run_here(
        capsys, "preview", *flags, "--global_batch_size=4", "--step=1", f"--output={tmp_path}/a.png"
    )
    assert [line.split() for line in out.split("\n\n")[1].splitlines()] == [
        ["Row", "File,", "record", "x", "labels"],
        ["0", "a,", "2", "2.5", "2"],
        ["1", "a,", "2", "2.75", "-2"],
    ]
    assert "a.png was not written" in out
    assert not (tmp_path / "a.png").exists()
    assert "whose last step is 0" in run_here(capsys, "preview", *flags, "--step=1")[2]


def test_ids_are_shown_as_text(tmp_path, capsys):
    lines = ["ein Hund läuft", "zwei Katzen schlafen lange"]
    (tmp_path / "text").write_text("\n".join(lines * 20))
    assert (
        run_here(capsys, "convert", "text", f"--input={tmp_path}/text", f"--output={tmp_path}/out/t")[0] == 0
    )
    (model,) = (tmp_path / "out").glob("*.model")
    _, out, _ = run_here(
        *(
            capsys,
            "preview",
            f"{tmp_path}/out",
            "--parser=language_model",
            "--mode=eval",
        ),
        *(f"--params=sentencepiece_model_path={model}", "--global_batch_size=40", "--count=40"),
    )
    assert all(line in out for line in lines)


def test_any_structure_becomes_columns():
    batch = {
        "words": tf.ragged.constant([["a\x1b[2J", "é"], []]),
        "bag": tf.SparseTensor([[1, 5]], [7], [2, 10**12]),
        "more": (tf.constant(0.5), tf.reshape(tf.range(200), [2, 10, 10]), None),
    }
    assert previewing.columns_of([previewing.example_at(batch, row) for row in range(2)]) == [
        ["words", "[a\\x1b[2J é]", "[]"],
        ["bag", "[]", "[7]"],
        ["more.0", "0.5", "0.5"],
        ["more.1", "from 0 to 99", "from 100 to 199"],
    ]


def test_a_wide_table_goes_on_below():
    columns = [["Row", "0"], ["a", "1" * 10], ["b", "2" * 10], ["c", "3" * 50]]
    assert wrapped(columns, 30) == [
        "Row  a           b",
        "0    1111111111  2222222222",
        "",
        "Row  c",
        "0    3333333333333333333333...",
    ]


def test_a_parser_brings_its_own_preview(tmp_path, capsys):
    preview = Preview(texts=lambda example: {"count": "|" * int(example)})
    lengths = BuiltIn(parse=lambda inputs, _: tf.strings.length(inputs.records), preview=preview)
    oi.register_parser("tally")(lambda params, mode: oi.Parser(batch=lengths))
    path = write_records(tmp_path / "a", [b"abc", b"de"])
    status, out, _ = run_here(capsys, "preview", path, "--parser=tally", "--mode=eval")
    assert status == 0
    assert [line.split()[-2:] for line in out.splitlines()[-2:]] == [["|||", "3"], ["||", "2"]]


@pytest.mark.parametrize(("font", "shown"), [("STIXGeneral.ttf", "é \u210a"), (None, "é \\u210a")])
def test_letters_that_the_usual_font_lacks_get_another_or_their_code_points(
    monkeypatch, recwarn, font, shown
):
    installed = [sheets._USUAL_FONT.replace("DejaVuSans.ttf", font)] if font else []
    monkeypatch.setattr(sheets, "_installed", lambda: installed)
    text, chosen = sheets.legible("é \u210a", 13)
    assert (text, chosen.path, len(recwarn)) == (shown, [*installed, sheets._USUAL_FONT][0], not font)
    boxed = [sheets.Tile(np.zeros((9, 9, 3), np.uint8), name, []) for name in "猫犬"]
    assert contact_sheet(boxed[:1]) != contact_sheet(boxed[1:])
