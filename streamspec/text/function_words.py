"""Which languages use a token as a function word.

The lists are Stopwords ISO's, except the English one: theirs would hide subjects such as
"computer", "order", "research" and "state".
"""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import numpy as np
import stopwordsiso
from scipy.sparse import csr_array

from streamspec.types import Sparse, Token

LANGUAGES = sorted(stopwordsiso.langs())


def listed(tokens: Sequence[Token]) -> Sparse:
    """A tokens x languages matrix of ones. An n-gram counts if it starts or ends with one."""
    index = _index()

    def languages(token: Token) -> frozenset[int]:
        if isinstance(token, tuple) and token:
            return languages(token[0]) | languages(token[-1])
        return index.get(token.lower(), frozenset()) if isinstance(token, str) else frozenset()

    pairs = [(row, column) for row, token in enumerate(tokens) for column in languages(token)]
    rows, columns = np.array(pairs, np.int32).reshape(-1, 2).T
    ones = np.ones(len(rows), np.float32)
    return csr_array((ones, (rows, columns)), shape=(len(tokens), len(LANGUAGES)))


@cache
def _index() -> dict[str, frozenset[int]]:
    english = (files("streamspec.text") / "english.txt").read_text("utf-8").split()
    index = defaultdict(set)
    for column, language in enumerate(LANGUAGES):
        for word in english if language == "en" else stopwordsiso.stopwords(language):
            # Several lists hold digits and the whole alphabet, which are evidence of nothing.
            if not (word.isascii() and (len(word) == 1 or not word.isalpha())):
                for spelling in (word, _without_accents(word)):
                    index[spelling].add(column)
    return {word: frozenset(columns) for word, columns in index.items()}


def _without_accents(word: str) -> str:
    """As river's BagOfWords spells it by default."""
    return "".join(c for c in unicodedata.normalize("NFKD", word) if not unicodedata.combining(c))
