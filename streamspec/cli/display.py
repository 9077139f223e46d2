"""Models, progress and summaries, for people."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from streamspec.cli import coefficients
from streamspec.cli.terminal import printable, say
from streamspec.core.tokens import format_token
from streamspec.daemon.options import Options
from streamspec.pipeline.folder import REJECTED_FILE
from streamspec.pipeline.summary import RunSummary, Summary
from streamspec.records.source import Source
from streamspec.types import Token


def model(snapshot: Any, n: int | None = None) -> None:
    """With n words of each topic, n items of each group, or n features."""
    noun = snapshot.family if snapshot.family in ("topics", "experts") else "groups"
    if noun == "experts":
        parts: list[Any] = list(coefficients.tables(snapshot.describe(), n or 30, _console()))
    else:
        parts = [table := Table(box=None, pad_edge=False)]
        table.add_column("id", justify="right", style="bold")
        table.add_column("share", justify="right")
        described = snapshot.describe(n or 10)
        (_topics if noun == "topics" else _groups)(table, described[noun])
        if described.get("edges"):
            parts += ["", _edges(described["edges"], snapshot.top_words(2))]
    if snapshot.ready:
        show(*parts)
    state = "" if snapshot.ready else f"there are no {noun} yet; "
    print(
        printable(f"After {counted(snapshot.n_seen, 'record')}, {state}{snapshot.reason}."),
        flush=True,
    )


def figures(named: dict[str, float]) -> None:
    table = Table(box=None, pad_edge=False, show_header=False)
    for name, value in named.items():
        table.add_row(name, f"{value:,}" if isinstance(value, int) else f"{value:.5g}")
    show(table)


def show(*parts: Any) -> None:
    console = _console()
    with console.capture() as capture:
        for part in parts:
            console.print(part)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))


def progress(
    sources: Sequence[Source], counts: Summary, wanted: bool
) -> AbstractContextManager[Any]:
    """A bar on the terminal, if there is one. It pulses where the end is unknown."""

    def draw() -> Table:
        shares = [source.progress() for source in sources]
        known = [share for share in shares if share is not None]
        bar = ProgressBar(len(known) if shares and known == shares else None, sum(known), width=30)
        aside = f", {counts.rejected:,} set aside" if counts.rejected else ""
        grid = Table.grid(padding=(0, 1))
        grid.add_row(bar, counted(counts.learnt, "record") + aside)
        return grid

    if not wanted or not sys.stderr.isatty():
        return nullcontext()
    return Live(console=Console(stderr=True), get_renderable=draw, transient=True)


def summary(counts: RunSummary, seconds: float, options: Options) -> None:
    places = [options.state] * bool(counts.checkpoints.last_at)
    places += [options.export] * bool(counts.snapshots.last_at)
    saved = (
        f" The model is in {' and '.join(map(str, places))}." if places else " Nothing was saved."
    )
    say(f"Learnt {counted(counts.learnt, 'record')} in {seconds:.1f} s.{saved}")
    if counts.skipped:
        say(f"Skipped {counted(counts.skipped, 'record')} that the model had already read.")
    if counts.rejected:
        place = options.dead_letters or (options.state and options.state / REJECTED_FILE)
        listed = f", listed in {place}" if place else ""
        say(f"Set aside {counted(counts.rejected, 'bad record')}{listed}.")
        say(f"The first: {counts.first_rejection}")


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def _console() -> Console:
    return Console(width=None if sys.stdout.isatty() else 100_000)  # a pipe gets whole lines


def _topics(table: Table, topics: list[dict[str, Any]]) -> None:
    table.add_column("words", overflow="fold")
    for topic in topics:
        table.add_row(str(topic["id"]), f"{topic['weight']:.1%}", _joined(" ", topic["words"]))


def _edges(edges: list[dict[str, Any]], words: dict[int, list[Token]]) -> Table:
    table = Table("parent", "child", box=None, pad_edge=False)
    table.add_column("weight", justify="right")
    for edge in edges:
        ends = (_joined(" ", [edge[end], *words[edge[end]]]) for end in ("parent", "child"))
        table.add_row(*ends, f"{edge['weight']:.2f} ± {edge['error']:.2f}")
    return table


def _groups(table: Table, groups: list[dict[str, Any]]) -> None:
    table.add_column("dispersion", justify="right")
    table.add_column()
    table.add_column("items", overflow="fold")
    for group in groups:
        figures = (str(group["id"]), f"{group['weight']:.1%}", f"{group['dispersion']:.3f}")
        table.add_row(*figures, "best", _joined(" > ", group["best"]))
        if group["favourites"]:
            table.add_row("", "", "", "favours", _joined("; ", group["favourites"]))


def _joined(separator: str, tokens: list[Token]) -> Text:
    return Text(printable(separator.join(map(format_token, tokens))))
