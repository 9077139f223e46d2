"""All that the page draws, as JSON."""

import json
from collections.abc import Callable
from typing import Any

from streamspec.core.snapshot import Snapshot
from streamspec.report import experts, groups, timeline, topics
from streamspec.report.examples import Examples
from streamspec.report.spelling import shown

FAMILIES: dict[str, Callable[[Any, Examples], dict[str, Any]]] = {
    "topics": topics.content,
    "rankings": groups.content,
    "ratings": groups.content,
    "experts": experts.content,
}


def content(
    snapshot: Snapshot, examples: Examples, title: str | None = None, target: str | None = None
) -> str:
    """In ASCII and without "<", so that nothing in it can end the element that holds it."""
    snapshot = snapshot.shareable()
    data = {
        "family": snapshot.family,
        "title": shown(title or snapshot.family.capitalize()),
        "target": shown(target or "Target"),
        "n_seen": snapshot.n_seen,
        "reason": shown(snapshot.reason),
        **(_findings(snapshot, examples) if snapshot.ready else {}),
    }
    data["examples"] = {
        "n_read": examples.n_read,
        "n_bad": examples.n_bad,
        "problem": shown(examples.first_problem),
    }
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _findings(snapshot: Snapshot, examples: Examples) -> dict[str, Any]:
    found = FAMILIES[snapshot.family](snapshot, examples)
    living = zip(snapshot.ids, snapshot.weights.tolist(), found["components"], strict=True)
    components = [own | {"id": i, "weight": weight} for i, weight, own in living]
    retired = timeline.retired(snapshot)
    stream = timeline.of_stream(snapshot, [each["id"] for each in components + retired])
    views = [view for view in (found.pop("view", None), stream) if view]
    if moved_on := timeline.has_moved_on(snapshot):
        views.reverse()  # the first is shown first
    return found | {
        "components": components,
        "retired": retired,
        "views": views,
        "moved_on": moved_on,
        "events": timeline.events(snapshot),
        "tables": found["tables"] | timeline.tables(snapshot, views),
    }
