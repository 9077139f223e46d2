"""Each component's share of the stream over time, in bounded space."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from streamspec.core.tokens import MIN_SHARED_SUPPORT
from streamspec.storage.codec import ByFields, stored
from streamspec.types import Floats, Integers, float32

MAX_SPANS, MAX_RETIRED_IDS = 256, 64
MIN_SPAN_RECORDS, SPANS_PER_STREAM = 32, 48
"""A buffer is cut into spans of so many records, or of this part of the stream if that is more."""
MAX_MEASURED_ROWS = 1024
"""Of a larger buffer, so many evenly spaced records are measured."""


class Mixtures(NamedTuple):
    """How some records mix a model's components."""

    shares: Floats  # (records, components), in the order of the tracker's ids
    evidence: Floats  # (records,): how much of an independent observation each is


def rows_to_measure(n: int) -> Integers:
    """Choose the rows of a buffer of n records whose mixtures enter the history."""
    return np.linspace(0, n - 1, min(n, MAX_MEASURED_ROWS)).round().astype(np.intp)


@stored("history")
@dataclass(frozen=True, eq=False)
class History(ByFields):
    """Each component's share of the stream over time.

    The stream is cut into at most 256 spans, oldest first, and the older a span, the longer it
    is. Each span's shares are those that the model of its day gave.

    Attributes
    ----------
    ids : tuple of int
        The current components, and the most prominent of the retired ones.
    labels : tuple of str
        What each id stood for at the last event in its life.
    shares : (spans, ids) array
        A share is 0 only while its id is not in the model.
    ends : (spans,) array
        The number of records that had been learnt at the end of each span.
    sizes : (spans,) array
        The number of records in each span.
    evidence : (spans,) array
        The number of independent observations that each span's shares rest on.

    Examples
    --------
    >>> import streamspec
    >>> model = streamspec.AnchorTopics(2)
    >>> for document in [{"rocket": 2, "orbit": 1}, {"goal": 1, "team": 2}] * 32:
    ...     model.learn_one(document)
    >>> history = model.snapshot().history
    >>> history.ends.tolist(), history.of(0).round(1).tolist()
    ([32, 64], [0.5, 0.5])
    """

    ids: tuple[int, ...] = ()
    labels: tuple[str, ...] = ()
    shares: Floats = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    ends: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    sizes: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    middles: Floats = field(default_factory=lambda: np.zeros(0))  # by the estimator's clock
    evidence: Floats = field(default_factory=lambda: np.zeros(0))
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
        """Return one component's share of each span.

        Parameters
        ----------
        component : int
            One of `ids`.

        Returns
        -------
        (spans,) array
            The shares, oldest first.
        """
        return self.shares[:, self.ids.index(component)]

    def shareable(self) -> "History":
        """Leave out a last span that is so short that it would describe single records."""
        if not len(self) or self.sizes[-1] >= MIN_SHARED_SUPPORT:
            return self
        return replace(self, **{name: getattr(self, name)[:-1] for name in _BY_SPAN})

    def portable(self) -> dict[str, Any]:
        """Return the history as an export holds it."""
        times = self.middles.round(3).tolist() if self.is_dated else None  # not cut to 7 digits
        spans = {"ends": self.ends, "sizes": self.sizes, "times": times}
        return {"ids": self.ids, "labels": self.labels, **spans, "shares": self.shares}

    def with_labels(self, labels: Mapping[int, str], current: tuple[int, ...]) -> "History":
        """Add a column for each new id, and keep only the most prominent of the retired ones."""
        named = dict(zip(self.ids, self.labels, strict=True))
        named |= {i: label or named.get(i, "") for i, label in labels.items()}
        ids = np.array(list(named), int)
        shares = np.pad(self.shares, ((0, 0), (0, len(ids) - len(self.ids))))
        prominence = np.where(np.isin(ids, current), np.inf, shares.sum(axis=0))
        kept = np.argsort(-prominence, kind="stable")[: len(current) + MAX_RETIRED_IDS]
        kept = kept[np.argsort(ids[kept])]
        kept_ids = tuple(ids[kept].tolist())
        names = tuple(named[i] for i in kept_ids)
        # In the layout that a reload gives, since the rounding of a product depends on it.
        shares = np.ascontiguousarray(shares[:, kept])
        return replace(self, ids=kept_ids, labels=names, shares=shares)

    def extend(
        self, ids: tuple[int, ...], mixtures: Mixtures, times: Floats, end: int
    ) -> "History":
        """Add a buffer with these times that ends at record `end`. The ids must have labels."""
        n = len(times)
        n_spans = max(1, n // max(MIN_SPAN_RECORDS, end // SPANS_PER_STREAM))
        cuts = np.arange(n_spans + 1) * n // n_spans
        starts = np.searchsorted(rows_to_measure(n), cuts[:-1])
        weights = mixtures.evidence + 1e-9
        evidence = np.add.reduceat(weights, starts)
        shares = np.zeros((n_spans, len(self.ids)), np.float32)
        sums = np.add.reduceat(mixtures.shares * weights[:, None], starts)
        shares[:, np.searchsorted(self.ids, ids)] = np.maximum(sums / evidence[:, None], 1e-6)
        middles = [statistics.median(part.tolist()) for part in np.split(times, cuts[1:-1])]
        new = shares, end - n + cuts[1:], np.diff(cuts), middles, evidence
        spans: list[Any] = [
            np.concatenate([getattr(self, name), more])
            for name, more in zip(_BY_SPAN, new, strict=True)
        ]
        while (first := _next_to_join(spans[2])) is not None:
            spans = _join_spans(first, *spans)
        return replace(self, **dict(zip(_BY_SPAN, spans, strict=True)))


_BY_SPAN = ("shares", "ends", "sizes", "middles", "evidence")


def _next_to_join(sizes: Integers) -> int | None:
    """Find a span that is too short, or else the neighbours that are shortest for their age."""
    if len(short := np.flatnonzero(sizes[:-1] < MIN_SPAN_RECORDS)):
        return int(short[0])
    if len(sizes) > MAX_SPANS:
        return int(np.argmin((sizes[:-1] + sizes[1:]) / (sizes.sum() - np.cumsum(sizes)[:-1])))
    return None


def _join_spans(
    i: int, shares: Floats, ends: Integers, sizes: Integers, times: Floats, evidence: Floats
) -> list[Any]:
    """Join span i with the next."""
    pair = slice(i, i + 2)
    parts = sizes[pair] / sizes[pair].sum()
    sums = sizes[pair].sum(), parts @ times[pair], evidence[pair].sum()
    # A matrix product would round by the memory layout, which saving and loading changes.
    joined = ((float32(parts)[:, None] * shares[pair]).sum(axis=0), ends[i + 1], *sums)
    return [
        np.concatenate([column[:i], [value], column[i + 2 :]])
        for column, value in zip((shares, ends, sizes, times, evidence), joined, strict=True)
    ]
