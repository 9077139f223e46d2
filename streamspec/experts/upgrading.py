"""Bring a state of file format 2 up to date."""

from dataclasses import replace
from typing import Any

import numpy as np

from streamspec.core.tracking import ComponentTracker
from streamspec.experts.records import code_columns, fold_case
from streamspec.sketches.counts import stretches
from streamspec.sketches.table import Table
from streamspec.sketches.token_stats import (
    FEW_READINGS,
    MOST_HASHES,
    TokenStats,
    count_text_columns,
    pair_up,
)
from streamspec.types import Token

UNBEATABLE = 1e18
"""The lead of a spelling under which a feature is already known."""


def separate_ids(tracker: ComponentTracker) -> ComponentTracker:
    """Leave each id with its first holder, and give new ones to the others."""
    ids, next_id = list(tracker.ids), tracker.next_id
    for place, each in enumerate(tracker.ids):
        if each in ids[:place]:
            ids[place], next_id = next_id, next_id + 1
    return replace(tracker, ids=tuple(ids), next_id=next_id)


def add_token_stats(table: Table) -> Table:
    """The features stay, under the same names, and the rows so far are taken to be distinct."""
    old: Any = table.vocabulary
    features, taken = table.frame.features, set(old.tokens)
    renamed: dict[Token, Token] = {}
    for token in dict.fromkeys(features + old.tokens):
        # Of two spellings of one category, one stays as it is, and only that spelling reaches it.
        renamed[token] = token if (key := fold_case(token)) in taken else key
        taken.add(key)
    columns = count_text_columns(old)
    is_reached = [renamed[token] == fold_case(token) or token in features for token in old.tokens]
    sizes = np.minimum(old.support, MOST_HASHES).astype(np.intp) * is_reached
    made_up = stretches(np.ones_like(sizes), sizes).astype(np.uint64)
    inherited = tuple(map(renamed.__getitem__, features))
    stats = TokenStats(
        pairs=pair_up(np.repeat(np.arange(len(sizes)), sizes), made_up),
        spellings=tuple(token[1] if renamed[token] != token else "" for token in old.tokens),
        leads=np.full(len(sizes), UNBEATABLE),
        text_columns=columns,
        readings=np.arange(FEW_READINGS, dtype=np.uint64),
        n_rows=int(max([*old.support, *columns.support])),
        codes=code_columns(features),
        inherited=inherited,
    )
    return replace(
        table,
        vocabulary=replace(old, tokens=tuple(map(renamed.__getitem__, old.tokens))),
        frame=replace(table.frame, features=inherited),
        stats=stats,
    )
