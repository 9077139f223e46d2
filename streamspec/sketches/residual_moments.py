"""The second and third moments of the residual r of the least-squares line, against the inputs z.

If the rows follow the lines b + δ with weights π, where b is the least-squares line, then

    E[r² | z] = Σ π (δ·z)² + noise,    E[r³ | z] = Σ π (δ·z)³.

Regressing these powers on z needs moments of the fourth and the sixth order. The latter are kept
only on a few axes, which span the directions in which the lines differ.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamspec.sketches.gram import Gram
from streamspec.solvers.ridge import RidgeLine
from streamspec.solvers.tensor_regression import low_rank_least_squares
from streamspec.storage.codec import stored
from streamspec.types import Floats

MAX_SQUARES_WIDTH = 34
"""The fourth moments of points with more entries would take too much memory."""
MIN_INPUT_VARIANCE = 1e-5
"""A direction with less variance would be lost in the rounding of a high moment."""
OUTLIER_DEVIATIONS = 100.0
"""A row that is further out would outweigh all the others in a high moment."""


class MomentConfig(NamedTuple):
    """Which moments to keep."""

    n_experts: int
    n_directions: int  # of the inputs, in which the third moment is kept
    keeps_squares: bool  # whether the second moment is kept in every direction


@stored("residual_moments", hessian="spread")
@dataclass(frozen=True)
class ResidualMoments:
    """Sums over points v = (z, y), where z has D entries.

    `hessian` is Σ f(r) zzᵀ for a bounded f. For Gaussian inputs its leading eigenvectors span the
    δs, as in Li, "On Principal Hessian Directions for Data Visualization and Dimension Reduction".
    It chooses the axes when the points are too wide for `squares`.
    """

    squares: Gram | None  # of degree 2, of whole points
    hessian: Floats  # (D, D)
    axes: Floats  # (n_directions + 2, D + 1); takes v to (1, the chosen directions, r)
    cubes: Gram  # of degree 3, on those axes
    age: float = 0.0  # the weight that was added since the axes were chosen

    @classmethod
    def from_points(
        cls, points: Floats, weights: Floats, line: RidgeLine, config: MomentConfig
    ) -> "ResidualMoments":
        """Sketch (D + 1, n) points, on the axes that suit them."""
        keeps_squares = len(points) <= MAX_SQUARES_WIDTH and config.keeps_squares
        squares = _sum_squares(points, weights, line) if keeps_squares else None
        hessian = _sum_hessian(points, weights, line)
        axes = _choose_axes(squares, hessian, line, config)
        return cls(squares, hessian, axes, _sum_cubes(axes @ points, weights))

    def update(self, points: Floats, weights: Floats, line: RidgeLine) -> "ResidualMoments":
        """Add points, on the present axes."""
        return ResidualMoments(
            self.squares.merge(_sum_squares(points, weights, line)) if self.squares else None,
            self.hessian + _sum_hessian(points, weights, line),
            self.axes,
            self.cubes.merge(_sum_cubes(self.axes @ points, weights)),
            self.age + float(weights.sum()),
        )

    def decay(self, factor: float) -> "ResidualMoments":
        """Multiply every point's weight by a factor."""
        return ResidualMoments(
            self.squares.decay(factor) if self.squares else None,
            self.hessian * factor,
            self.axes,
            self.cubes.decay(factor),
            self.age * factor,
        )

    def merge(
        self, other: "ResidualMoments", gram: Gram, line: RidgeLine, config: MomentConfig
    ) -> "ResidualMoments":
        """Add another sketch's points. `gram` and `line` are those of the points of both."""
        squares = self.squares.merge(other.squares) if self.squares and other.squares else None
        both = replace(self, squares=squares, hessian=self.hessian + other.hessian)
        both = both.update_axes(gram, line, config)
        return replace(both, cubes=both.cubes.merge(other._project_cubes(both.axes, gram)))

    def transform(self, to_new: Floats, to_old: Floats) -> "ResidualMoments":
        """Change coordinates, given the matrices that take old points to new ones and back."""
        squares = None
        if self.squares and len(to_new) <= MAX_SQUARES_WIDTH:
            squares = self.squares.transform(to_new)
        hessian = to_new[:-1, :-1] @ self.hessian @ to_new[:-1, :-1].T
        return replace(self, squares=squares, hessian=hessian, axes=self.axes @ to_old)

    def update_axes(self, gram: Gram, line: RidgeLine, config: MomentConfig) -> "ResidualMoments":
        """Choose the axes again, and move the third moment to them."""
        axes = _choose_axes(self.squares, self.hessian, line, config)
        return replace(self, axes=axes, cubes=self._project_cubes(axes, gram), age=0.0)

    def squares_on_axes(self) -> Gram:
        """Return the Gram matrix of degree 2, on the same axes as `cubes`."""
        return self.squares.transform(self.axes) if self.squares else self.cubes.lower_degree()

    def _project_cubes(self, axes: Floats, gram: Gram) -> Gram:
        """Move `cubes` to other axes, by predicting each new coordinate from the old ones.

        A regression on such predictions keeps its leading terms. A direction that is uncorrelated
        with the old ones starts with no past.
        """
        old_inputs = self.axes[:-1]
        from_residual = axes[:, -1:] / self.axes[-1, -1]
        cross = (axes - from_residual * self.axes[-1]) @ gram.means @ old_inputs.T
        inverse = np.linalg.pinv(old_inputs @ gram.means @ old_inputs.T, 1e-9, hermitian=True)
        return self.cubes.transform(np.hstack([cross @ inverse, from_residual]))


def _whitened_axes(line: RidgeLine) -> Floats:
    """Return the matrix that takes a point to (1, whitened x, r)."""
    whitening = line.whitening[line.input_variances > MIN_INPUT_VARIANCE]
    whitening = np.pad(whitening, ((0, 0), (0, 1)))
    return np.vstack([np.eye(1, whitening.shape[1]), whitening, line.residual_row])


def _choose_axes(
    squares: Gram | None, hessian: Floats, line: RidgeLine, config: MomentConfig
) -> Floats:
    """Keep the whitened directions that are the leading eigenvectors of Σ π δδᵀ."""
    axes = _whitened_axes(line)
    if len(axes) - 2 <= config.n_directions:
        return axes
    if squares and squares.weight:
        problem = squares.transform(axes).regression()
        second_moment = low_rank_least_squares(problem, config.n_experts).value[1:, 1:]
    else:
        second_moment = axes[1:-1, :-1] @ hessian @ axes[1:-1, :-1].T
    leading = np.linalg.eigh(second_moment)[1][:, -config.n_directions :]
    return np.vstack([axes[0], leading.T @ axes[1:-1], axes[-1]])


def _sum_squares(points: Floats, weights: Floats, line: RidgeLine) -> Gram:
    return Gram.from_points(points, _downweight(_whitened_axes(line) @ points, weights), 2)


def _sum_cubes(coordinates: Floats, weights: Floats) -> Gram:
    return Gram.from_points(coordinates, _downweight(coordinates, weights), 3)


def _sum_hessian(points: Floats, weights: Floats, line: RidgeLine) -> Floats:
    squared = (line.residual_row @ points) ** 2
    scaled = points[:-1] * np.sqrt(weights * squared / (3 + squared))
    hessian: Floats = scaled @ scaled.T
    return hessian


def _downweight(coordinates: Floats, weights: Floats) -> Floats:
    """Drop outliers, and lower the weights of points with large inputs.

    The variance of a power of r grows with z. Weights that depend on z alone add no bias.
    """
    mean_squares = np.mean(np.minimum(coordinates[:-1] ** 2, 1e30), axis=0)
    is_inlier = mean_squares < OUTLIER_DEVIATIONS**2
    is_inlier &= np.abs(coordinates[-1]) < OUTLIER_DEVIATIONS
    lowered: Floats = weights * is_inlier / (0.5 + 0.5 * mean_squares) ** 3
    return lowered
