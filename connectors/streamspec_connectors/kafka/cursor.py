"""Track how far a partition has been read and replayed, and check that the broker still agrees."""

import logging

from streamspec_connectors.kafka.offset_set import OffsetSet
from streamspec_connectors.kafka.offsets import (
    NO_EPOCH,
    PartitionPosition,
    report_loss,
    stream_name,
)

log = logging.getLogger("streamspec.kafka")


class Cursor:
    """A partition's position, which moves as its records are handed on.

    A replay reads the offsets that the stored position lists as rejected, before any new one.
    """

    def __init__(
        self, topic: str, partition: int, stored: PartitionPosition, replay: bool = False
    ) -> None:
        self.name, self.stream = f"{topic}/{partition}", stream_name(topic, partition)
        self.offset, self._topic_id = stored["offset"], stored["topic_id"]
        self.epoch, self._gap = stored.get("epoch", NO_EPOCH), stored.get("gap", 0)
        self.leader_epoch = NO_EPOCH
        """The latest leader epoch that is known of, which the next `reconcile` must be for."""
        self._truncations = stored.get("truncations", [])
        self._to_replay = OffsetSet(stored.get("rejected", []) if replay else [])
        self._replay_number = stored.get("replay", [0])[0] + 1
        # The replay has yet to pass this range.
        self._replay_from, self._replay_end = 0, self.offset if self._to_replay.pages else 0
        self._n_missing = 0  # that the replay did not find
        if replay and "forgotten" in stored:
            log.warning(
                "the %s oldest records that were set aside in %s are no longer listed, and cannot "
                "be replayed",
                f"{stored['forgotten']:,}",
                self.name,
            )

    def position(self) -> PartitionPosition:
        """Return the position, to which `update_rejections` adds the rejected offsets."""
        position: PartitionPosition = {"offset": self.offset, "topic_id": self._topic_id}
        if self.epoch != NO_EPOCH:
            position["epoch"] = self.epoch
            if self._gap:
                position["gap"] = self._gap
        if self._truncations:
            position["truncations"] = self._truncations
        if self._to_replay.pages:
            position["replay"] = [self._replay_number, self._replay_from]
        return position

    def count_unreplayed(self) -> int:
        """Count the records that the replay has yet to read."""
        return self._to_replay.count(self._replay_from, self._replay_end)

    def next_wanted(self, offset: int = 0) -> int:
        """Return the first offset, from this one on, that is new or is to be replayed."""
        rejected = self._to_replay.first_from(max(offset, self._replay_from))
        if rejected is not None and rejected < self._replay_end:
            return rejected
        return max(offset, self.offset)

    def has_new_leader(self, offset: int, epoch: int, skip_lost: bool) -> bool:
        """Say whether a fetched record is from a later leader than the position was checked with.

        Such a leader may have put it in the place of a record that was read.
        """
        if epoch > self.leader_epoch:
            self.leader_epoch = epoch
            return True
        if offset >= self.offset and NO_EPOCH < epoch < self.epoch:  # in one log, epochs only rise
            self._report_divergence(skip_lost)
        return False

    def advance(self, offset: int, epoch: int) -> bool:
        """Move past a record, and say whether it is a replayed one."""
        is_replayed = offset < self.offset
        self._pass_unfound(offset)
        if is_replayed:
            self._replay_from = offset + 1
        else:
            self.offset, self.epoch, self._gap = offset + 1, epoch, 0
        return is_replayed

    def skip_to(self, offset: int) -> None:
        """Move over offsets that hold no record."""
        self._pass_unfound(offset)
        if offset > self.offset:
            self._gap += offset - self.offset
            self.offset = offset

    def reconcile(self, beginning: int, end: int, epoch_end: int | None, skip_lost: bool) -> None:
        """Fit the position to the offsets that the leader has, and report any loss.

        `epoch_end` is where `epoch` ends in the leader's log: -1 if the leader has not reached that
        epoch, and None if the leader is the same or the epoch is unknown.
        """
        if epoch_end is not None and epoch_end < 0:
            self._report_divergence(skip_lost)
            epoch_end = None
        intact_end = end if epoch_end is None else epoch_end
        records_end = self.offset - self._gap
        if intact_end < records_end:
            cause = (
                f"{self.name} has been truncated, as by an unclean leader election: offsets "
                f"{intact_end:,} to {records_end - 1:,} were read, and the broker has lost them"
            )
            remedy = f"keep them in the model and go on from offset {intact_end:,}"
            report_loss(cause, remedy, skip_lost)
            self._truncations = [*self._truncations, intact_end]
        if self.offset < beginning:
            cause = (
                f"offsets {self.offset:,} to {beginning - 1:,} of {self.name} expired before they "
                "were read"
            )
            report_loss(cause, "go on from the oldest that is left", skip_lost)
        if intact_end < self.offset:  # new records may have taken the offsets of a gap too
            self.offset, self._gap = intact_end, max(intact_end - records_end, 0)
            self._replay_end = min(self._replay_end, intact_end)
        self.skip_to(beginning)

    def _report_divergence(self, skip_lost: bool) -> None:
        """Report a truncation whose first offset the broker cannot tell."""
        cause = (
            f"{self.name} has been truncated, as by an unclean leader election: the broker has "
            f"lost the records that were read in leader epoch {self.epoch}"
        )
        report_loss(cause, "keep them in the model and go on", skip_lost)
        self.epoch, self._gap = NO_EPOCH, 0
        # Any offset may now be another record's, so none is safe to replay.
        self._truncations, self._replay_end = [*self._truncations, 0], 0

    def _pass_unfound(self, offset: int) -> None:
        """Bring the replay up to an offset, and count the records before it that were not found."""
        if self._replay_from >= self._replay_end:
            return
        offset = min(offset, self._replay_end)
        if offset > self.next_wanted():
            self._n_missing += self._to_replay.count(self._replay_from, offset)
        self._replay_from = max(self._replay_from, offset)
        if self._n_missing and self.next_wanted(offset + 1) >= self._replay_end:
            log.warning(
                "%s of the records that were set aside in %s cannot be replayed: they have "
                "expired, or were compacted away",
                f"{self._n_missing:,}",
                self.name,
            )
            self._n_missing = 0
