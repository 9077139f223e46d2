"""The part of the page that is about experts."""

from itertools import islice
from random import Random
from typing import Any, NamedTuple

import numpy as np

from streamspec.experts import records
from streamspec.experts.snapshot import ExpertSnapshot
from streamspec.report.examples import Example, Examples
from streamspec.report.spelling import shown, table
from streamspec.types import Floats, Integers

MOST_POINTS, MOST_AXES, FEWEST_POINTS = 1500, 16, 5


class Points(NamedTuple):
    cells: Floats  # (points, features), with NaN in the gaps
    y: Floats
    rows: Integers  # of the expert that each most likely follows
    fitted: Floats  # by that expert


def content(snapshot: ExpertSnapshot, examples: Examples) -> dict[str, Any]:
    points = _points(snapshot, _sample(examples))
    described = {expert["id"]: expert for expert in snapshot.describe()["experts"]}
    components = [
        described[i]
        | {"label": _equation(snapshot, row)}
        | {key: list(map(shown, described[i][key])) for key in ("high", "low")}
        for row, i in enumerate(snapshot.ids)
    ]
    surest = np.argsort(-snapshot.weights @ _sureness(snapshot), kind="stable").tolist()
    tokens: Any = snapshot.tokens
    axes = (_axis(snapshot, j, points) for j in surest if len(tokens[j]) == 1)
    return {
        "noun": "expert",
        "components": components,
        "features": list(map(shown, snapshot.features)),
        "surest": surest,
        "axes": list(islice(filter(None, axes), MOST_AXES)),
        "points": {name: getattr(points, name).tolist() for name in ("y", "rows", "fitted")},
        "tables": {"coefficients": _coefficients(snapshot)},
    }


def _sureness(snapshot: ExpertSnapshot) -> Floats:
    return np.asarray(np.abs(snapshot.coefficients) / (snapshot.standard_errors + 1e-200))


def _equation(snapshot: ExpertSnapshot, row: int) -> str:
    """As `labels` has it, but in numbers that are easier on the eye."""
    slopes, names = snapshot.coefficients[row], snapshot.features
    surest = np.argsort(-_sureness(snapshot)[row], kind="stable")
    terms = [
        f"{'+' if slopes[j] >= 0 else '−'} {_figure(abs(slopes[j]))} × {shown(names[j])}"
        for j in np.sort(surest[:3])
    ]
    return " ".join([f"y = {_figure(snapshot.intercepts[row])}", *terms, *"…" * (len(surest) > 3)])


def _figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.9g}".replace("-", "−")


def _sample(examples: Examples) -> list[Example]:
    """Uniform, and the same each time."""
    rng, sample = Random(0), list[Example]()
    checked = examples.read(lambda each: (records.read_cells(each.x), records.read_number(each.y)))
    for n, (example, _) in enumerate(checked):
        if (place := n if n < MOST_POINTS else rng.randint(0, n)) < MOST_POINTS:
            sample[place : place + 1] = [example._replace(x=dict(example.x))]
    return sample


def _points(snapshot: ExpertSnapshot, sample: list[Example]) -> Points:
    y = np.array([records.read_number(each.y) for each in sample])
    cells = np.full((len(sample), len(snapshot.tokens)), np.nan)
    rows, fitted = np.zeros(len(y), int), np.zeros(len(y))
    for i, example in enumerate(sample):
        for token, value in zip(*records.read_cells(example.x, snapshot.codes), strict=True):
            if (place := snapshot.locate(token)) is not None:
                cells[i, place] = value
        forecast = snapshot.forecast(example.x)
        rows[i] = forecast.responsibilities(y[i]).argmax()
        fitted[i] = forecast.means[rows[i]]
    return Points(cells, y, rows, fitted)


def _axis(snapshot: ExpertSnapshot, feature: int, points: Points) -> dict[str, Any] | None:
    """Each expert's line along one feature, through the middle of that expert's own rows."""
    x, lines = points.cells[:, feature], list[Any]()
    for row, slope in enumerate(snapshot.coefficients[:, feature]):
        own = (points.rows == row) & ~np.isnan(x)
        if own.sum() >= FEWEST_POINTS:
            middle = x[own].mean()
            height = np.median(points.fitted[own] - slope * (x[own] - middle))
            ends = np.quantile(x[own], [0.002, 0.998])
        elif feature in snapshot.imputer.features:
            middle, height, deviation = _middle(snapshot, row, feature)
            ends = middle + np.array([-deviation, deviation])
        else:
            lines.append(None)
            continue
        heights = height + slope * (ends - middle)
        lines.append({"x": ends.tolist(), "y": heights.tolist(), "slope": float(slope)})
    if not any(line and line["x"][0] < line["x"][1] for line in lines):
        return None
    return {
        "feature": feature,
        "lines": lines,
        "x": np.where(np.isnan(x), np.array(None), x).tolist(),
    }


def _middle(snapshot: ExpertSnapshot, row: int, feature: int) -> tuple[float, float, float]:
    """Without examples: the feature and y at an expert's mean row, and the feature's spread.

    The snapshot has no mean of a feature that is often missing, so there it is missing.
    """
    imputer = snapshot.imputer
    means = imputer.means + snapshot.leanings[row, imputer.features] * imputer.deviations
    inputs, _ = snapshot.inputs([snapshot.tokens[j] for j in imputer.features], means.tolist())
    place = imputer.features.tolist().index(feature)
    return means[place], float(snapshot.lines[row] @ inputs), imputer.deviations[place]


def _coefficients(snapshot: ExpertSnapshot) -> str:
    terms = ["(intercept)", *map(shown, snapshot.features)]
    lines, errors = snapshot.lines[:, : len(terms)].tolist(), snapshot.uncertainty.tolist()
    rows = [
        (i, *cells)
        for i, *columns in zip(snapshot.ids, lines, errors, strict=True)
        for cells in zip(terms, *columns, strict=True)
    ]
    return table(["id", "feature", "coefficient", "standard_error"], rows)
