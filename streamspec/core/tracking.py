"""Ids that stay with a component for as long as it is the same thing.

A component is compared with another by its signature. That is a unit vector, stored as a column,
and the cosine of two signatures is their similarity.
"""

from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

import numpy as np
import scipy
from array_api_compat import array_namespace

from streamspec.sketches.reindexing import Reindexing
from streamspec.solvers.device import take, to_host
from streamspec.storage.codec import stored
from streamspec.types import Array, Floats, Integers

MIN_SIMILARITY = 0.65
"""The least similarity at which two components are the same one."""
UNCHANGED_SIMILARITY = 0.8
"""A component that a solve leaves so similar keeps its id, however far it is from its origin."""
MAX_RETIRED = 32
"""So many of the components that left last are remembered, in case they return."""
MATURING_GROWTH = 1.5
"""A model is maturing while the stream's weight grows by this factor between refreshes."""
EVIDENCE_RISE, EVIDENCE_FALL = 1 / 2, 1 / 8
"""How fast the tracker's evidence follows the stream's weight, relative to the rate of decay."""
QUIET_SHARE = 0.5
"""A component is quiet if its weight is below this part of an equal share."""
TREND_RATIO, TREND_STANDARD_ERRORS = 2.0, 3.0
RECENT_WEIGHTS = (0.75, 0.5, 0.3)
"""A trend is tested with each of these parts of the newest record's weight as the cut-off."""


class Labels(NamedTuple):
    """What the event log says of the components, by id."""

    names: dict[int, str]
    weights: dict[int, float]


@stored("identity", similarity="likeness")
@dataclass(frozen=True)
class ComponentTracker:
    """The ids of a model's components, in the order of its columns.

    Each id keeps an origin, which is its signature when it matured. A component is measured
    against that, so that small steps cannot add up unnoticed. `origins` has a column for each of
    `ids`, and then one for each of `retired`.

    A pair in `relations` tells how an id last came or went: it split from the second id, or joined
    it, or returned if the two are the same.
    """

    ids: tuple[int, ...] = ()
    origins: Array = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    evidence: float = 0.0  # the stream's weight when the origins were last taken
    next_id: int = 0
    similarity: tuple[float, ...] = ()  # of each component to its origin
    retired: tuple[int, ...] = ()  # the latest first
    relations: tuple[tuple[int, int], ...] = ()
    pinned: tuple[int, ...] = ()  # curated ids, which are remembered however long ago they left

    @property
    def order(self) -> Integers:
        """The components' columns, by ascending id."""
        return np.argsort(self.ids).astype(int)

    def reindex(self, reindexing: Reindexing) -> "ComponentTracker":
        """Follow a change in the rows of the signatures."""
        return replace(self, origins=reindexing.rows(self.origins))

    def reserve(self, origin: Floats) -> "ComponentTracker":
        """Set `next_id` aside among the retired ids, for a component that has yet to be found."""
        origins = np.column_stack([self.origins, origin.astype(self.origins.dtype)])
        retired = (*self.retired, self.next_id)
        return replace(self, origins=origins, retired=retired, next_id=self.next_id + 1)

    def retires_any_of(self, earlier: "ComponentTracker") -> bool:
        """Say whether an id of the earlier tracker is missing from this one."""
        return not set(earlier.ids) <= set(self.ids)

    def is_maturing(self, evidence: float | None) -> bool:
        """Say whether evidence is still growing. A change is then a better estimate, not drift."""
        return evidence is None or evidence > MATURING_GROWTH * self.evidence

    def follow_evidence(self, evidence: float, decay: float) -> "ComponentTracker":
        """Move towards the stream's weight, so that slow growth does not count as maturing."""
        growth = evidence - self.evidence
        rate = (1 - decay) * (EVIDENCE_RISE if growth > 0 else EVIDENCE_FALL)
        return replace(self, evidence=self.evidence + growth * rate)

    def assign_ids(
        self,
        signatures: Array,
        predecessors: Integers,
        evidence: float | None,
        to_origins: Floats | None = None,
        to_previous: Floats | None = None,
        unchanged: float = UNCHANGED_SIMILARITY,
    ) -> "ComponentTracker":
        """Give each new component its predecessor's id, or else a retired id or a new one.

        An id passes on if the component is close to its origin, or all but unchanged.

        Parameters
        ----------
        signatures : (rows, new) array
            The new components.
        predecessors : (new,) array
            The column of the old component that each continues, or -1.
        evidence : float or None
            The weight of a stream that decays, and None for one that does not.
        to_origins : (new, old + retired) array, optional
            The similarity of each new component to each origin. By default it is their cosine.
        to_previous : (new, old) array, optional
            That to each old component as it last was. By default only the origins count.
        unchanged : float, optional
            The least such similarity at which a component is all but unchanged.
        """
        xp, known, n_old = array_namespace(signatures), self.ids + self.retired, len(self.ids)
        old_origins = xp.reshape(self.origins, (signatures.shape[0], len(known)))
        if to_origins is None:
            to_origins = to_host(signatures.T @ old_origins)
        if to_previous is None:
            to_previous = to_origins[:, :n_old]
        is_maturing = self.is_maturing(evidence)
        is_same = to_previous >= (MIN_SIMILARITY if is_maturing else unchanged)
        is_same |= to_origins[:, :n_old] >= MIN_SIMILARITY
        sources = [
            j if j >= 0 and is_same[i, j] else -1 for i, j in enumerate(predecessors.tolist())
        ]
        arrivals = [i for i, j in enumerate(sources) if j < 0]
        for i, j in zip(arrivals, match_components(to_origins[arrivals, n_old:]), strict=True):
            sources[i] = n_old + int(j) if j >= 0 else -1

        unused = count(self.next_id)
        ids = tuple(known[j] if j >= 0 else next(unused) for j in sources)
        left = [j for j in range(len(known)) if j not in sources]
        left = [j for n, j in enumerate(left) if n < MAX_RETIRED or known[j] in self.pinned]
        origins = xp.concat([signatures, take(old_origins, np.array(left, int), axis=1)], axis=1)
        similarity = np.ones(len(ids))
        for i, j in enumerate(sources):
            if 0 <= j < n_old and not is_maturing:
                similarity[i] = to_origins[i, j]
                if similarity[i] >= MIN_SIMILARITY:  # or it is measured afresh from here on
                    origins[:, i] = old_origins[:, j]
            elif j >= n_old and known[j] in self.pinned and xp.any(old_origins[:, j] != 0):
                # It may return mixed with others. The id must follow the part that was curated.
                origins[:, i] = old_origins[:, j]
        return ComponentTracker(
            ids,
            origins,
            (evidence or 0.0) if is_maturing else self.evidence,
            next(unused),
            tuple(similarity.tolist()),
            tuple(known[j] for j in left),
            self._relate(ids, to_previous),
            self.pinned,
        )

    def _relate(self, ids: tuple[int, ...], to_previous: Floats) -> tuple[tuple[int, int], ...]:
        """Relate a new id to the old one that is most like it, and one that leaves likewise."""
        pairs = {i: j for i, j in self.relations if (i in ids) == (i in self.ids)}
        pairs = {i: j for i, j in pairs.items() if i in ids + self.retired}
        for new, similarity in zip(ids, to_previous, strict=True):
            if new in self.retired:
                pairs[new] = new
            elif new not in self.ids and similarity.max(initial=0) >= MIN_SIMILARITY:
                pairs[new] = self.ids[similarity.argmax()]
        for old, similarity in zip(self.ids, to_previous.T * np.isin(ids, self.ids), strict=True):
            if old not in ids and similarity.max(initial=0) >= MIN_SIMILARITY:
                pairs[old] = ids[similarity.argmax()]
        return tuple(pairs.items())


def match_signatures(old: Array, new: Array) -> Integers:
    """For each new component, find the column of the old one that it continues, or -1."""
    return match_components(to_host(new.T @ old))


def match_components(similarity: Floats) -> Integers:
    """Do the same from the (new, old) similarities, by solving the assignment problem."""
    is_close = similarity >= MIN_SIMILARITY
    rows, columns = scipy.optimize.linear_sum_assignment(
        np.where(is_close, similarity, 0), maximize=True
    )
    predecessors = np.full(len(similarity), -1)
    predecessors[rows] = np.where(is_close[rows, columns], columns, -1)
    return predecessors


def find_quiet(weights: Floats, similarity: Floats, limit: int) -> Integers:
    """Find up to `limit` old components that are quiet and like no new one, the heaviest first."""
    is_quiet = weights * len(weights) < QUIET_SHARE
    is_unmatched = similarity.max(axis=0) < MIN_SIMILARITY
    heaviest = np.argsort(-weights, kind="stable")
    quiet: Integers = heaviest[(is_quiet & is_unmatched)[heaviest]][:limit]
    return quiet


def quiet_remark(n_quiet: int) -> str:
    """Return the clause of a `reason` that counts the quiet components."""
    if not n_quiet:
        return ""
    return f"; {n_quiet} more {'has' if n_quiet == 1 else 'have'} gone quiet"


def trend(shares: Floats, weights: Floats) -> float:
    """Return a component's recent share over its earlier share, or 1 if they do not clearly differ.

    `shares` and `weights` describe the records of a decayed sample, so the heavy ones are recent.
    """
    for cut in RECENT_WEIGHTS:
        is_recent = weights > cut * weights.max(initial=0)
        recent, earlier = shares[is_recent], shares[~is_recent]
        if len(recent) and len(earlier):
            error = shares.std() * np.sqrt(1 / len(recent) + 1 / len(earlier))
            ratio = float((recent.mean() + 1e-12) / (earlier.mean() + 1e-12))
            is_clear = abs(recent.mean() - earlier.mean()) > TREND_STANDARD_ERRORS * error
            if is_clear and not 1 / TREND_RATIO < ratio < TREND_RATIO:
                return ratio
    return 1.0
