"""Tasks that are written for Model Garden's reader and know nothing of this package."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from official.core import base_task, config_definitions, input_reader
from official.core.input_reader import InputReader

import official_inputs as oi
from official_inputs.compat.randomness import StatelessDraws
from official_inputs.garden.data_config import add_our_fields
from official_inputs.garden.takeover import serving, steps
from official_inputs.garden.takeover.start_step import TaskInput
from tests.support import batches, joined, to_number


def config(files, kind=config_definitions.DataConfig, **fields):
    data = kind(input_path=files, global_batch_size=4, is_training=True)
    add_our_fields(data)
    return data.replace(**fields)


def built(data, step=0, context=None, after=lambda dataset: dataset, **functions):
    def build_inputs(params, input_context=None):
        return after(InputReader(params, **functions).read(input_context))

    return serving.build(build_inputs, data, context, TaskInput(0), start_step=step)


def test_a_stateful_parser_gives_the_same_on_any_host_from_any_step(ten_records):
    def parse(decoded):
        decoded["noise"] = tf.random.uniform([])
        return decoded

    functions = {"decoder_fn": lambda record: {"n": to_number(record)}, "parser_fn": parse}
    whole = joined(batches(built(config(ten_records), **functions), 5))
    assert sorted(whole["n"][:10]) == sorted(whole["n"][10:]) == list(range(10))
    assert len(set(whole["noise"])) == 20
    second_host = joined(
        batches(built(config(ten_records), 3, tf.distribute.InputContext(2, 1, 2), **functions), 2)
    )
    np.testing.assert_equal(second_host, {key: values[13::2] for key, values in whole.items()})
    assert InputReader.__init__.__module__ == input_reader.__name__  # It is Model Garden's again.


def test_every_kind_of_draw_goes_by_the_seed():
    box = {"bounding_boxes": tf.zeros([1, 0, 4]), "use_image_if_no_bounding_boxes": True}

    @tf.function(autograph=False)
    def draws(seed):
        with StatelessDraws(lambda: seed):
            return {
                "uniform": tf.random.uniform([500], 2, 4),
                "integers": tf.random.uniform([500], 1, 6, tf.int32),
                "normal": tf.random.normal([500], 3),
                "truncated": tf.random.truncated_normal([500], 3),
                "gamma": tf.random.gamma([250], [3.0, 3.0]),
                "categorical": tf.random.categorical(tf.zeros([1, 7]), 500),
                "shuffled": tf.random.shuffle(tf.linspace(0.0, 6.0, 500)),
                "in a loop": tf.map_fn(lambda _: tf.random.uniform([], 2, 4), tf.zeros([500])),
                "in a branch": tf.cond(
                    seed[0] > 0, lambda: tf.random.uniform([500], 2, 4), lambda: tf.zeros([500])
                ),
                "crop": tf.image.sample_distorted_bounding_box([900, 900, 3], **box)[2],
                "twins": tf.stack([tf.random.uniform([], seed=7), tf.random.uniform([], seed=7)]),
            }

    first, again, other = (tf.nest.map_structure(np.asarray, draws(tf.constant([1, n]))) for n in (2, 2, 99))
    np.testing.assert_equal(first, again)
    assert not any(np.array_equal(first[name], other[name]) for name in first)
    assert len(set(first.pop("twins"))) == 1
    assert len(set(first["in a loop"]) | set(first["in a branch"]) | set(first["uniform"])) > 1490
    del first["crop"]
    assert {name: round(values.mean()) for name, values in first.items()} == dict.fromkeys(first, 3)


def test_a_training_steps_draws_go_by_the_step_and_the_replica(two_replicas):
    with two_replicas.scope():
        step = tf.Variable(0, dtype=tf.int64)
    draw = steps.drawing_by_step(lambda: tf.random.uniform([]), step, seed=3)
    run = tf.function(lambda: two_replicas.experimental_local_results(two_replicas.run(draw)))
    drawn = [(step.assign(number), np.array(run()).tolist())[1] for number in (0, 1, 0)]
    assert drawn[0] == drawn[2]
    assert len({*drawn[0], *drawn[1]}) == 4


def test_a_task_that_regroups_its_examples_resumes_by_reading(ten_records):
    def in_threes(dataset):
        return dataset.unbatch().batch(3)

    whole = batches(built(config(ten_records), after=in_threes, parser_fn=to_number), 4)
    with pytest.warns(UserWarning, match="reads through the 2 earlier steps"):
        resumed = built(config(ten_records), 2, after=in_threes, parser_fn=to_number)
    np.testing.assert_equal(batches(resumed, 2), whole[2:])


@pytest.mark.parametrize("is_training", [True, False])
def test_sample_fn_comes_between_decoder_and_parser(ten_records, is_training):
    functions = {
        "decoder_fn": to_number,
        "sample_fn": lambda numbers: numbers.map(lambda n: (n, np.int64(100))),
        "parser_fn": lambda n, more: n + more,
    }
    given = joined(batches(built(config(ten_records, is_training=is_training), **functions), 3))
    assert sorted(given[:10]) == list(range(100, 110))


def test_each_of_a_tasks_filters_keeps_its_own_records_and_runs_once(ten_records, monkeypatch):
    def build_inputs(params):
        readers = (
            InputReader(params, parser_fn=to_number, filter_fn=lambda n, rest=rest: n % 2 == rest)
            for rest in (0, 1)
        )
        return tf.data.Dataset.zip(*(reader.read() for reader in readers))

    data, noted = config(ten_records, is_training=False, global_batch_size=5), TaskInput(0)
    for _ in range(2):
        (batch,) = batches(serving.build(build_inputs, data, None, noted))
        assert np.array(batch).tolist() == [[0, 2, 4, 6, 8], [1, 3, 5, 7, 9]]
        monkeypatch.setattr("official_inputs.garden.takeover.input_reader._accepted", None)


def test_a_named_parser_takes_the_place_of_the_tasks_functions(ten_records):
    oi.register_parser("shifted")(lambda params, mode: oi.Parser(each=lambda x: to_number(x) + params["by"]))
    data = config(ten_records, is_training=False, parser_name="shifted", params={"by": 5})
    assert joined(batches(built(data, parser_fn=bool, postprocess_fn=bool))).tolist() == list(range(5, 15))


def test_another_format_stays_with_model_gardens_reader_and_validates_whole(tmp_path):
    (tmp_path / "lines").write_text("a\nb\nc\nd\ne\n")
    data, lines = config(str(tmp_path / "lines"), is_training=False), {"dataset_fn": tf.data.TextLineDataset}
    assert b"".join(joined(batches(built(data, **lines)))) == b"abcde"
    assert b"".join(joined(batches(built(data.replace(remainder="drop"), **lines)))) == b"abcd"
    with pytest.raises(ValueError, match="holdout=2.*by itself"):
        built(data.replace(holdout=2), **lines)


class Subclass(InputReader):
    pass


@pytest.mark.parametrize(
    ("reader", "dataset_fn"), [(InputReader, "TextLineDataset"), (Subclass, "TFRecordDataset")]
)
def test_a_task_that_reads_by_itself_resumes_by_reading(tmp_path, ten_records, reader, dataset_fn):
    (tmp_path / "lines").write_text("\n".join("0123456789"))
    data = config(str(tmp_path / "lines") if reader is InputReader else f"{ten_records}/*")

    def build_inputs(params):
        return reader(params, dataset_fn=getattr(tf.data, dataset_fn), parser_fn=to_number).read()

    def run(*steps):
        """As a trainer does: it builds its input at step 0, and again once it is restored."""
        tf_keras.utils.set_random_seed(5)
        noted = TaskInput(0)
        return [serving.build(build_inputs, data, None, noted, start_step=step) for step in steps][-1]

    try:
        whole = batches(run(0), 6)
        with pytest.warns(UserWarning, match="reads its data by itself.*the 3 earlier steps"):
            np.testing.assert_equal(batches(run(0, 3), 3), whole[3:])
    finally:
        tf.random.set_seed(None)


def test_our_reader_resumes_in_a_task_that_makes_batches_of_another_size(ten_records):
    def build_inputs(params):
        functions = {"parser_fn": to_number, "transform_and_batch_fn": lambda rows, _: rows.batch(3)}
        return oi.garden.InputReader(params, **functions).read()

    whole = batches(serving.build(build_inputs, config(ten_records), None, TaskInput(0)), 4)
    with pytest.warns(UserWarning, match="regroups"):
        resumed = serving.build(build_inputs, config(ten_records), None, TaskInput(0), start_step=2)
    np.testing.assert_equal(batches(resumed, 2), whole[2:])


def test_a_task_that_batches_as_we_would_resumes_at_once(ten_records):
    functions = {"parser_fn": to_number, "transform_and_batch_fn": lambda rows, _: rows.batch(4)}
    expected = batches(oi.InputFn(ten_records, to_number, "train", 4, start_step=10**9)(), 1)
    np.testing.assert_equal(batches(built(config(ten_records), 10**9, **functions), 1), expected)


def test_padding_is_refused(ten_records):
    with pytest.raises(ValueError, match="would count the padding"):
        built(config(ten_records, is_training=False, remainder="pad"))


@dataclasses.dataclass
class OwnFields(config_definitions.DataConfig):
    split: str = "train"
    parser: int = 3


class MeanTask(base_task.Task):
    """It needs a static batch size, and resets a metric too late, as Model Garden's segmentation does."""

    def build_inputs(self, params, input_context=None):
        return InputReader(params, parser_fn=lambda x: {"numbers": tf.cast(to_number(x), tf.float32)}).read(
            input_context
        )

    def build_metrics(self, training=True):
        self.total = tf_keras.metrics.Sum()
        return [tf_keras.metrics.Mean("of_squares")]

    def validation_step(self, inputs, model, metrics=None):
        inputs = inputs.pop("numbers")
        metrics[0].update_state(tf.reduce_sum(inputs**2) / inputs.shape[0])
        self.total.update_state(inputs)
        return {self.loss: tf.reduce_mean(inputs)}

    def aggregate_logs(self, state, step_logs):
        if state is None:
            self.total.reset_states()
        return True

    def reduce_aggregated_logs(self, aggregated_logs, global_step=None):
        return {"total": self.total.result()}


@pytest.mark.parametrize(("sharded", "expected"), [(True, [1, 2, 1, 2]), (False, [1, 2])])
def test_other_workers_rows_are_added_only_if_they_have_other_examples(monkeypatch, sharded, expected):
    monkeypatch.setattr(steps, "rows_of_all_workers", lambda rows: tf.tile(rows, [2]))
    task = MeanTask(None)
    task.validation_step = lambda inputs, **_: {"found": inputs}
    logs = steps.counting_rows(task, tf_keras.metrics.Mean(), sharded=sharded)(tf.constant([1, 2]), None)
    assert logs["found"].numpy().tolist() == expected


def test_validation_counts_every_example_once(ten_records, two_replicas):
    data = config(ten_records, OwnFields, is_training=False, global_batch_size=6, num_examples=9)
    experiment = config_definitions.ExperimentConfig(task=config_definitions.TaskConfig(validation_data=data))
    with two_replicas.scope():
        trainer = oi.garden.Trainer(
            experiment,
            MeanTask(experiment.task),
            tf_keras.Sequential(),
            tf_keras.optimizers.SGD(),
            train=False,
        )
        for _ in range(2):
            logs = {name: float(value) for name, value in trainer.evaluate(tf.constant(1)).items()}
            assert logs == pytest.approx({"validation_loss": 4, "of_squares": 204 / 9, "total": 36})
