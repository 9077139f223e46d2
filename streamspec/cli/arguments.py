"""The commands and their arguments. Their docstrings are the text of --help."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from streamspec.cli import checkpoints, curation
from streamspec.cli.parameters import (
    BY,
    BY_OUTPUT,
    ELO,
    OUTPUT,
    REPORT,
    Command,
    learning_options,
    reading_options,
    with_options,
)
from streamspec.cli.serving import serve
from streamspec.core.options import size_option
from streamspec.core.registry import Task, all_tasks, get_task
from streamspec.daemon.options import KINDS_HELP, RunOptions

FILES_HELP = "Files, folders, or - for standard input. They may be compressed."

ModelPath = Annotated[
    Path, Argument(metavar="DIR", help="A state or export folder, or a saved model's file.")
]
Sources = Annotated[
    list[str], Argument(metavar="SOURCE...", help=f"{FILES_HELP} Or kafka://HOST:PORT/TOPIC.")
]
Files = Annotated[
    list[str] | None, Argument(metavar="[SOURCE]...", help=FILES_HELP, show_default="-")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Elo = Annotated[bool, Option("--elo", help=ELO.help)]
LongRun = Annotated[
    bool, Option("--long-run", help="For experts: leave out the correction for the latest drift.")
]
NewState = Annotated[Path, Option("--state", metavar="DIR", help="A new folder for the result.")]


def create_app() -> Typer:
    """Build the command line, with a `learn` command for each task in the registry."""
    app = Typer(
        help="Learn hidden structure from a stream, in one pass and bounded memory.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    demo_report = replace(REPORT, default=Path("streamspec-demo.html"))
    components = size_option("k", "How many components.", "--components", "auto")
    commands: list[Command] = [
        with_options(demo, [get_task("topics").size, demo_report]),
        show,
        with_options(predict, [*reading_options("predict"), OUTPUT, BY, BY_OUTPUT]),
        events,
        with_options(report, [*reading_options("report"), BY]),
        with_options(evaluate, reading_options("evaluate")),
        *curation.COMMANDS,
        *checkpoints.COMMANDS,
        suggest,
        with_options(resize, [components]),
        merge,
        serve,
    ]
    for command in commands:
        app.command()(command)

    learn = Typer(help="Learn a model from files, standard input or Kafka.", no_args_is_help=True)
    for family, task in all_tasks().items():
        learn.command(family, help=task.help)(_learn_command(family, task))
    app.add_typer(learn, name="learn")
    return app


def _learn_command(family: str, task: Task) -> Command:
    def learn(sources: Sources, **values: Any) -> None:
        with _garbage_collection_paused():
            from streamspec.cli import learning

        learning.learn(family, sources, values)

    return with_options(learn, learning_options(task))


def demo(**values: Any) -> None:
    """Learn the topics of the State of the Union addresses. Needs the demo extra."""
    from streamspec.cli import learning

    learning.demo(values)


def show(
    model: ModelPath,
    words: Annotated[
        int | None,
        Option(
            "--words",
            "--items",
            "--features",
            min=1,
            help="How many to show.",
            show_default="10, or 30 features; of a leaderboard 20, or all in JSON and CSV",
        ),
    ] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print the leaderboard as CSV.")] = False,
    elo: Elo = False,
    users: Annotated[
        bool,
        Option("--users", help="From a state: list those who disagree most with the leaderboard."),
    ] = False,
) -> None:
    """Print a model's topics, its leaderboard and taste groups, or its experts."""
    from streamspec.cli import showing

    options = showing.ShowOptions(
        n_details=words, as_json=as_json, as_csv=as_csv, elo=elo, users=users
    )
    showing.show(model, options)


def predict(
    model: ModelPath, sources: Files = None, long_run: LongRun = False, **values: Any
) -> None:
    """Print a line of JSON for each record with its prediction, or write a labelled table."""
    with _garbage_collection_paused():
        from streamspec.cli import labelling, reading

    tables = labelling.TableOptions.pop_from(values)
    reading.predict(model, sources or ["-"], RunOptions.from_keywords(**values), long_run, tables)


def events(
    model: ModelPath,
    since: Annotated[
        str | None,
        Option(
            metavar="WHEN",
            help="A date such as 2024-05-17T09:30, in UTC unless it says; a time ago such as 2d; "
            "or the number of the last event that you have seen.",
        ),
    ] = None,
    kinds: Annotated[
        list[str] | None, Option("--kind", metavar="KIND", help=f"Print only these. {KINDS_HELP}")
    ] = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Wait for more, until Ctrl-C.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print a model's latest alerts, and the changes among its components."""
    from streamspec.cli.events import Selection, print_events

    print_events(model, Selection.parse(kinds or [], since), as_json, follow)


def report(
    model: ModelPath,
    sources: Annotated[
        list[str] | None,
        Argument(metavar="[SOURCE]...", help="Documents to quote, or rows to plot."),
    ] = None,
    output: Annotated[Path, Option("-o", "--output", metavar="FILE")] = Path("report.html"),
    title: Annotated[str | None, Option(help="The page's heading.")] = None,
    **values: Any,
) -> None:
    """Write one HTML file that shows a model, and works offline."""
    from streamspec.cli import reading

    by = values.pop("by")
    reading.report(model, sources or [], RunOptions.from_keywords(**values), output, title, by)


def evaluate(
    model: ModelPath,
    sources: Files = None,
    as_json: AsJson = False,
    long_run: LongRun = False,
    **values: Any,
) -> None:
    """Score a model on records that it has not learnt."""
    from streamspec.cli import reading

    options = RunOptions.from_keywords(**values)
    reading.evaluate(model, sources or ["-"], options, as_json, long_run)


def suggest(model: ModelPath, as_json: AsJson = False) -> None:
    """Suggest the number of components from a stored state, with the evidence."""
    from streamspec.cli import reading

    reading.suggest(model, as_json)


def resize(model: ModelPath, state: NewState, **values: Any) -> None:
    """Solve a stored state for another number of components, without its records."""
    from streamspec.cli import learning

    learning.resize(model, "auto" if values["k"] is None else values["k"], state)


def merge(
    models: Annotated[list[Path], Argument(metavar="DIR...", help="The first keeps its ids.")],
    state: NewState,
    elo: Elo = False,
) -> None:
    """Join models that learnt from different records."""
    from streamspec.cli import learning

    learning.merge(models, state, elo)


@contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """Spare the collector from searching new modules, which are never garbage, again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
