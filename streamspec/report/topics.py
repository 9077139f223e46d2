"""The part of the page that is about topics."""

from typing import Any

import numpy as np

from streamspec.report import layout
from streamspec.report.documents import Reading
from streamspec.report.examples import Examples
from streamspec.report.spelling import rounded, shown, table
from streamspec.text.shapes import is_word
from streamspec.topics.labels import RELEVANCE, least_to_describe
from streamspec.topics.network import NetworkSnapshot
from streamspec.topics.nmf.snapshot import NmfSnapshot
from streamspec.topics.snapshot import TopicSnapshot
from streamspec.types import Floats, Integers

N_WORDS, STEPS = 12, 10
MOST_MAPPED = 150


def content(snapshot: TopicSnapshot, examples: Examples) -> dict[str, Any]:
    overall, reading = snapshot.weights @ snapshot.topic_word, Reading(snapshot, examples)
    wordlike = np.fromiter(map(is_word, snapshot.words), bool, len(snapshot.words))
    least = least_to_describe(snapshot.topic_word, overall)
    usual, components = round(RELEVANCE * STEPS), []
    for chances, documents in zip(snapshot.topic_word, reading.typical(), strict=True):
        chances = chances * ~snapshot.background
        mostly_words = chances[wordlike].sum() > chances.sum() / 2
        orders = _orders(
            np.flatnonzero((chances > 0) & (wordlike | ~mostly_words)), chances, overall, least
        )
        rows, places = np.unique(orders, return_inverse=True)
        names = [shown(snapshot.words[row]) for row in rows]
        figures = rounded(chances[rows], 7), rounded(overall[rows], 7)
        ranked: Any = places.reshape(orders.shape).tolist()
        components.append(
            {
                "label": " ".join(names[i] for i in ranked[usual][:6]),
                "words": list(zip(names, *figures, strict=True)),
                "orders": ranked,
                "documents": documents,
            }
        )
    return {
        "noun": "component" if isinstance(snapshot, NmfSnapshot) else "topic",
        "components": components,
        "relevance": usual,
        "n_placed": reading.n_placed,
        "view": reading.view(),
        "map": _map(snapshot) if len(snapshot.ids) > 1 else None,
        "network": _network(snapshot) if isinstance(snapshot, NetworkSnapshot) else None,
        "tables": _tables(snapshot, components, usual),
    }


def _orders(rows: Integers, chances: Floats, overall: Floats, least: Floats) -> Integers:
    """`top_words` at each step of the slider, without sorting the vocabulary each time."""
    own, usual = np.log(chances[rows], dtype=float), np.log(overall[rows] + 1e-300, dtype=float)
    own -= 1e4 * (chances[rows] < least[rows])
    merits = own - np.linspace(1, 0, STEPS + 1)[:, None] * usual
    best = np.argpartition(-merits, min(N_WORDS, len(rows)) - 1, axis=1)[:, :N_WORDS]
    order = np.lexsort((best, -np.take_along_axis(merits, best, axis=1)))
    return rows[np.take_along_axis(best, order, axis=1)]


def _map(snapshot: TopicSnapshot) -> dict[str, Any]:
    """Of the heaviest topics, by the Hellinger distance between their words."""
    rows = np.sort(np.argsort(-snapshot.weights)[:MOST_MAPPED])
    roots = np.sqrt(snapshot.topic_word[rows][:, ~snapshot.background])
    roots /= np.linalg.norm(roots, axis=1, keepdims=True) + 1e-30
    distances = np.sqrt((1 - (roots @ roots.T).astype(float)).clip(0)) * (1 - np.eye(len(rows)))
    correlation = np.nan_to_num(snapshot.topic_correlation[np.ix_(rows, rows)])
    order = layout.sequence(correlation)
    return {
        "ids": [snapshot.ids[row] for row in rows[order]],
        "points": rounded(layout.plane(distances)[order]),
        "correlation": rounded(correlation[np.ix_(order, order)], 2),
    }


def _network(snapshot: NetworkSnapshot) -> dict[str, Any]:
    places = layout.layers(snapshot.edges)
    return {"links": snapshot.links, "places": places, "withheld": snapshot.edges_withheld}


def _tables(snapshot: TopicSnapshot, components: list[Any], step: int) -> dict[str, str]:
    topics = list(zip(snapshot.ids, rounded(snapshot.weights, 6), components, strict=True))
    words = [(i, share, *t["words"][w]) for i, share, t in topics for w in t["orders"][step]]
    found = {"words": table(["id", "share", "word", "in_topic", "in_stream"], words)}
    keys = ("name", "date", "share", "text")
    if rows := [(i, *map(each.get, keys)) for i, _, t in topics for each in t["documents"]]:
        found["documents"] = table(["id", *keys], rows)
    if isinstance(snapshot, NetworkSnapshot) and snapshot.links:
        found["edges"] = table(["parent", "child", "weight", "error"], snapshot.links)
    return found
