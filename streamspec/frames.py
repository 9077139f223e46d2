"""A snapshot's tables as data frames, for `Snapshot.to_frames`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from enum import Enum
from typing import Any, NamedTuple, TypeAlias, get_type_hints

import narwhals.stable.v2 as nw
import numpy as np

from streamspec.core.events import Event
from streamspec.core.incidents import is_date
from streamspec.core.registry import get_task
from streamspec.core.settings import check_choice, check_integer
from streamspec.core.snapshot import Snapshot
from streamspec.core.tokens import format_token

BACKENDS = ("pandas", "polars", "pyarrow")
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Kind(Enum):
    """What a column holds."""

    INTEGER = "integer"
    OPTIONAL_INTEGER = "integer or None"
    NUMBER = "number"
    TEXT = "text"
    TIME = "seconds since 1970"
    TOKEN = "word or item"


INTEGER, OPTIONAL_INTEGER, NUMBER, TEXT, TIME, TOKEN = Kind
Row: TypeAlias = Mapping[str, Any]


class Table(NamedTuple):
    """Rows, and those of their keys that become columns. A key that a row lacks is a gap."""

    rows: Iterable[Row]
    columns: Mapping[str, Kind]


def to_frames(snapshot: Snapshot, backend: str, n: int) -> dict[str, Any]:
    """Build every table of a snapshot."""
    check_choice("backend", backend, BACKENDS)
    check_integer("n", n, 0)
    tables = _FAMILIES.get(snapshot.family, _tabulate_components)(snapshot, n)
    tables |= {"history": _tabulate_history(snapshot), "events": _tabulate_events(snapshot)}
    # So that they join with the user's own tables, items and words stay numbers if all are.
    vocabulary = getattr(snapshot, "items", None) or getattr(snapshot, "words", ())
    are_numbered = bool(vocabulary) and all(map(_fits_int64, vocabulary))
    return {name: _build_frame(table, backend, are_numbered) for name, table in tables.items()}


def _tabulate_components(snapshot: Snapshot, n: int) -> dict[str, Table]:
    """Serve a family that has no tables of its own."""
    weights = dict(zip(snapshot.ids, snapshot.weights.tolist(), strict=True))
    rows = [{"id": i, "weight": weights[i]} for i in sorted(weights, key=lambda i: -weights[i])]
    return {f"{get_task(snapshot.family).noun}s": _label_components(snapshot, rows)}


def _label_components(snapshot: Snapshot, rows: Iterable[Row], **more: Kind) -> Table:
    labels = snapshot.labels()
    labelled = [{**row, "label": labels[row["id"]]} for row in rows]
    return Table(labelled, {"id": INTEGER, "label": TEXT, "weight": NUMBER, **more})


def _tabulate_topics(snapshot: Any, n: int) -> dict[str, Table]:
    description = snapshot.describe(n)
    column_of = {word: column for column, word in enumerate(snapshot.words)}
    in_topic = dict(zip(snapshot.ids, snapshot.topic_word, strict=True))
    learnt = snapshot.uncurated or snapshot  # hidden topics are still in the stream
    in_stream = learnt.weights @ learnt.topic_word
    words = (
        {
            "id": topic["id"],
            "rank": rank,
            "word": word,
            "in_topic": in_topic[topic["id"]][column_of[word]],
            "in_stream": in_stream[column_of[word]],
        }
        for topic in description["topics"]
        for rank, word in enumerate(topic["words"], 1)
    )
    columns = {
        "id": INTEGER,
        "rank": INTEGER,
        "word": TOKEN,
        "in_topic": NUMBER,
        "in_stream": NUMBER,
    }
    tables = {
        "topics": _label_components(snapshot, description["topics"]),
        "words": Table(words, columns),
    }
    if "edges" in description:
        columns = {"parent": INTEGER, "child": INTEGER, "weight": NUMBER, "error": NUMBER}
        tables["edges"] = Table(description["edges"], columns)
    return tables


def _tabulate_preferences(snapshot: Any, n: int) -> dict[str, Table]:
    groups = snapshot.describe(n)["groups"]
    standings = (standing._asdict() for standing in snapshot.leaderboard())
    items = (
        {"id": group["id"], "list": key, "rank": rank, "item": item, "name": snapshot.name_of(item)}
        for group in groups
        for key in ("best", "favourites")
        for rank, item in enumerate(group[key], 1)
    )
    named = {"item": TOKEN, "name": TEXT}
    scores = dict.fromkeys(["score", "low", "high"], NUMBER)
    ranks = {"best_rank": INTEGER, "worst_rank": INTEGER}
    return {
        "leaderboard": Table(standings, {"rank": INTEGER, **named, **scores, **ranks, "n": NUMBER}),
        "groups": _label_components(snapshot, groups, dispersion=NUMBER),
        "group_items": Table(items, {"id": INTEGER, "list": TEXT, "rank": INTEGER, **named}),
        "score_history": Table(
            _list_past_scores(snapshot),
            {"n_seen": INTEGER, "time": TIME, **named, "score": NUMBER, "error": NUMBER},
        ),
    }


def _list_past_scores(snapshot: Any) -> Iterator[Row]:
    history = snapshot.score_history
    names = list(map(snapshot.name_of, history.items))
    for point, column in np.argwhere(~np.isnan(history.scores)).tolist():
        yield {
            "n_seen": history.ends[point],
            "time": None if history.times is None else history.times[point],
            "item": history.items[column],
            "name": names[column],
            "score": history.scores[point, column],
            "error": history.errors[point, column],
        }


def _tabulate_experts(snapshot: Snapshot, n: int) -> dict[str, Table]:
    description = snapshot.describe(n)
    experts = []
    for expert in description["experts"]:
        rule = expert["rule"] or {}
        experts.append({**expert, **rule, "rule": rule.get("text")})
    columns = {"recent_weight": NUMBER, "rule": TEXT, "accuracy": NUMBER, "coverage": NUMBER}
    columns |= {"equation": TEXT, "correction": TEXT, "noise": NUMBER}
    return {
        "experts": _label_components(snapshot, experts, **columns),
        "coefficients": Table(
            _list_coefficients(description),
            {"id": INTEGER, "feature": TEXT, "coefficient": NUMBER, "standard_error": NUMBER},
        ),
    }


def _list_coefficients(description: Row) -> Iterator[Row]:
    """Leave a gap where a feature does not vary in an expert's rows, since 0 would be a claim."""
    features = ["(intercept)", *map(format_token, description["features"])]
    for expert in description["experts"]:
        values = [expert["intercept"], *expert["coefficients"]]
        errors = [expert["intercept_error"], *expert["standard_errors"]]
        terms = zip(features, values, errors, [True, *expert["varies"]], strict=True)
        for feature, value, error, varies in terms:
            estimate = {"coefficient": value, "standard_error": error} if varies else {}
            yield {"id": expert["id"], "feature": feature, **estimate}


def _tabulate_history(snapshot: Snapshot) -> Table:
    history = snapshot.history
    # The history's own labels date from each component's last event.
    labels = dict(zip(history.ids, history.labels, strict=True)) | snapshot.labels()
    times = [None] * len(history) if history.times is None else history.times.tolist()
    spans = zip(history.ends.tolist(), history.sizes.tolist(), times, history.shares, strict=True)
    rows = (
        {"n_seen": end, "records": size, "time": time, "id": i, "label": labels[i], "share": share}
        for end, size, time, shares in spans
        for i, share in zip(history.ids, shares.tolist(), strict=True)
    )
    when = {"n_seen": INTEGER, "records": INTEGER, "time": TIME}
    return Table(rows, {**when, "id": INTEGER, "label": TEXT, "share": NUMBER})


def _tabulate_events(snapshot: Snapshot) -> Table:
    kinds = {int: INTEGER, int | None: OPTIONAL_INTEGER, float: NUMBER, float | None: NUMBER}
    columns = {name: kinds.get(hint, TEXT) for name, hint in get_type_hints(Event).items()}
    columns |= {"time": TIME, "since_time": TIME, "item": TOKEN, "text": TEXT}
    del columns["examples"]  # a list, for which pandas has no type
    return Table(snapshot.changes()["events"], columns)


_FAMILIES: dict[str, Callable[[Any, int], dict[str, Table]]] = {
    "topics": _tabulate_topics,
    "rankings": _tabulate_preferences,
    "ratings": _tabulate_preferences,
    "experts": _tabulate_experts,
}


def _build_frame(table: Table, backend: Any, are_numbered: bool) -> Any:
    rows, columns = list(table.rows), {}
    for name, kind in table.columns.items():
        cells = [row.get(name) for row in rows]
        if kind is TOKEN:  # an event may name an item that has left the vocabulary
            is_number = are_numbered and all(x is None or _fits_int64(x) for x in cells)
            kind = OPTIONAL_INTEGER if is_number else TEXT
        convert, dtype = _CONVERSIONS[kind]
        cells = [None if cell is None else convert(cell) for cell in cells]
        if kind is OPTIONAL_INTEGER and backend == "pandas":  # its plain integers have no gaps
            empty = nw.new_series(name, [], dtype, backend=backend)
            native = nw.get_native_namespace(empty).Series(cells, dtype="Int64")
            columns[name] = nw.from_native(native, series_only=True)
        else:
            columns[name] = nw.new_series(name, cells, dtype, backend=backend)
    return nw.from_dict(columns).to_native()


def _fits_int64(token: object) -> bool:
    return type(token) is int and token.bit_length() < 64


def _to_datetime(seconds: float) -> datetime | None:
    return EPOCH + timedelta(seconds=float(seconds)) if is_date(seconds) else None


_CONVERSIONS: dict[Kind, tuple[Callable[[Any], Any], Any]] = {
    INTEGER: (int, nw.Int64),
    OPTIONAL_INTEGER: (int, nw.Int64),
    NUMBER: (float, nw.Float64),
    TEXT: (format_token, nw.String),
    TIME: (_to_datetime, nw.Datetime("us", "UTC")),
}
