"""Check votes, ranked lists and ratings before they can change anything."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from streamspec.core.batches import is_gap, parse_number
from streamspec.core.tokens import MAX_TOKEN_LENGTH, Numbering, as_token, normalize_name
from streamspec.errors import BadRecord, excerpt
from streamspec.kernels.online import MAX_OPPONENTS
from streamspec.types import Integers, Token

MAX_LIST_LENGTH = 1000
MAX_RATING = 1e12
MAX_WEIGHT = 1e12
INTEGER_NAME_LIMIT = 10**40
WEIGHT_FIELDS = ("count", "weight")

PAIR_FIELDS = {True: ("left", "right"), False: ("winner", "loser")}
"""The fields of a vote that has sides, and of one that has none."""
NAME_FIELDS = frozenset(f"{side}_name" for sides in PAIR_FIELDS.values() for side in sides)

DisplayNames: TypeAlias = Sequence[tuple[Token, str]]
ParsedRecord: TypeAlias = tuple[
    "Token | None", Sequence[Token], Sequence[float], float, bool, DisplayNames
]
"""A record's user or None, the items of each entry in turn, each entry's value, its weight, whether
it has sides, and any display names of its items.

It is a plain tuple, since a named one would slow down `learn_one`.
"""


def read_vote(x: Any, y: Any, w: Any = None) -> ParsedRecord:
    """Check a vote or a ranked list. Without `w`, its own "count" or "weight" is its weight."""
    if not isinstance(x, (dict, Mapping)):
        raise BadRecord(f'a vote is a dict with "user", "left" and "right", not {type(x).__name__}')
    if w is not None:
        w = as_weight(w)
    elif "count" in x or "weight" in x:
        if "count" in x and "weight" in x:
            raise BadRecord('the vote has both a "count" and a "weight": pass the right one as w=')
        w = as_weight(x["count"] if "count" in x else x["weight"])
    else:
        w = 1.0

    # In a frame that has both lists and votes, a vote's "ranking" is a gap.
    if "ranking" in x and not (("left" in x or "loser" in x) and is_gap(x["ranking"])):
        return as_user(x.get("user")), *_expand_to_votes(x["ranking"]), w, False, ()

    left: Any
    right: Any
    user, left, right, has_sides = x.get("user"), x.get("left"), x.get("right"), True
    if "loser" in x and is_gap(left):
        left, right, has_sides = x.get("winner"), x["loser"], False
    if not (y is True or (y is False and has_sides)):
        y = as_outcome(y, has_sides)
    # Three plain strings or three plain integers are checked inline, for speed.
    if type(user) is type(left) is type(right) is str:
        user, left, right = normalize_name(user), normalize_name(left), normalize_name(right)
        is_checked = user and left and right and len(user + left + right) <= MAX_TOKEN_LENGTH
    else:
        are_integers = type(user) is type(left) is type(right) is int
        is_checked = are_integers and 0 <= user | left | right < INTEGER_NAME_LIMIT
    if not is_checked:
        user, (left, right, _) = as_user(user), read_pair(x)
    if left == right:
        raise BadRecord(f"{excerpt(left)} is compared with itself")
    names: DisplayNames = ()
    if not NAME_FIELDS.isdisjoint(x):
        given = (x.get(f"{side}_name") for side in PAIR_FIELDS[has_sides])
        names = _read_display_names(zip((left, right), given, strict=True))
    return user, (left, right), (float(y),), w, has_sides, names


def read_rating(user: Any, item: Any, y: Any, w: Any = None, name: Any = None) -> ParsedRecord:
    """Check a rating."""
    y = as_rating(y)
    item, w = as_name(item), 1.0 if w is None else as_weight(w)
    names = () if name is None else _read_display_names([(item, name)])
    return as_user(user), (item,), (y,), w, False, names


def read_row(row: Any, y: Any, w: Any = None) -> ParsedRecord:
    """Check a rating whose user and item are in a dict."""
    return read_rating(*read_user_and_item(row), y, w, row.get("item_name"))


def read_user_and_item(row: Any) -> tuple[Any, Any]:
    """Return the unchecked user and item of a row of ratings."""
    if not isinstance(row, Mapping) or not {"user", "item"} <= row.keys():
        raise BadRecord('a rating needs a "user" and an "item"')
    return row["user"], row["item"]


def read_pair(x: Mapping[str, Any]) -> tuple[Token, Token, bool]:
    """Check the two items of a vote or a question, and say whether they have sides."""
    try:
        has_sides = names_sides(x)
        first, second = PAIR_FIELDS[has_sides]
        return as_name(x[first]), as_name(x[second]), has_sides
    except (LookupError, TypeError, AttributeError):
        raise BadRecord(
            'a vote is a dict with a "left" and a "right" item, or a "winner" and a "loser"'
        ) from None


def names_sides(x: Mapping[str, Any]) -> bool:
    """Say whether a pair is a "left" and a "right" item, and not a "winner" and a "loser"."""
    return not ("loser" in x and is_gap(x.get("left")))


def read_asker(x: Any) -> Any:
    """Return the user of a question about a vote. `read_pair` refuses one that is no dict."""
    return x.get("user") if isinstance(x, (dict, Mapping)) else None


def as_outcome(y: Any, has_sides: bool) -> float:
    """Check the outcome of a vote. One that names its winner needs none."""
    if not has_sides and is_gap(y):
        return 1.0
    if isinstance(y, str):
        y = {"true": 1, "false": 0}.get(y.lower(), parse_number(y))
    if not (isinstance(y, Real | np.bool_) and y in (0, 0.5, 1)):
        raise BadRecord(
            f"y is True if left won, False if right won, 0.5 for a tie; not {excerpt(y)}"
        )
    if not (y or has_sides):
        raise BadRecord('with a "winner" and a "loser", y is True, or 0.5 for a tie')
    return float(y)


def as_rating(y: Any) -> float:
    """Check the value of a rating."""
    if type(y) is not float:
        y = parse_number(y)
        with suppress(TypeError, ValueError, ArithmeticError):
            if -MAX_RATING <= y <= MAX_RATING and not isinstance(y, np.ndarray):
                y = float(y)
    if type(y) is not float or not abs(y) <= MAX_RATING:
        raise BadRecord(f"a rating is a number within ±{MAX_RATING:g}, not {excerpt(y)}")
    return y


def as_weight(w: Any) -> float:
    """Check a record's weight. One that is too small to decay in single precision becomes zero."""
    w = parse_number(w)
    with suppress(TypeError, ValueError, ArithmeticError):
        if 0 <= w <= MAX_WEIGHT and not isinstance(w, np.ndarray):
            return float(w) if w >= 1 / MAX_WEIGHT else 0.0
    raise BadRecord(f"a count or weight is a number from 0 to {MAX_WEIGHT:g}, not {excerpt(w)}")


def as_user(user: Any) -> "Token | None":
    """Check a user's name. None, and whatever tables use for a gap, mean an anonymous user."""
    if type(user) is int and 0 <= user < INTEGER_NAME_LIMIT:
        return user
    if type(user) is str:
        user = normalize_name(user)
        return (user or None) if len(user) <= MAX_TOKEN_LENGTH else as_name(user)
    if isinstance(user, str):
        return as_user(str.__str__(user))
    return None if type(user) is not int and is_gap(user) else as_name(user)


def as_name(name: Any) -> Token:
    """Check the name of an item or a user, and return its normal form."""
    if type(name) is str:
        text = normalize_name(name)
        if 0 < len(text) <= MAX_TOKEN_LENGTH:
            return text
    if type(name) is int:
        if abs(name) >= INTEGER_NAME_LIMIT:
            raise BadRecord("an integer that names a user or item has at most 40 digits")
        return name
    if isinstance(name, float | np.floating) and name.is_integer() and abs(float(name)) < 2**53:
        return int(name)  # one gap turns a whole column of ids into floats
    with suppress(BadRecord):
        token = normalize_token(as_token(name))
        if 0 < len(str(token)) <= MAX_TOKEN_LENGTH:
            return token
    raise BadRecord(
        "users and items are named by integers, strings of 1 to "
        f"{MAX_TOKEN_LENGTH:,} characters, or tuples of them; not by {excerpt(name)}"
    )


def normalize_token(name: Token) -> Token:
    """Normalise every string in a name."""
    if isinstance(name, tuple):
        return tuple(map(normalize_token, name))
    return normalize_name(name) if isinstance(name, str) else name


def renumber_names(names: Iterable[Token]) -> tuple[Numbering, Integers]:
    """Return the distinct normal forms of an older file's names, and the number of each name."""
    numbering = Numbering()
    numbers = [numbering[normalize_token(name) or name] for name in names]
    return numbering, np.array(numbers, np.intp)


def _read_display_names(pairs: Iterable[tuple[Token, Any]]) -> DisplayNames:
    """Check the display name of each item, and leave out those that are missing."""
    names = []
    for item, name in pairs:
        if is_gap(name):
            continue
        if isinstance(name, float) and name.is_integer():
            name = int(name)
        if not isinstance(name, str | Real) or len(str(name)) > MAX_TOKEN_LENGTH:
            raise BadRecord(
                f"a display name is text of up to {MAX_TOKEN_LENGTH:,} characters, "
                f"not {excerpt(name)}"
            )
        names.append((item, normalize_name(str(name))))
    return names


def _expand_to_votes(ranking: Any) -> tuple[list[Token], list[float]]:
    """Turn a list, best first, into the items and outcomes of votes. An inner list is a tie."""
    if not isinstance(ranking, list | tuple | np.ndarray):
        raise BadRecord(f"a ranking is a list of items, best first, not {excerpt(ranking)}")
    tiers = [
        tier
        if isinstance(tier, list) or (isinstance(tier, np.ndarray) and tier.ndim > 0)
        else [tier]
        for tier in ranking[: MAX_LIST_LENGTH + 1]
    ]
    ranks = [rank for rank, tier in enumerate(tiers) for _ in tier]
    if len(ranks) > MAX_LIST_LENGTH:
        raise BadRecord(f"a ranking has at most {MAX_LIST_LENGTH:,} items")
    items = [as_name(item) for tier in tiers for item in tier]
    if len(items) == 1:
        raise BadRecord(
            f"a ranking of one item, {excerpt(items[0])}, compares nothing: "
            "add the items that it beats as one tie, as in a > b = c or [a, [b, c]]"
        )
    if len(set(items)) < len(items):
        raise BadRecord("a ranking names an item twice")
    pairs = _choose_pairs(len(items))
    outcomes = [(ranks[a] < ranks[b]) + (ranks[a] == ranks[b]) / 2 for a, b in pairs]
    return [items[i] for pair in pairs for i in pair], outcomes


def _choose_pairs(n: int) -> list[tuple[int, int]]:
    """Choose the positions to compare in a list of n items, so that each has as many opponents.

    The items stand in a circle, and each is paired with those at evenly spaced distances from it.
    """
    n_distances = MAX_OPPONENTS // 2
    distances = {1 + step * (n // 2 - 1) // (n_distances - 1) for step in range(n_distances)}
    pairs: list[tuple[int, int]] = []
    for distance in sorted(distances):
        n_pairs = distance if 2 * distance == n else n  # opposite items would be paired twice
        pairs += [(i, (i + distance) % n) for i in range(n_pairs)]
    return pairs
