"""Word co-occurrence at low rank."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array, vstack

from streamspec.sketches.counts import column_sums, row_sums, self_pairs, with_values
from streamspec.sketches.low_rank import PROBES, Applied, LowRank, Term
from streamspec.sketches.pairs import Pairs
from streamspec.sketches.reindexing import Reindexing
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Sparse, float32

NOVELTY = 0.05
"""If this share of all counts is of words that are new in a block, it may bring many topics."""
DOCUMENTS_A_TOPIC = 5
NOISE_MARGIN, WIDE_MARGIN, GAP = 1.1, 3.0, 2.5
"""An eigenvalue is noise below the first multiple of the expected noise, and below the second if
it follows a drop by a factor of GAP: few or long documents are noisier than the formula says."""


@stored("second_moment")
@dataclass(frozen=True)
class SecondMoment(LowRank):
    """Q = Σ w (c cᵀ - diag c), with w such that Q's rows sum to the counts."""

    totals: Floats = field(default_factory=lambda: np.zeros(0))  # (V,) each word's count
    squares: Floats = field(default_factory=lambda: np.zeros(0))  # (V,) Σ c²
    documents: float = 0.0  # Σ of their weights
    variance: float = 0.0  # Σ (w L)², which sets the size of the sampling noise

    @property
    def noise(self) -> float:
        """A bound on the eigenvalues of sampling noise."""
        return float(self._noise()[0])

    def rows(self, rank: int, words: Integers | slice = slice(None)) -> Floats:
        """Each word's distribution of neighbours, in the top `rank` coordinates."""
        per_count = self.spread * self.spread.mean() / (self.totals + 1e-200)
        scaled = self.basis[words, :rank] * float32(np.minimum(per_count[words], 1e12))[:, None]
        scaled *= float32(self.values[:rank])
        return scaled

    def errors(self, vectors: Floats) -> Floats:
        """About the squared length of the sampling error in each column that the span gave.

        The columns are over words, and already divided by the spread.
        """
        rank = self.supported_rank()
        relative = (self.basis[:, :rank].T @ vectors) / self.values[:rank, None]
        errors: Floats = self._noise()[0] ** 2 / 8 * np.sum(relative**2, axis=0)
        return errors

    def supported_rank(self, margin: float = NOISE_MARGIN) -> int:
        """How many eigenvalues stand clear of those that sampling noise alone would give."""
        noise, words = self._noise()
        values = self.values[self.values > margin * noise + 1e-4]
        documents = self.documents**2 / (self.variance + 1e-300)  # as if of equal weight
        values = values[: max(1, int(documents / DOCUMENTS_A_TOPIC))]
        # The Marchenko-Pastur edge. It is too strict for weak topics, but the first must pass it.
        if len(values) > 1 and values[1] < noise * (1 + np.sqrt(words / documents) / 2):
            return 1
        after_gap = (values[2:] < WIDE_MARGIN * noise) & (values[1:-1] > GAP * values[2:])
        return 2 + int(after_gap.argmax()) if after_gap.any() else len(values)

    def decay(self, factor: float) -> "SecondMoment":
        spread, totals = self.spread * np.sqrt(factor), self.totals * factor
        sums = (self.squares * factor, self.documents * factor, self.variance * factor**2)
        return SecondMoment(self.basis, spread, self.values, totals, *sums)

    def reindex(self, move: Reindexing) -> "SecondMoment":
        by_word = ("basis", "spread", "totals", "squares")
        return replace(self, **{name: move.rows(getattr(self, name)) for name in by_word})

    def update(
        self, counts: Sparse, weights: Floats, rank: int, rng: np.random.Generator
    ) -> "SecondMoment":
        """Fold in documents; one of weight 1 and length L adds L to the total count."""
        lengths, selves = row_sums(counts), row_sums(counts, self_pairs(counts.data))
        pairs = lengths**2 - selves
        weights = np.where(pairs > 1e-3 * lengths, weights, 0)
        if not weights.any():
            return self
        pair_weights = weights * lengths / np.maximum(pairs, 1e-30)
        variance = float(np.sum((pair_weights * selves) ** 2))
        squares = column_sums(weights, counts, counts.data**2)
        sums = SecondMoment(
            totals=column_sums(weights, counts),
            squares=squares,
            documents=float(weights.sum()),
            variance=variance,
        )
        term = partial(Pairs, counts, pair_weights)
        return self._grown(sums, term, counts, pair_weights, rank, rng)

    def update_pieces(
        self, pieces: Sparse, owners: Integers, weights: Floats, rank: int, rng: np.random.Generator
    ) -> "SecondMoment":
        """Fold in documents that are sums of independent rows, none of which pairs with itself.

        A row may have negative entries, and stands for as many tokens as it sums to.
        """
        joining = csr_array(
            (np.ones(len(owners)), (owners, np.arange(len(owners)))), (len(weights), len(owners))
        )
        sizes, noises = row_sums(pieces), row_sums(pieces, pieces.data**2)
        pairs, noise = ((joining @ each) ** 2 - joining @ each**2 for each in (sizes, noises))
        weights = np.where(pairs > 1e-3 * (lengths := joining @ sizes), weights, 0)
        if not weights.any():
            return self
        pair_weights, counts = weights * lengths / np.maximum(pairs, 1e-30), joining @ pieces
        uses = (weights @ joining) @ with_values(pieces, np.maximum(pieces.data, 0))
        totals = uses * (weights @ lengths / uses.sum())
        variance = float(pair_weights**2 @ noise)
        sums = SecondMoment(
            totals=totals, squares=totals, documents=float(weights.sum()), variance=variance
        )
        rows = vstack([counts, pieces], format="csr")
        signed = np.append(pair_weights, -pair_weights[owners])[:, None]

        def times(scale: Floats, vectors: Floats) -> Floats:
            return float32(rows.T @ (signed * (rows @ (vectors * scale[:, None]))) * scale[:, None])

        def term(scale: Floats) -> Term:
            return Applied(partial(times, scale))

        return self._grown(sums, term, counts, pair_weights, rank, rng, careful=True)

    def merge(self, other: "SecondMoment", rank: int) -> "SecondMoment":
        totals, squares = self.totals + other.totals, self.squares + other.squares
        spread = _spread(totals, squares)
        basis, top = self._joined(other, spread, rank)
        sizes = (self.documents + other.documents, self.variance + other.variance)
        return SecondMoment(basis, spread, top, totals, squares, *sizes)

    def _noise(self) -> tuple[float, float]:
        """A bound on the eigenvalues of sampling noise, and the number of words that share it."""
        words = float(self.totals @ _spread(self.totals, self.squares) ** -2)
        return 2 * np.sqrt(words * self.variance) / (self.totals.sum() + 1e-300), words

    def _grown(
        self,
        block: "SecondMoment",
        term: Callable[[Floats], Term],
        counts: Sparse,
        pair_weights: Floats,
        rank: int,
        rng: np.random.Generator,
        careful: bool = False,
    ) -> "SecondMoment":
        """Add a block of which the sums are given, and its matrix for any scale of the words.

        A `careful` fold takes a second step, for rows so many that noise is close to the signal.
        """
        totals, squares = self.totals + block.totals, self.squares + block.squares
        spread = _spread(totals, squares)
        novel = block.totals[block.totals > 9 * self.totals].sum() > NOVELTY * totals.sum()
        n_probes = max(rank + PROBES - len(self.values), novel * rank // 4)
        # Random mixes of the new documents lie closer to new topics than random words would.
        mixes = rng.standard_normal((len(pair_weights), n_probes), np.float32)
        mixes *= float32(np.sqrt(pair_weights))[:, None]
        probes = float32(counts.T @ mixes / float32(spread)[:, None])
        steps = (
            2 if 2 * len(self.values) < rank else int(novel or careful)
        )  # 2: next to no basis yet
        basis, top = self._plus(term(1 / spread), spread, probes, rank, steps)
        sizes = (self.documents + block.documents, self.variance + block.variance)
        return SecondMoment(basis, spread, top, totals, squares, *sizes)


def _spread(totals: Floats, squares: Floats) -> Floats:
    """Each word's standard deviation, with the mean variance added.

    So neither a rare word, nor one that a few documents repeat at length, can fill a dimension.
    """
    total = totals.sum()
    shares = squares / (squares.sum() + 1e-300) + 1 / max(int(np.count_nonzero(totals)), 1)
    spread: Floats = np.sqrt(total * shares + 1e-300)
    return spread
