"""The one way in: a format's plan and batches go through the shared steps to the writer."""

import dataclasses
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from official_inputs import limits
from official_inputs.errors import counted
from official_inputs.files.finding import refuse_unmatched
from official_inputs.files.spreading import has_cluster
from official_inputs.files.storage import is_remote
from official_inputs.files.suffixes import INFO_SUFFIX
from official_inputs.files.workers import in_parallel
from official_inputs.formats.batches import PLACE
from official_inputs.formats.options import given
from official_inputs.formats.plan import Format, Plan
from official_inputs.formats.registry import format_named, recognised
from official_inputs.info.data_info import info_text
from official_inputs.prepare import parts
from official_inputs.prepare.boxes import Boxes
from official_inputs.prepare.chat import Chat
from official_inputs.prepare.clicks import Clicks
from official_inputs.prepare.columns import Columns, Features, ListColumns
from official_inputs.prepare.images import ImageStep
from official_inputs.prepare.labels import Labels
from official_inputs.prepare.masks import Masks
from official_inputs.prepare.rewriting import Rewriting
from official_inputs.prepare.serializer import Framed, framed, in_key_order, serialized
from official_inputs.prepare.step import Batches, Step
from official_inputs.prepare.tokens import Tokens
from official_inputs.prepare.writer import Output
from official_inputs.problems import Refusal, Report, WrongOptions, option
from official_inputs.progress import progress_bar
from official_inputs.terminal import quoted, shards_pattern

# In the order in which they work.
STEPS: tuple[type[Step], ...] = (
    Labels,
    Columns,
    ListColumns,
    Features,
    Clicks,
    ImageStep,
    Boxes,
    Masks,
    Tokens,
    Chat,
    Rewriting,
)
# So few may always be left out, since in a small set they are a large share.
_FEW = 2


class Conversion:
    """One input, planned. `oi.Images`, `predict` and `check` take its batches, and `write` stores them.

    Args:
        name: The format's.
        options: An instance of its `Options`.
        report: Hears what is taken and left out.
    """

    def __init__(self, name: str, options: Any, report: Report) -> None:
        self.name, self.report, self._given = name, report, given(options)
        _refuse_missing_paths(options)
        other = None if self._format.recognises(options.path) else recognised(options.path)
        if other and other not in self._format.ALSO_READS:
            column = " --tokenize=COLUMN" if name == "text" and other in ("csv", "jsonl", "parquet") else ""
            way_out = f"Use `official-inputs convert {other} --input={quoted(options.path)}{column}`."
            raise Refusal(options.path, f"its format is {other}, and not {name}", way_out)
        self.plan: Plan = dataclasses.replace(self._format.plan(options, report), format=name)
        if taken := [
            option(*each) for each in given(self.plan.options).items() if each[0] not in self._given
        ]:
            split = f"the split {options.split}" if "split" in self._given else "it"
            report.note(f"Reading {split} as {name}, with {' '.join(taken)}")
        self._refuse_unused()
        self.steps: list[Step] = []
        for step in STEPS:
            if step.is_needed(self.plan):
                self.steps.append(step(self.plan, report, tuple(self.steps)))

    @property
    def _format(self) -> Format:
        return format_named(self.name)

    def _refuse_unused(self) -> None:
        groups = (group for step in STEPS if step.is_needed(self.plan) for group in step.option_groups)
        needed = _names_in(groups, self.plan.options)
        for step in STEPS:
            if unused := _names_in(step.option_groups, self.plan.options) & self._given.keys() - needed:
                raise WrongOptions(f"{option(min(unused))} is for {step.purpose}", "Leave it out.")

    def read(self, columns: Collection[str], title: str, report: Report | None = None) -> Batches:
        """One pass over the input. Only the last has the `report`, so that no problem is listed twice."""
        plan, report, wanted = self.plan, report or Report(quiet=True), {PLACE, *columns}
        with progress_bar(
            title, total=plan.count, unit=plan.noun, unit_scale=True, disable=plan.is_narrowed
        ) as bar:
            for part in plan.parts:
                for batch in self._format.read(plan, part, {*columns, *(plan.rows or ())[:1]}, report):
                    bar.update(len(batch))
                    if plan.rows:
                        cells = batch[plan.rows[0]].cast(pa.string())
                        batch = batch.filter(pc.is_in(cells, pa.array(plan.rows[1])))
                    if len(batch):
                        yield batch.select([n for n, name in enumerate(batch.schema.names) if name in wanted])

    def learn(self) -> None:
        learners = [step for step in self.steps if step.learns]
        for batch in self.read({name for step in learners for name in step.learns}, "Learning"):
            for step in learners:
                step.learn(batch)

    def fit(self, runs: Sequence[slice] = ()) -> None:
        """With `runs` of the plan's parts, each is learned from by a task."""
        if any(step.learns for step in self.steps):
            if runs:
                parts.learn_in_parts(self, runs)
            else:
                self.learn()
        for step in self.steps:
            step.fit(self.read)

    def apply(self, steps: Collection[Step], title: str) -> Batches:
        """The last pass over the input, through some of the steps."""
        batches = self.read({name for step in steps for name in step.reads}, title, self.report)
        for step in steps:
            batches = filter(len, step.apply(batches))
        yield from batches
        if not self.plan.is_narrowed:
            for step in steps:
                step.finish()

    def batches(self) -> Batches:
        """The features of all records, with `PLACE`. At the end it raises if too many were lost."""
        for batch in self.apply(self.steps, "Converting"):
            self.report.kept["record"] += len(batch)
            yield batch
        if not self.plan.is_narrowed:
            self.refuse_loss()

    def records(self) -> Iterator[tuple[bytes, str, int | None]]:
        """Each serialized record, with where its row came from: a name, and perhaps a number."""
        for batch in self.batches():
            wheres, numbers = (each.to_pylist() for each in batch[PLACE].flatten())
            yield from zip(serialized(batch).to_pylist(), map(os.fsdecode, wheres), numbers, strict=True)

    def refuse_loss(self) -> None:
        report, path = self.report, self.plan.options.path
        report.kept.setdefault("example", report.kept["record"])
        if not report.kept["record"]:
            first = [*report.first_lost.values(), *report.left_out][:1]
            way_out = f"The first that is left out: {first[0].text(option)}" if first else "Check the path."
            raise Refusal(path, f"it has no {self.plan.noun} that can be used", way_out)
        for unit, lost in report.lost.items():
            total = lost + report.kept[unit]
            if lost > self.plan.options.max_left_out * total and (lost > _FEW or lost == total):
                noun, share = self.plan.noun if unit == "example" else unit, -(-100 * lost // total) / 100
                raise Refusal(
                    path,
                    f"{lost:,} of its {counted(total, noun)} can't be used",
                    f"Mend them, or to go on without them, pass {option('max_left_out', share)}. "
                    f"The first: {report.first_lost[unit].text(option)}",
                )

    def write(
        self,
        prefix: str,
        *,
        num_shards: int | None = None,
        overwrite: bool = False,
        part_size: float = limits.PART_MEBIBYTES,
    ) -> list[str]:
        """Writes the records, and the files that go beside them.

        Args:
            prefix: The start of the files' names.
            num_shards: By default one for each 128 MiB.
            overwrite: Whether an earlier set may be replaced.
            part_size: About how many MiB of the input one task takes.

        Returns:
            The shards' paths.
        """
        suffixes = [INFO_SUFFIX, *(suffix for step in self.steps for suffix in step.suffixes)]
        output = Output(prefix, suffixes, overwrite=overwrite, inputs=self.plan.files)
        keeps_count = all(step.keeps_count for step in self.steps)
        runs = parts.divided(self.plan, part_size) if keeps_count and not num_shards else []
        if has_cluster() and not runs and self.plan.parts:
            name = next(filter(self._given.get, ("pack", "join", "rows_per_record")), "num_shards")
            way_out = "oi.Pack packs while reading." if name in ("pack", "join") else "Leave one out."
            raise WrongOptions(
                f"{option(name)} needs all rows in one process, so it doesn't go with {option('cluster')}",
                way_out,
            )
        if len(runs) < (1 if has_cluster() else 2):
            self.fit()
            count = self.plan.count if keeps_count else None
            return output.write(self.framed(), self._companions, num_shards=num_shards, count=count)
        limits.SHARDS.check(len(runs), prefix, f"Raise {option('part_size')}, since each part has a shard.")
        self.fit(runs)

        def in_parts(folder: str) -> list[str]:
            shards = parts.write_in_parts(self, runs, folder)
            for step in self.steps:
                step.finish()
            self.refuse_loss()
            return shards

        return output.collect(in_parts, self._companions)

    def framed(self) -> Iterator[Framed]:
        # A plain table's features keep the order of its columns.
        is_table = all(isinstance(step, Columns) for step in self.steps)
        batches = self.batches() if is_table else map(in_key_order, self.batches())
        return in_parallel(lambda batch: framed(serialized(batch)), batches, ahead=1)

    def _companions(self) -> Mapping[str, str | bytes]:
        files = {suffix: content for step in self.steps for suffix, content in step.companions().items()}
        plan = {"format": self.name, "given": self._given, "options": given(self.plan.options)}
        return {INFO_SUFFIX: info_text(files, plan, is_shuffled=self.plan.is_shuffled)} | files

    def summary(self, prefix: str) -> list[str]:
        """What was left out and written, and how to read it."""
        examples, records = self.report.kept["example"], self.report.kept["record"]
        written = counted(examples, self.plan.noun)
        if records != examples:
            written += f" in {counted(records, 'record')}"
        return [
            *(f"Left out: {problem.text(option)}" for problem in self.report.left_out),
            f"Wrote {written} to {shards_pattern(prefix)}",
            *(line for step in self.steps for line in step.summary(prefix)),
        ]


def _names_in(groups: Iterable[type], options: Any) -> set[str]:
    return {field.name for each in groups if isinstance(options, each) for field in dataclasses.fields(each)}


def _refuse_missing_paths(options: Any) -> None:
    for field in dataclasses.fields(options):
        path = getattr(options, field.name)
        is_local = field.metadata.get("exists") and path and isinstance(path, str) and not is_remote(path)
        if is_local and not os.path.exists(path):
            raise Refusal("", f"{option(field.name, path)} doesn't exist", "Check the path.")
    if "{" not in options.path:  # The format that takes braces names what is missing.
        refuse_unmatched([options.path])
