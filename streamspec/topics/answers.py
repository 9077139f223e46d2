"""The JSON that a topic snapshot gives. The server's OpenAPI schema is generated from it."""

from typing import Any, NotRequired

from typing_extensions import TypedDict  # pydantic refuses the one in `typing` on Python 3.11


class TopicAnswer(TypedDict):
    """The prediction for one document."""

    topic: int | None
    """The id of the document's main topic, or null if that is hidden or no word is known."""
    shares: dict[int, float]
    """Each topic's share of the document, by id, the largest first."""
    novelty: float
    """How foreign the document is to the stream, from 0 to 1."""
    embedding: NotRequired[dict[int, float]]
    """For NMF: the amount of each component, by id."""


class TopicSummary(TypedDict):
    """One topic."""

    id: int
    """The topic keeps this id for as long as it is the same topic."""
    label: str
    """The name that a user has given it, or else a few of its words."""
    weight: float
    """Its share of the stream's tokens."""
    words: list[Any]
    """The words that describe it best, the best first."""


class PassageSummary(TypedDict):
    """A repeated text, such as a footer, that is left out of the documents that contain it."""

    words: list[Any]
    """Its distinct words, in alphabetical order."""
    counts: list[int]
    """How often it has each."""
    min_words: int
    """A document contains the passage if it has this many of the words."""
    documents: float
    """The decayed number of documents in which it has been found."""


class EdgeSummary(TypedDict):
    """A directed edge of a network of topics."""

    parent: int
    """The id of the topic that drives the other."""
    child: int
    """The id of the topic that is driven."""
    weight: float
    """The number of the child's tokens that each token of the parent brings."""
    error: float
    """The standard error of the weight."""


class RunLengthSummary(TypedDict):
    """The distribution of the number of tokens for which a topic lasts."""

    second: float
    """The probability that a run has a second token."""
    later: float
    """The probability of each token after the second."""
    aligned: bool
    """Whether a document starts at the start of a run."""


class TopicDescription(TypedDict):
    """A summary of a topic model."""

    n_seen: int
    """The number of documents that the model has learnt."""
    ready: bool
    """Whether the model has any topics."""
    reason: str
    """Why the model is not ready, or else what the data supports."""
    topics: list[TopicSummary]
    """The topics, the heaviest first."""
    passages: list[PassageSummary]
    """The commonest passages that are left out."""
    expansion_margin: NotRequired[int | None]
    """For sparse and network topics: from 0 up, their words differ enough to identify them."""
    edges: NotRequired[list[EdgeSummary]]
    """For network topics: the edges, the heaviest first."""
    edges_withheld: NotRequired[str]
    """For network topics: why there are no edges, or empty if there are some."""
    runs: NotRequired[RunLengthSummary]
    """For persistent topics: how long a topic lasts."""
