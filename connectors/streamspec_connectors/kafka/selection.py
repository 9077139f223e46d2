"""The partitions that a daemon reads, as --partitions writes them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate

ALL_PARTITIONS = "all"
_TERM = re.compile(r"(\d{1,9})(?:([-/])(\d{1,9}))?", re.ASCII)
_PARTITION_LIMIT = 2**31


@dataclass(frozen=True)
class PartitionSelection:
    """A set of partitions, given by numbers, ranges and shares.

    The share I/N is every Nth partition from the Ith, including those that are created later.

    >>> [n for n in range(12) if n in PartitionSelection.parse("0, 2-3, 1/5")]
    [0, 1, 2, 3, 6, 11]
    """

    ranges: tuple[range, ...]
    shares: tuple[tuple[int, int], ...] = ()  # each narrows what the ones before it have left

    @classmethod
    def parse(cls, text: str) -> "PartitionSelection":
        """Read the value of `--partitions`."""
        ranges = tuple(_parse_term(term.strip()) for term in text.split(","))
        if not all(ranges):
            raise ValueError(
                "--partitions takes all, or a list of numbers (0,2), ranges (0-3) and shares "
                f"(0/2 and 1/2 are the halves), not {text!r}"
            )
        return cls(ranges)

    def share(self, i: int, n: int) -> "PartitionSelection":
        """Return the ith of n disjoint shares, to which the selected partitions go in turn.

        >>> evens = PartitionSelection.parse("0/2")
        >>> [[p for p in range(10) if p in evens.share(i, 2)] for i in range(2)]
        [[0, 4, 8], [2, 6]]
        """
        if not 0 <= i < n:
            raise ValueError(f"there is no share {i} of {n}: they are counted from 0")
        return replace(self, shares=(*self.shares, (i, n))) if n > 1 else self

    def __contains__(self, partition: int) -> bool:
        if not any(partition in each for each in self.ranges):
            return False
        rank = _ranks(self.ranges, 1 << partition.bit_length())[partition] if self.shares else 0
        for i, n in self.shares:
            rank, turn = divmod(rank, n)
            if turn != i:
                return False
        return True


def format_partitions(partitions: Sequence[int]) -> str:
    """Write sorted partitions with consecutive numbers joined into ranges.

    >>> format_partitions([0, 1, 2, 5, 7, 8])
    '0-2,5,7-8'
    """
    runs: list[list[int]] = []
    for partition in partitions:
        if runs and runs[-1][-1] == partition - 1:
            runs[-1].append(partition)
        else:
            runs.append([partition])
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


@lru_cache(maxsize=64)
def _ranks(ranges: tuple[range, ...], n_partitions: int) -> list[int]:
    """Count, for each partition, the selected ones before it."""
    is_selected = (any(n in each for each in ranges) for n in range(n_partitions))
    return list(accumulate(is_selected, initial=0))


def _parse_term(term: str) -> range:
    """Return the partitions of one term, or an empty range if it is invalid."""
    if term == ALL_PARTITIONS:
        return range(_PARTITION_LIMIT)
    match = _TERM.fullmatch(term)
    if not match:
        return range(0)
    first, second = int(match[1]), int(match[3] or match[1])
    if match[2] == "/":
        return range(first, _PARTITION_LIMIT, second) if first < second else range(0)
    return range(first, second + 1)
