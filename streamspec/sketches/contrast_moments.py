"""Moments of the users' contrasts: how a liking for one item goes with a liking for another.

An entry's contrast is a vector over the items (see `UserHistories.contrasts`). Different entries
of one user are independent given the user's mix of groups, so the moments multiply only those.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, eye_array

from streamspec.sketches.counts import with_values
from streamspec.sketches.low_rank import PROBES, LowRank, OperatorTerm
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.user_histories import UserHistories
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Sparse, float32

NOISE_MARGIN = 1.1
"""An eigenvalue must exceed the edge of the sampling noise by this factor."""
RATE_PRIOR_COUNT = 40
"""An item's rate is shrunk towards zero as if by this many neutral entries."""
MAX_COOCCURRENCE_PAIRS = 250_000
"""Enough for all the ordered pairs of 500 items."""
_ITEM_SUMS = ("first", "diagonal", "squares", "item_weights")


class ContrastBatch(NamedTuple):
    """Histories, with the contrasts and weights that all the moments need."""

    histories: UserHistories  # the heaviest entry of each weighs 1
    contrasts: Sparse  # (n_entries, n_items)
    sums: Sparse  # (n_users, n_items): each user's sum of contrasts
    lengths: Floats  # (n_users,): each user's sum of entry weights
    user_weights: Floats  # (n_users,): the length, decayed and capped; 0 with no pair of entries
    pair_weights: Floats  # (n_users,): the user's weight, shared among the pairs of entries

    @classmethod
    def from_histories(cls, histories: UserHistories, n_items: int) -> Self:
        """Compute the contrasts and the weights."""
        histories, decays = histories.normalize_weights()
        contrasts = histories.contrasts(n_items)
        lengths = histories.sum_by_user(histories.weights)
        n_pairs = lengths**2 - histories.sum_by_user(histories.weights**2)
        user_weights = decays * lengths * histories.cap_factors() * (n_pairs > 0.1)
        pair_weights = user_weights / np.maximum(n_pairs, 0.1)
        # The product sums duplicate columns, without the sort that SciPy would otherwise do.
        identity = eye_array(n_items, dtype=np.float32, format="csr")
        sums = _join_rows(contrasts, histories.indptr) @ identity
        return cls(histories, contrasts, sums, lengths, user_weights, pair_weights)

    def split_into_views(self, dual: Floats) -> tuple[Floats, Floats]:
        """Return three independent estimates of each user's mean contrast, and the user's weight.

        The views, (3, n_users, rank), are the means of the thirds of each history, projected by
        `dual`, (n_items, rank). A user with fewer than three entries gets weight zero.
        """
        histories = self.histories
        starts = histories.indptr[:-1, None] + histories.lengths[:, None] * np.arange(3) // 3
        indptr = np.append(starts, histories.indptr[-1])
        thirds = replace(histories, indptr=indptr, keys=np.zeros(starts.size))
        lengths = thirds.sum_by_user(histories.weights).reshape(-1, 3).T
        sums = (_join_rows(self.contrasts, indptr) @ dual).reshape(len(histories), 3, -1)
        means = sums.transpose(1, 0, 2) / np.maximum(lengths, 1e-30)[:, :, None]
        return means, self.user_weights * (lengths > 0).all(axis=0)


def _join_rows(matrix: Sparse, bounds: Integers) -> Sparse:
    """View the rows between successive bounds as one row, which may repeat a column."""
    shape = (len(bounds) - 1, matrix.shape[1])
    return csr_array((matrix.data, matrix.indices, matrix.indptr[bounds]), shape)


@stored("taste_moment", item_weights="exposure", weight="mass", noise_sum="variance")
@dataclass(frozen=True)
class ContrastMoment(LowRank):
    """The second moment, Σ w (s sᵀ - Σ x xᵀ) over the users, at low rank.

    Here x is a contrast of the user, s is the sum of them, and w is the user's pair weight. The
    arrays below are (n_items,), and exact.
    """

    first: Floats = field(default_factory=lambda: np.zeros(0))  # Σ user weight · mean contrast
    diagonal: Floats = field(default_factory=lambda: np.zeros(0))  # of the second moment
    squares: Floats = field(default_factory=lambda: np.zeros(0))  # Σ w s²
    item_weights: Floats = field(default_factory=lambda: np.zeros(0))  # of the entries naming it
    weight: float = 0.0  # Σ user weight
    noise_sum: float = 0.0  # Σ (w ‖s‖²)², which sets the size of the sampling noise

    @property
    def n_effective_users(self) -> float:
        """The number of users of equal weight that would leave as much sampling noise."""
        total = float(np.sum(self.squares / self.spread**2) * self.squares.sum())
        return total**2 / self.noise_sum

    def estimate_rank(self) -> int:
        """Count the directions in which the users differ by more than chance."""
        if not (self.squares.any() and self.noise_sum):
            return 0
        variances, mean = self.squares / self.spread**2, self._scaled_mean()
        n_effective_items = variances.sum() ** 2 / (variances @ variances)
        eigenvalues = self.decompose_covariance(len(self.values))[0]
        explained = mean @ mean + np.cumsum(eigenvalues)

        # Where several entries name one item, a user's own liking for it lifts every eigenvalue.
        unexplained = np.sum(self.diagonal / self.spread**2) - explained
        n_remaining = np.maximum(n_effective_items - 2 - np.arange(len(eigenvalues)), 1)
        floor = np.maximum(unexplained, 0) / n_remaining

        # Sampling noise lifts them further, up to the edge of the Marchenko-Pastur law.
        n_users = self.n_effective_users
        noise = np.maximum(variances.sum() - explained, variances.sum() / 10)
        edge = 2 * noise / np.sqrt(n_users * n_effective_items) + variances.sum() / n_users

        is_signal = eigenvalues > floor + NOISE_MARGIN * edge
        return int(np.append(is_signal, False).argmin())

    def decompose_covariance(self, rank: int) -> tuple[Floats, Floats]:
        """Return the eigenvalues, descending, and the eigenvectors of the centred moment.

        The vectors are in the coordinates of the first `rank` columns of the basis.
        """
        mean = self._scaled_mean() @ self.basis[:, :rank]
        values, vectors = np.linalg.eigh(np.diag(self.values[:rank]) - np.outer(mean, mean))
        return values[::-1], vectors[:, ::-1]

    def to_rates(self, mean_contrasts: Floats) -> Floats:
        """Turn means over all entries, (n_items, n), into means over those that name the item."""
        factors = self.weight / (self.item_weights + RATE_PRIOR_COUNT)
        rates: Floats = mean_contrasts * factors[:, None]
        return rates

    def compute_loadings(self, rank: int) -> Floats:
        """Return the change of each item's rate with standard normal factors, (n_items, rank)."""
        values, vectors = self.decompose_covariance(len(self.values))
        roots = vectors[:, :rank] * np.sqrt(np.maximum(values[:rank], 0) / self.weight)
        return self.to_rates(self.basis @ roots * self.spread[:, None])

    def decay(self, factor: float) -> Self:
        """Multiply the users' weights by a factor."""
        sums = {name: getattr(self, name) * factor for name in (*_ITEM_SUMS, "weight")}
        spread, noise_sum = self.spread * np.sqrt(factor), self.noise_sum * factor**2
        return replace(self, spread=spread, noise_sum=noise_sum, **sums)

    def reindex(self, reindexing: Reindexing) -> Self:
        """Renumber the items. A new item gets the spread of one that has no entries."""
        sums = {name: reindexing.rows(getattr(self, name)) for name in _ITEM_SUMS}
        spread = reindexing.rows(self.spread)
        spread = np.where(spread, spread, _compute_spread(sums["squares"], sums["diagonal"]))
        return replace(self, basis=reindexing.rows(self.basis), spread=spread, **sums)

    def update(self, batch: ContrastBatch, rank: int, rng: np.random.Generator) -> Self:
        """Add a batch of users, and truncate the sum to a rank by subspace iteration."""
        histories, contrasts, sums, lengths, user_weights, pair_weights = batch
        weights = float32(pair_weights)[:, None]
        weighted_contrasts = (contrasts * histories.repeat_per_entry(weights)).tocsr()
        self_products = contrasts.T @ weighted_contrasts  # Σ w x xᵀ
        squared_sums = with_values(sums, sums.data.astype(np.float64) ** 2)
        squares = pair_weights @ squared_sums
        unit_weights = user_weights / np.maximum(lengths, 1e-30)  # of an entry of weight 1
        entry_weights = histories.repeat_per_entry(unit_weights) * histories.weights
        item_weights = np.bincount(
            histories.items.ravel(), np.repeat(entry_weights, histories.width), len(self.first)
        )
        new = self._add_item_sums(
            ContrastMoment(
                first=unit_weights @ sums,
                diagonal=squares - self_products.diagonal(),
                squares=squares,
                item_weights=item_weights.astype(np.float64),
            )
        )
        scale = float32(np.minimum(1 / new.spread, 1e18))[:, None]

        def multiply_by_batch(vectors: Floats) -> Floats:
            scaled = vectors * scale
            image: Floats = scale * (sums.T @ (weights * (sums @ scaled)) - self_products @ scaled)
            return image

        shape = (len(histories), rank + PROBES - len(self.values))
        probes = sums.T @ (rng.standard_normal(shape, np.float32) * np.sqrt(weights)) * scale
        steps = 3 if user_weights.sum() > self.weight else 1  # a large batch turns the basis more
        basis, values = self._add_term(
            OperatorTerm(multiply_by_batch), new.spread, probes, rank, steps
        )
        norms = pair_weights * (squared_sums @ new.spread**-2) * new.squares.sum()
        weight, noise_sum = self.weight + user_weights.sum(), self.noise_sum + norms @ norms
        return replace(new, basis=basis, values=values, weight=weight, noise_sum=noise_sum)

    def merge(self, other: Self, rank: int) -> Self:
        """Add another moment over the same items, and truncate the sum to a rank."""
        new = self._add_item_sums(other)
        basis, values = self._add_low_rank(other, new.spread, rank)
        weight, noise_sum = self.weight + other.weight, self.noise_sum + other.noise_sum
        return replace(new, basis=basis, values=values, weight=weight, noise_sum=noise_sum)

    def _scaled_mean(self) -> Floats:
        """Return the vector whose outer product centres the moment, divided by the spread."""
        mean: Floats = self.first / self.spread / self.weight**0.5
        return mean

    def _add_item_sums(self, other: "ContrastMoment") -> Self:
        sums = {name: getattr(self, name) + getattr(other, name) for name in _ITEM_SUMS}
        return replace(self, spread=_compute_spread(sums["squares"], sums["diagonal"]), **sums)


def _compute_spread(squares: Floats, diagonal: Floats) -> Floats:
    """Return each item's scale. A typical variance is added, so that a rare item takes no rank."""
    typical = squares @ (squares / (squares.sum() + 1e-300))
    floor = 1e-3 * np.abs(diagonal).max(initial=0) + 1e-200  # for histories that cancel out
    spread: Floats = np.sqrt(squares + max(typical, floor))
    return spread


@stored("pair_rows")
@dataclass(frozen=True)
class PairCooccurrence:
    """For each ordered pair of items, how the users who voted that way vote otherwise.

    Each vote adds the mean contrast of its user's other votes to the row of its own pair. The
    rows are projected on a basis that follows the second moment.
    """

    basis: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # (n_items, rank)
    pairs: Integers = field(default_factory=lambda: np.zeros((0, 2), np.int32))  # winner, loser
    counts: Floats = field(default_factory=lambda: np.zeros(0))  # (n_pairs,)
    sums: Floats = field(default_factory=lambda: np.zeros((0, 0), np.float32))  # (n_pairs, rank)

    @classmethod
    def from_batch(cls, batch: ContrastBatch, basis: Floats, dual: Floats) -> Self:
        """Sketch a batch of votes in a basis, in which the coordinates of x are dualᵀ x."""
        histories = batch.histories
        # Each vote is listed once in each direction, so that a tie goes half to either.
        shares = np.append(histories.values, 1 - histories.values)
        wins = np.flatnonzero(shares)
        votes = wins % histories.n_entries
        users = histories.repeat_per_entry(np.arange(len(histories)))[votes]
        weights = shares[wins] * histories.weights[votes] * batch.pair_weights[users]
        pairs, rows = _find_distinct(np.vstack([histories.items, histories.items[:, ::-1]])[wins])

        # A user's other votes are all of their votes, less the vote itself.
        by_user = csr_array((weights, (rows, users)), (len(pairs), len(histories)))
        by_vote = csr_array((weights, (rows, votes)), (len(pairs), histories.n_entries))
        sums = by_user @ (batch.sums @ dual) - (by_vote @ batch.contrasts) @ dual
        counts = by_user @ batch.lengths - by_vote @ histories.weights
        return cls(basis, pairs, counts, float32(sums))

    def decay(self, factor: float) -> Self:
        """Multiply the votes' weights by a factor."""
        return replace(self, counts=self.counts * factor, sums=self.sums * np.float32(factor))

    def reindex(self, reindexing: Reindexing) -> "PairCooccurrence":
        """Renumber the items, and drop each pair that names an item which is dropped."""
        pairs = reindexing.targets.astype(np.int32)[self.pairs]
        kept = (pairs >= 0).all(axis=1)
        basis = reindexing.rows(self.basis)
        return PairCooccurrence(basis, pairs[kept], self.counts[kept], self.sums[kept])

    def rotate(self, basis: Floats, dual: Floats) -> Self:
        """Move to a new basis, in which the coordinates of x are dualᵀ x."""
        return replace(self, basis=basis, sums=self.sums @ float32(self.basis.T @ dual))

    def merge(self, other: "PairCooccurrence") -> "PairCooccurrence":
        """Add a sketch that is in the same basis. Past the limit, the rarest pairs are dropped."""
        pairs, rows = _find_distinct(np.vstack([self.pairs, other.pairs]))
        ones, columns = np.ones(len(rows), np.float32), np.arange(len(rows))
        sum_by_pair = csr_array((ones, (rows, columns)), (len(pairs), len(rows)))
        counts = sum_by_pair @ np.append(self.counts, other.counts)
        n_kept = min(MAX_COOCCURRENCE_PAIRS, np.sum(counts > 1e-9))
        kept = np.sort(np.argsort(-counts, kind="stable")[:n_kept])
        sums = sum_by_pair[kept] @ np.vstack([self.sums, other.sums])
        return PairCooccurrence(self.basis, pairs[kept], counts[kept], sums)


def _find_distinct(pairs: Integers) -> tuple[Integers, Integers]:
    """Return the distinct rows of an array, (n, 2), and the position of each row among them."""
    packed = np.ascontiguousarray(pairs, np.int32).view(np.int64).ravel()
    distinct, positions = np.unique(packed, return_inverse=True)
    return distinct.view(np.int32).reshape(-1, 2), positions
