"""What the built-in tasks share."""

import dataclasses
import functools
import logging
from collections.abc import Mapping
from typing import Any, ClassVar

import tensorflow as tf
from official.core.config_definitions import DataConfig
from official.modeling import hyperparams

from official_inputs.garden.reading import dataset, input_fn, refuse
from official_inputs.input_fn import InputFn

_LOG = logging.getLogger(__name__)


def exact_input_fn(config: DataConfig, parser: str, options: dict[str, Any]) -> InputFn:
    """The input function for `config`, which in validation pads the last step in place of dropping it.

    The task has to leave the padding out of its metrics.
    """
    # Padding keeps the static shapes that dropping is for.
    pads = not config.is_training and config.drop_remainder and not config.get("remainder")
    fn = input_fn(config, parser, remainder="pad" if pads else "partial", params=options)
    if pads and (dropped := fn.num_examples % fn.global_batch_size):
        _LOG.info(
            "drop_remainder would leave out %d of %d validation examples, so the last batch is padded.",
            *(dropped, fn.num_examples),
        )
    return fn


def with_params(options: dict[str, Any], config: DataConfig, training: DataConfig) -> dict[str, Any]:
    """A task's `options` with the config's `params`, and those that validation inherits from training."""
    own, inherited = (each.get("params", hyperparams.Config()).as_dict() for each in (config, training))
    for name in own.keys() & options.keys():
        raise ValueError(
            f"params.{name} is given by the task's config already, as {options[name]}. Remove it."
        )
    is_same_parser = parser_named_in(config) == parser_named_in(training)
    return (inherited if is_same_parser else {}) | options | own


def parser_named_in(config: DataConfig) -> str:
    """The config's `parser_name`, which is empty if it has none."""
    # Model Garden's configs take any key from Python, and a stray one would be ignored.
    is_declared = any(field.name == "parser" for field in dataclasses.fields(config))
    if not is_declared:
        refuse(config, ("parser",), "the field is called parser_name.")
    return config.get("parser_name") or ""


def known_to(kind: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those `options` that are fields of the dataclass `kind`."""
    return {field.name: options[field.name] for field in dataclasses.fields(kind) if field.name in options}


class OwnInputs:
    """A mixin that gives a task `build_inputs`, from the task's own `make_input_fn`."""

    parser_name: ClassVar[str]  # The task's own, for a data config that names none.

    def parser_of(self, data: DataConfig) -> str:
        """The name of the parser that reads `data`."""
        return parser_named_in(data) or self.parser_name

    def make_input_fn(self, data: DataConfig) -> InputFn:
        raise NotImplementedError

    @functools.cached_property
    def _input_fns(self) -> dict[str, InputFn]:
        return {}

    def input_fn(self, data: DataConfig) -> InputFn:
        key = repr(data.as_dict())  # It is asked for on each host, and again after a restore.
        if key not in self._input_fns:
            self._input_fns[key] = self.make_input_fn(data)
        return self._input_fns[key]

    def build_inputs(
        self, params: DataConfig, input_context: tf.distribute.InputContext | None = None
    ) -> tf.data.Dataset:
        return dataset(params, self.input_fn(params), input_context)
