"""The guard of outputs by itself. Each command's tests show that the command uses it."""

import contextlib
import os
import pathlib
import re
import signal

import pytest
import tensorflow as tf

from official_inputs.files.access import read_bytes, write_atomically
from official_inputs.files.outputs import Destination
from tests.processes import Process

FOREIGN = "that predict didn't write, or that was changed since. Choose another path, or pass --overwrite."


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["local", "bucket", "ram"])
def root(request, tmp_path):
    if request.param == "bucket":
        return request.getfixturevalue("remote")
    return str(tmp_path) if request.param == "local" else f"ram://{tmp_path.name}"


def fill(path, files, **options):
    with Destination(path, "predict", is_folder=True, **options).writing() as folder:
        for name, text in files.items():
            write_atomically(f"{folder}/{name}", text)


def contents(folder):
    files = (f"{above.rstrip('/')}/{name}" for above, _, names in tf.io.gfile.walk(folder) for name in names)
    return {path.removeprefix(f"{folder}/"): read_bytes(path).decode() for path in files}


def test_a_command_replaces_only_what_it_wrote_unless_it_is_told_to(root):
    path = f"{root}/new/results.csv"
    Destination(path, "predict").write("one")
    Destination(f"{root}/new/./results.csv", "predict").write("two")
    with pytest.raises(ValueError, match="preview didn't write"):
        Destination(path, "preview")
    write_atomically(path, "2wo")
    with pytest.raises(ValueError, match=FOREIGN):
        Destination(path, "predict")
    Destination(path, "predict", overwrite=True).write("three")
    Destination(path, "predict").write("four")
    assert contents(f"{root}/new") == {"results.csv": "four"}


def test_an_edit_is_noticed_that_keeps_the_size_and_the_time():
    Destination("results.csv", "predict").write("cat")
    before = os.stat("results.csv")
    pathlib.Path("results.csv").write_text("dog")
    os.utime("results.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(ValueError, match=FOREIGN):
        Destination("results.csv", "predict")


@pytest.mark.parametrize("named", ["data/a-00000-of-00001", "data/a-*", "data/a@1", "data", "data/../data/"])
def test_an_input_is_never_replaced_however_it_is_named(root, named):
    write_atomically(path := f"{root}/data/a-00000-of-00001", "records")
    with pytest.raises(ValueError, match="which is an input"):
        Destination(path, "export", [None, f"{root}/none-*", f"{root}/{named}"], overwrite=True)
    with pytest.raises(ValueError, match="which is an input"):
        Destination(f"{root}/data", "export", [f"{root}/{named}"], overwrite=True, is_folder=True)


@pytest.mark.parametrize("output", ["raw.png", "soft.png", "hard.png", "linked/a.png", "file://{}/raw.png"])
@pytest.mark.parametrize("named", ["photos", "photos/a.png"])
def test_nor_through_a_link(tmp_path, output, named):
    pathlib.Path("raw.png").write_text("photo")
    os.mkdir("photos")
    os.symlink("../raw.png", "photos/a.png")
    os.symlink("raw.png", "soft.png")
    os.symlink("photos", "linked")
    os.link("raw.png", "hard.png")
    with pytest.raises(ValueError, match="which is an input"):
        Destination(output.format(tmp_path), "preview", [named], overwrite=True)


def test_a_result_may_lie_among_the_input_but_not_be_it():
    for text in ("one", "two"):
        Destination("photos/results.csv", "predict", ["photos"]).write(text)
    with pytest.raises(ValueError, match="which is an input"):
        Destination("photos/results.csv", "predict", ["photos/results.csv"])


def test_a_folder_loses_only_the_commands_own_files(root):
    folder = f"{root}/masks"
    fill(folder, {"a": "1", "cats/b": "1"})
    fill(folder, {"a": "2", "c": "2"})
    assert contents(folder) == {"a": "2", "c": "2"}
    write_atomically(f"{folder}/cats/notes", "mine")
    with pytest.raises(ValueError, match=f"holds a file, cats/notes, {FOREIGN}"):
        fill(folder, {})
    fill(folder, {"a": "3"}, overwrite=True)
    assert contents(folder) == {"a": "3", "cats/notes": "mine"}


def test_a_failure_and_a_file_that_comes_in_the_meantime_lose_nothing():
    fill("masks", {"a": "old"})
    with contextlib.suppress(KeyError), Destination("masks", "predict", is_folder=True).writing() as folder:
        write_atomically(f"{folder}/a", "new")
        raise KeyError
    late = Destination("late.csv", "predict")
    write_atomically("late.csv", "mine")
    with pytest.raises(ValueError, match=FOREIGN):
        late.write("results")
    assert contents(".") == {"masks/a": "old", "late.csv": "mine"}


@pytest.mark.parametrize(
    ("path", "is_folder", "problem"),
    [
        ("folder", False, "is a folder"),
        ("new/", False, "is a folder"),
        ("file", True, "is a file, and has to be a folder"),
        ("file/below.csv", False, "file is no folder that you may write to"),
        ("pipe", False, "is no ordinary file"),
        ("memory://results.csv", False, "has a scheme that TensorFlow lacks"),
    ],
)
def test_what_cannot_be_written_is_refused_at_once(path, is_folder, problem):
    os.mkdir("folder")
    os.mkfifo("pipe")
    pathlib.Path("file").touch()
    with pytest.raises(ValueError, match=f"--output={re.escape(path)} .*{problem}"):
        Destination(path, "predict", overwrite=True, is_folder=is_folder)


def test_without_a_cache_the_first_run_works_and_the_second_asks(monkeypatch):
    pathlib.Path("file").touch()
    monkeypatch.setenv("OFFICIAL_INPUTS_CACHE", "file/cache")
    Destination("results.csv", "predict").write("one")
    with pytest.raises(ValueError, match=FOREIGN):
        Destination("results.csv", "predict")


KILLED = """
import os, sys
from official_inputs.files.outputs import Destination
with (
    Destination(sys.argv[1] + "/new", "predict", is_folder=True).writing() as new,
    Destination(sys.argv[1] + "/empty", "predict", is_folder=True).writing() as empty,
    Destination(sys.argv[1] + "/results.csv", "predict").writing() as file,
):
    for path in (new + "/a", empty + "/a", file):
        open(path, "w").close()
    os.kill(os.getpid(), 9)
"""


def test_a_rerun_clears_what_a_killed_run_left_and_nothing_else(tmp_path):
    os.mkdir("empty")
    assert Process("-c", KILLED, tmp_path).wait() == -signal.SIGKILL
    assert len(contents(".")) == 6  # Three files, each with a lock.
    lookalike = f".new.{'0' * 32}/a"
    write_atomically(lookalike, "mine")
    with Destination("results.csv", "predict").writing() as live:
        pathlib.Path(live).write_text("slow")
        fill("new", {"b": "1"})
        fill("empty", {"b": "1"})
        Destination("results.csv", "predict").write("quick")
    assert contents(".") == {"new/b": "1", "empty/b": "1", "results.csv": "slow", lookalike: "mine"}
