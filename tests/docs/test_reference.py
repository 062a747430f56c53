"""docs/reference is whole, and its flags are what the code gives."""

import dataclasses
import enum
import inspect

import official_inputs as oi
from manual import flags
from official_inputs.info.data_info import DataInfo
from official_inputs.parsing import parser
from official_inputs.sources.indexed import IndexedSource
from tests.docs.described import all_objects, arguments_of, entries_of, options_class

FACTORIES = [parser._factory(name) for name in parser._BUILT_IN]
NEVER_CALLED_BY_USERS = [*FACTORIES, DataInfo, IndexedSource]


def wrongly_described(thing):
    """The arguments that lack a description, and the descriptions that lack an argument."""
    if not callable(thing) or thing in NEVER_CALLED_BY_USERS or isinstance(thing, enum.EnumMeta):
        return set()
    if dataclasses.is_dataclass(thing):
        fields = arguments_of(thing).keys()
        inherited = {
            name for base in filter(dataclasses.is_dataclass, thing.__bases__) for name in arguments_of(base)
        }
        return (fields - inherited - entries_of(thing)) | (entries_of(thing) - fields)
    if inspect.isclass(thing) and "__init__" not in vars(thing):
        return set()
    return arguments_of(thing).keys() ^ entries_of(thing)


def test_the_flags_are_not_stale():
    assert {page: page.read_text() for page in flags.PAGES} == flags.filled_pages(), "Run `make docs`."


def test_every_command_has_a_place_and_every_flag_a_description():
    places = {name for page in flags.PAGES for name in flags.PLACE.findall(page.read_text())}
    for name, command in flags.commands():
        assert name in places or hasattr(command, "SUBCOMMANDS")
        values = flags.flags_of(command)
        assert not [flag for flag in values if "no help available" in values[flag].help]


def test_every_argument_and_option_has_a_description():
    wrong = {name: wrongly_described(thing) for name, thing in all_objects().items()}
    assert {name: names for name, names in wrong.items() if names} == {}


def test_every_public_name_parser_and_option_has_a_place():
    public = [getattr(module, name) for module in (oi, oi.cluster, oi.garden) for name in module.__all__]
    options = [base for name in parser._BUILT_IN for base in options_class(name).__mro__[:-1]]
    missing = [each for each in (*public, *FACTORIES, *options) if each not in all_objects().values()]
    assert missing == [oi.garden, oi.legacy]


def test_a_missing_or_left_over_description_is_noticed():
    @dataclasses.dataclass
    class Options:
        """A box.

        Args:
            width: Its size.
            depth: It is gone.
        """

        width: int = 1
        colour: str = "red"

    assert wrongly_described(Options) == {"depth", "colour"}
