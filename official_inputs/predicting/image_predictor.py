"""What the tasks on images share: photos as input, and a model that can be exported."""

import abc
import dataclasses
import functools
import glob
import math
import os
from collections.abc import Callable, Collection, Iterator
from typing import Any, ClassVar

import tensorflow as tf

from official_inputs.errors import DataError
from official_inputs.files import framing
from official_inputs.files.images.image_records import converted
from official_inputs.files.images.labelled import Asked, LabelledImage, LabelledSet
from official_inputs.files.images.recognising import images_at
from official_inputs.files.listing import looks_like_image
from official_inputs.files.outputs import is_within, resolved
from official_inputs.info.class_lists import some_classes
from official_inputs.info.label_maps import read_class_names
from official_inputs.ops.as_converted import ONLY_LOWER_BITS
from official_inputs.parsing.preprocessing import preprocessor
from official_inputs.predicting import photos
from official_inputs.predicting.description import Description
from official_inputs.predicting.examples import Example, Examples
from official_inputs.predicting.predictor import Predictor
from official_inputs.predicting.request import Request

_OF_LISTS = ("labels", "images", "path_column", "label_column")
_BATCH_PIXELS, _LARGEST_BATCH = 2**20, 128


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

    def examples(self) -> Examples:
        request = self.request
        place = None if request.validation else images_at(list(request.inputs), request.split)
        if place and os.path.isfile(place):
            given = {name: getattr(request, name) for name in _OF_LISTS}
            asked = Asked(**given | {"labels": request.labels or self.labels_of_lists()})
            trained_on = self.task.task_config.train_data.get("label_column")
            return self._of_files(photos.in_list(place, asked, self.folder_classes(), trained_on))
        for name in (name for name in _OF_LISTS if getattr(request, name)):
            raise ValueError(
                f"--{name} goes with a file that lists images, and the input is none. Remove it."
            )
        if place:
            several = self.labels_of_lists() == "several"
            found = photos.in_folder(place, self.folder_classes(), several=several)
            return self._of_files(self._without_results(found, place))
        if paths := _photos_among(request.inputs):
            if request.split:
                raise ValueError("--split goes with a folder, and the input is photos. Remove it.")
            return self._of_files(photos.named_singly(paths))
        if request.bits:
            raise ValueError("--bits goes with photos, and records are converted already. Remove it.")
        return super().examples()

    @functools.cached_property
    def bits(self) -> int | None:
        """How many bits of a 16-bit image training took for its whole range. None if it is unknown."""
        path = self.task.task_config.train_data.input_path
        return self.request.bits or self.description.bits or (None if path and not images_at(path) else 16)

    def refuse_dark(self, name: str) -> None:
        """For a 16-bit image that uses only its lower bits."""
        if not self.bits:
            raise DataError(f"{name} {ONLY_LOWER_BITS}")

    def _of_files(self, dataset: LabelledSet) -> Examples:
        if not (images := dataset.images):
            raise DataError("The input holds no image. Check the path.")
        return Examples(
            self._each_file(images),
            len(images),
            files=[image.name for image in images],
            has_labels=any(image.class_names is not None for image in images),
            left_out=[each.message for each in dataset.left_out],
        )

    def _each_file(self, images: list[LabelledImage]) -> Iterator[Example]:
        looks = converted(
            functools.partial(photos.look, self.request.bits or self.description.bits), images, title=None
        )
        for number, (look, image) in enumerate(zip(looks, images, strict=True)):
            if look.dark_bits:
                self.refuse_dark(image.name)
            yield Example(image.name, number, look.encoded, "".join(look.left_out), image.class_names)

    def _without_results(self, found: LabelledSet, folder: str) -> LabelledSet:
        """An earlier run may have left its masks or its sheet among the photos."""
        inside = (each.path for each in self.destinations if is_within(each.path, folder))
        own = tuple(os.path.join(os.path.relpath(path, resolved(folder)), "") for path in inside)
        return LabelledSet([each for each in found.images if not (each.name + os.sep).startswith(own)])

    def params_for(self, examples: Examples) -> dict[str, Any]:
        """Records of `convert images` are read too, if the training records had another layout."""
        params, keys = dict(self.description.params), examples.keys.kinds
        if params.get("image_field_key") not in keys:
            params.pop("image_field_key", None)
        if "image/format" in keys and examples.keys.values("image/format")[0] != [b"raw"]:
            params.pop("raw_shape", None)
        return params

    def preprocess_function(self) -> Callable[[tf.Tensor], Any]:
        """A function from a vector of image files' bytes to the model's inputs."""
        return preprocessor(str(self.description.parser), self.description.params)

    def parse_function(self, examples: Examples) -> Callable[[tf.Tensor], Any]:
        return self.preprocess_function() if examples.files else super().parse_function(examples)

    def batch_size(self, examples: Examples) -> int:
        sides = [side or 512 for side in self.task.task_config.model.input_size[:2]]
        return min(max(_BATCH_PIXELS // math.prod(sides), 1), _LARGEST_BATCH)

    @abc.abstractmethod
    def serve(self, inputs: Any) -> dict[str, tf.Tensor]:
        """In the graph: the exported model's outputs."""


def _photos_among(inputs: Collection[str]) -> list[str]:
    """The files that `inputs` name, if they are photos, and not records."""
    paths = [
        path for each in inputs for path in ([each] if os.path.exists(each) else sorted(glob.glob(each)))
    ]
    named = [path for path in paths if looks_like_image(path)]
    if not named or any(map(os.path.isdir, paths)):
        return []
    return [] if any(framing.begins_like_records(path) for path in set(paths) - set(named)) else paths
