"""Ids that stay with a component for as long as it is the same thing.

A component is compared with another by its signature. That is a unit vector, stored as a column,
and the cosine of two signatures is their similarity.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from streamspec.sketches.reindexing import Reindexing
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers

MIN_SIMILARITY = 0.65
"""The least similarity at which two components are the same one."""
MATURING_GROWTH = 1.5
"""A model is maturing while the stream's weight grows by this factor between refreshes."""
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
    against that, so that small steps cannot add up unnoticed.
    """

    ids: tuple[int, ...] = ()
    origins: Floats = field(default_factory=lambda: np.zeros((0, 0), np.float32))  # (rows, ids)
    evidence: float = 0.0  # the stream's weight when the origins were last taken
    next_id: int = 0
    similarity: tuple[float, ...] = ()  # of each component to its origin

    @property
    def order(self) -> Integers:
        """The components' columns, by ascending id."""
        return np.argsort(self.ids).astype(int)

    def reindex(self, reindexing: Reindexing) -> "ComponentTracker":
        """Follow a change in the rows of the signatures."""
        return replace(self, origins=reindexing.rows(self.origins))

    def retires_any_of(self, earlier: "ComponentTracker") -> bool:
        """Say whether an id of the earlier tracker is missing from this one."""
        return not set(earlier.ids) <= set(self.ids)

    def is_maturing(self, evidence: float | None) -> bool:
        """Say whether evidence is still growing. A change is then a better estimate, not drift."""
        return evidence is None or evidence > MATURING_GROWTH * self.evidence

    def assign_ids(
        self,
        signatures: Floats,
        predecessors: Integers,
        evidence: float | None,
        similarity: Floats | None = None,
    ) -> "ComponentTracker":
        """Give each new component its predecessor's id, if it is still close to that id's origin.

        Parameters
        ----------
        signatures : (rows, new) array
            The new components.
        predecessors : (new,) array
            The column of the old component that each continues, or -1.
        evidence : float or None
            The weight of a stream that decays, and None for one that does not.
        similarity : (new, old) array, optional
            Of each new component to each origin. By default it is their cosine.
        """
        ids, origins, next_id = [], signatures.copy(), self.next_id
        to_origin = np.ones(len(predecessors))
        is_maturing = self.is_maturing(evidence)
        if similarity is None:
            similarity = signatures.T @ self.origins.reshape(len(signatures), len(self.ids))
        for column, old in enumerate(predecessors):
            if old >= 0 and similarity[column, old] >= MIN_SIMILARITY:
                ids.append(self.ids[old])
                if not is_maturing:
                    origins[:, column] = self.origins[:, old]
                    to_origin[column] = similarity[column, old]
            else:
                ids.append(next_id)
                next_id += 1
        evidence = (evidence or 0.0) if is_maturing else self.evidence
        return ComponentTracker(tuple(ids), origins, evidence, next_id, tuple(to_origin.tolist()))


def match_signatures(old: Floats, new: Floats) -> Integers:
    """For each new component, find the column of the old one that it continues, or -1."""
    return match_components(new.T @ old)


def match_components(similarity: Floats) -> Integers:
    """Do the same from the (new, old) similarities, by solving the assignment problem."""
    is_close = similarity >= MIN_SIMILARITY
    rows, columns = linear_sum_assignment(np.where(is_close, similarity, 0), maximize=True)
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
