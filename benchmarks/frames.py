"""Time `learn_many` on large frames of votes, ratings and rows, beside `learn_one`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from harness import format_rate, timed, timed_with_steps
from results import write_table
from threadpoolctl import threadpool_limits

import streamspec

N_RECORDS, N_TO_WARM_UP, N_USERS, N_ITEMS, N_GROUPS, N_FEATURES = 10**6, 20_000, 2000, 100, 3, 10


def draw_frames(rng: np.random.Generator) -> Iterator[tuple[str, Any, pd.DataFrame, np.ndarray]]:
    users, left, offsets = (
        rng.integers(n, size=N_RECORDS) for n in (N_USERS, N_ITEMS, N_ITEMS - 1)
    )
    right, names = (left + offsets + 1) % N_ITEMS, np.array([f"item {i}" for i in range(N_ITEMS)])
    scores = rng.normal(size=(N_GROUPS, N_ITEMS))[rng.integers(N_GROUPS, size=N_USERS)]
    outcomes = scores[users, left] - scores[users, right] > rng.logistic(size=N_RECORDS)
    votes = pd.DataFrame({"user": users, "left": names[left], "right": names[right]})
    yield "Votes", streamspec.MixedRankings, votes, outcomes

    ratings = np.clip(3 + scores[users, left] + rng.normal(0, 0.5, N_RECORDS), 1, 5).round()
    yield "Ratings", streamspec.RatingRanker, pd.DataFrame({"user": users, "item": left}), ratings

    features, lines = (rng.normal(size=(n, N_FEATURES)) for n in (N_RECORDS, N_GROUPS))
    targets = np.vecdot(features, lines[users % N_GROUPS]) + rng.normal(0, 0.3, N_RECORDS)
    yield "Rows of 10 numbers", streamspec.SpectralExperts, pd.DataFrame(features), targets


def learn_each(model: Any, rows: list[dict], targets: list) -> None:
    if model.family == "ratings":
        for row, y in zip(rows, targets, strict=True):
            model.learn_one(row["user"], row["item"], y)
    else:
        for row, y in zip(rows, targets, strict=True):
            model.learn_one(row, y)


def measure(kind: Any, X: pd.DataFrame, y: np.ndarray) -> list[str]:
    kind().learn_many(X[:N_TO_WARM_UP], y[:N_TO_WARM_UP])
    _, one_by_one = timed(learn_each, kind(), X.to_dict("records"), y.tolist())
    at_once, in_steps = timed_with_steps(kind().learn_many, X, y)
    rates = (format_rate(N_RECORDS, seconds) for seconds in (one_by_one, at_once))
    return [*rates, f"{in_steps / at_once:.0%}"]


def main() -> None:
    rows = [[name, *measure(*case)] for name, *case in draw_frames(np.random.default_rng(0))]
    write_table("frames", ["Records per CPU s", "`learn_one`", "`learn_many`", "In steps"], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
