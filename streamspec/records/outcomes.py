"""Read who won a vote, from a word, a code or one-hot columns. An outcome is the left's score."""

from collections.abc import Container, Sequence
from contextlib import suppress
from itertools import chain

from streamspec.core import batches
from streamspec.errors import BadRecord, excerpt
from streamspec.records import cells
from streamspec.records.fields import lookup

TIE = 0.5
OUTCOME_WORDS = {"left": 1.0, "right": 0.0, "tie": TIE, "draw": TIE}
WIN_COLUMNS = ("winner_{}", "{}_wins", "{}_win", "{}_won")
"""The usual names of the one-hot column that says that a side has won."""
TIE_COLUMNS = (
    *("tie", "draw", "is_tie", "winner_tie", "winner_draw"),
    *("both_bad", "tie_bothbad", "winner_both_bad", "winner_tie_bothbad"),
)
_FLAG_WORDS = {"yes": 1.0, "no": 0.0}


def parse_outcome_word(word: object) -> float | None:
    """Return the outcome that a word such as "tie" stands for, or None for any other word.

    >>> [parse_outcome_word(word) for word in ("Left", "tie (both bad)", 1)]
    [1.0, 0.5, None]
    """
    return OUTCOME_WORDS.get(str(word).strip().lower().partition(" (")[0])


def parse_code(cell: object) -> float | None:
    """Return the number that a cell spells with either decimal mark or as a Boolean, or None.

    >>> [parse_code(cell) for cell in ("0,5", True, " FALSE", "left")]
    [0.5, 1.0, 0.0, None]
    """
    word = str(cell).strip().lower()
    with suppress(ValueError):
        return float(cells.BOOLEAN_CODES.get(word, word.replace(",", ".")))
    return None


def read_one_hot(record: object, columns: Sequence[str]) -> float:
    """Read the columns that say that the left has won, that the right has, and any of a tie.

    >>> read_one_hot({"a": "", "b": "0.0", "tie": "TRUE"}, ["a", "b", "tie"])
    0.5
    """
    hot = [name for name in columns if _read_flag(name, lookup(record, name, "--outcome"))]
    outcomes = {1.0 if name == columns[0] else 0.0 if name == columns[1] else TIE for name in hot}
    if len(outcomes) == 1:
        return outcomes.pop()
    if hot:
        raise BadRecord(f"a vote has one outcome, but {' and '.join(map(repr, hot))} are each 1")
    remedy = "; name a column of ties third in --outcome" if len(columns) == 2 else ""
    raise BadRecord(f"it has no outcome: none of {', '.join(map(repr, columns))} is 1{remedy}")


def find_one_hot(keys: Container[object], left: str, right: str) -> list[str]:
    """Find the one-hot columns of a pair in these two fields, or return [].

    >>> find_one_hot({"draw", "away_wins", "home_wins"}, "home", "away")
    ['home_wins', 'away_wins', 'draw']
    """
    found = [pair for pair in _name_win_columns(left, right) if all(c in keys for c in pair)]
    if len(found) > 1:
        ways = " or ".join(f"--outcome {','.join(pair)}" for pair in found[:2])
        raise BadRecord(f"several columns could say who won: give {ways}, and any of ties")
    return [*found[0], *(name for name in TIE_COLUMNS if name in keys)] if found else []


def list_one_hot_names(left: str, right: str) -> list[str]:
    """List every name that `find_one_hot` looks for."""
    return [*chain(*_name_win_columns(left, right)), *TIE_COLUMNS]


def _name_win_columns(left: str, right: str) -> list[tuple[str, str]]:
    """Name a side by its field, as left or right, or by its field's end: model_a is also a."""
    sides = [(left, right), ("left", "right"), (left.rpartition("_")[2], right.rpartition("_")[2])]
    distinct = [(a, b) for a, b in dict.fromkeys(sides) if a != b]
    return [(name.format(a), name.format(b)) for a, b in distinct for name in WIN_COLUMNS]


def _read_flag(column: str, cell: object) -> bool:
    if cells.is_gap(cell) or batches.is_gap(cell):
        return False
    code = _FLAG_WORDS.get(str(cell).strip().lower(), parse_code(cell))
    if code not in (0, 1):
        raise BadRecord(f"{column!r:.40} holds {excerpt(cell)}, not 1, 0, true, false or nothing")
    return code == 1
