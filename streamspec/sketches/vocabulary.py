"""A bounded vocabulary that lets a word in whenever it becomes frequent."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import NamedTuple, TypeAlias

import numpy as np

from streamspec.sketches.fingerprints import unite
from streamspec.sketches.reindexing import Reindexing
from streamspec.storage.codec import stored
from streamspec.types import Array, Floats, Integers, Token

MIN_WAITING_ROOM = 10_000
SURGE = 20
"""Documents in one block that make a token frequent beyond doubt."""
TENURE = 1.25
"""A newcomer must be this much more frequent than the word it evicts, which loses its history."""

Pinned: TypeAlias = Callable[[], Integers]
"""Gives the rows of words that must stay. It is asked only if some word has to go."""


class Union(NamedTuple):
    vocabulary: "Vocabulary"
    mine: Reindexing
    theirs: Reindexing


@stored("vocabulary")
@dataclass(frozen=True)
class Vocabulary:
    """The first `size` tokens are words, with a row in every sketch. The others are waiting.

    The waiting room is a Misra-Gries summary, so it never fills with tokens that stay for good.
    """

    tokens: tuple[Token, ...] = ()
    frequency: Floats = field(default_factory=lambda: np.zeros(0))  # in documents, decayed
    support: Floats = field(default_factory=lambda: np.zeros(0))  # the same, never decayed
    size: int = 0
    fingerprints: Array | None = None  # (tokens, limit): of distinct documents, if they are kept

    @property
    def words(self) -> tuple[Token, ...]:
        return self.tokens[: self.size]

    @property
    def evidence(self) -> Floats:
        """How many documents each word's row rests on."""
        return np.minimum(self.frequency, self.support)[: self.size]

    def share_beyond(self, n: int) -> float:
        """Of all uses of tokens that have come more than once, those not of the n commonest."""
        if len(self.tokens) <= n:
            return 0.0
        ranked = np.sort(self.frequency[self.support > 1])[::-1]
        return float(ranked[n:].sum() / (ranked.sum() + 1e-300))

    def decay(self, factor: float) -> "Vocabulary":
        return replace(self, frequency=self.frequency * factor)

    def merge(
        self, other: "Vocabulary", capacity: int, pinned: Pinned | None = None, history: float = 0
    ) -> Union:
        """Add the counts of a block or another shard. The words that are `pinned` are not evicted.

        `history` is how many times longer than the block the stream has been. An outsider that
        is frequent in the block counts as if it had been so for half that time; otherwise the
        older the stream, the longer every new word would have to wait.
        """
        index = dict(zip(self.tokens, range(len(self.tokens)), strict=True))
        places = np.fromiter(map(index.get, other.tokens, repeat(-1)), np.intp, len(other.tokens))
        new = np.flatnonzero(places < 0)
        places[new] = len(self.tokens) + np.arange(len(new))
        frequency, support = (np.pad(a, (0, len(new))) for a in (self.frequency, self.support))
        frequency[places] += other.frequency
        support[places] += other.support
        surging = (places >= self.size) & (other.support >= SURGE) & (len(frequency) > capacity)
        backdated = other.frequency[surging] * history / 2
        frequency[places[surging]] = np.maximum(frequency[places[surging]], backdated)

        claim, room = frequency.copy(), max(capacity, MIN_WAITING_ROOM)
        claim[: self.size] = TENURE * claim[: self.size] + 1
        if pinned is not None and len(claim) > capacity:
            claim[pinned()] = np.inf
        ranking = np.argsort(-claim, kind="stable")
        toll, least = -np.inf, claim[ranking[:capacity]].min(initial=np.inf)
        if len(outside := ranking[capacity:]) > room:
            toll = np.partition(frequency[outside], -room - 1)[-room - 1]
        # Newcomers that may stay are sorted, so that no tie depends on a record's order of keys.
        new = new[(claim[places[new]] >= least) | (frequency[places[new]] > toll)]
        spellings = list(map(repr, _picked(other.tokens, new)))
        new = new[sorted(range(len(new)), key=spellings.__getitem__)]
        tokens = self.tokens + _picked(other.tokens, new)
        at = np.concatenate([np.arange(len(self.tokens)), places[new]])

        ranking = np.argsort(-claim[at], kind="stable")
        words, outside = np.sort(ranking[:capacity]), ranking[capacity:]
        frequency[at[outside]] -= max(toll, 0)
        kept = np.concatenate([words, outside[frequency[at[outside]] > min(toll, 0)]])
        rows = np.full(len(claim), -1)
        rows[at[words]] = np.arange(len(words))
        if len(outside):
            tokens = _picked(tokens, kept)
        fingerprints = None
        if other.fingerprints is not None:
            fingerprints = np.zeros((len(claim), other.fingerprints.shape[1]), np.uint64)
            if self.fingerprints is not None:
                fingerprints[: len(self.tokens)] = self.fingerprints
            unite(fingerprints, places, other.fingerprints)
            fingerprints = fingerprints.take(at[kept], axis=0)
        elif self.fingerprints is not None:  # the other is a shard that has learnt nothing
            fingerprints = self.fingerprints.take(at[kept], axis=0)
        return Union(
            Vocabulary(tokens, frequency[at[kept]], support[at[kept]], len(words), fingerprints),
            Reindexing(rows[: self.size], len(words)),
            Reindexing(rows[places[: other.size]], len(words)),
        )


def _picked(tokens: tuple[Token, ...], places: Integers) -> tuple[Token, ...]:
    return tuple(map(tokens.__getitem__, places.tolist()))
