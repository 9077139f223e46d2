"""Show a model's history and events as a curation asks. The stored ones never change."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from streamspec.core.events import DEPARTURES, Event
from streamspec.core.history import History
from streamspec.topics.curation.choices import Curation, mark_words
from streamspec.topics.labels import remove_words, split_label
from streamspec.types import Floats

ARRIVALS = ("born", "split", "returned")


def pooling_matrix(groups: Collection[list[int]], n_topics: int) -> Floats:
    """Return the (topics, groups) matrix of ones and zeros that sums each group's members."""
    matrix = np.zeros((n_topics, len(groups)), np.float32)
    for column, members in enumerate(groups):
        matrix[members, column] = 1
    return matrix


def pool_correlation(correlation: Floats, weights: Floats, pooling: Floats) -> Floats:
    """Return the correlation of sums of shares, whose variances are taken to be a Dirichlet's."""
    scaled = pooling * np.sqrt(weights * (1 - weights) + 1e-12)[:, None]
    covariance = scaled.T @ correlation @ scaled
    deviations = np.sqrt(np.maximum(np.diag(covariance), 1e-12))
    pooled: Floats = np.clip(covariance / np.outer(deviations, deviations), -1, 1)
    np.fill_diagonal(pooled, 1)
    return pooled


def curate_history(history: History, curation: Curation) -> History:
    """Sum the shares of joined topics, leave out the hidden ones, and use the given names."""
    groups = curation.group_shown(history.ids)
    names, stopped = curation.names, _find_stop_words(history.labels, curation)
    labels = (
        names.get(i) or remove_words(history.labels[members[0]], stopped)
        for i, members in groups.items()
    )
    shares = history.shares @ pooling_matrix(groups.values(), len(history.ids))
    return replace(history, ids=tuple(groups), labels=tuple(labels), shares=shares)


def curate_events(
    events: Sequence[Event], curation: Curation, current: Collection[int]
) -> tuple[Event, ...]:
    """Give events the ids and names that are shown, and leave out those of hidden topics.

    Joined topics arrive with the first member and leave with the last. They shift when any other
    leaves. A burst is about words, so it stays even if its nearest topic is hidden.
    """
    names, present, shown = curation.names, set(current), []
    stopped = _find_stop_words([event.label for event in events], curation)
    muted = {e.incident for e in events if e.kind == "surged" and e.id in curation.hidden} - {None}
    for event in reversed(events):  # since it is the latest ids that are known
        if event.kind == "curated":
            shown.append(event)
            continue
        topic, kind, is_burst = event.id, event.kind, event.kind in ("burst", "ended")
        related = None if event.related is None else curation.members(event.related)[0]
        if topic is not None:
            members = curation.members(topic)
            has_others = not present.isdisjoint(set(members) - {topic})
            if kind in ARRIVALS:
                present.discard(topic)
            elif kind in DEPARTURES:
                present.add(topic)
            if has_others and kind in DEPARTURES:
                kind, related = "shifted", None
            if (has_others and kind in ARRIVALS) or (topic in curation.hidden and not is_burst):
                continue
            topic = None if topic in curation.hidden else members[0]
        if kind == "ended" and event.incident in muted:
            continue
        name, label = (
            None if topic is None else names.get(topic),
            remove_words(event.label, stopped),
        )
        if name and event.since is None and kind != "shifted":  # those are about their words
            label = name
        shown.append(replace(event, kind=kind, id=topic, related=related, label=label, name=name))
    return tuple(reversed(shown))


def _find_stop_words(labels: Sequence[str], curation: Curation) -> set[str]:
    if not curation.stop_words:
        return set()
    words = list({word for label in labels for word in split_label(label)})
    return {words[i] for i in np.flatnonzero(mark_words(curation.stop_words, words))}
