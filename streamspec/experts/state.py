"""The state of an estimator of regimes, and how it follows blocks, shards and solves."""

from dataclasses import dataclass, field, replace

import numpy as np

from streamspec.core.tracking import MIN_SIMILARITY, ComponentTracker, find_quiet, match_components
from streamspec.experts.block import Entries
from streamspec.experts.experts import Experts
from streamspec.experts.upgrading import add_token_stats, separate_ids
from streamspec.sketches.frame import Frame
from streamspec.sketches.table import Plan, Table
from streamspec.solvers.regimes import Regimes
from streamspec.storage.codec import stored
from streamspec.types import Floats


@stored("expert_state", tracker="identity")
@dataclass(frozen=True)
class ExpertState:
    table: Table = field(default_factory=Table)
    mixture: Experts | None = None  # None if the table's line is all there is
    tracker: ComponentTracker = field(default_factory=ComponentTracker)  # whose origins are lines

    def __post_init__(self) -> None:
        # Either is true only of a state of file format 2.
        if len(set(self.tracker.ids)) < len(self.tracker.ids):
            object.__setattr__(self, "tracker", separate_ids(self.tracker))
        if len(self.table.stats.leads) < len(self.table.vocabulary.tokens):
            object.__setattr__(self, "table", add_token_stats(self.table))

    @property
    def has_mixture(self) -> bool:
        """Only a lone expert gives way to the line, so there is always one expert for each id."""
        mixture = self.mixture
        return bool(mixture and (len(mixture) > 1 or mixture.pays or not mixture.stands_by))

    @property
    def experts(self) -> Experts:
        """The mixture, or else the line as the only expert."""
        if self.mixture and self.has_mixture:
            return self.mixture
        line, gram, one = self.table.line, self.table.gram, np.ones(1)
        regimes, grams = Regimes.of(line.coefficients[None], line.variance), gram.means[None]
        weights = gram.weight or 1, gram.squared_weight or 1
        statistics = grams, one, 0 * grams[:, 1:, 1:], one, one * line.dof, one < 0
        return Experts(regimes, *statistics, *weights, np.ones(2))

    def decay(self, factor: float) -> "ExpertState":
        mixture = self.mixture and self.mixture.decay(factor)
        return ExpertState(self.table.decay(factor), mixture, self.tracker)

    def update(
        self, block: Entries, weights: Floats, plan: Plan, polish: bool, rng: np.random.Generator
    ) -> "ExpertState":
        stats, hashes = block.summarise(self.table)
        table, features = self.table.admitting(block.vocabulary, stats, plan)
        raw = block.raw(features)
        frame = table.frame.joined(Frame.of(features, raw), features)
        state = self._over(table.widened(frame, raw, weights))
        rows, mixture = state.table.rows(raw, weights), state.mixture
        table = state.table.update(raw, hashes, rows, plan, rng)
        if mixture and polish:
            mixture = mixture.taught(rows, state.table.line, table.line)
        return ExpertState(table, mixture, state.tracker)

    def merge(self, other: "ExpertState", plan: Plan, polish: bool) -> "ExpertState":
        """This one's experts also take over the other's statistics, if both have the same."""
        if not other.table.gram.weight:
            return self
        table, features = self.table.admitting(other.table.vocabulary, other.table.stats, plan)
        frame, sample = self.table.frame.joined(other.table.frame, features), other.table.sample
        raw = other.table.frame.arranged(sample.rows, features, np.nan)
        state = self._over(table.widened(frame, raw, sample.unbiased_weights))
        counted = replace(other.table, vocabulary=table.vocabulary, stats=table.stats)
        other = other._over(counted.reframed(state.table.frame))
        state = replace(state, table=state.table.merge(other.table, plan))
        mine, theirs = state.mixture, other.mixture
        if polish and mine and theirs and mine.regimes.is_gated == theirs.regimes.is_gated:
            partners = match_components(state.likeness(mine, theirs.regimes.lines))
            if len(mine) == len(theirs) and partners.min() >= 0:
                return replace(state, mixture=mine.merge(theirs.take(partners), state.table.line))
        return state

    def succeeded_by(self, mixture: Experts | None, places: int, fading: bool) -> "ExpertState":
        """Under a half-life a quiet expert is too faint to find. It keeps its place if it can."""
        old, new, tracker = self.experts, replace(self, mixture=mixture).experts, self.tracker
        if not tracker.ids:  # the line has had the first id since its first rows
            tracker = tracker.assign_ids(old.regimes.lines.T, np.full(1, -1), None)
        likeness = self.likeness(new, old.regimes.lines)
        # A line that another regime has dragged away may have come back to where it began.
        continued = match_components(np.maximum(likeness, self.likeness(new, tracker.origins.T)))
        spared = find_quiet(old.shares, likeness, len(old))
        # One whose id has passed to a new expert cannot also stay.
        spared = spared[~np.isin(spared, continued)][: places - len(new)]
        if fading and self.has_mixture and len(spared):
            mixture = new = new.sparing(old.take(spared))
            continued = np.append(continued, spared)
        evidence = self.table.gram.weight if fading else None
        to_origins = self.likeness(new, tracker.origins.T)
        tracker = tracker.assign_ids(new.regimes.lines.T, continued, evidence, to_origins)
        return ExpertState(self.table, mixture, tracker)

    def likeness(self, experts: Experts, lines: Floats) -> Floats:
        """Of each expert to each line, by how far apart they are over the expert's rows. They are
        the same within its noise plus a part of the spread among all the lines."""
        apart, grams = experts.regimes.lines[:, None] - lines, experts.grams[:, :-1, :-1]
        squares = np.einsum("kli,kli->kl", apart @ grams, apart) / (grams[:, :1, 0] + 1e-300)
        tolerance = experts.regimes.noise + min(self.table.line.variance, 1) / 4
        likeness: Floats = MIN_SIMILARITY ** (squares / tolerance[:, None]).clip(0, 100)
        return likeness

    def _over(self, table: Table) -> "ExpertState":
        """The same model, in the frame of a table that has grown."""
        if table.gram is self.table.gram:
            return replace(self, table=table)
        old, new = self.table.frame, table.frame
        forth, back = new.in_terms_of(old), old.in_terms_of(new)
        first = new.gappy & new.varying & (old.arranged(old.gappy * 1.0, new.features, 1) == 0)
        places = new.gap_columns[first], new.value_columns[first]
        mixture = self.mixture and self.mixture.reframed(forth, back, *places)
        if (tracker := self.tracker).ids:
            origins = (tracker.origins.T @ back[:-1, :-1] - back[-1, :-1]) / back[-1, -1]
            tracker = replace(tracker, origins=origins.T)
        return ExpertState(table.backfill(old.features), mixture, tracker)
