"""The section of the page for experts: their lines, the points behind them, and coefficients."""

from itertools import islice
from random import Random
from typing import Any, NamedTuple

import numpy as np

from streamspec.experts import records, summary
from streamspec.experts.answers import ExpertSummary
from streamspec.experts.equations import Equation, format_number
from streamspec.experts.snapshot import ExpertSnapshot
from streamspec.report.content import Example, Examples, Section
from streamspec.report.formatting import safe_text, to_csv
from streamspec.types import Floats, Integers

MAX_SCATTER_POINTS = 1500
MAX_AXES = 16
MIN_POINTS_PER_LINE = 5


class Scatter(NamedTuple):
    """A sample of the examples, each with the expert that it most likely follows."""

    x: Floats  # (points, features), with NaN in the gaps
    y: Floats
    experts: Integers  # as indices into the snapshot's ids
    fitted: Floats  # by that expert


def section(snapshot: ExpertSnapshot, examples: Examples) -> Section:
    """Describe the experts, and draw their long-run lines along the most significant numbers."""
    scatter = _assign_to_experts(snapshot.without_drift(), _sample(examples))
    description = snapshot.describe()
    summaries = {expert["id"]: expert for expert in description["experts"]}
    equations, corrections = snapshot.equations(), summary.write_corrections(snapshot)
    components = [
        _describe_expert(snapshot, summaries[i], equations[i], corrections.get(i))
        for i in snapshot.ids
    ]
    by_significance = np.argsort(-snapshot.weights @ _z_scores(snapshot), kind="stable").tolist()
    tokens: Any = snapshot.tokens
    numeric = (feature for feature in by_significance if len(tokens[feature]) == 1)
    means = [equations[i].mean for i in snapshot.ids]
    axes = (_describe_axis(snapshot, feature, scatter, means) for feature in numeric)
    line = summary.write_common_line(snapshot)
    intercepts, origins = summary.shift_intercepts(snapshot)
    return {
        "components": components,
        "line": line and _split_equation(line),
        "intercepts": {str(i): format_number(value) for i, value in intercepts.items()},
        "origins": safe_text(origins),
        "lately": safe_text(description["lately"] or ""),
        "features": list(map(safe_text, snapshot.features)),
        "surest": by_significance,
        "axes": list(islice(filter(None, axes), MAX_AXES)),
        "points": {
            "y": scatter.y.tolist(),
            "rows": scatter.experts.tolist(),
            "fitted": scatter.fitted.tolist(),
        },
        "tables": {"coefficients": _tabulate_coefficients(snapshot)},
    }


def _describe_expert(
    snapshot: ExpertSnapshot, expert: ExpertSummary, equation: Equation, correction: Equation | None
) -> dict[str, Any]:
    """Return an expert's numbers, and its texts in the parts between which a line may break."""
    numbers = {key: value for key, value in expert.items() if key not in ("high", "low")}
    rule = expert["rule"]  # the better name, since the timeline may cut an equation short
    return numbers | {
        "label": safe_text(rule["text"] if rule and rule["conditions"] else equation.label),
        "rule": list(map(safe_text, summary.explain_rule(snapshot, expert))),
        "equation": _split_equation(equation),
        "correction": correction
        and [*map(safe_text, correction.parts), summary.explain_limits(snapshot)],
    }


def _split_equation(equation: Equation) -> list[str]:
    head, *terms = equation.parts
    return list(map(safe_text, [f"{equation.left} {head}", *terms]))


def _z_scores(snapshot: ExpertSnapshot) -> Floats:
    return np.asarray(np.abs(snapshot.coefficients) / (snapshot.standard_errors + 1e-200))


def _sample(examples: Examples) -> list[Example]:
    """Draw a uniform reservoir sample of the valid examples, which is the same each time."""

    def check(example: Example) -> None:
        records.read_cells(example.x)
        records.read_number(example.y)

    rng, sample = Random(0), list[Example]()
    for n_before, (example, _) in enumerate(examples.each(check)):
        slot = n_before if n_before < MAX_SCATTER_POINTS else rng.randint(0, n_before)
        if slot < MAX_SCATTER_POINTS:
            sample[slot : slot + 1] = [example._replace(x=dict(example.x))]  # or append
    return sample


def _assign_to_experts(snapshot: ExpertSnapshot, sample: list[Example]) -> Scatter:
    y = np.array([records.read_number(example.y) for example in sample])
    x = np.full((len(sample), len(snapshot.tokens)), np.nan)
    experts, fitted = np.zeros(len(y), int), np.zeros(len(y))
    for i, example in enumerate(sample):
        tokens, values = records.read_cells(example.x, snapshot.encoder.categorical_columns)
        for token, value in zip(tokens, values, strict=True):
            feature = snapshot.encoder.locate(token)
            if feature is not None:
                x[i, feature] = value
        forecast = snapshot.forecast(example.x)
        experts[i] = forecast.responsibilities(y[i]).argmax()
        fitted[i] = forecast.means[experts[i]]
    return Scatter(x, y, experts, fitted)


def _describe_axis(
    snapshot: ExpertSnapshot, feature: int, scatter: Scatter, means: list[float]
) -> dict[str, Any] | None:
    """Draw each expert's line along one feature, through the middle of that expert's own rows."""
    x, lines = scatter.x[:, feature], list[Any]()
    profile = summary.get_profile(snapshot)
    for expert, slope in enumerate(snapshot.coefficients[:, feature]):
        is_own = (scatter.experts == expert) & ~np.isnan(x)
        if is_own.sum() >= MIN_POINTS_PER_LINE:
            middle = x[is_own].mean()
            height = np.median(scatter.fitted[is_own] - slope * (x[is_own] - middle))
            ends = np.quantile(x[is_own], [0.002, 0.998])
        elif profile.deviations[expert, feature] or profile.is_fixed[expert, feature]:
            middle, deviation = profile.means[expert, feature], profile.deviations[expert, feature]
            height = means[expert]
            ends = middle + np.array([-deviation, deviation])
        else:  # an old snapshot has no mean of a feature that is often missing
            lines.append(None)
            continue
        heights = height + slope * (ends - middle)
        lines.append({"x": ends.tolist(), "y": heights.tolist(), "slope": float(slope)})
    if not any(line and line["x"][0] < line["x"][1] for line in lines):
        return None
    x_or_none = np.where(np.isnan(x), np.array(None), x).tolist()
    return {"feature": feature, "lines": lines, "x": x_or_none}


def _tabulate_coefficients(snapshot: ExpertSnapshot) -> str:
    terms = ["(intercept)", *map(safe_text, snapshot.features)]
    lines, errors = snapshot.lines[:, : len(terms)].tolist(), snapshot.uncertainty.tolist()
    is_fixed = summary.get_profile(snapshot).is_fixed
    rows = [
        (i, term, None, None) if j and is_fixed[h, j - 1] else (i, term, lines[h][j], errors[h][j])
        for h, i in enumerate(snapshot.ids)
        for j, term in enumerate(terms)
    ]
    return to_csv(["id", "feature", "coefficient", "standard_error"], rows)
