"""The distribution of y at one x."""

from math import erfc
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from streamspec.types import Floats


class Forecast(NamedTuple):
    """A Gaussian for each expert."""

    log_chances: Floats
    means: Floats
    variances: Floats

    def log_joint(self, y: float) -> Floats:
        squares = (y - self.means) ** 2 / self.variances
        joint: Floats = self.log_chances - (squares + np.log(2 * np.pi * self.variances)) / 2
        return joint

    def quantile(self, share: float) -> float:
        widths = np.sqrt(2 * self.variances)
        parts = np.array([np.exp(self.log_chances), self.means, widths]).T.tolist()

        def excess(y: float) -> float:
            return float(sum(p * erfc((mean - y) / width) for p, mean, width in parts)) / 2 - share

        reach = 30 * widths + np.abs(self.means) * 1e-12
        low, high = (self.means - reach).min(), (self.means + reach).max()
        return float(brentq(excess, low, high, xtol=1e-9 * widths.min(), disp=False))
