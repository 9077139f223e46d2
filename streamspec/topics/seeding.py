"""Give each of a user's seeds a topic.

A seed's keywords are anchor words that are given and not found: no other topic may have them. Its
topic starts from the sampled documents that use them, and EM then fits it along with the others.
"""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, TypeAlias

import numpy as np

from streamspec.core.tokens import MIN_SHARED_SUPPORT
from streamspec.core.tracking import match_components
from streamspec.sketches.counts import column_sums, row_sums
from streamspec.sketches.reservoir import Reservoir
from streamspec.solvers import em
from streamspec.solvers.inference import TopicPrior
from streamspec.topics.curation.choices import Seed, mark_words
from streamspec.topics.document_sketch import DocumentSketch
from streamspec.topics.matching import compare_topics
from streamspec.topics.parameters import DUPLICATE_SIMILARITY, Topics
from streamspec.topics.refine import run_em
from streamspec.types import Floats, Integers, Mask, Sparse, Token, float32

Keywords: TypeAlias = Mapping[int, Integers]
"""The rows of each seed's keywords in the vocabulary, by the id of its topic."""


def check_room(seeds: Sequence[Seed], k: int, polish: bool) -> None:
    """Raise `ValueError` unless a model with these settings can have the seeded topics."""
    if not polish:
        raise ValueError("a seeded topic starts from the sample, and so needs polish=True")
    if len(seeds) > k:
        raise ValueError(f"{len(seeds)} seeds are too many for {k} topics")


def seeded_remark(n_seeded: int) -> str:
    """Return the clause of a `reason` that counts the seeded topics."""
    return f"; {n_seeded} {'is' if n_seeded == 1 else 'are'} seeded" if n_seeded else ""


def find_keywords(seeds: Sequence[Seed], words: Sequence[Token], sample: Sparse) -> Keywords:
    """Find the keywords of each seed for which enough sampled documents have one."""
    if not seeds:
        return {}
    is_keyword = mark_words([word for seed in seeds for word in seed.words], words)
    rows, found = np.flatnonzero(is_keyword), list(compress(words, is_keyword.tolist()))
    if not len(rows) or not sample.nnz:
        return {}
    uses = sample[:, rows]
    marks = {seed.id: mark_words(seed.words, found) for seed in seeds}
    return {
        i: rows[mark]
        for i, mark in marks.items()
        if np.count_nonzero(uses @ float32(mark)) >= MIN_SHARED_SUPPORT
    }


def pin_keywords(topics: Topics, keywords: Keywords, ids: Sequence[int]) -> Topics:
    """Give all the tokens of each keyword to its own topic."""
    counts = topics.word_topic * topics.token_counts
    for topic, rows in keywords.items():
        totals, counts[rows] = counts[rows].sum(axis=1), 0
        counts[rows, ids.index(topic)] = totals
    return Topics.from_counts(counts, topics.prior)


def seed_topics(
    topics: Topics,
    ids: Sequence[int],
    is_curated: Mask,
    keywords: Keywords,
    corpus: DocumentSketch[Any],
    k: int,
    rng: np.random.Generator,
) -> Topics:
    """Return at most k topics, of which the first are the seeds', in their order.

    A seed replaces the topic that has its id, or else one that is all but the same. If there are
    still too many, the lightest of those that the user has not curated make way.
    """
    sample, totals = corpus.sample, corpus.totals
    counts = np.column_stack([_count_around(rows, sample) for rows in keywords.values()])
    prior = TopicPrior(np.full(len(keywords), np.median(topics.alpha)), topics.is_single)
    seeded = Topics.from_counts(counts, prior)
    similarity = compare_topics(seeded, topics.word_topic)
    similarity *= (similarity > DUPLICATE_SIMILARITY) & ~np.isin(list(keywords), ids)[:, None]
    is_replaced = np.isin(ids, list(keywords))
    is_replaced |= np.isin(np.arange(len(ids)), match_components(similarity))

    # Each word's tokens are the seeds' as far as their documents have them, and else the others'.
    shares = counts / (column_sums(sample.unbiased_weights, sample.rows)[:, None] + 1e-300)
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1)
    others = topics.splits * (1 - shares.sum(axis=1, keepdims=True)).clip(0)
    order = np.lexsort((-(totals @ others), ~is_curated))
    kept = np.sort(order[~is_replaced[order]][: k - len(keywords)])
    splits = em.rescale_rows(np.hstack([shares, others[:, kept]]) + 1e-9, np.ones(len(totals)))
    start = seeded.append(topics.take(kept)).with_splits(float32(splits), totals)
    first = list(keywords)
    fit = run_em(pin_keywords(start, keywords, first), sample, totals, rng)
    return pin_keywords(fit.value, keywords, first)


def _count_around(rows: Integers, sample: Reservoir) -> Floats:
    """Count the words of the documents with keywords. One with few for its length counts less."""
    density = row_sums(sample.rows[:, rows]) / np.maximum(row_sums(sample.rows), 1e-30)
    membership = np.minimum(density / np.median(density[density > 0]), 1)
    return column_sums(sample.unbiased_weights * membership, sample.rows)
