"""Check votes, ranked lists and ratings before they can change anything."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from streamspec.core.batches import is_gap, parse_number
from streamspec.core.tokens import LONGEST_TOKEN, Numbering, as_token, normalize_name
from streamspec.errors import BadRecord, excerpt
from streamspec.types import Integers, Token

LONGEST_LIST = 1000
OPPONENTS = 24
"""In a longer list an item meets this many others, near and far, and not every other."""
LARGEST_RATING, HUGE = 1e12, 10**40
LARGEST_WEIGHT = 1e12
WEIGHT_FIELDS = ("count", "weight")

Entries: TypeAlias = tuple["Token | None", Sequence[Token], Sequence[float], float]
"""A record: its user if it has one, the items of each entry in turn, each entry's value, and how
many times it counts."""


def read_vote(x: Any, y: Any, w: Any = None) -> Entries:
    """Without `w`, the vote's own "count" or "weight" says how many times it counts."""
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
    if "ranking" in x and not ("left" in x and is_gap(x["ranking"])):  # as in a frame of both
        return as_user(x.get("user")), *_votes_in(x["ranking"]), w
    if not (y is True or y is False):
        y = _as_outcome(y)
    left: Any
    right: Any
    user, left, right = x.get("user"), x.get("left"), x.get("right")
    if type(user) is type(left) is type(right) is str:  # the usual cases, with few calls
        user, left, right = normalize_name(user), normalize_name(left), normalize_name(right)
        is_valid = user and left and right and len(user + left + right) <= LONGEST_TOKEN
    else:
        is_valid = (
            type(user) is type(left) is type(right) is int and 0 <= user | left | right < HUGE
        )
    if not is_valid:
        user, (left, right) = as_user(user), pair_of(x)
    if left == right:
        raise BadRecord(f"{excerpt(left)} is compared with itself")
    return user, (left, right), (float(y),), w


def read_rating(user: Any, item: Any, y: Any, w: Any = None) -> Entries:
    if type(y) is not float:
        y = parse_number(y)
        with suppress(TypeError, ValueError, ArithmeticError):
            if -LARGEST_RATING <= y <= LARGEST_RATING and not isinstance(y, np.ndarray):
                y = float(y)
    if type(y) is not float or not abs(y) <= LARGEST_RATING:
        raise BadRecord(f"a rating is a number within ±{LARGEST_RATING:g}, not {excerpt(y)}")
    return as_user(user), (as_name(item),), (y,), 1.0 if w is None else as_weight(w)


def read_row(row: Any, y: Any, w: Any = None) -> Entries:
    if not isinstance(row, Mapping) or not {"user", "item"} <= row.keys():
        raise BadRecord('a rating needs a "user" and an "item"')
    return read_rating(row["user"], row["item"], y, w)


def as_weight(w: Any) -> float:
    """A weight too small for single precision to decay is zero."""
    w = parse_number(w)
    with suppress(TypeError, ValueError, ArithmeticError):
        if 0 <= w <= LARGEST_WEIGHT and not isinstance(w, np.ndarray):
            return float(w) if w >= 1 / LARGEST_WEIGHT else 0.0
    raise BadRecord(f"a count or weight is a number from 0 to {LARGEST_WEIGHT:g}, not {excerpt(w)}")


def pair_of(x: Mapping[str, Any]) -> tuple[Token, Token]:
    try:
        return as_name(x["left"]), as_name(x["right"])
    except (LookupError, TypeError):
        raise BadRecord('a vote is a dict with a "left" and a "right" item') from None


def as_user(user: Any) -> "Token | None":
    """None, and what tables use for a gap, mean that nobody knows who it was."""
    if type(user) is str:
        user = normalize_name(user)
        return (user or None) if len(user) <= LONGEST_TOKEN else as_name(user)
    if isinstance(user, str):
        return as_user(str.__str__(user))
    return None if type(user) is not int and is_gap(user) else as_name(user)


def as_name(name: Any) -> Token:
    if type(name) is str and 0 < len(text := normalize_name(name)) <= LONGEST_TOKEN:
        return text
    if type(name) is int:
        if abs(name) >= HUGE:
            raise BadRecord("an integer that names a user or item has at most 40 digits")
        return name
    if isinstance(name, float | np.floating) and name.is_integer() and abs(float(name)) < 2**53:
        return int(name)  # one gap turns a whole column of ids into floats
    with suppress(BadRecord):
        if 0 < len(str(token := normalize_token(as_token(name)))) <= LONGEST_TOKEN:
            return token
    raise BadRecord(
        "users and items are named by integers, strings of 1 to "
        f"{LONGEST_TOKEN:,} characters, or tuples of them; not by {excerpt(name)}"
    )


def normalize_token(name: Token) -> Token:
    if isinstance(name, tuple):
        return tuple(map(normalize_token, name))
    return normalize_name(name) if isinstance(name, str) else name


def renumber_names(names: Iterable[Token]) -> tuple[Numbering, Integers]:
    """The distinct normal forms of names that were saved as they came, and each name's number."""
    numbering = Numbering()
    numbers = [numbering[normalize_token(name) or name] for name in names]
    return numbering, np.array(numbers, np.intp)


def _as_outcome(y: Any) -> Any:
    y = {"true": 1, "false": 0}.get(y.lower(), parse_number(y)) if isinstance(y, str) else y
    if isinstance(y, Real | np.bool_) and y in (0, 0.5, 1):
        return y
    raise BadRecord(f"y is True if left won, False if right won, 0.5 for a tie; not {excerpt(y)}")


def _votes_in(ranking: Any) -> tuple[list[Token], list[float]]:
    """Best first. An inner list holds items that tie, and those left out are not compared."""
    if not isinstance(ranking, list | tuple | np.ndarray):
        raise BadRecord(f"a ranking is a list of items, best first, not {excerpt(ranking)}")
    tiers = [
        tier
        if isinstance(tier, list) or (isinstance(tier, np.ndarray) and tier.ndim > 0)
        else [tier]
        for tier in ranking[: LONGEST_LIST + 1]
    ]
    places = [place for place, tier in enumerate(tiers) for _ in tier]
    if (n := len(places)) > LONGEST_LIST:
        raise BadRecord(f"a ranking has at most {LONGEST_LIST:,} items")
    items = [as_name(item) for tier in tiers for item in tier]
    if n == 1:
        raise BadRecord(
            f"a ranking of one item, {excerpt(items[0])}, compares nothing: "
            "add the items that it beats as one tie, as in a > b = c or [a, [b, c]]"
        )
    if len(set(items)) < n:
        raise BadRecord("a ranking names an item twice")
    # Around a circle, so that each item has as many opponents as any other.
    gaps = {1 + step * (n // 2 - 1) // (OPPONENTS // 2 - 1) for step in range(OPPONENTS // 2)}
    pairs = [(i, (i + gap) % n) for gap in sorted(gaps) for i in range(gap if 2 * gap == n else n)]
    outcomes = [(places[a] < places[b]) + (places[a] == places[b]) / 2 for a, b in pairs]
    return [items[i] for pair in pairs for i in pair], outcomes
