"""`streamspec.evaluate`, and what it needs of a task."""

from collections.abc import Sequence
from typing import Protocol

from streamspec.core.estimator import AnyEstimator
from streamspec.core.registry import get_task, resolve
from streamspec.core.snapshot import Snapshot
from streamspec.errors import BadRecord
from streamspec.records.scanning import check_ready, iterate_batch, snapshot_of
from streamspec.topics.embedding.records import attach_for
from streamspec.types import Token


class Scorer(Protocol):
    """Scores the snapshot that it is built from, in memory that does not grow with the records."""

    def add(self, x: object, y: object) -> None:
        """Score one record, or raise `BadRecord` and count nothing."""

    def scores(self) -> dict[str, float]:
        """Return the scores by name, or raise `ValueError` if nothing could be scored."""


def scorer_for(snapshot: Snapshot) -> Scorer:
    """Start the scorer of a snapshot's task."""
    path = get_task(snapshot.family).scorer
    if path is None:
        raise ValueError(
            f"a model of {snapshot.family} cannot be evaluated: its task has no scorer"
        )
    check_ready(snapshot)
    scorer: Scorer = resolve(path)(snapshot)
    return scorer


def evaluate(
    model_or_snapshot: AnyEstimator | Snapshot,
    X: object,
    y: object = None,
    *,
    words: Sequence[Token] | None = None,
    embeddings: object = None,
) -> dict[str, float]:
    """Score a model on held-out records, beside the simplest baseline. Nothing is learnt.

    Parameters
    ----------
    model_or_snapshot : Estimator or Snapshot
        A model that is ready.
    X : data frame, matrix or iterable
        The records, as `learn_many` takes them, or any iterable of records.
    y : iterable, optional
        The outcome, rating or target of each record, for the models that predict one.
    words : sequence of tokens, optional
        The names of the columns, if `X` is a matrix of word counts.
    embeddings : array of shape (documents, dimensions), optional
        For `EmbeddingTopics`, the texts' own vectors. By default its encoder gives them.

    Returns
    -------
    dict
        The scores by name, after the number of records that were scored.

        - Topics: `documents`, `perplexity` by document completion, `unigram_perplexity`,
          `coherence` (NPMI), and the share of `unknown_words`. With embeddings they are
          `documents`, their mean `novelty`, and `coherence`.
        - Rankings: `votes`, `log_loss`, `stranger_log_loss` without the user, and the share of
          `known_users`. If there are ties: their share as `ties`, the mean `predicted_ties`, the
          `tie_log_loss` of whether a vote is one, and the `constant_tie_log_loss` of that share.
        - Ratings: `ratings`, `rmse`, `stranger_rmse` and `known_users`.
        - Experts: `rows`, `rmse`, `line_rmse` of least squares, the mean `log_density`, and the
          `coverage` of the 95% intervals. While the model follows a drift, `long_run_rmse` is the
          error without that correction.

    Raises
    ------
    BadRecord
        If a record is bad. The message gives its row.
    ValueError
        If the model is not ready or has no use for `embeddings`, or there is nothing to score.
    TypeError
        If the model is not a streamspec estimator or snapshot.

    Examples
    --------
    >>> import streamspec
    >>> model = streamspec.SpectralExperts()
    >>> model.learn_many([{"km": km} for km in range(50)], [3 + 2 * km for km in range(50)])
    >>> round(streamspec.evaluate(model, [{"km": 5}, {"km": 9}], [14, 20])["rmse"], 2)
    1.0
    """
    snapshot = snapshot_of(model_or_snapshot)
    scorer = scorer_for(snapshot)
    records = attach_for(snapshot, X, embeddings)
    for row, (x, target) in enumerate(iterate_batch(snapshot, records, words, y=y)):
        try:
            scorer.add(x, target)
        except BadRecord as error:
            raise BadRecord(f"row {row}: {error}") from None
    return scorer.scores()
