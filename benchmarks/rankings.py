"""Votes beside choix and ratings beside river.reco, on one thread. Prints Markdown tables."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from time import process_time

import choix
import numpy as np
import pandas as pd
from river import optim, reco
from scipy.special import log_expit
from threadpoolctl import threadpool_limits

from streamspec import MixedRankings, RatingRanker

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from voting import Crowd, feed, fit

RATES = (0.005, 0.015, 0.04)
RANKINGS = {
    "MixedRankings": {},
    "polish=False": {"polish": False},
    'method="novel_pairs"': {"method": "novel_pairs"},
    'method="novel_pairs", polish=False': {"method": "novel_pairs", "polish": False},
    "n_rankings=1": {"n_rankings": 1},
}


def timed(work: Callable, *arguments, runs: int = 3):
    """The fastest run leaves out compiling, and most of a shared machine's noise."""
    seconds = []
    for _ in range(runs):
        started, result = process_time(), work(*arguments)
        seconds.append(process_time() - started)
    return result, min(seconds)


def race_votes(train: list, test: list, n_items: int, crowd: Crowd | None = None) -> None:
    print("\n| Learner | Groups | Log-probability | Kendall distance | Votes per CPU s |")
    print("|---|--:|--:|--:|--:|")
    for name, settings in RANKINGS.items():
        model, seconds = timed(lambda given: fit(MixedRankings(**given), train), settings)
        snapshot = model.snapshot()
        score = np.mean([np.log(snapshot.predict_proba_one(x)[y]) for x, y in test])
        distance = f"{crowd.error(model):.4f}" if crowd and len(snapshot.ids) > 1 else ""
        cells = (name, len(snapshot.ids), f"{score:.3f}", distance, rate(train, seconds))
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    def bradley_terry() -> np.ndarray:
        wins = np.zeros((n_items, n_items))
        np.add.at(wins, winners_and_losers(train), 1)
        return choix.ilsr_pairwise_dense(wins, alpha=0.1)

    (strengths, seconds), (winners, losers) = timed(bradley_terry), winners_and_losers(test)
    score = log_expit(strengths[winners] - strengths[losers]).mean()
    print(f"| choix, in one batch | 1 | {score:.3f} | | {rate(train, seconds)} |")


def race_ratings(table: pd.DataFrame, rng: np.random.Generator) -> None:
    """river's models get the best of three learning rates, chosen on the held-out ratings."""
    rows = list(table[["user", "item", "rating"]].itertuples(index=False, name=None))
    shuffled = [rows[i] for i in rng.permutation(len(rows))]
    test, train = shuffled[: len(rows) // 5], shuffled[len(rows) // 5 :]

    def rmse(model, stream: list, learning: bool = False) -> float:
        errors = []
        for user, item, rating in stream:
            errors.append(model.predict_one(user, item) - rating)
            if learning:
                model.learn_one(user, item, rating)
        return float(np.nan_to_num(np.sqrt(np.mean(np.square(errors))), nan=np.inf))

    contenders = {
        "RatingRanker": [RatingRanker()],
        "polish=False": [RatingRanker(polish=False)],
        "river BiasedMF": [reco.BiasedMF(10, optim.SGD(r), optim.SGD(r), seed=0) for r in RATES],
        "river Baseline": [reco.Baseline(optim.SGD(r)) for r in RATES],
    }
    print("\n| Learner | RMSE | RMSE, predicting each rating in turn | Ratings per CPU s |")
    print("|---|--:|--:|--:|")
    for name, models in contenders.items():
        learn = fit if hasattr(models[0], "refresh") else feed
        best = min(models, key=lambda model: rmse(learn(model.clone(), train), test))
        model, seconds = timed(lambda how, start: how(start.clone(), train), learn, best)
        in_turn = min(rmse(model.clone(), rows, learning=True) for model in models)
        print(f"| {name} | {rmse(model, test):.3f} | {in_turn:.3f} | {rate(train, seconds)} |")


def votes_from(table: pd.DataFrame, rng: np.random.Generator) -> list:
    """Up to 300 of each user's pairs of unequal ratings, in random order and on random sides."""
    votes = []
    for user, own in table.groupby("user"):
        items, stars = own["item"].tolist(), own["rating"].to_numpy()
        for a, b in rng.permutation(np.argwhere(np.triu(stars[:, None] != stars)))[:300].tolist():
            a, b = (a, b) if rng.random() < 0.5 else (b, a)
            x = {"user": user, "left": items[a], "right": items[b]}
            votes.append((x, bool(stars[a] > stars[b])))
    return [votes[i] for i in rng.permutation(len(votes))]


def winners_and_losers(votes: list) -> tuple[np.ndarray, np.ndarray]:
    pairs = [(x["left"], x["right"]) if y else (x["right"], x["left"]) for x, y in votes]
    return tuple(np.array(pairs).T)


def rate(records: list, seconds: float) -> str:
    return f"{round(len(records) / seconds, -3):,.0f}"


def planted(_: argparse.Namespace) -> None:
    crowd = Crowd(10, 100, 0.1)
    votes = crowd.votes(2000, 310, concentration=1)
    race_votes(votes[20_000:], votes[:20_000], 100, crowd)


def real(options: argparse.Namespace) -> None:
    rng = np.random.default_rng(0)
    table = pd.read_csv(next(options.folder.rglob(f"{options.name}*")))
    head = table[table["item"].isin(table["item"].value_counts().index[:100])]
    head = head.assign(item=pd.factorize(head["item"])[0])
    held = rng.random(len(head)) < 0.2  # ratings, since votes made from one give each other away
    race_votes(votes_from(head[~held], rng), votes_from(head[held], rng), 100)
    race_ratings(table, rng)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(required=True)
    for part in (planted, real):
        (command := parts.add_parser(part.__name__)).set_defaults(run=part)
    command.add_argument("folder", type=Path, help="holds CSV files with user, item and rating")
    command.add_argument("name", help="how the file's name starts")
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    with threadpool_limits(1), np.errstate(all="ignore"):  # river's SGD overflows at a high rate
        main()
