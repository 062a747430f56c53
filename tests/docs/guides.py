"""Runs the pages that call `train`, with real models. `make test-tutorial` calls it.

Each run takes two steps, validates and saves, and the page goes on with that model.
"""

import sys

import pytest

from official_inputs.garden import running
from tests.docs.pages import PAGES, TUTORIAL, trains
from tests.docs.running import run_page

STEPS = 2


@pytest.mark.filterwarnings("ignore:No oi.garden.Trainer")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if trains(page) and page != TUTORIAL], ids=lambda page: page.stem
)
def test_the_page_trains_and_goes_on_with_the_model(page, tmp_path, monkeypatch, capsys):
    def run_briefly(config, mode, model_dir, run=running.run, **options):
        config.trainer.override({"train_steps": STEPS, "steps_per_loop": 1, "validation_interval": STEPS})
        metrics = run(config, mode, model_dir, **options)
        runs.append((running.saved_step(model_dir), bool(metrics)))
        return metrics

    runs = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(running, "run", run_briefly)
    run_page(page, capsys)
    assert set(runs) == {(STEPS, True)}
