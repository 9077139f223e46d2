"""Add the evidence of the documents that the sample has dropped to topics that were fitted on it.

Two things have seen those documents: the second moment, and the current topics, which took a step
of online EM on each. So no further state is needed.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from streamspec.sketches.counts import column_sums
from streamspec.solvers import em
from streamspec.solvers.inference import Documents, TopicPrior, expect
from streamspec.solvers.sparse import DeviceCsr
from streamspec.topics.document_sketch import DocumentSketch
from streamspec.topics.factors import held_documents
from streamspec.topics.parameters import INITIAL_ALPHA, Topics
from streamspec.types import Floats, float32

CONTEXT_POWER = 3.0
"""A word's split among the topics moves so many times as far as the mean of its contexts does."""
MIN_CONTEXT, MAX_CONTEXT_RATIO = 0.005, 5.0
CARRIED_WEIGHTS = (0.1, 0.3, 1.0)
"""What a token of a source may be worth, beside one in the sample."""
CARRY_STEPS = (5, 1, 1)
"""The fixed-point steps of each E-step for the first weight. Each further weight adds one."""
MAX_SCORED_ENTRIES = 50_000
MIN_CARRIED_SPLIT = 0.01
"""Smaller shares of a word are left out, so that the cost does not grow with the topics."""


def add_unsampled(fitted: Topics, sources: Iterable[Topics], corpus: DocumentSketch[Any]) -> Topics:
    """Correct `fitted` by the moments, and add as much of each source as helps the validation set.

    The sources are topics of the whole stream. The spectral ones help if the sample is tiny, and
    the current ones unless the stream has moved on to subjects for which there were no topics.
    """
    validation = corpus.validation.thin(MAX_SCORED_ENTRIES)

    def score(topics: Topics) -> float:
        return float(validation.unbiased_weights @ topics.score_completion(validation))

    best = correct_by_moments(fitted, corpus)
    best_score = score(best)
    for source in filter(len, sources):
        for candidate in carry_counts(best, source, corpus, CARRIED_WEIGHTS):
            if (candidate_score := score(candidate)) <= best_score:
                break
            best, best_score = candidate, candidate_score
    return best


def correct_by_moments(fitted: Topics, corpus: DocumentSketch[Any]) -> Topics:
    """Remove sampling error by a ratio estimator, with each word's contexts as control variates.

    If the words beside a word belong to a topic more often in the stream than in the sample, then
    the sample has also given that topic too little of the word itself.
    """
    xp, splits = array_namespace(fitted.word_topic), fitted.splits
    contexts = corpus.pairs.mean_contexts(splits, *held_documents(corpus))
    in_stream, in_sample = (xp.maximum(part, 0.0) + MIN_CONTEXT for part in contexts)
    ratios = xp.minimum(xp.maximum(in_stream / in_sample, 1 / MAX_CONTEXT_RATIO), MAX_CONTEXT_RATIO)
    n_sampled = _count_sampled(corpus)
    powers = CONTEXT_POWER * n_sampled / (n_sampled + 2)  # a word that EM never saw has no error
    return fitted.with_splits(splits * ratios ** fitted.put(powers[:, None]), corpus.totals)


def carry_counts(
    fitted: Topics, source: Topics, corpus: DocumentSketch[Any], weights: Iterable[float]
) -> Iterator[Topics]:
    """Continue EM with each topic of `source` as one long document, beside the sample's counts.

    A topic that continues so hands its counts to its successor, and one that splits to its parts.
    There is a result for each weight of those documents.
    """
    sample, splits = corpus.sample, source.splits
    # In the units of the sample, whose documents count as one each.
    unit = sample.unbiased_weights.mean() * sample.coverage
    xp, on = array_namespace(splits), fitted.device
    uses = source.word_topic @ source.put(source.token_counts * ((1 - sample.coverage) / unit))
    counts = xp.where(splits > MIN_CARRIED_SPLIT, splits * uses[:, None], 0.0)
    documents = Documents.of(DeviceCsr.from_dense(counts.T), np.ones(len(source)), on)
    prior = TopicPrior(np.full(len(fitted), INITIAL_ALPHA)).to(on)
    sampled = fitted.splits * fitted.put(_count_sampled(corpus) + 0.5)[:, None]
    usage, carried = None, 0.0
    for weight in weights:
        for steps in CARRY_STEPS if usage is None else (1,):
            word_topic = em.smooth(sampled + weight * carried)
            usage, carried = expect(documents, word_topic, prior, steps, usage)
        yield fitted.with_splits(sampled + weight * carried, corpus.totals)


def _count_sampled(corpus: DocumentSketch[Any]) -> Floats:
    rows = corpus.sample.rows
    return float32(column_sums(np.ones(rows.shape[0]), rows))
