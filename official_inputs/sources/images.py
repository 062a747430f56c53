"""A folder or list of images as an indexed source."""

import collections
import os
import re
from collections.abc import Iterable
from typing import Any

from official_inputs.errors import DataError, StorageError, check_bool, check_choice, counted, is_int, warn
from official_inputs.files.finding import is_companion
from official_inputs.files.images import depths
from official_inputs.files.images.image_index import Indexed, index_images
from official_inputs.files.images.image_set import ImageSet
from official_inputs.files.images.labelled import IMAGE_OPTIONS, LABELS, Asked, LabelledSet, OnDoubt
from official_inputs.files.images.listing import classes_of, list_images, refuse_unused, some_classes
from official_inputs.files.images.recognising import is_only_records
from official_inputs.files.images.spellings import looks_like_image
from official_inputs.files.storage import absolute, is_remote
from official_inputs.info.class_lists import class_name, read_class_list
from official_inputs.sources.indexed import IndexedSource

Path = str | os.PathLike[str]

HOW_TO_STRETCH = "run `official-inputs convert images` with"
# The listing words its advice for `convert images`, whose flags have the names of our arguments.
_FLAG = re.compile(rf"(?<!\S)--({'|'.join(IMAGE_OPTIONS)})\b(?:=(\w+))?")


class Images(IndexedSource):
    """Image files, read where they lie. It gives the records that `convert images` would write.

    The records are numbered as the list's rows are, or for a folder by their sorted paths. `column`,
    `select`, values that you give, `record_id` and evaluation all have that order. `num_examples` takes
    images from all over the source, so that it gets every class.

    It is an indexed source, and keeps every promise. The rules for folders, lists, labels and kinds of file
    are those of `convert images`, in docs/reference/commands.md. docs/guides/read-images.md has examples.

    The first start decodes each file once, on all cores, and keeps what it learns in the index folder:
    `$OFFICIAL_INPUTS_CACHE`, or `~/.cache/official_inputs`. A later start lists the folder, and opens only
    files that are new or have changed. `official-inputs index FOLDER` does the first ahead of time.

    - A file that is no sound image, or a row that names no file, is left out with a warning.
      `official-inputs check` lists them all. Notes such as `README.md` are passed over. If several are left
      out and they are over a tenth of the images, or if a class loses all its images, that is an error.
    - So is a set of which over a tenth are 16-bit images that a model would see as nearly black.
    - So is a folder or list that has two readings: a list with a column of splits, classes that hold `train/`
      and `test/`, a single class that holds folders, classes that differ only in case, a class `NaN` among
      numbers, a label such as `cat|dog`, patients as labels, or a link to a folder that is missing. Naming
      the `classes`, or the `label_column`, settles the doubts about them.
    - A file that TensorFlow would show wrongly, such as a TIFF or a turned photo, is encoded anew. That copy
      lies in the index folder, and is read in its place. Your files are never changed.
    - If an image is added, removed, renamed, changed or relabelled, the next source has another fingerprint.
      Moving or copying the whole folder keeps it.
    - A file that changes during a run fails its checksum when it is read. That raises with its path, or with
      `on_error="skip"` gives up its row.
    - A file that can't be read, or is removed during a run, raises with the storage's message, whatever
      `on_error` says.

    `records_at` gives each image's path, with the ordinal 0. The pipeline holds each image's path and
    features in memory, and so does a saved one. A service's workers, and whoever loads a saved pipeline, need
    the images at the same paths, and the index folder too if it has copies.

    Args:
        path: A folder with a folder for each class, a folder of unlabelled images, or a CSV file. It has to
            be local, or mounted.
        classes: The class names in the order of their labels, or a file with one on each line. By default
            they are sorted. Give other splits the training data's `class_names`.
        labels: How many each image has: "one", "several" or "none".
        images: The folder that a CSV file's paths start from. By default the file's own.
        path_column: The CSV file's column of paths, where its header doesn't show that.
        label_column: Its column of labels, likewise. All other columns become features.
        allow_doubts: Makes warnings of those three kinds of error, and reads the images as they are.

    Raises:
        DataError: The folder or list can't be understood, holds no image, or has a file that can't be read.
    """

    _records: ImageSet

    def __init__(
        self,
        path: Path,
        *,
        classes: Path | Iterable[str] | None = None,
        labels: str = "one",
        images: Path | None = None,
        path_column: str | None = None,
        label_column: str | None = None,
        allow_doubts: bool = False,
    ) -> None:
        check_bool("allow_doubts", allow_doubts)
        path, on_doubt = _local("path", path), warn if allow_doubts else _refuse
        records, left_out, dark_bits = read_images(
            path,
            classes,
            labels=labels,
            images=images,
            path_column=path_column,
            label_column=label_column,
            on_doubt=on_doubt,
        )
        depths.warn_of_dark(
            dark_bits, HOW_TO_STRETCH, on_doubt if _is_many(len(dark_bits), len(records)) else warn
        )
        if left_out:
            warn(
                f"Left out {counted(len(left_out), 'image')} of {path}. `official-inputs check` lists all. "
                f"The first: {left_out[0].message}"
            )
        super().__init__(records, f"Images {path}")
        self._num_left_out = len(left_out)

    @property
    def class_names(self) -> list[str]:
        """The name of each label, from 0 on, also of a subset.

        Unlabelled images have none, unless `classes` was given.
        """
        return list(self._records.class_names)

    def _why_numbers_differ(self) -> str | None:
        return f"{counted(self._num_left_out, 'image')} had to be left out" if self._num_left_out else None


def read_images(
    path: str,
    classes: Path | Iterable[str] | None = None,
    *,
    images: Path | None = None,
    on_doubt: OnDoubt = warn,
    **options: Any,
) -> Indexed:
    """The records at `path`, and all that is left out but for notes and the like beside the images."""
    known, asked = (
        _class_list(classes),
        Asked(images=None if images is None else _local("images", images), **options),
    )
    check_choice("labels", asked.labels, LABELS)
    if is_only_records(path):
        raise DataError(f"{path} holds TFRecords, and no images or list of them. Give it to oi.TFRecords.")
    try:
        refuse_unused(path, asked)
        dataset = list_images(path, asked, known, on_doubt)
        names = classes_of(path, dataset, known, "--classes", on_doubt)
    except ValueError as error:
        raise type(error)(_FLAG.sub(_as_argument, str(error))) from error.__cause__
    except OSError as error:
        raise StorageError(
            f"{error.filename} can't be listed: {error.strerror}. Check that you have access."
        ) from error
    indexed = index_images(path, dataset.images, names)
    of_list = [each for each in dataset.left_out if each.path == path]
    of_files = [each for each in dataset.left_out + indexed.left_out if each.path != path]
    left_out = of_list + [each for each in of_files if not is_companion(os.path.basename(each.path))]
    if not len(indexed.records):
        first = f" The first that is left out: {left_out[0].message}" if left_out else ""
        raise DataError(f"{path} holds no image that can be used. Check the path.{first}")
    if loss := _great_loss(path, dataset, indexed):
        on_doubt(
            f"{loss} `official-inputs check` lists all that is left out. The first: "
            f"{left_out[0].message.rstrip('.')}. Mend or remove them."
        )
    return indexed._replace(left_out=left_out)


def _refuse(doubt: str) -> None:
    raise DataError(f"{doubt} To read the images as they are, pass allow_doubts=True.")


def _is_many(count: int, total: int) -> bool:
    """Whether so many images change the set, unlike the few faulty files that any real set has."""
    return count > max(1, total / 10)


def _great_loss(path: str, dataset: LabelledSet, indexed: Indexed) -> str | None:
    """A sentence, if so much is left out that the rest is another set."""
    unusable, is_list = {each.path for each in indexed.left_out}, not os.path.isdir(path)
    lost = dataset.lost + [
        image.class_names or ()
        for image in dataset.images
        if image.path in unusable and (is_list or looks_like_image(image.path))
    ]
    if not lost:
        return None
    if _is_many(len(lost), total := len(lost) + len(indexed.records)):
        return f"{len(lost):,} of the {total:,} images of {path} can't be used."
    kept = {name for each in dataset.images if each.path not in unusable for name in each.class_names or ()}
    if emptied := sorted({name for names in lost for name in names} - kept):
        return f"No image of {some_classes(emptied)} in {path} can be used."
    return None


def _as_argument(flag: re.Match[str]) -> str:
    return f"{flag[1]}={flag[2]!r}" if flag[2] else f"{flag[1]}="


def _local(name: str, path: Path) -> str:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise ValueError(f"{name}={path!r} must be one path. To choose files, list them in a CSV file.")
    if is_remote(found := absolute(path)):
        raise ValueError(
            f"{name}={found!r} is remote, where a request for each image would be slow. Copy or mount it, or "
            "put the records of `official-inputs convert images` there."
        )
    if not os.path.exists(found):
        raise DataError(f"{found} doesn't exist. Check the path: it is one folder or file, and no pattern.")
    return found


def _class_list(classes: Path | Iterable[str] | None) -> list[str]:
    if isinstance(classes, str | os.PathLike):
        return read_class_list(os.fspath(classes))
    # A set has another order in each process, and a dict's values would be ignored.
    if not isinstance(classes, Iterable | None) or isinstance(classes, set | frozenset | dict | bytes):
        raise ValueError(
            f"classes={classes!r} must be a list of names in the order of their labels, or a file."
        )
    given = [] if classes is None else list(classes)
    for name in given:
        if not (isinstance(name, str) or is_int(name)) or not class_name(str(name)):
            raise ValueError(f"classes holds {name!r}, which is no name. Give each class as a string.")
    names = [class_name(str(name)) for name in given]
    for name, count in collections.Counter(names).most_common(1):
        if count > 1:
            raise ValueError(f"classes holds {name!r} twice. Rename or remove one.")
    return names
