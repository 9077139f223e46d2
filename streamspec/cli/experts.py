"""Draw a mixture of experts: when each applies, its equation, and the table of coefficients."""

from collections.abc import Iterable, Iterator, Sequence
from math import floor, log10

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from streamspec.cli.components import UNLIMITED_WIDTH
from streamspec.cli.terminal import printable
from streamspec.experts import summary
from streamspec.experts.answers import ExpertSummary
from streamspec.experts.equations import Equation, format_number
from streamspec.experts.rounding import order_features
from streamspec.experts.snapshot import ExpertSnapshot
from streamspec.types import Token

DEFAULT_FEATURES = 30


def draw_experts(
    snapshot: ExpertSnapshot, n: int | None, console: Console
) -> Iterator[RenderableType]:
    """Draw each expert's rule and equation, then their n most significant features side by side.

    Experts that do not fit the console's width go in further tables.
    """
    description = snapshot.describe()
    experts, features = description["experts"], description["features"]
    yield from (_regime_table(snapshot, experts, n or DEFAULT_FEATURES, console.width), "")
    if line := summary.write_common_line(snapshot):
        parts = ["It predicts by least squares:", *_abridge(line, n or DEFAULT_FEATURES)]
        yield from (_wrap(parts, console.width), "")
    if description["lately"]:
        yield from (Text(printable(description["lately"])), "")

    def largest_z_score(feature: int) -> float:
        estimates = ((e["coefficients"][feature], e["standard_errors"][feature]) for e in experts)
        return max((abs(value) / error for value, error in estimates if error), default=0)

    by_significance = sorted(range(len(features)), key=largest_z_score, reverse=True)
    chosen = set(by_significance[: n or DEFAULT_FEATURES])
    shown = [j for j in order_features(snapshot.tokens) if j in chosen]
    intercepts, origins = summary.shift_intercepts(snapshot)
    remaining, unlimited = experts, console.options.update_width(UNLIMITED_WIDTH)
    while remaining:
        for n_experts in range(len(remaining), 0, -1):
            table = _expert_table(remaining[:n_experts], features, shown, intercepts)
            if console.measure(table, options=unlimited).maximum <= console.width:
                break
        yield table
        remaining = remaining[n_experts:]
        if remaining:
            yield ""
    if not all(expert["varies"][i] for expert in experts for i in shown):
        yield "A dash marks a feature that does not vary in that expert's rows."
    if origins:
        yield Text(printable(origins))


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


def _regime_table(
    snapshot: ExpertSnapshot, experts: Sequence[ExpertSummary], max_terms: int, width: int
) -> Table:
    """Say when each expert applies, and what it predicts."""
    table = Table(box=None, pad_edge=False, show_header=False)
    table.add_column(style="bold", no_wrap=True)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    equations, corrections = snapshot.equations(), summary.write_corrections(snapshot)
    width -= len(f"expert {max(snapshot.ids)}  {'lately' if corrections else 'line'}  ")
    for expert in experts:
        i = expert["id"]
        rows: dict[str, list[str]] = {}
        if len(experts) > 1:
            rule, trust = summary.explain_rule(snapshot, expert)
            rows["when"] = [rule, f"({trust})"] if trust else [rule]
        rows["line"] = _abridge(equations[i], max_terms)
        if correction := corrections.get(i):
            n_terms = len(correction.terms)
            too_long = [f"a correction of {n_terms} terms, which --json gives"]
            terms = too_long if n_terms > max_terms else correction.parts
            rows["lately"] = ["add", *terms, summary.explain_limits(snapshot)]
        for row, (title, parts) in enumerate(rows.items()):
            table.add_row("" if row else f"expert {i}", title, _wrap(parts, width))
    return table


def _abridge(equation: Equation, max_terms: int) -> list[str]:
    is_short = len(equation.main_columns) <= max_terms or equation.label == str(equation)
    return [equation.left, *equation.parts] if is_short else [equation.label]


def _wrap(parts: Iterable[str], width: int) -> Text:
    """Join parts with spaces, and start a line before one that would not fit."""
    lines: list[str] = []
    for part in map(printable, parts):
        if lines and cell_len(f"{lines[-1]} {part}") <= width:
            lines[-1] += f" {part}"
        else:
            lines.append(part)
    return Text("\n".join(lines))


def _expert_table(
    experts: Sequence[ExpertSummary],
    features: Sequence[Token],
    shown: Sequence[int],
    intercepts: dict[int, float],
) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("expert", overflow="fold", style="bold")
    for expert in experts:
        table.add_column(str(expert["id"]), justify="right", overflow="fold")

    def add_row(title: object, cells: Iterable[str]) -> None:
        table.add_row(*(Text(printable(str(cell))) for cell in (title, *cells)))

    add_row("share", (f"{e['weight']:.1%}" for e in experts))
    add_row("noise", (format_estimate(e["noise"], e["noise"] / 10)[0] for e in experts))
    if intercepts:
        add_row("intercept", (format_number(intercepts[e["id"]]) for e in experts))
    else:
        add_row("intercept", (_format_cell(e["intercept"], e["intercept_error"]) for e in experts))
    for i in shown:
        cells = ((e["coefficients"][i], e["standard_errors"][i], e["varies"][i]) for e in experts)
        add_row(features[i], (_format_cell(*cell) for cell in cells))
    if len(features) > len(shown):
        add_row(f"and {len(features) - len(shown)} more", ())
    return table


def _format_cell(value: float, error: float, varies: bool = True) -> str:
    return " ± ".join(format_estimate(value, error)) if varies else "-"
