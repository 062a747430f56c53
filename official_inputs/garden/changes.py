"""The `changes` of a data config."""

from typing import Any

from official.core.config_definitions import DataConfig
from official.modeling import hyperparams

from official_inputs.errors import check_choice, is_int
from official_inputs.garden.reading import source_of
from official_inputs.input_fn import InputFn

_OF_SOURCE = ("input_path", "weights")
_KEYS = ("step", "global_batch_size", *_OF_SOURCE, "without", "params")


def with_changes(fn: InputFn, config: DataConfig) -> InputFn:
    """`fn`, which is the config's input, with the config's changes in the order of their steps."""
    changes = list(map(_checked, config.get("changes") or ()))
    for change in sorted(changes, key=lambda change: change["step"]):
        if fields := {name: change.pop(name) for name in _OF_SOURCE if name in change}:
            config = _with_fields(config, fields)
            change["source"] = source_of(config)
        fn = fn.changed_at(**change)
    return fn


def _checked(change: Any) -> dict[str, Any]:
    fields = change.as_dict() if isinstance(change, hyperparams.Config) else change
    if not isinstance(fields, dict) or not is_int(fields.get("step")):
        raise ValueError(
            f"Each of the data config's changes needs a step, as in {{step: 1000, global_batch_size: 64}}, "
            f"and {fields!r} has none."
        )
    for name in fields:
        check_choice("A change's key", name, _KEYS)
    # Model Garden's configs take no list of lists.
    without = [
        (each.get("path"), each.get("ordinal", 0)) if isinstance(each, dict) else each
        for each in fields.get("without", ())
    ]
    return fields | {"without": without}


def _with_fields(config: DataConfig, fields: dict[str, Any]) -> DataConfig:
    """A dict is merged with the one that it follows, so that it need only name the sources that change."""
    other = config.replace()
    for name, value in fields.items():
        if isinstance(value, dict) and isinstance(earlier := config.get(name), hyperparams.Config):
            value = earlier.as_dict() | value
        setattr(other, name, hyperparams.Config(value) if isinstance(value, dict) else value)
    return other
