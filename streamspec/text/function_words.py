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

from streamspec.types import Mask, Token

LANGUAGES = sorted(stopwordsiso.langs())
ENGLISH = LANGUAGES.index("en")


def listed(tokens: Sequence[Token]) -> Mask:
    """(tokens, languages). An n-gram is listed if its first or last word is."""
    index, marks = _index(), np.zeros((len(tokens), len(LANGUAGES)), bool)
    for row, token in enumerate(tokens):
        for part in token[:1] + token[-1:] if isinstance(token, tuple) else (token,):
            if part in index:
                marks[row, index[part]] = True
    return marks


@cache
def _index() -> dict[Token, tuple[int, ...]]:
    english = (files("streamspec.text") / "english.txt").read_text("utf-8").split()
    index = defaultdict(set)
    for column, language in enumerate(LANGUAGES):
        for word in english if language == "en" else stopwordsiso.stopwords(language):
            # Several lists hold digits and the whole alphabet, which are evidence of nothing.
            if not (word.isascii() and (len(word) == 1 or not word.isalpha())):
                for spelling in (word, _without_accents(word)):
                    index[spelling].add(column)
                    index[spelling.capitalize()].add(column)
    return {word: tuple(sorted(columns)) for word, columns in index.items()}


def _without_accents(word: str) -> str:
    """As river's BagOfWords spells it by default."""
    return "".join(c for c in unicodedata.normalize("NFKD", word) if not unicodedata.combining(c))
