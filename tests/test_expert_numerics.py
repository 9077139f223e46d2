"""The sketches and solvers of the experts, against slow references."""

import numpy as np
import pytest
from scipy.stats import cauchy, norm

from streamspec.sketches.frame import Frame
from streamspec.sketches.gram import Gram
from streamspec.solvers import regimes as em
from streamspec.solvers.information import variance_inflation
from streamspec.solvers.monomials import monomials
from streamspec.solvers.regimes import Prior, Regimes, Rows


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def points(rng, size, n=50):
    return np.vstack([np.ones(n), rng.normal(size=(size - 1, n))])


def test_monomials_are_the_entries_of_a_symmetric_tensor(rng):
    v, terms = rng.normal(size=(4, 1)), monomials(4, 3)
    cube = np.einsum("i,j,k->ijk", *[v[:, 0]] * 3)
    np.testing.assert_allclose(terms.basis() @ terms.of(v)[:, 0], cube)
    assert np.linalg.norm(terms.of(v)) == pytest.approx(np.linalg.norm(cube))


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_a_gram_merges_decays_and_changes_coordinates_exactly(rng, degree):
    v, weights, change = points(rng, 4, 700), rng.random(700), rng.normal(size=(3, 4))
    whole = Gram.of(v, weights * np.repeat([0.3, 1], [100, 600]), degree)
    old, new = (
        Gram.of(v[:, part], weights[part], degree) for part in np.split(np.arange(700), [100])
    )
    joined = new.merge(old.decay(0.3))
    np.testing.assert_allclose(joined.sums, whole.sums)
    assert joined.count == pytest.approx(whole.count)
    gram = Gram.of(v, weights, degree)
    np.testing.assert_allclose(
        gram.transformed(change).sums, Gram.of(change @ v, weights, degree).sums
    )
    np.testing.assert_allclose(Gram.of(v, weights, degree + 1).lowered().sums, gram.sums)


def test_frames_map_points_exactly_as_features_come_go_and_vary(rng):
    def table(n):
        rows = rng.normal(size=(n, 5)) * [1, 100, 1, 0, 1] + [0, 1e6, 0, 3, 5]
        rows[rng.random(n) < 0.3, 2] = np.nan
        return rows

    first, second, names = table(40), table(40) * 2, ("a", "b", "e", "d")
    second[:5, 0] = np.nan
    old = Frame.of(tuple("abcd"), first).centred(first, np.zeros(5, bool))
    new = old.joined(Frame.of(names, second), names).centred(second, np.ones(5, bool))
    moved = old.arranged(first, names, np.nan)
    np.testing.assert_allclose(
        new.in_terms_of(old) @ old.points(first), new.points(moved), atol=1e-9
    )
    back = new.arranged(moved, old.features, np.nan)
    np.testing.assert_allclose(
        old.in_terms_of(new) @ new.points(moved), old.points(back), atol=1e-9
    )


def test_the_line_is_least_squares_once_there_is_evidence(rng):
    v = points(rng, 5, 5000)
    v[3] = 2 * v[2]
    v[-1] = [1, 2, 1, 0] @ v[:-1] + 0.5 * v[-1]
    line, least = Gram.of(v, np.ones(5000), 1).line, np.linalg.lstsq(v[:-1].T, v[-1])[0]
    np.testing.assert_allclose(line.coefficients @ v[:-1], least @ v[:-1], atol=3e-3)
    assert (line.variance, line.dof) == pytest.approx((0.25, 3), rel=0.06)
    np.testing.assert_allclose(np.cov(line.whitening @ v[:-1], bias=True), np.eye(2), atol=1e-9)


@pytest.mark.parametrize("size", [4, 30])
def test_a_step_of_em_matches_the_formulas(rng, size):
    v, weights = points(rng, size, 400), rng.random(400)
    v[1] = v[1] > 1
    variances = np.pad(1 + rng.random((2, 2)), ((0, 0), (0, size - 3)))
    lines, gate = rng.normal(size=(2, 2, size - 1)) / size
    regimes, rows, z, y = (
        Regimes(lines, variances, gate),
        Rows(v, weights, np.array([1])),
        v[:-1],
        v[-1],
    )
    seen, odds = em.expect(regimes, rows), np.exp(gate @ z)
    joint = odds / odds.sum(0) * norm.pdf(y, lines @ z, np.sqrt(variances @ z))
    density = joint.sum(0) + em.STRAY * cauchy.pdf(y)
    np.testing.assert_allclose(seen.log_densities, np.log(density))
    np.testing.assert_allclose(seen.responsibilities, joint / density)

    grams, flat = em.line_grams(seen, regimes, rows), Prior(np.zeros(size - 1), 1e12)
    new, dof = em.maximise(regimes, grams, seen.responsibilities @ weights, flat)
    for line, root in zip(
        new.lines, np.sqrt(joint / density * weights / (variances @ z)), strict=True
    ):
        np.testing.assert_allclose(line, np.linalg.lstsq((z * root).T, y * root)[0], atol=1e-5)
    assert dof == pytest.approx([size - 1] * 2)


def test_the_inflation_matches_the_curvature_of_the_likelihood(rng):
    v = points(rng, 3, 40_000)
    lines = np.array([[1.0, 0.5], [-1, -1]])
    v[-1] = (lines[rng.integers(2, size=v.shape[1])].T * v[:-1]).sum(0) + 0.8 * v[-1]
    rows, truth = (
        Rows(v, np.ones(v.shape[1]), np.zeros(0, int)),
        np.r_[lines.ravel(), 0.64, 0.64, 0.5],
    )

    def seen(p):
        return em.expect(Regimes.of(p[:4].reshape(2, 2), p[4:6], np.array([p[6], 1 - p[6]])), rows)

    moved = ((seen(truth + step), seen(truth - step)) for step in 1e-4 * np.eye(7))
    scores = np.array([(up.log_densities - down.log_densities) / 2e-4 for up, down in moved])
    expected = np.diag(np.linalg.inv(scores @ scores.T))[:4] / (0.64 / 20_000)
    found = variance_inflation(seen(truth), rows)
    np.testing.assert_allclose(found, expected.reshape(2, 2).mean(1), rtol=0.1)
    assert found.min() > 1.4
