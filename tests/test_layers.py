"""Imports point one way, by the table in docs/architecture.md."""

import ast
import pathlib
import re

import official_inputs as oi

ROOT = pathlib.Path(__file__).parents[1]
ROWS = re.findall(r"^\| (\d) \| (.*?) \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
LAYERS = {name: int(layer) for layer, names in ROWS for name in re.findall(r"\w+", names)}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("official_inputs"):
            yield from (f"{node.module}.{alias.name}".split(".")[1] for alias in node.names)


def test_no_module_imports_from_a_higher_layer():
    package = ROOT / "official_inputs"
    owners = {path: path.relative_to(package).parts[0].removesuffix(".py") for path in package.rglob("*.py")}
    owners = {path: owner for path, owner in owners.items() if not owner.startswith("__")}
    assert set(owners.values()) == set(LAYERS)
    assert [
        (str(p), name)
        for p, owner in owners.items()
        for name in imported_by(p)
        if LAYERS[name] > LAYERS[owner]
    ] == []


def test_every_public_name_loads_and_is_in_the_manual():
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    for name in oi.__all__:
        assert getattr(oi, name)
        assert f"oi.{name}" in manual
