"""The section of the page for experts: their lines, the points behind them, and coefficients."""

from itertools import islice
from random import Random
from typing import Any, NamedTuple

import numpy as np

from streamspec.experts import records
from streamspec.experts.snapshot import ExpertSnapshot
from streamspec.report.content import Example, Examples, Section
from streamspec.report.formatting import safe_text, to_csv
from streamspec.types import Floats, Integers

MAX_SCATTER_POINTS = 1500
MAX_AXES = 16
MIN_POINTS_PER_LINE = 5
N_EQUATION_TERMS = 3


class Scatter(NamedTuple):
    """A sample of the examples, each with the expert that it most likely follows."""

    x: Floats  # (points, features), with NaN in the gaps
    y: Floats
    experts: Integers  # as indices into the snapshot's ids
    fitted: Floats  # by that expert


def section(snapshot: ExpertSnapshot, examples: Examples) -> Section:
    """Describe the experts, and draw their lines along the most significant numeric features."""
    scatter = _assign_to_experts(snapshot, _sample(examples))
    summaries = {expert["id"]: expert for expert in snapshot.describe()["experts"]}
    components = [
        {
            **summaries[i],
            "label": _format_equation(snapshot, expert),
            "high": list(map(safe_text, summaries[i]["high"])),
            "low": list(map(safe_text, summaries[i]["low"])),
        }
        for expert, i in enumerate(snapshot.ids)
    ]
    by_significance = np.argsort(-snapshot.weights @ _z_scores(snapshot), kind="stable").tolist()
    tokens: Any = snapshot.tokens
    numeric = (feature for feature in by_significance if len(tokens[feature]) == 1)
    axes = (_describe_axis(snapshot, feature, scatter) for feature in numeric)
    return {
        "components": components,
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


def _z_scores(snapshot: ExpertSnapshot) -> Floats:
    return np.asarray(np.abs(snapshot.coefficients) / (snapshot.standard_errors + 1e-200))


def _format_equation(snapshot: ExpertSnapshot, expert: int) -> str:
    """Typeset an expert's intercept and its most significant terms."""
    slopes, names = snapshot.coefficients[expert], snapshot.features
    by_significance = np.argsort(-_z_scores(snapshot)[expert], kind="stable")
    parts = [f"y = {_format_number(snapshot.intercepts[expert])}"]
    for j in np.sort(by_significance[:N_EQUATION_TERMS]):
        sign = "+" if slopes[j] >= 0 else "−"
        parts.append(f"{sign} {_format_number(abs(slopes[j]))} × {safe_text(names[j])}")
    if len(slopes) > N_EQUATION_TERMS:
        parts.append("…")
    return " ".join(parts)


def _format_number(value: float) -> str:
    """Write three significant digits, with no exponent unless the number is extreme."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.9g}".replace("-", "−")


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
    snapshot: ExpertSnapshot, feature: int, scatter: Scatter
) -> dict[str, Any] | None:
    """Draw each expert's line along one feature, through the middle of that expert's own rows."""
    x, lines = scatter.x[:, feature], list[Any]()
    for expert, slope in enumerate(snapshot.coefficients[:, feature]):
        is_own = (scatter.experts == expert) & ~np.isnan(x)
        if is_own.sum() >= MIN_POINTS_PER_LINE:
            middle = x[is_own].mean()
            height = np.median(scatter.fitted[is_own] - slope * (x[is_own] - middle))
            ends = np.quantile(x[is_own], [0.002, 0.998])
        elif feature in snapshot.imputer.features:
            middle, height, deviation = _find_mean_row(snapshot, expert, feature)
            ends = middle + np.array([-deviation, deviation])
        else:  # the snapshot has no mean of a feature that is often missing
            lines.append(None)
            continue
        heights = height + slope * (ends - middle)
        lines.append({"x": ends.tolist(), "y": heights.tolist(), "slope": float(slope)})
    if not any(line and line["x"][0] < line["x"][1] for line in lines):
        return None
    x_or_none = np.where(np.isnan(x), np.array(None), x).tolist()
    return {"feature": feature, "lines": lines, "x": x_or_none}


def _find_mean_row(
    snapshot: ExpertSnapshot, expert: int, feature: int
) -> tuple[float, float, float]:
    """Return the feature and y at an expert's mean row, and the feature's standard deviation."""
    imputer = snapshot.imputer
    means = imputer.means + snapshot.feature_shifts[expert, imputer.features] * imputer.deviations
    inputs, _ = snapshot.encoder.encode(
        [snapshot.tokens[j] for j in imputer.features], means.tolist()
    )
    index = imputer.features.tolist().index(feature)
    return means[index], float(snapshot.lines[expert] @ inputs), imputer.deviations[index]


def _tabulate_coefficients(snapshot: ExpertSnapshot) -> str:
    terms = ["(intercept)", *map(safe_text, snapshot.features)]
    lines, errors = snapshot.lines[:, : len(terms)].tolist(), snapshot.uncertainty.tolist()
    rows = [
        (i, *cells)
        for i, line, line_errors in zip(snapshot.ids, lines, errors, strict=True)
        for cells in zip(terms, line, line_errors, strict=True)
    ]
    return to_csv(["id", "feature", "coefficient", "standard_error"], rows)
