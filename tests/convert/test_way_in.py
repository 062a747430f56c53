"""What all formats share, tried with one that is made here."""

import dataclasses
import sys
import types

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.formats import registry
from official_inputs.formats.batches import PLACE, place_of, places
from official_inputs.formats.options import CommonOptions, described
from official_inputs.formats.plan import Plan
from official_inputs.prepare import conversion
from official_inputs.prepare.serializer import framed, in_key_order, serialized
from official_inputs.prepare.step import Step
from official_inputs.prepare.writer import Output
from official_inputs.problems import Problem, Report, as_flag, option
from tests.cli.support import run_here
from tests.convert.support import features, records, write_files


def as_tensorflow_writes(row):
    example = tf.train.Example(features={})
    for key, value in row.items():
        if value is not None:
            feature = example.features.feature[key]
            stored = getattr(feature, {"b": "bytes_list", "f": "float_list", "i": "int64_list"}[key[0]])
            stored.SetInParent()
            stored.value.extend(value if isinstance(value, list) else [value])
    return example.SerializeToString(deterministic=True)


@pytest.mark.parametrize("seed", range(5))
def test_records_have_the_bytes_that_tensorflow_writes(seed):
    rng = np.random.default_rng(seed)
    kinds = {
        "i": (pa.int64(), lambda: int(rng.integers(-1, 2 ** rng.integers(1, 63)))),
        "f/é": (pa.float32(), lambda: float(np.float32(rng.normal()))),
        "b": (pa.binary(), lambda: rng.bytes(rng.choice([0, 1, 200, 20_000]))),
    }
    columns = {}
    for key, (kind, draw) in kinds.items():
        columns[key] = pa.array([draw() if rng.random() < 0.7 else None for _ in range(40)], kind)
        lists = [[draw() for _ in range(size)] if size >= 0 else None for size in rng.integers(-1, 4, 40)]
        columns[key + "s"] = pa.array(lists, pa.list_(kind))
    batch = in_key_order(pa.record_batch(columns))[3:]
    assert serialized(batch).to_pylist() == list(map(as_tensorflow_writes, batch.to_pylist()))


@pytest.mark.parametrize("count", [None, 23])
@pytest.mark.parametrize(("num_shards", "sizes"), [(1, [23]), (4, [6, 6, 6, 5]), (30, [1] * 23)])
def test_shards_are_even_and_none_is_empty(tmp_path, count, num_shards, sizes):
    written = [b"x" * n for n in range(23)]
    chunks = (framed(pa.array(written[n : n + 5], pa.large_binary())) for n in range(0, 23, 5))
    paths = Output(f"{tmp_path}/a", [], overwrite=False).write(chunks, num_shards=num_shards, count=count)
    assert ([len(records(path)) for path in paths], records(paths)) == (sizes, written)


def test_an_option_is_spelled_as_its_caller_has_it():
    problem = Problem(
        "a.csv, row 2", "it has two labels", f"Pass {option('labels', 'a b')} or {option('x', False)}."
    )
    assert problem.text() == "a.csv, row 2: it has two labels. Pass labels='a b' or x=False."
    assert problem.text(as_flag).endswith("Pass --labels='a b' or --nox.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(CommonOptions):
    base: int | None = described(None, "The numbers' base.", low=2)


def plan(options, report):
    guessed = dataclasses.replace(options, base=options.base or 10)
    return Plan(options=guessed, parts=[options.path], files=[options.path], columns=["n"], noun="number")


def read(plan, part, columns, report):
    with open(part) as file:
        words = file.read().split()
    yield pa.record_batch({PLACE: places(f"{part}, word", np.arange(len(words)) + 1), "n": words})


class Numbers(Step):
    reads = ("n",)

    @classmethod
    def is_needed(cls, plan):
        return True

    def apply(self, batches):
        for batch in batches:
            words = batch["n"].to_pylist()
            for row in (row for row, word in enumerate(words) if word == "?"):
                self.report.leave_out(Problem(place_of(batch, row), "it is unknown"))
            yield pa.record_batch({"n": [int(word, self.options.base) for word in words if word != "?"]})


@pytest.fixture
def convert(tmp_path, monkeypatch):
    module = types.SimpleNamespace(Options=Options, recognises=bool, plan=plan, read=read)
    monkeypatch.setitem(sys.modules, "official_inputs.formats.numbers", module)
    monkeypatch.setattr(registry, "NAMES", ("numbers",))
    monkeypatch.setattr(conversion, "STEPS", (Numbers,))

    def converted(text, **options):
        (tmp_path / "in").write_text(text)
        job = conversion.Conversion("numbers", Options(input=tmp_path / "in", **options), Report())
        return job, [each["n"][0] for each in features(job.write(f"{tmp_path}/out", overwrite=True))]

    return converted


def test_a_guess_is_said_stored_and_changed_by_an_option(convert, tmp_path):
    job, numbers = convert("11 7")
    assert (numbers, job.report.notes) == ([11, 7], ["Reading it as numbers, with base=10"])
    assert oi.TFRecords(f"{tmp_path}/out-*").info.plan["options"]["base"] == 10
    assert convert("11", base=2)[1] == [3]


@pytest.mark.parametrize(
    ("good", "bad", "is_refused"), [(3, 2, False), (3, 3, True), (95, 5, False), (94, 6, True)]
)
def test_more_than_a_small_share_is_not_left_out_unasked(convert, tmp_path, good, bad, is_refused):
    convert("5")
    text = "1 " * good + "? " * bad
    if is_refused:
        with pytest.raises(
            oi.DataError, match=f"{bad} of its {good + bad} numbers.*word {good + 1}: it is unknown"
        ):
            convert(text)
        assert features(f"{tmp_path}/out-*") == [{"n": [5]}]
    assert convert(text, **({"max_left_out": 0.5} if is_refused else {}))[1] == [1] * good


def test_a_bug_leaves_nothing_out(convert, tmp_path):
    with pytest.raises(ValueError, match="invalid literal"):
        convert("1 " * 100 + "x")
    assert not list(tmp_path.glob("out*"))


@pytest.mark.parametrize("like", ["trian", "nowhere/train", "train_vocabulary.json"])
def test_like_has_to_name_a_converted_set(tmp_path, capsys, monkeypatch, like):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, {"a.csv": "city,x\nRome,1\nOslo,2\n", "b.csv": "city,x\nOslo,3\n"})
    assert run_here(capsys, "convert", "a.csv", "--categorical=city", "--output=train")[0] == 0
    status, _, said = run_here(capsys, "convert", "b.csv", f"--like={like}", "--output=more")
    assert status == 1
    assert f"--like={like} is no converted set" in said
    assert not list(tmp_path.glob("more*"))
    assert run_here(capsys, "convert", "b.csv", "--like=train", "--output=more")[0] == 0
    assert oi.TFRecords("more-*").info.vocabularies == oi.TFRecords("train-*").info.vocabularies


def test_advice_says_where_a_converters_option_goes(tmp_path, capsys):
    write_files(tmp_path, {"a.csv": "3,5\n7,1\n"})
    said = run_here(capsys, "index", f"{tmp_path}/a.csv")[2]
    assert "header=['A', 'B', 'C']" in said
    assert "Such options go into --convert=" in said
    assert run_here(capsys, "index", f"{tmp_path}/a.csv", "--convert=header=['A', 'B']")[0] == 0
