"""The experts through batches, saving, merging, decay and bad input."""

import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from planted import assert_same
from regimes import PlantedExperts, fit_experts
from river import checks

import streamspec
from streamspec import BadRecord, SpectralExperts
from streamspec.experts import algorithm, sketch
from streamspec.pipeline.threads import running_steps_with


@pytest.fixture
def small_sample(monkeypatch):
    """So that a short stream outgrows it."""
    monkeypatch.setattr(sketch, "MIN_SAMPLE_ROWS", 500)


def add_gaps_and_categories(rows, rng):
    return [
        ({k: v for k, v in x.items() if rng.random() > 0.05} | {"c": "abc"[i % 3]}, y)
        for i, (x, y) in enumerate(rows)
    ]


def assert_sound(model, x):
    snapshot = model.snapshot()
    for array in (snapshot.lines, snapshot.gate, snapshot.uncertainty, snapshot.feature_shifts):
        assert np.isfinite(array).all()
    assert np.isfinite([model.predict_one(x), model.log_density_one(x, 0)]).all()
    assert len(set(snapshot.ids)) == len(snapshot.lines)
    if snapshot.ready:
        assert snapshot.noise.min() > 0
        assert snapshot.weights.sum() == pytest.approx(1)
        assert np.isfinite(model.predict_interval_one(x)).all()


@pytest.mark.parametrize("method", ["centred", pytest.param("nuclear", marks=pytest.mark.thorough)])
def test_rivers_checks_with_no_skips(method):
    assert not SpectralExperts()._unit_test_skips()
    checks.check_estimator(SpectralExperts(2, method))


def test_an_empty_model_saves_merges_and_predicts(tmp_path):
    model = SpectralExperts()
    model.save(tmp_path / "model")
    model.snapshot().save(tmp_path / "snapshot")
    loaded = streamspec.load(tmp_path / "model")
    loaded.merge(SpectralExperts())
    assert not loaded.refresh().adopted
    for snapshot in (model.snapshot(), loaded.snapshot(), streamspec.load(tmp_path / "snapshot")):
        assert (snapshot.ready, snapshot.n_seen, snapshot.coefficients.shape) == (False, 0, (0, 0))
        assert (snapshot.predict_one({"a": 1}), snapshot.responsibilities_one({}, 1)) == (0, {})
        assert snapshot.predict_interval_one({}) == (-np.inf, np.inf)
        assert snapshot.portable()["experts"] == []
    model.learn_one({"a": 1}, 5)
    assert model.predict_one({"a": 2}) == 5


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(6))
def test_small_and_odd_streams_give_finite_numbers(seed):
    rng = np.random.default_rng(seed)
    odd = [None, 0, 1, "a", "b", 1e-300, 1e29, -1e29, True]
    for _ in range(8):
        laws = PlantedExperts(
            rng.choice([0, 1, 3, 12]), 2, rng.choice([0, 1]), seed=rng.integers(99)
        )
        rows, odd_share = laws.rows(rng.choice([1, 2, 6, 30, 100])), rng.choice([0, 0.1, 1])
        for x, _ in rows:
            x |= {name: odd[rng.integers(9)] for name in x if rng.random() < odd_share}
        settings = {
            "method": ["centred", "nuclear"][rng.integers(2) * (laws.d < 12)],
            "polish": rng.random() < 0.7,
            "half_life": [None, None, 0.01, 20][rng.integers(4)],
            "max_features": rng.choice([12, 99]),
        }
        model = fit_experts(rows, n_experts=rng.choice([1, 2, 50]), **settings)
        assert_sound(model, rows[0][0])
        model.merge(fit_experts(rows[:3], model.clone()))
        assert_sound(fit_experts([], model), {})


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ({"a": 1}, None, "the target must be a number"),
        ({"a": 1}, np.nan, "the target must be a number"),
        ({"a": 1}, "three", "the target must be a number"),
        ({"a": np.inf}, 1, "'a', unless it is text"),
        ({"a": 10**400}, 1, "'a', unless it is text"),
        ({"new": 1, "a": [1]}, 1, "'a', unless it is text"),
        ({"a": "x" * 1001}, 1, "1,000 characters"),
        ({1.5: 1}, 1, "features are named by"),
        (dict.fromkeys(range(257), 1), 1, "max_features is 256"),
        ([1, 2], 1, "a dict of features"),
    ],
)
def test_a_bad_record_changes_nothing(x, y, message):
    model = SpectralExperts()
    model.learn_many([{"a": i} for i in range(40)], range(40))
    before = pickle.dumps(model)
    with pytest.raises(BadRecord, match=message):
        model.learn_one(x, y)
    with pytest.raises(BadRecord, match=f"row 1: .*{message}"):
        model.learn_many([{"a": 1}, x], [1, y])
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "settings",
    [
        {"n_experts": 0},
        {"n_experts": 65},
        {"method": "x"},
        {"solver": "cvxpy"},
        {"max_features": 0},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        SpectralExperts(**settings)


def test_names_keep_their_types_and_numbers_may_have_any(tmp_path):
    names = [7, "7", ("a", "b"), "温度"]
    kinds, rng = [np.float32, Decimal, np.int64, bool], np.random.default_rng(0)
    rows = [
        ({n: kind(v) for n, kind, v in zip(names, kinds, values, strict=True)}, values[0])
        for values in rng.integers(2, size=(40, 4)).tolist()
    ]
    fit_experts(rows).snapshot().save(tmp_path / "snapshot")
    snapshot = streamspec.load(tmp_path / "snapshot")
    found = dict(zip(snapshot.features, snapshot.coefficients[0], strict=True))
    assert found == pytest.approx(dict(zip(names, [1, 0, 0, 0], strict=True)), abs=1e-6)


@pytest.mark.thorough
def test_batches_of_any_size_give_the_same_model(small_sample):
    rows = add_gaps_and_categories(PlantedExperts(gated=True).rows(1000), np.random.default_rng(0))
    one = fit_experts(rows, half_life=700)
    for size, form in [(1, list), (7, pl.DataFrame), (1000, pd.DataFrame)]:
        many = SpectralExperts(half_life=700)
        for start in range(0, len(rows), size):
            X, y = zip(*rows[start : start + size], strict=True)
            many.learn_many(form(list(X)), y)
        assert_same(one.snapshot(), fit_experts([], many).snapshot())
        assert list(many.predict_many(form(list(X)))) == [one.predict_one(x) for x in X]


def test_predictions_keep_a_frames_index():
    frame = pd.DataFrame({"a": [1.0, 2, 3]}, index=[9, 4, 7])
    assert list(SpectralExperts().predict_many(frame).index) == [9, 4, 7]


@pytest.mark.thorough
def test_another_process_and_hash_seed_give_the_same_model(tmp_path):
    script = """
import sys, regimes
rows = [(x | {"c": "abc"[i % 3]}, y) for i, (x, y) in enumerate(regimes.PlantedExperts().rows(300))]
regimes.fit_experts(rows).snapshot().save(sys.argv[1])
"""
    for seed in "12":
        names = {"PYTHONHASHSEED": seed, "PYTHONPATH": str(Path(__file__).parent)}
        command = [sys.executable, "-c", script, tmp_path / seed]
        subprocess.run(command, env=os.environ | names, check=True)
    assert_same(*(streamspec.load(tmp_path / seed) for seed in "12"))


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(4))
def test_saving_copying_reading_and_threads_change_nothing(tmp_path, seed, small_sample):
    rng = np.random.default_rng(seed)
    rows = add_gaps_and_categories(PlantedExperts(gated=seed == 1, seed=seed).rows(1400), rng)
    unbroken = SpectralExperts(half_life=[None, 600][seed % 2], polish=seed < 3, seed=None)
    broken, threaded = copy.deepcopy(unbroken), copy.deepcopy(unbroken)
    stops = {0, 1, 64, *rng.integers(len(rows), size=8).tolist()}
    with ThreadPoolExecutor(1) as pool, running_steps_with(threaded, pool.submit):
        for i, (x, y) in enumerate(rows):
            if i in stops:
                before = pickle.dumps(broken)
                broken.snapshot(), threaded.predict_one({"?": 1}), broken.predict_one(x)
                assert pickle.dumps(broken) == before
                broken.save(tmp_path / "model")
                broken = pickle.loads(pickle.dumps(streamspec.load(tmp_path / "model")))
            for model in (broken, threaded, unbroken):
                model.learn_one(x, y)
            unbroken.predict_one(x)
    expected = unbroken.snapshot(), fit_experts([], unbroken).snapshot()
    for model in (broken, threaded):
        assert_same(model.snapshot(), expected[0])
        assert_same(fit_experts([], model).snapshot(), expected[1])


def test_a_saved_snapshot_holds_no_rare_category(tmp_path):
    rows = add_gaps_and_categories(PlantedExperts().rows(400), np.random.default_rng(0))
    secret = [(x | {"c": "Alice"}, y) for x, y in rows[:4]]
    snapshot = fit_experts(rows + secret).snapshot()
    snapshot.save(tmp_path / "snapshot")
    assert "c=Alice" in snapshot.features
    assert b"Alice" not in (tmp_path / "snapshot").read_bytes()
    shared = streamspec.load(tmp_path / "snapshot")
    for x, y in rows[:20]:
        assert shared.log_density_one(x, y) == pytest.approx(snapshot.log_density_one(x, y))


def test_a_saved_snapshot_reveals_no_rare_target():
    lone = fit_experts([({"a": 0}, 123_456)]).snapshot()
    assert (lone.predict_one({}), lone.shareable().predict_one({})) == (123_456, 0)
    rows = [({"a": i % 7, "c": "uv"[i % 2]}, 2 * (i % 7) + i % 3 / 9) for i in range(300)]
    shared = (
        fit_experts([({"a": 0, "c": "Alice"}, 987_654), *rows], polish=False).snapshot().shareable()
    )
    assert np.abs([*shared.common_line, *shared.lines.ravel()]).max() < 10


@pytest.mark.thorough
def test_memory_levels_off_under_names_that_never_recur(small_sample):
    laws, model, sizes = PlantedExperts(2, 2), SpectralExperts(2, max_features=8), []
    for _ in range(4):
        for x, y in laws.rows(7000):
            n = model.n_seen
            model.learn_one(x | {f"key{n}": 1.0, "id": f"id{n}"}, y)
        sizes.append(len(pickle.dumps(fit_experts([], model))))
    assert max(sizes) < 600_000
    assert laws.error(model) < 0.03
    late = [(x | {"late": float(i % 7)}, y) for i, (x, y) in enumerate(laws.rows(100))]
    assert "late" in fit_experts(late, model).snapshot().features


@pytest.mark.thorough
@pytest.mark.parametrize(("polish", "limit"), [(True, 0.005), (False, 0.05)])
@pytest.mark.parametrize("by_expert", [False, True])
def test_merged_shards_are_about_as_good_as_one_stream(polish, limit, by_expert, monkeypatch):
    monkeypatch.setattr(sketch, "MIN_SAMPLE_ROWS", 2000)
    laws = PlantedExperts()
    x, y, experts = laws.draw(24_000)
    order = np.argsort(experts * by_expert, kind="stable")
    parts = np.array_split(order, 3)
    first, *others = (
        fit_experts(laws.to_rows(x[part], y[part]), seed=i, polish=polish)
        for i, part in enumerate(parts)
    )
    ids, before = first.snapshot().ids, pickle.dumps(others[0])
    for other in others:
        first.merge(other)
    assert (first.snapshot().ids, pickle.dumps(others[0])) == (ids, before)
    assert laws.error(fit_experts([], first)) < limit * (3 if by_expert and polish else 1)
    assert first.n_seen == len(y)


def test_shards_with_other_features_and_origins_merge_exactly():
    rng = np.random.default_rng(0)
    north = [({"a": a, "c": "north"}, 2 * a) for a in rng.normal(size=200)]
    south = [({"a": 1e4 + a, "b": b}, 2e4 + 2 * a - b) for a, b in rng.normal(size=(200, 2))]
    for mine, theirs in ((north, south), (south, north), ([], north + south)):
        (model := fit_experts(mine)).merge(fit_experts(theirs))
        for x, y in (north[0], south[0]):
            assert model.predict_one(x) == pytest.approx(y, abs=1e-2)


@pytest.mark.thorough
def test_ids_hold_while_shares_swap_and_a_quiet_expert_keeps_its_own():
    laws, model = PlantedExperts(), SpectralExperts(half_life=600)

    def ids_after(*weights):
        snapshot = fit_experts(laws.rows(6000, weights=weights), model).snapshot()
        distances = np.abs(laws.lines[:, None] - laws.lines_of(snapshot)).max(axis=2)
        return [snapshot.ids[row.argmin()] if row.min() < 0.3 else None for row in distances]

    a, b, _ = ids_after(4, 1, 0)
    assert ids_after(1, 4, 0) == ids_after(1, 0, 0) == [a, b, None]
    assert "1 more has gone quiet" in model.snapshot().reason
    assert ids_after(1, 0, 1)[:2] == [a, b]
    assert ids_after(1, 1, 1) == [a, b, model.snapshot().ids[-1]]
    before, laws = model.snapshot().ids, PlantedExperts(seed=5)
    assert min(ids_after(1, 1, 1)) > max(before)


def test_gaps_of_years_and_wrong_clocks_erase_nothing():
    laws, model, t = PlantedExperts(2, 2), SpectralExperts(2, half_life=timedelta(seconds=300)), 0
    with pytest.raises(BadRecord, match="timestamp"):
        model.learn_one({}, 1)
    for gap in (0, 1e9):
        t += gap
        for i, (x, y) in enumerate(laws.rows(900)):
            model.learn_one(x, y, t=1e12 if i == 700 else (t := t + 1) - 20 * (i % 2))
            if i in (1, 60, 701):
                assert_sound(model, x)
        assert laws.error(fit_experts([], model)) < 0.06


def test_numbers_stay_finite_through_ten_thousand_half_lives():
    laws = PlantedExperts(2, 1)
    model = fit_experts(laws.rows(1000), half_life=0.1)
    assert_sound(model, {"x0": 1})


def test_a_worse_solution_is_rejected(monkeypatch, small_sample):
    laws = PlantedExperts()
    model = fit_experts(laws.rows(3000))
    before, good = model.snapshot(), model._state.mixture
    bad = replace(good, params=replace(good.params, lines=good.params.lines + 0.2))
    monkeypatch.setattr(algorithm, "polish_estimates", lambda *_: bad)
    assert "worse than the current" in model.refresh().reason
    assert_same(model.snapshot(), before)
