import gzip
import json
import pathlib
import random
import struct

import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.files import framing
from official_inputs.inspection import inputs
from tests.cli.support import run_here
from tests.scenes import rectangles, scene_record
from tests.support import encode, example, image_record, picture, write_records

TEN = [b"record %03d" % n for n in range(10)]  # With its framing, each has 26 bytes.


def checked(capsys, *arguments):
    status, out, _ = run_here(capsys, "check", *map(str, arguments), "--json")
    return status, json.loads(out)


def places(result):
    return [(each["kind"], pathlib.Path(each["file"]).name, each["record"]) for each in result["damage"]]


def flip(path, *offsets):
    data = bytearray(pathlib.Path(path).read_bytes())
    for offset in offsets:
        data[offset] ^= 4
    pathlib.Path(path).write_bytes(data)


def test_all_damage_is_listed(tmp_path, capsys):
    shard = [tmp_path / f"d-{n:05}-of-00010" for n in range(10)]
    for n in (0, 1, 2, 3, 4, 9):
        write_records(shard[n], TEN)
    flip(shard[0], 26 * 2 + 15, 26 * 7 + 24)
    flip(shard[1], 26 * 3 + 1)
    shard[2].write_bytes(shard[2].read_bytes()[: 26 * 4 + 5])
    shard[3].write_bytes(gzip.compress(shard[3].read_bytes())[:-4])
    huge = struct.pack("<Q", 2**40)
    shard[4].write_bytes(shard[4].read_bytes() + huge + framing._checksum(huge))
    shard[5].write_text("version https://git-lfs.github.com/spec/v1")
    shard[7].write_bytes(gzip.compress(shard[9].read_bytes()) + b"trailing rubbish")

    status, out, _ = run_here(capsys, "check", f"{tmp_path}/d@10")
    lines = out.replace(f"{tmp_path}/d-0000", "").replace("-of-00010", "").splitlines()
    expected = [
        "6 is missing",
        "8 is missing",
        "0, record 2 (byte 52): the record fails its checksum",
        "0, record 7 (byte 182): the record fails its checksum",
        "1, record 3 (byte 78): the record's header is damaged",
        "2, record 4 (byte 104): the file ends inside this record",
        "3, record 10 (byte 260): the file ends inside this record",
        "4, record 10 (byte 260): the record has 1,099,511,627,776 bytes",
        "5 is not a TFRecord file, but a Git LFS pointer",
        "7, record 10 (byte 260): the GZIP data is damaged",
    ]
    assert [line[: len(start)] for line, start in zip(lines, expected, strict=False)] == expected
    assert status == 1
    assert "Read 55 records in 8 files" in out
    assert "Found 10 problems" in out
    assert "official-inputs check" not in out
    with pytest.raises(oi.DataError, match=r"`official-inputs check` lists all damage\.$"):
        oi.TFRecords(shard[2])


def test_what_is_missing_is_found_however_the_files_are_named(tmp_path, capsys):
    paths = [write_records(tmp_path / f"d-{n}-of-3.tfrecord", TEN) for n in (1, 3)]
    for names in (paths, [tmp_path], [tmp_path / "d-*"]):
        assert places(checked(capsys, *names)[1]) == [("missing", "d-2-of-3.tfrecord", None)]
    path = write_records(tmp_path / "plain", TEN)
    status, result = checked(capsys, f"{path},{tmp_path}/gone", tmp_path / "lost")
    assert (status, result["records"]) == (1, 10)
    assert places(result) == [("missing", "gone", None), ("missing", "lost", None)]


@pytest.mark.parametrize("compression", [None, "GZIP", "ZLIB"])
def test_random_damage_is_never_missed(tmp_path, compression):
    rng = random.Random(0)
    records = [rng.randbytes(rng.randrange(40)) for _ in range(20)]
    path = write_records(tmp_path / "a", records, compression)
    sound = pathlib.Path(path).read_bytes()
    for _ in range(100):
        pathlib.Path(path).write_bytes(sound)
        flip(path, rng.randrange(len(sound)))
        damage = []
        chunks = list(inputs.read_chunks([path], damage.append))
        read = {
            n: record for chunk in chunks for n, record in zip(chunk.ordinals, chunk.records, strict=True)
        }
        assert all(records[n] == record for n, record in read.items())
        assert damage or len(read) == len(records)


def test_each_record_that_the_parser_fails_on_has_its_cause(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(inputs, "CHUNK_RECORDS", 4)
    images = [encode(picture(n, 200, 40)) for n in range(10)]
    records = [image_record(image, n % 3) for n, image in enumerate(images)]
    records[1], records[6] = image_record(b"no image at all"), image_record(images[6], 7)
    records[8] = image_record(images[8][:-200])  # Below the centre crop.
    path = write_records(tmp_path / "a", records)
    flip(path, 20)
    status, result = checked(capsys, path, "--parser=classification", "--params=num_classes=3", "--mode=eval")
    assert status == 1
    assert sorted(places(result)) == [("parser", "a", n) for n in (1, 6, 8)] + [("record", "a", 0)]
    causes = [each["message"].partition(": ")[2] for each in result["damage"][1:]]
    assert "image" in causes[0]
    assert causes[1].startswith("The label 7 with label_offset=0 is outside 0 to 2")
    assert "jpeg" in causes[2].lower()


def test_parsers_of_batches_and_of_sequences(tmp_path, capsys):
    rows = [example(inputs=[5] * (9 if n == 40 else 3), targets=[-1 if n == 7 else 1]) for n in range(50)]
    path = write_records(tmp_path / "a", rows)
    _, result = checked(capsys, path, "--parser=translation", "--bucket_lengths=4,8")
    assert places(result) == [("parser", "a", 7), ("parser", "a", 40)]
    assert "The feature targets holds" in result["damage"][0]["message"]
    assert "length 9, and the limit is 8" in result["damage"][1]["message"]


def test_a_record_of_another_shape_is_named(tmp_path, capsys):
    oi.register_parser("raw")(lambda params, mode: oi.Parser(each=lambda r: tf.io.decode_raw(r, tf.uint8)))
    path = write_records(tmp_path / "a", [b"odd", *TEN])
    _, result = checked(capsys, path, "--parser=raw")
    assert places(result) == [("parser", "a", 0)]
    assert "the shapes [3], and for other records [10]" in result["damage"][0]["message"]
    status, out, _ = run_here(capsys, "check", path, "--parser=raw", "--global_batch_size=1")
    assert (status, out.splitlines()[-1]) == (0, "Found no damage. The parser takes every record.")


def test_a_parser_that_does_not_fit_leaves_the_summary(tmp_path, capsys):
    path = write_records(tmp_path / "a", [example(photo=b"x")])
    status, out, _ = run_here(capsys, "check", path, "--parser=classification")
    assert status == 1
    assert "photo    bytes" in out
    assert "The parser could not be tried: The records have no feature 'image/encoded'" in out


def test_the_summary_of_a_table(tmp_path, capsys):
    rows = [example(label=float(n % 4 == 0), ids=list(range(n + 1)), x=n / 2) for n in range(8)]
    odd = [example(x=float("nan")), example(x=b"te\x1bxt", **{"k\x1b": 1}), b"\xff no example"]
    sequence = tf.train.SequenceExample()
    sequence.feature_lists.feature_list["frames"].feature.add()
    path = write_records(tmp_path / "a", [*rows, *odd, sequence.SerializeToString()])
    status, result = checked(capsys, path)
    assert (status, result["records"], result["examples"], result["feature_lists"]) == (0, 12, 10, ["frames"])
    assert result["bytes"] == pathlib.Path(path).stat().st_size - 16 * 12
    assert [(each["label"], each["count"]) for each in result["classes"]["counts"]] == [(0, 6), (1, 2)]
    out = run_here(capsys, "check", path)[1]
    assert out.split("\n\n")[1].splitlines() == [
        "Feature  Type   Records  Length  Values",
        "ids      int64  8        1 to 8  0 to 7",
        "k\\x1b    int64  1        1       1",
        "label    float  8        1       0 to 1",
        "x        bytes  1        1       5 bytes",
        "x        float  9        1       0 to 3.5, 1 NaN or infinite",
    ]


@pytest.mark.parametrize(("labels", "heading"), [(range(40), "Classes in label: 40. These"), ([0.5], None)])
def test_many_classes_are_cut_short_and_amounts_are_none(tmp_path, capsys, labels, heading):
    out = run_here(capsys, "check", write_records(tmp_path / "a", [example(label=n) for n in labels]))[1]
    assert heading in out if heading else "Classes" not in out


def test_the_summary_of_detection_records(tmp_path, capsys):
    names = [b"red", b"gr\xc3\xbcn", b"blue"]
    records = [scene_record(n, object__class__text=names[: n % 4] or None) for n in range(1, 6)]
    path = write_records(tmp_path / "a", [*records, scene_record(9, object__bbox__ymin=[1.5])])
    _, result = checked(capsys, path)
    assert [tuple(each.values()) for each in result["classes"]["counts"]] == [
        (1, "red", 5),
        (2, "grün", 2),
        (7, "blue", 1),
    ]
    assert (result["images"]["formats"], result["images"]["width"]["max"]) == ({"PNG RGB": 6}, 120)
    boxes, tallest = result["boxes"], max(o[3] - o[1] for n in range(1, 6) for o in rectangles(n))
    assert [boxes[key] for key in ("count", "records_without", "empty", "outside")] == [8, 1, 1, 1]
    assert (boxes["height"]["max"], boxes["width"]["mean"]) == pytest.approx((tallest / 90, 26 / 120))
    assert "Boxes: 8" in run_here(capsys, "check", path)[1]


def test_duplicates_go_by_the_image_or_else_by_all_features(tmp_path, capsys):
    cat, dog = encode(picture(0)), encode(picture(1))
    one, other = example(a=1) + example(b=2), example(b=2) + example(a=1)
    first = write_records(tmp_path / "train-a", [b"damaged", image_record(cat, 0), one, b"damaged"])
    flip(first, 13, -6)
    second = write_records(tmp_path / "train-b", [image_record(dog), other, image_record(cat, 1)])
    held = write_records(tmp_path / "test", [example(a=2), image_record(dog, 5)])
    _, result = checked(capsys, first, second, f"--against={held}")

    def pair(path, record, other_path, other_record):
        return {"file": path, "record": record, "same_as": {"file": other_path, "record": other_record}}

    assert result["duplicates"] == {
        "count": 2,
        "first": [pair(second, 1, first, 2), pair(second, 2, first, 1)],
    }
    assert result["shared"] == {"count": 1, "first": [pair(second, 0, held, 1)]}
    status, out, _ = run_here(capsys, "check", second, f"--against={held}")
    assert status == 0
    assert f"Shared with --against: 1\n  {second}, record 0 is the same as {held}, record 1" in out


def test_duplicates_are_counted_as_a_set_would(tmp_path, capsys):
    numbers = np.random.default_rng(0).integers(0, 4000, (2, 5000))
    own, other = (write_records(tmp_path / str(n), map(b"%d".__mod__, row)) for n, row in enumerate(numbers))
    _, result = checked(capsys, own, f"--against={other}")
    assert result["duplicates"]["count"] == 5000 - len(set(numbers[0]))
    assert result["shared"]["count"] == np.isin(*numbers).sum()
    assert len(result["shared"]["first"]) == 1000
    assert all(
        numbers[0, x["record"]] == numbers[1, x["same_as"]["record"]] for x in result["shared"]["first"]
    )


def test_an_empty_file(tmp_path, capsys):
    status, out, _ = run_here(capsys, "check", write_records(tmp_path / "a", []), "--parser=classification")
    assert (status, out.splitlines()[0]) == (0, "Read 0 records in 1 file.")
