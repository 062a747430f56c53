"""`wide_and_deep`: a first model of clicks, sized for a CPU. It needs only the records."""

import dataclasses
import logging
import statistics

from official.core import exp_factory

from official_inputs.garden.click_prediction import WideAndDeepTaskConfig
from official_inputs.garden.data_config import DataConfig
from official_inputs.garden.experiments.small import SmallExperiment, adam_trainer, highest_value, one_source
from official_inputs.garden.reading import names_data
from official_inputs.order.shuffles import ceil_div
from official_inputs.parsers.sample import SampleKeys
from official_inputs.sources.indexed import records_of

_LOG = logging.getLogger(__name__)

_HELD_OUT = 0.2
_MAX_IDS = 100_000_000
_SMALLEST_BATCH, _LARGEST_BATCH = 32, 4096
# Models of clicks overfit from the second epoch on, so that is about all that a large set gets.
_MIN_STEPS, _STEPS_AN_EPOCH = 40, 200


@dataclasses.dataclass
class WideAndDeepExperiment(SmallExperiment):
    def prepare(self, model_dir: str) -> None:
        """Works out from the records whatever the config leaves open."""
        model, train, validation = self.task.model, self.task.train_data, self.task.validation_data
        self.require_data("wide_and_deep")
        if not names_data(validation):
            self.validate_on_training_source(_HELD_OUT)

        records, held = _Records(train), _Records(validation)
        model.num_fields = model.num_fields or records.num_fields
        model.num_ids = model.num_ids or 1 + max(records.highest_id(), held.highest_id())
        batch = min(max(records.num_rows // _STEPS_AN_EPOCH, _SMALLEST_BATCH), _LARGEST_BATCH)
        for data, each in ((train, records), (validation, held)):
            if data.rows_per_record == 1:
                data.rows_per_record = each.rows_per_record
            # A power of two can be shared out to the usual numbers of replicas.
            count = 2 ** (max(batch // data.rows_per_record, 1).bit_length() - 1)
            data.global_batch_size = data.global_batch_size or count * data.rows_per_record
        steps = max(ceil_div(records.num_rows, train.global_batch_size), _MIN_STEPS)
        self.trainer.train_steps = self.trainer.train_steps or steps
        _LOG.info(
            "%d fields, %s ids, %d steps.", model.num_fields, f"{model.num_ids:,}", self.trainer.train_steps
        )
        super().prepare(model_dir)


class _Records:
    """What a data config's records hold."""

    def __init__(self, data: DataConfig) -> None:
        source = one_source(data.replace(rows_per_record=1), "wide_and_deep")
        keys = SampleKeys(records_of(source).sample)
        labels, ids = (
            statistics.mode(list(map(len, keys.values(key))) or [0]) for key in ("label", "feat_ids")
        )
        if not labels or not ids:
            raise ValueError(
                "wide_and_deep needs records with feat_ids, feat_vals and label, as `convert criteo` writes "
                f"them. These have {', '.join(sorted(keys.kinds))}."
            )
        self._source, self._on_error = source, data.on_error
        self.rows_per_record, self.num_fields = labels, ids // labels
        self.num_rows = len(source) * labels

    def highest_id(self) -> int:
        size = max(_LARGEST_BATCH // self.rows_per_record, 1)
        found = highest_value(self._source, "feat_ids", self._on_error, size)
        if found > _MAX_IDS:
            raise ValueError(
                f"The highest of feat_ids is {found:,}, which looks like a hash. Number the ids from 0, or "
                "if a table of that size is meant, set task.model.num_ids."
            )
        return found


@exp_factory.register_config_factory("wide_and_deep")
def wide_and_deep() -> WideAndDeepExperiment:
    return WideAndDeepExperiment(
        task=WideAndDeepTaskConfig(
            train_data=DataConfig(is_training=True),
            validation_data=DataConfig(is_training=False, drop_remainder=False),
        ),
        trainer=adam_trainer(0, 0.003, steps_per_loop=20),
    )
