"""Shares along an axis of records or time, pooled until they are steady enough to draw."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamspec.types import Floats, Integers

MAX_BINS = 2048
MIN_POINTS, MAX_POINTS = 16, 60
"""A line has about so many points."""
MIN_RECORDS_PER_POINT, RECORDS_PER_COMPONENT = 30, 20
"""A point pools so many records, if there are enough, so that noise does not look like change."""
MAX_GAP_SHARE = 0.03
"""No line is drawn across a gap that is longer than this part of the whole period."""


class Spans(NamedTuple):
    """Groups of records, in ascending order of place. A place is a time or a record's number."""

    places: Floats  # (spans,): the middle of each
    sizes: Floats  # (spans,): their numbers of records
    shares: Floats  # (spans, components)

    def place_at(self, quantile: float) -> float:
        """Return the place of the span in which this part of the records is reached."""
        records = np.cumsum(self.sizes)
        return float(self.places[np.searchsorted(records, min(quantile, 1) * records[-1])])

    def quantile_at(self, place: float) -> float:
        """Return the part of the records that lie at or before a place."""
        return float(self.sizes[self.places <= place].sum() / self.sizes.sum())

    def pool(self, is_dated: bool) -> list["Stretch"]:
        """Pool the spans into the points of a line, which is broken at long gaps in time.

        A stretch of only a few records, as stray dates make, is left out.
        """
        n_records = self.sizes.sum()
        runs = np.split(np.arange(len(self.places)), self._find_gaps() if is_dated else [])
        min_size = min(MIN_RECORDS_PER_POINT, n_records / 10)
        runs = [run for run in runs if self.sizes[run].sum() >= min_size] or runs
        steady_size = RECORDS_PER_COMPONENT * np.count_nonzero(self.shares) / len(self.shares)
        min_size = max(min_size, min(steady_size, n_records / MIN_POINTS))
        min_width = float(np.ptp(self.places[runs[0]]) or np.ptp(self.places) or 1) / MAX_POINTS
        if len(runs) > 1:  # bursts are drawn as wide as their records, however brief they are
            min_width, min_size = 0, max(min_size, n_records / MAX_POINTS)
        concatenate_ranges = []
        for run in runs:
            first, last = self.places[run[[0, -1]]].tolist()
            margin = min_width if first == last else 0  # so that the axis has a length
            points = self._join(run, list(self._find_starts(run, min_width, min_size)))
            concatenate_ranges.append(Stretch(points, first - margin, last + margin))
        return concatenate_ranges

    def _find_gaps(self) -> Integers:
        """Find the spans that follow a long gap."""
        gaps, records = np.diff(self.places), np.cumsum(self.sizes)
        if not gaps.any():
            return np.zeros(0, int)
        early, late = self.places[np.searchsorted(records, records[-1] * np.array([0.02, 0.98]))]
        max_gap = max(MAX_GAP_SHARE * (late - early), 10 * float(np.median(gaps[gaps > 0])))
        return np.flatnonzero(gaps > max_gap) + 1

    def _find_starts(self, run: Integers, min_width: float, min_size: float) -> Iterator[int]:
        """Yield the first span of each point."""
        places, before = self.places[run], np.append(0, np.cumsum(self.sizes[run]))
        start = 0
        yield start
        for i in range(1, len(run)):
            has_enough = min(before[i] - before[start], before[-1] - before[i]) >= min_size
            if has_enough and places[i] - places[start] >= min_width:
                start = i
                yield start

    def _join(self, run: Integers, starts: list[int]) -> "Spans":
        sizes = self.sizes[run]
        totals = np.add.reduceat(sizes, starts)
        places = np.add.reduceat(self.places[run] * sizes, starts) / totals
        shares = np.add.reduceat(self.shares[run] * sizes[:, None], starts) / totals[:, None]
        return Spans(places, totals, shares)


class Stretch(NamedTuple):
    """The points of a line between two long gaps."""

    points: Spans
    start: float
    end: float


class Bins:
    """Sums records' shares by place, in any order and in bounded memory.

    Only occupied bins are kept, so that a stray date does not coarsen the others.
    """

    def __init__(self) -> None:
        self.count, self._width = 0, 1
        self._sums: dict[int, Floats] = {}  # of 1, the place and each share

    def __len__(self) -> int:
        return len(self._sums)

    def add(self, place: float, shares: Floats) -> None:
        """Count one record."""
        self.count += 1
        self._add_to(int(place // self._width), np.concatenate([[1, place], shares]))
        while len(self._sums) > MAX_BINS:
            finer, self._sums, self._width = self._sums, {}, 2 * self._width
            for key, sums in finer.items():
                self._add_to(key // 2, sums)

    def spans(self) -> Spans:
        """Return a span for each bin."""
        sums = np.array([self._sums[key] for key in sorted(self._sums)])
        return Spans(sums[:, 1] / sums[:, 0], sums[:, 0], sums[:, 2:] / sums[:, :1])

    def _add_to(self, key: int, sums: Floats) -> None:
        self._sums[key] = self._sums.get(key, 0) + sums
