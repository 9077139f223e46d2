"""Where to draw things, so that like lies near like."""

from collections.abc import Iterable
from graphlib import TopologicalSorter

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform

from streamspec.types import Floats

STEPS = 150


def plane(distances: Floats) -> Floats:
    """Points that lie about so far apart. Classical scaling piles most topics in the middle, so
    it only starts the majorisation of the stress (de Leeuw's SMACOF)."""
    k = len(distances)
    centring = np.eye(k) - 1 / k
    values, vectors = np.linalg.eigh(-centring @ distances**2 @ centring / 2)
    points = (vectors * np.sqrt(values.clip(0)))[:, :-3:-1]
    points = points * np.sign((points**3).sum(axis=0) + 1e-12)  # a live map must not flip
    points += np.random.default_rng(0).normal(0, 1e-3, points.shape)
    for _ in range(STEPS):
        pulls = distances / (np.linalg.norm(points[:, None] - points, axis=2) + 1e-9)
        points = (np.diag(pulls.sum(axis=1)) - pulls) @ points / k
    return np.asarray(points)


def sequence(correlation: Floats) -> list[int]:
    """An order in which correlated rows are neighbours."""
    apart = squareform((1 - correlation).clip(0), checks=False)
    return list(map(int, leaves_list(linkage(apart, "average", optimal_ordering=True))))


def layers(edges: Iterable[tuple[int, int]]) -> dict[int, tuple[float, float]]:
    """A place for each node of an acyclic graph, in a row below its parents'."""
    graph: TopologicalSorter[int] = TopologicalSorter()
    for parent, child in edges:
        graph.add(child, parent)
    graph.prepare()
    places: dict[int, tuple[float, float]] = {}
    depth = 0
    while row := graph.get_ready():
        sway = 0.12 * (depth % 2) / len(row)  # so that an edge past a row misses its nodes
        places |= {node: ((i + 0.44) / len(row) + sway, depth) for i, node in enumerate(row)}
        graph.done(*row)
        depth += 1
    return places
