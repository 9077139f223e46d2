"""A batch that is read by its columns leaves the state that its rows leave, to the last bit."""

import json
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamspec import BadRecord, MixedRankings, RatingRanker, SpectralExperts
from streamspec.core.batches import frame_to_rows
from streamspec.experts.records import array_to_rows
from streamspec.storage.codec import encode

N = 700
rng = np.random.default_rng(0)


def draw(choices):
    return [choices[i] for i in rng.integers(len(choices), size=N)]


USERS = draw(["ann", " ann", "Jose\u0301", "Jos\u00e9", "", None, *map(str, range(30))])
LARGE_IDS = draw([None, *range(2**60, 2**60 + 30)])
FIRSTS, SECONDS = draw(["a", "b ", "b", "c"]), draw(["d", "e", "f"])
OUTCOMES, WEIGHTS = draw([0, 0.5, 1]), draw([1.0, 2.0, 0.25])
RATINGS = (rng.normal(size=N) * np.linspace(1, 9, N)).tolist()  # whose range keeps widening
NUMBERS, GAPPY = rng.normal(size=N).tolist(), draw([None, 1.5, -2.0, 7.0])
ROWS = {
    "x": NUMBERS,
    "gappy": GAPPY,
    "empty": [float("nan")] * N,
    "hour": draw([1, 2, 3]),
    "flag": draw([True, False]),
    "city": [*draw(["Lyon", "lyon", "Metz", " ", None])[:400], *draw(["Nice", "Pau"])[400:]],
    "text": draw(["1.5", "2", "many", "2026-03-04", "2026-05-06 07:08"]),
    "rare": draw([f"id{i}" for i in range(2000)]),
}
CASES = {
    "sides": (MixedRankings, {"user": USERS, "left": FIRSTS, "right": SECONDS}, OUTCOMES, {}),
    "winners": (MixedRankings, {"winner": FIRSTS, "loser": SECONDS, "count": WEIGHTS}, None, {}),
    "numbered": (
        MixedRankings,
        {"user": LARGE_IDS, "left": draw([1.0, 2.0]), "right": draw([3, 4]), "weight": WEIGHTS},
        draw([True, False]),
        {"w": 2},
    ),
    "ratings": (RatingRanker, {"user": USERS, "item": FIRSTS}, RATINGS, {"w": WEIGHTS}),
    "rows": (SpectralExperts, ROWS, RATINGS, {}),
}
FRAMES = {
    "pandas": pd.DataFrame,
    "objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "polars": pl.DataFrame,
    "arrow": pa.table,
}


def stored(model):
    arrays = {}
    tree = encode(tuple(model._learner.to_sections().values()), arrays, "")
    return json.dumps(tree), {name: array.tobytes() for name, array in arrays.items()}


def assert_learnt_by_columns(model, X, y, more, monkeypatch):
    by_rows = model.clone()
    by_rows.learn_many(frame_to_rows(array_to_rows(X)), y, **more)
    monkeypatch.setattr("streamspec.core.learner.Learner.count", None)  # which takes one record
    for part in (slice(0, 1), slice(1, 333), slice(333, N)):
        own = {name: v[part] if isinstance(v, list) else v for name, v in more.items()}
        model.learn_many(X[part], y and y[part], **own)
    assert stored(model) == stored(by_rows)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("library", "half_life"),
    [
        ("polars", None),
        pytest.param("pandas", 200, marks=pytest.mark.thorough),
        pytest.param("objects", None, marks=pytest.mark.thorough),
        pytest.param("arrow", timedelta(seconds=300), marks=pytest.mark.thorough),
    ],
)
def test_a_frame_is_learnt_as_its_rows_are(case, library, half_life, monkeypatch):
    kind, columns, y, more = CASES[case]
    if library == "pandas" and case == "numbered":  # it would round the ids beside a gap
        columns = columns | {"user": [user or 0 for user in LARGE_IDS]}
    if library == "objects":  # weights must be of a numeric type
        columns = {name: cells for name, cells in columns.items() if name != "count"}
    if isinstance(half_life, timedelta):
        more = more | {"t": [1.7e9 + i for i in range(N)]}
    model = kind(2, half_life=half_life)
    assert_learnt_by_columns(model, FRAMES[library](columns), y, more, monkeypatch)


def test_a_matrix_is_learnt_as_its_rows_are(monkeypatch):
    X = np.array([NUMBERS, GAPPY, ROWS["hour"]], np.float32).T
    model = SpectralExperts(2, categorical=[2])
    assert_learnt_by_columns(model, X, RATINGS, {}, monkeypatch)


@pytest.mark.parametrize(
    ("kind", "columns", "y", "more"),
    [
        (MixedRankings, {"left": ["a", "b"], "right": ["b", " b"]}, [1, 1], {}),
        (MixedRankings, {"left": ["a", None], "right": ["b", "c"]}, [1, 1], {}),
        (MixedRankings, {"left": [1, True], "right": ["b", "c"]}, [1, 1], {}),
        (MixedRankings, {"left": ["a", "b"], "right": ["b", "c"]}, [1, 2], {}),
        (MixedRankings, {"winner": ["a", "b"], "loser": ["b", "c"]}, [1, 0], {}),
        (RatingRanker, {"user": [1, 2], "item": [1, 2]}, [1, np.nan], {}),
        (RatingRanker, {"user": [1, 2], "item": [1, 2]}, np.ma.array([1, 2], mask=[0, 1]), {}),
        (RatingRanker, {"user": [1, 2], "item": [1, 2]}, [1, 2], {"w": [1, -1]}),
        (SpectralExperts, {"x": [1, -np.inf]}, [1, 2], {}),
        (SpectralExperts, {"x": [1, 2]}, [1, 1e31], {}),
    ],
)
def test_a_bad_cell_is_named_by_its_row(kind, columns, y, more):
    model = kind()
    with pytest.raises(BadRecord, match=r"^row 1: "):
        model.learn_many(pd.DataFrame(columns), y, **more)
    assert model.n_seen == 0
