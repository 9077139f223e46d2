"""The bodies of requests and answers, as the OpenAPI page shows them."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

MOST_RECORDS = 1000


class Document(BaseModel):
    """A text, or the counts of its words."""

    model_config = ConfigDict(
        strict=True, json_schema_extra={"examples": [{"text": "My card was charged twice"}]}
    )

    text: Any = Field(None, json_schema_extra={"type": "string"})
    counts: dict[str, float] | None = Field(None, description="For a model without a tokenizer.")
    id: str | int | None = Field(None, description="Copied to the answer.")

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if not isinstance(self.text, str if self.counts is None else type(None)):
            raise ValueError("give either text, as a string, or counts")
        return self

    @property
    def x(self) -> Any:
        return self.text if self.counts is None else self.counts


class Batch(BaseModel):
    records: list[Document] = Field(max_length=MOST_RECORDS)


class Prediction(BaseModel):
    id: str | int | None = None
    topic: int = Field(description="The id of the main topic.")
    shares: dict[int, float] = Field(description="Each topic's share, the largest first.")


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


class Description(Stamped):
    n_seen: int
    ready: bool
    reason: str
    topics: list[Topic]


class Problem(BaseModel):
    error: str
