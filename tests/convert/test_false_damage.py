"""A failure to read an image, or to find memory for it, says nothing of the image."""

import errno
import io
import json
import types

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageFile

import official_inputs as oi
from official_inputs.files import pictures, retrying, storage
from tests.cli.support import run_here
from tests.convert.support import records, tar
from tests.image_files import JPEG, write_files
from tests.support import encode, picture

TIFF, MASK = encode(picture(0), "TIFF"), encode(Image.new("L", (64, 48), 1), "PNG")
FILES = {
    **dict.fromkeys(["photos/a/0.tif", "photos/b/1.tif", "set/images/0.tif", "set/images/1.tif"], TIFF),
    **dict.fromkeys(["masks/0.png", "masks/1.png"], MASK),
    **dict.fromkeys(["set/labels/0.txt", "set/labels/1.txt"], "0 0.5 0.5 0.4 0.4\n"),
    "set/data.yaml": "train: images\nnames: [cat]\n",
    "a.tar": tar({"0.tif": TIFF, "0.cls": "0", "1.tif": TIFF, "1.cls": "1"}),
}
COMMANDS = {
    "images": ["--input=photos"],
    "yolo": ["--input=set/data.yaml", "--split=train"],
    "segmentation": ["--images=set/images", "--masks=masks"],
    "webdataset": ["--input=a.tar"],
}


@pytest.fixture
def fail(tmp_path, monkeypatch):
    """Makes the next reads or decodings of a TIFF file fail, as often as it is told."""
    monkeypatch.setattr(retrying, "time", types.SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: None))
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, FILES)
    left, load = {"EIO": [], "memory": []}, ImageFile.ImageFile.load

    def opened(path, mode="rb"):
        if str(path).endswith(".tif") and left["EIO"] and left["EIO"].pop():
            raise OSError(errno.EIO, "Input/output error")
        return io.FileIO(path, mode)

    def loaded(image):
        if image.format == "TIFF" and left["memory"] and left["memory"].pop():
            raise MemoryError
        return load(image)

    monkeypatch.setattr(pictures, "open", opened, raising=False)
    monkeypatch.setattr(type(storage.storage_of(str(tmp_path))), "open", staticmethod(opened))
    monkeypatch.setattr(ImageFile.ImageFile, "load", loaded)
    return lambda kind, times: left.update({kind: [True] * times})


@pytest.mark.parametrize(
    ("command", "kind"),
    [(each, "memory") for each in COMMANDS] + [(each, "EIO") for each in COMMANDS if each != "webdataset"],
)
def test_a_converter_tries_again_and_then_keeps_the_old_set(fail, capsys, command, kind):
    def convert():
        return run_here(capsys, "convert", command, *COMMANDS[command], "--output=out/a", "--overwrite")

    fail(kind, 3)
    status, out, err = convert()
    assert (status, "Left out" in out) == (0, False), err
    assert len(before := records("out/a-*")) == 2
    fail(kind, 1000)
    status, _, err = convert()
    assert (status, records("out/a-*")) == (1, before)
    assert {"EIO": "Input/output error", "memory": "too little memory"}[kind] in err


def test_a_set_is_not_replaced_by_the_rest_of_a_damaged_input(tmp_path, capsys):
    command = "convert", "images", f"--input={tmp_path}/in", f"--output={tmp_path}/out/a", "--overwrite"
    names = [f"in/{n % 2}/{n}.jpg" for n in range(20)]
    write_files(tmp_path, dict.fromkeys(names, JPEG))
    assert run_here(capsys, *command)[0] == 0
    write_files(tmp_path, dict.fromkeys(names[2:], b""))
    status, _, err = run_here(capsys, *command)
    assert (status, len(records(f"{tmp_path}/out/a-*")), "18 of its 20" in err) == (1, 20, True)


@pytest.mark.parametrize("kind", ["EIO", "memory"])
def test_the_source_stores_no_verdict(fail, kind):
    fail(kind, 1000)
    with pytest.raises(oi.DataError, match=r"\.tif can't be read"):
        oi.Images("photos")
    fail(kind, 3)
    assert len(oi.Images("photos")) == 2


def test_a_verdict_that_an_earlier_release_stored_is_checked_again(tmp_path, monkeypatch):
    monkeypatch.setenv("OFFICIAL_INPUTS_CACHE", str(tmp_path / "index"))
    write_files(tmp_path, {"in/a/0.jpg": JPEG, "in/b/1.jpg": JPEG})
    expected = list(oi.Images(tmp_path / "in"))
    (entry,) = (tmp_path / "index").iterdir()
    arrays = {name: each for name, each in np.load(entry).items() if name not in ("pillow", "originals")}
    files = json.loads(arrays["files"].tobytes())
    files[f"{tmp_path}/in/a/0.jpg"][1] = "it is damaged or cut short (). Copy it again."
    with entry.open("wb") as file:
        np.savez(file, **arrays | {"files": np.frombuffer(json.dumps(files).encode(), np.uint8)})
    assert list(oi.Images(tmp_path / "in")) == expected


def test_a_jpeg_that_passes_without_tensorflow_is_one_that_tensorflow_decodes():
    rng, passed, files = np.random.default_rng(0), 0, []
    for options in ({}, {"progressive": True}, {"restart_marker_blocks": 2}):
        Image.fromarray(rng.integers(0, 256, (24, 32, 3), np.uint8)).save(
            file := io.BytesIO(), "JPEG", **options
        )
        files.append(file.getvalue())
    assert all(map(pictures.is_sound_jpeg, files))
    for number in range(900):
        file = files[number % 3]
        at, marker = rng.integers(2, len(file)), bytes([255, rng.integers(0xC0, 256)])
        for damaged in (
            file[:at],
            file[:at] + marker + file[at + 2 :],
            file[:at] + bytes(40) + file[at + 40 :],
        ):
            if pictures.is_sound_jpeg(damaged):
                passed += 1
                tf.io.decode_jpeg(damaged, 3)
    assert 100 < passed < 1800
