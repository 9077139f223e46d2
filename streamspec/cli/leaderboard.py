"""Write a leaderboard, and the users who disagree with it, as text or as CSV."""

import csv
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from math import floor, isfinite, log10
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from streamspec.cli.terminal import count_of, printable
from streamspec.core.registry import Scale, get_task
from streamspec.report.formatting import escape_formulas
from streamspec.types import Token

if TYPE_CHECKING:  # a run need not import the other families
    from streamspec.preferences.base_snapshot import PreferenceSnapshot
    from streamspec.preferences.leaderboard import Disagreement, Standing

DEFAULT_ROWS = 20
MAX_NAME_LENGTH = 120
MIN_NAME_WIDTH, MAX_NAME_WIDTH = 12, 60
MAX_DECIMALS = 9
COLUMN_GAP = "  "


def format_leaderboard(
    snapshot: "PreferenceSnapshot[Any]", n: int | None, scale: Scale, console: Console
) -> Iterator[str]:
    """Yield the lines of the n best items, and then of any position bias and rate of ties."""
    n = n or DEFAULT_ROWS
    standings = snapshot.leaderboard(n + 1, scale)  # the next may tie with the last that is shown
    if not standings:
        return
    shown, n_with_rank = standings[:n], Counter(each.rank for each in standings)
    labels, decimals = label_items(snapshot), _choose_decimals(shown)
    scores = [
        [f"{value:z.{decimals}f}" for value in (each.score, each.low, each.high)] for each in shown
    ]
    high_width = max(len(high) for _, _, high in scores)
    rows = [
        (
            f"{'=' if n_with_rank[each.rank] > 1 else ''}{each.rank}",
            labels[each.item],
            score,
            f"{low} to {high:>{high_width}}",
            "-".join(map(str, sorted({each.best_rank, each.worst_rank}))),
            _format_count(each.n),
        )
        for each, (score, low, high) in zip(shown, scores, strict=True)
    ]
    score_title = "Elo" if scale == "elo" else "score"
    header = (
        "rank",
        "item",
        score_title,
        "95% interval",
        "rank range",
        _name_counts(snapshot.family),
    )
    yield from _align([header, *rows], 1, console)

    description = snapshot.describe(0)
    if (n_more := description["n_items"] - len(shown)) > 0:
        yield f"and {n_more:,} more, which `show --items {description['n_items']}` or `--csv` lists"
    notes = []
    if bias := description.get("position_bias"):
        side = "left" if bias > 0 else "right"
        notes.append(
            f"Position bias: {abs(bias):.2f} log-odds for the {side}, kept out of the scores."
        )
    if (tie_rate := description.get("tie_rate", 0)) >= 0.0005:
        notes.append(f"Tie rate: {tie_rate:.1%} between equal items.")
    yield from ["", *notes, ""] if notes else [""]


def format_users(users: Sequence["Disagreement"], family: str, console: Console) -> Iterator[str]:
    """Yield the lines of a table of users, and what its columns mean."""
    rows = [
        (_shorten(str(each.user)), _format_count(each.n), f"{each.ratio:.2f}", f"{each.weight:.2f}")
        for each in users
    ]
    yield from _align([("user", _name_counts(family), "ratio", "weight"), *rows], 0, console)
    yield "ratio: their squared error about the leaderboard, over the usual one."
    yield f"weight: how far the leaderboard counts each of their {_name_counts(family)}."


def counts_for_less(user: "Disagreement") -> bool:
    """Say whether a user's weight is below 1, to the digits that are printed."""
    return round(user.weight, 2) < 1


def summarise_users(users: Iterable["Disagreement"]) -> str:
    """Say how many users count for less, and name none of them. With no such user, return ""."""
    n_reduced = sum(map(counts_for_less, users))
    if not n_reduced:
        return ""
    return f"The leaderboard gives {count_of(n_reduced, 'user')} less weight: see `show --users`."


def write_csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Print a table in which no text is a spreadsheet's formula, or controls a terminal."""

    def as_cell(value: object) -> object:
        return value if isinstance(value, int | float) else escape_formulas(printable(str(value)))

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(map(as_cell, row) for row in rows)


def label_items(snapshot: "PreferenceSnapshot[Any]") -> dict[Token, str]:
    """Name each item for the terminal. Those that would look alike also get their ids."""
    names = {item: _shorten(snapshot.name_of(item)) for item in snapshot.items}
    n_with_name = Counter(names.values())
    return {
        item: printable(f"{name} [{item!r}]") if n_with_name[name] > 1 else name
        for item, name in names.items()
    }


def _shorten(name: str) -> str:
    name = printable(name)
    return name if len(name) <= MAX_NAME_LENGTH else name[: MAX_NAME_LENGTH - 1] + "…"


def _name_counts(family: str) -> str:
    kind = get_task(family).leaderboard
    assert kind
    return kind.unit


def _format_count(n: float) -> str:
    """Write a count, which under a half-life may be a fraction.

    >>> [_format_count(n) for n in (1234.4, 3.0, 0.26)]
    ['1,234', '3', '0.3']
    """
    return f"{n:,.0f}" if n >= 10 else f"{n:.1f}".removesuffix(".0")


def _choose_decimals(standings: Iterable["Standing"]) -> int:
    """Give the narrowest interval's width two digits, whatever the scale of the scores."""
    widths = [each.high - each.low for each in standings]
    narrowest = min((width for width in widths if width > 0 and isfinite(width)), default=0.1)
    return min(max(1 - floor(log10(narrowest)), 0), MAX_DECIMALS)


def _align(rows: Sequence[Sequence[str]], name_column: int, console: Console) -> Iterator[str]:
    """Align numbers right and names left, and wrap a name that would not fit the console.

    A `rich.table.Table` does the same, but takes half a minute for 50,000 rows.
    """
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    others = sum(widths) - widths[name_column] + len(COLUMN_GAP) * (len(widths) - 1)
    room = min(max(console.width - others, MIN_NAME_WIDTH), MAX_NAME_WIDTH)
    name_width = widths[name_column] = min(widths[name_column], room)
    indent = " " * sum(width + len(COLUMN_GAP) for width in widths[:name_column])
    for row in rows:
        name, more_lines = row[name_column], []
        if cell_len(name) > name_width:
            wrapped = Text(name).wrap(console, name_width, overflow="fold")
            name, *more_lines = (line.plain.rstrip() for line in wrapped)
        cells = [cell.rjust(width) for cell, width in zip(row, widths, strict=True)]
        cells[name_column] = name + " " * (name_width - cell_len(name))
        yield COLUMN_GAP.join(cells)
        yield from (indent + line for line in more_lines)
