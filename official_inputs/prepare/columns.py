"""A table's columns become features of their names, by a vocabulary that is learned or the training set's."""

import collections
import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from official_inputs import limits
from official_inputs.errors import counted, suggestion
from official_inputs.files.image_keys import CLASS_NAME_KEY, IMAGE_FEATURES, LABEL_KEY
from official_inputs.files.suffixes import Suffix
from official_inputs.files.workers import in_parallel
from official_inputs.formats.batches import IMAGE, PLACE, RESERVED, changed
from official_inputs.formats.options import ColumnOptions, LabelOptions, VocabularyOptions, given
from official_inputs.formats.plan import Plan
from official_inputs.info.class_lists import as_class_list, class_list_file, class_list_of, loosely
from official_inputs.info.vocabulary import SCHEMA_VERSION, TYPES, Encoding, read_vocabulary, vocabulary_text
from official_inputs.prepare.cells import Column
from official_inputs.prepare.labels import Labels, check_class_names, listed
from official_inputs.prepare.learning import IF_NO_NUMBERS, Categories, Learner, OwnKind, PlainKind, Scaled
from official_inputs.prepare.step import Batches, Read, Step
from official_inputs.problems import Problem, Refusal, Report, WrongOptions, option, refuse_unknown
from official_inputs.sums import Rules, added_counts
from official_inputs.terminal import quoted

BLANK_SUFFIX = "_is_blank"
_LEARNERS = {"label": OwnKind, "categorical": Categories, "scale": Scaled, "text": Learner}
_KINDS = {"categorical": "category", "scale": "scaled", "text": "text"}
_COMPARED, _SHOWN = 1000, 60


class SchemaEntry(NamedTuple):
    """What the schema says of a stored feature, and what its numbers mean."""

    name: str
    type: str
    shape: Sequence[int] = ()
    meaning: str = ""


class Columns(Step):
    """For a table. Once it is fitted, `encodings` are the training set's, and `stored` those that apply."""

    option_groups: ClassVar[tuple[type, ...]] = (ColumnOptions, VocabularyOptions, LabelOptions)
    purpose = "a table's columns, and not for text as tokens"
    suffixes: ClassVar[tuple[str, ...]] = (Suffix.VOCABULARY, Suffix.SCHEMA, Suffix.CLASSES)
    sums_of_learning: ClassVar[Rules] = {
        "_learners": lambda own, others: [a.merged(b) for a, b in zip(own, others, strict=True)]
    }
    sums: ClassVar[Rules] = {"_zeroed": added_counts}

    @classmethod
    def is_needed(cls, plan: Plan) -> bool:
        return isinstance(plan.options, ColumnOptions) and not plan.is_text

    def __init__(self, plan: Plan, report: Report, earlier: Sequence[Step] = ()) -> None:
        super().__init__(plan, report, earlier)
        limits.COLUMNS.check(len(plan.columns), plan.options.path, "Keep fewer, or store them as lists.")
        self._labels = next((step for step in earlier if isinstance(step, Labels)), None)
        self._per_record = getattr(self.options, "rows_per_record", 1)
        self._zeroed = collections.Counter[str]()  # For each column, the blank numbers or unknown categories.
        self._learners: list[Learner] = []
        self.encodings: list[Encoding] = []
        self.keeps_count = self._per_record == 1
        if self._per_record > 1 and IMAGE in plan.columns:
            raise WrongOptions(f"{option('rows_per_record')} is for tables without images")
        if path := getattr(self.options, "vocabulary", None):
            self.encodings = read_vocabulary(path, plan.format)
            self._check_against(path)
        else:
            self._learners = self.learners()
            self.learns = dict.fromkeys(each.encoding.name for each in self._learners)

    def learners(self) -> list[Learner]:
        names = [name for name in self.plan.columns if name not in RESERVED and name != self.plan.label]
        roles = self._roles()
        kept = getattr(self.options, "columns", ()) if self.plan.are_cells else ()  # Other formats choose.
        for name, role in {**dict.fromkeys(kept, "columns"), **roles}.items():
            if name != self.plan.label:
                refuse_unknown(role, [name], names)
        return [
            _LEARNERS.get(roles.get(name, ""), OwnKind)(
                name, self.options, are_cells=self.plan.are_cells, label=roles.get(name) == "label"
            )
            for name in names
            if not kept or name in kept or name in roles
        ]

    def _roles(self) -> dict[str, str]:
        roles: dict[str, str] = {}
        for role in _LEARNERS:
            for name in getattr(self.options, role, None) or ():
                if roles.setdefault(name, role) != role:
                    raise Refusal(
                        "", f"{name!r} is under both {option(roles[name])} and {option(role)}", "Choose one."
                    )
        return roles

    def _check_against(self, path: str) -> None:
        """Raises where the options or the input's own class names disagree with the vocabulary."""
        by_name = {each.name.casefold(): each for each in self.encodings}
        for name, role in self._roles().items():
            found = by_name.get(name.casefold())
            if not found or not (found.label if role == "label" else found.kind == _KINDS[role]):
                cause = f"{option(role, name)} is not how {path} has it, and that file decides"
                raise WrongOptions(
                    cause, f"Leave it out, or for ids of this split's own, pass {option('like', '')}."
                )
        for name in self.plan.columns:
            found, own = by_name.get(name.casefold()), self.plan.class_names.get(name)
            if not found and name not in RESERVED:
                self.report.note(f"Left out: the column {name}, which is not one of the training data's.")
            elif (
                found
                and found.names
                and own
                and name != self.plan.label
                and list(own.values()) != found.names
            ):
                cause = f"it gives {name} other classes than the training data, or in another order"
                raise Refusal(
                    self.options.path, cause, "Cast both splits to one ClassLabel, and export them again."
                )

    def learn(self, batch: pa.RecordBatch) -> None:
        list(in_parallel(lambda each: each.add(Column.of(batch, each.encoding.name)), self._learners))

    def fit(self, read: Read) -> None:
        if self._learners:
            self.encodings, self._learners = list(map(self.learned, self._learners)), []
        present = (
            {name.casefold() for name in self.plan.columns} if self.plan.are_cells else set(self.plan.columns)
        )
        self.stored, reads = [], []
        for each in self.encodings:
            is_there = (each.name.casefold() if self.plan.are_cells else each.name) in present
            if each.kind == "image" or each.name == self.plan.label:
                continue
            if each.label and not is_there:  # A split that is only for predicting may lack it.
                self.report.note(f"There is no column {each.name}, so no labels.")
                continue
            # Where some lines of the training data lack a key, all lines of a smaller split may.
            if not is_there and (
                self.plan.are_cells or not (each.marks_blanks or (each.shape or [0])[0] == -1)
            ):
                way_out = suggestion(each.name, set(self.plan.columns) - RESERVED)
                raise Refusal(self.options.path, f"it has no column {each.name!r}", way_out)
            if self._per_record > 1 and -1 in (each.shape or ()):
                cause = f"{option('rows_per_record')} needs rows of one size, and those of {each.name} differ"
                raise Refusal("", cause, f"Leave it out, or pass {option('drop', each.name)}")
            self.stored.append(each)
            if is_there:
                reads.append(each.name)
        self.reads = dict.fromkeys(reads)
        counts = collections.Counter(each.name for each in self._features())
        if twice := [name for name, count in counts.items() if count > 1]:
            raise Refusal(self.options.path, f"two features would be named {twice[0]}", "Rename that column.")
        if "classes" in given(self.options) and not self._labels and not self._classes():
            raise WrongOptions(f"{option('classes')} is for a label that is text", "Leave it out.")

    def learned(self, learner: Learner) -> Encoding:
        encoding = learner.finish()
        if encoding.kind == "whole" and (names := self.plan.class_names.get(encoding.name)):
            encoding.names = list(names.values())
        if encoding.kind == "class" and (classes := class_list_of(getattr(self.options, "classes", None))):
            encoding.values = pa.array(classes)
        elif encoding.kind == "class":
            check_class_names(f"The column {encoding.name}", encoding.values.to_pylist(), are_cells=True)
        return encoding

    def apply(self, batches: Batches) -> Batches:
        encoded = (changed(batch, self.reads, self.features_of(batch)) for batch in batches)
        return encoded if self._per_record == 1 else self._grouped(encoded)

    def features_of(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        parts = in_parallel(lambda each: self._encoded(each, Column.of(batch, each.name)), self.stored)
        return {name: values for part in parts for name, values in part.items()}

    def _encoded(self, encoding: Encoding, column: Column) -> dict[str, pa.Array]:
        name, column = encoding.name, column.fitted(encoding.shape or ())
        if encoding.label and column.values.null_count == len(column.values) > 0:
            way_out = f"Fill it in, or for a split without labels pass {option('drop', name)}"
            raise Refusal(column.place(), "there is no label", way_out)
        values, blank = self.values_of(encoding, column)
        if encoding.is_number or encoding.kind == "category":
            self._zeroed[name] += int(np.count_nonzero(blank))
        features = {name: column.by_row(values)}
        if encoding.marks_blanks:
            features[name + BLANK_SUFFIX] = column.by_row(blank.astype(np.int64))
        for depth, key in _length_names(encoding).items():
            features[key] = column.by_row(column.lengths[depth], depth)
        return features

    def values_of(self, encoding: Encoding, column: Column) -> tuple[np.ndarray | pa.Array, np.ndarray]:
        """What to store for each of the column's values, and which of them are blank or unknown."""
        if encoding.kind == "text" and not self.plan.are_cells:
            texts = column.values if column.kind == "text" else column.as_text()
            return texts.cast(pa.large_binary()).fill_null(b""), texts.is_null().to_numpy(
                zero_copy_only=False
            )
        comma = getattr(self.options, "decimal_comma", False)
        cells = column.numbers(decimal_comma=comma) if encoding.is_number else column.cells()
        if encoding.kind == "text":
            return cells.texts.take(cells.picks), cells.matches("^$")[cells.picks]
        if encoding.label:
            blank = cells.blank if encoding.is_number else cells.matches("^$")
            cells.refuse(blank, "is no label", "Fill it in, or remove the row.")
        if encoding.kind == "whole":
            return cells.wholes(IF_NO_NUMBERS)[cells.picks], cells.blank[cells.picks]
        if encoding.is_number:
            numbers = cells.floats(IF_NO_NUMBERS)
            if encoding.kind == "count":
                numbers = np.sign(numbers) * np.log1p(np.abs(numbers))
            scaled = np.where(cells.blank, 0, (numbers - encoding.offset) / encoding.scale)
            return scaled[cells.picks], cells.blank[cells.picks]
        # Arrow builds a hash table on each call, so the many values are looked up among the few texts.
        found = pc.index_in(encoding.values, cells.texts).fill_null(-1).to_numpy()
        ids = np.full(len(cells.texts), -1)
        ids[found[found >= 0]] = np.flatnonzero(found >= 0)
        if encoding.kind == "class":
            cells.refuse(
                ids < 0, "is a label that the training data doesn't have", "Correct or remove the row."
            )
        return (ids + (encoding.kind == "category"))[cells.picks], (ids < 0)[cells.picks]

    def _grouped(self, batches: Batches) -> Batches:
        """Each `rows_per_record` rows as one, whose lists hold their values end to end."""
        size, rows, waiting = self._per_record, 0, None
        for batch in batches:
            rows += len(batch)
            table = pa.Table.from_batches([waiting, batch] if waiting else [batch])
            whole = len(table) - len(table) % size
            batch = table.combine_chunks().to_batches()[0]
            waiting, full = batch[whole:], batch[:whole]
            if whole:
                flat = {name: Column.of(full, name).values for name in full.schema.names if name != PLACE}
                lists = {
                    name: pa.FixedSizeListArray.from_arrays(x, len(x) * size // whole)
                    for name, x in flat.items()
                }
                yield pa.record_batch(lists | {PLACE: full[PLACE].take(np.arange(0, whole, size))})
        if 0 < rows < size:
            cause = (
                f"{option('rows_per_record', size)} is more than the {counted(rows, 'row')} that there are"
            )
            raise Refusal("", cause, "Choose fewer.")
        self.report.kept["example"] = rows - rows % size
        if rows % size:
            fitting = next(each for each in range(size, 0, -1) if rows % each == 0)
            cause = f"the last {counted(rows % size, 'row')}, too few for a record"
            self.report.pass_over(
                Problem("", cause, f"{option('rows_per_record', fitting)} would keep all {rows:,}.")
            )

    def _features(self) -> list[SchemaEntry]:
        features = (
            [SchemaEntry(*each) for each in IMAGE_FEATURES.items()] if IMAGE in self.plan.columns else []
        )
        features += [feature for each in self.stored for feature in _features_of(each)]
        if self._labels and self._labels.are_there:
            label = _features_of(self._labels.encoding)[0]
            features.append(label._replace(name=LABEL_KEY) if self._labels.classes else label)
            if self._labels.has_names:
                features.append(SchemaEntry(CLASS_NAME_KEY, "string", label.shape))
        return features

    def _classes(self) -> list[str]:
        """Those of the one label, or else of the one column that has any, single values before lists."""
        named = [each for each in self.encodings if each.names or each.kind == "class"]
        labels = [each for each in self.encodings if each.label]
        chosen = labels or [each for each in named if not each.shape] or named
        return as_class_list(chosen[0].classes) if len(chosen) == 1 and not self._labels else []

    def companions(self) -> Mapping[str, str | bytes]:
        encodings = self.encodings
        if not self.options.vocabulary:
            image = [Encoding(name=self.options.image, kind="image")] if IMAGE in self.plan.columns else []
            encodings = [
                *image,
                *encodings,
                *([self._labels.encoding] if self._labels and self.plan.label else []),
            ]
        columns = {
            each.name: {"type": each.type} | ({"shape": each.shape} if each.shape else {})
            for each in self._features()
        }
        schema = json.dumps({"version": SCHEMA_VERSION, "columns": columns}, indent=2, ensure_ascii=False)
        files = {
            Suffix.VOCABULARY: vocabulary_text(self.plan.format, encodings),
            Suffix.SCHEMA: schema + "\n",
        }
        return files | class_list_file(self._classes())

    def summary(self, prefix: str) -> list[str]:
        features = self._features()
        width = max(len(each.name) for each in features[:_SHOWN])
        lines = [*self.losses(), f"The schema for the features parser is {quoted(prefix + Suffix.SCHEMA)}:"]
        for name, type_name, shape, meaning in features[:_SHOWN]:
            details = "  ".join(filter(None, [str(shape) if shape else "", meaning]))
            lines.append(f"  {name:{width}}  {type_name:7}  {details}".rstrip())
        if features[_SHOWN:]:
            lines.append(f"  and {len(features) - _SHOWN:,} more")
        if classes := self._classes():
            lines.append(
                f"The class list is {quoted(prefix + Suffix.CLASSES)}. Use num_classes={len(classes)}."
            )
        return lines + self._hints() + self.how_to_go_on(prefix)

    def _hints(self) -> list[str]:
        texts = [each.name for each in self.stored if each.kind == "text" and not each.shape]
        pair = [name for name in texts if name.startswith("translation/")]
        if found := pair if len(pair) == 2 else [name for name in texts if name == "text"]:
            parser = "translation" if found[1:] else "language_model"
            return [f"Text was stored as it is. For the {parser} parser, pass {option('tokenize', found)}"]
        lists = [each.name for each in self.stored if each.shape and each.is_number and not each.label]
        if lists and getattr(self.options, "short_side", None):
            return [f"{option('short_side')} changed no coordinates in {', '.join(lists)}."]
        return []

    def losses(self) -> list[str]:
        """Lines on the blanks and the rare categories, and on categories that may be one."""
        lines = []
        for what, is_number in (("Blank numbers", True), ("Rare or unknown categories", False)):
            names = [
                each.name for each in self.stored if each.is_number == is_number and self._zeroed[each.name]
            ]
            counts = [f"{self._zeroed[name]:,} in {name}" for name in names[:4]]
            if rest := sum(self._zeroed[name] for name in names[4:]):
                counts.append(f"and {rest:,} in {counted(len(names) - 4, 'more column')}")
            if names:
                lines.append(f"{what} became 0: {', '.join(counts)}.")
        for encoding in (each for each in self.stored if each.kind == "category"):
            seen: dict[str, str] = {}
            for text in encoding.values[:_COMPARED].to_pylist():
                if (other := seen.setdefault(loosely(text), text)) != text:
                    lines.append(
                        f"In {encoding.name}, {other!r} and {text!r} look alike, but have different ids."
                    )
                    break
        return lines

    def how_to_go_on(self, prefix: str) -> list[str]:
        lines = [f"Read the records with rows_per_record={self._per_record}."] if self._per_record > 1 else []
        if not self.options.vocabulary:
            lines.append(f"Convert other splits with {option('vocabulary', prefix + Suffix.VOCABULARY)}")
        return lines


class ListColumns(Columns):
    """The other columns of a list of images. They have no vocabulary, and a blank leaves its key out."""

    option_groups = ()
    suffixes = ()
    _learners: list[Any]

    @classmethod
    def is_needed(cls, plan: Plan) -> bool:
        return plan.are_cells and IMAGE in plan.columns

    def learners(self) -> list[Learner]:
        names = (name for name in self.plan.columns if name not in RESERVED)
        return [PlainKind(name, self.options, are_cells=True) for name in names]

    def learned(self, learner: Any) -> Encoding:
        if learner.may_have_thousands and any(each.has_decimal_commas for each in self._learners):
            cause = "beside decimal commas, its points may part thousands"
            self.report.note(f"The column {learner.encoding.name!r} is kept as text: {cause}.")
            return learner.encoding
        try:
            return dataclasses.replace(learner.finish(), marks_blanks=False)
        except Refusal as error:  # No model reads such a column by default, so it stops none.
            self.report.note(f"The column {learner.encoding.name!r} is kept as text: {error.problem.cause}.")
            return learner.encoding

    def features_of(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        """Floats keep their 64 bits, since an image's identity is a hash of them."""
        features = {}
        for each in self.stored:
            if each.kind == "text":  # As it is written, whatever its form of accents.
                values, blank = batch[each.name], pc.equal(batch[each.name], "")
            else:
                values, blank = self.values_of(each, Column.of(batch, each.name))
            features[each.name] = pc.if_else(blank, None, values)
        return features

    def companions(self) -> Mapping[str, str | bytes]:
        return {}

    def summary(self, prefix: str) -> list[str]:
        kinds = ", ".join(f"{each.name} ({TYPES[each.kind]})" for each in self.stored)
        return [f"The other features are {kinds}."] if kinds else []


class Features(Step):
    """Columns that the format gives in their final form. A null leaves its key out."""

    @classmethod
    def is_needed(cls, plan: Plan) -> bool:
        return plan.are_features

    def __init__(self, plan: Plan, report: Report, earlier: Sequence[Step] = ()) -> None:
        super().__init__(plan, report, earlier)
        self.reads = [name for name in plan.columns if name not in RESERVED and name != plan.label]

    def apply(self, batches: Batches) -> Batches:
        return batches

    def summary(self, prefix: str) -> list[str]:
        other = "other " if IMAGE in self.plan.columns else ""
        return [f"The {other}features are {listed(sorted(self.reads))}."]


def _length_names(encoding: Encoding) -> dict[int, str]:
    """For lists of lists of several lengths, the features that hold those, by depth."""
    shape = encoding.shape or []
    depths = range(1, len(shape)) if -1 in shape[1:] else ()
    return {depth: encoding.name + ("_lengths" if depth == 1 else f"_lengths_{depth}") for depth in depths}


def _features_of(encoding: Encoding) -> list[SchemaEntry]:
    meaning = ""
    if encoding.kind == "category":
        meaning = f"ids below {len(encoding.values) + 1:,}"
    elif encoding.names or encoding.kind == "class":
        meaning = f"{len(encoding.names or encoding.values):,} classes"
    elif encoding.kind == "scaled":
        meaning = f"mean {encoding.offset:.4g}, standard deviation {encoding.scale:.4g}"
    lengths = [
        SchemaEntry(name, "int64", [-1], "the inner lists' lengths")
        for name in _length_names(encoding).values()
    ]
    shape = [-1] if lengths else encoding.shape or []  # In a schema, only the first length varies.
    blanks = [SchemaEntry(encoding.name + BLANK_SUFFIX, "int32", shape)] if encoding.marks_blanks else []
    return [SchemaEntry(encoding.name, TYPES[encoding.kind], shape, meaning), *blanks, *lengths]
