"""Which languages use a token as a function word.

The lists are Stopwords ISO's, less the content words that would hide a subject, such as the
Russian for "book" and "war". Their English and Malay lists have too many, and are replaced.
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
OWN_LISTS = {"en": "english.txt", "ms": "malay.txt"}


def listed(tokens: Sequence[Token]) -> Mask:
    """Mark the lists that each token is on, as a (tokens, languages) mask.

    An n-gram is on a list if its first or last word is.
    """
    rows, table = _lists()
    marks = table[np.fromiter(map(rows.get, tokens, repeat(0)), np.intp, len(tokens))]
    for i, token in enumerate(tokens):
        if type(token) is tuple and token:
            marks[i] = table[rows.get(token[0], 0)] | table[rows.get(token[-1], 0)]
    return marks


@cache
def _lists() -> tuple[dict[Token, int], Mask]:
    """Return each spelling's row in a table of languages, whose row 0 is empty."""
    lines = map(str.split, _read("content_words.txt").splitlines())
    content = {(language, word) for language, *words in lines for word in words}
    rows: dict[Token, int] = {}
    marks = []
    for column, language in enumerate(LANGUAGES):
        own = OWN_LISTS.get(language)
        for word in _read(own).split() if own else stopwordsiso.stopwords(language):
            # Several lists hold digits and the whole alphabet, which are evidence of nothing.
            is_symbol = word.isascii() and (len(word) == 1 or not word.isalpha())
            if not is_symbol and (language, word) not in content:
                for spelling in {word, _without_accents(word), word.capitalize()}:
                    marks.append((rows.setdefault(spelling, len(rows) + 1), column))
    table = np.zeros((len(rows) + 1, len(LANGUAGES)), bool)
    table[tuple(np.transpose(marks))] = True
    return rows, table


def _read(name: str) -> str:
    return (files("streamspec.text") / name).read_text("utf-8")


def _without_accents(word: str) -> str:
    """Spell a word as river's BagOfWords does by default."""
    return "".join(c for c in unicodedata.normalize("NFKD", word) if not unicodedata.combining(c))
