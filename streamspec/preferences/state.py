"""The state of an estimator of votes or ratings, and the steps that keep its parts together."""

from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, TypeVar

import numpy as np

from streamspec.core.events import Event, StreamPosition
from streamspec.core.tracking import ComponentTracker, find_quiet, match_components
from streamspec.preferences.base_snapshot import PreferenceSnapshot
from streamspec.preferences.holdout import UserSample
from streamspec.preferences.leaderboard import rank_with_ties
from streamspec.preferences.migration import migrate_model, migrate_sketch, needs_migration
from streamspec.preferences.model import PreferenceModelT
from streamspec.preferences.movement import Movement
from streamspec.preferences.overall import (
    FLUSH_STEPS,
    REFRESH_STEPS,
    OverallFit,
    ScoreErrors,
    ScoreEvidence,
    fit_overall,
)
from streamspec.preferences.recency import RecentResiduals
from streamspec.preferences.sketch import PreferenceSketch
from streamspec.sketches.reindexing import Reindexing
from streamspec.solvers.factors import VECTOR_SIZE
from streamspec.storage.codec import stored
from streamspec.types import Floats, float32, sum_by_index

MAX_EQUALIZED_CELLS = 10_000
GROUP_LENIENCY = 2.0
"""A user may weigh so many times more in the groups than on the leaderboard. The keenest members of
a small group meet the leaderboard's bound, which would make the group seem smaller than it is."""

PreferenceSnapshotT = TypeVar("PreferenceSnapshotT", bound=PreferenceSnapshot[Any])


@stored("taste_state", sketch="electorate", tracker="identity")
@dataclass(frozen=True)
class PreferenceState(Generic[PreferenceModelT]):
    """The sketch, the model and the groups' ids, all over one numbering of the items."""

    sketch: PreferenceSketch
    model: PreferenceModelT
    tracker: ComponentTracker = field(default_factory=ComponentTracker)
    evidence: ScoreEvidence = field(default_factory=ScoreEvidence)
    movement: Movement = field(default_factory=Movement)  # only under a half-life
    recent: RecentResiduals = field(default_factory=RecentResiduals)  # only for ratings

    def __post_init__(self) -> None:
        if needs_migration(self.sketch):
            sketch, reindexing = migrate_sketch(self.sketch)
            model, evidence = migrate_model(self.model.reindex(reindexing), sketch.totals)
            tracker = self.tracker.reindex(reindexing)
            vars(self).update(sketch=sketch, model=model, tracker=tracker, evidence=evidence)

    def replace_sketch(self, sketch: PreferenceSketch, reindexing: Reindexing) -> Self:
        """Move all the rest to an updated sketch's items."""
        return replace(
            self,
            sketch=sketch,
            model=self.model.reindex(reindexing),
            tracker=self.tracker.reindex(reindexing),
            evidence=self.evidence.reindex(reindexing),
            movement=self.movement.reindex(reindexing),
        )

    def fit_overall(self, steps: int) -> OverallFit[PreferenceModelT]:
        """Take steps on the overall scores. With none, they are only assessed."""
        return fit_overall(self.model, self.sketch.totals, self.evidence, steps)

    def measure_errors(self) -> ScoreErrors:
        """Compute the standard errors of the overall scores as they stand."""
        return self.fit_overall(steps=0).measure_errors(self.sketch.find_central_items())

    def equalize_ties(self) -> Self:
        """On a small board, give items the same score if the next flush would find them tied.

        Steps from one entry to the next leave a trace of their order.
        """
        if len(self.sketch.totals.codes) > MAX_EQUALIZED_CELLS:
            return self
        exact = self.fit_overall(REFRESH_STEPS).model
        labels = rank_with_ties(exact.overall / exact.unit)[1]
        sums = sum_by_index(labels, self.model.overall, 0)
        return replace(
            self, model=self.model.with_overall(sums[labels] / np.bincount(labels)[labels])
        )

    def refit_and_pool(self, rng: np.random.Generator) -> Self:
        """Refit the overall scores, and then pool the users who have left."""
        fit = self.fit_overall(FLUSH_STEPS)
        totals = fit.pool_users(self.sketch.active.histories.keys, rng)
        return replace(self.adopt_overall(fit), sketch=replace(self.sketch, totals=totals))

    def adopt_overall(self, fit: OverallFit[PreferenceModelT]) -> Self:
        """Install newly fitted overall scores."""
        return replace(self, model=fit.model, evidence=fit.summarize(self.evidence))

    def sample_users(self) -> UserSample:
        """Return a sample of the users, in which those whom the leaderboard limits weigh less."""
        return self.sketch.sample_users(lambda keys: GROUP_LENIENCY * self.evidence.weigh(keys))

    def replace_model(self, model: PreferenceModelT, max_groups: int, decays: bool) -> Self:
        """Install a new model, in which a group that matches a current one keeps its id.

        In a stream that decays, a quiet group is too faint to be found again. It is carried over
        while there are fewer than `max_groups`.
        """
        evidence = float(self.sketch.totals.counts.sum()) if decays else None
        if len(model) == len(self.model) == 1:  # both are all the users, whatever they like now
            origins = np.array(self.tracker.origins).reshape(len(model.overall), -1)
            origins[:, :1] = self._compute_signatures(model)
            tracker = replace(self.tracker, origins=origins, evidence=evidence or 0.0)
            return replace(self, model=model, tracker=replace(tracker, similarity=(1.0,)))

        similarity = self._compute_signatures(model).T @ self._compute_signatures(self.model)
        predecessors = match_components(similarity)
        if decays:
            quiet = find_quiet(self.model.weights, similarity, max_groups - len(model))
            if len(quiet):
                model = model.append_quiet_groups(self.model.take_groups(quiet))
                predecessors = np.append(predecessors, quiet)
        signatures = self._compute_signatures(model)
        to_previous = signatures.T @ self._compute_signatures(self.model)
        tracker = self.tracker.assign_ids(signatures, predecessors, evidence, None, to_previous)
        return replace(self, model=model, tracker=tracker)

    def review_scores(self, position: StreamPosition) -> tuple[Self, list[Event]]:
        """Record the leaderboard, and list the rises and falls of items that are safe to share."""
        sketch, fit = self.sketch, self.fit_overall(steps=0)
        items, counts, is_rare = sketch.items.words, sketch.totals.counts, sketch.find_rare_items()
        is_central = sketch.find_central_items()
        noise_shares = self.movement.sum_squared_weights(counts) / (counts + 1e-300)
        noise = fit.measure_errors(is_central, noise_shares).relative
        scores = self.model.centre_on(is_central).board_scores
        movement, moves = self.movement.review(scores, noise, counts)
        events = [
            Event(
                number=0,
                kind="rose" if score > previous else "fell",
                id=None,
                label=sketch.name_item(row),
                share=round(float(sketch.width * counts[row] / counts.sum()), 4),
                n_seen=position.n_seen,
                time=position.time,
                item=items[row],
                score=float(f"{score:.6g}"),
                previous_score=float(f"{previous:.6g}"),
            )
            for row, score, previous in moves
            if not is_rare[row]
        ]
        movement = movement.record(
            items, fit.measure_errors(is_central).absolute, is_rare, position
        )
        return replace(self, movement=movement), events

    def to_snapshot(
        self, kind: type[PreferenceSnapshotT], n_seen: int, reason: str, **own_fields: Any
    ) -> PreferenceSnapshotT:
        """Return the groups, by ascending id, as a snapshot that knows no users."""
        model = self.model.take_groups(self.tracker.order)
        model = model.centre_on(self.sketch.find_central_items())
        return kind(
            ids=tuple(sorted(self.tracker.ids)),
            weights=model.weights.copy(),
            n_seen=n_seen,
            reason=reason,
            items=self.sketch.items.words,
            names=self.sketch.names,
            counts=self.sketch.totals.counts.copy(),
            rare=self.sketch.find_rare_items(),
            model=model,
            score_history=self.movement.history,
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
