"""Switch off one step of MixedRankings or RatingRanker at a time, and score a single refresh."""

import copy
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from streamspec import MixedRankings, RatingRanker
from streamspec.preferences import factor_fitting, mixture_fitting, ratings, spectral
from streamspec.preferences.model import INITIAL_LOADING_SIZE
from streamspec.sketches.contrast_moments import ContrastMoment
from streamspec.solvers import factors

sys.path.append(str(Path(__file__).parents[1]))
sys.path.append(str(Path(__file__).parents[2] / "tests"))
from harness import find_file, parse_data_folder, timed
from rankings import draw_votes
from results import write_table
from voting import PlantedGroups, feed

N_SEEDS, MAX_GROUPS, MAX_TEST_RECORDS = 3, 15, 5000
BARE = "`polish=False`"


class Case(NamedTuple):
    train: list
    test: list
    truth: PlantedGroups | None = None


def split(records: list, rng: np.random.Generator, truth: PlantedGroups | None = None) -> Case:
    shuffled = [records[i] for i in rng.permutation(len(records))]
    return Case(shuffled[len(records) // 5 :], shuffled[: len(records) // 5], truth)


def draw_vote_cases(movielens: pd.DataFrame, seed: int) -> Iterator[Case]:
    """Yield planted votes, and votes made from the ratings of the 100 most rated films."""
    rng, truth = np.random.default_rng(seed), PlantedGroups(10, 100, 0.1, seed)
    yield split(truth.votes(600, 250, concentration=1), rng, truth)
    popular = movielens[movielens["item"].isin(movielens["item"].value_counts().index[:100])]
    is_test = rng.random(len(popular)) < 0.2
    yield Case(draw_votes(popular[~is_test], rng), draw_votes(popular[is_test], rng))


def draw_rating_cases(movielens: pd.DataFrame, jester: pd.DataFrame, seed: int) -> Iterator[Case]:
    rng, truth = np.random.default_rng(seed), PlantedGroups(8, 100, seed=seed)
    yield split(truth.ratings(2000, 20, shares=0.8 ** np.arange(8), noise=0.7), rng, truth)
    some_users = rng.choice(jester["user"].unique(), 1000, replace=False)
    for table in (movielens, jester[jester["user"].isin(some_users)]):
        yield split(list(table[["user", "item", "rating"]].itertuples(False, None)), rng)


# Replacements for the steps


def draw_loadings(moment: ContrastMoment) -> np.ndarray:
    shape = (len(moment.first), factors.N_FACTORS)
    return np.random.default_rng(0).normal(0, INITIAL_LOADING_SIZE, shape)


def draw_groups(second, third, k, device, rng) -> spectral.GroupEstimate:
    """Scatter k groups at random around the items' mean rates of winning."""
    mean_rates = second.to_rates((second.first / second.weight)[:, None])
    rates = mean_rates + rng.normal(0, 0.2, (len(mean_rates), k))
    return spectral.GroupEstimate(rates, np.full(k, 1 / k), {})


def start_kmeans_from_tensor(model, analysis, users, counts, fit=ratings._fit_with_polish):
    """Polish as usual, but with the third moment's groups in place of the bisection."""
    cluster_users = factor_fitting.cluster_users

    def cluster_from_estimate(model, users, item_weights, k=None):
        if k:
            model = factor_fitting.place_groups(model, analysis.estimate, item_weights)
        return cluster_users(model, users, item_weights)

    with patch.object(factor_fitting, "cluster_users", cluster_from_estimate):
        return fit(model, analysis, users, counts)


def quadruple_steps(function: Callable) -> Callable:
    return lambda *arguments, steps: function(*arguments, 4 * steps)


RANDOM_GROUPS = patch.object(spectral, "_solve_by_tensor", draw_groups)
RANDOM_LOADINGS = patch.object(ratings, "init_loadings", draw_loadings)
NO_RANK_ESTIMATE = patch.object(ContrastMoment, "estimate_rank", lambda moment: MAX_GROUPS)
VOTE_VARIANTS = {
    "Default": [],
    "Random groups for the tensor step": [RANDOM_GROUPS],
    "The same, with four times the EM steps": [
        RANDOM_GROUPS,
        patch.object(mixture_fitting, "run_em", quadruple_steps(mixture_fitting.run_em)),
    ],
    "Random first loadings": [
        patch("streamspec.preferences.rankings.init_loadings", draw_loadings)
    ],
    "No rank estimate": [NO_RANK_ESTIMATE],
    BARE: [],
    "No momentum in EM": [patch.object(mixture_fitting, "EM_MOMENTUM", 0)],
    "No Kemeny reordering": [patch.object(mixture_fitting, "MIN_REORDERING_VOTES", np.inf)],
}
RATING_VARIANTS = {
    "Default": [],
    "Random first loadings": [RANDOM_LOADINGS],
    "The same, with four times the steps": [
        RANDOM_LOADINGS,
        patch.object(
            factor_fitting,
            "run_variational_bayes",
            quadruple_steps(factor_fitting.run_variational_bayes),
        ),
    ],
    "No rank estimate": [NO_RANK_ESTIMATE],
    "k-means started by the tensor step": [
        patch.object(ratings.RatingAlgorithm, "second_moment_only", False),
        patch.object(ratings, "_fit_with_polish", start_kmeans_from_tensor),
    ],
    BARE: [],
    "No floor on the loadings' variance": [patch.object(factors, "MIN_LOADING_VARIANCE", 1e-4)],
}


# Scoring


def score_votes(snapshot, votes: list) -> float:
    return np.mean([np.log(snapshot.predict_proba_one(x)[y]) for x, y in votes])


def score_ratings(snapshot, stream: list) -> float:
    errors = [snapshot.predict_one(user, item) - rating for user, item, rating in stream]
    return np.sqrt(np.mean(np.square(errors)))


def measure(kind: type, variants: dict, score: Callable, cases: Iterator[Case]) -> np.ndarray:
    """Return for each variant the Kendall distance, each case's score and groups, and seconds."""
    figures, seconds = {name: [] for name in variants}, dict.fromkeys(variants, 0.0)
    for train, test, truth in cases:
        unsolved = {
            polish: feed(kind(MAX_GROUPS, polish=polish, refresh_every=10**9), train)
            for polish in (True, False)
        }
        copy.deepcopy(unsolved[True]).refresh()  # so that no variant pays for compiling
        for name, patches in variants.items():
            model = copy.deepcopy(unsolved[name != BARE])
            with ExitStack() as stack:
                for each in patches:
                    stack.enter_context(each)
                seconds[name] += timed(model.refresh)[1]
            snapshot = model.snapshot()
            if truth:
                figures[name].append(truth.error(model))
            figures[name] += [score(snapshot, test[:MAX_TEST_RECORDS]), len(snapshot.ids)]
    return np.array([[*figures[name], seconds[name]] for name in variants])


def write_means(name: str, variants: dict, cases: list[str], runs: list[np.ndarray]) -> None:
    rows = []
    for variant, figures in zip(variants, np.mean(runs, axis=0), strict=True):
        distance, by_case, seconds = figures[0], figures[1:-1].reshape(-1, 2), figures[-1]
        cells = [f"{score:.3f} ({n_groups:.1f})" for score, n_groups in by_case]
        rows.append([variant, f"{distance:.3f}", *cells, f"{seconds:.2f}"])
    write_table(name, ["Variant", "Kendall distance", *cases, "CPU s"], rows)


def main() -> None:
    folder = parse_data_folder(__doc__)
    movielens, jester = (
        pd.read_csv(find_file(folder, f"{stem}*.csv*")) for stem in ("movielens", "jester")
    )
    runs = [
        measure(MixedRankings, VOTE_VARIANTS, score_votes, draw_vote_cases(movielens, seed))
        for seed in range(N_SEEDS)
    ]
    write_means("ablation-votes", VOTE_VARIANTS, ["Planted", "MovieLens"], runs)

    cases = (draw_rating_cases(movielens, jester, seed) for seed in range(N_SEEDS))
    runs = [measure(RatingRanker, RATING_VARIANTS, score_ratings, each) for each in cases]
    write_means("ablation-ratings", RATING_VARIANTS, ["Planted", "MovieLens", "Jester"], runs)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
