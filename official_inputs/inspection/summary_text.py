"""`check`'s summary, for people."""

from collections.abc import Iterator, Mapping
from typing import Any

from official_inputs.errors import counted
from official_inputs.inspection.text_tables import aligned, number
from official_inputs.terminal import printable

Summary = Mapping[str, Any]

_INDENT = "  "
_CLASSES_SHOWN = 30
_MATCHES_SHOWN = 5


def summary_text(summary: Summary) -> str:
    sections = (_records, _features, _sequences, _classes, _images, _boxes, _masks, _equals)
    return "\n\n".join(filter(None, ("\n".join(section(summary)) for section in sections)))


def _range(spread: Mapping[str, float] | None, *, mean: bool = True) -> str:
    if spread is None:
        return ""
    if spread["min"] == spread["max"]:
        return number(spread["min"])
    return f"{number(spread['min'])} to {number(spread['max'])}" + (
        f" (mean {number(spread['mean'])})" if mean else ""
    )


def _records(summary: Summary) -> Iterator[str]:
    records, sizes = summary["records"], summary["record_bytes"]
    yield f"Read {counted(records, 'record')} in {counted(summary['files'], 'file')}."
    if sizes:
        yield f"They have {_range(sizes)} bytes each, and {summary['bytes']:,} in all."
    if others := records - summary["examples"]:
        yield f"Records with no feature of a tf.train.Example: {others:,}."
    if empty := sorted(set(summary["feature_lists"]) - {each["key"] for each in summary["sequences"]}):
        yield f"Feature lists with no values: {printable(', '.join(empty))}."


def _features(summary: Summary) -> Iterator[str]:
    yield from _feature_table(summary["features"], "Feature", {"length": "Length"})


def _sequences(summary: Summary) -> Iterator[str]:
    yield from _feature_table(
        summary["sequences"], "Feature list", {"frames": "Frames", "length": "Length of a frame"}
    )


def _feature_table(features: list[Summary], heading: str, spreads: Mapping[str, str]) -> list[str]:
    rows = [[heading, "Type", "Records", *spreads.values(), "Values"]]
    for each in features:
        values = _range(each["values"], mean=False) + (" bytes" if each["type"] == "bytes" else "")
        odd = f"{each['not_finite']:,} NaN or infinite" if each["not_finite"] else ""
        counts = [number(each["records"]), *(_range(each[key], mean=False) for key in spreads)]
        rows.append([printable(each["key"]), each["type"], *counts, ", ".join(filter(None, [values, odd]))])
    return aligned(rows) if features else []


def _classes(summary: Summary) -> Iterator[str]:
    if not summary["classes"]:
        return
    counts, heading = summary["classes"]["counts"], f"Classes in {printable(summary['classes']['key'])}"
    if len(counts) > _CLASSES_SHOWN:
        yield f"{heading}: {len(counts):,}. These are the commonest and the rarest, and --json has all."
        ranked = sorted(counts, key=lambda each: -each["count"])
        counts = ranked[:5] + ranked[-5:]
    else:
        yield f"{heading}: {len(counts):,}"
    shown = [key for key in ("label", "name", "count") if any(each[key] is not None for each in counts)]
    rows = [["" if each[key] is None else printable(str(each[key])) for key in shown] for each in counts]
    yield from aligned([[key.capitalize() for key in shown], *rows], _INDENT)


def _images(summary: Summary) -> Iterator[str]:
    if images := summary["images"]:
        yield "Images: " + ", ".join(f"{count:,} {name}" for name, count in images["formats"].items())
        yield from aligned(
            ([key.capitalize(), _range(images[key])] for key in ("height", "width") if images[key]), _INDENT
        )


def _boxes(summary: Summary) -> Iterator[str]:
    if boxes := summary["boxes"]:
        yield f"Boxes: {boxes['count']:,}"
        rows = [
            ["In a record that has some", _range(boxes["per_record"])],
            ["Records with none", number(boxes["records_without"])],
            ["Height, where the image's is 1", _range(boxes["height"])],
            ["Width, likewise", _range(boxes["width"])],
            ["Empty or inverted", number(boxes["empty"])],
            ["Reaching outside the image", number(boxes["outside"])],
        ]
        yield from aligned(rows, _INDENT)


def _masks(summary: Summary) -> Iterator[str]:
    if not (masks := summary["masks"]):
        return
    yield f"Masks in {printable(masks['key'])}: {masks['count']:,}"
    total = sum(each["pixels"] for each in masks["classes"])
    rows = [
        [
            str(each["label"]),
            number(each["pixels"]),
            f"{each['pixels'] / total:.2%}",
            number(each["masks"]),
            "(ignored)" if each["ignored"] else printable(each["name"] or ""),
        ]
        for each in masks["classes"]
        if each["pixels"]
    ]
    if rows:
        yield from aligned([["Label", "Pixels", "Share", "In masks", "Name"], *rows], _INDENT)
    if absent := [each["name"] for each in masks["classes"] if not each["pixels"]]:
        yield f"{_INDENT}Classes with no pixel: {printable(', '.join(absent))}"
    if masks["all_ignored"]:
        yield f"{_INDENT}Masks with only ignored pixels: {masks['all_ignored']:,}"


def _equals(summary: Summary) -> Iterator[str]:
    for key, heading in (("duplicates", "Duplicates"), ("shared", "Shared with --against")):
        if matches := summary[key]:
            yield f"{heading}: {matches['count']:,}" + (
                ", such as" if matches["count"] > _MATCHES_SHOWN else ""
            )
            for each in matches["first"][:_MATCHES_SHOWN]:
                yield f"{_INDENT}{_location(each)} is the same as {_location(each['same_as'])}"


def _location(location: Mapping[str, Any]) -> str:
    return printable(location["file"]) + (
        f", record {location['record']}" if location["record"] is not None else ""
    )
