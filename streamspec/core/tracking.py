"""Ids that stay with a component for as long as it is the same thing.

Components are compared by signatures: unit vectors, one a column, whose cosine is their likeness.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from streamspec.sketches.reindexing import Reindexing
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers

SAME = 0.65
"""The least likeness at which two components are one."""
GROWTH = 1.5
QUIET = 0.5
"""A component is quiet below this share of an equal weight."""


def partners(old: Floats, new: Floats) -> Integers:
    """For each new component, the column of the old one that it continues, or -1."""
    return matched(new.T @ old)


def matched(likeness: Floats) -> Integers:
    """The same, from the likeness of each new component (a row) to each old one."""
    rows, columns = linear_sum_assignment(np.where(likeness >= SAME, likeness, 0), maximize=True)
    found = np.full(len(likeness), -1)
    found[rows] = np.where(likeness[rows, columns] >= SAME, columns, -1)
    return found


def quiet_ones(weights: Floats, likeness: Floats, room: int) -> Integers:
    """The heaviest old components, as many as have room, that are quiet and like no new one."""
    lost = (weights * len(weights) < QUIET) & (likeness.max(axis=0) < SAME)
    heaviest = np.argsort(-weights, kind="stable")
    spared: Integers = heaviest[lost[heaviest]][:room]
    return spared


def quiet_remark(n: int) -> str:
    return f"; {n} more {'has' if n == 1 else 'have'} gone quiet" if n else ""


@stored("identity")
@dataclass(frozen=True)
class ComponentTracker:
    """Each id has an origin to be measured against, so small steps cannot add up unnoticed."""

    ids: tuple[int, ...] = ()
    origins: Floats = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    evidence: float = 0.0  # the stream's weight when the origins were last taken
    next_id: int = 0
    likeness: tuple[float, ...] = ()  # of each component to its origin

    @property
    def order(self) -> Integers:
        """The components' columns, by ascending id."""
        return np.argsort(self.ids).astype(int)

    def reindex(self, move: Reindexing) -> "ComponentTracker":
        return replace(self, origins=move.rows(self.origins))

    def retires_any_of(self, earlier: "ComponentTracker") -> bool:
        return not set(earlier.ids) <= set(self.ids)

    def is_maturing(self, evidence: float | None) -> bool:
        """While evidence still piles up, a change is a better estimate and not a drift."""
        return evidence is None or evidence > GROWTH * self.evidence

    def following(
        self,
        signatures: Floats,
        continued: Integers,
        evidence: float | None,
        likeness: Floats | None = None,
    ) -> "ComponentTracker":
        """Name components that continue the given columns (-1: none) of the named ones.

        `evidence` is the weight of a stream that decays, and None for one that does not.
        `likeness`, of each component to each origin, takes the place of the cosine.
        """
        ids, origins, next_id = [], signatures.copy(), self.next_id
        closeness = np.ones(len(continued))
        maturing = self.is_maturing(evidence)
        if likeness is None:
            likeness = signatures.T @ self.origins.reshape(len(signatures), len(self.ids))
        for column, old in enumerate(continued):
            if old >= 0 and likeness[column, old] >= SAME:
                ids.append(self.ids[old])
                if not maturing:
                    origins[:, column] = self.origins[:, old]
                    closeness[column] = likeness[column, old]
            else:
                ids.append(next_id)
                next_id += 1
        evidence = (evidence or 0.0) if maturing else self.evidence
        return ComponentTracker(tuple(ids), origins, evidence, next_id, tuple(closeness.tolist()))
