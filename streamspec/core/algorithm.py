"""What a family of estimators supplies to the life cycle."""

import abc
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np

from streamspec.core.history import Mixtures
from streamspec.core.schedule import FIRST_REFRESHES, LONGEST_WAIT
from streamspec.core.snapshot import Snapshot
from streamspec.core.suggestion import Suggestion
from streamspec.core.tracking import ComponentTracker
from streamspec.types import Floats, Integers


class Named(Protocol):
    @property
    def tracker(self) -> ComponentTracker: ...


State = TypeVar("State", bound=Named)
Published = TypeVar("Published", bound=Snapshot)


@dataclass(frozen=True)
class Proposal(Generic[State]):
    state: State  # the whole state, with the new model in it
    reason: str
    residuals: dict[str, float]
    retires_ids: bool


class Family(Generic[State, Published]):
    """A mutable block of waiting records, an immutable state, and the hooks."""

    family: ClassVar[str]
    _size: ClassVar[str]  # the name of the setting that is k
    _auto: ClassVar[int]  # the room that "auto" makes
    _first_refreshes: tuple[int, ...] = FIRST_REFRESHES
    _longest_wait: ClassVar[int] = LONGEST_WAIT
    _block: Any
    _state: State

    @property
    @abc.abstractmethod
    def _most(self) -> int:
        """The largest k that the sketches can be solved for."""

    @abc.abstractmethod
    def _suggest(self, rng: np.random.Generator) -> Suggestion:
        """From the folded state; or raise `Unsolvable`."""

    def _next_block(self) -> Any:
        return type(self._block)()

    @abc.abstractmethod
    def _folded(self, block: Any, decay: float, weights: Floats, rng: np.random.Generator) -> State:
        """The state decayed, then with the block's records absorbed at these weights."""

    @abc.abstractmethod
    def _propose(self, provisional: bool, rng: np.random.Generator) -> Proposal[State]:
        """Solve the sketches, or raise `Unsolvable`.

        A provisional solve is soon due again, so it deserves less polish.
        """

    @abc.abstractmethod
    def _judge(self, proposed: State) -> tuple[Floats, Floats]:
        """Each held-out record's gain in log-likelihood over the current model, and its weight."""

    @abc.abstractmethod
    def _measure(self, block: Any, records: Integers) -> Mixtures:
        """How these records of a block that has been folded mix the components, by column."""

    @abc.abstractmethod
    def _merged(self, other: State, rng: np.random.Generator) -> State:
        """This state's model, with the sketches of both."""

    @abc.abstractmethod
    def _publish(self, reason: str) -> Published:
        """The state's model as a snapshot."""
