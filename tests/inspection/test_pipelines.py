import dataclasses
import json

import pytest
import tensorflow as tf
from official.core import base_task, config_definitions, exp_factory, task_factory

import official_inputs as oi
from tests.cli.support import run_here
from tests.support import to_number, write_pictures, write_records


@dataclasses.dataclass
class NumbersConfig(config_definitions.TaskConfig):
    style: str = "reader"
    train_data: oi.garden.DataConfig = dataclasses.field(
        default_factory=lambda: oi.garden.DataConfig(is_training=False, global_batch_size=2)
    )


@task_factory.register_task_cls(NumbersConfig)
class NumbersTask(base_task.Task):
    def build_inputs(self, params, input_context=None):
        if self.task_config.style == "foreign":
            return tf.data.Dataset.range(3)
        own = (lambda rows, _: rows.batch(2)) if self.task_config.style == "rebatched" else None
        reader = oi.garden.InputReader(params, decoder_fn=to_number, transform_and_batch_fn=own)
        return reader.read(input_context).map(lambda numbers: numbers * 100)


@pytest.fixture(autouse=True)
def _numbers_experiment(monkeypatch):
    def factory():
        return config_definitions.ExperimentConfig(task=NumbersConfig())

    monkeypatch.setitem(exp_factory._REGISTERED_CONFIGS, "numbers", factory)


@pytest.mark.parametrize("style", ["reader", "rebatched"])
def test_a_task_with_an_input_reader(tmp_path, capsys, style):
    path = write_records(tmp_path / "a", [b"0", b"1", b"2", b"3", b"four", b"5"])
    flags = ["--experiment=numbers", f"--train_data={path}", f"--params_override=task.style={style}"]
    status, out, _ = run_here(capsys, "check", *flags)
    assert status == 1
    assert out.startswith(f"{path}, record 4: StringToNumberOp could not correctly convert string: four")
    if style == "rebatched":
        flags[-1] += ",task.train_data.num_examples=4"
        out = run_here(capsys, "preview", *flags, "--step=1")[1]
        assert out.splitlines()[-2:] == ["0    200", "1    300"]


def test_an_experiment_that_prepares_its_data(tmp_path, capsys):
    status, out, _ = run_here(capsys, "check", "--experiment=digits", "--mode=eval", "--json")
    result = json.loads(out)
    assert (status, result["records"], result["parser"]) == (0, 360, {"failed": 0, "not_tried": None})
    assert len(result["classes"]["counts"]) == 10


def test_an_experiment_whose_files_are_damaged(tmp_path, capsys):
    for name in "ab":
        with open(write_pictures(tmp_path / name, 3), "ab") as file:
            file.write(b"cut")
    status, out, _ = run_here(capsys, "check", "--experiment=small_classifier", f"--train_data={tmp_path}")
    assert status == 1
    assert [line.partition(" (")[0] for line in out.splitlines()[:2]] == [
        f"{tmp_path}/{n}, record 3" for n in "ab"
    ]
    assert "The parser could not be tried" in out
    assert "official-inputs check" not in out


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("check", 2, "Name the files, or give --experiment"),
        ("check {} --params=a=1", 2, "--params goes with --parser"),
        ("check {} --train_data=a", 2, "--train_data goes with --experiment"),
        ("check {} --bucket_lengths=8,x", 2, "takes whole numbers"),
        ("check {} --experiment=digits", 2, "as --train_data"),
        ("check --experiment=digits --seed=1", 2, "--seed goes with files"),
        ("check --experiment=digits --mode=predict", 2, "no input for --mode=predict"),
        ("preview {} --output=part-000", 2, "must end in .png"),
        ("bench {} --seconds=0", 2, "above 0"),
        ("check {}/nothing*", 1, "No file matches"),
        ("check {0} --against={0}/part-000", 1, "one of the files to check"),
        ("check {} --parser=clasification", 1, "Did you mean 'classification'"),
        ("check {} --parser=classification --params=outputsize=1", 1, "Did you mean 'output_size'"),
        ("check {} --parser=classification --params=output_size", 1, "--params must be a list"),
        ("check --experiment=small_classifier", 1, "pass --train_data"),
        ("bench --experiment=numbers --params_override=task.style=foreign", 1, "with oi.garden.InputReader"),
    ],
)
def test_a_mistake_ends_in_one_message(ten_records, capsys, line, status, message):
    found, out, err = run_here(capsys, *line.format(ten_records).split())
    assert (found, out) == (status, "")
    assert message in err.splitlines()[-1]
