"""A snapshot's JSON: answers, the description and the export."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from streamspec.core.batches import is_gap
from streamspec.core.tokens import format_token
from streamspec.errors import BadRecord, excerpt
from streamspec.experts import records

if TYPE_CHECKING:
    from streamspec.experts.snapshot import ExpertSnapshot

S = TypeVar("S", bound="ExpertSnapshot")

FUNCTIONS = ("lines", "gate", "variances", "doubts", "common_line")
LEANING, MOST_LEANINGS = 0.25, 3
"""Standard deviations by which an expert's rows must differ in a feature for that to be told."""


def answer(snapshot: "ExpertSnapshot", question: Mapping[str, Any]) -> dict[str, Any]:
    """A question has "x", and perhaps "y" and "level"; or else what `_resolved` takes."""
    if "cells" in question:
        question = _resolved(snapshot, **question)
    x = question.get("x", {})
    found: dict[str, Any] = {"prediction": snapshot.predict_one(x)}
    if not snapshot.ready:
        return found | {"expert": None, "shares": {}}
    forecast, y = snapshot.forecast(x), question.get("y")
    y = None if y is None else records.read_number(y)
    known = forecast.chances if y is None else forecast.responsibilities(y)
    found |= {
        "interval": list(forecast.interval(question.get("level") or 0.95)),
        "expert": snapshot.ids[np.argmax(known)],
        "experts": snapshot._by_id(forecast.means),
        "shares": snapshot._shares(forecast.chances.tolist()),
    }
    if y is not None:
        found["responsibilities"] = snapshot._shares(known.tolist())
        found["log_density"] = round(forecast.log_density(y), 4)
    return found | _surprises(snapshot, x)


def description(snapshot: "ExpertSnapshot") -> dict[str, Any]:
    experts = [
        {
            "id": snapshot.ids[i],
            "weight": float(snapshot.weights[i]),
            "noise": float(snapshot.noise[i]),
            "intercept": float(snapshot.intercepts[i]),
            "intercept_error": float(snapshot.intercept_errors[i]),
            "coefficients": snapshot.coefficients[i].tolist(),
            "standard_errors": snapshot.standard_errors[i].tolist(),
            **_leanings(snapshot, i),
        }
        for i in np.argsort(-snapshot.weights, kind="stable")
    ]
    about = {"predicts_as_line": snapshot.predicts_as_line, "features": list(snapshot.features)}
    return about | {"experts": experts}


def labels(snapshot: "ExpertSnapshot") -> dict[int, str]:
    """Each line, as its intercept and its three surest terms."""
    found = {}
    for i, expert in enumerate(snapshot.ids):
        slopes = snapshot.coefficients[i]
        surest = np.argsort(-np.abs(slopes) / (snapshot.standard_errors[i] + 1e-300), kind="stable")
        terms = [
            f"{slopes[j]:+.3g} {format_token(snapshot.features[j])}" for j in np.sort(surest[:3])
        ]
        more = ["..."] * (len(surest) > 3)
        found[expert] = " ".join([f"y = {snapshot.intercepts[i]:.3g}", *terms, *more])
    return found


def redact_labels(snapshot: S) -> S:
    """Cut each past label that names a category which the snapshot lacks down to its intercept."""
    known = [f" {name} " for name in map(format_token, snapshot.features) if "=" in name]

    def redact(label: str) -> str:
        rest = f"{label} "
        for name in known:
            rest = rest.replace(name, " ")
        return label if rest.count("=") < 2 else " ".join([*label.split()[:3], "..."])

    history = replace(snapshot.history, labels=tuple(map(redact, snapshot.history.labels)))
    events = tuple(replace(event, label=redact(event.label)) for event in snapshot.events)
    return replace(snapshot, history=history, events=events)


def portable(snapshot: "ExpertSnapshot") -> dict[str, Any]:
    """In lists, which an export does not round: a feature near 1e9 needs every digit."""
    return {
        "family": snapshot.family,
        "ids": snapshot.ids,
        "tokens": snapshot.tokens,
        **{name: getattr(snapshot, name).tolist() for name in (*FUNCTIONS, "scarcity")},
        "reach": snapshot.reach,
        "imputer": {name: part.tolist() for name, part in vars(snapshot.imputer).items()},
    }


def _resolved(snapshot: "ExpertSnapshot", cells: Mapping[str, Any], target: str) -> dict[str, Any]:
    """Each cell comes as it was written, and parsed."""
    x, others = {}, dict(cells)
    for name, is_numeric in snapshot.columns.items():
        written, x[name] = others.pop(str(name), (None, None))
        if isinstance(written, str) and snapshot.locate((name, written)) is not None:
            x[name] = written
        elif is_numeric and isinstance(x[name], str) and snapshot.locate((name, x[name])) is None:
            raise BadRecord(f"{name!r:.40} must be a number, not {excerpt(written)}")
    if x and len(others) == len(cells):
        raise BadRecord(f"it has none of the features {', '.join(map(repr, x)):.200}")
    y, level = (others.get(name, (None, None))[1] for name in (target, "interval_level"))
    if level is not None and not 0 < records.read_number(level, "interval_level") <= 0.999999:
        raise BadRecord(f"interval_level is between 0 and 1, such as 0.95, not {level!r:.40}")
    return {"x": x, "y": None if is_gap(y) else y, "level": level}


def _surprises(snapshot: "ExpertSnapshot", x: Mapping[Any, Any]) -> dict[str, Any]:
    """What the answer did without, so that a misspelt field does not pass unnoticed."""
    given, index = zip(*records.read_cells(x, snapshot.codes), strict=True), snapshot.index
    tokens: Any = [each if each in index else records.as_code(each, value) for each, value in given]
    names, columns = {token[0] for token in tokens}, snapshot.columns
    unknown = (token for token in tokens if token[0] in columns and snapshot.locate(token) is None)
    found = {
        "missing": [name for name in columns if name not in names],
        "unknown": list(map(records.label, unknown)),
    }
    return {key: listed for key, listed in found.items() if listed}


def _leanings(snapshot: "ExpertSnapshot", expert: int) -> dict[str, Any]:
    leanings = snapshot.leanings[expert] * snapshot.is_gated
    tokens: Any = snapshot.tokens
    is_category = np.array([len(token) > 1 for token in tokens], bool)
    leanings[is_category & (leanings < 0)] = 0  # the categories that it does have say more
    order = np.argsort(-np.abs(leanings), kind="stable")[:MOST_LEANINGS]
    return {
        key: [snapshot.features[i] for i in order if sign * leanings[i] > LEANING]
        for key, sign in (("high", 1), ("low", -1))
    }
