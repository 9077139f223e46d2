"""Which languages use a token as a function word.

The lists are Stopwords ISO's, except the English one: theirs would hide subjects such as
"computer", "order", "research" and "state".
"""

import unicodedata
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from itertools import repeat

import numpy as np
import stopwordsiso

from streamspec.types import Mask, Token

LANGUAGES = sorted(stopwordsiso.langs())


def listed(tokens: Sequence[Token]) -> Mask:
    """(tokens, languages). An n-gram is listed if its first or last word is."""
    rows, table = _lists()
    marks = table[np.fromiter(map(rows.get, tokens, repeat(0)), np.intp, len(tokens))]
    for i, token in enumerate(tokens):
        if type(token) is tuple and token:
            marks[i] = table[rows.get(token[0], 0)] | table[rows.get(token[-1], 0)]
    return marks


@cache
def _lists() -> tuple[dict[Token, int], Mask]:
    """Each spelling's row in a table of languages, whose row 0 is empty."""
    english = (files("streamspec.text") / "english.txt").read_text("utf-8").split()
    rows: dict[Token, int] = {}
    marks = []
    for column, language in enumerate(LANGUAGES):
        for word in english if language == "en" else stopwordsiso.stopwords(language):
            # Several lists hold digits and the whole alphabet, which are evidence of nothing.
            if not (word.isascii() and (len(word) == 1 or not word.isalpha())):
                for spelling in {word, _without_accents(word), word.capitalize()}:
                    marks.append((rows.setdefault(spelling, len(rows) + 1), column))
    table = np.zeros((len(rows) + 1, len(LANGUAGES)), bool)
    table[tuple(np.transpose(marks))] = True
    return rows, table


def _without_accents(word: str) -> str:
    """As river's BagOfWords spells it by default."""
    return "".join(c for c in unicodedata.normalize("NFKD", word) if not unicodedata.combining(c))
