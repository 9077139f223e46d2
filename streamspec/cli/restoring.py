"""What the commands `checkpoints` and `rollback` print."""

import json
import logging
import shlex
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

from rich.filesize import decimal
from rich.table import Table

from streamspec.cli.display import print_parts
from streamspec.cli.terminal import count_of, logging_at, say
from streamspec.core.incidents import is_date
from streamspec.core.times import parse_time
from streamspec.pipeline import rollback
from streamspec.storage.history import format_time


def print_checkpoints(state: Path, as_json: bool) -> None:
    """Print a row for each checkpoint, newest first."""
    with logging_at(logging.WARNING):
        listed = rollback.list_checkpoints(state)
    if as_json:
        rows = [asdict(c) | {"saved": c.saved.isoformat(), "path": str(c.path)} for c in listed]
        print(json.dumps(rows))
        return
    table, now = Table(box=None, pad_edge=False), datetime.now(UTC)
    for name in ("number", "saved (UTC)", "age", "records", "components", "size", "status"):
        table.add_column(name, justify="left" if name.startswith(("saved", "status")) else "right")
    for each in listed:
        counts = ("" if n is None else f"{n:,}" for n in (each.n_seen, each.n_components))
        when = f"{each.saved:%Y-%m-%d %H:%M:%S}", format_age(now - each.saved)
        table.add_row(str(each.number), *when, *counts, decimal(each.size), each.status)
    print_parts(table)


def roll_back(state: Path, to: str, skip: bool, export: Path | None) -> None:
    """Roll back, and say what has happened and how to undo it."""
    with logging_at(logging.WARNING):
        done = rollback.roll_back(state, _parse_target(to), skip=skip, export=export)
    restored, replaced = done.restored, done.replaced
    say(
        f"The model is back at checkpoint {restored.number}, of {format_time(restored.saved)}, "
        f"with {count_of(restored.n_seen or 0, 'record')}."
    )
    if skip and replaced:
        n_skipped = (replaced.n_seen or 0) - (restored.n_seen or 0)
        say(f"It leaves out the {count_of(n_skipped, 'record')} that it had learnt since.")
    else:
        say("The next run reads its sources from where that checkpoint was.")
    if done.export:
        say(f"It is published in {done.export}.")
    else:
        say("Nothing was exported. The next run with --export publishes it.")
    if replaced and replaced.status == "abandoned":
        say(f"To undo this: streamspec rollback {shlex.quote(str(state))} --to {replaced.number}")


def _parse_target(text: str) -> int | datetime:
    if text.isdecimal():
        return int(text)
    if (seconds := parse_time(text)) is None or not is_date(seconds):
        raise ValueError(
            "--to takes a checkpoint's number, a date such as 2024-05-17T09:30 or a time ago "
            f"such as 2d, not {text!r}"
        )
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)


def format_age(age: timedelta) -> str:
    """Write an age in the largest unit that it has two of, as --to reads it.

    >>> [format_age(timedelta(seconds=n)) for n in (90, 3600, 100_000, 1e6)]
    ['90s', '60m', '27h', '11d']
    """
    seconds = max(int(age.total_seconds()), 0)
    for unit, size in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"
