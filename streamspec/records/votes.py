"""Find votes and ranked lists in records."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import cached_property
from itertools import chain, groupby
from typing import Any

from streamspec.errors import BadRecord, excerpt
from streamspec.preferences.records import WEIGHT_FIELDS
from streamspec.records import cells
from streamspec.records.fields import Sample, lookup, time_of
from streamspec.records.notation import number_in
from streamspec.records.preferences import PreferenceFields
from streamspec.records.source import Record
from streamspec.records.spelling import folded

FORMS = (
    ("list", {"ranking", "ranks"}),
    ("pair", {"left", "right", "outcome"}),
    ("pair", {"left", "right", "winner"}),
    ("win", {"winner", "loser"}),
)
"""A record has the first form that its options allow and that it has the mark of."""
MARKS = {"list": "ranking", "pair": "left", "win": "loser"}
FORM_OPTIONS = frozenset(chain.from_iterable(options for _, options in FORMS))
SIDES = {"left": 1.0, "right": 0.0, "tie": 0.5, "draw": 0.5}
CODES = {"true": "1", "false": "0"}


@dataclass(frozen=True)
class VoteFields(PreferenceFields):
    history, foreign = "votes", ("text", "counts", "ratings", "item")

    winner: str | None = None
    loser: str | None = None
    left: str | None = None
    right: str | None = None
    outcome: str | None = None
    ranking: str | None = None
    ranks: str | None = None

    def __post_init__(self) -> None:
        if not self._forms:
            flags = ", ".join(f"--{name}" for name in sorted(FORM_OPTIONS) if getattr(self, name))
            raise ValueError(f"{flags} belong to different forms of vote")

    def sample(self, record: Record, model: Any) -> Sample:
        """Ids that come from Python in an (x, y) pair stay as they are."""
        value, y, lack = record.value, record.target, ""
        if y is None:
            x, y = self._vote(value)
            x["user"] = self._user(value) if self._has_user(value) else None
        else:
            x = {side: self._get(value, side) for side in ("left", "right")}
            x["user"] = self._get(value, "user") if self._has_user(value) else None
        question = x
        if "ranking" in x:
            question = {"user": x["user"], "items": list(chain(*x["ranking"]))}
            lack = "" if question["items"] else "it ranks no items"
        x = self._with_weight(x, value)
        lack = "its weight is 0" if x.get("weight") == 0 else lack
        return Sample((x, y, time_of(record, self.time, model)), question, lack)

    def columns(self) -> list[str]:
        found = super().columns()
        return found + sorted(set(self._weight_fields) - set(map(folded, found)))

    @cached_property
    def _weight_fields(self) -> list[str]:
        """The usual names of a weight, unless an option has given one another meaning."""
        taken = {name for each in astuple(self) if each for name in each.split(",")}
        return [name for name in WEIGHT_FIELDS if name not in taken]

    def _with_weight(self, x: dict[str, Any], value: Any) -> dict[str, Any]:
        path = self.weight
        if not path:
            for name in self._weight_fields:
                if name in value and path:
                    raise BadRecord("it has both a count and a weight: choose one with --weight")
                path = name if name in value else path
        weight = self._weight(value, path)
        return x if weight is None else x | {"weight": weight}

    @cached_property
    def _forms(self) -> list[str]:
        given = {name for name in FORM_OPTIONS if getattr(self, name)}
        return [form for form, options in FORMS if given <= options]

    def _vote(self, value: Any) -> tuple[dict[str, Any], float | None]:
        keys = value if isinstance(value, Mapping) else ()
        form = next((form for form in self._forms if MARKS[form] in keys), self._forms[-1])
        if form == "list":
            return {"ranking": self._list(value)}, None
        if form == "pair":
            pair = {side: self._item(value, side) for side in ("left", "right")}
            return pair, self._outcome(value, pair)
        pair = {"left": self._item(value, "winner"), "right": self._item(value, "loser")}
        return pair, 0.5 if _side(value.get("outcome")) == 0.5 else 1.0

    def _outcome(self, value: Mapping[str, Any], pair: dict[str, Any]) -> float:
        """A number is a code under "outcome" and an item under "winner", so it is never both."""
        by_winner = self.winner or (
            not self.outcome and "outcome" not in value and "winner" in value
        )
        given = self._item(value, "winner" if by_winner else "outcome")
        if not by_winner:
            with suppress(TypeError, ValueError, OverflowError):
                code = float(CODES.get(word := str(given).lower(), word.replace(",", ".")))
                if code in (0, 0.5, 1):
                    return code
        if isinstance(given, str) or (by_winner and type(given) is int):
            for side in pair:
                if given in (pair[side], cells.name(getattr(self, side))):
                    return SIDES[side]
        if (outcome := _side(given)) is not None:
            return outcome
        ways = "or one of the two items" if by_winner else "1, 0, 0.5, true or false"
        raise BadRecord(f"the outcome {excerpt(given)} is not left, right, tie, {ways}")

    def _list(self, value: Any) -> list[list[Any]]:
        columns = self.ranking.split(",") if self.ranking else []
        if not self.ranks and len(columns) < 2:
            return cells.tiers(self._get(value, "ranking"))
        items = [lookup(value, column, "--ranking") for column in columns]
        if not self.ranks:
            return cells.tiers(items)
        names = self.ranks.split(",")
        ranks = [number_in(value, name, lookup(value, name, "--ranks"), names) for name in names]
        if items and len(items) != len(ranks):
            raise BadRecord(f"--ranking names {len(items)} fields and --ranks {len(ranks)}")
        pairs = list(zip(ranks, items or names, strict=True))
        ranked = [(cells.number(r, "rank"), item) for r, item in pairs if not cells.is_gap(r)]
        ranked.sort(key=lambda pair: pair[0])
        if ranked and ranked[0][0] < 1:
            raise BadRecord("ranks start at 1; leave the cell of an unranked item empty")
        if len(ranked) == 1 and ranked[0][0] == 1:  # a sole choice beats all that were on offer
            return cells.tiers([[ranked[0][1]], [item for r, item in pairs if cells.is_gap(r)]])
        return cells.tiers(
            [[item for _, item in tier] for _, tier in groupby(ranked, lambda p: p[0])]
        )

    def _subject(self, value: Mapping[str, Any]) -> dict[str, Any]:
        for options in (("left", "right"), ("winner", "loser")):
            if any(paths := [self._path(value, option) for option in options]):
                items = (self._item(value, *each) for each in zip(options, paths, strict=True))
                return dict(zip(("left", "right"), items, strict=True))
        first = (self.ranks or self.ranking or "").split(",")[0]
        if first in value or "ranking" in value:
            return {"items": list(chain(*(self if first in value else VoteFields())._list(value)))}
        return {}

    def _past(self, value: Any) -> Any:
        x, y = (plain := VoteFields())._vote(value)
        return plain._with_weight(x, value), y


def _side(word: Any) -> float | None:
    """
    >>> _side("Left"), _side("tie (both bad)"), _side(1)
    (1.0, 0.5, None)
    """
    return SIDES.get(str(word).strip().lower().partition(" (")[0])
