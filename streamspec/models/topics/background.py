"""Learn which words say nothing about a document's subject: function words and debris."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from streamspec.sketches.counts import row_sums, with_values
from streamspec.sketches.renumbering import Renumbering
from streamspec.storage.codec import stored
from streamspec.text.function_words import listed
from streamspec.text.shapes import is_debris
from streamspec.types import Floats, Mask, Sparse, Token

MIN_FUNCTION_WORDS, MIN_FUNCTION_SHARE = 2, 0.15
"""A document is in a language if it has this many of its function words, as this share."""
MIN_FUNCTION_USE = 0.15
"""A word is background if this share of its uses are in a language that lists it."""
MIN_PROSE_SHARE = 0.1
"""A stream is prose, and its numbers and codes are debris, if function words are this share."""


@stored("background")
@dataclass(frozen=True)
class Background:
    """Decided by use, not by list: "war" and "die" are subjects unless the text is German."""

    uses: Floats = field(default_factory=lambda: np.zeros(0))
    function_uses: Floats = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def of(cls, counts: Sparse, weights: Floats, words: Sequence[Token]) -> "Background":
        lists = listed(words)
        languages = np.asarray((counts @ lists).toarray())
        best = languages.argmax(axis=1)
        in_best = lists.toarray()[counts.indices, np.repeat(best, np.diff(counts.indptr))]
        recognised = (row_sums(counts, in_best) >= MIN_FUNCTION_WORDS) & (
            languages.max(axis=1) >= MIN_FUNCTION_SHARE * row_sums(counts)
        )
        function_counts = with_values(counts, counts.data * in_best)
        return cls(weights @ counts, (weights * recognised) @ function_counts)

    def decayed(self, factor: float) -> "Background":
        return Background(self.uses * factor, self.function_uses * factor)

    def renumbered(self, move: Renumbering) -> "Background":
        return Background(move.rows(self.uses), move.rows(self.function_uses))

    def merged(self, other: "Background") -> "Background":
        return Background(self.uses + other.uses, self.function_uses + other.function_uses)

    def mask(self, words: Sequence[Token]) -> Mask:
        function = self.function_uses > MIN_FUNCTION_USE * self.uses
        if self.uses[function].sum() <= MIN_PROSE_SHARE * self.uses.sum():
            return function
        return function | np.fromiter(map(is_debris, words), bool, len(words))
