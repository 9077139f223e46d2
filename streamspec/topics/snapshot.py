"""An immutable topic model, which describes its topics and finds them in new documents."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property, partial
from itertools import compress
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from streamspec.core.tokens import format_token
from streamspec.errors import BadRecord
from streamspec.sketches.reindexing import Reindexing
from streamspec.solvers.inference import TopicPrior
from streamspec.storage.codec import NOT_STORED, stored
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics import records
from streamspec.topics.answers import PassageSummary, TopicDescription, TopicSummary
from streamspec.topics.curation.choices import Curation
from streamspec.topics.curation.view import (
    curate_events,
    curate_history,
    pool_correlation,
    pooling_matrix,
)
from streamspec.topics.labels import RELEVANCE, Phrase, find_top_words, label_topics, remove_words
from streamspec.topics.parameters import MIN_CONCENTRATION
from streamspec.topics.passages import Passage, PassageFilter
from streamspec.topics.predicting import PredictingSnapshot
from streamspec.topics.predictor import Assessment, Bag, TopicPredictor
from streamspec.types import Floats, Integers, Mask, Token, float32


class Anchor(NamedTuple):
    """A word that few other topics use.

    Attributes
    ----------
    word : str, int or tuple
        The word.
    solid_angle : float
        The share of random directions in which its co-occurrences are the most extreme.
    """

    word: Token
    solid_angle: float


@stored("topic_snapshot")
@dataclass(frozen=True, eq=False, repr=False)
class TopicSnapshot(PredictingSnapshot):
    """A topic model as it was at one point of the stream. It is immutable, and holds no document.

    Attributes
    ----------
    ids : tuple of int
        The topics' ids, ascending. Every array over topics is in this order.
    weights : ndarray of shape (topics,)
        Each topic's share of the stream. They sum to less than 1 if a topic is hidden.
    words : tuple
        The vocabulary.
    topic_word : ndarray of shape (topics, words)
        Each row is a topic's distribution over the words.
    topic_correlation : ndarray of shape (topics, topics)
        The correlation of the topics' shares across documents.
    prior_parameter : float or None
        The α0, γ or θ of a `TensorTopics`.
    tokenizer : Tokenizer or None
        With one, a document may be a text.
    single : bool
        Whether a document has just one topic.
    background : ndarray of bool, of shape (words,)
        Function words and junk tokens, which are equally likely in every topic and never shown.
    rare : ndarray of bool, of shape (words,)
        The words seen in fewer than five distinct documents, which `save` leaves out.
    passages : tuple of Passage
        Footers, signatures and the like. They are subtracted, in this order, from a document that
        contains them. `save` leaves out their rare words too.
    phrases : tuple of (str, str)
        Pairs of words that go together in five distinct texts or more, the commonest first.
    device : str
        The estimator's setting, by which batches may run on a GPU. It is "cpu" after loading.
    curation : Curation
        The user's names, joins, hidden topics, stop words and seeds. The other attributes and every
        method follow them.
    uncurated : TopicSnapshot or None
        If there are names, joins or hidden topics, the snapshot without them.

    Examples
    --------
    >>> import streamspec
    >>> model = streamspec.AnchorTopics(2)
    >>> model.learn_many([{"rocket": 2, "orbit": 1}, {"goal": 1, "team": 2}] * 50)
    >>> snapshot = model.snapshot()
    >>> sorted(snapshot.top_words(2)[snapshot.predict_one({"orbit": 1})])
    ['orbit', 'rocket']
    """

    family = "topics"
    ordered: ClassVar[bool] = False
    """Whether a record is a list of tokens in order, and not their counts."""
    embeds: ClassVar[bool] = False
    """Whether a record is a whole text, with its embedding unless there is an encoder."""

    words: tuple[Token, ...]
    topic_word: Floats
    topic_correlation: Floats
    prior_parameter: float | None
    tokenizer: Tokenizer | None
    single: bool
    background: Mask
    rare: Mask
    anchor_rows: Integers  # (topics,): the position in `words` of each one's anchor, or -1
    solid_angles: Floats  # (topics,)
    passages: tuple[Passage, ...] = field(default=(), kw_only=True)
    phrases: tuple[Phrase, ...] = field(default=(), kw_only=True)
    device: str = field(default="cpu", kw_only=True, metadata=NOT_STORED)

    @property
    def anchors(self) -> Mapping[int, Anchor]:
        """The anchor of each topic that has one, by id."""
        found = zip(self.ids, self.anchor_rows.tolist(), self.solid_angles.tolist(), strict=True)
        anchors = {i: Anchor(self.words[row], angle) for i, row, angle in found if row >= 0}
        return MappingProxyType(anchors)

    @property
    def names(self) -> Mapping[int, str]:
        """The name that a user has given to each topic that has one, by id."""
        return MappingProxyType(
            {i: name for i, name in self.curation.names.items() if i in self.ids}
        )

    @cached_property
    def passage_filter(self) -> PassageFilter:
        """What subtracts the passages from documents."""
        return PassageFilter(self.passages)

    def top_words(self, n: int = 10, relevance: float = RELEVANCE) -> dict[int, list[Token]]:
        """List the words that best describe each topic.

        Codes such as "win32" appear only in a topic that is mostly codes, and rare words last.

        Parameters
        ----------
        n : int, default 10
            The most words for each topic.
        relevance : float, default 0.6
            With 1 words are ranked by their probability in the topic, and with 0 by its ratio to
            their probability in the stream.

        Returns
        -------
        dict
            By id, the words, the best first.

        Raises
        ------
        ValueError
            If `n` is negative.
        """
        if n < 0:
            raise ValueError(f"n must not be negative, not {n}")
        overall = self._raw.weights @ self._raw.topic_word
        top_words = find_top_words(
            self.words, self.topic_word, overall, self.background, self.rare, n, relevance
        )
        return dict(zip(self.ids, top_words, strict=True))

    def labels(self) -> dict[int, str]:
        """Label each topic by its given name, or else by a few of its words.

        Returns
        -------
        dict
            By id, a label. It has no rare word, and so is safe to share.
        """
        hidden = self.background | self.rare
        overall = float32(self._raw.weights) @ self._raw.topic_word
        labels = label_topics(self.words, self.topic_word, overall, hidden, self.phrases)
        return dict(zip(self.ids, labels, strict=True)) | dict(self.names)

    def curated(self, curation: Curation) -> Self:
        """Return the snapshot with these names, joins and hidden topics in place of its own."""
        raw = self._raw
        if curation == raw.curation:
            return raw
        groups = curation.group_shown(raw.ids)
        shown = replace(
            raw,
            curation=curation,
            uncurated=raw,
            history=curate_history(raw.history, curation),
            events=curate_events(raw.events, curation, raw.ids),
        )
        return shown if tuple(groups) == raw.ids else shown._regroup(groups)

    def describe(self, n: int = 10) -> TopicDescription:
        """Return each topic's weight and n top words, and the top n passages, as JSON data."""
        words, ranked = self.top_words(n), self._ranked(self.weights.tolist())
        labels = self.labels()
        topics = [TopicSummary(id=i, label=labels[i], weight=w, words=words[i]) for i, w in ranked]
        passages = sorted(self.passages, key=lambda each: -each.documents)[:n]
        return {
            "n_seen": self.n_seen,
            "ready": self.ready,
            "reason": self.reason,
            "topics": topics,
            "passages": list(map(_summarise, passages)),
        }

    def portable(self) -> dict[str, Any]:
        """Return the description, and all that a program without streamspec needs to predict."""
        return {
            "family": self.family,
            **self.describe(),
            "tokenizer": self.tokenizer and asdict(self.tokenizer),
            "single": self.single,
            "ids": self.ids,
            "weights": self.weights,
            "alpha": self._alpha,
            "topic_correlation": self.topic_correlation,
            "words": self.words,
            "background": np.flatnonzero(self.background),
            "topic_word": self.topic_word,
            "passages": list(map(_summarise, self.passages)),
            "phrases": self.phrases,
            **self._portable_members(),
        }

    def shareable(self) -> Self:
        """Return this snapshot without its rare words, and without the log of its curation."""
        shared = self._raw._without_rare_words()
        if any(event.kind == "curated" for event in self.events):  # they quote what was undone
            events = tuple(event for event in shared.events if event.kind != "curated")
            shared = replace(shared, events=events)
        return self if shared is self._raw else shared.curated(self.curation)

    def _regroup(self, groups: dict[int, list[int]]) -> Self:
        """Replace the topics by these groups of their positions, whose keys are the new ids."""
        pooling = pooling_matrix(groups.values(), len(self.ids))
        parts = pooling.T * (self.weights + 1e-300)
        parts /= parts.sum(axis=1, keepdims=True)
        anchored = [max(each, key=self.solid_angles.__getitem__) for each in groups.values()]
        return replace(
            self,
            ids=tuple(groups),
            reason=self.reason if groups else "every topic is hidden",
            weights=self.weights @ pooling,
            topic_word=parts.astype(self.topic_word.dtype) @ self.topic_word,
            topic_correlation=pool_correlation(self.topic_correlation, self.weights, pooling),
            anchor_rows=self.anchor_rows[anchored],
            solid_angles=self.solid_angles[anchored],
        )

    def _portable_members(self) -> dict[str, Any]:
        """Describe the learnt topics, if they are not those that are shown."""
        raw = self._raw
        if raw.ids == self.ids:
            return {}
        shown_as = [
            None if i in self.curation.hidden else self.curation.members(i)[0] for i in raw.ids
        ]
        arrays = {"weights": raw.weights, "alpha": raw._alpha, "topic_word": raw.topic_word}
        return {"uncurated": {"ids": raw.ids, "shown_as": shown_as, **arrays}}

    def _without_rare_words(self) -> Self:
        kept, passages = ~self.rare, self.passages
        if not all(each.is_public for each in passages):
            common = set(compress(self.words, kept.tolist()))
            shared = (each if each.is_public else each.restrict(common) for each in passages)
            passages = tuple(each for each in shared if len(each.words) >= each.min_words)
        if kept.all():
            return self if passages == self.passages else replace(self, passages=passages)
        topic_word = self.topic_word[:, kept] + np.float32(1e-30)
        new_rows = np.append(Reindexing.drop_and_compact(kept).targets, -1)
        # Labels from an older file may hold words that only copies of a document made common.
        hidden = set(map(format_token, compress(self.words, self.rare.tolist())))

        phrases = tuple(each for each in self.phrases if hidden.isdisjoint(each))
        redact = partial(remove_words, words=hidden)
        # An alert's label has passed the same test, on documents that are newer than the topics.
        events = (e if e.since else replace(e, label=redact(e.label)) for e in self.events)
        return replace(
            self,
            history=replace(self.history, labels=tuple(map(redact, self.history.labels))),
            events=tuple(events),
            words=tuple(compress(self.words, kept.tolist())),
            topic_word=topic_word / topic_word.sum(axis=1, keepdims=True),
            background=self.background[kept],
            rare=self.rare[kept],
            anchor_rows=new_rows[self.anchor_rows],
            passages=passages,
            phrases=phrases,
        )

    # A subclass with another kind of record or of inference overrides the next four methods.

    def _read_one(self, x: Any) -> Bag:
        return self.passage_filter.strip_one(*records.read_one(x, self.tokenizer))

    def _read_many(self, X: Any, words: Sequence[Token] | None) -> records.DocumentTable:
        return self._check_table(records.read_many(X, words, self.tokenizer), words)

    def _infer(self, document: Bag) -> list[float]:
        return self._predictor.infer_one(*document) if self.ready else []

    def _infer_many(self, table: records.DocumentTable) -> Floats:
        if not self.ready:
            return np.zeros((table.counts.shape[0], 0))
        return self._predictor.infer_many(table, self.device)

    def _transform_one(self, x: Any) -> list[float]:
        return self._infer(self._read_one(x))

    def _transform_many(self, X: Any, words: Sequence[Token] | None) -> Floats:
        return self._infer_many(self._read_many(X, words))

    def _assess_one(self, x: Any) -> Assessment:
        document = self._read_one(x)
        mix = np.array(self._infer(document))
        if not self.ready:
            return Assessment.without_topics(1)
        return Assessment(mix[None], *self._predictor.explain_one(*document, mix))

    def _assess_many(self, X: Any, words: Sequence[Token] | None) -> Assessment:
        table = self._read_many(X, words)
        if not self.ready:
            return Assessment.without_topics(table.counts.shape[0])
        mixes = self._infer_many(table)
        return Assessment(mixes, *self._predictor.explain_many(table, mixes))

    def _check_table(
        self, table: records.DocumentTable, words: Sequence[Token] | None
    ) -> records.DocumentTable:
        """Refuse columns that lack their words, and return the table without its passages."""
        are_numbered = self.ready and 0 in table.tokens[:1] and words is None
        if are_numbered and not any(isinstance(word, int) for word in self.words):
            raise BadRecord("this model knows no column numbers: name the columns with words=")
        return self.passage_filter.strip(table)

    @property
    def _concentration(self) -> float:
        return self.prior_parameter or 0

    @property
    def _alpha(self) -> Floats:
        return self.weights * max(self._concentration, MIN_CONCENTRATION) + 1e-20

    @cached_property
    def _predictor(self) -> TopicPredictor:
        content, prior = self.topic_word * ~self.background, TopicPrior(self._alpha, self.single)
        return TopicPredictor(self.words, content, self.weights, prior, self.rare)


@stored("mixed_topic_snapshot")
@dataclass(frozen=True, eq=False, repr=False)
class NonDirichletSnapshot(TopicSnapshot):
    """The snapshot of a model whose `prior_parameter` is not the α0 of a Dirichlet distribution.

    Attributes
    ----------
    concentration : float
        The α0 of the Dirichlet distribution that has the prior's covariance. Predictions use it.
    """

    concentration: float

    @property
    def _concentration(self) -> float:
        return self.concentration


def fields_of(snapshot: TopicSnapshot) -> dict[str, Any]:
    """Return a snapshot's fields by name, for the constructor of a subclass that has more."""
    return {each.name: getattr(snapshot, each.name) for each in fields(snapshot)}


def _summarise(passage: Passage) -> PassageSummary:
    return {
        "words": list(passage.words),
        "counts": list(passage.counts),
        "min_words": passage.min_words,
        "documents": passage.documents,
    }
