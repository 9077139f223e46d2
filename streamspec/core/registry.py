"""The tasks that the command line, the server, the report, evaluation and Spark know.

A task names its heavy parts by import path, as "module:name". They are imported when they are
first needed, so that `streamspec --help` does not wait for NumPy and numba.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple, TypeAlias

from streamspec.core.options import FieldOptions, Option

TASKS = {
    "topics": "streamspec.topics.task:TOPICS",
    "rankings": "streamspec.preferences.task:RANKINGS",
    "ratings": "streamspec.preferences.task:RATINGS",
    "experts": "streamspec.experts.task:EXPERTS",
}
"""Each task, by the `family` attribute of its estimators and snapshots."""

Scale: TypeAlias = Literal["elo"] | None
"""Of a leaderboard's scores. None stands for the task's own."""


@cache
def resolve(path: str) -> Any:
    """Import what a path of the form "module:name" names."""
    return resolve_name(path)


@dataclass(frozen=True)
class Method:
    """What a value of `--method` stands for."""

    estimator: str  # the import path of an `Estimator`
    settings: Mapping[str, Any] = field(default_factory=dict)  # the arguments that it fixes


class ReportSection(NamedTuple):
    """A task's part of the HTML report."""

    content: str = "streamspec.report.content:generic_section"  # (snapshot, examples) -> JSON
    shows_records: bool = False
    needs_targets: bool = False  # whether each of those records must come with its y
    dates_records: bool = False  # whether it draws them over time
    notebook: str = "streamspec.report.page:notebook"  # snapshot -> HTML
    leaderboard: str | None = None  # snapshot -> JSON, which leads the page even before `ready`


class LeaderboardKind(NamedTuple):
    """What differs between the tasks whose snapshots have a `leaderboard`."""

    unit: str  # what an item's count is of
    has_elo: bool = False  # whether the scores are log-odds, which the Elo scale needs


@dataclass(frozen=True, kw_only=True)
class Task:
    """All that the rest of the program knows of a kind of model.

    Attributes
    ----------
    help
        What `streamspec learn NAME` does.
    noun
        What one component is called.
    methods
        The estimators, by the name that `--method` takes. The first is the default.
    size
        The option -k.
    field_options
        The dataclass of the options that name a record's fields.
    fields
        The path of a subclass of that dataclass and of `records.fields.Fields`, which reads them.
    method_help
        The help of `--method`. By default it lists the names.
    settings, tokenizer_settings
        The options that become arguments of the estimator, and of its `Tokenizer`.
    has_users
        Whether its snapshots hold users, which `--export-users` publishes.
    follows_drift
        Whether each record corrects its predictions and may raise an alert, even without a
        half-life. Its snapshots then have `is_drifting` and `without_drift`.
    leaderboard
        If its snapshots rank items and its estimators have `disagreeing_users`, the kind of
        leaderboard with which the command line and the server lead.
    question, answer, description
        The paths of the TypedDicts that the server's OpenAPI page shows: the body of a request,
        and what the snapshot's `answer` and `describe` return. By default each is any object.
    example_question
        A request for that page.
    display
        The path of a function that draws a snapshot for the terminal. By default it is a table
        of the components' labels.
    report
        Its part of the HTML report. By default that shows the labels and their shares over time.
    scorer
        The path of an `evaluation.api.Scorer`. Without one, `evaluate` refuses the model.
    """

    help: str
    noun: str
    methods: Mapping[str, Method]
    size: Option
    field_options: type[FieldOptions]
    fields: str
    method_help: str = ""
    settings: tuple[Option, ...] = ()
    tokenizer_settings: tuple[Option, ...] = ()
    has_users: bool = False
    follows_drift: bool = False
    leaderboard: LeaderboardKind | None = None
    question: str | None = None
    answer: str | None = None
    description: str | None = None
    example_question: Mapping[str, Any] | None = None
    display: str = "streamspec.cli.components:draw_labels"
    report: ReportSection = field(default_factory=ReportSection)
    scorer: str | None = None

    @property
    def has_topics(self) -> bool:
        """Whether its snapshots' `tabulate` gives a "topic", which `--by` breaks down."""
        return self.noun == "topic"


def get_task(family: str) -> Task:
    """Look a task up by the `family` of an estimator or snapshot."""
    if family not in TASKS:
        raise ValueError(f"there is no task {family!r}: add it to streamspec.core.registry.TASKS")
    task: Task = resolve(TASKS[family])
    return task


def check_scale(family: str, scale: Scale) -> None:
    """Refuse the Elo scale for a task that has none."""
    kind = get_task(family).leaderboard
    if scale and not (kind and kind.has_elo):
        raise ValueError(f"the Elo scale is for votes, and not for a model of {family}")


def all_tasks() -> dict[str, Task]:
    """Return every task, by name."""
    return {family: get_task(family) for family in TASKS}


def import_estimators() -> None:
    """Import every estimator, which makes its classes known to the reader of files."""
    for task in all_tasks().values():
        for method in task.methods.values():
            resolve(method.estimator)
