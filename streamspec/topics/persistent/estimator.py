"""The public face of persistent topics."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from river import base

from streamspec.core.batches import read_each
from streamspec.core.clock import HalfLife, Time
from streamspec.core.events import DEFAULT_FALSE_ALARM_RATE
from streamspec.core.suggestion import Size
from streamspec.errors import BadSource
from streamspec.topics.buffer import BufferCapacity
from streamspec.topics.estimator import TopicEstimator
from streamspec.topics.persistent import records
from streamspec.topics.persistent.algorithm import (
    PersistentAlgorithm,
    PersistentState,
    find_vocabulary_problem,
    is_established,
)
from streamspec.topics.persistent.snapshot import PersistentSnapshot
from streamspec.types import Token


class PersistentTopics(TopicEstimator[PersistentState, PersistentSnapshot]):
    """Topics from tokens in order, such as event codes. They may outnumber the words.

    It assumes that a document draws a topic for a run of tokens, and not for each.

    Parameters
    ----------
    n_topics : int or "auto", default 20
        The most topics to find, up to 150. There are fewer while the data supports fewer. With
        "auto", each refresh takes the number that `suggest_k` gives, up to 50.
    boundaries : {"auto", "pairs", "unknown"}, default "auto"
        With "pairs", tokens 1 and 2 share a topic, as do 3 and 4, and so on. With "unknown", runs
        may start anywhere, and their lengths are learnt. "auto" tells which from the stream.
    max_vocabulary : int, default 300
        The most words to keep. It is at most 300, since the sketch grows with its square. A stream
        that starts with more is refused.
    sample_size : int, optional
        The capacity of the sample that EM refines on, in entries. A document takes one for each
        of its distinct words, and a few for itself. By default it depends on the model's size.
    half_life : float or timedelta, optional
        After so many records, or so much event time, a record counts half. By default none decays.
    false_alarm_rate : float, default 5e-5
        Under a half-life, the alerts per record that a stream without change may raise. A higher
        rate announces a burst sooner. With 0 there are no alerts.
    refresh_every : int, optional
        The number of records between solves. By default it grows up to 65,536, and is at most a
        half-life.
    polish : bool, default True
        Whether EM refines each solve on a bounded sample of the documents, and updates the topics'
        weights at each flush. In a short stream the sample also helps to count the topics.

        With False the topics come from the moments alone, and change only at a refresh. No sample
        or validation set is kept, so every solve is adopted untested, and `suggest_k` has only the
        spectrum. Documents still wait in the buffer until it is flushed, and each word keeps hashes
        of up to five documents.
    device : {"auto", "cpu", "cuda"}, default "auto"
        Where refreshes run. "auto" takes a GPU, if there is one, for a large model.
    seed : int or None, default 0
        The same seed, records and refreshes give the same model. None draws one.

    Attributes
    ----------
    n_seen : int
        The number of records that have been learnt.
    events : tuple of Event
        The latest alerts, and changes among the topics.

    References
    ----------
    Anandkumar, Hsu, Janzamin and Kakade, "When are Overcomplete Topic Models Identifiable?".

    Kileel and Pereira, "Subspace Power Method for Symmetric Tensor Decomposition".

    Examples
    --------
    >>> import random, streamspec
    >>> rng, model = random.Random(0), streamspec.PersistentTopics(n_topics=6)
    >>> for _ in range(4000):  # six topics over five words
    ...     habits = rng.sample(["ab", "bc", "cd", "de", "ea", "ac"], 2)
    ...     runs = [rng.choices(rng.choice(habits), k=2) for _ in range(20)]
    ...     model.learn_one([token for run in runs for token in run])
    >>> model.refresh().reason
    'the data supports 6 of 6 topics'
    >>> sorted(model.snapshot().top_words(2)[model.predict_one(list("cdddcc"))])
    ['c', 'd']
    """

    ordered = True
    _capacity = BufferCapacity()

    def __init__(
        self,
        n_topics: Size = 20,
        boundaries: str = "auto",
        *,
        max_vocabulary: int = records.MAX_WORDS,
        sample_size: int | None = None,
        half_life: HalfLife = None,
        false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE,
        refresh_every: int | None = None,
        polish: bool = True,
        device: str = "auto",
        seed: int | None = 0,
    ) -> None:
        algorithm = PersistentAlgorithm(
            size=n_topics,
            boundaries=boundaries,
            max_vocabulary=max_vocabulary,
            sample_size=sample_size,
            half_life=half_life,
            false_alarm_rate=false_alarm_rate,
            polish=polish,
            device=device,
        )
        super().__init__(algorithm, refresh_every, seed)
        self.n_topics = n_topics
        self.boundaries = boundaries

    def learn_one(self, x: Any, t: Time | None = None) -> None:
        """Learn from one document.

        Parameters
        ----------
        x : list or str
            Tokens in order, or a text to be split at white space.
        t : datetime or float, optional
            The document's time, which a `half_life` in time needs. A number is in seconds.

        Raises
        ------
        BadRecord
            If the document or the time is not valid. The model is then unchanged.
        BadSource
            If the stream has far more than 300 different tokens from its start.
        """
        self._learn(records.read_for_learning(x), self._timestamp(t))

    def learn_many(self, X: Any, t: Any = None) -> None:
        """Learn from a batch, with the same result as `learn_one` on each of its documents.

        Parameters
        ----------
        X : list, array or series
            Documents as for `learn_one`.
        t : datetime, float or sequence of them, optional
            One time for the whole batch, or one for each document.

        Raises
        ------
        BadRecord
            If any document is not valid. None is then learnt.
        BadSource
            If the vocabulary is too large. That may show partway, and `n_seen` then says where.
        """
        documents = read_each(records.read_for_learning, records.list_documents(X))
        for tokens, timestamp in zip(documents, self._timestamps(t, len(documents)), strict=True):
            self._learn(tokens, timestamp)

    def transform_many(self, X: Any) -> Any:
        """Do `transform_one` for each document of a batch.

        Parameters
        ----------
        X : list, array or series
            Documents as for `learn_one`.

        Returns
        -------
        data frame or ndarray of shape (documents, topics)
            A frame for a series, and otherwise an array in the order of the ids.

        Raises
        ------
        BadRecord
            If any document is not valid.
        """
        return self._current().transform_many(X)

    def _more_tags(self) -> set[str]:
        return {base.tags.TEXT_INPUT}

    def _learn(self, tokens: Sequence[Token], timestamp: float | None) -> None:
        learner = self._learner
        if not is_established(self._state, learner.n_seen):
            learner.collect()  # a refusal must not depend on how far another thread has come
            if problem := find_vocabulary_problem(self._state, learner.n_seen):
                raise BadSource(problem)
        learner.buffer.append(tokens, np.ones(len(tokens), np.float32))
        learner.count(timestamp, learner.buffer.is_full(self._capacity))
