"""Compare MixedRankings with choix, and RatingRanker with river's recommenders, on one thread."""

import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import choix
import numpy as np
import pandas as pd
from harness import fastest, find_file, format_rate, learn_stream, parse_data_folder, timed
from results import write_table
from river import optim, reco
from scipy.special import log_expit
from threadpoolctl import threadpool_limits

from streamspec import MixedRankings, RatingRanker
from streamspec.preferences.recency import RecentResiduals

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from voting import PlantedGroups

N_ITEMS, N_PLANTED_USERS, MAX_VOTES_PER_USER, N_RUNS = 100, 2000, 300, 2
LEARNING_RATES = (0.005, 0.015, 0.04)
RATINGS = {"Jester": "jester", "MovieLens": "movielens"}


def score_votes(train: list, test: list) -> dict[str, list[str]]:
    """Return each learner's mean log-probability of the test votes, and its speed."""
    cells = {}
    for method in ("tensor", "novel_pairs"):
        runs = (timed(learn_stream, MixedRankings(method=method), train) for _ in range(N_RUNS))
        model, seconds = fastest(runs)
        score = np.mean([np.log(model.predict_proba_one(x)[y]) for x, y in test])
        cells[f"MixedRankings, `{method}`"] = [f"{score:.3f}", format_rate(len(train), seconds)]

    strengths, seconds = fastest(timed(fit_bradley_terry, train) for _ in range(N_RUNS))
    winners, losers = split_winners_and_losers(test)
    score = log_expit(strengths[winners] - strengths[losers]).mean()
    cells["choix"] = [f"{score:.3f}", format_rate(len(train), seconds)]
    return cells


def fit_bradley_terry(votes: list) -> np.ndarray:
    wins = np.zeros((N_ITEMS, N_ITEMS))
    np.add.at(wins, split_winners_and_losers(votes), 1)
    return choix.ilsr_pairwise_dense(wins, alpha=0.1)


def split_winners_and_losers(votes: list) -> tuple[np.ndarray, np.ndarray]:
    pairs = [(x["left"], x["right"]) if y else (x["right"], x["left"]) for x, y in votes]
    return tuple(np.array(pairs).T)


def draw_votes(ratings: pd.DataFrame, rng: np.random.Generator) -> list:
    """Turn pairs of a user's unequal ratings into votes, in random order and on random sides."""
    votes = []
    for user, own in ratings.groupby("user"):
        items, values = own["item"].tolist(), own["rating"].to_numpy()
        pairs = np.argwhere(np.triu(values[:, None] != values))
        for a, b in rng.permutation(pairs)[:MAX_VOTES_PER_USER].tolist():
            a, b = (a, b) if rng.random() < 0.5 else (b, a)
            x = {"user": user, "left": items[a], "right": items[b]}
            votes.append((x, bool(values[a] > values[b])))
    return [votes[i] for i in rng.permutation(len(votes))]


def measure_votes(ratings: pd.DataFrame) -> None:
    votes = PlantedGroups(10, N_ITEMS, 0.1).votes(N_PLANTED_USERS, 310, concentration=1)
    n_test = 10 * N_PLANTED_USERS
    planted = score_votes(votes[n_test:], votes[:n_test])

    rng = np.random.default_rng(0)
    popular = ratings[ratings["item"].isin(ratings["item"].value_counts().index[:N_ITEMS])]
    popular = popular.assign(item=pd.factorize(popular["item"])[0])
    # Ratings are held out, not votes, since votes that share a rating are dependent.
    is_test = rng.random(len(popular)) < 0.2
    real = score_votes(draw_votes(popular[~is_test], rng), draw_votes(popular[is_test], rng))

    header = ["Learner", "Planted", "Learnt per CPU s", "MovieLens", "Learnt per CPU s"]
    write_table("votes", header, [[name, *planted[name], *real[name]] for name in planted])


def to_stream(ratings: pd.DataFrame) -> list:
    return list(ratings[["user", "item", "rating"]].itertuples(index=False, name=None))


def rmse(model, stream: list, keep_learning: bool = False) -> float:
    errors = []
    for user, item, rating in stream:
        errors.append(model.predict_one(user, item) - rating)
        if keep_learning:
            model.learn_one(user, item, rating)
    return float(np.nan_to_num(np.sqrt(np.mean(np.square(errors))), nan=np.inf))


def score_ratings(ratings: pd.DataFrame, settings: list) -> list[str]:
    """Return the best held-out and progressive RMSE among some settings, each with its speed."""
    stream = to_stream(ratings)
    shuffled = [stream[i] for i in np.random.default_rng(0).permutation(len(stream))]
    test, train = shuffled[: len(stream) // 5], shuffled[len(stream) // 5 :]
    loops = [timed(rmse, model.clone(), stream, True) for model in settings]
    runs = [timed(learn_stream, model.clone(), train) for model in settings]
    held_out = min(rmse(model, test) for model, _ in runs)
    return [
        f"{held_out:.3f}",
        format_rate(len(train), fastest(runs)[1]),
        f"{min(loops)[0]:.3f}",
        format_rate(len(stream), fastest(loops)[1]),
    ]


def measure_ratings(tables: dict[str, pd.DataFrame]) -> None:
    learners = {
        "RatingRanker": [RatingRanker()] * len(LEARNING_RATES),  # to be timed as often
        "river BiasedMF": [
            reco.BiasedMF(10, optim.SGD(rate), optim.SGD(rate), seed=0) for rate in LEARNING_RATES
        ],
        "river Baseline": [reco.Baseline(optim.SGD(rate)) for rate in LEARNING_RATES],
    }
    rows = [
        [dataset, name, *score_ratings(ratings, settings)]
        for dataset, ratings in tables.items()
        for name, settings in learners.items()
    ]
    header = ["Data", "Learner", "Held-out RMSE", "Learnt per CPU s", "Progressive RMSE"]
    header.append("Predicted and learnt per CPU s")
    write_table("ratings", header, rows, n_labels=2)


def measure_trackers(tables: dict[str, pd.DataFrame]) -> None:
    """Measure the progressive RMSE with only some of the features that correct a prediction."""
    solve = RecentResiduals.solve
    variants = {
        "Default": [1, 1, 1, 1, 1],
        "No slopes": [1, 1, 1, 0, 0],
        "No moving means": [0, 0, 0, 1, 1],
        "Neither": [0, 0, 0, 0, 0],
    }
    rows = []
    for name, used in variants.items():
        mask = np.outer(used, [*used, 1])

        def solve_some(recent, unit, mask=mask):
            return solve(replace(recent, statistics=recent.statistics * mask), unit)

        with patch.object(RecentResiduals, "solve", solve_some):
            errors = (rmse(RatingRanker(), to_stream(each), True) for each in tables.values())
            rows.append([name, *(f"{error:.3f}" for error in errors)])
    write_table("trackers", ["Progressive RMSE", *tables], rows)


def main() -> None:
    folder = parse_data_folder(__doc__)
    tables = {
        name: pd.read_csv(find_file(folder, f"{stem}*.csv*")) for name, stem in RATINGS.items()
    }
    measure_votes(tables["MovieLens"])
    measure_ratings(tables)
    measure_trackers(tables)


if __name__ == "__main__":
    with threadpool_limits(1), np.errstate(all="ignore"):  # river's SGD overflows at a high rate
        main()
