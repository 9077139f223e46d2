"""Let single new topics into an established model, each for the one that is least missed.

Real text has many sets of topics of about one quality, so a fresh solve differs from the last even
if the stream has not changed. Only a topic that explains clearly more than an old one is news.
"""

from dataclasses import replace

import numpy as np

from streamspec.models.identity import partners
from streamspec.models.topics.topics import Topics
from streamspec.models.trend import trend
from streamspec.sketches.counts import row_sums
from streamspec.sketches.reservoir import Reservoir
from streamspec.types import Floats, Integers

ENTRIES = 200_000
MARGIN, STANDARD_ERRORS = 4.0, 2.0
"""A newcomer must add more than the loser did, by so many standard errors; and this many times as
much unless it is on the rise."""
USED = 0.1
"""A topic is taken to make no difference to a document of which it has less than this share."""
PATIENCE = 3
"""The search ends once so many newcomers have failed."""


def grafted(old: Topics, fresh: Topics, sample: Reservoir, places: int) -> Topics:
    """The old topics, with those of a fresh solve that have earned a place."""
    sample, kept, failures = sample.thinned(ENTRIES), old, 0
    trial = _trial(sample)
    newcomers = fresh.taken(np.flatnonzero(partners(old.signatures, fresh.signatures) < 0))
    newcomers = replace(newcomers, alpha=np.full(len(newcomers), np.median(old.alpha), np.float32))
    pool, columns = old.joined(newcomers), len(old) + np.arange(len(newcomers))
    shares, gains = pool.mixes(trial.rows), _losses(pool, trial, columns).sum(axis=1)
    margins = np.array([1 if trend(shares[:, j], sample.weights) > 1 else MARGIN for j in columns])
    for i in np.argsort(-gains / margins):
        pool = kept.joined(newcomers.taken(i[None]))
        losses = _losses(pool, trial, np.arange(len(pool)))
        weakest, has_room = int(losses[:-1].sum(axis=1).argmin()), len(kept) < places
        is_expected = has_room and np.sum(~kept.quiet) < len(fresh)
        lead = losses[-1] - margins[i] * losses[weakest] * (not is_expected)
        if lead.sum() > STANDARD_ERRORS * np.linalg.norm(lead):
            kept = pool if has_room else pool.taken(np.delete(np.arange(len(pool)), weakest))
        elif (failures := failures + 1) == PATIENCE:
            break
    return kept


def _trial(sample: Reservoir) -> Reservoir:
    """The sample as if it faded twice as fast, and no document were longer than most."""
    lengths = row_sums(sample.rows)
    weights = sample.unbiased_weights * sample.weights / np.maximum(lengths, np.median(lengths))
    return Reservoir(sample.rows, weights)


def _losses(topics: Topics, trial: Reservoir, columns: Integers) -> Floats:
    """(columns, documents): the log-likelihood that goes if that topic does."""
    mixes, scores = topics.mixes(trial.rows), topics.completion_scores(trial)
    losses = np.zeros((len(columns), len(scores)))
    for loss, column in zip(losses, columns, strict=True):
        users = np.flatnonzero(mixes[:, column] > USED)
        others = topics.taken(np.delete(np.arange(len(topics)), column))
        without = others.completion_scores(Reservoir(trial.rows[users], trial.weights[users]))
        loss[users] = (scores[users] - without) * trial.weights[users]
    return losses
