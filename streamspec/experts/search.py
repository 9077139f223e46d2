"""Search for the best mixture on the sample: EM from the given starts, and then local moves.

The moves lead out of a local optimum. They turn the gate on or off, drop, add or split an expert,
or swap rows between two, much as in Ueda, Nakano, Ghahramani and Hinton, "SMEM Algorithm for
Mixture Models".
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from streamspec.experts.em import SampleEM, SampleFit
from streamspec.experts.partitions import choose_group, find_marked_groups, find_split
from streamspec.types import Floats, Integers, Mask

MAX_SWAP_RANK = 8
"""With more inputs, lines seldom come close over a whole region, so swaps seldom help."""
WORST_ROWS_SHARE = 0.03


class Effort(NamedTuple):
    """How widely a search looks."""

    n_replaced: int  # the weakest experts, each of which a round tries to replace
    n_swaps: int  # in each round
    min_gain: float  # nats a row; a round that gains less, and keeps the structure, is the last
    min_gated_gain: float  # the same with a gate, which gains a little in every round


LIGHT, THOROUGH = Effort(1, 2, np.inf, np.inf), Effort(2, 16, 0.0, 0.03)


@dataclass(frozen=True)
class MixtureSearch:
    """A local search over mixtures of up to k experts. Only its swaps are random."""

    em: SampleEM
    k: int
    effort: Effort
    rng: np.random.Generator

    def run(self, starts: list[SampleFit]) -> SampleFit:
        """Return the fit of the highest score that these starts lead to."""
        best = self.refine(starts)
        for _ in range(self.k + 2):
            previous = best
            best = self.refine([previous, *self._propose_moves(previous)])
            has_new_structure = best.k != previous.k or best.is_gated != previous.is_gated
            min_gain = self.effort.min_gated_gain if best.is_gated else self.effort.min_gain
            if best.score < previous.score + 2 + (0 if has_new_structure else min_gain * self.em.n):
                return max(previous, best, key=lambda fit: fit.score)
        return best

    def refine(self, starts: list[SampleFit]) -> SampleFit:
        """Run EM without moves, and drop any experts that the best fit does not need."""
        return self._prune(self.em.run(starts))

    def add_marked_group(self, fit: SampleFit) -> Iterator[SampleFit]:
        """Give an expert to the category or the target value that gains most, if any does."""
        is_taken = choose_group(self.em, fit, self._marked_groups) if self.k > 1 else None
        if is_taken is not None:
            for smaller in self._make_room(fit):
                yield self._add_expert(smaller, is_taken, is_gated=True)

    @cached_property
    def _marked_groups(self) -> list[tuple[Integers, float]]:
        return find_marked_groups(self.em)

    def _propose_moves(self, fit: SampleFit) -> Iterator[SampleFit]:
        em = self.em
        if self.k == 1:
            return
        if fit.k > 1:
            responsibilities = fit.posterior.responsibilities
            yield em.fit_to_responsibilities(responsibilities, fit.params, not fit.is_gated)
            yield self._drop_expert(fit, self._rank_experts(fit)[0])
        yield from self.add_marked_group(fit)
        for smaller in self._make_room(fit):
            yield self._add_expert(smaller, _find_worst_rows(smaller), smaller.is_gated)
            yield from self._split_expert(smaller)
        if fit.k > 1 and not fit.is_gated and 0 < em.line.rank <= MAX_SWAP_RANK:
            for _ in range(self.effort.n_swaps):
                yield self._swap_tails(fit)

    def _rank_experts(self, fit: SampleFit) -> list[int]:
        """Order the experts by the log-likelihood that would be lost without each."""
        others = np.maximum(1 - fit.posterior.responsibilities, 1e-12)
        order: list[int] = np.argsort(-np.log(others) @ self.em.data.weights).tolist()
        return order

    def _make_room(self, fit: SampleFit) -> list[SampleFit]:
        """Return the fit if it has room for another expert, and else each without a weak one."""
        if fit.k < self.k:
            return [fit]
        weakest = self._rank_experts(fit)[: self.effort.n_replaced]
        return [self._drop_expert(fit, expert) for expert in weakest]

    def _drop_expert(self, fit: SampleFit, expert: int) -> SampleFit:
        kept = np.delete(np.arange(fit.k), expert)
        params = fit.params.take(kept)
        is_gated = fit.is_gated and len(kept) > 1
        if not is_gated:
            params = params.with_weights(fit.counts[kept])
        return self.em.evaluate(params, fit.dof[kept], is_gated)

    def _add_expert(self, fit: SampleFit, is_taken: Mask, is_gated: bool) -> SampleFit:
        """Give these rows to a new expert, whose gate starts as that of the one that had most."""
        old, gate = fit.posterior.responsibilities, fit.params.gate
        parent = np.argmax(old @ is_taken)
        gate = np.vstack([gate, gate[parent]])
        gate[-1, 0] += np.log(min((is_taken.sum() + 1) / (old[parent].sum() + 1), 1))
        responsibilities = np.vstack([old * ~is_taken, is_taken])
        return self.em.fit_to_responsibilities(responsibilities, fit.params, is_gated, gate)

    def _split_expert(self, fit: SampleFit) -> Iterator[SampleFit]:
        """Split the expert of the largest errors: along an input, or else by its residuals' signs.

        The first split starts a gate, and the second is for a mixture that has none.
        """
        expert = int(np.argmax(fit.counts * fit.params.noise))
        is_member = _assign_rows(fit) == expert
        if (is_taken := find_split(self.em, is_member)) is not None:
            yield self._add_expert(fit, is_taken, is_gated=True)
        if not fit.is_gated:
            is_above = is_member & (fit.posterior.residuals[expert] > 0)
            yield self._add_expert(fit, is_above, is_gated=False)

    def _swap_tails(self, fit: SampleFit) -> SampleFit:
        """Swap two experts' rows along one input, beyond a point where their lines meet."""
        responsibilities, inputs = fit.posterior.responsibilities.copy(), self.em.data.inputs
        pair = self.rng.choice(fit.k, 2, replace=False)
        values = inputs[self.rng.integers(1, len(inputs))]
        shared_row = self._draw_index(responsibilities[pair].prod(axis=0))
        responsibilities[pair] = np.where(
            values > values[shared_row], responsibilities[pair[::-1]], responsibilities[pair]
        )
        return self.em.fit_to_responsibilities(responsibilities, fit.params, is_gated=False)

    def _prune(self, fit: SampleFit) -> SampleFit:
        """Drop experts that repeat another's line, or have hardly more rows than coefficients."""
        while fit.k > 1:
            redundant: list[int] = np.flatnonzero(fit.counts < 1.3 * fit.dof + 3).tolist()
            redundant += [expert for pair in self._find_duplicates(fit) for expert in pair]
            if not redundant:
                break
            smallest = redundant[int(np.argmin(fit.counts[redundant]))]
            fit = self.em.run([self._drop_expert(fit, smallest)])
        return fit

    def _find_duplicates(self, fit: SampleFit) -> Iterator[tuple[int, int]]:
        """Yield the pairs of experts whose lines differ by no more than their sampling error.

        An expert of a spike is no duplicate, even if a noisy expert's line passes through it.
        """
        posterior, data = fit.posterior, self.em.data
        on_spike = posterior.responsibilities @ (
            data.weights * np.isin(data.targets, self.em.spikes[:1])
        )
        variances = fit.params.noise * fit.dof / np.maximum(fit.counts, 1)
        for a, b in combinations(np.flatnonzero(on_spike <= 0.9 * fit.counts).tolist(), 2):
            weights = posterior.responsibilities[a] + posterior.responsibilities[b] + 1e-200
            differences = posterior.residuals[a] - posterior.residuals[b]
            distance = differences**2 @ weights / weights.sum()
            if distance < (variances[a] + variances[b]) * np.log(self.em.n + 1):
                yield a, b

    def _draw_index(self, weights: Floats) -> int:
        weights = weights + 1e-200
        return int(self.rng.choice(len(weights), p=weights / weights.sum()))


def _assign_rows(fit: SampleFit) -> Integers:
    """Return each row's likeliest expert."""
    experts: Integers = fit.posterior.responsibilities.argmax(axis=0)
    return experts


def _find_worst_rows(fit: SampleFit) -> Mask:
    """Find the least likely rows, and the outliers."""
    log_densities = fit.posterior.log_densities
    rank = int(WORST_ROWS_SHARE * len(log_densities))
    is_worst: Mask = log_densities <= np.partition(log_densities, rank)[rank]
    is_worst |= fit.posterior.responsibilities.sum(axis=0) < 0.5
    return is_worst
