"""A bounded vocabulary that lets a word in whenever it becomes frequent."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import NamedTuple, TypeAlias

import numpy as np

from streamspec.sketches.fingerprints import merge_into
from streamspec.sketches.reindexing import Reindexing
from streamspec.storage.codec import stored
from streamspec.types import Array, Floats, Integers, Token

MIN_CANDIDATES = 10_000
SURGE_DOCUMENTS = 20
"""Documents in one buffer that make a token frequent beyond doubt."""
EVICTION_MARGIN = 1.25
"""A candidate must be this much more frequent than the word it evicts, which loses its history."""

Pinned: TypeAlias = Callable[[], Integers]
"""Gives the rows of words that must stay. It is asked only if some word has to go."""


class MergedVocabulary(NamedTuple):
    """Two vocabularies as one, and where the words of each have gone."""

    vocabulary: "Vocabulary"
    mine: Reindexing
    theirs: Reindexing


@stored("vocabulary")
@dataclass(frozen=True)
class Vocabulary:
    """The tokens that are counted. The first `size` are words, with a row in every sketch.

    The others are candidates. They form a Misra-Gries summary, so rare ones make way for new ones.
    """

    tokens: tuple[Token, ...] = ()
    frequency: Floats = field(default_factory=lambda: np.zeros(0))  # in documents, decayed
    support: Floats = field(default_factory=lambda: np.zeros(0))  # the same, never decayed
    size: int = 0
    fingerprints: Array | None = None  # (tokens, limit): of distinct documents, if they are kept

    @property
    def words(self) -> tuple[Token, ...]:
        """The tokens that have a row, in the order of the rows."""
        return self.tokens[: self.size]

    @property
    def evidence(self) -> Floats:
        """How many documents each word's row rests on."""
        return np.minimum(self.frequency, self.support)[: self.size]

    def share_beyond(self, n: int) -> float:
        """Return the share of uses outside the n commonest tokens, ignoring those seen once."""
        if len(self.tokens) <= n:
            return 0.0
        ranked = np.sort(self.frequency[self.support > 1])[::-1]
        return float(ranked[n:].sum() / (ranked.sum() + 1e-300))

    def decay(self, factor: float) -> "Vocabulary":
        """Multiply the frequencies by a factor."""
        return replace(self, frequency=self.frequency * factor)

    def merge(
        self, other: "Vocabulary", capacity: int, pinned: Pinned | None = None, history: float = 0
    ) -> MergedVocabulary:
        """Add the counts of a buffer or a shard. Words that are `pinned` are not evicted.

        `history` is how many times longer than the buffer the stream has been. A candidate that
        is frequent in the buffer counts as if it had been so for half that time; otherwise the
        older the stream, the longer every new word would have to wait.
        """
        index = dict(zip(self.tokens, range(len(self.tokens)), strict=True))
        # Until the end, a token's slot is its place here, and new tokens have the slots after.
        slots = np.fromiter(map(index.get, other.tokens, repeat(-1)), np.intp, len(other.tokens))
        new = np.flatnonzero(slots < 0)
        slots[new] = len(self.tokens) + np.arange(len(new))
        frequency, support = (np.pad(a, (0, len(new))) for a in (self.frequency, self.support))
        frequency[slots] += other.frequency
        support[slots] += other.support
        is_surging = (slots >= self.size) & (other.support >= SURGE_DOCUMENTS)
        is_surging &= len(frequency) > capacity
        backdated = other.frequency[is_surging] * history / 2
        frequency[slots[is_surging]] = np.maximum(frequency[slots[is_surging]], backdated)

        priority = frequency.copy()
        priority[: self.size] = EVICTION_MARGIN * priority[: self.size] + 1
        if pinned is not None and len(priority) > capacity:
            priority[pinned()] = np.inf
        min_priority, decrement = _cutoffs(priority, frequency, capacity)
        # The new tokens that may stay are sorted, so no tie depends on a record's order of keys.
        new = new[(priority[slots[new]] >= min_priority) | (frequency[slots[new]] > decrement)]
        spellings = list(map(repr, _pick(other.tokens, new)))
        new = new[sorted(range(len(new)), key=spellings.__getitem__)]
        tokens = self.tokens + _pick(other.tokens, new)
        slot_of = np.concatenate([np.arange(len(self.tokens)), slots[new]])

        ranking = np.argsort(-priority[slot_of], kind="stable")
        words, candidates = np.sort(ranking[:capacity]), ranking[capacity:]
        frequency[slot_of[candidates]] -= max(decrement, 0)
        survives = frequency[slot_of[candidates]] > min(decrement, 0)
        kept = np.concatenate([words, candidates[survives]])
        if len(candidates):
            tokens = _pick(tokens, kept)
        rows = np.full(len(priority), -1)
        rows[slot_of[words]] = np.arange(len(words))
        kept_slots = slot_of[kept]
        fingerprints = self._merge_fingerprints(other, slots, len(priority))
        if fingerprints is not None:
            fingerprints = fingerprints.take(kept_slots, axis=0)
        return MergedVocabulary(
            Vocabulary(
                tokens, frequency[kept_slots], support[kept_slots], len(words), fingerprints
            ),
            Reindexing(rows[: self.size], len(words)),
            Reindexing(rows[slots[: other.size]], len(words)),
        )

    def _merge_fingerprints(
        self, other: "Vocabulary", slots: Integers, n_slots: int
    ) -> Array | None:
        if other.fingerprints is None:  # none are kept, or the other has learnt nothing
            return self.fingerprints
        fingerprints = np.zeros((n_slots, other.fingerprints.shape[1]), np.uint64)
        if self.fingerprints is not None:
            fingerprints[: len(self.tokens)] = self.fingerprints
        merge_into(fingerprints, slots, other.fingerprints)
        return fingerprints


def _cutoffs(priority: Floats, frequency: Floats, capacity: int) -> tuple[float, float]:
    """Return the least priority of a word, and the Misra-Gries decrement for the candidates.

    The decrement is minus infinity if all candidates fit.
    """
    ranking = np.argsort(-priority, kind="stable")
    min_priority = priority[ranking[:capacity]].min(initial=np.inf)
    candidates, max_candidates = ranking[capacity:], max(capacity, MIN_CANDIDATES)
    if len(candidates) <= max_candidates:
        return min_priority, -np.inf
    place = -max_candidates - 1
    return min_priority, np.partition(frequency[candidates], place)[place]


def _pick(tokens: tuple[Token, ...], places: Integers) -> tuple[Token, ...]:
    return tuple(map(tokens.__getitem__, places.tolist()))
