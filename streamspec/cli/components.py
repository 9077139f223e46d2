"""Draw each task's components as tables. A task names one of the `draw_` functions.

Each takes a ready snapshot, the number of details to show or None, and the console.
"""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from streamspec.cli.leaderboard import label_items
from streamspec.cli.terminal import printable
from streamspec.core.snapshot import Snapshot
from streamspec.core.tokens import format_token
from streamspec.types import Token

if TYPE_CHECKING:  # a run need not import the other families
    from streamspec.preferences.snapshot import RankingSnapshot, RatingSnapshot
    from streamspec.topics.snapshot import TopicSnapshot

DEFAULT_TOKENS = 10
MAX_GROUP_ITEMS = 100
"""Whoever asks for more items wants them on the leaderboard, and not in one cell of a table."""
UNLIMITED_WIDTH = 100_000


def draw_labels(snapshot: Snapshot, n: int | None, console: Console) -> Iterator[RenderableType]:
    """Draw any snapshot's components by their labels, the heaviest first."""
    table, labels = _component_table(), snapshot.labels()
    table.add_column("label", overflow="fold")
    for i, weight in snapshot._ranked(snapshot.weights.tolist()):
        table.add_row(str(i), f"{weight:.1%}", _join(" ", [labels[i]]))
    yield table


def draw_topics(
    snapshot: "TopicSnapshot", n: int | None, console: Console
) -> Iterator[RenderableType]:
    """Draw each topic's top n words, the edges of a network, and the passages left out."""
    description, table = snapshot.describe(n or DEFAULT_TOKENS), _component_table()
    table.add_column("words", overflow="fold")
    for topic in description["topics"]:
        table.add_row(str(topic["id"]), f"{topic['weight']:.1%}", _join(" ", topic["words"]))
    yield table
    if edges := description.get("edges"):
        words, table = snapshot.top_words(2), Table("parent", "child", box=None, pad_edge=False)
        table.add_column("weight", justify="right")
        for edge in edges:
            ends = (_join(" ", [i, *words[i]]) for i in (edge["parent"], edge["child"]))
            table.add_row(*ends, f"{edge['weight']:.2f} ± {edge['error']:.2f}")
        yield from ("", table)
    if passages := description["passages"]:
        table = Table(box=None, pad_edge=False)
        table.add_column("records", justify="right")
        table.add_column("words of a repeated passage that is left out", overflow="fold")
        for passage in passages:
            table.add_row(f"{passage['documents']:,.0f}", _join(" ", passage["words"]))
        yield from ("", table)


def draw_groups(
    snapshot: "RankingSnapshot | RatingSnapshot", n: int | None, console: Console
) -> Iterator[RenderableType]:
    """Draw each taste group's n best items, and those that it likes more than the others do."""
    if len(snapshot.ids) == 1:  # its order is the leaderboard's
        return
    table, labels = _component_table(), label_items(snapshot)
    table.add_column("dispersion", justify="right")
    table.add_column()
    table.add_column("items", overflow="fold")
    for group in snapshot.describe(min(n or DEFAULT_TOKENS, MAX_GROUP_ITEMS))["groups"]:
        numbers = str(group["id"]), f"{group['weight']:.1%}", f"{group['dispersion']:.3f}"
        table.add_row(*numbers, "best", _join(" > ", map(labels.__getitem__, group["best"])))
        if favourites := [labels[item] for item in group["favourites"]]:
            table.add_row("", "", "", "favours", _join("; ", favourites))
    yield table


def _component_table() -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("id", justify="right", style="bold")
    table.add_column("share", justify="right")
    return table


def _join(separator: str, tokens: Iterable[Token]) -> Text:
    return Text(printable(separator.join(map(format_token, tokens))))
