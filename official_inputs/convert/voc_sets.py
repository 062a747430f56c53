"""Pascal VOC's image sets: lists of a split's images, in a task's folder such as `ImageSets/Main`."""

import os
import pathlib
import re

from official_inputs.errors import DataError, suggestion, warn
from official_inputs.files.images.spellings import IMAGE_SUFFIX
from official_inputs.files.text import text_lines
from official_inputs.terminal import quoted


def _sets_near(annotations: str, images: str, task: str) -> dict[str, pathlib.Path]:
    places = [pathlib.Path(os.path.abspath(each)) for each in (annotations, images)]
    for root in (*places, *(place.parent for place in places)):
        for folder in (f"ImageSets/{task}", "ImageSets/Main", "ImageSets", "ImageSets/Segmentation"):
            if found := {path.stem: path for path in sorted(root.glob(f"{folder}/[!.]*.txt"))}:
                return found
    return {}


def _whole_sets(sets: dict[str, pathlib.Path]) -> list[str]:
    """Without VOC's lists for each class, such as cat_train."""
    return [name for name in sets if "_" not in name or name.rpartition("_")[2] not in sets]


def warn_of_sets(annotations: str, images: str, task: str = "Main") -> None:
    if names := _whole_sets(sets := _sets_near(annotations, images, task)):
        warn(
            f"{sets[names[0]].parent} has the image sets {', '.join(names)}, and all images are converted as "
            f"one. To keep validation out of training, pass one, as in --image_set="
            f"{quoted('train' if 'train' in names else names[0])}"
        )


def read_image_set(name: str, annotations: str, images: str, task: str = "Main") -> list[str]:
    """The ids in the set `name`, or in the file of that path, each once and without an extension."""
    sets = _sets_near(annotations, images, task)
    path = sets.get(name.removesuffix(".txt"), pathlib.Path(name))
    if not path.is_file():
        choices = (
            suggestion(name, _whole_sets(sets))
            if sets
            else f"No ImageSets/{task} lies beside the annotations."
        )
        raise DataError(f"--image_set={name} is no image set, and no file that lists one. {choices}")
    lines = [line.strip().replace("\\", "/") for line in text_lines(str(path)) if line.strip()]
    # A class's list marks each image with 1, with 0 if the object is difficult, or with -1 if it has none.
    marked = [re.fullmatch(r"(.+?)\s+(-1|0|1)", line) for line in lines]
    if all(marked):
        lines = [each[1] for each in marked if each and each[2] != "-1"]
    if not lines:
        raise DataError(f"{path} lists no image. Choose another --image_set.")
    return list(dict.fromkeys(re.sub(rf"(?i)({IMAGE_SUFFIX}|\.xml)$", "", line) for line in lines))
