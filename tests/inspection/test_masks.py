import io
import json
import types

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import official_inputs as oi
from official_inputs.inspection import contact_sheet as sheets
from official_inputs.inspection import previewing
from official_inputs.inspection.contact_sheet import contact_sheet
from official_inputs.inspection.summary_text import summary_text
from official_inputs.parsers.previews import preview_of
from tests.cli.support import run_here
from tests.masks import COLOURS, MASK_KEY, labels_of, mask_record, png
from tests.support import write_records

HALVES = np.uint8([[0, 0, 1, 1], [0, 255, 1, 1]])


@pytest.mark.parametrize("parser", [[], ["--parser=segmentation", "--params=num_classes=3,output_size=8"]])
def test_check_counts_pixels_and_lists_what_does_not_fit(tmp_path, capsys, parser):
    records = [
        mask_record(HALVES),
        mask_record(HALVES, **{MASK_KEY: png(HALVES.T)}),
        mask_record(np.uint8([[3]])),
        mask_record(np.uint8([[255, 255]]), image__width=1),
        mask_record(HALVES, **{MASK_KEY: png(COLOURS[HALVES % 2])}),
    ]
    path = write_records(tmp_path / "d-00000-of-00001.tfrecord", records)
    (tmp_path / "d_classes.txt").write_text("ground\nroad\ncar\n")
    status, out, _ = run_here(capsys, "check", path, "--json", *parser)
    result, kind = json.loads(out), "parser" if parser else "mask"
    assert status == 1
    assert [(each["record"], each["kind"]) for each in result["damage"]] == [
        (1, kind),
        (2, kind),
        (3, "mask"),
        (4, kind),
    ]
    causes = ["2 wide and 4 high, but the image 4 and 2", "label 3", "image/width is 1", "colours"]
    assert all(cause in each["message"] for cause, each in zip(causes, result["damage"], strict=True))
    assert [tuple(each.values()) for each in result["masks"]["classes"]] == [
        (0, "ground", False, 6, 2),
        (1, "road", False, 8, 2),
        (2, "car", False, 0, 0),
        (3, None, False, 1, 1),
        (255, None, True, 4, 3),
    ]
    lines = [" ".join(line.split()) for line in summary_text(result).splitlines()]
    assert {"1 8 42.11% 2 road", "Classes with no pixel: car", "Masks with only ignored pixels: 1"} <= set(
        lines
    )


def test_a_class_list_that_cannot_be_used_is_damage(tmp_path, capsys):
    path = write_records(tmp_path / "d-00000-of-00001.tfrecord", [mask_record(HALVES)])
    (tmp_path / "d_classes.txt").write_text("road\nroad\n")
    status, out, _ = run_here(capsys, "check", path)
    assert (status, "The masks' class list can't be used" in out) == (1, True)


@pytest.mark.parametrize("params", [{}, {"resize_eval_groundtruth": False, "groundtruth_padded_size": 80}])
def test_preview_tints_each_class_where_it_lies(params):
    parser = oi.make_parser("segmentation", {"output_size": 80} | params, "eval")
    labels = labels_of(0, 30, 40)
    batch = tf.nest.map_structure(lambda x: x[None], parser.each(mask_record(labels)))
    (tile,) = sheets.tiles_of([previewing.example_at(batch, 0)], preview_of(parser), {})
    np.testing.assert_array_equal(tile.segments.labels[:60], labels.repeat(2, 0).repeat(2, 1))
    assert (tile.segments.labels[60:] == -1).all()

    sheet = Image.open(io.BytesIO(contact_sheet([tile._replace(pixels=np.zeros_like(tile.pixels))])))
    corners = np.asarray(sheet)[12:306:100, 12:406:100]  # A place in each block.
    colours = {
        (label, tuple(colour))
        for label, colour in zip(labels[::10, ::10].flat, corners.reshape(-1, 3), strict=True)
    }
    assert len(colours) == len({colour for _, colour in colours}) == len(np.unique(labels))


def test_preview_names_the_classes(tmp_path):
    path = write_records(tmp_path / "d-00000-of-00001", [mask_record(HALVES)])
    (tmp_path / "d_classes.txt").write_text("ground\nroad\n")
    fn = oi.InputFn(path, None, "eval", 1)
    recipe = types.SimpleNamespace(name="segmentation", params={"mask_values": [1, 0]})
    names = previewing._names_in_records(fn, recipe, None, [])
    assert sheets.LabelOverlay.of(np.int32([[0, 0, 0, 1, -1]]), names).caption == "road 75%, ground 25%"
