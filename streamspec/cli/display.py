"""Print models, scores, progress and summaries for people."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import zip_longest
from typing import Any

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from streamspec.cli.components import UNLIMITED_WIDTH
from streamspec.cli.leaderboard import format_leaderboard
from streamspec.cli.terminal import count_of, printable, say
from streamspec.core.incidents import list_incidents
from streamspec.core.registry import Scale, check_scale, get_task, resolve
from streamspec.core.suggestion import Suggestion
from streamspec.daemon.options import RunOptions
from streamspec.pipeline.folder import REJECTED_FILE
from streamspec.pipeline.origins import LocatedEvent
from streamspec.pipeline.summary import RunSummary, Summary
from streamspec.records.source import Source

ROWS_PAST_SUGGESTION = 10
MAX_INCIDENTS_SHOWN = 5


def print_open_incidents(events: Sequence[LocatedEvent]) -> None:
    """Print the latest alerts that have not ended, if there are any."""
    by_number = {each.event.number: each for each in events}
    incidents = [each for each in list_incidents(each.event for each in events) if each.is_open]
    if not incidents:
        return
    print("Happening now:")
    for incident in incidents[:MAX_INCIDENTS_SHOWN]:
        print(printable(f"  {by_number[incident.alert.number]}"))
    if len(incidents) > MAX_INCIDENTS_SHOWN:
        print(f"  and {len(incidents) - MAX_INCIDENTS_SHOWN} more, which `streamspec events` lists")
    print()


def choose_scale(family: str, elo: bool) -> Scale:
    """Return the leaderboard's scale that --elo asks for, if the task has it."""
    scale: Scale = "elo" if elo else None
    check_scale(family, scale)
    return scale


def print_model(snapshot: Any, n_details: int | None = None, scale: Scale = None) -> None:
    """Print any leaderboard, the components with so many details, and the model's state."""
    task, state, console = get_task(snapshot.family), snapshot.reason, create_console()
    if task.leaderboard:
        for line in format_leaderboard(snapshot, n_details, scale, console):
            print(line)
    if snapshot.ready:
        print_parts(*resolve(task.display)(snapshot, n_details, console))
    else:
        state = f"there are no {task.noun}s yet; {state}"
    print(printable(f"After {count_of(snapshot.n_seen, 'record')}, {state}."), flush=True)


def print_scores(scores: Mapping[str, float]) -> None:
    """Print the result of an evaluation."""
    table = Table(box=None, pad_edge=False, show_header=False)
    for name, value in scores.items():
        table.add_row(name, f"{value:,}" if isinstance(value, int) else f"{value:.5g}")
    print_parts(table)


def print_suggestion(suggestion: Suggestion) -> None:
    """Print the evidence for each k to a little past the suggested one, and for any k tried."""
    scores = suggestion.scores
    ks_tried = range(1, max(scores, default=0) + 1)
    columns = {
        "eigenvalue": [f"{value:.3g}" for value in suggestion.spectrum],
        "solid angle": [f"{angle:.1%}" for angle in suggestion.solid_angles],
        "held-out gain": [f"{scores[k]:.4f}" if k in scores else "" for k in ks_tried],
    }
    columns = {name: cells for name, cells in columns.items() if cells}
    table = Table(box=None, pad_edge=False)
    for name in ("k", *columns, ""):
        table.add_column(name, justify="right")
    for k, cells in enumerate(zip_longest(*columns.values(), fillvalue=""), 1):
        if k <= suggestion.k + ROWS_PAST_SUGGESTION or k in scores:
            table.add_row(str(k), *cells, "<" if k == suggestion.k else "")
    print_parts(table)
    if suggestion.noise is not None:
        print(f"Sampling noise alone gives eigenvalues up to about {suggestion.noise:.3g}.")
    print(f"Of up to {suggestion.most}, the state suggests {suggestion}.")


def progress_bar(
    sources: Sequence[Source], describe: Callable[[], str], is_wanted: bool = True
) -> AbstractContextManager[object]:
    """Show a bar on the terminal, if there is one. It pulses where the end is unknown."""

    def draw() -> Table:
        shares = [source.progress() for source in sources]
        known = [share for share in shares if share is not None]
        bar = ProgressBar(len(known) if shares and known == shares else None, sum(known), width=30)
        grid = Table.grid(padding=(0, 1))
        grid.add_row(bar, describe())
        return grid

    if not is_wanted or not sys.stderr.isatty():
        return nullcontext()
    return Live(console=Console(stderr=True), get_renderable=draw, transient=True)


def describe_progress(summary: Summary) -> str:
    """Say how far a run has come."""
    set_aside = f", {summary.rejected:,} set aside" if summary.rejected else ""
    return count_of(summary.learnt, "record") + set_aside


def print_summary(
    summary: RunSummary, seconds: float, options: RunOptions, can_replay: bool
) -> None:
    """Say what a run did with its records, and where the model is."""
    outputs = ((options.state, summary.checkpoints), (options.export, summary.snapshots))
    folders = [str(folder) for folder, writes in outputs if writes.last_at]
    saved = f"The model is in {' and '.join(folders)}." if folders else "Nothing was saved."
    say(f"Learnt {count_of(summary.learnt, 'record')} in {seconds:.1f} s. {saved}")
    if summary.skipped:
        say(f"Skipped {count_of(summary.skipped, 'record')} that the model had already read.")
    if summary.rejected:
        place = options.dead_letters or (options.state and options.state / REJECTED_FILE)
        listed = f", listed in {place}" if place else ""
        say(f"Set aside {count_of(summary.rejected, 'bad record')}{listed}.")
        say(f"The first: {summary.first_rejection}")
        if can_replay:
            say("Once the cause is mended, --replay reads the topic's bad records again.")
    if summary.alerts:
        listed = f", which `streamspec events {folders[0]}` lists" if folders else ""
        say(f"Raised {count_of(summary.alerts, 'alert')}{listed}.")
        say(f"The latest: {summary.last_alert}")


def tell_of_drift(snapshot: Any) -> None:
    """Say if the predictions follow a drift, since that is wrong for a table that was sorted."""
    if get_task(snapshot.family).follows_drift and snapshot.is_drifting:
        say(
            "The predictions follow a drift in the last rows that were learnt; if those were "
            "merely sorted, give `predict` and `evaluate` --long-run."
        )


def create_console() -> Console:
    """Return a console as wide as the terminal. A pipe has no limit."""
    return Console(width=None if sys.stdout.isatty() else UNLIMITED_WIDTH)


def print_parts(*parts: RenderableType) -> None:
    """Print without the spaces that pad a table's lines."""
    console = create_console()
    with console.capture() as capture:
        for part in parts:
            console.print(part)
    for line in capture.get().splitlines():
        print(line.rstrip())
