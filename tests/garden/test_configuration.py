"""Config files and overrides, and the parser that they name."""

import pytest

import official_inputs as oi
from official_inputs.garden import configuration
from official_inputs.input_fn import pipeline_of


def loaded(tmp_path, experiment, text, overrides=""):
    (tmp_path / "a.yaml").write_text(text)
    return configuration.load(experiment, [str(tmp_path / "a.yaml")], overrides)


def test_a_key_that_stands_twice_is_refused_with_its_place(tmp_path):
    text = "task:\n  train_data: {seed: 1}\n  model: {}\n  train_data: {cache: true}\n"
    with pytest.raises(ValueError, match=r"a.yaml: task.train_data stands twice: at line 2, .* at line 4"):
        loaded(tmp_path, "digits", text)
    with pytest.raises(
        ValueError, match="--params_override: trainer.train_steps stands twice: in pairs 1 and 2"
    ):
        configuration.load("digits", [], "trainer.train_steps=1,trainer.train_steps=2")


def test_an_override_may_change_what_a_file_set(tmp_path):
    config = loaded(tmp_path, "digits", "trainer: {train_steps: 1}", "trainer.train_steps=2")
    assert config.trainer.train_steps == 2


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ("train_data: {parser_name: a}", ["a", "a"]),
        ("train_data: {parser_name: a}, validation_data: {parser_name: ''}", ["a", ""]),
        ("validation_data: {parser_name: b}", ["", "b"]),
        ("train_data: {parser: a}, validation_data: {parser: ''}", ["a", ""]),  # A stored params.yaml.
    ],
)
def test_validation_takes_trainings_parser_unless_it_names_one(tmp_path, data, expected):
    task = loaded(tmp_path, "small_classifier", f"task: {{{data}}}").task
    assert [task.train_data.parser_name, task.validation_data.parser_name] == expected


@pytest.mark.parametrize("experiment", ["small_retinanet", "small_classifier"])
def test_a_name_under_parser_is_pointed_to_parser_name(experiment):
    with pytest.raises(ValueError, match="parser_name"):
        configuration.load(experiment, [], "task.train_data.parser=mine")


@pytest.mark.parametrize(
    ("experiment", "overrides", "option"),
    [
        ("resnet_imagenet", "task.model.num_classes=5", "num_classes"),
        ("retinanet_resnetfpn_coco", "task.model.anchor.num_scales=5", "num_scales"),
        ("maskrcnn_resnetfpn_coco", "task.model.max_level=5", "max_level"),
        ("seg_deeplabv3_pascal", "task.losses.ignore_label=5", "ignore_label"),
        ("wide_and_deep", "task.model.num_ids=5", "num_ids"),
    ],
)
def test_a_named_parser_gets_the_mode_and_the_tasks_options(ten_records, experiment, overrides, option):
    def echo(params, mode):
        return oi.Parser(each=lambda record: (mode, params[option], params["extra"]))

    oi.register_parser("echo")(echo)
    named = "task.train_data.parser_name=echo,task.train_data.params.extra=7"
    config = configuration.load(experiment, [], f"{overrides},{named}")
    task = configuration.task_of(config, "")
    for mode, data in (("train", config.task.train_data), ("eval", config.task.validation_data)):
        data.override({"input_path": ten_records, "global_batch_size": 2})
        assert pipeline_of(task.input_fn(data)).parser.each(None) == (mode, 5, 7)
