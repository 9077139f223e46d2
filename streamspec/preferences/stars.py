"""The model of ratings."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from streamspec.preferences.model import Model, Profiles
from streamspec.sketches.ballots import Ballots
from streamspec.sketches.tallies import Totals
from streamspec.solvers import factors
from streamspec.solvers.factors import N_FACTORS, TASTE, WIDTH, Cells
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, float32


@stored("stars")
@dataclass(frozen=True, eq=False)
class Stars(Model):
    """A rating is the item's base plus `unit` times the factor model's cell.

    A group is a point among the users' factors. Scores, like `overall`, are relative to the mean.
    """

    _by_item = ("overall", "scores", "firmness", "anchors")
    _by_group = ("scores", "centres", "weights", "dispersions")

    firmness: Floats = field(default_factory=lambda: np.zeros(0))
    """How far the factor model's offset stands in for an item's `overall`, from 0 to 1."""
    anchors: Floats = field(default_factory=lambda: np.zeros(0))
    """The items' means in the sample that those offsets were fitted to."""
    centres: Floats = field(default_factory=lambda: np.zeros((N_FACTORS, 0)))
    mean: float = 0.0
    unit: float = 1.0
    doubt: float = 3.0  # an item's mean is shrunk by this many ratings
    scale: tuple[float, float] = (0.0, 0.0)
    breadth: float = 1.0  # the variance of a factor within a group
    trust: tuple[float, float] = (0.0, 1.0)
    """In the centre of a user's groups, and in their own factors."""

    @classmethod
    def empty(cls) -> "Stars":
        return cls(np.zeros(0), np.zeros((0, 0)), np.zeros(0), np.zeros(0), None)

    @property
    def is_constant(self) -> bool:
        """Whether all ratings are equal, as purchases are. Only their number then ranks an item."""
        return self.scale[0] == self.scale[1]

    def item_means(self, totals: Totals) -> Floats:
        means: Floats = (totals.means - self.mean) * totals.counts / (totals.counts + self.doubt)
        return means

    def following(self, tally: Totals) -> Self:
        if tally.lowest is None or tally.highest is None:
            return self
        # The factor model was fitted around the mean, which therefore stays until the next is.
        mean = (
            self.mean if len(self) else tally.counts @ tally.means / (tally.counts.sum() + 1e-300)
        )
        new = replace(self, mean=float(mean), scale=(tally.lowest, tally.highest))
        overall = new.item_means(tally)
        moved = (1 - self.firmness) * (overall - self.overall)
        return replace(new, overall=overall, scores=self.scores + moved[:, None])

    def sparing(self, old: Self) -> Self:
        centres = self.centres_of(old.scores - old.overall[:, None], np.ones(len(self.overall)))
        return super().sparing(replace(old, centres=centres))

    def centres_of(self, offsets: Floats, importance: Floats) -> Floats:
        """The factors that come closest to these departures from the items' means."""
        assert self.factors
        loadings = self.factors.items.means[:, TASTE].astype(np.float64)
        weighted = loadings.T * importance
        gram = weighted @ loadings
        gram += np.eye(N_FACTORS) * (1e-2 * np.trace(gram) / N_FACTORS + 1e-30)
        return np.linalg.solve(gram, weighted @ offsets / self.unit)

    def cells(self, ballots: Ballots) -> Cells:
        items = ballots.items[:, 0].copy()
        targets = (ballots.values - self.bases(items)) / self.unit
        return Cells(ballots.indptr, items, float32(targets), ballots.weights)

    def profiles(self, ballots: Ballots) -> Profiles:
        if not self.factors:
            return Profiles(np.zeros((len(ballots), 0)), np.zeros((len(ballots), WIDTH)))
        users = factors.users_of(self.cells(ballots), self.factors)
        # A factor counts as far as it is determined, so with no ratings the weights are the mix.
        determined = np.maximum(1 - users.variances[:, TASTE] / users.prior[TASTE], 0)
        closeness = users.means[:, TASTE] @ self.centres - determined @ self.centres**2 / 2
        mixes = softmax(np.log(self.weights) + closeness / self.breadth, axis=1)
        tastes = self.trust[0] * mixes @ self.centres.T + self.trust[1] * users.means[:, TASTE]
        users.means[:, TASTE] = tastes
        return Profiles(float32(mixes), users.means)

    def order(self, profile: Profiles, rows: Integers) -> Integers:
        return np.argsort(-self.utilities(profile, rows), kind="stable")

    def utilities(self, profile: Profiles, rows: Integers) -> Floats:
        """Stars, before they are cut to the scale. There may also be a profile for each row."""
        if not self.factors:
            return self.bases(rows)
        cells = np.vecdot(profile.factors, self.factors.items.means[rows])
        utilities: Floats = self.bases(rows) + self.unit * cells.astype(np.float64)
        return utilities

    def fits(self, profiles: Profiles, ballots: Ballots) -> Floats:
        stars = np.clip(self.utilities(profiles.each(ballots), ballots.items[:, 0]), *self.scale)
        return -(((stars - ballots.values) / (self.scale[1] - self.scale[0] or 1)) ** 2)

    def portable(self) -> dict[str, Any]:
        loadings = self.factors and self.factors.items.means * self.unit
        return {"scale": self.scale, "bases": self.bases(slice(None)), "loadings": loadings}

    def bases(self, rows: Integers | slice) -> Floats:
        """The mean, and what ratings outside the sample say of items that it knows little of."""
        return self.mean + (1 - self.firmness[rows]) * (self.overall[rows] - self.anchors[rows])
