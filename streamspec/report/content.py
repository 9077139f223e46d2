"""All that the page draws, as JSON.

A task's section is a function of a ready snapshot and its `Examples`. It returns a dict with
"components", which holds a dict with a "label" for each id, and with "tables", which holds CSV by
name. It may add a "view" of the shares in the examples, the "quotations" of each incident by its
alert's number, and whatever else its script reads.

A task may also have a leaderboard, which is a function of any snapshot, ready or not.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple, TypeAlias, TypeVar

from streamspec.core.registry import get_task, resolve
from streamspec.core.snapshot import Snapshot
from streamspec.errors import BadRecord
from streamspec.records.scanning import RecordScan
from streamspec.report import timeline
from streamspec.report.formatting import pack, safe_text
from streamspec.report.incidents import describe_incidents

Section: TypeAlias = dict[str, Any]
ResultT = TypeVar("ResultT")

MAX_PLAIN_BYTES = 1_000_000
"""More JSON than this is compressed."""
BATCH_SIZE = 512


class Example(NamedTuple):
    """A record that a report shows beside the model."""

    x: Any
    """For topics a text, a dict of counts or a list of tokens; for experts a dict of features."""
    y: float | None = None
    time: float | None = None
    """Seconds since 1970."""
    name: Any = None
    """The record's id or position."""
    number: int | None = None
    """Its place in the model's stream, counted from 1, if the state folder knows that."""
    group: str | None = None
    """Its value in the column by which the components are broken down."""


@dataclass(kw_only=True)
class Examples(RecordScan):
    """The examples of one report, which its section may read once."""

    given: Iterable[Example] = ()
    by: str | None = None
    """The name of the column that their groups come from."""
    model: Any = None
    """The snapshot with its rare tokens, so that the examples get the answers of `predict`."""

    def each(self, use: Callable[[Example], ResultT]) -> Iterator[tuple[Example, ResultT]]:
        """Yield each usable example with its result."""
        return self._each_of(self.given, use)

    def each_in_batches(
        self, use_many: Callable[[list[Any]], Iterable[ResultT]], check: Callable[[Any], object]
    ) -> Iterator[tuple[Example, ResultT]]:
        """Do as `each`, with a function that takes the x of many examples and may refuse all.

        If it does, `check` is given each x by itself, to find the bad ones.
        """

        def use_one(example: Example) -> ResultT:
            check(example.x)
            return next(iter(use_many([example.x])))

        given = iter(self.given)
        while batch := list(islice(given, BATCH_SIZE)):
            try:
                results = use_many([example.x for example in batch])
            except BadRecord:
                yield from self._each_of(batch, use_one)
                continue
            for pair in zip(batch, results, strict=True):
                self.n_read += 1
                yield pair

    def _each_of(
        self, examples: Iterable[Example], use: Callable[[Example], ResultT]
    ) -> Iterator[tuple[Example, ResultT]]:
        for example in examples:
            result = self.apply(use, example)
            if not isinstance(result, BadRecord):
                yield example, result


def content(
    snapshot: Snapshot, examples: Examples, title: str | None = None, target: str | None = None
) -> str:
    """Return the page's JSON."""
    return encode(describe(snapshot, examples, title, target))


def describe(
    snapshot: Snapshot, examples: Examples, title: str | None = None, target: str | None = None
) -> dict[str, Any]:
    """Gather all that the page shows of the `shareable` snapshot."""
    examples.model, snapshot = snapshot, snapshot.shareable()
    own_target = getattr(snapshot, "target", "y")  # which is "y" if it was given no name
    data: dict[str, Any] = {
        "family": snapshot.family,
        "title": safe_text(title or snapshot.family.capitalize()),
        "target": safe_text(target or own_target if own_target == "y" else own_target),
        "n_seen": snapshot.n_seen,
        "ready": snapshot.ready,
        "reason": safe_text(snapshot.reason),
    }
    shows_components = snapshot.ready
    if leaderboard := get_task(snapshot.family).report.leaderboard:
        data["board"] = resolve(leaderboard)(snapshot)
        # A single component would repeat the leaderboard, which also has the events of items.
        shows_components = len(snapshot.ids) > 1
        events = (e for e in snapshot.events if shows_components and e.id is not None)
        snapshot = replace(snapshot, events=tuple(events))
    if shows_components:
        data |= _describe_model(snapshot, examples)
    if examples.by and snapshot.ready and not data.get("breakdown"):
        raise ValueError(f"a report of {snapshot.family} cannot be broken down by a column")
    data["incidents"] = describe_incidents(snapshot, data.pop("quotations", {}))
    data["examples"] = {
        "n_read": examples.n_read,
        "n_bad": examples.n_bad,
        "problem": safe_text(examples.first_problem),
    }
    return data


def encode(data: dict[str, Any]) -> str:
    """Write JSON in ASCII and without "<", so that it cannot end its element."""
    text = json.dumps(data, separators=(",", ":"), allow_nan=False)
    if len(text) > MAX_PLAIN_BYTES:
        return json.dumps({"packed": pack(text.encode())})
    return text.replace("<", "\\u003c")


def generic_section(snapshot: Snapshot, examples: Examples) -> Section:
    """Describe the components of any task by their labels."""
    labels = snapshot.labels()
    return {"components": [{"label": safe_text(labels[i])} for i in snapshot.ids], "tables": {}}


def _describe_model(snapshot: Snapshot, examples: Examples) -> dict[str, Any]:
    """Add to the task's section what every task has: ids, weights, history and events."""
    task = get_task(snapshot.family)
    section: Section = {"noun": task.noun} | resolve(task.report.content)(snapshot, examples)
    current = zip(snapshot.ids, snapshot.weights.tolist(), section["components"], strict=True)
    components = [details | {"id": i, "weight": weight} for i, weight, details in current]
    retired = timeline.list_retired(snapshot)
    stream_view = timeline.view_stream(snapshot, [each["id"] for each in components + retired])
    views = [view for view in (section.pop("view", None), stream_view) if view]
    has_moved_on = timeline.has_moved_on(snapshot)
    if has_moved_on:
        views.reverse()  # the page opens with the first
    return section | {
        "components": components,
        "retired": retired,
        "views": views,
        "moved_on": has_moved_on,
        "events": timeline.list_events(snapshot),
        "tables": section["tables"] | timeline.tabulate(snapshot, views),
    }
