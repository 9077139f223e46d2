"""The second and third moments of the residual r of one line, against the inputs z.

If the rows follow the lines b + δ with weights π, the mean of r² at z is Σ π (δ·z)² plus the
noise, and that of r³ is Σ π (δ·z)³.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamspec.sketches.gram import Gram
from streamspec.solvers.ridge import Line
from streamspec.solvers.tensor_regression import of_rank
from streamspec.storage.codec import stored
from streamspec.types import Floats

WIDEST_EXACT = 34
"""Columns of a point. Wider ones have no room for their fourth moments."""
FAINT = 1e-5
"""A direction with less variance than this would drown in the rounding of a high moment."""
WILD = 100.0
"""Standard deviations. A row further out would outweigh all the others in a high moment."""


class Aim(NamedTuple):
    n_experts: int
    directions: int  # in which the third moment is kept
    keeps_squares: bool


@stored("residual_moments")
@dataclass(frozen=True)
class ResidualMoments:
    squares: Gram | None  # of degree 2, if there is room
    spread: Floats  # Σ f(r) zzᵀ for a bounded f, which shows the δs if the inputs are Gaussian
    axes: Floats  # rows that take a point to (1, the directions in which the lines differ, r)
    cubes: Gram  # of degree 3, on those axes
    age: float = 0.0  # the weight absorbed since the axes were chosen

    @classmethod
    def of(cls, points: Floats, weights: Floats, line: Line, aim: Aim) -> "ResidualMoments":
        is_exact = len(points) <= WIDEST_EXACT and aim.keeps_squares
        squares = _squares(points, weights, line) if is_exact else None
        spread = _spread(points, weights, line)
        axes = _axes(squares, spread, line, aim)
        return cls(squares, spread, axes, _cubes(axes @ points, weights))

    def update(self, points: Floats, weights: Floats, line: Line) -> "ResidualMoments":
        return ResidualMoments(
            self.squares and self.squares.merge(_squares(points, weights, line)),
            self.spread + _spread(points, weights, line),
            self.axes,
            self.cubes.merge(_cubes(self.axes @ points, weights)),
            self.age + float(weights.sum()),
        )

    def decay(self, factor: float) -> "ResidualMoments":
        squares, cubes = self.squares and self.squares.decay(factor), self.cubes.decay(factor)
        return ResidualMoments(squares, self.spread * factor, self.axes, cubes, self.age * factor)

    def reframed(self, forth: Floats, back: Floats) -> "ResidualMoments":
        """`forth` takes old points to new ones, and `back` new ones to old."""
        has_room = self.squares and len(forth) <= WIDEST_EXACT
        squares = self.squares.transformed(forth) if self.squares and has_room else None
        spread = forth[:-1, :-1] @ self.spread @ forth[:-1, :-1].T
        return replace(self, squares=squares, spread=spread, axes=self.axes @ back)

    def merge(
        self, other: "ResidualMoments", gram: Gram, line: Line, aim: Aim
    ) -> "ResidualMoments":
        """`gram` and `line` are those of the rows of both."""
        squares = self.squares and other.squares and self.squares.merge(other.squares)
        both = replace(self, squares=squares, spread=self.spread + other.spread)
        both = both.aimed(gram, line, aim)
        return replace(both, cubes=both.cubes.merge(other._cubes_on(both.axes, gram)))

    def aimed(self, gram: Gram, line: Line, aim: Aim) -> "ResidualMoments":
        """On the best axes that are known now."""
        axes = _axes(self.squares, self.spread, line, aim)
        return replace(self, axes=axes, cubes=self._cubes_on(axes, gram), age=0.0)

    def squares_on_axes(self) -> Gram:
        return self.squares.transformed(self.axes) if self.squares else self.cubes.lowered()

    def _cubes_on(self, axes: Floats, gram: Gram) -> Gram:
        """The past stands in with what its old axes predict of the new. A regression on such
        predictions keeps its leading terms, and a wholly new direction just has no past."""
        old, by_residual = self.axes[:-1], axes[:, -1:] / self.axes[-1, -1]
        cross = (axes - by_residual * self.axes[-1]) @ gram.means @ old.T
        by_inputs = cross @ np.linalg.pinv(old @ gram.means @ old.T, 1e-9, hermitian=True)
        return self.cubes.transformed(np.hstack([by_inputs, by_residual]))


def _whitened(line: Line) -> Floats:
    """Rows that take a point to (1, whitened x, r)."""
    whitening = np.pad(line.whitening[line.variances > FAINT], ((0, 0), (0, 1)))
    return np.vstack([np.eye(1, whitening.shape[1]), whitening, line.residual])


def _axes(squares: Gram | None, spread: Floats, line: Line, aim: Aim) -> Floats:
    axes, n = _whitened(line), aim.directions
    if len(axes) - 2 <= n:
        return axes
    if squares and squares.weight:
        matrix = of_rank(squares.transformed(axes).regression(), aim.n_experts).value[1:, 1:]
    else:
        matrix = axes[1:-1, :-1] @ spread @ axes[1:-1, :-1].T
    return np.vstack([axes[0], np.linalg.eigh(matrix)[1][:, -n:].T @ axes[1:-1], axes[-1]])


def _squares(points: Floats, weights: Floats, line: Line) -> Gram:
    return Gram.of(points, _tempered(_whitened(line) @ points, weights), 2)


def _cubes(coordinates: Floats, weights: Floats) -> Gram:
    return Gram.of(coordinates, _tempered(coordinates, weights), 3)


def _spread(points: Floats, weights: Floats, line: Line) -> Floats:
    squared = (line.residual @ points) ** 2
    scaled = points[:-1] * np.sqrt(weights * squared / (3 + squared))
    spread: Floats = scaled @ scaled.T
    return spread


def _tempered(coordinates: Floats, weights: Floats) -> Floats:
    """The noise of a power of r grows with z. Weights that depend on z alone bias nothing."""
    reach = np.mean(np.minimum(coordinates[:-1] ** 2, 1e30), axis=0)
    is_tame = (reach < WILD**2) & (np.abs(coordinates[-1]) < WILD)
    tempered: Floats = weights * is_tame / (0.5 + 0.5 * reach) ** 3
    return tempered
