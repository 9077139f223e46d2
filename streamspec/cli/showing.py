"""The command `show`: a stored model as text or JSON, and its leaderboard as CSV."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamspec.cli import display, leaderboard
from streamspec.core.registry import get_task
from streamspec.core.snapshot import Snapshot
from streamspec.pipeline.folder import Checkpoint
from streamspec.preferences.leaderboard import Disagreement, Standing, describe_standing

DEFAULT_DETAILS = 10


@dataclass(frozen=True, kw_only=True)
class ShowOptions:
    """What to show of a model, and in which form."""

    n_details: int | None = None  # words, items, features or users
    as_json: bool = False
    as_csv: bool = False
    elo: bool = False
    users: bool = False


def show(path: Path, options: ShowOptions) -> None:
    """Print a model's open incidents, leaderboard and components, or else its users."""
    if options.as_json and options.as_csv:
        raise ValueError("give either --json or --csv")
    checkpoint, n = Checkpoint.read(path, "cpu"), options.n_details
    family = checkpoint.model.family
    has_leaderboard = bool(get_task(family).leaderboard)
    if not has_leaderboard and (options.as_csv or options.users):
        option = "--csv" if options.as_csv else "--users"
        raise ValueError(f"{option} is for a leaderboard, which a model of {family} does not have")
    scale = display.choose_scale(family, options.elo)
    if options.users:
        _show_users(checkpoint, options)
        return

    snapshot = checkpoint.snapshot()
    if options.as_csv:
        rows = map(describe_standing, snapshot.leaderboard(n, scale))
        leaderboard.write_csv(Standing._fields, (row.values() for row in rows))
    elif options.as_json:
        description = dict(snapshot.describe(n or DEFAULT_DETAILS))
        if has_leaderboard:
            description["leaderboard"] = list(
                map(describe_standing, snapshot.leaderboard(n, scale))
            )
        print(json.dumps(description))
    else:
        display.print_open_incidents(checkpoint.located_events())
        display.print_model(snapshot, n, scale)
        if has_leaderboard and not isinstance(checkpoint.model, Snapshot):
            users = checkpoint.model.disagreeing_users(None)
            if summary := leaderboard.summarise_users(users):
                print(summary)


def _show_users(checkpoint: Checkpoint, options: ShowOptions) -> None:
    model: Any = checkpoint.model
    if isinstance(model, Snapshot):
        raise ValueError("only a state folder knows which users disagree, and not an export")
    users = model.disagreeing_users(options.n_details)
    if options.n_details is None:  # one who counts for less need not be among the first
        users[DEFAULT_DETAILS:] = filter(leaderboard.counts_for_less, users[DEFAULT_DETAILS:])
    if options.as_csv:
        leaderboard.write_csv(Disagreement._fields, users)
    elif options.as_json:
        print(json.dumps({"disagreeing_users": [each._asdict() for each in users]}))
    elif users:
        print("\n".join(leaderboard.format_users(users, model.family, display.create_console())))
    else:
        print("The model knows no users.")
