"""How many components the stored state speaks for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Size: TypeAlias = int | Literal["auto"]

RUNGS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 70, 100, 140, 200, 300, 500, 1000)


@dataclass(frozen=True)
class Suggestion:
    k: int
    reason: str
    most: int
    """The largest k that was considered."""
    spectrum: tuple[float, ...] = ()
    """The second moment's eigenvalues, descending."""
    noise: float | None = None
    """The size that sampling noise alone would give them, where that is known."""
    solid_angles: tuple[float, ...] = ()
    """Of the widest corners, descending. A topic with an anchor word has a corner of its own."""
    scores: Mapping[int, float] = field(default_factory=dict)
    """By k: the gain over one component, in held-out log-likelihood for each word, vote or row."""

    def __str__(self) -> str:
        return f"k = {self.k}: {self.reason}"


def ladder(most: int, *also: int) -> list[int]:
    """
    >>> ladder(13, 7, 40)
    [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 13]
    """
    return sorted(k for k in {*RUNGS, most, *also} if 1 <= k <= most)


def gains(trials: Iterable[tuple[int, float] | None]) -> dict[int, float]:
    """From each trial's number of components and score, of which the first has one component."""
    best: dict[int, float] = {}
    for k, score in filter(None, trials):
        best[k] = max(score, best.get(k, score))
    return {k: round(best[k] - best[1], 4) for k in sorted(best)} if 1 in best else {}


def by_search(found: int, most: int, noun: str) -> str:
    """The reason, for a family whose solve itself drops the components that do not pay."""
    if found < most:
        return f"given room for {most} {noun}, the solve finds that no more are borne out"
    return f"the solve uses all the room that it has, so there may be more {noun}"
