"""The steps that votes and ratings share.

`PreferenceAlgorithm.propose` is a refresh from start to end. It leaves one step, `fit`, to the
subclasses in `rankings` and `ratings`.
"""

import abc
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple

import numpy as np

from streamspec.core.algorithm import Algorithm, Context, Proposal
from streamspec.core.clock import limit_decay
from streamspec.core.events import Event, StreamPosition
from streamspec.core.history import Mixtures
from streamspec.core.schedule import Schedule
from streamspec.core.suggestion import Suggestion, candidate_ks, explain_search, gains_by_k
from streamspec.core.tracking import (
    RECENT_WEIGHTS,
    quiet_remark,
    trend,
)
from streamspec.errors import Unsolvable
from streamspec.preferences.buffer import PreferenceBuffer
from streamspec.preferences.deviations import calibrate_deviations
from streamspec.preferences.holdout import UserSample
from streamspec.preferences.model import PreferenceModelT
from streamspec.preferences.overall import REFRESH_STEPS
from streamspec.preferences.recency import RecentResiduals
from streamspec.preferences.sketch import PreferenceLimits, PreferenceSketch
from streamspec.preferences.spectral import MomentAnalysis, solve_moments
from streamspec.preferences.state import PreferenceSnapshotT, PreferenceState
from streamspec.sketches.low_rank import third_moment_rank
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.user_histories import RATING_WIDTH
from streamspec.types import Floats, Integers

MAX_GROUPS = 64
MIN_RECENT_USERS_PER_GROUP = 10
"""Under a half-life, it takes this many before a smaller model may replace the current one."""
TREND_ENTRIES = 300_000
"""The size of the subsample on which a group's decline is measured."""


class FittedGroups(NamedTuple, Generic[PreferenceModelT]):
    """A model from `PreferenceAlgorithm.fit`, with what to tell the user about it."""

    model: PreferenceModelT
    residuals: dict[str, float]  # by solver
    is_personal: bool  # whether the groups or the factors predict better than the overall scores
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class PreferenceAlgorithm(
    Algorithm[PreferenceState[PreferenceModelT], PreferenceBuffer, PreferenceSnapshotT]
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
        """Return an empty buffer, which knows the range of the ratings so far."""
        if previous is None:
            return PreferenceBuffer()
        return PreferenceBuffer(lowest=previous.lowest, highest=previous.highest)

    def update(
        self,
        state: PreferenceState[PreferenceModelT],
        buffer: PreferenceBuffer,
        decay: float,
        weights: Floats,
        rng: np.random.Generator,
    ) -> PreferenceState[PreferenceModelT]:
        """Decay the sketch, add the buffer's records, and refit the overall scores."""
        decay = limit_decay(decay, float(state.sketch.items.frequency.sum()))
        sketch = state.sketch.decay(decay)
        batch = buffer.to_batch(sketch.width, weights, rng)
        state = replace(state, movement=state.movement.decay(decay))
        return state.replace_sketch(*sketch.update(batch, self.limits, rng)).refit_and_pool(rng)

    def merge(
        self,
        state: PreferenceState[PreferenceModelT],
        other: PreferenceState[PreferenceModelT],
        rng: np.random.Generator,
    ) -> PreferenceState[PreferenceModelT]:
        """Add the other's sketch, and refit the overall scores."""
        state = state.replace_sketch(*state.sketch.merge(other.sketch, self.limits, rng))
        # A shard that was never solved has the residuals of a guess, and not of any model.
        theirs = other.recent if len(other.model) else RecentResiduals()
        recent = state.recent.merge(theirs, state.sketch.active.histories.keys)
        return replace(state, recent=recent).refit_and_pool(rng)

    def prepare(
        self, state: PreferenceState[PreferenceModelT], context: Context
    ) -> PreferenceState[PreferenceModelT]:
        """Fit the overall scores to convergence."""
        return state.adopt_overall(state.fit_overall(REFRESH_STEPS))

    def review(
        self, state: PreferenceState[PreferenceModelT], position: StreamPosition
    ) -> tuple[PreferenceState[PreferenceModelT], list[Event]]:
        """Under a half-life, record the leaderboard and find its rises and falls."""
        if self.half_life is None or not state.sketch.totals.counts.any():
            return state, []
        return state.review_scores(position)

    def propose(
        self,
        state: PreferenceState[PreferenceModelT],
        context: Context,
        rng: np.random.Generator,
    ) -> Proposal[PreferenceState[PreferenceModelT]]:
        """Solve the moments, fit a model from that estimate, and match its groups to the ids."""
        _check_has_entries(state.sketch)
        decays, n_current = self.half_life is not None, len(state.model)
        users = state.sample_users()
        analysis = self._analyse_moments(state.sketch, users, rng)
        without_declining = None
        if decays and self.polish and n_current == self.k < MAX_GROUPS:
            without_declining = self._fit_without_declining_group(state, users, rng)
        fitted = without_declining or self.fit(state, analysis, users)
        model, residuals, is_personal, notes = fitted

        if not (np.isfinite(model.scores).all() and np.isfinite(model.weights).all()):
            raise Unsolvable("the solver gave numbers that are not finite")
        has_few_users = users.weights.sum() < MIN_RECENT_USERS_PER_GROUP * n_current
        if decays and len(model) < n_current and has_few_users:
            raise Unsolvable("too few recent users to replace the current groups")

        model = calibrate_deviations(model, users)
        new = state.replace_model(model, self.k, decays)
        reason = f"the data supports {len(model)} of {self.k} groups"
        if len(model) == 1 < self.k:
            users_differ = is_personal or model.deviation_scale > 0
            reason += f": {self._explain_one_group(state.sketch, users, analysis, users_differ)}"
        for note in notes:
            reason += f"; {note}"
        reason += quiet_remark(len(new.model) - len(model))
        if analysis.estimate:
            residuals = residuals | analysis.estimate.residuals
        return Proposal(new, reason, residuals, new.tracker.retires_any_of(state.tracker))

    @abc.abstractmethod
    def fit(
        self,
        state: PreferenceState[PreferenceModelT],
        analysis: MomentAnalysis,
        users: UserSample,
    ) -> FittedGroups[PreferenceModelT]:
        """Turn the moment estimate into a model, or fall back on one group."""

    def validate(
        self,
        current: PreferenceState[PreferenceModelT],
        proposed: PreferenceState[PreferenceModelT],
    ) -> tuple[Floats, Floats]:
        """Return each validation user's mean gain on held-out entries, and the user's weight."""
        if not len(current.model):
            return np.zeros(0), np.zeros(0)
        _, validation = current.sample_users().split_validation()
        split = validation.hold_out_items()
        gains = proposed.model.score_held_out(split) - current.model.score_held_out(split)
        n_entries = split.sum_by_user(np.ones(len(gains)))
        weights = split.user_weights * np.sqrt(n_entries)
        if self.half_life:  # earlier users may belong to a group that has ended
            weights *= split.user_weights > RECENT_WEIGHTS[1] * split.user_weights.max(initial=0)
        return split.sum_by_user(gains) / np.maximum(n_entries, 1e-9), weights

    def infer_mixtures(
        self,
        state: PreferenceState[PreferenceModelT],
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

    def max_k(self, state: PreferenceState[PreferenceModelT]) -> int:
        """Return the largest number of groups that the moments have the rank for."""
        return min(third_moment_rank(self.k), MAX_GROUPS)

    def suggest_k(
        self,
        state: PreferenceState[PreferenceModelT],
        context: Context,
        rng: np.random.Generator,
    ) -> Suggestion:
        """Fit with as many groups as the sketch allows, and count those that remain."""
        _check_has_entries(state.sketch)
        max_k = self.k if self.size == "auto" else self.max_k(state)
        widest, users = replace(self, size=max_k), state.sample_users()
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
        self, sketch: PreferenceSketch, users: UserSample, rng: np.random.Generator
    ) -> MomentAnalysis:
        moments = sketch.compute_moments(self.limits, rng)
        if not users.histories.n_entries:  # every sampled entry was dropped with its items
            moments = moments.clear()
        return solve_moments(moments, self.k, self.device, rng)

    def _explain_one_group(
        self,
        sketch: PreferenceSketch,
        users: UserSample,
        analysis: MomentAnalysis,
        users_differ: bool,
    ) -> str:
        """Say why a fit has one group. `users_differ` if its predictions are still personal."""
        entry, moments = sketch.entry_noun, analysis.moments
        if sketch.width == RATING_WIDTH and sketch.totals.lowest == sketch.totals.highest:
            return (
                f"every rating is {sketch.totals.lowest:g}, so items are ranked by how many they "
                "have. To find groups, add a lower rating for items that a user passed over"
            )
        if not moments.second.weight and not sketch.active.users:
            return f"the {entry}s name no user, and a taste takes several by one user"
        if not moments.second.weight:
            return f"each user has just one {entry}, and a taste takes several"
        if not (self.second_moment_only or moments.is_solvable):
            return f"no user has the three {entry}s that the tensor method needs"
        if len(users) == 1:
            return f"only one user has several {entry}s"
        if users_differ:
            return "users have tastes of their own, but not in groups"
        if not users.split_calibration()[1].hold_out_items().is_large_enough:
            return f"there are too few users or {entry}s to tell whether tastes differ"
        if sketch.width == RATING_WIDTH:
            return "apart from how high they rate, users differ no more than by chance"
        return "users differ no more than by chance"

    def _fit_without_declining_group(
        self,
        state: PreferenceState[PreferenceModelT],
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
        state: PreferenceState[PreferenceModelT],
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


def _check_has_entries(sketch: PreferenceSketch) -> None:
    if not len(sketch.totals.codes):
        raise Unsolvable(f"there are no {sketch.entry_noun}s yet")
