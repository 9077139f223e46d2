"""Find votes, ranked lists and ratings in records, and the questions that can be asked of them."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from math import isfinite
from typing import Any, ClassVar

from streamspec.errors import BadRecord
from streamspec.models.tokens import respelt
from streamspec.runner.fields import Sample, lookup, time_of
from streamspec.runner.source import Record

LARGEST_NUMBER = 10**15
"""A larger id is kept as text, since JSON readers would round it."""
MOST_TOP = 1000
SIDES = {"left": 1.0, "right": 0.0, "tie": 0.5, "draw": 0.5}
CODES = {"true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0, "1.0": 1.0, "0.0": 0.0, "0.5": 0.5}
_USER_FIELD = re.compile("user[ _-]?(id|name)?", re.IGNORECASE)


@dataclass(frozen=True)
class _Fields:
    """Each field is named after its option. None means the field of that very name."""

    history: ClassVar[str]

    time: str | None = None
    user: str | None = None

    def question(self, value: Any) -> dict[str, Any]:
        """A question may use the usual names, whatever the fields that the model learnt from."""
        if not isinstance(value, Mapping):
            raise BadRecord("a question is a JSON object or a row of a table")
        found = self._found(value, "user") | self._subject(value)
        if (items := value.get("items")) is not None:
            found["items"] = [_name(item) for item in _list(items, "items")]
        if (history := value.get(self.history)) is not None:
            found["history"] = list(map(self._past, _list(history, self.history)))
        if value.get("top") not in (None, ""):
            found["top"] = _name(value["top"])
            if type(found["top"]) is not int or not 0 <= found["top"] <= MOST_TOP:
                raise BadRecord(f"top is a number up to {MOST_TOP:,}, not {value['top']!r:.40}")
        if not found and value.keys() - {"id"}:
            lookup(value, self.user or "user", "--user")  # which says what is there instead
        return found

    def _subject(self, value: Mapping[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def _past(self, value: Any) -> Any:
        raise NotImplementedError

    def _get(self, value: Any, option: str) -> Any:
        return lookup(value, getattr(self, option) or option, f"--{option}")

    def _found(self, value: Any, option: str) -> dict[str, Any]:
        paths = (path for path in (getattr(self, option), option) if path and _has(value, path))
        return next(({option: _name(lookup(value, path, ""))} for path in paths), {})


@dataclass(frozen=True)
class VoteFields(_Fields):
    """The options that are given decide a record's form. If none is, its own fields do."""

    history = "votes"

    winner: str | None = None
    loser: str | None = None
    left: str | None = None
    right: str | None = None
    outcome: str | None = None
    ranking: str | None = None
    ranks: str | None = None

    def sample(self, record: Record, model: Any) -> Sample:
        x, y = self._vote(record.value) if record.target is None else (record.value, record.target)
        is_short = isinstance(x, dict) and y is None and _size(x["ranking"]) < 2
        return Sample(
            (x, y, time_of(record, self.time, model)), x, "it ranks fewer than two items" * is_short
        )

    def _vote(self, value: Any) -> tuple[dict[str, Any], float | None]:
        if not isinstance(value, Mapping):
            self._get(value, "winner")
        x, named_sides = {"user": self._user(value)}, self.left or self.right or self.outcome
        if (
            self.ranking
            or self.ranks
            or not (named_sides or self.winner or self.loser or "ranking" not in value)
        ):
            return x | {"ranking": self._list(value)}, None
        if named_sides or ("left" in value and not self.loser):
            x |= {side: _name(self._get(value, side)) for side in ("left", "right")}
            return x, self._outcome(value, x)
        x["left"], x["right"] = (_name(self._get(value, side)) for side in ("winner", "loser"))
        return x, 1.0

    def _user(self, value: Mapping[str, Any]) -> Any:
        """Votes need no user, but one whose field is spelt another way must not be lost."""
        if self.user or any(_USER_FIELD.fullmatch(str(key)) for key in value):
            return _name(self._get(value, "user"))
        return None

    def _outcome(self, value: Mapping[str, Any], pair: dict[str, Any]) -> float:
        """A number is a code under "outcome" and an item under "winner", so it is never both."""
        coded = self.outcome or not (self.winner or ("winner" in value and "outcome" not in value))
        given = _name(self._get(value, "outcome" if coded else "winner"))
        word = str(given).lower()
        if coded and word in CODES:
            return CODES[word]
        is_name = isinstance(given, str) or (type(given) is int and not coded)
        for side in ("left", "right"):
            if is_name and given in (pair[side], getattr(self, side)):
                return SIDES[side]
        if (word := word.partition(" (")[0]) in SIDES:
            return SIDES[word]
        ways = "1, 0, 0.5, true or false" if coded else "one of the two items"
        raise BadRecord(f"the outcome {given!r:.40} is not left, right, tie, {ways}")

    def _list(self, value: Mapping[str, Any]) -> list[Any]:
        columns = self.ranking.split(",") if self.ranking else []
        if not self.ranks and len(columns) < 2:
            return _tiers(self._get(value, "ranking"))
        items = [_name(lookup(value, column, "--ranking")) for column in columns]
        if not self.ranks:
            return [item for item in items if item not in (None, "")]
        ranks = [lookup(value, column, "--ranks") for column in self.ranks.split(",")]
        items = items or list(map(_name, self.ranks.split(",")))
        if len(items) != len(ranks):
            raise BadRecord(f"--ranking names {len(items)} fields and --ranks {len(ranks)}")
        pairs = zip(ranks, items, strict=True)
        ranked = [(_number(rank, "rank"), item) for rank, item in pairs if rank not in (None, "")]
        ranked.sort(key=lambda pair: pair[0])
        return [[item for _, item in tier] for _, tier in groupby(ranked, lambda pair: pair[0])]

    def _subject(self, value: Mapping[str, Any]) -> dict[str, Any]:
        if sides := self._found(value, "left") | self._found(value, "right"):
            return sides
        ends = self._found(value, "winner") | self._found(value, "loser")
        return {"left" if end == "winner" else "right": item for end, item in ends.items()}

    def _past(self, value: Any) -> Any:
        return VoteFields()._vote(value)


@dataclass(frozen=True)
class RatingFields(_Fields):
    history = "ratings"

    item: str | None = None
    rating: str | None = None

    def sample(self, record: Record, model: Any) -> Sample:
        value, y = record.value, record.target
        if isinstance(value, tuple) and len(value) == 3:
            user, item, y = value
        elif y is not None:
            user, item = self._get(value, "user"), self._get(value, "item")
        else:
            user, (item, y) = _name(self._get(value, "user")), self._rating(value)
        arguments = (user, item, y, None, time_of(record, self.time, model))
        return Sample(arguments, {"user": user, "item": item})

    def _rating(self, value: Any) -> tuple[Any, float]:
        return _name(self._get(value, "item")), _number(self._get(value, "rating"), "rating")

    def _subject(self, value: Mapping[str, Any]) -> dict[str, Any]:
        return self._found(value, "item")

    def _past(self, value: Any) -> Any:
        return RatingFields()._rating(value)


def _name(name: Any) -> Any:
    """One spelling for an id, whether it came in a table or in JSON.

    >>> [_name(name) for name in ("21", 21, " 021 ", 10**18)]
    [21, 21, '021', '1000000000000000000']
    """
    if isinstance(name, str):
        name = respelt(name.strip())
    return str(name) if type(name) is int and abs(name) >= LARGEST_NUMBER else name


def _number(value: Any, noun: str) -> float:
    try:
        if isfinite(number := float(value)) and "_" not in str(value):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise BadRecord(f"the {noun} {value!r:.40} is not a number")


def _tiers(ranking: Any) -> list[Any]:
    """
    >>> _tiers("a > b = c > 4")
    [['a'], ['b', 'c'], [4]]
    """
    if isinstance(ranking, str) and not ranking.lstrip().startswith("["):
        ranking = [tier.split("=") for tier in ranking.split(">")]
    tiers = _list(ranking, "a ranking")
    return [list(map(_name, tier)) if isinstance(tier, list) else _name(tier) for tier in tiers]


def _list(value: Any, noun: str) -> list[Any]:
    """In a table's cell, a list is written as JSON."""
    try:
        found = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, list | tuple):
        raise BadRecord(f"{noun} must be a list, not {value!r:.40}")
    return list(found)


def _size(ranking: list[Any]) -> int:
    return sum(len(tier) if isinstance(tier, list) else 1 for tier in ranking)


def _has(value: Any, path: str) -> bool:
    try:
        lookup(value, path, "")
    except BadRecord:
        return False
    return True
