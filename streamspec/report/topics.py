"""The section of the page for topics: their words, a map of them, and any network."""

from collections.abc import Iterable
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from streamspec.report.breakdown import Breakdown
from streamspec.report.content import Examples, Section
from streamspec.report.documents import DocumentSurvey
from streamspec.report.formatting import round_to_list, safe_text, to_csv
from streamspec.report.tree import cluster_topics
from streamspec.text.shapes import is_word
from streamspec.topics.labels import RELEVANCE, description_thresholds
from streamspec.topics.network import NetworkSnapshot
from streamspec.topics.nmf.snapshot import NmfSnapshot
from streamspec.topics.snapshot import TopicSnapshot
from streamspec.types import Floats, Integers

N_WORDS = 12
SLIDER_STEPS = 10
DEFAULT_SLIDER_STEP = round(RELEVANCE * SLIDER_STEPS)
MAX_MAPPED_TOPICS = 150
SMACOF_ITERATIONS = 150


def section(snapshot: TopicSnapshot, examples: Examples) -> Section:
    """Describe the topics, and what they find in the examples."""
    learnt, survey = snapshot.uncurated or snapshot, DocumentSurvey(snapshot, examples)
    unigram, labels = learnt.weights @ learnt.topic_word, snapshot.labels()
    is_wordlike = np.fromiter(map(is_word, snapshot.words), bool, len(snapshot.words))
    thresholds = description_thresholds(snapshot.topic_word, unigram)
    components = []
    topics = zip(snapshot.ids, snapshot.topic_word, survey.quotations, strict=True)
    for i, probabilities, quotations in topics:
        probabilities = probabilities * ~snapshot.background
        is_mostly_words = probabilities[is_wordlike].sum() > probabilities.sum() / 2
        candidates = np.flatnonzero((probabilities > 0) & (is_wordlike | ~is_mostly_words))
        top_rows = _rank_words(candidates, probabilities, unigram, thresholds)
        # Each word is listed once, and each step of the slider has indices into that list.
        rows, indices = np.unique(top_rows, return_inverse=True)
        orders: Any = indices.reshape(top_rows.shape).tolist()
        names = [safe_text(snapshot.words[row]) for row in rows]
        in_topic, in_stream = round_to_list(probabilities[rows], 7), round_to_list(unigram[rows], 7)
        label = safe_text(labels[i])
        components.append(
            {
                "label": label,
                "terms": [label] if i in snapshot.names else _split_into_terms(label),
                "words": list(zip(names, in_topic, in_stream, strict=True)),
                "orders": orders,
                "documents": quotations,
            }
        )
    has_groups = examples.by or survey.breakdown.has_groups
    return {
        "noun": "component" if isinstance(snapshot, NmfSnapshot) else "topic",
        "components": components,
        "relevance": DEFAULT_SLIDER_STEP,
        "hidden": snapshot.curation.hidden,
        "joins": [join.members for join in snapshot.curation.joins],
        "n_placed": survey.n_placed,
        "view": survey.view(),
        "quotations": survey.quote_incidents(),
        "map": _map_topics(snapshot) if len(snapshot.ids) > 1 else None,
        "network": _describe_network(snapshot) if isinstance(snapshot, NetworkSnapshot) else None,
        "breakdown": _describe_breakdown(survey.breakdown, labels, examples.by)
        if has_groups
        else None,
        "tables": _tabulate(snapshot, components),
    }


def _split_into_terms(label: str) -> list[str]:
    """List a label's words and phrases. It has commas between them if any is a phrase."""
    return label.split(", " if ", " in label else " ")


def _describe_breakdown(
    breakdown: Breakdown, labels: dict[int, str], column: str | None
) -> dict[str, Any]:
    table = breakdown.table(list(labels))
    cells = table.columns(labels)
    return {
        "column": safe_text(column or "group"),
        "groups": list(map(safe_text, table.groups)),
        "ids": table.ids,
        "counts": table.counts.T.tolist(),
        "max_undercount": table.max_undercount,
        "csv": to_csv(list(cells), zip(*cells.values(), strict=True)),
    }


def _rank_words(
    rows: Integers, probabilities: Floats, unigram: Floats, thresholds: Floats
) -> Integers:
    """Find the rows of `top_words` at each step of the slider, as a (steps, words) array.

    Relevance is that of Sievert and Shirley, "LDAvis: A Method for Visualizing and Interpreting
    Topics". A word whose probability is below its threshold comes last.
    """
    log_topic = np.log(probabilities[rows], dtype=float)
    log_unigram = np.log(unigram[rows] + 1e-300, dtype=float)
    log_topic -= 1e4 * (probabilities[rows] < thresholds[rows])
    relevance = log_topic - np.linspace(1, 0, SLIDER_STEPS + 1)[:, None] * log_unigram
    best = np.argpartition(-relevance, min(N_WORDS, len(rows)) - 1, axis=1)[:, :N_WORDS]
    order = np.lexsort((best, -np.take_along_axis(relevance, best, axis=1)))
    return rows[np.take_along_axis(best, order, axis=1)]


def _map_topics(snapshot: TopicSnapshot) -> dict[str, Any]:
    """Place the heaviest topics by their Hellinger distances, and cluster them by correlation."""
    rows = np.sort(np.argsort(-snapshot.weights)[:MAX_MAPPED_TOPICS])
    roots = np.sqrt(snapshot.topic_word[rows][:, ~snapshot.background])
    roots /= np.linalg.norm(roots, axis=1, keepdims=True) + 1e-30
    distances = np.sqrt((1 - (roots @ roots.T).astype(float)).clip(0)) * (1 - np.eye(len(rows)))
    correlation = np.nan_to_num(snapshot.topic_correlation[np.ix_(rows, rows)])
    tree, order = cluster_topics([snapshot.ids[row] for row in rows], correlation)
    return {
        "tree": tree,
        "ids": [snapshot.ids[row] for row in rows[order]],
        "points": round_to_list(_embed_in_plane(distances)[order]),
        "correlation": round_to_list(correlation[np.ix_(order, order)], 2),
    }


def _embed_in_plane(distances: Floats) -> Floats:
    """Find (k, 2) points with about these distances, by de Leeuw's SMACOF.

    Classical scaling piles most topics in the middle, so it is only the starting point.
    """
    k = len(distances)
    centring = np.eye(k) - 1 / k
    values, vectors = np.linalg.eigh(-centring @ distances**2 @ centring / 2)
    points = (vectors * np.sqrt(values.clip(0)))[:, :-3:-1]
    points = points * np.sign((points**3).sum(axis=0) + 1e-12)  # a live map must not flip
    points += np.random.default_rng(0).normal(0, 1e-3, points.shape)
    for _ in range(SMACOF_ITERATIONS):
        ratios = distances / (np.linalg.norm(points[:, None] - points, axis=2) + 1e-9)
        points = (np.diag(ratios.sum(axis=1)) - ratios) @ points / k  # the Guttman transform
    return np.asarray(points)


def _describe_network(snapshot: NetworkSnapshot) -> dict[str, Any]:
    places = _lay_out_graph(snapshot.edges)
    return {"links": snapshot.links, "places": places, "withheld": snapshot.edges_withheld}


def _lay_out_graph(edges: Iterable[tuple[int, int]]) -> dict[int, tuple[float, float]]:
    """Give each node of an acyclic graph an x between 0 and 1, and a depth below its parents'."""
    graph: TopologicalSorter[int] = TopologicalSorter()
    for parent, child in edges:
        graph.add(child, parent)
    graph.prepare()
    places: dict[int, tuple[float, float]] = {}
    depth = 0
    while layer := graph.get_ready():
        offset = 0.12 * (depth % 2) / len(layer)  # so that an edge past a layer misses its nodes
        places |= {node: ((i + 0.44) / len(layer) + offset, depth) for i, node in enumerate(layer)}
        graph.done(*layer)
        depth += 1
    return places


def _tabulate(snapshot: TopicSnapshot, components: list[dict[str, Any]]) -> dict[str, str]:
    document_keys = ("name", "date", "share", "text")
    words: list[tuple[object, ...]] = []
    documents: list[tuple[object, ...]] = []
    weights = round_to_list(snapshot.weights, 6)
    for i, weight, topic in zip(snapshot.ids, weights, components, strict=True):
        top_words = (topic["words"][w] for w in topic["orders"][DEFAULT_SLIDER_STEP])
        words += [(i, weight, *word, topic["label"]) for word in top_words]
        documents += [(i, *map(document.get, document_keys)) for document in topic["documents"]]
    tables = {"words": to_csv(["id", "share", "word", "in_topic", "in_stream", "label"], words)}
    if documents:
        tables["documents"] = to_csv(["id", *document_keys], documents)
    if isinstance(snapshot, NetworkSnapshot) and snapshot.links:
        tables["edges"] = to_csv(["parent", "child", "weight", "error"], snapshot.links)
    return tables
