"""Runs a Model Garden experiment on this input pipeline.

Usage: official-inputs train --experiment=NAME --model_dir=FOLDER

Try --experiment=digits, which needs no data, or --experiment=small_classifier --train_data=FILES on
your own. Started again with the same folder, a run continues.

---

It trains with Model Garden's own controller, and prints the last validation's metrics and the `predict`
command to run next. A run that continues also continues its data, at the restored step.

- `task.train_data.seed` seeds the initial weights too.
- Each data config gets [our fields](docs/reference/garden.md#dataconfig), such as `holdout` and `on_error`.
- If an experiment's config has a method `prepare(model_dir)`, it is called after the overrides, to write data
  or fill in what was left open.
- It contacts no network unless the config names a remote path, a TPU, or a TFDS dataset that has to be
  downloaded. With no remote path or TPU, it turns off `trainer.preemption_on_demand_checkpoint`, which asks
  Google's metadata server.

**Experiments.** `--experiment` takes one that `--import` registers, [any of Model
Garden's](docs/model-garden.md#which-experiments-run), or one of the six below. They are sized for a CPU, and
work out what the config leaves open. `--params_override` changes any of it.

**`digits`** is a small ResNet on scikit-learn's 1,797 handwritten digits, which it writes as records into
`--model_dir`.

**`small_classifier`** is the same kind of model on your images. It writes the classes of a folder or list
into `params.yaml`, and sets `is_multilabel` if images have several labels.

| Left open | Becomes |
| --- | --- |
| `--validation_data` | A tenth of the training records, held out: by `group` or `stratify`, if one is set |
| `task.model.num_classes` | The highest label plus one |
| `task.model.input_size` | The short side of the first images, from 16 to 64 |
| `aug_crop`, `aug_rand_hflip` | On, unless the images are under 64 pixels |
| `trainer.train_steps` | Ten epochs, from 200 to 20,000 steps |

**`small_retinanet`** is a detector for images of 128 pixels.

| Left open | Becomes |
| --- | --- |
| `--validation_data` | The training images, and it says so. With `holdout`, those held out |
| `holdout` | A tenth, but only if `group` or `stratify` is set |
| `task.model.num_classes` | The highest class plus one, for the background |
| `trainer.train_steps` | 30 epochs, from 300 to 20,000 steps |

**`small_segmentation`** is a small ResNet with DeepLab's head. It reports each class's IoU and their mean, as
Model Garden's segmentation experiments [do here](docs/model-garden.md#tasks-with-our-parser).

| Left open | Becomes |
| --- | --- |
| `--validation_data` | A tenth of the training records, held out |
| `task.model.num_classes` | The length of the class list beside the records, or the highest label plus one |
| `task.model.input_size` | The images' usual shape, at about 128 by 128 pixels or fewer, in multiples of 16 |
| `trainer.train_steps` | 30 epochs, from 1,500 to 20,000 steps |

**`wide_and_deep`** predicts clicks from the records of `convert criteo`, and reports its AUC and log loss.

| Left open | Becomes |
| --- | --- |
| `--validation_data` | A fifth of the records, held out. Their rows have had a part in the vocabulary |
| `task.model.num_ids` | One more than the highest in the records, which takes a pass over them |
| `task.model.num_fields`, `rows_per_record` | As in the records |
| `task.model.embedding_dim`, `task.model.hidden_units` | `8` and `[128, 64]` |
| `global_batch_size` | About a 200th of the rows, from 32 to 4,096, in whole records |
| `trainer.train_steps` | One epoch, and at least 40 steps |

**`small_translation`** is Model Garden's Transformer with one layer each way and a width of 96. A step has 32
pairs of up to 64 tokens. It reports the loss for each token, and BLEU.

| Left open | Becomes |
| --- | --- |
| `--validation_data` | A tenth of the pairs, held out, and without `group` at most 1,000 |
| `task.tokenizer` | The one beside the records |
| `bucket_lengths` | Lengths from 8 to `max_seq_length` |
| `trainer.train_steps` | One epoch, from 500 to 20,000 steps |
"""

import logging

from absl import flags

from official_inputs.cli import experiment_flags
from official_inputs.cli.paths import define_path
from official_inputs.cli.usage import refuse_arguments, require_flags
from official_inputs.terminal import quoted

_LOG = logging.getLogger(__name__)

MODES = ["train_and_eval", "train", "eval", "train_and_post_eval", "continuous_eval"]


def define_flags(values: flags.FlagValues) -> None:
    experiment_flags.define_flags(values)
    define_path(values, "model_dir", "The folder for checkpoints, TensorBoard summaries and the description.")
    flags.DEFINE_enum("mode", MODES[0], MODES, "What to do.", flag_values=values)
    flags.DEFINE_string("tpu", None, "The name or address of the TPU to use.", flag_values=values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    refuse_arguments(arguments)
    require_flags(values, "experiment", "model_dir")
    experiment_flags.check_paths(values, trains="train" in values.mode, evaluates="eval" in values.mode)
    from official_inputs.garden import running
    from official_inputs.garden.reading import names_data
    from official_inputs.predicting.kinds import kind_of
    from official_inputs.predicting.model_folder import describe

    config = experiment_flags.load_config(values)
    config.runtime.tpu = values.tpu or config.runtime.tpu

    def on_start(task: object) -> None:
        describe(task, values.model_dir, values.experiment, values["import"].value)

    results = running.run(config, values.mode, values.model_dir, verbose=values.verbose, on_start=on_start)
    for name, value in results.items():
        print(f"Validation {name}: {value:.4f}", flush=True)
    if "train" in values.mode and (kind := kind_of(config.task)):
        imports = "".join(f" --import={quoted(module)}" for module in values["import"].value)
        same = f"--model_dir={quoted(values.model_dir)}{imports}"
        if names_data(config.task.validation_data):
            sheet = " --sheet=mistakes.png" * ("sheet" in kind.options)
            outputs = f"--output=validation_{kind.result}{sheet}"
            _LOG.info("Validation in detail: official-inputs predict --validation %s %s", same, outputs)
        _LOG.info(
            "Training is done. Next: official-inputs predict %s %s --output=%s",
            kind.source,
            same,
            kind.result,
        )
