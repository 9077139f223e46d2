"""The experts side by side, for people."""

from collections.abc import Iterator
from math import floor, log10
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from streamspec.cli.terminal import printable


def tables(described: dict[str, Any], n: int, console: Console) -> Iterator[Table | str]:
    """With the n features that matter most surely. Experts that do not fit go in further tables."""
    experts, features = described["experts"], described["features"]

    def sureness(i: int) -> float:
        pairs = ((each["coefficients"][i], each["standard_errors"][i]) for each in experts)
        return max((abs(value) / error for value, error in pairs if error), default=0)

    shown = sorted(sorted(range(len(features)), key=sureness, reverse=True)[:n])
    rest, unbounded = experts, console.options.update_width(100_000)
    while rest:
        for size in range(len(rest), 0, -1):
            table = _table(rest[:size], features, shown)
            if console.measure(table, options=unbounded).maximum <= console.width:
                break
        yield from (table, "") if (rest := rest[size:]) else (table,)


def _table(experts: list[Any], features: list[Any], shown: list[int]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("expert", overflow="fold", style="bold")
    for expert in experts:
        table.add_column(str(expert["id"]), justify="right", overflow="fold")

    def add(title: Any, cells: Any) -> None:
        table.add_row(*(Text(printable(str(cell))) for cell in (title, *cells)))

    add("share", (f"{expert['weight']:.1%}" for expert in experts))
    add("noise", (measured(expert["noise"], expert["noise"] / 10)[0] for expert in experts))
    signs = [_signs(expert) for expert in experts]
    for row in range(max(map(len, signs), default=0)):
        add("" if row else "more likely with", ("".join(each[row : row + 1]) for each in signs))
    add("intercept", (" ± ".join(measured(e["intercept"], e["intercept_error"])) for e in experts))
    for i in shown:
        pairs = (measured(each["coefficients"][i], each["standard_errors"][i]) for each in experts)
        add(features[i], map(" ± ".join, pairs))
    if len(features) > len(shown):
        add(f"and {len(features) - len(shown)} more", ())
    return table


def measured(value: float, error: float) -> list[str]:
    """To the error's second digit.

    >>> measured(1234.567, 0.83), measured(2.5e-9, 3e-10), measured(0, 0)
    (['1234.57', '0.83'], ['2.50e-09', '3.0e-10'], ['0'])
    """
    if not error:
        return [f"{value:.4g}"]
    last = floor(log10(error)) - 1
    if -7 < last < 7:
        return [f"{each:z.{max(-last, 0)}f}" for each in (value, error)]
    digits = floor(log10(max(abs(value), error))) - last
    return [f"{value:.{min(digits, 15)}e}", f"{error:.1e}"]


def _signs(expert: dict[str, Any]) -> list[str]:
    pairs = ((side, str(feature)) for side in ("high", "low") for feature in expert[side])
    return [feature if "=" in feature else f"{side} {feature}" for side, feature in pairs]
