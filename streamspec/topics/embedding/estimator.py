"""The river estimator for topics from sentence embeddings. Its method is in `algorithm`."""

import copy
import os
from typing import Any, cast

from river import base

from streamspec.core.clock import HalfLife, Time
from streamspec.core.estimator import exclusive
from streamspec.core.events import DEFAULT_FALSE_ALARM_RATE
from streamspec.core.suggestion import Size
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics import phrases, records
from streamspec.topics.algorithm import DEFAULT_VOCABULARY
from streamspec.topics.buffer import BufferCapacity
from streamspec.topics.embedding.algorithm import EmbeddingAlgorithm, EmbeddingState
from streamspec.topics.embedding.encoder import locate
from streamspec.topics.embedding.records import Encoder, attach_many, attach_one, embed, read_text
from streamspec.topics.embedding.snapshot import EmbeddingSnapshot
from streamspec.topics.estimator import TopicEstimator
from streamspec.types import Floats

CAPACITY = BufferCapacity(documents=2048)


class EmbeddingTopics(TopicEstimator[EmbeddingState, EmbeddingSnapshot]):
    """Topics from the sentence embeddings of a stream of texts, in one pass and bounded memory.

    Each text has one topic, which its vector's direction decides. The texts' words describe the
    topics. On short texts this follows meaning better than counts of words do, at the price of
    encoding them.

    Parameters
    ----------
    n_topics : int or "auto", default 20
        The most topics to find, up to 300. There are fewer while the data supports fewer. With
        "auto", each refresh takes the number that `suggest_k` gives, up to 50.
    encoder : callable, str or path, optional
        What embeds a text that comes without a vector. A callable takes a list of texts, and
        returns a vector for each; it is not saved. With the `embeddings` extra it may be the
        folder of an ONNX model, or its name on the Hugging Face Hub, such as
        "Xenova/all-MiniLM-L6-v2", which is downloaded when it is first used.
    max_vocabulary : int, default 30000
        The most words to keep. Frequent new words replace the rarest.
    filter_words : bool, default True
        Whether the topics' words leave out function words, numbers, codes and repeated passages.
    tokenizer : Tokenizer, optional
        What splits the texts into words. By default it is `Tokenizer()`.
    sample_size : int, default 2400000
        The capacity of the sample, in entries. A text takes one for each of its distinct words,
        one for every four numbers of its vector, and a few for itself.
    half_life : float or timedelta, optional
        After so many records, or so much event time, a record counts half. By default none decays.
    false_alarm_rate : float, default 5e-5
        Under a half-life, the alerts per record that a stream without change may raise. Alerts
        come from the words. With 0 there are none.
    refresh_every : int, optional
        The number of records between solves. By default it grows up to 65,536, and is at most a
        half-life.
    polish : bool, default True
        Whether EM refines each solve on the sample, and takes an online step at each flush. With
        False the centres come from the moments alone, and there are at most 57. The sample is
        still kept, to find their words and weights.
    device : {"auto", "cpu", "cuda"}, default "auto"
        Where the moments are solved.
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
    Hsu and Kakade, "Learning Mixtures of Spherical Gaussians".

    Examples
    --------
    >>> import numpy as np, streamspec
    >>> texts = ["rocket launch", "moon rocket", "late goal", "goal again"] * 50
    >>> vectors = np.random.default_rng(0).normal(0, 0.05, (200, 16))
    >>> vectors[:, :2] += [[1, 0], [1, 0], [0, 1], [0, 1]] * 50
    >>> model = streamspec.EmbeddingTopics(n_topics=5)
    >>> model.learn_many(texts, embeddings=vectors)
    >>> model.refresh().reason
    'the data supports 2 of 5 topics'
    >>> model.snapshot().top_words(1)[model.predict_one("lift-off", embedding=vectors[0])]
    ['rocket']
    """

    embeds = True

    def __init__(
        self,
        n_topics: Size = 20,
        encoder: Encoder | os.PathLike[str] = None,
        *,
        max_vocabulary: int = DEFAULT_VOCABULARY,
        filter_words: bool = True,
        tokenizer: Tokenizer | None = None,
        sample_size: int | None = None,
        half_life: HalfLife = None,
        false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE,
        refresh_every: int | None = None,
        polish: bool = True,
        device: str = "auto",
        seed: int | None = 0,
    ) -> None:
        if isinstance(encoder, str | os.PathLike):
            encoder = locate(os.fspath(encoder))
        elif not (encoder is None or callable(encoder)):
            raise TypeError("encoder must be a callable, or a model's name or folder")
        algorithm = EmbeddingAlgorithm(
            size=n_topics,
            encoder=encoder,
            max_vocabulary=max_vocabulary,
            filter_words=filter_words,
            tokenizer=tokenizer or Tokenizer(),
            sample_size=sample_size,
            half_life=half_life,
            false_alarm_rate=false_alarm_rate,
            polish=polish,
            device=device,
        )
        super().__init__(algorithm, refresh_every, seed)
        self.n_topics = n_topics
        self.encoder = encoder
        self.filter_words = filter_words

    def learn_one(self, x: Any, t: Time | None = None, embedding: Any = None) -> None:
        """Learn from one text.

        Parameters
        ----------
        x : str
            The text.
        t : datetime or float, optional
            Its time, which a `half_life` in time needs. A number is in seconds.
        embedding : sequence of float, optional
            Its vector, of up to 4,096 numbers. Only its direction counts. By default the encoder
            gives it.

        Raises
        ------
        BadRecord
            If the text, the vector or the time is not valid. The model is then unchanged.
        """
        text, timestamp = read_text(attach_one(x, embedding)), self._timestamp(t)
        (vector,), tokenizer = self._embed([text]), cast(Tokenizer, self.tokenizer)
        excerpt = phrases.take_excerpt(text, tokenizer) if phrases.is_sampled(self.n_seen) else ""
        buffer: Any = self._learner.buffer
        buffer.append(*records.read_one(text, tokenizer), excerpt)
        buffer.add_vectors(vector[None])
        self._learner.count(timestamp, buffer.is_full(CAPACITY))

    def learn_many(self, X: Any, t: Any = None, embeddings: Any = None) -> None:
        """Learn from a batch, with the same result as `learn_one` on each of its texts.

        Parameters
        ----------
        X : list, array or series
            The texts.
        t : datetime, float or sequence of them, optional
            One time for the whole batch, or one for each text.
        embeddings : array, data frame or sequence of vectors, optional
            A row for each text. By default the encoder gives them.

        Raises
        ------
        BadRecord
            If any row is not valid. None is then learnt.
        """
        texts = attach_many(X, embeddings)
        timestamps, tokenizer = self._timestamps(t, len(texts)), cast(Tokenizer, self.tokenizer)
        excerpts = phrases.take_excerpts(texts, self.n_seen, tokenizer)
        table = records.read_many(texts, None, tokenizer)._replace(excerpts=excerpts)
        self._learner.extend(
            (table, self._embed(texts)),
            timestamps,
            lambda start: self._learner.buffer.count_rows_to_fill(table, start, CAPACITY),
        )

    def transform_one(
        self, x: Any, t: Time | None = None, embedding: Any = None
    ) -> dict[Any, float]:
        """Find each topic's probability for a text. The arguments are those of `learn_one`."""
        return self._current().transform_one(x, embedding)

    def predict_one(self, x: Any, t: Time | None = None, embedding: Any = None) -> int | None:
        """Find a text's topic, or None for a blank one. The arguments are those of `learn_one`."""
        return self._current().predict_one(x, embedding)

    def score_one(self, x: Any, t: Time | None = None, embedding: Any = None) -> float:
        """Say how foreign a text is, from 0 to 1. The arguments are those of `learn_one`.

        It is the share of the vector's square that its topic's centre does not explain.
        """
        return self._current().score_one(x, embedding)

    def transform_many(self, X: Any, embeddings: Any = None) -> Any:
        """Do `transform_one` for each text. A series gives a frame, and a list an array."""
        return self._current().transform_many(X, embeddings=embeddings)

    def predict_many(self, X: Any, words: Any = None, embeddings: Any = None) -> Any:
        """Do `predict_one` for each text. A series gives a series. `words` is ignored."""
        return self._current().predict_many(X, embeddings=embeddings)

    @exclusive
    def save(self, path: str | os.PathLike[str], notes: dict[str, Any] | None = None) -> None:
        """Write the whole state, as every estimator does, but without a callable encoder.

        `load(path).clone({"encoder": encoder}, include_attributes=True)` gives it back.
        """
        saved = copy.copy(self) if callable(self.encoder) else self
        vars(saved)["encoder"] = None if callable(self.encoder) else self.encoder
        TopicEstimator.save(saved, path, notes)

    def _more_tags(self) -> set[str]:
        return {base.tags.TEXT_INPUT}

    def _embed(self, texts: list[str]) -> Floats:
        buffer: Any = self._learner.buffer
        return embed(texts, self.encoder, buffer.dimension or len(self._state.corpus.moments.mean))
