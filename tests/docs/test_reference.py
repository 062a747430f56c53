"""docs/reference is whole, and is what the code gives."""

import dataclasses

import official_inputs as oi
from manual import reference
from manual.page import Page


def test_it_is_not_stale():
    stored = {path.name: path.read_text() for path in reference.FOLDER.iterdir()}
    assert stored == {name: page.text() for name, page in reference.pages().items()}, "Run `make docs`."


def test_every_argument_option_and_flag_has_a_description():
    assert [name for page in reference.pages().values() for name in page.undescribed] == []


def test_every_public_name_loads_and_has_a_place():
    names = {name for page in reference.pages().values() for name in page.names}
    for module in (oi, oi.cluster, oi.garden):
        assert all(getattr(module, name) for name in module.__all__)
        assert set(module.__all__) - names <= {"garden"}


def test_a_missing_or_left_over_description_is_noticed():
    @dataclasses.dataclass
    class Options:
        """See docs/order.md#hosts.

        Attributes:
            width, height: The size, as a|b.
            depth: It is gone.
        """

        width: int = 1
        height: int = 2
        colour: str = "red"

    page = Page("Title", "")
    page.options(Options)
    assert page.undescribed == ["Options: depth, which it lacks", "Options: colour"]
    assert "See [Hosts](../order.md#hosts)." in page.text()
    assert r"| `width`, `height` | `1`, `2` | The size, as a\|b. |" in page.text()
