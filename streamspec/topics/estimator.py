"""The public methods that topic models add to those of every estimator."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from river import base

from streamspec.core.clock import Time
from streamspec.core.events import MAX_FALSE_ALARM_RATE
from streamspec.core.settings import check_integer, check_rate
from streamspec.topics import phrases, records
from streamspec.topics.algorithm import StateT, TopicAlgorithm, TopicSnapshotT
from streamspec.topics.buffer import BufferCapacity
from streamspec.topics.curated_estimator import CuratedEstimator
from streamspec.types import Token

MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE = 10_000, 1_000_000_000


class TopicEstimator(CuratedEstimator[StateT, TopicSnapshotT], base.Transformer):
    """A topic model of any kind of document."""

    family = "topics"
    ordered: ClassVar[bool] = False
    """Whether a record is a list of tokens in order, and not their counts."""
    embeds: ClassVar[bool] = False
    """Whether a record is a whole text, with its embedding unless there is an encoder."""
    _size_setting = "n_topics"

    def __init__(
        self,
        algorithm: TopicAlgorithm[StateT, TopicSnapshotT],
        refresh_every: int | None,
        seed: int | None,
    ) -> None:
        algorithm.check_settings()
        check_rate("false_alarm_rate", algorithm.false_alarm_rate, MAX_FALSE_ALARM_RATE)
        if algorithm.sample_size is not None:
            check_integer("sample_size", algorithm.sample_size, MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE)
        super().__init__(algorithm, refresh_every, seed)
        self.max_vocabulary = algorithm.max_vocabulary
        self.tokenizer = algorithm.tokenizer
        self.sample_size = algorithm.sample_size
        self.false_alarm_rate = algorithm.false_alarm_rate

    def transform_one(self, x: Any, t: Time | None = None) -> dict[Any, float]:
        """Find how much of each topic a document has.

        Parameters
        ----------
        x : dict, list or str
            A document, as for `learn_one`.
        t : datetime or float, optional
            Ignored. A river pipeline may pass it on.

        Returns
        -------
        dict
            Such as `{"topic_7": 0.91, ...}`, and empty until the model is ready. The values are
            shares, except that those of `OnlineNMF` are amounts in the units of the row.

        Raises
        ------
        BadRecord
            If `x` is not a document.
        """
        return self._current().transform_one(x)

    def predict_one(self, x: Any, t: Time | None = None) -> int | None:
        """Find a document's main topic.

        Parameters
        ----------
        x : dict, list or str
            A document, as for `learn_one`.
        t : datetime or float, optional
            Ignored. A river pipeline may pass it on.

        Returns
        -------
        int or None
            The topic's id, or None if it is hidden, no word is known, or the model is not ready.

        Raises
        ------
        BadRecord
            If `x` is not a document.
        """
        return self._current().predict_one(x)

    def score_one(self, x: Any, t: Time | None = None) -> float:
        """Say how foreign a document is to the stream, as river's anomaly detectors do.

        Parameters
        ----------
        x : dict, list or str
            A document, as for `learn_one`.
        t : datetime or float, optional
            Ignored. A river pipeline may pass it on.

        Returns
        -------
        float
            Its novelty, from 0 to 1: the share of its words that its topics do not explain. It is
            1 if none of them is known, and 0 until the model is ready.

        Raises
        ------
        BadRecord
            If `x` is not a document.
        """
        return self._current().score_one(x)

    def predict_many(self, X: Any, words: Sequence[Token] | None = None) -> Any:
        """Do `predict_one` for each document of a batch.

        Parameters
        ----------
        X : data frame, matrix, list or series
            As for `learn_many`.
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
        """
        return self._current().predict_many(X, words)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {cls._size_setting: 3}


class BagOfWordsEstimator(TopicEstimator[StateT, TopicSnapshotT]):
    """A topic model of documents in which the order of the tokens does not matter."""

    def __init__(
        self,
        algorithm: TopicAlgorithm[StateT, TopicSnapshotT],
        refresh_every: int | None,
        seed: int | None,
    ) -> None:
        super().__init__(algorithm, refresh_every, seed)
        self.filter_words = algorithm.filter_words
        self._capacity = BufferCapacity.for_topics(algorithm.k, int(algorithm.max_vocabulary))

    def learn_one(self, x: Any, t: Time | None = None) -> None:
        """Learn from one document.

        Parameters
        ----------
        x : dict, list or str
            `{token: count}`, a list of tokens, or a text if the model has a tokenizer.
        t : datetime or float, optional
            The document's time, which a `half_life` in time needs. A number is in seconds.

        Raises
        ------
        BadRecord
            If the document or the time is not valid. The model is then unchanged.
        """
        timestamp, buffer = self._timestamp(t), self._learner.buffer
        excerpt = ""
        if self.tokenizer:
            text = x.text if type(x) is records.CountedText else x
            if isinstance(text, str) and phrases.is_sampled(self.n_seen):
                excerpt = phrases.take_excerpt(text, self.tokenizer)
        buffer.append(*self._read_one(x), excerpt)
        self._learner.count(timestamp, buffer.is_full(self._capacity))

    def learn_many(self, X: Any, t: Any = None, words: Sequence[Token] | None = None) -> None:
        """Learn from a batch, with the same result as `learn_one` on each of its documents.

        Parameters
        ----------
        X : data frame, matrix, list or series
            Counts with a row for each document, or documents as for `learn_one`.
        t : datetime, float or sequence of them, optional
            One time for the whole batch, or one for each document.
        words : sequence, optional
            The token of each column. Those of a matrix are by default its column numbers.

        Raises
        ------
        BadRecord
            If any row is not valid. None is then learnt.
        """
        table = self._read_many(X, words)
        if self.tokenizer:
            excerpts = phrases.take_excerpts(table.texts, self.n_seen, self.tokenizer)
            table = table._replace(excerpts=excerpts)
        self._learner.extend(
            table,
            self._timestamps(t, table.counts.shape[0]),
            lambda start: self._learner.buffer.count_rows_to_fill(table, start, self._capacity),
        )

    def transform_many(self, X: Any, words: Sequence[Token] | None = None) -> Any:
        """Do `transform_one` for each document of a batch.

        Parameters
        ----------
        X : data frame, matrix, list or series
            As for `learn_many`.
        words : sequence, optional
            The token of each column.

        Returns
        -------
        data frame or ndarray of shape (documents, topics)
            A frame for a frame or a series, and otherwise an array in the order of the ids.

        Raises
        ------
        BadRecord
            If any row is not valid.
        """
        return self._current().transform_many(X, words)

    def _read_one(self, x: Any) -> records.Document:
        return records.read_one(x, self.tokenizer)

    def _read_many(self, X: Any, words: Sequence[Token] | None) -> records.DocumentTable:
        return records.read_many(X, words, self.tokenizer)
