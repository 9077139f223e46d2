"""Each component's share of the stream over time, in bounded space."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from streamspec.core.tokens import MIN_SHARED_SUPPORT
from streamspec.storage.codec import ByFields, stored
from streamspec.types import Floats, Integers, float32

MOST_SPANS, MOST_RETIRED = 256, 64
SHORTEST_SPAN, SPANS_A_STREAM = 32, 48
"""A block is cut into spans of so many records, or of this part of the stream if that is more."""
MOST_MEASURED = 1024
"""Of a larger block, so many evenly spaced records are measured."""


class Mixtures(NamedTuple):
    mixes: Floats  # (records, components)
    worth: Floats  # how much of an independent observation each record is


def rows_to_measure(n: int) -> Integers:
    return np.linspace(0, n - 1, min(n, MOST_MEASURED)).round().astype(np.intp)


@stored("history")
@dataclass(frozen=True, eq=False)
class History(ByFields):
    """Spans of the stream, oldest first, each as the model of its day saw it.

    The older a span, the longer it is. A share is 0 only while its id is not in the model.
    """

    ids: tuple[int, ...] = ()
    labels: tuple[str, ...] = ()
    """What each id stood for at the last event in its life, so that a retired one has a name."""
    shares: Floats = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    """(spans, ids)."""
    ends: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    """`n_seen` after each span."""
    sizes: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    middles: Floats = field(default_factory=lambda: np.zeros(0))  # by the estimator's clock
    evidence: Floats = field(default_factory=lambda: np.zeros(0))
    """How many independent observations each span's shares rest on."""
    is_dated: bool = False

    def __post_init__(self) -> None:
        for name in _BY_SPAN:
            getattr(self, name).flags.writeable = False

    def __len__(self) -> int:
        return len(self.ends)

    @property
    def times(self) -> Floats | None:
        """The middle of each span in seconds since 1970, under a half-life in event time."""
        return self.middles if self.is_dated else None

    def of(self, component: int) -> Floats:
        """One id's share of each span."""
        return self.shares[:, self.ids.index(component)]

    def shareable(self) -> "History":
        """Without a last span so short that it would describe single records."""
        if not len(self) or self.sizes[-1] >= MIN_SHARED_SUPPORT:
            return self
        return replace(self, **{name: getattr(self, name)[:-1] for name in _BY_SPAN})

    def portable(self) -> dict[str, Any]:
        times = self.middles.round(3).tolist() if self.is_dated else None  # not cut to 7 digits
        spans = {"ends": self.ends, "sizes": self.sizes, "times": times}
        return {"ids": self.ids, "labels": self.labels, **spans, "shares": self.shares}

    def naming(self, labels: Mapping[int, str], current: tuple[int, ...]) -> "History":
        """With a column for each of these ids, and for the most prominent of the retired ones."""
        named = dict(zip(self.ids, self.labels, strict=True)) | dict(labels)
        ids = np.array(list(named), int)
        shares = np.pad(self.shares, ((0, 0), (0, len(ids) - len(self.ids))))
        prominence = np.where(np.isin(ids, current), np.inf, shares.sum(axis=0))
        kept = np.argsort(-prominence, kind="stable")[: len(current) + MOST_RETIRED]
        kept = kept[np.argsort(ids[kept])]
        kept_ids = tuple(ids[kept].tolist())
        names = tuple(named[i] for i in kept_ids)
        # In the layout that a reload gives, since the rounding of a product depends on it.
        shares = np.ascontiguousarray(shares[:, kept])
        return replace(self, ids=kept_ids, labels=names, shares=shares)

    def extended(
        self, ids: tuple[int, ...], measured: Mixtures, times: Floats, end: int
    ) -> "History":
        """With a block that ends at record `end`, and has these times. The ids must be named."""
        n = len(times)
        n_spans = max(1, n // max(SHORTEST_SPAN, end // SPANS_A_STREAM))
        cuts = np.arange(n_spans + 1) * n // n_spans
        starts, worth = np.searchsorted(rows_to_measure(n), cuts[:-1]), measured.worth + 1e-9
        evidence = np.add.reduceat(worth, starts)
        shares = np.zeros((n_spans, len(self.ids)), np.float32)
        sums = np.add.reduceat(measured.mixes * worth[:, None], starts)
        shares[:, np.searchsorted(self.ids, ids)] = np.maximum(sums / evidence[:, None], 1e-6)
        middles = [statistics.median(part.tolist()) for part in np.split(times, cuts[1:-1])]
        new = shares, end - n + cuts[1:], np.diff(cuts), middles, evidence
        spans: list[Any] = [
            np.concatenate([getattr(self, name), more])
            for name, more in zip(_BY_SPAN, new, strict=True)
        ]
        while (first := _next_to_join(spans[2])) is not None:
            spans = _joined(first, *spans)
        return replace(self, **dict(zip(_BY_SPAN, spans, strict=True)))


_BY_SPAN = ("shares", "ends", "sizes", "middles", "evidence")


def _next_to_join(sizes: Integers) -> int | None:
    """A span that has yet to fill, or else the first of the two shortest for their age."""
    if len(short := np.flatnonzero(sizes[:-1] < SHORTEST_SPAN)):
        return int(short[0])
    if len(sizes) > MOST_SPANS:
        return int(np.argmin((sizes[:-1] + sizes[1:]) / (sizes.sum() - np.cumsum(sizes)[:-1])))
    return None


def _joined(
    i: int, shares: Floats, ends: Integers, sizes: Integers, times: Floats, evidence: Floats
) -> list[Any]:
    pair = slice(i, i + 2)
    parts = sizes[pair] / sizes[pair].sum()
    sums = sizes[pair].sum(), parts @ times[pair], evidence[pair].sum()
    # A matrix product would round by the memory layout, which saving and loading changes.
    joined = ((float32(parts)[:, None] * shares[pair]).sum(axis=0), ends[i + 1], *sums)
    return [
        np.concatenate([column[:i], [value], column[i + 2 :]])
        for column, value in zip((shares, ends, sizes, times, evidence), joined, strict=True)
    ]
