"""Keeps a run's validation apart from all that it has trained on.

`held_out.json` in the run's folder says what that was (docs/formats.md), so that a later score is of the
same split, or is refused.
"""

import contextlib
import dataclasses
import functools
import json
import logging
import posixpath

from official.core.config_definitions import DataConfig, TaskConfig

from official_inputs.errors import DataError, counted
from official_inputs.files.access import read_bytes, status_if_there, write_atomically
from official_inputs.garden import reading
from official_inputs.garden.data_config import without_namesakes
from official_inputs.garden.reading import like_training
from official_inputs.sources import Source
from official_inputs.sources.overlap import overlap

_LOG = logging.getLogger(__name__)

SPLIT_FILE = "held_out.json"
_VERSION = 1


@dataclasses.dataclass
class _StoredSplit:
    """The file's content. Each field is None if it is not known.

    Attributes:
        trained, held: The digests of the training and validation records.
        place: Where the validation data lay.
        rule: That of the training data's `holdout`.
    """

    trained: list[str] | None = None
    held: list[str] | None = None
    place: list[str] | None = None
    rule: reading.Rule | None = None


class Split:
    """A task's training and validation records.

    Args:
        task: Its config.
        sources: Those of "train_data" and "validation_data" that are open already. The other is opened from
            the config, if it could have the same records. None stands for one that can't be known.
    """

    def __init__(self, task: TaskConfig, sources: dict[str, Source | None]) -> None:
        self._train, self._validation = (_data_config(task, name) for name in reading.SIDES)
        self._task, self._sources = task, sources
        self._allows_overlap = self._train.get("allow_overlap") or self._validation.get("allow_overlap")

    def check(self, model_dir: str | None, *, allow_change: bool, way_out: str) -> None:
        """Raises if validation could have a record that is or was trained on, or ids of another meaning.

        Args:
            model_dir: The folder of the checkpoint that is restored, if one is.
            allow_change: Accepts other validation records than the run's, if they were not trained on.
            way_out: The sentences that end the refusal of those.
        """
        if not self._held_source:
            return
        trained = self._sources.get("train_data")
        info = trained.info if trained else reading.info_of(self._train)
        reading.refuse_other_meaning(self._task, info, self._held_source.info)
        stored = _read(model_dir) if model_dir else None
        if stored and stored.held == self._held and "train_data" not in self._sources:
            return  # They were compared when they were stored.
        self._check_overlap()
        if not stored or self._allows_overlap or not self._differs_from(stored):
            return
        changed = f"The validation records are not those that the run in {model_dir} held out"
        if self._may_have_been_trained_on(stored):
            raise ValueError(
                f"{changed}, and it may have trained on some of them, so their scores would be too good. "
                "Undo the change to the data or to its holdout, or validate on data that lies elsewhere, or "
                "train anew in another folder. If it is meant, set task.validation_data.allow_overlap=true."
            )
        if not allow_change:
            raise ValueError(f"{changed}. To score the same ones, undo the change. {way_out}")

    def store(self, model_dir: str, *, is_resumed: bool) -> None:
        """Writes the file, once `check` has passed."""
        if not self._trained_source:
            return
        earlier = _read(model_dir) if is_resumed else None
        if earlier and self._allows_overlap:
            return  # What the run once held out is still all that it can vouch for.
        now = _StoredSplit(self._trained, rule=self._rule)
        if self._held_source and not self._allows_overlap:
            now.held, now.place = self._held, reading.place_of(self._validation)
        elif earlier and earlier.trained == now.trained:
            now.held, now.place = earlier.held, earlier.place
        text = json.dumps({"version": _VERSION, **dataclasses.asdict(now)})
        write_atomically(posixpath.join(model_dir, SPLIT_FILE), f"{text}\n")

    def _check_overlap(self) -> None:
        if not (self._trained_source and self._held_source):
            return
        if not (shared := overlap(self._trained_source, self._held_source)):
            return
        found = f"{counted(shared.count, 'validation record')} in the training data too"
        if not self._allows_overlap:
            raise ValueError(
                f"The config has {found}, such as {shared.example}, so the scores would be too good. Give "
                "train_data and validation_data different files, or the same path with the same holdout, "
                "group, stratify and exact. If it is meant, set task.validation_data.allow_overlap=true."
            )
        _LOG.info("The config has %s, so the scores don't show how the model does on new data.", found)

    def _differs_from(self, stored: _StoredSplit) -> bool:
        """Whether the run's own validation data has changed. Other data, such as a test set, is no change."""
        if set(self._held) & set(stored.trained or ()):
            return True
        if stored.held is None:
            return self._is_a_side and self._trained not in (None, stored.trained)
        is_own = self._is_a_side or reading.place_of(self._validation) == stored.place
        return is_own and self._held != stored.held

    def _may_have_been_trained_on(self, stored: _StoredSplit) -> bool:
        if set(self._held) & set(stored.trained or ()):
            return True
        if not self._is_a_side or self._trained == stored.trained:
            return False
        return not (self._rule and self._rule == stored.rule and reading.is_stable(self._rule))

    @property
    def _is_a_side(self) -> bool:
        return reading.is_other_side(self._validation, self._train)

    @functools.cached_property
    def _rule(self) -> reading.Rule | None:
        if self._train.get("holdout") and self._train.get("exact") is not None:  # It spares opening the data.
            return reading.given_rule(self._train)
        return reading.rule_of(self._train)

    @functools.cached_property
    def _trained_source(self) -> Source | None:
        return self._source("train_data")

    @functools.cached_property
    def _held_source(self) -> Source | None:
        return self._source("validation_data")

    def _source(self, name: str) -> Source | None:
        if name in self._sources:
            return self._sources[name]
        # Opening a source may mean indexing or downloading it, and this run doesn't read it.
        if not reading.may_share_records(self._train, self._validation):
            return None
        data = self._train if name == "train_data" else like_training(self._validation, self._train)
        return reading.source_of(data)

    @property
    def _trained(self) -> list[str] | None:
        return _digests(self._trained_source, self._train) or None

    @property
    def _held(self) -> list[str]:
        return _digests(self._held_source, self._validation)


def _data_config(task: TaskConfig, name: str) -> DataConfig:
    data = task.get(name)
    return without_namesakes(data) if isinstance(data, DataConfig) else DataConfig()


def _digests(source: Source | None, data: DataConfig) -> list[str]:
    return [records.digest for records in reading.used_records(source, data)] if source else []


def _read(model_dir: str) -> _StoredSplit | None:
    path = posixpath.join(model_dir, SPLIT_FILE)
    if not status_if_there(path):
        return _from_fingerprint(model_dir)
    content = read_bytes(path)
    with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
        fields = json.loads(content)
        if fields.pop("version") == _VERSION:
            return _StoredSplit(**fields)
    raise DataError(f"{path} is damaged, or from a newer release. Restore it, or upgrade, or remove it.")


def _from_fingerprint(model_dir: str) -> _StoredSplit | None:
    """Earlier releases stored no split. But while the training side is the same, so is what it leaves."""
    with contextlib.suppress(ValueError, KeyError, TypeError):  # Resuming refuses a damaged one.
        if status_if_there(path := posixpath.join(model_dir, "input_fingerprint.json")):
            first = json.loads(read_bytes(path))
            digests = [each["facts"]["records"] for each in (first, *first.get("changes", []))]
            if digests.count(digests[0]) < len(digests):
                # It went on with other records, so no side is sure to be unseen.
                return _StoredSplit(trained=[])
            return _StoredSplit(digests[0] if isinstance(digests[0], list) else digests[:1])
    return None
