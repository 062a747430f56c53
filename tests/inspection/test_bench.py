import re

import pytest

import official_inputs as oi
from official_inputs.inspection.timing import Timing, limiting_stage
from tests.cli.support import run_here
from tests.support import to_number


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
    ],
)
def test_which_stage_limits(rates, cpu, limit):
    assert limiting_stage(list(map(Timing, ("reading", "parsing", "batching"), rates, cpu))) == limit
