"""Taste groups from votes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from river import base

from streamspec.core.clock import HalfLife, Time
from streamspec.core.settings import check_choice, check_size
from streamspec.core.suggestion import Size
from streamspec.preferences import fitting, records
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
from streamspec.preferences.mixture import Mixture
from streamspec.preferences.model import starting_loadings
from streamspec.preferences.moments import BallotMoments
from streamspec.preferences.novel_pairs import by_novel_pairs
from streamspec.preferences.published import RankingSnapshot
from streamspec.preferences.spectral import Estimate, by_tensor
from streamspec.preferences.state import TasteState
from streamspec.sketches.pair_rows import PairRows
from streamspec.sketches.third_moment import ThirdMoment
from streamspec.solvers.device import Device

METHODS = {"tensor": (ThirdMoment, by_tensor), "novel_pairs": (PairRows, by_novel_pairs)}


@dataclass(frozen=True, kw_only=True)
class RankingAlgorithm(TasteAlgorithm[RankingSnapshot]):
    method: str

    _snapshot, _entry = RankingSnapshot, "vote"

    def initial_state(self) -> TasteState:
        return TasteState(
            Electorate.empty(self._snapshot.width, BallotMoments(detail=METHODS[self.method][0]())),
            Mixture.empty(),
        )

    def _solve(
        self, moments: BallotMoments, k: int, device: Device, rng: np.random.Generator
    ) -> Estimate:
        return METHODS[self.method][1](moments, k, device, rng)

    def _fit(self, state: TasteState, evidence: Evidence, rng: np.random.Generator) -> Fitted:
        wins, moment, panel = evidence.electorate.tally, evidence.moments.second, evidence.panel
        common = state.model.groups_alone().following(wins, 25)
        personal, residuals = None, {}
        if evidence.estimate:
            start = fitting.started(common, evidence.estimate, moment, wins)
            if self.polish:
                solution = fitting.polished(start, panel, starting_loadings(moment, rng))
                personal, residuals = solution.value, {"polish": solution.residual}
            else:
                personal = fitting.bare(start, panel)
        model = common if personal is None else personal
        if personal is None or len(personal) == 1:
            model = fitting.single(model, wins)
        islands = len(set(wins.islands().tolist()) - {-1})
        remark = f"; the items form {islands:,} islands that no vote connects" * (islands > 1)
        if personal is None and not (wins.matrix != wins.matrix.T).nnz:
            remark += "; every pair of items is tied, so their order is arbitrary"
        return Fitted(model, personal is not None, residuals, remark)


class MixedRankings(TasteEstimator[RankingSnapshot], base.Classifier):
    """The few rankings that users mix, each user's mix, and predictions of their next votes.

    Parameters
    ----------
    n_rankings
        The most rankings to find. There are fewer while the data supports fewer.
    method
        "tensor" works on items, and scales to thousands of them. "novel_pairs" works on ordered
        pairs, and needs many votes on each.
    max_users
        How many users may be active. Then the one who has been away longest becomes a stranger,
        although their votes stay in the model.
    max_items
        The most items to keep. Frequent newcomers replace the rarest.
    half_life
        How fast the past fades: a number of records, a `timedelta` of event time, or None.
    refresh_every
        Records between solves. By default at doubling counts, and once a half-life.
    polish
        Whether EM and a factor model improve on the moment estimate.
    device
        Where the moments are solved: "auto", "cpu" or "cuda".
    seed
        The same seed, records and refreshes give the same model. None draws one.

    Examples
    --------
    >>> import itertools, streamspec
    >>> model = streamspec.MixedRankings(n_rankings=3)
    >>> for user in range(100):
    ...     order = "abcdef" if user % 3 else "fedcba"
    ...     for better, worse in itertools.combinations(order, 2):
    ...         model.learn_one({"user": user, "left": better, "right": worse}, True)
    >>> model.refresh().reason
    'the data supports 2 of 3 groups'
    >>> sorted("".join(order) for order in model.snapshot().orders)
    ['abcdef', 'fedcba']
    >>> model.predict_one({"user": 3, "left": "b", "right": "e"}), model.rank(4, "fad")
    (False, ['a', 'd', 'f'])
    """

    family = "rankings"
    _size_setting = "n_rankings"
    _blocks_a_stream = 6

    def __init__(
        self,
        n_rankings: Size = 10,
        method: str = "tensor",
        *,
        max_users: int = DEFAULT_USERS,
        max_items: int = DEFAULT_ITEMS,
        half_life: HalfLife = None,
        refresh_every: int | None = None,
        polish: bool = True,
        device: str = "auto",
        seed: int | None = 0,
    ) -> None:
        check_size("n_rankings", n_rankings, MOST_GROUPS)
        check_choice("method", method, METHODS)
        algorithm = RankingAlgorithm(
            size=n_rankings,
            method=method,
            max_users=max_users,
            max_items=max_items,
            half_life=half_life,
            polish=polish,
            device=device,
        )
        super().__init__(algorithm, refresh_every, seed)
        self.n_rankings = n_rankings
        self.method = method

    def learn_one(
        self, x: Any, y: Any = None, t: Time | None = None, w: float | None = None
    ) -> None:
        """Learn from `{"user", "left", "right"}`, with `y` True if left won and 0.5 for a tie.

        Or from `{"user", "ranking": [best, [these, tie], worst]}`, which needs no `y`. The record
        counts `w` times: by default its own "count" or "weight", or else once.
        """
        self._learn(records.read_vote(x, y, w), self._timestamp(t))

    def learn_many(self, X: Any, y: Any = None, t: Any = None, w: Any = None) -> None:
        """`learn_one` for each row of a frame or dict of a list; if any is bad, for none."""
        self._learn_all(X, y, t, w, records.read_vote)

    def predict_proba_one(self, x: Any, t: Time | None = None, **_: Any) -> dict[Any, float]:
        """Under True, the chance that the user prefers "left" to "right"."""
        return self._current().predict_proba_one(self._asking(x))

    def predict_one(self, x: Any, t: Time | None = None, **_: Any) -> bool:
        """Whether the user prefers "left" to "right"."""
        return self._current().predict_one(self._asking(x))

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"n_rankings": 3}

    def _asking(self, x: Any) -> Mapping[str, Any]:
        left, right = records.pair_of(x)
        return {"left": left, "right": right, "user": self._taste(x.get("user"))}
