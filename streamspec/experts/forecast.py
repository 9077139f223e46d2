"""The distribution of y at one x."""

from math import erfc
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from streamspec.types import Floats


class Forecast(NamedTuple):
    """A Gaussian for each expert, of which there are none until the model is ready."""

    log_chances: Floats
    means: Floats
    variances: Floats

    @property
    def chances(self) -> Floats:
        return np.exp(self.log_chances)

    def interval(self, level: float) -> tuple[float, float]:
        if not 0 < level <= 1 - 1e-12:
            raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r:.40}")
        if not len(self.means):
            return -np.inf, np.inf
        return self._quantile((1 - level) / 2), self._quantile((1 + level) / 2)

    def responsibilities(self, y: float) -> Floats:
        joint = self._log_joint(y)
        odds: Floats = np.exp(joint - joint.max(initial=-np.inf))
        return odds / float(odds.sum())

    def log_density(self, y: float) -> float:
        return float(np.logaddexp.reduce(self._log_joint(y))) if len(self.means) else 0.0

    def _log_joint(self, y: float) -> Floats:
        squares = (y - self.means) ** 2 / self.variances
        joint: Floats = self.log_chances - (squares + np.log(2 * np.pi * self.variances)) / 2
        return joint

    def _quantile(self, share: float) -> float:
        widths = np.sqrt(2 * self.variances)
        parts = np.array([self.chances, self.means, widths]).T.tolist()

        def excess(y: float) -> float:
            return float(sum(p * erfc((mean - y) / width) for p, mean, width in parts)) / 2 - share

        reach = 30 * widths + np.abs(self.means) * 1e-12
        low, high = (self.means - reach).min(), (self.means + reach).max()
        return float(brentq(excess, low, high, xtol=1e-9 * widths.min(), disp=False))
