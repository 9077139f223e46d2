"""A whole new task in one file: find the modes of a stream of numbers from 0 to 100."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks

from streamspec.core.algorithm import Algorithm, Proposal
from streamspec.core.estimator import Estimator
from streamspec.core.options import declare_field, size_option
from streamspec.core.registry import Method, Task
from streamspec.core.snapshot import Snapshot
from streamspec.core.tracking import ComponentTracker, match_signatures
from streamspec.errors import BadRecord, Unsolvable
from streamspec.records.cells import read_number
from streamspec.records.fields import Fields, Sample, lookup, time_of
from streamspec.storage.codec import stored

GRID = np.arange(101.0)


def check_value(x):
    if not isinstance(x, int | float) or not 0 <= x <= 100:
        raise BadRecord("a value is a number from 0 to 100")
    return float(x)


@stored("mode_state")
@dataclass(frozen=True)
class ModeState:
    histogram: np.ndarray  # the sketch: a decayed count for each point of the grid
    modes: np.ndarray  # the model, in the order of the tracker's ids
    tracker: ComponentTracker = field(default_factory=ComponentTracker)


@stored("mode_snapshot")
@dataclass(frozen=True, eq=False, repr=False)
class ModeSnapshot(Snapshot):
    family = "modes"
    modes: np.ndarray

    def shareable(self):
        return self  # it holds nothing of any single record

    def labels(self):
        return {i: f"around {mode:g}" for i, mode in zip(self.ids, self.modes, strict=True)}

    def answer(self, x):
        distances = abs(self.modes - check_value(x))
        return {"mode": self.ids[distances.argmin()] if self.ready else None}


class ModeAlgorithm(Algorithm):
    def initial_state(self):
        return ModeState(np.zeros(len(GRID)), np.zeros(0))

    def new_buffer(self, previous=None):
        return []

    def update(self, state, buffer, decay, weights, rng):
        counts = np.bincount(np.rint(buffer).astype(int), weights, len(GRID))
        return replace(state, histogram=decay * state.histogram + counts)

    def merge(self, state, other, rng):
        return replace(state, histogram=state.histogram + other.histogram)

    def propose(self, state, context, rng):
        density = gaussian_filter1d(state.histogram, 3)
        peaks, _ = find_peaks(density, prominence=density.max() / 10)
        if not len(peaks):
            raise Unsolvable("the histogram has no peak")
        modes = GRID[peaks[np.argsort(-density[peaks])[: self.k]]]
        # A mode keeps its id for as long as a bump around it overlaps the one that it began with.
        bumps = np.exp(-(((GRID[:, None] - modes) / 8) ** 2))
        bumps /= np.linalg.norm(bumps, axis=0)
        predecessors = match_signatures(state.tracker.origins.reshape(len(GRID), -1), bumps)
        tracker = state.tracker.assign_ids(bumps, predecessors, evidence=None)
        solved = replace(state, modes=modes, tracker=tracker)
        reason = f"the histogram has {len(peaks)} peaks"
        return Proposal(solved, reason, {}, tracker.retires_any_of(state.tracker))

    def publish(self, state, n_seen, reason):
        weights = np.zeros(0)
        if state.tracker.ids:
            nearest = abs(GRID[:, None] - state.modes).argmin(axis=1)
            weights = np.bincount(nearest, state.histogram) / state.histogram.sum()
        return ModeSnapshot(state.tracker.ids, weights, n_seen, reason, state.modes)


class HistogramModes(Estimator):
    family = "modes"
    _size_setting = "n_modes"

    def __init__(self, n_modes=3, half_life=None, refresh_every=None, seed=0):
        super().__init__(ModeAlgorithm(size=n_modes, half_life=half_life), refresh_every, seed)
        self.n_modes = n_modes

    def learn_one(self, x, t=None):
        value, timestamp = check_value(x), self._timestamp(t)
        self._learner.buffer.append(value)
        self._learner.count(timestamp, is_buffer_full=len(self._learner.buffer) >= 1000)


@dataclass(frozen=True, kw_only=True)
class ValueFields(Fields):
    number: str = declare_field("The field of the number.", default="value")

    def question(self, value):
        return read_number(lookup(value, self.number, "--number"), "value")

    def sample(self, record, model):
        x = self.question(record.value)
        return Sample((x, time_of(record, self.time, model)), question=x)


MODES = Task(
    help="Learn the modes of a number, and print them.",
    noun="mode",
    methods={"histogram": Method("toy_modes:HistogramModes")},
    size=size_option("n_modes", "The most modes to find.", "--modes", "3"),
    field_options=ValueFields,
    fields="toy_modes:ValueFields",
)
