"""Pass over records that are put to a model and not learnt: to predict, report or evaluate."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import repeat
from typing import Any, TypeVar

from streamspec.core.batches import isolate_failures
from streamspec.core.estimator import Estimator
from streamspec.core.snapshot import Snapshot
from streamspec.errors import BadRecord, BadSource
from streamspec.records.fields import fields_class
from streamspec.records.source import Record, Source
from streamspec.types import Token

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")

_EXHAUSTED = object()


@dataclass
class RecordScan:
    """One pass over records, in which a bad one is counted and does not stop the rest."""

    n_read: int = 0
    n_bad: int = 0
    first_problem: str = ""

    @property
    def n_good(self) -> int:
        """The number of records that could be used."""
        return self.n_read - self.n_bad

    def apply(
        self, use: Callable[[ItemT], ResultT], item: ItemT, where: str = ""
    ) -> ResultT | BadRecord:
        """Use one record and count it. Return the result, or the error if the record is bad."""
        return self._count(_attempt(use, item), where)

    def read(
        self, source: Source, use: Callable[[Record], ResultT]
    ) -> Iterator[tuple[Record, ResultT | BadRecord]]:
        """Yield each of a source's records with what `apply` makes of it.

        A source without a single usable record raises `BadSource`: an option is likely mistyped.
        """
        return self._count_all(source, _attempt_each(source, use))

    def read_batches(
        self,
        source: Source,
        read_question: Callable[[Record], Any],
        answer_many: Callable[[list[Any]], Sequence[ResultT]],
        max_records: int,
    ) -> Iterator[tuple[Record, ResultT | BadRecord]]:
        """Do as `read`, but answer the records' questions in batches."""

        def answer_all() -> Iterator[tuple[Record, Any]]:
            for batch in _gather(_attempt_each(source, read_question), max_records):
                results = [question for _, question in batch]
                good = [row for row, x in enumerate(results) if not isinstance(x, BadRecord)]
                for rows, found in use_each(answer_many, results, good):
                    answers = [found] if isinstance(found, BadRecord) else found
                    for row, answer in zip(rows, answers, strict=True):
                        results[row] = answer
                yield from zip((record for record, _ in batch), results, strict=True)

        return self._count_all(source, answer_all())

    def read_good(
        self, sources: Iterable[Source], use: Callable[[Record], ResultT]
    ) -> Iterator[ResultT]:
        """Yield the result for each usable record of these sources."""
        for source in sources:
            for _, result in self.read(source, use):
                if not isinstance(result, BadRecord):
                    yield result

    def _count(self, result: ResultT | BadRecord, where: str) -> ResultT | BadRecord:
        self.n_read += 1
        if isinstance(result, BadRecord):
            self.n_bad += 1
            self.first_problem = self.first_problem or (f"{where}: " if where else "") + str(result)
        return result

    def _count_all(
        self, source: Source, results: Iterable[tuple[Record, ResultT | BadRecord]]
    ) -> Iterator[tuple[Record, ResultT | BadRecord]]:
        n_good_before, first_problem = self.n_good, ""
        for record, result in results:
            if isinstance(result, BadRecord) and not first_problem:
                first_problem = f"{record.where}: {result}"
            yield record, self._count(result, record.where)
        if self.n_good == n_good_before:
            raise BadSource(f"no usable record in {source.name}: {first_problem or 'it is empty'}")


def use_each(
    use_many: Callable[[list[Any]], ResultT],
    questions: Sequence[Any] | Mapping[int, Any],
    rows: list[int],
) -> Iterator[tuple[list[int], ResultT | BadRecord]]:
    """Yield runs of these rows with the result for their questions, and each bad row alone."""

    def use(start: int, stop: int) -> ResultT:
        return use_many([questions[row] for row in rows[start:stop]])

    for start, stop, found in isolate_failures(use, 0, len(rows)) if rows else ():
        if isinstance(found, Exception):
            yield rows[start:stop], BadRecord(str(found).removeprefix("row 0: "))
        else:
            yield rows[start:stop], found


def _attempt(use: Callable[[ItemT], ResultT], item: ItemT) -> ResultT | BadRecord:
    try:
        return use(item)
    except BadRecord as error:
        return error


def _attempt_each(
    source: Source, use: Callable[[Record], ResultT]
) -> Iterator[tuple[Record, ResultT | BadRecord]]:
    for record in source.read({}):
        if isinstance(record, Record):
            yield record, BadRecord(record.problem) if record.problem else _attempt(use, record)


def _gather(
    pairs: Iterable[tuple[Record, ItemT]], max_records: int
) -> Iterator[list[tuple[Record, ItemT]]]:
    """Yield batches. If the source fails, what came before that is yielded first."""
    batch = []
    try:
        for pair in pairs:
            batch.append(pair)
            if len(batch) >= max_records:
                yield batch
                batch = []
    except (BadSource, OSError):
        yield batch
        raise
    yield batch


def snapshot_of(model: object) -> Snapshot:
    """Return the snapshot of an estimator, or a snapshot itself."""
    snapshot = model.snapshot() if isinstance(model, Estimator) else model
    if not isinstance(snapshot, Snapshot):
        raise TypeError(
            f"this takes a streamspec estimator or snapshot, not {type(model).__name__}; "
            "of a pipeline, pass that step"
        )
    return snapshot


def check_ready(snapshot: Snapshot) -> None:
    """Refuse a snapshot that cannot predict yet."""
    if not snapshot.ready:
        raise ValueError(f"the model has no {snapshot.family} yet: {snapshot.reason}")


def iterate_batch(
    snapshot: Snapshot, X: Any, words: Sequence[Token] | None, **columns: Any
) -> Iterator[tuple[Any, ...]]:
    """Yield each x of a batch from Python, with its value in each of `columns`.

    A column has a value for each record, or is one value that serves them all.
    """
    if isinstance(X, str | Mapping):
        raise BadRecord(f"X is a batch of records, not one {type(X).__name__}")
    if hasattr(X, "shape") or isinstance(X, Sized):
        n_records = X.shape[0] if hasattr(X, "shape") else len(X)
        for name, column in columns.items():
            if isinstance(column, Sized) and len(column) != n_records:
                raise BadRecord(f"{name} has {len(column)} values for {n_records} records")
    records = fields_class(snapshot.family).split_batch(X, words, snapshot)
    iterators = [iter(c) if isinstance(c, Iterable) else repeat(c) for c in columns.values()]
    for x in records:
        values = [next(iterator, _EXHAUSTED) for iterator in iterators]
        if any(value is _EXHAUSTED for value in values):
            raise BadRecord("there are more records than values of y or t")
        yield x, *values
    for iterator in iterators:
        if not isinstance(iterator, repeat) and next(iterator, _EXHAUSTED) is not _EXHAUSTED:
            raise BadRecord("there are more values of y or t than records")
