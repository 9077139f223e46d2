"""Learn which words say nothing about a document's subject: function words and junk tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streamspec.kernels.text import LONGEST_WORD
from streamspec.sketches.counts import column_sums, row_sums, with_values
from streamspec.sketches.reindexing import Reindexing
from streamspec.storage.codec import stored
from streamspec.text.function_words import listed
from streamspec.text.shapes import is_junk, is_term
from streamspec.types import Floats, Integers, Mask, Sparse, Token, float32

MIN_FUNCTION_WORDS, MIN_FUNCTION_SHARE = 2, 0.15
"""A document is in a language if it has this many of its function words, as this share."""
MIN_FUNCTION_USE = 0.15
"""A word is background if this share of its uses are in a language that lists it."""
MIN_FRAGMENTS, MIN_FRAGMENT_SHARE = 20, 0.5
"""A document is encoded data if this many of its words are like "g9v" or "ax", as this share."""
MIN_PROSE_SHARE = 0.1
"""Only if function words are this share of a stream is it prose, in which codes are junk."""

CHECKED, JUNK, FRAGMENT, LISTED = 1, 2, 4, 8
"""The bits that describe a word's spelling. LISTED means a function word of some language."""
QUOTED_ENGLISH = frozenset({"the", "of", "and", "to", "for", "with", "you"})
"""English words that reach prose in any language, in titles and names."""


@stored("background", function_uses="as_function", encoded_uses="in_encoded", flags="spelling")
@dataclass(frozen=True)
class BackgroundWords:
    """Counts that decide, by how each word is used, whether topics should ignore it.

    A list alone would not do: "war" and "die" are subjects unless the text is German.
    """

    uses: Floats = field(default_factory=lambda: np.zeros(0))  # (V,): each word's count
    function_uses: Floats = field(default_factory=lambda: np.zeros(0))  # in a language listing it
    encoded_uses: Floats = field(default_factory=lambda: np.zeros(0))  # in encoded data
    flags: Integers = field(default_factory=lambda: np.zeros(0, np.int8))  # 0 until looked up

    @property
    def mask(self) -> Mask:
        """Whether each word is background."""
        total = float(self.uses.sum())
        by_chance = min(2, 1e-3 * total)  # a rare word may have met a list by chance
        is_function = self.function_uses > MIN_FUNCTION_USE * self.uses + by_chance
        if self.uses[is_function].sum() <= MIN_PROSE_SHARE * total:
            return is_function
        return is_function | (self.flags & JUNK > 0) | (self.encoded_uses > self.uses / 2)

    def count(self, counts: Sparse, weights: Floats) -> Self:
        """Add a batch to the words' uses."""
        return replace(self, uses=self.uses + column_sums(weights, counts))

    def classify(self, counts: Sparse, weights: Floats, words: Sequence[Token]) -> Self:
        """Add a batch to the uses as function words, and to those in encoded data."""
        flags, new = self.flags.copy(), np.flatnonzero(self.flags == 0)
        flags[new] = _spelling_flags([words[row] for row in new.tolist()])

        rows = np.flatnonzero(flags & LISTED)
        lists = listed([words[row] for row in rows.tolist()])  # (listed words, languages)
        listed_counts = Reindexing.drop_and_compact(flags & LISTED > 0).columns(counts)
        by_language = listed_counts @ lists.astype(np.float32)
        language = np.repeat(by_language.argmax(axis=1), np.diff(listed_counts.indptr))
        in_language = lists[listed_counts.indices, language]
        is_recognised = row_sums(listed_counts, in_language) >= MIN_FUNCTION_WORDS
        is_recognised &= by_language.max(axis=1) >= MIN_FUNCTION_SHARE * row_sums(counts)
        function_counts = with_values(listed_counts, listed_counts.data * in_language)
        function_uses = self.function_uses.copy()
        function_uses[rows] *= lists.any(axis=1)  # a saved model may have had other lists
        function_uses[rows] += (weights * is_recognised) @ function_counts

        n_fragments = row_sums(counts, float32(flags & FRAGMENT > 0).take(counts.indices))
        needed = np.maximum(MIN_FRAGMENTS, MIN_FRAGMENT_SHARE * np.diff(counts.indptr))
        is_encoded = n_fragments >= needed
        encoded_uses = self.encoded_uses + weights[is_encoded] @ counts[is_encoded]
        return replace(self, function_uses=function_uses, encoded_uses=encoded_uses, flags=flags)

    def decay(self, factor: float | Floats) -> "BackgroundWords":
        """Multiply every count by a factor, or each word's by its own."""
        counts = (self.uses * factor, self.function_uses * factor, self.encoded_uses * factor)
        return BackgroundWords(*counts, self.flags)

    def reindex(self, reindexing: Reindexing) -> "BackgroundWords":
        """Follow a change in the vocabulary."""
        return BackgroundWords(*map(reindexing.rows, vars(self).values()))

    def merge(self, other: "BackgroundWords") -> "BackgroundWords":
        """Add counts over the same words."""
        return BackgroundWords(
            self.uses + other.uses,
            self.function_uses + other.function_uses,
            self.encoded_uses + other.encoded_uses,
            self.flags | other.flags,
        )


def _spelling_flags(words: Sequence[Token]) -> Integers:
    flags: Integers = np.fromiter(map(_shape_flags, words), np.int8, len(words))
    return flags + LISTED * listed(words).any(axis=1)


def _shape_flags(word: Token) -> int:
    if type(word) is str and word.isascii() and word.isalpha() and len(word) <= LONGEST_WORD:
        junk, fragment = len(word) < 2 or word in QUOTED_ENGLISH, len(word) < 3
    elif is_junk(word):
        junk, fragment = True, any(map(str.isalpha, str(word)))
    else:
        junk, fragment = False, isinstance(word, str) and len(word) < 4 and is_term(word)
    return CHECKED | (JUNK if junk else 0) | (FRAGMENT if fragment else 0)
