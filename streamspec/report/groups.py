"""The section of the page for taste groups, from votes or from ratings."""

from typing import Any

import numpy as np
from scipy.stats import rankdata

from streamspec.preferences.base_snapshot import PreferenceSnapshot
from streamspec.report.content import Examples, Section
from streamspec.report.formatting import round_to_list, safe_text, to_csv
from streamspec.types import Floats, Integers

N_BEST, N_LABEL_ITEMS, N_FAVOURITES, N_DISPUTED = 15, 4, 3, 20
MAX_TABLE_CELLS = 40_000
"""The table of scores has as many of the items with the most entries as fit in this."""
PRIOR_COUNT = 50
"""Differences over an item with so many votes or ratings are shrunk by half."""


def ranking_section(snapshot: PreferenceSnapshot[Any], examples: Examples) -> Section:
    """Describe groups by their ranks, since each group's scores have their own scale and offset."""
    return _describe_groups(snapshot, shows_ratings=False)


def rating_section(snapshot: PreferenceSnapshot[Any], examples: Examples) -> Section:
    """Describe groups by the ratings that they would give."""
    return _describe_groups(snapshot, shows_ratings=True)


def _describe_groups(snapshot: PreferenceSnapshot[Any], shows_ratings: bool) -> Section:
    scores = snapshot.scores.astype(float)  # (groups, items)
    ranks = rankdata(-scores, "ordinal", axis=1).astype(int)
    best = np.argsort(ranks, axis=1)[:, :N_BEST]
    disputed = _find_disputed(snapshot, scores if shows_ratings else ranks)
    favourites = snapshot.favourites(N_FAVOURITES)
    items = {
        column: {
            "name": safe_text(snapshot.items[column]),
            "ranks": ranks[:, column].tolist(),
            "stars": scores[:, column].tolist() if shows_ratings else None,
        }
        for column in {*best.ravel().tolist(), *disputed}
    }
    groups = zip(snapshot.ids, best.tolist(), snapshot.dispersions.tolist(), strict=True)
    components = [
        {
            "label": " > ".join(items[column]["name"] for column in columns[:N_LABEL_ITEMS]),
            "best": columns,
            "favourites": list(map(safe_text, favourites[i])),
            "dispersion": dispersion,
        }
        for i, columns, dispersion in groups
    ]
    return {
        "components": components,
        "items": items,
        "n_items": len(snapshot.items),
        "disputed": disputed,
        "agreement": _correlate_ranks(snapshot, ranks),
        "tables": {"scores": _tabulate_scores(snapshot, scores, ranks)},
    }


def _find_disputed(snapshot: PreferenceSnapshot[Any], values: Floats) -> list[int]:
    """Find the items whose (groups, items) values vary most, after shrinking the rare ones'."""
    variances = snapshot.weights @ (values - snapshot.weights @ values) ** 2
    variances *= (snapshot.counts / (snapshot.counts + PRIOR_COUNT)) ** 2
    columns = np.argsort(-variances, kind="stable")[:N_DISPUTED].tolist()
    return [column for column in columns if np.ptp(values[:, column]) > 0]


def _correlate_ranks(snapshot: PreferenceSnapshot[Any], ranks: Integers) -> Any:
    """Compute Spearman's correlations. Items are weighted, since a rare one has only its prior."""
    if min(ranks.shape) < 2:
        return None
    weights = (snapshot.counts + 1e-9) / (snapshot.counts + 1e-9).sum()
    centred = (ranks - (ranks @ weights)[:, None]) * np.sqrt(weights)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True)
    return round_to_list(centred @ centred.T, 2)


def _tabulate_scores(snapshot: PreferenceSnapshot[Any], scores: Floats, ranks: Integers) -> str:
    kept = np.argsort(-snapshot.counts, kind="stable")[: MAX_TABLE_CELLS // len(scores)]
    header = [f"{kind}_{i}" for kind in ("rank", "score") for i in snapshot.ids]
    names = [safe_text(snapshot.items[item]) for item in kept]
    columns = [round_to_list(snapshot.counts[kept], 1), *ranks[:, kept].tolist()]
    columns += [[float(f"{score:.5g}") for score in group] for group in scores[:, kept]]
    return to_csv(["item", "entries", *header], zip(names, *columns, strict=True))
