"""When the buffer is flushed, and when the model is refreshed."""

from dataclasses import dataclass

from streamspec.core.clock import Clock

FIRST_REFRESHES = (64, 256, 1024, 4096)
FIRST_REFRESHES_OF_LARGE_MODELS = (64, 128, 256, 512, 2048, 8192, 32_768)
"""For a model whose solve costs as much as thousands of records, however few it has seen."""
MAX_REFRESH_INTERVAL = 65_536
MIN_REFRESH_INTERVAL = 16
FLUSH_HALF_LIVES = 0.25
MIN_TIMED_RECORDS = 32
"""The passing of time causes no flush or refresh until so many records have come."""
PROMPT_FLUSH_HALF_LIVES, MIN_PROMPT_RECORDS = 1 / 32, 64
PROMPT_REFRESH_HALF_LIVES, MIN_PROMPT_UNSOLVED = 1 / 4, 512
"""For a model whose steps are cheap and follow a change, and so are worth taking often."""


@dataclass(frozen=True)
class Schedule:
    """The record counts and times at which steps fall due. It never reads a wall clock.

    By default refreshes come at the counts in `first`, then each time the count doubles, and
    finally every `max_interval` records. Under a half-life there is also one each half-life,
    and more if `is_prompt`. A fixed interval, `every`, replaces all of these.

    >>> [Schedule().next_refresh(n_seen) for n_seen in (0, 64, 5000, 200_000)]
    [64, 256, 8192, 262144]
    """

    every: int | None = None
    first: tuple[int, ...] = FIRST_REFRESHES
    max_interval: int = MAX_REFRESH_INTERVAL
    is_prompt: bool = False

    def next_refresh(self, n_seen: int) -> int:
        """Return the first count after `n_seen` at which a refresh is due."""
        doubling = min(1 << n_seen.bit_length(), self.max_interval)
        interval = self.every or next((due for due in self.first if due > n_seen), doubling)
        return (n_seen // interval + 1) * interval

    def is_provisional(self, n_seen: int) -> bool:
        """Say whether a refresh at this count is soon outdated, and so deserves less polish."""
        return not self.every and n_seen < MAX_REFRESH_INTERVAL

    def is_refresh_due_by_time(self, clock: Clock, n_unsolved: int) -> bool:
        """Say whether a half-life has passed since the last refresh, or less if prompt."""
        if self.every or n_unsolved < MIN_TIMED_RECORDS:
            return False
        is_early = self.is_prompt and n_unsolved >= MIN_PROMPT_UNSOLVED
        return clock.has_passed(PROMPT_REFRESH_HALF_LIVES if is_early else 1, clock.refreshed_at)

    def is_flush_due_by_time(self, clock: Clock) -> bool:
        """Say whether the sketches lag the clock by so much that they should be decayed."""
        n_buffered = len(clock.buffered_times)
        if self.is_prompt and n_buffered >= MIN_PROMPT_RECORDS:
            return clock.has_passed(PROMPT_FLUSH_HALF_LIVES, since=clock.flushed_at)
        if n_buffered < MIN_TIMED_RECORDS:
            return False
        return clock.has_passed(FLUSH_HALF_LIVES, since=clock.flushed_at)

    def is_due_in_endless_stream(self, n_seen: int) -> bool:
        """Say whether a stream that will get no final refresh has one at this count.

        Such a stream has two for each doubling of its count.

        >>> [n for n in range(300) if Schedule().is_due_in_endless_stream(n)]
        [16, 24, 32, 48, 64, 96, 128, 192, 256]
        """
        if self.every or n_seen < MIN_REFRESH_INTERVAL:
            return False
        return n_seen % (1 << (n_seen.bit_length() - 2)) == 0

    def is_due_after_merge(self, n_seen: int, n_solved: int) -> bool:
        """Say the same for an endless stream that grows by merges, which skip over counts."""
        interval = min(max(n_solved // 2, MIN_REFRESH_INTERVAL), self.max_interval)
        return n_seen - n_solved >= (self.every or interval)


PROMPT_SCHEDULE = Schedule(first=FIRST_REFRESHES[:2], is_prompt=True)
"""For a topic model that takes online steps under a half-life."""
