"""The state of a preference estimator, and the steps that votes and ratings share.

`PreferenceAlgorithm.propose` is a refresh from start to end. It leaves one step, `fit`, to the
subclasses in `rankings` and `ratings`.
"""

import abc
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from streamspec.core.algorithm import Algorithm, Context, Proposal
from streamspec.core.clock import limit_decay
from streamspec.core.history import Mixtures
from streamspec.core.schedule import Schedule
from streamspec.core.suggestion import Suggestion, candidate_ks, explain_search, gains_by_k
from streamspec.core.tracking import (
    RECENT_WEIGHTS,
    ComponentTracker,
    find_quiet,
    match_components,
    quiet_remark,
    trend,
)
from streamspec.errors import Unsolvable
from streamspec.preferences.base_snapshot import PreferenceSnapshot
from streamspec.preferences.buffer import PreferenceBuffer
from streamspec.preferences.holdout import UserSample
from streamspec.preferences.migration import migrate_sketch, needs_migration
from streamspec.preferences.model import PreferenceModelT
from streamspec.preferences.sketch import PreferenceLimits, PreferenceMoments, PreferenceSketch
from streamspec.preferences.spectral import MomentAnalysis, solve_moments
from streamspec.sketches.item_totals import TotalsT
from streamspec.sketches.low_rank import third_moment_rank
from streamspec.sketches.reindexing import Reindexing
from streamspec.solvers.factors import VECTOR_SIZE
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, float32

MAX_GROUPS = 64
MIN_RECENT_USERS_PER_GROUP = 10
"""Under a half-life, it takes this many before a smaller model may replace the current one."""
TREND_ENTRIES = 300_000
"""The size of the subsample on which a group's decline is measured."""

PreferenceSnapshotT = TypeVar("PreferenceSnapshotT", bound=PreferenceSnapshot[Any])


@stored("taste_state", sketch="electorate", tracker="identity")
@dataclass(frozen=True)
class PreferenceState(Generic[TotalsT, PreferenceModelT]):
    """The sketch, the model and the groups' ids, all over one numbering of the items."""

    sketch: PreferenceSketch[TotalsT]
    model: PreferenceModelT
    tracker: ComponentTracker = field(default_factory=ComponentTracker)

    def __post_init__(self) -> None:
        if needs_migration(self.sketch):
            self._migrate()

    def replace_sketch(self, sketch: PreferenceSketch[TotalsT], reindexing: Reindexing) -> Self:
        """Move the groups to an updated sketch's items, and refit the overall scores to it."""
        model = self.model.reindex(reindexing).update_overall(sketch.totals)
        return replace(self, sketch=sketch, model=model, tracker=self.tracker.reindex(reindexing))

    def replace_model(self, model: PreferenceModelT, max_groups: int, decays: bool) -> Self:
        """Install a new model, in which a group that matches a current one keeps its id.

        In a stream that decays, a quiet group is too faint to be found again. It is carried over
        while there are fewer than `max_groups`.
        """
        similarity = self._compute_signatures(model).T @ self._compute_signatures(self.model)
        predecessors, evidence = match_components(similarity), None
        if decays:
            evidence = float(self.sketch.totals.counts.sum())
            quiet = find_quiet(self.model.weights, similarity, max_groups - len(model))
            if len(quiet):
                model = model.append_quiet_groups(self.model.take_groups(quiet))
                predecessors = np.append(predecessors, quiet)
        signatures = self._compute_signatures(model)
        to_previous = signatures.T @ self._compute_signatures(self.model)
        tracker = self.tracker.assign_ids(signatures, predecessors, evidence, None, to_previous)
        return replace(self, model=model, tracker=tracker)

    def to_snapshot(
        self, kind: type[PreferenceSnapshotT], n_seen: int, reason: str, **own_fields: Any
    ) -> PreferenceSnapshotT:
        """Return the groups, by ascending id, as a snapshot that knows no users."""
        model = self.model.take_groups(self.tracker.order)
        return kind(
            ids=tuple(sorted(self.tracker.ids)),
            weights=model.weights.copy(),
            n_seen=n_seen,
            reason=reason,
            items=self.sketch.items.words,
            counts=self.sketch.totals.counts.copy(),
            rare=self.sketch.find_rare_items(),
            model=model,
            users=(),
            user_mixes=np.zeros((0, len(model)), np.float32),
            user_factors=np.zeros((0, VECTOR_SIZE), np.float32),
            shares_users=False,
            has_normal_names=True,
            **own_fields,
        )

    def _compute_signatures(self, model: PreferenceModelT) -> Floats:
        """Return unit columns whose inner products are weighted correlations of groups' scores."""
        shares = self.sketch.totals.counts / self.sketch.totals.counts.sum()
        signatures = (model.scores - shares @ model.scores) * np.sqrt(shares)[:, None]
        is_indifferent = np.linalg.norm(signatures, axis=0) < 1e-9
        signatures[:, is_indifferent] = 1  # so that such a group matches itself
        return float32(signatures / np.linalg.norm(signatures, axis=0))

    def _migrate(self) -> None:
        """Update the state of an older file, in place, while it is being constructed."""
        sketch, reindexing = migrate_sketch(self.sketch)
        model, tracker = self.model.reindex(reindexing), self.tracker.reindex(reindexing)
        vars(self).update(sketch=sketch, model=model, tracker=tracker)


class FittedGroups(NamedTuple, Generic[PreferenceModelT]):
    """A model from `PreferenceAlgorithm.fit`, with what to tell the user about it."""

    model: PreferenceModelT
    residuals: dict[str, float]  # by solver
    why_one_group: str  # shown only if there is one group and more were allowed
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class PreferenceAlgorithm(
    Algorithm[PreferenceState[TotalsT, PreferenceModelT], PreferenceBuffer, PreferenceSnapshotT]
):
    """Sketch users' histories, solve their moments for groups, and fit a model from those."""

    max_users: int
    max_items: int
    method: str = "tensor"

    @property
    def schedule(self) -> Schedule:
        """Refreshes may be far apart, because each reads every active user's entries."""
        return Schedule(max_interval=2**21)

    @property
    def second_moment_only(self) -> bool:
        """Whether `fit` takes no more from the moments than loadings and the number of groups."""
        return False

    @property
    def limits(self) -> PreferenceLimits:
        """The settings that size the sketch."""
        return PreferenceLimits(
            self.k, int(self.max_users), int(self.max_items), self.second_moment_only
        )

    def new_buffer(self, previous: PreferenceBuffer | None = None) -> PreferenceBuffer:
        """Return an empty buffer."""
        return PreferenceBuffer()

    def update(
        self,
        state: PreferenceState[TotalsT, PreferenceModelT],
        buffer: PreferenceBuffer,
        decay: float,
        weights: Floats,
        rng: np.random.Generator,
    ) -> PreferenceState[TotalsT, PreferenceModelT]:
        """Decay the sketch, add the buffer's records, and refit the overall scores."""
        sketch = state.sketch.decay(limit_decay(decay, float(state.sketch.items.frequency.sum())))
        batch = buffer.to_batch(sketch.width, weights, rng)
        return state.replace_sketch(*sketch.update(batch, self.limits, rng))

    def merge(
        self,
        state: PreferenceState[TotalsT, PreferenceModelT],
        other: PreferenceState[TotalsT, PreferenceModelT],
        rng: np.random.Generator,
    ) -> PreferenceState[TotalsT, PreferenceModelT]:
        """Add the other's sketch, and refit the overall scores."""
        return state.replace_sketch(*state.sketch.merge(other.sketch, self.limits, rng))

    def propose(
        self,
        state: PreferenceState[TotalsT, PreferenceModelT],
        context: Context,
        rng: np.random.Generator,
    ) -> Proposal[PreferenceState[TotalsT, PreferenceModelT]]:
        """Solve the moments, fit a model from that estimate, and match its groups to the ids."""
        _check_has_entries(state.sketch)
        decays, n_current = self.half_life is not None, len(state.model)
        users = state.sketch.sample_users()
        analysis = self._analyse_moments(state.sketch, users, rng)
        without_declining = None
        if decays and self.polish and n_current == self.k < MAX_GROUPS:
            without_declining = self._fit_without_declining_group(state, users, rng)
        fitted = without_declining or self.fit(state, analysis, users)
        model, residuals, why_one_group, notes = fitted

        if not (np.isfinite(model.scores).all() and np.isfinite(model.weights).all()):
            raise Unsolvable("the solver gave numbers that are not finite")
        has_few_users = users.weights.sum() < MIN_RECENT_USERS_PER_GROUP * n_current
        if decays and len(model) < n_current and has_few_users:
            raise Unsolvable("too few recent users to replace the current groups")

        new = state.replace_model(model, self.k, decays)
        reason = f"the data supports {len(model)} of {self.k} groups"
        if len(model) == 1 < self.k:
            reason += f": {why_one_group}"
        for note in notes:
            reason += f"; {note}"
        reason += quiet_remark(len(new.model) - len(model))
        if analysis.estimate:
            residuals = residuals | analysis.estimate.residuals
        return Proposal(new, reason, residuals, new.tracker.retires_any_of(state.tracker))

    @abc.abstractmethod
    def fit(
        self,
        state: PreferenceState[TotalsT, PreferenceModelT],
        analysis: MomentAnalysis,
        users: UserSample,
    ) -> FittedGroups[PreferenceModelT]:
        """Turn the moment estimate into a model, or fall back on one group."""

    def validate(
        self,
        current: PreferenceState[TotalsT, PreferenceModelT],
        proposed: PreferenceState[TotalsT, PreferenceModelT],
    ) -> tuple[Floats, Floats]:
        """Return each validation user's mean gain on held-out entries, and the user's weight."""
        if not len(current.model):
            return np.zeros(0), np.zeros(0)
        _, validation = current.sketch.sample_users().split_validation()
        split = validation.hold_out_items()
        gains = proposed.model.score_held_out(split) - current.model.score_held_out(split)
        n_entries = split.sum_by_user(np.ones(len(gains)))
        weights = split.user_weights * np.sqrt(n_entries)
        if self.half_life:  # earlier users may belong to a group that has ended
            weights *= split.user_weights > RECENT_WEIGHTS[1] * split.user_weights.max(initial=0)
        return split.sum_by_user(gains) / np.maximum(n_entries, 1e-9), weights

    def infer_mixtures(
        self,
        state: PreferenceState[TotalsT, PreferenceModelT],
        buffer: PreferenceBuffer,
        rows: Integers,
    ) -> Mixtures:
        """Give each record the mix that its user shows in this buffer. Each user counts once."""
        histories, users = buffer.group_by_user(rows, state.sketch.width)
        mixes = np.ones((len(histories), 1), np.float32)
        if len(state.model) > 1:
            items = state.sketch.items.words
            index = dict(zip(items, range(len(items)), strict=True))
            targets = np.array([index.get(item, -1) for item in buffer.items])
            histories = histories.reindex(Reindexing(targets, len(items)))
            mixes = np.asarray(state.model.infer_profiles(histories).mixes, np.float32)
        return Mixtures(mixes[users], buffer.count_users(rows) / np.bincount(users)[users])

    def max_k(self, state: PreferenceState[TotalsT, PreferenceModelT]) -> int:
        """Return the largest number of groups that the moments have the rank for."""
        return min(third_moment_rank(self.k), MAX_GROUPS)

    def suggest_k(
        self,
        state: PreferenceState[TotalsT, PreferenceModelT],
        context: Context,
        rng: np.random.Generator,
    ) -> Suggestion:
        """Fit with as many groups as the sketch allows, and count those that remain."""
        _check_has_entries(state.sketch)
        max_k = self.k if self.size == "auto" else self.max_k(state)
        widest, users = replace(self, size=max_k), state.sketch.sample_users()
        analysis = widest._analyse_moments(state.sketch, users, rng)
        k = len(widest.fit(state, analysis, users).model)

        moment, spectrum = analysis.moments.second, []
        if moment.weight:
            spectrum = moment.decompose_covariance(len(moment.values))[0].clip(0).tolist()
        scores = gains_by_k(
            replace(self, size=candidate)._score_on_test_set(state, users, rng)
            for candidate in candidate_ks(max(k, analysis.k), k)
        )
        reason = explain_search(k, max_k, "groups")
        return Suggestion(k, reason, max_k, tuple(spectrum), scores=scores)

    def _analyse_moments(
        self, sketch: PreferenceSketch[TotalsT], users: UserSample, rng: np.random.Generator
    ) -> MomentAnalysis:
        moments = sketch.compute_moments(self.limits, rng)
        if not users.histories.n_entries:  # every sampled entry was dropped with its items
            moments = moments.clear()
        return solve_moments(moments, self.k, self.device, rng)

    def _explain_one_group(
        self, sketch: PreferenceSketch[TotalsT], moments: PreferenceMoments, users_differ: bool
    ) -> str:
        """Say why a fit has one group. `users_differ` if it is still personal, by its factors."""
        entry = sketch.entry_noun
        if not moments.second.weight and not sketch.active.users:
            return f"the {entry}s name no user, and a taste takes several by one user"
        if not moments.second.weight:
            return f"each user has just one {entry}, and a taste takes several"
        if not (self.second_moment_only or moments.is_solvable):
            return f"no user has the three {entry}s that the tensor method needs"
        if users_differ:
            return "users differ, but not in groups"
        return "users differ no more than by chance"

    def _fit_without_declining_group(
        self,
        state: PreferenceState[TotalsT, PreferenceModelT],
        users: UserSample,
        rng: np.random.Generator,
    ) -> FittedGroups[PreferenceModelT] | None:
        """Fit k + 1 groups and drop one that is losing its users, or return None if none is.

        While one group gives way to another, the sample holds k + 1, and a fit of k blends two.
        """
        wider = replace(self, size=self.k + 1)
        analysis = wider._analyse_moments(state.sketch, users, rng)
        if analysis.k <= self.k:
            return None
        fitted = wider.fit(state, analysis, users)
        if len(fitted.model) <= self.k:
            return None
        users = users.subsample(TREND_ENTRIES)
        mixes = fitted.model.infer_profiles(users.histories).mixes
        trends = [trend(shares, users.weights) for shares in mixes.T]
        others = np.delete(np.arange(len(fitted.model)), np.argmin(trends))
        return fitted._replace(model=fitted.model.take_groups(others)) if min(trends) < 1 else None

    def _score_on_test_set(
        self,
        state: PreferenceState[TotalsT, PreferenceModelT],
        users: UserSample,
        rng: np.random.Generator,
    ) -> tuple[int, float] | None:
        """Fit without the test users, and return the number of groups and their mean score."""
        analysis = self._analyse_moments(state.sketch, users, rng)
        train, test = users.split_test()
        split = test.hold_out_items()
        if not split.is_large_enough:
            return None
        model = self.fit(state, analysis, train).model
        score = np.average(model.score_held_out(split), weights=split.entry_weights)
        return len(model), float(score)


def _check_has_entries(sketch: PreferenceSketch[TotalsT]) -> None:
    if not sketch.totals.counts.any():
        raise Unsolvable(f"there are no {sketch.entry_noun}s yet")
