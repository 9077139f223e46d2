"""The two halves of NMF: embed rows and sum them up, then fit the components to the sums.

The objective is the weighted mean over rows of ½‖x - Vu‖² + p(u), plus p(V), where p is
l1·‖·‖₁ + ½·l2·‖·‖², and gaps are left out of the first term.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from streamspec.solvers.device import Device, eye
from streamspec.solvers.hals import hals
from streamspec.solvers.sparse import operand
from streamspec.storage.codec import stored
from streamspec.types import Array, Floats, Sparse

FEW_ROWS = 10.0
LEAST_NOISE = 1e-3
"""A share of a feature's mean square, so that even one the components copy leaves some doubt."""
PSEUDO_ROWS = 3.0
"""For each component, if they explain nothing."""


class Objective(NamedTuple):
    l1: float
    l2: float
    missing: str | None

    def penalties(self, rows: Array) -> Array:
        return array_namespace(rows).sum(rows * (self.l1 + self.l2 / 2 * rows), axis=1)

    def observed(self, everything: Array, marked: Array) -> Array:
        """A sum over what is not a gap, from those over all and over the marked entries."""
        if self.missing == "nan":
            return everything - marked
        return marked if self.missing else everything


class Batch(NamedTuple):
    """Weighted rows. The marked entries are the gaps for "nan", and all the others for "absent"."""

    values: Array  # (n, V) as an operand, with 0 in the gaps
    values_by_feature: Array
    marks: Array
    marks_by_feature: Array
    weights: Array  # (n,)
    row_squares: Array  # (n,)
    feature_squares: Array  # (V,), weighted
    has_gaps: Array  # (n,)

    @classmethod
    def of(cls, rows: Sparse, weights: Floats, missing: str | None, on: Device) -> "Batch":
        values, marks = rows.astype(np.float64), rows.astype(np.float64)
        marks.data = np.isnan(values.data) * 1.0 + (missing == "absent")
        values.data = np.nan_to_num(values.data)
        marks.eliminate_zeros()
        squares = values * values
        has_gaps = np.diff(marks.indptr) != rows.shape[1] * (missing == "absent")
        operands = (operand(part, on) for part in (values, values.T, marks, marks.T))
        vectors = (weights, squares.sum(axis=1), weights @ squares, has_gaps)
        return cls(*operands, *map(on.put, vectors))


@stored("nmf_sums")
@dataclass(frozen=True)
class Sums:
    """Over weighted rows x, whose embeddings u have a 1 appended."""

    gram: Array  # (k + 1, k + 1): Σ u uᵀ
    cross: Array  # (V, k + 1): Σ x uᵀ
    squares: Array  # (V,): Σ x²
    marked: Array  # (V, k + 1, k + 1): the Gram where each is marked; (V, 0, 0) without gaps

    @property
    def weight(self) -> Array:
        return self.gram[-1, -1] + 1e-300

    def moments(self) -> tuple[Array, Array]:
        """The embeddings' mean and covariance."""
        mean = self.gram[-1, :-1] / self.weight
        return mean, self.gram[:-1, :-1] / self.weight - mean[:, None] * mean

    def residuals(self, components: Array, objective: Objective) -> tuple[Array, Array]:
        """Each feature's sum of squared errors, and the weight of the rows that have it."""
        xp, grams = array_namespace(components), objective.observed(self.gram, self.marked)
        fitted = (components[:, None, :] @ grams[..., :-1, :-1])[:, 0, :]
        errors = self.squares + xp.vecdot(components, fitted - 2 * self.cross[:, :-1])
        return xp.maximum(errors, 0.0), grams[..., -1, -1] + xp.zeros_like(errors)


class Belief(NamedTuple):
    """The prior for a row with gaps, which would otherwise be overfitted."""

    mean: Array  # (k,)
    covariance: Array  # (k, k)
    noise: Array  # (V,): the variance that the components leave of each feature

    @classmethod
    def of(cls, sums: Sums, components: Array, objective: Objective) -> "Belief":
        xp, (mean, covariance) = array_namespace(components), sums.moments()
        errors, seen = sums.residuals(components, objective)
        errors = errors + LEAST_NOISE * sums.squares
        pooled = xp.sum(errors) / (xp.sum(seen) + 1e-300) + 1e-100
        sizes = xp.abs(xp.linalg.diagonal(covariance)) + mean**2
        floor = 1e-6 * sizes + 1e-14 * xp.sum(sizes) + 1e-100
        # A feature of few rows is fitted too well, so it borrows from the others.
        few = xp.clip(FEW_ROWS - seen, 0.0, FEW_ROWS)
        noise = (errors + few * pooled) / (xp.maximum(seen, 0.0) + few) + 1e-20 * pooled
        return cls(mean, covariance + floor * eye(mean.shape[0], mean), noise)

    def rescaled(self, scales: Array) -> "Belief":
        """For embeddings that are multiplied by these factors."""
        return Belief(self.mean * scales, self.covariance * scales * scales[:, None], self.noise)


class Embedded(NamedTuple):
    embeddings: Array  # (n, k)
    losses: Array  # (n,): each row's part of the objective
    sums: Sums


def embed(
    batch: Batch, components: Array, start: Array, sweeps: int, objective: Objective, belief: Belief
) -> Embedded:
    """Rows with gaps get their likeliest embeddings, and the sums count the doubt in those."""
    xp, k = array_namespace(components), components.shape[1]
    gram, products = components.T @ components, batch.values @ components
    curvature, pull = gram + objective.l2 * eye(k, gram), products - objective.l1
    if objective.missing:
        gram, gaps = _row_grams(batch, components, objective), batch.has_gaps[:, None]
        scaled = components / xp.sqrt(belief.noise)[:, None]
        precision = xp.linalg.inv(belief.covariance)
        posterior = _row_grams(batch, scaled, objective) + precision
        evidence = batch.values @ (components / belief.noise[:, None]) + precision @ belief.mean
        doubt = xp.where(gaps[..., None], xp.linalg.inv(posterior), 0.0)
        curvature = xp.where(gaps[..., None], posterior, curvature)
        pull = xp.where(gaps, evidence, pull)
    found = hals(curvature, pull, start, [*range(k)] * sweeps)
    fitted = (found[:, None, :] @ gram)[:, 0, :] if objective.missing else found @ gram
    losses = (batch.row_squares + xp.vecdot(found, fitted - 2 * products)) / 2

    u = xp.concat([found, xp.ones_like(batch.weights[:, None])], axis=1)
    weighted = u * batch.weights[:, None]
    total, marked = weighted.T @ u, components[:, :0, None][..., :0]
    if objective.missing:
        each = _outer(u)
        each[:, :k, :k] += doubt
        each = each * batch.weights[:, None, None]
        total, marked = xp.sum(each, axis=0), _times(batch.marks_by_feature, each)
    sums = Sums(total, batch.values_by_feature @ weighted, batch.feature_squares, marked)
    return Embedded(found, losses + objective.penalties(found), sums)


def refit(components: Array, sums: Sums, free: list[int], objective: Objective) -> Array:
    """Take HALS steps on the components in these columns."""
    xp, weight = array_namespace(components), sums.weight
    grams, cross = objective.observed(sums.gram, sums.marked), sums.cross
    if objective.missing:
        more_grams, more_cross = _pseudo_rows(components, sums, objective)
        grams, cross = grams + more_grams, cross + more_cross
    curvature = grams[..., :-1, :-1] + weight * objective.l2 * eye(components.shape[1], grams)
    fitted = hals(curvature, cross[:, :-1] - weight * objective.l1, components, free)
    return xp.where(sums.gram[-1, :-1] > 0, fitted, components)


def _pseudo_rows(components: Array, sums: Sums, objective: Objective) -> tuple[Array, Array]:
    """Rows in which each feature follows the average one, or a rare one would be overfitted.

    There are more of them the less the components explain.
    """
    xp, (errors, seen) = array_namespace(components), sums.residuals(components, objective)
    means = sums.cross[:, -1] / xp.maximum(seen, 1e-9 * sums.weight)
    inverse = xp.where(means > 0, 1 / (means + 1e-100), 0.0)
    average = (seen * inverse) @ components / (xp.sum(seen * means * inverse) + 1e-300)
    errors, variances = errors * inverse**2, (sums.squares - seen * means**2) * inverse**2
    unexplained = xp.sum(xp.minimum(errors, variances)) / (xp.abs(xp.sum(variances)) + 1e-300)
    n = 0.1 + PSEUDO_ROWS * components.shape[1] * xp.clip(unexplained, 0.0, 1.0)
    grams = sums.gram * (n / xp.maximum(sums.weight, n))
    return grams, means[:, None] * (average @ grams[:-1, :])


def _row_grams(batch: Batch, components: Array, objective: Objective) -> Array:
    """(n, k, k): the components' Gram matrix over the features that each row has."""
    return objective.observed(components.T @ components, _times(batch.marks, _outer(components)))


def _outer(rows: Array) -> Array:
    return rows[:, :, None] * rows[:, None, :]


def _times(matrix: Array, squares: Array) -> Array:
    xp, (n, k, _) = array_namespace(squares), squares.shape
    return xp.reshape(matrix @ xp.reshape(squares, (n, k * k)), (-1, k, k))
