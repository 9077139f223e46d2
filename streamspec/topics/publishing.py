"""The public face of a model of bags of words."""

import numpy as np

from streamspec.sketches.extreme_points import ExtremePoints
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics import mixing
from streamspec.topics.corpus import Corpus
from streamspec.topics.sharing import rare_words
from streamspec.topics.snapshot import TopicSnapshot
from streamspec.topics.state import TopicState
from streamspec.types import Floats, Integers


def published(
    state: TopicState[Corpus], n_seen: int, reason: str, smooth: bool, tokenizer: Tokenizer | None
) -> TopicSnapshot:
    corpus, topics = state.corpus, state.topics.take(state.tracker.order)
    size = corpus.vocabulary.size if len(topics) else 0
    shapes = topics.smoothed() if smooth and len(topics) else topics.shapes
    anchor_rows, solid_angles = anchors_of(corpus.extremes, topics.shapes * topics.weights)
    return TopicSnapshot(
        ids=tuple(sorted(state.tracker.ids)),
        weights=topics.weights,
        n_seen=n_seen,
        reason=reason,
        words=corpus.vocabulary.words[:size],
        topic_word=_with_background(corpus, shapes)[:, :size],
        topic_correlation=mixing.correlation(corpus.pairs, topics.shapes),
        prior_parameter=state.prior_parameter,
        tokenizer=tokenizer,
        single=topics.single,
        background=corpus.background.mask[:size],
        rare=rare_words(corpus.vocabulary)[:size],
        anchor_rows=anchor_rows,
        solid_angles=solid_angles,
    )


def anchors_of(extremes: ExtremePoints, joint: Floats) -> tuple[Integers, Floats]:
    """Each topic's widest corner among the words that belong most to it; -1 where it has none."""
    rows, angles = np.full(joint.shape[1], -1), np.zeros(joint.shape[1])
    if joint.size:
        words, solid_angles = extremes.words, extremes.solid_angles
        owners = joint[words].argmax(axis=1)
        for i in np.flatnonzero(solid_angles):
            if solid_angles[i] > angles[owners[i]]:
                rows[owners[i]], angles[owners[i]] = words[i], solid_angles[i]
    return rows, angles


def _with_background(corpus: Corpus, shapes: Floats) -> Floats:
    """(topics, words), in which each ignored word has its share of the stream."""
    ignored = corpus.background.mask
    common = ignored * corpus.background.uses / (corpus.background.uses.sum() + 1e-200)
    content = shapes.T * ~ignored + np.where(ignored, 0, 1e-300)
    content *= max(1 - common.sum(), 1e-6) / (content.sum(axis=1, keepdims=True) + 1e-300)
    return np.ascontiguousarray(content + common, np.float32)
