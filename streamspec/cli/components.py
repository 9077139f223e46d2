"""Draw each task's components as tables. A task names one of the `draw_` functions.

Each takes a ready snapshot, the number of details to show or None, and the console.
"""

from collections.abc import Iterable, Iterator, Sequence
from math import floor, log10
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
    from streamspec.experts.answers import ExpertSummary
    from streamspec.experts.snapshot import ExpertSnapshot
    from streamspec.preferences.snapshot import RankingSnapshot, RatingSnapshot
    from streamspec.topics.snapshot import TopicSnapshot

DEFAULT_TOKENS, DEFAULT_FEATURES = 10, 30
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


def draw_experts(
    snapshot: "ExpertSnapshot", n: int | None, console: Console
) -> Iterator[RenderableType]:
    """Draw the experts side by side, with their n most significant features.

    Experts that do not fit the console's width go in further tables.
    """
    description = snapshot.describe()
    experts, features = description["experts"], description["features"]

    def largest_z_score(feature: int) -> float:
        estimates = ((e["coefficients"][feature], e["standard_errors"][feature]) for e in experts)
        return max((abs(value) / error for value, error in estimates if error), default=0)

    by_significance = sorted(range(len(features)), key=largest_z_score, reverse=True)
    shown = sorted(by_significance[: n or DEFAULT_FEATURES])
    remaining, unlimited = experts, console.options.update_width(UNLIMITED_WIDTH)
    while remaining:
        for n_experts in range(len(remaining), 0, -1):
            table = _expert_table(remaining[:n_experts], features, shown)
            if console.measure(table, options=unlimited).maximum <= console.width:
                break
        yield table
        remaining = remaining[n_experts:]
        if remaining:
            yield ""


def format_estimate(value: float, error: float) -> list[str]:
    """Write a value and its standard error, both to the error's second digit.

    >>> format_estimate(1234.567, 0.83), format_estimate(2.5e-9, 3e-10), format_estimate(0, 0)
    (['1234.57', '0.83'], ['2.50e-09', '3.0e-10'], ['0'])
    """
    if not error:
        return [f"{value:.4g}"]
    last_place = floor(log10(error)) - 1
    if -7 < last_place < 7:
        return [f"{each:z.{max(-last_place, 0)}f}" for each in (value, error)]
    digits = floor(log10(max(abs(value), error))) - last_place
    return [f"{value:.{min(digits, 15)}e}", f"{error:.1e}"]


def _expert_table(
    experts: Sequence["ExpertSummary"], features: Sequence[Token], shown: Sequence[int]
) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("expert", overflow="fold", style="bold")
    for expert in experts:
        table.add_column(str(expert["id"]), justify="right", overflow="fold")

    def add_row(title: object, cells: Iterable[str]) -> None:
        table.add_row(*(Text(printable(str(cell))) for cell in (title, *cells)))

    def add_estimates(title: object, estimates: Iterable[tuple[float, float]]) -> None:
        add_row(title, (" ± ".join(format_estimate(*estimate)) for estimate in estimates))

    add_row("share", (f"{e['weight']:.1%}" for e in experts))
    add_row("noise", (format_estimate(e["noise"], e["noise"] / 10)[0] for e in experts))
    traits = [_describe_gate(expert) for expert in experts]
    for row in range(max(map(len, traits), default=0)):
        cells = (each[row] if row < len(each) else "" for each in traits)
        add_row("" if row else "more likely with", cells)
    add_estimates("intercept", ((e["intercept"], e["intercept_error"]) for e in experts))
    for i in shown:
        estimates = ((e["coefficients"][i], e["standard_errors"][i]) for e in experts)
        add_estimates(features[i], estimates)
    if len(features) > len(shown):
        add_row(f"and {len(features) - len(shown)} more", ())
    return table


def _describe_gate(expert: "ExpertSummary") -> list[str]:
    """List the features that are high or low in an expert's rows, and its usual categories."""
    sides = {"high": expert["high"], "low": expert["low"]}
    named = ((side, str(feature)) for side, features in sides.items() for feature in features)
    return [feature if "=" in feature else f"{side} {feature}" for side, feature in named]


def _component_table() -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("id", justify="right", style="bold")
    table.add_column("share", justify="right")
    return table


def _join(separator: str, tokens: Iterable[Token]) -> Text:
    return Text(printable(separator.join(map(format_token, tokens))))
