import re

import pytest

import official_inputs as oi
from official_inputs.frameworks import large_photos
from official_inputs.frameworks.bottleneck import Timing, advice, limiting_stage
from official_inputs.input_fn import pipeline_of
from official_inputs.inspection.pipelines import FilePipeline
from tests.cli.support import run_here
from tests.support import encode, image_record, picture, to_number, write_records


def test_each_stage_is_timed_and_one_is_named(ten_records, capsys):
    parser = oi.Parser(each=lambda record: (record, to_number(record)))
    oi.register_parser("pairs")(lambda params, mode: parser)
    status, out, _ = run_here(capsys, "bench", ten_records, "--parser=pairs", "--seconds=0.1")
    assert status == 0
    assert re.findall(r"^(\w+) +[\d,]+ .*%$", out, re.MULTILINE) == ["reading", "parsing", "batching"]
    assert re.search("The limit is (reading|parsing|batching). Try", out)


@pytest.mark.parametrize(
    ("rates", "cpu", "limit"),
    [
        ((1000, 950, 940), (1, 8, 9), "reading"),  # It waits for storage, and the cores are idle.
        ((1000, 600, 590), (1, 8, 9), "parsing"),
        ((1000, 600, 200), (1, 3, 9), "batching"),
        ((1000, 700, 710), (6, 9, 8), "reading"),
        ((9000, 100, 99), (5e-6, 6e-6, 9e-6), "parsing"),  # The parser sleeps.
    ],
)
def test_which_stage_limits(rates, cpu, limit):
    assert limiting_stage(list(map(Timing, ("reading", "parsing", "batching"), rates, cpu))) == limit


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        (
            {"output_size": 14},
            "short side of about 48 pixels, and the model gets 14.*--short_side=18.*reduce_jpeg",
        ),
        ({"output_size": 14, "reduce_jpeg": True}, "--short_side=18`.$"),
        ({"output_size": 17}, "^None$"),
    ],
)
def test_large_photos_get_advice(tmp_path, params, expected):
    files = [write_records(tmp_path / "a", [image_record(b"no image"), image_record(encode(picture(0)))])]
    usual = {"split": None, "global_batch_size": 1, "seed": 0, "rows_per_record": 1, "bucket_lengths": []}
    pipeline = FilePipeline(
        files=files, parser_name="classification", params=params, mode=oi.Mode.EVAL, **usual
    )
    assert re.search(expected, str(large_photos.advice(pipeline.input_fn, pipeline.dataset(0).element_spec)))
    assert pipeline_of(pipeline.input_fn).settings.native


@pytest.mark.parametrize(
    ("limit", "options", "named", "left_out"),
    [
        ("reading", {}, "cache=True", "local_copy|uncompressed"),
        ("reading", {"cache": True}, "larger batch", "cache=True|storage"),
        ("parsing", {"threads": 1}, "threads=1.*cache='decoded'", "oi.Parser"),
        ("parsing", {"cache": "decoded", "native": True}, "less augmentation", "cache|native|threads"),
        ("batching", {}, "dtype='uint8'", "cache"),
        ("batching", {"params": {"dtype": "uint8"}}, "smaller examples", "uint8"),
    ],
)
def test_advice_leaves_out_what_the_input_does_already(tmp_path, limit, options, named, left_out):
    files = write_records(tmp_path / "a", [image_record(encode(picture(0)))])
    fn = oi.InputFn(files, "classification", "eval", 1, **options)
    text = advice(fn, limit, [Timing("", 1000, 0.002)] * 3, fn().element_spec)
    assert re.match(f"The limit is {limit}. Try .*{named}", text)
    assert not re.search(left_out, text)
