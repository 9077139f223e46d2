"""Predict each row of a stream and then learn it, with SpectralExperts and river, on one thread."""

from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from harness import find_file, format_rate, parse_data_folder, timed
from results import write_table
from river import datasets, forest, linear_model, optim, preprocessing, tree
from threadpoolctl import threadpool_limits

from streamspec import SpectralExperts
from streamspec.experts import drift

N_ROWS, N_UNSCORED = 20_000, 100
LEARNING_RATES = (0.001, 0.01, 0.1)
TABLES = {  # the file, the target and the features
    "Bike rentals": ("bike_hour", "cnt", "yr hr workingday weathersit temp hum windspeed season"),
    "Diamonds": ("diamonds", "price", "carat depth table color clarity"),
    "Taxi fares": ("nyc_taxi", "fare_amount", "trip_distance RatecodeID passenger_count"),
    "Insurance": ("insurance", "charges", "age bmi children sex smoker"),
}


def read_streams(folder: Path) -> dict[str, list]:
    """Return each stream's rows in their own order, with numbers as the only features."""
    streams = {}
    for name, (file, target, features) in TABLES.items():
        frame = pd.read_csv(find_file(folder, f"{file}*.csv*"))[:N_ROWS]
        design = pd.get_dummies(frame[features.split()], drop_first=True).astype(float)
        streams[name] = list(zip(design.to_dict("records"), frame[target].tolist(), strict=True))
    friedman = datasets.synth.FriedmanDrift("gra", position=(6000, 13_000), seed=1)
    return streams | {
        "Friedman": list(friedman.take(N_ROWS)),
        "Approval polls": list(datasets.TrumpApproval()),
        "Water flow": [({"hour": x["Time"].hour}, y) for x, y in datasets.WaterFlow()],
        "Chick weights": list(datasets.ChickWeights()),
    }


def ask_then_learn(model, rows, method: str = "predict_one"):
    ask, answers = getattr(model, method), []
    for x, y in rows:
        answers.append(ask(x))
        model.learn_one(x, y)
    return np.array(answers[N_UNSCORED:], float)


def measure(model, rows) -> tuple[float, float]:
    """Return the RMSE and the CPU seconds."""
    predictions, seconds = timed(ask_then_learn, model, rows)
    errors = predictions - [y for _, y in rows[N_UNSCORED:]]
    return float(np.nan_to_num(np.sqrt(np.mean(errors**2)), nan=np.inf)), seconds


def scaled(model):
    return preprocessing.StandardScaler() | model


def compare_with_river(streams) -> None:
    errors, speeds = [], []
    for name, rows in streams.items():
        low, high = ask_then_learn(SpectralExperts(), rows, "predict_interval_one").T
        targets = np.array([y for _, y in rows[N_UNSCORED:]])
        cover = np.mean((low <= targets) & (targets <= high))
        lines = (
            linear_model.LinearRegression(optim.SGD(rate), intercept_lr=rate)
            for rate in LEARNING_RATES
        )
        results = [
            measure(SpectralExperts(), rows),
            min(measure(scaled(line), rows) for line in lines),
            measure(scaled(tree.HoeffdingTreeRegressor()), rows),
            measure(scaled(forest.ARFRegressor(seed=0)), rows),
        ]
        figures = [f"{error:,.{2 if error < 100 else 0}f}" for error, _ in results]
        errors.append([name, f"{len(rows):,}", f"{cover:.1%}", *figures])
        speeds.append([name, *(format_rate(len(rows), seconds) for _, seconds in results)])
    learners = ["SpectralExperts", "Line", "Hoeffding tree", "Adaptive forest"]
    write_table("drift-errors", ["RMSE", "Rows", "Cover", *learners], errors)
    write_table("drift-speeds", ["Rows per CPU s", *learners], speeds)


def draw_steps(n_rows: int = 10_000, n_features: int = 10) -> list:
    """Return rows of a line whose level or first slope takes a step every 500 rows, in turn."""
    rng, n_steps = np.random.default_rng(0), n_rows // 500
    x, steps = rng.normal(size=(n_rows, n_features)), rng.normal(0, 2, n_steps)
    level, slope = (steps * np.eye(2)[:, np.arange(n_steps) % 2]).cumsum(axis=1).repeat(500, axis=1)
    y = x @ rng.normal(size=n_features) + level + slope * x[:, 0] + rng.normal(size=n_rows)
    return [(dict(enumerate(row)), target) for row, target in zip(x.tolist(), y, strict=True)]


def ablate(streams) -> None:
    def without(position: int):
        return patch.object(
            drift, "FILTERS", drift.FILTERS[:position] + drift.FILTERS[position + 1 :]
        )

    filters = ["level", "reverting", "slow", "medium", "fast"]
    variants = {"`follow_drift=False`": (nullcontext(), {"follow_drift": False})}
    variants |= {f"No {name} filter": (without(i), {}) for i, name in enumerate(filters)}
    variants["No gate where the line wins"] = (
        patch.object(drift.Follower, "start", drift.Follower),
        {},
    )
    streams = streams | {"Planted steps": draw_steps()}
    defaults = [measure(SpectralExperts(), rows)[0] for rows in streams.values()]
    table = []
    for name, (change, settings) in variants.items():
        with change:
            errors = [measure(SpectralExperts(**settings), rows)[0] for rows in streams.values()]
        table.append([name, *(f"{ratio:.2f}" for ratio in np.divide(errors, defaults))])
    write_table("ablation-drift", ["RMSE over the default's", *streams], table)


def measure_shifts(n_runs: int = 20, n_before: int = 3000, n_after: int = 300) -> None:
    """Change the level or the shares of two tariffs, and count the rows until an event."""
    changes = {  # the shift in noise widths, and the first tariff's share
        "Level, by 1 noise width": (1, 0.3),
        "Level, by 10": (10, 0.3),
        "Share, from 30% to 70%": (0, 0.7),
        "Share, from 30% to 0": (0, 0.0),
    }
    table = []
    for name, (shift, share) in changes.items():
        delays, n_false = [], 0
        for seed in range(n_runs):
            rng, is_after = np.random.default_rng(seed), np.arange(n_before + n_after) >= n_before
            km = rng.uniform(1, 20, len(is_after))
            is_first = rng.random(len(km)) < np.where(is_after, share, 0.3)
            fares = np.where(is_first, 10 + 4 * km, 3 + 2 * km) + rng.normal(size=len(km))
            model = SpectralExperts()
            model.learn_many(km[:, None], fares + shift * is_after)
            rows = [event.n_seen - n_before for event in model.events if event.since]
            delays.append(min((row for row in rows if row > 0), default=np.inf))
            n_false += sum(row <= 0 for row in rows)
        table.append([name, f"{np.median(delays):.0f}", f"{max(delays):.0f}", str(n_false)])
    write_table("drift-shifts", ["Change", "Median delay", "Longest", "False alarms"], table)


def main() -> None:
    streams = read_streams(parse_data_folder(__doc__))
    compare_with_river(streams)
    measure_shifts()
    ablate(streams)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
