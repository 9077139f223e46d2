"""The two steps of non-negative matrix factorisation: embed the rows, and refit the components.

The objective is the weighted mean over rows of ½‖x - Vu‖² + p(u), plus p(V), where p is
l1·‖·‖₁ + ½·l2·‖·‖², and gaps are left out of the first term. V is (features, k). The components
are fitted to running sums, as in Mairal et al., "Online Learning for Matrix Factorization and
Sparse Coding".
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from array_api_compat import array_namespace, device

from streamspec.solvers.device import CPU, Device, eye
from streamspec.solvers.sparse import put_sparse
from streamspec.storage.codec import stored
from streamspec.types import Array, Floats, Sparse

MIN_ROWS_FOR_NOISE = 10.0
"""A feature of fewer rows is fitted too well, so its noise is shrunk towards the pooled noise."""
MIN_NOISE_SHARE = 1e-3
"""The least noise of a feature, as a share of its mean square."""
PSEUDO_ROWS_PER_COMPONENT = 3.0
"""The weight of the prior on the components, if they explain nothing."""


class NmfObjective(NamedTuple):
    """The penalties, and what counts as a gap.

    Rows with gaps have marked entries: the gaps for "nan", and all the others for "absent".
    """

    l1: float
    l2: float
    missing: str | None

    def without_penalties(self) -> Self:
        """Return the objective of plain least squares."""
        return self._replace(l1=0.0, l2=0.0)

    def penalties(self, rows: Array) -> Array:
        """Return p of each row."""
        xp = array_namespace(rows)
        if not (self.l1 or self.l2):
            return xp.zeros(rows.shape[0], dtype=rows.dtype, device=device(rows))
        return xp.sum(rows * (self.l1 + self.l2 / 2 * rows), axis=1)

    def observed(self, everything: Array, marked: Array) -> Array:
        """Return a sum over what is not a gap, from those over all and over the marked entries."""
        if self.missing == "nan":
            return everything - marked
        return marked if self.missing else everything


class NmfRows(NamedTuple):
    """Weighted rows on a device."""

    values: Array  # (n, features), with 0 in the gaps
    values_by_feature: Array  # the transpose
    marks: Array  # (n, features): 1 for each marked entry
    marks_by_feature: Array
    weights: Array  # (n,)
    row_squares: Array  # (n,)
    feature_squares: Array  # (features,), weighted
    has_gaps: Array  # (n,)

    @classmethod
    def of(cls, rows: Sparse, weights: Floats, missing: str | None, on: Device) -> Self:
        """Convert a CSR matrix, and move it to a device."""
        values, marks = rows.astype(np.float64), rows.astype(np.float64)
        marks.data = np.isnan(values.data) * 1.0 + (missing == "absent")
        values.data = np.nan_to_num(values.data)
        marks.eliminate_zeros()
        squares = values * values
        has_gaps = np.diff(marks.indptr) != (rows.shape[1] if missing == "absent" else 0)
        matrices = (_put_factor(part, on) for part in (values, values.T, marks, marks.T))
        vectors = (weights, squares.sum(axis=1), weights @ squares, has_gaps)
        return cls(*matrices, *map(on.put, vectors))


@stored("nmf_sums")
@dataclass(frozen=True)
class NmfSums:
    """Sufficient statistics of weighted rows x, whose embeddings u have a 1 appended."""

    gram: Array  # (k + 1, k + 1): Σ u uᵀ
    cross: Array  # (features, k + 1): Σ x uᵀ
    squares: Array  # (features,): Σ x²
    marked: Array  # (features, k + 1, k + 1): the Gram where each is marked; empty without gaps

    @property
    def weight(self) -> Array:
        """The sum of the rows' weights."""
        return self.gram[-1, -1] + 1e-300

    @property
    def usage(self) -> Array:
        """The sum of the embeddings, (k,)."""
        return self.gram[-1, :-1]

    @property
    def arrays(self) -> tuple[Array, Array, Array, Array]:
        """The fields, in order."""
        return self.gram, self.cross, self.squares, self.marked

    def moments(self) -> tuple[Array, Array]:
        """Return the embeddings' mean and covariance."""
        mean = self.usage / self.weight
        return mean, self.gram[:-1, :-1] / self.weight - mean[:, None] * mean

    def residuals(self, components: Array, objective: NmfObjective) -> tuple[Array, Array]:
        """Return each feature's sum of squared errors, and the weight of the rows that have it."""
        xp, grams = array_namespace(components), objective.observed(self.gram, self.marked)
        fitted = _multiply_rows(components, grams[..., :-1, :-1])
        errors = self.squares + xp.vecdot(components, fitted - 2 * self.cross[:, :-1])
        return xp.maximum(errors, 0.0), grams[..., -1, -1] + xp.zeros_like(errors)


class EmbeddingPrior(NamedTuple):
    """The Gaussian model under which a row with gaps is embedded, so as not to be overfitted."""

    mean: Array  # (k,)
    covariance: Array  # (k, k)
    noise: Array  # (features,): the variance that the components leave unexplained

    @classmethod
    def estimate(cls, sums: NmfSums, components: Array, objective: NmfObjective) -> Self:
        """Fit it to the rows that were embedded so far."""
        xp = array_namespace(components)
        mean, covariance = sums.moments()
        errors, n_rows = sums.residuals(components, objective)
        errors = errors + MIN_NOISE_SHARE * sums.squares
        pooled = xp.sum(errors) / (xp.sum(n_rows) + 1e-300) + 1e-100
        sizes = xp.abs(xp.linalg.diagonal(covariance)) + mean**2
        ridge = 1e-6 * sizes + 1e-14 * xp.sum(sizes) + 1e-100
        n_prior = xp.clip(MIN_ROWS_FOR_NOISE - n_rows, 0.0, MIN_ROWS_FOR_NOISE)
        noise = (errors + n_prior * pooled) / (xp.maximum(n_rows, 0.0) + n_prior) + 1e-20 * pooled
        return cls(mean, covariance + ridge * eye(mean.shape[0], mean), noise)

    def rescale(self, scales: Array) -> Self:
        """Return the prior for embeddings that are multiplied by these factors."""
        covariance = self.covariance * scales * scales[:, None]
        return self._replace(mean=self.mean * scales, covariance=covariance)


class EmbeddedRows(NamedTuple):
    """The result of `embed`."""

    embeddings: Array  # (n, k)
    losses: Array  # (n,): each row's part of the objective
    sums: NmfSums


def hals(gram: Array, products: Array, start: Array, coordinates: Iterable[int]) -> Array:
    """Lower ½ xᵀGx - bᵀx over x ≥ 0, for each row b of `products` and x of `start`, both (n, k).

    `gram` is (k, k), or (n, k, k) if each row has its own. The coordinates are visited in turn, as
    in Cichocki and Phan, "Fast Local Algorithms for Large Scale Nonnegative Matrix and Tensor
    Factorizations".
    """
    xp = array_namespace(gram, products, start)
    # Transposed, so that each step reads and writes whole rows.
    x, b = (xp.stack(xp.unstack(part, axis=1)) for part in (start, products))
    diagonal = xp.reshape(xp.linalg.diagonal(gram), (-1, x.shape[0]))
    scales = 1 / (xp.abs(diagonal) + 1e-9 * xp.max(diagonal, axis=0) + 1e-200)  # some may be 0
    for j in coordinates:
        fitted = gram[j, :] @ x if gram.ndim == 2 else xp.vecdot(gram[:, j, :], x.T)
        x[j, :] = xp.maximum(x[j, :] + (b[j, :] - fitted) * scales[:, j], 0.0)
    return x.T


def embed(
    rows: NmfRows,
    components: Array,
    start: Array,
    sweeps: int,
    objective: NmfObjective,
    prior: EmbeddingPrior,
) -> EmbeddedRows:
    """Improve the embeddings `start` by sweeps of HALS, and sum them up for `refit`.

    A row with gaps gets its posterior mode, and its posterior covariance enters the sums, as in EM.
    """
    xp, k = array_namespace(components), components.shape[1]
    gram, products = components.T @ components, rows.values @ components
    quadratic, linear = gram + objective.l2 * eye(k, gram), products - objective.l1
    if objective.missing:
        gram, has_gaps = _row_grams(rows, components, objective), rows.has_gaps[:, None]
        scaled = components / xp.sqrt(prior.noise)[:, None]
        prior_precision = xp.linalg.inv(prior.covariance)
        precision = _row_grams(rows, scaled, objective) + prior_precision
        evidence = rows.values @ (components / prior.noise[:, None]) + prior_precision @ prior.mean
        covariance = xp.where(has_gaps[..., None], xp.linalg.inv(precision), 0.0)
        quadratic = xp.where(has_gaps[..., None], precision, quadratic)
        linear = xp.where(has_gaps, evidence, linear)
    found = hals(quadratic, linear, start, [*range(k)] * sweeps)
    losses = (rows.row_squares + xp.vecdot(found, _multiply_rows(found, gram) - 2 * products)) / 2

    u = xp.concat([found, xp.ones_like(rows.weights[:, None])], axis=1)
    weighted = u * rows.weights[:, None]
    if objective.missing:
        by_row = _outer(u)
        by_row[:, :k, :k] += covariance
        by_row = by_row * rows.weights[:, None, None]
        total, marked = xp.sum(by_row, axis=0), _combine(rows.marks_by_feature, by_row)
    else:
        total, marked = weighted.T @ u, components[:, :0, None][..., :0]
    sums = NmfSums(total, rows.values_by_feature @ weighted, rows.feature_squares, marked)
    return EmbeddedRows(found, losses + objective.penalties(found), sums)


def refit(components: Array, sums: NmfSums, columns: list[int], objective: NmfObjective) -> Array:
    """Take a HALS step on each of these columns of the components in turn."""
    xp, weight = array_namespace(components), sums.weight
    grams, cross = objective.observed(sums.gram, sums.marked), sums.cross
    if objective.missing:
        prior_grams, prior_cross = _pseudo_rows(components, sums, objective)
        grams, cross = grams + prior_grams, cross + prior_cross
    quadratic = grams[..., :-1, :-1] + weight * objective.l2 * eye(components.shape[1], grams)
    fitted = hals(quadratic, cross[:, :-1] - weight * objective.l1, components, columns)
    return xp.where(sums.usage > 0, fitted, components)


def _pseudo_rows(components: Array, sums: NmfSums, objective: NmfObjective) -> tuple[Array, Array]:
    """Return the Gram and cross sums of rows in which each feature follows the average one.

    They keep a rare feature from being overfitted. The less the components explain, the more
    of them there are.
    """
    xp = array_namespace(components)
    errors, n_rows = sums.residuals(components, objective)
    means = sums.cross[:, -1] / xp.maximum(n_rows, 1e-9 * sums.weight)
    inverse = xp.where(means > 0, 1 / (means + 1e-100), 0.0)
    average = (n_rows * inverse) @ components / (xp.sum(n_rows * means * inverse) + 1e-300)
    errors, variances = errors * inverse**2, (sums.squares - n_rows * means**2) * inverse**2
    unexplained = xp.sum(xp.minimum(errors, variances)) / (xp.abs(xp.sum(variances)) + 1e-300)
    n = 0.1 + PSEUDO_ROWS_PER_COMPONENT * components.shape[1] * xp.clip(unexplained, 0.0, 1.0)
    grams = sums.gram * (n / xp.maximum(sums.weight, n))
    return grams, means[:, None] * (average @ grams[:-1, :])


def _row_grams(rows: NmfRows, components: Array, objective: NmfObjective) -> Array:
    """Return the components' Gram matrix over the features that each row has, (n, k, k)."""
    return objective.observed(components.T @ components, _combine(rows.marks, _outer(components)))


def _multiply_rows(rows: Array, matrices: Array) -> Array:
    """Multiply (n, k) rows by one (k, k) matrix, or each by its own of (n, k, k)."""
    return rows @ matrices if matrices.ndim == 2 else (rows[:, None, :] @ matrices)[:, 0, :]


def _outer(rows: Array) -> Array:
    return rows[:, :, None] * rows[:, None, :]


def _combine(coefficients: Array, matrices: Array) -> Array:
    """Take (m, n) linear combinations of a stack of (n, k, k) matrices."""
    xp, (n, k, _) = array_namespace(matrices), matrices.shape
    return xp.reshape(coefficients @ xp.reshape(matrices, (n, k * k)), (-1, k, k))


def _put_factor(matrix: Sparse, on: Device) -> Array:
    """Move a sparse matrix to a device, in the form that is fastest for `matrix @ x`."""
    if 4 * matrix.nnz > np.prod(matrix.shape):
        return on.put(matrix.toarray())
    return matrix if on is CPU else put_sparse(matrix.tocsr(), on)
