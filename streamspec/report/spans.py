"""Shares along an axis of records or time, gathered until they are steady enough to draw."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamspec.types import Floats, Integers

MOST_BINS, MOST_POINTS, FEWEST_RECORDS = 2048, 60, 30
RECORDS_A_COMPONENT, FEWEST_POINTS = 20, 16
"""A point rests on so many records, so that chance does not look like change."""
SILENCE = 0.03
"""A part of the whole period. No line is drawn across a longer gap."""
DATES = (-6e10, 2.5e11)
"""Seconds that fall in the years which a calendar can show."""


class Spans(NamedTuple):
    """In ascending order of place."""

    places: Floats  # the middle of each
    sizes: Floats
    shares: Floats  # (spans, components)

    def place_of(self, part: float) -> float:
        """Of the span in which this part of the records is reached."""
        records = np.cumsum(self.sizes)
        return float(self.places[np.searchsorted(records, min(part, 1) * records[-1])])

    def part_before(self, place: float) -> float:
        return float(self.sizes[self.places <= place].sum() / self.sizes.sum())

    def stretches(self, is_dated: bool) -> list[tuple["Spans", float, float]]:
        """About `MOST_POINTS` spans in all, in runs that silences divide, each with its start and
        end. A run of a few records, as stray dates make, is left out."""
        runs = np.split(np.arange(len(self.places)), self._silences() if is_dated else [])
        fewest = min(FEWEST_RECORDS, self.sizes.sum() / 10)
        runs = [run for run in runs if self.sizes[run].sum() >= fewest] or runs
        steady = RECORDS_A_COMPONENT * np.count_nonzero(self.shares) / len(self.shares)
        fewest = max(fewest, min(steady, self.sizes.sum() / FEWEST_POINTS))
        width = float(np.ptp(self.places[runs[0]]) or np.ptp(self.places) or 1) / MOST_POINTS
        if len(runs) > 1:  # bursts are drawn as wide as their records, however brief they are
            width, fewest = 0, max(fewest, self.sizes.sum() / MOST_POINTS)
        found = []
        for run in runs:
            first, last = self.places[run[[0, -1]]].tolist()
            margin = width * (first == last)  # so that the axis has a length
            joined = self._joined(run, list(self._starts(run, width, fewest)))
            found.append((joined, first - margin, last + margin))
        return found

    def _silences(self) -> Integers:
        gaps, records = np.diff(self.places), np.cumsum(self.sizes)
        if not gaps.any():
            return np.zeros(0, int)
        early, late = self.places[np.searchsorted(records, records[-1] * np.array([0.02, 0.98]))]
        longest = max(SILENCE * (late - early), 10 * float(np.median(gaps[gaps > 0])))
        return np.flatnonzero(gaps > longest) + 1

    def _starts(self, run: Integers, width: float, fewest: float) -> Iterator[int]:
        places, before = self.places[run], np.append(0, np.cumsum(self.sizes[run]))
        start = 0
        yield start
        for i in range(1, len(run)):
            is_enough = min(before[i] - before[start], before[-1] - before[i]) >= fewest
            if is_enough and places[i] - places[start] >= width:
                yield (start := i)

    def _joined(self, run: Integers, starts: list[int]) -> "Spans":
        sizes = self.sizes[run]
        totals = np.add.reduceat(sizes, starts)
        places = np.add.reduceat(self.places[run] * sizes, starts) / totals
        shares = np.add.reduceat(self.shares[run] * sizes[:, None], starts) / totals[:, None]
        return Spans(places, totals, shares)


class Bins:
    """Sums of mixes by place, in any order. Only occupied bins are kept, so that a stray date
    does not coarsen the others."""

    def __init__(self) -> None:
        self.count, self._width = 0, 1
        self._sums: dict[int, Floats] = {}

    def add(self, place: float, mix: Floats) -> None:
        self.count += 1
        self._put(int(place // self._width), np.concatenate([[1, place], mix]))
        while len(self._sums) > MOST_BINS:
            finer, self._sums, self._width = self._sums, {}, 2 * self._width
            for key, sums in finer.items():
                self._put(key // 2, sums)

    def __len__(self) -> int:
        return len(self._sums)

    def spans(self) -> Spans:
        sums = np.array([self._sums[key] for key in sorted(self._sums)])
        return Spans(sums[:, 1] / sums[:, 0], sums[:, 0], sums[:, 2:] / sums[:, :1])

    def _put(self, key: int, sums: Floats) -> None:
        self._sums[key] = self._sums.get(key, 0) + sums


def is_date(seconds: float | None) -> bool:
    return seconds is not None and DATES[0] < seconds < DATES[1]
