"""Every experiment of Model Garden, found by name. It registers one only when its module is imported."""

import functools
import importlib
import pathlib
import re
from collections.abc import Iterator, Mapping
from typing import Any, cast

import official
from official.core import config_definitions, exp_factory, registry, task_factory

from official_inputs.compat.garden import registered_experiments
from official_inputs.errors import check_choice
from official_inputs.packages import MissingPackage

_ROOT = pathlib.Path(official.__file__).parent
_EXPERIMENT = re.compile(r"""^@\w+\.register_config_factory\(\s*['"](.+?)['"]""", re.MULTILINE)
_TASK_OR_MODEL = re.compile(r"^@(\w+\.)?(register_task_cls|register_\w+_builder|bind)\(", re.MULTILINE)


class BrokenExperiment(ValueError):
    """Model Garden's own code for an experiment can't be loaded."""

    def __init__(self, experiment: str, fault: str, detail: str = "") -> None:
        because = f"{fault} ({detail})" if detail else fault
        super().__init__(
            f"Model Garden itself can't load {experiment}: {because}. Choose another experiment."
        )
        self.fault = fault


def config_of(name: str) -> config_definitions.ExperimentConfig:
    """The experiment's config, once its task and models are registered too."""
    if name not in _names(registered_experiments()):
        check_choice("--experiment", name, {*_names(registered_experiments()), *stock_experiments()})
        _import(stock_experiments()[name], name)
    factory_module = getattr(registry.lookup(registered_experiments(), name), "__module__", "")
    if project := re.match(r"official\.projects\.\w+", factory_module):
        _import_project(project[0], name)
    config = exp_factory.get_exp_config(name)
    if factory_module.startswith("official."):
        if not task_builder_of(config.task):
            raise BrokenExperiment(name, "it registers no task for the config")
        # A few, such as bert/squad, leave this to their YAML files, and would validate for ever.
        if config.task.validation_data.is_training:
            config.task.validation_data.is_training = False
    return config


def task_builder_of(config: config_definitions.TaskConfig) -> Any:
    """The class or function that makes the task. None if none is registered."""
    try:
        return config.BUILDER or task_factory.get_task_cls(type(config))
    except LookupError:
        return None


@functools.cache
def stock_experiments() -> dict[str, str]:
    """The module that registers each name. Reading the sources is far quicker than importing them."""
    return {name: module for module, text in _sources("official") for name in _EXPERIMENT.findall(text)}


def _import_project(package: str, experiment: str) -> None:
    """A project registers its tasks and backbones in modules that its configs don't import."""
    for module, text in _sources(package):
        if _TASK_OR_MODEL.search(text):
            _import(module, experiment)


def _import(module: str, experiment: str) -> None:
    if not (error := _import_error(module)):
        return
    package = (error.name or "").partition(".")[0] if isinstance(error, ModuleNotFoundError) else ""
    if package not in ("", "official"):
        raise MissingPackage(
            f"{experiment} needs {package}, which is not installed. Run `pip install {package}`.",
            name=package,
        ) from error
    if package:
        raise BrokenExperiment(experiment, f"its package lacks {cast(ImportError, error).name}") from error
    raise BrokenExperiment(experiment, f"importing it raises a {type(error).__name__}", str(error)) from error


@functools.cache  # A second try would stumble over what the first has registered.
def _import_error(module: str) -> Exception | None:
    try:
        importlib.import_module(module)
    except Exception as error:
        return error
    return None


def _sources(package: str) -> Iterator[tuple[str, str]]:
    for path in sorted(_ROOT.parent.joinpath(*package.split(".")).rglob("*.py")):
        if not path.stem.endswith("_test"):
            yield ".".join(path.relative_to(_ROOT.parent).with_suffix("").parts), path.read_text("utf-8")


def _names(entries: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, entry in entries.items():
        yield from _names(entry, f"{prefix}{name}/") if isinstance(entry, Mapping) else [prefix + name]
