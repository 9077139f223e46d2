"""A topic estimator's state."""

from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np

from streamspec.core.tracking import ComponentTracker
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.reservoir import Reservoir
from streamspec.sketches.second_moment import SecondMoment
from streamspec.sketches.vocabulary import Pinned
from streamspec.storage.codec import stored
from streamspec.topics.topics import Topics
from streamspec.types import Floats


class Memory(Protocol):
    """What is remembered of a stream, as `Corpus` does it for bags of words."""

    @property
    def documents(self) -> float: ...

    @property
    def pairs(self) -> SecondMoment: ...

    @property
    def totals(self) -> Floats: ...

    @property
    def sample(self) -> Reservoir: ...

    @property
    def judges(self) -> Reservoir: ...

    def decay(self, factor: float) -> Self: ...

    def update(
        self, block: Any, weights: Floats, plan: Any, pinned: Pinned, rng: np.random.Generator
    ) -> tuple[Self, Reindexing, Reservoir]: ...

    def merge(
        self, other: Self, plan: Any, pinned: Pinned, rng: np.random.Generator
    ) -> tuple[Self, Reindexing]: ...


Remembered = TypeVar("Remembered", bound=Memory)


@stored("topic_state", tracker="identity")
@dataclass(frozen=True)
class TopicState(Generic[Remembered]):
    corpus: Remembered
    topics: Topics = field(default_factory=Topics)
    tracker: ComponentTracker = field(default_factory=ComponentTracker)
    prior_parameter: float | None = None
