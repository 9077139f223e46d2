"""The columns that models of votes and of ratings add to a labelled table."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from streamspec.core.batches import frame_to_rows, to_columns
from streamspec.core.tokens import format_token
from streamspec.preferences.base_snapshot import LABEL_SEPARATOR, PreferenceSnapshot
from streamspec.preferences.records import read_pair

Cells = dict[str, Any]
GROUP_COLUMNS = ("group", "group_label", "group_share")


def tabulate(
    snapshot: PreferenceSnapshot[Any],
    questions: Sequence[Mapping[str, Any]],
    flatten: Callable[[Mapping[str, Any], Mapping[str, Any]], Cells],
) -> dict[str, list[Any]]:
    """Give the cells that `flatten` makes of each question and answer, and then the user's group.

    A user of whom nothing is known has no group.
    """
    labels, predictions, users = snapshot.labels(), [], []
    are_numbered = all(type(item) is int for item in snapshot.items)
    for question in frame_to_rows(questions):
        answer = snapshot.answer(question)
        prediction, user = flatten(question, answer), {}
        winner = prediction.get("predicted_winner")
        if winner is not None and not (are_numbered and type(winner) is int):
            prediction["predicted_winner"] = format_token(winner)  # a film may be called 1917
        if "ranking" in answer:
            names = map(snapshot.name_of, answer["ranking"])
            prediction["predicted_ranking"] = LABEL_SEPARATOR.join(names)
        if answer["known"] and (group := answer["group"]) is not None:
            cells = group, labels[group], answer["shares"][group]
            user = dict(zip(GROUP_COLUMNS, cells, strict=True))
        if "unknown" in answer:
            user["unknown_items"] = ", ".join(map(format_token, answer["unknown"]))
        predictions.append(prediction)
        users.append(user)
    return to_columns(predictions, ()) | to_columns(users, GROUP_COLUMNS)


def flatten_vote(question: Mapping[str, Any], answer: Mapping[str, Any]) -> Cells:
    """Name the likelier winner of a pair, unless the two are equal, and give the probabilities."""
    if "left_wins" not in answer:
        return {}
    first, second, _ = read_pair(question)
    share, tie = answer["left_wins"], answer["tie"]
    winner = None if share == 0.5 else first if share > 0.5 else second
    return {
        "predicted_winner": winner,
        "first_probability": round(max(share - tie / 2, 0.0), 4),
        "tie_probability": round(tie, 4),
        "second_probability": round(max(1 - share - tie / 2, 0.0), 4),
    }
