"""The trainer's side, fed with made-up messages."""

import functools
import random

import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.order.steps import ENDLESS
from official_inputs.service.delivery import Delivery
from official_inputs.service.ledger import Ledger, Rules
from official_inputs.service.splits import NO_BATCH, BatchCodec, MessageHeader, boxed

JOB = 7
TICK = MessageHeader()
SERVICE = oi.Service("localhost:5050", timeout=5)  # Twenty ticks. Nothing connects to it.
PACKING = BatchCodec(tf.TensorSpec([2], tf.int64))


@tf.function(input_signature=[tf.TensorSpec([None] * n, tf.int64) for n in (2, 1)], autograph=False)
def _deliver(headers, numbers):
    first, stop, *counts, ordered, named, uncounted = tf.unstack(numbers, 9)

    def box(number, is_own):
        return boxed((tf.stack([number, is_own]),))

    def make(start, stop):
        return tf.data.Dataset.range(start, tf.minimum(stop, 100)).map(lambda number: box(number, 1))

    rules = Rules(first, *counts, ordered > 0, named > 0, uncounted > 0)
    events = tf.data.Dataset.from_tensor_slices(headers).map(lambda header: (header, box(header[-1], 0)))
    given = Delivery(SERVICE, JOB, rules, make, 1).batches(
        lambda: events, Ledger.new(first, stop, is_shared=False)
    )
    return given.map(PACKING.unboxed).batch(1000).get_single_element()


def delivered(headers, stop, *, first=0, split=4, lead=4, ordered=False, named=False):
    """The numbers that are given, and those of them that the trainer made. Ticks follow the messages."""
    numbers = [first, stop, split, lead, 0, 3, ordered, named, stop == ENDLESS]
    given = _deliver(
        tf.constant([*headers, *[TICK] * 40], tf.int64), tf.constant(list(map(int, numbers)), tf.int64)
    )
    return given[:, 0].numpy().tolist(), [number for number, is_own in given.numpy().tolist() if is_own]


def sent(worker, numbers, notices=1):
    """A worker's messages."""
    headers = [
        MessageHeader(JOB, worker, serial, serial + 1, number) for serial, number in enumerate(numbers)
    ]
    return headers + [
        MessageHeader(JOB, worker, len(headers) + n, len(headers), NO_BATCH) for n in range(notices)
    ]


def with_faults(rng, first, stop):
    """What arrives from four workers. All but the first may die or freeze, and any message may get lost."""
    shares = [[], [], [], []]
    for start in range(first // 4 * 4, stop, 4):
        rng.choice(shares).extend(range(max(start, first), min(start + 4, stop)))
    timed = []
    for worker, share in enumerate(shares, 1):
        headers, time = sent(worker, share, notices=2), 0.0
        if worker > 1 and rng.random() < 0.5:
            headers = headers[: rng.randrange(len(headers))]
        for header in headers:
            time += rng.random() + 30 * (rng.random() < 0.05)
            if header.number == NO_BATCH or rng.random() > 0.05:
                timed.append((time, header))
    return [header for _, header in sorted(timed + [(rng.uniform(0, 60), TICK) for _ in range(12)])]


@pytest.mark.parametrize("ordered", [False, True])
def test_each_batch_is_given_once_whatever_happens_to_the_workers(ordered):
    made_in_all = 0
    for seed in range(12):
        given, made = delivered(with_faults(random.Random(seed), 3, 62), 62, first=3, ordered=ordered)
        assert (given if ordered else sorted(given)) == list(range(3, 62)), seed
        made_in_all += len(made)
    assert 50 < made_in_all < 400


def in_turns(*workers):
    return [header for turn in zip(*workers, strict=True) for header in turn]


def test_with_healthy_workers_the_trainer_makes_nothing():
    headers = in_turns(sent(1, [4, 5, 6, 7, 8, 9, 10, 11]), sent(2, [0, 1, 2, 3, 12, 13, 14, 15]))
    assert delivered(headers, 16, ordered=True) == (list(range(16)), [])
    assert delivered(headers, 16)[0] == [4, 0, 5, 1, 6, 2, 7, 3, 8, 12, 9, 13, 10, 14, 11, 15]


def test_the_buffer_holds_no_more_than_the_lead_of_each_worker():
    slow, fast = sent(1, [0, 1, 2, 3]), sent(2, range(4, 16))
    for overtaking, made in (7, []), (8, [1, 2, 3]):
        headers = slow[:1] + fast[:overtaking] + slow[1:] + fast[overtaking:]
        assert delivered(headers, 16, ordered=True) == (list(range(16)), made)


def test_a_streams_end_is_its_workers_count_or_else_the_trainer_finds_it():
    run = functools.partial(delivered, stop=ENDLESS, split=ENDLESS, ordered=True)
    assert run(sent(-1, []) + sent(1, range(5))) == (list(range(5)), [])
    assert run(sent(-1, []) + sent(1, range(5), notices=0)) == (list(range(100)), list(range(5, 100)))


def test_a_named_job_is_mended_only_while_no_other_trainer_is_seen():
    dead, alive = sent(1, [0, 1], notices=0), sent(2, [4, 5, 6, 7])
    assert delivered(dead + alive, 8, named=True) == ([0, 1, 4, 5, 6, 7, 2, 3], [2, 3])
    every_other = sent(1, range(4))[::2] + alive[::2]
    assert delivered(every_other, 8, named=True) == ([0, 2, 4, 6], [])
    with pytest.raises(
        tf.errors.OpError, match="ended short: the workers that are done sent 4 of its 8 batches"
    ):
        delivered(dead + alive[::2], 8, named=True)
    with pytest.raises(
        tf.errors.OpError, match="ended short"
    ):  # A trainer that came late can't know the start.
        delivered(alive, 8, named=True)


def test_silence_and_another_jobs_batches_are_errors():
    with pytest.raises(
        tf.errors.OpError, match="localhost:5050 sent no batch for 5 s, after 3 batches. The workers"
    ):
        delivered(sent(1, range(3), notices=0), 8)
    pauses = [each for header in sent(1, range(3)) for each in (*[TICK] * 19, header)]
    assert delivered(pauses, 3) == ([0, 1, 2], [])
    with pytest.raises(tf.errors.OpError, match="restarted without its journal"):
        delivered([MessageHeader(JOB + 1, 1, 0, 1, 0)], 8)


def test_any_structure_can_be_sent():
    batch = {"ragged": tf.ragged.constant([[1], []]), "sparse": tf.sparse.eye(2)}, None, tf.zeros([2, 0])
    dataset = tf.data.Dataset.from_tensors(batch)
    packing = BatchCodec(dataset.element_spec)
    again = dataset.map(lambda *batch: boxed(packing.parts(batch))).map(packing.unboxed)
    assert again.element_spec == dataset.element_spec
    ((features, nothing, empty),) = again
    assert features["ragged"].to_list() == [[1], []]
    assert tf.sparse.to_dense(features["sparse"]).numpy().tolist() == [[1, 0], [0, 1]]
    assert (nothing, empty.shape) == (None, [2, 0])
