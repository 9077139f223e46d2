"""Taste groups at one moment."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

import numpy as np

from streamspec.core.snapshot import Snapshot
from streamspec.core.tokens import format_token, normalize_name, swap_number_and_digits
from streamspec.errors import BadRecord
from streamspec.preferences.answers import GroupDescription, PreferenceAnswer, PreferenceDescription
from streamspec.preferences.model import Model, Profiles
from streamspec.preferences.records import Entries, as_name, as_user, normalize_token
from streamspec.preferences.repeats import repeat_records
from streamspec.sketches.ballots import Ballots
from streamspec.sketches.reindexing import Reindexing
from streamspec.types import Floats, Integers, Mask, Token, float32

M = TypeVar("M", bound=Model)
SHOWN = 10
LONGEST_HISTORY = 20_000
BEATS = " > "


@dataclass(frozen=True)
class Taste:
    """What is known of one user. It can stand wherever a user's id can."""

    profile: Profiles
    known: bool
    model: Model
    history: tuple[Any, ...] = ()  # from which another model can work it out again


@dataclass(frozen=True, eq=False, repr=False)
class TasteSnapshot(Snapshot, Generic[M]):
    """The groups, and the means to place a user among them."""

    width: ClassVar[int]

    items: tuple[Token, ...]
    counts: Floats
    """How many votes or ratings each item has had, decayed."""
    rare: Mask
    """Items that fewer than five users have named, which `save` leaves out."""
    model: M
    users: tuple[Token, ...]
    """The active users, which `save` leaves out too, unless after `sharing_users`."""
    user_mixes: Floats
    user_factors: Floats
    shares_users: bool
    has_normal_names: bool = field(default=False, kw_only=True)
    """False in an older file, which has each name as it came."""

    @property
    def scores(self) -> Floats:
        """(ids, items)."""
        return self.model.scores.T.copy()

    @property
    def dispersions(self) -> Floats:
        return self.model.dispersions.copy()

    @property
    def orders(self) -> list[list[Token]]:
        """For each id, the items with the best first."""
        return [self._best(scores, None) for scores in self.scores]

    def favourites(self, n: int = SHOWN) -> dict[int, list[Token]]:
        """For each id, the items that it likes most beyond the others, well-known ones first."""
        scores = self.scores
        surplus = (scores - self.weights @ scores) * np.sqrt(self.counts / (self.counts + 50))
        fond = zip(self.ids, surplus, strict=True)
        return {i: self._best(each, min(n, int(np.sum(each > 1e-9)))) for i, each in fond}

    def labels(self) -> dict[int, str]:
        shared = self.shareable()
        best = (shared._best(scores, 4) for scores in shared.scores)
        return {
            i: BEATS.join(map(format_token, items)) for i, items in zip(self.ids, best, strict=True)
        }

    def knows(self, user: Any) -> bool:
        return self._taste(user).known

    def memberships(self, user: Any) -> dict[int, float]:
        """A user's share in each group, by id. A stranger's are the `weights`."""
        mix = self._taste(user).profile.mixes[0].astype(np.float64)
        return dict(zip(self.ids, (mix / (mix.sum() or 1)).tolist(), strict=True))

    def rank(self, user: Any, items: Iterable[Any] | None = None) -> list[Any]:
        """The items, or else every item, with those that the user will like most first."""
        rows: Integers
        if items is None:
            given, rows = self.items, np.arange(len(self.items))
        else:
            given = tuple(sorted(items, key=ascii) if isinstance(items, set | frozenset) else items)
            rows = self.rows_of(map(as_name, given))
        return [given[i] for i in self._order(self._taste(user), rows).tolist()]

    def taste(self, history: Iterable[Any]) -> Taste:
        """The taste of someone with this history, to pass in place of a user."""
        history, records, room = tuple(history), [], LONGEST_HISTORY
        for record in history:
            records.append(self._read(record))
            if (room := room - len(records[-1][2])) < 0:
                raise BadRecord(f"a history has at most {LONGEST_HISTORY:,} votes or ratings")
        records = [record for record in records if record[3]]
        lengths = np.array([len(record[2]) for record in records], np.intp)
        weights = np.array([record[3] for record in records])
        copies, weights = repeat_records(0 * lengths, lengths, weights)
        records = [records[i] for i in copies.tolist()]
        rows = self.rows_of(item for record in records for item in record[1])
        values = float32([value for record in records for value in record[2]])
        weights = float32(weights).repeat(lengths[copies])
        taste = self.taste_from(rows.reshape(-1, self.width), values, weights)
        return replace(taste, history=history)

    def sharing_users(self) -> Self:
        """This snapshot, but one whose `save` keeps the users' ids and profiles."""
        return replace(self, shares_users=True)

    def shareable(self) -> Self:
        kept, users = ~self.rare, slice(None if self.shares_users else 0)
        items = tuple(item for item, keep in zip(self.items, kept, strict=True) if keep)
        # A label may date from when the stream had one user, or name an item since evicted.
        names = set(BEATS.join(map(format_token, items)).split(BEATS))

        def censor(label: str) -> str:
            return BEATS.join(n for n in label.split(BEATS) if {n, normalize_name(n)} & names)

        remark = (
            "; no item is shared, since none has enough users" if self.items and not items else ""
        )
        return replace(
            self,
            reason=self.reason + remark,
            history=replace(self.history, labels=tuple(map(censor, self.history.labels))),
            events=tuple(replace(event, label=censor(event.label)) for event in self.events),
            items=items,
            counts=self.counts[kept],
            rare=self.rare[kept],
            model=self.model.reindex(Reindexing.selecting(kept)),
            users=self.users[users],
            user_mixes=self.user_mixes[users].copy(),
            user_factors=self.user_factors[users].copy(),
        )

    def answer(self, x: Mapping[str, Any]) -> PreferenceAnswer:
        """`x` has a "user" or a "history", and perhaps "items" to rank and how many "top" ones."""
        taste = self.taste(x["history"]) if "history" in x else self._taste(x.get("user"))
        answer = self._predicted(taste, x)
        if not answer or "items" in x:
            top = x.get("top", None if "items" in x else SHOWN)
            answer["ranking"] = self.rank(taste, x.get("items"))[:top]
        named = [*(x[key] for key in ("left", "right", "item") if key in x), *x.get("items", ())]
        rows = self.rows_of(map(as_name, named))
        if unknown := [i for i, row in zip(named, rows, strict=True) if row == len(self.items)]:
            answer["unknown"] = unknown
        shares = self._shares(self.memberships(taste).values())
        answer |= {"known": taste.known, "group": next(iter(shares), None), "shares": shares}
        return cast(PreferenceAnswer, answer)

    def describe(self, n: int = SHOWN) -> PreferenceDescription:
        scores, favourites = self.scores, self.favourites(n)
        groups: list[GroupDescription] = [
            {
                "id": self.ids[row],
                "weight": float(self.weights[row]),
                "dispersion": float(self.model.dispersions[row]),
                "best": self._best(scores[row], n),
                "favourites": favourites[self.ids[row]],
            }
            for row in np.argsort(-self.weights, kind="stable")
        ]
        return {"n_seen": self.n_seen, "ready": self.ready, "reason": self.reason, "groups": groups}

    def portable(self) -> dict[str, Any]:
        stranger = self._stranger.profile
        return {
            "family": self.family,
            **self.describe(),
            "ids": self.ids,
            "weights": self.weights,
            "dispersions": self.dispersions,
            "items": self.items,
            "scores": self.scores,
            **self.model.portable(),
            "stranger_factors": stranger.factors[0],
            "users": self.users,
            "user_mixes": self.user_mixes,
            "user_factors": self.user_factors,
        }

    # For the estimators

    def rows_of(self, items: Iterable[Token]) -> Integers:
        """An unknown item gets the row after the last, which holds the prior."""
        rows, unknown = self._rows, len(self.items)
        return np.array(
            [
                rows[item] if item in rows else rows.get(swap_number_and_digits(item), unknown)
                for item in items
            ],
            np.int32,
        )

    def exact_rows_of(self, items: Iterable[Token]) -> Integers:
        """For learnt entries, in which 21 and "21" are two items."""
        return np.array([self._rows.get(item, len(self.items)) for item in items], np.int32)

    def taste_from(self, rows: Integers, values: Floats, weights: Floats) -> Taste:
        ballot = Ballots(np.array([0, len(values)]), np.zeros(1), rows, values, weights)
        ballot = ballot.where(rows.max(axis=1) < len(self.items))
        return Taste(self._model.profiles(ballot.rescaled()[0]), len(ballot.values) > 0, self.model)

    def with_users(self, users: tuple[Token, ...], ballots: Ballots) -> Self:
        mixes, factors = self._model.profiles(ballots.rescaled()[0])
        return replace(self, users=users, user_mixes=mixes, user_factors=factors)

    # Each family's

    def _read(self, record: Any) -> Entries:
        raise NotImplementedError

    def _predicted(self, taste: Taste, x: Mapping[str, Any]) -> dict[str, Any]:
        """The answer, if `x` asks about one pair or item."""
        raise NotImplementedError

    def _order(self, taste: Taste, rows: Integers) -> Integers:
        """Positions in `rows`, with the item that this user likes most first."""
        return self._model.order(taste.profile, rows)

    # Internals

    def _taste(self, user: Any) -> Taste:
        if isinstance(user, Taste):
            return user if user.model is self.model else self.taste(user.history)
        row = self._user_rows.get(known_as(as_user(user), self._user_rows))
        if row is None:
            return self._stranger
        return Taste(
            Profiles(self.user_mixes[row][None], self.user_factors[row][None]), True, self.model
        )

    def _best(self, scores: Floats, n: int | None) -> list[Token]:
        return [self.items[row] for row in np.argsort(-scores, kind="stable")[:n].tolist()]

    @cached_property
    def _model(self) -> M:
        return self.model.reindex(Reindexing(np.arange(len(self.items)), len(self.items) + 1))

    @cached_property
    def _rows(self) -> dict[Token, int]:
        if self.has_normal_names:
            return {item: row for row, item in enumerate(self.items)}
        by_count = np.argsort(self.counts, kind="stable").tolist()  # the commonest spelling wins
        return {normalize_token(self.items[row]): row for row in by_count}

    @cached_property
    def _user_rows(self) -> dict[Token, int]:
        users = self.users if self.has_normal_names else map(normalize_token, self.users)
        return {user: row for row, user in enumerate(users)}

    @cached_property
    def _stranger(self) -> Taste:
        return self.taste(())


def known_as(name: Any, *known: Container[Token]) -> Any:
    """The name, or else its other spelling: a table gives "21" where JSON gives 21."""
    return name if any(name in names for names in known) else swap_number_and_digits(name)
