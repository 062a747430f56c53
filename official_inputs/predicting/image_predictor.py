"""What the tasks on images share: photos as input, and a model that can be exported."""

import abc
import dataclasses
import functools
import math
import os
from collections.abc import Callable, Collection, Iterator
from typing import Any, ClassVar

import tensorflow as tf

from official_inputs.errors import DataError
from official_inputs.files.outputs import is_within, resolved
from official_inputs.files.workers import parallel_map
from official_inputs.formats.batches import IMAGE
from official_inputs.formats.images import ListedImage
from official_inputs.garden.reading import names_images
from official_inputs.info.class_lists import some_classes
from official_inputs.info.label_maps import read_class_names
from official_inputs.ops.as_converted import ONLY_LOWER_BITS
from official_inputs.parsing.preprocessing import params_for_files, preprocessor
from official_inputs.predicting import photos
from official_inputs.predicting.description import Description
from official_inputs.predicting.examples import Example, Examples, of_conversion
from official_inputs.predicting.predictor import Predictor
from official_inputs.predicting.request import Request
from official_inputs.prepare.conversion import Conversion
from official_inputs.prepare.images import ImageStep
from official_inputs.problems import Report, Unusable, as_flag
from official_inputs.sources.images import worth_listing
from official_inputs.sources.opening import IMAGES, RECORDS, Input

_OF_LISTS = ("labels", "images", "path_column", "label_column")
_BATCH_PIXELS, _LARGEST_BATCH = 2**20, 128
_USUAL_PHOTO_BYTES = 2**17  # Asking for each file's size would take as long as reading it.


class ImagePredictor(Predictor, abc.ABC):
    options: ClassVar[tuple[str, ...]] = ("sheet", "count", "class_names", "bits", "images", "path_column")
    source, noun = "PHOTOS", "image"

    def __init__(self, task: Any, description: Description, request: Request) -> None:
        if description.params.get("dtype") in ("float16", "bfloat16"):  # The model is built in float32.
            description = dataclasses.replace(description, params=description.params | {"dtype": "float32"})
        trained = description.classes
        if request.class_names:
            offset = description.params.get("label_offset", 0)
            names = {label + offset: name for label, name in read_class_names(request.class_names).items()}
            if max(names, default=0) >= (count := task.task_config.model.num_classes):
                raise ValueError(
                    f"--class_names={request.class_names} names class {max(names)}, but the model's go from "
                    f"0 to {count - 1}. Give the file that goes with the training data."
                )
            description = dataclasses.replace(description, classes=names)
        # The input may call a class as training did, or as `--class_names` does.
        self.label_of = {
            name: label for names in (trained, description.classes) for label, name in names.items()
        }
        self._nameless = set(range(task.task_config.model.num_classes)) - set(self.label_of.values())
        super().__init__(task, description, request)

    def folder_classes(self) -> Collection[str]:
        """The names that folders and lists may give images as labels."""
        return ()

    def labels_of_lists(self) -> str:
        """How many labels a list gives each image: "one", "several" or "none"."""
        return "none"

    def goes_by_name(self, name: str, label: int) -> bool:
        """Whether a record's class is told by its `name`, since its `label` may be of another numbering.

        The number counts only where the model's class of that number has no name to compare.
        """
        return name in self.label_of or (bool(name) and label not in self._nameless)

    def no_scores(self, names: Collection[str]) -> str:
        """The line that takes the place of scores, if the model has none of the input's classes."""
        return (
            f"No scores: the input has {some_classes(sorted(names))}, and the model "
            f"{some_classes(list(self.label_of)) if self.label_of else 'only numbers'}. If they are the same "
            "classes, give --class_names a file with the input's names, in the model's order."
        )

    @functools.cached_property
    def input(self) -> Input:
        request = self.request
        options = {name: getattr(request, name) for name in _OF_LISTS} | dict(request.convert)
        return Input(
            list(request.inputs), request.split, options, classifies=self.labels_of_lists() != "none"
        )

    def examples(self) -> Examples:
        request, given, report = self.request, self.input, Report(as_flag)
        singles = photos.named_singly(request.inputs)
        if singles or request.validation or given.is_records or os.path.isdir(given.path):
            is_annotated = not singles and given.format not in (RECORDS, IMAGES)
            if not is_annotated and (name := next(filter(vars(request).get, _OF_LISTS), None)):
                raise ValueError(
                    f"--{name} goes with a file that lists images, and the input is none. Remove it."
                )
        if singles:
            if request.split or request.convert:
                raise ValueError("--split and --convert go with a folder or list, and the input is photos.")
            return self._of_files(singles, report)
        if request.validation or given.is_records:
            if request.bits:
                raise ValueError("--bits goes with photos, and records are converted already. Remove it.")
            return super().examples()
        if given.format not in (IMAGES, "csv", "text"):
            return of_conversion(self.conversion(report))
        options = {name: value for name, value in given.options.items() if value and name != "format"}
        options = {"labels": self.labels_of_lists(), "split": request.split} | options
        if os.path.isdir(given.path):
            found = photos.in_folder(given.path, self.folder_classes(), report, **options)
            return self._of_files(self._without_results(found, given.path), report)
        trained_on = self.task.task_config.train_data.get("label_column")
        found = photos.in_list(given.path, self.folder_classes(), report, trained_on=trained_on, **options)
        return self._of_files(found, report)

    def conversion(self, report: Report, **options: Any) -> Conversion:
        """Returns the fitted conversion of annotated images, or of those in a table or an archive."""
        conversion = self.input.conversion(report, max_left_out=1, bits=self.bits, **options)
        if IMAGE not in conversion.plan.columns:
            raise DataError(f"{self.input.path} holds no images, and the model takes those. Check the path.")
        for each in self.destinations:
            each.refuse_inputs(listed=filter(os.path.isfile, conversion.plan.files))
        next(step for step in conversion.steps if isinstance(step, ImageStep)).decodes = False
        conversion.fit()
        return conversion

    @functools.cached_property
    def bits(self) -> int | None:
        """How many bits of a 16-bit image training took for its whole range. None if it is unknown."""
        data, bits = self.task.task_config.train_data, self.request.bits or self.description.bits
        return bits or (None if data.input_path and not names_images(data) else 16)

    def _of_files(self, images: list[ListedImage], report: Report) -> Examples:
        if not images:
            raise DataError("The input holds no image. Check the path.")
        return Examples(
            self._each_file(images),
            len(images),
            [photos.record_with(b"")],
            files=[image.name for image in images],
            has_labels=any(image.labels is not None for image in images),
            left_out=worth_listing(report),
        )

    def _each_file(self, images: list[ListedImage]) -> Iterator[Example]:
        read = functools.partial(photos.read_photo, None if self.bits == 16 else self.bits)
        # Threads are enough, since most files are only read.
        results = parallel_map(read, (image.path for image in images), 0, lambda _: _USUAL_PHOTO_BYTES)
        for number, (result, image) in enumerate(zip(results, images, strict=True)):
            if isinstance(result, Unusable):
                yield Example(image.name, number, problem=result.at("").text(as_flag), labels=image.labels)
            elif result.dark_bits and not self.bits:
                raise DataError(f"{image.name} {ONLY_LOWER_BITS}")
            else:
                record = photos.record_with(result.stored.encoded)
                yield Example(image.name, number, record, labels=image.labels, is_raw=True)

    def mend(self, example: Example) -> bool:
        """Pillow reads some files that TensorFlow doesn't, and otherwise tells what is wrong."""
        if not example.is_raw:
            return False
        example.is_raw = False
        try:
            example.payload = photos.by_pillow(example.payload)
        except Unusable as problem:
            example.problem = problem.at("").text(as_flag)
        return True

    def _without_results(self, found: list[ListedImage], folder: str) -> list[ListedImage]:
        """An earlier run may have left its masks or its sheet among the photos."""
        inside = (each.path for each in self.destinations if is_within(each.path, folder))
        own = tuple(os.path.join(os.path.relpath(path, resolved(folder)), "") for path in inside)
        return [each for each in found if not (each.name + os.sep).startswith(own)]

    def params_for(self, examples: Examples) -> dict[str, Any]:
        """Records of `convert images` are read too, if the training records had another layout."""
        if examples.files:
            return params_for_files(self.description.params)
        params, keys = dict(self.description.params), examples.keys.kinds
        params.pop("augment", None)
        if params.get("image_field_key") not in keys:
            params.pop("image_field_key", None)
        if "image/format" in keys and examples.keys.values("image/format")[0] != [b"raw"]:
            params.pop("raw_shape", None)
        return params

    def preprocess_function(self) -> Callable[[tf.Tensor], Any]:
        """A function from a vector of image files' bytes to the model's inputs."""
        return preprocessor(str(self.description.parser), self.description.params, short_side=self.short_side)

    def batch_size(self, examples: Examples) -> int:
        sides = [side or 512 for side in self.task.task_config.model.input_size[:2]]
        return min(max(_BATCH_PIXELS // math.prod(sides), 1), _LARGEST_BATCH)

    @abc.abstractmethod
    def serve(self, inputs: Any) -> dict[str, tf.Tensor]:
        """In the graph: the exported model's outputs."""
