"""The public predictions of a topic snapshot.

They are one layer over the inference, which knows nothing of curation. That runs on the topics as
they were learnt, and its shares are then summed over joined topics and dropped for hidden ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from streamspec.core.batches import write_column
from streamspec.core.snapshot import Snapshot, round_shares
from streamspec.topics import records
from streamspec.topics.answers import TopicAnswer
from streamspec.topics.curation.choices import Curation
from streamspec.topics.curation.view import pooling_matrix
from streamspec.topics.predictor import Assessment
from streamspec.types import Floats, Token


@dataclass(frozen=True, eq=False, repr=False)
class PredictingSnapshot(Snapshot):
    """The part of a `TopicSnapshot` that answers questions about documents."""

    curation: Curation = field(default_factory=Curation, kw_only=True)
    uncurated: Self | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.uncurated and self.uncurated.n_seen != self.n_seen:  # as after `replace`
            object.__setattr__(self, "uncurated", replace(self.uncurated, n_seen=self.n_seen))

    def transform_one(self, x: Any) -> dict[str, float]:
        """Find each topic's share of a document.

        Parameters
        ----------
        x : dict, list or str
            A document, as the estimator's `learn_one` takes it.

        Returns
        -------
        dict
            Such as `{"topic_7": 0.91, ...}`, and empty if the model is not ready.

        Raises
        ------
        BadRecord
            If `x` is not a document.
        """
        mix = self._raw._transform_one(x)
        if self._raw is not self:
            mix = self._pool(np.array([mix]))[0].tolist()
        return dict(zip(self._column_names, mix, strict=True))

    def predict_one(self, x: Any) -> int | None:
        """Find a document's main topic.

        Parameters
        ----------
        x : dict, list or str
            A document, as the estimator's `learn_one` takes it.

        Returns
        -------
        int or None
            The topic's id, or None if it is hidden, no word is known, or the model is not ready.

        Raises
        ------
        BadRecord
            If `x` is not a document.
        """
        return self._list_topics(self._raw._assess_one(x))[0]

    def score_one(self, x: Any) -> float:
        """Say how foreign a document is to the stream, as river's anomaly detectors do.

        Parameters
        ----------
        x : dict, list or str
            A document, as the estimator's `learn_one` takes it.

        Returns
        -------
        float
            Its novelty, from 0 to 1: the share of its words that its topics do not explain. It is
            1 if none of them is known, and 0 if the model is not ready.

        Raises
        ------
        BadRecord
            If `x` is not a document.

        Examples
        --------
        >>> import streamspec
        >>> model = streamspec.AnchorTopics(2)
        >>> model.learn_many([{"rocket": 2, "orbit": 1}, {"goal": 1, "team": 2}] * 50)
        >>> snapshot = model.snapshot()
        >>> snapshot.score_one({"orbit": 1}) < 0.1, snapshot.score_one({"homework": 1})
        (True, 1.0)
        """
        return float(self._raw._assess_one(x).novelty[0])

    def predict_many(self, X: Any, words: Sequence[Token] | None = None) -> Any:
        """Do `predict_one` for each document of a batch.

        Parameters
        ----------
        X : data frame, matrix, list or series
            A batch, as the estimator's `learn_many` takes it.
        words : sequence, optional
            The token of each column.

        Returns
        -------
        series or list
            An id or None for each row: a series for a frame or a series, and otherwise a list.

        Raises
        ------
        BadRecord
            If any row is not valid.

        Examples
        --------
        >>> import streamspec
        >>> model = streamspec.AnchorTopics(2)
        >>> model.learn_many([{"rocket": 2, "orbit": 1}, {"goal": 1, "team": 2}] * 50)
        >>> space, unknown = model.snapshot().predict_many([{"orbit": 1}, {"homework": 1}])
        >>> model.snapshot().top_words(1)[space], unknown
        (['rocket'], None)
        """
        return write_column(self._list_topics(self._raw._assess_many(X, words)), "topic", X)

    def transform_many(self, X: Any, words: Sequence[Token] | None = None) -> Any:
        """Do `transform_one` for each document of a batch.

        Parameters
        ----------
        X : data frame, matrix, list or series
            A batch, as the estimator's `learn_many` takes it.
        words : sequence, optional
            The token of each column. Those of a matrix are by default its column numbers.

        Returns
        -------
        data frame or ndarray of shape (documents, topics)
            A frame for a frame or a series, and otherwise an array.

        Raises
        ------
        BadRecord
            If any row is not valid.
        """
        return records.write_many(
            self._pool(self._raw._transform_many(X, words)), self._column_names, X
        )

    def answer(self, x: Any) -> TopicAnswer:
        """Return a document's main topic, shares and novelty, as JSON data."""
        return self._list_answers(self._raw._assess_one(x))[0]

    def answer_many(self, questions: Sequence[Any]) -> list[TopicAnswer]:
        """Do `answer` for each document of a batch."""
        if not isinstance(questions, records.DocumentTable):
            questions = list(questions)
            if len(questions) < 2:  # a table would cost more than it saves
                return list(map(self.answer, questions))
        return self._list_answers(self._raw._assess_many(questions, None))

    def tabulate(self, questions: Sequence[Any]) -> dict[str, list[Any]]:
        """Return each document's main topic with its label and share, and its novelty."""
        found = self._raw._assess_many(list(questions), None)
        topics, labels = self._list_topics(found), self.labels()
        shares = self._find_shares(found).max(axis=1, initial=0).round(4).tolist()
        return {
            "topic": topics,
            "topic_label": [None if topic is None else labels[topic] for topic in topics],
            "topic_share": [None if i is None else s for i, s in zip(topics, shares, strict=True)],
            "novelty": found.novelty.round(4).tolist(),
        }

    # A subclass supplies the next four methods. They are called on `_raw`, for its topics.

    def _transform_one(self, x: Any) -> list[float]:
        raise NotImplementedError

    def _transform_many(self, X: Any, words: Sequence[Token] | None) -> Floats:
        raise NotImplementedError

    def _assess_one(self, x: Any) -> Assessment:
        raise NotImplementedError

    def _assess_many(self, X: Any, words: Sequence[Token] | None) -> Assessment:
        raise NotImplementedError

    @property
    def _raw(self) -> Self:
        """The snapshot of the topics as they were learnt."""
        return self.uncurated or self

    @cached_property
    def _pooling(self) -> Floats:
        """The matrix that sums the topics of `_raw` into those of `ids`, and then hidden ones."""
        return pooling_matrix(self.curation.group(self._raw.ids).values(), len(self._raw.ids))

    def _pool(self, mixes: Floats) -> Floats:
        """Turn amounts of the topics of `_raw` into amounts of those of `ids`."""
        return mixes if self._raw is self else mixes @ self._pooling[:, : len(self.ids)]

    def _find_shares(self, found: Assessment) -> Floats:
        shares: Floats = self._pool(found.mixes) / (found.mixes.sum(axis=1, keepdims=True) + 1e-300)
        return shares

    def _list_topics(self, found: Assessment) -> list[int | None]:
        if not self.ready:
            return [None] * len(found.mixes)
        best = (found.mixes if self._raw is self else found.mixes @ self._pooling).argmax(axis=1)
        is_shown = (found.has_topic & (best < len(self.ids))).tolist()
        return [
            self.ids[i] if shown else None for i, shown in zip(best.tolist(), is_shown, strict=True)
        ]

    def _list_answers(self, found: Assessment) -> list[TopicAnswer]:
        shares = round_shares(self.ids, self._find_shares(found))
        rows = zip(self._list_topics(found), shares, found.novelty.round(4).tolist(), strict=True)
        return [
            {"topic": topic, "shares": {} if topic is None else own, "novelty": novelty}
            for topic, own, novelty in rows
        ]

    @cached_property
    def _column_names(self) -> list[str]:
        return [f"topic_{topic}" for topic in self.ids]
