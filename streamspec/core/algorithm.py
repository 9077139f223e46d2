"""What a family of estimators supplies to the engine."""

import abc
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from streamspec.core.alerts import Monitor, WordRoles
from streamspec.core.clock import HalfLife
from streamspec.core.events import DEFAULT_FALSE_ALARM_RATE, Event, StreamPosition
from streamspec.core.history import Mixtures
from streamspec.core.schedule import Schedule
from streamspec.core.snapshot import Snapshot
from streamspec.core.suggestion import Size, Suggestion
from streamspec.core.tracking import ComponentTracker, Labels
from streamspec.errors import Unsolvable
from streamspec.types import Floats, Integers

MIN_VALIDATION_RECORDS = 20
REJECTION_STANDARD_ERRORS = 2.0


class Tracked(Protocol):
    """A family's state. It is an immutable `@stored` dataclass of sketches and parameters."""

    @property
    def tracker(self) -> ComponentTracker:
        """The ids of the components."""


StateT = TypeVar("StateT", bound=Tracked)
BufferT = TypeVar("BufferT")
SnapshotT = TypeVar("SnapshotT", bound=Snapshot)


class Stream(IntEnum):
    """The independent streams of random numbers. Results depend on these values."""

    FLUSH = 0
    SOLVE = 1
    MERGE = 2
    SUGGEST = 3
    RECOUNT = 4
    RANK = 5
    EDIT = 6


class Context(NamedTuple):
    """Where in the stream a step of the algorithm runs."""

    entropy: int
    n_seen: int
    is_provisional: bool = False  # another refresh is due soon, so this one may polish less
    replaces_provisional: bool = False  # the current model came from such a refresh

    def rng(self, stream: Stream) -> np.random.Generator:
        """Start a generator that depends only on the seed, the stream and the record count."""
        return np.random.default_rng([self.entropy, int(stream), self.n_seen])


@dataclass(frozen=True)
class Proposal(Generic[StateT]):
    """A new model, which has yet to pass the acceptance test."""

    state: StateT  # the whole state, with the new model in it
    reason: str  # what the data supports, for the user
    residuals: dict[str, float]  # by solver
    retires_ids: bool  # if so, the new model must be better, and not merely as good


@dataclass(frozen=True, kw_only=True)
class Algorithm(abc.ABC, Generic[StateT, BufferT, SnapshotT]):
    """An estimator's settings, and the steps that take one state to the next.

    The methods are pure. They edit no argument, read no wall clock, and draw random numbers only
    from the generator or the context that they are given. So any thread may run them.
    """

    size: Size
    half_life: HalfLife = None
    false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE
    polish: bool = True
    device: str = "auto"

    has_warm_start: ClassVar[bool] = False
    auto_k: ClassVar[int] = 20
    """The largest number of components that a size of "auto" allows."""

    @property
    def k(self) -> int:
        """The largest number of components that the model may have."""
        return self.auto_k if self.size == "auto" else int(self.size)

    @property
    def schedule(self) -> Schedule:
        """The default times of refreshes."""
        return Schedule()

    @abc.abstractmethod
    def initial_state(self) -> StateT:
        """Return the state before any record."""

    def place(self, state: StateT) -> StateT:
        """Return the state with its large arrays on the device where the next step is to run.

        The engine calls this before a flush, and before each part of a refresh. Merges, edits,
        snapshots and files get the result of `fetch`.
        """
        return state

    def fetch(self, state: StateT) -> StateT:
        """Return the state in the host's memory."""
        return state

    @abc.abstractmethod
    def new_buffer(self, previous: BufferT | None = None) -> BufferT:
        """Return an empty buffer, which is a mutable `@stored` dataclass."""

    @abc.abstractmethod
    def update(
        self,
        state: StateT,
        buffer: BufferT,
        decay: float,
        weights: Floats,
        rng: np.random.Generator,
    ) -> StateT:
        """Decay the state, add the buffer's records at these weights, and take an online step."""

    def list_alerts(self, state: StateT, position: StreamPosition) -> list[Event]:
        """Return the alerts that `update` has just found. They are logged before any other event.

        So an estimator that finds them while they are still buffered can tell their numbers.
        """
        return []

    @abc.abstractmethod
    def merge(self, state: StateT, other: StateT, rng: np.random.Generator) -> StateT:
        """Return the first state's model with the sketches of both."""

    def warm_start(self, state: StateT, other: StateT) -> StateT:
        """Give a shard the other state's model, so that `merge` can pool its online steps."""
        return state

    def prepare(self, state: StateT, context: Context) -> StateT:
        """Bring up to date the statistics that only a solve needs. They stay even if it fails."""
        return state

    @abc.abstractmethod
    def propose(
        self, state: StateT, context: Context, rng: np.random.Generator
    ) -> Proposal[StateT]:
        """Solve the sketches for a new model and polish it, or raise `Unsolvable`."""

    # The engine calls the next seven methods, which a family that users can curate overrides.

    def edit(self, state: StateT, edit: Any, rng: np.random.Generator) -> StateT:
        """Return the state after a user's edit, or raise `ValueError`."""
        raise ValueError("only a topic model can be curated")

    def get_curation(self, state: StateT) -> Any:
        """Return what a user's edits have made of a state, as a `@stored` value without arrays."""
        return None

    def with_curation(self, state: StateT, curation: Any, later: StateT | None) -> StateT:
        """Give an earlier state the curation of a later one, which may itself be lost."""
        return state

    def restrict(self, state: StateT) -> StateT:
        """Return the state without what the user wants its model to ignore."""
        return state

    def propose_curated(
        self, state: StateT, context: Context, rng: np.random.Generator
    ) -> Proposal[StateT]:
        """Do `propose`, subject to the user's choices."""
        return self.propose(state, context, rng)

    def merge_curated(self, state: StateT, other: StateT, rng: np.random.Generator) -> StateT:
        """Do `merge`, and combine the user's choices about the two models."""
        return self.merge(state, other, rng)

    def take_notes(self, state: StateT) -> tuple[StateT, tuple[str, ...]]:
        """Take out of the state what the event log is to say of an edit or a merge."""
        return state, ()

    def present(self, state: StateT, snapshot: SnapshotT) -> SnapshotT:
        """Return a snapshot as the user has chosen to see it."""
        return snapshot

    def present_events(self, state: StateT, events: tuple[Event, ...]) -> tuple[Event, ...]:
        """Return the log's events as the user has chosen to see them."""
        return events

    def validate(self, current: StateT, proposed: StateT) -> tuple[Floats, Floats]:
        """Return each validation record's gain in log-likelihood, and its weight."""
        return np.zeros(0), np.zeros(0)

    def test_proposal(self, current: StateT, proposal: Proposal[StateT], context: Context) -> str:
        """Run the acceptance test, and return the reason to reject the proposal, or "".

        It is a paired test on the validation set, and passes if that set is too small.
        """
        if not self.polish:
            return ""
        gains, weights = self.validate(current, proposal.state)
        shares = weights / (weights.sum() + 1e-300)
        if not shares.any() or shares @ shares > 1 / MIN_VALIDATION_RECORDS:
            return ""
        mean = shares @ gains
        error = np.linalg.norm(shares * (gains - mean))
        if mean < -REJECTION_STANDARD_ERRORS * error - 1e-6:
            return "the new solution predicts held-out records worse than the current model"
        # Real data has many solutions of one quality, and moving among them would only cost ids.
        if mean < 0 and proposal.retires_ids and not context.replaces_provisional:
            return "the new solution would retire ids, and predicts held-out records no better"
        return ""

    def infer_mixtures(self, state: StateT, buffer: BufferT, rows: Integers) -> Mixtures | None:
        """Find how these rows of a flushed buffer mix the components, or keep no history."""
        return None

    def review(self, state: StateT, position: StreamPosition) -> tuple[StateT, list[Event]]:
        """After a flush, find the family's own events. The log numbers them."""
        return state, []

    @abc.abstractmethod
    def publish(self, state: StateT, n_seen: int, reason: str) -> SnapshotT:
        """Return the state's model as a snapshot."""

    def label(self, state: StateT, n_seen: int) -> Labels:
        """Return each component's label and weight, for the event log."""
        snapshot = self.publish(state, n_seen, "")
        weights = dict(zip(snapshot.ids, snapshot.weights.tolist(), strict=True))
        return Labels(snapshot.labels(), weights)

    def new_monitor(self, half_life: float, saved: Any = None) -> Monitor[BufferT] | None:
        """Start the fast state of a stream that decays, or go on from a saved one."""
        return None

    @property
    def monitors_shares(self) -> bool:
        """Whether surges are the monitor's to find, and not a refresh's."""
        return False

    def describe_words(self, state: StateT) -> WordRoles:
        """Tell a monitor what the model makes of its words."""
        return WordRoles({}, (), {})

    def find_nearest(self, state: StateT, label: str) -> int | None:
        """Return the id of the component that is nearest to an alert's words, if any is."""
        return None

    def max_k(self, state: StateT) -> int:
        """Return the largest number of components that these sketches can be solved for."""
        return self.k

    def resize(self, state: StateT, k: int, context: Context) -> tuple[Self, StateT]:
        """Return the algorithm for k components, and the state as that needs it for a solve."""
        return replace(self, size=k), state

    def suggest_k(self, state: StateT, context: Context, rng: np.random.Generator) -> Suggestion:
        """Choose the number of components for a prepared state, or raise `Unsolvable`."""
        raise Unsolvable("this model has no rule for it")
