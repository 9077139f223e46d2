"""The top of the page: the open incidents, and the latest that have ended."""

from collections.abc import Mapping
from typing import Any

from streamspec.core.incidents import Incident, list_incidents
from streamspec.core.snapshot import Snapshot
from streamspec.report.formatting import format_date, safe_text

MAX_ENDED_SHOWN = 5


def select_incidents(snapshot: Snapshot) -> list[Incident]:
    """Return the incidents that the page shows, in its order."""
    incidents = list_incidents(snapshot.events)
    return incidents[: sum(each.is_open for each in incidents) + MAX_ENDED_SHOWN]


def describe_incidents(
    snapshot: Snapshot, quotations: Mapping[int, list[dict[str, Any]]]
) -> list[dict[str, Any]]:
    """Describe each incident. The quotations of its examples are found by its alert's number."""
    names = dict(zip(snapshot.history.ids, snapshot.history.labels, strict=True))

    def name(component: int | None) -> dict[str, Any] | None:
        if component is None:
            return None
        return {"id": component, "label": safe_text(names.get(component, ""))}

    def place(count: int | None, time: float | None) -> dict[str, Any]:
        return {"n_seen": count, "date": format_date(time)}

    described = []
    for incident in select_incidents(snapshot):
        alert, latest, birth = incident.alert, incident.latest, incident.birth
        described.append(
            {
                "number": alert.number,
                "kind": alert.kind,
                "label": safe_text(latest.label or alert.label),
                "since": place(latest.since or latest.n_seen, latest.since_time),
                "raised": place(alert.n_seen, alert.time),
                "ended": None if incident.is_open else place(latest.n_seen, latest.time),
                "observed": latest.observed,
                "expected": latest.expected,
                "nearest": name(alert.id),
                "became": name(birth.id if birth else None),
                "examples": latest.examples,
                "documents": quotations.get(alert.number, []),
            }
        )
    return described
