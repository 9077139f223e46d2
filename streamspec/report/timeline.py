"""Shares over time and the events, from a snapshot's history or from examples.

A view is one chart's JSON. It has "places" along its axis, and a row for each component with the
"shares" there, the "marks" of its events, and its "arrival" if it was not there from the start.
"""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

from streamspec.core.events import Event
from streamspec.core.incidents import is_date
from streamspec.core.snapshot import Snapshot
from streamspec.report.formatting import format_date, round_to_list, safe_text, to_csv
from streamspec.report.spans import MAX_POINTS, Spans
from streamspec.types import Floats

View: TypeAlias = dict[str, Any]

WARM_UP_RECORDS = 1024
"""In so many records a model is still finding the components that were there from the start."""
STABLE_ID_RECORDS = 4096
"""Until about here, growing evidence replaces ids even if the stream does not change."""
MAX_RETIRED_SHOWN = 30
ARRIVAL_KINDS = ("born", "split", "returned")
UNMARKED_KINDS = ("burst", "ended")
"""These are about words, and name a component only as the nearest."""


def list_retired(snapshot: Snapshot) -> list[dict[str, Any]]:
    """List the retired components that held the most records after the warm-up."""
    history = snapshot.history
    is_late = history.ends > _end_of_warm_up(snapshot)
    n_records = history.sizes[is_late] @ history.shares[is_late]  # (history's ids,)
    min_records = 0.02 * history.sizes.sum() / max(len(snapshot.ids), 1)
    retired = [
        {"id": history.ids[column], "label": safe_text(history.labels[column]), "retired": True}
        for column in np.argsort(-n_records)
        if history.ids[column] not in snapshot.ids and n_records[column] > min_records
    ]
    return retired[:MAX_RETIRED_SHOWN]


def list_events(snapshot: Snapshot) -> list[dict[str, Any]]:
    """List the events. Those of the warm-up are marked as early, unless they are of an alert."""
    warm_up = _end_of_warm_up(snapshot)
    return [
        {
            **vars(event),
            "label": safe_text(event.label),
            "early": event.n_seen <= warm_up and event.incident is None and event.since is None,
            "date": format_date(event.time),
        }
        for event in snapshot.events
    ]


def view_stream(snapshot: Snapshot, ids: Sequence[int]) -> View | None:
    """Return the shares in the history, each as the model of its day gave it."""
    history = snapshot.history
    if len(history) < 2:
        return None
    times = history.middles
    is_dated = history.is_dated and all(map(is_date, times)) and bool(np.ptp(times) > 0)
    places = times if is_dated else history.ends - history.sizes / 2
    order, ids = np.argsort(places, kind="stable"), [i for i in ids if i in history.ids]
    shares = np.column_stack([history.of(i) for i in ids]).astype(np.float64)
    view = _view(Spans(places[order], 1.0 * history.sizes[order], shares[order]), ids, is_dated)

    warm_up = _end_of_warm_up(snapshot)
    has_birth_event = {event.id for event in snapshot.events if event.kind in ARRIVAL_KINDS}
    for row, column in zip(view["rows"], shares.T, strict=True):
        first = int(np.argmax(column > 0))
        row["arrival"] = float(places[first]) if first and history.ends[first] > warm_up else None
        row["marks"] = [
            {"kind": event.kind, "place": event.time if is_dated else event.n_seen}
            for event in snapshot.events
            if event.id == row["id"] and event.n_seen > warm_up and event.kind not in UNMARKED_KINDS
        ]
        # The history reaches further back than the list of events does.
        if row["arrival"] is not None and row["id"] not in has_birth_event:
            row["marks"].append({"kind": "born", "place": row["arrival"]})
    return view | {"source": "stream", "is_partial": len(history.ids) > len(ids)}


def view_examples(spans: Spans, snapshot: Snapshot, is_dated: bool, are_the_stream: bool) -> View:
    """Return the shares that the current model finds in the examples.

    If they `are_the_stream`, in the order in which it was learnt, events can be placed among them
    by their record counts.
    """
    view = _view(spans._replace(shares=spans.shares.clip(1e-6)), snapshot.ids, is_dated)
    sizes = np.array(view["sizes"])
    placed_events = list(_place_events(snapshot, spans, view, are_the_stream))
    for row in view["rows"]:
        shares = np.array(row["shares"])
        onset = _find_onset(shares, sizes)
        row["arrival"] = view["places"][onset] if onset else None
        row["marks"] = [{"kind": "onset", "place": row["arrival"]}] if onset else []
        for event, place in placed_events:
            if event.id != row["id"]:
                continue
            # A model may find late what was always there, above all without a half-life.
            is_rising = _is_rising(shares, sizes, spans.quantile_at(place))
            if is_rising or event.time is not None:
                row["marks"].append({"kind": event.kind, "place": place})
            if is_rising and event.kind in ARRIVAL_KINDS and not onset:
                row["arrival"] = place
    return view | {"source": "examples"}


def has_moved_on(snapshot: Snapshot) -> bool:
    """Say whether so much of the past went to retired components that these would misread it."""
    snapshot = _as_learnt(snapshot)
    history = snapshot.history
    is_late = history.ends > min(STABLE_ID_RECORDS, snapshot.n_seen * 2 / 3)
    current = history.shares[is_late][:, np.isin(history.ids, snapshot.ids)].sum(axis=1)
    return bool(history.sizes[is_late] @ (1 - current) > 0.4 * history.sizes[is_late].sum())


def tabulate(snapshot: Snapshot, views: Sequence[View]) -> dict[str, str]:
    """Return the views and the events as CSV, by name."""
    tables = {}
    for view in views:
        places = map(format_date if view["dated"] else round, view["places"])
        header = ["time" if view["dated"] else "record", "records"]
        header += [str(row["id"]) for row in view["rows"]]
        columns = [places, view["sizes"], *(row["shares"] for row in view["rows"])]
        tables[f"shares-of-{view['source']}"] = to_csv(header, zip(*columns, strict=True))
    if snapshot.events:
        names = ["kind", "id", "share", "label", "number", "related", "incident"]
        names += ["since", "observed", "expected"]
        if any(event.score is not None for event in snapshot.events):
            names += ["score", "previous_score"]
        rows = [
            (event.n_seen, format_date(event.time), *attrgetter(*names)(event))
            for event in snapshot.events
        ]
        tables["events"] = to_csv(["record", "time", *names], rows)
    return tables


def _view(spans: Spans, ids: Sequence[int], is_dated: bool) -> View:
    """Start a view. A share is None where its id was not in the model."""
    concatenate_ranges = spans.pool(is_dated)
    places, sizes, shares = map(
        np.concatenate, zip(*(s.points for s in concatenate_ranges), strict=True)
    )
    n_points_so_far = np.cumsum(
        [len(stretch.points.places) for stretch in concatenate_ranges]
    ).tolist()
    columns = np.where(shares > 0, shares.round(4), np.array(None)).T.tolist()
    return {
        "dated": is_dated,
        "places": round_to_list(places, 1),
        "sizes": sizes.astype(int).tolist(),
        "stretches": [
            {"end": n_points, "from": stretch.start, "to": stretch.end}
            for n_points, stretch in zip(n_points_so_far, concatenate_ranges, strict=True)
        ],
        "rows": [{"id": i, "shares": column} for i, column in zip(ids, columns, strict=True)],
    }


def _as_learnt(snapshot: Snapshot) -> Snapshot:
    """Undo any curation, since hiding or joining topics is no change in the stream."""
    return getattr(snapshot, "uncurated", None) or snapshot


def _end_of_warm_up(snapshot: Snapshot) -> int:
    """Return the record count up to which events say nothing about change in the stream."""
    snapshot = _as_learnt(snapshot)
    if not len(snapshot.history):
        return snapshot.n_seen
    end = min(WARM_UP_RECORDS, snapshot.n_seen // 3)
    if snapshot.events:
        first = snapshot.events[0]
        if first.number == 1 and first.kind == "born" and not _had_components(snapshot, first):
            end = max(end, first.n_seen)
    return end


def _had_components(snapshot: Snapshot, birth: Event) -> bool:
    """Say whether there were components before the first birth, as in a file of format 1."""
    born = {e.id for e in snapshot.events if e.kind == "born" and e.n_seen == birth.n_seen}
    history = snapshot.history
    in_first_span = np.array(history.ids)[history.shares[:1].any(axis=0)].tolist()
    return not set(in_first_span) <= born


def _find_onset(shares: Floats, sizes: Floats) -> int:
    """Find the point at which a topic that was all but absent first nears its peak, or else 0."""
    peak = int(shares.argmax())
    onset = int(np.argmax(shares >= 0.3 * shares[peak]))
    before = shares[:onset] @ sizes[:onset] / max(sizes[:onset].sum(), 1)
    is_clear = onset >= 3 and before < 0.12 * shares[peak] and shares[peak] * sizes[peak] >= 8
    return onset if is_clear else 0


def _place_events(
    snapshot: Snapshot, spans: Spans, view: View, are_the_stream: bool
) -> Iterator[tuple[Event, float]]:
    """Yield the births and surges after the warm-up that have a place among the examples."""
    warm_up = _end_of_warm_up(snapshot)
    for event in snapshot.events:
        if event.kind not in (*ARRIVAL_KINDS, "surged") or event.n_seen <= warm_up:
            continue
        if view["dated"] and event.time is not None:
            if _covers(view, event.time):
                yield event, event.time
        elif are_the_stream:
            yield event, spans.place_at(event.n_seen / snapshot.n_seen)


def _covers(view: View, time: float) -> bool:
    """Say whether the view has records from about this time."""
    slack = sum(each["to"] - each["from"] for each in view["stretches"]) / MAX_POINTS
    return any(each["from"] - slack <= time <= each["to"] + slack for each in view["stretches"])


def _is_rising(shares: Floats, sizes: Floats, quantile: float) -> bool:
    """Say whether a share around this quantile of the records is twice what it was just before."""
    quantiles = np.cumsum(sizes) / sizes.sum()
    before, around = abs(quantiles - quantile + 0.25) <= 0.15, abs(quantiles - quantile) < 0.1
    if not (before.any() and around.any()):
        return False
    return bool(shares[around].max() >= 2 * np.average(shares[before], weights=sizes[before]))
