"""The rules of docs/architecture.md: imports point one way, and private names stay in `compat`."""

import ast
import collections
import pathlib
import re

import tensorflow as tf

import official_inputs as oi
from official_inputs.batching import Batching
from official_inputs.batching.steps import Steps
from official_inputs.reading.reader import Reader, Rows
from official_inputs.sources import Source
from tests.support import batches

ROOT = pathlib.Path(__file__).parents[1]
PACKAGE = ROOT / "official_inputs"
ROOMS = re.findall(
    r"\w+", re.search(r"```text\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.S)[1]
)
# Each module's nodes, by its path in the package.
NODES = {
    path.relative_to(PACKAGE): list(ast.walk(ast.parse(path.read_text())))
    for path in PACKAGE.rglob("*.py")
    if path.parent != PACKAGE or not path.name.startswith("__")
}


def room_of(path):
    return path.parts[0].removesuffix(".py")


def imported_by(nodes):
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".") for alias in node.names)


def test_a_room_imports_only_from_those_before_it():
    assert set(map(room_of, NODES)) == set(ROOMS)
    assert [
        (str(path), name)
        for path, nodes in NODES.items()
        for name in imported_by(nodes)
        if name.startswith("official_inputs.")
        and ROOMS.index(name.split(".")[1]) > ROOMS.index(room_of(path))
    ] == []


def test_no_two_classes_have_one_name():
    classes = (node for nodes in NODES.values() for node in nodes if isinstance(node, ast.ClassDef))
    counts = collections.Counter(node.name.lstrip("_") for node in classes)
    # Each format has its `Options`, and `legacy` has Model Garden's name.
    assert {name for name, count in counts.items() if count > 1} == {"Options", "InputFn"}


def test_only_compat_uses_private_names_of_other_libraries():
    outside = {path: nodes for path, nodes in NODES.items() if room_of(path) != "compat"}
    known = {"_asdict", "_fields", "_make", "_replace", "_exit"}  # Public in named tuples and in `os`.
    for node in (node for nodes in outside.values() for node in nodes):
        if isinstance(node, ast.FunctionDef):
            known.add(node.name)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            is_own = isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "self"
            known.add(node.attr if is_own else getattr(node, "id", None))
    found = [
        (str(path), node.attr)
        for path, nodes in outside.items()
        for node in nodes
        if isinstance(node, ast.Attribute) and re.match("_[a-zA-Z]", node.attr) and node.attr not in known
    ]
    found += [
        (str(path), name)
        for path, nodes in outside.items()
        for name in imported_by(nodes)
        if re.match(r"tensorflow\.python|\w*keras\.src|unittest", name)
    ]
    assert found == []


def test_only_sources_asks_which_kind_of_source_or_records_it_has():
    classes = [node for nodes in NODES.values() for node in nodes if isinstance(node, ast.ClassDef)]
    kinds = {"Source", "Records"}
    while more := {each.name for each in classes if kinds & set(map(ast.unparse, each.bases))} - kinds:
        kinds |= more
    assert kinds >= {"TFRecords", "Mix", "ImageSet"}
    prefix = ("official_inputs.sources.", "official_inputs.files.")
    found = []
    for path, nodes in NODES.items():
        known = kinds & {name.split(".")[-1] for name in imported_by(nodes) if name.startswith(prefix)}
        for node in nodes if room_of(path) != "sources" else ():
            is_asking = isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass")
            if is_asking and known & set(re.findall(r"\w+", ast.unparse(node.args[1]))):
                found.append((str(path), node.lineno))
    assert found == []


def test_only_the_takeover_patches_model_garden():
    patches = ("compat.swapping", "compat.garden.readers_diverted")
    assert {
        path.parts[1]
        for path, nodes in NODES.items()
        if room_of(path) == "garden" and any(each in name for name in imported_by(nodes) for each in patches)
    } == {"takeover"}


class Squares(Source):
    """A source that has no files."""

    def _open(self, run):
        class Computed(Reader):
            schedule = run.schedule(6)
            indexes, spares, locate, facts = list, None, None, dict

            def open(self, host):
                def read(start, stop):
                    positions = run.share(host, start, stop).between(start, stop)
                    return tf.data.Dataset.from_tensors(
                        Rows(positions, positions, tf.as_string(positions**2))
                    )

                return read

            def names(self, rows):
                return tf.as_string(rows.numbers)

        return Computed(run)


class Mirrored(Batching):
    """A policy that reverses each batch."""

    _locate = None

    def _open(self, reader, host, measure):
        plain = Steps()._open(reader, host, measure)
        return lambda step: plain(step).map(lambda rows: rows.at(tf.range(rows.size())[::-1]))


def test_a_new_source_and_a_new_policy_need_no_change_to_the_core():
    fn = oi.InputFn(Squares(), tf.strings.to_number, "eval", 4, batching=Mirrored())
    assert [batch.tolist() for batch in batches(fn())] == [[9, 4, 1, 0], [25, 16]]
    assert [batch.tolist() for batch in batches(fn(tf.distribute.InputContext(2, 1, 2)))] == [[9, 4], [25]]
