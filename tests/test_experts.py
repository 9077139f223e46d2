"""What the experts find in planted streams, clean and untidy."""

import numpy as np
import pytest
from regimes import PlantedExperts, fit_experts
from river import compose, datasets, evaluate, metrics

from streamspec import SpectralExperts
from streamspec.experts import sketch


@pytest.fixture(autouse=True)
def smaller_sample(monkeypatch):
    """So that the longer streams outgrow it. With four features it has some 5,500 rows."""
    monkeypatch.setattr(sketch, "MIN_SAMPLE_ROWS", 2000)


def least_squares_errors(rows):
    """Return the errors of a line that is solved afresh before each row."""
    x, y = np.array([list(x.values()) for x, _ in rows], float), np.array([y for _, y in rows])
    z = np.c_[np.ones(len(y)), (x - x.mean(0)) / x.std(0)]
    gram, cross, errors = 1e-6 * np.eye(z.shape[1]), np.zeros(z.shape[1]), []
    for inputs, target in zip(z, y, strict=True):
        errors.append(inputs @ np.linalg.solve(gram, cross) - target)
        gram, cross = gram + np.outer(inputs, inputs), cross + inputs * target
    return np.array(errors)


def prequential_errors(model, rows):
    """Return the error of predicting each row before learning it."""
    errors = []
    for x, y in rows:
        errors.append(model.predict_one(x) - y)
        model.learn_one(x, y)
    return np.array(errors)


def is_in_interval(model, x, y):
    low, high = model.predict_interval_one(x)
    return low < y < high


@pytest.mark.parametrize("method", ["centred", "nuclear"])
def test_lines_weights_and_each_noise_are_recovered(method):
    laws = PlantedExperts(noise=(0.1, 0.3, 0.6), weights=(0.5, 0.3, 0.2))
    model = fit_experts(laws.rows(3000), n_experts=50, method=method)
    snapshot, order = model.snapshot(), laws.match(model.snapshot())
    assert laws.error(model) < 0.03
    assert snapshot.weights[order] == pytest.approx(laws.weights, abs=0.03)
    assert snapshot.noise[order] == pytest.approx(laws.noise, rel=0.1)
    assert snapshot.reason.startswith("the data supports 3 of 50 experts; it predicts as one line")
    assert not snapshot.is_gated


@pytest.mark.parametrize(
    ("d", "settings", "limit"),
    [
        (6, {}, 0.003),
        (6, {"polish": False}, 0.03),
        (6, {"polish": False, "method": "nuclear"}, 0.03),
        (40, {"polish": False}, 0.05),
    ],
)
@pytest.mark.thorough
def test_the_error_goes_on_falling_long_after_the_sample_is_full(d, settings, limit):
    laws, model = PlantedExperts(d, seed=1), SpectralExperts(**settings)
    early, late = (laws.error(fit_experts(laws.rows(n), model)) for n in (6000, 90_000))
    assert late < min(limit, early / 2)


@pytest.mark.thorough
def test_the_moment_estimate_needs_neither_gaussian_features_nor_equal_noise():
    laws = PlantedExperts(6, noise=(0.1, 0.3, 0.8), seed=1)
    x = np.c_[laws.rng.choice([-1.0, 1], (60_000, 3)), laws.rng.exponential(size=(60_000, 3)) - 1]
    assert laws.error(fit_experts(laws.rows(len(x), x=x), polish=False)) < 0.12


@pytest.mark.parametrize("seed", range(2))
def test_the_moments_find_wide_experts_from_few_rows(seed):
    truth = PlantedExperts(60, 4, seed=seed)
    assert truth.error(fit_experts(truth.rows(1800), n_experts=4, refresh_every=10**6)) < 0.05


@pytest.mark.thorough
def test_collinear_powers_of_one_variable():
    for seed in (0, 2, 3):  # with seed 1, two of the curves are the same within the noise
        laws = PlantedExperts(3, seed=seed)
        x = laws.rng.uniform(-1, 1, (5000, 1)) ** [1, 4, 7]
        assert laws.error(fit_experts(laws.rows(len(x), x=x))) < 0.15


def test_parallel_lines_and_more_lines_than_features():
    laws = PlantedExperts(1, 4, noise=0.1)
    laws.lines[:] = [[0, 1], [1, 1], [2, 1], [0, -1]]
    assert laws.error(fit_experts(laws.rows(2000), n_experts=6)) < 0.02


def test_cvxpy_gives_the_same_model():
    rows, settings = PlantedExperts(2, 2).rows(2000), {"polish": False, "refresh_every": 10**6}
    fast, slow = (
        fit_experts(rows, n_experts=2, method="nuclear", solver=solver, **settings).snapshot()
        for solver in ("admm", "cvxpy")
    )
    assert len(fast.ids) == 2
    np.testing.assert_allclose(fast.lines, slow.lines, atol=1e-3)


def test_a_gate_predicts_better_and_all_the_answers_are_calibrated():
    laws = PlantedExperts(gated=True, noise=(0.1, 0.3, 0.6))
    model, (x, y, experts) = fit_experts(laws.rows(8000)), laws.draw(1500)
    snapshot, test = model.snapshot(), laws.to_rows(x, y)
    assert (snapshot.is_gated, snapshot.predicts_as_line) == (True, False)
    z = np.c_[np.ones(len(y)), x]
    line = np.linalg.norm(z @ np.linalg.lstsq(z, y)[0] - y)
    assert np.linalg.norm(model.predict_many([x for x, _ in test]) - y) < 0.8 * line
    for level in (0.5, 0.95):
        low, high = np.transpose([model.predict_interval_one(x, level) for x, _ in test])
        assert np.mean((low < y) & (y < high)) == pytest.approx(level, abs=0.035)
    responsibilities = np.array([list(model.responsibilities_one(*row).values()) for row in test])
    is_right = responsibilities.argmax(axis=1) == laws.match(snapshot)[experts]
    assert is_right.mean() == pytest.approx(responsibilities.max(axis=1).mean(), abs=0.02)

    x, grid = test[0][0], np.linspace(-15, 15, 1501)
    density = np.exp([model.log_density_one(x, y) for y in grid])
    assert np.trapezoid([density, density * grid], grid) == pytest.approx(
        [1, model.predict_one(x)], abs=1e-6
    )
    probabilities, means = model.gate_one(x), model.predict_experts_one(x)
    assert sum(probabilities[i] * means[i] for i in snapshot.ids) == pytest.approx(
        model.predict_one(x)
    )
    assert -np.inf < model.log_density_one(x, 1e30) < -1e50


@pytest.mark.parametrize(("noise", "n", "runs"), [(0.3, 600, 12), (1, 2500, 6), (0.3, 20_000, 4)])
@pytest.mark.thorough
def test_standard_errors_match_the_real_errors(noise, n, runs):
    scores = []
    for seed in range(runs):
        laws = PlantedExperts(8, 2, noise, seed=seed)
        snapshot = fit_experts(laws.rows(n), n_experts=2).snapshot()
        order = laws.match(snapshot)
        errors = laws.lines_of(snapshot)[order] - laws.lines
        scores.append(errors / laws.standard_errors_of(snapshot)[order])
    assert np.sqrt(np.mean(np.square(scores))) == pytest.approx(1, abs=0.22)


@pytest.mark.parametrize("name", ["one line", "no gate", "polls", "curve"])
def test_it_is_no_worse_than_online_least_squares_from_the_first_rows(name):
    rows = PlantedExperts(8, 1 if name == "one line" else 3).rows(1200)
    if name == "polls":
        rows = list(datasets.TrumpApproval())
    elif name == "curve":
        rows = [({"t": t / 100}, np.sin(t / 200) + x["x0"] / 10) for t, (x, _) in enumerate(rows)]
    ours, line = prequential_errors(SpectralExperts(), rows), least_squares_errors(rows)
    for part in (slice(12, 50), slice(50, None)):
        assert np.linalg.norm(ours[part]) < 1.03 * np.linalg.norm(line[part])


def test_one_line_is_least_squares_up_to_the_latest_row():
    laws, model = PlantedExperts(k=1), SpectralExperts()
    x, y, _ = laws.draw(3000)
    for row in laws.to_rows(x, y):
        model.learn_one(*row)
    snapshot, z = model.snapshot(), np.c_[np.ones(len(y)), x]
    assert snapshot.reason == "the data supports 1 of 3 experts; it predicts as one line"
    np.testing.assert_allclose(laws.lines_of(snapshot)[0], np.linalg.lstsq(z, y)[0], atol=2e-4)


def test_in_a_river_pipeline():
    model = compose.Discard("gallup") | SpectralExperts()
    error = evaluate.progressive_val_score(datasets.TrumpApproval(), model, metrics.MAE())
    assert error.get() < 0.7


@pytest.mark.parametrize("order", ["expert", "y", "x"])
@pytest.mark.thorough
def test_the_order_of_the_stream_matters_little(order):
    laws = PlantedExperts()
    x, y, experts = laws.draw(12_000)
    by = np.argsort({"expert": experts, "y": y, "x": x[:, 0]}[order], kind="stable")
    model = fit_experts(laws.to_rows(x[by], y[by]))
    assert laws.error(model) < 0.015
    assert model.snapshot().weights == pytest.approx([1 / 3] * 3, abs=0.04)


def test_heavy_tails_do_not_create_a_second_expert():
    laws = PlantedExperts(k=1)
    for tails in (0, 1):
        x, y, _ = laws.draw(2000)
        rows = laws.to_rows(x, y + tails * laws.rng.standard_t(3, len(y)))
        assert (
            fit_experts(rows, n_experts=2).snapshot().reason.startswith("the data supports 1 of 2")
        )


def test_half_the_targets_exactly_zero():
    rows = [(x, y * (i % 2)) for i, (x, y) in enumerate(PlantedExperts(k=1).rows(2000))]
    snapshot = fit_experts(rows, n_experts=2).snapshot()
    flat = np.argmin(snapshot.noise)
    assert np.abs(snapshot.lines[flat]).max() < 1e-3
    assert 1e-4 < snapshot.noise[flat] < 0.01
    assert snapshot.noise[1 - flat] == pytest.approx(0.3, rel=0.1)


@pytest.mark.thorough
def test_no_variance_collapses_on_eighteen_points_and_two():
    for seed in range(100):
        laws = PlantedExperts(1, 2, seed=seed)
        rows = laws.rows(18, weights=(1, 0)) + laws.rows(2, weights=(0, 1))
        snapshot = fit_experts(rows, n_experts=2).snapshot()
        assert np.isfinite(snapshot.lines).all()
        assert snapshot.noise.min() > 0.03


def test_exact_and_constant_targets():
    laws = PlantedExperts(noise=0)
    rows = laws.rows(500)
    assert laws.error(fit_experts(rows, n_experts=5)) < 1e-4
    flat = fit_experts([(x, 7) for x, _ in rows])
    assert (flat.predict_one(rows[0][0]), len(flat.snapshot().ids)) == (pytest.approx(7), 1)
    assert flat.snapshot().noise[0] > 0


@pytest.fixture(scope="module")
def clean():
    laws = PlantedExperts()
    rows = laws.rows(8000)
    snapshot = fit_experts(rows).snapshot()
    return laws, rows, laws.lines_of(snapshot)[laws.match(snapshot)]


def slopes(laws, snapshot):
    """Return the slopes in the true lines' order, matched without the intercepts."""
    found = laws.lines_of(snapshot)[:, 1:]
    return found[np.argsort(found[:, 0])[np.argsort(np.argsort(laws.lines[:, 1]))]]


@pytest.mark.parametrize(("shift", "unit"), [(1e9, 1), (0, 1e-12), (-1e20, 1e12)])
def test_any_origin_and_unit(clean, shift, unit):
    laws, rows, expected = clean
    moved = [({k: v * unit + shift for k, v in x.items()}, y * unit + shift) for x, y in rows]
    snapshot = fit_experts(moved).snapshot()
    np.testing.assert_allclose(slopes(laws, snapshot), expected[:, 1:], atol=2e-3)
    assert snapshot.noise / unit == pytest.approx([0.3] * 3, rel=0.05)


def test_constant_duplicated_and_one_hot_columns(clean):
    _, rows, expected = clean

    def untidy(i, x):
        hot = {f"hot{j}": float(i % 3 == j) for j in range(3)}
        return x | hot | {"one": 1, "far": 1e9, "twice": 2 * x["x0"], f"flag{i % 2}": 1}

    snapshot = fit_experts([(untidy(i, x), y) for i, (x, y) in enumerate(rows)]).snapshot()
    column = dict(zip(snapshot.features, snapshot.coefficients.T, strict=True))
    joint = np.sort(column["x0"] + 2 * column["twice"])
    np.testing.assert_allclose(joint, np.sort(expected[:, 1]), atol=3e-3)
    assert not np.any([column["one"], column["far"]])
    assert np.abs([column["hot0"], column["flag0"]]).max() < 0.05
    assert snapshot.standard_errors.max() < 0.05


def test_categories_are_learnt_and_ids_are_left_out(clean):
    laws, rows, _ = clean
    rows = [(x | {"c": "abc"[i % 3], "id": f"u{i}"}, y + i % 3) for i, (x, y) in enumerate(rows)]
    snapshot = fit_experts(rows).snapshot()
    assert snapshot.features == ("c=a", "c=b", "c=c", *laws.features)
    np.testing.assert_allclose(snapshot.coefficients[:, :3], [[-1, 0, 1]] * 3, atol=0.04)
    assert "leaves out 'id'" in snapshot.reason


def test_an_unknown_category_gets_the_average_of_the_known_ones():
    noise = np.random.default_rng(0).normal(size=600)
    rows = [({"c": "abbbb"[i % 5]}, 100 * (i % 5 == 0) + e) for i, e in enumerate(noise)]
    model = fit_experts(rows)
    for x in ({"c": "z"}, {}):
        assert model.predict_one(x) == pytest.approx(20, abs=2)
        low, high = model.predict_interval_one(x)
        assert low < 0 < 90 < high


@pytest.mark.thorough
def test_missing_cells_add_noise_to_their_own_rows_alone(clean):
    laws, rows, _ = clean
    gaps = np.random.default_rng(0).random((len(rows), 4)) < 0.15
    incomplete = [
        ({k: None if gap else v for (k, v), gap in zip(x.items(), mask, strict=True)}, y)
        for (x, y), mask in zip(rows, gaps, strict=True)
    ]
    model = fit_experts(incomplete, n_experts=5)
    assert laws.error(model) < 0.015
    assert model.snapshot().noise == pytest.approx([0.3] * 3, rel=0.07)
    inside = [is_in_interval(model, x, y) for x, y in incomplete[:800]]
    assert np.mean(inside) == pytest.approx(0.95, abs=0.025)


@pytest.mark.parametrize("was_zero", [False, True])
@pytest.mark.thorough
def test_a_feature_that_appears_late(was_zero):
    laws = PlantedExperts()
    x = laws.rng.normal(size=(12_000, 4))
    x[:7000, 3] *= not was_zero
    rows = laws.rows(len(x), x=x)
    for x, _ in rows[:7000]:
        del x["x3"]
    assert laws.error(fit_experts(rows)) < 0.015


def test_a_feature_missing_only_at_prediction_is_imputed():
    rng = np.random.default_rng(0)
    a, gap = rng.normal(size=(2, 500))
    rows = [({"a": u, "b": u + 0.1 * v}, 5 * u + v) for u, v in zip(a, gap, strict=True)]
    model = fit_experts(rows)
    assert model.predict_one({"a": 2, "never seen": 9}) == pytest.approx(10, abs=0.3)
    assert np.ptp(model.predict_interval_one({"a": 2})) == pytest.approx(3.92, rel=0.15)
    assert model.predict_one({}) == pytest.approx(5 * a.mean() + gap.mean(), abs=0.01)


@pytest.mark.parametrize("value", [1e4, 1e29])
@pytest.mark.parametrize("where", ["x", "y"])
def test_an_outlier_moves_no_expert(clean, where, value):
    laws, rows, _ = clean
    outlier = (rows[0][0] | {"x0": value}, 0) if where == "x" else (rows[0][0], value)
    model = fit_experts([*rows[:1500], outlier, *rows[1500:3000]])
    assert laws.error(model) < 0.015
    assert np.std([model.predict_one(x) - y for x, y in rows[:500]]) < 2


@pytest.mark.parametrize(("d", "n"), [(10, 8), (10, 14), (30, 20), (30, 45), (80, 100)])
def test_intervals_hold_with_hardly_more_rows_than_features(d, n):
    inside = []
    for seed in range(6):
        laws = PlantedExperts(d, 1, noise=1, seed=seed)
        model = fit_experts(laws.rows(n))
        inside += [is_in_interval(model, x, y) for x, y in laws.rows(40)]
    assert np.mean(inside) > 0.85


@pytest.mark.parametrize("k", [1, 3])
def test_an_outlying_target_between_refreshes_spoils_no_prediction(k):
    laws = PlantedExperts(k=k)
    model, rows = fit_experts(laws.rows(1100)), laws.rows(900)
    usual = np.std([model.predict_one(x) - y for x, y in rows])
    model.learn_one(rows[0][0], 999_999_999)
    assert np.sqrt(np.mean(prequential_errors(model, rows) ** 2)) < 1.05 * usual


def test_a_row_far_from_all_others_is_predicted_by_least_squares():
    snapshot = fit_experts(PlantedExperts(1, 2, gated=True, seed=3).rows(1000)).snapshot()
    near, far = (
        snapshot.predict_one({"x0": x}) - snapshot.common_line @ [1, x, 0] for x in (5, 50)
    )
    assert abs(near) > 1 > 1e-9 > abs(far)


def test_a_new_category_is_learnt_within_a_few_rows():
    laws = PlantedExperts(k=1)
    model = fit_experts([(x | {"c": "uv"[i % 2]}, y) for i, (x, y) in enumerate(laws.rows(9000))])
    rows = [
        (x | {"c": "uvw"[i % 3]}, y + 20 * (i % 3 == 2)) for i, (x, y) in enumerate(laws.rows(300))
    ]
    assert np.sum(np.abs(prequential_errors(model, rows)) > 3) <= 3


def test_two_close_values_or_mere_rounding_give_no_steep_slope():
    rows = [({"a": a, "k": [0.3, 0.1 + 0.2][a % 2]}, a + a % 3 / 5) for a in range(40)]
    rows += [({"a": 1, "b": 1.0}, 2), ({"a": 1, "b": 1.001}, 2.4)]
    assert abs(fit_experts(rows).predict_one({"a": 0, "b": 2, "k": 0.31})) < 10


@pytest.mark.thorough
def test_intervals_widen_at_once_when_a_column_vanishes():
    laws = PlantedExperts(k=1, seed=1)
    model, inside = fit_experts(laws.rows(8200)), []
    for x, y in laws.rows(2000):
        del x["x0"]
        inside.append(is_in_interval(model, x, y))
        model.learn_one(x, y)
    assert np.mean(inside) == pytest.approx(0.95, abs=0.025)
