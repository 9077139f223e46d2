"""The counts of records at which refreshes fall due."""

FIRST_REFRESHES = (64, 256, 1024, 4096)
SPARSE_REFRESHES = (64, 128, 256, 512, 2048, 8192, 32_768)
"""For a large model, whose solve costs as much as thousands of records however few it has."""
LONGEST_WAIT = 65_536
"""After the first few, refreshes come each time the count doubles, or after this many records."""


def next_refresh(n: int, every: int | None, first: tuple[int, ...], longest_wait: int) -> int:
    doubling = min(1 << n.bit_length(), longest_wait)
    period = every or next((due for due in first if due > n), doubling)
    return (n // period + 1) * period


def is_provisional(n: int, every: int | None) -> bool:
    """Whether a refresh now is soon outdated, and so deserves less polish."""
    return not every and n < LONGEST_WAIT


def is_due_without_an_end(n: int, every: int | None) -> bool:
    """A stream that will get no final refresh has two for each doubling instead.

    >>> [n for n in range(300) if is_due_without_an_end(n, None)]
    [16, 24, 32, 48, 64, 96, 128, 192, 256]
    """
    return not every and n >= 16 and n % (1 << (n.bit_length() - 2)) == 0
