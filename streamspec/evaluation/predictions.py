"""Scores of the families that predict a target."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamspec.errors import BadRecord
from streamspec.experts import records as rows
from streamspec.experts.snapshot import ExpertSnapshot
from streamspec.preferences import records
from streamspec.preferences.snapshot import RankingSnapshot, RatingSnapshot


class Means:
    """A figure whose name ends in "rmse" is given as squares."""

    noun = "records"

    def __init__(self) -> None:
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._n: float = 0

    def figures(self) -> dict[str, float]:
        if not self._n:
            raise ValueError(f"there are no {self.noun} to score")
        means = {name: total / self._n for name, total in self._sums.items()}
        roots = {name: mean**0.5 for name, mean in means.items() if name.endswith("rmse")}
        return {self.noun: self._n} | means | roots

    def _count(self, weight: float = 1, **values: float) -> None:
        self._n += int(weight) if weight == int(weight) else weight
        for name, value in values.items():
            self._sums[name] += weight * float(value)


class VoteScores(Means):
    """A ranked list counts as the votes that it is learnt as, and a tie as half of each outcome."""

    noun = "votes"

    def __init__(self, snapshot: RankingSnapshot) -> None:
        super().__init__()
        self._snapshot = snapshot

    def add(self, x: Any, y: Any) -> None:
        snapshot, (user, items, outcomes, weight) = self._snapshot, records.read_vote(x, y)
        is_known = snapshot.knows(user)
        for left, right, won in zip(items[::2], items[1::2], outcomes, strict=True):
            own, stranger = (
                snapshot.predict_proba_one({"user": who, "left": left, "right": right})
                for who in (user, None)
            )
            self._count(
                weight,
                log_loss=_log_loss(own, won),
                stranger_log_loss=_log_loss(stranger, won),
                known_users=is_known,
            )


class RatingScores(Means):
    noun = "ratings"

    def __init__(self, snapshot: RatingSnapshot) -> None:
        super().__init__()
        self._snapshot = snapshot

    def add(self, x: Any, y: Any) -> None:
        user, (item,), (stars,), _ = records.read_row(x, y)
        own, stranger = (self._snapshot.predict_one(who, item) - stars for who in (user, None))
        self._count(rmse=own**2, stranger_rmse=stranger**2, known_users=self._snapshot.knows(user))


class RowScores(Means):
    noun = "rows"

    def __init__(self, snapshot: ExpertSnapshot) -> None:
        super().__init__()
        self._snapshot = snapshot

    def add(self, x: Any, y: Any) -> None:
        snapshot, cells, y = (
            self._snapshot,
            rows.read_cells(x, self._snapshot.codes),
            rows.read_number(y),
        )
        if snapshot.columns and snapshot.columns.keys().isdisjoint(x):
            names = ", ".join(map(repr, snapshot.columns))
            raise BadRecord(f"it has none of the features {names:.200}")
        forecast, line = snapshot.forecast(x), snapshot.common_line @ snapshot.inputs(*cells)[0]
        low, high = forecast.interval(0.95)
        self._count(
            rmse=(snapshot.predict_one(x) - y) ** 2,
            line_rmse=(line - y) ** 2,
            log_density=forecast.log_density(y),
            coverage=low <= y <= high,
        )


def _log_loss(chances: Mapping[bool, float], won: float) -> float:
    return -float(won * np.log(chances[True]) + (1 - won) * np.log(chances[False]))
