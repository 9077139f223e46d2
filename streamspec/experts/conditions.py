"""Choose the best test of one column for a rule, and put it in words.

A column's rows fall in bins, one for each distinct value. Given the sum of the rows' gains in each
bin, `choose` returns the test with the greatest gain, less a penalty for its complexity.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from math import ceil, floor, log10
from typing import NamedTuple

import numpy as np

from streamspec.experts.dates import PARTS, YEAR, find_date_parts, split_name
from streamspec.experts.equations import format_column, format_number
from streamspec.experts.rules import Condition, Operator
from streamspec.experts.times import format_time, is_trend, round_times
from streamspec.sketches.encoding import Feature
from streamspec.types import Floats, Integers, Mask, Token

MAX_NAMED_CATEGORIES = 5
CATEGORY_COMPLEXITY = 0.25
"""Of each named category after the first. That of a threshold is 1."""
PLAINNESS = 0.5
"""The head start, in complexity, of a test that names the values that pass."""
MAX_EQUAL_VALUE = 10_000
"""Only whole numbers below this are named by "=", since a longer one may identify someone."""


class Test(NamedTuple):
    """A choice of a column's bins."""

    bins: Mask
    complexity: float
    operator: Operator
    cuts: tuple[int, ...] = ()  # how many of a number's bins lie below each threshold


class NumberColumn:
    """A numeric column. Its bins are its values in order, and then the missing ones."""

    def __init__(self, name: Token, cells: Floats) -> None:
        self.name = name
        self.values = np.unique(cells[~np.isnan(cells)])
        self.codes: Integers = np.searchsorted(self.values, cells)  # NaN goes last
        self.n_bins = len(self.values) + 1
        self._is_whole = bool((self.values == self.values.round()).all())
        self._are_codes = self._is_whole and bool(np.abs(self.values).max() < MAX_EQUAL_VALUE)
        self._is_date = is_trend(name, self.values[0], self.values[-1])

    def choose(self, gains: Floats, penalty: float) -> Test:
        """Return the best threshold, range, or test for a gap."""
        below = np.concatenate([[0], gains[:-1].cumsum()])
        total, lowest, highest = below[-1], int(below.argmin()), int(below.argmax())
        rises, falls = below - np.minimum.accumulate(below), np.maximum.accumulate(below) - below
        top, bottom = int(rises.argmax()), int(falls.argmax())
        options: list[tuple[float, int, Operator, tuple[int, ...]]] = [
            (gains[-1], 1, "missing", ()),
            (total, 1, "present", ()),
            (total - below[lowest], 1, ">", (lowest,)),
            (below[highest], 1, "<=", (highest,)),
            (rises[top], 2, "between", (int(below[: top + 1].argmin()), top)),
            (total + falls[bottom], 2, "outside", (int(below[: bottom + 1].argmax()), bottom)),
        ]
        if self._are_codes:
            best = int(gains[:-1].argmax())
            options.append((gains[best] + PLAINNESS * penalty, 1, "between", (best, best + 1)))
        _, complexity, operator, cuts = max(options, key=lambda each: each[0] - penalty * each[1])
        return Test(self._select(operator, cuts), complexity, operator, cuts)

    def word(self, test: Test, gains: Floats, tolerance: float) -> tuple[Condition, Mask]:
        """Round a test's thresholds, losing at most so much gain by each. Return its bins too."""
        below, operator = np.concatenate([[0], gains[:-1].cumsum()]), test.operator
        passing = self.values[test.bins[:-1]]
        if test.cuts and len(passing) == 1 and self._are_codes:
            operator, values, bins = "=", tuple(passing.tolist()), test.bins
        else:
            values = tuple(self._round(cut, below, tolerance) for cut in test.cuts)
            bins = self._select(operator, self._locate(values))
        return Condition(self.name, operator, values, self._format(operator, values)), bins

    def align(
        self, condition: Condition, gains: Floats, tolerance: float, known: list[float]
    ) -> tuple[Condition, Mask]:
        """Move each threshold to the best known one, if that loses at most so much gain."""
        below, operator = np.concatenate([[0], gains[:-1].cumsum()]), condition.operator
        own = tuple(map(float, condition.values))
        values = tuple(
            next(self._find_close([known], cut, below, tolerance), value)
            for value, cut in zip(own, self._locate(own), strict=True)
        )
        values = values if all(low < high for low, high in pairwise(values)) else own
        bins = self._select(operator, self._locate(values))
        return Condition(self.name, operator, values, self._format(operator, values)), bins

    def _locate(self, thresholds: Sequence[float]) -> tuple[int, ...]:
        return tuple(np.searchsorted(self.values, thresholds, "right").tolist())

    def _select(self, operator: Operator, cuts: tuple[int, ...]) -> Mask:
        bins = np.zeros(self.n_bins, bool)
        if cuts:
            bins[cuts[0] : cuts[1] if len(cuts) > 1 else -1] = True
        if operator in ("<=", "outside", "present"):
            bins[:-1] ^= True
        bins[-1] = operator == "missing"
        return bins

    def _round(self, cut: int, below: Floats, tolerance: float) -> float:
        """Return the roundest threshold that does about as well as a cut."""
        middle = float(self.values[max(cut - 1, 0) : cut + 1].mean())
        groups = _round_dates(middle) if self._is_date else _round_numbers(middle)
        return next(self._find_close(groups, cut, below, tolerance), middle)

    def _find_close(
        self, groups: Iterable[list[float]], cut: int, below: Floats, tolerance: float
    ) -> Iterator[float]:
        """Yield the best threshold of each group, if it does about as well as a cut."""
        for candidates in groups:
            cuts = np.searchsorted(self.values, candidates, "right")
            losses = np.abs(below[cuts] - below[cut])
            losses[(cuts == 0) | (cuts == len(self.values))] = np.inf
            if losses.min() <= tolerance:
                yield candidates[int(losses.argmin())]

    def _format(self, operator: Operator, values: tuple[float, ...]) -> str:
        name = format_column(split_name(self.name)[0] if self._is_date else self.name)
        if not values:
            return f"{name} is {'missing' if operator == 'missing' else 'not missing'}"
        low, high = values[0], values[-1]
        if self._is_date:
            start, end = map(format_time, (low, high))
            phrases = {">": f"from {start}", "<=": f"before {end}"}
            span = f"from {start} until {end}"
        else:
            start, end = map(format_number, (low, high))
            phrases = {"=": f"= {start}", ">": f"> {start}", "<=": f"≤ {end}"}
            if self._is_whole and low % 10 == 9:
                phrases |= {">": f"≥ {low + 1:,.0f}", "<=": f"< {low + 1:,.0f}"}
            span = f"from {format_number(floor(low) + 1.0)} to {end}"
            span = span if self._is_whole else f"between {start} and {end}"
        phrases |= {"between": span, "outside": f"not {span}"}
        return f"{name} {phrases[operator]}"


class CategoryColumn:
    """A column of categories. The last bin is for the rows that have none that may be named."""

    def __init__(self, name: Token, categories: list[str], cells: Floats) -> None:
        self.name, self.categories = name, categories
        self.n_bins = len(categories) + 1
        has_it = np.column_stack([~np.isnan(cells), np.ones(len(cells), bool)])
        self.codes: Integers = has_it.argmax(axis=1)

    def choose(self, gains: Floats, penalty: float) -> Test:
        """Return the best few categories to require, or to rule out."""
        order = np.argsort(gains[:-1], kind="stable")
        best, worst = order[::-1][:MAX_NAMED_CATEGORIES], order[:MAX_NAMED_CATEGORIES]
        complexities = 1 + CATEGORY_COMPLEXITY * np.arange(len(best))
        if_required = gains[best].cumsum() - penalty * complexities
        if_ruled_out = gains.sum() - gains[worst].cumsum() - penalty * (complexities + PLAINNESS)
        is_required = if_required.max() >= if_ruled_out.max()
        last = (if_required if is_required else if_ruled_out).argmax()
        bins = np.full(self.n_bins, not is_required)
        bins[(best if is_required else worst)[: last + 1]] = is_required
        return Test(bins, complexities[last], "in" if is_required else "not in")

    def word(self, test: Test, gains: Floats, tolerance: float) -> tuple[Condition, Mask]:
        """Put a test in words, and return its bins too."""
        is_named = test.bins[:-1] == (test.operator == "in")
        named = tuple(self.categories[i] for i in np.flatnonzero(is_named))
        return Condition(self.name, test.operator, named, self._format(test, named)), test.bins

    def _format(self, test: Test, named: tuple[str, ...]) -> str:
        name, is_required = format_column(self.name), test.operator == "in"
        if len(named) == 1:
            return f"{name} {'=' if is_required else '≠'} {named[0]}"
        return f"{name} is {'' if is_required else 'not '}{', '.join(named[:-1])} or {named[-1]}"


class CycleColumn(CategoryColumn):
    """The hour, weekday or month of a date. A test is one or two runs, which may wrap around."""

    def __init__(self, name: Token, title: str, known: list[str], cells: Floats) -> None:
        super().__init__(name, known, cells)
        self._title, self._part = title, str(split_name(name)[1])
        cycle = list(PARTS[self._part])
        places = [cycle.index(each) if each in cycle else len(cycle) for each in known]
        self.codes = np.array([*places, len(cycle)])[self.codes]
        self.categories, self.n_bins = cycle, len(cycle) + 1
        self._is_known = np.isin(cycle, known)

    def choose(self, gains: Floats, penalty: float) -> Test:
        """Return the best run, or that with another run added or taken out."""
        runs = _list_runs(self.n_bins - 1)
        sums = runs @ gains[:-1]
        bins = runs[sums.argmax()] > 0
        overlaps = runs @ bins
        changes = np.where(overlaps == 0, sums, -sums * (overlaps == runs.sum(axis=1)))
        has_two = bool(changes.max() > 2 * penalty)
        if has_two:
            bins ^= runs[changes.argmax()] > 0
        complexity = min(bins.sum(), 2 + 2 * has_two)  # a run has two ends, as a range has
        return Test(np.append(bins & self._is_known, False), complexity, "in")

    def _format(self, test: Test, named: tuple[str, ...]) -> str:
        bins, names = test.bins[:-1], self.categories
        starts, ends = (np.flatnonzero(bins & ~np.roll(bins, shift)) for shift in (1, -1))
        if not len(starts):
            return f"{self._title} is not missing"
        phrases = []
        for start, end in zip(starts, np.roll(ends, -int(ends[0] < starts[0])), strict=True):
            if self._part == "hour":
                phrases.append(f"from {names[start]} to {end:02}:59")
            elif (end - start) % len(names) > 1:
                phrases.append(f"from {names[start]} to {names[end]}")
            else:
                phrases += dict.fromkeys([names[start], names[end]])
        verb = "" if phrases[0].startswith("from") else "is "
        return f"{self._title} {verb}{' or '.join(phrases)}"


Column = NumberColumn | CategoryColumn


def split_columns(features: tuple[Feature, ...], rows: Floats) -> Iterator[Column]:
    """Group the features of (n, n_features) raw rows into columns."""
    members: dict[Token, list[int]] = {}
    for j, feature in enumerate(features):
        if len(feature) > 1:
            members.setdefault(feature[0], []).append(j)
        elif not np.isnan(rows[:, j]).all():
            yield NumberColumn(feature[0], rows[:, j])
    parts, names = find_date_parts(features), {feature[0] for feature in features}
    has_one_date = sum(split_name(name)[1] == "year" for name in names) == 1
    for name, positions in members.items():
        categories = [str(features[j][-1]) for j in positions]
        if name in parts:
            date, part = split_name(name)
            title = str(part) if has_one_date and part not in names else f"{part} of {date}"
            yield CycleColumn(name, title, categories, rows[:, positions])
        else:
            yield CategoryColumn(name, categories, rows[:, positions])


@cache
def _list_runs(length: int) -> Floats:
    """Return a row of ones and zeros for each run around a cycle, the shortest first."""
    offsets = (np.arange(length) - np.arange(length)[:, None]) % length
    return np.vstack([offsets < size for size in range(1, length + 1)]) * 1.0


def _round_numbers(value: float) -> Iterator[list[float]]:
    """Yield the round numbers on either side of a value, with ever more digits."""
    first = floor(log10(abs(value) or 1)) + 1
    for power in range(first, first - 16, -1):
        multiple = value / 10.0**power
        yield [float(f"{side(multiple)}e{power}") for side in (floor, ceil)]


def _round_dates(year: float) -> Iterator[list[float]]:
    """Yield thresholds just before the round times either side, so that those lie above them."""
    for pair in round_times(year):
        yield [each - 0.001 / YEAR for each in pair]
