"""Gives an annotation format's numbered classes the ids that they have in records."""

from collections.abc import Collection, Mapping

_CLASS_IDS = range(1, 2**31)


def numbered(
    names: dict[int, str], used: Collection[int], offset: int, ids: Mapping[str, int] | None
) -> tuple[dict[int, int], dict[int, str]]:
    """The class id of each category that can have one, and the classes' names.

    The id is the one that the label map `ids` gives the name, or without a map, the number and `offset`.
    """
    distinct = _distinct(names, used, offset)
    if ids:
        found = {number: ids.get(distinct[number], ids.get(name)) for number, name in names.items()}
        class_ids = {number: class_id for number, class_id in found.items() if class_id}
        return class_ids, {number: name for name, number in reversed(list(ids.items()))}
    class_ids = {number: number + offset for number in names if number >= 0 and number + offset in _CLASS_IDS}
    return class_ids, {class_id: distinct[number] for number, class_id in class_ids.items()}


def _distinct(names: dict[int, str], used: Collection[int], offset: int) -> dict[int, str]:
    """`names`, with the id added to each repeat of a name, since a label map needs each name once.

    Roboflow's exports give an unused category the name of a class, so a `used` one keeps the plain name.
    """
    owners = {names[number]: number for number in sorted(names, key=lambda number: (number in used, -number))}
    return {
        number: name if owners[name] == number else f"{name} ({number + offset})"
        for number, name in names.items()
    }
