"""Topics, progress and summaries, for people."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from streamspec.cli.terminal import printable, say
from streamspec.models.topics.snapshot import TopicSnapshot
from streamspec.runner.folder import StateFolder
from streamspec.runner.run import Summary
from streamspec.runner.source import Source
from streamspec.types import Token


def describe(snapshot: TopicSnapshot, n_words: int) -> list[dict[str, Any]]:
    """The topics as JSON data, heaviest first."""
    words, weights = snapshot.top_words(n_words), snapshot.weights.tolist()
    ranked = sorted(zip(snapshot.ids, weights, strict=True), key=lambda pair: -pair[1])
    return [{"id": i, "weight": weight, "words": words[i]} for i, weight in ranked]


def topics(snapshot: TopicSnapshot, n_words: int) -> None:
    table = Table(box=None, pad_edge=False)
    table.add_column("id", justify="right", style="bold")
    table.add_column("share", justify="right")
    table.add_column("words", overflow="fold")
    for topic in describe(snapshot, n_words):
        words = Text(printable(" ".join(map(_spelt, topic["words"]))))
        table.add_row(str(topic["id"]), f"{topic['weight']:.1%}", words)
    if snapshot.ready:
        console = Console(width=None if sys.stdout.isatty() else 100_000)  # a pipe gets whole lines
        with console.capture() as capture:
            console.print(table)
        print("\n".join(line.rstrip() for line in capture.get().splitlines()))
    state = "" if snapshot.ready else "there are no topics yet; "
    print(
        printable(f"After {counted(snapshot.n_seen, 'record')}, {state}{snapshot.reason}."),
        flush=True,
    )


def progress(sources: Sequence[Source], counts: Summary) -> AbstractContextManager[Any]:
    """A bar on the terminal, if there is one. It pulses where the end is unknown."""

    def draw() -> Table:
        shares = [source.progress() for source in sources]
        known = [share for share in shares if share is not None]
        bar = ProgressBar(len(known) if known == shares else None, sum(known), width=30)
        aside = f", {counts.rejected:,} set aside" if counts.rejected else ""
        grid = Table.grid(padding=(0, 1))
        grid.add_row(bar, counted(counts.learnt, "record") + aside)
        return grid

    if not sys.stderr.isatty():
        return nullcontext()
    return Live(console=Console(stderr=True), get_renderable=draw, transient=True)


def summary(counts: Summary, seconds: float, folder: StateFolder | None) -> None:
    saved = f" The model is in {folder.path}." if folder else " Nothing was saved."
    say(f"Learnt {counted(counts.learnt, 'record')} in {seconds:.1f} s.{saved}")
    if counts.skipped:
        say(f"Skipped {counted(counts.skipped, 'record')} that the model had already read.")
    if counts.rejected:
        listed = f", listed in {folder.rejected_path}" if folder else ""
        say(f"Set aside {counted(counts.rejected, 'bad record')}{listed}.")
        say(f"The first: {counts.first_rejection}")


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def _spelt(token: Token) -> str:
    return "_".join(map(_spelt, token)) if isinstance(token, tuple) else str(token)
