"""Real values, penalties, embeddings and gaps."""

import pickle

import numpy as np
import pandas as pd
import pytest
from planted import assert_same, assert_sound, feed, fit
from scipy.optimize import nnls
from scipy.sparse import csr_array
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.decomposition import NMF

import streamspec
from streamspec import BadRecord, OnlineNMF
from streamspec.topics.nmf import algorithm
from streamspec.topics.nmf.fitting import NmfFitter

DIGITS = np.random.default_rng(0).permutation(load_digits().data)[:800]


def fit_nmf(rows, k, **settings):
    model = OnlineNMF(k, **settings)
    model.learn_many(rows)
    return fit(model, [])


def components_of(model, n_features):
    snapshot = model.snapshot()
    found = np.zeros((len(snapshot.ids), n_features))
    found[:, list(snapshot.words)] = snapshot.topic_word
    return found


def planted(n, seed=0):
    """Rows of rank 3, in which each component has a feature of its own."""
    rng = np.random.default_rng(seed)
    components = np.hstack([np.eye(3), rng.random((3, 7))])
    return rng.gamma(0.5, size=(n, 3)) @ components, components / components.sum(axis=1)[:, None]


@pytest.mark.parametrize("polish", [False, True])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e9])
def test_exact_components_come_back_at_any_scale_and_no_spare_ones(scale, polish):
    rows, truth = planted(500)
    model = fit_nmf(rows * scale, 6, polish=polish)
    found = components_of(model, 10)
    assert model.snapshot().reason == "the data supports 3 of 6 components"
    assert np.abs(truth[:, None] - found).sum(axis=2).min(axis=1).max() < 0.03
    rebuilt = model.transform_many(rows * scale) @ found / scale
    assert np.linalg.norm(rebuilt - rows) < 0.01 * np.linalg.norm(rows)


def test_embeddings_are_non_negative_least_squares():
    model = fit_nmf(DIGITS, 8)
    found, frame = components_of(model, 64), pd.DataFrame(DIGITS[:5])
    np.testing.assert_allclose(
        model.transform_many(frame), [nnls(found.T, row)[0] for row in DIGITS[:5]], atol=1e-4
    )
    x = dict(enumerate(DIGITS[0]))
    assert model.transform_one(x | {"unheard": 9}) == model.transform_many(frame).iloc[0].to_dict()
    assert set(model.transform_one({"unheard": 9}).values()) == {0}
    assert model.predict_one({}) is None


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (1, 0), (0, 1)])
def test_the_objective_is_as_low_as_that_of_batch_nmf(l1, l2):
    def objective(embeddings, components):
        penalties = [l1 * a.sum() + l2 / 2 * np.sum(a**2) for a in (embeddings, components)]
        errors = np.sum((DIGITS - embeddings @ components) ** 2) / 2
        return (errors + penalties[0]) / len(DIGITS) + penalties[1]

    model, alpha = fit_nmf(DIGITS, 6, l1=l1, l2=l2), l1 + l2
    scales = model._state.topics.matrix.sum(axis=0)[np.argsort(model._state.tracker.ids)]
    ours = objective(
        model.transform_many(DIGITS) / scales, components_of(model, 64) * scales[:, None]
    )
    batch = NMF(6, alpha_W=alpha / 64, alpha_H=alpha, l1_ratio=l1, max_iter=500, random_state=0)
    assert ours < 1.03 * objective(batch.fit_transform(DIGITS), batch.components_)


def test_l1_makes_zeros_and_too_much_of_it_says_so():
    plain, sparse = (np.mean(components_of(fit_nmf(DIGITS, 6, l1=l1), 64) == 0) for l1 in (0, 2))
    assert sparse > plain + 0.03
    assert "penalties are too heavy" in fit_nmf(DIGITS, 6, l1=1e4).snapshot().reason


@pytest.mark.parametrize("missing", [None, "nan", "absent"])
@pytest.mark.parametrize(("table", "most"), [(load_wine, 0.95), (load_breast_cancer, 0.8)])
def test_completion_beats_column_means_on_a_real_table(table, most, missing):
    """Without `missing`, it learns from other rows, which are whole."""
    rng = np.random.default_rng(0)
    whole, truth = np.array_split(rng.permutation(table().data), 2)
    hidden = rng.random(truth.shape) < 0.25
    shown = np.where(hidden, np.nan, truth)
    seen = (
        np.vstack([np.where(rng.random(whole.shape) < 0.25, np.nan, whole), shown])
        if missing
        else whole
    )
    model = fit_nmf(seen, 4, missing=missing)
    filled = np.array([list(model.complete_one(dict(enumerate(x))).values()) for x in shown])
    ours, means = (
        ((guess - truth) / truth.std(axis=0))[hidden]
        for guess in (filled, np.nanmean(seen, axis=0))
    )
    assert np.linalg.norm(ours) < most * np.linalg.norm(means)
    assert (filled[~hidden] == truth[~hidden]).all()


@pytest.mark.parametrize("missing", ["nan", "absent"])
def test_gaps_in_any_spelling_give_the_same_model(missing, tmp_path):
    rows, _ = planted(300)
    rows[rows < 0.05] = 0
    rows[np.random.default_rng(0).random(rows.shape) < 0.3] = np.nan
    rows[7] = np.nan
    dicts = [{i: None if np.isnan(v) else v for i, v in enumerate(row)} for row in rows]
    implicit = 0 if missing == "nan" else None
    short = [{i: v for i, v in reversed(row.items()) if v != implicit} for row in dicts]
    expected = fit_nmf(rows, 3, missing=missing).snapshot()
    for stream in (dicts, short):
        feed(OnlineNMF(3, missing=missing), stream[:100]).save(tmp_path / "model")
        assert_same(fit(streamspec.load(tmp_path / "model"), stream[100:]).snapshot(), expected)
    assert_same(
        fit_nmf(pd.DataFrame(rows).astype("Float64"), 3, missing=missing).snapshot(), expected
    )
    embeddings = [list(expected.transform_one(row).values()) for row in short]
    assert expected.transform_many(rows).tolist() == embeddings


def test_absent_ratings_are_filled_in_and_shards_merge():
    rows, _ = planted(1200)
    rated = np.random.default_rng(0).random(rows.shape) < 0.6
    first, second = (fit_nmf(csr_array((rows * rated)[i::2]), 3, missing="absent") for i in (0, 1))
    first.merge(second)
    x = {i: rows[0, i] for i in range(3, 10)} | {"unheard": None}
    filled = fit(first, []).complete_one(x)
    assert filled.pop("unheard") is None
    assert filled == pytest.approx(dict(enumerate(rows[0])), abs=0.15)


@pytest.mark.parametrize("missing", ["nan", "absent"])
@pytest.mark.parametrize("value", [-1, np.inf, "-2"])
def test_with_gaps_allowed_a_bad_value_is_still_refused(missing, value):
    model = OnlineNMF(2, missing=missing)
    before = pickle.dumps(model)
    with pytest.raises(BadRecord, match="must be numbers"):
        model.learn_one({"a": None, "b": value})
    with pytest.raises(BadRecord, match="must be numbers"):
        model.learn_many(np.array([[np.nan, 1], [1, value]]))
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("seed", range(4))
def test_wild_values_and_gaps_give_finite_models(seed):
    rng, missing = np.random.default_rng(seed), ["nan", "absent"][seed % 2]
    model = OnlineNMF(3, missing=missing, refresh_every=20, half_life=[None, 30][seed // 2])
    for _ in range(100):
        x = {i: rng.choice([None, 0, 10 ** rng.uniform(-12, 12)]) for i in range(rng.integers(7))}
        model.learn_one(x)
        assert_sound(model.snapshot())
        assert all(v is None or np.isfinite(v) for v in model.complete_one(x).values())


def test_columns_with_the_names_of_function_words_are_kept():
    rows, _ = planted(300)
    model = OnlineNMF(3)
    model.learn_many(rows, words=["a", "i", "in", "out", "before", "after", "x", "y", "on", "off"])
    assert not fit(model, []).snapshot().background.any()


def test_between_refreshes_it_goes_on_learning():
    rows, _ = planted(9000)
    model = fit_nmf(rows[:200] + np.random.default_rng(0).random((200, 10)), 3, refresh_every=10**6)

    def error():
        return np.linalg.norm(
            model.transform_many(rows[:100]) @ components_of(model, 10) - rows[:100]
        )

    before = error()
    model.learn_many(rows)
    assert model.n_unsolved == 9000
    assert error() < 0.8 * before


def test_a_worse_or_failed_solve_leaves_the_model(world, monkeypatch):
    model, real_fit = fit(OnlineNMF(4), world.documents(4000)), NmfFitter.fit
    before = model.snapshot()

    def spoilt(*arguments):
        solution = real_fit(*arguments)
        solution.value.matrix[::2] = 0
        return solution

    monkeypatch.setattr(NmfFitter, "fit", spoilt)
    assert "worse" in model.refresh().reason
    monkeypatch.setattr(
        algorithm, "find_anchor_components", lambda *_: np.linalg.inv(np.zeros((2, 2)))
    )
    assert not model.refresh().adopted
    assert_same(model.snapshot(), before)


@pytest.mark.parametrize(
    "settings",
    [
        {"l1": -1},
        {"l2": "1"},
        {"missing": "zero"},
        {"missing": "nan", "polish": False},
        {"missing": "nan", "tokenizer": streamspec.Tokenizer()},
        {"n_components": 41, "missing": "nan"},
    ],
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        OnlineNMF(**settings)


@pytest.mark.parametrize("missing", ["nan", "absent"])
def test_with_gaps_allowed_it_answers_before_it_is_ready(missing):
    model = fit_nmf(np.zeros((70, 3)), 2, missing=missing)
    assert (model.transform_one({0: 1}), model.complete_one({0: None})) == ({}, {0: None})


def test_a_mask_marks_gaps():
    rows, _ = planted(100)
    masked = np.ma.masked_greater(rows, 2)
    assert_same(*(fit_nmf(X, 3, missing="nan").snapshot() for X in (masked, masked.filled(np.nan))))


@pytest.mark.parametrize(("idle", "polish"), [(0, False), (0.9, True)])
def test_steady_amounts_and_mostly_idle_rows(idle, polish):
    rng = np.random.default_rng(0)
    active = rng.random((3000, 3)) @ planted(0)[1]
    rows = np.where(rng.random((3000, 1)) < idle, 1e-4 * rng.random(active.shape), active)
    model = fit_nmf(rows, 3, polish=polish)
    rebuilt = model.transform_many(active[:200]) @ components_of(model, 10)
    assert np.linalg.norm(rebuilt - active[:200]) < 0.02 * np.linalg.norm(active[:200])
