"""The sketches of ballots and the solvers for rankings, against slow references."""

import itertools
from collections import Counter

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import expit, log_expit

from streamspec.preferences import dependence, records
from streamspec.preferences.moments import BallotMoments
from streamspec.sketches import tallies, voters
from streamspec.sketches.ballots import Ballots
from streamspec.sketches.pair_rows import PairRows
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.tallies import Totals, Wins
from streamspec.sketches.voters import Voters
from streamspec.solvers import factors, kmeans, mallows, memberships
from streamspec.solvers.bradley_terry import Strengths, fit_strengths

SIZE = 6


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def ballots_of(rng, lengths, width=2, size=SIZE, faded=False):
    """Users lean towards the low items or the high ones."""
    n = sum(lengths)
    items = np.sort(rng.random((n, size)).argsort(axis=1)[:, :width], axis=1).astype(np.int32)
    leaning = np.repeat(rng.choice([0.15, 0.85], len(lengths)), lengths)
    values = rng.binomial(2, leaning) / 2 if width == 2 else leaning * items[:, 0] + rng.random(n)
    weights = rng.uniform(0.3, 1, n) if faded else np.ones(n)
    indptr = np.append(0, np.cumsum(lengths))
    return Ballots(indptr, rng.random(len(lengths)), items, np.float32(values), np.float32(weights))


def each_ballot(ballots):
    return [ballots.run(i, i + 1) for i in range(len(ballots))]


def contrasts(ballot):
    units = np.eye(SIZE)[ballot.items]
    if ballot.items.shape[1] == 1:
        return units[:, 0] * (ballot.values - np.average(ballot.values, 0, ballot.weights))[:, None]
    return (units[:, 0] - units[:, 1]) * (2 * ballot.values - 1)[:, None]


def sketch(ballots, rng, **detail):
    return (
        BallotMoments(**detail).reindex(Reindexing(np.zeros(0, int), SIZE)).update(ballots, 3, rng)
    )


def dense(moment):
    factor = moment.basis * moment.spread[:, None]
    return factor * moment.values @ factor.T


@pytest.mark.parametrize("width", [1, 2])
def test_the_moments_are_sums_over_different_entries(rng, width):
    ballots = ballots_of(rng, rng.integers(1, 9, 60), width, faded=True)
    moments, first, second, third = sketch(ballots, rng), 0, 0, 0
    for ballot in each_ballot(ballots):
        x, w, n = contrasts(ballot), ballot.weights.astype(float), len(ballot.values)
        pairs = np.outer(w, w) * (1 - np.eye(n))
        if n > 1:
            first, second = first + w @ x, second + x.T @ pairs @ x * w.sum() / pairs.sum()
        if n > 2:
            parts = [slice(n * i // 3, n * (i + 1) // 3) for i in range(3)]
            for views in itertools.permutations(np.average(x[p], 0, w[p]) for p in parts):
                third = third + np.einsum("i,j,k", *views) * w.sum() / 6
    moment, (basis, dual) = moments.second, moments.second.frame(13)
    np.testing.assert_allclose(moment.first, first, atol=1e-4)
    np.testing.assert_allclose(moment.diagonal, np.diag(second), atol=1e-4)
    scaled = second / moment.spread / moment.spread[:, None]
    top = np.linalg.eigvalsh(scaled)[::-1][: len(moment.values)]
    np.testing.assert_allclose(moment.values, top, atol=1e-4)
    np.testing.assert_allclose(moment.basis.T @ scaled @ moment.basis, np.diag(top), atol=1e-4)
    np.testing.assert_array_equal(moments.detail.basis, basis)
    expected = np.einsum("ijk,ia,jb,kc", third, dual, dual, dual)
    np.testing.assert_allclose(moments.detail.third, expected, atol=1e-3)


def test_a_pairs_row_sums_the_other_votes_of_its_voters(rng):
    ballots = ballots_of(rng, rng.integers(2, 9, 60))
    moments, counts, sums = sketch(ballots, rng, detail=PairRows()), Counter(), Counter()
    for ballot in each_ballot(ballots):
        x = contrasts(ballot)
        for j, ((a, b), won) in enumerate(zip(ballot.items.tolist(), ballot.values, strict=True)):
            for pair, share in (((a, b), won), ((b, a), 1 - won)):
                counts[pair] += share
                sums[pair] += share * np.delete(x, j, axis=0).mean(axis=0)
    rows, dual = moments.detail, moments.second.frame(13)[1]
    pairs = list(map(tuple, rows.pairs.tolist()))
    assert set(pairs) == set(+counts)
    np.testing.assert_allclose(rows.counts, [counts[pair] for pair in pairs], rtol=1e-5)
    np.testing.assert_allclose(rows.sums, [sums[pair] for pair in pairs] @ dual, atol=1e-4)


def test_moments_merge_in_any_order_and_decay_as_weights_would(rng):
    parts = [ballots_of(rng, [12] * n) for n in (300, 20, 500)]
    a, b, c = (sketch(part, rng) for part in parts)
    whole = sketch(parts[0].joined(parts[1]).joined(parts[2]), rng)

    def assert_close(found, wanted):
        def cubes(third):
            return np.einsum("ijk,wi,wj,wk->w", third.third, *[third.basis] * 3)

        assert found.second.mass == pytest.approx(wanted.second.mass)
        np.testing.assert_allclose(found.second.first, wanted.second.first, atol=1e-2)
        size = np.linalg.norm(dense(wanted.second))
        assert np.linalg.norm(dense(found.second) - dense(wanted.second)) < 0.03 * size
        assert np.linalg.norm(cubes(found.detail) - cubes(wanted.detail)) < 0.01 * size

    for merged in (a.merge(b, 3).merge(c, 3), c.merge(a.merge(b, 3), 3)):
        assert_close(merged, whole)
    assert_close(a.merge(sketch(Ballots.empty(2), rng), 3), a)
    faded = Ballots(
        *(getattr(parts[0], n) for n in ("indptr", "keys", "items", "values")), parts[0].weights / 4
    )
    assert_close(a.decay(0.5).decay(0.5), sketch(faded, rng))


def test_the_table_of_users_is_a_least_recently_used_cache(rng):
    table, expected = Voters((), Ballots.empty(1)), {}
    for _ in range(30):
        users = tuple(rng.permutation(15)[: rng.integers(8)].tolist())
        block = ballots_of(rng, rng.integers(1, 5, len(users)), 1)
        for user, ballot in zip(users, each_ballot(block), strict=True):
            expected[user] = expected.pop(user, []) + ballot.values.tolist()
        evicted = [sorted(expected.pop(user)) for user in list(expected)[:-6]]
        table, gone = table.merge(Voters(users, block), 6, True, rng)
        assert table.users == tuple(expected)
        kept = [sorted(entries) for entries in expected.values()]
        assert [sorted(b.values) for b in each_ballot(gone.joined(table.ballots))] == evicted + kept


def test_a_full_table_thins_the_longest_ballots_fairly(rng, monkeypatch):
    monkeypatch.setattr(voters, "FEWEST_ENTRIES", 1010)
    old, new = ballots_of(rng, [10, 1500, 900], 1), ballots_of(rng, [500], 1)
    new.values[:] = -1
    table = Voters(("a", "b", "c"), old).merge(Voters(("b",), new), 3, True, rng)[0]
    assert table.ballots.lengths.tolist() == [10, 500, 500]
    assert np.mean(table.ballots.run(2, 3).values == -1) == pytest.approx(0.25, abs=0.06)


def test_a_full_table_of_wins_keeps_its_totals_and_its_rare_items(rng, monkeypatch):
    monkeypatch.setattr(tallies, "MOST_PAIRS", 3000)
    wins = rng.poisson(2, (100, 100)) * (1 - np.eye(100))
    wins[0], wins[:, 0] = np.eye(100)[1], 0
    thinned = Wins(csr_array(wins)).merge(Wins(csr_array((100, 100))), rng).matrix
    assert thinned.nnz <= 3000
    assert thinned.sum() == pytest.approx(wins.sum(), rel=0.06)
    assert thinned[0, 1] == 1


def test_totals_merge_exactly(rng):
    a, b = (ballots_of(rng, [40], 1, faded=True) for _ in range(2))
    merged, whole = Totals.of(a, SIZE).merge(Totals.of(b, SIZE), rng), Totals.of(a.joined(b), SIZE)
    for name in ("counts", "means", "scatter", "lowest", "highest"):
        np.testing.assert_allclose(getattr(merged, name), getattr(whole, name))


def test_bradley_terry_finds_the_optimum(rng):
    wins = rng.poisson(expit(np.subtract.outer(*[rng.normal(0, 2, 12)] * 2)) * 4) * (1 - np.eye(12))
    fit = fit_strengths(csr_array(wins), Strengths(np.zeros(12), 1.0), 40)
    scores, ridge = fit.value
    best = minimize(
        lambda s: ridge * s @ s / 2 - np.sum(wins * log_expit(s[:, None] - s)), 0 * scores
    )
    assert fit.status == "solved"
    np.testing.assert_allclose(scores, best.x, atol=1e-3)


@pytest.mark.parametrize("k", [3, 20])
def test_the_e_step_for_votes(rng, k):
    ballots = ballots_of(rng, [0, 1, 7, 30], faded=True)
    scores, alpha = rng.normal(0, 2, (SIZE, k)), rng.uniform(0.1, 1, k)
    start, influence = rng.uniform(0, 2, (4, k)), np.float32(rng.random(4))
    found = memberships.expect(
        ballots.votes, memberships.Groups.of(scores, alpha), start, influence
    )
    usage, gradient, curvature = np.zeros((4, k)), np.zeros((SIZE, k)), np.zeros((SIZE, k))
    for user, ballot in enumerate(each_ballot(ballots)):
        for (a, b), won, weight in zip(*ballot.columns, strict=True):
            chance = expit(scores[a] - scores[b])
            fit = won * chance + (1 - won) * (1 - chance)
            own = fit * (start[user] + alpha)
            belief = fit * (np.maximum(start[user] - weight * own / own.sum(), 0) + alpha)
            usage[user] += (share := weight * belief / belief.sum())
            gradient[[a, b]] += np.outer([1, -1], influence[user] * share * (won - chance))
            curvature[[a, b]] += influence[user] * share * chance * (1 - chance)
    for ours, slow in zip(found, (usage, gradient, curvature), strict=True):
        np.testing.assert_allclose(ours, slow, atol=1e-4)


@pytest.mark.parametrize("dispersion", [0.2, 0.9])
def test_the_mallows_law_is_that_of_all_permutations(dispersion):
    orders = np.array(list(itertools.permutations(range(5))))
    inversions = np.triu(orders[:, :, None] > orders[:, None]).sum(axis=(1, 2))
    chances = dispersion**inversions / np.sum(dispersion**inversions)
    expected = chances @ (orders[:, :1] > orders[:, 1:])
    assert mallows.disagreement(np.arange(1, 5), dispersion) == pytest.approx(expected, abs=1e-3)


def test_dispersions_maximise_the_likelihood_and_leads_are_net_wins(rng):
    ballots, scores = ballots_of(rng, [30] * 40), np.outer(np.arange(SIZE), [-1.0, 1.0])
    leaning = ballots.sums(ballots.values) / 30 > 0.5
    mixes, (a, b) = np.where(leaning[:, None], [0.9, 0.1], [0.1, 0.9]), ballots.items.T
    assent = np.outer(2 * ballots.values - 1, [1, -1])

    def beliefs(dispersions):
        wrong = mallows.disagreement((b - a)[:, None], dispersions)
        return mixes.repeat(30, axis=0) * (0.5 + assent * (0.5 - wrong))

    best = minimize(
        lambda d: -np.log(beliefs(d).sum(1)).sum(), [0.5] * 2, bounds=[(1e-3, 0.99)] * 2
    )
    found = mallows.fit_dispersions(ballots.votes, mixes, scores, 30).value
    assert found == pytest.approx(best.x, abs=0.03)
    shares = beliefs(np.exp(-np.ones(2)))
    net = np.zeros((SIZE, mallows.REACH))
    np.add.at(net, (a, b - a - 1), assent[:, 0] * shares[:, 0] / shares.sum(axis=1))
    np.testing.assert_allclose(mallows.leads_of(ballots.votes, mixes, scores)[0], net, atol=1e-3)


def test_no_single_move_improves_a_reordering(rng):
    net = np.triu(rng.normal(0.3, 1, (8, 8)), 1)
    leads = np.zeros((1, 8, mallows.REACH), np.float32)
    for a, b in itertools.combinations(range(8), 2):
        leads[0, a, b - a - 1] = net[a, b]
    order = np.argsort(-mallows.reordered(-np.arange(8.0)[:, None], leads)[:, 0]).tolist()

    def agreement(order):
        return np.triu((net - net.T)[np.ix_(order, order)]).sum()

    for item, place in itertools.product(range(8), repeat=2):
        rest = [other for other in order if other != item]
        assert agreement([*rest[:place], item, *rest[place:]]) <= agreement(order) + 1e-5


def test_a_users_factors_are_a_bayesian_regression(rng):
    means, variances = np.float32(rng.normal(0, 0.3, (2, 30, factors.WIDTH)))
    prior = np.append(factors.FIXED, rng.uniform(0.3, 2, factors.WIDTH - 1))
    items = factors.Vectors(means, variances**2, prior)
    columns, (targets, weights) = rng.integers(30, size=25), np.float32(rng.random((2, 25)))
    cells = factors.Cells(np.array([0, 0, 25]), np.int32(columns), targets, weights)
    users = factors.users_of(cells, factors.Fit(items, prior, 0.4))
    inputs, precise = means[columns, 1:], weights / 0.4
    gram = inputs.T * precise @ inputs + np.diag(precise @ items.variances[columns, 1:])
    covariance = np.linalg.inv(gram + np.diag(1 / prior[1:]))
    mean = covariance @ inputs.T @ (precise * (targets - means[columns, 0]))
    np.testing.assert_allclose(users.means, [np.eye(factors.WIDTH)[0], [1, *mean]], atol=1e-4)
    np.testing.assert_allclose(users.variances[:, 1:], [prior[1:], np.diag(covariance)], atol=1e-4)


def test_the_factor_model_finds_the_noise(rng):
    table = rng.normal(size=(400, 3)) @ rng.normal(0, 0.5, (3, 60)) + rng.normal(0, 0.4, (400, 60))
    seen = csr_array(np.float32(table * (rng.random(table.shape) < 0.6)))
    cells = factors.Cells(np.int64(seen.indptr), seen.indices, seen.data, np.ones_like(seen.data))
    start = factors.start_from(rng.normal(0, 0.1, (60, 14)))
    assert factors.refine(cells, np.ones(400), start, 20).value.noise == pytest.approx(
        0.16, rel=0.15
    )


def test_k_means_finds_planted_clusters(rng):
    centres, labels = rng.normal(0, 4, (4, 6)), rng.integers(4, size=400)
    points, weights = centres[labels] + rng.normal(size=(400, 6)), rng.random(400)
    fit = kmeans.settle(points, weights, kmeans.bisected(points, weights, 4))
    assert np.abs(centres[:, :, None] - fit.value).max(axis=1).min(axis=1).max() < 0.5
    assert fit.residual == pytest.approx(1, abs=0.15)


def test_dependence_is_found_in_lists_alone_and_tempers_their_votes(rng):
    pairs, places = np.array(list(itertools.combinations(range(SIZE), 2))), rng.random((500, SIZE))
    loose = ballots_of(rng, [15] * 500)
    loose.items[:], loose.values[:] = np.tile(pairs, (500, 1)), rng.integers(2, size=7500)
    assert dependence.measure(loose, np.full(7500, 0.5), SIZE) == 0
    loose.values[:] = (places[:, pairs[:, 0]] > places[:, pairs[:, 1]]).ravel()
    assert dependence.measure(loose, np.full(7500, 0.5), SIZE) == pytest.approx(1 / 3, abs=0.03)
    assert dependence.tempered(loose, 0.25, SIZE).weights == pytest.approx(np.full(7500, 0.5))
    cells = dependence.cells(loose.run(0, 1), 0.25, np.zeros(SIZE))
    assert cells.columns[np.argsort(cells.targets)].tolist() == np.argsort(places[0]).tolist()


@pytest.mark.parametrize("n", [0, 2, 3, 4, 24, 25, 26, 1000])
def test_a_list_gives_every_item_as_many_votes(n):
    _, items, outcomes, _ = records.read_vote({"ranking": list(range(n))}, None)
    pairs = list(zip(items[::2], items[1::2], strict=True))
    assert outcomes == [a < b for a, b in pairs]
    assert len(set(map(frozenset, pairs))) == len(pairs)
    assert set(itertools.pairwise(range(n))) <= set(pairs)
    assert set(Counter(items).values()) <= ({n - 1} if n <= 25 else {23, 24})
