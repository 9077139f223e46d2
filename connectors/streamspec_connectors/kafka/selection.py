"""The partitions that a daemon reads, as --partitions writes them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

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

    def __contains__(self, partition: int) -> bool:
        return any(partition in each for each in self.ranges)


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
