"""Documents that would hang, take gigabytes or end in a traceback."""

import pytest

import official_inputs as oi
from official_inputs.files.documents import read_json, read_yaml
from official_inputs.files.overrides import read_overrides

ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_json, "[" * 100_000, "64 levels"),
        (read_yaml, "a: " + "[" * 100_000, "64 levels"),
        (read_yaml, ALIASES, "1,000,000 values"),
        (read_yaml, "a: &a [*a]", "1,000,000 values"),
        (lambda path: read_overrides(path, "--params"), ALIASES, "1,000,000 values"),
    ],
    ids=range(5),
)
def test_past_a_limit_a_document_is_refused(tmp_path, read, text, message):
    (tmp_path / "a").write_text(text)
    with pytest.raises(ValueError, match=message):
        read(f"{tmp_path}/a")


def test_ordinary_aliases_are_read(tmp_path):
    (tmp_path / "a").write_text("a: &a {x: 1}\nb: *a\nc: {<<: *a}\n")
    assert read_yaml(f"{tmp_path}/a") == {name: {"x": 1} for name in "abc"}
    (tmp_path / "a").write_text("a: [")
    with pytest.raises(oi.DataError, match="is not YAML"):
        read_yaml(f"{tmp_path}/a")


def test_a_typo_after_many_pairs_is_an_error():
    pairs = ", ".join(f"a{n} = [1, {n}] " for n in range(200))
    assert read_overrides(pairs, "--params")["a199"] == [1, 199]
    with pytest.raises(ValueError, match="--params"):
        read_overrides(pairs + ", oops", "--params")
