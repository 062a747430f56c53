"""Runs the manual's examples, page by page and in order, on a little made-up data.

`fit` takes one epoch, and guides.py has the pages that call `train`. A block that needs a network, a cluster
or an installation follows a comment `<!-- not run: WHY -->`. A command that is meant to fail ends in `#
fails`, and Python may raise the error that the page shows.
"""

import contextlib

import pytest

from tests.docs.pages import PAGES, Block, examples_of, trains
from tests.docs.running import run_page


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples_of(page) and not trains(page)], ids=lambda page: page.stem
)
def test_the_examples_run_and_print_what_the_page_says(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_page(page, capsys)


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
