"""Group related topics in a tree, from the correlation of their shares across documents."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import ClusterNode, leaves_list, linkage, to_tree
from scipy.spatial.distance import squareform

from streamspec.types import Floats, Integers


def cluster_topics(ids: Sequence[int], correlation: Floats) -> tuple[dict[str, Any], Integers]:
    """Cluster two or more topics by average linkage. Return the tree, and the order of its leaves.

    A leaf has an "id". Any other node has two "branches", and the mean "correlation" between the
    topics of the one and those of the other. The order gives positions in `ids`.

    >>> correlation = np.array([[1, -0.2, 0.5], [-0.2, 1, -0.4], [0.5, -0.4, 1]])
    >>> tree, _ = cluster_topics([7, 8, 9], correlation)
    >>> tree["correlation"], tree["branches"]
    (-0.3, [{'id': 8}, {'correlation': 0.5, 'branches': [{'id': 7}, {'id': 9}]}])
    """
    distances = squareform((1 - correlation.astype(np.float64)).clip(0), checks=False)
    links = linkage(distances, "average", optimal_ordering=True)

    def describe(node: ClusterNode) -> dict[str, Any]:
        if node.is_leaf():
            return {"id": ids[node.id]}
        branches = [describe(node.left), describe(node.right)]
        return {"correlation": round(1 - float(node.dist), 2), "branches": branches}

    return describe(to_tree(links)), leaves_list(links)
