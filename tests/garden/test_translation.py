import numpy as np
import pytest
import tensorflow as tf
from official.core import task_factory

from official_inputs.garden import configuration
from official_inputs.garden.takeover.start_step import starting_at
from official_inputs.tokens.tokenizer_files import read_tokenizer
from tests.cli.support import run_here
from tests.sentences import convert_pairs, ids_of, pairs, write_model
from tests.small_tokenizers import END, like_gpt2, write_tokenizer
from tests.support import batches, example, write_records


def small_task(files, overrides=""):
    config = configuration.load("small_translation", [], overrides)
    config.task.train_data.input_path = files
    config.prepare("")
    return task_factory.get_task(config.task)


def test_small_translation_learns_from_converted_text(capsys, tmp_path):
    files = convert_pairs(capsys, tmp_path, pairs(300, longest=2))
    task = "{model: {embedding_width: 32}, validation_data: {static_batch: true, max_seq_length: 12}}"
    status, output, errors = run_here(
        capsys,
        "train",
        "--experiment=small_translation",
        f"--train_data={files}",
        f"--model_dir={tmp_path}/run",
        f"--params_override={{task: {task}, trainer: {{train_steps: 60}}}}",
    )
    assert status == 0, errors
    assert "Training data: 270 examples" in errors
    results = dict(line.removeprefix("Validation ").split(": ") for line in output.splitlines())
    assert results.keys() == {"loss", "bleu_score", "sacrebleu_score"}
    assert float(results["loss"]) < 1.5  # Untrained, it is above 3.


def test_the_training_input_continues_at_a_step(capsys, tmp_path):
    task = small_task(convert_pairs(capsys, tmp_path, pairs(100)), "task.train_data.static_batch=true")
    lengths = task.task_config.validation_data.bucket_lengths
    assert (lengths[:3], lengths[-1]) == ([8, 9, 10], 64)

    def from_step(step, count):
        with starting_at(step):
            return batches(task.build_inputs(task.task_config.train_data), count)

    whole = from_step(0, 8)
    np.testing.assert_equal(from_step(5, 3), whole[5:])


@pytest.mark.parametrize("stored", ["text", "ids", "GPT-2's ids"])
def test_model_gardens_experiment_scores_every_pair_once(tmp_path, stored):
    examples = pairs(7, seed=1)
    encode, tokenizer = (
        str.encode if stored == "text" else ids_of,
        {"sentencepiece_model_path": write_model(tmp_path)},
    )
    if stored == "GPT-2's ids":  # Id 0 is text, which the model would take for padding.
        gpt2, examples[0] = (
            read_tokenizer(write_tokenizer(tmp_path, like_gpt2()), END),
            ("one ! two", "eins ! zwei"),
        )
        (tmp_path / "ended.json").write_bytes(gpt2.content)
        encode, tokenizer = lambda text: gpt2.encode([text])[0], {"tokenizer": f"{tmp_path}/ended.json"}
    path = write_records(tmp_path / "a", (example(en=encode(en), de=encode(de)) for en, de in examples))
    data = {"input_path": path, "tfds_name": ""}
    changes = {
        **tokenizer,
        "train_data": data | {"global_batch_size": 200},
        "validation_data": data | {"global_batch_size": 4},
    }
    config = configuration.load("wmt_transformer/large", [], str({"task": changes})).task
    task = task_factory.get_task(config)
    assert task.input_fn(config.train_data).global_batch_size == 200 // 64

    state, losses = None, []
    for batch in task.build_inputs(config.validation_data):
        assert batch["inputs"].shape == [4, 100]
        logits = (
            tf.one_hot(batch["targets"], task._vocab_size)
            * tf.cast(batch["unique_id"], "float32")[:, None, None]
        )

        def oracle(inputs, training, logits=logits, answer=batch["targets"]):
            return logits if "targets" in inputs else {"outputs": answer}

        logs = task.validation_step(batch, oracle)
        state = task.aggregate_logs(state, {name: (value,) for name, value in logs.items()})
        losses.append((batch["targets"], logits))
    targets, logits = (tf.concat(parts, 0)[:7] for parts in zip(*losses, strict=True))
    expected = {
        "validation_loss": float(task.build_losses(targets, logits)),
        "sacrebleu_score": 100,
        "bleu_score": 100,
    }
    assert task.reduce_aggregated_logs(state) == pytest.approx(expected, rel=1e-4)


def test_data_that_the_model_cant_use_is_refused(capsys, tmp_path):
    task = small_task(convert_pairs(capsys, tmp_path, pairs(30), "--pack=32"))
    with pytest.raises(ValueError, match="without --pack"):
        task.input_fn(task.task_config.train_data)
    with pytest.raises(ValueError, match="counts tokens here"):
        task.input_fn(task.task_config.train_data.replace(batch_in_tokens=True, global_batch_size=32))
    (tmp_path / "train.model").unlink()
    with pytest.raises(ValueError, match="beside the records"):
        small_task(f"{tmp_path}/train-*")
    with pytest.raises(ValueError, match="Set task.sentencepiece_model_path"):
        task_factory.get_task(configuration.load("wmt_transformer/large", [], "").task)
