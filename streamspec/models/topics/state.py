"""A topic estimator's state, and its public face."""

from dataclasses import dataclass, field

import numpy as np

from streamspec.models.identity import Identity
from streamspec.models.tokens import MIN_SHARED_SUPPORT
from streamspec.models.topics import mixing
from streamspec.models.topics.corpus import Corpus
from streamspec.models.topics.snapshot import TopicSnapshot
from streamspec.models.topics.topics import Topics
from streamspec.storage.codec import stored
from streamspec.text.tokenizer import Tokenizer
from streamspec.types import Floats, Integers


@stored("topic_state")
@dataclass(frozen=True)
class TopicState:
    corpus: Corpus = field(default_factory=Corpus)
    topics: Topics = field(default_factory=Topics)
    identity: Identity = field(default_factory=Identity)
    prior_parameter: float | None = None

    def snapshot(
        self, n_seen: int, reason: str, smooth: bool, tokenizer: Tokenizer | None
    ) -> TopicSnapshot:
        corpus, topics = self.corpus, self.topics.taken(np.argsort(self.identity.ids).astype(int))
        size = corpus.vocabulary.size if len(topics) else 0
        shapes = topics.smoothed() if smooth and len(topics) else topics.shapes
        anchor_rows, solid_angles = _anchors(corpus, topics)
        return TopicSnapshot(
            ids=tuple(sorted(self.identity.ids)),
            weights=topics.weights,
            n_seen=n_seen,
            reason=reason,
            words=corpus.vocabulary.words[:size],
            topic_word=_with_background(corpus, shapes)[:, :size],
            topic_correlation=mixing.correlation(corpus.pairs, topics.shapes),
            prior_parameter=self.prior_parameter,
            tokenizer=tokenizer,
            single=topics.single,
            background=corpus.background.mask[:size],
            rare=corpus.vocabulary.support[:size] < MIN_SHARED_SUPPORT,
            anchor_rows=anchor_rows,
            solid_angles=solid_angles,
        )


def _with_background(corpus: Corpus, shapes: Floats) -> Floats:
    """(topics, words), in which each ignored word has its share of the stream."""
    ignored = corpus.background.mask
    common = ignored * corpus.background.uses / (corpus.background.uses.sum() + 1e-200)
    content = shapes.T * ~ignored + np.where(ignored, 0, 1e-300)
    content *= max(1 - common.sum(), 1e-6) / (content.sum(axis=1, keepdims=True) + 1e-300)
    return np.ascontiguousarray(content + common, np.float32)


def _anchors(corpus: Corpus, topics: Topics) -> tuple[Integers, Floats]:
    """Each topic's widest corner among the words that belong most to it; -1 where it has none."""
    rows, angles = np.full(len(topics), -1), np.zeros(len(topics))
    if len(topics):
        words, solid_angles = corpus.extremes.words, corpus.extremes.solid_angles
        owners = (topics.shapes[words] * topics.weights).argmax(axis=1)
        for i in np.flatnonzero(solid_angles):
            if solid_angles[i] > angles[owners[i]]:
                rows[owners[i]], angles[owners[i]] = words[i], solid_angles[i]
    return rows, angles
