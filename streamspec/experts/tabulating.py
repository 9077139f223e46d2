"""The columns that experts add to a labelled table."""

from collections.abc import Mapping, Sequence
from typing import Any

from streamspec.core.batches import is_gap, to_columns
from streamspec.core.tokens import format_token
from streamspec.experts.forecast import Predictor
from streamspec.experts.records import read_number

COLUMNS = (
    *("prediction", "prediction_low", "prediction_high"),
    *("expert", "expert_label", "expert_share"),
)
"""Every table has these. The others appear if any row has a cell in them."""


def tabulate(
    predictor: Predictor,
    questions: Sequence[Any],
    labels: Mapping[int, str],
    rules: Mapping[int, str],
) -> dict[str, list[Any]]:
    """Flatten the answers to these questions. `labels` and `rules` are the experts', by id."""
    rows, asked = [], [_read_question(predictor, given) for given in predictor.list_rows(questions)]
    for question, answer in zip(asked, predictor.answer_many(asked), strict=True):
        row: dict[str, Any] = {"prediction": answer["prediction"]}
        if (expert := answer["expert"]) is not None:
            row["prediction_low"], row["prediction_high"] = answer["interval"]
            share = answer.get("responsibilities", answer["shares"])[expert]
            row |= {"expert": expert, "expert_label": labels[expert], "expert_share": share}
            if rules:
                row["expert_rule"] = rules.get(expert)
        if "score" in answer:
            row["residual"] = read_number(question["y"]) - answer["prediction"]
            row["anomaly_score"] = answer["score"]
        if "missing" in answer:
            row["missing_features"] = ", ".join(map(format_token, answer["missing"]))
        if "unknown" in answer:
            row["unknown_categories"] = ", ".join(map(format_token, answer["unknown"]))
        rows.append(row)
    return to_columns(rows, COLUMNS)


def _read_question(predictor: Predictor, given: Mapping[str, Any]) -> Mapping[str, Any]:
    """Read a question as `answer` takes it, or a plain row, which may have the target."""
    if any(isinstance(given.get(key), Mapping) for key in ("x", "cells")):
        return predictor.read_question(given)
    y = given.get(predictor.target)
    return {"x": given, "y": None if is_gap(y) else y}
