"""Find votes and ranked lists in records."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import cached_property
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, NamedTuple

from typing_extensions import override

from streamspec.errors import BadRecord, excerpt
from streamspec.preferences.records import WEIGHT_FIELDS
from streamspec.preferences.task import VoteOptions
from streamspec.records import cells
from streamspec.records.fields import Sample, lookup, time_of
from streamspec.records.notation import number_in
from streamspec.records.preferences import ZERO_WEIGHT, PreferenceFields, PreferenceQuestion
from streamspec.records.source import Record
from streamspec.records.spelling import fold_name


class VoteForm(NamedTuple):
    """One way in which a record can state a preference."""

    key: str  # the default field that only records of this form have
    options: set[str]


VOTE_FORMS = (
    VoteForm("ranking", {"ranking", "ranks"}),
    VoteForm("left", {"left", "right", "outcome"}),
    VoteForm("left", {"left", "right", "winner"}),
    VoteForm("loser", {"winner", "loser"}),
)
"""A record has the first form that the options allow and whose key it has, or else the last."""
FORM_OPTIONS = frozenset(chain.from_iterable(form.options for form in VOTE_FORMS))
OUTCOME_WORDS = {"left": 1.0, "right": 0.0, "tie": 0.5, "draw": 0.5}


class RankingQuestion(PreferenceQuestion, total=False):
    """A question for a model of votes."""

    votes: list[dict[str, Any]]
    """In place of a user: their votes, as records, each with any count."""
    left: str | int
    """The first item of the pair to predict."""
    right: str | int
    """The second item of that pair."""


@dataclass(frozen=True, kw_only=True)
class VoteFields(VoteOptions, PreferenceFields):
    """Reads a record's vote or ranked list."""

    history_key = "votes"
    foreign_keys = ("text", "counts", "ratings", "item")

    def __post_init__(self) -> None:
        if not self._form_keys:
            flags = ", ".join(f"--{name}" for name in sorted(FORM_OPTIONS) if getattr(self, name))
            raise ValueError(f"{flags} belong to different forms of vote")

    def sample(self, record: Record, model: object) -> Sample:
        """Read a vote or a list. Ids that come from Python in an (x, y) pair stay as they are."""
        value, y, problem = record.value, record.target, ""
        if y is None:
            x, y = self._read_vote(value)
            x["user"] = self._read_user(value) if self._has_user(value) else None
        else:
            x = {side: self._lookup(value, side) for side in ("left", "right")}
            x["user"] = self._lookup(value, "user") if self._has_user(value) else None
        question = x
        if "ranking" in x:
            question = {"user": x["user"], "items": list(chain(*x["ranking"]))}
            problem = "" if question["items"] else "it ranks no items"
        x = self._add_weight(x, value)
        if x.get("weight") == 0:
            problem = ZERO_WEIGHT
        return Sample((x, y, time_of(record, self.time, model)), question, problem)

    @override
    def columns(self) -> list[str]:
        names = super().columns()
        return names + sorted(set(self._default_weight_fields) - set(map(fold_name, names)))

    @classmethod
    @override
    def combine_options(cls, given: Mapping[str, str], stored: Mapping[str, Any]) -> dict[str, str]:
        if given.keys() & FORM_OPTIONS:  # they describe one form together, so none is inherited
            stored = {name: value for name, value in stored.items() if name not in FORM_OPTIONS}
        return super().combine_options(given, stored)

    @cached_property
    def _form_keys(self) -> list[str]:
        """The keys of the forms that the options allow."""
        given = {name for name in FORM_OPTIONS if getattr(self, name)}
        return [form.key for form in VOTE_FORMS if given <= form.options]

    @cached_property
    def _default_weight_fields(self) -> list[str]:
        """The default names of a weight, less any to which an option gives another meaning."""
        taken = {name for each in astuple(self) if each for name in each.split(",")}
        return [name for name in WEIGHT_FIELDS if name not in taken]

    def _add_weight(self, x: dict[str, Any], value: Any) -> dict[str, Any]:
        path = self.weight
        if not path:
            present = [name for name in self._default_weight_fields if name in value]
            if len(present) > 1:
                raise BadRecord("it has both a count and a weight: choose one with --weight")
            path = present[0] if present else None
        weight = self._read_weight(value, path)
        return x if weight is None else x | {"weight": weight}

    def _read_vote(self, value: Any) -> tuple[dict[str, Any], float | None]:
        keys = value if isinstance(value, Mapping) else ()
        form = next((key for key in self._form_keys if key in keys), self._form_keys[-1])
        if form == "ranking":
            return {"ranking": self._read_ranking(value)}, None
        if form == "left":
            pair = {side: self._read_item(value, side) for side in ("left", "right")}
            return pair, self._read_outcome(value, pair)
        pair = {"left": self._read_item(value, "winner"), "right": self._read_item(value, "loser")}
        is_tie = _parse_outcome_word(value.get("outcome")) == 0.5
        return pair, 0.5 if is_tie else 1.0

    def _read_outcome(self, value: Mapping[str, Any], pair: dict[str, Any]) -> float:
        """Read who won. A number is a code under "outcome", and an item under "winner"."""
        has_only_winner = not self.outcome and "outcome" not in value and "winner" in value
        names_winner = bool(self.winner) or has_only_winner
        cell = self._read_item(value, "winner" if names_winner else "outcome")
        if not names_winner:
            word = str(cell).lower()
            with suppress(ValueError):
                code = float(cells.BOOLEAN_CODES.get(word, word.replace(",", ".")))
                if code in (0, 0.5, 1):
                    return code
        if isinstance(cell, str) or (names_winner and type(cell) is int):
            for side, item in pair.items():
                if cell in (item, cells.read_id(getattr(self, side))):  # or the name of its column
                    return OUTCOME_WORDS[side]
        outcome = _parse_outcome_word(cell)
        if outcome is None:
            ways = "or one of the two items" if names_winner else "1, 0, 0.5, true or false"
            raise BadRecord(f"the outcome {excerpt(cell)} is not left, right, tie, {ways}")
        return outcome

    def _read_ranking(self, value: object) -> list[list[Any]]:
        columns = self.ranking.split(",") if self.ranking else []
        if not self.ranks and len(columns) < 2:
            return cells.read_ranking(self._lookup(value, "ranking"))
        items = [lookup(value, column, "--ranking") for column in columns]
        if self.ranks:
            items = _sort_by_rank(value, self.ranks.split(","), items)
        return cells.read_ranking(items)

    def _read_subject(self, value: Mapping[str, Any]) -> dict[str, Any]:
        for left, right in (("left", "right"), ("winner", "loser")):
            left_path, right_path = self._find_path(value, left), self._find_path(value, right)
            if left_path or right_path:
                return {
                    "left": self._read_item(value, left, left_path),
                    "right": self._read_item(value, right, right_path),
                }
        first_column = (self.ranks or self.ranking or "").split(",")[0]
        if first_column in value or "ranking" in value:
            fields = self if first_column in value else VoteFields()
            return {"items": list(chain(*fields._read_ranking(value)))}
        return {}

    def _read_history_entry(self, value: object) -> tuple[dict[str, Any], float | None]:
        default_fields = VoteFields()
        x, y = default_fields._read_vote(value)
        return default_fields._add_weight(x, value), y


def _sort_by_rank(value: object, columns: list[str], items: list[Any]) -> list[list[Any]]:
    """Group items into tiers by the ranks in these columns. With no items, each column is one."""
    ranks = [number_in(value, name, lookup(value, name, "--ranks"), columns) for name in columns]
    if items and len(items) != len(ranks):
        raise BadRecord(f"--ranking names {len(items)} fields and --ranks {len(ranks)}")
    ranked, unranked = [], []
    for rank, item in zip(ranks, items or columns, strict=True):
        if cells.is_gap(rank):
            unranked.append(item)
        else:
            ranked.append((cells.read_number(rank, "rank"), item))
    ranked.sort(key=itemgetter(0))
    if ranked and ranked[0][0] < 1:
        raise BadRecord("ranks start at 1; leave the cell of an unranked item empty")
    tiers = [[item for _, item in tier] for _, tier in groupby(ranked, itemgetter(0))]
    is_sole_choice = len(ranked) == 1 and ranked[0][0] == 1  # it beats all that were on offer
    return [*tiers, unranked] if is_sole_choice else tiers


def _parse_outcome_word(word: object) -> float | None:
    """Return the left item's score in a word such as "tie", or None for any other word.

    >>> [_parse_outcome_word(word) for word in ("Left", "tie (both bad)", 1)]
    [1.0, 0.5, None]
    """
    return OUTCOME_WORDS.get(str(word).strip().lower().partition(" (")[0])
