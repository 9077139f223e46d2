"""Scores of the tasks that predict a target: votes, ratings and rows."""

from collections import defaultdict
from math import log, log1p
from typing import Any, ClassVar

from typing_extensions import override

from streamspec.errors import BadRecord
from streamspec.evaluation.api import Scorer
from streamspec.experts import records as expert_records
from streamspec.experts.snapshot import ExpertSnapshot
from streamspec.preferences import records as preference_records
from streamspec.preferences.snapshot import RankingSnapshot, RatingSnapshot

MIN_PROBABILITY = 1e-13
TIE_SCORES = ("ties", "predicted_ties", "tie_log_loss")


class MeanScorer(Scorer):
    """Keeps weighted means. Of a score whose name ends in "rmse", it is given the squares."""

    unit: ClassVar[str]  # what is counted

    def __init__(self) -> None:
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._total_weight: float = 0

    @override
    def scores(self) -> dict[str, float]:
        if not self._total_weight:
            raise ValueError(f"there are no {self.unit} to score")
        means = {name: total / self._total_weight for name, total in self._sums.items()}
        roots = {name: mean**0.5 for name, mean in means.items() if name.endswith("rmse")}
        return {self.unit: self._total_weight} | means | roots

    def _count(self, weight: float = 1, **values: float) -> None:
        self._total_weight += int(weight) if weight == int(weight) else weight  # a count stays int
        for name, value in values.items():
            self._sums[name] += weight * float(value)


class VoteScorer(MeanScorer):
    """Scores a ranked list as the votes that it is learnt as, and a tie as half of each outcome.

    If there are ties, it also scores the prediction of whether a vote is one.
    """

    unit = "votes"

    def __init__(self, snapshot: RankingSnapshot) -> None:
        super().__init__()
        self._snapshot = snapshot

    @override
    def add(self, x: object, y: object) -> None:
        user, items, outcomes, weight, has_sides, _ = preference_records.read_vote(x, y)
        snapshot, is_known = self._snapshot, self._snapshot.knows(user)
        # Without sides the first item is the winner, so a position bias would seem to predict it.
        roles = preference_records.PAIR_FIELDS[has_sides]
        for first, second, outcome in zip(items[::2], items[1::2], outcomes, strict=True):
            pair = dict(zip(roles, (first, second), strict=True))
            own, stranger = {"user": user, **pair}, {"user": None, **pair}
            tie, is_tie = snapshot.predict_outcomes(own)["tie"], outcome == 0.5
            self._count(
                weight,
                log_loss=_log_loss(snapshot.predict_proba_one(own)[True], outcome),
                stranger_log_loss=_log_loss(snapshot.predict_proba_one(stranger)[True], outcome),
                known_users=is_known,
                ties=is_tie,
                predicted_ties=tie,
                tie_log_loss=_log_loss(tie, is_tie),
            )

    @override
    def scores(self) -> dict[str, float]:
        scores = super().scores()
        if ties := scores["ties"]:
            return scores | {"constant_tie_log_loss": _log_loss(ties, ties)}
        return {name: score for name, score in scores.items() if name not in TIE_SCORES}


class RatingScorer(MeanScorer):
    """Scores each rating with its user, and as if the user were unknown."""

    unit = "ratings"

    def __init__(self, snapshot: RatingSnapshot) -> None:
        super().__init__()
        self._snapshot = snapshot

    @override
    def add(self, x: object, y: object) -> None:
        snapshot = self._snapshot
        user, (item,), (rating,), *_ = preference_records.read_row(x, y)
        self._count(
            rmse=(snapshot.predict_one(user, item) - rating) ** 2,
            stranger_rmse=(snapshot.predict_one(None, item) - rating) ** 2,
            known_users=snapshot.knows(user),
        )


class RowScorer(MeanScorer):
    """Scores the experts' predictive distribution, beside the one least-squares line.

    The correction for drift suits only rows that continue the stream. So if there is one, the
    long-run model is scored too.
    """

    unit = "rows"

    def __init__(self, snapshot: ExpertSnapshot) -> None:
        super().__init__()
        self._snapshot = snapshot
        self._predictors = {"rmse": snapshot}
        if snapshot.is_drifting:
            self._predictors["long_run_rmse"] = snapshot.without_drift()

    @override
    def add(self, x: Any, y: Any) -> None:
        snapshot = self._snapshot
        cells = expert_records.read_cells(x, snapshot.encoder.categorical_columns)
        y = expert_records.read_number(y)
        if snapshot.columns and snapshot.columns.keys().isdisjoint(x):
            names = ", ".join(map(repr, snapshot.columns))
            raise BadRecord(f"it has none of the features {names:.200}")
        inputs, _ = snapshot.encoder.encode(*cells)
        forecast, line = snapshot.forecast(x), snapshot.common_line @ inputs
        low, high = forecast.interval(0.95)
        self._count(
            **{name: (each.predict_one(x) - y) ** 2 for name, each in self._predictors.items()},
            line_rmse=(line - y) ** 2,
            log_density=forecast.log_density(y),
            coverage=low <= y <= high,
        )


def _log_loss(probability: float, outcome: float) -> float:
    """Return the cross-entropy. It stays finite for a tie that the model has never seen."""
    probability = min(max(probability, MIN_PROBABILITY), 1 - MIN_PROBABILITY)
    return -(outcome * log(probability) + (1 - outcome) * log1p(-probability))
