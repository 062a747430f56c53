"""Each place where a program of a release's docs is broken on purpose, with its upgrade step."""

from typing import NamedTuple


class Break(NamedTuple):
    """The program has to fail as it is, and to run once `old` is replaced with `new`.

    Attributes:
        pages: Those that have the program, each as `RELEASE:NAME`.
        changelog: Words of the upgrade step, which have to stand in CHANGELOG.md.
    """

    pages: tuple[str, ...]
    old: str
    new: str
    changelog: str


_SERVICE_PAGES = ("3cec985:service", "bf81cc3:parse-on-other-machines")

BREAKS = (
    Break(
        _SERVICE_PAGES, "serve dispatcher", "serve dispatcher --open_to_network", "add `--open_to_network`"
    ),
    Break(_SERVICE_PAGES, "serve worker", "serve worker --open_to_network", "add `--open_to_network`"),
    Break(
        ("3cec985:service",),
        "coordinated=True",
        "ordered=True",
        "Replace `coordinated=True` with `ordered=True`",
    ),
    Break(
        ("3cec985:text",),
        "--sentencepiece_model=",
        "--tokenizer=",
        "Replace `--sentencepiece_model` with `--tokenizer`",
    ),
    # The cases take this step, in `observing.exact_split`. Those of `held_out_runs` are refused without it.
    Break(
        (),
        "holdout(size)",
        "holdout(size, exact=True, group=False)",
        "To keep an earlier split, or to resume a run on it in Python, pass `exact=True, group=False`",
    ),
)
