"""Check votes, ranked lists and ratings before they can change anything."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from streamspec.errors import BadRecord
from streamspec.models.batches import is_gap
from streamspec.models.tokens import LONGEST_TOKEN, as_token
from streamspec.types import Token

LONGEST_LIST = 1000
OPPONENTS = 24
"""In a longer list an item meets this many others, near and far, and not every other."""
LARGEST_RATING, HUGE = 1e12, 10**40

Entries: TypeAlias = tuple["Token | None", Sequence[Token], Sequence[float]]
"""A record: its user if it has one, the items of each entry in turn, and each entry's value."""


def read_vote(x: Any, y: Any) -> Entries:
    if not isinstance(x, (dict, Mapping)):
        raise BadRecord(f'a vote is a dict with "user", "left" and "right", not {type(x).__name__}')
    if "ranking" in x and not ("left" in x and is_gap(x["ranking"])):  # as in a frame of both
        return as_user(x.get("user")), *_votes_in(x["ranking"])
    if not (y is True or y is False or (isinstance(y, Real | np.bool_) and y in (0, 0.5, 1))):
        raise BadRecord(f"y is True if left won, False if right won, 0.5 for a tie; not {y!r:.40}")
    user, left, right = x.get("user"), x.get("left"), x.get("right")
    if not (type(user) is type(left) is type(right) is int and 0 <= user | left | right < HUGE):
        user, (left, right) = as_user(user), pair_of(x)
    if left == right:
        raise BadRecord(f"{left!r:.60} is compared with itself")
    return user, (left, right), (float(y),)


def read_rating(user: Any, item: Any, y: Any) -> Entries:
    with suppress(TypeError, ValueError, ArithmeticError):
        if -LARGEST_RATING <= y <= LARGEST_RATING and not isinstance(y, np.ndarray):
            y = float(y)
    if type(y) is not float or not abs(y) <= LARGEST_RATING:
        raise BadRecord(f"a rating is a number within ±{LARGEST_RATING:g}, not {y!r:.40}")
    return as_user(user), (as_name(item),), (y,)


def read_row(row: Any, y: Any) -> Entries:
    if not isinstance(row, Mapping) or not {"user", "item"} <= row.keys():
        raise BadRecord('a rating needs a "user" and an "item"')
    return read_rating(row["user"], row["item"], y)


def pair_of(x: Mapping[str, Any]) -> tuple[Token, Token]:
    try:
        return as_name(x["left"]), as_name(x["right"])
    except (LookupError, TypeError):
        raise BadRecord('a vote is a dict with a "left" and a "right" item') from None


def as_user(user: Any) -> "Token | None":
    """None, and what tables use for a gap, mean that nobody knows who it was."""
    return None if type(user) is not int and is_gap(user) else as_name(user)


def as_name(name: Any) -> Token:
    if type(name) is str and 0 < len(name) <= LONGEST_TOKEN:
        return name
    if type(name) is int:
        if abs(name) >= HUGE:
            raise BadRecord("an integer that names a user or item has at most 40 digits")
        return name
    if isinstance(name, float | np.floating) and name.is_integer() and abs(float(name)) < 2**53:
        return int(name)  # one gap turns a whole column of ids into floats
    with suppress(BadRecord):
        if 0 < len(str(token := as_token(name))) <= LONGEST_TOKEN:
            return token
    raise BadRecord(
        "users and items are named by integers, strings of 1 to "
        f"{LONGEST_TOKEN:,} characters, or tuples of them; not by {name!r:.60}"
    )


def _votes_in(ranking: Any) -> tuple[list[Token], list[float]]:
    """Best first. An inner list holds items that tie, and those left out are not compared."""
    if not isinstance(ranking, list | tuple | np.ndarray):
        raise BadRecord(f"a ranking is a list of items, best first, not {ranking!r:.60}")
    tiers = [tier if isinstance(tier, list) else [tier] for tier in ranking[: LONGEST_LIST + 1]]
    places = [place for place, tier in enumerate(tiers) for _ in tier]
    if (n := len(places)) > LONGEST_LIST:
        raise BadRecord(f"a ranking has at most {LONGEST_LIST:,} items")
    items = [as_name(item) for tier in tiers for item in tier]
    if len(set(items)) < n:
        raise BadRecord("a ranking names an item twice")
    # Around a circle, so that each item has as many opponents as any other.
    gaps = {1 + step * (n // 2 - 1) // (OPPONENTS // 2 - 1) for step in range(OPPONENTS // 2)}
    pairs = [
        (i, (i + gap) % n)
        for gap in sorted(gaps)
        for i in range(gap if 2 * gap == n else n * (n > 1))
    ]
    outcomes = [(places[a] < places[b]) + (places[a] == places[b]) / 2 for a, b in pairs]
    return [items[i] for pair in pairs for i in pair], outcomes
