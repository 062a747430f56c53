"""Runs the manual's examples, page by page and in order, on a little made-up data.

Training is cut short: `fit` takes one epoch, and `train` stops at the experiment's first batch. Other tests
train. A block that needs a network, a cluster or an installation follows a comment `<!-- not run: WHY -->`.
A command that is meant to fail ends in `# fails`, and Python may raise the error that the page shows.
"""

import contextlib

import pytest

from tests.docs import made_up
from tests.docs.pages import PAGES, TUTORIAL, Block, examples_of
from tests.docs.running import cut_training_short, run_block


@pytest.mark.filterwarnings("ignore:No oi.garden.Trainer")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if page != TUTORIAL and examples_of(page)], ids=lambda page: page.stem
)
def test_the_examples_run_and_print_what_the_page_says(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cut_training_short(monkeypatch, examples_of(page))
    made_up.write_files_for(page.read_text())
    variables = made_up.Variables(page.read_text())
    for block in examples_of(page):
        block.check_output(run_block(block, variables, capsys))


@pytest.mark.parametrize(
    ("printed", "is_right"),
    [
        ("2 classes", True),
        ("Found  12 images\n2 classes", True),
        ("...\nFound ... images\n2 classes\n...", True),
        ("Found ... images\n...\n2 classes", True),
        ("Found 1...", True),
        ("Found 1", False),
        ("3 classes", False),
        ("2 classes\nFound 12 images", False),
    ],
)
def test_what_counts_as_printed(printed, is_right):
    with contextlib.nullcontext() if is_right else pytest.raises(AssertionError):
        Block("sh", "", printed, is_excused=False).check_output("Found 12 images\n\n2 classes\n")
