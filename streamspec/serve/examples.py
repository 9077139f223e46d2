"""Make a request for the OpenAPI page from the model's own words, items or columns."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from streamspec.core.registry import get_task
from streamspec.core.snapshot import Snapshot
from streamspec.errors import BadRecord
from streamspec.experts.dates import year_to_datetime
from streamspec.experts.snapshot import ExpertSnapshot
from streamspec.experts.summary import get_profile
from streamspec.preferences.base_snapshot import PreferenceSnapshot
from streamspec.preferences.snapshot import RatingSnapshot
from streamspec.records.keys import ID_KEY
from streamspec.serve.schemas import Question
from streamspec.sketches.date_names import split_name
from streamspec.topics.embedding.snapshot import EmbeddingSnapshot
from streamspec.topics.snapshot import TopicSnapshot

N_WORDS, N_CANDIDATE_WORDS = 4, 100


def make_example(snapshot: Snapshot) -> Mapping[str, Any] | None:
    """Return a request that suits a ready, shareable snapshot, or else its task's fixed one."""
    make = _MAKERS.get(snapshot.family)
    return (make and make(snapshot)) or get_task(snapshot.family).example_question


def warm_up(snapshot: Snapshot) -> None:
    """Answer an example too, which may need kernels that an empty question does not."""
    snapshot.warm_up()
    with suppress(Exception):  # a model that no example suits must still be served
        if snapshot.ready and (example := make_example(snapshot)):
            snapshot.answer(Question(**example).asked_of(snapshot))


def _ask_about_words(snapshot: TopicSnapshot) -> dict[str, Any] | None:
    """Send the heaviest topic's top words, in the first form in which the model knows them."""
    topic = snapshot.ids[snapshot.weights.argmax()]
    top_words = snapshot.top_words(N_CANDIDATE_WORDS)[topic]
    words = [word for word in top_words if not isinstance(word, tuple)][:N_WORDS]  # as JSON can
    forms: list[dict[str, Any]] = [
        {"text": " ".join(map(str, words))},
        {"counts": dict.fromkeys(map(str, words), 1)},
        {"tokens": words},
    ]
    if isinstance(snapshot, EmbeddingSnapshot):  # for one that has no encoder
        learnt_ids = (snapshot.uncurated or snapshot).ids
        member = next(i for i in snapshot.curation.members(topic) if i in learnt_ids)
        centre = snapshot.centres[learnt_ids.index(member)]
        forms.append(forms[0] | {"embedding": list(map(_round, centre.tolist()))})
    accepted = None
    for form in forms:
        with suppress(BadRecord):
            if snapshot.answer(Question(**form).asked_of(snapshot))["topic"] is not None:
                return form
            accepted = form
    return accepted


def _ask_about_votes(snapshot: PreferenceSnapshot[Any]) -> dict[str, Any]:
    items = _list_common_items(snapshot)
    if len(items) < 2:
        return {"top": 3}
    return {
        "votes": [{"winner": items[0], "loser": items[1]}],
        "left": items[-2],
        "right": items[-1],
    }


def _ask_about_ratings(snapshot: RatingSnapshot) -> dict[str, Any]:
    """Send an average user's ratings, which are on the model's scale whatever that is."""
    ratings = [
        {"item": item, "rating": _round(snapshot.predict_one(None, item))}
        for item in _list_common_items(snapshot)[:2]
    ]
    return {"ratings": ratings, "top": 3}


def _list_common_items(snapshot: PreferenceSnapshot[Any]) -> list[Any]:
    items = (snapshot.items[column] for column in np.argsort(-snapshot.counts, kind="stable"))
    return [item for item in items if not isinstance(item, tuple)][:4]


def _ask_about_row(snapshot: ExpertSnapshot) -> dict[str, Any]:
    """Send the mean of each number and date, and the commonest of each column's categories."""
    profile = get_profile(snapshot).pool(snapshot.weights)
    row: dict[str, Any] = {}
    for feature in np.argsort(-profile.presence[0], kind="stable"):
        name, *category = snapshot.tokens[feature]
        (column, part), mean = split_name(name), float(profile.means[0, feature])
        if column not in snapshot.date_columns:
            row.setdefault(str(name), category[0] if category else _round(mean))
        elif part == "year":
            row[str(column)] = year_to_datetime(mean).isoformat(timespec="minutes")
    # A request may lack any column, and the server refuses a key that is not valid Unicode.
    sent = {name: cell for name, cell in row.items() if name.isprintable() and name != ID_KEY}
    return sent or {"interval_level": 0.95}


def _round(value: float) -> float:
    return float(f"{value:.4g}")


_MAKERS: dict[str, Callable[[Any], dict[str, Any] | None]] = {
    "topics": _ask_about_words,
    "rankings": _ask_about_votes,
    "ratings": _ask_about_ratings,
    "experts": _ask_about_row,
}
