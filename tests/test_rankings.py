"""MixedRankings and RatingRanker against planted truth, and on awkward streams."""

import itertools
import tracemalloc
from copy import copy
from pathlib import Path

import numpy as np
import pytest
from river import evaluate, metrics
from voting import PlantedGroups, feed, fit

import streamspec
from streamspec import MixedRankings, RatingRanker

METHODS = ["tensor", "novel_pairs"]


def log_probability(model, votes):
    return np.mean([np.log(model.predict_proba_one(x)[won]) for x, won in votes])


def rmse(model, ratings):
    return np.sqrt(np.mean([(model.predict_one(u, item) - y) ** 2 for u, item, y in ratings]))


def beats(a, b, user=None):
    return {"user": user, "left": a, "right": b}, True


@pytest.fixture(scope="module")
def fitted():
    crowd = PlantedGroups(3, 30, dispersions=[0.2, 0.5, 0.7])
    return crowd, fit(MixedRankings(6), crowd.votes(600, 80, shares=[3, 2, 1]))


@pytest.mark.parametrize("polish", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_planted_orders_and_dispersions_are_recovered(method, polish):
    crowd = PlantedGroups(3, 25, dispersions=[0.25, 0.5, 0.7])
    snapshot = fit(MixedRankings(6, method, polish=polish), crowd.votes(1000, 60)).snapshot()
    errors, ids = crowd.match(snapshot)
    assert snapshot.reason == "the data supports 3 of 6 groups"
    assert errors.max() < 0.04
    found = [snapshot.dispersions[snapshot.ids.index(i)] for i in ids]
    assert found == pytest.approx([0.25, 0.5, 0.7], abs=0.07)
    for order, scores in zip(snapshot.orders, snapshot.scores, strict=True):
        assert order == [snapshot.items[row] for row in np.argsort(-scores)]


def test_weights_and_memberships_are_recovered(fitted):
    crowd, model = fitted
    snapshot, ids = model.snapshot(), crowd.ids(model)
    stranger = model.memberships("stranger")
    drawn_shares = np.mean([crowd.mixes[user] for user in range(600)], axis=0)
    assert [stranger[i] for i in ids] == pytest.approx(drawn_shares, abs=0.025)
    assert list(stranger.values()) == pytest.approx(snapshot.weights)
    found = np.array([[model.memberships(user)[i] for i in ids] for user in range(600)])
    assert np.abs(found - [crowd.mixes[user] for user in range(600)]).mean() < 0.05


def test_a_newcomers_votes_count_at_once_and_a_history_gives_the_same(fitted):
    crowd, model = fitted[0], copy(fitted[1])
    votes, order = crowd.votes(["new"], 25, [0, 0, 1], 0), np.argsort(crowd.places[2]).tolist()
    snapshot = feed(model, votes).snapshot()
    assert model.memberships("new")[crowd.ids(model)[2]] > 0.7
    assert model.rank("new", {order[-1], order[0], order[15]}) == [order[0], order[15], order[-1]]
    for user in ("new", snapshot.taste(votes)):
        assert snapshot.memberships(user) == pytest.approx(model.memberships("new"), abs=1e-5)
        assert snapshot.rank(user) == model.rank("new")


def test_swapping_the_sides_gives_the_complement(fitted):
    _, model = fitted
    for user, (a, b) in itertools.product(
        [0, 1, None, "?"], [(0, 1), (5, "?"), ("?", "!"), (2, 2)]
    ):
        forth, back = (model.predict_proba_one(beats(*p, user)[0]) for p in ((a, b), (b, a)))
        assert forth[True] == pytest.approx(back[False], abs=1e-12)
        assert forth[True] + forth[False] == pytest.approx(1)
    assert model.predict_proba_one(beats("?", "!")[0])[True] == 0.5


@pytest.mark.thorough
def test_progressive_validation_beats_a_single_ranking():
    votes = PlantedGroups().votes(150, 40)
    mixed, single = (
        evaluate.progressive_val_score(votes, MixedRankings(k), metrics.LogLoss()).get()
        for k in (3, 1)
    )
    assert mixed < single - 0.05 < np.log(2)
    assert evaluate.progressive_val_score(votes, MixedRankings(), metrics.Accuracy()).get() > 0.7


@pytest.mark.parametrize("polish", [False, True])
@pytest.mark.parametrize("as_lists", [False, True])
def test_one_taste_is_one_ranking(polish, as_lists):
    crowd, rng = PlantedGroups(1, 20, 0.7), np.random.default_rng(0)
    stream = crowd.votes(300)
    if as_lists:  # each user's noise is shared by many of their votes
        places = crowd.places + rng.normal(0, 4, (300, 20))
        stream = [({"user": u, "ranking": np.argsort(p).tolist()},) for u, p in enumerate(places)]
    mixed, single = (fit(MixedRankings(k, polish=polish), stream) for k in (10, 1))
    assert mixed.snapshot().reason.endswith("1 of 10 groups: users differ no more than by chance")
    votes = crowd.votes(300, 2)
    assert log_probability(mixed, votes) == pytest.approx(log_probability(single, votes), abs=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("users", "why"), [(itertools.repeat(None), "no user"), (None, "just one")]
)
def test_votes_that_cannot_show_groups_give_one_ranking_and_say_why(method, users, why):
    crowd = PlantedGroups(1)
    pairs = zip(crowd.votes(100), users or itertools.count(), strict=False)
    model = fit(MixedRankings(5, method), [(x | {"user": user}, y) for (x, y), user in pairs])
    assert why in model.snapshot().reason
    assert len(model.snapshot().ids) == 1
    assert crowd.error(model) < 0.02
    assert model.snapshot().dispersions == pytest.approx([0.3], abs=0.08)


def test_lists_without_users_are_a_user_each():
    rng, crowd = np.random.default_rng(0), PlantedGroups(2, 40)
    orders = np.argsort(crowd.places[rng.integers(2, size=400)] + rng.normal(0, 2, (400, 40)))
    lists = [
        order[rng.random(40) < share].tolist()
        for order, share in zip(orders, rng.random(400), strict=True)
    ]
    model = fit(
        MixedRankings(4), [({"ranking": ranking},) for ranking in lists if len(ranking) != 1]
    )
    assert (len(model.snapshot().ids), model.snapshot().users) == (2, ())
    assert crowd.error(model) < 0.02


@pytest.mark.thorough
@pytest.mark.parametrize("k", [1, 2])
def test_the_scatter_of_whole_lists_around_an_order_is_no_further_group(k):
    crowd, model = PlantedGroups(k, 12), MixedRankings()
    for user in range(2500):
        ranking = []
        for n, item in enumerate(np.argsort(crowd.places[user % k]).tolist()):
            chances = 0.5 ** np.arange(n, -1, -1)  # repeated insertion draws a Mallows order
            ranking.insert(crowd.rng.choice(n + 1, p=chances / chances.sum()), item)
        model.learn_one({"ranking": ranking})
    snapshot = fit(model, []).snapshot()
    assert snapshot.dispersions == pytest.approx([0.5] * k, abs=0.1)
    assert crowd.error(model) < 0.04


@pytest.mark.thorough
@pytest.mark.parametrize("method", METHODS)
def test_the_error_without_polish_falls_long_after_the_sample_is_full(method, monkeypatch):
    monkeypatch.setattr("streamspec.preferences.sketch.MAX_SAMPLE_ENTRIES", 3000)
    crowd, errors = PlantedGroups(3, 40, 0.6), []
    model = MixedRankings(3, method, max_users=10, polish=False)
    for users in (range(400), range(400, 8000)):
        errors.append(crowd.error(fit(model, crowd.votes(users, 25, interleaved=False))))
        assert len(model._state.sketch.sample.rows.values) < 3000
    assert errors[1] < errors[0] / 2 < 0.1


@pytest.mark.parametrize("polish", [False, True])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.thorough
def test_eviction_shards_and_order_cost_little(method, polish):
    crowd = PlantedGroups(4, 30)
    by_group = [
        crowd.votes(range(g * 160, g * 160 + 160), 50, np.eye(4)[g], 0, interleaved=False)
        for g in range(4)
    ]
    votes = [vote for group in by_group for vote in group]
    shuffled = [votes[i] for i in crowd.rng.permutation(len(votes))]

    def new(**settings):
        return MixedRankings(4, method, polish=polish, **settings)

    def merged(streams, **settings):
        first, *others = (feed(new(seed=i, **settings), s) for i, s in enumerate(streams))
        for other in others:
            first.merge(other)
        return fit(first, [])

    evicting = fit(new(max_users=20), votes)
    assert len(evicting.snapshot().users) == 20
    assert not evicting._answer({"user": 0})["known"]
    split_users = merged(shuffled[i::4] for i in range(4))
    assert len(split_users._state.sketch.active.histories.values) == 32_000
    baseline = crowd.error(fit(new(), shuffled))
    for model in (evicting, split_users, merged(by_group, max_users=20)):
        assert crowd.error(model) < baseline + (0.005 if polish else 0.03) < 0.07


@pytest.mark.thorough
def test_fifty_thousand_users_are_active_at_once():
    model = fit(MixedRankings(), PlantedGroups(2, 6, 0.1).votes(50_000, 3, concentration=0))
    assert len(model.snapshot().ids) == 2
    assert set(model._state.sketch.active.histories.lengths.tolist()) == {3}
    assert len(model.snapshot().users) == 50_000


def test_two_islands_are_reported_and_are_not_two_tastes():
    crowd = PlantedGroups(1, 10)
    east = [
        beats(*(x[side] + 10 for side in ("left", "right")[:: 1 if won else -1]), x["user"])
        for x, won in crowd.votes(range(200, 400))
    ]
    snapshot = fit(MixedRankings(), crowd.votes(200) + east).snapshot()
    assert "2 islands" in snapshot.reason
    assert sorted(map(sorted, snapshot.islands)) == [list(range(10)), list(range(10, 20))]
    (order,) = snapshot.orders
    assert [item - 10 for item in order if item >= 10] == np.argsort(crowd.places[0]).tolist()
    assert np.isfinite(snapshot.scores).all()


def test_an_unbeaten_item_has_a_finite_score():
    votes = PlantedGroups(1, 5).votes(50) + [beats("star", i % 5, i % 50) for i in range(3000)]
    model = fit(MixedRankings(), votes)
    assert model.snapshot().orders[0][0] == "star"
    assert np.abs(model.snapshot().scores).max() < 30
    assert 0.99 < model.predict_proba_one(beats("star", 0)[0])[True] < 1


@pytest.mark.parametrize("repeats", [1, 20])
@pytest.mark.parametrize("seed", range(3))
def test_a_chain_of_fifteen_comes_out_in_order(seed, repeats):
    rng = np.random.default_rng(seed)
    chain = rng.permutation(15).tolist()
    links = rng.permutation(np.arange(14).repeat(repeats))
    votes = [beats(chain[i], chain[i + 1], [None, "one", n][seed]) for n, i in enumerate(links)]
    assert fit(MixedRankings(), votes).snapshot().orders == [chain]


def test_only_ties_give_equal_scores_and_ties_count():
    model = fit(MixedRankings(), [(x, 0.5) for x, _ in PlantedGroups().votes(100)])
    assert np.abs(model.snapshot().scores).max() < 1e-9
    x = beats("a", "b")[0]
    model = fit(MixedRankings(), [(x, True)] * 200 + [(x, 0.5)] * 200)
    assert model.predict_proba_one(x)[True] == pytest.approx(0.75, abs=0.01)


@pytest.mark.thorough
@pytest.mark.parametrize("method", METHODS)
def test_thirty_thousand_items_allocate_nothing_of_their_square(method):
    rng = np.random.default_rng(0)
    votes = [beats(i, i + 15_000, user) for i, user in enumerate(rng.integers(999, size=15_000))]
    tracemalloc.start()
    try:
        snapshot = fit(MixedRankings(method=method), votes).snapshot()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 30_000**2 / 6
    assert set(snapshot.orders[0][:15_000]) == set(range(15_000))


@pytest.mark.thorough
@pytest.mark.parametrize("polish", [False, True])
def test_one_user_with_most_of_the_votes_hides_no_group(polish):
    crowd = PlantedGroups(4, 30)
    votes = crowd.votes(500) + crowd.votes(["loud"], 60_000, [1, 0, 0, 0], 0)
    model = fit(MixedRankings(6, polish=polish), (votes[i] for i in crowd.rng.permutation(80_000)))
    assert crowd.match(model.snapshot())[0].max() < 0.05
    assert model.snapshot().weights == pytest.approx([0.25] * 4, abs=0.07)


@pytest.mark.thorough
def test_factors_predict_the_tastes_that_groups_cannot():
    rng = np.random.default_rng(0)
    liking = rng.normal(size=(500, 6)) @ rng.normal(size=(6, 40))
    rows = zip(*(rng.integers(n, size=42_000).tolist() for n in (500, 40, 40)), strict=True)
    votes = [(beats(a, b, u)[0], bool(liking[u, a] > liking[u, b])) for u, a, b in rows if a != b]
    model = fit(MixedRankings(3), votes[2000:])
    assert log_probability(model, votes[:2000]) > -0.42


@pytest.mark.parametrize("polish", [False, True])
def test_ratings_are_predicted_and_their_groups_shown(polish):
    crowd = PlantedGroups(3, 30)
    ratings = crowd.ratings(1200, 15)
    model = fit(RatingRanker(6, polish=polish), ratings[1000:])
    snapshot, ids = model.snapshot(), crowd.ids(model)
    assert snapshot.reason == "the data supports 3 of 6 groups"
    assert rmse(model, ratings[:1000]) < (0.57 if polish else 0.65)  # the noise alone is 0.5
    scores = snapshot.scores[[snapshot.ids.index(i) for i in ids]][:, np.argsort(snapshot.items)]
    assert np.abs(scores - crowd.stars).mean() < 0.2
    main = [max(shares, key=shares.get) for shares in map(model.memberships, range(300))]
    assert np.mean([main[u] == ids[crowd.mixes[u].argmax()] for u in range(300)]) > 0.97
    assert not polish or snapshot.dispersions == pytest.approx([0.5] * 3, abs=0.06)


@pytest.mark.parametrize("trouble", ["a heavy rater", "an outlier", "an outlier at the start"])
def test_ratings_are_robust(trouble):
    crowd = PlantedGroups(2, 30)
    ratings = crowd.ratings(500, 20, shares=[9, 1])
    stream, test = ratings[500:], ratings[:500]
    if trouble == "a heavy rater":
        stream += PlantedGroups(1, 30, seed=9).ratings(["bot"], 20_000)
    else:
        stream.insert(0 if "start" in trouble else 5000, (1, 3, 1e6))
    model = fit(RatingRanker(), stream)
    assert rmse(model, test) < 0.6
    assert len(model.snapshot().ids) == 2
    assert crowd.error(model) < 0.07


def test_a_rank_of_two_is_the_predicted_vote(fitted):
    _, model = fitted
    for user, pair in itertools.product(range(10), itertools.combinations(range(12), 2)):
        assert (model.rank(user, pair) == list(pair)) == model.predict_one(beats(*pair, user)[0])


def test_a_new_item_leaves_the_moments_of_evicted_users_whole():
    lists = [({"ranking": list(range(8))[:: (-1) ** user]},) for user in range(100)]
    model = fit(MixedRankings(polish=False), lists)
    taste = model.snapshot().taste([beats(0, 7)] * 5)
    assert len(fit(model, [beats("new", 0)]).snapshot().ids) == 2
    assert model.rank(taste, [7, 0]) == [0, 7]


def test_ratings_of_one_taste_are_offsets_alone():
    ratings = PlantedGroups(1, 30).ratings(600)
    model = fit(RatingRanker(), ratings[500:])
    assert len(model.snapshot().ids) == 1
    assert rmse(model, ratings[:500]) < 0.55


def test_polished_ratings_keep_no_third_moment_even_from_an_older_file():
    model = streamspec.load(Path(__file__).parent / "fixtures" / "ratings-state-1.safetensors")
    assert model._state.sketch.moments.projected.weight > 0
    ratings = PlantedGroups(2, 6, 0.1).ratings(range(100, 200), interleaved=False)
    feed(model, ratings[:600]).merge(feed(model.clone(), ratings[600:]))
    assert set(model.refresh().residuals) == {"polish"}
    assert model._state.sketch.moments.projected.weight == 0
    assert len(model.snapshot().ids) == 2


def test_factors_are_learnt_from_a_few_users():
    streams = [PlantedGroups(2, 10, seed=seed).ratings(15, 16) for seed in range(4)]
    errors = [rmse(fit(RatingRanker(), ratings[60:]), ratings[:60]) for ratings in streams]
    assert np.mean(errors) < 0.63  # the noise alone is 0.5


@pytest.mark.thorough
def test_the_tail_of_the_catalogue_is_predicted_too():
    crowd, rng = PlantedGroups(2, 1500), np.random.default_rng(0)
    popularity = 1 / np.arange(10, 1510)
    items = rng.choice(1500, 60_000, p=popularity / popularity.sum())
    users = rng.integers(1500, size=60_000)
    values = crowd.stars[users % 2, items] + rng.normal(0, 0.5, 60_000)
    ratings = list(zip(users.tolist(), items.tolist(), values.tolist(), strict=True))
    model = fit(RatingRanker(), ratings[5000:])
    assert rmse(model, [r for r in ratings[:5000] if r[1] > 750]) < 0.7  # 0.96 by item means


@pytest.mark.parametrize(("offset", "unit"), [(1000, 1), (0, 1e9), (0, 1e-6), (-5, -1)])
def test_ratings_need_no_scaling(offset, unit):
    ratings = [(user, item, offset + unit * y) for user, item, y in PlantedGroups(2).ratings(400)]
    model = fit(RatingRanker(), ratings[300:])
    assert len(model.snapshot().ids) == 2
    assert rmse(model, ratings[:300]) < 0.6 * abs(unit)


def test_ratings_are_useful_from_the_start_and_stay_on_the_scale():
    assert RatingRanker().predict_one(1, 1) == 0
    assert feed(RatingRanker(), [(1, 1, 4)]).predict_one(2, 2) == 4
    constant = fit(RatingRanker(), [(u, i, 3) for u in range(50) for i in range(5)])
    assert (constant.predict_one(1, 1), constant.predict_one("?", "?")) == (3, 3)
    ratings = [(u, i, min(max(round(y), 1), 5)) for u, i, y in PlantedGroups(2).ratings(300)]
    model, errors = RatingRanker(), []
    for user, item, y in ratings:
        predicted = model.predict_one(user, item)
        assert 1 <= predicted <= 5 or not model.n_seen
        errors.append(predicted - y)
        model.learn_one(user, item, y)
    assert np.sqrt(np.mean(np.square(errors))) < 1
