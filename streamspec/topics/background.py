"""Learn which words say nothing about a document's subject: function words and debris."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from streamspec.kernels.text import LONGEST_WORD
from streamspec.sketches.counts import column_sums, row_sums, with_values
from streamspec.sketches.reindexing import Reindexing
from streamspec.storage.codec import stored
from streamspec.text.function_words import listed
from streamspec.text.shapes import is_debris, is_term
from streamspec.types import Floats, Integers, Mask, Sparse, Token, float32

MIN_FUNCTION_WORDS, MIN_FUNCTION_SHARE = 2, 0.15
"""A document is in a language if it has this many of its function words, as this share."""
MIN_FUNCTION_USE = 0.15
"""A word is background if this share of its uses are in a language that lists it."""
MIN_SCRAPS, MIN_SCRAP_SHARE = 20, 0.5
"""A document is encoded data if this many of its words are like "g9v" or "ax", as this share."""
MIN_PROSE_SHARE = 0.1
"""Only if function words are this share of a stream is it prose, in which codes are debris."""

CHECKED, DEBRIS, SCRAP, LISTED = 1, 2, 4, 8
QUOTED = frozenset({"the", "of", "and", "to", "for", "with", "you"})
"""English words that reach prose in any language, in titles and names."""


@stored("background")
@dataclass(frozen=True)
class Background:
    """Decided by use, not by list: "war" and "die" are subjects unless the text is German."""

    uses: Floats = field(default_factory=lambda: np.zeros(0))
    as_function: Floats = field(default_factory=lambda: np.zeros(0))
    in_encoded: Floats = field(default_factory=lambda: np.zeros(0))
    spelling: Integers = field(default_factory=lambda: np.zeros(0, np.int8))  # looked up once

    @property
    def mask(self) -> Mask:
        total = float(self.uses.sum())
        luck = min(2, 1e-3 * total)  # a rare word may have met a list by chance
        function = self.as_function > MIN_FUNCTION_USE * self.uses + luck
        if self.uses[function].sum() <= MIN_PROSE_SHARE * total:
            return function
        return function | (self.spelling & DEBRIS > 0) | (self.in_encoded > self.uses / 2)

    def counted(self, counts: Sparse, weights: Floats) -> "Background":
        return replace(self, uses=self.uses + column_sums(weights, counts))

    def examined(self, counts: Sparse, weights: Floats, words: Sequence[Token]) -> "Background":
        """Find each document's language, and credit that language's function words."""
        spelling, new = self.spelling.copy(), np.flatnonzero(self.spelling == 0)
        spelling[new] = _spellings([words[row] for row in new.tolist()])
        rows = np.flatnonzero(spelling & LISTED)
        lists = listed([words[row] for row in rows.tolist()])
        suspects = Reindexing.selecting(spelling & LISTED > 0).columns(counts)
        by_language = suspects @ lists.astype(np.float32)
        language = np.repeat(by_language.argmax(axis=1), np.diff(suspects.indptr))
        in_language = lists[suspects.indices, language]
        recognised = (row_sums(suspects, in_language) >= MIN_FUNCTION_WORDS) & (
            by_language.max(axis=1) >= MIN_FUNCTION_SHARE * row_sums(counts)
        )
        as_function, function_words = self.as_function.copy(), suspects.data * in_language
        as_function[rows] *= lists.any(axis=1)  # a saved model may have had other lists
        as_function[rows] += (weights * recognised) @ with_values(suspects, function_words)

        scraps = row_sums(counts, float32(spelling & SCRAP > 0).take(counts.indices))
        encoded = scraps >= np.maximum(MIN_SCRAPS, MIN_SCRAP_SHARE * np.diff(counts.indptr))
        in_encoded = self.in_encoded + weights[encoded] @ counts[encoded]
        return Background(self.uses, as_function, in_encoded, spelling)

    def decay(self, factor: float) -> "Background":
        faded = (self.uses * factor, self.as_function * factor, self.in_encoded * factor)
        return Background(*faded, self.spelling)

    def reindex(self, move: Reindexing) -> "Background":
        return Background(*map(move.rows, vars(self).values()))

    def merge(self, other: "Background") -> "Background":
        return Background(
            self.uses + other.uses,
            self.as_function + other.as_function,
            self.in_encoded + other.in_encoded,
            self.spelling | other.spelling,
        )


def _spellings(words: Sequence[Token]) -> Integers:
    flags: Integers = np.fromiter(map(_shape, words), np.int8, len(words))
    return flags + LISTED * listed(words).any(axis=1)


def _shape(word: Token) -> int:
    if type(word) is str and word.isascii() and word.isalpha() and len(word) <= LONGEST_WORD:
        return CHECKED | SCRAP * (len(word) < 3) | DEBRIS * (len(word) < 2 or word in QUOTED)
    if is_debris(word):
        return CHECKED | DEBRIS | (SCRAP if any(map(str.isalpha, str(word))) else 0)
    return CHECKED | SCRAP * (isinstance(word, str) and len(word) < 4 and is_term(word))
