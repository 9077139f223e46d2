"""Measure SpectralExperts with one part of its method replaced or switched off, on one thread."""

import sys
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from threadpoolctl import threadpool_limits

from streamspec import SpectralExperts
from streamspec.experts import em, polish, search
from streamspec.solvers.mixture_regression import ExpertParams, gate_derivatives

sys.path.append(str(Path(__file__).parents[1]))
from harness import find_file, parse_data_folder, timed
from results import write_table

PLANTED = {  # features, experts and rows
    "Wide": (60, 4, 1400),
    "Many": (20, 8, 3000),
    "Short": (10, 3, 150),
    "Curves": (3, 3, 4000),
}
TABLES = {  # the target, and the features
    "insurance": ("charges", "age bmi children sex smoker"),
    "bike_hour": ("cnt", "yr hr workingday weathersit temp hum windspeed season"),
    "diamonds": ("price", "carat depth table color clarity"),
}
N_PROBLEMS, N_SPLITS, MAX_ROWS, N_RANDOM_STARTS = 24, 6, 4000, 3
SPECTRAL_START = polish._spectral_start


def random_starts(sample_em, estimates):
    """Return starts of the spectral one's size, with each line fitted to a few random rows."""
    width, n_rows = sample_em.data.points.shape
    rng, starts = np.random.default_rng(n_rows), []
    for spectral in SPECTRAL_START(sample_em, estimates)[:1] * N_RANDOM_STARTS:
        is_chosen = rng.random((spectral.k, n_rows)) < (width + 1) / n_rows
        fit = sample_em.fit_to_responsibilities(is_chosen * 1.0, spectral.params, is_gated=False)
        params = ExpertParams.without_gate(fit.params.lines, sample_em.line.noise_variance / 4)
        starts.append(sample_em.fit_noise(params))
    return starts


VARIANTS = {  # a patch, and the settings
    "Default": (nullcontext(), {}),
    "Three random starts for the spectral one": (
        patch.object(polish, "_spectral_start", random_starts),
        {},
    ),
    "Neither kind of start": (patch.object(polish, "_spectral_start", lambda *_: []), {}),
    "`polish=False`": (nullcontext(), {"polish": False}),
    "No swaps": (
        patch.multiple(
            polish,
            LIGHT=search.LIGHT._replace(n_swaps=0),
            THOROUGH=search.THOROUGH._replace(n_swaps=0),
        ),
        {},
    ),
    "No splits along an input": (patch.object(search, "find_split", lambda *_: None), {}),
    "No marked groups": (patch.object(search, "find_marked_groups", lambda _: []), {}),
    "No extra weight for a spike": (patch.object(em, "SPIKE_WEIGHT", 1.0), {}),
    "No squared error in the score": (patch.object(em, "SQUARED_ERROR_WEIGHT", 0.0), {}),
    "No squared error in the gate's steps": (
        patch.object(
            em, "gate_derivatives", lambda fit, data, *_: gate_derivatives(fit, data, 0.0, 0.0)
        ),
        {},
    ),
    "No momentum": (patch.object(em, "MAX_MOMENTUM", 0.0), {}),
    "A thorough search at every refresh": (
        patch.multiple(
            polish,
            LIGHT=search.THOROUGH._replace(),
            SEARCH_GROWTH=0.0,
            MIN_LIGHT_ROWS=MAX_ROWS,
            LIGHT_TOLERANCE=polish.THOROUGH_TOLERANCE,
        ),
        {},
    ),
}


def learn(x, y, k, settings):
    model = SpectralExperts(k, **settings)
    model.learn_many(x, y)
    model.refresh()
    return model


def is_solved(name: str, seed: int, settings) -> bool:
    """Say whether the experts' error is below a tenth of the spread among the planted ones."""
    (d, k, n), rng = PLANTED[name], np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (n, 1)) ** [1, 4, 7] if name == "Curves" else rng.normal(size=(n, d))
    means = rng.normal(size=(k, d + 1)) @ np.c_[np.ones(n), x].T
    y = means[rng.integers(k, size=n), np.arange(n)] + rng.normal(scale=0.1**0.5, size=n)
    snapshot = learn(x, y, k, settings).snapshot()
    found = snapshot.intercepts[:, None] + snapshot.coefficients @ x[:, snapshot.features].T
    errors = ((means[:, None] - found) ** 2).mean(axis=2)
    error = errors[linear_sum_assignment(errors)].mean()
    return len(found) == k and error < 0.1**2 * means.var(axis=0).mean()


def relative_error(x, y, seed: int, settings) -> float:
    """Return the RMSE on held-out rows over that of least squares."""
    order = np.random.default_rng(seed).permutation(len(y))
    train, test = (part[:MAX_ROWS] for part in np.split(order, [len(y) * 4 // 5]))
    z = np.c_[np.ones(len(y)), x]
    line = z[test] @ np.linalg.lstsq(z[train], y[train])[0]
    predictions = learn(x[train], y[train], 3, settings).predict_many(x[test])
    return np.linalg.norm(predictions - y[test]) / np.linalg.norm(line - y[test])


def finds_flat_fare(trips: pd.DataFrame, seed: int, settings) -> bool:
    """Say whether an expert has the airport's fare of 52, given distance and rate code."""
    trips = trips.sample(frac=1, random_state=seed)
    x = trips[["trip_distance", "RatecodeID"]]
    model = learn(x, trips["fare_amount"], 3, settings).snapshot().without_drift()
    airport = x[x["RatecodeID"] == 2].to_dict("records")
    fares = np.array([list(model.predict_experts_one(trip).values()) for trip in airport])
    return bool(np.abs(fares - 52).max(axis=0).min() < 0.5)


def read_table(folder: Path, name: str):
    target, features = TABLES[name]
    frame = pd.read_csv(find_file(folder, f"{name}.csv*"))
    design = pd.get_dummies(frame[features.split()], drop_first=True)
    return design.to_numpy(float), frame[target].to_numpy(float)


def measure(tables, trips, settings) -> list[str]:
    cells = []
    for name in PLANTED:
        n_solved = sum(is_solved(name, seed, settings) for seed in range(N_PROBLEMS))
        cells.append(f"{n_solved} of {N_PROBLEMS}")
    for x, y in tables:
        errors = [relative_error(x, y, seed, settings) for seed in range(N_SPLITS)]
        cells.append(f"{np.mean(errors):.3f}")
    n_found = sum(finds_flat_fare(trips, seed, settings) for seed in range(N_PROBLEMS))
    return [*cells, f"{n_found} of {N_PROBLEMS}"]


def main() -> None:
    folder = parse_data_folder(__doc__)
    tables, rows = [read_table(folder, name) for name in TABLES], []
    trips = pd.read_csv(find_file(folder, "nyc_taxi_2019_03.csv*"))
    for name, (change, settings) in VARIANTS.items():
        with change:
            cells, seconds = timed(measure, tables, trips, settings)
        rows.append([name, *cells, f"{seconds:.0f}"])
    write_table("ablation-experts", ["Variant", *PLANTED, *TABLES, "Flat fare", "CPU s"], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
