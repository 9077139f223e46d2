"""The experts on streams that change: predictions, intervals, anomaly scores and events."""

import copy
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import product

import numpy as np
import pytest
from regimes import PlantedExperts
from river import anomaly
from scipy import stats
from test_docs import run_page

import streamspec
from streamspec import SpectralExperts
from streamspec.kernels import drift
from streamspec.pipeline.threads import running_steps_with


def learn(rows, model=None, **settings):
    model = model or SpectralExperts(**settings)
    model.learn_many([x for x, _ in rows], [y for _, y in rows])
    return model


def ask_then_learn(model, rows, ask=lambda model, x, y: model.predict_one(x) - y):
    answers = []
    for x, y in rows:
        answers.append(ask(model, x, y))
        model.learn_one(x, y)
    return np.array(answers)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def shifted(rows, by):
    return [(x, y + by) for x, y in rows]


def alerts(model):
    return [event for event in model.events if event.since]


@pytest.fixture(scope="module")
def trained():
    """A model of each kind after 3,000 steady rows, of which each test gets a copy."""
    kinds = {"line": {"k": 1, "noise": 1}, "mixture": {}, "gated": {"gated": True}}
    pairs = {name: PlantedExperts(**settings) for name, settings in kinds.items()}
    pairs = {name: (laws, learn(laws.rows(3000), target="fare")) for name, laws in pairs.items()}
    return lambda name: (copy.deepcopy(pairs[name][0]), copy.copy(pairs[name][1]))


@pytest.mark.parametrize("kind", ["line", "mixture", "gated"])
def test_a_steady_stream_has_no_correction_and_no_event(trained, kind):
    laws, model = trained(kind)
    rows, fixed = laws.rows(1000), model.clone({"follow_drift": False}, include_attributes=True)
    assert np.mean(ask_then_learn(model, rows) != ask_then_learn(fixed, rows)) < 0.05
    assert not alerts(model)


@pytest.mark.parametrize("kind", ["line", "mixture", "gated"])
@pytest.mark.parametrize("widths", [10, -100])
def test_a_level_shift_is_announced_once_and_followed_within_tens_of_rows(trained, kind, widths):
    laws, model = trained(kind)
    rows, shift = laws.rows(400), widths * laws.noise
    usual = rms([model.predict_one(x) - y for x, y in rows[50:]])
    assert rms(ask_then_learn(model, shifted(rows[:50], shift))[:2]) > abs(shift) / 4
    (event,) = alerts(model)
    assert (event.kind, event.id, event.label) == ("rose" if shift > 0 else "fell", None, "fare")
    assert 2980 < event.since <= event.n_seen <= 3020
    assert f"{event.kind} at record {event.n_seen:,}: fare; from " in str(event)
    assert rms(ask_then_learn(model, shifted(rows[50:], shift))) < 1.4 * usual
    assert alerts(model) == [event]
    assert model.snapshot().level_shift == pytest.approx(shift, rel=0.25)


def test_a_shift_of_one_noise_width_is_announced_within_tens_of_rows(trained):
    laws, model = trained("line")
    (event,) = alerts(learn(shifted(laws.rows(80), 1), model))
    assert event.score - event.previous_score == pytest.approx(1, abs=0.7)


@pytest.mark.parametrize(("weights", "kind"), [((10, 1, 1), "surged"), ((0, 1, 1), "fell")])
def test_a_change_of_shares_is_announced_and_moves_the_gate_but_no_line(trained, weights, kind):
    laws, model = trained("mixture")
    order = laws.match(model.snapshot())
    ids = [model.snapshot().ids[i] for i in order]
    (event,) = alerts(learn(laws.rows(130, weights=weights), model))
    assert (event.kind, event.id, event.incident) == (kind, ids[0], None)
    assert (event.observed > event.expected) == (kind == "surged")
    assert str(event).startswith(f"id {ids[0]} {kind} at record")

    snapshot = learn(laws.rows(300, weights=weights), model).snapshot()
    shares = np.divide(weights, sum(weights))
    assert snapshot.recent_weights[order] == pytest.approx(shares, abs=0.12)
    assert (snapshot.is_drifting, len(alerts(model))) == (False, 1)
    x, y, _ = laws.draw(300, weights=weights)
    best = rms(np.c_[np.ones(len(y)), x] @ (shares @ laws.lines) - y)
    assert rms(model.predict_many([x for x, _ in laws.to_rows(x, y)]) - y) < 1.05 * best


def test_a_slope_that_turns_is_followed(trained):
    laws, model = trained("line")
    laws.lines[0, 1] += 4
    assert rms(ask_then_learn(model, laws.rows(400))[100:]) < 1.2


def test_one_expert_of_several_may_move(trained):
    laws, model = trained("gated")
    laws.lines[2, 0] += 5
    expert, x = laws.match(model.snapshot())[2], {"x0": 2, "x1": 0, "x2": 0, "x3": 0}
    snapshot = learn(laws.rows(300), model).snapshot()
    moved = snapshot.predict_experts_one(x)[snapshot.ids[expert]]
    assert moved == pytest.approx(laws.lines[2] @ [1, 2, 0, 0, 0], abs=1)


def test_a_sorted_table_that_the_model_explains_has_no_drift():
    shops, rng = np.repeat(np.arange(8), 40), np.random.default_rng(0)
    rows = [({"shop": f"s{shop}"}, 10 * shop**2 + rng.normal()) for shop in shops]
    model = learn(rows)
    model.refresh()
    assert not model.snapshot().is_drifting


def test_outliers_are_no_shift(trained):
    laws, model = trained("line")
    rows = laws.rows(300)
    rows[20], rows[60], rows[61] = ((x, 1e6) for x, _ in rows[:3])
    errors = ask_then_learn(model, rows)
    assert rms(np.delete(errors, [20, 60, 61, 62])) < 1.3
    assert not alerts(model)


def test_a_snapshot_predicts_as_the_estimator_and_can_leave_the_drift_out(trained, tmp_path):
    laws, model = trained("gated")
    learn(shifted(laws.rows(100), 5), model).snapshot().save(tmp_path / "snapshot")
    snapshot, rows = streamspec.load(tmp_path / "snapshot"), laws.rows(200)
    for x, y in [*rows[:5], ({"x0": 1}, 0)]:
        question = {"x": x, "y": y, "level": 0.8}
        assert snapshot.answer(question) == model._answer(question)
    errors = snapshot.without_drift().predict_many([x for x, _ in rows]) - [y for _, y in rows]
    assert abs(errors.mean()) < 1
    learn(shifted(rows, 50), model)
    assert snapshot.level_shift == pytest.approx(5, abs=1)


@pytest.mark.parametrize("kind", ["line", "mixture", "gated"])
def test_the_documented_reader_of_an_export_follows_the_drift(trained, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    laws, model = trained(kind)
    rows = shifted(laws.rows(200, weights=(9, 1, 0)[: laws.k]), 2)
    streamspec.learn(learn(rows[:-1], model), rows[-1:], export="export")
    snapshot, predict = model.snapshot(), run_page("docs/export-experts.md")["predict"]
    assert snapshot.is_drifting
    assert snapshot.share_shifts.any() or kind == "line"
    for (x, _), scale in product(rows[:10], (1, 15, 300)):  # far out, the drift fades
        x = {name: scale * value for name, value in x.items()}
        assert predict(x) == pytest.approx(model.predict_one(x), abs=1e-9)


def test_a_drift_fades_for_rows_unlike_the_recent_ones(trained):
    laws, model = trained("line")
    laws.lines[0, 1] += 4
    snapshot = learn(laws.rows(300), model).snapshot()
    rows = [dict.fromkeys(laws.features, 0) | {"x0": value} for value in (1, 4, 40, 400)]
    near, *far = snapshot.predict_many(rows) - snapshot.without_drift().predict_many(rows)
    low, high = snapshot.drift_limits
    assert near == pytest.approx(4, abs=1)
    assert low < far[2] < far[1] < far[0] < high


def test_a_merge_has_no_drift_whichever_model_receives_it(trained):
    laws, steady = trained("line")
    drifting = learn(shifted(laws.rows(100), 10), copy.copy(steady))
    assert drifting.snapshot().is_drifting
    for receiver, other in ((copy.copy(steady), drifting), (copy.copy(drifting), steady)):
        receiver.merge(other)
        assert not receiver.snapshot().is_drifting


def test_an_outlying_feature_after_a_shift_spoils_no_later_prediction(trained):
    laws, model = trained("line")
    rows = shifted(laws.rows(200), 10)
    rows[100] = rows[100][0] | {"x0": 1e9}, rows[100][1]
    assert rms(ask_then_learn(model, rows)[101:]) < 1.4


def test_an_outlier_does_not_show_in_an_event(trained):
    laws, model = trained("line")
    rows = shifted(laws.rows(40), 3)
    rows[2] = rows[2][0], 1e7
    (event,) = alerts(learn(rows, model))
    assert event.score - event.previous_score == pytest.approx(3, abs=1.5)


def test_a_short_shift_is_announced_when_it_starts_and_when_it_ends(trained):
    laws, model = trained("line")
    learn(shifted(laws.rows(60), 8) + laws.rows(60), model)
    assert [event.kind for event in alerts(model)] == ["rose", "fell"]


def test_more_noise_and_rare_outcomes_are_no_shift(trained):
    laws, model = trained("line")
    laws.noise = 4
    assert not alerts(learn(laws.rows(500), model))
    rare = learn([(x, float(laws.rng.random() < 0.02)) for x, _ in laws.rows(20_000)])
    assert len(alerts(rare)) <= rare.false_alarm_rate * rare.n_seen


def test_a_row_that_is_changed_after_its_prediction_is_learnt_as_it_is(trained):
    (laws, asked), (_, unasked) = trained("gated"), trained("gated")
    for x, y in shifted(laws.rows(50), 5):
        asked.predict_one(x)
        x["x1"] += y > 5
        for model in (asked, unasked):
            model.learn_one(x, y)
    assert asked.predict_one(x) == unasked.predict_one(x)


def test_events_and_predictions_are_the_same_however_the_rows_arrive(tmp_path):
    laws = PlantedExperts(2, 2)
    rows = laws.rows(700) + shifted(laws.rows(200), 4) + laws.rows(200)
    asked, threaded, seen = SpectralExperts(), SpectralExperts(), {}
    with ThreadPoolExecutor(1) as pool, running_steps_with(threaded, pool.submit):
        for i, (x, y) in enumerate(rows):
            for model in (asked, threaded):
                model.learn_one(x, y)
                for event in model.events:  # none may change once it has been read
                    assert seen.setdefault(event.number, event) == event
            if i == 703:
                asked.save(tmp_path / "model")
    resumed = learn(rows[704:], streamspec.load(tmp_path / "model"))
    assert len(alerts(asked)) == 2
    for model in (threaded, resumed, learn(rows)):
        assert model.events == asked.events
        assert model._answer({"x": x, "y": y}) == asked._answer({"x": x, "y": y})
    before = asked.events
    asked.refresh()
    assert asked.events[: len(before)] == before


def test_an_event_has_its_time_and_a_rate_of_zero_turns_events_off():
    laws = PlantedExperts(1, 1)
    X, y = zip(*laws.rows(300), *shifted(laws.rows(20), 5), strict=True)
    for rate, n_events in ((5e-5, 1), (0, 0)):
        model = SpectralExperts(half_life=timedelta(days=30), false_alarm_rate=rate)
        model.learn_many(list(X), y, t=60.0 * np.arange(1, len(y) + 1))
        assert [event.time / event.n_seen for event in alerts(model)] == [60] * n_events


@pytest.mark.thorough
@pytest.mark.parametrize("noise", ["normal", "heavy", "clumped"])
def test_false_alarms_are_rare(noise):
    laws = PlantedExperts(2, 1 if noise != "normal" else 3, noise=0.3 * (noise == "normal"))
    x, y, _ = laws.draw(60_000)
    if noise == "heavy":
        y += laws.rng.standard_t(2, len(y))
    elif noise == "clumped":
        y += np.convolve(laws.rng.normal(size=len(y)), 0.9 ** np.arange(60), "same")
    assert len(alerts(learn(laws.to_rows(x, y)))) <= 3


def wander(laws, n):
    """Rows whose level is a random walk, with heavy tails and spells of more noise."""
    x, y, _ = laws.draw(n)
    scales = np.where(np.arange(n) // 400 % 2, 3, 0.5)
    return laws.to_rows(
        x, y + laws.rng.normal(0, 0.2, n).cumsum() + scales * laws.rng.standard_t(4, n)
    )


@pytest.mark.parametrize("k", [1, pytest.param(3, marks=pytest.mark.thorough)])
def test_intervals_and_scores_are_calibrated_at_any_level_on_a_wandering_stream(k):
    levels = np.array([0.3, 0.5, 0.75, 0.95, 0.99])

    def ask(model, x, y):
        low, high = np.transpose([model.predict_interval_one(x, level) for level in levels])
        assert list(high) == sorted(high)
        return (low <= y) & (y <= high), model.score_one(x, y) <= levels

    hits = ask_then_learn(SpectralExperts(), wander(PlantedExperts(2, k), 2500), ask)[200:]
    tolerance = 0.004 + 0.07 * np.sqrt(levels * (1 - levels))
    assert (np.abs(hits.mean(axis=0) - levels) < tolerance).all()


def test_intervals_follow_the_noise_within_tens_of_rows(trained):
    laws, model = trained("line")
    for noise in (5, 0.5):
        laws.noise = noise
        rows = laws.rows(150)
        width = np.ptp(learn(rows, model).predict_interval_one(rows[0][0]))
        assert 0.5 < width / (3.92 * noise) < 2


def test_under_a_drift_intervals_still_widen_between_regimes_and_far_out():
    rng = np.random.default_rng(0)
    a, b = rng.uniform(-3, 3, (2, 2300))
    y = b + 8 * (a + rng.logistic(0, 0.2, len(a)) > 0) + rng.normal(0, 0.3, len(a))
    y[2000:] += 5
    model = learn([({"a": u, "b": v}, target) for u, v, target in zip(a, b, y, strict=True)])
    assert model.snapshot().is_drifting
    plain, between, far = (
        np.ptp(model.predict_interval_one({"a": u, "b": v})) for u, v in ((2, 0), (0, 0), (2, 500))
    )
    assert plain < 3 < 7 < between
    assert far > 3 * plain


def test_a_target_between_the_lines_is_an_anomaly_though_the_interval_holds_it():
    rng = np.random.default_rng(0)
    model = learn(
        [({"km": km}, km + rng.choice([0, 10]) + rng.normal(0, 0.3)) for km in rng.random(999)]
    )
    low, high = model.predict_interval_one({"km": 0.5})
    assert low < 5 < high
    assert model.score_one({"km": 0.5}, 5) == pytest.approx(0.999)
    assert max(model.score_one({"km": 0.5}, y) for y in (0.5, 10.5)) < 0.5
    assert SpectralExperts().score_one({"km": 1}, 1e9) == 0


@pytest.mark.parametrize("quantile", [False, True])
def test_rivers_filters_find_anomalies_and_hold_back_little_else(quantile):
    laws, model = PlantedExperts(2, 2, seed=3), SpectralExperts()
    if quantile:
        guard = anomaly.QuantileFilter(model, q=0.98)
    else:
        guard = anomaly.ThresholdFilter(model, threshold=0.99)
    is_planted = np.arange(3000) % 100 == 50
    rows = [(x, y + 30 * odd) for (x, y), odd in zip(laws.rows(3000), is_planted, strict=True)]
    flags = ask_then_learn(guard, rows, lambda guard, x, y: guard.classify(guard.score_one(x, y)))
    assert flags[is_planted][5:].all()
    assert flags[1000:][~is_planted[1000:]].mean() < 2 * (0.02 if quantile else 0.01)
    assert laws.error(model) < 0.05


def test_the_forecast_agrees_with_scipy(trained):
    laws, model = trained("gated")
    laws.noise = 1.0  # so that the Gaussian of the recent errors has a weight
    snapshot = learn(laws.rows(100), model).snapshot()
    forecast = snapshot.forecast({"x0": 0.1, "x1": 1, "x2": 0, "x3": -1})
    forecast = forecast._replace(calibration=0 * forecast.calibration)
    weights, means, variances, _ = forecast.components
    assert 0 < weights[-1] < weights.sum() == pytest.approx(1)
    normals = stats.norm(means, np.sqrt(variances))
    assert forecast.log_density(1) == pytest.approx(np.log(weights @ normals.pdf(1)))
    assert [weights @ normals.cdf(y) for y in forecast.interval(0.9)] == pytest.approx([0.05, 0.95])
    grid = np.linspace(-20, 20, 8001)
    densities = normals.pdf(grid[:, None]) @ weights
    exact = np.array([densities[densities <= each].sum() for each in densities[::40]])
    exact /= densities.sum()
    found = np.array([forecast.tail_probability(y) for y in grid[::40]])
    assert np.abs(np.log(found / exact))[exact > 1e-4].max() < np.log(2)


def test_a_filter_is_the_textbook_kalman_filter(trained):
    trackers = trained("gated")[1]._follow().follower._trackers
    rng, size, persistence = np.random.default_rng(0), trackers.sizes[1], trackers.persistence[1]
    mean, covariance = trackers.means[1].copy(), trackers.covariances[1].copy()
    for inputs, y in zip(rng.normal(size=(20, size)), rng.normal(size=20), strict=True):
        drift._step_filter(trackers, 1, inputs, y - trackers.means[1] @ inputs, np.empty(size))
        posterior = np.linalg.inv(np.linalg.inv(covariance) + np.outer(inputs, inputs))
        mean = persistence * (mean + posterior @ inputs * (y - mean @ inputs))
        covariance = persistence**2 * posterior + np.diag(trackers.process_noise[1])
    np.testing.assert_allclose(trackers.means[1], mean, atol=1e-9)
