"""Compare SpectralExperts with batch EM and river's regressors, on one thread."""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from harness import find_file, format_rate, learn_stream, parse_data_folder, timed
from results import write_table
from river import linear_model, optim, preprocessing, tree
from scipy.optimize import linear_sum_assignment
from scipy.special import logsumexp, softmax
from threadpoolctl import threadpool_limits

from streamspec import SpectralExperts

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from regimes import PlantedExperts

DATASETS = {  # the target, the features, and the number of random splits
    "insurance": ("charges", "age bmi children sex smoker", 3),
    "bike_hour": ("cnt", "yr hr workingday weathersit temp hum windspeed season", 3),
    "diamonds": ("price", "carat depth table color clarity", 1),
}
LEARNING_RATES = (0.0003, 0.003, 0.01)
STARTS, STEPS = 10, 200  # of batch EM
N_PROBLEMS, N_ROWS, N_FEATURES, N_EXPERTS = 5, 100_000, 10, 3  # of the planted data


def batch_em(x, y, k: int, gated: bool):
    """Fit all the rows at once, and keep the best of several random starts.

    Returns the lines, (k, 1 + n_features), and a function that predicts. The gate is fitted by
    Newton steps under Böhning's bound on the Hessian.
    """
    centre, scale, rng, fits = x.mean(0), x.std(0), np.random.default_rng(0), []

    def design(x):
        return np.c_[np.ones(len(x)), (x - centre) / scale]

    z, ridge = design(x), 1e-6 * np.eye(x.shape[1] + 1)
    bound = 2 * np.linalg.solve(z.T @ z + ridge, z.T)
    common = bound @ y / 2
    for _ in range(STARTS):
        spread = np.std(y - z @ common)
        lines = common + rng.normal(size=(k, len(common))) * spread / len(common) ** 0.5
        noise, gate, score = np.full((k, 1), spread**2), np.zeros_like(lines), -np.inf
        for _ in range(STEPS):
            logits = gate @ z.T
            joint = logits - ((y - lines @ z.T) ** 2 / noise + np.log(noise)) / 2
            before, score = score, np.mean(logsumexp(joint, 0) - logsumexp(logits, 0))
            if abs(score - before) < 1e-6:
                break
            posterior = softmax(joint, 0) + 1e-12
            lines = np.array([np.linalg.solve(z.T * w @ z + ridge, z.T * w @ y) for w in posterior])
            noise = np.average((y - lines @ z.T) ** 2, 1, posterior)[:, None] + 1e-6 * spread**2
            if gated:
                for _ in range(3):
                    gate += (posterior - softmax(gate @ z.T, 0)) @ bound.T
            else:
                gate[:, 0] = np.log(posterior.mean(1))
        fits.append((score, lines, gate))
    _, lines, gate = max(fits, key=lambda fit: fit[0])
    slopes = lines[:, 1:] / scale

    def predict(x):
        return (softmax(gate @ design(x).T, 0) * (lines @ design(x).T)).sum(0)

    return np.c_[lines[:, 0] - slopes @ centre, slopes], predict


def measure_planted() -> None:
    runs = defaultdict(list)
    for seed in range(N_PROBLEMS):
        truth = PlantedExperts(N_FEATURES, N_EXPERTS, 0.1**0.5, seed=seed)
        x, y, _ = truth.draw(N_ROWS)
        model, seconds = timed(learn_stream, SpectralExperts(N_EXPERTS), to_stream(x, y))
        runs["SpectralExperts"].append((truth.error(model), seconds))
        (lines, _), seconds = timed(batch_em, x, y, N_EXPERTS, False)
        distances = ((truth.lines[:, None] - lines) ** 2).mean(axis=2)
        error = distances[linear_sum_assignment(distances)].mean() ** 0.5
        runs["Batch EM"].append((error, seconds))
    rows = []
    for name, results in runs.items():
        error, seconds = np.median(results, axis=0)
        rows.append([name, f"{error:.4f}", format_rate(N_ROWS, seconds)])
    write_table("experts-planted", ["Learner", "Error", "Rows per CPU s"], rows)


def to_dicts(x):
    return [{f"x{i}": value for i, value in enumerate(row)} for row in x.tolist()]


def to_stream(x, y):
    return list(zip(to_dicts(x), y.tolist(), strict=True))


def run_learners(x, y, x_test):
    """Yield each learner's name, its predictions and its CPU seconds, once for each setting."""
    stream, test_rows = to_stream(x, y), to_dicts(x_test)

    def run(model):
        _, seconds = timed(learn_stream, model, stream)
        return np.array([model.predict_one(row) for row in test_rows]), seconds

    yield "SpectralExperts", *run(SpectralExperts(N_EXPERTS))
    (_, predict), seconds = timed(batch_em, x, y, N_EXPERTS, True)
    yield "Batch EM with a gate", predict(x_test), seconds
    hoeffding_tree = preprocessing.StandardScaler() | tree.HoeffdingTreeRegressor()
    yield "river HoeffdingTreeRegressor", *run(hoeffding_tree)
    for rate in LEARNING_RATES:
        line = preprocessing.StandardScaler() | linear_model.LinearRegression(optim.SGD(rate))
        yield "river LinearRegression", *run(line)


def score_split(x, y, seed: int) -> dict[str, tuple[float, float]]:
    """Return each learner's best RMSE over that of least squares, and its seconds per row."""
    order = np.random.default_rng(100 + seed).permutation(len(y))
    train, test = np.split(order, [len(y) * 4 // 5])
    z = np.c_[np.ones(len(y)), x]
    baseline = np.linalg.norm(z[test] @ np.linalg.lstsq(z[train], y[train])[0] - y[test])
    runs = defaultdict(list)
    for name, predictions, seconds in run_learners(x[train], y[train], x[test]):
        runs[name].append((np.linalg.norm(predictions - y[test]) / baseline, seconds / len(train)))
    return {name: min(results) for name, results in runs.items()}


def measure_real(folder: Path) -> None:
    header, cells = ["Learner"], defaultdict(list)
    for dataset, (target, features, n_splits) in DATASETS.items():
        frame = pd.read_csv(find_file(folder, f"{dataset}.csv*"))
        x = pd.get_dummies(frame[features.split()], drop_first=True).to_numpy(float)
        splits = [score_split(x, frame[target].to_numpy(float), seed) for seed in range(n_splits)]
        header += [dataset, "Rows per CPU s"]
        for name in splits[0]:
            ratio, seconds = np.mean([split[name] for split in splits], axis=0)
            cells[name] += [f"{ratio:.3f}", format_rate(1, seconds)]
    write_table("experts-real", header, [[name, *row] for name, row in cells.items()])


def main() -> None:
    folder = parse_data_folder(__doc__)
    measure_planted()
    measure_real(folder)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
