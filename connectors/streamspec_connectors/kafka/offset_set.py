"""An immutable set of offsets, stored as ranges.

Each record's position holds a version of the set, and thousands of positions can wait in memory.
So the ranges are kept in pages, and a change copies only the pages that it touches.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter

PAGE_BOUNDS = 256
"""An even number, so that no range is split between two pages."""


@dataclass(frozen=True)
class OffsetSet:
    """Offsets as sorted, disjoint, half-open ranges. A page lists their starts and stops in turn.

    >>> offsets = OffsetSet().add(7).add(9).add(8).add(20)
    >>> offsets.pages, offsets.count(0, 20), offsets.first_from(10)
    ([[7, 10, 20, 21]], 3, 20)
    >>> offsets.remove(8, 9)
    OffsetSet(pages=[[7, 8, 9, 10, 20, 21]])
    """

    pages: list[list[int]] = field(default_factory=list)

    @property
    def n_ranges(self) -> int:
        """The number of ranges, to which the set's size in memory is proportional."""
        return sum(map(len, self.pages)) // 2

    @property
    def first_range(self) -> tuple[int, int]:
        """The start and stop of the lowest range."""
        return self.pages[0][0], self.pages[0][1]

    def first_from(self, offset: int) -> int | None:
        """Return the smallest member that is not below `offset`, if there is one."""
        i = bisect_right(self.pages, offset, key=itemgetter(-1))
        if i == len(self.pages):
            return None
        page = self.pages[i]
        n_passed = bisect_right(page, offset)
        return offset if n_passed % 2 else page[n_passed]

    def count(self, start: int, stop: int) -> int:
        """Count the members from `start` up to `stop`."""
        pages = self.pages[self._find_pages(start, stop)]
        bounds = [min(max(bound, start), stop) for page in pages for bound in page]
        return sum(bounds[1::2]) - sum(bounds[::2])

    def add(self, offset: int) -> "OffsetSet":
        """Return the set with one more member."""
        i = max(bisect_right(self.pages, offset, key=itemgetter(0)) - 1, 0)
        bounds = _splice(self.pages[i] if self.pages else [], offset, offset + 1, are_members=True)
        return OffsetSet([*self.pages[:i], *_paginate(bounds), *self.pages[i + 1 :]])

    def remove(self, start: int, stop: int) -> "OffsetSet":
        """Return the set without its members from `start` up to `stop`."""
        touched, pages = self._find_pages(start, stop), self.pages.copy()
        bounds = list(chain.from_iterable(pages[touched]))
        pages[touched] = _paginate(_splice(bounds, start, stop, are_members=False))
        return OffsetSet(pages)

    def repaginate(self) -> "OffsetSet":
        """Return the same set in full pages, since removals can leave many nearly empty."""
        return OffsetSet(_paginate(list(chain.from_iterable(self.pages))))

    def _find_pages(self, start: int, stop: int) -> slice:
        if start >= stop:
            return slice(0, 0)
        first = bisect_right(self.pages, start, key=itemgetter(-1))
        return slice(first, bisect_left(self.pages, stop, key=itemgetter(0)))


def _splice(bounds: list[int], start: int, stop: int, are_members: bool) -> list[int]:
    """Put a range in or take it out. A member is preceded by an odd number of bounds."""
    before, after = bounds[: bisect_left(bounds, start)], bounds[bisect_right(bounds, stop) :]
    if len(before) % 2 != are_members:
        before.append(start)
    if len(after) % 2 != are_members:
        after.insert(0, stop)
    return before + after


def _paginate(bounds: list[int]) -> list[list[int]]:
    if len(bounds) < 2 * PAGE_BOUNDS:  # or each change to a full page would split off a tiny one
        return [bounds] if bounds else []
    return [bounds[i : i + PAGE_BOUNDS] for i in range(0, len(bounds), PAGE_BOUNDS)]
