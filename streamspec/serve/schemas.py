"""The bodies of requests and replies. Each task's own part comes from its TypedDicts.

One server may come to serve a model of any task, so the OpenAPI page shows them all.
"""

from functools import cache
from types import GenericAlias
from typing import (
    Annotated,
    Any,
    NamedTuple,
    NotRequired,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    RootModel,
    TypeAdapter,
    create_model,
    model_validator,
)
from typing_extensions import TypedDict, is_typeddict

from streamspec.core.events import Event
from streamspec.core.registry import all_tasks, resolve
from streamspec.core.snapshot import Snapshot
from streamspec.preferences.answers import StandingDescription
from streamspec.records.fields import fields_of
from streamspec.records.keys import refuse_unknown_keys

MAX_BATCH_RECORDS = 1000
WITH_DOCSTRINGS = ConfigDict(use_attribute_docstrings=True)


class SnapshotNumber(TypedDict):
    """What every reply has."""

    snapshot: int | None
    """The number of the exported snapshot that answered."""


class RecordId(TypedDict):
    """What an answer has besides the snapshot's own JSON."""

    id: NotRequired[str | int]
    """The question's id, if it had one."""


def _inline_schema(typed_dict: Any) -> dict[str, Any]:
    """Return the JSON schema of a TypedDict, with those that it holds written out in place."""
    # Pydantic takes a configuration only for the list, from which the TypedDict inherits it.
    definitions = TypeAdapter(list[typed_dict], config=WITH_DOCSTRINGS).json_schema()["$defs"]

    def expand(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(expand, part))
        if not isinstance(part, dict):
            return part
        referred = definitions[part["$ref"].rpartition("/")[2]] if "$ref" in part else {}
        return {key: expand(each) for key, each in (referred | part).items() if key != "$ref"}

    schema: dict[str, Any] = expand(definitions[typed_dict.__name__])
    return schema


def _find_descriptions(typed_dict: Any) -> dict[str, str]:
    """Return the docstring of each field of a TypedDict and of its bases."""
    descriptions: dict[str, str] = {}
    for base in filter(is_typeddict, getattr(typed_dict, "__orig_bases__", ())):
        descriptions |= _find_descriptions(base)
    for name, schema in _inline_schema(typed_dict)["properties"].items():
        if "description" in schema:
            descriptions[name] = schema["description"]
    return descriptions


@cache  # a copy that two tasks hold must be one schema
def _with_descriptions(typed_dict: Any) -> Any:
    """Copy a TypedDict with each field described. Pydantic misses those that are inherited."""
    descriptions, fields = _find_descriptions(typed_dict), {}
    for name, hint in get_type_hints(typed_dict).items():
        if get_origin(hint) is list and is_typeddict(inner := get_args(hint)[0]):
            hint = GenericAlias(list, _with_descriptions(inner))
        described: Any = Annotated[hint, Field(description=descriptions.get(name))]
        fields[name] = described if name in typed_dict.__required_keys__ else NotRequired[described]
    copy = cast(Any, TypedDict)(typed_dict.__name__, fields)
    copy.__doc__ = typed_dict.__doc__
    return copy


def _types_of_tasks(attribute: str) -> list[Any]:
    """Return the distinct types that the tasks name. A task that names none may use any object."""
    paths = dict.fromkeys(getattr(task, attribute) for task in all_tasks().values())
    return [_with_descriptions(resolve(path)) if path else dict[str, Any] for path in paths]


def _add_questions_of_tasks(schema: dict[str, Any]) -> None:
    tasks = all_tasks().values()
    schema["anyOf"] = [
        _inline_schema(each) if is_typeddict(each) else {"type": "object"}
        for each in _types_of_tasks("question")
    ]
    schema["examples"] = [task.example_question for task in tasks if task.example_question]


class Question(BaseModel):
    """A record to predict, in the form that the model's task takes. Any other key is refused."""

    # The other fields depend on the model that is served, so its task checks them.
    model_config = ConfigDict(strict=True, extra="allow", json_schema_extra=_add_questions_of_tasks)

    id: str | int | None = Field(None, description="Copied to the answer.")

    def asked_of(self, snapshot: Snapshot) -> Any:
        """Return the question as the snapshot's `answer` takes it."""
        body = {name: value for name, value in self if value is not None}
        return fields_of(snapshot.family, {}).read_request(body, snapshot)


class Questions(BaseModel):
    """Several records to predict."""

    model_config = ConfigDict(extra="forbid")

    records: list[Question] = Field(max_length=MAX_BATCH_RECORDS)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, body: object) -> object:
        if isinstance(body, dict):
            refuse_unknown_keys(body, cls.model_fields)
        return body


class Problem(BaseModel):
    """Why a request was refused."""

    error: str


class Events(BaseModel):
    """A snapshot's latest events."""

    snapshot: int | None = Field(description="The number of the exported snapshot.")
    open_incidents: list[int] = Field(description="The numbers of the alerts that have not ended.")
    events: list[Event] = Field(
        description="Oldest first. Each also has `date` and `since_date`, in ISO 8601, and `text`."
    )


class Leaderboard(SnapshotNumber):
    """The best items of a model of votes or ratings."""

    n_seen: int
    """The number of records that have been learnt."""
    n_items: int
    """The number of items on the whole leaderboard."""
    leaderboard: list[StandingDescription]
    """Its first rows, the best first."""
    position_bias: NotRequired[float]
    """For votes: the log-odds in favour of the left item, which the scores leave out."""
    tie_rate: NotRequired[float]
    """For votes: the probability of a tie between equal items."""


class ReplyModels(NamedTuple):
    """The schemas of the routes' replies. They document the JSON, and do not filter it."""

    answer: type[BaseModel]
    answers: type[BaseModel]
    description: type[BaseModel]
    leaderboard: Any


def create_reply_models() -> ReplyModels:
    """Build the replies' schemas from the registry."""
    answers = _types_of_tasks("answer")
    prediction: Any = _any_of("Prediction", answers, RecordId)
    return ReplyModels(
        answer=_any_of("Answer", answers, RecordId, SnapshotNumber),
        answers=create_model(
            "Answers",
            __config__=ConfigDict(json_schema_extra={"allOf": [_inline_schema(SnapshotNumber)]}),
            predictions=(list[prediction], ...),
        ),
        description=_any_of("Description", _types_of_tasks("description"), SnapshotNumber),
        leaderboard=_with_descriptions(Leaderboard),
    )


def _any_of(name: str, choices: list[Any], *additions: Any) -> type[BaseModel]:
    """Return a model of any one of the choices, together with the fields of all the additions."""
    extra: dict[str, Any] = {"allOf": list(map(_inline_schema, additions))}
    config = ConfigDict(use_attribute_docstrings=True, json_schema_extra=extra)
    root: Any = Union[tuple(choices)]  # noqa: UP007
    return type(name, (RootModel,), {"__annotations__": {"root": root}, "model_config": config})
