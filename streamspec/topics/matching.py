"""Match new topics with the old ones by their words, so that a topic keeps its id."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from array_api_compat import array_namespace

from streamspec.core.tracking import (
    MIN_SIMILARITY,
    UNCHANGED_SIMILARITY,
    ComponentTracker,
    match_components,
)
from streamspec.solvers import em
from streamspec.solvers.device import take, to_host
from streamspec.topics.parameters import Topics
from streamspec.types import Array, Floats, float32

TYPICAL_WORD_SHARE = 1e-3
"""Added to each word's share of the stream, since how rarer words split is mostly noise."""
MIN_USE = 0.25
"""A word is still in use at this part of its earlier frequency."""


def compare_topics(new: Topics, old: Array) -> Floats:
    """Return the similarity of each new topic to each column of old probabilities, (new, old).

    Σ old(w) · new(w) / p(w) is in proportion to the old topic's tokens that go to the new one. The
    similarity is the root of the cosine under that inner product, so a topic matches another of
    which it has a fifth.
    """
    xp, word_topic = array_namespace(new.word_topic), new.word_topic
    old = old if old.size else word_topic[:, :0]
    old_shares = old @ new.put(np.full(old.shape[1], 1 / len(new)))
    shares = xp.maximum(word_topic @ new.put(_mature_weights(new)), old_shares)
    scales = 1 / (shares + TYPICAL_WORD_SHARE)
    norms = np.outer(to_host(scales @ word_topic**2), to_host(scales @ old**2))
    products = to_host((word_topic * scales[:, None]).T @ old)
    similarity: Floats = np.sqrt(products / np.sqrt(norms + 1e-30))
    return similarity


def continue_ids(
    tracker: ComponentTracker,
    old: Topics,
    new: Topics,
    evidence: float | None,
    unchanged: float = UNCHANGED_SIMILARITY,
    first_ids: Sequence[int] = (),
) -> ComponentTracker:
    """Give ids to the topics that follow the old. `evidence` is a decaying stream's weight.

    The first topics get `first_ids`, which are current or retired, whatever their words are.
    """
    if len(old):
        tracker = _redivide_origins(tracker, old)
    to_previous = compare_topics(new, old.word_topic)
    to_origins = compare_topics(new, tracker.origins**2)
    for row, topic in enumerate(first_ids):
        column = (tracker.ids + tracker.retired).index(topic)
        to_previous[row] = to_previous[:, column : column + 1] = 0
        to_origins[row] = to_origins[:, column] = 0
        to_origins[row, column] = 1
    to_own = to_origins[:, : len(old)]
    # When a curated topic splits, its id goes to the part that is most like what it first was.
    by_origin = np.isin(tracker.ids, tracker.pinned) & (to_own >= MIN_SIMILARITY).any(axis=0)
    predecessors = match_components(np.where(by_origin, to_own, np.maximum(to_previous, to_own)))
    shares = new.word_topic * new.put(_mature_weights(new) * len(new))
    signatures = array_namespace(shares).sqrt(shares)
    return tracker.assign_ids(
        signatures, predecessors, evidence, to_origins, to_previous, unchanged
    )


def _mature_weights(topics: Topics) -> Floats:
    """Give each topic an equal share at least, since a new one has yet to reach its weight."""
    return float32(np.maximum(topics.weights, 1 / len(topics)))


def _redivide_origins(tracker: ComponentTracker, topics: Topics) -> ComponentTracker:
    """Divide each word that is still in use among the origins as it is among the topics.

    An origin's squares are its topic's part of the word frequencies of its day. Words pass among
    topics by chance, so only a change in their frequencies may count as a shift.
    """
    xp, k = array_namespace(tracker.origins), len(topics)
    own, origins = tracker.origins[:, :k], xp.asarray(tracker.origins, copy=True)
    then, now = xp.vecdot(own, own), topics.word_topic * topics.put(topics.weights * k)
    is_in_use = xp.sum(now, axis=1, keepdims=True) > MIN_USE * then[:, None]
    origins[:, :k] = xp.where(is_in_use, xp.sqrt(em.rescale_rows(now, then)), own)
    return replace(tracker, origins=origins)


def keep_quiet_topics(old: Topics, new: Topics, k: int) -> Topics:
    """Return the next topics of a decaying model.

    A quiet topic is too faint in the sketches to be found well, or at all. It keeps the words it
    had, and stays until the new topics need all k places.
    """
    predecessors = match_components(compare_topics(new, old.word_topic))
    keeps_words = (predecessors >= 0) & new.is_quiet
    columns = np.where(keeps_words, len(new) + predecessors, np.arange(len(new)))
    word_topic = take(new.append(old).word_topic, columns, axis=1)
    unmatched = np.setdiff1d(np.flatnonzero(old.is_quiet), predecessors)
    kept = unmatched[np.argsort(-old.token_counts[unmatched], kind="stable")][: k - len(new)]
    return replace(new, word_topic=word_topic).append(old.take(kept))


def fill_places(old: Topics, new: Topics, k: int) -> Topics:
    """Add the new topics that are least like any old one, until there are k."""
    similarity = compare_topics(new, old.word_topic).max(axis=1)
    added = new.take(np.argsort(similarity, kind="stable")[: k - len(old)])
    return old.append(replace(added, alpha=np.full(len(added), np.median(old.alpha), np.float32)))
