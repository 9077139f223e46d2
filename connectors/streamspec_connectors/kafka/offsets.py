"""A partition's position as a checkpoint stores it, and the report of lost records."""

import logging
from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

from streamspec.errors import BadSource

NO_EPOCH = -1

log = logging.getLogger("streamspec.kafka")


class PartitionPosition(TypedDict):
    """How far a partition has been read, as a checkpoint stores it."""

    offset: int
    """The next offset to read."""
    topic_id: str | None
    """Tells the topic from a recreated one of the same name. Brokers before 2.8 have no ids."""
    epoch: NotRequired[int]
    """The leader epoch of the last record that was read, by which a truncation is noticed."""
    gap: NotRequired[int]
    """How many offsets between that record and `offset` held none, such as transaction markers."""
    truncations: NotRequired[list[int]]
    """For each truncation that was accepted, the first offset that it may have changed."""
    replay: NotRequired[list[int]]
    """A number that tells this replay from the one before, and the offset that it has reached."""
    rejected: NotRequired[list[list[int]]]
    """The pages of an `OffsetSet` of the records that were set aside, and not learnt since."""
    forgotten: NotRequired[int]
    """How many older ones that set had no room for."""


def stream_name(topic: str, partition: int | str) -> str:
    """Name a partition's stream. It omits the host, since many hosts can reach one cluster."""
    return f"kafka:{topic}/{partition}"


def stored_positions(
    topic: str, positions: Mapping[str, Any], topic_id: str | None = None
) -> dict[int, PartitionPosition]:
    """Return the positions in the topic with this name and, if it is given, id, by partition."""
    prefix = stream_name(topic, "")
    return {
        int(stream.removeprefix(prefix)): position
        for stream, position in positions.items()
        if stream.startswith(prefix) and is_same_topic(position["topic_id"], topic_id)
    }


def is_same_topic(topic_id: str | None, other_id: str | None) -> bool:
    """Compare the ids of two topics of one name. An unknown id matches any."""
    return topic_id == other_id or None in (topic_id, other_id)


def report_loss(cause: str, remedy: str, skip_lost: bool) -> None:
    """Raise `BadSource` for lost records, or only warn if the user has accepted losses."""
    if not skip_lost:
        raise BadSource(f"{cause}. To {remedy}, run with --skip-lost; or use a new --state")
    log.warning("%s; about to %s", cause, remedy)
