"""Runs a Model Garden experiment on this input pipeline.

Usage: official-inputs train --experiment=NAME --model_dir=FOLDER

Try --experiment=digits, which needs no data, or --experiment=small_classifier --train_data=FILES on
your own. Started again with the same folder, a run continues.

---

It trains with Model Garden's own controller, and prints the last validation's metrics and the `predict`
command to run next. A run that continues also continues its data, at the restored step.

- It takes every GPU that is visible, or as many as divide the batch sizes; the TPU of `--tpu` or of this
  machine; and the workers of `TF_CONFIG`. `runtime.distribution_strategy` and `runtime.num_gpus` overrule
  that. It prints what it took.
- Before it writes anything, it refuses an input that is not the checkpoint's, validation records that are not
  those that the run held out, and validation records that are in the training data.
- `--train_data` may have any format. It is converted into the cache once, with the options of `--convert`. Of
  data with splits, such as a YOLO set, training takes its own, and validation its own if there is one.
  Validation data that is converted gets the training data's ids.
- Validation scores every example, unless you set `trainer.validation_steps`.
- `--mode=eval` and `continuous_eval` begin from the folder's `params.yaml`, and need no `--experiment` then.
- The progress bar and TensorBoard's `input_wait` show the part of the time in which training waits for input.
- `task.train_data.seed` seeds the initial weights too.
- Each data config gets [our fields](docs/reference/garden.md#dataconfig), such as `holdout` and `on_error`.
- If an experiment's config has a method `prepare(model_dir)`, it is called after the overrides, to write data
  or fill in what was left open.
- It contacts no network unless the config names a remote path, a TPU, or a TFDS dataset that has to be
  downloaded. With no remote path or TPU, it turns off `trainer.preemption_on_demand_checkpoint`, which asks
  Google's metadata server.

**Experiments.** `--experiment` takes one that `--import` registers, [any of Model
Garden's](docs/model-garden.md#which-experiments-run), or one of the six below. They are sized for a CPU, and
work out what the config leaves open. `--params_override` changes any of it. Where they hold out records, a
column of people, such as `patient`, keeps each person on one side.

**`digits`** is a small ResNet on scikit-learn's 1,797 handwritten digits, which it writes as records into
`--model_dir`.

**`small_classifier`** is the same kind of model on your images. It writes the classes of a folder or list
into `params.yaml`, and sets `is_multilabel` if images have several labels.

| Left open | Becomes |
| --- | --- |
| `--validation_data` | A tenth of the training records, held out |
| `task.model.num_classes` | The highest label plus one |
| `task.model.input_size` | The short side of the first images, from 16 to 64 |
| `aug_crop`, `aug_rand_hflip` | On, unless the images are under 64 pixels |
| `trainer.train_steps` | Ten epochs, from 200 to 20,000 steps |

**`small_retinanet`** is a detector for images of 128 pixels.

| Left open | Becomes |
| --- | --- |
| `--validation_data` | A tenth of the training records, held out |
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
import os
from typing import Any

from absl import flags

from official_inputs.cli import experiment_flags
from official_inputs.cli.common_flags import define_path, refuse_arguments, require_flags
from official_inputs.terminal import quoted

_LOG = logging.getLogger(__name__)

MODES = ["train_and_eval", "train", "eval", "train_and_post_eval", "continuous_eval"]


def define_flags(values: flags.FlagValues) -> None:
    experiment_flags.define_flags(values)
    define_path(values, "model_dir", "The folder for checkpoints, TensorBoard summaries and the description.")
    flags.DEFINE_enum("mode", MODES[0], MODES, "What to do.", flag_values=values)
    flags.DEFINE_string("tpu", None, "The name or address of the TPU to use.", flag_values=values)
    logical = "Runs on this many logical devices of the CPU, to try a config on several replicas."
    flags.DEFINE_integer("num_cpus", None, logical, lower_bound=1, flag_values=values)
    changed = "Goes on from the folder's checkpoint although the input has changed."
    flags.DEFINE_bool("allow_changed_input", False, changed, flag_values=values)
    replace = "Lets a new run replace files that train didn't write, such as a params.yaml."
    flags.DEFINE_bool("overwrite", False, replace, flag_values=values)


def _config_of(values: flags.FlagValues) -> Any:
    from official_inputs.predicting import model_folder

    stored = None
    if "train" not in values.mode and model_folder.has_stored_config(values.model_dir):
        experiment_flags.import_modules(values)
        stored = model_folder.stored_config(values.model_dir, values.experiment)
        values.experiment = values.experiment or model_folder.experiment_of(values.model_dir)
    require_flags(values, "experiment")
    config = experiment_flags.load_config(values, stored)
    config.runtime.tpu = values.tpu or config.runtime.tpu
    return config


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    refuse_arguments(arguments)
    trains = "train" in values.mode
    require_flags(values, *["experiment"] if trains else [], "model_dir")
    experiment_flags.check_paths(values, trains=trains, evaluates="eval" in values.mode)
    from official_inputs.garden import hardware, running
    from official_inputs.garden.reading import names_data
    from official_inputs.predicting import model_folder
    from official_inputs.predicting.model_folder import kind_of

    if values.num_cpus and values.num_cpus > 1:  # Before a module of `--import` can run an op.
        hardware.split_cpu(values.num_cpus)
    config, folder = _config_of(values), values.model_dir

    def check_task(task: object) -> None:
        if trains:
            inputs = [*values.config_file, *filter(os.path.isfile, [values.params_override])]
            model_folder.refuse_others_files(config, task, folder, inputs, overwrite=values.overwrite)
        if not values.allow_changed_input:
            model_folder.refuse_other_classes(task, folder)

    results = running.run(
        config,
        values.mode,
        folder,
        verbose=values.verbose,
        check_task=check_task,
        on_start=lambda task: model_folder.describe(task, folder, values.experiment, values["import"].value),
        allow_changed_input=values.allow_changed_input,
        num_cpus=values.num_cpus,
    )
    for name, value in results.items():
        print(f"Validation {name}: {value:.4f}", flush=True)
    if trains and (kind := kind_of(config.task)):
        imports = "".join(f" --import={quoted(module)}" for module in values["import"].value)
        same = f"--model_dir={quoted(values.model_dir)}{imports}"
        if names_data(config.task.validation_data):
            sheet = " --sheet=mistakes.png" if "sheet" in kind.options else ""
            outputs = f"--output=validation_{kind.result}{sheet}"
            _LOG.info("Validation in detail: official-inputs predict --validation %s %s", same, outputs)
        _LOG.info(
            "Training is done. Next: official-inputs predict %s %s --output=%s",
            kind.source,
            same,
            kind.result,
        )
