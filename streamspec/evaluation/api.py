"""`streamspec.evaluate`."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from streamspec.core.snapshot import Snapshot
from streamspec.errors import BadRecord
from streamspec.evaluation.documents import DocumentScores
from streamspec.evaluation.predictions import RatingScores, RowScores, VoteScores
from streamspec.records import given
from streamspec.types import Token


class Scores(Protocol):
    """Running sums, whose memory does not grow with the records."""

    def add(self, x: Any, y: Any) -> None:
        """Raises `BadRecord`, and then counts nothing."""

    def figures(self) -> dict[str, float]:
        """Raises `ValueError` if nothing could be scored."""


FAMILIES: dict[str, Callable[[Any], Scores]] = {
    "topics": DocumentScores,
    "rankings": VoteScores,
    "ratings": RatingScores,
    "experts": RowScores,
}


def scores_for(snapshot: Snapshot) -> Scores:
    if not snapshot.ready:
        raise ValueError(f"the model has no {snapshot.family} yet: {snapshot.reason}")
    return FAMILIES[snapshot.family](snapshot)


def evaluate(
    model_or_snapshot: Any, X: Any, y: Any = None, *, words: Sequence[Token] | None = None
) -> dict[str, float]:
    """Held-out scores, each beside that of the simplest model. Nothing is learnt.

    `X`, `y` and `words` are as for `learn_many`, and `X` may be any iterable of records.

    >>> import streamspec
    >>> model = streamspec.SpectralExperts()
    >>> model.learn_many([{"km": km} for km in range(50)], [3 + 2 * km for km in range(50)])
    >>> round(streamspec.evaluate(model, [{"km": 5}, {"km": 9}], [14, 20])["rmse"], 2)
    1.0
    """
    snapshot = given.snapshot_of(model_or_snapshot)
    scores, records = scores_for(snapshot), given.records_of(snapshot, X, words, y=y)
    for row, (x, target) in enumerate(given.alongside(records, y)):
        try:
            scores.add(x, target)
        except BadRecord as error:
            raise BadRecord(f"row {row}: {error}") from None
    return scores.figures()
