"""Names, arguments, config fields, commands and flags. There may be more of each, but none may change."""

import dataclasses
import enum
import inspect
import json
import re

import official_inputs as oi
from compatibility.case import case
from compatibility.data import examples, numbered
from compatibility.observing import command

_EXPERIMENTS = ("digits", "small_classifier", "small_retinanet", "small_translation", "wide_and_deep")
_RUN = "mode global_batch_size seed start_step num_examples steps_per_epoch num_steps fingerprint replace"
_INDEXED = "block_bytes select where holdout folds __len__ __getitem__ __iter__"


def _signature(function):
    """A new argument is an addition only if it has a default, and moves no positional one."""
    arguments, required = {}, []
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name.startswith("_"):
            continue
        arguments[each.name] = {"kind": each.kind.name}
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            arguments[each.name]["position"] = position
        if each.default is not each.empty:
            arguments[each.name]["default"] = repr(each.default)
        elif each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            required.append(each.name)
    return {"arguments": arguments, "required": required}


def _described(value):
    if inspect.ismodule(value):
        return {name: _described(getattr(value, name)) for name in value.__all__}
    if not inspect.isclass(value):
        return _signature(value) if callable(value) else "a value"
    # Keras and Model Garden choose by these base classes. Our own may move.
    bases = {
        base.__name__: True for base in value.__mro__ if not base.__module__.startswith("official_inputs")
    }
    if issubclass(value, enum.Enum):
        return {"bases": bases, "members": {member.name: member.value for member in value}}
    if issubclass(value, Exception):
        return {"bases": bases}
    if dataclasses.is_dataclass(value) and hasattr(value, "as_dict"):
        return {"bases": bases, "fields": _fields(value())}
    return {"bases": bases, **_signature(value)}


def _fields(config):
    return json.loads(json.dumps(config.as_dict(), default=repr))


@case(may_grow=True)
def names():
    import tf_keras  # noqa: F401 (Its classes are our bases for any program that can name them.)

    return _described(oi)


@case(
    files=lambda folder: oi.save(oi.InputFn(numbered.other(), None, "eval", 4), folder / "a.oi"),
    may_grow=True,
)
def members(folder):
    """Those that the manual names. Others are not public, even without an underscore."""
    source = oi.TFRecords(numbered.small())
    owners = {
        "InputFn": (oi.InputFn(source, None, "eval", 4), f"{_RUN} __call__ source records_at"),
        "loaded": (oi.load(folder / "a.oi"), f"{_RUN} __call__ num_replicas"),
        "TFRecords": (source, _INDEXED),
        "subset": (source.select([1, 2]), _INDEXED),
        "Tfds": (oi.Tfds("toy", "test", data_dir=examples.tfds_folder(), download=False), _INDEXED),
        "Parser": (oi.Parser(), "each batch then"),
        "Bucket": (oi.Bucket([4]), "lengths window"),
        "InputReader": (oi.garden.InputReader, "read"),
        "legacy.InputFn": (oi.legacy.InputFn, "__call__"),
    }
    return {
        owner: {name: _described(getattr(value, name)) for name in listed.split()}
        for owner, (value, listed) in owners.items()
    }


@case(may_grow=True)
def experiments():
    from official.core import exp_factory

    import official_inputs.garden  # noqa: F401 (It registers the experiments.)

    return {name: _fields(exp_factory.get_exp_config(name)) for name in _EXPERIMENTS}


def _help(*words):
    """A command's flags with their defaults, or the same for each command of a group."""
    text = command(*words, "--help")
    _, has_flags, flags = text.partition("\nFlags:")
    if has_flags:
        entries = (" ".join(entry.split()) for entry in flags.split("\n  --")[1:])
        found = {f"--{entry.split()[0]}": re.findall(r"\(default: (.*)\)$", entry) for entry in entries}
    else:
        found = {name: _help(*words, name) for name in re.findall(r"^  (\w+) ", text, re.MULTILINE)}
    assert found, f"The help of {words} lists neither commands nor flags."
    return found


@case(may_grow=True)
def commands():
    return _help() | {"--version": command("--version").split()[0]}
