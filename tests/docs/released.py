"""Runs the programs in each release's own README and docs on today's code. `make compat` calls it.

It also runs the blocks that a page excuses, on made-up files, a fake bucket and servers of its own. Of the
few that are out of reach, it checks that the names, options and flags exist. What Python prints has to be
what the page says. The wording of commands and errors is free.
"""

import contextlib
import gzip
import inspect
import json
import pathlib
import re
import shlex
import tempfile
from unittest import mock

import orbit
import pytest
import tokenizers
from official.core import train_utils

from compatibility import upgrades
from compatibility.breaks import BREAKS, STEPS_OF_CASES
from compatibility.releases import RELEASES, extract
from official_inputs.garden import running
from tests.convert.support import reviews, write_files
from tests.docs import made_up
from tests.docs.pages import ROOT, Block, blocks_of
from tests.docs.running import check_batch, run_block
from tests.docs.test_names import wrong_in_command, wrong_in_python
from tests.processes import Process
from tests.support import encode, picture

# Any other would download or install something.
PROGRAMS_IN_REACH = {"official-inputs", "cat", "echo", "export", "printf", "rm"}
# Downloads, other frameworks, and one program that never was ours.
PYTHON_OUT_OF_REACH = re.compile(r"oi\.Tfds|s3://|\b(jax|torch)\b|list_files")
# What a block takes for granted, by words of the block.
RUN_BEFORE = {
    "--format=model --model_dir=runs/pets": Block(
        "sh", "official-inputs train --experiment=small_classifier --train_data=photos --model_dir=runs/pets"
    ),
    "model(train.preprocess(": Block("python", "del model  # It means a Keras model, not the loaded one."),
}


def _released_pages():
    """The text and the blocks of each page that has any, by `RELEASE:NAME`."""
    with tempfile.TemporaryDirectory() as temporary:
        return {
            f"{release}:{page.stem}": (page.read_text(), blocks_of(page))
            for release in RELEASES
            for page in sorted(extract(release, pathlib.Path(temporary, release), "*.md").rglob("*.md"))
            if blocks_of(page) and page.name != "CONTRIBUTING.md"
        }


PAGES = _released_pages()
CHANGELOG = " ".join((ROOT / "CHANGELOG.md").read_text().split())


class _CutShortError(Exception):
    pass


def cut_training_short(monkeypatch, blocks):
    """Has `official-inputs train` check its first batch, in place of its steps.

    Building a model is dear. That is done, and the model saved, only for a page that uses one, or for a task
    of Model Garden's own, which gets our input from the trainer.
    """
    uses_model = any(re.search("official-inputs predict|--format=model", block.code) for block in blocks)

    def trainer_if_needed(config, task, create=train_utils.create_trainer, **options):
        if uses_model or not hasattr(task, "input_fn"):
            return create(config, task, **options)
        data = config.task.train_data
        check_batch(next(iter(task.build_inputs(data))), task.input_fn(data).global_batch_size)
        raise _CutShortError

    def save_the_model(controller, *_, **__):
        trainer = controller.trainer
        size = trainer.input_fn_of(trainer.config.task.train_data).global_batch_size
        check_batch(next(iter(trainer.train_dataset)), size)
        controller.save_checkpoint()

    def run(*arguments, whole=running.run, **options):
        with (
            mock.patch.object(train_utils, "create_trainer", trainer_if_needed),
            mock.patch.object(orbit.Controller, "train_and_evaluate", save_the_model),
            contextlib.suppress(_CutShortError),
        ):
            whole(*arguments, **options)
        return {}

    monkeypatch.setattr(running, "run", run)


def write_more_files(text):
    """Those of the excused blocks, and sets of images that are large enough to hold some out."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1, "<|endoftext|>": 2}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    opinions = "".join(f"a good one {n},{'positive' if n % 2 else 'negative'},{n // 2}\n" for n in range(40))
    scans = {f"scans/{n}.jpg": encode(picture(100 + n)) for n in range(60)}
    visits = "".join(f"{path},class {n % 3},P{n // 2}\n" for n, path in enumerate(scans))
    files = {
        **scans,
        "list.csv": f"path,label,patient\n{visits}",
        "cat.jpg": encode(picture(0)),
        **dict.fromkeys(["train.csv", "dev.csv"], f"review,sentiment,author\n{opinions}"),
        "vocab.txt": pathlib.Path("bert/vocab.txt").read_text(),
        "bert.yaml": "".join(re.findall(r"(?s)`bert.yaml`.*?```yaml\n(.*?)```", text)),
        **dict.fromkeys(["tokenizer.json", "gpt2/tokenizer.json"], tokenizer.to_str()),
        "stories.jsonl.gz": gzip.compress(f"{json.dumps({'text': 'a story ' * 99})}\n".encode() * 20),
        "train.parquet": reviews(["neg", "pos"], [0, 1] * 4),
    }
    for n in range(2, 12):
        files[f"pets/images/{n}.jpg"] = encode(picture(n))
        files[f"pets/labels/{n}.txt"] = pathlib.Path("pets/labels/0.txt").read_text()
    write_files(pathlib.Path(), files | made_up.coco_files(12))


def is_out_of_reach(part):
    if part.language == "python":
        return bool(PYTHON_OUT_OF_REACH.search(part.code))
    return part.code.split()[0] not in PROGRAMS_IN_REACH or "fashion_mnist" in part.code


def parts_of(block):
    """What runs or fails as a whole: a block of Python, or one command."""
    return [block] if block.language == "python" else [Block("sh", line) for line in block.lines()]


@pytest.fixture
def start_server():
    """Starts a command that ends in `&`, and waits until it is ready. It is killed after the test."""

    def start(line):
        _, *arguments, _ = shlex.split(line, comments=True)
        if "worker" in arguments:  # The tests' network has no other address.
            arguments.append("--host=localhost")
        servers.append(server := Process("-m", "official_inputs", *arguments))
        assert "is ready" in server.stdout.readline(), server.stderr.read()

    servers = []
    yield start
    for server in servers:
        server.kill()
        server.wait()


@pytest.mark.filterwarnings("ignore:No oi.garden.Trainer")
@pytest.mark.parametrize("page", PAGES)
def test_the_programs_keep_working(page, tmp_path, monkeypatch, capsys, bucket, start_server):
    def run(part):
        if is_out_of_reach(part):
            find_wrong = wrong_in_python if part.language == "python" else wrong_in_command
            assert not list(find_wrong(part.code)), part.code
        elif part.language != "python" and "&" in shlex.split(part.code, comments=True):
            start_server(part.code)
        else:
            printed = run_block(part, variables, capsys)
            if "Error: " not in (part.printed or ""):
                part.check_output(printed)

    monkeypatch.chdir(tmp_path)
    text, blocks = PAGES[page]
    cut_training_short(monkeypatch, blocks)
    if not page.endswith(":tutorial"):  # It makes its own.
        made_up.write_files_for(text)
        write_more_files(text)
        bucket.put_folder(tmp_path / "data", "gs://bucket/data")
    variables = made_up.Variables(text)
    for part in (part for block in blocks for part in parts_of(block)):
        for words, preparation in RUN_BEFORE.items():
            if words in part.code:
                run(preparation)
        breaks = [each for each in BREAKS if page in each.pages and each.old in part.code]
        for needed in breaks:
            try:
                run(upgraded(part, [each for each in breaks if each is not needed]))
            except Exception:
                continue
            pytest.fail(f"This runs without the step to {needed.new!r}. Take it off the list:\n{part.code}")
        run(upgraded(part, breaks))


def upgraded(block, breaks):
    for each in breaks:
        block = block._replace(code=block.code.replace(each.old, each.new))
    return block


@pytest.mark.parametrize("listed", BREAKS, ids=lambda listed: listed.old)
def test_a_break_is_in_its_pages_and_in_the_changelog(listed):
    for page in listed.pages:
        assert any(listed.old in part.code for block in PAGES[page][1] for part in parts_of(block)), page
    assert listed.changelog in CHANGELOG


def test_each_step_that_the_cases_take_is_in_the_changelog():
    steps = [name for name, each in vars(upgrades).items() if inspect.getmodule(each) is upgrades]
    assert {f"upgrades.{name}" for name in steps} <= STEPS_OF_CASES.keys()
    assert [words for words in STEPS_OF_CASES.values() if words not in CHANGELOG] == []
