"""Planted mixtures of lines."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

import streamspec


@dataclass
class Laws:
    """Row h of `lines` has expert h's intercept, and then its slopes."""

    d: int = 4
    k: int = 3
    noise: float | tuple = 0.3
    weights: tuple | None = None
    gated: bool = False  # then x0 says much about the expert
    seed: int = 0

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)
        self.lines = self.rng.normal(size=(self.k, self.d + 1))
        self.features = [f"x{i}" for i in range(self.d)]

    def draw(self, n, x=None, weights=None):
        x = self.rng.normal(size=(n, self.d)) if x is None else x
        logits = np.log(np.array(weights or self.weights or [1] * self.k) + 1e-300)
        logits = logits + self.gated * 3 * x[:, :1].sum(axis=1, keepdims=True) * np.arange(self.k)
        experts = np.argmax(logits + self.rng.gumbel(size=(n, self.k)), axis=1)
        noise = np.broadcast_to(self.noise, self.k)[experts] * self.rng.normal(size=n)
        return x, (np.c_[np.ones(n), x] * self.lines[experts]).sum(axis=1) + noise, experts

    def rows(self, n, **how):
        x, y, _ = self.draw(n, **how)
        return self.paired(x, y)

    def paired(self, x, y):
        pairs = zip(x.tolist(), y.tolist(), strict=True)
        return [(dict(zip(self.features, row, strict=True)), target) for row, target in pairs]

    def found(self, snapshot, intercepts="intercepts", slopes="coefficients"):
        columns = [snapshot.features.index(name) for name in self.features]
        return np.c_[getattr(snapshot, intercepts), getattr(snapshot, slopes)[:, columns]]

    def partners(self, snapshot):
        """The snapshot's row for each true line."""
        apart = ((self.lines[:, None] - self.found(snapshot)) ** 2).sum(axis=2)
        return linear_sum_assignment(apart)[1]

    def error(self, model):
        """The root mean square error of the coefficients; infinite with too few or many lines."""
        snapshot = model.snapshot()
        if len(snapshot.ids) != self.k:
            return np.inf
        return np.sqrt(np.mean((self.found(snapshot)[self.partners(snapshot)] - self.lines) ** 2))


def taught(rows, model=None, **settings):
    model = model or streamspec.SpectralExperts(**settings)
    for x, y in rows:
        model.learn_one(x, y)
    model.refresh()
    return model
