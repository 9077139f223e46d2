"""Match new topics with the old, keep their ids, and replace single topics in a decaying model.

An id's origin is the signature that its topic had when it matured: see `core.tracking`.
"""

from dataclasses import replace

import numpy as np

from streamspec.core.tracking import (
    MIN_SIMILARITY,
    ComponentTracker,
    match_components,
    match_signatures,
    trend,
)
from streamspec.sketches.counts import row_sums
from streamspec.sketches.reservoir import Reservoir
from streamspec.topics.parameters import Topics
from streamspec.types import Floats, Integers, Mask

N_TOP_WORDS, TOP_WORD_POWER = 30, 0.75
"""Even a small topic's top words come in bursts, so their similarity is raised to this power."""
MIN_ACTIVE_RATE = 0.5
"""A subject is still active while its words come at this part of their usual rates."""
EVIDENCE_RISE, EVIDENCE_FALL = 1 / 2, 1 / 8
"""How fast the tracker's evidence follows the stream's weight, relative to the rate of decay."""

MAX_TEST_ENTRIES = 200_000
REPLACEMENT_FACTOR, REPLACEMENT_STANDARD_ERRORS = 4.0, 2.0
"""A new topic must add more than the one it replaces, by so many standard errors. Unless it is
rising, it must add this many times as much."""
MIN_DOCUMENT_SHARE = 0.1
"""A topic is taken to make no difference to a document of which it has less than this share."""
MIN_RESTORATION_GAIN = 0.05


def origin_similarity(tracker: ComponentTracker, topics: Topics) -> Floats:
    """Return the similarity of each topic to each id's origin, (topics, ids).

    Under a half-life a topic's rarer words are mostly noise, so its top words alone may suffice.
    """
    if not tracker.ids:
        return np.zeros((len(topics), 0))
    signatures = topics.signatures
    by_top_words = top_word_similarity(signatures, tracker.origins) ** TOP_WORD_POWER
    similarity: Floats = np.maximum(signatures.T @ tracker.origins, by_top_words)
    return similarity


def top_word_similarity(new: Floats, old: Floats) -> Floats:
    """Return the cosine of each two signatures over the top words of either, (new, old)."""
    n = min(N_TOP_WORDS, len(new))
    tops = [each >= np.partition(each.T.copy(), -n)[:, -n].clip(1e-9) for each in (new, old)]
    rows = tops[0].any(axis=1) | tops[1].any(axis=1)
    new, old, in_new, in_old = (each[rows].astype(np.float64) for each in (new, old, *tops))

    def product(a: Floats, b: Floats) -> Floats:
        return (a * in_new).T @ b + (a * (1 - in_new)).T @ (b * in_old)

    norms = product(new**2, np.ones_like(old)) * product(np.ones_like(new), old**2)
    similarity: Floats = product(new, old) / np.sqrt(norms + 1e-300)
    return similarity


def assign_ids(
    tracker: ComponentTracker, topics: Topics, predecessors: Integers, evidence: float | None
) -> ComponentTracker:
    """Give topics their ids. `evidence` is the weight of a decaying stream, or else None."""
    similarity = origin_similarity(tracker, topics) if evidence else None
    return tracker.assign_ids(topics.signatures, predecessors, evidence, similarity)


def track_online_step(
    tracker: ComponentTracker, topics: Topics, evidence: float | None, decay: float
) -> ComponentTracker:
    """Update the ids after an online step.

    Under a half-life only a solve takes new origins, or every burst of records would hide a drift.
    The tracker's evidence follows the stream's, so that slow growth does not count as maturing.
    """
    new = assign_ids(tracker, topics, np.arange(len(topics)), evidence and tracker.evidence)
    growth = (evidence or 0) - tracker.evidence
    rate = (1 - decay) * (EVIDENCE_RISE if growth > 0 else EVIDENCE_FALL)
    return replace(new, evidence=tracker.evidence + growth * rate)


def find_drifting(
    tracker: ComponentTracker, topics: Topics, minibatch: Reservoir, totals: Floats
) -> Mask:
    """Mark the topics that are about to lose their ids, although their subjects are still active.

    They are absorbing a new subject, which a refresh should give a topic of its own.
    """
    latest = minibatch.weights @ minibatch.rows
    rates = (latest / latest.sum()) / (totals / totals.sum() + 1e-12)
    is_active = np.minimum(rates, 1) @ tracker.origins**2 > MIN_ACTIVE_RATE
    is_drifting: Mask = is_active & (np.diag(origin_similarity(tracker, topics)) < MIN_SIMILARITY)
    return is_drifting


def keep_quiet_topics(
    old: Topics, new: Topics, tracker: ComponentTracker, k: int
) -> tuple[Topics, Integers]:
    """Return the next topics of a decaying model, and each one's predecessor or -1.

    A quiet topic is too faint in the sketches to be found well, or at all. It keeps the words it
    had, and stays until the new topics need all k places. Origins count in the matching too, since
    a topic that had drifted may have come back.
    """
    if not len(old):
        return new, match_signatures(old.signatures, new.signatures)
    similarity = np.maximum(new.signatures.T @ old.signatures, origin_similarity(tracker, new))
    predecessors = match_components(similarity)
    word_topic = new.word_topic.copy()
    keeps_words = (predecessors >= 0) & new.is_quiet
    word_topic[:, keeps_words] = old.word_topic[:, predecessors[keeps_words]]
    unmatched = np.setdiff1d(np.flatnonzero(old.is_quiet), predecessors)
    kept = unmatched[np.argsort(-old.token_counts[unmatched], kind="stable")][: k - len(new)]
    topics = replace(new, word_topic=word_topic).append(old.take(kept))
    return topics, np.append(predecessors, kept)


def replace_weakest(
    old: Topics, new: Topics, tracker: ComponentTracker, sample: Reservoir, k: int
) -> tuple[Topics, Topics]:
    """Let single topics of a new solve into a model, each in place of the least useful old one.

    Real text has many sets of topics of about one quality, so a new solve differs from the last
    even if the stream has not changed. Only a topic that explains clearly more is let in. The
    candidates are tested from the most useful down, until one fails.

    The result is the topics that stay, and those that leave. The documents of the latter are still
    in the sample, and EM must not blend them into the others.
    """
    sample, kept = sample.thin(MAX_TEST_ENTRIES), _restore_drifted(old, new, tracker)
    documents = _emphasise_recent(sample)
    candidates = new.take(np.flatnonzero(match_signatures(kept.signatures, new.signatures) < 0))
    alpha = np.full(len(candidates), np.median(kept.alpha), np.float32)
    candidates = replace(candidates, alpha=alpha)

    pool, columns = kept.append(candidates), len(kept) + np.arange(len(candidates))
    shares = pool.infer_mixes(documents.rows)
    gains = _removal_losses(pool, documents, columns).sum(axis=1)
    trends = np.array([trend(shares[:, j], sample.weights) for j in columns])
    factors = np.where(trends > 1, 1, REPLACEMENT_FACTOR)
    leaving = candidates.take(np.flatnonzero(trends < 1))
    for i in np.argsort(-gains / factors):
        if trends[i] < 1:
            continue
        pool = kept.append(candidates.take(np.array([i])))
        losses = _removal_losses(pool, documents, np.arange(len(pool)))
        weakest, has_place = int(losses[:-1].sum(axis=1).argmin()), len(kept) < k
        lead = losses[-1] if has_place else losses[-1] - factors[i] * losses[weakest]
        if lead.sum() <= REPLACEMENT_STANDARD_ERRORS * np.linalg.norm(lead):
            break
        if has_place:
            kept = pool
        else:
            kept = pool.take(np.delete(np.arange(len(pool)), weakest))
            leaving = leaving.append(pool.take(np.array([weakest])))
    return kept, leaving


def _restore_drifted(old: Topics, new: Topics, tracker: ComponentTracker) -> Topics:
    """Give a topic that has absorbed a new subject its own words back, if the solve found them."""
    similarity, current = origin_similarity(tracker, new), np.diag(origin_similarity(tracker, old))
    word_topic, token_counts = old.word_topic.copy(), old.token_counts.copy()
    for i, j in enumerate(match_components(similarity)):
        if j >= 0 and similarity[i, j] > current[j] + MIN_RESTORATION_GAIN:
            word_topic[:, j], token_counts[j] = new.word_topic[:, i], new.token_counts[i]
    return replace(old, word_topic=word_topic, token_counts=token_counts)


def _emphasise_recent(sample: Reservoir) -> Reservoir:
    """Weigh the sample as if it decayed twice as fast, and no document were longer than most."""
    lengths = row_sums(sample.rows)
    weights = sample.unbiased_weights * sample.weights / np.maximum(lengths, np.median(lengths))
    return Reservoir(sample.rows, weights)


def _removal_losses(topics: Topics, documents: Reservoir, columns: Integers) -> Floats:
    """Return the log-likelihood lost without each of these topics, (columns, documents)."""
    mixes, scores = topics.infer_mixes(documents.rows), topics.score_completion(documents)
    losses = np.zeros((len(columns), len(scores)))
    for loss, column in zip(losses, columns, strict=True):
        users = np.flatnonzero(mixes[:, column] > MIN_DOCUMENT_SHARE)
        weights = documents.weights[users]
        others = topics.take(np.delete(np.arange(len(topics)), column))
        without = others.score_completion(Reservoir(documents.rows[users], weights))
        loss[users] = (scores[users] - without) * weights
    return losses
