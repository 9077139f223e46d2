"""Topics depend little on the seed, and learn from documents that the sample has dropped."""

from dataclasses import replace

import numpy as np
import pytest
from planted import World, fit
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array

import streamspec
from streamspec.sketches.reservoir import Reservoir
from streamspec.solvers.device import CPU, to_host
from streamspec.solvers.inference import TopicPrior
from streamspec.solvers.rotation import rotate_to_sparse
from streamspec.topics.factors import held_documents, merge_by_ward
from streamspec.topics.parameters import Topics
from streamspec.topics.refine import run_em
from streamspec.topics.selection import sketch_sample
from streamspec.topics.unsampled import add_unsampled, carry_counts, correct_by_moments

SMALLEST_SAMPLE = 10_000


def learn(world, counts, k, **settings):
    model = streamspec.AnchorTopics(k, **settings)
    model.learn_many(counts, words=world.words)
    model.refresh()
    return model


def text_like(n, seed=0):
    """Documents on 40 subjects of falling sizes, which a few topics cannot explain."""
    world = World(40, own=15, common=30, seed=seed)
    return world, world.matrix(n, np.arange(2, 42) ** -1.2, concentration=1.0, length=15)


def planted_topics(world, corpus):
    rows = [world.words.index(word) for word in corpus.vocabulary.words]
    counts = np.zeros((len(corpus.totals), world.k), np.float32)
    counts[: len(rows)] = world.topics.T[rows]
    return Topics.from_counts(counts, TopicPrior(np.full(world.k, 0.1))).match_totals(corpus.totals)


def distance(found, truth):
    return np.abs(found.word_topic - truth.word_topic).sum(axis=0).mean()


@pytest.fixture(scope="module")
def outgrown():
    """A stream of twenty times the sample, its true topics, and EM's on the sample alone."""
    world = World(6, own=30, common=200)
    corpus = learn(world, world.matrix(10_000), 6, sample_size=20_000)._state.corpus
    truth, rng = planted_topics(world, corpus), np.random.default_rng(0)
    settings = {"concentration": 0.5, "is_provisional": False}
    return corpus, truth, run_em(truth, corpus.sample, corpus.totals, rng, **settings).value


def test_rotation_recovers_sparse_factors(device):
    rng = np.random.default_rng(0)
    factors = np.kron(np.eye(5), np.ones((20, 1))) * rng.uniform(0.5, 1.5, (100, 1))
    mixed = factors @ np.linalg.qr(rng.normal(size=(5, 5)))[0]
    solution = rotate_to_sparse(device.put(mixed))
    found = mixed @ to_host(solution.value)
    assert solution.status == "solved"
    np.testing.assert_allclose(found[:, (factors.T @ found).argmax(axis=1)], factors, atol=0.01)


def test_ward_agrees_with_scipy_on_repeated_points():
    rng = np.random.default_rng(0)
    points, weights = rng.normal(size=(4, 14)), rng.integers(1, 6, 14)
    found = np.repeat(merge_by_ward(points, weights.astype(float), 5), weights)
    expected = fcluster(linkage(np.repeat(points.T, weights, axis=0), "ward"), 5, "maxclust")
    np.testing.assert_array_equal(found[:, None] == found, expected[:, None] == expected)


def dense_moment(counts, weights):
    """Q, for documents of 15 tokens."""
    counts = counts.toarray().astype(float)
    return ((counts.T * weights) @ counts - np.diag(weights @ counts)) / 14


def test_recomputed_eigenpairs_are_those_of_the_dense_moment(device):
    counts, weights = csr_array(text_like(1500)[1], dtype=np.float32), np.ones(1500)
    sketch = sketch_sample(counts[:500], weights[:500], 16, np.random.default_rng(0))
    found = sketch.to(device).recompute(counts, weights, 16, 12).to(CPU)
    values, vectors = np.linalg.eigh(
        dense_moment(counts, weights) / np.outer(found.spread, found.spread)
    )
    np.testing.assert_allclose(found.values[:6], values[::-1][:6], rtol=1e-3)
    assert np.abs(np.vecdot(found.basis.T[:6], vectors.T[::-1][:6])).min() > 0.999


@pytest.mark.parametrize("weight", [1.0, 1e-30])
def test_the_second_moment_is_updated_alike_on_every_device(other_device, weight):
    counts, weights = csr_array(text_like(1500)[1], dtype=np.float32), np.full(1500, weight)
    first = sketch_sample(counts[:500], weights[:500], 16, np.random.default_rng(0))
    there, here = (
        first.to(on).update(counts[500:], weights[500:], 16, np.random.default_rng(0)).to(CPU)
        for on in (other_device, CPU)
    )
    np.testing.assert_allclose(there.values, here.values, rtol=1e-3)
    assert np.abs(np.vecdot(there.basis.T[:6], here.basis.T[:6])).min() > 0.999


def test_mean_contexts_are_those_of_the_dense_moment(device):
    counts, weights = csr_array(text_like(1500)[1], dtype=np.float32), np.ones(1500)
    sketch = sketch_sample(counts, weights, 16, np.random.default_rng(0))
    features = np.float32(sketch.frame(3)[1])  # which the projection leaves as they are
    contexts = sketch.to(device).mean_contexts(device.put(features), counts, weights)
    in_stream, in_sample = map(to_host, contexts)
    expected = dense_moment(counts, weights) @ features / (sketch.totals[:, None] + 1e-20)
    np.testing.assert_allclose(in_sample, expected, atol=1e-3)
    assert np.abs(in_stream - expected).mean() < 0.1 * np.abs(expected).mean()


def test_documents_keep_their_topic_under_another_seed_and_window():
    world, counts = text_like(6500)
    models = (learn(world, counts[250 * i :][:6000], 6, seed=i) for i in range(3))
    mixes = (model.transform_many(counts[500:2500], words=world.words) for model in models)
    first, *others = (np.asarray(mix).argmax(axis=1) for mix in mixes)
    assert len(set(first)) == 6
    for other in others:
        table = np.histogram2d(first, other, np.arange(7))[0]
        assert table[linear_sum_assignment(-table)].sum() > 0.85 * table.sum()


def test_coverage_is_the_share_of_the_stream_that_is_held():
    rng = np.random.default_rng(0)
    whole = Reservoir.of(csr_array(np.ones((4000, 2), np.float32)), np.ones(4000), rng)
    assert whole.coverage == 1
    assert not whole.is_outgrown
    assert whole.thin(10_000).coverage == pytest.approx(0.25, rel=0.1)
    assert whole.thin(10_000).decay(1e-30).is_outgrown


def test_the_held_documents_estimate_the_stream(outgrown):
    corpus = outgrown[0]
    rows, weights = held_documents(corpus)
    assert (weights @ rows).sum() == pytest.approx(corpus.totals.sum(), rel=0.15)


def test_the_moments_remove_much_of_the_sampling_error(outgrown):
    corpus, truth, fitted = outgrown
    assert distance(correct_by_moments(fitted, corpus), truth) < 0.8 * distance(fitted, truth)


def test_counts_are_carried_whatever_the_order_of_the_topics(outgrown):
    corpus, truth, fitted = outgrown
    (carried,) = carry_counts(fitted, truth.take(np.arange(6)[::-1]), corpus, [0.3])
    assert distance(carried, truth) < 0.5 * distance(fitted, truth)


def test_misleading_topics_are_not_carried(outgrown):
    corpus, truth, fitted = outgrown
    shuffled = replace(
        truth, word_topic=np.random.default_rng(0).permuted(truth.word_topic, axis=1)
    )
    found = add_unsampled(fitted, [shuffled], corpus)
    assert distance(found, truth) <= distance(correct_by_moments(fitted, corpus), truth)


def test_a_smaller_sample_is_never_worse_than_none():
    world = World(6, own=30, common=200)
    counts = world.matrix(12_000)
    whole, *smaller, bare = (
        world.match(learn(world, counts, 6, **settings).snapshot())[0].mean()
        for settings in (
            {},
            {"sample_size": 100_000},
            {"sample_size": SMALLEST_SAMPLE},
            {"polish": False},
        )
    )
    assert max(smaller) < min(1.6 * whole, 1.05 * bare)


def test_a_small_sample_of_a_long_stream_is_not_taken_for_a_short_stream():
    world, counts = text_like(8000)
    model = learn(world, counts, 12, sample_size=SMALLEST_SAMPLE)
    assert model.snapshot().reason == "the data supports 12 of 12 topics"
    assert model._state.corpus.rank.min_k == 0


def test_sample_size_bounds_the_sample(kind, world):
    model = fit(kind(4, sample_size=SMALLEST_SAMPLE), world.documents(1500))
    assert SMALLEST_SAMPLE / 5 < model._state.corpus.sample.rows.nnz <= SMALLEST_SAMPLE
    assert model.clone().sample_size == SMALLEST_SAMPLE
    assert world.error(model) < 0.25


@pytest.mark.parametrize("size", [0, SMALLEST_SAMPLE - 1, 1.5, "large"])
def test_a_bad_sample_size_is_refused(size):
    with pytest.raises((TypeError, ValueError), match="sample_size"):
        streamspec.AnchorTopics(sample_size=size)


def test_documents_that_are_larger_than_the_sample_still_give_topics():
    world = World(3, own=8000, common=5000)
    counts = world.matrix(100, length=20_000, concentration=2)
    snapshot = learn(world, counts, 2, sample_size=SMALLEST_SAMPLE).snapshot()
    assert len(snapshot.ids) == 2
    assert np.isfinite(snapshot.topic_word).all()


@pytest.mark.parametrize("sample_size", [None, 20_000])
def test_a_start_from_factors_agrees_across_devices(other_device, monkeypatch, sample_size):
    def learn_on(on):
        monkeypatch.setattr("streamspec.topics.algorithm.choose_device", lambda name, size: on)
        world, counts = text_like(2500)
        return learn(world, counts, 4, sample_size=sample_size, refresh_every=3000).snapshot()

    there, here = learn_on(other_device), learn_on(CPU)
    np.testing.assert_allclose(there.topic_word, here.topic_word, atol=1e-3)


def test_empty_documents_do_not_pile_up_before_the_second_moment():
    model = streamspec.AnchorTopics(2, refresh_every=10**9)
    model.learn_many([{"rocket": 1, "orbit": 1}, *[{}] * 40_000])
    assert len(model._state.corpus.backlog.weights) == 0
