"""Find for each expert a short rule that tells its rows from the others in the sample.

A rule is a conjunction of tests, fitted to the expert's responsibilities r. It is grown greedily,
while a test splits r by more than chance would. Each test is then chosen again given the others, or
dropped, to maximise the F-score. That is Σ (r - F / 2) over the rule's rows, at the best score F.
A test stays only if it also pays in cross-validation. Last, rules share thresholds where they can.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from streamspec.core.tokens import MIN_SHARED_SUPPORT
from streamspec.experts.conditions import Column, NumberColumn, Test, split_columns
from streamspec.experts.rules import Condition, Rule
from streamspec.experts.snapshot import ExpertSnapshot
from streamspec.experts.state import ExpertState
from streamspec.solvers.mixture_regression import e_step
from streamspec.types import Floats, Mask

MAX_CONDITIONS = 3
MAX_ROWS, MIN_ROWS, MAX_CELLS = 6000, 1500, 120_000
"""The rows that are searched. A wide table has fewer."""
MAX_CANDIDATE_COLUMNS = 10
"""After the first test, only the columns that did best alone are tried."""
MIN_EVIDENCE = 12.0
"""The χ² that a test needs for each unit of complexity, besides what pays for choosing a column."""
MIN_GAIN, MIN_GAIN_ROWS = 0.01, 1.5
"""A test must gain this share of the expert's rows, and so many. A row gains at most about 1/2."""
ROUNDING_LOSS = 0.3
"""A threshold may lose this share of that, to be rounder."""
MIN_F_SCORE, MIN_SKILL = 0.4, 0.1
"""A rule needs this score, and must make up this share of what "always" lacks of a perfect one."""
PRIOR_ROWS = 2.0
"""Accuracy and coverage are shrunk by so many rows for each test, since it was chosen to fit."""


def add_rules(snapshot: ExpertSnapshot, state: ExpertState) -> ExpertSnapshot:
    """Give the snapshot of a state its rules, which name only features that may be shared."""
    sketch = state.sketch
    if len(snapshot.ids) < 2 or len(sketch.sample.rows) < 2 * MIN_SHARED_SUPPORT:
        return snapshot
    n_rows = int(np.clip(MAX_CELLS // sketch.encoder.width, MIN_ROWS, MAX_ROWS))
    # The rows with the highest priorities are a smaller priority sample.
    order = np.argsort(-sketch.sample.priorities, kind="stable")
    threshold = sketch.sample.priorities[order[n_rows:]].max(initial=sketch.sample.threshold)
    rows = sketch.sample.rows[order[:n_rows]]
    weights = np.maximum(sketch.sample.weights[order[:n_rows]], threshold)
    weights /= weights.max()
    weights *= weights.sum() / (weights @ weights)  # so that they add up to the effective size

    params = state.experts.params.take(np.argsort(state.tracker.ids))
    responsibilities = e_step(params, sketch.encode(rows, weights)).responsibilities
    features = tuple(compress(snapshot.tokens, ~snapshot.rare))
    positions = map(snapshot.encoder.locate, sketch.encoder.features)  # its spellings may differ
    is_shared = [j is not None and not snapshot.rare[j] for j in positions]
    columns = list(split_columns(features, rows[:, :-1][:, is_shared]))
    return replace(snapshot, expert_rules=find_rules(columns, responsibilities, weights))


def find_rules(
    columns: list[Column], responsibilities: Floats, weights: Floats
) -> tuple[Rule | None, ...]:
    """Return a rule or None for each row of the (k, n) responsibilities."""
    searches = [_Search(each, weights) for each in responsibilities]
    fits = [search.fit(columns) for search in searches]
    for loss in (ROUNDING_LOSS, 1):  # so that the rule that loses less is the one to move
        for i, (search, fit) in enumerate(zip(searches, fits, strict=True)):
            fits[i] = fit and search.align(fit, filter(None, fits[:i] + fits[i + 1 :]), loss)

    # At most one expert has the rule "otherwise", where that is better or as good and shorter.
    advantages, remainders = [], []
    for i, search in enumerate(searches):
        others = [fit.rows for fit in fits[:i] + fits[i + 1 :] if fit]
        remainders.append(_Fit({}, {}, ~np.any([search.nowhere, *others], axis=0)))
        advantages.append(search.advantage(remainders[i], fits[i]))
    if max(advantages) > 0:
        best = int(np.argmax(advantages))
        fits[best] = remainders[best]
    return tuple(fit and search.measure(fit) for search, fit in zip(searches, fits, strict=True))


class _Fit(NamedTuple):
    conditions: dict[Column, Condition]
    passes: dict[Column, Mask]  # the rows that pass each
    rows: Mask


class _Search:
    """The search for one expert's rule."""

    def __init__(self, responsibilities: Floats, weights: Floats) -> None:
        self.responsibilities, self.weights = responsibilities, weights
        self.hits = responsibilities * weights
        self.n_own = float(self.hits.sum())
        self.penalty = max(MIN_GAIN * self.n_own, MIN_GAIN_ROWS)
        self.nowhere = np.zeros(len(weights), bool)
        self.is_first_half = np.random.default_rng(0).permutation(len(weights)) % 2 == 0

    def fit(self, columns: list[Column]) -> _Fit | None:
        """Grow, refine and round a rule. Return None if the features do not tell."""
        if self.n_own < MIN_SHARED_SUPPORT:
            return None
        passes, conditions = self._grow(columns), {}
        for is_last in (False, False, True):
            for column in list(passes):
                row_gains = self._gains(passes, column)
                gains = _sum_by_bin(column, row_gains)
                test = column.choose(gains, self.penalty)
                gain = min(float(gains @ test.bins), self._cross_validate(column, row_gains))
                if gain - self.penalty * test.complexity <= max(gains.sum(), 0):
                    del passes[column]
                    continue
                bins = test.bins
                if is_last:
                    tolerance = max(ROUNDING_LOSS * self.penalty, 1)
                    conditions[column], bins = column.word(test, gains, tolerance)
                passes[column] = bins[column.codes]
        fit = _Fit(conditions, passes, self._meet(passes))
        return fit if self._tells(fit.rows) else None

    def align(self, fit: _Fit, others: Iterable[_Fit], loss: float) -> _Fit:
        """Adopt the thresholds of other rules, where that loses at most this share of a penalty."""
        known = [each for other in others for each in other.conditions.items()]
        conditions, passes = dict(fit.conditions), dict(fit.passes)
        for column, own in fit.conditions.items():
            values = [v for each, its in known if each is column for v in _list_thresholds(its)]
            if isinstance(column, NumberColumn) and values and _list_thresholds(own):
                gains = _sum_by_bin(column, self._gains(passes, column))
                conditions[column], bins = column.align(own, gains, loss * self.penalty, values)
                passes[column] = bins[column.codes]
        aligned = _Fit(conditions, passes, self._meet(passes))
        return aligned if self._tells(aligned.rows) else fit

    def advantage(self, remainder: _Fit, own: _Fit | None) -> float:
        """Return by how many rows "otherwise" is the better rule. It counts as 2.5 tests."""
        if not self._tells(remainder.rows):
            return 0
        score, n_tests = (self._f_score(own.rows), len(own.conditions)) if own else (0, 0)
        return (self._f_score(remainder.rows) - score) * self.n_own + self.penalty * (n_tests - 2.5)

    def measure(self, fit: _Fit) -> Rule:
        """Estimate how a rule does on new rows."""
        hits, n_rows, n = self.hits @ fit.rows, self.weights @ fit.rows, self.weights.sum()
        prior = PRIOR_ROWS * max(len(fit.conditions), 1)
        accuracy = (hits + prior * self.n_own / n) / (n_rows + prior)
        coverage = (hits + prior * n_rows / n) / (self.n_own + prior)
        ordered = sorted(fit.conditions.values(), key=lambda each: each.operator not in ("in", "="))
        return Rule(tuple(ordered), round(float(accuracy), 4), round(float(coverage), 4))

    def _grow(self, columns: list[Column]) -> dict[Column, Mask]:
        """Add the most significant test while there is one. Return the rows that pass each."""
        passes: dict[Column, Mask] = {}
        selection_cost = 2 * np.log(len(columns) or 1)
        while columns and len(passes) < MAX_CONDITIONS:
            weights = self.weights * self._meet(passes)
            n = weights.sum()
            deviations = self.responsibilities - self.responsibilities @ weights / n
            gains = deviations * weights
            squares = gains @ deviations + 1e-3 * n  # next to pure rows need no further test
            trials = []
            for column in columns:
                sums = _sum_by_bin(column, gains)
                test = column.choose(sums, np.sqrt(squares) / 2)
                rows = test.bins[column.codes]
                trials.append((_evidence(test, sums, weights @ rows / n, squares), column, rows))
            trials.sort(key=lambda trial: -trial[0])
            evidence, column, rows = trials[0]
            if evidence <= selection_cost:
                break
            passes[column] = rows
            columns = [column for _, column, _ in trials[1:MAX_CANDIDATE_COLUMNS]]
        return passes

    def _gains(self, passes: dict[Column, Mask], column: Column) -> Floats:
        """Return what each row gains by passing a column's test, given the other tests."""
        level = self._f_score(self._meet(passes)) / 2
        others = {each: rows for each, rows in passes.items() if each is not column}
        return (self.hits - level * self.weights) * self._meet(others)

    def _cross_validate(self, column: Column, gains: Floats) -> float:
        """Return the gain of a column's test, when each half of the rows chooses the other's."""
        halves = [
            _sum_by_bin(column, gains * (self.is_first_half == is_first)) for is_first in (1, 0)
        ]
        tests = [column.choose(half, self.penalty / 2) for half in halves]
        return float(halves[0] @ tests[1].bins + halves[1] @ tests[0].bins)

    def _meet(self, passes: dict[Column, Mask]) -> Mask:
        rows: Mask = np.logical_and.reduce([~self.nowhere, *passes.values()])
        return rows

    def _f_score(self, rows: Mask) -> float:
        return float(2 * (self.hits @ rows) / (self.weights @ rows + self.n_own + 1e-300))

    def _tells(self, rows: Mask) -> bool:
        """Say whether a rule with these rows is worth stating."""
        always = self._f_score(~self.nowhere)
        is_good = self._f_score(rows) >= max(MIN_F_SCORE, always + MIN_SKILL * (1 - always))
        return is_good and MIN_SHARED_SUPPORT <= rows.sum() <= len(rows) - MIN_SHARED_SUPPORT


def _list_thresholds(condition: Condition) -> list[float]:
    return [] if condition.operator in ("=", "in", "not in") else list(map(float, condition.values))


def _sum_by_bin(column: Column, gains: Floats) -> Floats:
    sums: Floats = np.bincount(column.codes, gains, column.n_bins) * 1.0
    return sums


def _evidence(test: Test, gains: Floats, share: float, squares: float) -> float:
    """Return the χ² of a test that passes this share of the rows, less what it needs."""
    chi_square = max(float(gains @ test.bins), 0) ** 2 / (squares * max(share * (1 - share), 1e-9))
    return float(chi_square - MIN_EVIDENCE * test.complexity)
