"""Bring a state of file format 2 up to date.

That format has no token statistics, does not fold the spellings of a category, and may give two
experts the same id.
"""

from dataclasses import replace

import numpy as np

from streamspec.core.tracking import ComponentTracker
from streamspec.experts.records import find_categorical_columns, fold_case
from streamspec.experts.sketch import RegressionSketch
from streamspec.sketches.counts import concatenate_ranges
from streamspec.sketches.encoding import Feature
from streamspec.sketches.token_stats import (
    MAX_HASHES,
    MAX_NUMERIC_HASHES,
    TokenStats,
    count_text_columns,
    feature_tokens,
    pack_keys,
)

FIXED_SPELLING_MARGIN = 1e18
"""No majority can overturn the spelling under which a feature is already known."""


def separate_ids(tracker: ComponentTracker) -> ComponentTracker:
    """Leave each id with its first holder, and give new ones to the others."""
    ids, next_id = list(tracker.ids), tracker.next_id
    for position, expert_id in enumerate(tracker.ids):
        if expert_id in ids[:position]:
            ids[position] = next_id
            next_id += 1
    return replace(tracker, ids=tuple(ids), next_id=next_id)


def add_token_stats(sketch: RegressionSketch) -> RegressionSketch:
    """Make up token statistics, in which every row so far is distinct and the features stay."""
    vocabulary, features = sketch.vocabulary, sketch.encoder.features
    tokens = feature_tokens(vocabulary)
    renamed = _fold_spellings(features, tokens)
    legacy_features = tuple(renamed[feature] for feature in features)
    text_columns = count_text_columns(vocabulary)

    # No new row can reach a token that has stayed unfolded, unless it is a feature.
    is_reachable = [renamed[token] == fold_case(token) or token in features for token in tokens]
    n_hashes = np.minimum(vocabulary.support, MAX_HASHES).astype(np.intp) * is_reachable
    hashes = concatenate_ranges(np.ones_like(n_hashes), n_hashes).astype(
        np.uint64
    )  # 1, 2, ... for each
    stats = TokenStats(
        row_keys=pack_keys(np.repeat(np.arange(len(tokens)), n_hashes), hashes),
        spellings=tuple(str(token[-1]) if renamed[token] != token else "" for token in tokens),
        spelling_margins=np.full(len(tokens), FIXED_SPELLING_MARGIN),
        text_columns=text_columns,
        numeric_hashes=np.arange(MAX_NUMERIC_HASHES, dtype=np.uint64),
        n_rows=int(max([*vocabulary.support, *text_columns.support])),
        categorical_columns=find_categorical_columns(features),
        legacy_features=legacy_features,
    )
    return replace(
        sketch,
        vocabulary=replace(vocabulary, tokens=tuple(renamed[token] for token in tokens)),
        encoder=replace(sketch.encoder, features=legacy_features),
        stats=stats,
    )


def _fold_spellings(
    features: tuple[Feature, ...], tokens: tuple[Feature, ...]
) -> dict[Feature, Feature]:
    """Map each token to its folded form, or to itself if another spelling has taken that."""
    taken = set(tokens)
    renamed: dict[Feature, Feature] = {}
    for token in dict.fromkeys(features + tokens):
        folded = fold_case(token)
        renamed[token] = token if folded in taken else folded
        taken.add(folded)
    return renamed
