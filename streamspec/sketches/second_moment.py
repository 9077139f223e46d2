"""The co-occurrence of words in documents, kept at low rank."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from array_api_compat import is_numpy_array
from scipy.sparse import csr_array, vstack

from streamspec.kernels.simd import aligned_zeros, width_of
from streamspec.kernels.sparse import project_rows
from streamspec.sketches.counts import column_sums, csr_arrays, row_sums, self_pairs, with_values
from streamspec.sketches.low_rank import PROBES, LowRank, OperatorTerm, Term
from streamspec.sketches.reindexing import Reindexing
from streamspec.solvers.device import (
    contiguous,
    device_of,
    leading_columns,
    put_like,
    take,
    to_host,
)
from streamspec.solvers.sparse import put_sparse
from streamspec.storage.codec import stored
from streamspec.types import Array, Floats, Integers, Sparse, float32

NEW_WORD_SHARE = 0.05
"""If this share of all counts is of words that are new in a batch, it may bring many topics."""
MIN_DOCUMENTS_PER_TOPIC = 5
NOISE_MARGIN, WIDE_NOISE_MARGIN, NOISE_GAP = 1.1, 3.0, 2.5
"""An eigenvalue is noise below the first multiple of the expected noise. It is so below the second
if it follows a drop by the third, since few or long documents are noisier than the formula says."""
RECOMPUTED_FLOOR = 10.0
"""See `_spread`. More than the sketch's, which widens the gaps between the leading eigenvalues."""
STRIP_WIDTH = 64
"""Columns that are multiplied at a time. They fit the registers, whatever the rank."""


@stored("second_moment")
@dataclass(frozen=True)
class SecondMoment(LowRank):
    """Q = Σ w (c cᵀ - diag c) over documents' counts c, with w such that Q's rows sum to Σ c."""

    totals: Floats = field(default_factory=lambda: np.zeros(0))  # (V,): Σ c
    squares: Floats = field(default_factory=lambda: np.zeros(0))  # (V,): Σ c²
    documents: float = 0.0  # the sum of their weights
    variance: float = 0.0  # Σ (w L)² over their lengths L, which sets the sampling noise

    @property
    def noise(self) -> float:
        """A bound on the eigenvalues of sampling noise."""
        return float(self._estimate_noise()[0])

    def rows(self, rank: int, words: Integers | None = None) -> Array:
        """Return each word's distribution of co-occurring words, in the top `rank` coordinates."""
        per_count = self.spread * self.spread.mean() / (self.totals + 1e-200)
        basis = leading_columns(self.basis, rank)
        if words is not None:
            basis, per_count = take(basis, words), per_count[words]
        scaled = basis * put_like(np.minimum(per_count, 1e12)[:, None], basis)
        scaled *= put_like(self.values[:rank], basis)
        return scaled

    def squared_errors(self, vectors: Array) -> Floats:
        """Estimate the squared sampling error of vectors that were found in the top eigenspace.

        They are columns over words, and already divided by the spread.
        """
        rank = self.supported_rank()
        relative = to_host(self.basis[:, :rank].T @ vectors) / self.values[:rank, None]
        errors: Floats = self._estimate_noise()[0] ** 2 / 8 * np.sum(relative**2, axis=0)
        return errors

    def supported_rank(self, margin: float = NOISE_MARGIN) -> int:
        """Count the eigenvalues that exceed those of sampling noise by a margin."""
        noise, n_words = self._estimate_noise()
        values = self.values[self.values > margin * noise + 1e-4]
        n_documents = self.documents**2 / (self.variance + 1e-300)  # the effective number
        values = values[: max(1, int(n_documents / MIN_DOCUMENTS_PER_TOPIC))]
        # The Marchenko-Pastur edge. It is too strict for weak topics, but the first must pass it.
        if len(values) > 1 and values[1] < noise * (1 + np.sqrt(n_words / n_documents) / 2):
            return 1
        is_weak = values[2:] < WIDE_NOISE_MARGIN * noise
        after_gap = is_weak & (values[1:-1] > NOISE_GAP * values[2:])
        return 2 + int(after_gap.argmax()) if after_gap.any() else len(values)

    def decay(self, factor: float) -> "SecondMoment":
        """Multiply every weight by a factor."""
        return replace(
            self,
            spread=self.spread * np.sqrt(factor),
            totals=self.totals * factor,
            squares=self.squares * factor,
            documents=self.documents * factor,
            variance=self.variance * factor**2,
        )

    def reindex(self, reindexing: Reindexing) -> "SecondMoment":
        """Follow a change in the vocabulary."""
        by_word = ("basis", "spread", "totals", "squares")
        return replace(self, **{name: reindexing.rows(getattr(self, name)) for name in by_word})

    def update(
        self, counts: Sparse, weights: Floats, rank: int, rng: np.random.Generator
    ) -> "SecondMoment":
        """Add documents. One of weight 1 and length L adds L to the total count."""
        counts = put_sparse(counts, self.device)
        weights, pair_weights, n_self_pairs = _weigh_pairs(counts, weights)
        if not weights.any():
            return self
        sums = SecondMoment(
            totals=column_sums(weights, counts),
            squares=column_sums(weights, counts, counts.data**2),
            documents=float(weights.sum()),
            variance=float(np.sum((pair_weights * n_self_pairs) ** 2)),
        )
        term = partial(_word_pairs, counts, pair_weights)
        return self._add(sums, term, counts, pair_weights, rank, rng)

    def update_from_views(
        self, views: Sparse, owners: Integers, weights: Floats, rank: int, rng: np.random.Generator
    ) -> "SecondMoment":
        """Add documents that are sums of independent views, none of which pairs with itself.

        `owners` gives each view's document. A view may have negative entries, and stands for as
        many tokens as it sums to.
        """
        entries = (np.ones(len(owners)), (owners, np.arange(len(owners))))
        membership = csr_array(entries, (len(weights), len(owners)))

        def sum_over_pairs(by_view: Floats) -> Floats:
            products: Floats = (membership @ by_view) ** 2 - membership @ by_view**2
            return products

        sizes = row_sums(views)
        lengths, n_pairs = membership @ sizes, sum_over_pairs(sizes)
        weights = np.where(n_pairs > 1e-3 * lengths, weights, 0)
        if not weights.any():
            return self
        pair_weights, counts = weights * lengths / np.maximum(n_pairs, 1e-30), membership @ views
        uses = (weights @ membership) @ with_values(views, np.maximum(views.data, 0))
        totals = uses * (weights @ lengths / uses.sum())
        variance = float(pair_weights**2 @ sum_over_pairs(row_sums(views, views.data**2)))
        sums = SecondMoment(
            totals=totals, squares=totals, documents=float(weights.sum()), variance=variance
        )
        rows = vstack([counts, views], format="csr")
        signed = np.append(pair_weights, -pair_weights[owners])[:, None]

        def times(scale: Floats, vectors: Floats) -> Floats:
            return float32(rows.T @ (signed * (rows @ (vectors * scale[:, None]))) * scale[:, None])

        def term(scale: Floats) -> Term:
            return OperatorTerm(partial(times, scale))

        return self._add(sums, term, counts, pair_weights, rank, rng)

    def merge(self, other: "SecondMoment", rank: int) -> "SecondMoment":
        """Add a sketch over the same words."""
        totals, squares = self.totals + other.totals, self.squares + other.squares
        spread = _spread(totals, squares)
        basis, values = self._add_low_rank(other, spread, rank)
        documents, variance = self.documents + other.documents, self.variance + other.variance
        return SecondMoment(basis, spread, values, totals, squares, documents, variance)

    def recompute(self, counts: Sparse, weights: Floats, rank: int, steps: int) -> LowRank:
        """Find the top eigenpairs of these documents' moment, starting from the sketch's.

        The sketch takes one step for each batch and then truncates, so its weaker eigenvectors
        depend on its random probes and on where the batches ended. These do not.
        """
        counts = put_sparse(counts, self.device)
        _, pair_weights, _ = _weigh_pairs(counts, weights)
        spread = _spread(self.totals, self.squares, RECOMPUTED_FLOOR)
        matrix = _word_pairs(counts, pair_weights, 1 / spread)
        return self._iterate(matrix, spread, rank, steps)

    def mean_contexts(
        self, features: Array, counts: Sparse, weights: Floats
    ) -> tuple[Array, Array]:
        """Average (V, m) features over the words that share a document with each word.

        The first result is for the stream, and the second for these documents. The features are
        first projected on the sketch's directions, since it knows Q in no others.
        """
        frame, dual = self.frame(len(self.values), np.float32)
        weighted = (dual * put_like(self.totals[:, None] / self.totals.sum(), dual)).T
        inverse = np.linalg.pinv(to_host(weighted @ dual).astype(np.float64), 1e-6, hermitian=True)
        coefficients = put_like(inverse @ to_host(weighted @ features), dual)
        per_count = np.minimum(self.spread.max() ** 2 / (self.totals + 1e-200), 1e12)
        in_stream = frame @ (put_like(self.values[:, None], dual) * coefficients)

        counts = put_sparse(counts, self.device)
        weights, pair_weights, _ = _weigh_pairs(counts, weights / weights.max())
        sums = _word_pairs(counts, pair_weights, np.ones(len(self.totals))).times(
            dual @ coefficients
        )
        in_sample = sums / put_like(column_sums(weights, counts)[:, None] + 1e-20, dual)
        return in_stream * put_like(per_count[:, None], dual), in_sample

    def _estimate_noise(self) -> tuple[float, float]:
        """Return a bound on the eigenvalues of noise, and the effective number of words."""
        n_words = float(self.totals @ _spread(self.totals, self.squares) ** -2)
        return 2 * np.sqrt(n_words * self.variance) / (self.totals.sum() + 1e-300), n_words

    def _add(
        self,
        batch: "SecondMoment",
        term: Callable[[Floats], Term],
        counts: Sparse,
        pair_weights: Floats,
        rank: int,
        rng: np.random.Generator,
    ) -> "SecondMoment":
        """Add a batch by subspace iteration, given its sums and its matrix for any word scales."""
        totals, squares = self.totals + batch.totals, self.squares + batch.squares
        spread = _spread(totals, squares)
        is_new_word = batch.totals > 9 * self.totals
        is_novel = batch.totals[is_new_word].sum() > NEW_WORD_SHARE * totals.sum()
        n_probes = max(rank + PROBES - len(self.values), rank // 4 if is_novel else 0)
        # Random mixes of the new documents lie closer to new topics than random words would.
        mixes = rng.standard_normal((len(pair_weights), n_probes), np.float32)
        mixes *= float32(np.sqrt(pair_weights))[:, None]
        mixed = counts.T @ self.device.put(mixes)
        probes = contiguous(mixed / put_like(spread[:, None], self.basis), "float32")
        lacks_basis = 2 * len(self.values) < rank
        steps = 2 if lacks_basis else int(is_novel)
        basis, values = self._add_term(term(1 / spread), spread, probes, rank, steps)
        documents, variance = self.documents + batch.documents, self.variance + batch.variance
        return SecondMoment(basis, spread, values, totals, squares, documents, variance)


class WordPairs:
    """A batch's matrix of word pairs, which is multiplied without ever being formed.

    It is D (Σ weight · (c cᵀ - diag self_pairs(c))) D, for D = diag(scale).
    """

    def __init__(self, counts: Sparse, weights: Floats, scale: Floats) -> None:
        # In float64 so far, since weights that have decayed go with scales that have grown.
        self._rows = (*csr_arrays(counts), np.sqrt(weights), scale)
        self._diagonal = _sum_self_pairs(counts, weights, scale)
        self._n_documents = counts.shape[0]

    def times(self, vectors: Floats) -> Floats:
        """Multiply the matrix by (V, m) vectors."""
        image = vectors * -self._diagonal
        for columns, _, strip_image in self._multiply_strips(vectors, needs_image=True):
            image[:, columns] += strip_image
        return image

    def within(self, span: Floats) -> Floats:
        """Return `span.T @ self.times(span)`, for half the work."""
        projections = np.empty((self._n_documents, span.shape[1]), np.float32)
        for columns, strip_projections, _ in self._multiply_strips(span, needs_image=False):
            projections[:, columns] = strip_projections
        diagonal_root = span * np.sqrt(self._diagonal)
        form: Floats = projections.T @ projections - diagonal_root.T @ diagonal_root
        return form

    def _multiply_strips(
        self, vectors: Floats, needs_image: bool
    ) -> Iterator[tuple[slice, Floats, Floats]]:
        """Yield each strip's columns, the documents' projections on it, and its image."""
        width = STRIP_WIDTH if 2 * vectors.shape[1] > STRIP_WIDTH else STRIP_WIDTH // 2
        strip = aligned_zeros((len(vectors), width))
        image = aligned_zeros((len(vectors) if needs_image else 0, width))
        projections = np.empty((self._n_documents, width), np.float32)
        for start in range(0, vectors.shape[1], width):
            n = min(width, vectors.shape[1] - start)
            strip[:, :n] = vectors[:, start : start + n]
            if start:
                image[:] = 0
            project_rows(self._rows, strip, projections, image, width_of(strip))
            yield slice(start, start + n), projections[:, :n], image[:, :n]


def _word_pairs(counts: Sparse, weights: Floats, scale: Floats) -> Term:
    """Return the matrix of `WordPairs`. On any device but the CPU it uses sparse products."""
    if is_numpy_array(counts.data):
        return WordPairs(counts, weights, scale)
    on = device_of(counts.data)
    factors = counts.spread_rows(np.sqrt(weights)) * take(on.put(scale), counts.indices)
    rows = with_values(counts, contiguous(counts.data * factors, "float32"))
    columns, diagonal = rows.T, on.put(_sum_self_pairs(counts, weights, scale))
    return OperatorTerm(lambda vectors: columns @ (rows @ vectors) - diagonal * vectors)


def _sum_self_pairs(counts: Sparse, weights: Floats, scale: Floats) -> Floats:
    return float32(column_sums(weights, counts, self_pairs(counts.data)) * scale**2)[:, None]


def _weigh_pairs(counts: Sparse, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Return each document's weight (0 without a pair), that of its pairs, and its self-pairs."""
    lengths, n_self_pairs = row_sums(counts), row_sums(counts, self_pairs(counts.data))
    n_pairs = lengths**2 - n_self_pairs
    weights = np.where(n_pairs > 1e-3 * lengths, weights, 0)
    return weights, weights * lengths / np.maximum(n_pairs, 1e-30), n_self_pairs


def _spread(totals: Floats, squares: Floats, floor: float = 1.0) -> Floats:
    """Return each word's standard deviation, with `floor` times the mean variance added.

    So neither a rare word, nor one that a few documents repeat at length, can fill a dimension.
    """
    total = totals.sum()
    shares = squares / (squares.sum() + 1e-300) + floor / max(int(np.count_nonzero(totals)), 1)
    spread: Floats = np.sqrt(total * shares + 1e-300)
    return spread
