"""The guide's parser of one's own, run from the very files and command that the page shows."""

import re
import shlex
import sys

import tensorflow as tf

import official_inputs as oi
from tests.cli.support import run_here
from tests.docs.made_up import write_raw_files
from tests.docs.pages import ROOT, blocks_of


def test_the_guides_parser_trains_retinanet_on_two_replicas(tmp_path, monkeypatch, capsys):
    *_, program, config, line = blocks_of(ROOT / "docs/guides/write-a-parser.md")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for block in (program, config):
        (tmp_path / block.file).write_text(block.code)
    write_raw_files()
    noises, replicas = set(), set()
    draw, step = tf.random.stateless_normal, oi.garden.RetinaNetTask.train_step

    def noting_noise(*arguments, **options):
        noises.add(options.get("stddev"))
        return draw(*arguments, **options)

    def noting_replicas(*arguments, **options):
        replicas.add(tf.distribute.get_strategy().num_replicas_in_sync)
        return step(*arguments, **options)

    monkeypatch.setattr(tf.random, "stateless_normal", noting_noise)
    monkeypatch.setattr(oi.garden.RetinaNetTask, "train_step", noting_replicas)
    shorter = "trainer.train_steps=1,trainer.steps_per_loop=1,trainer.summary_interval=1"
    command = shlex.split(*line.lines())[1:]
    status, out, err = run_here(capsys, *command, f"--params_override={shorter}", "--num_cpus=2")
    sys.modules.pop("my_parser", None)
    assert status == 0, err
    assert (0.2 in noises, replicas) == (True, {2})
    assert re.search(r"AP\W+[01]\.\d", out)
