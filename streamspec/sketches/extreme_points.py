"""Random-projection counters: how often each word's row is the furthest in some direction."""

from dataclasses import dataclass, field

import numpy as np

from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.second_moment import SecondMoment
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers

DIRECTIONS_PER_TOPIC = 32
FIRST_ROUND = 4
"""One in so many directions is tried on every word."""
CHUNK = 128
MIN_COVERAGE = 0.2


@stored("extreme_points")
@dataclass(frozen=True)
class ExtremePoints:
    """A word's share of the wins estimates the solid angle of its corner.

    The counts are a function of the second moment, so they decay and merge by being recounted,
    which each refresh does.
    """

    words: Integers = field(default_factory=lambda: np.zeros(0, np.int64))  # the contestants
    wins: Integers = field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def solid_angles(self) -> Floats:
        return self.wins / max(int(self.wins.sum()), 1)

    @classmethod
    def recount(
        cls,
        moment: SecondMoment,
        frequency: Floats,
        k: int,
        rng: np.random.Generator,
        is_whole: bool,
    ) -> "ExtremePoints":
        """Count in the top k dimensions, among the words whose rows can be trusted.

        `is_whole` says that those dimensions hold all the topics.
        """
        if not k:
            return cls()
        words = reliable_words(np.where(moment.totals > 0, frequency, 0), k)
        if is_whole:
            # Then every dimension is a topic, and one that they miss sends its leading word.
            loadings = moment.basis[:, :k]
            missed = np.sum(loadings[words] ** 2, axis=0) < MIN_COVERAGE
            words = np.union1d(words, np.abs(loadings[:, missed]).argmax(axis=0))
        directions = rng.standard_normal((DIRECTIONS_PER_TOPIC * k, k), np.float32)
        return cls(words, screened_wins(moment.rows(k, words), directions))

    def reindex(self, move: Reindexing) -> "ExtremePoints":
        words = move.targets[self.words]
        return ExtremePoints(words[words >= 0], self.wins[words >= 0])


def screened_wins(rows: Floats, directions: Floats) -> Integers:
    """Nearly `count_wins`. Most rows never win, so after a first round only the winners go on,
    with the rows that are furthest out."""
    first = len(directions) // FIRST_ROUND
    wins, apart = count_wins(rows, directions[:first]), rows - rows.mean(axis=0)
    finalists = np.union1d(np.flatnonzero(wins), np.argsort(-np.vecdot(apart, apart))[:first])
    wins[finalists] += count_wins(rows[finalists], directions[first:])
    return wins


def count_wins(rows: Floats, directions: Floats) -> Integers:
    """How often each row is furthest along a direction, or against it."""
    wins, columns = np.zeros(len(rows), np.int64), np.ascontiguousarray(rows.T)
    for start in range(0, len(directions), CHUNK):  # a chunk's projections stay in the cache
        projections = directions[start : start + CHUNK] @ columns
        for winners in (projections.argmax(axis=1), projections.argmin(axis=1)):
            wins += np.bincount(winners, minlength=len(rows))
    return wins


def reliable_words(frequency: Floats, k: int) -> Integers:
    """The words that are in enough documents: a rare word's row is extreme by noise alone.

    That is the 70 commonest a topic if they are in 20 documents, and at least 10 a topic. Any
    other word qualifies with 100 documents and a fiftieth of the commonest word's.
    """
    ranked = np.sort(frequency[frequency > 0])[::-1]
    many, few = (ranked[min(n * k, len(ranked)) - 1] for n in (70, 10))
    needed = min(max(many, 20), few, max(100, ranked[0] / 50))
    return np.flatnonzero(frequency >= needed)
