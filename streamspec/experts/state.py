"""The sketch, the mixture and the experts' ids, kept in step through flushes and refreshes."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from streamspec.core.tracking import MIN_SIMILARITY, ComponentTracker, find_quiet, match_components
from streamspec.experts.buffer import BufferedCells
from streamspec.experts.dates import keep_date_parts, read_date
from streamspec.experts.drift import DriftSettings, Follower, RecentRows
from streamspec.experts.migration import add_token_stats, separate_ids
from streamspec.experts.online import OnlineMixture, transform_lines
from streamspec.experts.sketch import RegressionSketch, RegressionSketchConfig
from streamspec.sketches.encoding import RowEncoder
from streamspec.storage.codec import ByFields, stored
from streamspec.types import Floats, Token

DEFAULT_TARGET = "y"


@stored("expert_state", full_sketch="table", tracker="identity")
@dataclass(frozen=True)
class ExpertState(ByFields):
    """All that an estimator has learnt. The mixture and the ids are in `sketch`'s coordinates."""

    full_sketch: RegressionSketch = field(default_factory=RegressionSketch)
    mixture: OnlineMixture | None = None  # None if the least-squares line is all there is
    tracker: ComponentTracker = field(default_factory=ComponentTracker)  # its signatures are lines
    date_parts: tuple[Token, ...] = ()  # those that pay
    target: str = DEFAULT_TARGET  # its name
    recent: RecentRows = field(default_factory=RecentRows)

    def __post_init__(self) -> None:
        # Either is true only of a state of file format 2.
        if len(set(self.tracker.ids)) < len(self.tracker.ids):
            object.__setattr__(self, "tracker", separate_ids(self.tracker))
        full = self.full_sketch
        if len(full.stats.spelling_margins) < len(full.vocabulary.tokens):
            object.__setattr__(self, "full_sketch", add_token_stats(full))

    @cached_property
    def encoder(self) -> RowEncoder:
        """The encoder of the model's features, which lack the parts of dates that do not pay."""
        full = self.full_sketch.encoder
        return full.select(keep_date_parts(full.features, self.date_parts))

    @cached_property
    def sketch(self) -> RegressionSketch:
        """The sketch of the model's features."""
        full = self.full_sketch
        return full if self.encoder is full.encoder else full.reencode(self.encoder)

    @cached_property
    def categorical_columns(self) -> tuple[Token, ...]:
        """Those that were declared, and any whose dates are categories, as up to file format 5."""
        full = self.full_sketch
        dated = (name for name, *category in full.encoder.features if any(map(read_date, category)))
        return tuple(dict.fromkeys([*full.stats.categorical_columns, *dated]))

    @cached_property
    def followers(self) -> dict[DriftSettings, Follower]:
        """A cache, since both the predictions and the next flush start from the same trackers."""
        return {}

    @property
    def uses_mixture(self) -> bool:
        """Whether the experts are the mixture's, and not the line in place of a single one."""
        mixture = self.mixture
        if not mixture:
            return False
        return len(mixture) > 1 or mixture.beats_line or not mixture.is_fallback

    @property
    def experts(self) -> OnlineMixture:
        """The mixture, or else the line as the only expert. There is one expert for each id."""
        if self.mixture and self.uses_mixture:
            return self.mixture
        return OnlineMixture.from_line(self.sketch.gram)

    def decay(self, factor: float) -> "ExpertState":
        """Multiply every row's weight by a factor."""
        if factor == 1:
            return self
        mixture = self.mixture.decay(factor) if self.mixture else None
        return replace(self, full_sketch=self.full_sketch.decay(factor), mixture=mixture)

    def update(
        self,
        cells: BufferedCells,
        weights: Floats,
        config: RegressionSketchConfig,
        polish: bool,
        rng: np.random.Generator,
    ) -> "ExpertState":
        """Add rows to the sketch. With `polish`, also take a step of online EM with them."""
        full = self.full_sketch
        stats, hashes = cells.hash_rows(full.vocabulary, full.stats)
        full, features = full.add_tokens(cells.vocabulary, stats, config.max_features)
        raw = cells.to_raw_rows(features)
        encoder = full.encoder.merge(RowEncoder.from_rows(features, raw), features)
        before = self._switch_sketch(full.adapt_encoder(encoder, raw, weights))

        full = before.full_sketch
        data = full.encode(raw, weights)
        full = full.update(raw, hashes, data, config, rng)
        after = replace(before, full_sketch=full, recent=self.recent.append(full, raw, hashes))
        if not (before.mixture and polish):
            return after
        if after.sketch is not after.full_sketch:
            data = after.sketch.encode(encoder.align(raw, after.encoder.features, np.nan), weights)
        mixture = before.mixture.update(data, before.sketch.line, after.sketch.line)
        return replace(after, mixture=mixture)

    def use_date_parts(self, date_parts: tuple[Token, ...]) -> "ExpertState":
        """Give the model these parts of dates. The experts start with no effect of a new one."""
        if date_parts == self.date_parts:
            return self
        return replace(self, date_parts=date_parts)._map_model(self.encoder)

    def merge(
        self, other: "ExpertState", config: RegressionSketchConfig, polish: bool
    ) -> "ExpertState":
        """Add another shard's sketch. With `polish`, pool the mixtures too if they match."""
        shard = other.full_sketch
        if not shard.gram.weight:
            return self
        full, features = self.full_sketch.add_tokens(
            shard.vocabulary, shard.stats, config.max_features
        )
        encoder = full.encoder.merge(shard.encoder, features)
        raw = shard.encoder.align(shard.sample.rows, features, np.nan)
        state = self._switch_sketch(full.adapt_encoder(encoder, raw, shard.sample.unbiased_weights))
        shard = replace(shard, vocabulary=full.vocabulary, stats=full.stats)
        other = other._switch_sketch(shard.reencode(state.full_sketch.encoder))
        other = other.use_date_parts(self.date_parts)
        state = replace(
            state,
            full_sketch=state.full_sketch.merge(other.full_sketch, config),
            recent=RecentRows(),  # neither shard's rows are the latest of both
            target=other.target if self.target == DEFAULT_TARGET else self.target,
        )

        mine, theirs = state.mixture, other.mixture
        if polish and mine and theirs and mine.params.is_gated == theirs.params.is_gated:
            matches = match_components(state._similarity(mine, theirs.params.lines))
            if len(mine) == len(theirs) and matches.min() >= 0:
                return replace(state, mixture=mine.merge(theirs.take(matches), state.sketch.line))
        return state

    def take_experts_of(self, other: "ExpertState") -> "ExpertState":
        """Take another state's mixture, without the weight of the rows that it rests on."""
        assert other.mixture
        mixture = other.mixture.decay(1 / other.mixture.weight)
        state = replace(self, mixture=mixture, tracker=other.tracker, date_parts=other.date_parts)
        return state._map_model(other.encoder)

    def replace_mixture(
        self, mixture: OnlineMixture | None, k: int, has_half_life: bool
    ) -> "ExpertState":
        """Switch to a new mixture, whose experts take the ids of the old ones that they match.

        Under a half-life a quiet expert has too few rows to be found again. It stays, with its id,
        if there are fewer than k others.
        """
        old, new = self.experts, replace(self, mixture=mixture).experts
        tracker = self.tracker
        if not tracker.ids:  # the line has had the first id since its first rows
            first = ComponentTracker().assign_ids(old.params.lines.T, np.full(1, -1), None)
            tracker = replace(first, next_id=max(first.next_id, tracker.next_id))
        to_old = self._similarity(new, old.params.lines)
        # A line that another regime has dragged away may have come back to where it began.
        to_origins = self._similarity(new, tracker.origins.T)
        predecessors = match_components(np.maximum(to_old, to_origins[:, : len(old)]))

        quiet = find_quiet(old.shares, to_old, len(old))
        # One whose id has passed to a new expert cannot also stay.
        quiet = quiet[~np.isin(quiet, predecessors)][: k - len(new)]
        if has_half_life and self.uses_mixture and len(quiet):
            mixture = new = new.append_quiet(old.take(quiet))
            predecessors = np.append(predecessors, quiet)
            to_origins = self._similarity(new, tracker.origins.T)
        evidence = self.sketch.gram.weight if has_half_life else None
        tracker = tracker.assign_ids(new.params.lines.T, predecessors, evidence, to_origins)
        return replace(self, mixture=mixture, tracker=tracker)

    def _similarity(self, experts: OnlineMixture, lines: Floats) -> Floats:
        """Return the (experts, lines) similarities, from distances over each expert's rows.

        An expert matches a line within its own noise, plus a part of the spread of all the lines.
        """
        differences = experts.params.lines[:, None] - lines
        grams = experts.grams[:, :-1, :-1]
        squares = np.einsum("kli,kli->kl", differences @ grams, differences)
        distances = squares / (grams[:, :1, 0] + 1e-300)
        tolerances = experts.params.noise + min(self.sketch.line.noise_variance, 1) / 4
        similarity: Floats = MIN_SIMILARITY ** (distances / tolerances[:, None]).clip(0, 100)
        return similarity

    def _switch_sketch(self, full: RegressionSketch) -> "ExpertState":
        """Take a sketch of the same rows under a new encoder, and map the model to that."""
        if full.gram is self.full_sketch.gram:  # the coordinates have not changed
            return replace(self, full_sketch=full)
        full = full.backfill(self.full_sketch.encoder.features)
        return replace(self, full_sketch=full)._map_model(self.encoder)

    def _map_model(self, old: RowEncoder) -> "ExpertState":
        """Map the mixture and the ids' lines from an earlier encoder to the present one."""
        new = self.encoder
        to_new, to_old = new.matrix_from(old), old.matrix_from(new)
        mixture, tracker = self.mixture, self.tracker
        if mixture:
            was_complete = old.align(old.has_missing * 1.0, new.features, 1) == 0
            newly_missing = new.has_missing & new.has_value & was_complete
            indicators = new.indicator_positions[newly_missing]
            values = new.value_positions[newly_missing]
            mixture = mixture.transform(to_new, to_old, indicators, values)
        if tracker.ids:
            tracker = replace(tracker, origins=transform_lines(tracker.origins.T, to_old).T)
        return replace(self, mixture=mixture, tracker=tracker)
