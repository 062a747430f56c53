"""Finding and indexing files in a bucket, with the object-only roles, and on disks that fail."""

import pathlib

import pytest

import official_inputs as oi
from official_inputs.cli.main import run
from tests.processes import Process
from tests.support import numbered, write_numbered, write_records


def kinds(bucket):
    return [request.kind for request in bucket.requests]


@pytest.mark.parametrize("status", [401, 403, 404, 503])
def test_a_folder_that_refuses_is_never_passed_over(bucket, remote, tmp_path, status):
    for day in range(3):
        write_numbered(tmp_path / f"days/{day}", [100], first=100 * day)
    files, refusals = bucket.put_folder(tmp_path, remote) + "/days/*/part-*", iter([status] * 2)
    bucket.reset(lambda request: status if "/days/1/" in request.path else None)
    with pytest.raises(oi.DataError, match=f"days/1 can't be listed: .*{status}"):
        oi.TFRecords(files)
    bucket.reset(lambda request: next(refusals, None) if "/days/1/" in request.path else None)
    assert list(oi.TFRecords(files)) == [numbered(n) for n in range(300)]


def test_a_link_to_a_missing_disk_is_refused(tmp_path):
    write_numbered(tmp_path / "0", [5])
    (tmp_path / "1").symlink_to(tmp_path / "not mounted")
    with pytest.raises(oi.DataError, match="/1 is a link that leads nowhere"):
        oi.TFRecords(f"{tmp_path}/*/part-*")
    assert len(oi.TFRecords(f"{tmp_path}/[02]/part-*")) == 5


@pytest.mark.parametrize(("ending", "listings"), [("-of-1200", 1), ("", 2)])
def test_a_pattern_takes_one_request_for_each_thousand_files(bucket, remote, ending, listings):
    """Files that may be several sets take a second listing, for the infos that have to agree."""
    for number in range(1200):
        bucket.put(f"{remote}/train-{number}{ending}", b"")
    bucket.put(f"{remote}/train-more/nested", b"")
    assert len(oi.Stream(f"{remote}/train-*", print).paths) == 1200
    assert kinds(bucket) == ["list"] * 2 * listings


def test_an_index_and_converted_records_need_no_right_to_the_bucket_itself(bucket, remote, tmp_path):
    write_numbered(tmp_path, [3, 4])
    bucket.put_folder(tmp_path, remote)
    assert run(["index", remote, f"--index={remote}/index"]) == 0
    bucket.reset()
    assert len(oi.TFRecords(f"{remote}/part-*", index=f"{remote}/index")) == 7
    assert not any(request.kind == "read" and "part" in request.path for request in bucket.requests)
    # `TFRecordWriter` holds Python's lock while it uploads, so in this process the bucket couldn't answer.
    arguments = f"--input={remote}/part-*", f"--output={remote}/new/all"
    Process("-m", "official_inputs", "convert", "records", *arguments).output()
    assert sorted(oi.TFRecords(f"{remote}/new")) == sorted(map(numbered, range(7)))
    assert "bucket" not in kinds(bucket)


def test_an_index_that_cannot_be_read_is_not_called_damaged(bucket, remote, tmp_path):
    oi.TFRecords(write_numbered(tmp_path, [3, 4]), index=f"{remote}/index")
    bucket.reset(lambda request: 403 if request.kind == "read" else None)
    with pytest.warns(UserWarning, match="is built anew, because .* can't be read: .*403"):
        assert len(oi.TFRecords(tmp_path, index=f"{remote}/index")) == 7


def test_new_metadata_costs_one_scan_and_new_content_is_noticed_anywhere(bucket, remote, tmp_path):
    def content(middle):
        records = [b"old"] * 4500 + [middle] + [b"old"] * 4500
        return pathlib.Path(write_records(tmp_path / "a", records)).read_bytes()

    def fingerprint():
        bucket.reset()
        return oi.InputFn(path, None, "eval", 1).fingerprint

    bucket.put(path := f"{remote}/a", content(b"old"))
    first = fingerprint()
    bucket.rewrite(path, content(b"old"))  # Only its time changes.
    assert (fingerprint(), fingerprint(), bucket.fetched_bytes < 5000) == (first, first, True)
    bucket.rewrite(path, content(b"new"))
    assert fingerprint() != first


def test_check_tells_what_is_unreadable_from_what_is_damaged(bucket, remote, tmp_path, capsys):
    write_numbered(tmp_path, [3, 4])
    bucket.put_folder(tmp_path, remote)
    bucket.reset(lambda request: 403 if request.path.endswith("001") else None)
    assert run(["check", f"{remote}/part-*", "--json"]) == 1
    assert '"kind": "unreadable"' in capsys.readouterr().out
