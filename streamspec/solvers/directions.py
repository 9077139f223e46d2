"""Cluster dense points by their direction: maximise Σ weight · max over clusters of point·u.

Each u is a unit vector. The steps are EM's for von Mises-Fisher components of one concentration, as
in Banerjee, Dhillon, Ghosh and Sra, "Clustering on the Unit Hypersphere using von Mises-Fisher
Distributions". Points are rows, (n, d), and so are directions, (k, d).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamspec.types import Floats, Mask, float32

MAX_STEPS, TOLERANCE = 50, 2e-4
"""EM and the search stop when the objective rises by less than this share."""
SPLIT_STEP = 0.1


class Clustering(NamedTuple):
    """Directions, and how they fit the points."""

    directions: Floats  # (k, d)
    scores: Floats  # (k, n); each point's product with each direction
    objective: float


def to_unit_length(rows: Floats) -> Floats:
    """Scale each row to a length of 1, as float32. A row of zeros stays as it is."""
    return float32(rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-30))


def to_responsibilities(scores: Floats, temperature: float) -> Floats:
    """Return the softmax of (k, n) scores. Far tails are cut, since subnormal numbers are slow."""
    odds = np.exp(np.maximum((scores - scores.max(axis=0)) / np.float32(temperature), -30))
    responsibilities: Floats = odds / odds.sum(axis=0)
    return responsibilities


def assign_to_centres(
    vectors: Floats, centres: Floats, origin: Floats, temperature: float
) -> Floats:
    """Return the (k, n) responsibilities of centres for vectors, by direction from an origin."""
    return to_responsibilities(to_unit_length(centres - origin) @ (vectors - origin).T, temperature)


@dataclass(frozen=True)
class DirectionEM:
    """EM on fixed points, and a search that leads it out of local optima."""

    points: Floats  # (n, d), float32
    weights: Floats  # (n,), float32; they sum to 1 at most
    temperature: float  # the inverse of the concentration
    n_fixed: int = 0  # so many of the first directions are never moved or dropped

    def evaluate(self, directions: Floats) -> Clustering:
        """Score some directions."""
        scores = directions @ self.points.T
        return Clustering(directions, scores, float(scores.max(axis=0) @ self.weights))

    def run(self, directions: Floats) -> Clustering:
        """Run EM from some directions."""
        fit = self.evaluate(directions)
        for _ in range(MAX_STEPS):
            members = to_responsibilities(fit.scores, self.temperature) * self.weights
            moved = to_unit_length(members @ self.points)
            moved[: self.n_fixed] = directions[: self.n_fixed]
            previous, fit = fit, self.evaluate(moved)
            if not _is_better(fit, previous):
                break
        return fit

    def search(self, fit: Clustering, n_moved: int, rng: np.random.Generator) -> Clustering:
        """Split several clusters and then drop as many, and try fewer whenever that gains nothing.

        After Fritzke, "Breathing K-Means".
        """
        k = len(fit.directions)
        n_moved = min(n_moved, k - 1)
        while n_moved:
            moved = self.resize(self.resize(fit, k + n_moved, rng), k, rng)
            fit, n_moved = (moved, n_moved) if _is_better(moved, fit) else (fit, n_moved - 1)
        return fit

    def resize(self, fit: Clustering, k: int, rng: np.random.Generator) -> Clustering:
        """Split the clusters of the most error, or drop the least useful, until there are k."""
        while len(fit.directions) < k:
            errors = (self._lengths - fit.scores.max(axis=0)) * self.weights
            totals = np.bincount(fit.scores.argmax(axis=0), errors, len(fit.directions))
            split = fit.directions[np.argsort(-totals, kind="stable")[: k - len(totals)]]
            nudged = split + SPLIT_STEP * to_unit_length(rng.normal(size=split.shape))
            fit = self.run(np.vstack([fit.directions, to_unit_length(nudged)]))
        if len(fit.directions) == k:
            return fit
        return self.run(self.drop(fit, k, np.zeros(len(fit.directions), bool)))

    def drop(self, fit: Clustering, k: int, is_preferred: Mask) -> Floats:
        """Return up to k directions. The least useful go first, and the preferred go last."""
        kept, scores = np.arange(len(fit.directions)), fit.scores
        while len(kept) > k:
            second, best = np.partition(scores, -2, axis=0)[-2:]
            uses = np.bincount(scores.argmax(axis=0), (best - second) * self.weights, len(scores))
            worst = np.lexsort((uses, is_preferred[kept], kept < self.n_fixed))[0]
            kept, scores = np.delete(kept, worst), np.delete(scores, worst, axis=0)
        return fit.directions[kept]

    @cached_property
    def _lengths(self) -> Floats:
        lengths: Floats = np.linalg.norm(self.points, axis=1)
        return lengths


def _is_better(new: Clustering, old: Clustering) -> bool:
    return new.objective > old.objective + TOLERANCE * abs(old.objective)
