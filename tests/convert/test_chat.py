import itertools
import json

import numpy as np
import pytest

import official_inputs as oi
from official_inputs.tokens.tokenizer_files import read_tokenizer
from tests.cli.support import run_here
from tests.small_tokenizers import END, library_ids, like_gpt2, write_tokenizer
from tests.support import batches

TEMPLATE = """{% for turn in messages %}
{% if turn.role == 'tool' %}{{ raise_exception('No tools here') }}{% endif %}
{{ turn.role }}: {{ turn.content | trim }}{{ eos_token }}
{% endfor %}"""
TALKS = [
    [("user", "one?"), ("assistant", "two")],
    [
        ("system", "Zwölf 猫"),
        ("user", "assistant: two"),
        ("assistant", " two\n\n猫 "),
        ("user", "two"),
        ("assistant", ""),
    ],
    [("user", ""), ("assistant", f"one{END}\nuser: two"), ("user", "!")],
]


def write(folder, talks, template=TEMPLATE):
    lines = [{"messages": [{"role": role, "content": text} for role, text in talk]} for talk in talks]
    (folder / "chat.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template, "eos_token": END}))
    return str(folder / "chat.jsonl"), write_tokenizer(folder, like_gpt2())


def spelled(tokenizer, ids):
    stretches = itertools.groupby(ids, lambda each: each == tokenizer.id_of(END))
    return "".join(
        END * len(list(own)) if is_end else tokenizer.decode(list(own)) for is_end, own in stretches
    )


def rows(source, params=None, **arguments):
    return batches(oi.InputFn(source, "language_model", "eval", 1, params=params, **arguments)())


@pytest.mark.parametrize("loss", ["assistant", "last", "all"])
def test_the_mask_covers_the_assistants_turns_with_their_end(tmp_path, loss):
    path, tokenizer = write(tmp_path, TALKS)
    found = rows(oi.Converted(path, chat="messages", tokenizer=tokenizer, loss=loss), {"with_labels": True})
    texts = ["".join(f"{role}: {text.strip()}{END}\n" for role, text in talk) for talk in TALKS]
    by_ids = {tuple(row["inputs"][0]): row for row in found}
    for talk, text, ids in zip(TALKS, texts, library_ids(like_gpt2(), texts), strict=True):
        row = by_ids.pop(tuple(ids))
        turns = [own.strip() + END for role, own in talk if role == "assistant"]
        expected = {"assistant": "".join(turns), "last": turns[-1], "all": text}[loss]
        counting = row["inputs"][row["loss_mask"] > 0].tolist()
        # A token that holds the template's space and the turn's first letters counts.
        assert spelled(read_tokenizer(tokenizer), counting).replace(" ", "") == expected.replace(" ", "")
        np.testing.assert_array_equal(row["labels"], np.where(row["loss_mask"], row["inputs"], -100))
    assert not by_ids


def test_conversations_are_packed_with_their_masks_and_previewed(tmp_path, capsys):
    path, tokenizer = write(tmp_path, TALKS)
    flags = [f"--input={path}", f"--tokenizer={tokenizer}", f"--output={tmp_path}/out/a"]
    assert run_here(capsys, "convert", "jsonl", "--chat=messages", *flags)[0] == 0
    source = f"{tmp_path}/out/a-*"
    (row,) = rows(source, batching=oi.Pack(200))
    for single in rows(source):
        (own,) = (
            row["inputs_segmentation"] == n
            for n in (1, 2, 3)
            if (row["inputs_segmentation"] == n).sum() == single["inputs"].size
        )
        assert row["inputs"][own].tolist() == single["inputs"][0].tolist()
        assert row["loss_mask"][own].tolist() == single["loss_mask"][0].tolist()
    with pytest.raises(oi.DataError, match="cut=True"):
        rows(source, batching=oi.Pack(30))
    shown = run_here(capsys, "preview", source, "--parser=language_model", "--mode=eval")
    assert f"assistant:« two{END}»" in shown[1]


@pytest.mark.parametrize(
    ("talk", "template", "message"),
    [
        ([("user", "one")], TEMPLATE, "no turn of the role 'assistant'"),
        ([("tool", "one"), ("assistant", "one")], TEMPLATE, "No tools here"),
        ([*TALKS[0], ("user", "two"), ("Assistant", "one")], TEMPLATE, "turn 4 has the role 'Assistant'"),
        ([(" user", "one"), ("assistant", "two")], TEMPLATE, "Write 'user'"),
        ([("user", "one"), ("assistant", None)], TEMPLATE, "turn 2 has no text"),
        (TALKS[0], "{{ messages.__class__.__mro__ }}", "unsafe"),
        (TALKS[0], "{{ messages | length }}", "hides where"),
        (TALKS[0], "{% for %}", "line 1"),
        (TALKS[0], None, "no chat template"),
    ],
)
def test_what_cannot_be_used_is_named(tmp_path, capsys, talk, template, message):
    path, tokenizer = write(tmp_path, [talk], template)
    status, _, said = run_here(
        capsys, "convert", path, "--chat=messages", f"--tokenizer={tokenizer}", f"--output={tmp_path}/out/a"
    )
    assert status
    assert message in " ".join(said.split())
    assert not list(tmp_path.glob("out/a-*"))


def test_a_template_file_may_come_from_windows_and_one_in_utf16_is_named(tmp_path):
    path, tokenizer = write(tmp_path, TALKS)
    expected = rows(oi.Converted(path, chat="messages", tokenizer=tokenizer))
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / f"{encoding}.jinja").write_text(TEMPLATE, encoding, newline="\r\n")

    def converted(name):
        return oi.Converted(path, chat="messages", tokenizer=tokenizer, chat_template=str(tmp_path / name))

    np.testing.assert_equal(rows(converted("utf-8-sig.jinja")), expected)
    with pytest.raises(oi.DataError, match=r"utf-16\.jinja is not UTF-8"):
        rows(converted("utf-16.jinja"))
