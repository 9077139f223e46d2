"""Planted mixtures of linear regressions."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

import streamspec


@dataclass
class PlantedExperts:
    """A mixture of k lines in d features. Each row of `lines` is an intercept and its slopes."""

    d: int = 4
    k: int = 3
    noise: float | tuple = 0.3
    weights: tuple | None = None
    gated: bool = False  # if so, x0 says much about the expert
    seed: int = 0

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)
        self.lines = self.rng.normal(size=(self.k, self.d + 1))
        self.features = [f"x{i}" for i in range(self.d)]

    def draw(self, n, x=None, weights=None):
        """Draw n samples, and return their features, targets and experts as arrays."""
        x = self.rng.normal(size=(n, self.d)) if x is None else x
        logits = np.log(np.array(weights or self.weights or [1] * self.k) + 1e-300)
        if self.gated:
            logits = logits + 3 * x[:, :1].sum(axis=1, keepdims=True) * np.arange(self.k)
        experts = np.argmax(logits + self.rng.gumbel(size=(n, self.k)), axis=1)
        noise = np.broadcast_to(self.noise, self.k)[experts] * self.rng.normal(size=n)
        return x, (np.c_[np.ones(n), x] * self.lines[experts]).sum(axis=1) + noise, experts

    def rows(self, n, x=None, weights=None):
        """Draw n samples as (dict, target) pairs."""
        x, y, _ = self.draw(n, x, weights)
        return self.to_rows(x, y)

    def to_rows(self, x, y):
        pairs = zip(x.tolist(), y.tolist(), strict=True)
        return [(dict(zip(self.features, row, strict=True)), target) for row, target in pairs]

    def lines_of(self, snapshot):
        """Return a snapshot's lines, laid out like `lines`."""
        return np.c_[snapshot.intercepts, snapshot.coefficients[:, self._columns(snapshot)]]

    def standard_errors_of(self, snapshot):
        """Return a snapshot's standard errors, laid out like `lines`."""
        of_slopes = snapshot.standard_errors[:, self._columns(snapshot)]
        return np.c_[snapshot.intercept_errors, of_slopes]

    def match(self, snapshot):
        """Find the snapshot's row for each true line."""
        distances = ((self.lines[:, None] - self.lines_of(snapshot)) ** 2).sum(axis=2)
        return linear_sum_assignment(distances)[1]

    def error(self, model):
        """Return the coefficients' root mean square error, or infinity for a wrong count."""
        snapshot = model.snapshot()
        if len(snapshot.ids) != self.k:
            return np.inf
        return np.sqrt(np.mean((self.lines_of(snapshot)[self.match(snapshot)] - self.lines) ** 2))

    def _columns(self, snapshot):
        return [snapshot.features.index(name) for name in self.features]


def fit_experts(rows, model=None, **settings):
    """Learn the rows one by one, by default with a new model, and refresh it."""
    model = model or streamspec.SpectralExperts(**settings)
    for x, y in rows:
        model.learn_one(x, y)
    model.refresh()
    return model
