"""A suggested number of components, and the search that the families share."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Size: TypeAlias = int | Literal["auto"]

K_GRID = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 70, 100, 140, 200, 300, 500, 1000)


@dataclass(frozen=True)
class Suggestion:
    """The number of components that an estimator's state supports, with the evidence.

    Attributes
    ----------
    k : int
        The suggested number.
    reason : str
        Why that number was chosen.
    most : int
        The largest number that was considered.
    spectrum : tuple of float
        The second moment's eigenvalues, descending.
    noise : float or None
        The size that sampling noise alone would give them, where that is known.
    solid_angles : tuple of float
        Those of the widest extreme points, descending. Each topic with an anchor word has one.
    scores : mapping
        By k, the gain over one component in held-out log-likelihood for each word, vote or row.
        For ratings it is the fall in squared error.

    Examples
    --------
    >>> import streamspec
    >>> model = streamspec.AnchorTopics(5)
    >>> for document in [{"rocket": 2, "orbit": 1}, {"goal": 1, "team": 2}] * 50:
    ...     model.learn_one(document)
    >>> model.suggest_k().k
    2
    """

    k: int
    reason: str
    most: int
    spectrum: tuple[float, ...] = ()
    noise: float | None = None
    solid_angles: tuple[float, ...] = ()
    scores: Mapping[int, float] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"k = {self.k}: {self.reason}"


def candidate_ks(max_k: int, *also: int) -> list[int]:
    """List the numbers to try: a roughly geometric grid, with these added.

    >>> candidate_ks(13, 7, 40)
    [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 13]
    """
    return sorted(k for k in {*K_GRID, max_k, *also} if 1 <= k <= max_k)


def gains_by_k(trials: Iterable[tuple[int, float] | None]) -> dict[int, float]:
    """Turn trials, each a number of components and a score, into gains over one component."""
    best: dict[int, float] = {}
    for k, score in filter(None, trials):
        best[k] = max(score, best.get(k, score))
    return {k: round(best[k] - best[1], 4) for k in sorted(best)} if 1 in best else {}


def explain_search(n_found: int, max_k: int, noun: str) -> str:
    """Give the reason for a family whose solve itself drops the components that gain nothing."""
    if n_found < max_k:
        return f"a solve for up to {max_k} {noun} finds that the data supports no more"
    return f"the solve finds as many as it may, so there may be more {noun}"
