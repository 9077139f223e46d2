"""A mixture with its sufficient statistics, which online EM updates between refreshes.

After Cappé and Moulines, "On-line Expectation-Maximization Algorithm for Latent Data Models".
"""

from dataclasses import dataclass, replace

import numpy as np

from streamspec.experts.em import (
    SampleEM,
    SampleFit,
    differentiate_score,
    prior_from_line,
    squared_errors,
)
from streamspec.sketches.gram import Gram
from streamspec.solvers.mixture_regression import (
    MIN_MIXING_WEIGHT,
    ExpertParams,
    WeightedPoints,
    e_step,
    expert_grams,
    gate_step,
    m_step,
    variance_inflation,
)
from streamspec.solvers.ridge import RidgeLine
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Mask

MAX_MSE_RATIO = 0.99
"""The mixture predicts only while its squared error is below this share of the line's."""
MSE_WINDOW_ROWS = 4096
"""The two errors are averaged over about so many rows, or a quarter of a shorter stream."""
MAX_STEP_MULTIPLIER = 12.0


@stored("expert_search")
@dataclass(frozen=True)
class LastSearch:
    """What the latest search knew, from which a refresh tells whether to search again."""

    weight: float  # of the stream's rows at that time, which has decayed since
    k: int  # the most experts that it allowed
    log_density: float  # of its result, for each sampled row on average


@stored("experts", params="regimes", is_quiet="quiet", mse="errors", is_fallback="stands_by")
@dataclass(frozen=True)
class OnlineMixture:
    """A mixture of k experts. Its statistics are running means over the stream."""

    params: ExpertParams
    grams: Floats  # (k, D + 1, D + 1); of the points, weighted by the responsibilities
    shares: Floats  # (k,); the responsibilities
    curvature: Floats  # (k, D, D); of the gate
    inflation: Floats  # (k,); of the coefficients' variance, because rows have no labels
    dof: Floats  # (k,)
    is_quiet: Mask  # (k,); such a line is frozen until a refresh, or a new regime would attract it
    weight: float  # Σ w over the rows
    squared_weight: float  # Σ w²
    mse: Floats  # (2,); the recent mean squared errors of the line and of the mixture
    is_fallback: bool = False  # a single expert that is used only if outliers ruin the line
    last_search: LastSearch | None = None  # None if there was none with the present features

    @classmethod
    def from_fit(cls, fit: SampleFit, em: SampleEM, weight: float) -> "OnlineMixture":
        """Start from a fit to a sample that stands for this weight of rows."""
        posterior, data, n = fit.posterior, em.data, em.n
        _, curvature = differentiate_score(posterior, data, fit.mse)
        return cls(
            params=fit.params,
            grams=expert_grams(posterior, fit.params, data) / n,
            shares=fit.counts / n,
            curvature=curvature / n,
            inflation=variance_inflation(posterior, data),
            dof=fit.dof,
            is_quiet=np.zeros(fit.k, bool),
            weight=weight,
            squared_weight=weight**2 / n,
            mse=np.array(em.estimate_mse(posterior, fit.dof, fit.is_gated)),
        )

    @classmethod
    def from_line(cls, gram: Gram) -> "OnlineMixture":
        """Present the least-squares line of a Gram matrix as the only expert."""
        line, grams = gram.line, gram.means[None]
        return cls(
            params=ExpertParams.without_gate(line.coefficients[None], line.noise_variance),
            grams=grams,
            shares=np.ones(1),
            curvature=0 * grams[:, 1:, 1:],
            inflation=np.ones(1),
            dof=np.full(1, line.dof),
            is_quiet=np.zeros(1, bool),
            weight=gram.weight or 1,
            squared_weight=gram.squared_weight or 1,
            mse=np.ones(2),
        )

    def __len__(self) -> int:
        return len(self.params)

    @property
    def effective_size(self) -> float:
        """The effective number of rows that the statistics rest on."""
        return self.weight**2 / self.squared_weight

    @property
    def counts(self) -> Floats:
        """Each expert's part of the effective size."""
        return self.shares * self.effective_size

    @property
    def step_multiplier(self) -> float:
        """By how much the steps are lengthened, since EM is slow where the lines overlap."""
        return min(2 * float(self.inflation.max()) - 1, MAX_STEP_MULTIPLIER)

    @property
    def beats_line(self) -> bool:
        """Whether the mixture's mean has lately predicted better than least squares."""
        return bool(self.mse[1] < MAX_MSE_RATIO * self.mse[0])

    def decay(self, factor: float) -> "OnlineMixture":
        """Multiply every row's weight by a factor."""
        if factor == 1:
            return self
        search = self.last_search
        return replace(
            self,
            weight=self.weight * factor,
            squared_weight=self.squared_weight * factor**2,
            last_search=search and replace(search, weight=search.weight * factor),
        )

    def update(
        self, data: WeightedPoints, line_before: RidgeLine, line_after: RidgeLine
    ) -> "OnlineMixture":
        """Score the predictions for a minibatch, and then take one step of online EM with it.

        The lines are those without and with the minibatch. The products of their errors add up to
        the squared errors of a line that learns after every row, which is the one to beat.
        """
        params, weight = self.params, float(data.weights.sum())
        data = data._replace(weights=data.weights / weight)
        posterior = e_step(params, data)
        share = weight / (self.weight + weight)
        step = 1 - (1 - share) ** self.step_multiplier
        mse_step = 1 - (1 - share) ** max(4, self.effective_size / MSE_WINDOW_ROWS)

        before, of_mixture = squared_errors(posterior, data, line_before)
        after, _ = squared_errors(posterior, data, line_after)
        mse = np.array([np.sqrt(before * after), of_mixture]) @ data.weights
        new = replace(
            self,
            grams=(1 - step) * self.grams + step * expert_grams(posterior, params, data),
            shares=(1 - step) * self.shares + step * posterior.responsibilities @ data.weights,
            weight=self.weight + weight,
            squared_weight=self.squared_weight + weight**2 * float(data.weights @ data.weights),
            mse=(1 - mse_step) * self.mse + mse_step * mse,
        )
        if params.is_gated:
            gradient, curvature = differentiate_score(posterior, data, float(self.mse[1]))
            curvature = (1 - step) * self.curvature + step * curvature
            n = new.effective_size
            gate = params.gate + gate_step(gradient * step * n, curvature * n)
            new = replace(new, params=replace(params, gate=gate), curvature=curvature)
        return new._maximise(line_after)

    def merge(self, other: "OnlineMixture", line: RidgeLine) -> "OnlineMixture":
        """Pool the statistics of another shard that has the same experts, in the same order."""
        weight = self.weight + other.weight

        def pool(mine: Floats, theirs: Floats) -> Floats:
            return mine + other.weight / weight * (theirs - mine)

        pooled = replace(
            self,
            params=replace(self.params, gate=pool(self.params.gate, other.params.gate)),
            grams=pool(self.grams, other.grams),
            shares=pool(self.shares, other.shares),
            curvature=pool(self.curvature, other.curvature),
            weight=weight,
            squared_weight=self.squared_weight + other.squared_weight,
            mse=pool(self.mse, other.mse),
        )
        return pooled._maximise(line)

    def transform(
        self, to_new: Floats, to_old: Floats, indicators: Integers, values: Integers
    ) -> "OnlineMixture":
        """Change coordinates, given the matrices that take old points to new ones and back.

        `indicators` and `values` are the new positions of the features that are missing for the
        first time. The noise that each adds starts at the variance that its value explained.
        """
        target_scale, inputs = to_old[-1, -1], to_old[:-1, :-1]
        lines = transform_lines(self.params.lines, to_old)
        variances = self.params.variances @ inputs / target_scale**2
        variances[:, indicators] += lines[:, values] ** 2
        adds_little_noise = bool(variances[0, indicators].sum() < variances[0, 0] / 4)
        search = self.last_search
        if (
            search
            and len(to_new) == len(to_old)
            and np.allclose(to_new @ to_old, np.eye(len(to_new)))
        ):
            search = replace(search, log_density=search.log_density + float(np.log(target_scale)))
        else:
            search = None
        return replace(
            self,
            params=ExpertParams(lines, variances, self.params.gate @ inputs),
            grams=to_new @ self.grams @ to_new.T,
            curvature=to_new[:-1, :-1] @ self.curvature @ to_new[:-1, :-1].T,
            mse=self.mse / target_scale**2,
            is_fallback=self.is_fallback and adds_little_noise,
            last_search=search,
        )

    def recalibrate(self, fit: SampleFit, em: SampleEM) -> "OnlineMixture":
        """Keep the statistics, and take what only the sample can tell from their own fit to it."""
        new = OnlineMixture.from_fit(fit, em, weight=1)
        return replace(
            self, params=new.params, inflation=new.inflation, is_quiet=new.is_quiet, mse=new.mse
        )

    def inherit_mse_ratio(self, predecessor: "OnlineMixture") -> "OnlineMixture":
        """Replace the sample's estimate of the gain over the line by the one measured online."""
        of_line, of_mixture = predecessor.mse + 1e-300
        return replace(self, mse=self.mse[0] * np.array([1, min(of_mixture / of_line, 1)]))

    def take(self, experts: Integers) -> "OnlineMixture":
        """Select experts by position."""
        return replace(
            self,
            params=self.params.take(experts),
            grams=self.grams[experts],
            shares=self.shares[experts],
            curvature=self.curvature[experts],
            inflation=self.inflation[experts],
            dof=self.dof[experts],
            is_quiet=self.is_quiet[experts],
        )

    def append_quiet(self, quiet: "OnlineMixture") -> "OnlineMixture":
        """Append experts that have no rows at present, with next to no weight in the gate."""
        gate = np.tile(self.shares @ self.params.gate, (len(quiet), 1))
        gate[:, 0] += np.log(MIN_MIXING_WEIGHT)
        return replace(
            self,
            params=self.params.concatenate(replace(quiet.params, gate=gate)),
            grams=np.concatenate([self.grams, quiet.grams]),
            shares=np.concatenate([self.shares, 0 * quiet.shares]),
            curvature=np.concatenate([self.curvature, 0 * quiet.curvature]),
            inflation=np.concatenate([self.inflation, quiet.inflation]),
            dof=np.concatenate([self.dof, quiet.dof]),
            is_quiet=np.concatenate([self.is_quiet, np.ones(len(quiet), bool)]),
        )

    def _maximise(self, line: RidgeLine) -> "OnlineMixture":
        """Take an M-step. An expert with few recent rows skips it, or the prior would erase it."""
        old, sums = self.params, self.grams * self.effective_size
        new, dof = m_step(old, sums, self.counts, prior_from_line(line))
        is_updated = (self.counts > 3 * (self.dof + 3)) & ~self.is_quiet
        params = old.concatenate(new).take(np.arange(len(old)) + len(old) * is_updated)
        if not params.is_gated:
            params = params.with_weights(self.shares)
        return replace(self, params=params, dof=np.where(is_updated, dof, self.dof))


def transform_lines(lines: Floats, to_old: Floats) -> Floats:
    """Express (k, D) lines in new coordinates, given the matrix that takes new points to old."""
    transformed: Floats = (lines @ to_old[:-1, :-1] - to_old[-1, :-1]) / to_old[-1, -1]
    return transformed
