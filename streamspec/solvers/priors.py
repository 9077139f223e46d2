"""Laws by which documents mix topics, as far as three moments show them.

After Arabshahi and Anandkumar, "Spectral Methods for Correlated Topic Models". A mix is z / Σz for
independent zᵢ with E exp(-u zᵢ) = exp(-pᵢ Ψ(u)). Mixing shrinks the topics' covariance by one plus
a concentration, which for a Dirichlet law is α0, and scales their whitened third moment by a skew.
"""

import abc
import math
from typing import ClassVar

import numpy as np
import scipy
from typing_extensions import override

MAX_CONCENTRATION = 100.0


class PriorFamily(abc.ABC):
    """Laws with one parameter, on which the skew depends monotonically."""

    symbol: ClassVar[str]
    limits: ClassVar[tuple[float, float]]
    assumed: ClassVar[float]
    """The parameter for one or two topics, whose moments do not determine it."""

    @abc.abstractmethod
    def concentration(self, parameter: float) -> float:
        """Return the concentration of the law with this parameter."""

    @abc.abstractmethod
    def skew(self, parameter: float) -> float:
        """Return the skew of the law with this parameter."""

    def parameter(self, skew: float) -> float:
        """Find the parameter that gives this skew, or else the limit that comes closest."""
        low, high = (self.skew(limit) - skew for limit in self.limits)
        if low * high >= 0:
            return self.limits[abs(high) < abs(low)]
        return float(
            scipy.optimize.brentq(lambda parameter: self.skew(parameter) - skew, *self.limits)
        )


class Dirichlet(PriorFamily):
    """The Dirichlet law, Ψ = α0 log(1 + u). With α0 = 0 each document has one topic."""

    symbol, limits, assumed = "α0", (0.0, MAX_CONCENTRATION), 1.0

    @override
    def concentration(self, parameter: float) -> float:
        return parameter

    @override
    def skew(self, parameter: float) -> float:
        return 2 * math.sqrt(parameter + 1) / (parameter + 2)


class Stable(PriorFamily):
    """The normalised stable law, Ψ = u^γ."""

    symbol, limits, assumed = "γ", (0.0, 0.99), 0.5

    @override
    def concentration(self, parameter: float) -> float:
        return parameter / (1 - parameter)

    @override
    def skew(self, parameter: float) -> float:
        return (1 - parameter / 2) / math.sqrt(1 - parameter)


class InverseGaussian(PriorFamily):
    """The normalised inverse Gaussian law, Ψ = θ (√(1 + 2u) - 1). θ = 0 is stable with γ = ½."""

    symbol, limits, assumed = "θ", (0.0, MAX_CONCENTRATION), 1.0
    _PSI = np.exp(np.arange(-30, 4, 0.2))

    @override
    def concentration(self, parameter: float) -> float:
        a, _ = self._integrals(parameter)
        return a / (1 - a)

    @override
    def skew(self, parameter: float) -> float:
        a, c = self._integrals(parameter)
        return float((1 - a - c) / (1 - a) ** 1.5)

    def _integrals(self, theta: float) -> tuple[float, float]:
        """Compute ∫ u Ψ′² exp(-Ψ) du and -½ ∫ u² Ψ′ Ψ″ exp(-Ψ) du, by trapezoids in log Ψ."""
        psi = self._PSI
        slope = psi * (psi + 2 * theta) / (2 * (psi + theta))  # u Ψ′
        weights = 0.2 * psi * np.exp(-psi)
        return float(weights @ slope), float(weights @ (slope**2 / (psi + theta))) / 2


DIRICHLET = Dirichlet()
