import pathlib

import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.errors import graph_error_cause
from tests.support import (
    batches,
    encode,
    image_record,
    joined,
    numbered,
    picture,
    steps,
    to_number,
    with_grappler,
    write_records,
)

BAD = 217
SIZE = {"output_size": 8}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """300 images that are labelled with their numbers: all sound, and with one that is none."""
    folder, images = tmp_path_factory.mktemp("photos"), [encode(picture(n, 16, 16)) for n in range(300)]
    for name in ("sound", "spoilt"):
        records = [image_record(image, label) for label, image in enumerate(images)]
        write_records(folder / name / "a", records[:200])
        write_records(folder / name / "b", records[200:])
        images[BAD] = b"<html>Not found</html>"
    return str(folder / "sound"), str(folder / "spoilt")


def small_photo(record):
    kinds = {"image/encoded": tf.string, "image/class/label": tf.int64}
    found = tf.io.parse_single_example(record, {key: tf.io.FixedLenFeature([], kinds[key]) for key in kinds})
    return tf.io.decode_jpeg(found["image/encoded"], ratio=2), found["image/class/label"]


def with_bad(folder, count, bad):
    return write_records(folder / "numbers", (b"bad" if n in bad else numbered(n) for n in range(count)))


def failure_of(fn, limit=100):
    with pytest.raises(tf.errors.OpError) as caught:
        batches(fn(), limit)
    return caught.value.message


@pytest.mark.parametrize("mode", [with_grappler("train"), "eval"])
def test_a_bad_image_is_named_with_its_cause(photos, mode):
    message = graph_error_cause(failure_of(oi.InputFn(photos[1], "classification", mode, 20, params=SIZE)))
    name, cause = message.split("\nThe cause: ")
    assert name.startswith(f"{photos[1]}/b, record 17: the parser fails")
    assert "JPEG" in cause


@pytest.mark.parametrize(("hosts", "start"), [with_grappler(1, 0), (4, 7)])
def test_skipping_in_training_moves_no_other_example(photos, hosts, start, capfd):
    fn = oi.InputFn(photos[1], small_photo, "train", 20, start_step=start, on_error="skip")
    for step, parts in enumerate(steps(fn, hosts, limit=30), start):
        expected = [200 * path.endswith("b") + record for path, record in fn.records_at(step)]
        for host, (images, labels) in enumerate(parts):
            own = np.array(expected[host::hosts])
            assert images.shape == (20 // hosts, 8, 8, 3)
            assert list(labels[own != BAD]) == list(own[own != BAD])
            assert set(labels) == set(own) - {BAD}
    assert 1 <= capfd.readouterr().err.count(f"Skipped {photos[1]}/b, record 17:") <= hosts


def test_skipping_in_evaluation_leaves_the_record_out(photos):
    fn = oi.InputFn(photos[1], "classification", "eval", 40, params=SIZE, on_error="skip")
    given = [list(joined(step)[1]) for step in steps(fn, replicas_per_host=2)]
    assert given == [
        [n for n in range(start, min(start + 40, 300)) if n != BAD] for start in range(0, 300, 40)
    ]


@pytest.mark.grappler
def test_a_batch_function_fails_at_its_first_bad_record(tmp_path):
    path = with_bad(tmp_path, 12, {6, 7})
    message = failure_of(
        oi.InputFn(path, oi.Parser(batch=lambda x: tf.reshape(to_number(x), [4])), "eval", 4)
    )
    assert f"{path}, record 6: the parser fails" in message
    assert "could not correctly convert string: bad" in message


def test_mixtures_and_streams_name_the_file(tmp_path):
    good, bad = with_bad(tmp_path / "a", 9, ()), with_bad(tmp_path / "b", 9, {5})
    for source in (oi.Mix([(good, 1), (bad, 1)]), oi.Stream([good, bad])):
        assert f"{bad}, record 5: the parser fails" in failure_of(oi.InputFn(source, to_number, "train", 4))


def test_a_record_of_another_shape_is_named_and_never_skipped(tmp_path):
    path = write_records(tmp_path / "words", [b"ab", b"cd", b"efg", b"hi"])
    fn = oi.InputFn(path, tf.strings.bytes_split, "eval", 4, on_error="skip")
    assert (
        f"{path}, record 2: the parser gives the shapes [3], and for others of its batch [2]"
        in failure_of(fn)
    )


@pytest.mark.grappler
def test_padding_gives_a_bad_record_no_weight_even_alone_in_its_batch(tmp_path):
    parser = oi.Parser(batch=lambda records: (to_number(records),) * 2)
    fn = oi.InputFn(with_bad(tmp_path, 5, {0, 4}), parser, "eval", 2, remainder="pad", on_error="skip")
    numbers, _, weights = joined([joined(step) for step in steps(fn, replicas_per_host=2)])
    assert list(weights) == [0, 1, 1, 1, 0, 0]
    assert list(numbers[1:4]) == [1, 2, 3]


def test_nearly_all_records_failing_is_an_error(tmp_path):
    fn = oi.InputFn(with_bad(tmp_path, 100, range(1, 100)), to_number, "train", 4, on_error="skip")
    assert "on nearly all others" in failure_of(fn)


def test_many_skipped_records_do_not_flood_the_log(tmp_path, capfd):
    def parse(records):
        words = tf.strings.split(records)
        return to_number(records), words, words.to_sparse()

    source = oi.Stream(with_bad(tmp_path, 900, range(0, 900, 3)))
    given = list(oi.InputFn(source, oi.Parser(batch=parse), "eval", 90, on_error="skip")())
    assert [n for numbers, _, _ in given for n in numbers.numpy()] == [n for n in range(900) if n % 3]
    numbers, ragged, sparse = given[-1]
    assert ragged.to_list() == tf.sparse.to_dense(sparse).numpy().tolist() == [[b"%d" % n] for n in numbers]
    log = capfd.readouterr().err
    assert log.count("Skipped ") == 50
    assert "270 records were skipped so far" in log


def test_skipping_stops_when_most_records_are_damaged(tmp_path):
    path = pathlib.Path(write_records(tmp_path / "a", [b"x"] * 100))
    dataset = oi.InputFn(oi.TFRecords(path, block_bytes=10**9), None, "train", 256, on_error="skip")()
    sound = path.read_bytes()
    path.write_bytes(sound[: 5 * 17] + bytes(94 * 17) + sound[-17:])
    with pytest.raises(tf.errors.OpError, match=f"{path}, record .* of the last 1024 records were skipped"):
        batches(dataset, 10)


def test_lists_and_sparse_tensors_on_their_way_to_a_batch_function(tmp_path):
    def each(record):
        return {"pair": [record, record], "words": tf.strings.split([record]).to_sparse()}

    def batch(rows):
        return to_number(rows["pair"][:, 0]), tf.transpose(to_number(tf.sparse.to_dense(rows["words"])[:, 0]))

    path = with_bad(tmp_path, 4, {2})
    fn = oi.InputFn(path, oi.Parser(each=each, batch=batch), "eval", 4, on_error="skip")
    assert "the first axis of one of the tensors of the parser is not its rows" in failure_of(fn)
