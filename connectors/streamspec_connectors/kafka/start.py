"""Find the positions at which a new state begins to read a topic."""

import logging

from kafka.errors import LeaderNotAvailableError

from streamspec.core.times import parse_time
from streamspec_connectors.kafka.admin import TopicAdmin
from streamspec_connectors.kafka.offsets import PartitionPosition, stream_name
from streamspec_connectors.kafka.selection import PartitionSelection

log = logging.getLogger("streamspec.kafka")


def find_start_positions(
    admin: TopicAdmin, selection: PartitionSelection, start: str
) -> dict[str, PartitionPosition]:
    """Return the position of every selected partition, for a `start` of "end", a time or an age.

    None may be left out, since a partition without a position is read from its oldest record.
    """
    metadata = admin.describe()
    if offline := [n for n in metadata.offline if n in selection]:
        raise LeaderNotAvailableError(f"partitions {offline} have no leader")
    partitions = [n for n in metadata.online if n in selection]
    offsets = admin.end_offsets(partitions)  # first, so that a record which comes meanwhile is read
    if (time := parse_time(start)) is not None:
        offsets |= admin.offsets_at(partitions, time)
    n_passed = sum(offsets.values()) - sum(admin.beginning_offsets(partitions).values())
    log.info("--start leaves out the first %s offsets of %s", f"{max(n_passed, 0):,}", admin.topic)
    return {
        stream_name(admin.topic, n): {"offset": offsets[n], "topic_id": metadata.topic_id}
        for n in partitions
    }
