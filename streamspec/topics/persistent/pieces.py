"""Cut documents into independent pieces, whose pairs are on average a mix of the topics' pairs."""

import numpy as np
from scipy.sparse import csr_array

from streamspec.sketches.symbols import Places, n_symbols
from streamspec.solvers.runs import Runs
from streamspec.types import Integers, Sparse

FAR = 8


def pieces(places: Places, runs: Runs) -> tuple[Sparse, Integers]:
    """A row over symbols for each piece, and the document that it is of."""
    return _pairs(places) if runs.aligned else _halves(places, runs)


def _pairs(places: Places) -> tuple[Sparse, Integers]:
    firsts, symbols = places.pairs(places.positions % 2 == 0, 1)
    entries = (np.ones(len(firsts)), symbols, np.arange(len(firsts) + 1))
    shape = (len(firsts), n_symbols(places.documents.shape[1]))
    return csr_array(entries, shape=shape), places.owners[firsts]


def _halves(places: Places, runs: Runs) -> tuple[Sparse, Integers]:
    """Neighbours, less as many distant pairs as cancel those of them that span a break."""
    n_documents, middles = places.documents.shape[0], places.lengths // 2
    is_late = places.positions >= middles
    halves, room = (
        2 * places.owners + is_late,
        np.where(is_late, places.lengths, middles) - places.positions,
    )
    lags = np.clip(middles // 2, 2, FAR)
    (near, near_symbols), (far, far_symbols) = (places.pairs(room > lag, lag) for lag in (1, lags))
    n_near, n_far = (np.bincount(halves[at], minlength=2 * n_documents) for at in (near, far))
    each_far = (n_near / np.maximum(n_far, 1))[halves[far]] / runs.breaks(lags[far])
    values = np.concatenate([n_far[halves[near]] > 0, -each_far])
    where = (halves[np.concatenate([near, far])], np.concatenate([near_symbols, far_symbols]))
    shape = (2 * n_documents, n_symbols(places.documents.shape[1]))
    return csr_array((values, where), shape=shape), np.arange(2 * n_documents) // 2
