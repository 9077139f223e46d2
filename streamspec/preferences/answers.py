"""The JSON that snapshots of preferences give. The server's OpenAPI schema is made from it."""

from typing import Any, NotRequired

from typing_extensions import TypedDict


class ItemLists(TypedDict):
    """The lists of items that only some questions give."""

    ranking: NotRequired[list[Any]]
    """The items, with those that the user will like most first."""
    names: NotRequired[list[str]]
    """The display names of the items in ranking, if the model has any."""
    unknown: NotRequired[list[Any]]
    """The items in the question that the model has not seen, and takes to be average."""


class PreferenceAnswer(ItemLists):
    """What an answer says of a user, whether the model learns from votes or from ratings."""

    known: bool
    """Whether anything is known of the user."""
    group: int | None
    """The id of the user's main group, or null until the model is ready."""
    shares: dict[int, float]
    """The user's share in each group, by id, the largest first."""


class RankingAnswer(PreferenceAnswer):
    """The answer of a model of votes."""

    left_wins: NotRequired[float]
    """The probability that the user prefers the first of a pair, with half of that of a tie."""
    tie: NotRequired[float]
    """The probability of a tie."""


class RatingAnswer(PreferenceAnswer):
    """The answer of a model of ratings."""

    rating: NotRequired[float]
    """The rating that the user would give, if the question names an item."""


class GroupDescription(TypedDict):
    """A summary of one taste group."""

    id: int
    """The group's id, which it keeps from one refresh to the next."""
    weight: float
    """The group's share of the stream."""
    dispersion: float
    """How much the members disagree: Mallows's φ for votes, a standard deviation for ratings."""
    best: list[Any]
    """The items that the group ranks highest, the best first."""
    favourites: list[Any]
    """The items that the group likes most beyond the other groups."""
    best_names: NotRequired[list[str]]
    """The display names of the best items, if the model has any."""
    favourite_names: NotRequired[list[str]]
    """The display names of the favourites, if the model has any."""


class StandingDescription(TypedDict):
    """One item's row of the leaderboard."""

    rank: int
    """From 1 for the best. Items with equal scores share a rank."""
    item: Any
    """The item."""
    name: str
    """Its display name, or else the item as text."""
    score: float
    """For votes, log-odds or Elo points. For ratings, the rating that an average user gives."""
    low: float
    """The lower end of the score's 95% interval."""
    high: float
    """The upper end of that interval."""
    best_rank: int
    """The best rank that the uncertainty of the scores allows."""
    worst_rank: int
    """The worst such rank."""
    n: float
    """The decayed number of the item's votes or ratings."""


class PreferenceDescription(TypedDict):
    """A summary of a model of votes or ratings."""

    n_seen: int
    """The number of records that have been learnt."""
    ready: bool
    """Whether the model has any groups yet."""
    reason: str
    """Why the model is not ready, or else what the data supports."""
    n_items: int
    """The number of rows that the whole leaderboard has."""
    leaderboard: list[StandingDescription]
    """Its first rows."""
    position_bias: NotRequired[float]
    """For votes: the log-odds in favour of the item on the left, which the scores leave out."""
    tie_rate: NotRequired[float]
    """For votes: the probability of a tie between equal items."""
    groups: list[GroupDescription]
    """The taste groups, the largest first."""
