import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.ops import native
from tests.reading.test_damage import flip, records_of_22_bytes, spoil
from tests.support import batches, native_ops_in, with_grappler, write_numbered, write_records

pytestmark = pytest.mark.skipif(not native.reads_records(), reason="The op is for x86-64.")


def test_the_op_reads_what_tensorflow_wrote_and_nothing_damaged(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "données"
    records = [rng.bytes(length) for length in (0, 1, 7, 8, 9, 22, 23, 300, 0, 70)]
    write_records(path, records)
    sound, offsets = path.read_bytes(), np.cumsum([0, *(len(each) + 16 for each in records)])
    for trial in range(400):
        first, stop = np.sort(rng.choice(len(offsets), 2, replace=False))
        path.write_bytes(data := spoil(sound, rng) if trial % 2 else sound)
        arguments = str(path), offsets[first], stop - first, rng.choice([0, 13, 100, 2**40]), stop - first + 1
        if data[offsets[first] : offsets[stop]] == sound[offsets[first] : offsets[stop]]:
            assert native.read_records(*arguments).numpy().tolist() == [*records[first:stop], b""]
        else:
            with pytest.raises(tf.errors.InvalidArgumentError, match="can't be read"):
                native.read_records(*arguments)


@pytest.mark.parametrize(
    "arguments",
    [("a", -1, 1, 0, 1), ("a", 2**63 - 1, 1, 0, 1), ("a", 0, 2, 0, 1), ("b", 0, 1, 0, 1), (".", 0, 1, 0, 1)],
)
def test_the_op_refuses_unsound_arguments(tmp_path, arguments):
    write_records(tmp_path / "a", [b"a", b"b"])
    with pytest.raises(tf.errors.InvalidArgumentError, match="can't be read|must hold the count"):
        native.read_records(str(tmp_path / arguments[0]), *arguments[1:])


@pytest.mark.parametrize("case", ["mix", with_grappler("subset")])
@pytest.mark.usefixtures("small_pool")
def test_native_reading_changes_no_batch(tmp_path, case):
    folder = write_numbered(tmp_path, [70, 0, 61])
    singly, in_blocks = (oi.TFRecords(folder, block_bytes=size) for size in (1, 70))
    source = oi.Mix([(singly, 1), (in_blocks, 2)]) if case == "mix" else in_blocks.holdout(40)[0]
    fn, context = oi.InputFn(source, None, "train", 16, start_step=3), tf.distribute.InputContext(2, 1, 2)
    dataset = fn.replace(native=True)(context)
    assert native_ops_in(dataset) == {"ReadRecords"}
    np.testing.assert_equal(batches(dataset, 30), batches(fn(context), 30))


def test_damage_is_still_named(tmp_path):
    flip(path := records_of_22_bytes(tmp_path / "a", 20), 11 * 22 + 14)
    with pytest.raises(tf.errors.OpError, match="/a, record 11: the record is damaged"):
        batches(oi.InputFn(oi.TFRecords(path, block_bytes=100), None, "eval", 3, native=True)())


def test_other_file_systems_are_left_to_tensorflow():
    path = write_records("ram://native/a", [b"a", b"b"])
    dataset = oi.InputFn(oi.TFRecords(path, block_bytes=1), None, "eval", 2, native=True)()
    assert not native_ops_in(dataset)
