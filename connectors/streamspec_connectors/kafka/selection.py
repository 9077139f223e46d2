"""Which of a topic's partitions a daemon reads."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

EVERY = "all"
_TERM = re.compile(r"all|(\d{1,9})(?:([-/])(\d{1,9}))?", re.ASCII)
_BEYOND = 2**31


@dataclass(frozen=True)
class Selection:
    """Numbers, ranges, and shares: I/N is every Nth partition from the Ith, future ones too.

    >>> [n for n in range(12) if n in Selection.parse("0, 2-3, 1/5")]
    [0, 1, 2, 3, 6, 11]
    """

    ranges: tuple[range, ...]

    @classmethod
    def parse(cls, text: str) -> "Selection":
        ranges = tuple(_range(term.strip()) for term in text.split(","))
        if not all(ranges):
            raise ValueError(
                "--partitions takes all, or a list of numbers (0,2), ranges (0-3) and shares "
                f"(0/2 and 1/2 are the halves), not {text!r}"
            )
        return cls(ranges)

    def __contains__(self, partition: int) -> bool:
        return any(partition in each for each in self.ranges)


def format_partitions(partitions: Sequence[int]) -> str:
    """
    >>> format_partitions([0, 1, 2, 5, 7, 8])
    '0-2,5,7-8'
    """
    runs = ([n for _, n in run] for _, run in groupby(enumerate(partitions), lambda p: p[1] - p[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _range(term: str) -> range:
    """Empty if the term makes no sense."""
    match = _TERM.fullmatch(term)
    if not match or term == EVERY:
        return range(_BEYOND if match else 0)
    first, second = int(match[1]), int(match[3] or match[1])
    if match[2] == "/":
        return range(first, _BEYOND, second) if first < second else range(0)
    return range(first, second + 1)
