"""How a user's liking for one item goes with their liking for another, at low rank."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array

from streamspec.sketches.ballots import Ballots
from streamspec.sketches.counts import with_values
from streamspec.sketches.low_rank import PROBES, Applied, LowRank
from streamspec.sketches.reindexing import Reindexing
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Sparse, float32

NOISE_MARGIN = 1.1
FEW_ENTRIES = 40
_BY_ITEM = ("first", "diagonal", "squares", "exposure")


class Batch(NamedTuple):
    """Ballots as the moments see them. One of weight 1 and n entries has a mass of n."""

    ballots: Ballots
    contrasts: Sparse  # (entries, items)
    sums: Sparse  # (ballots, items)
    lengths: Floats
    mass: Floats
    pair_weights: Floats  # the mass, shared among the pairs of different entries

    @classmethod
    def of(cls, ballots: Ballots, size: int) -> "Batch":
        ballots, freshness = ballots.rescaled()
        lengths, contrasts = ballots.sums(ballots.weights), ballots.contrasts(size)
        pairs = lengths**2 - ballots.sums(ballots.weights**2)
        mass = freshness * lengths * ballots.influence() * (pairs > 0.1)
        # A product adds up an item's entries without the sort that SciPy would do.
        sums = _runs(contrasts, ballots.indptr) @ eye_array(size, dtype=np.float32, format="csr")
        return cls(ballots, contrasts, sums, lengths, mass, mass / np.maximum(pairs, 0.1))

    def views(self, dual: Floats) -> tuple[Floats, Floats]:
        """The mean of each third of each ballot, (3, ballots, r), and the mass that they carry."""
        ballots = self.ballots
        cuts = ballots.indptr[:-1, None] + ballots.lengths[:, None] * np.arange(3) // 3
        thirds = replace(
            ballots, indptr=np.append(cuts, ballots.indptr[-1]), keys=np.zeros(cuts.size)
        )
        sizes = thirds.sums(ballots.weights).reshape(-1, 3).T
        sums = (_runs(self.contrasts, thirds.indptr) @ dual).reshape(len(ballots), 3, -1)
        means = sums.transpose(1, 0, 2) / np.maximum(sizes, 1e-30)[:, :, None]
        return means, self.mass * (sizes > 0).all(axis=0)


@stored("taste_moment")
@dataclass(frozen=True)
class TasteMoment(LowRank):
    """Σ w (s sᵀ - Σ x xᵀ) over ballots, where s is the sum of a ballot's contrasts x."""

    first: Floats = field(default_factory=lambda: np.zeros(0))  # Σ mass · the mean contrast
    diagonal: Floats = field(default_factory=lambda: np.zeros(0))  # exact
    squares: Floats = field(default_factory=lambda: np.zeros(0))  # Σ w s²
    exposure: Floats = field(default_factory=lambda: np.zeros(0))  # the mass that names each item
    mass: float = 0.0
    variance: float = 0.0  # Σ (w ‖s‖²)², which sets the size of the sampling noise

    def supported_rank(self) -> int:
        """In how many directions users differ by more than chance would have them."""
        if not (self.squares.any() and self.variance):
            return 0
        sizes, mean = self.squares / self.spread**2, self.first / self.spread / self.mass**0.5
        width = sizes.sum() ** 2 / (sizes @ sizes)  # the items, as if equally used
        values = self.centred(len(self.values))[0]
        explained = mean @ mean + np.cumsum(values)
        # A user's own quirks lift every eigenvalue, when several entries name the same item.
        unexplained = np.sum(self.diagonal / self.spread**2) - explained
        others = np.maximum(width - 2 - np.arange(len(values)), 1)
        n = self.n_ballots
        noise = np.maximum(sizes.sum() - explained, sizes.sum() / 10)
        edge = 2 * noise / np.sqrt(n * width) + sizes.sum() / n  # Marchenko-Pastur
        clear = values > np.maximum(unexplained, 0) / others + NOISE_MARGIN * edge
        return int(np.append(clear, False).argmin())

    @property
    def n_ballots(self) -> float:
        """How many ballots of equal weight would be as noisy."""
        return (
            float(np.sum(self.squares / self.spread**2) * self.squares.sum()) ** 2 / self.variance
        )

    def centred(self, rank: int) -> tuple[Floats, Floats]:
        """The covariance's eigenvalues, descending, and vectors, in the top `rank` coordinates."""
        mean = self.first / self.spread / self.mass**0.5 @ self.basis[:, :rank]
        values, vectors = np.linalg.eigh(np.diag(self.values[:rank]) - np.outer(mean, mean))
        return values[::-1], vectors[:, ::-1]

    def per_entry(self, vectors: Floats) -> Floats:
        """Columns of mean contrasts, as what an entry that names the item says; 0 if few do."""
        rates: Floats = vectors * (self.mass / (self.exposure + FEW_ENTRIES))[:, None]
        return rates

    def loadings(self, rank: int) -> Floats:
        """(items, rank): how much each item's rate changes with a standard normal taste."""
        values, vectors = self.centred(len(self.values))
        roots = vectors[:, :rank] * np.sqrt(np.maximum(values[:rank], 0) / self.mass)
        return self.per_entry(self.basis @ roots * self.spread[:, None])

    def decay(self, factor: float) -> "TasteMoment":
        faded = {name: getattr(self, name) * factor for name in (*_BY_ITEM, "mass")}
        spread, variance = self.spread * np.sqrt(factor), self.variance * factor**2
        return replace(self, spread=spread, variance=variance, **faded)

    def reindex(self, move: Reindexing) -> "TasteMoment":
        moved = {name: move.rows(getattr(self, name)) for name in ("basis", "spread", *_BY_ITEM)}
        spread = _spread(moved["squares"], moved["diagonal"])
        moved["spread"] = np.where(moved["spread"], moved["spread"], spread)  # for the new items
        return replace(self, **moved)

    def update(self, batch: Batch, rank: int, rng: np.random.Generator) -> "TasteMoment":
        ballots, contrasts, sums, lengths, mass, pair_weights = batch
        size, weights = len(self.first), float32(pair_weights)[:, None]
        selves = contrasts.T @ (contrasts * ballots.each(weights[:, 0])[:, None]).tocsr()
        squared = with_values(sums, sums.data.astype(np.float64) ** 2)
        shares, squares = mass / np.maximum(lengths, 1e-30), pair_weights @ squared
        named = np.repeat(ballots.each(shares) * ballots.weights, ballots.items.shape[1])
        exposure = np.bincount(ballots.items.ravel(), named, size) * 1.0
        by_item = (shares @ sums, squares - selves.diagonal(), squares, exposure)
        new = self._with_sums(TasteMoment(self.basis, self.spread, self.values, *by_item))
        scale = float32(np.minimum(1 / new.spread, 1e18))[:, None]

        def added(vectors: Floats) -> Floats:
            scaled = vectors * scale
            image: Floats = scale * (sums.T @ (weights * (sums @ scaled)) - selves @ scaled)
            return image

        shape = (len(ballots), rank + PROBES - len(self.values))
        probes = sums.T @ (rng.standard_normal(shape, np.float32) * np.sqrt(weights)) * scale
        steps = 3 if mass.sum() > self.mass else 1
        basis, values = self._plus(Applied(added), new.spread, probes, rank, steps)
        norms = pair_weights * (squared @ new.spread**-2) * new.squares.sum()
        total, variance = self.mass + mass.sum(), self.variance + norms @ norms
        return replace(new, basis=basis, values=values, mass=total, variance=variance)

    def merge(self, other: "TasteMoment", rank: int) -> "TasteMoment":
        new = self._with_sums(other)
        basis, values = self._joined(other, new.spread, rank)
        mass, variance = self.mass + other.mass, self.variance + other.variance
        return replace(new, basis=basis, values=values, mass=mass, variance=variance)

    def _with_sums(self, other: "TasteMoment") -> "TasteMoment":
        sums = {name: getattr(self, name) + getattr(other, name) for name in _BY_ITEM}
        return replace(self, spread=_spread(sums["squares"], sums["diagonal"]), **sums)


def _spread(squares: Floats, diagonal: Floats) -> Floats:
    """Each item's variance has a usual entry's added, so that rare ones fill no dimension."""
    usual = squares @ (squares / (squares.sum() + 1e-300))
    least = 1e-3 * np.abs(diagonal).max(initial=0) + 1e-200  # for when every ballot cancels itself
    spread: Floats = np.sqrt(squares + max(usual, least))
    return spread


def _runs(rows: Sparse, indptr: Integers) -> Sparse:
    """Each run of rows as one row, which may name a column more than once."""
    return csr_array(
        (rows.data, rows.indices, rows.indptr[indptr]), (len(indptr) - 1, rows.shape[1])
    )
