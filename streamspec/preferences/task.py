"""The tasks of learning taste groups from votes and from ratings, as the registry describes them.

An option that is None means the field of its own name.
"""

from dataclasses import dataclass

from streamspec.core.options import (
    FieldOptions,
    Option,
    declare_field,
    declare_ordered_fields,
    size_option,
)
from streamspec.core.registry import LeaderboardKind, Method, ReportSection, Task

OUTCOMES = ("evaluate",)
"""The commands that read what happened, which a question does not say."""
CAPACITIES = (
    Option("max_users", "The most users to know at once.", int, default_text="100000"),
    Option("max_items", "The most items to keep.", int, default_text="50000"),
)
MIXED_RANKINGS = "streamspec.preferences.rankings:MixedRankings"


@dataclass(frozen=True, kw_only=True)
class PreferenceOptions(FieldOptions):
    """Where a record has its user and its weight."""

    user: str | None = declare_field("Who voted or rated.", default_text="user")
    weight: str | None = declare_field(
        "How many votes or ratings the record stands for, or none.",
        default_text="for votes, count or weight",
        commands=OUTCOMES,
    )


@dataclass(frozen=True, kw_only=True)
class VoteOptions(PreferenceOptions):
    """Where a record has its vote or its ranked list."""

    winner: str | None = declare_field(
        "The item that won, or left, right or tie.", default_text="winner", commands=OUTCOMES
    )
    loser: str | None = declare_field(
        "The item that lost.", default_text="loser", commands=OUTCOMES
    )
    left: str | None = declare_field("The first item of a pair.", default_text="left")
    right: str | None = declare_field("The second item of a pair.", default_text="right")
    outcome: str | None = declare_ordered_fields(
        "left, right or tie; or 1, 0 or 0.5. Or one-hot fields, such as a_won,b_won,tie.",
        default_text="outcome",
        commands=OUTCOMES,
    )
    ranking: str | None = declare_ordered_fields(
        "A list, best first; or several fields, such as first,second.",
        default_text="ranking",
        commands=OUTCOMES,
    )
    ranks: str | None = declare_ordered_fields(
        "Fields with the ranks of --ranking's items, or named after theirs.", commands=OUTCOMES
    )
    name: str | None = declare_ordered_fields(
        "The display names of a pair's two items, such as a_title,b_title; or none.",
        default_text="left_name,right_name or winner_name,loser_name",
        commands=(),
    )


@dataclass(frozen=True, kw_only=True)
class RatingOptions(PreferenceOptions):
    """Where a record has its item and its rating."""

    item: str | None = declare_field("The item that is rated.", default_text="item")
    rating: str | None = declare_field(
        "The number that it got.", default_text="rating", commands=OUTCOMES
    )
    name: str | None = declare_field(
        "The item's display name, or none.", default_text="item_name", commands=()
    )


RANKINGS = Task(
    help="Learn a leaderboard and taste groups from votes or ranked lists, and print them.",
    noun="group",
    methods={
        "tensor": Method(MIXED_RANKINGS, {"method": "tensor"}),
        "novel_pairs": Method(MIXED_RANKINGS, {"method": "novel_pairs"}),
    },
    method_help="Moments of items, or of ordered pairs.",
    size=size_option("n_rankings", "The most rankings to find.", "--groups", "10"),
    settings=CAPACITIES,
    field_options=VoteOptions,
    fields="streamspec.records.votes:VoteFields",
    has_users=True,
    leaderboard=LeaderboardKind("votes", has_elo=True),
    question="streamspec.records.votes:RankingQuestion",
    answer="streamspec.preferences.answers:RankingAnswer",
    description="streamspec.preferences.answers:PreferenceDescription",
    example_question={
        "votes": [{"winner": "tea", "loser": "coffee"}],
        "left": "cocoa",
        "right": "coffee",
    },
    display="streamspec.cli.components:draw_groups",
    report=ReportSection(
        "streamspec.report.groups:ranking_section",
        leaderboard="streamspec.report.leaderboard:describe_vote_board",
    ),
    scorer="streamspec.evaluation.predictions:VoteScorer",
)

RATINGS = Task(
    help="Learn to predict ratings, and print a leaderboard and the taste groups.",
    noun="group",
    methods={"tensor": Method("streamspec.preferences.ratings:RatingRanker")},
    size=size_option("n_groups", "The most groups to find.", "--groups", "5"),
    settings=CAPACITIES,
    field_options=RatingOptions,
    fields="streamspec.records.preferences:RatingFields",
    has_users=True,
    leaderboard=LeaderboardKind("ratings"),
    question="streamspec.records.preferences:RatingQuestion",
    answer="streamspec.preferences.answers:RatingAnswer",
    description="streamspec.preferences.answers:PreferenceDescription",
    example_question={"ratings": [{"item": "tea", "rating": 5}], "top": 3},
    display="streamspec.cli.components:draw_groups",
    report=ReportSection(
        "streamspec.report.groups:rating_section",
        leaderboard="streamspec.report.leaderboard:describe_rating_board",
    ),
    scorer="streamspec.evaluation.predictions:RatingScorer",
)
