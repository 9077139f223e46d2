"""Spectral experts: a gated mixture of linear regressions, from moments and EM.

The model is y = βₕ·z + noiseₕ for z = (1, x), where a softmax gate picks the expert h from x. Let
r be the residual of the least-squares line, and δₕ the difference of βₕ from that line. A refresh
takes these steps, which `_solve` has in order:

1. Take the moments of r² and r³ against z, which the sketch has summed over the whole stream.
2. Regress them on z⊗z and z⊗z⊗z, under low rank. That gives Σ π δδᵀ and Σ π δ⊗δ⊗δ.
3. Whiten the latter by the former. The tensor power method then gives the δs and the weights π.
4. Run EM on a sample of rows from that estimate, from the current experts and from one line. There
   are no random starts. Local moves choose the number of experts, and whether they have a gate.

The engine adopts the result unless it is clearly worse on the validation set. Between refreshes,
each flush is a step of online EM, and `drift` corrects the predictions after each row.

Steps 1 to 3 follow Chaganty and Liang, "Spectral Experts for Estimating Mixtures of Linear
Regressions", and the gate Jacobs, Jordan, Nowlan and Hinton, "Adaptive Mixtures of Local Experts".
"""

from dataclasses import dataclass, replace

import numpy as np

from streamspec.core.algorithm import Algorithm, Context, Proposal
from streamspec.core.clock import limit_decay
from streamspec.core.events import Event, StreamPosition
from streamspec.core.history import Mixtures
from streamspec.core.suggestion import Suggestion, candidate_ks, explain_search, gains_by_k
from streamspec.core.tracking import Labels
from streamspec.errors import Unsolvable
from streamspec.experts.buffer import RegressionBuffer
from streamspec.experts.dates import select_date_parts
from streamspec.experts.drift import DriftSettings, Follower, place_alerts
from streamspec.experts.online import OnlineMixture
from streamspec.experts.polish import (
    compare_on_validation_set,
    hold_out,
    mean_log_density,
    polish_estimates,
    select_estimate,
)
from streamspec.experts.publish import MIN_ROWS, build_snapshot, explain_model
from streamspec.experts.rule_search import add_rules
from streamspec.experts.sketch import RegressionSketch, RegressionSketchConfig
from streamspec.experts.snapshot import ExpertSnapshot
from streamspec.experts.spectral import (
    NO_ESTIMATES,
    MomentEstimates,
    decompose_moments,
    regress_moments,
)
from streamspec.experts.state import ExpertState
from streamspec.sketches.residual_moments import MomentConfig
from streamspec.solvers.device import choose_device
from streamspec.solvers.mixture_regression import e_step
from streamspec.types import Floats, Integers, Token

MAX_EXPERTS = 64
MAX_DIRECTIONS = 14
"""The third moment is kept in at most so many directions. Its size grows as their sixth power."""
MIN_UNPOLISHED_DIRECTIONS = 10
"""Without EM to fall back on, spare directions are kept for the lines that have yet to come."""


@dataclass(frozen=True, kw_only=True)
class ExpertAlgorithm(Algorithm[ExpertState, RegressionBuffer, ExpertSnapshot]):
    """The settings of `SpectralExperts`, and its pure steps."""

    method: str
    solver: str
    max_features: int
    categorical_columns: tuple[Token, ...]
    target: str = ""
    follow_drift: bool = True

    has_warm_start = True
    auto_k = 8

    def prepare(self, state: ExpertState, context: Context) -> ExpertState:
        """Choose the parts of dates that pay."""
        return state.use_date_parts(select_date_parts(state.full_sketch))

    def propose(
        self, state: ExpertState, context: Context, rng: np.random.Generator
    ) -> Proposal[ExpertState]:
        """Solve for new experts, and give them the ids of those that they continue."""
        _check_enough_rows(context)
        has_half_life = self.half_life is not None
        if has_half_life and self._identifiable_k(state.sketch) < min(len(state.experts), self.k):
            raise Unsolvable("too few recent rows to replace the current experts")
        current = state.mixture if state.mixture and len(state.mixture) <= self.k else None
        mixture, estimates = self._solve(state.sketch, current, context, rng)
        if mixture and context.is_provisional:
            # More rows are on their way, and can test its predictions before they are used.
            mixture = mixture.inherit_mse_ratio(state.experts)
        proposed = state.replace_mixture(mixture, self.k, has_half_life)
        reason = explain_model(proposed, len(mixture) if mixture else 1, self.k)
        # Dropping an expert always loses a little likelihood, which the search has weighed already.
        return Proposal(proposed, reason, estimates.residuals, retires_ids=False)

    def _solve(
        self,
        sketch: RegressionSketch,
        current: OnlineMixture | None,
        context: Context,
        rng: np.random.Generator,
    ) -> tuple[OnlineMixture | None, MomentEstimates]:
        """Find the best mixture, or None if one line is enough, and the moments' own estimates.

        The estimates are empty if there was no reason to search.
        """
        k = self._identifiable_k(sketch)
        estimates = NO_ESTIMATES

        def estimate() -> MomentEstimates:
            nonlocal estimates
            moments = sketch.residual_moments(self._moment_config)
            device = choose_device(self.device, moments.cubes.sums.size)
            nuclear_solver = self.solver if self.method == "nuclear" else None
            tensors = regress_moments(moments, k, nuclear_solver, device)
            estimates = decompose_moments(tensors, sketch.line, k, device, rng)
            return estimates

        if self.polish:
            has_half_life = self.half_life is not None
            mixture = polish_estimates(sketch, estimate, current, k, has_half_life, context, rng)
        else:
            mixture = select_estimate(sketch, estimate())
        return mixture, estimates

    def validate(self, current: ExpertState, proposed: ExpertState) -> tuple[Floats, Floats]:
        """Return each validation row's gain in score, and its weight."""
        new, old = proposed.experts.params, current.experts.params
        return compare_on_validation_set(proposed.sketch, new, old)

    def update(
        self,
        state: ExpertState,
        buffer: RegressionBuffer,
        decay: float,
        weights: Floats,
        rng: np.random.Generator,
    ) -> ExpertState:
        """Decay the state, add the buffer's rows to the sketch, and take a step of online EM."""
        decay = limit_decay(decay, state.full_sketch.gram.weight)
        if not len(weights):
            return state.decay(decay)
        cells = buffer.to_cells(weights, set(state.full_sketch.stats.legacy_features))
        features = state.encoder.features
        recent = self.start_follower(state).learn_raw(features, cells.to_raw_rows(features))
        state = replace(state, recent=recent, target=self.name_target(state, buffer)).decay(decay)
        return state.update(cells, weights, self._sketch_config, self.polish, rng)

    def name_target(self, state: ExpertState, buffer: RegressionBuffer) -> str:
        """Return the target's name: the user's own, or else the latest that a source gave."""
        return self.target or buffer.target or state.target

    def start_follower(self, state: ExpertState) -> Follower:
        """Return the state's model with its trackers, ready for the rows that come next."""
        settings = DriftSettings(self.follow_drift, self.false_alarm_rate)
        if settings not in state.followers:
            n_rows = state.sketch.stats.n_rows
            snapshot = build_snapshot(state, n_rows, "", self.max_features, with_errors=False)
            line_is_expert, has_mixture = not state.uses_mixture, bool(state.mixture)
            state.followers[settings] = Follower.start(
                snapshot, state.sketch, state.recent, line_is_expert, has_mixture, settings
            )
        return state.followers[settings].copy()

    def list_alerts(self, state: ExpertState, position: StreamPosition) -> list[Event]:
        """Return the shifts that were found in the rows of the last buffer."""
        return place_alerts(state.recent.alerts, position)

    def merge(
        self, state: ExpertState, other: ExpertState, rng: np.random.Generator
    ) -> ExpertState:
        """Return the first state's experts with the sketches of both."""
        return state.merge(other, self._sketch_config, self.polish)

    def warm_start(self, state: ExpertState, other: ExpertState) -> ExpertState:
        """Start online EM from the other's experts. A merge could else learn only from a sample."""
        return state.take_experts_of(other) if self.polish and other.mixture else state

    def suggest_k(
        self, state: ExpertState, context: Context, rng: np.random.Generator
    ) -> Suggestion:
        """Let the search choose the number of experts, and score other numbers on held-out rows."""
        _check_enough_rows(context)
        limit = max(self.k, self.auto_k)
        current = state.mixture and replace(state.mixture, last_search=None)  # so that it searches
        mixture, estimates = replace(self, size=limit)._solve(state.sketch, current, context, rng)
        found = len(mixture) if mixture else 1
        training, held_out = hold_out(state.sketch)

        def score(k: int) -> tuple[int, float]:
            trial, _ = replace(self, size=k)._solve(training, None, context, rng)
            params = ExpertState(training, trial, date_parts=state.date_parts).experts.params
            return len(params), mean_log_density(params, held_out)

        scores = gains_by_k(map(score, candidate_ks(min(found + 1, limit), found)))
        reason = explain_search(found, limit, "experts")
        return Suggestion(found, reason, limit, estimates.spectrum, scores=scores)

    def infer_mixtures(
        self, state: ExpertState, buffer: RegressionBuffer, rows: Integers
    ) -> Mixtures:
        """Find the experts' responsibilities for these rows of a flushed buffer."""
        sketch, weights = state.sketch, np.ones(len(buffer.targets))
        cells = buffer.to_cells(weights, set(sketch.stats.legacy_features))
        data = sketch.encode(cells.to_raw_rows(sketch.encoder.features)[rows], weights[rows])
        responsibilities = e_step(state.experts.params, data).responsibilities.T
        explained = responsibilities.sum(axis=1)  # the rest belongs to the outlier component
        return Mixtures(responsibilities / (explained[:, None] + 1e-300), explained)

    def publish(self, state: ExpertState, n_seen: int, reason: str) -> ExpertSnapshot:
        """Return the experts in the user's own units, with the rules for when they apply."""
        return add_rules(build_snapshot(state, n_seen, reason, self.max_features), state)

    def label(self, state: ExpertState, n_seen: int) -> Labels:
        """Return each expert's equation and weight, without paying for errors or rules."""
        snapshot = build_snapshot(state, n_seen, "", self.max_features, with_errors=False)
        weights = dict(zip(snapshot.ids, snapshot.weights.tolist(), strict=True))
        return Labels(snapshot.labels(), weights)

    def initial_state(self) -> ExpertState:
        """Return the state before any row."""
        return ExpertState()

    def new_buffer(self, previous: RegressionBuffer | None = None) -> RegressionBuffer:
        """Return an empty buffer."""
        if previous is not None:
            return previous.start_next()
        columns = self.categorical_columns
        return RegressionBuffer(named_columns=columns, categorical_columns=columns)

    def max_k(self, state: ExpertState) -> int:
        """Return the limit on experts. Any sketch can be solved for so many."""
        return MAX_EXPERTS

    @property
    def _moment_config(self) -> MomentConfig:
        """The moments that a solve uses."""
        if self.method == "nuclear":
            return MomentConfig(self.k, MAX_DIRECTIONS, keeps_squares=False)
        return MomentConfig(self.k, min(self.k, MAX_DIRECTIONS), keeps_squares=True)

    @property
    def _sketch_config(self) -> RegressionSketchConfig:
        moments = self._moment_config
        if not self.polish:
            n_directions = max(moments.n_directions, MIN_UNPOLISHED_DIRECTIONS)
            moments = moments._replace(n_directions=n_directions)
        return RegressionSketchConfig(self.max_features, moments)

    def _identifiable_k(self, sketch: RegressionSketch) -> int:
        """Return how many of the k experts could each have more rows than parameters."""
        return max(1, min(self.k, int(sketch.gram.effective_size / (sketch.line.dof + 3))))


def _check_enough_rows(context: Context) -> None:
    if context.n_seen < MIN_ROWS:
        raise Unsolvable("there were too few rows to look for experts")
