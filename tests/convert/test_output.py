"""What every converter does with its files and with the terminal."""

import os
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.files import workers
from official_inputs.files.finding import find_files
from official_inputs.prepare import writer
from official_inputs.prepare.serializer import framed
from official_inputs.prepare.writer import Output
from official_inputs.prepare.writing import record_of
from official_inputs.terminal import quoted
from tests.cli.support import run_here
from tests.convert.support import records
from tests.processes import Process
from tests.support import encode, picture

JPEG = encode(picture(0))


def chunk(record):
    return framed(pa.array([record], pa.large_binary()))


def write(prefix, content, shards):
    output = Output(str(prefix), [".txt"], overwrite=True)
    output.write([chunk(content)] * 6, lambda: {".txt": content}, num_shards=shards, count=6)


def test_examples_have_the_bytes_that_tensorflow_writes():
    features = {"b": ("bytes", [b"", b"x"]), "a/é": ("float", [0.5]), "c": ("int64", [-1, 2**40])}
    example = tf.train.Example()
    example.features.feature["none"].float_list.SetInParent()
    for key, (kind, values) in features.items():
        getattr(example.features.feature[key], f"{kind}_list").value.extend(values)
    given = {key: values for key, (_, values) in features.items()}
    assert record_of(given | {"none": np.zeros(0)}) == example.SerializeToString(deterministic=True)


@pytest.mark.parametrize(("old", "new"), [(3, 3), (3, 2), (1, 3), (2, 1)])
def test_at_every_moment_a_reader_gets_one_whole_set_or_an_error(tmp_path, monkeypatch, old, new):
    seen = []

    def watched(operation):
        def call(*arguments, **options):
            operation(*arguments, **options)
            try:
                seen.append((*records(f"{tmp_path}/train-*"), (tmp_path / "train.txt").read_bytes()))
            except oi.DataError:
                seen.append(())

        return call

    write(tmp_path / "train", b"old", old)
    for name in ("move", "remove"):
        monkeypatch.setattr(writer, name, watched(getattr(writer, name)))
    write(tmp_path / "train", b"new", new)
    assert seen == [()] * (old + 1 + new) + [(b"new",) * 7]


def test_of_two_runs_on_one_prefix_one_fails(tmp_path):
    def meanwhile():
        with pytest.raises(ValueError, match="Another run is writing"):
            write(tmp_path / "train", b"second", 2)
        write(tmp_path / "other", b"other", 1)
        yield chunk(b"first")

    late = Output(f"{tmp_path}/train", [], overwrite=True)
    Output(f"{tmp_path}/train", [], overwrite=False).write(meanwhile())
    with pytest.raises(ValueError, match="Another run has written"):
        late.write([chunk(b"late")])
    assert (records(f"{tmp_path}/train-*"), list(tmp_path.glob(".*"))) == ([b"first"], [])


STALLING = """
import sys, time
from official_inputs.cli.main import main
from official_inputs.prepare.labels import Labels
Labels.companions = lambda _: time.sleep(60)
main(["convert", "images", "--num_shards=2", *sys.argv[1:]])
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_hidden_files_go_on_sigterm_and_after_a_kill_with_the_next_run(tmp_path, number):
    (tmp_path / "in/a").mkdir(parents=True)
    (tmp_path / "in/a/x.jpg").write_bytes(JPEG)
    process = Process("-c", STALLING, f"--input={tmp_path}/in", f"--output={tmp_path}/out/train")
    while len(list(tmp_path.glob("out/.*"))) < 2 and process.poll() is None:
        time.sleep(0.01)
    time.sleep(0.05)
    assert process.poll() is None, process.stderr.read()
    process.send_signal(number)
    if number == signal.SIGTERM:
        assert (process.wait(), os.listdir(tmp_path / "out")) == (143, [])
    else:
        process.wait()
        assert os.listdir(tmp_path / "out")
        write(tmp_path / "out/train", b"next", 1)
        assert sorted(os.listdir(tmp_path / "out")) == ["train-00000-of-00001.tfrecord", "train.txt"]


def as_bash_reads(word):
    return os.fsdecode(
        subprocess.run(["bash", "-c", f"printf %s {word}"], capture_output=True, check=True).stdout
    )


@pytest.mark.parametrize(
    "text", ["a/b.c", "é", "my data (v2)", "it's $HOME", "~a", "a\nb'\"\\\x1b", "\udce9"]
)
def test_a_quoted_word_is_one_that_the_shell_reads_back(text):
    assert as_bash_reads(quoted(text)) == text
    assert quoted(text).isprintable()


@pytest.mark.parametrize("name", ["my data (v2)/train", "t[1]", "a*\x1b[2J\nb"])
def test_what_is_printed_is_text_and_can_be_pasted(tmp_path, capsys, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "t.csv").write_text("a\n1\n")
    (tmp_path / "t1-00000-of-00001.tfrecord").touch()
    out = run_here(capsys, "convert", "csv", "--input=~/t.csv", f"--output=~/{name}")[1]
    assert all(map(str.isprintable, out.split("\n")))
    pattern, flag = (as_bash_reads(re.search(f"{start} (.*)", out)[1]) for start in ("row to", "splits with"))
    assert find_files(pattern) == [f"{tmp_path}/{name}-00000-of-00001.tfrecord"]
    assert flag == f"--vocabulary={tmp_path}/{name}_vocabulary.json"


def test_names_of_files_do_not_act_on_the_terminal(tmp_path, capsys):
    folder = tmp_path / "in\n\x1b[2J"
    command = "convert", "images", f"--input={folder}", f"--output={tmp_path}/out"
    (folder / "a").mkdir(parents=True)
    (folder / "a/\x1b]0;x\x07\n\u202egpj.exe").touch()
    shown = r"a/\x1b]0;x\x07\n\u202egpj.exe: it is empty"
    assert run_here(capsys, *command)[2].endswith(f"The first that is left out: {shown}\n")
    (folder / "a/x.jpg").write_bytes(JPEG)
    _, out, err = run_here(capsys, *command)
    assert f"Left out: {shown}\n" in out
    assert all(map(str.isprintable, (out + err).split("\n")))


def test_work_whose_process_is_killed_is_done_again_and_then_ends_in_a_message(tmp_path):
    def die_once(mark):
        if not os.path.exists(mark):
            os.mkdir(mark)
            os._exit(1)
        return "done"

    with workers.Processes() as pool:
        assert pool.run(die_once, tmp_path / "died") == "done"
        with pytest.raises(OSError, match="killed, probably for lack of memory"):
            pool.run(os._exit, 1)


ORPHANING = """
import os
from official_inputs.files import workers
with workers.Processes() as pool:
    print(pool.run(os.getpid), flush=True)
    os._exit(0)
"""


def test_workers_end_with_a_parent_that_is_killed():
    # They share its pipe, which closes only when the last of them has ended.
    done = subprocess.run([sys.executable, "-c", ORPHANING], capture_output=True, timeout=60, check=True)
    assert int(done.stdout) > 0
