import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi


def seeds_in(kind, functions):
    """What each function of a chain is given. "s" takes a seed, and "-" takes none."""
    given = []

    def takes(value, seed):
        given.append(tuple(seed.numpy().tolist()))
        return value

    parser = oi.Parser()
    for function in functions:
        parser = parser.then(**{kind: takes if function == "s" else tf.identity})
    getattr(parser, kind)(0, seed=tf.constant([1, 2], tf.int64))
    return given


@pytest.mark.parametrize("kind", ["each", "batch"])
@pytest.mark.parametrize("functions", ["sss", "-ss", "s-s-ss", "ssssssss"])
def test_no_two_functions_of_a_chain_share_a_seed(kind, functions):
    given = seeds_in(kind, functions)
    assert len(set(given)) == len(given) == functions.count("s")


def test_the_seeds_of_a_chain_are_pinned():
    first = (1, 2)
    second = (-7995527694508729151, -7541218347953203506)
    third = (6238072747940578789, -2606959012126976886)
    assert seeds_in("each", "sss") == [first, second, third]
    assert seeds_in("each", "s--s") == [first, second]
    assert seeds_in("each", "-ss") == [second, third]


def test_two_random_flips_do_not_always_cancel(ten_records):
    def flip(is_flipped, seed):
        return is_flipped != (tf.random.stateless_uniform([], seed) < 0.5)

    parser = oi.Parser(each=lambda record: tf.constant(False)).then(each=flip).then(each=flip)
    batch = next(iter(oi.InputFn(ten_records, parser, "train", 400)()))
    assert 0.4 < np.mean(batch) < 0.6
