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
from streamspec.topics.curation.editing import list_some
from streamspec.topics.labels import index_phrases, join_terms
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
    names, phrases = snapshot.names, index_phrases(snapshot.phrases)
    for heading in ("name", "words") if names else ("words",):
        table.add_column(heading, overflow="fold")
    for topic in description["topics"]:
        name = [_join(" ", [names.get(topic["id"], "")])] if names else []
        terms = Text(printable(join_terms(topic["words"], phrases, len(topic["words"]))))
        table.add_row(str(topic["id"]), f"{topic['weight']:.1%}", *name, terms)
    yield table
    if lines := list(_describe_curation(snapshot)):
        yield ""
        yield from (Text(printable(line)) for line in lines)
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


def _describe_curation(snapshot: "TopicSnapshot") -> Iterator[str]:
    """Say what the table does not show of a user's choices, and which have no topic now."""
    curation, raw = snapshot.curation, snapshot._raw
    groups, seeds = curation.group(raw.ids), {seed.id: seed for seed in curation.seeds}
    labels = raw.labels() if curation.hidden else {}
    for topic in curation.group(curation.ids):
        members, parts = curation.members(topic), []
        if len(members) > 1:
            listed = (f"{i}{'' if i in raw.ids else ' (retired)'}" for i in members)
            parts.append(f"joins {', '.join(listed)}")
        for i in filter(seeds.__contains__, members):
            subject = f"has {i}" if len(members) > 1 else "is"
            parts.append(f"{subject} seeded with {list_some(seeds[i].words)}")
        if topic not in groups:
            parts.append(
                "waits for five documents with a keyword"
                if topic in seeds
                else "is not in the model now, and keeps its curation in case it returns"
            )
        elif topic in curation.hidden:
            parts.append(f"is hidden: {labels[raw.ids[groups[topic][0]]]}")
        if parts:
            name = f' "{curation.names[topic]}"' if topic in curation.names else ""
            yield f"Topic {topic}{name} {'; it '.join(parts)}."
    if curation.stop_words:
        yield f"Stop words: {list_some(curation.stop_words)}."


def _component_table() -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("id", justify="right", style="bold")
    table.add_column("share", justify="right")
    return table


def _join(separator: str, tokens: Iterable[Token]) -> Text:
    return Text(printable(separator.join(map(format_token, tokens))))
