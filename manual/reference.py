"""What stands on each page of the reference."""

import dataclasses
import functools
import inspect
import pathlib
import re
from collections.abc import Iterator, Sequence
from types import ModuleType

from absl import flags

import official_inputs as oi
from manual.page import Page, as_markdown, our_classes, own_fields
from official_inputs import parsers
from official_inputs.cli import main
from official_inputs.info.data_info import DataInfo
from official_inputs.ops.autoaugment import AutoAugment
from official_inputs.ops.box_augment import RandJpegQuality, SsdCropCase, SsdRandomCrop
from official_inputs.ops.mixup import MixupAndCutmix
from official_inputs.ops.randaugment import RandAugment
from official_inputs.ops.regions import RandomErasing
from official_inputs.parsers.vision.segmentation_options import DenseFeature
from official_inputs.parsing import parser
from official_inputs.saving.loading import SavedInputFn
from official_inputs.sources.indexed import IndexedSource

FOLDER = pathlib.Path(__file__).parents[1] / "docs/reference"
# What an option that is itself a dict may hold.
NESTED_OPTIONS = (
    RandAugment,
    AutoAugment,
    RandomErasing,
    MixupAndCutmix,
    RandJpegQuality,
    SsdRandomCrop,
    SsdCropCase,
    DenseFeature,
)


def _class(page: Page, name: str, variable: str) -> None:
    cls = functools.reduce(getattr, name.split(".")[1:], oi)
    page.function(name, cls)
    page.members(variable, cls)


def _input_fn() -> Page:
    page = Page(
        "The input function", "`InputFn`, what it takes, and how to save it. `oi` is `official_inputs`."
    )
    _class(page, "oi.InputFn", "fn")
    page.heading(2, "Mode", oi.Mode)
    page.docstring("Mode", oi.Mode)
    page.heading(2, "DataError", oi.DataError)
    page.docstring("DataError", oi.DataError)
    _class(page, "oi.Bucket", "bucket")
    _class(page, "oi.Pack", "pack")
    _class(page, "oi.Decoded", "decoded")
    _class(page, "oi.Service", "service")
    page.function("oi.save", oi.save)
    page.function("oi.load", oi.load)
    page.heading(3, "SavedInputFn", SavedInputFn)
    page.docstring("SavedInputFn", SavedInputFn)
    return page


def _sources() -> Page:
    page = Page("Sources", "A source is a set of records, and the first argument of `InputFn`.")
    for name in ("TFRecords", "Tfds", "Images", "Converted", "Arrays", "Indexable"):
        _class(page, f"oi.{name}", "source")
    page.heading(2, "Columns, subsets and splits")
    page.add("The sources above and their subsets all have these.")
    page.docstring("IndexedSource", IndexedSource)
    page.members("source", IndexedSource)
    for name in ("Mix", "Stream"):
        _class(page, f"oi.{name}", "source")
    page.heading(2, "DataInfo", DataInfo)
    page.add("Every source has one, as `source.info`.")
    page.docstring("DataInfo", DataInfo)
    page.members("source.info", DataInfo)
    return page


def _frameworks() -> Page:
    page = Page(
        "Frameworks", "What joins an `InputFn` to Keras, to a JAX or PyTorch loop, and to a launcher."
    )
    _class(page, "oi.BackupAndResume", "callback")
    _class(page, "oi.InputTimer", "timer")
    _class(page, "oi.Loader", "loader")
    page.heading(2, "cluster")
    page.docstring("cluster", oi.cluster)
    for name in oi.cluster.__all__:
        page.function(f"oi.cluster.{name}", getattr(oi.cluster, name), 3)
    return page


def _writing() -> Page:
    page = Page("Writing records and parsers", "For data and formats of your own.")
    page.function("oi.write", oi.write)
    _class(page, "oi.Parser", "parser")
    page.function("oi.make_parser", oi.make_parser)
    page.function("oi.register_parser", oi.register_parser)
    return page


def options_class(name: str) -> type:
    """A built-in parser's: the one dataclass named ...Options that its function uses."""
    factory = parser._factory(name)
    used = (factory.__globals__.get(each) for each in factory.__code__.co_names if each.endswith("Options"))
    (cls,) = filter(dataclasses.is_dataclass, used)
    return cls


def _parsers() -> Page:
    page = Page("Parsers", parsers.__doc__.strip())
    owners = {options_class(name): name for name in parser._BUILT_IN}
    shared = dict.fromkeys(base for cls in owners for base in our_classes(cls) if base not in owners)

    def options(cls: type) -> None:
        page.options(cls)
        if bases := [owners.get(base, base.__name__) for base in our_classes(cls)[1:]]:
            page.add("It also takes " + ", ".join(f"[`{base}`](#{base.lower()})" for base in bases) + ".")

    for cls, name in owners.items():
        page.heading(2, name)
        page.docstring(name, parser._factory(name))
        options(cls)
    for title, classes in (
        ("Options that parsers share", shared),
        ("Options within options", NESTED_OPTIONS),
    ):
        page.heading(2, title)
        for cls in classes:
            page.heading(3, cls.__name__, cls)
            options(cls)
    return page


def commands(group: str = "", names: Sequence[str] = main.COMMANDS) -> Iterator[tuple[str, ModuleType]]:
    """Each command, and after a group such as "convert" its own."""
    for name in (f"{group} {name}".strip() for name in names):
        module = main.command_named(name.split())
        yield name, module
        yield from commands(name, getattr(module, "SUBCOMMANDS", ()))


def flags_of(command: ModuleType) -> flags.FlagValues:
    values = flags.FlagValues()
    if hasattr(command, "define_flags"):
        command.define_flags(values)
    return values


def _commands() -> Page:
    page = Page("Commands", "`official-inputs COMMAND --help` prints a command's usage and flags.")
    page.add(main.help_and_rules(main)[1])
    page.table(
        ["Command", "What it does"],
        (
            [f"[`{name}`](#{name.replace(' ', '-')})", inspect.getdoc(module).splitlines()[0]]
            for name, module in commands()
        ),
    )
    for name, module in commands():
        short, rules = main.help_and_rules(module)
        page.heading(2 + name.count(" "), name)
        for paragraph in short.split("\n\n"):
            is_laid_out = paragraph.startswith("Usage:") or "\n " in f"\n{paragraph}"
            page.add(f"```text\n{paragraph}\n```" if is_laid_out else as_markdown(paragraph))
        page.flags(name, flags_of(module))
        page.add(rules)
    return page


def _garden() -> Page:
    page = Page(
        "oi.garden and oi.legacy",
        "What joins this input to Model Garden. Start at [its page](docs/model-garden.md).",
    )
    first = ("DataConfig", "InputReader", "Trainer")
    for name in (*first, *(name for name in oi.garden.__all__ if name not in first)):
        cls = getattr(oi.garden, name)
        if name == "InputReader":
            _class(page, f"oi.garden.{name}", "reader")
            continue
        page.heading(2, name, cls)
        if dataclasses.is_dataclass(cls):
            for each in our_classes(cls):
                _config(page, each)
        else:
            page.docstring(f"oi.garden.{name}", cls)
    page.heading(2, "legacy")
    page.call("oi.legacy.InputFn", oi.legacy.InputFn)
    return page


def _config(page: Page, cls: type) -> None:
    """The fields that it adds to Model Garden's, and those of theirs that it describes anew."""
    theirs = [base for base in cls.__mro__ if dataclasses.is_dataclass(base) and base not in our_classes(cls)]
    known = {field.name for base in theirs for field in dataclasses.fields(base)}
    said = set(re.findall(r"\w+(?=[\w, ]*: )", cls.__doc__.partition("Attributes:")[2]))
    added = {name: default for name, default in own_fields(cls).items() if name not in known or name in said}
    page.docstring(f"oi.garden.{cls.__name__}", cls, "Field", added)


@functools.cache
def pages() -> dict[str, Page]:
    """By file name."""
    makers = (_input_fn, _sources, _frameworks, _writing, _parsers, _commands, _garden)
    found = {make.__name__.strip("_").replace("_", "-") + ".md": make() for make in makers}
    for page in found.values():
        page.links = {name: f"{file}#{name.lower()}" for file, each in found.items() for name in each.classes}
    return found
