"""Planted topics come back."""

import numpy as np
import pytest
from planted import World, feed, fit

from streamspec import AnchorTopics, TensorTopics


def test_without_polish_the_error_keeps_falling(kind, world):
    model = kind(4, polish=False)
    early = world.error(fit(model, world.documents(3000)))
    late = world.error(fit(model, world.documents(45_000)))
    assert late < min(early / 2, 0.04)
    assert not model._state.corpus.sample.rows.nnz


def test_polish_improves_on_the_moments(kind, world):
    stream = world.documents(1500)
    models = (fit(kind(4, polish=polish), stream) for polish in (True, False))
    polished, bare = (world.match(model.snapshot())[0].mean() for model in models)
    assert polished < bare < 0.2


def test_polish_keeps_improving_after_the_reservoir_is_full(kind, world):
    model = kind(4, sample_size=10_000)
    early = world.error(fit(model, world.documents(2000)))
    assert world.error(fit(model, world.documents(40_000))) < 0.7 * early


@pytest.mark.parametrize("concentration", [0.3, 1, 3])
def test_the_dirichlet_prior_is_learnt(world, concentration):
    stream = world.documents(20_000, concentration=concentration)
    snapshot = fit(TensorTopics(4, polish=False), stream).snapshot()
    assert snapshot.prior_parameter == pytest.approx(concentration, rel=0.25)
    assert world.match(snapshot)[0].max() < 0.08


def test_a_given_prior_is_kept(world):
    model = fit(TensorTopics(4, prior_parameter=2.0), world.documents(5000, concentration=2))
    assert model.snapshot().prior_parameter == 2.0
    assert world.error(model) < 0.1


def test_two_topics_say_that_the_prior_was_assumed():
    model = fit(TensorTopics(2), World(2).documents(1000))
    assert "α0 is taken as 1" in model.snapshot().reason


@pytest.mark.parametrize("polish", [False, True])
def test_single_topic_documents(world, polish):
    stream = world.documents(4000, [1, 2, 3, 4], concentration=0, length=12)
    model = fit(TensorTopics(4, "single", polish=polish), stream)
    assert world.error(model) < 0.15
    np.testing.assert_allclose(sorted(model.snapshot().weights), [0.1, 0.2, 0.3, 0.4], atol=0.03)
    assert max(model.transform_one({"w0": 3, "w1": 2, "w25": 1}).values()) > 0.99


def test_a_snapshot_describes_the_topics(kind, world):
    model = fit(kind(4), world.documents(6000, [1, 2, 3, 4]))
    snapshot, ids = model.snapshot(), world.ids(model)
    rows = [snapshot.ids.index(i) for i in ids]
    shares = np.array([0.1, 0.2, 0.3, 0.4])
    np.testing.assert_allclose(snapshot.weights[rows], shares, atol=0.03)
    odds = np.sqrt(shares / (1 - shares))
    dirichlet = np.where(np.eye(4), 1, -np.outer(odds, odds))
    np.testing.assert_allclose(snapshot.topic_correlation[np.ix_(rows, rows)], dirichlet, atol=0.05)
    for true, i in enumerate(ids):
        own = world.words[20 * true : 20 * true + 20]
        assert set(snapshot.top_words(8)[i]) <= set(own)
        assert kind.ordered or snapshot.anchors[i].word in own
        assert kind.ordered or 0 < snapshot.anchors[i].solid_angle < 0.5
        assert model.predict_one(world.document(dict.fromkeys(own[:3], 1))) == i
    x = world.document(dict.fromkeys(world.words[:18] + world.words[20:26], 1))
    assert model._answer(x)["shares"][ids[0]] == pytest.approx(0.78, abs=0.07)


@pytest.mark.parametrize("polish", [False, True])
def test_subjects_that_come_in_bursts(kind, world, polish):
    model = kind(4, polish=polish)
    for shares in np.eye(4):
        feed(model, world.documents(2500, shares, concentration=0))
    model.refresh()
    assert world.error(model) < 0.1


def test_frequencies_work_like_counts(world):
    stream = [{w: n / 40 for w, n in bag.items()} for bag in world.documents(3000)]
    assert world.error(fit(AnchorTopics(4), stream)) < 0.1


def test_many_subjects_in_one_batch():
    world, model = World(60, own=6, common=0), AnchorTopics(60, polish=False, refresh_every=10**6)
    for first in (0, 30):
        shares = np.roll([1] * 30 + [0] * 30, first)
        fit(model, world.documents(4000, shares, concentration=0, length=8))
    assert world.match(model.snapshot())[0].mean() < 0.1
