"""Fit one Bradley-Terry ranking, with a bias towards the left and a rate of ties.

The first item's expected share of the win is σ(score[first] - score[second] + bias), where a tie
is half a win, and the bias applies only to a vote that has sides (Bradley and Terry, "Rank
Analysis of Incomplete Block Designs"; Davidson and Beaver, "On Extending the Bradley-Terry Model
to Incorporate Within-Pair Order Effects").
"""

from typing import NamedTuple

import numpy as np
import scipy
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from streamspec.solvers.conjugate_gradients import solve_positive_definite
from streamspec.solvers.solution import Solution
from streamspec.types import Floats, Integers, Mask, Sparse, sum_by_index

MIN_RIDGE, MAX_RIDGE = 0.02, 1.0
MAX_NEWTON_STEP = 2.0
TOLERANCE = 1e-7
"""It is this tight because neighbours in a long chain differ by very little."""
BIAS_RIDGE, BIAS_STANDARD_ERRORS = 1.0, 3.0
"""The prior precision of the bias, and how clear a bias must be, or else it is taken for zero."""
MIN_EXCEPTIONS = 0.05
"""Sides that follow a rule in all but this share of the votes were given by whoever wrote the
records: the winner first, or the items in a fixed order. They show no bias of the voters."""
MAX_TIE_RATE = 0.999
MAX_INVERTED_ITEMS = 1000


class PairTotals(NamedTuple):
    """The votes on each ordered pair, by ascending first item."""

    n_items: int
    first: Integers  # (n_pairs,)
    second: Integers
    has_sides: Mask
    counts: Floats
    wins: Floats  # of the first item, with half of the ties
    ties: Floats

    @property
    def is_all_ties(self) -> bool:
        """Whether the two items of every pair have beaten each other equally often."""
        margins = self.to_matrix(2 * self.wins - self.counts)
        return bool(abs(margins - margins.T).max() <= 1e-9 * self.counts.max())

    def label_islands(self) -> Integers:
        """Label the connected components of the graph of votes. An item with no votes gets -1."""
        labels = connected_components(self.to_matrix(self.counts), directed=False)[1]
        return np.where(self.sum_by_item(self.counts) > 0, labels, -1)

    def to_matrix(self, values: Floats) -> Sparse:
        """Arrange a number for each pair as a matrix of first items by second items."""
        indptr = np.searchsorted(self.first, np.arange(self.n_items + 1))
        return csr_array((values, self.second, indptr), (self.n_items, self.n_items), copy=True)

    def sum_by_item(self, values: Floats, second_sign: int = 1) -> Floats:
        """Sum a number over the pairs that name each item, with a sign for the second item."""
        as_first = sum_by_index(self.first, values, self.n_items)
        return as_first + second_sign * sum_by_index(self.second, values, self.n_items)


class Strengths(NamedTuple):
    """One ranking."""

    scores: Floats  # (n_items,)
    ridge: float  # the precision of the Gaussian prior on the scores
    bias: float = 0.0
    sides_vary: bool = False  # whether the votes could show a bias

    def predict(self, first: Integers, second: Integers, has_sides: Mask) -> Floats:
        """Return the first item's expected share of the win."""
        log_odds = self.scores[first] - self.scores[second]
        shares: Floats = expit(log_odds + self.bias * has_sides if self.bias else log_odds)
        return shares


def fit_strengths(pairs: PairTotals, start: Strengths, steps: int) -> Solution[Strengths]:
    """Maximise the log-likelihood less ridge ‖scores‖² / 2, by Newton's method.

    The ridge keeps the score of an unbeaten item finite, and is itself learnt (MacKay, "Bayesian
    Interpolation"). The residual is the largest change of a score in the last step.
    """
    current, change = start, 0.0
    for _ in range(steps if len(pairs.counts) else 0):
        scores, ridge, bias, _ = current
        shares = current.predict(pairs.first, pairs.second, pairs.has_sides)
        residuals = pairs.wins - pairs.counts * shares
        variances = pairs.counts * shares * (1 - shares)
        hessian = _Hessian(pairs, variances, ridge)
        step = hessian.solve(pairs.sum_by_item(residuals, -1) - ridge * scores, 10 * steps)

        step, new_bias, sides_vary = _add_bias_step(hessian, residuals, step, bias, 10 * steps)
        change = max(float(np.abs(step).max()), abs(new_bias - bias))
        if change < TOLERANCE:
            current = current._replace(sides_vary=sides_vary)
            break
        scores = scores + np.clip(step, -MAX_NEWTON_STEP, MAX_NEWTON_STEP)
        if change > 1e-3:
            n_determined = np.sum(1 - ridge / hessian.diagonal)
            best_ridge = n_determined / (scores @ scores + 1e-9 * len(scores))
            ridge = float(np.clip(np.sqrt(ridge * best_ridge), MIN_RIDGE, MAX_RIDGE))
        current = Strengths(scores, ridge, new_bias, sides_vary)
    return Solution(current, "solved" if change < 1e-3 else "inexact", change)


def compute_variances(
    pairs: PairTotals, strengths: Strengths, is_central: Mask
) -> tuple[Floats, Floats]:
    """Return each score's variance about the central items' mean, if votes are independent.

    Also return that about a mean which is weighted by the items' votes. An uncertain item blurs
    the plain mean, but not the comparisons among the other items.

    The Hessian is inverted for the items with the most votes. Any others are taken one at a time.
    """
    shares = strengths.predict(pairs.first, pairs.second, pairs.has_sides)
    hessian = _Hessian(pairs, pairs.counts * shares * (1 - shares), strengths.ridge)
    diagonal = hessian.diagonal
    inverted = np.argsort(-diagonal, kind="stable")[:MAX_INVERTED_ITEMS]
    edges = hessian.edges[inverted][:, inverted].toarray()
    covariance = np.linalg.inv(np.diag(diagonal[inverted]) - edges - edges.T)

    def about_mean(weights: Floats) -> Floats:
        own, with_mean = 1 / diagonal, weights / diagonal
        own[inverted], with_mean[inverted] = covariance.diagonal(), covariance @ weights[inverted]
        variances: Floats = np.maximum(own - 2 * with_mean + weights @ with_mean, 0)
        return variances

    return about_mean(is_central / is_central.sum()), about_mean(diagonal / diagonal.sum())


def predict_ties(shares: Floats, tie_rate: float) -> Floats:
    """Return the probability of a tie, given one item's expected share of the win.

    It is proportional to the geometric mean of the probabilities of a win and a loss (Davidson,
    "On Extending the Bradley-Terry Model to Accommodate Ties in Paired Comparison Experiments"),
    and is `tie_rate` between equal items.

    Examples
    --------
    >>> predict_ties(np.array([0.5, 0.9]), 0.4).round(3).tolist()
    [0.4, 0.163]
    """
    evenness = 4 * shares * (1 - shares)
    root = np.sqrt(tie_rate**2 * (1 - evenness) + (1 - tie_rate) ** 2 * evenness)
    ties: Floats = tie_rate * evenness / (tie_rate + root + 1e-300)
    return ties


def fit_tie_rate(shares: Floats, counts: Floats, n_ties: float) -> float:
    """Find the rate at which pairs with these expected shares and counts give so many ties.

    As a prior, one more vote between equal items is taken not to have been a tie.
    """

    def excess(tie_rate: float) -> float:
        return float(counts @ predict_ties(shares, tie_rate)) + tie_rate - n_ties

    if n_ties <= 0:
        return 0.0
    return (
        MAX_TIE_RATE
        if excess(MAX_TIE_RATE) <= 0
        else float(scipy.optimize.brentq(excess, 0, MAX_TIE_RATE))
    )


class _Hessian:
    """The negative Hessian in the scores: the ridge, plus the Laplacian of the graph of votes."""

    def __init__(self, pairs: PairTotals, variances: Floats, ridge: float) -> None:
        self.pairs, self.variances = pairs, variances
        self.edges = pairs.to_matrix(variances)
        self.diagonal = pairs.sum_by_item(variances) + ridge

    def solve(self, target: Floats, steps: int) -> Floats:
        edges, transposed, diagonal = self.edges, self.edges.T, self.diagonal
        return solve_positive_definite(
            lambda x: diagonal * x - edges @ x - transposed @ x, diagonal, target, steps
        )


def _add_bias_step(
    hessian: _Hessian, residuals: Floats, step: Floats, bias: float, iterations: int
) -> tuple[Floats, float, bool]:
    """Extend a Newton step in the scores to the bias, by eliminating the scores.

    Return the step in the scores, the new bias, and whether the votes could show one.
    """
    pairs = hessian.pairs
    counts, variances = pairs.counts * pairs.has_sides, hessian.variances * pairs.has_sides
    n_votes = counts.sum()
    if not (n_votes or bias):
        return step, 0.0, False
    cross_terms = pairs.sum_by_item(variances, -1)
    leftness = hessian.solve(cross_terms, iterations)  # the scores that best imitate a bias

    n_against_order = counts @ (leftness[pairs.first] < leftness[pairs.second] + 1e-9)
    n_ties = pairs.ties @ pairs.has_sides
    n_left_wins, n_decided = pairs.wins @ pairs.has_sides - n_ties / 2, n_votes - n_ties
    sides_vary = bool(
        n_against_order > MIN_EXCEPTIONS * n_votes
        and min(n_left_wins, n_decided - n_left_wins) > MIN_EXCEPTIONS * n_decided
    )

    precision = variances.sum() + BIAS_RIDGE - cross_terms @ leftness
    gradient = residuals @ pairs.has_sides - BIAS_RIDGE * bias - cross_terms @ step
    new_bias = bias + float(np.clip(gradient / precision, -MAX_NEWTON_STEP, MAX_NEWTON_STEP))
    if not sides_vary or new_bias**2 * precision < BIAS_STANDARD_ERRORS**2:
        new_bias = 0.0
    return step - (new_bias - bias) * leftness, new_bias, sides_vary
