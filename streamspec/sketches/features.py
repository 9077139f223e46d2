"""Choose which tokens of a table are features: numbers and categories, but not identifiers."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from streamspec.sketches.date_names import MAX_PART_FEATURES, find_date_parts, split_name
from streamspec.sketches.encoding import Feature
from streamspec.sketches.identifiers import is_identifier, is_identifier_column, mask_identifier
from streamspec.sketches.token_stats import TokenStats, feature_tokens
from streamspec.sketches.vocabulary import EVICTION_MARGIN, Vocabulary
from streamspec.types import Integers, Mask, Token

MAX_LOW_CARDINALITY = 12
"""A column with more text values than this has a high cardinality, and may hold identifiers."""
MIN_DISTINCT_ROWS = 5
"""A value of such a column needs so many rows to be a feature."""
MIN_CATEGORY_WEIGHT = 0.1
"""It stops being one when a half-life has decayed its rows to less than this."""
MAX_PERSONAL_ROWS = 9
"""With no more distinct rows than this it may be a person, so it is not shared."""


class _TokenCount(NamedTuple):
    token: Feature
    n_distinct_rows: float
    weight: float

    @property
    def recurs(self) -> bool:
        return self.n_distinct_rows >= MIN_DISTINCT_ROWS


def select_features(
    vocabulary: Vocabulary, stats: TokenStats, current: tuple[Feature, ...], max_features: int
) -> tuple[Feature, ...]:
    """Choose the most frequent of the eligible tokens, with a bias for the current features."""
    known = set(current)
    weights = find_eligible(vocabulary, stats, known, max_features)
    legacy = known.intersection(stats.legacy_features)
    if legacy:
        counts = zip(feature_tokens(vocabulary), vocabulary.frequency.tolist(), strict=True)
        weights |= {token: weight for token, weight in counts if token in legacy}

    def priority(token: Feature) -> float:
        return EVICTION_MARGIN * weights[token] + 1 if token in known else weights[token]

    ranked, parts = sorted(weights, key=priority, reverse=True), set(find_date_parts(weights))
    chosen = set([token for token in ranked if token[0] not in parts][:max_features])
    chosen.update([token for token in ranked if token[0] in parts][:MAX_PART_FEATURES])
    return current if chosen == known else tuple(sorted(chosen, key=_natural_order))


def find_eligible(
    vocabulary: Vocabulary, stats: TokenStats, known: Collection[Feature], max_features: int
) -> dict[Feature, float]:
    """Find the tokens that are neither identifiers nor typing errors, with their weights.

    In a column that mixes numbers, dates and text, the rarer kinds must recur. So must every token
    of a table that has more columns than there may be features.
    """
    cardinalities = _count_text_values(vocabulary)
    numbers, texts = _group_by_column(vocabulary, stats, cardinalities)
    columns = stats.text_columns
    text_weights = dict(zip(columns.tokens, columns.frequency.tolist(), strict=True))
    has_too_many_columns = len({token[0] for token in feature_tokens(vocabulary)}) > max_features

    number_weights: dict[Token, float] = defaultdict(float)  # of the commoner, numbers or dates
    for name, number in numbers.items():
        column = _find_column(name)
        number_weights[column] = max(number_weights[column], number.weight)

    eligible: list[_TokenCount] = []
    for name, number in numbers.items():
        column = _find_column(name)
        is_rarer = number.weight < max(text_weights.get(column, 0), number_weights[column])
        if (has_too_many_columns or is_rarer) and not number.recurs:
            if column != name:  # the other parts of a stray date go with its trend
                texts = {k: v for k, v in texts.items() if not str(k).startswith(f"{column}@")}
        elif name in stats.named_columns or not is_identifier_column(name, is_text=False):
            eligible.append(number)
    for name, values in texts.items():
        total = text_weights.get(name, 0)
        if has_too_many_columns or (name in number_weights and number_weights[name] >= total):
            values = [value for value in values if value.recurs]
        if name not in stats.named_columns:
            has_many_values = cardinalities[name] > MAX_LOW_CARDINALITY
            values = _drop_identifiers(name, values, has_many_values)
            if has_many_values:
                values = _filter_high_cardinality(values, total, known, max_features)
        eligible += values
    return {count.token: count.weight for count in eligible}


def may_be_personal(
    vocabulary: Vocabulary, stats: TokenStats, features: tuple[Feature, ...]
) -> Mask:
    """Say of each feature whether it is one of a column's many values, and has only a few rows.

    The hours of a date are many, but none is a person.
    """
    cardinalities = _count_text_values(vocabulary)
    is_one_of_many = [
        len(feature) > 1
        and cardinalities[feature[0]] > MAX_LOW_CARDINALITY
        and split_name(feature[0])[1] != "hour"
        for feature in features
    ]
    n_rows = stats.count_distinct_rows(vocabulary)[locate_features(vocabulary, features)]
    is_personal: Mask = np.array(is_one_of_many, bool) & (n_rows <= MAX_PERSONAL_ROWS)
    return is_personal


def locate_features(vocabulary: Vocabulary, features: tuple[Feature, ...]) -> Integers:
    """Return each feature's position among the vocabulary's tokens."""
    # The words are far fewer than the tokens, and nearly always include every feature.
    index = {token: position for position, token in enumerate(vocabulary.words)}
    if not all(feature in index for feature in features):
        index = {token: position for position, token in enumerate(vocabulary.tokens)}
    return np.array([index[feature] for feature in features], np.intp)


def find_unused_columns(
    vocabulary: Vocabulary, stats: TokenStats, features: tuple[Feature, ...]
) -> list[Token]:
    """Name the columns that are in enough rows to matter, and yet have no feature."""
    n_rows = Counter[Token]()
    counts = stats.count_distinct_rows(vocabulary).tolist()
    for token, count in zip(feature_tokens(vocabulary), counts, strict=True):
        n_rows[token[0]] += count
    used = {feature[0] for feature in features}
    unused = (name for name, n in n_rows.items() if n >= MIN_DISTINCT_ROWS and name not in used)
    return list(dict.fromkeys(map(mask_identifier, unused)))


def find_columns_with_stray_text(
    vocabulary: Vocabulary, features: tuple[Feature, ...]
) -> list[Token]:
    """Name the numeric features whose columns also have text that is not a category."""
    used = set(features)
    unused = (token for token in feature_tokens(vocabulary) if token not in used)
    numeric = {_find_column(feature[0]) for feature in features if len(feature) == 1}
    return list(dict.fromkeys(token[0] for token in unused if token[0] in numeric))


def _find_column(name: Token) -> Token:
    """Return the column that a number comes from. That of the dates in `when` is `when@year`."""
    column, part = split_name(name)
    return column if part == "year" else name


def _count_text_values(vocabulary: Vocabulary) -> Counter[Token]:
    return Counter(token[0] for token in feature_tokens(vocabulary) if len(token) > 1)


def _group_by_column(
    vocabulary: Vocabulary, stats: TokenStats, cardinalities: Counter[Token]
) -> tuple[dict[Token, _TokenCount], dict[Token, list[_TokenCount]]]:
    """Return each column's numeric token, and its text values less the rare ones among many."""
    numbers: dict[Token, _TokenCount] = {}
    texts: dict[Token, list[_TokenCount]] = defaultdict(list)
    for token, n_rows, weight in zip(
        feature_tokens(vocabulary),
        stats.count_distinct_rows(vocabulary).tolist(),
        vocabulary.frequency.tolist(),
        strict=True,
    ):
        if len(token) == 1:
            numbers[token[0]] = _TokenCount(token, n_rows, weight)
            continue
        is_common = n_rows >= MIN_DISTINCT_ROWS and weight >= MIN_CATEGORY_WEIGHT
        if is_common or cardinalities[token[0]] <= MAX_LOW_CARDINALITY:
            texts[token[0]].append(_TokenCount(token, n_rows, weight))
    return numbers, texts


def _drop_identifiers(
    name: Token, values: list[_TokenCount], has_many_values: bool
) -> list[_TokenCount]:
    """Drop the values that look like identifiers, and if most of them do, the others too."""
    if is_identifier_column(name, is_text=True, has_many_values=has_many_values):
        return []
    plain = [value for value in values if not is_identifier(str(value.token[-1]))]
    return plain if 2 * len(plain) >= len(values) else []


def _filter_high_cardinality(
    values: list[_TokenCount], total: float, known: Collection[Feature], max_features: int
) -> list[_TokenCount]:
    """Keep all of a column's many values if they are categories, and else the dominant ones.

    They are categories if those that recur, and would fit among the features, cover half of the
    column. The commonest is not counted, since it may be a filler such as "guest" among customers.
    Once they are features a third is enough, or they would come and go.
    """
    ranked = sorted(values, key=lambda value: -value.weight)
    are_features = sum(value.token in known for value in values) > MAX_LOW_CARDINALITY
    min_coverage = 1 / 3 if are_features else 1 / 2
    covered = sum(value.weight for value in ranked[1:max_features])
    if ranked and covered >= min_coverage * (total - ranked[0].weight):
        return values
    return [value for value in ranked if value.weight * MAX_LOW_CARDINALITY >= total]


def _natural_order(feature: Feature) -> tuple[list[str], str]:
    """Return a sort key under which x9 comes before x10, in any letter case."""
    parts = (str(part).casefold() for part in feature)
    padded = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in parts]
    return padded, repr(feature)
