"""Components from the moments alone, and their polish on the sample."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from array_api_compat import array_namespace

from streamspec.sketches.reservoir import Reservoir
from streamspec.solvers import nmf
from streamspec.solvers.device import Device, to_host
from streamspec.solvers.nmf import Batch, Belief, Objective, Sums
from streamspec.solvers.solution import Solution
from streamspec.solvers.spanning import unit_columns
from streamspec.topics import mixing
from streamspec.topics.anchoring import split_by_anchors
from streamspec.topics.core import Estimate
from streamspec.topics.nmf.parts import COLD_SWEEPS, VANISHED, Parts
from streamspec.topics.nmf.rows import Rows, zero_filled
from streamspec.topics.topics import Topics
from streamspec.types import Array, Floats, Mask

WORK, FEWEST_STEPS, MOST_STEPS = 2e7, 10, 200
"""A polish takes as many steps as visit this many entries, within these limits."""
TOLERANCE = 1e-4
SWEEPS = 2
VAGUE = 0.02
"""Before any fit, a feature's noise is taken as this share of its mean square."""
DUPLICATE = 0.999


def by_anchors(rows: Rows, rank: int, k: int, device: Device) -> Estimate:
    """On whitened rows: those of a table whose columns seldom fall to 0 are next to parallel."""
    whitened = rows.pairs.rows(rank) / rows.pairs.values[:rank]
    counts, residuals = split_by_anchors(whitened, rows.pairs.totals, rows.extremes, 40, device)
    total = rows.pairs.totals.sum()
    return Estimate(Topics.heaviest(counts / total, k, rows.pairs.totals / total), residuals)


def implied(topics: Topics, rows: Rows) -> Parts:
    """With the sums that the moments imply, in place of those of real embeddings."""
    pairs, (total, squares, _) = rows.pairs, rows.sums.T
    components = topics.shapes.astype(np.float64)
    mean, covariance = mixing.covariance(pairs, components)
    second = (covariance + np.outer(mean, mean)) * pairs.totals.sum()
    first = np.maximum(np.linalg.lstsq(components, total)[0], 1e-9 * total.sum())
    gram = np.block([[second, first[:, None]], [first, rows.documents]])
    sums = Sums(gram, components @ gram[:-1], squares, np.zeros((len(total), 0, 0)))
    return Parts(components, sums, np.zeros(len(mean)))


@dataclass(frozen=True)
class Polisher:
    sample: Reservoir
    objective: Objective
    provisional: bool
    device: Device
    rng: np.random.Generator

    def rank(self, most: int) -> int:
        """That of the sample, whatever its features' scales, as far as `most`."""
        rows = zero_filled(self.sample.rows).astype(np.float64)
        scales = np.sqrt((rows * rows).sum(axis=0)) + 1e-100
        probes = self.rng.standard_normal((len(scales), most + 5)) / scales[:, None]
        values = np.linalg.svd(rows @ (probes * (scales > 1e-50)[:, None]), compute_uv=False)
        return min(most, int(np.sum(values > 1e-5 * values[0])))

    def polished(self, start: Floats, frozen: Mask, k: int) -> Solution[Parts]:
        """Up to k components, of which those that `start` lacks, or loses, come from residuals.

        The residual is the objective, as a share of what it is with no components.
        """
        fit, steps = self._fitted(start, frozen, 2), self._steps(k)
        for places, budget in ((k, steps // 4), (k, steps), (0, steps // 4)):
            alive = _distinct(fit.value) | frozen
            if not places and (alive.all() or not alive.any()):
                break
            seeds = self._seeds(fit.value, places - alive.sum())
            frozen = np.append(frozen[alive], np.zeros(seeds.shape[1], bool))
            fit = self._fitted(np.hstack([fit.value.components[:, alive], seeds]), frozen, budget)
        return replace(fit, value=fit.value.take(np.flatnonzero(_distinct(fit.value) | frozen)))

    def roughly(self, start: Floats) -> Parts:
        return self._fitted(start, np.zeros(start.shape[1], bool), FEWEST_STEPS).value

    @cached_property
    def _batch(self) -> Batch:
        sample = self.sample
        return Batch.of(sample.rows, sample.unbiased_weights, self.objective.missing, self.device)

    def _steps(self, k: int) -> int:
        work = self.sample.rows.nnz + len(self.sample.weights) * k**2 * bool(self.objective.missing)
        return int(np.clip(WORK / work, FEWEST_STEPS, MOST_STEPS)) // (3 if self.provisional else 1)

    def _fitted(self, start: Floats, frozen: Mask, steps: int) -> Solution[Parts]:
        batch, objective, xp = self._batch, self.objective, self.device.namespace
        components, free = self.device.put(start), np.flatnonzero(~frozen).tolist()
        embeddings = self.device.put(np.zeros((len(self.sample.weights), start.shape[1])))
        plain = objective._replace(l1=0.0, l2=0.0)  # until the scales are balanced
        vague = Belief(*map(self.device.put, self._vague_belief(start)))
        embeddings, _, sums = nmf.embed(
            batch, components, embeddings, COLD_SWEEPS // 2, plain, vague
        )
        nothing, loss = float(xp.sum(batch.feature_squares)) / 2 + 1e-300, np.inf
        for _ in range(steps):
            scales = xp.clip(_balance(components, sums, objective), 1e-30, 1e30)
            belief = Belief.of(sums, components, objective).rescaled(1 / scales)
            fitted = components * scales
            embeddings, losses, sums = nmf.embed(
                batch, fitted, embeddings / scales, SWEEPS, objective, belief
            )
            components = nmf.refit(fitted, sums, free * SWEEPS, objective)
            previous = loss
            loss = float(batch.weights @ losses + sums.weight * xp.sum(objective.penalties(fitted)))
            if settled := abs(previous - loss) <= TOLERANCE * loss:
                break
        on_host = Sums(*map(to_host, vars(sums).values()))
        parts = Parts(np.ascontiguousarray(to_host(components)), on_host, np.zeros(len(frozen)))
        return Solution(parts, "solved" if settled else "inexact", loss / nothing)

    def _vague_belief(self, components: Floats) -> Belief:
        """That every feature is rather noisy for its size, and any component might make a row."""
        weights, squares = self.sample.unbiased_weights, to_host(self._batch.feature_squares)
        noise = VAGUE * (squares + 1e-20 * squares.sum() + 1e-100) / weights.sum()
        reach = len(noise) / VAGUE / ((1 / noise) @ components**2 + 1e-100)
        return Belief(np.sqrt(reach) / len(reach), np.diag(reach / len(reach)), noise)

    def _seeds(self, parts: Parts, n: int) -> Floats:
        """What is left unexplained in n rows, which are drawn by how much that is."""
        if n <= 0:
            return parts.components[:, :0]
        embeddings, losses, _ = parts.embedded(self.sample, self.objective._replace(l1=0.0, l2=0.0))
        chances = np.maximum(losses * self.sample.unbiased_weights, 0) + 1e-300
        drawn = self.rng.choice(len(chances), n, p=chances / chances.sum())
        rows = np.nan_to_num(self.sample.rows[drawn].toarray().T)
        rest = np.maximum(rows - parts.components @ embeddings[drawn].T, 0)
        jitter = unit_columns(rows * self.rng.random(rows.shape))  # a row may be drawn twice
        seeds: Floats = rest + 0.05 * rest.max(axis=0) * jitter
        return seeds


def _balance(components: Array, sums: Sums, objective: Objective) -> Array:
    """Factors for the components that make the penalties least, or else make each sum to 1."""
    xp = array_namespace(components)
    total, squares = xp.sum(components, axis=0) + 1e-100, xp.sum(components**2, axis=0)
    l1, l2, _ = objective
    if not l1 and not l2:
        return 1 / xp.where(squares > 0, total, 1.0)
    usage = sums.gram[-1, :-1] / sums.weight
    energy = xp.linalg.diagonal(sums.gram)[:-1] / sums.weight
    scales, is_alive = xp.ones_like(total), (squares > 0) & (usage > 0)
    for _ in range(8):
        down = l1 * total * scales + l2 * squares * scales**2
        up = l1 * usage / scales + l2 * energy / scales**2
        scales = scales * xp.where(is_alive, (up + 1e-300) / (down + 1e-300), 1.0) ** (1 / 3)
    return scales


def _distinct(parts: Parts) -> Mask:
    """The components that are used, and not copies of an earlier one in all their features."""
    usage = parts.sums.gram[-1, :-1]
    amounts = parts.components * usage
    directions = unit_columns(amounts / (amounts.sum(axis=1, keepdims=True) + 1e-300))
    is_copy = (np.triu(directions.T @ directions, 1) > DUPLICATE).any(axis=0)
    alive: Mask = (usage > 0) & (parts.components.sum(axis=0) > VANISHED) & ~is_copy
    return alive
