"""The sketches and solvers of votes and ratings, against slow references."""

import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import expit, log_expit

from streamspec.preferences import mixture, records
from streamspec.preferences.sketch import PreferenceLimits, PreferenceMoments
from streamspec.sketches import active_users, user_totals
from streamspec.sketches.active_users import ActiveUsers
from streamspec.sketches.contrast_moments import PairCooccurrence
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.user_histories import UserHistories
from streamspec.sketches.user_totals import UserTotals
from streamspec.solvers import bradley_terry, factors, item_means, kmeans, mallows
from streamspec.solvers.bradley_terry import PairTotals, Strengths, fit_strengths
from streamspec.solvers.influence import CrowdSums
from streamspec.solvers.vote_mixture import PackedGroups, take_e_step

N_ITEMS = 6


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def draw_histories(rng, lengths, width=2, decayed=False):
    """Draw votes or ratings of users who each prefer either the low items or the high ones."""
    n = sum(lengths)
    items = np.sort(rng.random((n, N_ITEMS)).argsort(axis=1)[:, :width], axis=1).astype(np.int32)
    leaning = np.repeat(rng.choice([0.15, 0.85], len(lengths)), lengths)
    values = rng.binomial(2, leaning) / 2 if width == 2 else leaning * items[:, 0] + rng.random(n)
    weights = rng.uniform(0.3, 1, n) if decayed else np.ones(n)
    indptr = np.append(0, np.cumsum(lengths))
    return UserHistories(
        indptr, rng.random(len(lengths)), items, np.float32(values), np.float32(weights)
    )


def split_by_user(histories):
    return [histories.view(i, i + 1) for i in range(len(histories))]


def dense_contrasts(history):
    units = np.eye(N_ITEMS)[history.items]
    if history.items.shape[1] == 1:
        return (
            units[:, 0] * (history.values - np.average(history.values, 0, history.weights))[:, None]
        )
    return (units[:, 0] - units[:, 1]) * (2 * history.values - 1)[:, None]


def sketch(histories, rng, **fields):
    add_items = Reindexing(np.zeros(0, int), N_ITEMS)
    limits = PreferenceLimits(3, len(histories), N_ITEMS, second_moment_only=False)
    return PreferenceMoments(**fields).reindex(add_items).update(histories, limits, rng)


def to_dense(moment):
    factor = moment.basis * moment.spread[:, None]
    return factor * moment.values @ factor.T


@pytest.mark.parametrize("width", [1, 2])
def test_the_moments_are_sums_over_different_entries(rng, width):
    histories = draw_histories(rng, rng.integers(1, 9, 60), width, decayed=True)
    moments, first, second, third = sketch(histories, rng), 0, 0, 0
    for history in split_by_user(histories):
        x, w, n = dense_contrasts(history), history.weights.astype(float), len(history.values)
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
    np.testing.assert_array_equal(moments.projected.basis, basis)
    expected = np.einsum("ijk,ia,jb,kc", third, dual, dual, dual)
    np.testing.assert_allclose(moments.projected.third, expected, atol=1e-3)


def test_a_pairs_row_sums_the_other_votes_of_its_users(rng):
    histories = draw_histories(rng, rng.integers(2, 9, 60))
    moments, counts, sums = (
        sketch(histories, rng, projected=PairCooccurrence()),
        Counter(),
        Counter(),
    )
    for history in split_by_user(histories):
        x = dense_contrasts(history)
        for j, ((a, b), won) in enumerate(zip(history.items.tolist(), history.values, strict=True)):
            for pair, share in (((a, b), won), ((b, a), 1 - won)):
                counts[pair] += share
                sums[pair] += share * np.delete(x, j, axis=0).mean(axis=0)
    rows, dual = moments.projected, moments.second.frame(13)[1]
    pairs = list(map(tuple, rows.pairs.tolist()))
    assert set(pairs) == set(+counts)
    np.testing.assert_allclose(rows.counts, [counts[pair] for pair in pairs], rtol=1e-5)
    np.testing.assert_allclose(rows.sums, [sums[pair] for pair in pairs] @ dual, atol=1e-4)


def test_moments_merge_in_any_order_and_decay_as_weights_would(rng):
    parts = [draw_histories(rng, [12] * n) for n in (300, 20, 500)]
    a, b, c = (sketch(part, rng) for part in parts)
    whole = sketch(parts[0].concatenate(parts[1]).concatenate(parts[2]), rng)

    def assert_close(found, wanted):
        def cubes(third):
            return np.einsum("ijk,wi,wj,wk->w", third.third, *[third.basis] * 3)

        assert found.second.weight == pytest.approx(wanted.second.weight)
        np.testing.assert_allclose(found.second.first, wanted.second.first, atol=1e-2)
        size = np.linalg.norm(to_dense(wanted.second))
        assert np.linalg.norm(to_dense(found.second) - to_dense(wanted.second)) < 0.03 * size
        assert np.linalg.norm(cubes(found.projected) - cubes(wanted.projected)) < 0.01 * size

    for merged in (a.merge(b, 3).merge(c, 3), c.merge(a.merge(b, 3), 3)):
        assert_close(merged, whole)
    assert_close(a.merge(sketch(UserHistories.empty(2), rng), 3), a)
    decayed = replace(parts[0], weights=parts[0].weights / 4)
    assert_close(a.decay(0.5).decay(0.5), sketch(decayed, rng))


def test_the_active_users_are_a_least_recently_used_cache(rng):
    table, expected = ActiveUsers((), UserHistories.empty(1)), {}
    for _ in range(30):
        users = tuple(rng.permutation(15)[: rng.integers(8)].tolist())
        batch = draw_histories(rng, rng.integers(1, 5, len(users)), 1)
        for user, history in zip(users, split_by_user(batch), strict=True):
            expected[user] = expected.pop(user, []) + history.values.tolist()
        expected_evicted = [sorted(expected.pop(user)) for user in list(expected)[:-6]]
        table, evicted = table.merge(ActiveUsers(users, batch), 6, rng, is_later=True)
        assert table.users == tuple(expected)
        kept = [sorted(entries) for entries in expected.values()]
        found = split_by_user(evicted.concatenate(table.histories))
        assert [sorted(history.values) for history in found] == expected_evicted + kept


def test_a_full_cache_thins_the_longest_histories_fairly(rng, monkeypatch):
    monkeypatch.setattr(active_users, "MIN_ENTRY_BUDGET", 1010)
    old, new = draw_histories(rng, [10, 1500, 900], 1), draw_histories(rng, [500], 1)
    new.values[:] = -1
    table = ActiveUsers(("a", "b", "c"), old).merge(
        ActiveUsers(("b",), new), 3, rng, is_later=True
    )[0]
    assert table.histories.lengths.tolist() == [10, 500, 500]
    assert np.mean(table.histories.view(2, 3).values == -1) == pytest.approx(0.25, abs=0.06)


def sum_histories(histories, n_items=N_ITEMS):
    return UserTotals.from_histories(histories, *np.ones((2, len(histories))), n_items)


def test_a_full_pool_keeps_its_totals_and_its_rare_items(rng, monkeypatch):
    monkeypatch.setattr(user_totals, "MAX_POOL_CELLS", 3000)
    wins = rng.poisson(2, (100, 100)) * (1 - np.eye(100))
    wins[0], wins[:, 0] = np.eye(100)[1], 0
    pairs, counts = np.argwhere(wins), wins[wins > 0]
    votes = UserHistories(np.array([0, len(pairs)]), np.zeros(1), pairs, 1 + 0 * counts, counts)
    totals, no_sums = sum_histories(votes, 100), CrowdSums(*np.zeros((3, 100)))
    is_leaving = totals.choose_leaving(np.zeros(0))
    pool = totals.move_to_pool(is_leaving, totals.cell_counts, totals.means, no_sums, rng)
    thinned = pool.sum_by_pair(np.ones(1))
    assert len(thinned.counts) <= 3000
    assert thinned.wins.sum() == pytest.approx(wins.sum(), rel=0.06)
    assert thinned.to_matrix(thinned.wins)[0, 1] == 1


def test_a_full_table_pools_its_lightest_users(rng, monkeypatch):
    monkeypatch.setattr(user_totals, "MAX_USER_CELLS", 20)
    histories = draw_histories(rng, [500, 4, 5, 6, 7])
    totals = sum_histories(histories)
    assert totals.keys[~totals.choose_leaving(histories.keys)].tolist() == [-1, histories.keys[0]]


@pytest.mark.parametrize("width", [1, 2])
def test_totals_merge_exactly_and_decay_as_weights_would(rng, width):
    a, b = (draw_histories(rng, [40, 3, 9], width, decayed=True) for _ in range(2))
    b.keys[1] = a.keys[0]
    both = replace(a, weights=a.weights / 4).concatenate(b)
    merged = sum_histories(b).merge(sum_histories(a).decay(0.25))
    entries = pd.DataFrame(both.items).assign(key=both.repeat_per_entry(both.keys))
    cells = entries.groupby(["key", *range(width)]).indices
    assert len(cells) == len(merged.codes)
    for cell, (_, rows) in enumerate(sorted(cells.items())):
        values, weights = both.values[rows].astype(float), both.weights[rows].astype(float)
        mean = np.average(values, weights=weights)
        found = merged.cell_counts[cell], merged.means[cell], merged.scatter[cell]
        assert found == pytest.approx((weights.sum(), mean, weights @ (values - mean) ** 2))
    assert (merged.lowest, merged.highest) == (both.values.min(), both.values.max())


def draw_pairs(rng, bias):
    first, second = np.nonzero(1 - np.eye(12))
    scores, has_sides = rng.normal(0, 2, 12), rng.random(132) < 0.7
    wins = rng.binomial(20, expit(scores[first] - scores[second] + bias * has_sides))
    return PairTotals(12, first, second, has_sides, np.full(132, 20.0), 1.0 * wins, np.zeros(132))


@pytest.mark.parametrize("bias", [0, 1])
def test_bradley_terry_finds_the_optimum_and_its_curvature(rng, bias):
    pairs = draw_pairs(rng, bias)
    fit = fit_strengths(pairs, Strengths(np.zeros(12), 1.0), 40)
    scores, ridge, found_bias, _ = fit.value
    design = np.eye(12)[pairs.first] - np.eye(12)[pairs.second]

    def loss(x):
        log_odds = design @ x[:12] + x[12] * bias * pairs.has_sides
        fit = pairs.wins @ log_expit(log_odds) + (20 - pairs.wins) @ log_expit(-log_odds)
        return (ridge * x[:12] @ x[:12] + x[12] ** 2) / 2 - fit

    assert fit.status == "solved"
    np.testing.assert_allclose([*scores, found_bias], minimize(loss, np.zeros(13)).x, atol=1e-3)
    shares, centring = expit(design @ scores + found_bias * pairs.has_sides), np.eye(12) - 1 / 12
    hessian = design.T * (20 * shares * (1 - shares)) @ design + ridge * np.eye(12)
    expected = np.diag(centring @ np.linalg.inv(hessian) @ centring)
    variances, _ = bradley_terry.compute_variances(pairs, fit.value, np.ones(12, bool))
    np.testing.assert_allclose(variances, expected)


@pytest.mark.parametrize("tie_rate", [0.05, 0.6])
def test_ties_follow_davidsons_law(rng, tie_rate):
    shares = rng.random(50)
    ties = bradley_terry.predict_ties(shares, tie_rate)
    geometric_means = np.sqrt((shares - ties / 2) * (1 - shares - ties / 2))
    np.testing.assert_allclose(ties, 2 * tie_rate / (1 - tie_rate) * geometric_means)
    found = bradley_terry.fit_tie_rate(shares, np.full(50, 1e4), 1e4 * ties.sum())
    assert found == pytest.approx(tie_rate, rel=1e-4)


def test_item_means_are_a_ridge_regression_on_items_and_users(rng):
    users, items = np.nonzero(rng.random((20, 8)) < 0.5)
    counts, weights = rng.integers(1, 4, len(users)) * 1.0, rng.uniform(0.2, 1, 20)
    means = (
        rng.normal(3, 1, 8)[items] + rng.normal(0, 1, 20)[users] + rng.normal(0, 0.5, len(users))
    )
    indptr = np.searchsorted(users, np.arange(21))
    cells = item_means.RatingCells(indptr, users, items, counts, means, 0 * means, np.full(20, 4.0))
    start = item_means.ItemMeans(np.zeros(8), 0.0, 1.0, 0.0)
    fit = item_means.fit_item_means(cells, weights, weights, start, 30).value
    design, roots = (
        np.hstack([np.eye(8)[items], np.eye(20)[users]]),
        np.sqrt(counts * weights[users]),
    )
    prior = block_diag(
        np.sqrt(fit.prior_count) * (np.eye(8) - 1 / 8), np.diag(np.sqrt(4 * weights))
    )
    rows, targets = np.vstack([design * roots[:, None], prior]), np.append(means * roots, [0] * 28)
    np.testing.assert_allclose(fit.scores, np.linalg.lstsq(rows, targets)[0][:8], atol=1e-3)


@pytest.mark.parametrize("k", [3, 20])
def test_the_e_step_for_votes(rng, k):
    histories = draw_histories(rng, [0, 1, 7, 30], decayed=True)
    histories.tags[:] = rng.integers(4, size=38)
    scores, alpha = rng.normal(0, 2, (N_ITEMS, k)), rng.uniform(0.1, 1, k)
    start, user_weights = rng.uniform(0, 2, (4, k)), np.float32(rng.random(4))
    found = take_e_step(
        histories.votes, PackedGroups.from_scores(scores, alpha, 0.5), start, user_weights
    )
    counts, gradient, curvature = np.zeros((4, k)), np.zeros((N_ITEMS, k)), np.zeros((N_ITEMS, k))
    for user, history in enumerate(split_by_user(histories)):
        for (a, b), won, weight, tag in zip(*history.columns, strict=True):
            p_win = expit(scores[a] - scores[b] + 0.5 * (tag % 2))
            fit = won * p_win + (1 - won) * (1 - p_win)
            own = fit * (start[user] + alpha)
            posterior = fit * (np.maximum(start[user] - weight * own / own.sum(), 0) + alpha)
            share = weight * posterior / posterior.sum()
            counts[user] += share
            gradient[[a, b]] += np.outer([1, -1], user_weights[user] * share * (won - p_win))
            curvature[[a, b]] += user_weights[user] * share * p_win * (1 - p_win)
    for ours, slow in zip(found, (counts, gradient, curvature), strict=True):
        np.testing.assert_allclose(ours, slow, atol=1e-4)


@pytest.mark.parametrize("dispersion", [0.2, 0.9])
def test_the_mallows_law_is_that_of_all_permutations(dispersion):
    orders = np.array(list(itertools.permutations(range(5))))
    inversions = np.triu(orders[:, :, None] > orders[:, None]).sum(axis=(1, 2))
    probabilities = dispersion**inversions / np.sum(dispersion**inversions)
    expected = probabilities @ (orders[:, :1] > orders[:, 1:])
    assert mallows.error_probability(np.arange(1, 5), dispersion) == pytest.approx(
        expected, abs=1e-3
    )


def test_dispersions_maximise_the_likelihood_and_net_wins_are_counted(rng):
    histories, scores = draw_histories(rng, [30] * 40), np.outer(np.arange(N_ITEMS), [-1.0, 1.0])
    leaning = histories.sum_by_user(histories.values) / 30 > 0.5
    mixes, (a, b) = np.where(leaning[:, None], [0.9, 0.1], [0.1, 0.9]), histories.items.T
    agreement = np.outer(2 * histories.values - 1, [1, -1])

    def joint_probabilities(dispersions):
        wrong = mallows.error_probability((b - a)[:, None], dispersions)
        return mixes.repeat(30, axis=0) * (0.5 + agreement * (0.5 - wrong))

    best = minimize(
        lambda d: -np.log(joint_probabilities(d).sum(1)).sum(), [0.5] * 2, bounds=[(1e-3, 0.99)] * 2
    )
    found = mallows.fit_dispersions(histories.votes, mixes, scores, 30).value
    assert found == pytest.approx(best.x, abs=0.03)
    shares = joint_probabilities(np.exp(-np.ones(2)))
    net = np.zeros((N_ITEMS, mallows.MAX_RANK_GAP))
    np.add.at(net, (a, b - a - 1), agreement[:, 0] * shares[:, 0] / shares.sum(axis=1))
    np.testing.assert_allclose(
        mallows.count_net_wins(histories.votes, mixes, scores)[0], net, atol=1e-3
    )


def test_no_single_move_improves_a_reordering(rng):
    net = np.triu(rng.normal(0.3, 1, (8, 8)), 1)
    net_wins = np.zeros((1, 8, mallows.MAX_RANK_GAP), np.float32)
    for a, b in itertools.combinations(range(8), 2):
        net_wins[0, a, b - a - 1] = net[a, b]
    order = np.argsort(-mallows.reorder(-np.arange(8.0)[:, None], net_wins)[:, 0]).tolist()

    def agreement(order):
        return np.triu((net - net.T)[np.ix_(order, order)]).sum()

    for item, position in itertools.product(range(8), repeat=2):
        rest = [other for other in order if other != item]
        assert agreement([*rest[:position], item, *rest[position:]]) <= agreement(order) + 1e-5


def test_a_users_factors_are_a_bayesian_regression(rng):
    means, variances = np.float32(rng.normal(0, 0.3, (2, 30, factors.VECTOR_SIZE)))
    prior = np.append(factors.FIXED_VARIANCE, rng.uniform(0.3, 2, factors.VECTOR_SIZE - 1))
    items = factors.FactorPosterior(means, variances**2, prior)
    columns, (targets, weights) = rng.integers(30, size=25), np.float32(rng.random((2, 25)))
    cells = factors.ObservedCells(np.array([0, 0, 25]), np.int32(columns), targets, weights)
    users = factors.infer_users(cells, factors.GaussianFactors(items, prior, 0.4))
    inputs, precisions = means[columns, 1:], weights / 0.4
    gram = inputs.T * precisions @ inputs + np.diag(precisions @ items.variances[columns, 1:])
    covariance = np.linalg.inv(gram + np.diag(1 / prior[1:]))
    mean = covariance @ inputs.T @ (precisions * (targets - means[columns, 0]))
    np.testing.assert_allclose(users.means, [np.eye(factors.VECTOR_SIZE)[0], [1, *mean]], atol=1e-4)
    np.testing.assert_allclose(users.variances[:, 1:], [prior[1:], np.diag(covariance)], atol=1e-4)


def test_the_factor_model_finds_the_noise(rng):
    table = rng.normal(size=(400, 3)) @ rng.normal(0, 0.5, (3, 60)) + rng.normal(0, 0.4, (400, 60))
    seen = csr_array(np.float32(table * (rng.random(table.shape) < 0.6)))
    cells = factors.ObservedCells(
        np.int64(seen.indptr), seen.indices, seen.data, np.ones_like(seen.data)
    )
    start = factors.init_factors(rng.normal(0, 0.1, (60, 14)))
    fitted = factors.refine_factors(cells, np.ones(400), start, 20).value
    assert fitted.noise == pytest.approx(0.16, rel=0.15)


def test_k_means_finds_planted_clusters(rng):
    centres, labels = rng.normal(0, 4, (4, 6)), rng.integers(4, size=400)
    points, weights = centres[labels] + rng.normal(size=(400, 6)), rng.random(400)
    fit = kmeans.run_lloyd(points, weights, kmeans.init_by_bisection(points, weights, 4))
    assert np.abs(centres[:, :, None] - fit.value).max(axis=1).min(axis=1).max() < 0.5
    assert fit.residual == pytest.approx(1, abs=0.15)


def test_dependence_is_found_in_lists_alone_and_discounts_their_votes(rng):
    pairs, utilities = (
        np.array(list(itertools.combinations(range(N_ITEMS), 2))),
        rng.random((500, N_ITEMS)),
    )
    votes = draw_histories(rng, [15] * 500)
    votes.items[:], votes.values[:] = np.tile(pairs, (500, 1)), rng.integers(2, size=7500)
    assert mixture.estimate_dependence(votes, np.full(7500, 0.5), N_ITEMS) == 0
    votes.values[:] = (utilities[:, pairs[:, 0]] > utilities[:, pairs[:, 1]]).ravel()
    assert mixture.estimate_dependence(votes, np.full(7500, 0.5), N_ITEMS) == pytest.approx(
        1 / 3, abs=0.03
    )
    assert mixture.discount_votes(votes, 0.25, N_ITEMS).weights == pytest.approx(np.full(7500, 0.5))
    model = replace(mixture.RankingMixture.empty(), overall=np.zeros(N_ITEMS), dependence=0.25)
    cells = mixture.compute_residual_cells(votes.view(0, 1), model)
    assert cells.columns[np.argsort(cells.targets)].tolist() == np.argsort(utilities[0]).tolist()


@pytest.mark.parametrize("n", [0, 2, 3, 4, 24, 25, 26, 1000])
def test_a_list_gives_every_item_as_many_votes(n):
    _, items, outcomes, *_ = records.read_vote({"ranking": list(range(n))}, None)
    pairs = list(zip(items[::2], items[1::2], strict=True))
    assert outcomes == [a < b for a, b in pairs]
    assert len(set(map(frozenset, pairs))) == len(pairs)
    assert set(itertools.pairwise(range(n))) <= set(pairs)
    assert set(Counter(items).values()) <= ({n - 1} if n <= 25 else {23, 24})
