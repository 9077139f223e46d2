"""Which of a table's tokens are features. That of a number is (name,), and that of a category
is (name, value)."""

import re
from collections import Counter
from typing import Any

import numpy as np

from streamspec.sketches.vocabulary import Vocabulary
from streamspec.types import Floats, Token

FEW_CATEGORIES, REPEATED, COMMON = 12, 5, 0.003
"""A column with more values than this may hold ids. Then a value is a feature only once it has
been in so many rows, and in such a share of them."""


def admitted(vocabulary: Vocabulary, before: tuple[Token, ...], most: int) -> tuple[Token, ...]:
    tokens: Any = vocabulary.tokens
    rivals, known = Counter(token[:-1] for token in tokens), set(before)
    totals = dict.fromkeys(rivals, 0.0)
    for token, frequency in zip(tokens, vocabulary.frequency.tolist(), strict=True):
        totals[token[:-1]] += frequency

    def is_admitted(token: Any, support: float, frequency: float) -> bool:
        if not (column := token[:-1]):
            return support >= REPEATED or rivals[column] <= most
        is_common = frequency >= COMMON * totals[column] / (1 + (token in known))
        return rivals[column] <= FEW_CATEGORIES or (support >= REPEATED and is_common)

    rows = zip(vocabulary.words, vocabulary.support, vocabulary.frequency, strict=False)
    found = {row[0] for row in rows if is_admitted(*row)}
    return before if found == known else tuple(sorted(found, key=_natural_order))


def support_of(vocabulary: Vocabulary, features: tuple[Token, ...]) -> Floats:
    """How many rows each has been in."""
    support = dict(zip(vocabulary.words, vocabulary.support.tolist(), strict=False))
    return np.array([support[feature] for feature in features])


def left_out(vocabulary: Vocabulary, features: Any) -> list[Token]:
    """The columns that are in enough rows to matter, and yet have no feature."""
    tokens: Any = vocabulary.tokens
    rows, used = Counter[Token](), {feature[0] for feature in features}
    for token, support in zip(tokens, vocabulary.support.tolist(), strict=True):
        rows[token[0]] += support
    return [name for name, count in rows.items() if count >= REPEATED and name not in used]


def _natural_order(token: Any) -> tuple[list[str], str]:
    """x9 comes before x10, in any letter case."""
    parts = (str(part).casefold() for part in token)
    return [re.sub(r"\d+", lambda run: run[0].zfill(20), part) for part in parts], repr(token)
