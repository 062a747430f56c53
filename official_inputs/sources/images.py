"""A folder or list of images as an indexed source."""

import contextlib
import functools
import gc
import os
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from official_inputs.errors import DataError, counted, is_int, warn
from official_inputs.files.finding import is_companion
from official_inputs.files.framing import begins_like_records
from official_inputs.files.image_set import ImageSet
from official_inputs.files.storage import absolute, is_remote
from official_inputs.formats import images as images_format
from official_inputs.formats.batches import PLACE
from official_inputs.formats.inputs import first_file
from official_inputs.info.data_info import DataInfo
from official_inputs.prepare import images as images_step
from official_inputs.prepare.conversion import Conversion
from official_inputs.prepare.labels import Labels
from official_inputs.problems import Problem, Report
from official_inputs.sources.image_index import index_images
from official_inputs.sources.indexed import IndexedSource

Path = str | os.PathLike[str]


class Images(IndexedSource):
    """Image files, read where they lie. It gives the records that `convert images` would write.

    The records are numbered as the list's rows are, or for a folder by their sorted paths. `column`,
    `select`, values that you give, `record_id` and evaluation all have that order. `num_examples` takes
    images from all over the source, so that it gets every class.

    It is an indexed source, and keeps every promise. The rules for folders, lists, labels and kinds of file
    are those of `convert images`, in docs/reference/converters.md#images.

    The first start decodes each file once, on all cores, and keeps what it learns in the index folder:
    `$OFFICIAL_INPUTS_CACHE`, or `~/.cache/official_inputs`. A later start lists the folder, and opens only
    files that are new or have changed. `official-inputs index FOLDER` does the first ahead of time.

    - A file that is no sound image, or a row that names no file, is left out with a warning.
      `official-inputs check` lists them all. Notes such as `README.md` are passed over.
    - A folder or list that has two readings is refused, and the message names the argument that settles it.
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
        split: The split to take, where folders or a column tell several apart. "all" takes them as one.
        max_left_out: The share of the images that may be missing or damaged. Two always may. With 1, any
            number may, and so may all images of a class.
        bits: How many bits the 16-bit images use, such as 12. Copies that fill the whole range are read in
            their place. Without it, a set that would look nearly black is refused. 16 takes it as it is.
        encoding: A CSV file's text encoding, such as "cp1252".
        quotes: False if a CSV file's quotation marks are plain text, and True if they do enclose several
            lines that look like rows.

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
        split: str | None = None,
        max_left_out: float = 0.05,
        bits: int | None = None,
        encoding: str = "utf-8",
        quotes: bool | None = None,
    ) -> None:
        path, report = _local("path", path), Report()
        options: dict[str, Any] = {
            "labels": labels,
            "images": images,
            "path_column": path_column,
            "label_column": label_column,
            "split": split,
            "max_left_out": max_left_out,
            "bits": bits,
            "encoding": encoding,
            "quotes": quotes,
        }
        records = read_images(path, report, classes=classes, **options)
        if classes is None:
            self._reopen = functools.partial(_with_classes_of, path, options)
        if left_out := worth_listing(report):
            warn(
                f"Left out {counted(len(left_out), 'image')} of {path}. `official-inputs check` lists all. "
                f"The first: {left_out[0].text()}"
            )
        super().__init__(records, f"Images {path}")
        self._num_left_out, self._bits = len(left_out), bits

    @property
    def info(self) -> DataInfo:
        return DataInfo(names=dict(enumerate(self._records.class_names)), bits=self._bits)

    @property
    def class_names(self) -> list[str]:
        """The name of each label, from 0 on, also of a subset.

        Unlabelled images have none, unless `classes` was given.
        """
        return list(self._records.class_names)

    def _why_numbers_differ(self) -> str | None:
        return f"{counted(self._num_left_out, 'image')} had to be left out" if self._num_left_out else None


def _with_classes_of(path: str, options: dict[str, Any], like: DataInfo) -> Images:
    return Images(path, classes=list(like.class_names.values()) or None, **options)


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """Each image takes some tuples, so Python would walk all of TensorFlow's objects again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collecting()
def read_images(
    path: str, report: Report, *, classes: Any = None, images: Path | None = None, **options: Any
) -> ImageSet:
    """Returns the records at `path`. It takes the arguments of `Images`, and `report` hears the rest."""
    if isinstance(classes, Iterable) and not isinstance(classes, str | set | frozenset | dict | bytes):
        classes = [str(name) if is_int(name) else name for name in classes]
    elif not isinstance(classes, str | os.PathLike | None):
        # A set has another order in each process, and a dict's values would be ignored.
        raise ValueError(
            f"classes={classes!r} must be a list of names in the order of their labels, or a file."
        )
    if not images_format.recognises(path) and (file := first_file(path)) and begins_like_records(file):
        raise DataError(f"{path} holds TFRecords, and no images or list of them. Give it to oi.TFRecords.")
    folder = None if images is None else _local("images", images)
    given = images_format.Options(input=path, classes=classes or None, images=folder, **options)
    conversion = Conversion("images", given, report)
    conversion.fit()
    plan: Any = conversion.plan
    # The index stands in for the step that reads the files.
    steps = [step for step in conversion.steps if not isinstance(step, images_step.ImageStep)]
    if not (batches := list(conversion.apply(steps, "Listing"))):
        conversion.refuse_loss()
    features, listed = pa.Table.from_batches(batches).combine_chunks().to_batches()[0], plan.images
    if len(features) < len(listed):
        names = set(map(os.fsdecode, features[PLACE].field("where").to_pylist()))
        listed = [image for image in listed if image.name in names]
    class_names = next((step.classes for step in steps if isinstance(step, Labels)), [])
    records, unusable, dark_bits = index_images(plan, listed, features, class_names)
    unusable.sort(key=lambda pair: pair[0].place)
    lost = [
        image for image, cause in unusable if images_step.leave_out(plan, Problem(image.name, cause), report)
    ]
    if lost and class_names:
        failed = {image.name for image, _ in unusable}
        kept = {name for image in listed if image.name not in failed for name in image.labels or ()}
        emptied = {name for image in lost for name in image.labels or ()} - kept
        images_step.check_classes(plan, emptied, len(records), report)
    report.kept["record"] = len(records)
    conversion.refuse_loss()
    images_step.check_depth({} if given.bits else dark_bits, len(records), report)
    return records


def worth_listing(report: Report) -> list[Problem]:
    """All that was left out, but for notes and the like beside the images."""
    return [each for each in report.left_out if not is_companion(os.path.basename(each.place))]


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
