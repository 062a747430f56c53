"""Turns paths, patterns, folders and `name@N` into one sorted list of files."""

import collections
import functools
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from official_inputs import limits
from official_inputs.errors import DataError
from official_inputs.files.folders import WILDCARD, Folders, matches
from official_inputs.files.split_names import ALL, split_of, words_of
from official_inputs.files.storage import absolute, is_remote, needs_copy
from official_inputs.problems import Refusal, option

Files = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

INDEX_SUFFIX = ".oi-index"
_NEVER_DATA = re.compile(
    r"^(_SUCCESS|(README|LICENSE)(\.(md|rst|txt))?|Thumbs\.db|desktop\.ini)$", re.IGNORECASE
)
# What people keep beside their records. Any other file in a folder has to be a TFRecord file.
_COMPANIONS = re.compile(
    rf"\.(csv|idx|index|json|labels|log|md|model|pbtxt|py|sh|tsv|txt|vocab|xml|ya?ml)$|{_NEVER_DATA.pattern}",
    re.IGNORECASE,
)
_HASH = re.compile(r"-[0-9a-f]{8,}(?=\.|$)")  # Hugging Face gives each shard's name another.
_SHARD_SPEC = re.compile(r"(?P<stem>.+)@(?P<count>\d+)(?P<suffix>\.[^/]*)?")
SHARD_NAME = re.compile(r"(?P<stem>.*-)(?P<number>\d+)(?P<rest>-of-(?P<count>\d+)[^/]*)")


def is_companion(name: str) -> bool:
    return _COMPANIONS.search(name) is not None


def described(paths: Sequence[str]) -> str:
    return paths[0] + (f" and {len(paths) - 1:,} more" if paths[1:] else "")


def find_files(
    files: Files,
    split: str | None = None,
    *,
    any_format: bool = False,
    allow_gaps: bool = False,
    to_copy: bool = False,
) -> list[str]:
    """Finds the data files that a user has named.

    Args:
        files: Paths, patterns, folders or `name@N`.
        split: Takes only the files with this word in their names.
        any_format: Whether text files and the like count as data in a folder.
        allow_gaps: Whether shards may be missing, and several splits or exports be there.
        to_copy: Whether the files will be copied, and so may have a scheme that TensorFlow lacks.

    Returns:
        Their absolute paths, sorted.

    Raises:
        ValueError: A part of `files` names nothing.
    """
    passed_over, folders = _NEVER_DATA if any_format else _COMPANIONS, Folders()

    def expand(name: str) -> list[str]:
        if not to_copy:
            refuse_unknown_scheme(name)
        found, is_wanted = _expand(folders, name, passed_over)
        if found and split not in (None, ALL) and not (found := of_split(name, all_found := found, split)):
            words = sorted({word for path in all_found for word in words_of(_below(name, path))})
            cause = f"no file has the word {split!r} in its name"
            raise Refusal(name, cause, f"Their names have: {', '.join(words[:20])}.")
        if not allow_gaps:
            check_one_set(name, found, split, is_wanted)
        return found

    entries = [files] if isinstance(files, str | os.PathLike) else files
    is_dataset = hasattr(entries, "element_spec")
    if not isinstance(entries, Iterable) or isinstance(entries, bytes | dict) or is_dataset:
        raise ValueError(f"files={files!r} must be a path, a pattern, a folder, or a list of them.")
    paths = []
    for entry in entries:
        if not isinstance(entry, str | os.PathLike):
            raise ValueError(f"files holds {entry!r}, which is not a path, a pattern or a folder.")
        paths += _find_entry(folders, os.fspath(entry), expand)
    if not paths:
        raise ValueError(f"files={files!r} names no file. Give a path, a pattern or a folder.")
    _refuse_repeats(paths)
    return sorted(paths)


def refuse_unmatched(entries: Iterable[str]) -> None:
    """Raises as `find_files` would for a local entry that names nothing. It needs no TensorFlow."""
    folders = Folders()

    def expand(name: str) -> list[str]:
        return [name] if os.path.exists(absolute(name)) else _expand(folders, name, _NEVER_DATA)[0]

    for entry in entries:
        if not is_remote(entry):
            _find_entry(folders, entry, expand)


def refuse_unknown_scheme(path: str) -> None:
    if needs_copy(path := absolute(path)):
        raise DataError(
            f"{path} can't be read where it lies: TensorFlow lacks {path.partition('://')[0]}://. Pass "
            "local_copy=FOLDER to oi.TFRecords, oi.Tfds or the data config, which copies the files to this "
            "machine once."
        )


def _find_entry(folders: Folders, entry: str, expand: Callable[[str], list[str]]) -> list[str]:
    # A comma may be part of a name, so it separates only where the whole names nothing.
    found = expand(entry) if entry.strip() else []
    if found:
        return found
    for name in filter(None, map(str.strip, entry.split(","))):
        paths = expand(name)
        if not paths:
            raise DataError(_nothing_found(folders, name))
        found += paths
    return found


def _expand(
    folders: Folders, name: str, passed_over: re.Pattern[str]
) -> tuple[list[str], Callable[[str], bool]]:
    """The files that `name` stands for, and a test of whether it would also match a missing shard."""
    path = absolute(name)
    if is_folder := folders.is_folder(path):
        return _in_folder(folders, path, passed_over), lambda _: True
    pattern = path
    if is_folder is not None:
        found = [path]
    elif spec := _SHARD_SPEC.fullmatch(path):
        found, pattern = _shards(folders, spec["stem"], int(spec["count"]), spec["suffix"], passed_over), "*"
    else:
        found = [each for each in folders.glob(path) if not each.endswith(INDEX_SUFFIX)]
    return found, lambda missing: matches(posixpath.basename(missing), posixpath.basename(pattern))


def _shards(
    folders: Folders, stem: str, count: int, suffix: str | None, passed_over: re.Pattern[str]
) -> list[str]:
    """The files of `stem@count`. With no suffix given, any will do."""
    folder, name = posixpath.split(stem)
    ending = re.escape(suffix) if suffix else r"(?:\..*)?"
    shard = re.compile(rf"{re.escape(name)}-\d+-of-0*{count}({ending})")
    found = [
        match for n in folders.entries(folder) if (match := shard.fullmatch(n)) and not passed_over.search(n)
    ]
    paths = [posixpath.join(folder, match[0]) for match in found]
    if len(endings := sorted({match[1] for match in found})) > 1:
        raise DataError(
            f"{stem}@{count} matches shards with the endings {' and '.join(map(repr, endings))}, which "
            f"may be copies. Name one, as in {stem}@{count}{endings[-1]}."
        )
    return paths


def has_word(path: str, word: str) -> bool:
    # A word ends where the letters do, so "train" picks train2017 but not pretrained.
    pattern = rf"(?<![^\W\d_]){re.escape(word)}(?![^\W\d_])"
    return re.search(pattern, posixpath.basename(path), re.IGNORECASE) is not None


def _in_folder(folders: Folders, folder: str, passed_over: re.Pattern[str]) -> list[str]:
    paths = [
        path
        for path in folders.walk(folder, ["*"])
        if not passed_over.search(posixpath.basename(path)) and not path.endswith(INDEX_SUFFIX)
    ]
    if not paths:
        raise DataError(
            f"The folder {folder} holds no record files. To look in its subfolders, use a pattern such as "
            f"{posixpath.join(folder, '**', '*.tfrecord*')!r}. For images in a folder for each class, "
            "use oi.Images."
        )
    return paths


def _below(given: str, path: str) -> str:
    """The part of `path` that the folder or pattern `given` leaves open, or else its file's name."""
    start = posixpath.dirname(WILDCARD.split(absolute(given) + "/")[0])
    return absolute(path)[len(start) + 1 :] or posixpath.basename(path)


def of_split(given: str, paths: Sequence[str], split: str) -> list[str]:
    """Those of `given`'s files that have the word `split` in their paths, or else another word for it."""
    names = {path: _below(given, path).replace("/", " ") for path in paths}
    found = [path for path in paths if has_word(names[path], split)]
    return found or [path for path in paths if split_of(split) and split_of(names[path]) == split_of(split)]


def check_one_set(
    given: str, paths: Sequence[str], split: str | None, is_wanted: Callable[[str], bool] = bool
) -> None:
    """Raises if the files of a folder or pattern are several splits or exports, or lack a wanted shard."""
    words = [words_of(_below(given, path)) for path in paths] if split is None and paths[1:] else [[]]
    shared = set(words[0]).intersection(*words)
    splits = {
        split_of(word): word for each in words for word in each if word not in shared and split_of(word)
    }
    if len(splits) > 1:
        first = splits.get("train") or min(splits.values())
        raise Refusal(
            given,
            f"it holds several splits ({', '.join(sorted(splits.values()))}), which would be read as one",
            f"Choose one, as with {option('split', first)}, or take all with {option('split', ALL)}.",
        )
    exports: dict[tuple[str, str, int | None], re.Match[str]] = {}
    for shard in filter(None, map(SHARD_NAME.fullmatch, paths)):
        stem, ending = shard["stem"], _HASH.sub("", shard["rest"]).removeprefix(f"-of-{shard['count']}")
        first_shard = exports.setdefault((stem, ending, None), shard)
        other = exports.setdefault((stem, ending, int(shard["number"])), shard)
        if (other := first_shard if first_shard["count"] != shard["count"] else other) is not shard:
            cause = f"{other[0]} and {shard[0]} are of two exports, whose examples would come twice"
            raise Refusal("", cause, "Delete the older one, or name one with a pattern.")
    for names, count in missing_shards(paths):
        if missing := list(filter(is_wanted, names)):
            others = f", and so are {len(missing) - 1} more of its {count} shards" if missing[1:] else ""
            raise DataError(
                f"{missing[0]} is missing{others}. Copy the data again, or list the files to read one by one."
            )


def missing_shards(paths: Iterable[str]) -> Iterator[tuple[list[str], int]]:
    """For each set of names like `-00003-of-00008` among `paths`, those that it lacks, and its size."""
    sets = collections.defaultdict(list)
    for shard in filter(None, map(SHARD_NAME.fullmatch, paths)):
        limits.SHARDS.check(int(shard["count"]), shard[0], "Correct the number in its name.")
        sets[shard["stem"], _HASH.sub("", shard["rest"]), int(shard["count"])].append(shard["number"])
    for (stem, rest, count), digits in sets.items():
        present, width = set(map(int, digits)), min(map(len, digits))
        first = 1 if count in present else 0  # Some writers count from 1.
        yield [f"{stem}{n:0{width}}{rest}" for n in range(first, first + count) if n not in present], count


def _refuse_repeats(paths: list[str]) -> None:
    seen: dict[str, str] = {}
    real_folder = functools.cache(os.path.realpath)  # Files are many, and their folders few.
    for path in paths:
        folder, name = os.path.split(path)
        if is_remote(path):
            real = path
        else:
            real = os.path.realpath(path) if os.path.islink(path) else os.path.join(real_folder(folder), name)
        if real in seen:
            alias = "" if seen[real] == path else f" (also as {seen[real]})"
            raise ValueError(f"{path} is named twice{alias}, so its records would come twice. Name it once.")
        seen[real] = path


def _nothing_found(folders: Folders, name: str) -> str:
    folder = posixpath.dirname(absolute(name))
    if not WILDCARD.search(folder) and not folders.is_folder(folder):
        return f"No file matches {name!r}: the folder {folder} doesn't exist."
    names = sorted(folders.entries(folder))
    shown = ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if names[5:] else "")
    return f"No file matches {name!r}." + (f" {folder} holds: {shown}." if names else " Check the path.")
