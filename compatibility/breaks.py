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
        ', job_name="translate-1", coordinated=True',
        "",
        "Remove `coordinated=True` and the `job_name`",
    ),
    Break(
        ("3cec985:text",),
        "--sentencepiece_model=",
        "--tokenizer=",
        "Replace `--sentencepiece_model` with `--tokenizer`",
    ),
)

# What a case does differently on today's code, and the words of that upgrade step.
STEPS_OF_CASES = {
    "converted.packed_text": "`--pack` fills rows by best fit, so other examples share a row",
    "converted.token_ids": "Single texts and packed rows are stored as raw ids",
    "converted.text": "Text records are always written in version 2",
    "converted.text, with a further split": '`split="all"` reads them as before',
    "garden.input_reader": "use `oi.garden.DataConfig` with `remainder: drop`",
    "garden.legacy": "or the `num_examples` that the message names",
    "observing.exact_split": "pass `exact=True, group=False`",
    "sources.rows_per_record": "Give those again if you want them",
    "upgrades.dropping_extra_objects": "or set `drop_extra_objects=True`",
    "upgrades.naming_parser": "Rename it to `parser_name`",
    "upgrades.run_without_weight": "take `sample_weight` out first",
}
