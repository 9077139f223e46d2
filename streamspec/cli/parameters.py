"""Choose the declared options that each command takes, and make Typer parameters of them."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import typer

from streamspec.core.options import Option, options_of
from streamspec.core.registry import Task
from streamspec.core.times import SECONDS_BY_UNIT, parse_duration
from streamspec.daemon.options import OUTPUTS_PANEL, RunOptions, all_field_options

Command: TypeAlias = Callable[..., None]


def parse_half_life(text: str) -> int | timedelta:
    """Read a number of records, or a time.

    >>> parse_half_life("5000"), parse_half_life("1.5d")
    (5000, datetime.timedelta(days=1, seconds=43200))
    """
    if text.isdecimal():
        return int(text)
    if (duration := parse_duration(text)) is not None:
        return duration
    raise ValueError(
        f"--half-life takes a number of records, or a time in {', '.join(SECONDS_BY_UNIT)} "
        f"such as 7d, not {text!r}"
    )


COMMON_SETTINGS = (
    Option(
        "half_life",
        "Forget the past: records, or a time such as 7d or 12h.",
        str,
        default_text="never",
        convert=lambda _, text: parse_half_life(text),
    ),
    Option(
        "refresh_every", "Solve this often.", int, default_text="as it grows", metavar="RECORDS"
    ),
    Option("seed", "Seeds every random choice.", int, default_text="0"),
)
"""The arguments that every estimator has, apart from `DEVICE`."""
DEVICE = Option("device", "Where to compute.", Literal["auto", "cpu", "cuda"], default_text="auto")
REPORT = Option(
    "report", "At the end, write an HTML report here.", Path, panel=OUTPUTS_PANEL, metavar="FILE"
)
OUTPUT = Option(
    "output",
    "Write the input's rows here with their predictions, as .csv, .tsv, .xlsx, .parquet or .jsonl.",
    Path,
    panel=OUTPUTS_PANEL,
    flags=("-o", "--output"),
    metavar="FILE",
)
BY = Option(
    "by",
    "Break the topics down by this column, such as a product or a source.",
    str,
    panel=OUTPUTS_PANEL,
    metavar="COLUMN",
)
BY_OUTPUT = Option(
    "by_output",
    "Write that breakdown here, in any format of --output.",
    Path,
    panel=OUTPUTS_PANEL,
    metavar="FILE",
)
ELO = Option("elo", "Print the leaderboard on the Elo scale.", bool, False, panel=OUTPUTS_PANEL)


def model_settings(task: Task) -> list[Option]:
    """Return the options that are arguments of a task's estimators."""
    return [task.size, *task.settings, *COMMON_SETTINGS]


def learning_options(task: Task) -> list[Option]:
    """Return the options of a task's `learn` command."""
    state, *run_options = options_of(RunOptions).values()
    size, *settings = model_settings(task)
    return [
        state,
        size,
        *([_method_option(task)] if len(task.methods) > 1 else []),
        *settings,
        DEVICE,
        *options_of(task.field_options).values(),
        *task.tokenizer_settings,
        *(option for option in run_options if task.has_users or option.name != "export_users"),
        REPORT,
        OUTPUT,
        *([BY, BY_OUTPUT] if task.has_topics else []),
        *([ELO] if task.leaderboard and task.leaderboard.has_elo else []),
    ]


def reading_options(command: str) -> list[Option]:
    """Return the options of a command that puts records to a model of any task."""
    options = [*all_field_options().values(), *options_of(RunOptions).values()]
    return [option for option in options if command in option.commands]


def with_options(command: Command, options: Iterable[Option]) -> Command:
    """Wrap a command so that Typer sees these options in place of its `**values`."""
    options = list(options)
    signature = inspect.signature(command)
    parameters = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
    parameters += map(_to_parameter, options)

    def wrapper(**values: Any) -> None:
        for option in options:
            if option.type == list[str]:  # it may be repeated, and each value is a line of CSV
                values[option.name] = ",".join(values[option.name] or ()) or None
        command(**values)

    wrapper.__name__, wrapper.__doc__ = command.__name__, command.__doc__
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return wrapper


def _method_option(task: Task) -> Option:
    names: Any = tuple(task.methods)
    option = Option("method", task.method_help, Literal[names], default_text=names[0])
    if task.method_help:
        return option
    return replace(option, help=f"One of {', '.join(names)}.", metavar="NAME")


def _to_parameter(option: Option) -> inspect.Parameter:
    info = typer.Option(
        *option.flags or [option.flag],
        help=option.help,
        rich_help_panel=option.panel,
        show_default=option.default_text or True,
        metavar=option.metavar,
        min=option.minimum,
        parser=_as_usage_error(option.parse) if option.parse else None,
    )
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=option.default,
        annotation=Annotated[option.type, info],
    )


def _as_usage_error(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    def parse_or_explain(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return parse_or_explain
