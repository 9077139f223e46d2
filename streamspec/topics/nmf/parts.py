"""The working model: components over the vocabulary's rows, and the sums behind them."""

from dataclasses import dataclass, field, replace

import numpy as np

from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.reservoir import Reservoir
from streamspec.solvers import nmf
from streamspec.solvers.device import CPU
from streamspec.solvers.inference import Prior
from streamspec.solvers.nmf import Batch, Belief, Embedded, Objective, Sums
from streamspec.storage.codec import stored
from streamspec.topics.topics import Topics
from streamspec.types import Floats, Integers, Mask

COLD_SWEEPS, ONLINE_SWEEPS = 25, 2
VANISHED = 1e-25
QUIET = 0.3
"""Under a half-life, a component rests below this part of its peak share, and of an even one."""


def _no_sums() -> Sums:
    return Sums(np.zeros((1, 1)), np.zeros((0, 1)), np.zeros(0), np.zeros((0, 1, 1)))


@stored("nmf_parts")
@dataclass(frozen=True)
class Parts:
    components: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # (V, k)
    sums: Sums = field(default_factory=_no_sums)
    peaks: Floats = field(default_factory=lambda: np.zeros(0))  # each one's greatest share

    def __len__(self) -> int:
        return len(self.peaks)

    @property
    def topics(self) -> Topics:
        """Each component as a distribution, with its part of the rows' total."""
        topics = Topics.of(self.components, Prior(np.ones(len(self))))
        return replace(topics, mass=topics.mass * self.sums.gram[-1, :-1] + 1e-200)

    @property
    def quiet(self) -> Mask:
        return self.topics.weights < QUIET * np.minimum(self.peaks, 1 / max(len(self), 1))

    def decay(self, factor: float) -> "Parts":
        return replace(self, sums=Sums(*(part * factor for part in vars(self.sums).values())))

    def reindex(self, move: Reindexing) -> "Parts":
        by_feature = map(move.rows, (self.sums.cross, self.sums.squares, self.sums.marked))
        return Parts(move.rows(self.components), Sums(self.sums.gram, *by_feature), self.peaks)

    def take(self, columns: Integers) -> "Parts":
        kept, sums = np.append(columns, len(self)), self.sums
        marked = sums.marked[:, kept][..., kept] if sums.marked.shape[1] else sums.marked
        # In row order, as a loaded model has them, or the two would round differently.
        cross, marked = sums.cross.take(kept, axis=1), np.ascontiguousarray(marked)
        sums = Sums(sums.gram[np.ix_(kept, kept)], cross, sums.squares, marked)
        return Parts(self.components.take(columns, axis=1), sums, self.peaks[columns])

    def embedded(self, rows: Reservoir, objective: Objective) -> Embedded:
        batch = Batch.of(rows.rows, rows.unbiased_weights, objective.missing, CPU)
        belief = Belief.of(self.sums, self.components, objective)
        start = np.tile(belief.mean, (len(rows.weights), 1))
        return nmf.embed(batch, self.components, start, COLD_SWEEPS, objective, belief)

    def taught(self, lesson: Reservoir, objective: Objective, fading: bool) -> "Parts":
        """Add a block to the sums, and take a few HALS steps."""
        fresh = vars(self.embedded(lesson, objective).sums)
        grown = replace(self, sums=Sums(**{n: a + fresh[n] for n, a in vars(self.sums).items()}))
        free = np.flatnonzero(~(grown.quiet & fading)).tolist()
        components = nmf.refit(self.components, grown.sums, free * ONLINE_SWEEPS, objective)
        components = np.where(components.sum(axis=0) > VANISHED, components, self.components)
        return Parts(
            np.ascontiguousarray(components),
            grown.sums,
            np.maximum(self.peaks, grown.topics.weights),
        )
