"""Find votes and ranked lists in records."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, NamedTuple

from typing_extensions import TypedDict, override

from streamspec.errors import BadRecord, excerpt
from streamspec.preferences.records import PAIR_FIELDS, WEIGHT_FIELDS
from streamspec.preferences.task import VoteOptions
from streamspec.records import cells, outcomes
from streamspec.records.fields import Sample, lookup, time_of
from streamspec.records.notation import number_in
from streamspec.records.preferences import (
    ZERO_WEIGHT,
    PastRecord,
    PreferenceFields,
    PreferenceQuestion,
)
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
SIDES, SIDELESS = PAIR_FIELDS[True], PAIR_FIELDS[False]
NAME_KEYS = {SIDES: ("left_name", "right_name"), SIDELESS: ("winner_name", "loser_name")}
ARENA_SIDES = ("model_a", "model_b")
"""The model arenas' names for left and right."""


class Comparison(TypedDict, total=False):
    """The items that a vote or a question compares."""

    left: str | int
    """The item of a pair that is shown first, or on the left."""
    right: str | int
    """The other item of that pair."""
    winner: str | int
    """The first item of a pair that has no sides."""
    loser: str | int
    """The other item of that pair."""
    ranking: list[Any] | str
    """A list of items, best first, in which an inner list is a tie."""


class PastVote(Comparison, PastRecord, total=False):
    """One of a person's votes or lists."""

    outcome: str | float | bool
    """left, right or tie; or 1, 0 or 0.5."""
    count: float
    """How many times it counts."""
    weight: float
    """Another name for count."""


class RankingQuestion(PreferenceQuestion, Comparison, total=False):
    """A question for a model of votes. It may name a pair to predict, or items to rank."""

    votes: list[PastVote]
    """In place of a user: their votes."""


@dataclass(frozen=True, kw_only=True)
class VoteFields(VoteOptions, PreferenceFields):
    """Reads a record's vote or ranked list."""

    history_key = "votes"
    question_keys = tuple(RankingQuestion.__annotations__)
    history_entry_keys = tuple(PastVote.__annotations__)
    name_keys = (*NAME_KEYS[SIDES], *NAME_KEYS[SIDELESS])
    foreign_keys = ("text", "counts", "ratings", "item")

    def __post_init__(self) -> None:
        if not self._form_keys:
            flags = ", ".join(f"--{name}" for name in sorted(FORM_OPTIONS) if getattr(self, name))
            raise ValueError(f"{flags} belong to different forms of vote")
        if len(set(self._outcome_fields)) < len(self._outcome_fields):
            raise ValueError("--outcome names a field twice")
        if self.names_a_field("name") and (self.ranking or self.ranks):
            raise ValueError("--name is for pairs: give a ranked list's items by their names")
        if self.names_a_field("name") and len(self._name_fields) != 2:
            raise ValueError(
                "--name takes a field for each item of a pair, such as a_title,b_title"
            )

    def sample(self, record: Record, model: object) -> Sample:
        """Read a vote or a list. Ids that come from Python in an (x, y) pair stay as they are."""
        value, y, problem, warning = record.value, record.target, "", ""
        if y is None:
            x, y = self._read_vote(value)
            x["user"] = self._read_user(value) if self._has_user(value) else None
        else:
            keys = _list_keys(value)
            is_sideless = self.loser or ("loser" in keys and (self.left or "left") not in keys)
            x = {role: self._lookup(value, role) for role in (SIDELESS if is_sideless else SIDES)}
            x["user"] = self._lookup(value, "user") if self._has_user(value) else None
        question = x
        if "ranking" in x:
            question = {"user": x["user"], "items": list(chain(*x["ranking"]))}
            problem = "" if question["items"] else "it ranks no items"
        else:
            name_keys = NAME_KEYS[SIDES if "left" in x else SIDELESS]
            names, warning = self._read_names(value, name_keys, self._name_fields)
            x = x | names if names else x
        x = self._add_weight(x, value)
        if x.get("weight") == 0:
            problem = ZERO_WEIGHT
        return Sample((x, y, time_of(record, self.time, model)), question, problem, warning)

    @override
    def columns(self) -> list[str]:
        names, found = super().columns(), {*self._default_weight_fields}
        if "left" in self._form_keys:
            found |= {*ARENA_SIDES, *outcomes.list_one_hot_names(*ARENA_SIDES)}
            found |= {*outcomes.list_one_hot_names(self.left or "left", self.right or "right")}
        taken = set(map(fold_name, names))
        return names + sorted(name for name in found if fold_name(name) not in taken)

    @classmethod
    @override
    def combine_options(cls, given: Mapping[str, str], stored: Mapping[str, Any]) -> dict[str, str]:
        if given.keys() & FORM_OPTIONS:  # they describe one form together, so none is inherited
            is_same_form = all(given.get(name) == stored.get(name) for name in FORM_OPTIONS)
            dropped = FORM_OPTIONS if is_same_form else {*FORM_OPTIONS, "name"}
            stored = {name: value for name, value in stored.items() if name not in dropped}
        return super().combine_options(given, stored)

    @cached_property
    def _form_keys(self) -> list[str]:
        """The keys of the forms that the options allow."""
        given = {name for name in FORM_OPTIONS if getattr(self, name)}
        return [form.key for form in VOTE_FORMS if given <= form.options]

    @cached_property
    def _outcome_fields(self) -> list[str]:
        return _split_fields(self.outcome)

    @cached_property
    def _name_fields(self) -> list[str]:
        return _split_fields(self.name)

    @cached_property
    def _default_weight_fields(self) -> list[str]:
        """The default names of a weight, less any to which an option gives another meaning."""
        return [name for name in WEIGHT_FIELDS if name not in self._given_fields]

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
        fields, form = _find_layout(self, _list_keys(value))
        if form == "ranking":
            return {"ranking": self._read_ranking(value)}, None
        if form == "left":
            pair = {side: fields._read_item(value, side) for side in SIDES}
            return pair, fields._read_outcome(value, pair)
        pair = {role: self._read_item(value, role) for role in SIDELESS}
        is_tie = outcomes.parse_outcome_word(value.get("outcome")) == outcomes.TIE
        return pair, outcomes.TIE if is_tie else True

    def _read_outcome(self, value: Mapping[str, Any], pair: dict[str, Any]) -> float:
        """Read who won. A number is a code under "outcome", and an item under "winner"."""
        if len(self._outcome_fields) > 1 and self.outcome not in value:
            return outcomes.read_one_hot(value, self._outcome_fields)
        has_only_winner = not self.outcome and "outcome" not in value and "winner" in value
        names_winner = bool(self.winner) or has_only_winner
        cell = self._read_item(value, "winner" if names_winner else "outcome")
        code = None if names_winner else outcomes.parse_code(cell)
        if code is not None and code in (0, outcomes.TIE, 1):
            return code
        if isinstance(cell, str) or (names_winner and type(cell) is int):
            for side, item in pair.items():
                if cell in (item, cells.read_id(getattr(self, side))):  # or the name of its column
                    return outcomes.OUTCOME_WORDS[side]
        outcome = outcomes.parse_outcome_word(cell)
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
        if self._has_arena_sides(value):
            return replace(self, left=ARENA_SIDES[0], right=ARENA_SIDES[1])._read_subject(value)
        for roles in (SIDES, SIDELESS):
            paths = {role: self._find_path(value, role) for role in roles}
            if any(paths.values()):
                return {role: self._read_item(value, role, path) for role, path in paths.items()}
        first_column = (self.ranks or self.ranking or "").split(",")[0]
        if first_column in value or "ranking" in value:
            fields = self if first_column in value else _DEFAULT_FIELDS
            return {"items": list(chain(*fields._read_ranking(value)))}
        return {}

    def _read_history_entry(self, value: object) -> tuple[dict[str, Any], float | None]:
        x, y = _DEFAULT_FIELDS._read_vote(value)
        return _DEFAULT_FIELDS._add_weight(x, value), y

    def _has_arena_sides(self, keys: Container[object]) -> bool:
        """Say whether a record has a pair under the arenas' names, and no other form of vote."""
        if self.left or self.right or "left" not in self._form_keys:
            return False
        has_own_form = any(key in keys for key in self._form_keys)
        return not has_own_form and all(side in keys for side in ARENA_SIDES)


@lru_cache(16)
def _find_layout(fields: VoteFields, keys: tuple[Any, ...]) -> tuple[VoteFields, str]:
    """Return the options with those added that a record's keys imply, and the key of its form."""
    if fields._has_arena_sides(keys):
        fields = replace(fields, left=ARENA_SIDES[0], right=ARENA_SIDES[1])
    form = next((key for key in fields._form_keys if key in keys), fields._form_keys[-1])
    has_outcome = fields.outcome or fields.winner or "outcome" in keys or "winner" in keys
    if form == "left" and not has_outcome:
        columns = outcomes.find_one_hot(keys, fields.left or "left", fields.right or "right")
        fields = replace(fields, outcome=",".join(columns) or None)
    return fields, form


def _list_keys(value: object) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, (dict, Mapping)) else ()  # a dict is quick to check


def _split_fields(option: str | None) -> list[str]:
    return [name.strip() for name in option.split(",")] if option else []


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


_DEFAULT_FIELDS = VoteFields()
"""They read the votes that a question lists, whatever fields the model learnt from."""
