"""Other priors, correlated topics and networks, against planted truth."""

import re

import numpy as np
import pytest
from planted import World, assert_same, fit
from structured import SparseWorld, nid_amounts, normalised

import streamspec
from streamspec import NetworkTopics, SparseTopics, TensorTopics

SHARES = np.array([0.1, 0.15, 0.2, 0.25, 0.3])
EDGES = {(0, 1): 0.6, (0, 2): 0.4, (1, 3): 0.5}


@pytest.mark.parametrize(("prior", "parameter"), [("inverse_gaussian", 3), ("stable", 0.7)])
def test_a_prior_is_learnt_or_given_and_beats_the_wrong_one(prior, parameter, tmp_path):
    world = SparseWorld()
    counts = world.counts(nid_amounts(prior, parameter, SHARES, 20_000, world.rng), 60)
    learnt, given, wrong = (
        world.learnt(TensorTopics(5, *settings, polish=False), counts)
        for settings in ([prior], [prior, parameter], ["dirichlet", 0.5])
    )
    assert learnt.prior_parameter == pytest.approx(parameter, rel=0.15)
    assert given.prior_parameter == parameter
    errors = [world.match(snapshot)[0].mean() for snapshot in (learnt, given, wrong)]
    assert max(errors[:2]) < 0.08 < errors[2] / 2
    learnt.save(tmp_path / "snapshot")
    assert_same(streamspec.load(tmp_path / "snapshot"), learnt)


def test_a_family_that_cannot_fit_says_so(world):
    snapshot = fit(TensorTopics(4, "stable"), world.documents(3000, concentration=4)).snapshot()
    assert "less skewed than the stable prior allows" in snapshot.reason


def test_a_parameter_from_too_few_topics_is_called_rough():
    model = fit(TensorTopics(4, "inverse_gaussian"), World(5).documents(2000, concentration=3))
    assert "θ is only rough" in model.snapshot().reason


@pytest.mark.parametrize(("used", "polish"), [(25, False), (25, True), (50, False)])
def test_correlated_topics_and_their_correlations(used, polish):
    world = SparseWorld(used=used)
    counts = world.counts(mixes := world.correlated(15_000), 80)
    snapshot = world.learnt(SparseTopics(8, polish=polish), counts)
    errors, ids = world.match(snapshot)
    rows = [snapshot.ids.index(i) for i in ids]
    assert len(snapshot.ids) == 5
    assert errors.mean() < 0.07
    truth = np.corrcoef(mixes.T)
    assert truth[0, 1] > 0.3
    np.testing.assert_allclose(snapshot.topic_correlation[np.ix_(rows, rows)], truth, atol=0.06)
    assert snapshot.expansion_margin > 0


def test_nested_topics_fail_the_expansion_check():
    world = SparseWorld(3)
    world.topics[1] = (world.topics[0] > 0) * (np.arange(100) < 40)
    world.topics = normalised(world.topics)
    snapshot = world.learnt(SparseTopics(3), world.matrix(8000))
    assert snapshot.expansion_margin < 0
    assert "fail the expansion check" in snapshot.reason


def test_dense_topics_are_reported_and_still_found_roughly():
    world = SparseWorld(4)
    world.topics = world.rng.dirichlet(np.ones(100), 4)
    snapshot = world.learnt(SparseTopics(4), world.matrix(8000, length=100))
    assert "not sparse" in snapshot.reason
    assert snapshot.expansion_margin < 0
    assert world.match(snapshot)[0].mean() < 0.2


def test_cvxpy_finds_the_same_topics():
    world = SparseWorld(3, 40, 12)
    counts = world.matrix(2000)
    fast, slow = (
        world.learnt(SparseTopics(3, solver, polish=False, refresh_every=10**6), counts)
        for solver in ("admm", "cvxpy")
    )
    np.testing.assert_allclose(fast.topic_word, slow.topic_word, atol=2e-3)


def rates(world, n=12_000, edges=EDGES, shapes=(0.4, 0.6, 0.8, 0.5)):
    weights = np.zeros((4, 4))
    for (parent, child), weight in edges.items():
        weights[child, parent] = weight
    return 15 * world.rng.gamma(shapes, size=(n, 4)) @ np.linalg.inv(np.eye(4) - weights).T


def edges_of(world, snapshot):
    true = {found: topic for topic, found in enumerate(world.match(snapshot)[1])}
    return {(true[parent], true[child]): w for (parent, child), w in snapshot.edges.items()}


@pytest.mark.parametrize(("stretch", "polish"), [(0, True), (0.5, True), (0.5, False)])
def test_a_network_is_found_however_lengths_vary(stretch, polish, tmp_path):
    world = SparseWorld(4)
    counts = world.counts(rates(world) * world.rng.lognormal(0, stretch, (12_000, 1)))
    snapshot = world.learnt(NetworkTopics(6, polish=polish), counts)
    assert edges_of(world, snapshot) == pytest.approx(EDGES, abs=0.08)
    assert all(0 < error < 0.05 for error in snapshot.edge_errors.values())
    assert not snapshot.edges_withheld
    snapshot.save(tmp_path / "snapshot")
    assert streamspec.load(tmp_path / "snapshot").edges == snapshot.edges


def test_a_network_survives_shards_and_freak_documents():
    world, shards = SparseWorld(4), [NetworkTopics(4, seed=seed) for seed in range(3)]
    for shard in shards:
        shard.learn_many(world.counts(rates(world, 4000)), words=world.words)
    shards[1].learn_one(dict.fromkeys(world.words[:30], 10_000))
    shards[2].learn_one(dict.fromkeys(np.array(world.words)[world.topics[2] > 0], 30))
    for other in shards[1:]:
        shards[0].merge(other)
    assert edges_of(world, fit(shards[0], []).snapshot()) == pytest.approx(EDGES, abs=0.08)


@pytest.mark.thorough
def test_a_network_follows_a_change():
    world, model, later = SparseWorld(4), NetworkTopics(4, half_life=3000), {(3, 2): 0.7}
    ids = world.learnt(model, world.counts(rates(world, 6000))).ids
    snapshot = world.learnt(model, world.counts(rates(world, 24_000, later)))
    assert snapshot.ids == ids
    assert edges_of(world, snapshot) == pytest.approx(later, abs=0.1)


def wordy_subject(world):
    mixes = world.rng.dirichlet([0.3] * 4, 20_000)
    return mixes * (mixes @ [30, 30, 30, 90] * world.rng.gamma(2, 0.5, len(mixes)))[:, None]


def common_cause(world):
    return rates(world) + 15 * world.rng.gamma(0.6, size=(12_000, 1)) * [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("stream", "why"),
    [
        (lambda w: w.counts(rates(w, edges={})), "independent"),
        (lambda w: w.counts(rates(w), 50), "lengths vary less"),
        (lambda w: w.counts(rates(w), w.rng.integers(20, 150, 12_000)), "unrelated to the mix"),
        (lambda w: w.counts(common_cause(w)), "no linear network fits|which way"),
        (lambda w: w.counts(wordy_subject(w)), "no linear network fits|lengths vary less"),
        (lambda w: w.counts(rates(w, 200)), "too few|three topics"),
    ],
    ids=["independent", "fixed length", "free length", "common cause", "wordy", "few"],
)
def test_edges_are_withheld_with_the_reason(stream, why):
    world = SparseWorld(4)
    snapshot = world.learnt(NetworkTopics(4), stream(world))
    assert snapshot.ready
    assert not snapshot.edges
    assert re.search(why, snapshot.edges_withheld)
    assert snapshot.edges_withheld in snapshot.reason


def test_hidden_topics_withhold_the_edges():
    world = SparseWorld(4)
    snapshot = world.learnt(NetworkTopics(3), world.counts(rates(world, 6000)))
    assert "more than 3 topics" in snapshot.edges_withheld


def test_the_command_line_shows_the_edges(run, tmp_path):
    world = SparseWorld(4)
    world.learnt(NetworkTopics(4), world.counts(rates(world))).save(tmp_path / "snapshot")
    assert run("show snapshot").out.count("±") == 3
    assert run("show snapshot --json").out.count('"parent"') == 3


def test_rounding_in_the_sketch_adds_no_topic():
    for seed in range(4):
        world = SparseWorld(4, 300, 60, seed)
        model = SparseTopics(8, polish=False, refresh_every=8192)
        assert len(world.learnt(model, world.counts(rates(world, 9000))).ids) == 4


@pytest.mark.parametrize("kind", [SparseTopics, NetworkTopics])
def test_a_bad_solver_is_named(kind):
    with pytest.raises(ValueError, match="solver"):
        kind(3, "simplex")
