"""A file's name as other systems and people spell it."""

import collections
import contextlib
import functools
import os
import re
import unicodedata
import urllib.parse
from collections.abc import Callable, Iterable, Iterator

from official_inputs.errors import StorageError
from official_inputs.files.access import entries_of, is_file, is_folder
from official_inputs.files.retrying import leads_nowhere

IMAGE_SUFFIX = r"\.(?:jpe?g?|jfif|mpo|png|gif|webp|bmp|tiff?|p[bgpn]m|jp2|j2k|avif|heic)"
_IS_IMAGE = re.compile(IMAGE_SUFFIX + "$", re.IGNORECASE)
_IS_ANNOTATION = re.compile(r"\.(xml|json|txt|csv)$", re.IGNORECASE)


def looks_like_image(name: str) -> bool:
    return _IS_IMAGE.search(name) is not None


def _same_letters(name: str) -> str:
    """A name in a form that ignores how accents are encoded (macOS differs) and no-break spaces."""
    return unicodedata.normalize("NFKC", name)


def loose(name: str) -> str:
    """The same, ignoring letter case, a URL's escapes, and the short form of an extension."""
    return re.sub(r"(?<=\.jp)e(?=g$)|(?<=\.tif)f$", "", _same_letters(urllib.parse.unquote(name)).casefold())


def keys_of(name: str) -> set[str]:
    """The loose names that may stand for the file `name`: with and without its extension."""
    return set() if _IS_ANNOTATION.search(name) else {loose(name), loose(os.path.splitext(name)[0])}


def nearest(written: str, paths: Iterable[str]) -> list[str]:
    """Those of `paths` whose names are spelled most like `written`."""

    def distance(real: str) -> tuple[bool, bool, bool]:
        lacks_suffix, stem = loose(written) != loose(real), os.path.splitext(real)[0]
        is_respelled = _same_letters(written) != _same_letters(stem if lacks_suffix else real)
        return lacks_suffix and not looks_like_image(real), is_respelled, lacks_suffix

    distances = {path: distance(os.path.basename(path)) for path in paths}
    least = min(distances.values(), default=None)
    return [path for path in distances if distances[path] == least]


class Spellings:
    """Finds paths by other spellings. It lists each folder once."""

    def __init__(self) -> None:
        self._listing = functools.cache(_listing)

    def of(self, path: str, is_wanted: Callable[[str], bool] = is_file) -> list[str]:
        folder, name = os.path.split(path)
        if is_wanted(path) or not name:
            return [path] * is_wanted(path)
        near = (
            os.path.normpath(os.path.join(each, real))
            for each in self.of(folder or ".", is_folder)
            for real in self._listing(each).get(loose(name), ())
        )
        return nearest(name, filter(is_wanted, near))


@contextlib.contextmanager
def unless_forbidden() -> Iterator[None]:
    """Ends a search at a folder that is missing or not ours, such as `lost+found`. Other failures raise."""
    try:
        yield
    except StorageError as error:
        if not isinstance(error.__cause__, PermissionError) and not leads_nowhere(error.__cause__):
            raise


def _listing(folder: str) -> dict[str, list[str]]:
    found = collections.defaultdict(list)
    with unless_forbidden():
        for name in sorted(entries_of(folder)):
            for key in keys_of(name):
                found[key].append(name)
    return found
