"""The index of a folder or list of images, which spares a later start from opening them (docs/formats.md)."""

import atexit
import contextlib
import functools
import hashlib
import io
import itertools
import json
import os
import posixpath
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import PIL
import pyarrow as pa
import tensorflow as tf

from official_inputs.errors import warn
from official_inputs.files.access import read_bytes, status_if_there, write_atomically
from official_inputs.files.finding import INDEX_SUFFIX
from official_inputs.files.image_keys import CLASS_NAME_KEY, IMAGE_KEY, LABEL_KEY
from official_inputs.files.image_set import ImageSet, ImageTable, checksum
from official_inputs.files.index_folder import IndexFolder
from official_inputs.files.pictures import Stored
from official_inputs.files.retrying import retry_io
from official_inputs.files.rights import OWNER, Rights, narrow, rights_of
from official_inputs.files.split_names import ALL
from official_inputs.files.storage import is_remote
from official_inputs.files.workers import in_threads_if_slow
from official_inputs.formats.batches import PLACE, changed
from official_inputs.formats.images import ImagePlan, ListedImage
from official_inputs.prepare import probing
from official_inputs.prepare.images import image_features
from official_inputs.prepare.serializer import in_key_order, serialized_around
from official_inputs.problems import Unusable
from official_inputs.progress import progress_bar

IMAGE_INDEX_VERSION = 1
_STAMPS_AT_ONCE = 256
_CHECKSUMS_AT_ONCE = 16


class Facts(NamedTuple):
    """What is known of one file, whatever its label."""

    stamp: str
    problem: str = ""  # Why it can't be used.
    format: str = ""
    width: int = 0
    height: int = 0
    num_bytes: int = 0
    checksum: int = 0
    dark_bits: int = 0
    original_digest: str = ""  # If there is one, the facts above are those of a copy that was encoded anew.
    original_checksum: int = 0  # Of the user's file, if there is a copy.


class Indexed(NamedTuple):
    """The sound images as `records`, the cause for each that is not, and the bits of the dark ones."""

    records: ImageSet
    unusable: list[tuple[ListedImage, str]]
    dark_bits: dict[str, int]


class _Wrappings(NamedTuple):
    heads: list[bytes]
    tails: list[bytes]
    identities: np.ndarray


def index_images(
    plan: ImagePlan, images: Sequence[ListedImage], features: pa.RecordBatch, classes: list[str]
) -> Indexed:
    """Makes records of `images` and their other `features`. Only files that are new or changed are opened."""
    paths, bits = [image.path for image in images], None if plan.options.bits == 16 else plan.options.bits
    # Each split and depth has an entry of its own, or each would push out the others.
    variant = [] if plan.options.split in (None, ALL) else [f"split={plan.options.split}"]
    if bits:
        variant.append(f"bits={bits}")
    entry, stamps = _StoredIndex(plan.source, variant, paths, IndexFolder().folder), _stamps_of(paths)
    facts = [entry.facts_of(image.path, stamp) for image, stamp in zip(images, stamps, strict=True)]
    unknown = [number for number, each in enumerate(facts) if each is None]
    values = _values_of(features)
    listed = [classes, [(*image[:3], own) for image, own in zip(images, values, strict=True)], stamps]
    listing = hashlib.sha256(json.dumps(listed).encode()).hexdigest()
    if unknown:
        try:
            for number, found in zip(unknown, _probed(entry, paths, stamps, unknown, bits), strict=True):
                facts[number] = entry.facts[images[number].path] = found
        except BaseException:  # The next start goes on from here.
            entry.store()
            raise
    pairs = [(image, each) for image, each in zip(images, facts, strict=True) if each]
    unhashed = [n for n, (_, each) in enumerate(pairs) if each.original_digest and not each.original_checksum]
    hashes = in_threads_if_slow(_checksum_of_file, [pairs[number][0].path for number in unhashed])
    for number, own in zip(unhashed, hashes, strict=True):
        image, each = pairs[number]
        pairs[number] = image, each._replace(original_checksum=own)
    sound = [(image, each) for image, each in pairs if not each.problem]
    if unknown or unhashed or (wrappings := entry.wrappings_for(listing)) is None:
        is_sound = np.array([not each.problem for _, each in pairs], bool)
        wrappings = _wrappings(sound, features.filter(is_sound), bits)
        entry.facts = {image.path: each for image, each in pairs}
        entry.store(listing, wrappings)
    entry.narrow()
    table = ImageTable(
        paths=np.array([image.path for image, _ in sound], object),
        stored_paths=np.array([entry.copy_of(each) or image.path for image, each in sound], object),
        heads=np.array(wrappings.heads, object),
        tails=np.array(wrappings.tails, object),
        num_bytes=np.array([each.num_bytes for _, each in sound], np.int64),
        checksums=np.array([each.checksum for _, each in sound], np.int64),
        identities=wrappings.identities,
        places=np.argsort(np.argsort([image.place for image, _ in sound])).astype(np.int64),
        contents=np.array([each.original_checksum or each.checksum for _, each in sound], np.int64),
    )
    unusable = [(image, each.problem) for image, each in pairs if each.problem]
    dark_bits = {image.name: each.dark_bits for image, each in sound if each.dark_bits}
    return Indexed(ImageSet(table, classes), unusable, dark_bits)


def _checksum_of_file(path: str) -> int:
    with tf.init_scope():
        return int(checksum(read_bytes(path)))


def _stamps_of(paths: list[str]) -> list[str]:
    """For each file, a string that changes with it, also if another of its size and time takes its name."""

    def stamp(path: str) -> str:
        try:
            found = os.stat(path)
        except OSError:
            found = retry_io(path, lambda: os.stat(path), retry_if_missing=True)
        return f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"

    parts = [paths[start : start + _STAMPS_AT_ONCE] for start in range(0, len(paths), _STAMPS_AT_ONCE)]
    return list(itertools.chain(*in_threads_if_slow(lambda part: list(map(stamp, part)), parts)))


def _probed(
    entry: "_StoredIndex", paths: list[str], stamps: list[str], numbers: list[int], bits: int | None
) -> Iterator[Facts]:
    """Decodes the images with these `numbers` as the converter does, and keeps those that it encodes anew."""
    files = (probing.ImageFile(paths[number]) for number in numbers)
    results = probing.probe_images(files, probing.Treatment(bits=bits), len(numbers))
    pairs = zip(results, numbers, strict=True)
    with progress_bar("Indexing images", total=len(numbers), unit="image") as bar:
        while some := list(itertools.islice(pairs, _CHECKSUMS_AT_ONCE)):
            contents = [b"" if isinstance(info, Unusable) else info.stored.encoded for info, _ in some]
            with tf.init_scope():
                checksums = checksum(contents).numpy().tolist()
            for (info, number), own in zip(some, checksums, strict=True):
                if isinstance(info, Unusable):
                    yield Facts(stamps[number], info.args[0])
                    continue
                encoded, kind, size = info.stored
                facts = Facts(
                    stamps[number], "", kind, *size, len(encoded), own, info.dark_bits, info.original_digest
                )
                if info.original_digest:
                    entry.keep_copy(facts, encoded)
                yield facts
            bar.update(len(some))


def _values_of(features: pa.RecordBatch) -> list[list[tuple[str, Any]]]:
    """Each image's keys and values, but for its classes."""
    has_classes = CLASS_NAME_KEY in features.schema.names
    others = changed(features, [PLACE, CLASS_NAME_KEY, *([LABEL_KEY] if has_classes else [])], {})
    columns = [[(name, x) for x in others[name].to_pylist()] for name in others.schema.names]
    rows = zip(*columns, strict=True) if columns else [()] * len(features)
    return [[pair for pair in row if pair[1] is not None] for row in rows]


def _wrappings(
    images: list[tuple[ListedImage, Facts]], features: pa.RecordBatch, bits: int | None
) -> _Wrappings:
    if not images:
        return _Wrappings([], [], np.zeros(0, "<i8"))
    names = pa.array([os.fsencode(image.name) for image, _ in images], pa.binary())
    stored = [Stored(b"", facts.format, (facts.width, facts.height)) for _, facts in images]
    batch = in_key_order(changed(features, [], image_features(names, stored)))
    heads, tails = serialized_around(batch, IMAGE_KEY, np.array([facts.num_bytes for _, facts in images]))
    has_classes = CLASS_NAME_KEY in features.schema.names
    labels = features[LABEL_KEY].to_pylist() if has_classes else [[]] * len(images)
    identities = bytearray()
    for (image, facts), numbers, values in zip(images, labels, _values_of(features), strict=True):
        # Not the record's own bytes, which for a copy depend on this machine's Pillow.
        identity = [
            facts.original_digest or facts.checksum,
            image.name,
            numbers,
            values,
            *filter(None, [bits]),
        ]
        identities += hashlib.blake2b(json.dumps(identity).encode(), digest_size=8).digest()
    return _Wrappings(heads.to_pylist(), tails.to_pylist(), np.frombuffer(identities, "<i8"))


class _StoredIndex:
    """What the index folder holds for one folder or list: an archive, and the copies."""

    def __init__(self, path: str, variant: list[str], images: list[str], folder: str) -> None:
        self._source, self._images, self._folder = path, images, folder
        self._failed = self._is_stored = False
        # With the version in the name, releases that share a folder leave each other's entries alone.
        name = " ".join([str(IMAGE_INDEX_VERSION), *variant, path])
        key = hashlib.sha256(os.fsencode(name)).hexdigest()[:32]
        self._path = posixpath.join(folder, f"{key}.images{INDEX_SUFFIX}")
        self._copies: dict[str, str] = {}  # From names to paths, for those that are known to be there.
        self._arrays: dict[str, np.ndarray] = {}
        self.facts: dict[str, Facts] = {}
        # It may be missing, and `zipfile` raises a dozen kinds for a damaged archive.
        with contextlib.suppress(Exception):
            arrays = dict(np.load(io.BytesIO(read_bytes(self._path))))
            files = json.loads(arrays.pop("files").tobytes())
            originals = arrays["originals"].tolist() if "originals" in arrays else [0] * len(files)
            pairs = zip(files.items(), originals, strict=True)
            self.facts = {path: Facts._make([*each, original]) for (path, each), original in pairs}
            # Another Pillow may read more. Releases that didn't name theirs took failures for damage.
            if arrays.get("pillow") != PIL.__version__:
                self.facts = {path: each for path, each in self.facts.items() if not each.problem}
            if "pillow" not in arrays:  # Storing it anew also narrows its rights.
                arrays["listing"] = np.array("")
                # Its release cleared the wrong pixels in the copy of a transparent 16-bit PNG.
                self.facts = {
                    path: each
                    for path, each in self.facts.items()
                    if not (each.original_digest and path.lower().endswith(".png"))
                }
            self._arrays = arrays

    @functools.cached_property
    def _rights(self) -> Rights:
        return rights_of([self._source, *self._images])

    def narrow(self) -> None:
        """Takes from the archive and the copies whatever rights the originals lack."""
        # A file's mode is in its stamp, so unless something was stored, only a folder's can have changed.
        one_of_each_folder = {path.rpartition(os.sep)[0]: path for path in self._images}.values()
        rights = self._rights if self._is_stored else rights_of([self._source, *one_of_each_folder])
        for path in (self._path, *self._copies.values()):
            narrow(path, rights)

    def facts_of(self, path: str, stamp: str) -> Facts | None:
        """None if the file is new, has changed, or has lost its copy."""
        facts = self.facts.get(path)
        if facts is None or facts.stamp != stamp:
            return None
        return None if facts.original_digest and not self.copy_of(facts) else facts

    def _places_for(self, facts: Facts) -> tuple[str, str]:
        name = f"{facts.checksum:016x}-{facts.num_bytes}.{facts.format}"
        return name, posixpath.join(self._folder, "images", name[1:3], name)

    def copy_of(self, facts: Facts) -> str | None:
        if not facts.original_digest:
            return None
        name, path = self._places_for(facts)
        is_whole = (
            name not in self._copies and (status := status_if_there(path)) and status.size == facts.num_bytes
        )
        if is_whole and (is_remote(path) or os.access(path, os.R_OK)):  # It may be another user's.
            self._copies[name] = path
        return self._copies.get(name)

    def keep_copy(self, facts: Facts, encoded: bytes) -> None:
        name, path = self._places_for(facts)
        if not self._write(path, encoded):
            write_atomically(path := os.path.join(_folder_of_this_process(), name), encoded, OWNER)
        self._copies[name] = path

    def wrappings_for(self, listing: str) -> _Wrappings | None:
        """The stored ones, if they were made from the same files, labels and features."""
        if not self._arrays or self._arrays["listing"] != listing:
            return None
        joined, ends = self._arrays["wrappings"].tobytes(), self._arrays["ends"].tolist()
        parts = [joined[start:end] for start, end in itertools.pairwise([0, *ends])]
        return _Wrappings(parts[: len(parts) // 2], parts[len(parts) // 2 :], self._arrays["identities"])

    def store(self, listing: str = "", wrappings: _Wrappings | None = None) -> None:
        heads, tails, identities = wrappings or ([], [], np.zeros(0, "<i8"))
        files = {path: each[:-1] for path, each in self.facts.items()}
        np.savez(
            stored := io.BytesIO(),
            version=IMAGE_INDEX_VERSION,
            source=self._source,
            pillow=PIL.__version__,
            files=np.frombuffer(json.dumps(files).encode(), np.uint8),
            # Apart from the other facts, so that earlier releases can share the entry.
            originals=np.array([each.original_checksum for each in self.facts.values()], np.int64),
            listing=listing,
            wrappings=np.frombuffer(b"".join(heads + tails), np.uint8),
            ends=np.cumsum(np.fromiter(map(len, heads + tails), np.int64)),
            identities=identities,
        )
        self._write(self._path, stored.getvalue())
        self._is_stored = True

    def _write(self, path: str, data: bytes) -> bool:
        try:
            if not self._failed:
                write_atomically(path, data, self._rights)
        except tf.errors.OpError as error:
            self._failed = True
            warn(
                f"The index can't be written to {self._folder} ({error.message}). The images will be decoded "
                "again in each run. To avoid that, set OFFICIAL_INPUTS_CACHE to a folder of your own."
            )
        return not self._failed


@functools.cache
def _folder_of_this_process() -> str:
    folder = tempfile.mkdtemp(prefix="official_inputs-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
