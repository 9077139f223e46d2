"""What the snapshots of votes and of ratings share: groups, items, and inference for a user."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, ClassVar, Generic, Self

import numpy as np

from streamspec.core.snapshot import Snapshot
from streamspec.core.tokens import format_token, normalize_name, swap_number_and_digits
from streamspec.errors import BadRecord
from streamspec.preferences.answers import (
    GroupDescription,
    ItemLists,
    PreferenceAnswer,
    PreferenceDescription,
)
from streamspec.preferences.buffer import repeat_records
from streamspec.preferences.model import PreferenceModel, PreferenceModelT, UserProfiles
from streamspec.preferences.records import ParsedRecord, as_name, as_user, normalize_token
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.user_histories import UserHistories
from streamspec.types import Floats, Integers, Mask, Token, float32

DEFAULT_LIST_LENGTH = 10
FAVOURITE_PRIOR_COUNT = 50
MAX_QUESTION_ENTRIES = 20_000
LABEL_LENGTH, LABEL_SEPARATOR = 4, " > "


@dataclass(frozen=True)
class Taste:
    """What a model has inferred about one user. It can be passed wherever a user's id can."""

    profile: UserProfiles
    known: bool  # whether any entry of the user names items that the model has
    model: PreferenceModel[Any]
    history: tuple[Any, ...] = ()  # from which another model can infer its own profile


@dataclass(frozen=True, eq=False, repr=False)
class PreferenceSnapshot(Snapshot, Generic[PreferenceModelT]):
    """Taste groups at one point in the stream, and the means to place a user among them."""

    width: ClassVar[int]  # the number of items that an entry names

    items: tuple[Token, ...]
    counts: Floats  # (n_items,)
    rare: Mask  # (n_items,): named by too few users to be shared
    model: PreferenceModelT
    users: tuple[Token, ...]
    user_mixes: Floats  # (n_users, k)
    user_factors: Floats  # (n_users, VECTOR_SIZE)
    shares_users: bool
    has_normal_names: bool = field(default=False, kw_only=True)  # an older file's are as they came

    @property
    def scores(self) -> Floats:
        """Each group's score for each item, (n_groups, n_items), in the order of `ids`."""
        return self.model.scores.T.copy()

    @property
    def dispersions(self) -> Floats:
        """How widely each group's entries scatter around its scores, in the order of `ids`."""
        return self.model.dispersions.copy()

    @property
    def orders(self) -> list[list[Token]]:
        """For each group, in the order of `ids`, the items with the best first."""
        return [self._list_best(scores, None) for scores in self.scores]

    def favourites(self, n: int = DEFAULT_LIST_LENGTH) -> dict[int, list[Token]]:
        """List the items that each group likes most beyond the other groups.

        Parameters
        ----------
        n : int
            The largest number of items for a group.

        Returns
        -------
        dict
            A list of items for each id. An item with few entries is discounted.
        """
        scores = self.scores
        confidence = np.sqrt(self.counts / (self.counts + FAVOURITE_PRIOR_COUNT))
        excess = (scores - self.weights @ scores) * confidence
        return {
            group: self._list_best(row, min(n, int(np.sum(row > 1e-9))))
            for group, row in zip(self.ids, excess, strict=True)
        }

    def labels(self) -> dict[int, str]:
        """Return each group's best few items, by id. Only those that are safe to share appear."""
        shared = self.shareable()
        return {
            group: _format_label(shared._list_best(scores, LABEL_LENGTH))
            for group, scores in zip(self.ids, shared.scores, strict=True)
        }

    def knows(self, user: Any) -> bool:
        """Say whether the snapshot has a profile of a user.

        Parameters
        ----------
        user : str, int, tuple, Taste or None
            The user's name, or a result of `taste`.

        Returns
        -------
        bool
            If False, predictions for the user are those for the whole population.
        """
        return self._find_taste(user).known

    def memberships(self, user: Any) -> dict[int, float]:
        """Return a user's share in each group.

        Parameters
        ----------
        user : str, int, tuple, Taste or None
            The user's name, or a result of `taste`.

        Returns
        -------
        dict
            The shares, by id. Those of an unknown user are the `weights`.
        """
        mix = self._find_taste(user).profile.mixes[0].astype(np.float64)
        return dict(zip(self.ids, (mix / (mix.sum() or 1)).tolist(), strict=True))

    def rank(self, user: Any, items: Iterable[Any] | None = None) -> list[Any]:
        """Sort items by how much a user will like them.

        Parameters
        ----------
        user : str, int, tuple, Taste or None
            The user's name, or a result of `taste`.
        items : iterable, optional
            By default every item. An unknown item is taken to be average.

        Returns
        -------
        list
            The items as they were given, the best first.
        """
        rows: Integers
        if items is None:
            given, rows = self.items, np.arange(len(self.items))
        else:
            # A set's own order would make the order of ties differ between processes.
            given = tuple(sorted(items, key=ascii) if isinstance(items, set | frozenset) else items)
            rows = self._find_rows(map(as_name, given))
        return [given[i] for i in self._sort_items(self._find_taste(user), rows).tolist()]

    def taste(self, history: Iterable[Any]) -> Taste:
        """Infer the taste of someone who is known only by their history.

        Parameters
        ----------
        history : iterable
            Votes as `(x, y)`, or ratings as `(item, rating)`.

        Returns
        -------
        Taste
            An object to pass in place of a user.

        Raises
        ------
        BadRecord
            If a record is bad, or there are more than 20,000 votes or ratings.
        """
        history = tuple(history)
        items, values, weights = _flatten_records(map(self._read_record, history))
        rows = self._find_rows(items).reshape(-1, self.width)
        return replace(self.infer_taste(rows, values, weights), history=history)

    def sharing_users(self) -> Self:
        """Allow the users' names and profiles to be saved.

        Returns
        -------
        RankingSnapshot or RatingSnapshot
            A copy whose `save` keeps the active users. The file is then personal data.
        """
        return replace(self, shares_users=True)

    def shareable(self) -> Self:
        """Return this snapshot without its rare items, and without its users unless asked."""
        is_kept, users = ~self.rare, slice(None if self.shares_users else 0)
        items, reason = tuple(compress(self.items, is_kept)), self.reason
        if self.items and not items:
            reason += "; no item is shared, since none has enough users"

        # A label may date from when the stream had one user, or name an item since evicted.
        safe_names = set(_format_label(items).split(LABEL_SEPARATOR))

        def redact(label: str) -> str:
            names = label.split(LABEL_SEPARATOR)
            return LABEL_SEPARATOR.join(n for n in names if {n, normalize_name(n)} & safe_names)

        return replace(
            self,
            reason=reason,
            history=replace(self.history, labels=tuple(map(redact, self.history.labels))),
            events=tuple(replace(event, label=redact(event.label)) for event in self.events),
            items=items,
            counts=self.counts[is_kept],
            rare=self.rare[is_kept],
            model=self.model.reindex(Reindexing.drop_and_compact(is_kept)),
            users=self.users[users],
            user_mixes=self.user_mixes[users].copy(),
            user_factors=self.user_factors[users].copy(),
        )

    def describe(self, n: int = DEFAULT_LIST_LENGTH) -> PreferenceDescription:
        """Summarise the groups as JSON data, with each one's n best and favourite items."""
        scores, favourites = self.scores, self.favourites(n)
        groups = [
            GroupDescription(
                id=self.ids[row],
                weight=float(self.weights[row]),
                dispersion=float(self.model.dispersions[row]),
                best=self._list_best(scores[row], n),
                favourites=favourites[self.ids[row]],
            )
            for row in np.argsort(-self.weights, kind="stable")
        ]
        return {"n_seen": self.n_seen, "ready": self.ready, "reason": self.reason, "groups": groups}

    def portable(self) -> dict[str, Any]:
        """Return the summary, and all that a program without streamspec needs to predict."""
        return {
            "family": self.family,
            **self.describe(),
            "ids": self.ids,
            "weights": self.weights,
            "dispersions": self.dispersions,
            "items": self.items,
            "scores": self.scores,
            **self.model.portable(),
            "stranger_factors": self._prior_taste.profile.factors[0],
            "users": self.users,
            "user_mixes": self.user_mixes,
            "user_factors": self.user_factors,
        }

    # The estimator holds its users' entries, and infers from them through these three methods.

    def find_exact_rows(self, items: Iterable[Token]) -> Integers:
        """Return the row of each normalised name, or `len(items)` for an unknown one."""
        return np.array([self._item_rows.get(item, len(self.items)) for item in items], np.int32)

    def infer_taste(self, rows: Integers, values: Floats, weights: Floats) -> Taste:
        """Infer a taste from entries, whose items are given as rows, (n_entries, width)."""
        history = UserHistories.from_entries(rows, values, weights)
        history = history.filter_entries(rows.max(axis=1) < len(self.items))
        profile = self._padded_model.infer_profiles(history.normalize_weights()[0])
        return Taste(profile, history.n_entries > 0, self.model)

    def with_users(self, users: tuple[Token, ...], histories: UserHistories) -> Self:
        """Return this snapshot with the profiles of these users."""
        mixes, factors = self._padded_model.infer_profiles(histories.normalize_weights()[0])
        return replace(self, users=users, user_mixes=mixes, user_factors=factors)

    def _read_record(self, record: Any) -> ParsedRecord:
        """Check one record of a history."""
        raise NotImplementedError

    def _sort_items(self, taste: Taste, rows: Integers) -> Integers:
        return self._padded_model.sort_items(taste.profile, rows)

    def _list_best(self, scores: Floats, n: int | None) -> list[Token]:
        return [self.items[row] for row in np.argsort(-scores, kind="stable")[:n].tolist()]

    def _read_asker(self, x: Mapping[str, Any]) -> Taste:
        """Return the taste of the user, or of the history, that a question is about."""
        return self.taste(x["history"]) if "history" in x else self._find_taste(x.get("user"))

    def _answer_for(self, taste: Taste, x: Mapping[str, Any], ranks_all: bool) -> PreferenceAnswer:
        """Answer what votes and ratings share. `ranks_all` applies to a question without items."""
        lists: ItemLists = {}
        if "items" in x:
            lists["ranking"] = self.rank(taste, x["items"])[: x.get("top")]
        elif ranks_all:
            lists["ranking"] = self.rank(taste)[: x.get("top", DEFAULT_LIST_LENGTH)]
        named = [*(x[key] for key in ("left", "right", "item") if key in x), *x.get("items", ())]
        is_unknown = self._find_rows(map(as_name, named)) == len(self.items)
        if is_unknown.any():
            lists["unknown"] = list(compress(named, is_unknown))
        shares = self._shares(self.memberships(taste).values())
        return {**lists, "known": taste.known, "group": next(iter(shares), None), "shares": shares}

    def _find_rows(self, items: Iterable[Token]) -> Integers:
        """Find rows for a question, in which "21" may mean the item 21, and the reverse."""
        rows, unknown = self._item_rows, len(self.items)
        found = [
            rows[item] if item in rows else rows.get(swap_number_and_digits(item), unknown)
            for item in items
        ]
        return np.array(found, np.int32)

    def _find_taste(self, user: Any) -> Taste:
        if isinstance(user, Taste):
            return user if user.model is self.model else self.taste(user.history)
        row = self._user_rows.get(choose_spelling(as_user(user), self._user_rows))
        if row is None:
            return self._prior_taste
        profile = UserProfiles(self.user_mixes[row][None], self.user_factors[row][None])
        return Taste(profile, True, self.model)

    @cached_property
    def _padded_model(self) -> PreferenceModelT:
        """The model with one more row, which holds the prior for unknown items."""
        return self.model.reindex(Reindexing(np.arange(len(self.items)), len(self.items) + 1))

    @cached_property
    def _item_rows(self) -> dict[Token, int]:
        if self.has_normal_names:
            return {item: row for row, item in enumerate(self.items)}
        by_count = np.argsort(self.counts, kind="stable").tolist()  # the commonest spelling wins
        return {normalize_token(self.items[row]): row for row in by_count}

    @cached_property
    def _user_rows(self) -> dict[Token, int]:
        users = self.users if self.has_normal_names else map(normalize_token, self.users)
        return {user: row for row, user in enumerate(users)}

    @cached_property
    def _prior_taste(self) -> Taste:
        return self.taste(())


def choose_spelling(name: Any, *known: Container[Token]) -> Any:
    """Return a name if it is known, or else its other spelling: a table has "21" for JSON's 21."""
    return name if any(name in names for names in known) else swap_number_and_digits(name)


def _format_label(items: Iterable[Token]) -> str:
    return LABEL_SEPARATOR.join(map(format_token, items))


def _flatten_records(records: Iterable[ParsedRecord]) -> tuple[list[Token], Floats, Floats]:
    """Return the items in turn, the values and the weights of the entries in one user's records."""
    record_items, record_values, record_weights, n_entries = [], [], [], 0
    for _, items, values, weight in records:
        n_entries += len(values)
        if n_entries > MAX_QUESTION_ENTRIES:
            raise BadRecord(f"a history has at most {MAX_QUESTION_ENTRIES:,} votes or ratings")
        if weight:
            record_items.append(items)
            record_values.append(values)
            record_weights.append(weight)
    lengths = np.array([len(values) for values in record_values], np.intp)
    copies, weights = repeat_records(np.zeros_like(lengths), lengths, np.array(record_weights))
    return (
        [item for i in copies.tolist() for item in record_items[i]],
        float32([value for i in copies.tolist() for value in record_values[i]]),
        float32(weights).repeat(lengths[copies]),
    )
