"""Keep, in a partition's stored position, the offsets that were set aside and not learnt since.

A record is thus either in a checkpoint's model or in its list, and so a replay counts it once. The
list is kept by the process that saves the model, since a worker that reads ahead does not know what
will be rejected. A worker may also leave out positions, so each says all that it has done so far.
"""

import logging
import sys

from streamspec.records.decoding import TOMBSTONE
from streamspec.records.source import Record
from streamspec_connectors.kafka.offset_set import OffsetSet
from streamspec_connectors.kafka.offsets import PartitionPosition, is_same_topic

MAX_REJECTED_RANGES = 10_000
"""Of each partition. Beyond this the oldest are forgotten."""
CORRUPT = "its batch cannot be unpacked"

log = logging.getLogger("streamspec.kafka")


def update_rejections(
    stored: PartitionPosition | None, position: PartitionPosition, rejected: Record | None
) -> PartitionPosition:
    """Return a cursor's position with the stored list, brought up to date.

    `rejected` is the record at that position, if it was set aside.
    """
    if rejected and rejected.problem.startswith((TOMBSTONE, CORRUPT)):  # no option can mend these
        rejected = None
    offsets, n_forgotten = OffsetSet(), 0
    if stored and "rejected" in stored and is_same_topic(stored["topic_id"], position["topic_id"]):
        offsets, n_forgotten = _carry_over(stored, position)
    if rejected:
        name, _, offset = rejected.where.rpartition("@")
        offsets = offsets.add(int(offset))
        while offsets.n_ranges > MAX_REJECTED_RANGES:
            if not n_forgotten:
                limit = f"{MAX_REJECTED_RANGES:,} ranges of bad records"
                log.warning("%s has over %s, so --replay will miss the oldest", name, limit)
            start, stop = offsets.first_range
            offsets, n_forgotten = offsets.remove(start, stop), n_forgotten + stop - start
    if offsets.pages:
        position = {**position, "rejected": offsets.pages}
        if n_forgotten:
            position["forgotten"] = n_forgotten
    return position


def _carry_over(stored: PartitionPosition, position: PartitionPosition) -> tuple[OffsetSet, int]:
    """Drop the offsets that were replayed or truncated between two positions."""
    offsets, n_forgotten = OffsetSet(stored["rejected"]), stored.get("forgotten", 0)
    if "replay" in position and position["replay"] != stored.get("replay"):
        number, reached = position["replay"]
        stored_number, start = stored.get("replay", (0, 0))
        if number != stored_number:  # a new replay, which has warned of the forgotten ones
            offsets, start, n_forgotten = offsets.repaginate(), 0, 0
        offsets = offsets.remove(start, reached)
    for start in position.get("truncations", ())[len(stored.get("truncations", ())) :]:
        offsets = offsets.remove(start, sys.maxsize)  # other records now have these offsets
    return offsets, n_forgotten
