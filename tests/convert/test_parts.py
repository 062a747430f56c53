"""Converting in parts: here, on a Dask cluster, from and to an S3 server, and after kills."""

import io
import json
import os
import pathlib
import pickle
import subprocess
import sys
import time

import fsspec
import numpy as np
import pyarrow as pa
import pytest
from moto.server import ThreadedMotoServer
from PIL import Image
from pyarrow import parquet

import official_inputs as oi
from benchmarks.dask_cluster import running_cluster
from official_inputs.files import framing
from official_inputs.formats import images
from official_inputs.formats import parquet as parquet_format
from official_inputs.prepare import parts
from tests.cli.support import COMMAND, run_here
from tests.convert.support import image_sets_of_the_manual, records, write_files
from tests.convert.test_voc import xml
from tests.docs.made_up import coco_files
from tests.small_tokenizers import END, like_gpt2
from tests.support import encode, example, picture, write_records

EACH_ALONE = "--part_size=0"
TEXT = ["--tokenize=text", "--tokenizer={}/gpt2.json", f"--end_token={END}"]
COLUMNS = ["--label=kind", "--categorical=city", "--scale=amount"]
JOBS = {
    "photos": [],
    "photos/list.csv": [],
    "tables": COLUMNS,
    "sheets": COLUMNS,
    "lines": TEXT,
    "labelled": [*TEXT, "--label=kind"],
    "instances.json": [],
    "pets/data.yaml": [],
    "streets": [],
    "shards": [],
    "stored": [],
}


def rows(file, count=20):
    """The first file alone would suggest other types, classes and vocabularies than all do."""
    return [
        {
            "kind": "abc"[n % (file + 1) % 3],
            "city": f"c{(n + 1) * file % 7}",
            "amount": 4.0 * file + n % 2,
            "size": None if (file, n) == (2, 3) else n / (1 + file),
        }
        for n in range(count)
    ]


def inputs():
    files = image_sets_of_the_manual() | coco_files(3) | {"gpt2.json": json.dumps(like_gpt2())}
    files |= {f"photos/{'ab'[n % 2]}/{n}.jpg": encode(picture(n, 8, 8)) for n in range(30)}
    files |= {"photos/a/cut.jpg": b"\xff\xd8\xff"}
    files["photos/list.csv"] = "file,label,age\n" + "".join(
        f"{'ab'[n % 2]}/{n}.jpg,k{n % 3},{n}\n" for n in range(30)
    )
    for file in range(4):
        parquet.write_table(pa.Table.from_pylist(rows(file)), table := io.BytesIO(), row_group_size=7)
        lines = [",".join(f"{x}".replace("None", "") for x in row.values()) for row in rows(file)]
        texts = "".join(
            json.dumps(row | {"text": f"one two {file} {n}"}) + "\n" for n, row in enumerate(rows(file))
        )
        files |= {
            f"tables/{file}.parquet": table.getvalue(),
            f"sheets/{file}.csv": "\n".join(["kind,city,amount,size", *lines]),
            f"lines/{file}.jsonl": texts,
            f"labelled/{file}.jsonl": texts,
        }
    return files


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    write_files(folder := tmp_path_factory.mktemp("data"), inputs())
    for file in range(2):
        write_records(folder / f"stored/{file}", [example(n=n + 9 * file) for n in range(9)])
    return folder


@pytest.fixture(scope="module")
def bucket(data):
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    settings = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "EC2_METADATA_DISABLED": "true"}
    settings["ENDPOINT_URL"] = "http://{}:{}".format(*server.get_host_and_port())
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(f"AWS_{name}", value)
        (s3 := fsspec.filesystem("s3", use_listings_cache=False)).mkdir("parts")
        s3.put(f"{data}/", "parts/in", recursive=True)
        yield s3
        s3.clear_instance_cache()
    server.stop()


@pytest.fixture(scope="module")
def cluster(bucket):
    with running_cluster() as running:
        running.workers = [running.add_worker(), running.add_worker()]
        yield running


def command(folder, job, output, *flags):
    return [
        "convert",
        f"{folder}/{job}",
        f"--output={output}",
        *(x.format(folder) for x in JOBS[job]),
        *flags,
    ]


def converted(capsys, *arguments):
    status, said, errors = run_here(capsys, *command(*arguments))
    assert status == 0, errors
    return said


def contents(folder):
    """Of the visible files, without the one that names the input."""
    files, path = fsspec.core.url_to_fs(str(folder), use_listings_cache=False)
    names = (name for name in map(os.path.basename, files.ls(path)) if name[0] != "." and "_info" not in name)
    return {name: files.cat_file(f"{path}/{name}") for name in names}


def joined(files):
    shards = b"".join(files[name] for name in sorted(files) if name.endswith(".tfrecord"))
    return {name: each for name, each in files.items() if not name.endswith(".tfrecord")} | {"": shards}


@pytest.mark.parametrize("job", JOBS)
def test_parts_give_the_records_of_one_pass_and_a_cluster_their_bytes(
    data, bucket, cluster, tmp_path, capsys, monkeypatch, job
):
    said = converted(capsys, data, job, tmp_path / "whole/a")
    monkeypatch.setattr(images, "_IMAGES_IN_A_PART", 7)
    again = converted(capsys, data, job, tmp_path / "parts/a", EACH_ALONE)
    assert again.partition("After:")[0] == said.replace("/whole/", "/parts/").partition("After:")[0]
    whole, in_parts = contents(tmp_path / "whole"), contents(tmp_path / "parts")
    assert len(in_parts) > len(whole) or job in ("instances.json", "pets/data.yaml", "streets")
    if job in ("tables", "sheets"):  # The moments are added in another order.
        for each in (whole, in_parts):
            each["a_vocabulary.json"] = json.loads(each["a_vocabulary.json"], parse_float=np.float32)
    assert joined(in_parts) == joined(whole)

    output = f"s3://parts/{tmp_path.name}"
    converted(capsys, "s3://parts/in", job, f"{output}/a", EACH_ALONE, f"--cluster={cluster.address}")
    assert contents(output) == contents(tmp_path / "parts")
    assert not bucket.exists(f"{output}/.a.parts")


def test_a_large_parquet_file_is_divided_by_its_row_groups(data, tmp_path, capsys, monkeypatch):
    converted(capsys, data, "tables", tmp_path / "whole/a")
    monkeypatch.setattr(parquet_format, "_RUN_BYTES", 1)
    converted(capsys, data, "tables", tmp_path / "parts/a", EACH_ALONE)
    assert len(list(tmp_path.glob("parts/a-*"))) == 12
    assert records(f"{tmp_path}/parts/a-*") == records(f"{tmp_path}/whole/a-*")


def test_the_first_start_scans_nothing_unless_a_shard_has_changed(
    data, bucket, tmp_path, capsys, monkeypatch
):
    for output in (tmp_path / "a", "s3://parts/first/a"):
        converted(capsys, data, "lines", output, EACH_ALONE)
    shards, scans = sorted(tmp_path.glob("a-*")), []
    monkeypatch.setattr(framing, "scan", lambda *x, scan=framing.scan: scans.append(x[0]) or scan(*x))
    sources = [oi.TFRecords(shards), oi.TFRecords("s3://parts/first/a-*", local_copy=tmp_path / "copy")]
    assert not scans
    write_records(shards[0], records(shards[0]))
    sources.append(oi.TFRecords(shards, index=tmp_path / "other"))
    assert scans == [str(shards[0])]
    assert all(list(each) == records(shards) for each in sources)
    assert len({oi.InputFn(each, None, "train", 4).fingerprint for each in sources}) == 1


def test_a_stopped_run_keeps_the_parts_whose_input_is_as_it_was(tmp_path, capsys, monkeypatch):
    write_files(tmp_path, inputs())
    arguments, written = command(tmp_path, "lines", tmp_path / "out/a", EACH_ALONE), []

    def write_part(*given, write=parts.write_part):
        if len(written) == 3:
            written.append("failed")
            raise OSError("The disk is full")
        return written.append(names := write(*given)) or names

    monkeypatch.setattr(parts, "write_part", write_part)
    assert run_here(capsys, *arguments)[0]
    assert not contents(tmp_path / "out")
    (tmp_path / "lines/1.jsonl").write_text(
        '{"kind": "a", "city": "", "amount": 0.5, "size": 1.5, "text": "new"}'
    )
    assert run_here(capsys, *arguments)[0] == 0
    assert len(written) == 6
    converted(capsys, tmp_path, "lines", tmp_path / "clean/a", EACH_ALONE)
    assert contents(tmp_path / "out") == contents(tmp_path / "clean")


def test_a_part_has_one_key_in_every_process(data, tmp_path):
    program = (
        "import sys; from official_inputs.cli.main import run; from official_inputs.prepare import writer"
    )
    program += "; writer.Output._clear_parts = lambda _: None; [run(each.split()) for each in sys.argv[1:]]"
    jobs = ["photos", "photos/list.csv", "tables", "labelled", "instances.json", "streets", "shards"]
    for seed in "12":
        commands = (command(data, job, tmp_path / f"{seed}/{n}", EACH_ALONE) for n, job in enumerate(jobs))
        in_parts = "from official_inputs.formats import images as a, objects as b, segmentation as c; "
        in_parts += "a._IMAGES_IN_A_PART = 16; b._IMAGES_IN_A_PART = c._PAIRS_IN_PART = 1; "
        arguments = [sys.executable, "-c", in_parts + program, *map(" ".join, commands)]
        subprocess.run(arguments, env=os.environ | {"PYTHONHASHSEED": seed}, check=True, capture_output=True)
    first, second = ({(x.parent.name, x.name) for x in tmp_path.glob(f"{seed}/*/*.done")} for seed in "12")
    assert len({folder for folder, _ in first}) == len(jobs)
    assert first == second


def test_data_names_no_other_store(data, bucket, tmp_path, capsys):
    line = json.dumps({"file_name": "s3://parts/in/photos/a/0.jpg"})
    write_files(tmp_path, {"a.jsonl": line})
    bucket.pipe("parts/named/a.jsonl", line.encode())
    assert run_here(capsys, "convert", f"{tmp_path}/a.jsonl", f"--output={tmp_path}/here")[0]
    assert run_here(capsys, "convert", "s3://parts/named/a.jsonl", f"--output={tmp_path}/there")[0] == 0
    assert (data / "photos/a/0.jpg").read_bytes() in records(f"{tmp_path}/there-*")[0]
    with pytest.raises(oi.DataError, match="Convert it once"):  # Its copy would go stale.
        oi.Converted("s3://parts/named/a.jsonl")
    assert oi.write([{"x": 1}], "s3://parts/own/a") == ["s3://parts/own/a-00000-of-00001.tfrecord"]
    assert len(oi.TFRecords("s3://parts/own/a-*", local_copy=tmp_path / "copy")) == 1


@pytest.mark.parametrize("kind", ["voc", "segmentation"])
def test_the_image_sets_of_a_bucket_count_as_on_a_disk(bucket, tmp_path, capsys, kind):
    files = {"ImageSets/Main/train.txt": "0\n1\n", "ImageSets/Main/val.txt": "2\n"}
    for n in range(3):
        (mask := Image.new("L", (64, 48))).paste(1, (0, 30, 64, 48))
        files |= {
            f"JPEGImages/{n}.jpg": encode(picture(n)),
            f"Annotations/{n}.xml": xml(),
            f"SegmentationClass/{n}.png": encode(mask, "PNG"),
        }
    write_files(tmp_path / "in", files)
    bucket.put(f"{tmp_path}/in/", f"parts/{kind}", recursive=True)
    for name, folder in [("disk", tmp_path / "in"), ("bucket", f"s3://parts/{kind}")]:
        arguments = "convert", kind, str(folder), f"--output={tmp_path}/{name}/a"
        assert "it has the splits train, val" in run_here(capsys, *arguments)[2]
        assert run_here(capsys, *arguments, "--split=train")[0] == 0
    assert len(on_disk := records(f"{tmp_path}/disk/a-*")) == 2
    assert records(f"{tmp_path}/bucket/a-*") == on_disk


def test_a_receipt_runs_no_code(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "receipt").write_bytes(pickle.dumps(Call()))
    assert parts._finished(str(tmp_path / "receipt")) is None
    assert not (tmp_path / "made").exists()


def test_a_turned_photo_goes_by_the_sizes_of_all_parts(tmp_path, capsys, monkeypatch):
    (exif := Image.Exif())[0x0112] = 6
    files = coco_files(2)
    coco = json.loads(files["instances.json"])
    coco["images"][0] |= {"width": 48, "height": 48}
    coco["images"][1] |= {"width": 48, "height": 64}
    files |= {
        "images/a.jpg": encode(picture(0, 48, 48), exif=exif),
        "images/b.jpg": encode(picture(1), exif=exif),
    }
    write_files(tmp_path, files | {"instances.json": json.dumps(coco)})
    monkeypatch.setattr("official_inputs.formats.objects._IMAGES_IN_A_PART", 1)
    for name, flags in [("whole", []), ("parts", [EACH_ALONE])]:
        converted(capsys, tmp_path, "instances.json", tmp_path / name, *flags)
    assert records(f"{tmp_path}/parts-*") == records(f"{tmp_path}/whole-*")


def test_a_worker_and_then_the_command_are_killed(bucket, cluster, tmp_path, capsys):
    files = {f"lines/{n:02}.jsonl": json.dumps({"text": f"one {n}"}) for n in range(40)}
    write_files(tmp_path / "in", files | {"gpt2.json": json.dumps(like_gpt2())})
    bucket.put(f"{tmp_path}/in/", "parts/many", recursive=True)
    arguments = command(
        "s3://parts/many", "lines", "s3://parts/killed/a", EACH_ALONE, f"--cluster={cluster.address}"
    )

    def wait_for(parts):
        while len(bucket.glob("parts/killed/.a.parts/*.done")) < parts:
            assert driver.poll() is None
            time.sleep(0.02)

    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.DEVNULL) as driver:
        wait_for(3)
        cluster.workers.pop(0).kill()
        wait_for(12)
        driver.kill()
    assert not contents("s3://parts/killed")
    cluster.workers.append(cluster.add_worker())
    again = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, check=True)
    assert 12 <= int(again.stderr.partition(" of 40 parts were kept")[0].split()[-1]) < 40
    converted(capsys, tmp_path / "in", "lines", tmp_path / "here/a", EACH_ALONE)
    assert contents("s3://parts/killed") == contents(tmp_path / "here")


def test_check_and_index_find_on_a_cluster_what_they_find_here(data, cluster, tmp_path, capsys):
    for split, job in [("a", "streets"), ("b", "instances.json"), ("c", "photos")]:
        converted(capsys, data, job, tmp_path / split, "--num_shards=2")
    flag, files = f"--cluster={cluster.address}", f"{tmp_path}/[abc]-*"
    there = run_here(capsys, "index", f"{tmp_path}/c-*", f"--index={tmp_path}/there", flag)
    assert there[1].startswith("Indexed 30 records in 2 files")
    fns = [
        oi.InputFn(oi.TFRecords(f"{tmp_path}/c-*", index=tmp_path / x), None, "eval", 1)
        for x in ("there", "here")
    ]
    assert fns[0].fingerprint == fns[1].fingerprint

    shard = pathlib.Path(min(tmp_path.glob("c-*")))
    shard.write_bytes(shard.read_bytes()[:200] + b"?" + shard.read_bytes()[201:])
    other = write_records(tmp_path / "other", records(f"{tmp_path}/b-*")[:1])
    arguments = "check", files, "--split=all", "--parser=classification", f"--against={other}", "--json"
    here, there = (json.loads(run_here(capsys, *arguments, *flags)[1]) for flags in ([], [flag]))
    assert {each["kind"] for each in here["damage"]} >= {"record", "parser"}
    assert all(here[key] for key in ("masks", "boxes", "classes", "shared"))
    for each in (here, there):
        each["damage"].sort(key=str)
    assert there == here


def test_what_a_cluster_cannot_do_is_named(data, cluster, tmp_path, capsys):
    arguments = command(data, "lines", tmp_path / "a", "--pack=8", f"--cluster={cluster.address}")
    assert "oi.Pack packs while reading" in run_here(capsys, *arguments)[2]
