"""The sampled users, and those of them who are held out to test a model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamspec.sketches.ballots import Ballots, BallotSample
from streamspec.types import Floats

JUDGE_SHARE, TESTER_SHARE = 0.04, 0.28
FEWEST_JUDGES, FEWEST_TESTERS = 20, 8
TEST_ENTRIES = 60_000
HELD_SHARE = 0.2
FOLDS = 3


class Quiz(NamedTuple):
    """Each tester several times: some of their entries, and others that share no item with them.

    Votes that a user makes from one list, or from ratings, would otherwise give each other away.
    """

    shown: Ballots
    hidden: Ballots
    influence: Floats  # of each tester

    @property
    def influences(self) -> Floats:
        """Of each ballot."""
        return np.tile(self.influence, len(self.hidden) // max(len(self.influence), 1))

    @property
    def weights(self) -> Floats:
        """Of each hidden entry."""
        weights: Floats = self.hidden.weights * self.hidden.each(self.influences)
        return weights

    def by_tester(self, per_entry: Floats) -> Floats:
        sums: Floats = self.hidden.sums(per_entry * self.hidden.weights).reshape(FOLDS, -1).sum(0)
        return sums

    @property
    def is_telling(self) -> bool:
        asked = (self.shown.lengths > 0) & (self.hidden.lengths > 0)
        return bool(asked.reshape(FOLDS, -1).any(axis=0).sum() >= FEWEST_TESTERS)

    def bears_out(self, gains: Floats, fitted: bool = True) -> bool:
        """Whether the gain is two standard errors from none, or one if it was `fitted` here.

        A fitted slope that is two errors from zero gives a gain of just one.
        """
        totals = self.by_tester(gains) * self.influence
        return bool(totals.sum() > (2 - fitted) * np.linalg.norm(totals - totals.mean()) + 1e-9)


@dataclass(frozen=True)
class Panel:
    """Users in an order of lots that lasts: first the judges, then the other testers.

    Judges never shape a polished model. Testers are left out until it has been calibrated.
    """

    ballots: Ballots
    influence: Floats
    lots: Floats

    @classmethod
    def of(cls, sample: BallotSample) -> "Panel":
        lots = sample.rows.keys * 2.0**26 % 1  # the high bits have chosen the sample
        order, weights = np.argsort(lots, kind="stable"), sample.unbiased_weights
        influence = weights / max(weights.max(initial=0), 1) * sample.rows.influence()
        return cls(sample.rows.chosen(order), influence[order], lots[order])

    def judges(self) -> "Panel":
        return self._run(0, self._count(JUDGE_SHARE, FEWEST_JUDGES))

    def testers(self) -> "Panel":
        return self._run(0, self._count(TESTER_SHARE, FEWEST_TESTERS))

    def without(self, first: "Panel") -> "Panel":
        return self._run(len(first.lots), len(self.lots))

    def split(self) -> tuple["Panel", "Panel"]:
        """Those who fit and test a model, and the last few, who have no part in either."""
        held = self._run(int(np.searchsorted(self.lots, 1 - HELD_SHARE)), len(self.lots))
        held = held.at_most(TEST_ENTRIES)
        return self._run(0, len(self.lots) - len(held.lots)), held

    def at_most(self, entries: int) -> "Panel":
        indptr = self.ballots.indptr
        return self._run(int(np.searchsorted(indptr, indptr[-1] - entries)), len(self.lots))

    def quiz(self) -> Quiz:
        shown, hidden = zip(*self._folds(), strict=True)
        joined = (parts[0].joined(parts[1]).joined(parts[2]) for parts in (shown, hidden))
        return Quiz(*joined, self.influence)  # type: ignore[call-arg]

    def halves(self) -> Quiz:
        """For independent entries, which may as well share items."""
        even = np.arange(len(self.ballots.values)) % 2 == 0
        return Quiz(self.ballots.where(even), self.ballots.where(~even), self.influence)

    def _folds(self) -> Iterator[tuple[Ballots, Ballots]]:
        ballots = self.ballots
        turns = ballots.each(self.lots * 2**10 % 1)[:, None] * (ballots.items + 17)
        folds = (turns % 1 * FOLDS).astype(np.int8)  # each user splits the items in their own way
        for fold in range(FOLDS):
            first, last = folds[:, 0] == fold, folds[:, -1] == fold
            yield ballots.where(~first & ~last), ballots.where(first & last)

    def _count(self, share: float, fewest: int) -> int:
        fit = np.searchsorted(self.ballots.indptr, TEST_ENTRIES)
        count = int(min(np.searchsorted(self.lots, share), fit))
        return count if count >= fewest else 0

    def _run(self, first: int, last: int) -> "Panel":
        part = slice(first, last)
        return Panel(self.ballots.run(first, last), self.influence[part], self.lots[part])
