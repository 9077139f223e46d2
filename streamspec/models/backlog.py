"""The work that an estimator owes while a solve runs in another thread.

A block of records does not depend on the state. So blocks can go on filling during a solve, and
folding them after its adoption gives the very model that solving on the spot would have given.
"""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from streamspec.models.chronicle import Moment
from streamspec.types import Floats

MOST_BLOCKS = 4
"""With more than this many waiting, learning waits for the solve, so that memory stays bounded."""

Submit: TypeAlias = Callable[[Callable[[], Any]], Future[Any]]
"""Starts a function in another thread, as `Executor.submit` does."""


class Fold(NamedTuple):
    block: Any
    decay: float
    weights: Floats
    rng: np.random.Generator
    moment: Moment


class Solve(NamedTuple):
    done: Future[Any]
    twin: Any  # the copy of the estimator that is being refreshed


@dataclass
class Backlog:
    submit: Submit | None = None
    solve: Solve | None = None
    folds: deque[Fold] = field(default_factory=deque)

    @property
    def is_full(self) -> bool:
        return len(self.folds) > MOST_BLOCKS
