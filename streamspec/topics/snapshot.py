"""A topic model at one moment."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from itertools import compress
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from streamspec.core.snapshot import Snapshot
from streamspec.core.tokens import format_token
from streamspec.errors import BadRecord
from streamspec.sketches.reindexing import Reindexing
from streamspec.solvers.inference import Prior
from streamspec.storage.codec import stored
from streamspec.text.shapes import is_word
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics import records
from streamspec.topics.answers import TopicAnswer, TopicDescription, TopicSummary
from streamspec.topics.labels import RELEVANCE, labels_of, least_to_describe
from streamspec.topics.mixing import LEAST_CONCENTRATION
from streamspec.topics.predictor import Predictor
from streamspec.types import Floats, Integers, Mask, Token


class Anchor(NamedTuple):
    word: Token
    solid_angle: float


@stored("topic_snapshot")
@dataclass(frozen=True, eq=False, repr=False)
class TopicSnapshot(Snapshot):
    """Topics, and the means to find them in a new document."""

    family = "topics"
    ordered: ClassVar[bool] = False
    """Whether a record is a list of tokens, and not their counts."""

    words: tuple[Token, ...]
    topic_word: Floats
    """(ids, words): each row is a distribution."""
    topic_correlation: Floats
    """(ids, ids): the correlation of the topics' shares across documents."""
    prior_parameter: float | None
    """The α0, γ or θ of a `TensorTopics`."""
    tokenizer: Tokenizer | None
    single: bool
    """Whether a document has just one topic."""
    background: Mask
    """Function words and debris: equally likely in every topic, and never shown."""
    rare: Mask
    """Words seen in fewer than five distinct documents, which `save` leaves out."""
    anchor_rows: Integers
    solid_angles: Floats

    @classmethod
    def extending(cls, plain: "TopicSnapshot", **more: Any) -> Self:
        return cls(**{field.name: getattr(plain, field.name) for field in fields(plain)} | more)

    @property
    def anchors(self) -> Mapping[int, Anchor]:
        """For each topic that has one, its word with the widest corner."""
        found = zip(self.ids, self.anchor_rows.tolist(), self.solid_angles.tolist(), strict=True)
        return MappingProxyType({i: Anchor(self.words[r], a) for i, r, a in found if r >= 0})

    def top_words(self, n: int = 10, relevance: float = RELEVANCE) -> dict[int, list[Token]]:
        """The n words that best describe each topic, by id.

        Codes such as "win32" appear only in a topic that is mostly codes, and rare words last.
        """
        if n < 0:
            raise ValueError(f"n must not be negative, not {n}")
        overall = self.weights @ self.topic_word
        wordlike = np.fromiter(map(is_word, self.words), bool, len(self.words))
        least, shown = least_to_describe(self.topic_word, overall), {}
        for topic, chances in zip(self.ids, self.topic_word * ~self.background, strict=True):
            mostly_words = chances[wordlike].sum() > chances.sum() / 2
            rows = np.flatnonzero((chances > 0) & (wordlike | ~mostly_words))
            merit = chances[rows] / overall[rows] ** (1 - relevance)
            keys = np.log(merit, dtype=float) - 1e4 * self.rare[rows]
            keys -= 2e4 * (chances[rows] < least[rows])
            best = np.flatnonzero(keys >= np.sort(keys)[-n:].min(initial=np.inf))
            order = best[np.argsort(-keys[best], kind="stable")]
            shown[topic] = [self.words[row] for row in rows[order[:n]]]
        return shown

    def labels(self) -> dict[int, str]:
        labels = labels_of(self.words, self.topic_word, self.weights, self.background | self.rare)
        return dict(zip(self.ids, labels, strict=True))

    def transform_one(self, x: Any) -> dict[str, float]:
        """Each topic's share of a document; `{}` until the model is ready."""
        return dict(zip(self._names, self._mix(x), strict=True))

    def predict_one(self, x: Any) -> int | None:
        """The id of a document's main topic; None until the model is ready."""
        mix = self._mix(x)
        return self.ids[mix.index(max(mix))] if mix else None

    def transform_many(self, X: Any, words: Sequence[Token] | None = None) -> Any:
        """`transform_one` for each row: a frame for a frame, an array for a matrix."""
        table = records.read_many(X, words, self.tokenizer)
        self._check_named(table.tokens, words)
        mixes = self._predictor.many(table) if self.ready else np.zeros((table.counts.shape[0], 0))
        return records.write_many(mixes, self._names, X)

    def answer(self, x: Any) -> TopicAnswer:
        shares = self._shares(self._mix(x))
        return {"topic": next(iter(shares), None), "shares": shares}

    def describe(self, n: int = 10) -> TopicDescription:
        words, ranked = self.top_words(n), self._ranked(self.weights.tolist())
        topics = [TopicSummary(id=i, weight=weight, words=words[i]) for i, weight in ranked]
        return {"n_seen": self.n_seen, "ready": self.ready, "reason": self.reason, "topics": topics}

    def portable(self) -> dict[str, Any]:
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
        }

    def _check_named(self, tokens: list[Token], words: Sequence[Token] | None) -> None:
        numbered = tokens[:1] == [0] and words is None
        if numbered and self.ready and not any(isinstance(word, int) for word in self.words):
            raise BadRecord("this model knows no column numbers: name the columns with words=")

    def _mix(self, x: Any) -> list[float]:
        if self.ready:
            return self._predictor.one(x, self.tokenizer)
        records.read_one(x, self.tokenizer)  # a bad record is an error even now
        return []

    @cached_property
    def _names(self) -> list[str]:
        return [f"topic_{topic}" for topic in self.ids]

    @property
    def _concentration(self) -> float:
        return self.prior_parameter or 0

    @property
    def _alpha(self) -> Floats:
        return self.weights * max(self._concentration, LEAST_CONCENTRATION) + 1e-20

    @cached_property
    def _predictor(self) -> Predictor:
        telling = self.topic_word * ~self.background
        return Predictor(self.words, telling, self.weights, Prior(self._alpha, self.single))

    def shareable(self) -> Self:
        if not self.rare.any():
            return self
        kept = ~self.rare
        topic_word = self.topic_word[:, kept] + np.float32(1e-30)
        rows = np.append(Reindexing.selecting(kept).targets, -1)
        # Labels that an earlier version wrote may hold words that only copies made common.
        hidden = set(map(format_token, compress(self.words, self.rare.tolist())))

        def redact(label: str) -> str:
            return " ".join(word for word in label.split(" ") if word not in hidden)

        return replace(
            self,
            history=replace(self.history, labels=tuple(map(redact, self.history.labels))),
            events=tuple(replace(event, label=redact(event.label)) for event in self.events),
            words=tuple(word for word, keep in zip(self.words, kept, strict=True) if keep),
            topic_word=topic_word / topic_word.sum(axis=1, keepdims=True),
            background=self.background[kept],
            rare=self.rare[kept],
            anchor_rows=rows[self.anchor_rows],
        )


@stored("mixed_topic_snapshot")
@dataclass(frozen=True, eq=False, repr=False)
class MixedSnapshot(TopicSnapshot):
    """Of a model whose documents mix topics by another law than Dirichlet's."""

    concentration: float
    """The α0 of the Dirichlet law that has the prior's covariance, and stands in for it."""

    @property
    def _concentration(self) -> float:
        return self.concentration
