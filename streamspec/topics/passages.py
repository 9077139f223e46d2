"""Repeated passages, such as footers and signatures, and their removal from documents."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, repeat
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from streamspec.core.tokens import Numbering
from streamspec.kernels.passages import PassageIndex, subtract_passages
from streamspec.sketches.counts import column_sums, csr_arrays
from streamspec.sketches.reservoir import Reservoir
from streamspec.storage.codec import stored
from streamspec.topics.records import DocumentTable
from streamspec.types import Floats, Integers, Sparse, Token

WORDS_PER_OMISSION = 4
"""A document may lack one of a passage's words for so many of its content words."""
MAX_RECORDED_PASSAGES = 8
"""Of one document. Any further ones are subtracted, but not counted."""


@stored("passage")
@dataclass(frozen=True)
class Passage:
    """A text that documents on all sorts of subjects repeat, such as a footer or a signature.

    Attributes
    ----------
    words : tuple
        Its distinct words, in alphabetical order.
    counts : tuple of int
        How often it has each.
    min_words : int
        A document contains the passage if it has this many of the words.
    documents : float
        The decayed number of documents in which it has been found.
    is_public : bool
        Whether all its words are safe to share. They are not if the passage is so long that its
        documents count as near copies of one another.

    Examples
    --------
    >>> import random, streamspec
    >>> words = "card fee loan rate cash cheque branch limit refund salary bill coin".split()
    >>> texts = [" ".join(random.Random(i).sample(words, 5)) for i in range(200)]
    >>> model = streamspec.AnchorTopics(2, tokenizer=streamspec.Tokenizer(), seed=0)
    >>> texts[::2] = [text + " Sent from my new phone" for text in texts[::2]]
    >>> model.learn_many(texts)
    >>> [passage.words for passage in model.snapshot().passages]
    [('from', 'my', 'new', 'phone', 'sent')]
    """

    words: tuple[Token, ...]
    counts: tuple[int, ...]
    min_words: int
    documents: float = 0.0
    is_public: bool = False

    def restrict(self, kept: Collection[Token]) -> Self:
        """Return the passage as it appears in documents that have lost all other words."""
        is_kept = [word in kept for word in self.words]
        words, counts = tuple(compress(self.words, is_kept)), tuple(compress(self.counts, is_kept))
        n_optional = min(len(self.words) - self.min_words, len(words) // WORDS_PER_OMISSION)
        return replace(self, words=words, counts=counts, min_words=max(len(words) - n_optional, 2))


class PassageFilter:
    """Subtracts passages, one after another, from just the documents that contain them."""

    def __init__(self, passages: Iterable[Passage]) -> None:
        self.passages = tuple(passages)
        self._columns = Numbering(dict.fromkeys(w for each in self.passages for w in each.words))

    def strip_one(
        self, tokens: Collection[Token], counts: Floats
    ) -> tuple[Collection[Token], Floats]:
        """Return a document's tokens and float32 counts without its passages."""
        if not self.passages:
            return tokens, counts
        n, counts = len(counts), counts.copy()
        document = (np.array([0, n], np.int32), np.arange(n, dtype=np.int32), counts)
        subtract_passages(document, self._targets(tokens), self._index, np.empty((1, 0), np.int32))
        is_left = counts > 0
        return list(compress(tokens, is_left.tolist())), counts[is_left]

    def strip(self, table: DocumentTable) -> DocumentTable:
        """Return a batch without its passages."""
        return table._replace(counts=self.find(table)[0]) if self.passages else table

    def find(self, table: DocumentTable) -> tuple[Sparse, Integers]:
        """Return the counts less the passages, and each row's passages, padded with -1."""
        starts, columns, values = (part.copy() for part in csr_arrays(table.counts))
        found = np.full((len(starts) - 1, MAX_RECORDED_PASSAGES), -1, np.int32)
        targets = self._targets(table.tokens)
        subtract_passages((starts, columns, values), targets, self._index, found)
        rests = csr_array((values, columns, starts), table.counts.shape)
        rests.eliminate_zeros()
        return rests, found

    def _targets(self, tokens: Iterable[Token]) -> Integers:
        return np.fromiter(map(self._columns.get, tokens, repeat(-1)), np.int32)

    @cached_property
    def _index(self) -> PassageIndex:
        columns = [self._columns[word] for each in self.passages for word in each.words]
        counts = np.array([n for each in self.passages for n in each.counts], np.float32)
        starts = np.cumsum([0, *(len(each.words) for each in self.passages)])
        matrix = csr_array((counts, columns, starts), (len(self.passages), len(self._columns)))
        min_words = np.array([each.min_words for each in self.passages], np.int32)
        return csr_arrays(matrix), csr_arrays(matrix.T.tocsr()), min_words


def strip_samples(
    passages: Iterable[Passage], words: Sequence[Token], samples: Sequence[Reservoir]
) -> tuple[list[Reservoir], Floats]:
    """Strip samples that have no function words. Also return the share of each word that stays."""

    def count_uses(parts: Iterable[Reservoir]) -> Floats:
        uses: Floats = np.sum([column_sums(p.unbiased_weights, p.rows) for p in parts], axis=0)
        return uses

    before = count_uses(samples)
    sampled = set(compress(words, before > 0))
    strip = PassageFilter(each.restrict(sampled) for each in passages).strip
    stripped = [replace(s, rows=strip(DocumentTable(list(words), s.rows)).counts) for s in samples]
    return stripped, np.divide(
        count_uses(stripped), before, out=np.ones(len(words)), where=before > 0
    )
