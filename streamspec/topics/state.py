"""What any topic model has learnt."""

from dataclasses import dataclass, field
from typing import Generic, Protocol, Self, TypeVar

from streamspec.core.tracking import ComponentTracker
from streamspec.sketches.reindexing import Reindexing
from streamspec.topics.curation.choices import Curation
from streamspec.topics.parameters import Topics
from streamspec.topics.phrases import PhraseSketch
from streamspec.topics.sketch import WordSketch
from streamspec.types import Integers


class TopicParameters(Protocol):
    """The parameters of a model: `Topics`, or the components of an NMF."""

    def __len__(self) -> int: ...

    def decay(self, factor: float) -> Self:
        """Multiply the weight of the past by a factor."""

    def reindex(self, reindexing: Reindexing) -> Self:
        """Follow a change in the vocabulary."""

    def take(self, columns: Integers) -> "TopicParameters":
        """Select topics."""

    def as_distributions(self) -> Topics:
        """Return each topic as a distribution over the words."""


SketchT = TypeVar("SketchT", bound=WordSketch, covariant=True)
ParametersT = TypeVar("ParametersT", bound=TopicParameters, covariant=True)


@dataclass(frozen=True)
class BaseTopicState(Generic[SketchT, ParametersT]):
    """What any topic model has learnt: a sketch of the stream, the topics, and their ids."""

    corpus: SketchT
    topics: ParametersT
    tracker: ComponentTracker = field(default_factory=ComponentTracker)
    curation: Curation = field(default_factory=Curation, kw_only=True)
    phrases: PhraseSketch = field(default_factory=PhraseSketch, kw_only=True)
