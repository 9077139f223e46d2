"""Which of a table's tokens are features. That of a number is (name,), and that of a category
is (name, value)."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from streamspec.sketches.identifiers import is_identifier, mask_identifier, names_identifiers
from streamspec.sketches.token_stats import TokenStats
from streamspec.sketches.vocabulary import TENURE, Vocabulary
from streamspec.types import Floats, Integers, Mask, Token

FEW_CATEGORIES, REPEATED = 12, 5
"""In a column with more values than this, a value needs so many distinct rows to be a feature."""
HANDFUL = 9
"""Distinct rows. One of a column's many values that has no more may be a person, so is private."""
FADED = 0.1
"""Rows' worth of weight, below which a half-life has retired one of a column's many values."""


class _Count(NamedTuple):
    token: Any
    rows: float  # distinct ones
    weight: float


def admitted(
    vocabulary: Vocabulary, stats: TokenStats, before: tuple[Token, ...], most: int
) -> tuple[Token, ...]:
    """The features from now on: the `most` frequent of the eligible tokens."""
    known = set(before)
    weights = dict(eligible(vocabulary, stats, known, most))
    if kept := known.intersection(stats.inherited):
        pairs = zip(vocabulary.tokens, vocabulary.frequency.tolist(), strict=True)
        weights |= {token: weight for token, weight in pairs if token in kept}
    claims = {token: TENURE * w + 1 if token in known else w for token, w in weights.items()}
    found = set(sorted(claims, key=claims.__getitem__, reverse=True)[:most])
    return before if found == known else tuple(sorted(found, key=_natural_order))


def eligible(
    vocabulary: Vocabulary, stats: TokenStats, known: Collection[Token], most: int
) -> Iterator[tuple[Token, float]]:
    """Each token that is a number or a category, not an identifier or a slip, and its weight."""
    tokens: Any = vocabulary.tokens
    n_values = _count_values(vocabulary)
    is_crowded = len({token[0] for token in tokens}) > most
    numbers, texts = dict[Token, _Count](), defaultdict[Token, list[_Count]](list)
    counts = stats.distinct_rows(vocabulary).tolist(), vocabulary.frequency.tolist()
    for token, rows, weight in zip(tokens, *counts, strict=True):
        if len(token) == 1:
            numbers[token[0]] = _Count(token, rows, weight)
        elif (rows >= REPEATED and weight >= FADED) or n_values[token[0]] <= FEW_CATEGORIES:
            texts[token[0]].append(_Count(token, rows, weight))
    totals = _text_weights(stats)
    # In a column that has both numbers and text, the rarer kind must recur to be more than a slip.
    for name, number in numbers.items():
        is_slip = number.rows < REPEATED and (is_crowded or number.weight < totals.get(name, 0))
        if not is_slip and (name in stats.named or not names_identifiers(name, False)):
            yield number.token, number.weight
    for name, values in texts.items():
        total, is_many = totals.get(name, 0), n_values[name] > FEW_CATEGORIES
        if is_crowded or (name in numbers and numbers[name].weight >= total):
            values = [each for each in values if each.rows >= REPEATED]
        if name not in stats.named:
            values = _without_identifiers(name, values, is_many)
            values = _if_categories(values, total, known, most) if is_many else values
        yield from ((each.token, each.weight) for each in values)


def may_be_people(vocabulary: Vocabulary, stats: TokenStats, features: Any) -> Mask:
    """The features that are one of a column's many values, and have only a handful of rows."""
    n_values = _count_values(vocabulary)
    is_of_many = [len(each) > 1 and n_values[each[0]] > FEW_CATEGORIES for each in features]
    rows = stats.distinct_rows(vocabulary)[places_of(vocabulary, features)]
    suspect: Mask = np.array(is_of_many, bool) & (rows <= HANDFUL)
    return suspect


def places_of(vocabulary: Vocabulary, features: tuple[Token, ...]) -> Integers:
    """Where each feature is among the tokens."""
    index = {token: place for place, token in enumerate(vocabulary.words)}
    if not all(feature in index for feature in features):
        index = {token: place for place, token in enumerate(vocabulary.tokens)}
    return np.array([index[feature] for feature in features], np.intp)


def support_of(vocabulary: Vocabulary, features: tuple[Token, ...]) -> Floats:
    """How many rows each has been in."""
    return vocabulary.support[places_of(vocabulary, features)]


def left_out(vocabulary: Vocabulary, stats: TokenStats, features: Any) -> list[Token]:
    """The columns that are in enough rows to matter, and yet have no feature."""
    tokens: Any = vocabulary.tokens
    rows, used = Counter[Token](), {feature[0] for feature in features}
    for token, count in zip(tokens, stats.distinct_rows(vocabulary).tolist(), strict=True):
        rows[token[0]] += count
    unused = (name for name, count in rows.items() if count >= REPEATED and name not in used)
    return list(dict.fromkeys(map(mask_identifier, unused)))


def with_stray_text(vocabulary: Vocabulary, features: tuple[Token, ...]) -> list[Token]:
    """The numeric features in whose columns some text is no category."""
    tokens: Any = vocabulary.tokens
    used = set(features)
    return list(dict.fromkeys(t[0] for t in tokens if t not in used and t[:1] in used))


def _count_values(vocabulary: Vocabulary) -> Counter[Token]:
    tokens: Any = vocabulary.tokens
    return Counter(token[0] for token in tokens if len(token) > 1)


def _text_weights(stats: TokenStats) -> dict[Token, float]:
    columns = stats.text_columns
    return dict(zip(columns.tokens, columns.frequency.tolist(), strict=True))


def _without_identifiers(name: Token, values: list[_Count], is_many: bool) -> list[_Count]:
    """Where most values look like keys, the others are keys that happen not to."""
    if names_identifiers(name, True, is_many):
        return []
    plain = [each for each in values if not is_identifier(each.token[1])]
    return plain if 2 * len(plain) >= len(values) else []


def _if_categories(
    values: list[_Count], total: float, known: Collection[Token], most: int
) -> list[_Count]:
    """Of a column's many values, all if they are categories, and else just the dominant ones.

    They are categories if those that recur, and would fit among the features, cover half of the
    column. The commonest has no say, since it may be a filler such as "guest" among customers.
    A third is enough to stay, or the features would come and go.
    """
    common = sorted(values, key=lambda each: -each.weight)
    needed = 1 / 3 if sum(each.token in known for each in values) > FEW_CATEGORIES else 1 / 2
    covered = sum(each.weight for each in common[1:most])
    if common and covered >= needed * (total - common[0].weight):
        return values
    return [each for each in common if each.weight * FEW_CATEGORIES >= total]


def _natural_order(token: Any) -> tuple[list[str], str]:
    """x9 comes before x10, in any letter case."""
    parts = (str(part).casefold() for part in token)
    return [re.sub(r"\d+", lambda run: run[0].zfill(20), part) for part in parts], repr(token)
