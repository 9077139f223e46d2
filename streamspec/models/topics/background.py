"""Learn which words say nothing about a document's subject: function words and debris."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from streamspec.sketches.counts import row_sums, with_values
from streamspec.sketches.renumbering import Renumbering
from streamspec.storage.codec import stored
from streamspec.text.function_words import ENGLISH, listed
from streamspec.text.shapes import is_debris
from streamspec.types import Floats, Integers, Mask, Sparse, Token

MIN_FUNCTION_WORDS, MIN_FUNCTION_SHARE = 2, 0.15
"""A document is in a language if it has this many of its function words, as this share."""
MIN_FUNCTION_USE = 0.15
"""A word is background if this share of its uses are in a language that lists it."""
MIN_PROSE_SHARE = 0.1
"""A stream is prose, and its numbers and codes are debris, if function words are this share."""

UNCHECKED, ORDINARY, DEBRIS, LISTED, LISTED_IN_ENGLISH = range(5)


@stored("background")
@dataclass(frozen=True)
class Background:
    """Decided by use, not by list: "war" and "die" are subjects unless the text is German."""

    uses: Floats = field(default_factory=lambda: np.zeros(0))
    function_uses: Floats = field(default_factory=lambda: np.zeros(0))
    spelling: Integers = field(default_factory=lambda: np.zeros(0, np.int8))  # looked up once

    def counted(self, counts: Sparse, weights: Floats) -> "Background":
        return replace(self, uses=self.uses + weights @ counts)

    def examined(self, counts: Sparse, weights: Floats, words: Sequence[Token]) -> "Background":
        """Find each document's language, and credit that language's function words."""
        spelling, new = self.spelling.copy(), np.flatnonzero(self.spelling == UNCHECKED)
        newcomers = [words[row] for row in new.tolist()]
        spelling[new] = np.where([is_debris(word) for word in newcomers], DEBRIS, ORDINARY)
        marks = listed(newcomers)
        spelling[new[marks.any(axis=1)]] = LISTED
        spelling[new[marks[:, ENGLISH]]] = LISTED_IN_ENGLISH
        rows = np.flatnonzero(spelling >= LISTED)
        lists, suspects = listed([words[row] for row in rows.tolist()]), counts[:, rows]
        by_language = suspects @ lists.astype(np.float32)
        language = np.repeat(by_language.argmax(axis=1), np.diff(suspects.indptr))
        in_language = lists[suspects.indices, language]
        recognised = (row_sums(suspects, in_language) >= MIN_FUNCTION_WORDS) & (
            by_language.max(axis=1) >= MIN_FUNCTION_SHARE * row_sums(counts)
        )
        function_uses = self.function_uses.copy()
        function_uses[rows] += weights * recognised @ with_values(suspects, suspects.data * in_language)
        return Background(self.uses, function_uses, spelling)

    def decayed(self, factor: float) -> "Background":
        return Background(self.uses * factor, self.function_uses * factor, self.spelling)

    def renumbered(self, move: Renumbering) -> "Background":
        return Background(*map(move.rows, (self.uses, self.function_uses, self.spelling)))

    def merged(self, other: "Background") -> "Background":
        sums = self.uses + other.uses, self.function_uses + other.function_uses
        return Background(*sums, np.maximum(self.spelling, other.spelling))

    @property
    def mask(self) -> Mask:
        total = self.uses.sum()
        luck = min(2, 1e-3 * total)  # a rare word may have met a list by chance
        function = self.function_uses > MIN_FUNCTION_USE * self.uses + luck
        prose = self.uses[function].sum() > MIN_PROSE_SHARE * total
        # Prose in any language quotes English titles.
        return function | (prose & np.isin(self.spelling, (DEBRIS, LISTED_IN_ENGLISH)))
