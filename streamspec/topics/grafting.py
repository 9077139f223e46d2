"""Let single new topics into an established model, each for the one that is least missed.

Real text has many sets of topics of about one quality, so a fresh solve differs from the last even
if the stream has not changed. Only a topic that explains clearly more than an old one is news.
"""

from dataclasses import replace

import numpy as np

from streamspec.core.tracking import ComponentTracker, match_components, match_signatures, trend
from streamspec.sketches.counts import row_sums
from streamspec.sketches.reservoir import Reservoir
from streamspec.topics.succession import to_origins
from streamspec.topics.topics import Topics
from streamspec.types import Floats, Integers

ENTRIES = 200_000
MARGIN, STANDARD_ERRORS = 4.0, 2.0
"""A newcomer must add more than the loser did, by so many standard errors; and this many times as
much unless it is on the rise."""
USED = 0.1
"""A topic is taken to make no difference to a document of which it has less than this share."""
DRAGGED = 0.05
PATIENCE = 5
"""The search ends once so many newcomers have failed."""


def grafted(
    old: Topics, fresh: Topics, tracker: ComponentTracker, sample: Reservoir, places: int
) -> tuple[Topics, Topics]:
    """The old topics, with those of a fresh solve that have earned a place; and those that are
    leaving, whose documents are still in the sample and must not be polished into the others."""
    sample, old = sample.thin(ENTRIES), _restored(old, fresh, tracker)
    trial, kept, failures = _trial(sample), old, 0
    newcomers = fresh.take(np.flatnonzero(match_signatures(old.signatures, fresh.signatures) < 0))
    newcomers = replace(newcomers, alpha=np.full(len(newcomers), np.median(old.alpha), np.float32))
    pool, columns = old.joined(newcomers), len(old) + np.arange(len(newcomers))
    shares, gains = pool.mixes(trial.rows), _losses(pool, trial, columns).sum(axis=1)
    trends = np.array([trend(shares[:, j], sample.weights) for j in columns])
    margins, leaving = np.where(trends > 1, 1, MARGIN), newcomers.take(np.flatnonzero(trends < 1))
    for i in (i for i in np.argsort(-gains / margins) if trends[i] >= 1):
        pool = kept.joined(newcomers.take(i[None]))
        losses = _losses(pool, trial, np.arange(len(pool)))
        weakest, has_room = int(losses[:-1].sum(axis=1).argmin()), len(kept) < places
        is_expected = has_room and np.sum(~kept.quiet) < len(fresh)
        lead = losses[-1] - margins[i] * losses[weakest] * (not is_expected)
        if lead.sum() <= STANDARD_ERRORS * np.linalg.norm(lead):
            if (failures := failures + 1) == PATIENCE:
                break
        elif has_room:
            kept = pool
        else:
            kept = pool.take(np.delete(np.arange(len(pool)), weakest))
            leaving = leaving.joined(pool.take(np.array([weakest])))
    return kept, leaving


def _restored(old: Topics, fresh: Topics, tracker: ComponentTracker) -> Topics:
    """A topic that has taken in a new theme gets back its own words, if the solve found those."""
    likeness, own = to_origins(tracker, fresh), np.diag(to_origins(tracker, old))
    shapes, mass = old.shapes.copy(), old.mass.copy()
    for i, j in enumerate(match_components(likeness)):
        if j >= 0 and likeness[i, j] > own[j] + DRAGGED:
            shapes[:, j], mass[j] = fresh.shapes[:, i], fresh.mass[i]
    return replace(old, shapes=shapes, mass=mass)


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
        others = topics.take(np.delete(np.arange(len(topics)), column))
        without = others.completion_scores(Reservoir(trial.rows[users], trial.weights[users]))
        loss[users] = (scores[users] - without) * trial.weights[users]
    return losses
