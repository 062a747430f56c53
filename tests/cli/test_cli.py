import re
import subprocess
import sys

import pytest

from official_inputs.cli.main import COMMANDS
from tests.cli.support import run_here


def test_help_and_usage_errors_import_no_tensorflow():
    lines = [
        ["--help"],
        ["trian"],
        ["train"],
        ["train", "--modl_dir=a"],
        *([name, "--help"] for name in COMMANDS),
    ]
    program = "import sys; from official_inputs.cli.main import run; "
    program += f"print([run(line) for line in {lines}], *sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert str([0, 2, 2, 2] + [0] * len(COMMANDS)) in done.stdout
    assert not re.search(r"\btensorflow\b", done.stdout)
    for expected in ("Did you mean 'train'", "--experiment is required", "Did you mean: model_dir"):
        assert expected in done.stderr


def test_index_builds_ahead_of_time(tmp_path, ten_records, capsys):
    status, out, err = run_here(capsys, "index", ten_records, f"--index={tmp_path}/index")
    assert (status, out) == (0, f"Indexed 10 records in 3 files, into {tmp_path}/index\n")
    assert "Indexing 3 files" in err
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
            "must be a YAML mapping",
        ),
    ],
)
def test_a_mistake_ends_in_one_message(ten_records, capsys, arguments, message):
    status, out, err = run_here(capsys, *(argument.format(ten_records) for argument in arguments))
    assert (status, out) == (1, "")
    assert message in err.splitlines()[-1]
