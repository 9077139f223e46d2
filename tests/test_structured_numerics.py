"""The structured models' solvers and sketches, against slow references and exact moments."""

from itertools import combinations, permutations, product

import numpy as np
import pytest
from planted import World, fit
from scipy.integrate import quad
from scipy.optimize import nnls
from scipy.sparse import csr_array
from structured import SparseWorld

import streamspec
from streamspec.kernels.topics import SELF_DISCOUNT
from streamspec.sketches import token_pairs
from streamspec.sketches.rate_moments import RateMoments
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.second_moment import SecondMoment
from streamspec.solvers import convex, l1
from streamspec.solvers.device import CPU, to_host
from streamspec.solvers.inference import Documents, TopicPrior
from streamspec.solvers.l1 import expansion_margin
from streamspec.solvers.network import fit_networks
from streamspec.solvers.nmf import hals
from streamspec.solvers.priors import Dirichlet, InverseGaussian, Stable
from streamspec.solvers.rank_one import rank_one_vectors
from streamspec.solvers.runs import RunLengths
from streamspec.solvers.unmixing import Moments


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("family", "parameter", "psi"),
    [
        (Dirichlet(), 2, lambda u: (2 * np.log1p(u), 2 / (1 + u), -2 / (1 + u) ** 2)),
        (Stable(), 0.6, lambda u: (u**0.6, 0.6 * u**-0.4, -0.24 * u**-1.4)),
        (InverseGaussian(), 4, lambda u: (4 * (s := (1 + 2 * u) ** 0.5) - 4, 4 / s, -4 / s**3)),
    ],
)
def test_a_family_agrees_with_its_integrals_and_inverts(family, parameter, psi):
    a = quad(lambda u: u * psi(u)[1] ** 2 * np.exp(-psi(u)[0]), 0, np.inf)[0]
    c = quad(lambda u: -(u**2) / 2 * psi(u)[1] * psi(u)[2] * np.exp(-psi(u)[0]), 0, np.inf)[0]
    assert family.concentration(parameter) == pytest.approx(a / (1 - a))
    assert family.skew(parameter) == pytest.approx((1 - a - c) / (1 - a) ** 1.5)
    assert family.parameter(family.skew(parameter)) == pytest.approx(parameter)
    assert {family.parameter(0), family.parameter(100)} == set(family.limits)


@pytest.mark.parametrize("tilt", [1, 10])
def test_batched_l1_matches_cvxpy(device, rng, tilt):
    topics = SparseWorld(6, 200, 40).topics.T
    basis = np.linalg.qr(topics + rng.normal(0, 2e-4, topics.shape))[0]
    constraints = basis[np.argsort(-topics.max(axis=1))[:8]].T
    slow = basis @ convex.least_l1(basis, constraints, tilt).value
    for steps, gap in ((60, 1e-2), (600, 5e-4)):
        z = to_host(l1.least_l1(device.put(basis), device.put(constraints), tilt, steps).value)
        np.testing.assert_allclose(np.sum(constraints * z, axis=0), 1)
        costs = [np.maximum(x, -tilt * x).sum(axis=0) for x in (basis @ z, slow)]
        np.testing.assert_allclose(*costs, rtol=gap)


@pytest.mark.parametrize("seed", range(30))
def test_the_expansion_margin_is_that_of_the_worst_set(seed):
    rng = np.random.default_rng(seed)
    supports = rng.random((rng.integers(3, 14), k := rng.integers(2, 8))) < rng.uniform(0.1, 0.7)
    sets = [list(s) for size in range(2, k + 1) for s in combinations(range(k), size)]
    least = min(supports[:, s].any(axis=1).sum() - len(s) for s in sets)
    assert expansion_margin(supports) == least - supports.sum(axis=0).max()


@pytest.mark.parametrize("stretches", [[1], [0.4, 1, 1.6]])
def test_exact_moments_give_the_network_and_the_multiplier(device, stretches):
    weights = np.array([[0, 0, 0.5, 0], [0.7, 0, 0, -0.3], [0, 0, 0, 0], [0, 0, 0.4, 0]])
    own = np.array(list(product([1, 1, 6], [2, 2, 2, 9], [0, 0, 1, 8], [1, 2, 7])))
    rates = np.vstack([s * own @ np.linalg.inv(np.eye(4) - weights).T for s in stretches])
    sums = (
        np.einsum(p, *[rates] * (n + 1))
        for n, p in enumerate(["ni->i", "ni,nj->ij", "ni,nj,nk->ijk"])
    )
    solution = fit_networks(Moments(*(device.put(part[None] / len(rates)) for part in sums)))
    found, _, _, square, cube = (to_host(part)[0] for part in solution.value)
    np.testing.assert_allclose(found, weights, atol=5e-3)
    assert (square, cube) == pytest.approx(
        [np.mean(np.power(stretches, n)) for n in (2, 3)], rel=0.01
    )


def test_rate_moments_count_distinct_tokens_and_decay_and_merge(rng):
    counts, weights, eye = rng.poisson(0.8, (40, 3)), rng.random(40), np.eye(3)
    expected = np.zeros((3, 3, 3))
    for row, weight in zip(counts, weights, strict=True):
        for triple in permutations(np.repeat(range(3), row), 3):
            expected[triple] += weight
    empty = RateMoments().reindex(Reindexing(np.zeros(0, int), 3))
    early = empty.update(csr_array(counts[:25]), 4 * weights[:25], eye, eye, rng)
    sketch = early.decay(0.25).merge(
        empty.update(csr_array(counts[25:]), weights[25:], eye, eye, rng)
    )
    np.testing.assert_allclose(sum(fold.third for fold in sketch.folds), expected, atol=1e-9)
    assert sum(fold.weight for fold in sketch.folds) == pytest.approx(weights.sum())


def test_views_pair_with_each_other_and_not_with_themselves(rng):
    kinds = rng.integers(3, size=(50, 1)) * 2
    views = np.eye(6)[(kinds + rng.integers(2, size=(50, 4))).ravel()] - 0.05
    empty = SecondMoment().reindex(Reindexing(np.zeros(0, int), 6))
    sketch = empty.update_from_views(csr_array(views), np.arange(200) // 4, np.ones(50), 6, rng)
    expected = sum(
        np.outer(a, b) for four in views.reshape(50, 4, 6) for a, b in permutations(four, 2)
    )
    values, vectors = np.linalg.eigh(expected / (3 * 0.7) / np.outer(sketch.spread, sketch.spread))
    found = sketch.basis * sketch.values @ sketch.basis.T
    np.testing.assert_allclose(found, vectors * values.clip(0) @ vectors.T, atol=1e-4)


def test_symbols_follow_their_words(rng):
    word_topic, reindexing = (
        rng.dirichlet(np.ones(5), 2).T,
        Reindexing(np.array([3, -1, 0, 5, 1]), 6),
    )
    pairs = token_pairs.symbol_probabilities(word_topic)
    np.testing.assert_allclose(
        token_pairs.to_matrices(pairs, 5), np.einsum("it,jt->tij", word_topic, word_topic)
    )
    np.testing.assert_allclose(
        token_pairs.symbol_reindexing(reindexing).rows(pairs),
        token_pairs.symbol_probabilities(reindexing.rows(word_topic)),
    )


@pytest.mark.parametrize(
    "runs", [RunLengths(), RunLengths(0.6, 0.3, False), RunLengths(1.0, 1.0, False)]
)
def test_the_e_step_of_runs_sums_over_every_path(rng, runs):
    topics, alpha = rng.dirichlet(np.ones(3), 2).T, np.array([0.5, 1.5])
    tokens, known = np.array([0, 2, 1, 1, 0]), np.array([1, 1, 0, 1, 1])
    mix = 1 / (1 + SELF_DISCOUNT) + alpha
    mix, total, usage, counts = mix / mix.sum(), 0, np.zeros(2), np.zeros((3, 2))
    for path, fresh in product(product(range(2), repeat=5), product([0, 1], repeat=5)):
        opening = 1 if runs.aligned else runs.start_share
        chance = mix[path[0]] * (opening if fresh[0] else 1 - opening)
        for t in range(1, 5):
            stay = runs.second if fresh[t - 1] else runs.later
            chance *= (1 - stay) * mix[path[t]] if fresh[t] else stay * (path[t] == path[t - 1])
        chance *= np.prod(topics[tokens, path] ** known)
        total += chance
        np.add.at(usage, list(path), chance * np.array([1, *fresh[1:]]))
        np.add.at(counts, (tokens, list(path)), chance * known)
    documents = Documents.of(csr_array((known, tokens, [0, 5]), (1, 3)), np.full(1, 2))
    found = runs.expect(documents, topics, TopicPrior(alpha), 1)
    np.testing.assert_allclose(found.usage[0], usage / total, rtol=1e-4)
    np.testing.assert_allclose(found.word_counts, 2 * counts / total, rtol=1e-4)


def test_more_rank_one_matrices_than_rows_are_found(device, rng):
    truth = rng.normal(size=(6, 9))
    truth /= np.linalg.norm(truth, axis=0)
    span = np.linalg.qr(np.einsum("it,jt->ijt", truth, truth).reshape(36, 9))[0].T.reshape(9, 6, 6)
    solution = rank_one_vectors(*map(device.put, (span, np.ones(9), rng.normal(size=(6, 80)))))
    assert solution.status == "solved"
    assert np.abs(truth.T @ to_host(solution.value)).max(axis=1).min() > 0.99


@pytest.mark.parametrize("shared", [False, True])
def test_hals_reaches_non_negative_least_squares(device, rng, shared):
    designs, targets = rng.normal(size=(1 if shared else 5, 12, 4)), rng.normal(size=(5, 12))
    grams, products = designs.mT @ designs, (targets[:, None] @ designs)[:, 0]
    problem = (grams[0] if shared else grams, products, np.ones((5, 4)))
    found = to_host(hals(*map(device.put, problem), [0, 1, 2, 3] * 60))
    exact = [nnls(designs[i % len(designs)], target)[0] for i, target in enumerate(targets)]
    np.testing.assert_allclose(found, exact, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("TensorTopics", {"prior": "inverse_gaussian"}),
        ("SparseTopics", {}),
        ("NetworkTopics", {"polish": False}),
        ("PersistentTopics", {}),
        ("OnlineNMF", {"l1": 0.01, "l2": 0.01}),
        ("OnlineNMF", {"missing": "absent"}),
    ],
)
def test_whole_refreshes_agree_across_devices(other_device, monkeypatch, name, settings):
    kind = getattr(streamspec, name)
    monkeypatch.setattr(World, "ordered", kind.ordered)
    monkeypatch.setattr("streamspec.topics.nmf.fitting.MAX_STEPS", 10)

    def learn(on):
        monkeypatch.setattr("streamspec.topics.algorithm.choose_device", lambda *_: on)
        return fit(
            kind(3, refresh_every=10**6, **settings), World(3, 8, 4).documents(500)
        ).snapshot()

    there, here = learn(other_device), learn(CPU)
    assert there.ids == here.ids == (0, 1, 2)
    np.testing.assert_allclose(there.topic_word, here.topic_word, atol=1e-3)
