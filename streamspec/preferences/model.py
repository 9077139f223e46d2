"""What the model of votes and the model of ratings have in common."""

import abc
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from streamspec.sketches.ballots import Ballots
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.taste_moment import TasteMoment
from streamspec.solvers.factors import N_FACTORS, Fit
from streamspec.storage.codec import ByFields
from streamspec.types import Floats, Integers

START_LOADING = 0.15
SPARED_WEIGHT = 1e-3


class Profiles(NamedTuple):
    """What is known of some users, one a row."""

    mixes: Floats  # (users, k): their shares of the groups
    factors: Floats  # (users, WIDTH): their places in the factor model

    def each(self, ballots: Ballots) -> "Profiles":
        """A row for each entry of the users' ballots."""
        return Profiles(*(part.repeat(ballots.lengths, axis=0) for part in self))


@dataclass(frozen=True, eq=False)
class Model(ByFields, abc.ABC):
    """Groups describe the users; the factor model adds what a few groups cannot."""

    _by_item: ClassVar[tuple[str, ...]]
    _by_group: ClassVar[tuple[str, ...]]  # along the last axis

    overall: Floats  # (items,): the single ranking, which each fold brings up to date
    scores: Floats  # (items, k)
    weights: Floats  # (k,)
    dispersions: Floats  # (k,)
    factors: Fit | None

    def __len__(self) -> int:
        return len(self.weights)

    def reindex(self, move: Reindexing) -> Self:
        if move.in_place and move.size == len(self.overall):
            return self
        moved = {name: move.rows(getattr(self, name)) for name in self._by_item}
        return replace(self, factors=self.factors and self.factors.moved(move.rows), **moved)

    def take(self, groups: Integers) -> Self:
        parts = {name: getattr(self, name).take(groups, axis=-1) for name in self._by_group}
        return replace(self, **parts | {"weights": parts["weights"] / parts["weights"].sum()})

    def sparing(self, old: Self) -> Self:
        """With the groups of an older model added, at next to no weight."""
        old = replace(old, weights=np.full(len(old), SPARED_WEIGHT))
        parts = {n: np.append(getattr(self, n), getattr(old, n), axis=-1) for n in self._by_group}
        return replace(self, **parts).take(np.arange(len(self) + len(old)))

    @abc.abstractmethod
    def following(self, tally: Any) -> Self:
        """With the single ranking fitted again, and the items that groups know little of moved."""

    @abc.abstractmethod
    def profiles(self, ballots: Ballots) -> Profiles:
        """For ballots whose freshest entry weighs 1."""

    @abc.abstractmethod
    def order(self, profile: Profiles, rows: Integers) -> Integers:
        """Positions in `rows`, with the item that one user likes most first."""

    @abc.abstractmethod
    def fits(self, profiles: Profiles, ballots: Ballots) -> Floats:
        """The log-likelihood of each entry, up to a constant that all models share."""

    @abc.abstractmethod
    def portable(self) -> dict[str, Any]:
        """What predictions need besides the scores and the users' profiles."""


def starting_loadings(moment: TasteMoment, rng: np.random.Generator) -> Floats:
    """The moment's directions at a usual size, with random ones for the factors left over."""
    loadings, exposure = moment.loadings(N_FACTORS), moment.exposure
    padded = rng.normal(0, START_LOADING / 5, (len(loadings), N_FACTORS))
    size = np.sqrt(np.mean(exposure @ loadings**2) / (exposure.sum() + 1e-300)) + 1e-300
    padded[:, : loadings.shape[1]] = loadings * (START_LOADING / size)
    return padded
