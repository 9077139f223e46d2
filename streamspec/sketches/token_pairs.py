"""Statistics of nearby tokens, for documents whose tokens are in order.

Such a document is a sparse row with an entry for each token. The entry is 1, or 0 where the word
is unknown, so that the other tokens keep their positions. A symbol is the number of an unordered
pair of words.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from streamspec.sketches.reindexing import Reindexing
from streamspec.solvers.runs import RunLengths
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Mask, Sparse, float32

FAR_LAG = 5
PAIR_KINDS = ((1, (0,)), (1, (1,)), (2, (0, 1)), (FAR_LAG, (0, 1)))
"""The kinds of pair that `LagCounts` counts: a lag, and the parities of the first position."""
RUN_STANDARD_ERRORS = 5.0
MAX_ODD_SIGNAL = 0.2
"""Runs are aligned pairs if odd neighbours show less than this part of even ones' excess."""
RARE_NEIGHBOUR_SHARE = 0.02
MIN_CONTINUATION, MAX_CONTINUATION = 0.05, 0.99
"""Limits on the probability that a run goes on. At 1, a change of topic would be impossible."""
MAX_CORRECTION_LAG = 8


def count_symbols(n_words: int) -> int:
    """Count the unordered pairs of words."""
    return n_words * (n_words + 1) // 2


def to_symbols(first: Integers, second: Integers) -> Integers:
    """Find the symbol of each pair of words."""
    high = np.maximum(first, second)
    symbols: Integers = high * (high + 1) // 2 + np.minimum(first, second)
    return symbols


def symbol_reindexing(words: Reindexing) -> Reindexing:
    """Find how the symbols move when the words do."""
    first, second = (words.targets[rows] for rows in np.tril_indices(len(words.targets)))
    targets = np.where(np.minimum(first, second) < 0, -1, to_symbols(first, second))
    return Reindexing(targets, count_symbols(words.size))


def reindex_tokens(documents: Sparse, words: Reindexing) -> Sparse:
    """Move the documents' words, and leave a gap for each that is dropped."""
    targets = words.targets[documents.indices].astype(np.int32)
    entries = (documents.data * (targets >= 0), np.maximum(targets, 0), documents.indptr)
    return csr_array(entries, shape=(documents.shape[0], words.size))


def symbol_probabilities(word_topic: Floats) -> Floats:
    """Return each symbol's probability in each topic, (symbols, k), from each word's."""
    first, second = np.tril_indices(len(word_topic))
    n_orders = float32(1 + (first != second))[:, None]
    probabilities: Floats = word_topic[first] * word_topic[second] * n_orders
    return probabilities


def to_matrices(vectors: Floats, n_words: int) -> Floats:
    """Turn k columns over symbols into (k, V, V) matrices, so that a topic's pairs become φφᵀ."""
    words = np.arange(n_words)
    entries = vectors.T[:, to_symbols(words[:, None], words)]
    matrices: Floats = entries * (1 + np.eye(n_words)) / 2
    return matrices


class TokenPositions(NamedTuple):
    """Where each entry of some documents stands. The arrays have a value for each entry."""

    documents: Sparse
    rows: Integers  # its document
    positions: Integers  # within that document
    lengths: Integers  # of that document

    @classmethod
    def of(cls, documents: Sparse) -> Self:
        """Locate the entries of a CSR matrix."""
        lengths = np.diff(documents.indptr)
        rows = np.repeat(np.arange(len(lengths)), lengths)
        positions = np.arange(len(rows)) - documents.indptr[rows]
        return cls(documents, rows, positions, lengths[rows])

    def find_pairs(self, allowed: Mask, lags: Integers | int) -> tuple[Integers, Integers]:
        """Find the allowed tokens that have a known one `lags` further on, and their symbols."""
        known, words = self.documents.data > 0, self.documents.indices
        firsts = np.flatnonzero(allowed & known & (self.positions + lags < self.lengths))
        seconds = firsts + np.broadcast_to(lags, known.shape)[firsts]
        firsts, seconds = firsts[known[seconds]], seconds[known[seconds]]
        return firsts, to_symbols(words[firsts], words[seconds])


def split_into_views(tokens: TokenPositions, runs: RunLengths) -> tuple[Sparse, Integers]:
    """Cut documents into views, which are independent given the document's mix of topics.

    A view is a row over symbols, whose mean is that mix of the topics' symbol probabilities.
    The result has the views, and the document of each.
    """
    return _aligned_pairs(tokens) if runs.aligned else _corrected_halves(tokens, runs)


def _aligned_pairs(tokens: TokenPositions) -> tuple[Sparse, Integers]:
    firsts, symbols = tokens.find_pairs(tokens.positions % 2 == 0, 1)
    entries = (np.ones(len(firsts)), symbols, np.arange(len(firsts) + 1))
    shape = (len(firsts), count_symbols(tokens.documents.shape[1]))
    return csr_array(entries, shape=shape), tokens.rows[firsts]


def _corrected_halves(tokens: TokenPositions, runs: RunLengths) -> tuple[Sparse, Integers]:
    """Count each half's neighbours, less enough distant pairs to cancel those across two runs."""
    n_halves, middles = 2 * tokens.documents.shape[0], tokens.lengths // 2
    is_late = tokens.positions >= middles
    halves = 2 * tokens.rows + is_late
    n_left = np.where(is_late, tokens.lengths, middles) - tokens.positions
    lags = np.clip(middles // 2, 2, MAX_CORRECTION_LAG)
    near, near_symbols = tokens.find_pairs(n_left > 1, 1)
    far, far_symbols = tokens.find_pairs(n_left > lags, lags)
    n_near = np.bincount(halves[near], minlength=n_halves)
    n_far = np.bincount(halves[far], minlength=n_halves)
    far_weights = (n_near / np.maximum(n_far, 1))[halves[far]] / runs.break_ratio(lags[far])
    values = np.concatenate([n_far[halves[near]] > 0, -far_weights])
    where = (halves[np.concatenate([near, far])], np.concatenate([near_symbols, far_symbols]))
    shape = (n_halves, count_symbols(tokens.documents.shape[1]))
    return csr_array((values, where), shape=shape), np.arange(n_halves) // 2


@stored("lags")
@dataclass(frozen=True)
class LagCounts:
    """Counts of pairs of tokens at several lags, which show how long a topic lasts.

    Documents fall at random into two folds. A product of one fold's sums with the other's is
    free of squared noise.
    """

    # (symbols, folds, kinds of pair)
    counts: Floats = field(default_factory=lambda: np.zeros((0, 2, len(PAIR_KINDS))))

    @classmethod
    def of(cls, tokens: TokenPositions, weights: Floats, rng: np.random.Generator) -> Self:
        """Count a batch. A document weighs the same in every kind, so that its mix cancels."""
        size = count_symbols(tokens.documents.shape[1])
        folds = rng.integers(2, size=len(weights))
        parities, max_lags = tokens.positions % 2, np.maximum(tokens.lengths - 1, 3)
        pairs = [
            tokens.find_pairs(np.isin(parities, allowed), np.minimum(lag, max_lags))
            for lag, allowed in PAIR_KINDS
        ]
        n_pairs = [np.bincount(tokens.rows[firsts], minlength=len(weights)) for firsts, _ in pairs]
        weights = weights * np.all(n_pairs, axis=0) * n_pairs[2]
        counts = []
        for (firsts, symbols), n in zip(pairs, n_pairs, strict=True):
            rows = tokens.rows[firsts]
            counts.append(np.bincount(2 * symbols + folds[rows], weights[rows] / n[rows], 2 * size))
        return cls(np.stack(counts, axis=1).reshape(size, 2, len(PAIR_KINDS)).astype(np.float64))

    def decay(self, factor: float) -> "LagCounts":
        """Multiply every weight by a factor."""
        return LagCounts(self.counts * factor)

    def reindex(self, symbols: Reindexing) -> "LagCounts":
        """Follow a change in the symbols."""
        return LagCounts(symbols.rows(self.counts))

    def merge(self, other: "LagCounts") -> "LagCounts":
        """Add counts over the same symbols."""
        return LagCounts(self.counts + other.counts)

    def estimate_rank(self, spread: Floats) -> int:
        """Estimate the rank of the matrix of neighbours. There are at least that many topics."""
        neighbours = self.counts[..., :2].sum(axis=(1, 2))
        n = neighbours.sum() + 1e-100
        matrix = to_matrices(neighbours[:, None] / n, len(spread))[0] / np.outer(spread, spread)
        return int(np.sum(np.linalg.eigvalsh(matrix) > 3 * np.sqrt(len(spread) / n)))

    def estimate_runs(self, may_be_aligned: bool) -> RunLengths | None:
        """Fit the run lengths, or return None if neighbours are no more alike than far tokens."""
        shares = self.counts / (self.counts.sum(axis=0) + 1e-300)
        scale = np.sqrt(shares.mean(axis=(1, 2)) + 0.1 / max(len(shares), 1))
        even, odd, two, far = (shares / scale[:, None, None]).T  # each (folds, symbols)
        one = (even + odd) / 2
        excess = one - far

        def project(difference: Floats) -> float:
            """Multiply each fold's difference with the other fold's excess."""
            return float(np.sum(difference * excess[::-1])) / 2

        error = np.sqrt(np.sum((excess[0] - excess[1]) ** 4) / 12)
        if project(excess) <= RUN_STANDARD_ERRORS * error:
            return None
        if may_be_aligned and abs(project(odd - far)) < MAX_ODD_SIGNAL * project(even - far):
            return RunLengths()
        # The drops from each lag to the next are a geometric series, whose ratio is `later`.
        ratios, first_drop = np.linspace(0, MAX_CONTINUATION, 199), max(project(one - two), 1e-100)
        series = np.sum(ratios[:, None] ** np.arange(FAR_LAG - 1), axis=1)
        later = float(np.interp(project(excess) / first_drop, series, ratios))
        second = float(np.clip(self._bound_second(), max(later, MIN_CONTINUATION), 1))
        return RunLengths(second, later, aligned=False)

    def _bound_second(self) -> float:
        """Bound from below the probability that a run has a second token.

        Words that share no topic meet only across two runs, which is 1 + second times likelier at
        lag 2 than at lag 1. Each fold picks such pairs for the other to measure.
        """
        one, two = self.counts[..., :2].mean(axis=2), self.counts[..., 2]
        order = np.argsort((one + 2 * np.sqrt(one) + 2) / (two + 1e-9), axis=0)[:, ::-1]
        one, two = (np.take_along_axis(part, order, axis=0) for part in (one, two))
        picked = np.cumsum(two, axis=0) - two < RARE_NEIGHBOUR_SHARE * two.sum(axis=0)
        near, far = one[picked].sum() + 1, two[picked].sum() + 1
        return float(far / near * (1 - 2 * np.sqrt(1 / near + 1 / far)) - 1)
