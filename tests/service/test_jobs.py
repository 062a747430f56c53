import tensorflow as tf

import official_inputs as oi
from official_inputs.input_fn import pipeline_of
from official_inputs.service.jobs import input_digest
from tests.processes import Process
from tests.support import image_parser, write_pictures


def digests(photos):
    """Of inputs that differ in their parsers alone, and of one with other records."""

    def with_table(key):
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([key], [1]), 0)
        return lambda record: table.lookup(record)

    def count_partners(inputs):
        return inputs.numbers + len(inputs.partners)

    parsers = [oi.make_parser("classification", {"label_offset": n}, "train") for n in (0, 100)]
    parsers += [lambda record, n=n: tf.random.uniform([]) * n for n in (1, 2)]
    parsers += [image_parser(count_partners, partners=n) for n in (0, 3)]
    parsers += [with_table("a"), with_table("b")]
    fns = [oi.InputFn(photos, each, "train", 4) for each in parsers]
    return [input_digest(pipeline_of(fn), 2) for fn in [*fns, fns[-1].replace(num_examples=3)]]


OTHER_TRAINER = """
import sys, tensorflow as tf
from tests.service.test_jobs import digests
tf.random.set_seed(5)
print(*digests(sys.argv[1]))
"""


def test_a_job_is_shared_by_just_those_whose_parsers_compute_the_same(tmp_path):
    photos = write_pictures(tmp_path / "a", 4)
    other, own = Process("-c", OTHER_TRAINER, photos), digests(photos)
    assert len(set(own)) == 9
    assert other.output().split() == own
