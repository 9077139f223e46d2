"""The components of an NMF, and their fit to a sample by alternating HALS."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from array_api_compat import array_namespace

from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.reservoir import Reservoir
from streamspec.solvers import nmf
from streamspec.solvers.device import CPU, Device, to_host
from streamspec.solvers.em import column_sums
from streamspec.solvers.inference import TopicPrior
from streamspec.solvers.nmf import EmbeddedRows, EmbeddingPrior, NmfObjective, NmfRows, NmfSums
from streamspec.solvers.solution import Solution
from streamspec.solvers.spanning import unit_columns
from streamspec.storage.codec import stored
from streamspec.topics.nmf.sketch import fill_gaps
from streamspec.topics.parameters import Topics
from streamspec.types import Array, Floats, Integers, Mask

COLD_SWEEPS, WARM_SWEEPS = 25, 2
"""The sweeps of HALS: from the prior's mean, and from the last step's result."""
MIN_COMPONENT_SUM = 1e-25
QUIET_SHARE = 0.3
"""Under a half-life, a component stops learning below this part of its peak and an equal share."""
FIT_BUDGET, MIN_STEPS, MAX_STEPS = 2e7, 10, 200
"""A fit takes as many steps as visit this many entries, within these limits."""
TOLERANCE = 1e-4
INITIAL_NOISE_SHARE = 0.02
"""Before any fit, a feature's noise is taken as this share of its mean square."""
DUPLICATE_SIMILARITY = 0.999


def _empty_sums() -> NmfSums:
    return NmfSums(np.zeros((1, 1)), np.zeros((0, 1)), np.zeros(0), np.zeros((0, 1, 1)))


@stored("nmf_parts", matrix="components", peak_shares="peaks")
@dataclass(frozen=True)
class NmfComponents:
    """The components between refreshes, with the sums over rows that they are fitted to."""

    matrix: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # (features, k)
    sums: NmfSums = field(default_factory=_empty_sums)
    peak_shares: Floats = field(default_factory=lambda: np.zeros(0))  # (k,)

    def __len__(self) -> int:
        return len(self.peak_shares)

    @property
    def is_quiet(self) -> Mask:
        """Whether each component has far less than both its peak share and an equal one."""
        usual = np.minimum(self.peak_shares, 1 / max(len(self), 1))
        return self.as_distributions().weights < QUIET_SHARE * usual

    def as_distributions(self) -> Topics:
        """Normalise each component, and weigh it by its part of the rows' total."""
        topics = Topics.from_counts(self.matrix, TopicPrior(np.ones(len(self))))
        return replace(topics, token_counts=topics.token_counts * self.sums.usage + 1e-200)

    def decay(self, factor: float) -> "NmfComponents":
        """Multiply the sums by a factor."""
        return replace(self, sums=NmfSums(*(part * factor for part in self.sums.arrays)))

    def reindex(self, reindexing: Reindexing) -> "NmfComponents":
        """Follow a change in the vocabulary."""
        gram, *by_feature = self.sums.arrays
        sums = NmfSums(gram, *map(reindexing.rows, by_feature))
        return NmfComponents(reindexing.rows(self.matrix), sums, self.peak_shares)

    def take(self, columns: Integers) -> "NmfComponents":
        """Select components."""
        kept, sums = np.append(columns, len(self)), self.sums
        marked = sums.marked[:, kept][..., kept] if sums.marked.shape[1] else sums.marked
        # In row order, as a loaded model has them, or the two would round differently.
        cross, marked = sums.cross.take(kept, axis=1), np.ascontiguousarray(marked)
        sums = NmfSums(sums.gram[np.ix_(kept, kept)], cross, sums.squares, marked)
        return NmfComponents(self.matrix.take(columns, axis=1), sums, self.peak_shares[columns])

    def embed(self, sample: Reservoir, objective: NmfObjective) -> EmbeddedRows:
        """Embed rows on the CPU."""
        rows = NmfRows.of(sample.rows, sample.unbiased_weights, objective.missing, CPU)
        prior = EmbeddingPrior.estimate(self.sums, self.matrix, objective)
        start = np.tile(prior.mean, (len(sample.weights), 1))
        return nmf.embed(rows, self.matrix, start, COLD_SWEEPS, objective, prior)

    def update(
        self, minibatch: Reservoir, objective: NmfObjective, freeze_quiet: bool
    ) -> "NmfComponents":
        """Add a minibatch to the sums, and take a few HALS steps."""
        added = self.embed(minibatch, objective).sums
        sums = NmfSums(*(a + b for a, b in zip(self.sums.arrays, added.arrays, strict=True)))
        grown = replace(self, sums=sums)
        free = np.flatnonzero(~(grown.is_quiet & freeze_quiet)).tolist()
        matrix = nmf.refit(self.matrix, sums, free * WARM_SWEEPS, objective)
        matrix = np.where(matrix.sum(axis=0) > MIN_COMPONENT_SUM, matrix, self.matrix)
        peak_shares = np.maximum(self.peak_shares, grown.as_distributions().weights)
        return NmfComponents(np.ascontiguousarray(matrix), sums, peak_shares)


@dataclass(frozen=True)
class NmfFitter:
    """Fits components to one sample, from any start.

    The residual of a fit is its objective, as a share of that with no components.
    """

    sample: Reservoir
    objective: NmfObjective
    is_provisional: bool
    device: Device
    rng: np.random.Generator

    def estimate_rank(self, limit: int) -> int:
        """Estimate the sample's numerical rank up to a limit, whatever its features' scales."""
        rows = fill_gaps(self.sample.rows).astype(np.float64)
        scales = np.sqrt((rows * rows).sum(axis=0)) + 1e-100
        probes = self.rng.standard_normal((len(scales), limit + 5)) / scales[:, None]
        values = np.linalg.svd(rows @ (probes * (scales > 1e-50)[:, None]), compute_uv=False)
        return min(limit, int(np.sum(values > 1e-5 * values[0])))

    def fit(self, start: Floats, is_frozen: Mask, k: int) -> Solution[NmfComponents]:
        """Fit up to k components. Those that `start` lacks, or loses, start from residuals."""
        fit, steps = self.alternate(start, is_frozen, 2), self._count_steps(k)
        # The first round fills every place. The second is needed only if some have died since.
        for n_wanted, n_steps in ((k, steps), (0, steps // 4)):
            is_kept = _are_useful(fit.value) | is_frozen
            if not n_wanted and (is_kept.all() or not is_kept.any()):
                break
            seeds = self._draw_seeds(fit.value, n_wanted - is_kept.sum())
            is_frozen = np.append(is_frozen[is_kept], np.zeros(seeds.shape[1], bool))
            start = np.hstack([fit.value.matrix[:, is_kept], seeds])
            fit = self.alternate(start, is_frozen, n_steps)
        kept = np.flatnonzero(_are_useful(fit.value) | is_frozen)
        return replace(fit, value=fit.value.take(kept))

    def alternate(self, start: Floats, is_frozen: Mask, steps: int) -> Solution[NmfComponents]:
        """Embed the rows and refit the components in turn, until the objective stops falling."""
        rows, objective, xp = self._rows, self.objective, self.device.namespace
        matrix, free = self.device.put(start), np.flatnonzero(~is_frozen).tolist()
        embeddings = self.device.put(np.zeros((len(self.sample.weights), start.shape[1])))
        prior = EmbeddingPrior(*map(self.device.put, self._initial_prior(start)))
        # Penalties would mislead until the scales of the two factors are balanced.
        embeddings, _, sums = nmf.embed(
            rows, matrix, embeddings, COLD_SWEEPS // 2, objective.without_penalties(), prior
        )
        loss = np.inf
        for _ in range(steps):
            scales = xp.clip(_balance_scales(matrix, sums, objective), 1e-30, 1e30)
            if objective.missing:  # nothing else needs the prior
                prior = EmbeddingPrior.estimate(sums, matrix, objective).rescale(1 / scales)
            balanced = matrix * scales
            embeddings, losses, sums = nmf.embed(
                rows, balanced, embeddings / scales, WARM_SWEEPS, objective, prior
            )
            matrix = nmf.refit(balanced, sums, free * WARM_SWEEPS, objective)
            penalty = sums.weight * xp.sum(objective.penalties(balanced))
            previous, loss = loss, float(rows.weights @ losses + penalty)
            has_converged = abs(previous - loss) <= TOLERANCE * loss
            if has_converged:
                break
        matrix, sums = np.ascontiguousarray(to_host(matrix)), NmfSums(*map(to_host, sums.arrays))
        components = NmfComponents(matrix, sums, np.zeros(len(is_frozen)))
        null_loss = float(xp.sum(rows.feature_squares)) / 2 + 1e-300
        return Solution(components, "solved" if has_converged else "inexact", loss / null_loss)

    @cached_property
    def _rows(self) -> NmfRows:
        rows, weights = self.sample.rows, self.sample.unbiased_weights
        return NmfRows.of(rows, weights, self.objective.missing, self.device)

    def _count_steps(self, k: int) -> int:
        cost = self.sample.rows.nnz
        if self.objective.missing:
            cost += len(self.sample.weights) * k**2
        steps = int(np.clip(FIT_BUDGET / cost, MIN_STEPS, MAX_STEPS))
        return steps // 3 if self.is_provisional else steps

    def _initial_prior(self, matrix: Floats) -> EmbeddingPrior:
        """Assume that every feature is rather noisy, and that any component might make a row."""
        weights, squares = self.sample.unbiased_weights, to_host(self._rows.feature_squares)
        noise = INITIAL_NOISE_SHARE * (squares + 1e-20 * squares.sum() + 1e-100) / weights.sum()
        # The squared amount of each component that would make a whole row by itself.
        alone = len(noise) / INITIAL_NOISE_SHARE / ((1 / noise) @ matrix**2 + 1e-100)
        return EmbeddingPrior(np.sqrt(alone) / len(alone), np.diag(alone / len(alone)), noise)

    def _draw_seeds(self, components: NmfComponents, n: int) -> Floats:
        """Draw n rows in proportion to their losses, and return their positive residuals."""
        if n <= 0:
            return components.matrix[:, :0]
        embeddings, losses, _ = components.embed(self.sample, self.objective.without_penalties())
        odds = np.maximum(losses * self.sample.unbiased_weights, 0) + 1e-300
        drawn = self.rng.choice(len(odds), n, p=odds / odds.sum())
        rows = np.nan_to_num(self.sample.rows[drawn].toarray().T)
        residuals = np.maximum(rows - components.matrix @ embeddings[drawn].T, 0)
        jitter = unit_columns(rows * self.rng.random(rows.shape))  # a row may be drawn twice
        seeds: Floats = residuals + 0.05 * residuals.max(axis=0) * jitter
        return seeds


def _balance_scales(matrix: Array, sums: NmfSums, objective: NmfObjective) -> Array:
    """Find factors for the components that minimise the penalties, or else make each sum to 1."""
    xp = array_namespace(matrix)
    total, squares = column_sums(matrix) + 1e-100, column_sums(matrix**2)
    l1, l2, _ = objective
    if not l1 and not l2:
        return 1 / xp.where(squares > 0, total, 1.0)
    usage = sums.usage / sums.weight
    energy = xp.linalg.diagonal(sums.gram)[:-1] / sums.weight
    scales, is_used = xp.ones_like(total), (squares > 0) & (usage > 0)
    for _ in range(8):  # towards equal derivatives of the two factors' penalties in log scale
        on_components = l1 * total * scales + l2 * squares * scales**2
        on_embeddings = l1 * usage / scales + l2 * energy / scales**2
        ratio = (on_embeddings + 1e-300) / (on_components + 1e-300)
        scales = scales * xp.where(is_used, ratio, 1.0) ** (1 / 3)
    return scales


def _are_useful(components: NmfComponents) -> Mask:
    """Mark the components that are used, and not copies of an earlier one in all their features."""
    matrix, usage = components.matrix, components.sums.usage
    amounts = matrix * usage
    directions = unit_columns(amounts / (amounts.sum(axis=1, keepdims=True) + 1e-300))
    is_copy = (np.triu(directions.T @ directions, 1) > DUPLICATE_SIMILARITY).any(axis=0)
    is_useful: Mask = (usage > 0) & (matrix.sum(axis=0) > MIN_COMPONENT_SUM) & ~is_copy
    return is_useful
