"""The top of the page for votes and ratings: the overall board, and its scores over time."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamspec.core.incidents import is_date
from streamspec.preferences.base_snapshot import PreferenceSnapshot
from streamspec.preferences.leaderboard import ELO_MEAN, ELO_PER_LOG_ODDS
from streamspec.preferences.snapshot import RankingSnapshot
from streamspec.report.formatting import FORMULA_START, format_date, round_to_list
from streamspec.report.items import ItemName, count_fitting, name_items, tabulate_names
from streamspec.types import Token

N_LEADERS = 25
"""The intervals of so many of the best items decide how many decimals a score shows."""
EXTRA_DECIMALS = 2
"""The page holds so many more than it shows, for the Elo scale and for its tables."""


def describe_vote_board(snapshot: RankingSnapshot) -> dict[str, Any]:
    """Describe the board of votes, with what else it takes to read the scores."""
    islands = snapshot.islands
    board = _describe_board(snapshot, "vote", islands if len(islands) > 1 else [])
    return board | {
        "elo": {"origin": ELO_MEAN, "unit": ELO_PER_LOG_ODDS},
        "position_bias": float(snapshot.position_bias),
        "tie_rate": float(snapshot.tie_rate),
    }


def describe_rating_board(snapshot: PreferenceSnapshot[Any]) -> dict[str, Any]:
    """Describe the board of ratings."""
    return _describe_board(snapshot, "rating", [])


def _describe_board(
    snapshot: PreferenceSnapshot[Any], noun: str, islands: Sequence[Sequence[Token]]
) -> dict[str, Any]:
    names = dict(zip(snapshot.items, name_items(snapshot), strict=True))
    board = snapshot.leaderboard()
    rows = board[: count_fitting(names[row.item] for row in board)]
    decimals = _choose_decimals([row.high - row.low for row in rows[:N_LEADERS]])

    columns = tabulate_names([names[row.item] for row in rows])
    for key in ("rank", "best_rank", "worst_rank"):
        columns[key] = [getattr(row, key) for row in rows]
    for key in ("score", "low", "high"):
        columns[key] = round_to_list([getattr(row, key) for row in rows], decimals + EXTRA_DECIMALS)
    columns["n"] = round_to_list([row.n for row in rows], 1)
    if islands:
        numbers = {item: number for number, island in enumerate(islands, 1) for item in island}
        columns["island"] = [numbers.get(row.item) for row in rows]
    return {
        "noun": noun,
        "n_items": len(board),
        "n_islands": len(islands),
        "decimals": decimals,
        "items": columns,
        "history": _describe_history(snapshot, names, decimals + EXTRA_DECIMALS),
        "moves": _list_moves(snapshot, names),
        "formula_start": FORMULA_START.pattern,  # the script writes the CSV, to keep the page small
    }


def _choose_decimals(widths: Sequence[float]) -> int:
    """Give two significant digits to the typical width of an interval."""
    usable = [width for width in widths if 0 < width < math.inf]
    return max(0, 1 - math.floor(math.log10(np.median(usable)))) if usable else 2


def _describe_history(
    snapshot: PreferenceSnapshot[Any], names: Mapping[Token, ItemName], decimals: int
) -> dict[str, Any] | None:
    """Give each followed item's scores and standard errors, by its id."""
    history = snapshot.score_history
    if not history.items:
        return None
    times = [] if history.times is None else history.times.tolist()
    is_dated = all(map(is_date, times)) and len(set(times)) > 1
    scores, errors = (round_to_list(each.T, decimals) for each in (history.scores, history.errors))
    return {
        "dated": is_dated,
        "places": round_to_list(times if is_dated else history.ends, 1),
        "series": [
            {"id": names[item].id, "scores": scores[column], "errors": errors[column]}
            for column, item in enumerate(history.items)
        ],
    }


def _list_moves(
    snapshot: PreferenceSnapshot[Any], names: Mapping[Token, ItemName]
) -> list[dict[str, Any]]:
    """List the rises and falls of the items that can be shown, oldest first."""
    return [
        {
            "number": event.number,
            "kind": event.kind,
            "id": names[event.item].id,
            "label": names[event.item].label,
            "score": event.score,
            "previous_score": event.previous_score,
            "n_seen": event.n_seen,
            "time": event.time,
            "date": format_date(event.time),
        }
        for event in snapshot.events
        if event.item in names
    ]
