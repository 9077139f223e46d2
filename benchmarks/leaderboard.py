"""Compare the leaderboard with online Elo and with evalica, on one thread."""

import copy
import math
import sys
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import evalica
import numpy as np
import pandas as pd
from harness import fastest, find_file, format_rate, learn_stream, parse_data_folder, timed
from results import write_table
from threadpoolctl import threadpool_limits

from streamspec import MixedRankings
from streamspec.preferences import overall
from streamspec.sketches import user_totals
from streamspec.solvers.influence import limit_influence

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from voting import PlantedGroups

OUTCOMES = {"left": 1.0, "right": 0.0, "tie": 0.5}
WINNERS = {1.0: evalica.Winner.X, 0.0: evalica.Winner.Y, 0.5: evalica.Winner.Draw}
ELO_STEPS = (2, 4, 8, 16, 32, 64)
HALF_LIFE = 1000
N_RESAMPLES, N_SPLITS, N_SPLIT_RESAMPLES = 1000, 10, 200


class Elo:
    """The classic update, with a step of k points."""

    def __init__(self, k: float) -> None:
        self.k, self.points = k, defaultdict(float)

    def predict_proba_one(self, x: dict) -> dict:
        left = 1 / (1 + 10 ** ((self.points[x["right"]] - self.points[x["left"]]) / 400))
        return {True: left, False: 1 - left}

    def predict_one(self, x: dict) -> bool:
        return self.points[x["left"]] > self.points[x["right"]]

    def learn_one(self, x: dict, y: float) -> None:
        step = self.k * (y - self.predict_proba_one(x)[True])
        self.points[x["left"]] += step
        self.points[x["right"]] -= step


# Predicting each vote before learning it


def progressive_log_loss(model, votes: list) -> float:
    total = 0.0
    for x, y in votes:
        shares = model.predict_proba_one(x)
        total -= y * math.log(shares[True]) + (1 - y) * math.log(shares[False])
        model.learn_one(x, y)
    return total / len(votes)


def measure_log_loss(votes: list) -> None:
    rng = np.random.default_rng(0)
    streams = {
        "llmfao": votes,
        "llmfao, shuffled": [votes[i] for i in rng.permutation(len(votes))],
        "One planted order": PlantedGroups(1, 50, 0.9).votes(500),
        "Three planted orders": PlantedGroups(3, 50, 0.7).votes(500),
    }
    rows = []
    for name, stream in streams.items():
        ours = fastest(timed(progressive_log_loss, MixedRankings(), stream) for _ in range(2))
        elo = min(timed(progressive_log_loss, Elo(k), stream) for k in ELO_STEPS)
        rates = (format_rate(len(stream), seconds) for _, seconds in (ours, elo))
        rows.append([name, f"{ours[0]:.3f}", f"{elo[0]:.3f}", *rates])
    header = ["Votes", "MixedRankings", "Elo", "MixedRankings, per CPU s", "Elo, per CPU s"]
    write_table("online-votes", header, rows)


# Intervals. Each method returns a frame by item, with a score and the ends of its interval.


def fit_leaderboard(votes: list, n_resamples: int = 0) -> pd.DataFrame:
    board = learn_stream(MixedRankings(), votes).snapshot().leaderboard()
    return pd.DataFrame(board).set_index("item")[["score", "low", "high"]]


def to_columns(votes: list) -> tuple[list, list, list]:
    return tuple(
        map(list, zip(*((x["left"], x["right"], WINNERS[y]) for x, y in votes), strict=True))
    )


def to_log_odds(strengths: pd.DataFrame) -> pd.DataFrame:
    """Centre the logarithms of each row of Bradley-Terry strengths."""
    scores = np.log(strengths.clip(lower=1e-9))
    return scores.sub(scores.mean(axis=1), axis=0)


def fit_evalica(votes: list) -> pd.Series:
    fit = evalica.bradley_terry(*to_columns(votes), weights=[x.get("count", 1.0) for x, _ in votes])
    return to_log_odds(fit.scores.to_frame().T).iloc[0]


def summarize_resamples(votes: list, strengths: pd.DataFrame) -> pd.DataFrame:
    low, high = (to_log_odds(strengths).quantile(q) for q in (0.025, 0.975))
    return pd.DataFrame({"score": fit_evalica(votes), "low": low, "high": high})


def bootstrap_votes(votes: list, n_resamples: int) -> pd.DataFrame:
    settings = {"n_resamples": n_resamples, "bootstrap_method": "percentile", "random_state": 0}
    result = evalica.bootstrap(evalica.bradley_terry, *to_columns(votes), **settings)
    return summarize_resamples(votes, result.distribution)


def bootstrap_users(votes: list, n_resamples: int) -> pd.DataFrame:
    rng, columns = np.random.default_rng(0), to_columns(votes)
    users, names = pd.factorize(np.array([x["user"] for x, _ in votes]))
    draws = rng.multinomial(len(names), np.ones(len(names)) / len(names), n_resamples)
    fits = [evalica.bradley_terry(*columns, weights=(1.0 * d[users]).tolist()) for d in draws]
    return summarize_resamples(votes, pd.DataFrame([fit.scores for fit in fits]))


def measure_agreement(fit, votes: list, rng: np.random.Generator) -> float:
    """Fit two random halves of the users, and return the share of scores that agree at 95%."""
    users = sorted({x["user"] for x, _ in votes})
    chosen = set(rng.permutation(users)[: len(users) // 2].tolist())
    halves = ([v for v in votes if (v[0]["user"] in chosen) == side] for side in (True, False))
    first, second = (fit(half, N_SPLIT_RESAMPLES) for half in halves)
    margins = np.hypot(
        (first.high - first.low).sort_index(), (second.high - second.low).sort_index()
    )
    return float(((first.score - second.score).abs().sort_index() <= margins / 2).mean())


def measure_intervals(votes: list) -> None:
    methods = {
        "MixedRankings": fit_leaderboard,
        "evalica's bootstrap of votes": bootstrap_votes,
        "evalica, with users resampled": bootstrap_users,
    }
    rows, reference = [], fit_evalica(votes)
    for name, fit in methods.items():
        board, seconds = timed(fit, votes, N_RESAMPLES)
        rng = np.random.default_rng(0)
        agreement = np.mean([measure_agreement(fit, votes, rng) for _ in range(N_SPLITS)])
        width, gap = (board.high - board.low).median(), (board.score - reference).abs().max()
        rows.append([name, f"{gap:.2f}", f"{width:.2f}", f"{agreement:.0%}", f"{seconds:.2f}"])
    header = ["Method", "Largest gap to evalica", "Median width", "Halves that agree", "CPU s"]
    write_table("intervals", header, rows)


# One user against the board


def limit_without_breadth(terms, *others):
    return limit_influence(terms._replace(breadth=None), *others)


def measure_rigging(votes: list) -> None:
    rng, order = np.random.default_rng(0), fit_evalica(votes).sort_values().index.tolist()
    pairs = [rng.choice(len(order), 2, replace=False).tolist() for _ in range(20_000)]
    snapshot = learn_stream(MixedRankings(), votes).snapshot()

    def vote(a: int, b: int, y: float) -> tuple:
        return {"user": "bot", "left": order[a], "right": order[b]}, y

    repeats = [vote(0, -1, 1.0)] * 500
    shares = [snapshot.predict_proba_one(vote(a, b, 1)[0])[True] for a, b in pairs]
    agreeing = [
        (vote(a, b, y)[0] | {"count": 100 * abs(1 - y - share)}, y)
        for (a, b), share in zip(pairs, shares, strict=True)
        for y in (0.0, 1.0)
    ]
    few_votes = [
        ({"user": -n, "left": order[5 * n], "right": "new"}, float(n > 2)) for n in range(1, 9)
    ]
    wins = [({"user": "bot", "left": "new", "right": order[a]}, 1.0) for a, _ in pairs[:500]]
    cases = {
        "500 repeats": (votes, repeats),
        "20,000 reversed": (votes, [vote(a, b, float(a < b)) for a, b in pairs]),
        "2,000,000 that agree": (votes, agreeing),
        "500 wins for a newcomer": (votes + few_votes, wins),
        "500 repeats against one judge": ([(x | {"user": 0}, y) for x, y in votes], repeats),
    }
    variants = {
        "MixedRankings": nullcontext(),
        "Without the limit on exposure": patch.object(
            user_totals, "measure_crowding", lambda _: 0.0
        ),
        "Without counting pairs": patch.object(overall, "limit_influence", limit_without_breadth),
    }
    rows = []
    for name, change in variants.items():
        rows.append([name])
        with change:
            for honest, attack in cases.values():
                model = learn_stream(MixedRankings(), honest)
                before, after = (
                    pd.DataFrame(each.snapshot().leaderboard()).set_index("item")
                    for each in (model, learn_stream(copy.copy(model), attack))
                )
                narrowing = ((after.high - after.low) / (before.high - before.low)).min()
                rows[-1].append(f"{(after.score - before.score).abs().max():.2f} ({narrowing:.2f})")
    shifts = (
        fit_evalica(honest + attack) - fit_evalica(honest) for honest, attack in cases.values()
    )
    rows.append(["evalica", *(f"{shift.abs().max():.2f}" for shift in shifts)])
    write_table("rigging", ["Learner", *cases], rows)


# Rises and falls


def measure_moves() -> None:
    """Let 20 items stay for 100 half-lives, and then move each of ten in turn, up or down."""
    rows = []
    for change in (1.0, 2.0):
        rng, model = np.random.default_rng(0), MixedRankings(1, half_life=HALF_LIFE)
        scores, starts = rng.normal(0, 0.7, 20), {}
        for n in range(140 * HALF_LIFE):
            if n >= 100 * HALF_LIFE and n % (4 * HALF_LIFE) == 0:
                item = len(starts)
                starts[item] = n
                scores[item] -= change * np.sign(scores[item])
            a = int(rng.integers(20))
            b = (a + int(rng.integers(1, 20))) % 20
            x = {"user": int(rng.integers(300)), "left": a, "right": b}
            model.learn_one(x, bool(rng.logistic() < scores[a] - scores[b]))
        ages = [(e.item, e.n_seen - starts.get(e.item, np.inf)) for e in model.events if e.score]
        delays = {item: age / HALF_LIFE for item, age in reversed(ages) if age > 0}
        n_false = sum(age <= 0 for _, age in ages)
        rows.append(
            [change, f"{len(delays)} of 10", f"{np.median(list(delays.values())):.1f}", n_false]
        )
    write_table("moves", ["Change of log-odds", "Announced", "Median delay", "False events"], rows)


def main() -> None:
    table = pd.read_csv(find_file(parse_data_folder(__doc__), "llmfao*.csv*"))
    votes = [
        ({"user": row.worker, "left": row.left, "right": row.right}, OUTCOMES[row.winner])
        for row in table.itertuples()
    ]
    measure_log_loss(votes)
    measure_intervals(votes)
    measure_rigging(votes)
    measure_moves()


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
