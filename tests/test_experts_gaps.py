"""The experts through quiet rows_with_pauses of many half-lives."""

from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from regimes import PlantedExperts

import streamspec
from streamspec import SpectralExperts

FIXTURES = Path(__file__).parent / "fixtures"


def rows_with_pauses(seed, n):
    """A curve, which lines fit in many ways, with a pause of 30 half-lives every 200 rows."""
    rng = np.random.default_rng(seed)
    for i in range(n):
        a = rng.lognormal(0, 0.6)
        yield {"a": a}, a**2 * rng.lognormal(0, 0.3), i + 3000 * (i // 200)


def check_and_learn(model, x, y, t):
    snapshot = model.snapshot()
    assert len(set(snapshot.ids)) == len(snapshot.ids) == len(snapshot.lines)
    assert np.isfinite([model.predict_one(x), model.log_density_one(x, y)]).all()
    model.learn_one(x, y, t=t)


@pytest.mark.parametrize("seed", [2, 7], ids=["single expert is a fallback", "quiet id passes on"])
def test_ids_stay_distinct_after_a_pause(seed):
    model = SpectralExperts(half_life=timedelta(seconds=100))
    for row in rows_with_pauses(seed, 380):
        check_and_learn(model, *row)


@pytest.mark.parametrize(("name", "seed", "n_ids"), [("standing-by", 2, 2), ("shared-id", 7, 3)])
def test_a_state_that_0_7_0_saved_after_a_pause_resumes(name, seed, n_ids):
    model = streamspec.load(FIXTURES / f"experts-{name}-2.safetensors")
    assert len(set(model.snapshot().ids)) == n_ids
    assert model.snapshot()._repr_html_()
    for row in list(rows_with_pauses(seed, 400))[model.n_seen :]:
        check_and_learn(model, *row)
    assert model.refresh().adopted
    assert 2 < model.predict_one({"a": 1.5}) < 3.5  # between the curve and its straight line


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(4))
def test_random_gaps_merges_and_reloads(seed, tmp_path):
    rng, laws, t = np.random.default_rng(seed), PlantedExperts(2, gated=seed % 2, seed=seed), 0
    model = SpectralExperts(half_life=timedelta(seconds=60))

    def feed(model, start):
        rows = laws.rows(rng.choice([5, 60, 150]), weights=tuple(rng.dirichlet([0.3] * 3)))
        for i, (x, y) in enumerate(rows):
            shop = rng.integers(15)
            check_and_learn(model, x | {"shop": f"s{shop}"}, y + shop % 3, start + i)
        return start + len(rows)

    for _ in range(8):
        t = feed(model, t + 60 * rng.choice([0, 10, 30, 3000]))
        if rng.random() < 0.5:
            model.save(tmp_path / "model")
            model = streamspec.load(tmp_path / "model")
        else:
            t = max(t, feed(shard := model.clone(), t + 60 * rng.choice([-3000, 0, 3000])))
            model.merge(shard)
