"""The sketches and solvers of the experts, against slow references."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_softmax, softmax
from scipy.stats import cauchy, norm

from streamspec.sketches.encoding import RowEncoder
from streamspec.sketches.gram import Gram, monomials
from streamspec.solvers.mixture_regression import (
    OUTLIER_WEIGHT,
    ExpertParams,
    LinePrior,
    WeightedPoints,
    e_step,
    expert_grams,
    gate_derivatives,
    invert_grams,
    m_step,
    variance_inflation,
    weighted_grams,
)


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def draw_points(rng, width, n):
    return np.vstack([np.ones(n), rng.normal(size=(width - 1, n))])


def test_monomials_are_the_entries_of_a_symmetric_tensor(rng):
    v, terms = rng.normal(size=(4, 1)), monomials(4, 3)
    cube = np.einsum("i,j,k->ijk", *[v[:, 0]] * 3)
    np.testing.assert_allclose(terms.basis() @ terms.evaluate(v)[:, 0], cube)
    assert np.linalg.norm(terms.evaluate(v)) == pytest.approx(np.linalg.norm(cube))


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_a_gram_matrix_merges_decays_and_changes_coordinates_exactly(rng, degree):
    v, weights, matrix = draw_points(rng, 4, 700), rng.random(700), rng.normal(size=(3, 4))
    whole = Gram.from_points(v, weights * np.repeat([0.3, 1], [100, 600]), degree)
    old = Gram.from_points(v[:, :100], weights[:100], degree)
    new = Gram.from_points(v[:, 100:], weights[100:], degree)
    merged = new.merge(old.decay(0.3))
    np.testing.assert_allclose(merged.sums, whole.sums)
    assert merged.effective_size == pytest.approx(whole.effective_size)

    gram = Gram.from_points(v, weights, degree)
    transformed = Gram.from_points(matrix @ v, weights, degree)
    np.testing.assert_allclose(gram.transform(matrix).sums, transformed.sums)
    higher = Gram.from_points(v, weights, degree + 1)
    np.testing.assert_allclose(higher.lower_degree().sums, gram.sums)


def test_encoders_map_points_exactly_as_features_come_go_and_vary(rng):
    def draw_rows(n):
        rows = rng.normal(size=(n, 5)) * [1, 100, 1, 0, 1] + [0, 1e6, 0, 3, 5]
        rows[rng.random(n) < 0.3, 2] = np.nan
        return rows

    first, second, features = draw_rows(40), draw_rows(40) * 2, ("a", "b", "e", "d")
    second[:5, 0] = np.nan
    old = RowEncoder.from_rows(tuple("abcd"), first).standardise(first, np.zeros(5, bool))
    new = old.merge(RowEncoder.from_rows(features, second), features)
    new = new.standardise(second, np.ones(5, bool))

    moved = old.align(first, features, np.nan)
    mapped = new.matrix_from(old) @ old.encode(first)
    np.testing.assert_allclose(mapped, new.encode(moved), atol=1e-9)
    moved_back = new.align(moved, old.features, np.nan)
    mapped_back = old.matrix_from(new) @ new.encode(moved)
    np.testing.assert_allclose(mapped_back, old.encode(moved_back), atol=1e-9)


def test_the_ridge_line_is_least_squares_given_many_rows(rng):
    v = draw_points(rng, 5, 5000)
    v[3] = 2 * v[2]
    v[-1] = [1, 2, 1, 0] @ v[:-1] + 0.5 * v[-1]
    line = Gram.from_points(v, np.ones(5000), 1).line
    least_squares = np.linalg.lstsq(v[:-1].T, v[-1])[0]
    np.testing.assert_allclose(line.coefficients @ v[:-1], least_squares @ v[:-1], atol=3e-3)
    assert (line.noise_variance, line.dof) == pytest.approx((0.25, 3), rel=0.06)
    np.testing.assert_allclose(np.cov(line.whitening @ v[:-1], bias=True), np.eye(2), atol=1e-9)


@pytest.mark.parametrize("width", [4, 30])
def test_a_step_of_em_matches_the_formulas(rng, width):
    v, weights = draw_points(rng, width, 400), rng.random(400)
    v[1] = v[1] > 1  # a missing indicator
    z, y = v[:-1], v[-1]
    variances = np.pad(1 + rng.random((2, 2)), ((0, 0), (0, width - 3)))
    lines, gate = rng.normal(size=(2, 2, width - 1)) / width
    params = ExpertParams(lines, variances, gate)
    data = WeightedPoints(v, weights, indicators=np.array([1]))

    posterior = e_step(params, data)
    odds = np.exp(gate @ z)
    joint = odds / odds.sum(0) * norm.pdf(y, lines @ z, np.sqrt(variances @ z))
    density = joint.sum(0) + OUTLIER_WEIGHT * cauchy.pdf(y)
    np.testing.assert_allclose(posterior.log_densities, np.log(density))
    np.testing.assert_allclose(posterior.responsibilities, joint / density)

    grams, counts = expert_grams(posterior, params, data), posterior.responsibilities @ weights
    flat_prior = LinePrior(np.zeros(width - 1), 1e12)
    new, dof = m_step(params, grams, counts, flat_prior)
    roots = np.sqrt(joint / density * weights / (variances @ z))
    for line, root in zip(new.lines, roots, strict=True):
        np.testing.assert_allclose(line, np.linalg.lstsq((z * root).T, y * root)[0], atol=1e-5)
    assert dof == pytest.approx([width - 1] * 2)


@pytest.mark.parametrize("width", [3, 9, 30])
def test_the_lines_under_a_prior_match_an_explicit_inverse(rng, width):
    v, weights = draw_points(rng, width + 1, 300), rng.random((2, 300))
    v[2] = v[1]
    params = ExpertParams.without_gate(np.zeros((2, width)), np.array([0.5, 40]))
    grams, prior = weighted_grams(v, weights), LinePrior(rng.normal(size=width), 1.0)
    np.testing.assert_allclose(grams, np.einsum("kn,in,jn->kij", weights, v, v), atol=1e-9)

    new, dof = m_step(params, grams, weights.sum(axis=1), prior)
    inverses, ridges = invert_grams(grams, params.noise, prior)
    expected = np.einsum("kij,kj->ki", inverses, grams[:, :-1, -1] + ridges * prior.mean)
    np.testing.assert_allclose(new.lines, expected, atol=1e-9)
    np.testing.assert_allclose(dof, np.einsum("kij,kji->k", inverses, grams[:, :-1, :-1]))


def test_the_gates_gradient_matches_finite_differences(rng):
    v, weights = draw_points(rng, 4, 50), rng.random(50)
    lines, gate, direction = rng.normal(size=(3, 3, 3))
    data = WeightedPoints(v, weights, np.zeros(0, int))
    posterior = e_step(replace(ExpertParams.without_gate(lines, 1.0), gate=gate), data)

    def objective(gate):
        logits = gate @ data.inputs
        errors = (softmax(logits, axis=0) * posterior.residuals).sum(axis=0)
        of_em = (posterior.responsibilities * log_softmax(logits, axis=0)).sum(axis=0)
        return (of_em - 0.7 * np.minimum(errors**2, 2.0**2) / 2) @ weights

    gradient, _ = gate_derivatives(posterior, data, precision=0.7, max_error=2.0)
    slope = (objective(gate + 1e-6 * direction) - objective(gate - 1e-6 * direction)) / 2e-6
    assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-5)


def test_the_variance_inflation_matches_the_observed_information(rng):
    n, noise = 40_000, 0.64
    v = draw_points(rng, 3, n)
    lines = np.array([[1.0, 0.5], [-1, -1]])
    v[-1] = (lines[rng.integers(2, size=n)].T * v[:-1]).sum(0) + noise**0.5 * v[-1]
    data = WeightedPoints(v, np.ones(n), np.zeros(0, int))
    truth = np.r_[lines.ravel(), noise, noise, 0.5]

    def posterior(theta):
        weights = np.array([theta[6], 1 - theta[6]])
        return e_step(ExpertParams.without_gate(theta[:4].reshape(2, 2), theta[4:6], weights), data)

    differences = [
        posterior(truth + step).log_densities - posterior(truth - step).log_densities
        for step in 1e-4 * np.eye(7)
    ]
    scores = np.array(differences) / 2e-4
    expected = np.diag(np.linalg.inv(scores @ scores.T))[:4] / (noise / (n / 2))
    found = variance_inflation(posterior(truth), data)
    np.testing.assert_allclose(found, expected.reshape(2, 2).mean(1), rtol=0.1)
    assert found.min() > 1.4
