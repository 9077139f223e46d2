"""When a refresh searches for experts, and what it finds whatever the seed."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from regimes import PlantedExperts

from streamspec import SpectralExperts
from streamspec.experts import polish

FLAT_FARE = 52


def draw_fares(seed, n=2500):
    """Draw rounded fares from a meter with two speeds, 2% at a flat price, and 3% negotiated."""
    rng = np.random.default_rng(seed)
    code = rng.choice([1, 2, 3], n, p=[0.95, 0.02, 0.03])
    distance = np.where(code == 2, rng.normal(17, 2, n), rng.exponential(3, n))
    is_slow = rng.random(n) < 0.5
    metered = 3 + 2.6 * distance + np.where(is_slow, rng.normal(3, 2, n), rng.normal(0, 0.7, n))
    fares = np.choose(code - 1, [metered, FLAT_FARE, rng.uniform(5, 80, n)])
    return pd.DataFrame({"distance": distance, "code": code}), np.round(2 * fares) / 2


def learn(x, y, **settings):
    model = SpectralExperts(**settings)
    model.learn_many(x, y)
    model.refresh()
    return model


def with_more_seeds(n):
    return [0, *(pytest.param(seed, marks=pytest.mark.thorough) for seed in range(1, n))]


@pytest.mark.parametrize("seed", with_more_seeds(10))
@pytest.mark.parametrize("code", ["number", "category", "absent"])
def test_a_flat_price_gets_an_expert(code, seed):
    x, y = draw_fares(seed)
    is_flat = x["code"] == 2
    x = x[["distance"]] if code == "absent" else x
    model = learn(x, y, seed=seed, categorical=["code"] if code == "category" else None)
    fares = [list(model.predict_experts_one(row).values()) for row in x[is_flat].to_dict("records")]
    assert np.abs(np.array(fares) - FLAT_FARE).max(axis=0).min() < 0.1


@pytest.mark.parametrize("seed", with_more_seeds(4))
def test_a_rare_code_with_a_tight_line_gets_an_expert(seed):
    rng = np.random.default_rng(seed)
    a, code = rng.normal(size=3000), rng.choice(4, 3000, p=[0.5, 0.24, 0.24, 0.02])
    y = np.where(code == 3, 0.5 * a + rng.normal(0, 0.01, 3000), a + rng.normal(size=3000))
    snapshot = learn(pd.DataFrame({"a": a, "code": code}), y, seed=seed).snapshot()
    tight = np.argmin(snapshot.noise)
    assert snapshot.coefficients[tight, snapshot.features.index("a")] == pytest.approx(
        0.5, abs=0.01
    )
    assert snapshot.weights[tight] == pytest.approx(0.02, abs=0.012)


def test_rounding_the_target_creates_no_flat_expert():
    x, y, _ = PlantedExperts(k=1, noise=1.0).draw(2000)
    assert len(learn(x, y.round()).snapshot().ids) == 1


@pytest.mark.parametrize("seed", with_more_seeds(6))
def test_three_intervals_of_one_input_are_found_by_the_scheduled_refreshes(seed):
    rng = np.random.default_rng(seed)
    x = np.c_[rng.integers(24, size=2200), rng.normal(size=(2200, 5))]
    hour, heat = x[:, 0], x[:, 1]
    means = np.select([hour < 5, hour < 16], [0 * hour, 4 + 2 * heat], 30 - 1.2 * hour + heat)
    model = SpectralExperts(seed=seed)
    model.learn_many(x[:1200], (means + rng.normal(0, 0.5, 2200))[:1200])
    assert np.sqrt(np.mean((model.predict_many(x[1200:]) - means[1200:]) ** 2)) < 0.3


@pytest.fixture
def searches(monkeypatch):
    """The number of rows in the sample at each search."""
    sizes, search = [], polish._search

    def record(searcher, *arguments):
        sizes.append(round(searcher.em.n))
        return search(searcher, *arguments)

    monkeypatch.setattr(polish, "_search", record)
    return sizes


def test_a_steady_stream_is_searched_only_when_it_has_grown_fourfold(searches):
    laws, model = PlantedExperts(2, 2), SpectralExperts(2, refresh_every=100)
    laws.features = [0, 1]
    model.learn_many(*laws.draw(2000)[:2])
    assert searches == [100, 400, 1600]
    assert laws.error(model) < 0.03


def test_a_new_regime_a_new_feature_and_a_new_size_each_cause_a_search(searches):
    laws = PlantedExperts(2, 3)
    laws.features = [0, 1]
    model = learn(*laws.draw(1000, weights=(1, 1, 0))[:2], refresh_every=10**6)

    def searches_after(x, y):
        searches.clear()
        model.learn_many(x, y)
        model.refresh()
        return bool(searches)

    assert not searches_after(*laws.draw(100, weights=(1, 1, 0))[:2])
    assert searches_after(*laws.draw(100, weights=(0, 0, 1))[:2])
    assert laws.error(model) < 0.1
    x, y, _ = laws.draw(20)
    assert searches_after(np.c_[x, laws.rng.normal(size=20)], y)
    searches.clear()
    model.resized(4)
    assert searches


def test_an_explicit_refresh_searches_thoroughly_after_a_provisional_one(searches):
    model = learn(*PlantedExperts(2, 2).draw(300)[:2])
    model.refresh()
    assert searches == [64, 256, 300]


def test_a_flat_price_stands_although_least_squares_predicts_far_from_it():
    x, y = draw_fares(0)
    snapshot = replace(learn(x, y).snapshot(), predicts_as_line=True)
    row = {"distance": 27, "code": 2}
    assert snapshot.predict_one(row) > FLAT_FARE + 10
    assert pytest.approx(FLAT_FARE, abs=0.2) in snapshot.predict_experts_one(row).values()
