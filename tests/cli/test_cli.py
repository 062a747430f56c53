import os
import re
import subprocess
import sys

import pytest

from official_inputs.cli.main import COMMANDS
from tests.cli.support import run_here


def test_help_usage_errors_and_wrong_paths_import_no_tensorflow(tmp_path):
    wrong = [
        f"check {tmp_path}/none*",
        f"index {tmp_path}/none@2",
        f"bench {tmp_path}/none",
        f"export {tmp_path}/none --output=x",
        "predict ~/none --model_dir=~ --output=x",
        "predict ~ --model_dir=~/none --output=x",
        "export --format=model --model_dir=~/none --output=x",
        "preview ~ --class_names=~/none",
        "train --experiment=digits --model_dir=x --train_data=~/none",
        "train --experiment=digits --model_dir=x --config_file=~/none",
        "train --experiment=digits --model_dir=x --import=~/none.py",
        *(
            f"convert {kind} --input=~/none --output=x"
            for kind in ("images", "csv", "criteo", "text", "records")
        ),
        "convert csv --input=~ --vocabulary=~/none --output=x",
        "convert coco --annotations=~/none --images=~ --output=x",
        "convert voc --annotations=~ --images=~ --label_map=~/none --output=x",
    ]
    lines = [
        ["--help"],
        ["trian"],
        ["train"],
        ["train", "--modl_dir=a"],
        *([name, "--help"] for name in COMMANDS),
        *map(str.split, wrong),
    ]
    program = "import sys; from official_inputs.cli.main import run; "
    program += f"print([run(line) for line in {lines}], *sys.modules)"
    home = os.environ | {"HOME": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True, env=home
    )
    assert str([0, 2, 2, 2] + [0] * len(COMMANDS) + [1] * len(wrong)) in done.stdout
    assert [line for line in done.stderr.splitlines()[-len(wrong) :] if str(tmp_path) not in line] == []
    assert not re.search(r"\btensorflow\b", done.stdout)
    for expected in ("Did you mean 'train'", "--experiment is required", "Did you mean: model_dir"):
        assert expected in done.stderr


def test_index_builds_ahead_of_time(tmp_path, ten_records, capsys, monkeypatch):
    monkeypatch.setattr("official_inputs.progress._LOG_SECONDS", 0)
    status, out, err = run_here(capsys, "index", ten_records, f"--index={tmp_path}/index")
    assert (status, out) == (0, f"Indexed 10 records in 3 files, into {tmp_path}/index\n")
    assert "Indexing 3 files" in err
    assert not set(err) & set("\r\x1b|")  # No bar is drawn into a pipe.
    assert len(list((tmp_path / "index").iterdir())) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["index", "{}/nothing*"], "No file matches"),
        (["train", "--experiment=digits", "--model_dir={}", "--train_data=nothing*"], "No file matches"),
        (
            ["train", "--experiment=digits", "--model_dir={}", "--params_override=task.model.num_classes=9"],
            "The cause: The label 9 with label_offset=0",
        ),
        (
            ["train", "--experiment=digits", "--model_dir={}", "--import=missing.py"],
            "missing.py is not a file",
        ),
        (
            ["train", "--experiment=digits", "--model_dir={}", "--params_override=task.train_data.seed=a"],
            "seed='a'",
        ),
        (
            [
                "train",
                "--experiment=digits",
                "--model_dir={}",
                "--params_override=task.train_data.cache='no'",
            ],
            "task.train_data.cache is the text 'no'",
        ),
        (
            ["train", "--experiment=digits", "--model_dir={}", "--import=no_such_module"],
            "--import=no_such_module: No module",
        ),
        (["index", "{}", "--index={}/part-000/index"], "can't be written to"),
        (["train", "--experiment=digit", "--model_dir={}"], "Did you mean 'digits'"),
        (["train", "--experiment=digits", "--model_dir={}", "--mode=eval"], "finds no checkpoint"),
        (
            ["train", "--experiment=digits", "--model_dir={}", "--config_file=no.yaml"],
            "no.yaml is not a file",
        ),
        (
            ["train", "--experiment=digits", "--model_dir={}", "--params_override=trainer.train_step=1"],
            "'train_steps'",
        ),
        (
            ["train", "--experiment=digits", "--model_dir={}", "--params_override=trainer"],
            "must be a list such as a=1",
        ),
    ],
)
def test_a_mistake_ends_in_one_message(ten_records, capsys, arguments, message):
    status, out, err = run_here(capsys, *(argument.format(ten_records) for argument in arguments))
    assert (status, out) == (1, "")
    assert message in err.splitlines()[-1]
