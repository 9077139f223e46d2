"""Stars, and the taste groups behind them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from river.reco.base import Ranker

from streamspec.core.clock import HalfLife, Time
from streamspec.core.settings import check_size
from streamspec.core.suggestion import Size
from streamspec.preferences import records, star_fitting, star_groups
from streamspec.preferences.base import (
    DEFAULT_ITEMS,
    DEFAULT_USERS,
    MOST_GROUPS,
    Evidence,
    Fitted,
    TasteAlgorithm,
    TasteEstimator,
)
from streamspec.preferences.electorate import Electorate
from streamspec.preferences.model import starting_loadings
from streamspec.preferences.moments import BallotMoments
from streamspec.preferences.published import RatingSnapshot
from streamspec.preferences.stars import Stars
from streamspec.preferences.state import TasteState


@dataclass(frozen=True, kw_only=True)
class RatingAlgorithm(TasteAlgorithm[RatingSnapshot]):
    _snapshot, _entry = RatingSnapshot, "rating"

    def initial_state(self) -> TasteState:
        return TasteState(Electorate.empty(self._snapshot.width, BallotMoments()), Stars.empty())

    def _why_one_group(self, evidence: Evidence, is_personal: bool) -> str:
        totals = evidence.electorate.tally
        if totals.lowest != totals.highest:
            return super()._why_one_group(evidence, is_personal)
        return (
            f"every rating is {totals.lowest:g}, so items are ranked by how many they have. "
            "To find groups, add a lower rating for items that a user passed over"
        )

    def _fit(self, state: TasteState, evidence: Evidence, rng: np.random.Generator) -> Fitted:
        electorate, moments, panel, k, estimate = evidence
        common, moment = star_fitting.started(electorate.tally), moments.second
        personal, residuals = None, {}
        if self.polish and len(moment.values):
            start = star_fitting.with_factors(common, starting_loadings(moment, rng))
            solution = star_fitting.polished(start, estimate, k, moment.exposure, panel)
            personal, residuals = solution.value, {"polish": solution.residual}
        elif estimate:
            personal = star_fitting.bare(common, estimate, moment, panel)
        model = (
            star_fitting.offsets_alone(common, panel, self.polish) if personal is None else personal
        )
        return Fitted(star_groups.described(model, panel), personal is not None, residuals)


class RatingRanker(TasteEstimator[RatingSnapshot], Ranker):
    """Predicts ratings, ranks items, and finds the taste groups among the users.

    Parameters
    ----------
    n_groups
        The most groups to find. Predictions hardly depend on it.

    The other parameters are those of `MixedRankings`.

    Examples
    --------
    >>> import streamspec
    >>> model = streamspec.RatingRanker(n_groups=3)
    >>> for user in range(100):
    ...     for stars, item in enumerate("abcde" if user % 3 else "edcba", 1):
    ...         model.learn_one(user, item, stars)
    >>> model.refresh().reason
    'the data supports 2 of 3 groups'
    >>> model.learn_one("newcomer", "a", 5)
    >>> round(model.predict_one("newcomer", "e")), model.rank("newcomer", {"b", "d"})
    (1, ['b', 'd'])
    """

    family = "ratings"
    _size_setting = "n_groups"
    _blocks_a_stream = 24

    def __init__(
        self,
        n_groups: Size = 5,
        *,
        max_users: int = DEFAULT_USERS,
        max_items: int = DEFAULT_ITEMS,
        half_life: HalfLife = None,
        refresh_every: int | None = None,
        polish: bool = True,
        device: str = "auto",
        seed: int | None = 0,
    ) -> None:
        check_size("n_groups", n_groups, MOST_GROUPS)
        algorithm = RatingAlgorithm(
            size=n_groups,
            max_users=max_users,
            max_items=max_items,
            half_life=half_life,
            polish=polish,
            device=device,
        )
        super().__init__(algorithm, refresh_every, seed)
        self.n_groups = n_groups

    def learn_one(
        self,
        user: Any,
        item: Any,
        y: Any,
        x: Any = None,
        t: Time | None = None,
        w: float | None = None,
    ) -> None:
        """Learn that a user gave an item the rating `y`, `w` times. The context `x` is not used."""
        self._learn(records.read_rating(user, item, y, w), self._timestamp(t))

    def learn_many(self, X: Any, y: Any, t: Any = None, w: Any = None) -> None:
        """`learn_one` for each row's "user" and "item"; if any row is bad, for none."""
        self._learn_all(X, y, t, w, records.read_row)

    def predict_one(self, user: Any, item: Any, x: Any = None, t: Time | None = None) -> Any:
        """The rating that the user would give, within the scale that has been seen."""
        return self._current().predict_one(self._taste(user), item)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"n_groups": 3}
