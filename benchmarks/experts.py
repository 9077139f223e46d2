"""Experts beside river's regressors and batch EM, on one thread. Prints Markdown tables."""

import argparse
import sys
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
from river import linear_model, optim, preprocessing, tree
from scipy.optimize import linear_sum_assignment
from scipy.special import logsumexp, softmax
from threadpoolctl import threadpool_limits

from streamspec import SpectralExperts

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from regimes import Laws, taught

TABLES = {
    "insurance": ("charges", "age bmi children sex smoker"),
    "bike_hour": ("cnt", "yr hr workingday weathersit temp hum windspeed season"),
    "diamonds": ("price", "carat depth table color clarity"),
}
SETTINGS = {
    "SpectralExperts": {},
    "polish=False": {"polish": False},
    'method="nuclear"': {"method": "nuclear"},
    'method="nuclear", polish=False': {"method": "nuclear", "polish": False},
}
RATES, STARTS, STEPS = (0.0003, 0.003, 0.01), 10, 200


def timed(work, *arguments, **settings):
    started, result = process_time(), work(*arguments, **settings)
    return result, process_time() - started


def row(*cells) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def batch_em(x, y, k: int, gated: bool):
    """The best of ten random starts, with all the rows in memory. Returns its lines and a
    function that predicts. The gate takes Böhning's bounded steps."""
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
            claims = softmax(joint, 0) + 1e-12
            lines = np.array([np.linalg.solve(z.T * c @ z + ridge, z.T * c @ y) for c in claims])
            noise = np.average((y - lines @ z.T) ** 2, 1, claims)[:, None] + 1e-6 * spread**2
            for _ in range(3 * gated):
                gate += (claims - softmax(gate @ z.T, 0)) @ bound.T
            if not gated:
                gate[:, 0] = np.log(claims.mean(1))
        fits.append((score, lines, gate))
    _, lines, gate = max(fits, key=lambda fit: fit[0])
    slopes = lines[:, 1:] / scale

    def predict(x):
        return (softmax(gate @ design(x).T, 0) * (lines @ design(x).T)).sum(0)

    return np.c_[lines[:, 0] - slopes @ centre, slopes], predict


def planted(n: int, problems: int) -> None:
    row("Learner", "Features", "Experts", "Solved", "Median error", "Rows per CPU s")
    row("---", *["--:"] * 5)
    for d, k in ((10, 3), (30, 5), (100, 5)):
        results = {}
        for seed in range(problems):
            laws = Laws(d, k, 0.1**0.5, seed=seed)
            x, y, _ = laws.draw(n)
            rows = laws.paired(x, y)
            for name, settings in list(SETTINGS.items())[: 4 if d == 10 else 2]:
                model, seconds = timed(taught, rows, n_experts=k, **settings)
                results.setdefault(name, []).append((laws.error(model), seconds))
            if d < 100:
                (lines, _), seconds = timed(batch_em, x, y, k, False)
                apart = ((laws.lines[:, None] - lines) ** 2).mean(2)
                error = apart[linear_sum_assignment(apart)].mean() ** 0.5
                results.setdefault("Batch EM, ten starts", []).append((error, seconds))
        for name, runs in results.items():
            errors, seconds = np.transpose(runs)
            solved = f"{np.sum(errors < 0.1)} of {problems}"
            row(name, d, k, solved, f"{np.median(errors):.4f}", rate(n, np.median(seconds)))


def growth() -> None:
    sizes, laws = (10_000, 100_000, 1_000_000), Laws(10, 3, 0.1**0.5)
    rows = laws.rows(sizes[-1])
    row("Learner", *(f"Error at {n:,}" for n in sizes), "Rows per CPU s")
    row("---", *["--:"] * 4)
    for name, settings in SETTINGS.items():
        model, errors, total = SpectralExperts(3, **settings), [], 0
        for n in sizes:
            total += timed(taught, rows[model.n_seen : n], model)[1]
            errors.append(f"{laws.error(model):.4f}")
        row(name, *errors, rate(n, total))


def streamed(model, rows, test):
    started = process_time()
    for x, y in rows:
        model.learn_one(x, y)
    getattr(model, "refresh", lambda: None)()
    seconds = process_time() - started
    return np.array([model.predict_one(x) for x in test]), seconds


def contenders(x, y, unseen, features):
    """Each one's predictions and time. river's line gets the best of three learning rates."""
    rows = [
        (dict(zip(features, r, strict=True)), v)
        for r, v in zip(x.tolist(), y.tolist(), strict=True)
    ]
    test = [dict(zip(features, r, strict=True)) for r in unseen.tolist()]
    yield "SpectralExperts", [streamed(SpectralExperts(), rows, test)]
    yield "n_experts=5", [streamed(SpectralExperts(5), rows, test)]
    (_, predict), seconds = timed(batch_em, x, y, 3, True)
    yield "Batch EM with a gate, ten starts", [(predict(unseen), seconds)]
    scaled = preprocessing.StandardScaler
    hoeffding = scaled() | tree.HoeffdingTreeRegressor()
    yield "river HoeffdingTreeRegressor", [streamed(hoeffding, rows, test)]
    lines = (scaled() | linear_model.LinearRegression(optim.SGD(rate)) for rate in RATES)
    yield "river LinearRegression", [streamed(line, rows, test) for line in lines]


def real(data: Path, splits: int) -> None:
    cells = {}
    for table, (target, columns) in TABLES.items():
        frame = pd.read_csv(next(data.rglob(f"{table}.csv*")))
        design = pd.get_dummies(frame[columns.split()], drop_first=True).astype(float)
        x, y, results = design.to_numpy(), frame[target].to_numpy(float), {}
        for seed in range(splits):
            order = np.random.default_rng(100 + seed).permutation(len(y))
            train, test = np.split(order, [len(y) * 4 // 5])
            z = np.c_[np.ones(len(y)), x]
            least = np.linalg.norm(z[test] @ np.linalg.lstsq(z[train], y[train])[0] - y[test])
            for name, runs in contenders(x[train], y[train], x[test], list(design)):
                ratios = ((np.linalg.norm(p - y[test]) / least, seconds) for p, seconds in runs)
                results.setdefault(name, []).append(min(ratios))
        for name, runs in results.items():
            ratio, seconds = np.mean(runs, axis=0)
            cells.setdefault(name, []).extend([f"{ratio:.3f}", rate(len(train), seconds)])
    row("Learner", *(title for table in TABLES for title in (table, "Rows per CPU s")))
    row("---", *["--:"] * 2 * len(TABLES))
    for name, figures in cells.items():
        row(name, *figures)


def rate(n: int, seconds: float) -> str:
    return f"{float(f'{n / seconds:.2g}'):,.0f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["planted", "growth", "real"])
    parser.add_argument("data", type=Path, nargs="?", help="for real: a folder with the CSV files")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    with threadpool_limits(1):
        if given.what == "planted":
            planted(given.rows, given.repeats)
        elif given.what == "growth":
            growth()
        else:
            real(given.data, given.repeats)
