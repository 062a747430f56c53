"""Readers around another, which give its rows with other records."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from official_inputs.files.index import FileIndex
from official_inputs.files.record_set import Records
from official_inputs.ops.datasets import no_rows
from official_inputs.order.steps import Host, Share
from official_inputs.reading.reader import Reader, ReadShare, Rows


class ReaderAround(Reader):
    """Answers as `inner` does, which has a schedule."""

    def __init__(self, inner: Reader) -> None:
        super().__init__(inner.run)
        self._inner, self.schedule = inner, inner.schedule

    def share(self, host: Host, start: tf.Tensor, stop: tf.Tensor) -> Share:
        return self._inner.share(host, start, stop)

    def record_sets(self) -> list[Records]:
        return self._inner.record_sets()

    def left_out_from(self, numbers: tf.Tensor) -> tf.Tensor | None:
        return self._inner.left_out_from(numbers)

    def indexes(self) -> list[FileIndex]:
        return self._inner.indexes()

    def spares(self) -> Rows:
        return self._inner.spares()

    @property
    def filler(self) -> Rows:
        return self._inner.filler

    def names(self, rows: Rows) -> tf.Tensor:
        return self._inner.names(rows)

    def locate(self, positions: range) -> list[tuple[str, int]]:
        return self._inner.locate(positions)

    def facts(self) -> dict[str, Any]:
        return self._inner.facts()

    def check_has_epochs(self) -> None:
        self._inner.check_has_epochs()


class ReaderUntilFull(ReaderAround):
    """Gives the rows of `inner`. But once `is_full` holds, it closes the files, and the records are empty."""

    def __init__(self, inner: Reader, is_full: Callable[[], tf.Tensor]) -> None:
        super().__init__(inner)
        self._is_full = is_full

    def open_shares(self) -> ReadShare:
        from_files = self._inner.open_shares()

        def joined(bare: Rows, from_file: Rows) -> Rows:
            # Numbers and records come from one side: after a failed read, the two are out of step.
            empty = bare._replace(records=tf.zeros_like(bare.numbers, tf.string))
            return tf.cond(from_file.size() > 0, lambda: from_file, lambda: empty)

        def read(share: Share) -> tf.data.Dataset:
            size = self.run.batch_size // share.host.replicas

            def until_full(_: tf.Tensor) -> tf.data.Dataset:
                return from_files(share).rebatch(size).take_while(lambda _: ~self._is_full())

            needed = tf.data.Dataset.range(1).filter(lambda _: ~self._is_full()).flat_map(until_full)
            none = tf.data.Dataset.from_tensors(no_rows(needed)).repeat()
            numbers = self._inner.numbers_in(share).rebatch(size)
            return tf.data.Dataset.zip(numbers, needed.concatenate(none)).map(joined)

        return read


class AnnotatingReader(ReaderAround):
    """Gives the rows of `inner` with `annotated` records. A chunk on which that fails stays as it is."""

    def __init__(self, inner: Reader, annotated: Callable[[tf.Tensor], tf.Tensor]) -> None:
        super().__init__(inner)
        self._annotated = annotated

    def open_shares(self) -> ReadShare:
        read = self._inner.open_shares()

        def tried(rows: Rows) -> tf.data.Dataset:
            once = tf.data.Dataset.from_tensors(rows)
            annotated = once.map(lambda rows: rows._replace(records=self._annotated(rows.records)))
            return annotated.ignore_errors().concatenate(once).take(1)

        return lambda share: read(share).interleave(
            tried, tf.data.AUTOTUNE, num_parallel_calls=tf.data.AUTOTUNE
        )
