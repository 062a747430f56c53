"""What each kind of task tells `predict`."""

import abc
import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from official_inputs.files.finding import find_files
from official_inputs.files.framing import begins_like_records
from official_inputs.files.outputs import Destination
from official_inputs.files.storage import is_remote
from official_inputs.garden.reading import like_training, names_data, source_of, used_records
from official_inputs.inspection.contact_sheet import Tile
from official_inputs.modes import Mode
from official_inputs.parsing.built_in import Context, Inputs
from official_inputs.parsing.parser import Parser, for_sample, make_parser, shrinking
from official_inputs.parsing.python import Fitting, with_python
from official_inputs.parsing.stacking import Stacker, Work
from official_inputs.predicting.description import Description
from official_inputs.predicting.examples import Example, Examples, of_records
from official_inputs.predicting.request import Request
from official_inputs.sources.indexed import as_indexed, records_of
from official_inputs.sources.opening import Input

_FILES_TRIED = 20
# Loading the kernel takes as long as it saves on so many images.
_EXAMPLES_FOR_KERNEL = 20_000
Outputs = dict[str, np.ndarray]


class Predictor(abc.ABC):
    """A task's model, with how to read its input and write its results.

    Attributes:
        task_type: The tasks that it is for.
        experiments: Experiments with such a task, to read the config of a folder that names none.
        options: Those of `request.TASK_OPTIONS` that it takes.
        source, result: A likely input and `--output`, for the command that `train` prints.
        noun: What messages call an example.
        writes_folder: Whether `--output` is a folder.
        destinations: Where `predict` will write, to tell them of inputs that only the task can find.
    """

    task_type: ClassVar[type | tuple[type, ...]]
    experiments: ClassVar[tuple[str, ...]] = ()
    options: ClassVar[tuple[str, ...]] = ()
    source: ClassVar[str]
    result: ClassVar[str]
    noun: ClassVar[str]
    writes_folder: ClassVar[bool] = False
    destinations: Sequence[Destination] = ()

    def __init__(self, task: Any, description: Description, request: Request) -> None:
        self.task, self.description, self.request = task, description, request
        self.model = task.build_model()

    @classmethod
    @abc.abstractmethod
    def describe(cls, task: Any) -> Description:
        """What the config shows. The training data may be gone."""

    @classmethod
    def with_names(cls, task: Any, description: Description) -> Description:
        """Adds what the training data shows, as training starts."""
        return description

    @functools.cached_property
    def input(self) -> Input:
        return Input(list(self.request.inputs), self.request.split, self.request.convert)

    def are_records(self) -> bool:
        """Whether the input is TFRecord files. Plain text under any name is for the task to read."""
        names = list(self.request.inputs)
        if any(map(is_remote, names)):
            return True
        files = find_files(names, any_format=True, allow_gaps=True)
        return any(map(begins_like_records, files[:_FILES_TRIED]))

    def examples(self) -> Examples:
        """The request's input. This reads records, and a subclass adds what its task's converter takes."""
        request, config = self.request, self.task.task_config
        if not request.validation:
            return of_records(records_of(self.input.open()))
        data = config.validation_data
        source = source_of(like_training(data, config.train_data)) if names_data(data) else None
        source = as_indexed(
            source, "--validation finds no single source in the run's config. Name the input instead."
        )
        return of_records(used_records(source, data)[0])

    @property
    def short_side(self) -> int | None:
        """What training's decoded cache shrank the images to."""
        return self.task.task_config.train_data.get("cache_short_side") or None

    def params_for(self, examples: Examples) -> dict[str, Any]:
        """The parser's options for this input."""
        return self.description.params

    def rows_per_record(self, examples: Examples) -> int:
        return 1

    def parser_for(self, examples: Examples) -> Parser:
        parser = make_parser(str(self.description.parser), self.params_for(examples), Mode.PREDICT)
        return for_sample(parser, lambda: examples.sample, self.rows_per_record(examples))

    def parse_function(self, examples: Examples) -> Callable[[tf.Tensor], Any]:
        """A function from a vector of payloads to the model's inputs."""
        parser = with_python(self.parser_for(examples), Fitting(lambda: examples.sample))
        parser = shrinking(parser, self.short_side)
        context = Context(native=(examples.count or 0) >= _EXAMPLES_FOR_KERNEL)
        stacker = Stacker(parser, self.rows_per_record(examples), weighted=False, context=context)

        def parse(records: tf.Tensor) -> Any:
            numbers = tf.range(tf.size(records, tf.int64))
            inputs = Inputs(records, tf.stack([numbers, numbers], 1), numbers)
            work = Work(inputs, tf.ones_like(numbers, tf.bool), None)
            if stacker.is_at_once():
                return stacker.at_once(work)
            return stacker.dataset_of(work).get_single_element()

        return parse

    @abc.abstractmethod
    def batch_size(self, examples: Examples) -> int:
        """How many examples to run at once, unless the user says."""

    @abc.abstractmethod
    def forward(self, inputs: Any) -> dict[str, tf.Tensor]:
        """In the graph: from a parsed batch to tensors that have a row for each example."""

    @abc.abstractmethod
    def writing(self, examples: Examples, path: str) -> contextlib.AbstractContextManager[None]:
        """Opens the output at the local `path`. `write` is called inside it."""

    @abc.abstractmethod
    def write(self, example: Example, outputs: Outputs) -> float:
        """Writes one example's result. Returns how wrong that is, or 0 with no label."""

    def mend(self, example: Example) -> bool:
        """Gives an example that the parser fails on another payload, if there is one to try."""
        return False

    def write_bad(self, example: Example) -> None:  # noqa: B027
        """Keeps the place of an example that has no result, where the format has places."""

    def tile(self, example: Example, pixels: np.ndarray, outputs: Outputs) -> Tile:
        """Draws a result on the model's image. It is needed if `options` has "sheet"."""
        raise NotImplementedError

    def summary(self) -> list[str]:
        """The lines to print at the end."""
        return []
