"""The section of the page for taste groups, from votes or from ratings."""

from itertools import chain
from typing import Any

import numpy as np
from scipy.stats import rankdata

from streamspec.preferences.base_snapshot import PreferenceSnapshot
from streamspec.report.content import Examples, Section
from streamspec.report.formatting import round_to_list
from streamspec.report.items import count_fitting, name_items, tabulate_names
from streamspec.types import Floats, Integers

N_BEST, N_LABEL_ITEMS, N_FAVOURITES, N_DISPUTED = 15, 4, 3, 20
MAX_TABLE_CELLS = 40_000
"""The groups' scores are given for as many of the items with the most entries as fit in this."""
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
    names = name_items(snapshot)
    best = np.argsort(ranks, axis=1)[:, :N_BEST].tolist()
    disputed = _find_disputed(snapshot, scores if shows_ratings else ranks)
    columns = {item: column for column, item in enumerate(snapshot.items)}
    favourites = snapshot.favourites(N_FAVOURITES)
    liked = [[columns[item] for item in favourites[i]] for i in snapshot.ids]

    by_count = np.argsort(-snapshot.counts, kind="stable")[: MAX_TABLE_CELLS // len(scores)]
    common = by_count[: count_fitting(names[column] for column in by_count)].tolist()
    kept = list(dict.fromkeys(chain(common, *best, *liked, disputed)))
    items = tabulate_names([names[column] for column in kept]) | {
        "n": round_to_list(snapshot.counts[kept], 1),
        "ranks": ranks[:, kept].T.tolist(),
        "scores": [[float(f"{score:.5g}") for score in row] for row in scores[:, kept].T.tolist()],
    }
    components = [
        {
            "label": " > ".join(names[column].label for column in best[row][:N_LABEL_ITEMS]),
            "best": [names[column].id for column in best[row]],
            "favourites": [names[column].id for column in liked[row]],
            "dispersion": dispersion,
        }
        for row, dispersion in enumerate(snapshot.dispersions.tolist())
    ]
    return {
        "components": components,
        "items": items,
        "n_items": len(snapshot.items),
        "disputed": [names[column].id for column in disputed],
        "agreement": _correlate_ranks(snapshot, ranks),
        "tables": {},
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
