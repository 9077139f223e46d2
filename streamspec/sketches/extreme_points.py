"""Random-projection counters: how often each word's row is the furthest in some direction."""

from dataclasses import dataclass, field

import numpy as np
from array_api_compat import array_namespace

from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.second_moment import SecondMoment
from streamspec.solvers.device import contiguous, device_of, take, to_host
from streamspec.storage.codec import stored
from streamspec.types import Array, Floats, Integers

DIRECTIONS_PER_TOPIC = 32
SCREENING_RATIO = 4
"""One in so many directions is tried on every word, and the rest on the likely winners."""
DIRECTIONS_PER_CHUNK = 128
MIN_COVERAGE = 0.2
"""The least share of an eigenvector's squared length that the candidate words must hold."""


@stored("extreme_points")
@dataclass(frozen=True)
class ExtremePoints:
    """How often each candidate word is the furthest along a random direction.

    The rows of the second moment lie in a simplex, and anchor words at its corners. A word's
    share of these wins estimates the solid angle of its corner.

    The counts are a function of the second moment, so they decay and merge by being recounted,
    which each refresh does.
    """

    words: Integers = field(default_factory=lambda: np.zeros(0, np.int64))  # the candidates
    wins: Integers = field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def solid_angles(self) -> Floats:
        """Each candidate's share of the wins."""
        return self.wins / max(int(self.wins.sum()), 1)

    @classmethod
    def recount(
        cls,
        moment: SecondMoment,
        frequency: Floats,
        k: int,
        rng: np.random.Generator,
        spans_all_topics: bool,
    ) -> "ExtremePoints":
        """Count in the top k dimensions, among the words whose rows are not mostly noise.

        `frequency` is the number of documents that use each word.
        """
        if not k:
            return cls()
        words = select_reliable_words(np.where(moment.totals > 0, frequency, 0), k)
        if spans_all_topics:
            # Every dimension is then a topic. If the candidates miss one, add its leading word.
            loadings, xp = moment.basis[:, :k], array_namespace(moment.basis)
            is_missed = to_host(xp.sum(take(loadings, words) ** 2, axis=0)) < MIN_COVERAGE
            for missed in np.flatnonzero(is_missed).tolist():
                words = np.union1d(words, [int(xp.argmax(xp.abs(loadings[:, missed])))])
        directions = rng.standard_normal((DIRECTIONS_PER_TOPIC * k, k), np.float32)
        return cls(words, count_wins_screened(moment.rows(k, words), directions))

    def reindex(self, reindexing: Reindexing) -> "ExtremePoints":
        """Follow a change of the vocabulary."""
        words = reindexing.targets[self.words]
        return ExtremePoints(words[words >= 0], self.wins[words >= 0])


def count_wins_screened(rows: Array, directions: Floats) -> Integers:
    """Approximate `count_wins` at a fraction of its cost.

    Most rows never win. So after the first directions, only the winners are tried further,
    together with the rows that are furthest from the mean.
    """
    xp, first = array_namespace(rows), len(directions) // SCREENING_RATIO
    wins, centred = count_wins(rows, directions[:first]), rows - xp.mean(rows, axis=0)
    furthest = np.argsort(-to_host(xp.vecdot(centred, centred)))[:first]
    shortlist = np.union1d(np.flatnonzero(wins), furthest)
    wins[shortlist] += count_wins(take(rows, shortlist), directions[first:])
    return wins


def count_wins(rows: Array, directions: Floats) -> Integers:
    """Count how often each row is the furthest along a direction, or against it."""
    # A chunk of directions at a time, so that its projections stay in the cache.
    xp, columns = array_namespace(rows), contiguous(rows.T, "float32")
    wins = np.zeros(rows.shape[0], np.int64)
    for start in range(0, len(directions), DIRECTIONS_PER_CHUNK):
        chunk = device_of(rows).put(directions[start : start + DIRECTIONS_PER_CHUNK])
        projections = chunk @ columns
        winners = xp.concat([xp.argmax(projections, axis=1), xp.argmin(projections, axis=1)])
        wins += np.bincount(to_host(winners), minlength=len(wins))
    return wins


def select_reliable_words(frequency: Floats, k: int) -> Integers:
    """Select the words that are in enough documents, since a rare word is extreme by noise alone.

    These are the 70k commonest words if they are in 20 documents, and at least the 10k commonest.
    Any other word qualifies with 100 documents and a fiftieth of the commonest word's number.
    """
    ranked = np.sort(frequency[frequency > 0])[::-1]
    many, few = (ranked[min(n * k, len(ranked)) - 1] for n in (70, 10))
    needed = min(max(many, 20), few, max(100, ranked[0] / 50))
    return np.flatnonzero(frequency >= needed)
