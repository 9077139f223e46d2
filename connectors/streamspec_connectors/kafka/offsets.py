"""Store a partition's offset in a checkpoint, and check that the topic still has that offset."""

import logging
from collections.abc import Mapping
from typing import Any, TypedDict

from streamspec.errors import BadSource

log = logging.getLogger("streamspec.kafka")


class PartitionPosition(TypedDict):
    """How far a partition has been read, as a checkpoint stores it."""

    offset: int
    """The next offset to read."""
    topic_id: str | None
    """Tells the topic from a recreated one of the same name. Brokers before 2.8 have no ids."""


def stream_name(topic: str, partition: int | str) -> str:
    """Name a partition's stream. It omits the host, since many hosts can reach one cluster."""
    return f"kafka:{topic}/{partition}"


def stored_positions(topic: str, positions: Mapping[str, Any]) -> dict[int, PartitionPosition]:
    """Return the positions in any topic of this name, by partition."""
    prefix = stream_name(topic, "")
    return {
        int(stream.removeprefix(prefix)): position
        for stream, position in positions.items()
        if stream.startswith(prefix)
    }


def stored_offsets(
    topic: str, topic_id: str | None, positions: Mapping[str, Any]
) -> dict[int, int]:
    """Return the offsets in the topic with this name and id, by partition."""
    return {
        partition: position["offset"]
        for partition, position in stored_positions(topic, positions).items()
        if is_same_topic(position["topic_id"], topic_id)
    }


def is_same_topic(topic_id: str | None, other_id: str | None) -> bool:
    """Compare the ids of two topics of one name. An unknown id matches any."""
    return topic_id == other_id or None in (topic_id, other_id)


def report_loss(cause: str, remedy: str, skip_lost: bool) -> None:
    """Raise `BadSource` for lost records, or only warn if the user has accepted losses."""
    if not skip_lost:
        raise BadSource(f"{cause}. To {remedy}, run with --skip-lost; or use a new --state")
    log.warning("%s; about to %s", cause, remedy)


def clamp_offset(name: str, offset: int, beginning: int, end: int, skip_lost: bool) -> int:
    """Bring a stored offset within those that a partition still has, and report any loss."""
    if offset < beginning:
        cause = f"offsets {offset:,} to {beginning - 1:,} of {name} expired before they were read"
        report_loss(cause, "go on from the oldest that is left", skip_lost)
    elif offset > end:
        cause = f"{name} ends at offset {end:,}, but {offset:,} were read: it has been truncated"
        report_loss(cause, "go on from its end", skip_lost)
    return min(max(offset, beginning), end)
