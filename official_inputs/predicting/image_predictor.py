"""What the tasks on images share: photos as input, and a model that can be exported."""

import abc
import dataclasses
import glob
import math
import os
from collections.abc import Callable, Collection, Iterator
from typing import Any, ClassVar

import tensorflow as tf

from official_inputs.errors import DataError, warn
from official_inputs.files import framing
from official_inputs.files.images.image_records import converted
from official_inputs.files.images.labelled import Asked, LabelledImage, LabelledSet
from official_inputs.files.images.listing import some_classes
from official_inputs.files.images.recognising import images_at
from official_inputs.files.images.spellings import looks_like_image
from official_inputs.info.label_maps import read_class_names
from official_inputs.parsing.preprocessing import preprocessor
from official_inputs.predicting import photos
from official_inputs.predicting.description import Description
from official_inputs.predicting.examples import Example, Examples
from official_inputs.predicting.predictor import Predictor
from official_inputs.predicting.request import Request

_OF_LISTS = ("images", "path_column", "label_column")
_BATCH_PIXELS, _LARGEST_BATCH = 2**20, 128


class ImagePredictor(Predictor, abc.ABC):
    options: ClassVar[tuple[str, ...]] = ("sheet", "count", "class_names", "images", "path_column")
    source, noun = "PHOTOS", "image"

    def __init__(self, task: Any, description: Description, request: Request) -> None:
        if description.params.get("dtype") in ("float16", "bfloat16"):  # The model is built in float32.
            description = dataclasses.replace(description, params=description.params | {"dtype": "float32"})
        if request.class_names:
            offset = description.params.get("label_offset", 0)
            names = {label + offset: name for label, name in read_class_names(request.class_names).items()}
            if max(names, default=0) >= (count := task.task_config.model.num_classes):
                raise ValueError(
                    f"--class_names={request.class_names} names class {max(names)}, but the model's go from "
                    f"0 to {count - 1}. Give the file that goes with the training data."
                )
            description = dataclasses.replace(description, classes=names)
        super().__init__(task, description, request)

    def folder_classes(self) -> Collection[str]:
        """The names that folders and lists may give images as labels."""
        return ()

    def labels_of_lists(self) -> str:
        """How many labels a list gives each image: "one", "several" or "none"."""
        return "none"

    def goes_by_name(self, examples: Examples, key: str) -> bool:
        """Whether the records' labels go by their names under `key`, since their numbers may differ."""
        names = {str(name, errors="backslashreplace") for each in examples.keys.values(key) for name in each}
        known = set(self.description.classes.values())
        if names and known and not names & known and not self.request.class_names:
            warn(f"The records have {some_classes(sorted(names))}, unlike the model. Labels go by number.")
        return bool(names & known)

    def examples(self) -> Examples:
        request = self.request
        place = None if request.validation else images_at(list(request.inputs), request.split)
        if place and os.path.isfile(place):
            asked = Asked(self.labels_of_lists(), *(getattr(request, name) for name in _OF_LISTS))
            return _of_files(photos.in_list(place, asked, self.folder_classes()))
        for name in (name for name in _OF_LISTS if getattr(request, name)):
            raise ValueError(
                f"--{name} goes with a file that lists images, and the input is none. Remove it."
            )
        if place:
            several = self.labels_of_lists() == "several"
            return _of_files(photos.in_folder(place, self.folder_classes(), several=several))
        if paths := _photos_among(request.inputs):
            if request.split:
                raise ValueError("--split goes with a folder, and the input is photos. Remove it.")
            return _of_files(photos.named_singly(paths))
        return super().examples()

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


def _of_files(dataset: LabelledSet) -> Examples:
    if not (images := dataset.images):
        raise DataError("The input holds no image. Check the path.")
    return Examples(
        _each_file(images),
        len(images),
        files=[image.name for image in images],
        has_labels=any(image.class_names is not None for image in images),
        left_out=[each.message for each in dataset.left_out],
    )


def _each_file(images: list[LabelledImage]) -> Iterator[Example]:
    looks = converted(photos.look, images, title=None)
    for number, (look, image) in enumerate(zip(looks, images, strict=True)):
        yield Example(image.name, number, look.encoded, "".join(look.left_out), image.class_names)
