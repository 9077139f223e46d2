"""A partition's place in a checkpoint, and whether the topic still has that place."""

import logging
from collections.abc import Mapping
from typing import Any

from streamspec.errors import BadSource

log = logging.getLogger("streamspec.kafka")


def stream_of(topic: str, partition: int | str) -> str:
    """Without the host, since a cluster can be reached by many."""
    return f"kafka:{topic}/{partition}"


def stored_positions(topic: str, positions: Mapping[str, Any]) -> dict[int, Any]:
    prefix = stream_of(topic, "")
    return {int(s.removeprefix(prefix)): p for s, p in positions.items() if s.startswith(prefix)}


def stored_offsets(
    topic: str, topic_id: str | None, positions: Mapping[str, Any]
) -> dict[int, int]:
    """Those in the topic that has this name now."""
    stored = stored_positions(topic, positions).items()
    return {n: p["offset"] for n, p in stored if is_same_topic(p["topic_id"], topic_id)}


def is_same_topic(topic_id: str | None, other: str | None) -> bool:
    return topic_id == other or None in (topic_id, other)


def lost(cause: str, remedy: str, skip_lost: bool) -> None:
    """Stop, unless the user has accepted losses."""
    if not skip_lost:
        raise BadSource(f"{cause}. To {remedy}, run with --skip-lost; or use a new --state")
    log.warning("%s; about to %s", cause, remedy)


def resumption(name: str, offset: int, first: int, end: int, skip_lost: bool) -> int:
    """Where to go on in a partition that holds the offsets from `first` up to `end`."""
    if offset < first:
        cause = f"offsets {offset:,} to {first - 1:,} of {name} expired before they were read"
        lost(cause, "go on from the oldest that is left", skip_lost)
    elif offset > end:
        cause = f"{name} ends at offset {end:,}, but {offset:,} were read: it has been truncated"
        lost(cause, "go on from its end", skip_lost)
    return min(max(offset, first), end)
