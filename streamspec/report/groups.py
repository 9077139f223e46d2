"""The part of the page that is about rankings and ratings."""

from typing import Any

import numpy as np
from scipy.stats import rankdata

from streamspec.preferences.base_snapshot import TasteSnapshot
from streamspec.report.examples import Examples
from streamspec.report.spelling import rounded, shown, table
from streamspec.types import Floats

N_BEST, N_FAVOURITES, N_DISPUTED = 15, 3, 20
MOST_CELLS = 40_000
"""In the table of scores, which has the items with the most votes."""
WELL_KNOWN = 50
"""Entries at which half of an item's disagreement is believed, as in `favourites`."""


def content(snapshot: TasteSnapshot[Any], examples: Examples) -> dict[str, Any]:
    scores, has_stars = snapshot.scores.astype(float), snapshot.family == "ratings"
    ranks = rankdata(-scores, "ordinal", axis=1).astype(int)
    best = np.argsort(ranks, axis=1)[:, :N_BEST]
    # Scores of votes have each group's own scale and offset, so only their ranks compare.
    disputed = _disputed(snapshot, scores if has_stars else ranks)
    favourites = snapshot.favourites(N_FAVOURITES)
    items = {
        row: {
            "name": shown(snapshot.items[row]),
            "ranks": ranks[:, row].tolist(),
            "stars": scores[:, row].tolist() if has_stars else None,
        }
        for row in {*best.ravel().tolist(), *disputed}
    }
    components = [
        {
            "label": " > ".join(items[row]["name"] for row in rows[:4]),
            "best": rows,
            "favourites": list(map(shown, favourites[i])),
            "dispersion": dispersion,
        }
        for i, rows, dispersion in zip(
            snapshot.ids, best.tolist(), snapshot.dispersions.tolist(), strict=True
        )
    ]
    return {
        "noun": "group",
        "components": components,
        "items": items,
        "n_items": len(snapshot.items),
        "disputed": disputed,
        "agreement": _agreement(snapshot, ranks),
        "tables": {"scores": _scores(snapshot, scores, ranks)},
    }


def _disputed(snapshot: TasteSnapshot[Any], values: Floats) -> list[int]:
    """The items that divide the groups most, well-known ones first."""
    spread = snapshot.weights @ (values - snapshot.weights @ values) ** 2
    spread *= (snapshot.counts / (snapshot.counts + WELL_KNOWN)) ** 2
    most = np.argsort(-spread, kind="stable")[:N_DISPUTED].tolist()
    return [row for row in most if np.ptp(values[:, row]) > 0]


def _agreement(snapshot: TasteSnapshot[Any], ranks: Floats) -> Any:
    """Spearman's correlation, with items weighted by their entries: rare ones only echo a prior."""
    if min(ranks.shape) < 2:
        return None
    weights = (snapshot.counts + 1e-9) / (snapshot.counts + 1e-9).sum()
    centred = (ranks - (ranks @ weights)[:, None]) * np.sqrt(weights)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True)
    return rounded(centred @ centred.T, 2)


def _scores(snapshot: TasteSnapshot[Any], scores: Floats, ranks: Floats) -> str:
    rows = np.argsort(-snapshot.counts, kind="stable")[: MOST_CELLS // len(scores)]
    header = [f"{kind}_{i}" for kind in ("rank", "score") for i in snapshot.ids]
    names = [shown(snapshot.items[row]) for row in rows]
    columns = [rounded(snapshot.counts[rows], 1), *ranks[:, rows].tolist()]
    columns += [[float(f"{score:.5g}") for score in own] for own in scores[:, rows]]
    return table(["item", "entries", *header], zip(names, *columns, strict=True))
