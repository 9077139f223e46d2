"""The command `events`: select a model's events, and follow them as it learns."""

import json
import os
import select
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from streamspec.cli.terminal import printable, say
from streamspec.core.events import MAX_EVENTS, Event
from streamspec.core.incidents import KINDS, parse_kinds
from streamspec.core.times import parse_time
from streamspec.pipeline.folder import Checkpoint, identify_model_file
from streamspec.pipeline.origins import LocatedEvent

POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Selection:
    """The events that --kind and --since ask for."""

    kinds: Sequence[str] = KINDS
    after_number: int = 0
    from_time: float | None = None

    @classmethod
    def parse(cls, kinds: Sequence[str], since: str | None) -> Self:
        """Read the options. Digits alone are always an event's number, and never a year.

        >>> Selection.parse([], "2024").after_number, Selection.parse([], "1970-01-02").from_time
        (2024, 86400.0)
        """
        selection = cls(parse_kinds("--kind", kinds or KINDS))
        if since is None:
            return selection
        if since.isdecimal():
            return replace(selection, after_number=int(since))
        if (from_time := parse_time(since)) is None:
            raise ValueError(
                "--since takes a date such as 2024-05-17 or 2024-05-17T09:30, a time ago such as "
                f"2d or 90m, or the number of the last event that you have seen; not {since!r}"
            )
        return replace(selection, from_time=from_time)

    def admits(self, event: Event) -> bool:
        """Say whether to print an event. One without a date is not since any."""
        if self.from_time is not None and (event.time is None or event.time < self.from_time):
            return False
        return event.kind in self.kinds and event.number > self.after_number


def print_events(path: Path, selection: Selection, as_json: bool, follow: bool) -> None:
    """Print a model's events, a line each, and perhaps wait for more."""
    try:
        if follow:
            with suppress(KeyboardInterrupt):  # which is its usual end
                _follow(path, selection, as_json)
            return
        events = Checkpoint.read(path, "cpu").located_events()
        _check_dates(events, selection)
        if not _print(events, selection, as_json):
            latest = f" The latest is {events[-1].event.number}: {events[-1]}" if events else ""
            say(f"There are no {'such ' if events else ''}events.{latest}")
    except BrokenPipeError:  # the reader has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit


def _follow(path: Path, selection: Selection, as_json: bool) -> None:
    known: Mapping[int, object] | None = None
    for events in _watch(path):
        # Curation may change an event's kind, id and label, or bring back one that was hidden.
        found = {e.number: (e.n_seen, e.share) for e, _ in events}
        if known is None:
            _check_dates(events, selection)
        else:
            last, first = max(known, default=0), min(found, default=1)
            new = {n for n, each in found.items() if known.get(n) != each}
            if max(found, default=0) >= last:
                new = {n for n in new if n > last or n in known}
            events = [each for each in events if each.event.number in new]
            if max(found, default=0) < last or (events and events[0].event.number <= last):
                say(f"{path} now holds another model, or an earlier state of this one.")
                selection = replace(selection, after_number=0)
            elif first > last + 1:
                say(f"Events {last + 1} to {first - 1} are gone: a model keeps {MAX_EVENTS}.")
            if _are_undated(events):  # they have only just happened
                selection = replace(selection, from_time=None)
        _print(events, selection, as_json)
        known = found


def _watch(path: Path) -> Iterator[list[LocatedEvent]]:
    """Yield the events each time that the model's file has changed, and can be read."""
    last_seen: object = None
    last_problem = ""
    while True:
        try:
            identity = identify_model_file(path)
            is_new, last_seen = identity != last_seen, identity
            events = Checkpoint.read(identity.file, "cpu").located_events() if is_new else None
        except (OSError, ValueError) as error:
            is_missing = isinstance(error, FileNotFoundError)
            problem = f"there is no model at {path}" if is_missing else str(error)
            if problem != last_problem:
                say(f"Waiting: {problem}.")
            last_problem = problem
        else:
            if events is not None:
                last_problem = ""
                yield events
        _pause()


def _pause() -> None:
    """Sleep, but raise `BrokenPipeError` as soon as nobody reads the output."""
    try:
        output = select.poll()
        output.register(sys.stdout, select.POLLERR)
    except (AttributeError, OSError):  # on Windows, or if the output is no file
        time.sleep(POLL_SECONDS)
    else:
        if output.poll(1000 * POLL_SECONDS):
            raise BrokenPipeError


def _are_undated(events: Sequence[LocatedEvent]) -> bool:
    return bool(events) and all(each.event.time is None for each in events)


def _check_dates(events: Sequence[LocatedEvent], selection: Selection) -> None:
    if selection.from_time is not None and _are_undated(events):
        raise ValueError(
            "these events have no dates, which a --half-life in time would give them. "
            f"Give --since an event's number; the latest is {events[-1].event.number}"
        )


def _print(events: Sequence[LocatedEvent], selection: Selection, as_json: bool) -> bool:
    """Print the selected events, and say whether there were any."""
    selected = [each for each in events if selection.admits(each.event)]
    for each in selected:
        line = json.dumps(each.portable()) if as_json else f"{each.event.number:>4}  {each}"
        print(printable(line), flush=True)
    return bool(selected)
