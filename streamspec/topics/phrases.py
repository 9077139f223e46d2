"""Find phrases such as "credit card", for the labels. They never enter the topics.

Adjacent words are counted in the openings of a thinning subsample of the texts. A pair is a phrase
if it accounts for much of the use of its rarer word, and the reverse order is uncommon.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from streamspec.core.tokens import Numbering
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.vocabulary import Vocabulary
from streamspec.storage.codec import ByFields, stored
from streamspec.text.tokenizer import BREAK, Tokenizer
from streamspec.topics.counting import count_tokens, rare_words, within_copy_limit
from streamspec.topics.labels import Phrase
from streamspec.topics.records import DocumentTable
from streamspec.types import Floats, Token

FULL_RATE_TEXTS, MIN_RATE = 1024, 1 / 64
"""Text n is sampled at the rate FULL_RATE_TEXTS / n, or at MIN_RATE if that is more."""
EXCERPT_CHARACTERS = 200
CAPACITY = 8192
"""The words and pairs that can be shown. The vocabulary also keeps candidates for their places."""
MIN_BATCH = 256
"""Fewer excerpts wait for more, or for a solve, since each count works on the whole vocabulary."""
LARGE_BATCH = 512
"""A pair that so many excerpts have only once is dropped, which saves most of the work."""
MIN_SHARE, MIN_ORDER_RATIO = 0.3, 4.0
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # whose multiples are spread evenly, over any periodic stream


def is_sampled(position: Any) -> Any:
    """Say whether to count the text at a position in the stream, or those at an array of them."""
    draw = position * _GOLDEN_RATIO % 1
    return (draw < MIN_RATE) | (draw * position < FULL_RATE_TEXTS)


def take_excerpt(text: str, tokenizer: Tokenizer) -> str:
    """Return the opening words of a text in order, with spaces between them."""
    words = tokenizer.split(text[:EXCERPT_CHARACTERS])
    return " ".join(words[:-1] if len(text) > EXCERPT_CHARACTERS else words)


def take_excerpts(texts: Sequence[str], first: int, tokenizer: Tokenizer) -> list[str]:
    """Do so for the sampled texts of a batch that starts at a position. The others get ""."""
    excerpts = [""] * len(texts)
    for row in np.flatnonzero(is_sampled(first + np.arange(len(texts)))).tolist():
        excerpts[row] = take_excerpt(texts[row], tokenizer)
    return excerpts


@stored("phrase_sketch")
@dataclass(frozen=True)
class PhraseSketch(ByFields):
    """The decayed numbers of excerpts that have each frequent word, and each pair of them."""

    counts: Vocabulary = field(default_factory=Vocabulary)  # a pair has a space in it
    backlog: tuple[str, ...] = ()  # excerpts that have yet to be counted
    weights: Floats = field(default_factory=lambda: np.zeros(0))  # theirs

    def update(self, excerpts: Sequence[tuple[int, str]], decay: float, weights: Floats) -> Self:
        """Decay the counts, and add the excerpts of some rows of a buffer to the backlog."""
        rows = [row for row, _ in excerpts]
        backlog = (*self.backlog, *(excerpt for _, excerpt in excerpts))
        weights = np.append(self.weights * decay, weights[rows])
        return type(self)(self.counts.decay(decay), backlog, weights)

    def count(self, background: Callable[[], list[Token]], min_batch: int = MIN_BATCH) -> Self:
        """Count the backlog if it is long enough, without the pairs that have a background word."""
        if len(self.backlog) < min_batch:
            return self
        table = _tabulate(self.backlog, set(background()))
        batch = count_tokens(table, self.weights * within_copy_limit(table.counts), 0)
        return type(self)(self.counts.merge(batch, CAPACITY).vocabulary)

    def merge(self, other: Self) -> Self:
        """Add another shard's counts."""
        counts = self.counts.merge(other.counts, CAPACITY).vocabulary
        weights = np.append(self.weights, other.weights)
        return replace(self, counts=counts, backlog=self.backlog + other.backlog, weights=weights)

    @cached_property
    def found(self) -> tuple[Phrase, ...]:
        """The phrases that are in five distinct documents, the commonest first."""
        counts: dict[Any, float] = dict(
            zip(self.counts.words, self.counts.frequency.tolist(), strict=False)
        )
        common = map(str, compress(self.counts.words, (~rare_words(self.counts)).tolist()))
        phrases = []
        for pair in sorted((token for token in common if " " in token), key=lambda p: -counts[p]):
            first, second = pair.split(" ")
            rarer = min(counts.get(first, 0), counts.get(second, 0))
            reverse = counts.get(f"{second} {first}", 0)
            if counts[pair] > max(MIN_SHARE * rarer, MIN_ORDER_RATIO * reverse):
                phrases.append((first, second))
        return tuple(phrases)


def _tabulate(excerpts: Sequence[str], background: set[Token]) -> DocumentTable:
    """Count each excerpt's words and pairs. All words count, so that they tell copies apart."""
    numbers, tokens = Numbering([BREAK]), f" {BREAK} ".join(excerpts).split(" ")
    columns = np.fromiter(map(numbers.__getitem__, tokens), np.int64, len(tokens))
    rows = np.repeat(np.arange(len(excerpts)), [each.count(" ") + 2 for each in excerpts])[:-1]
    words, n = numbers.names, len(numbers)
    is_content = ~np.fromiter(map((background | {BREAK}).__contains__, words), bool, n)[columns]
    is_pair = is_content[:-1] & is_content[1:] & (columns[:-1] != columns[1:])
    keys, pair_columns = np.unique((columns[:-1] * n + columns[1:])[is_pair], return_inverse=True)
    is_kept = np.bincount(pair_columns) > (len(excerpts) >= LARGE_BATCH)
    pairs = [f"{words[key // n]} {words[key % n]}" for key in keys[is_kept].tolist()]
    entries = np.hstack([[rows, columns], [rows[:-1][is_pair], pair_columns + n]]).astype(np.int32)
    shape = len(excerpts), n + len(keys)
    counts = csr_array((np.ones(entries.shape[1], np.float32), tuple(entries)), shape)
    kept = Reindexing.drop_and_compact(np.append(np.arange(n) > 0, is_kept))
    return DocumentTable([*words[1:], *pairs], kept.columns(counts))
