"""The snapshots of a model of votes, and of a model of ratings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
from scipy.special import expit

from streamspec.errors import BadRecord, excerpt
from streamspec.preferences import records
from streamspec.preferences.answers import RankingAnswer, RatingAnswer
from streamspec.preferences.mixture import Mixture
from streamspec.preferences.snapshot import Taste, TasteSnapshot
from streamspec.preferences.stars import Stars
from streamspec.sketches.ballots import RATINGS, VOTES
from streamspec.sketches.tallies import Totals, Wins
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Token

SUREST = 30.0
"""Log-odds beyond which a probability would round to 1."""


@stored("ranking_snapshot")
@dataclass(frozen=True, eq=False, repr=False)
class RankingSnapshot(TasteSnapshot[Mixture]):
    """Rankings. In a group, P(a beats b) = σ(score a - score b), and a dispersion is Mallows's φ.

    A history is a list of the `(x, y)` that `learn_one` takes.
    """

    family, width = "rankings", VOTES

    island_of: Integers

    @staticmethod
    def extras(tally: Wins) -> dict[str, Any]:
        return {"island_of": tally.islands()}

    @property
    def islands(self) -> list[list[Token]]:
        """The sets of items that votes connect, largest first. Across two, order is a guess."""
        found: dict[int, list[Token]] = {}
        for item, island in zip(self.items, self.island_of.tolist(), strict=True):
            if island >= 0:
                found.setdefault(island, []).append(item)
        return sorted(found.values(), key=len, reverse=True)

    def predict_proba_one(self, x: Mapping[str, Any]) -> dict[bool, float]:
        """Under True, the chance that the user prefers "left" to "right"."""
        pair = self.rows_of(records.pair_of(x))[None]
        log_odds = float(self._model.log_odds(self._taste(x.get("user")).profile, pair)[0])
        log_odds = max(-SUREST, min(log_odds, SUREST))
        return {False: float(expit(-log_odds)), True: float(expit(log_odds))}

    def predict_one(self, x: Mapping[str, Any]) -> bool:
        chances = self.predict_proba_one(x)
        return chances[True] > chances[False]

    def answer(self, x: Mapping[str, Any]) -> RankingAnswer:
        return cast(RankingAnswer, super().answer(x))

    def shareable(self) -> Self:
        return replace(super().shareable(), island_of=self.island_of[~self.rare])

    def _read(self, record: Any) -> records.Entries:
        return records.read_vote(*_pair(record, "(x, y)"))

    def _predicted(self, taste: Taste, x: Mapping[str, Any]) -> dict[str, Any]:
        if "left" not in x and "right" not in x:
            return {}
        return {"left_wins": round(self.predict_proba_one({**x, "user": taste})[True], 6)}


@stored("rating_snapshot")
@dataclass(frozen=True, eq=False, repr=False)
class RatingSnapshot(TasteSnapshot[Stars]):
    """Taste groups behind ratings. Scores are the stars that a group would give, and a dispersion
    is the standard deviation of its users' ratings around them.

    A history is a list of `(item, rating)`.
    """

    family, width = "ratings", RATINGS

    @staticmethod
    def extras(tally: Totals) -> dict[str, Any]:
        return {}

    @property
    def scores(self) -> Floats:
        return self.model.scores.T + self.model.mean

    def predict_one(self, user: Any, item: Any) -> float:
        """The rating, within the scale that has been seen."""
        rows, (lowest, highest) = self.rows_of([records.as_name(item)]), self.model.scale
        stars = float(self._model.utilities(self._taste(user).profile, rows)[0])
        return max(lowest, min(stars, highest))

    def answer(self, x: Mapping[str, Any]) -> RatingAnswer:
        return cast(RatingAnswer, super().answer(x))

    def _order(self, taste: Taste, rows: Integers) -> Integers:
        if self.model.is_constant:
            return np.argsort(-np.append(self.counts, 0)[rows], kind="stable")
        return super()._order(taste, rows)

    def _best(self, scores: Floats, n: int | None) -> list[Token]:
        return super()._best(self.counts if self.model.is_constant else scores, n)

    def _read(self, record: Any) -> records.Entries:
        return records.read_rating(None, *_pair(record, "(item, rating)"))

    def _predicted(self, taste: Taste, x: Mapping[str, Any]) -> dict[str, Any]:
        return {"rating": float(f"{self.predict_one(taste, x['item']):.7g}")} if "item" in x else {}


def _pair(record: Any, form: str) -> Any:
    if not isinstance(record, tuple | list) or len(record) != 2:
        raise BadRecord(f"a history is a list of {form}, and {excerpt(record)} is not one")
    return record
