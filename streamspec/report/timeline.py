"""Shares over time and the events, from a snapshot's history or from examples."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from streamspec.core.events import Event
from streamspec.core.snapshot import Snapshot
from streamspec.report.spans import MOST_POINTS, Spans, is_date
from streamspec.report.spelling import rounded, shown, table
from streamspec.types import Floats

OPENING = 1024
"""Records in which a model is still finding what was there from the start."""
SETTLED = 4096
"""Until about here ids change hands as the evidence grows, even if the stream does not change."""
MAX_RETIRED_IDS = 30


def opening(snapshot: Snapshot) -> int:
    """The record up to which events are not news."""
    history, end = snapshot.history, min(OPENING, snapshot.n_seen // 3)
    for first in snapshot.events[:1]:
        if first.number == 1 and first.kind == "born" and not _predates(snapshot, first.n_seen):
            end = max(end, first.n_seen)
    return end if len(history) else snapshot.n_seen


def retired(snapshot: Snapshot) -> list[dict[str, Any]]:
    """Those that outlived the opening and held the most records."""
    history = snapshot.history
    late = history.ends > opening(snapshot)
    held = history.sizes[late] @ history.shares[late]
    least = 0.02 * history.sizes.sum() / max(len(snapshot.ids), 1)
    gone = [c for c in np.argsort(-held) if history.ids[c] not in snapshot.ids and held[c] > least]
    return [
        {"id": history.ids[c], "label": shown(history.labels[c]), "retired": True}
        for c in gone[:MAX_RETIRED_IDS]
    ]


def events(snapshot: Snapshot) -> list[dict[str, Any]]:
    end = opening(snapshot)
    return [
        vars(event)
        | {"label": shown(event.label), "early": event.n_seen <= end, "date": date(event.time)}
        for event in snapshot.events
    ]


def of_stream(snapshot: Snapshot, ids: Sequence[int]) -> dict[str, Any] | None:
    """As the model of each day saw it."""
    history = snapshot.history
    if len(history) < 2:
        return None
    times = history.middles
    is_dated = history.is_dated and all(map(is_date, times)) and bool(np.ptp(times) > 0)
    places = times if is_dated else history.ends - history.sizes / 2
    order, ids = np.argsort(places, kind="stable"), [i for i in ids if i in history.ids]
    shares = np.column_stack([history.of(i) for i in ids]).astype(np.float64)
    view = _view(Spans(places[order], 1.0 * history.sizes[order], shares[order]), ids, is_dated)
    end, born = opening(snapshot), {event.id for event in snapshot.events if event.kind == "born"}
    for row, own in zip(view["rows"], shares.T, strict=True):
        first = int(np.argmax(own > 0))
        row["arrival"] = float(places[first]) if first and history.ends[first] > end else None
        row["marks"] = [
            {"kind": event.kind, "place": event.time if is_dated else event.n_seen}
            for event in snapshot.events
            if event.id == row["id"] and event.n_seen > end
        ]
        if row["arrival"] is not None and row["id"] not in born:  # the history outlasts the events
            row["marks"].append({"kind": "born", "place": row["arrival"]})
    return view | {"source": "stream", "is_partial": len(history.ids) > len(ids)}


def of_examples(
    spans: Spans, snapshot: Snapshot, is_dated: bool, is_aligned: bool
) -> dict[str, Any]:
    """As today's topics see them. If aligned, they are the model's own records in its order."""
    view = _view(spans._replace(shares=spans.shares.clip(1e-6)), snapshot.ids, is_dated)
    sizes, news = np.array(view["sizes"]), list(_placed(snapshot, spans, view, is_aligned))
    for row in view["rows"]:
        shares = np.array(row["shares"])
        start = _take_off(shares, sizes)
        row["arrival"] = view["places"][start] if start else None
        row["marks"] = [{"kind": "rose", "place": row["arrival"]}] * bool(start)
        for event, place in (each for each in news if each[0].id == row["id"]):
            # A model may find late what was always there, above all without a half-life.
            is_rising = _is_rising(shares, sizes, spans.part_before(place))
            if is_rising or event.time is not None:
                row["marks"].append({"kind": event.kind, "place": place})
            if is_rising and event.kind == "born" and not start:
                row["arrival"] = place
    return view | {"source": "examples"}


def has_moved_on(snapshot: Snapshot) -> bool:
    """Whether today's components would misread the past, since much of it went to others."""
    history = snapshot.history
    late = history.ends > min(SETTLED, snapshot.n_seen * 2 / 3)
    living = history.shares[late][:, np.isin(history.ids, snapshot.ids)].sum(axis=1)
    return bool(history.sizes[late] @ (1 - living) > 0.4 * history.sizes[late].sum())


def tables(snapshot: Snapshot, views: Sequence[dict[str, Any]]) -> dict[str, str]:
    found = {}
    for view in views:
        places = map(date if view["dated"] else round, view["places"])
        header = ["time" if view["dated"] else "record", "records"]
        columns = (row["shares"] for row in view["rows"])
        found[f"shares-of-{view['source']}"] = table(
            header + [str(row["id"]) for row in view["rows"]],
            zip(places, view["sizes"], *columns, strict=True),
        )
    if snapshot.events:
        rows = ((e.n_seen, date(e.time), e.kind, e.id, e.share, e.label) for e in snapshot.events)
        found["events"] = table(["record", "time", "kind", "id", "share", "label"], rows)
    return found


def _view(spans: Spans, ids: Sequence[int], is_dated: bool) -> dict[str, Any]:
    """A share is None where its id was not in the model."""
    runs, starts, stops = zip(*spans.stretches(is_dated), strict=True)
    places, sizes, shares = map(np.concatenate, zip(*runs, strict=True))
    ends = np.cumsum([len(run.places) for run in runs]).tolist()
    columns = np.where(shares > 0, shares.round(4), np.array(None)).T.tolist()
    return {
        "dated": is_dated,
        "places": rounded(places, 1),
        "sizes": sizes.astype(int).tolist(),
        "stretches": [
            {"end": end, "from": start, "to": stop}
            for end, start, stop in zip(ends, starts, stops, strict=True)
        ],
        "rows": [{"id": i, "shares": own} for i, own in zip(ids, columns, strict=True)],
    }


def _take_off(shares: Floats, sizes: Floats) -> int:
    """The span in which a topic that was all but absent first nears its peak, or else 0."""
    peak = int(shares.argmax())
    start = int(np.argmax(shares >= 0.3 * shares[peak]))
    before = shares[:start] @ sizes[:start] / max(sizes[:start].sum(), 1)
    is_clear = start >= 3 and before < 0.12 * shares[peak] and shares[peak] * sizes[peak] >= 8
    return start * bool(is_clear)


def _placed(
    snapshot: Snapshot, spans: Spans, view: dict[str, Any], is_aligned: bool
) -> Iterator[tuple[Event, float]]:
    """The later births and surges that have a place among the examples."""
    end = opening(snapshot)
    for event in (e for e in snapshot.events if e.kind in ("born", "surged") and e.n_seen > end):
        if view["dated"] and event.time is not None:
            if _covers(view, event.time):
                yield event, event.time
        elif is_aligned:
            yield event, spans.place_of(event.n_seen / snapshot.n_seen)


def _covers(view: dict[str, Any], time: float) -> bool:
    """Whether the view has records from about then."""
    slack = sum(each["to"] - each["from"] for each in view["stretches"]) / MOST_POINTS
    return any(each["from"] - slack <= time <= each["to"] + slack for each in view["stretches"])


def _is_rising(shares: Floats, sizes: Floats, part: float) -> bool:
    """Whether a share around this part of the records is twice what it was shortly before."""
    parts = np.cumsum(sizes) / sizes.sum()
    before, around = abs(parts - part + 0.25) <= 0.15, abs(parts - part) < 0.1
    if not (before.any() and around.any()):
        return False
    return bool(shares[around].max() >= 2 * np.average(shares[before], weights=sizes[before]))


def _predates(snapshot: Snapshot, n_seen: int) -> bool:
    """Whether there were components before this birth, as in a file from before events."""
    born = {e.id for e in snapshot.events if e.kind == "born" and e.n_seen == n_seen}
    history = snapshot.history
    return not set(np.array(history.ids)[history.shares[:1].any(axis=0)].tolist()) <= born


def date(seconds: float | None) -> str | None:
    if seconds is None or not is_date(seconds):
        return None
    return (datetime(1970, 1, 1) + timedelta(seconds=seconds)).isoformat(" ", "seconds")
