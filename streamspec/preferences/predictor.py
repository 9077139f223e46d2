"""Answer questions about users and items from a model. Snapshots and estimators both use this."""

import abc
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, ClassVar, Generic, cast

import numpy as np
from scipy.special import expit

from streamspec.core.settings import check_integer
from streamspec.core.snapshot import round_shares
from streamspec.core.tokens import format_token, swap_number_and_digits
from streamspec.errors import BadRecord, excerpt
from streamspec.preferences import records
from streamspec.preferences.answers import (
    ItemLists,
    PreferenceAnswer,
    RankingAnswer,
    RatingAnswer,
)
from streamspec.preferences.buffer import PreferenceBuffer
from streamspec.preferences.deviations import Deviations, infer_deviations
from streamspec.preferences.factor_model import RatingFactorModel
from streamspec.preferences.mixture import RankingMixture
from streamspec.preferences.model import PreferenceModel, PreferenceModelT, UserProfiles
from streamspec.sketches.user_histories import RATING_WIDTH, VOTE_WIDTH, UserHistories
from streamspec.solvers.bradley_terry import predict_ties
from streamspec.solvers.factors import VECTOR_SIZE
from streamspec.types import Floats, Integers, Token, float32

DEFAULT_LIST_LENGTH = 10
MAX_QUESTION_ENTRIES = 20_000
MAX_LOG_ODDS = 30.0
"""Log-odds are clipped to this size, so that no probability rounds to 1."""


@dataclass(frozen=True)
class Taste:
    """What a model has inferred about one user. It can be passed wherever a user's id can."""

    profile: UserProfiles
    known: bool  # whether any entry of the user names items that the model has
    model: PreferenceModel
    deviations: Deviations = field(default_factory=Deviations)
    rated: Integers = field(default_factory=lambda: np.zeros(0, np.intp))  # rows; none for votes
    history: tuple[Any, ...] = ()  # from which another model can infer its own profile


@dataclass(frozen=True, eq=False)
class Predictor(abc.ABC, Generic[PreferenceModelT]):
    """A model with the names of its items and the ids of its groups.

    The model's arrays have more rows than there are items, and the last one holds the prior for an
    unknown item. An estimator adds items and changes scores in place.
    """

    width: ClassVar[int]  # the number of items that an entry names

    model: PreferenceModelT
    ids: tuple[int, ...]
    items: Sequence[Token]
    rows: Mapping[Token, int]
    counts: Floats
    names: Mapping[Token, str]

    @property
    def unknown_row(self) -> int:
        """The row that stands for any item which the model lacks."""
        return len(self.model.overall) - 1

    @cached_property
    def stranger(self) -> Taste:
        """The taste of an unknown user, for whom the overall scores are the prediction."""
        mixes, factors = float32(self.model.weights[None]), np.zeros((1, VECTOR_SIZE), np.float32)
        return Taste(UserProfiles(mixes, factors), False, self.model)

    def find_rows(self, items: Iterable[Any]) -> Integers:
        """Find rows for a question, in which "21" may mean the item 21, and the reverse."""
        rows, unknown = self.rows, self.unknown_row
        found = [
            rows[item] if item in rows else rows.get(swap_number_and_digits(item), unknown)
            for item in map(records.as_name, items)
        ]
        return np.array(found, np.int32)

    def name_item(self, item: Any) -> str:
        """Return an item's display name, or else the item as text."""
        item = records.as_name(item)
        known = item if item in self.rows else swap_number_and_digits(item)
        return self.names.get(known) or format_token(item)

    def read_history(self, history: Iterable[Any]) -> Taste:
        """Infer a taste from records that a caller has listed."""
        history, buffer = tuple(history), PreferenceBuffer()
        for record in history:
            buffer.append((0, *self._read_record(record)[1:]))
            if len(buffer.values) > MAX_QUESTION_ENTRIES:
                raise BadRecord(f"a history has at most {MAX_QUESTION_ENTRIES:,} votes or ratings")
        numbers, *columns = buffer.read_user(0, self.width, MAX_QUESTION_ENTRIES)
        entries = self.to_history(self.find_rows(buffer.items.names)[numbers], *columns)
        return replace(self.infer_taste(entries), history=history)

    def to_history(self, rows: Integers, *columns: Any) -> UserHistories:
        """Make one history of the entries whose items are known. Its heaviest entry weighs 1."""
        history = UserHistories.from_entries(rows, *columns)
        if rows.max(initial=0) == self.unknown_row:
            history = history.filter_entries(rows.max(axis=1) < self.unknown_row)
        return history if history.weights.max(initial=0) == 1 else history.normalize_weights()[0]

    def infer_taste(self, history: UserHistories, profile: UserProfiles | None = None) -> Taste:
        """Infer a taste from such a history, given the user's profile if that is at hand."""
        if not history.n_entries:
            return self.stranger
        profile = profile or self.model.infer_profiles(history)
        taste = Taste(profile, True, self.model, infer_deviations(self.model, profile, history))
        return replace(taste, rated=history.items[:, 0]) if self.width == RATING_WIDTH else taste

    def adopt(self, taste: Taste) -> Taste:
        """Infer a taste again if it comes from another model."""
        return taste if taste.model is self.model else self.read_history(taste.history)

    def memberships(self, taste: Taste) -> dict[int, float]:
        """Return a user's share in each group, by id."""
        mix = taste.profile.mixes[0].astype(np.float64)
        return dict(zip(self.ids, (mix / (mix.sum() or 1)).tolist(), strict=True))

    def measure_overall(self, rows: Integers) -> Floats:
        """Return the numbers by which the leaderboard sorts these items."""
        return self.model.overall[rows] / self.model.unit

    def sort_rows(self, taste: Taste, rows: Integers) -> Integers:
        """Return positions in `rows`, with that of the item which the user likes most first."""
        if not taste.known:
            return np.argsort(-self.measure_overall(rows), kind="stable")
        return self.model.sort_items(taste.profile, rows, taste.deviations.look_up(0, rows))

    def rank(self, taste: Taste, items: Iterable[Any] | None) -> list[Any]:
        """Sort the given items, or else all of them."""
        if items is None:
            return self._list_best(taste, None, np.zeros(0, np.intp))
        # A set's own order would make the order of ties differ between processes.
        given = tuple(sorted(items, key=ascii) if isinstance(items, set | frozenset) else items)
        return [given[i] for i in self.sort_rows(taste, self.find_rows(given)).tolist()]

    def recommend(self, taste: Taste, n: int | None, exclude: Iterable[Any]) -> list[Token]:
        """List the best n items that the user has not rated, and that are not excluded."""
        if isinstance(exclude, str) or not np.iterable(exclude):
            raise BadRecord(f"exclude is a list of items, not {excerpt(exclude)}")
        if n is not None:
            check_integer("n", n, 0)
        return self._list_best(taste, n, np.append(taste.rated, self.find_rows(exclude)))

    def add_users(self, subjects: list[Any], mixes: Floats, known: list[bool]) -> list[Any]:
        """Complete, in place, answers that so far tell of their items, with their users' groups."""
        totals = mixes.sum(axis=1, keepdims=True, dtype=np.float64)
        all_shares = round_shares(self.ids, mixes / np.where(totals, totals, 1))
        for answer, is_known, shares in zip(subjects, known, all_shares, strict=True):
            answer["known"], answer["group"] = is_known, next(iter(shares), None)
            answer["shares"] = shares
        return subjects

    @abc.abstractmethod
    def answer(self, taste: Taste, x: Mapping[str, Any]) -> PreferenceAnswer:
        """Answer a question about this user, as JSON data."""

    @abc.abstractmethod
    def _read_record(self, record: Any) -> records.ParsedRecord:
        """Check one record of a history."""

    def _list_best(self, taste: Taste, n: int | None, left_out: Integers) -> list[Token]:
        order = self.sort_rows(taste, np.arange(len(self.items)))
        is_kept = np.ones(len(self.model.overall), bool)
        is_kept[left_out] = False
        return [self.items[row] for row in order[is_kept[order]][:n].tolist()]

    def _answer_for(self, taste: Taste, x: Mapping[str, Any], named: list[Any]) -> PreferenceAnswer:
        """Answer what votes and ratings share. `named` is the pair or the item in question."""
        lists: ItemLists = {}
        if "items" in x:
            excluded = set(map(_to_text, x.get("exclude", ())))
            ranking = [i for i in self.rank(taste, x["items"]) if _to_text(i) not in excluded]
            lists["ranking"] = ranking[: x.get("top")]
        elif not named:
            n = x.get("top", DEFAULT_LIST_LENGTH)
            lists["ranking"] = self.recommend(taste, n, x.get("exclude", ()))
        if self.names and "ranking" in lists:
            lists["names"] = list(map(self.name_item, lists["ranking"]))
        named = [*named, *x.get("items", ())]
        is_unknown = self.find_rows(named) == self.unknown_row
        if is_unknown.any():
            lists["unknown"] = list(compress(named, is_unknown))
        answer: PreferenceAnswer = self.add_users([lists], taste.profile.mixes, [taste.known])[0]
        return answer


class VotePredictor(Predictor[RankingMixture]):
    """Predicts votes."""

    width = VOTE_WIDTH

    def predict_log_odds(self, taste: Taste, x: Mapping[str, Any]) -> float:
        """Return the log-odds of the first item's share of the win, in the pair that `x` names."""
        *pair, has_sides = records.read_pair(x)
        rows, model = self.find_rows(pair), self.model
        if taste.known:
            log_odds = float(model.predict_log_odds(taste.profile, rows[None])[0])
        else:
            log_odds = float(model.overall[rows[0]] - model.overall[rows[1]])
        if len(taste.deviations.codes):
            first, second = taste.deviations.look_up(0, rows).tolist()
            log_odds += first - second
        return max(-MAX_LOG_ODDS, min(log_odds + has_sides * model.position_bias, MAX_LOG_ODDS))

    def predict_shares(self, taste: Taste, x: Mapping[str, Any]) -> dict[bool, float]:
        """Return the first item's expected share of the win under True, and the second's."""
        log_odds = self.predict_log_odds(taste, x)
        return {False: float(expit(-log_odds)), True: float(expit(log_odds))}

    def predict_outcomes(self, taste: Taste, x: Mapping[str, Any]) -> dict[str, float]:
        """Return the probabilities of a win for the first item, a tie, and a win for the second."""
        outcomes = self._find_outcomes(np.array(self.predict_log_odds(taste, x)))
        return dict(zip(("left", "tie", "right"), map(float, outcomes), strict=True))

    def describe_votes(self, log_odds: Floats) -> list[dict[str, Any]]:
        """Start an answer for each pair."""
        left, tie, _ = self._find_outcomes(log_odds.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS))
        rows = zip((left + tie / 2).round(6).tolist(), tie.round(6).tolist(), strict=True)
        return [{"left_wins": left_wins, "tie": tie} for left_wins, tie in rows]

    def answer(self, taste: Taste, x: Mapping[str, Any]) -> RankingAnswer:
        """Predict the pair that the question names, and rank its items."""
        if x.keys().isdisjoint(("left", "right", "winner", "loser")):
            return cast(RankingAnswer, self._answer_for(taste, x, []))
        (vote,) = self.describe_votes(np.array([self.predict_log_odds(taste, x)]))
        # Beside "left" and "right", a "winner" is an outcome such as "tie", and no item.
        named = [x[key] for key in records.PAIR_FIELDS[records.read_pair(x)[2]]]
        return cast(RankingAnswer, {**vote, **self._answer_for(taste, x, named)})

    def _find_outcomes(self, log_odds: Floats) -> tuple[Floats, Floats, Floats]:
        first, second = expit(log_odds), expit(-log_odds)
        tie = predict_ties(np.minimum(first, second), self.model.tie_rate)
        return np.maximum(first - tie / 2, 0), tie, np.maximum(second - tie / 2, 0)

    def _read_record(self, record: Any) -> records.ParsedRecord:
        return records.read_vote(*_unpack(record, "(x, y)"))


class RatingPredictor(Predictor[RatingFactorModel]):
    """Predicts ratings."""

    width = RATING_WIDTH

    def predict_rating(self, taste: Taste, item: Any) -> float:
        """Predict a rating, within the range that has been seen."""
        rows = self.find_rows([item])
        rating = self.model.predict_unclipped(taste.profile, rows) + taste.deviations.look_up(
            0, rows
        )
        lowest, highest = self.model.rating_range
        return max(lowest, min(float(rating[0]), highest))

    def measure_overall(self, rows: Integers) -> Floats:
        """Return the overall scores, or the numbers of ratings if all ratings are equal."""
        return self.counts[rows] if self.model.is_constant else super().measure_overall(rows)

    def sort_rows(self, taste: Taste, rows: Integers) -> Integers:
        """Sort by predicted rating. Equal ratings show no taste."""
        return super().sort_rows(self.stranger if self.model.is_constant else taste, rows)

    def answer(self, taste: Taste, x: Mapping[str, Any]) -> RatingAnswer:
        """Predict the item that the question names, and rank its items."""
        if "item" not in x:
            return cast(RatingAnswer, self._answer_for(taste, x, []))
        rating = describe_rating(self.predict_rating(taste, x["item"]))
        return cast(RatingAnswer, {**rating, **self._answer_for(taste, x, [x["item"]])})

    def _read_record(self, record: Any) -> records.ParsedRecord:
        return records.read_rating(None, *_unpack(record, "(item, rating)"))


def describe_rating(rating: float) -> dict[str, Any]:
    """Start the answer for an item, with as many digits as single precision has."""
    return {"rating": float(f"{rating:.7g}")}


def _to_text(item: Any) -> Token:
    """Give both spellings of a number one form."""
    name = records.as_name(item)
    return str(name) if isinstance(name, int) else name


def _unpack(record: Any, form: str) -> tuple[Any, Any]:
    if not isinstance(record, tuple | list) or len(record) != 2:
        raise BadRecord(f"a history is a list of {form}, and {excerpt(record)} is not one")
    return record[0], record[1]
