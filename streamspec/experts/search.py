"""Search for the best mixture on the sample: EM from the given starts, and then local moves.

The moves lead out of a local optimum. They turn the gate on or off, drop, add or split an expert,
or reassign rows, much as in Ueda, Nakano, Ghahramani and Hinton, "SMEM Algorithm for Mixture
Models".
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from streamspec.experts.em import SampleEM, SampleFit
from streamspec.types import Floats

N_SWAP_MOVES = 4
N_PARTITION_MOVES = 2
MIN_GAIN_PER_ROW = 0.03
"""After a round of moves that gains fewer nats, further ones wait for the next refresh."""
MAX_SWAP_RANK = 8
"""With more inputs, lines seldom come close over a whole region, so swaps seldom help."""
WORST_ROWS_SHARE = 0.03


@dataclass(frozen=True)
class MixtureSearch:
    """A randomised local search over mixtures of up to k experts."""

    em: SampleEM
    k: int
    rng: np.random.Generator

    def run(self, starts: list[SampleFit]) -> SampleFit:
        """Return the fit of the highest score that these starts lead to."""
        best = self._prune(self.em.run(starts))
        for _ in range(self.k + 2):
            previous = best
            best = self._prune(self.em.run([previous, *self._propose_moves(previous)]))
            has_new_structure = best.k != previous.k or best.is_gated != previous.is_gated
            min_gain = 0.0 if has_new_structure else MIN_GAIN_PER_ROW * self.em.n
            if best.score < previous.score + 2 + min_gain:
                return max(previous, best, key=lambda fit: fit.score)
        return best

    def _propose_moves(self, fit: SampleFit) -> Iterator[SampleFit]:
        em, responsibilities = self.em, fit.posterior.responsibilities
        to_grow = fit
        if fit.k > 1:
            yield em.fit_to_responsibilities(responsibilities, fit.params, not fit.is_gated)
            # This is the log-likelihood that would be lost without each expert.
            losses = -np.log(np.maximum(1 - responsibilities, 1e-12)) @ em.data.weights
            smaller = self._drop_expert(fit, int(np.argmin(losses)))
            yield smaller
            if fit.k >= self.k:
                to_grow = smaller
        if to_grow.k < self.k:
            yield self._add_expert(to_grow)
            yield from self._split_expert(to_grow)
        if fit.is_gated and em.line.rank:
            for _ in range(N_PARTITION_MOVES):
                yield self._partition_by_input(fit)
        elif fit.k > 1 and 0 < em.line.rank <= MAX_SWAP_RANK:
            for _ in range(N_SWAP_MOVES):
                yield self._swap_tails(fit)

    def _drop_expert(self, fit: SampleFit, expert: int) -> SampleFit:
        kept = np.delete(np.arange(fit.k), expert)
        params = fit.params.take(kept)
        is_gated = fit.is_gated and len(kept) > 1
        if not is_gated:
            params = params.with_weights(fit.counts[kept])
        return self.em.evaluate(params, fit.dof[kept], is_gated)

    def _add_expert(self, fit: SampleFit) -> SampleFit:
        """Give the least likely rows, and the outliers, to a new expert."""
        log_densities, old = fit.posterior.log_densities, fit.posterior.responsibilities
        is_taken = log_densities <= np.quantile(log_densities, WORST_ROWS_SHARE)
        is_taken |= old.sum(axis=0) < 0.5
        responsibilities = np.vstack([old * ~is_taken, is_taken])
        return self.em.fit_to_responsibilities(responsibilities, fit.params, fit.is_gated)

    def _split_expert(self, fit: SampleFit) -> Iterator[SampleFit]:
        """Split a large, noisy expert: by its residuals, by its predictions, and by an input.

        The first split is for a mixture without a gate, and the other two start a gate.
        """
        old = fit.posterior.responsibilities
        expert = self._draw_index(fit.counts * np.sqrt(fit.params.noise))
        residuals = fit.posterior.residuals[expert]
        splits = [] if fit.is_gated else [(residuals > 0, False)]
        if self.em.line.rank:
            predictions = self.em.data.targets - residuals
            for values in (predictions, self._draw_input(residuals, old[expert])):
                splits.append((values > np.average(values, weights=old[expert] + 1e-9), True))
        for is_taken, is_gated in splits:
            responsibilities = np.vstack([old, old[expert] * is_taken])
            responsibilities[expert] *= ~is_taken
            yield self.em.fit_to_responsibilities(responsibilities, fit.params, is_gated)

    def _partition_by_input(self, fit: SampleFit) -> SampleFit:
        """Restart the gate, by giving each expert a random interval of one input."""
        residuals = fit.posterior.residuals[0]
        values = self._draw_input(residuals, np.ones(len(residuals)))
        values = values + 1e-6 * self.em.data.targets  # this breaks ties
        cuts = np.quantile(values, np.sort(self.rng.uniform(0.1, 0.9, fit.k - 1)))
        responsibilities = np.eye(fit.k)[:, np.searchsorted(cuts, values)]
        return self.em.fit_to_responsibilities(responsibilities, fit.params, is_gated=True)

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
        """Yield the pairs of experts whose lines differ by no more than their sampling error."""
        posterior = fit.posterior
        variances = fit.params.noise * fit.dof / np.maximum(fit.counts, 1)
        for a, b in combinations(range(fit.k), 2):
            weights = posterior.responsibilities[[a, b]].sum(axis=0) + 1e-200
            differences = posterior.residuals[a] - posterior.residuals[b]
            distance = np.average(differences**2, weights=weights)
            if distance < (variances[a] + variances[b]) * np.log(self.em.n + 1):
                yield a, b

    def _draw_input(self, residuals: Floats, responsibilities: Floats) -> Floats:
        """Draw a centred input, in proportion to how well it explains the size of the residuals."""
        weights = responsibilities * self.em.data.weights + 1e-12
        inputs = self.em.data.inputs[1:]
        inputs = inputs - np.average(inputs, 1, weights)[:, None]
        explained = (inputs @ (weights * np.abs(residuals))) ** 2 / (inputs**2 @ weights + 1e-12)
        values: Floats = inputs[self._draw_index(explained)]
        return values

    def _draw_index(self, weights: Floats) -> int:
        weights = weights + 1e-200
        return int(self.rng.choice(len(weights), p=weights / weights.sum()))
