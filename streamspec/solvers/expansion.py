"""The expansion condition, under which topics are the sparsest vectors of their span."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from streamspec.types import Mask


def expansion_margin(supports: Mask) -> int:
    """The least |N(S)| - |S| - d over all sets S of two or more columns of a (words, k) mask.

    N(S) is the words that they use, and d the most that any one column does. By Hall's theorem,
    the worst set that holds a given pair follows from a matching of the other columns.
    """
    k, sizes = supports.shape[1], supports.sum(axis=0)
    shared = (supports.T.astype(np.float32) @ supports).astype(int)
    firsts, seconds = np.triu_indices(k, 1)
    unions = sizes[firsts] + sizes[seconds] - shared[firsts, seconds]
    columns, least = csr_array(supports.T), int(unions.min()) - 2
    for pair in np.argsort(unions):
        if unions[pair] - k >= least:
            break
        rest = columns[:, ~(supports[:, firsts[pair]] | supports[:, seconds[pair]])]
        matched = np.count_nonzero(maximum_bipartite_matching(rest, "column") >= 0)
        least = min(least, unions[pair] + matched - k)
    return int(least - sizes.max())
