"""Keeps a bad record from failing the rows in which it is only a partner, as in a mosaic."""

import tensorflow as tf

from official_inputs.parsing.failures import FailedBatch, Survey
from official_inputs.parsing.stacking import Stacker, Work
from official_inputs.reading.reader import Rows


def without_bad_partners(stacker: Stacker, seed: int, size: int, rows: Rows) -> tf.data.Dataset:
    """A dataset of the one batch, in which each row that fails has its own record for all its partners.

    If it then still fails, that record is the bad one. A bad partner is named or skipped in its own turn.
    """
    work = Work.of(rows, seed)

    def replaced(survey: Survey) -> Rows:
        def or_own(partner: tf.Tensor, own: tf.Tensor) -> tf.Tensor:
            return tf.ensure_shape(tf.where(survey.is_good, partner, own), own.shape)

        own = rows.records, rows.numbers
        return rows._replace(partners=tuple(tuple(map(or_own, pair, own)) for pair in rows.partners))

    return FailedBatch(stacker, work, rows.numbers, size).survey(work.inputs).map(replaced)
