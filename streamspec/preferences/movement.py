"""How the leaderboard changes in a stream that decays: scores over time, and rises and falls."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from streamspec.core.events import StreamPosition
from streamspec.sketches.reindexing import Reindexing
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Mask, Token, float32

MAX_POINTS, MAX_FOLLOWED_ITEMS, N_BEST_FOLLOWED = 128, 200, 100
MOVE_ERRORS = 2.3
"""An item has moved if an interval of so many errors of sampling is apart from an earlier one."""
MIN_ENTRIES = 20
"""The interval of an item with fewer is mostly that of the prior, and is not compared."""
MEMORY_HALF_LIVES = 4.0
"""The half-life of those earlier intervals, and the time within which a move is announced once."""


@stored("score_history")
@dataclass(frozen=True, eq=False)
class ScoreHistory:
    """The overall scores of the leading items over time, under a half-life.

    There are at most 128 points, oldest first, and older ones are further apart.

    Attributes
    ----------
    items : tuple
        Up to 200: the best 100, and then those that have lately moved or been among the best.
    ends : (points,) array
        The number of records that had been learnt at each point.
    times : (points,) array or None
        The time of each point in seconds since 1970, under a half-life in event time.
    scores, errors : (points, items) arrays
        The leaderboard's scores and their standard errors, or NaN before an item was followed.

    Examples
    --------
    >>> import streamspec
    >>> model = streamspec.MixedRankings(half_life=100)
    >>> for n in range(600):
    ...     model.learn_one({"left": "tea", "right": "coffee"}, n < 300)
    >>> history = model.snapshot().score_history
    >>> tea = history.scores[:, history.items.index("tea")]
    >>> bool(tea[0] > 0 > tea[-1])
    True
    """

    items: tuple[Token, ...] = ()
    ends: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    times: Floats | None = None
    scores: Floats = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    errors: Floats = field(default_factory=lambda: np.zeros((0, 0), np.float32))

    def __post_init__(self) -> None:
        for array in (self.ends, self.scores, self.errors):
            array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.ends)

    def keep_items(self, kept: Container[Token]) -> "ScoreHistory":
        """Drop the columns of all other items."""
        return self._take_items([item for item in self.items if item in kept])

    def portable(self) -> dict[str, Any]:
        """Return the history as an export holds it, with None for NaN."""
        tables = {
            name: [[None if x != x else float(f"{x:.6g}") for x in row] for row in table.tolist()]
            for name, table in (("scores", self.scores), ("errors", self.errors))
        }
        times = None if self.times is None else self.times.round(3).tolist()
        return {"items": self.items, "ends": self.ends, "times": times, **tables}

    def extend(
        self, items: Sequence[Token], scores: Floats, errors: Floats, position: StreamPosition
    ) -> "ScoreHistory":
        """Follow these items from here on, and add a point with their scores."""
        old, times = self._take_items(items), None
        ends = np.append(self.ends, position.n_seen)
        points = np.arange(len(ends))
        if len(ends) > MAX_POINTS:  # drop the point that leaves the least gap for its age
            points = np.delete(
                points, 1 + np.argmin((ends[2:] - ends[:-2]) / (ends[-1] - ends[:-2]))
            )
        if position.time is not None:
            earlier = np.zeros(len(self)) if self.times is None else self.times
            times = np.append(earlier, position.time)[points]
        scores, errors = np.vstack([old.scores, scores]), np.vstack([old.errors, errors])
        tables = float32(scores[points]), float32(errors[points])
        return ScoreHistory(tuple(items), ends[points], times, *tables)

    def _take_items(self, items: Sequence[Token]) -> "ScoreHistory":
        index = {item: column for column, item in enumerate(self.items)}
        columns = [index.get(item, -1) for item in items]
        scores, errors = (
            np.pad(table, ((0, 0), (0, 1)), constant_values=np.nan).take(columns, axis=1)
            for table in (self.scores, self.errors)
        )
        return replace(self, items=tuple(items), scores=scores, errors=errors)


class Move(NamedTuple):
    """A rise or a fall."""

    row: int
    score: float
    previous: float


@stored("movement")
@dataclass(frozen=True)
class Movement:
    """The earlier intervals with which each item's score is compared, and the history.

    An item has risen when its interval lies wholly above its `ceiling`, which is the lowest upper
    end that it has lately had. Falls are found in the same way from the negated scores, so those
    arrays have a column for each direction.
    """

    history: ScoreHistory = field(default_factory=ScoreHistory)
    scores: Floats = field(default_factory=lambda: np.zeros(0))  # (n_items,): at the last review
    counts: Floats = field(default_factory=lambda: np.zeros(0))  # then, decayed to now
    squares: Floats = field(default_factory=lambda: np.zeros(0))  # the same, of squared weights
    ceilings: Floats = field(default_factory=lambda: np.zeros((0, 2)))  # (n_items, 2)
    references: Floats = field(default_factory=lambda: np.zeros((0, 2)))  # the ceilings' scores
    moved: Floats = field(default_factory=lambda: np.zeros((0, 2)))  # 1 at a move, then decaying
    memory: float = 1.0  # the decay of those since the last review

    def reindex(self, reindexing: Reindexing) -> Self:
        """Renumber the items, if there has been a review."""
        if not len(self.scores):
            return self
        names = ("scores", "counts", "squares", "ceilings", "references", "moved")
        return replace(self, **{name: reindexing.rows(getattr(self, name)) for name in names})

    def decay(self, factor: float) -> Self:
        """Let time pass."""
        memory = self.memory * factor ** (1 / MEMORY_HALF_LIVES)
        counts, squares = self.counts * factor, self.squares * factor**2
        return replace(self, counts=counts, squares=squares, memory=memory)

    def sum_squared_weights(self, counts: Floats) -> Floats:
        """Return `squares` now that the items have these counts. A new entry weighs about 1."""
        if not len(self.counts):
            return counts
        return np.minimum(self.squares + np.maximum(counts - self.counts, 0), counts)

    def review(self, scores: Floats, errors: Floats, counts: Floats) -> tuple[Self, list[Move]]:
        """Compare the scores with their earlier intervals, given their errors of sampling."""
        signs, margins = np.array([1, -1]), MOVE_ERRORS * errors[:, None]
        squares = self.sum_squared_weights(counts)
        signed = np.outer(scores, signs)
        fresh = Movement(
            self.history, scores, counts, squares, signed + margins, signed, 0 * signed
        )
        is_known: Mask = self.counts >= MIN_ENTRIES
        if not is_known.any():
            return replace(self, **vars(fresh)), []

        # Strong newcomers lower all the other scores alike, which is no fall.
        drift = np.median((scores - self.scores)[is_known]) * signs
        ceilings, references = self.ceilings + drift, self.references + drift
        has_new_entries = counts > self.counts * (1 + 1e-6)  # or the score has only faded
        has_moved = (signed - margins > ceilings) & (is_known & has_new_entries)[:, None]
        moved = self.moved * self.memory
        moves = [
            Move(row, float(scores[row]), float(references[row, side] * signs[side]))
            for row, side in np.argwhere(has_moved & (moved < 0.5)).tolist()
        ]

        restarts = has_moved.any(axis=1, keepdims=True)
        ceilings = fresh.ceilings + self.memory * (ceilings - fresh.ceilings)
        references = signed + self.memory * (references - signed)
        is_replaced = restarts | ~is_known[:, None] | (fresh.ceilings < ceilings)
        new = replace(
            fresh,
            ceilings=np.where(is_replaced, fresh.ceilings, ceilings),
            references=np.where(is_replaced, signed, references),
            moved=np.where(restarts, has_moved, moved),
        )
        return replace(self, **vars(new)), moves

    def record(
        self, items: Sequence[Token], errors: Floats, is_rare: Mask, position: StreamPosition
    ) -> Self:
        """Add the reviewed scores to the history, for the items that are safe to share."""
        order = np.argsort(-self.scores, kind="stable")
        order = order[~is_rare[order]]
        followed = set(self.history.items)
        priorities = np.array([items[row] in followed for row in order.tolist()], float)
        priorities += 2 * (self.moved[order].max(axis=1, initial=0) >= 0.5)
        priorities[:N_BEST_FOLLOWED] = 4
        chosen = np.argsort(-priorities, kind="stable")[:MAX_FOLLOWED_ITEMS]
        rows = order[chosen[priorities[chosen] > 0]]
        if not len(rows):
            return self
        names = [items[row] for row in rows.tolist()]
        history = self.history.extend(names, self.scores[rows], errors[rows], position)
        return replace(self, history=history)
