"""Each solver against planted truth or a reference, on every device there is."""

from importlib import import_module
from operator import itemgetter
from pathlib import Path

import naive
import numpy as np
import pytest
import regimes
import voting
from planted import World, fit
from scipy.optimize import minimize
from scipy.sparse import csr_array
from strict_device import STRICT

import streamspec
from streamspec.sketches.counts import column_sums, row_sums
from streamspec.sketches.gram import Gram
from streamspec.sketches.reindexing import Reindexing
from streamspec.solvers import convex, em, tensor_regression
from streamspec.solvers import device as devices
from streamspec.solvers.anchors import select_anchors
from streamspec.solvers.device import CPU, choose_device, to_host
from streamspec.solvers.inference import Documents, TopicPrior, expect
from streamspec.solvers.l1 import least_l1
from streamspec.solvers.power import decompose
from streamspec.solvers.simplex import simplex_least_squares
from streamspec.solvers.sparse import DeviceCsr, put_sparse, stack_rows
from streamspec.solvers.unmixing import Moments, unmix
from streamspec.solvers.whitening import whiten


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def closest(found, truth):
    """The largest l1 distance from a true column to the nearest found one."""
    return np.abs(truth[:, :, None] - found[:, None, :]).sum(axis=0).min(axis=1).max()


def test_whitening_gives_the_identity_and_reports_a_short_rank(device, rng):
    factor = rng.normal(size=(7, 4))
    covariance = factor @ factor.T
    solution = whiten(device.put(covariance), 6)
    forward, back = map(to_host, solution.value)
    assert solution.status == "deficient"
    np.testing.assert_allclose(forward.T @ covariance @ forward, np.eye(4), atol=1e-9)
    np.testing.assert_allclose(back @ back.T, covariance, atol=1e-9)
    assert whiten(device.put(covariance), 2).residual > 0.01 > solution.residual


@pytest.mark.parametrize("noise", [0, 0.01])
def test_power_method_finds_planted_eigenpairs(device, rng, noise):
    vectors, values = np.linalg.qr(rng.normal(size=(8, 8)))[0], np.linspace(1, 5, 8)
    stray = rng.normal(size=(8, 3))
    tensor = np.einsum("t,it,jt,kt->ijk", values, vectors, vectors, vectors)
    tensor += noise / 20 * np.einsum("it,jt,kt->ijk", stray, stray, stray)
    solution = decompose(device.put(tensor), device.put(rng.normal(size=(3, 8))))
    assert solution.status == "solved"
    np.testing.assert_allclose(to_host(solution.value.values), values, atol=1e-8 + 3 * noise)
    np.testing.assert_allclose(to_host(solution.value.vectors), vectors, atol=1e-8 + 3 * noise)


@pytest.mark.parametrize("concentration", [0.1, 1, 8])
def test_exact_moments_give_the_exact_topics_and_prior(device, rng, concentration):
    topics, shares = rng.dirichlet(np.full(12, 0.3), 5).T, np.array([0.1, 0.15, 0.2, 0.25, 0.3])
    moments = Moments(*map(device.put, naive.dirichlet_moments(topics, concentration * shares)))
    found = unmix(moments, device.put(rng.normal(size=(3, 5))), None).value
    assert found.parameter == pytest.approx(concentration, rel=1e-5)
    assert closest(to_host(found.topics), topics) < 1e-6
    np.testing.assert_allclose(np.sort(to_host(found.weights)), shares, atol=1e-6)


def test_anchors_are_one_row_for_each_corner_and_no_more(device, rng):
    corners = rng.normal(size=(4, 6))
    near_copy = corners[:1] + 0.01
    rows = np.vstack([corners, near_copy, rng.dirichlet(np.ones(4), 50) @ corners])
    angles = np.append([0.3, 0.2, 0.1, 0.1, 0.29], np.zeros(50))
    solution = select_anchors(*map(device.put, (rows, rows.mean(axis=0), angles)), 6)
    assert sorted(to_host(solution.value)) == [0, 1, 2, 3]
    assert solution.status == "deficient"


def test_simplex_least_squares_matches_a_general_optimiser(device, rng):
    corners = rng.normal(size=(5, 7)) * np.array([[0.5], [1], [1], [2], [4]])
    targets = rng.normal(size=(10, 7))
    gram, products = device.put(corners @ corners.T), device.put(targets @ corners.T)
    solution = simplex_least_squares(gram, products, 500)
    assert solution.status == "solved"
    for target, weights in zip(targets, to_host(solution.value), strict=True):
        reference = minimize(
            lambda w, target=target: np.sum((w @ corners - target) ** 2),
            np.full(5, 0.2),
            bounds=[(0, 1)] * 5,
            constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
            tol=1e-12,
        )
        np.testing.assert_allclose(weights, reference.x, atol=1e-4)


@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize("k", [1, 5, 40])
def test_the_e_step_matches_its_reference(device, rng, k, single, monkeypatch):
    monkeypatch.setattr("streamspec.solvers.chunks.MAX_GATHERED", 400)  # from 1 block to 20
    dense = rng.poisson(0.4, (30, 25)) * rng.choice([0.5, 1], (30, 25))
    dense[[0, 7, 29]] = dense[:, [0, 24]] = 0
    counts, weights = csr_array(dense), rng.uniform(0, 2, 30)
    topics = rng.dirichlet(np.ones(25), k).T.astype(np.float32)
    alpha = rng.uniform(0.05, 1, k).astype(np.float32)
    prior = TopicPrior(device.put(alpha), single)
    found = expect(Documents.of(counts, weights, device), device.put(topics), prior, 4)
    expected = naive.expectation(counts, weights, topics, alpha, single, 4)
    for fast, slow in zip(found, expected, strict=True):
        np.testing.assert_allclose(to_host(fast), slow, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("density", [0, 0.3])
def test_a_sparse_matrix_behaves_as_scipys_on_any_device(other_device, rng, density):
    dense = np.float32(rng.random((12, 9)) * (rng.random((12, 9)) < density))
    dense[:, 0] *= 1e20  # which a running sum over the entries would not survive
    here, factors = csr_array(dense), rng.random((9, 3), np.float32)
    there, moves = put_sparse(here, other_device), Reindexing(rng.permutation(9) - 2, 11)
    steps = [
        *(itemgetter(rows) for rows in (slice(0), [7, 2, 2], rng.random(12) < 0.5)),
        moves.columns,
        lambda matrix: stack_rows(here[:3], matrix),
    ]
    for step in steps:
        np.testing.assert_array_equal(put_sparse(step(there), CPU).toarray(), step(here).toarray())
    from_dense = DeviceCsr.from_dense(other_device.put(dense))
    np.testing.assert_array_equal(put_sparse(from_dense, CPU).toarray(), dense)
    np.testing.assert_allclose(to_host(there @ other_device.put(factors)), dense @ factors, 1e-5)
    np.testing.assert_allclose(row_sums(there), row_sums(here))
    np.testing.assert_allclose(column_sums(np.arange(12), there), column_sums(np.arange(12), here))


def test_polish_sharpens_blurred_topics(device, world):
    counts = world.matrix(1200)
    blurred = (0.3 * world.topics + 0.7 * world.topics.mean(axis=0)).T
    start = em.rescale_rows(blurred, counts.sum(axis=0)).astype(np.float32)
    batches = [Documents.of(counts[i::4], np.ones(300), device) for i in range(4)]
    prior = TopicPrior(device.put(np.full(4, 0.2, np.float32)))
    solution = em.polish(em.TopicFit(device.put(start), prior), batches, 5, refit=True)
    found = to_host(solution.value.counts)
    assert solution.status == "solved"
    assert closest(found / found.sum(axis=0), world.topics.T) < 0.1
    assert closest(blurred, world.topics.T) > 0.7
    np.testing.assert_allclose(found.sum(axis=1), counts.sum(axis=0), rtol=1e-3)


def polishing(world, device, passes):
    counts = world.matrix(400, length=150)
    start = em.rescale_rows(world.topics.T + 0.003, counts.sum(axis=0)).astype(np.float32)
    batches = [Documents.of(counts[i::4], np.linspace(0.5, 1, 100), device) for i in range(4)]
    prior = TopicPrior(device.put(np.full(4, 0.2, np.float32)))
    return em.polish(em.TopicFit(device.put(start), prior), batches, passes, refit=True)


@pytest.mark.parametrize("passes", [1, 3])
def test_the_compiled_polish_is_the_portable_one(other_device, passes):
    compiled, portable = (polishing(World(), on, passes) for on in (CPU, other_device))
    np.testing.assert_allclose(compiled.value.counts, to_host(portable.value.counts), atol=0.02)
    np.testing.assert_allclose(compiled.value.prior[0], to_host(portable.value.prior[0]), 1e-3)
    assert compiled.residual == pytest.approx(portable.residual, abs=1e-4)


ITERATIONS = {
    "polish": lambda put, n: polishing(World(), STRICT, n),
    "anchors": lambda put, n: select_anchors(put(30, 9), put(9), put(30), n),
    "simplex": lambda put, n: simplex_least_squares(STRICT.put(np.eye(4)), put(9, 4), n),
    "power": lambda put, n: decompose(put(4, 4, 4), put(3, 4), n),
    "l1": lambda put, n: least_l1(put(30, 4), put(4, 4), 1.0, n),
    "rank": lambda put, n: tensor_regression.low_rank_least_squares(
        tensor_regression.Regression(STRICT.put(np.eye(3)), put(3), put(2, 2, 3)), 1, n
    ),
}


@pytest.mark.parametrize("solver", ITERATIONS)
def test_no_iteration_waits_for_the_device(solver, rng, monkeypatch):
    monkeypatch.setattr(devices, "_gpu", lambda: STRICT)
    kind, waits = type(STRICT.put(0)), []
    for name in ("__bool__", "__float__", "__int__", "__index__", "to_device"):
        plain = getattr(kind, name)
        monkeypatch.setattr(kind, name, lambda *given, f=plain: waits.append(f) or f(*given))

    def count(iterations):
        waits.clear()
        ITERATIONS[solver](lambda *shape: STRICT.put(rng.random(shape)), iterations)
        return len(waits)

    assert 0 < count(2) == count(6)


@pytest.mark.parametrize("polish", [False, True])
@pytest.mark.parametrize("prior", [None, "dirichlet", "single"])
def test_whole_refreshes_agree_across_devices(other_device, monkeypatch, prior, polish):
    def learn(on):
        monkeypatch.setattr("streamspec.topics.algorithm.choose_device", lambda name, size: on)
        kind = streamspec.TensorTopics if prior else streamspec.AnchorTopics
        model = kind(4, *[prior] * bool(prior), polish=polish, refresh_every=400)
        return fit(model, World().documents(1000)).snapshot()

    there, here = learn(other_device), learn(CPU)
    assert there.ids == here.ids == (0, 1, 2, 3)
    np.testing.assert_allclose(there.topic_word, here.topic_word, atol=1e-4)


@pytest.mark.parametrize("name", ["tensor", "novel_pairs", "ratings"])
def test_taste_groups_agree_across_devices(other_device, monkeypatch, name):
    def learn(on):
        monkeypatch.setattr("streamspec.preferences.spectral.choose_device", lambda name, size: on)
        family = voting.PreferenceVariant(name)
        return voting.fit(
            family.new(polish=False), family.stream(voting.PlantedGroups(), 300)
        ).snapshot()

    there, here = learn(other_device), learn(CPU)
    assert there.ids == here.ids
    assert len(here.ids) == 3
    np.testing.assert_allclose(there.scores, here.scores, atol=1e-2)


def regression(rng, degree, collinear, d=3, n=3000):
    """Of y³ or y² from two lines through the origin; and their tensor."""
    z, lines = np.vstack([np.ones(n), rng.normal(size=(d, n))]), rng.normal(size=(2, d + 1))
    z[1:] = np.sign(z[1:]) if collinear else z[1:]
    y = (lines[rng.integers(2, size=n)].T * z).sum(axis=0)
    problem = Gram.from_points(np.vstack([z, y]), np.ones(n), degree).regression()
    return problem, np.einsum(["hi,hj", "hi,hj,hk"][degree - 2], *[lines] * degree) / 2


def test_nuclear_regression_reports_that_a_few_steps_are_too_few(rng):
    problem, _ = regression(rng, 2, False)
    assert tensor_regression.nuclear(problem, 1.0, steps=2).status == "inexact"


@pytest.mark.parametrize("degree", [2, 3])
@pytest.mark.parametrize(("penalty", "collinear"), [(0.01, False), (1.0, False), (0.1, True)])
def test_nuclear_regression_matches_cvxpy(device, rng, degree, penalty, collinear):
    problem, _ = regression(rng, degree, collinear)
    solution = tensor_regression.nuclear(problem._make(map(device.put, problem)), penalty)
    assert solution.status == "solved"
    fast, slow = to_host(solution.value), convex.nuclear(problem, penalty).value

    def objective(tensor):
        theta = np.tensordot(tensor, problem.basis, degree)
        norm = np.linalg.norm(tensor.reshape(len(tensor), -1), "nuc")
        return theta @ problem.gram @ theta / 2 - theta @ problem.cross + penalty * norm

    assert objective(fast) == pytest.approx(objective(slow), rel=1e-6)
    if not collinear:  # otherwise there are many optima
        np.testing.assert_allclose(fast, slow, atol=1e-3)


@pytest.mark.parametrize("collinear", [False, True])
def test_the_rank_fills_in_what_collinear_monomials_leave_open(device, rng, collinear):
    problem, truth = regression(rng, 2, collinear, 6, 30_000)
    problem = problem._make(map(device.put, problem))
    plain, filled = (
        np.abs(to_host(solution.value) - truth).max()
        for solution in (
            tensor_regression.least_squares(problem),
            tensor_regression.low_rank_least_squares(problem, 2),
        )
    )
    assert filled < 0.12
    assert (plain > 0.2) == collinear


@pytest.mark.parametrize("method", ["centred", "nuclear"])
def test_experts_agree_across_devices(other_device, monkeypatch, method):
    def learn(on):
        monkeypatch.setattr("streamspec.experts.algorithm.choose_device", lambda name, size: on)
        rows = regimes.PlantedExperts(3).rows(3000)
        return regimes.fit_experts(
            rows, method=method, polish=False, refresh_every=10**6
        ).snapshot()

    there, here = learn(other_device), learn(CPU)
    assert len(there.ids) == len(here.ids) == 3
    np.testing.assert_allclose(there.lines, here.lines, atol=1e-4)


def test_cuda_without_a_gpu_is_an_error_and_auto_is_not(monkeypatch):
    monkeypatch.setattr(devices, "_gpu", lambda: "no driver")
    with pytest.raises(RuntimeError, match=r"no driver.*cuda12"):
        streamspec.AnchorTopics(device="cuda")
    assert choose_device("auto", 10**9) is CPU


def test_auto_takes_a_gpu_only_for_a_large_problem(monkeypatch):
    monkeypatch.setattr(devices, "_gpu", lambda: STRICT)
    assert [
        choose_device("auto", 1000),
        choose_device("auto", 10**7),
        choose_device("cpu", 10**7),
    ] == [CPU, STRICT, CPU]


def test_a_device_that_computes_wrongly_is_not_trusted():
    devices.check_against_cpu(STRICT)
    wrong = devices.Device(np, csr_matrix=lambda *given, shape: 0.9 * csr_array(*given, shape))
    with pytest.raises(ArithmeticError, match="not the CPU's"):
        devices.check_against_cpu(wrong)


def test_a_gpu_raises_its_errors_during_a_step_and_no_longer(monkeypatch):
    gpu = devices.Device(np, raising_errors=lambda: np.errstate(under="raise"))
    monkeypatch.setattr(devices, "_gpu", lambda: gpu)
    assert (
        devices.with_cpu_fallback(lambda: choose_device("cuda", 0) and np.geterr()["under"])
        == "raise"
    )
    assert np.geterr()["under"] == "ignore"


@pytest.mark.thorough
def test_the_gpu_benchmark_runs_on_another_device(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "benchmarks")
    benchmark = import_module("gpu")
    monkeypatch.setattr(benchmark.synthetic, "BATCH_SIZE", 300)
    monkeypatch.setattr(devices, "_gpu", lambda: STRICT)
    rows = list(benchmark.compare(benchmark.list_runs(4, 400, 300)))
    assert len(rows) == 6
    assert max(abs(here - there) for *_, here, there in rows) < 1e-2
