"""What Parquet and JSON Lines share: making nested columns flat, choosing among them, and finding images."""

import contextlib
import dataclasses
import functools
import itertools
import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from official_inputs import limits
from official_inputs.errors import suggestion
from official_inputs.files import anywhere, pictures
from official_inputs.files.access import is_file
from official_inputs.files.listing import looks_like_image
from official_inputs.formats import options as shared
from official_inputs.formats.batches import ID_MASKS, IMAGE, IMAGE_TYPE, PLACE, named_places, places
from official_inputs.formats.inputs import with_split_column
from official_inputs.formats.options import Names, described
from official_inputs.formats.plan import Plan
from official_inputs.info.vocabulary import read_vocabulary
from official_inputs.problems import Problem, Refusal, Report, Unusable, WrongOptions, option, refuse_unknown

BATCH_BYTES, BATCH_ROWS = 8 * 2**20, 2**16
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
# The first is what Hugging Face's metadata.jsonl calls an image's path.
_USUAL_IMAGES = ("file_name", "image", "img", "image_path")
_USUAL_LABELS = ("label", "labels", "class")
_ROWS_LOOKED_AT = 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(
    shared.LabelOptions,
    shared.DepthOptions,
    shared.ShrinkOptions,
    shared.ChatOptions,
    shared.TokenOptions,
    shared.TextColumnOptions,
    shared.ColumnOptions,
    shared.TableOptions,
    shared.CommonOptions,
):
    drop: Names = described((), "The columns to leave out.")
    image: str | None = described(
        None, "The column of image files' bytes or paths. By default it is found. Pass '' for none."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.tokenize or self.ids) and (self.drop or self.image):
            unused, used = "drop" if self.drop else "image", "ids" if self.ids else "tokenize"
            raise WrongOptions(f"{option(unused)} has no use with {option(used)}", "Leave it out.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TablePlan(Plan):
    """Its parts have a `path` and a `schema`.

    Attributes:
        outer: For each flat column, the stored one that holds it.
        image: The flat columns that hold the image's bytes and its path.
    """

    outer: Mapping[str, str]
    image: Sequence[str] = ()

    def stored(self, columns: Collection[str]) -> set[str]:
        """The stored columns to read for these of a batch."""
        names = [*columns, *(self.image if IMAGE in columns else ())]
        return {self.outer[name] for name in names if name in self.outer}


class Selection:
    """The columns that the options or the vocabulary ask for. A struct's name stands for all that is in it.

    Attributes:
        encodings: The vocabulary's, if there is one.
        as_text: The columns to store as text, whatever they hold.
        passed_over: Those that `needs` has turned down.
    """

    def __init__(self, options: Options, format_name: str) -> None:
        self.encodings = read_vocabulary(options.vocabulary, format_name) if options.vocabulary else []
        self.as_text = {*options.text, *(each.name for each in self.encodings if each.kind == "text")}
        self.passed_over: dict[str, None] = {}
        self._dropped = set(options.drop)
        self._kept = {*options.tokenize, *options.ids, *options.columns, *filter(None, [options.chat])}
        self._kept.update(ID_MASKS[name] for name in options.ids if name in ID_MASKS)
        if self._kept:
            self._kept.update(options.label or (), options.categorical, options.scale, options.text)
            self._kept.update(filter(None, [options.image]))
        else:  # What the training data dropped may not even be readable.
            self._kept = {each.name for each in self.encodings}
        self._around = {outer for name in self._kept for outer in with_outer(name)}

    def needs(self, name: str) -> bool:
        """Whether `name`, or something in it, is kept."""
        names = with_outer(name)
        is_chosen = not self._kept or name in self._around or not self._kept.isdisjoint(names)
        if is_chosen and self._dropped.isdisjoint(names):
            return True
        self.passed_over[name] = None
        return False


def with_outer(name: str) -> list[str]:
    """`a`, `a/b` and `a/b/c` for the last of those."""
    return list(itertools.accumulate(name.split("/"), "{}/{}".format))


def flattened(table: pa.Table | pa.RecordBatch) -> dict[str, pa.Array]:
    """The columns as values, or lists (of lists) of values. A struct gives one for each field."""
    columns = (each.combine_chunks() if isinstance(table, pa.Table) else each for each in table.columns)
    return dict(itertools.chain.from_iterable(map(_flat, table.schema.names, columns)))


def _flat(name: str, values: pa.Array, depth: int = 1) -> Iterator[tuple[str, pa.Array]]:
    given = values.type
    limits.NESTING.check(depth, f"The column {name[:60]}", "Store it with fewer.")
    if isinstance(given, pa.FixedShapeTensorType):
        if given.permutation and given.permutation != sorted(given.permutation):
            raise Refusal(f"The column {name}", "its tensors have permuted axes", "Store them in C order.")
        inner = values.storage.flatten()
        for size in reversed(given.shape[1:]):
            inner = pa.FixedSizeListArray.from_arrays(inner, size)
        sizes = np.where(values.is_null().to_numpy(zero_copy_only=False), 0, given.shape[0])
        yield from _flat(name, pa.LargeListArray.from_arrays(np.cumsum([0, *sizes]), inner), depth)
    elif isinstance(given, pa.BaseExtensionType):
        yield from _flat(name, values.storage, depth)
    elif pa.types.is_dictionary(given):  # Arrow can't decode one of string views, which Polars writes.
        yield from _flat(name, _plain(values.dictionary).take(values.indices), depth)
    elif pa.types.is_struct(given):
        for field, inner in zip(given, values.flatten(), strict=True):
            yield from _flat(f"{name}/{field.name}", inner, depth + 1)
    elif pa.types.is_map(given):
        pairs = pa.struct([given.key_field.with_name("key"), given.item_field.with_name("value")])
        yield from _flat(name, values.cast(pa.list_(pairs)), depth)
    elif pa.types.is_union(given):
        raise Refusal(f"The column {name}", "it is a union of types", "Cast it to one.")
    elif pa.types.is_nested(given):
        yield from ((key, in_lists(each, values)) for key, each in _flat(name, values.flatten(), depth + 1))
    else:
        yield name, _plain(values)


def in_lists(values: pa.Array, like: pa.Array) -> pa.Array:
    """`values` in lists that are as long as those of `like`."""
    ends = np.zeros(len(like) + 1, np.int64)
    np.cumsum(pc.list_value_length(like).fill_null(0).to_numpy(), out=ends[1:])
    return pa.LargeListArray.from_arrays(ends, values, mask=like.is_null() if like.null_count else None)


def innermost(column: pa.Array) -> pa.Array:
    return innermost(column.flatten()) if pa.types.is_nested(column.type) else column


def _plain(values: pa.Array) -> pa.Array:
    """Booleans and durations as whole numbers, and dates and times as text."""
    given = values.type
    if pa.types.is_boolean(given) or pa.types.is_duration(given):
        return values.cast(pa.int64())
    if pa.types.is_timestamp(given) and given.tz:
        values = values.cast(pa.timestamp(given.unit, "UTC"))
    if pa.types.is_temporal(given) or pa.types.is_string_view(given):
        return values.cast(pa.large_string())
    return values.cast(pa.large_binary()) if pa.types.is_binary_view(given) else values


def outer_names(path: str, schema: pa.Schema) -> dict[str, str]:
    """Each flat column's name, with that of the stored one that holds it."""
    names = {}
    for column in schema:
        for name, _ in _flat(column.name, pa.nulls(0, column.type)):
            if name in names:
                raise Refusal(path, f"it has two columns named {name!r}", "Rename one.")
            names[name] = column.name
    return names


def _hugging_face_features(parts: Iterable[Any], names: Collection[str]) -> dict[str, dict[str, Any]]:
    """What `datasets` says of each column, such as its `_type` and a label's `names`."""
    found: dict[str, tuple[str, dict[str, Any]]] = {}
    outer = {each for name in names for each in with_outer(name)}
    for part in parts:
        try:
            features = json.loads((part.schema.metadata or {})[b"huggingface"])["info"]["features"]
        except (KeyError, TypeError, ValueError, RecursionError):
            continue
        for name, feature in _described("", features):
            path, first = found.setdefault(name, (part.path, feature))
            if name in outer and feature.get("names") != first.get("names"):
                cause = f"{path} and {part.path} give {name} different classes"
                raise Refusal("", cause, "Convert each by itself.")
    return {name: feature for name, (_, feature) in found.items() if name in outer}


def _described(name: str, feature: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(feature, list):  # As releases before 4.0 wrote a list of dicts.
        for each in feature:
            yield from _described(name, each)
    elif not isinstance(feature, dict):
        return
    elif not isinstance(feature.get("_type"), str):
        for key, inner in feature.items():
            yield from _described(f"{name}/{key}" if name else key, inner)
    elif "feature" in feature:
        yield from _described(name, feature["feature"])
    else:
        yield name, feature


def plan_table(
    options: Options,
    parts: Sequence[Any],
    count: int,
    selection: Selection,
    read: Callable[..., Iterator[pa.RecordBatch]],
    report: Report,
) -> TablePlan:
    """The plan for files with the same columns, in any order. `read` is the format's."""
    if not count:
        raise Refusal(options.path, "it has no rows", "Export it again.")
    names_in = functools.cache(functools.partial(outer_names, options.path))
    layouts = {part.path: names_in(part.schema.remove_metadata()) for part in parts}
    outer = {name: stored for layout in layouts.values() for name, stored in layout.items()}
    names = _chosen(options, outer, selection, report)
    # Where some lines of the training data lack a key, all lines of a smaller split may.
    optional = {each.name for each in selection.encodings if each.marks_blanks or -1 in (each.shape or ())}
    for path, layout in layouts.items():
        if lacking := [name for name in names if name not in layout and name not in optional]:
            way_out = f"If only other files have it, pass {option('drop', lacking[0])}"
            raise Refusal(path, f"it has no column {lacking[0]!r}", way_out)
    features = _hugging_face_features(parts, names)
    classes = {name: dict(enumerate(each["names"])) for name, each in features.items() if each.get("names")}
    whole = TablePlan(
        options=options,
        parts=parts,
        files=list(layouts),
        columns=list(outer),
        count=count,
        class_names=classes,
        outer=outer,
    )
    plan = dataclasses.replace(with_split_column(whole, read), columns=names)
    if plan.is_text or options.image == "":
        return plan

    def batches(columns: Collection[str]) -> Iterator[tuple[str, pa.RecordBatch]]:
        return ((part.path, each) for part in parts for each in read(plan, part, columns, Report(quiet=True)))

    return _with_images(plan, selection, features, batches, report)


def _chosen(options: Options, found: Collection[str], selection: Selection, report: Report) -> list[str]:
    names = list(filter(selection.needs, found))
    known = {each for name in (*found, *selection.passed_over) for each in with_outer(name)}
    refuse_unknown("chat", filter(None, [options.chat]), known)
    for flag in ("tokenize", "ids", "columns", "drop", "label"):
        if flag not in ("drop", "label") or not options.vocabulary:  # Another split may lack those.
            refuse_unknown(flag, getattr(options, flag) or (), known)
    for name in filter(_PANDAS_INDEX.fullmatch, found):
        if name in names and name not in options.columns:
            names.remove(name)
            report.note(f"Left out: the column {name}, which is pandas' index.")
    if options.vocabulary and not (options.columns or options.drop):
        for name in selection.passed_over:
            report.note(f"Left out: the column {name}, which is not one of the training data's.")
    if not names:
        others = f"It has: {', '.join(list(selection.passed_over)[:20])}." if known else "Check the path."
        raise Refusal(options.path, "it has no column to convert", others)
    return names


def _with_images(
    plan: TablePlan,
    selection: Selection,
    features: Mapping[str, dict[str, Any]],
    batches: Callable[[Collection[str]], Iterator[tuple[str, pa.RecordBatch]]],
    report: Report,
) -> TablePlan:
    """`plan` with the column of images and that of their classes, if there is one."""
    options = plan.options
    path, batch = next(batches(plan.columns))
    first = dict(zip(batch.schema.names, batch[:_ROWS_LOOKED_AT].columns, strict=True))
    flagged = {*(options.label or ()), *options.categorical, *options.scale, *options.text}
    outer = list(dict.fromkeys(re.sub("/(bytes|path)$", "", name) for name in plan.columns))
    if options.vocabulary:
        image = next((each.name for each in selection.encodings if each.kind == "image"), None)
    elif not (image := options.image):
        kinds = {name: features.get(name, {}).get("_type", "Value") for name in outer if name not in flagged}
        found = [name for name, kind in kinds.items() if _holds_images(name, kind, first, path)]
        image = next((name for name in (*_USUAL_IMAGES, *found) if name in found), None)
        if others := [name for name in found if name != image]:
            report.note(f"The image is {image}, and stored as it is: {', '.join(others)}.")
    if not image:
        return plan
    if not (leaves := _image_columns(image, first)):
        raise Refusal(options.path, f"it has no column of images named {image!r}", suggestion(image, outer))
    if not all(_is_text(first[name]) for name in leaves):
        way_out = f"Name another column with {option('image')}, or none with {option('image', '')}"
        raise Refusal(path, f"{image} holds lists or numbers, and not one image for each row", way_out)
    names = [name for name in plan.columns if name not in leaves]
    if options.vocabulary:
        label = options.label
        classes = [
            each.name
            for each in selection.encodings
            if each.label and each.name in names and each.kind != "float" and len(each.shape or ()) < 2
        ]
    else:
        unflagged = [name for name in names if name not in flagged]
        label = _usual_label(unflagged, plan, report) if options.label is None else options.label
        classes = [name for name in label or () if name in names and _may_be_classes(first[name], label)]
    if classes[1:]:
        way_out = f"Give {option('label')} one: the others are kept too."
        raise WrongOptions("An image takes one column of classes", way_out)
    files = dict.fromkeys(plan.files)
    if _images_in([first[name] for name in leaves], path).field("bytes").null_count:
        for table, batch in batches(leaves):
            images = _images_in([batch[name] for name in leaves], table)
            files |= dict.fromkeys(filter(None, _files_of(images)))
    return dataclasses.replace(
        plan,
        options=dataclasses.replace(options, image=image, label=label),
        files=list(files),
        columns=[IMAGE, *names],
        label=next(iter(classes), None),
        image=leaves,
    )


def _image_columns(name: str, names: Collection[str]) -> list[str]:
    """Hugging Face stores an image as a struct of `bytes` and `path`. Others store either alone."""
    return [each for each in (name, f"{name}/bytes", f"{name}/path") if each in names]


def _is_text(column: pa.Array) -> bool:
    """Whether each row has one text or bytes, or nothing."""
    given = column.type
    return pa.types.is_null(given) or not (
        pa.types.is_nested(given) or pa.types.is_primitive(given) or pa.types.is_decimal(given)
    )


def _holds_images(name: str, declared: str, first: Mapping[str, pa.Array], path: str) -> bool:
    columns = [first[each] for each in _image_columns(name, first)]
    if not all(map(_is_text, columns)):
        return False
    if declared != "Value":
        return declared == "Image"
    # Any table may mention an image's file, so a plain path counts only under a usual name.
    if name not in _USUAL_IMAGES and [each.type for each in columns] in ([pa.string()], [pa.large_string()]):
        return False
    is_declared = name == "file_name" or len(columns) > 1
    images = _images_in(columns, path)
    for file, encoded in zip(_files_of(images), images.field("bytes").to_pylist(), strict=True):
        if file and looks_like_image(file) and (is_declared or anywhere.isfile(file)):
            return True
        with contextlib.suppress(Unusable):
            if encoded:
                pictures.opened(encoded)
                return True
    return False


def _usual_label(names: Sequence[str], plan: Plan, report: Report) -> Names | None:
    named = [name for name in names if "/" not in name and name in plan.class_names]
    usual = [name for name in names if name.lower() in _USUAL_LABELS]
    found = [name for name in usual if name in named] or named or usual
    if found[1:]:
        cause = f"{' and '.join(found)} could each be the images' label"
        raise Refusal("", cause, f"Choose one, as in {option('label', found[0])}")
    if not found:
        report.note(f"The images have no labels. If a column holds them, name it with {option('label')}.")
    return tuple(found) or None


def _may_be_classes(column: pa.Array, labels: Collection[str] | None) -> bool:
    """Whether a label is for the step that knows classes. Masks and coordinates stay plain columns."""
    values, is_list = innermost(column), pa.types.is_nested(column.type)
    if is_list and pa.types.is_nested(column.type.value_type):
        return False
    if not (pa.types.is_floating(values.type) or pa.types.is_decimal(values.type)):
        return True
    return len(labels or ()) == 1 and (not is_list or set(values.to_pylist()) == {0, 1})


def _images_in(columns: Sequence[pa.Array], table: str) -> pa.StructArray:
    """A column of `IMAGE_TYPE`, which shares the bytes. Paths start from the table's folder."""
    folder, count = os.path.dirname(table), len(columns[0])
    names, contents = [""] * count, pa.nulls(count, pa.large_binary())
    for column in columns:
        if column.type in (pa.string(), pa.large_string()):
            names = column.fill_null("").to_pylist()
        elif column.null_count < count:
            contents = column.cast(pa.large_binary())
    files = []
    for name, has_bytes in zip(names, contents.is_valid().to_pylist(), strict=True):
        file = anywhere.join(folder, name)
        if not has_bytes and "\\" in name and not anywhere.exists(file):  # As Windows writes it.
            file = os.path.join(folder, name.replace("\\", "/"))
        files.append(os.fsencode(file) if name and not has_bytes else None)
    parts = pa.array(names, pa.binary()), pa.array(files, pa.binary()), contents
    return pa.StructArray.from_arrays(parts, fields=list(IMAGE_TYPE))


def _files_of(images: pa.StructArray) -> list[str | None]:
    return [file and os.fsdecode(file) for file in images.field("path").to_pylist()]


def batch_of(
    plan: TablePlan,
    flat: Mapping[str, pa.Array],
    columns: Collection[str],
    *,
    path: str,
    unit: str,
    numbers: np.ndarray,
    report: Report,
) -> pa.RecordBatch:
    """The batch for some rows of a file. Messages call each by the `unit` and its number, as in "line 7"."""
    nulls = pa.nulls(len(numbers))
    batch = {name: flat.get(name, nulls) for name in columns}
    if IMAGE not in columns:
        return pa.record_batch(batch | {PLACE: places(f"{path}, {unit}", numbers)})
    images = _images_in([flat.get(name, nulls) for name in plan.image], path)
    splits = (batch[plan.rows[0]].cast(pa.string()) if plan.rows else nulls).to_pylist()
    names, named, are_there = images.field("name").to_pylist(), [], []
    for number, split, name, file in zip(numbers, splits, names, _files_of(images), strict=True):
        named.append(f"{path}, {unit} {number:,}" + (f" ({name.decode()[:200]})" if name else ""))
        are_there.append(not file or is_file(file))
        if not are_there[-1] and (not plan.rows or split in plan.rows[1]):  # Another split loses nothing.
            report.leave_out(Problem(named[-1], f"there is no file {file}"))
    whole = pa.record_batch(batch | {IMAGE: images, PLACE: named_places(named)})
    return whole if all(are_there) else whole.filter(are_there)
