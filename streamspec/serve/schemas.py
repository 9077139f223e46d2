"""The bodies of requests and answers, as the OpenAPI page shows them."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from streamspec.errors import BadRecord
from streamspec.records.reading import fields_of

MOST_RECORDS = 1000
EXAMPLES: list[Any] = [
    {"text": "My card was charged twice"},
    {"votes": [{"winner": "tea", "loser": "coffee"}], "left": "cocoa", "right": "coffee"},
    {"ratings": [{"item": "tea", "rating": 5}], "top": 3},
    {"age": 41, "city": "Lyon", "target": 1250.0},
]
NAME = ["string", "integer"]


def _loose(kind: Any, description: str) -> Any:
    """Checked by the family that reads it, since for another it is just a record's own field."""
    return Field(None, description=description, json_schema_extra={"type": kind})


class Question(BaseModel):
    """Topics take a text. Rankings and ratings take a user, and a pair, an item or a list.
    Experts take a row's features, under their own names."""

    model_config = ConfigDict(strict=True, extra="allow", json_schema_extra={"examples": EXAMPLES})

    id: str | int | None = Field(None, description="Copied to the answer.")
    text: Any = Field(None, json_schema_extra={"type": "string"})
    counts: Any = _loose("object", "Words and their counts, for topics without a tokenizer.")
    tokens: Any = _loose("array", "In place of a text. Persistent topics need them in order.")
    user: Any = _loose(NAME, "Known only if the snapshot was exported with its users.")
    votes: Any = _loose(
        "array", "In place of a user: their votes, as records, each with any count."
    )
    ratings: Any = _loose("array", "Or their ratings.")
    left: Any = _loose(NAME, "With right: the pair to predict.")
    right: Any = _loose(NAME, "With left.")
    item: Any = _loose(NAME, "The item whose rating to predict.")
    items: Any = _loose("array", "To be ranked. By default, every item.")
    top: Any = _loose("integer", "How many of the best to give: by default 10, or all of items.")
    target: Any = _loose("number", "For experts: the row's y, if it is known.")
    interval_level: Any = _loose("number", "The chance that y is in the interval: by default 0.95.")

    def asked_of(self, snapshot: Any) -> Any:
        """What the snapshot's `answer` takes."""
        if (family := snapshot.family) != "topics":
            given = {name: part for name, part in self if part is not None}
            return fields_of(family, {}).question(given)
        if snapshot.ordered:
            if not isinstance(self.text, str if self.tokens is None else type(None)):
                raise BadRecord("give either text, as a string, or tokens")
            return self.text if self.tokens is None else self.tokens
        if isinstance(self.tokens, list) and self.text is None and self.counts is None:
            return self.tokens
        if not isinstance(self.text, str if self.counts is None else type(None)):
            raise BadRecord("give either text, as a string, or counts, or a list of tokens")
        counts = {} if self.counts is None else self.counts
        numbers = {int, float, type(None)}  # a model that has no gaps refuses None itself
        if not isinstance(counts, dict) or not set(map(type, counts.values())) <= numbers:
            raise BadRecord("counts: give an object of words and their counts")
        if self.counts is None and not snapshot.tokenizer:
            raise BadRecord("this model has no tokenizer: send counts, not text")
        return self.text if self.counts is None else self.counts


class Batch(BaseModel):
    records: list[Question] = Field(max_length=MOST_RECORDS)


class Prediction(BaseModel):
    id: str | int | None = None
    topic: int | None = Field(None, description="The id of a text's main topic.")
    group: int | None = Field(None, description="The id of a user's main group.")
    expert: int | None = Field(None, description="The id of a row's likeliest expert.")
    shares: dict[int, float] = Field(description="Each component's, the largest first.")
    embedding: dict[int, float] | None = Field(None, description="For NMF: each one's amount.")
    known: bool | None = Field(None, description="Whether anything is known of the user.")
    left_wins: float | None = Field(None, description="The chance that the user prefers left.")
    rating: float | None = None
    ranking: list[Any] | None = Field(None, description="Best first.")
    unknown: list[Any] | None = Field(None, description="Items or categories taken to be average.")
    prediction: float | None = Field(None, description="The mean of a row's target.")
    interval: tuple[float, float] | None = None
    experts: dict[int, float] | None = Field(None, description="What each expert predicts.")
    responsibilities: dict[int, float] | None = Field(None, description="Shares, given the target.")
    log_density: float | None = Field(None, description="The lower, the more of an anomaly.")
    missing: list[Any] | None = Field(None, description="Features that the row lacks.")


class Stamped(BaseModel):
    snapshot: int | None = Field(description="The number of the exported snapshot that answered.")


class Answer(Prediction, Stamped):
    pass


class Answers(Stamped):
    predictions: list[Prediction]


class Topic(BaseModel):
    id: int
    weight: float
    words: list[Any]


class Edge(BaseModel):
    parent: int
    child: int
    weight: float
    error: float


class Group(BaseModel):
    id: int
    weight: float
    dispersion: float
    best: list[Any]
    favourites: list[Any]


class Expert(BaseModel):
    id: int
    weight: float
    noise: float
    intercept: float
    intercept_error: float
    coefficients: list[float] = Field(description="In the order of features.")
    standard_errors: list[float]
    high: list[Any] = Field(description="Features that are high in its rows.")
    low: list[Any]


class Description(Stamped):
    n_seen: int
    ready: bool
    reason: str
    topics: list[Topic] | None = None
    expansion_margin: int | None = None
    edges: list[Edge] | None = None
    edges_withheld: str | None = None
    runs: dict[str, float | bool] | None = None
    groups: list[Group] | None = None
    experts: list[Expert] | None = None
    features: list[Any] | None = None
    predicts_as_line: bool | None = None


class Problem(BaseModel):
    error: str
