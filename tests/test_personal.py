"""Predictions for one user: their own deviations, their latest ratings, and recommendations."""

import pickle
from copy import copy

import numpy as np
import pytest
from test_docs import run_page
from voting import PlantedGroups, PreferenceVariant, feed, fit

import streamspec
from streamspec import BadRecord, MixedRankings, RatingRanker
from streamspec.pipeline.export import Exporter


def draw_private_tastes(rates, n_users, n_each, seed=0):
    """Each user has scores of their own for six items. Votes have ties and lean to the left."""
    rng = np.random.default_rng(seed)
    tastes, stream = rng.normal(size=(n_users, 6)), []
    for user in rng.integers(n_users, size=n_users * n_each).tolist():
        a, b = rng.permutation(6)[:2].tolist()
        gap = tastes[user, a] - tastes[user, b] + 0.4
        vote = {"user": user, "left": a, "right": b}, 0.5 if abs(gap) < 0.1 else bool(gap > 0)
        stream.append((user, a, tastes[user, a] + rng.normal(0, 0.2)) if rates else vote)
    return tastes, stream


def progressive_rmse(ratings, skip=1000):
    model, errors = RatingRanker(), []
    for user, item, rating in ratings:
        errors.append(model.predict_one(user, item) - rating)
        model.learn_one(user, item, rating)
    return np.sqrt(np.mean(np.square(errors[skip:])))


@pytest.mark.parametrize("n_users", [3, 60])
@pytest.mark.parametrize("name", ["tensor", "ratings"])
def test_users_with_orders_of_their_own_are_predicted_in_every_form(
    name, n_users, tmp_path, monkeypatch
):
    family = PreferenceVariant(name)
    tastes, stream = draw_private_tastes(family.rates, n_users, 50 + 200 // n_users)
    model = feed(fit(family.new(), stream[:-20]), stream[-20:])
    snapshot = model.snapshot()
    assert "chance" not in snapshot.reason
    (tmp_path / "export").mkdir()
    Exporter(tmp_path / "export", 1).publish(snapshot.sharing_users())
    monkeypatch.chdir(tmp_path)
    reader, loaded = run_page("docs/export-rankings.md"), streamspec.load("export")

    found = []
    for user, own in [*enumerate(tastes), ("stranger", tastes[0])]:
        best, worst = int(own.argmax()), int(own.argmin())
        ours = family.predict(model, user, best, worst)
        found.append(abs(ours - own.max()) < 0.4 if family.rates else ours > 0.85)
        assert family.predict(snapshot, user, best, worst) == pytest.approx(ours, abs=1e-4)
        assert model.rank(user) == snapshot.rank(user)
        if {best, worst} <= set(loaded.items):
            read = (
                reader["rating"](user, best)
                if family.rates
                else reader["left_wins"](user, best, worst)
            )
            assert [read, family.predict(loaded, user, best, worst)] == pytest.approx(
                [ours] * 2, abs=1e-4
            )
    assert np.mean(found[:-1]) > 0.9
    assert not len(snapshot.shareable().user_deviations.codes)


def test_the_noise_of_a_list_is_no_taste_of_its_user():
    rng = np.random.default_rng(0)
    lists = [
        ({"user": n % 40, "ranking": np.argsort(np.arange(6) + rng.normal(0, 3, 6)).tolist()},)
        for n in range(400)
    ]
    snapshot = fit(MixedRankings(), lists).snapshot()
    assert snapshot.reason.endswith("users differ no more than by chance")
    assert snapshot.rank(1) == snapshot.rank(None)


@pytest.mark.parametrize(("n_users", "why"), [(1, "only one user"), (4, "too few users")])
def test_the_reason_claims_no_test_that_could_not_be_made(n_users, why):
    assert why in fit(MixedRankings(), PlantedGroups(1).votes(n_users, 30)).snapshot().reason


@pytest.mark.parametrize(("change", "limit"), [("none", 0.53), ("moods", 0.62), ("slopes", 0.6)])
@pytest.mark.thorough
def test_the_latest_ratings_predict_the_next_one(change, limit):
    rng, ratings = np.random.default_rng(0), []
    quality, moods = rng.normal(0, 0.7, 60), np.zeros(20)
    slopes = rng.uniform(0, 2, 20) if change == "slopes" else np.ones(20)
    for user, item in rng.integers((20, 60), size=(4000, 2)).tolist():
        moods[user] += rng.normal(0, 0.15) * (change == "moods")
        ratings.append(
            (user, item, slopes[user] * quality[item] + moods[user] + rng.normal(0, 0.5))
        )
    assert progressive_rmse(ratings) < limit  # the noise alone is 0.5


def test_a_profile_that_is_updated_rating_by_rating_is_the_batch_one(monkeypatch):
    crowd = PlantedGroups(3, 30)
    model, stream = fit(RatingRanker(), crowd.ratings(200)), crowd.ratings(20, 10)
    monkeypatch.setattr("streamspec.preferences.live.MAX_CACHED_RATERS", 3)
    asked = copy(model)
    for user, item, rating in stream:
        asked.predict_one(user, item), asked.predict_one(199 - user, item)
        asked.learn_one(user, item, rating)
    monkeypatch.undo()
    snapshot = feed(model, stream).snapshot()
    assert pickle.dumps(asked) == pickle.dumps(model)
    assert [asked.predict_one(u, 0) for u in range(30)] == [
        model.predict_one(u, 0) for u in range(30)
    ]

    state = model._preview_flush(model._take_live(model._learner.buffers))
    batch = snapshot.model.infer_profiles(state.sketch.active.histories)
    # The overall scores have moved a little since each rating was taken in.
    assert np.abs(snapshot.user_factors - batch.factors)[:, 2:].max(axis=1).mean() < 0.04


def test_a_refresh_takes_over_what_the_trackers_have_stood_in_for():
    ratings = PlantedGroups(2, 30).ratings(400, 20)
    model = fit(RatingRanker(refresh_every=10**6), ratings[1000:])
    errors = [model.predict_one(user, item) - y for user, item, y in ratings[:1000]]
    assert np.sqrt(np.mean(np.square(errors))) < 0.57  # the noise alone is 0.5


def test_a_new_item_counts_at_once_and_an_outlier_does_not():
    model = fit(RatingRanker(), PlantedGroups(1).ratings(100))
    unknown, usual = model.predict_one(0, "new"), model.predict_one(1, 0)
    assert feed(model, [(5, "new", 5)]).predict_one(0, "new") > unknown + 1
    assert feed(model, [(6, 0, 1e9)]).predict_one(1, 0) == pytest.approx(usual, abs=0.1)


@pytest.mark.thorough
def test_many_new_items_and_users_between_two_flushes_all_count():
    model = fit(RatingRanker(max_items=500), PlantedGroups(1).ratings(10, 400))
    for n in range(600):
        model.learn_one(f"user{n}", f"item{n}", 5)
        assert len(model.rank(None)) == min(21 + n, 500)
    assert model.predict_one(0, "item479") > model.predict_one(0, "item480")
    assert len(fit(model, []).clone({"max_items": 5}, include_attributes=True).rank(0)) == 500


@pytest.mark.parametrize("usual", [(3, 4, 5), (1,)])
def test_a_rating_beyond_the_range_so_far_counts_at_once(usual):
    model = feed(
        RatingRanker(), [(n % 300, n % 20, usual[n % 7 % len(usual)]) for n in range(5000)]
    )
    assert (
        feed(model, [(user, "new", 0) for user in range(40)]).predict_one(None, "new")
        < min(usual) / 3
    )


@pytest.mark.parametrize("name", ["tensor", "ratings"])
def test_a_weight_is_no_sign_of_a_taste(name):
    family = PreferenceVariant(name)
    model = family.new()
    for record in family.stream(PlantedGroups(1, 10, 0.7), 100):
        model.learn_one(*record, w=5)
    assert fit(model, []).snapshot().model.deviation_scale == 0


def test_recommendations_leave_out_what_is_rated_or_excluded(monkeypatch):
    monkeypatch.setattr("streamspec.sketches.active_users.MAX_HISTORY_LENGTH", 10)
    ratings = PlantedGroups(2, 40).ratings(60, 25)
    model = feed(RatingRanker(), ratings)
    snapshot = model.snapshot()
    for user in range(10):
        own = [(item, y) for who, item, y in ratings if who == user]
        unseen = [item for item in model.rank(user) if item not in dict(own)]
        for each in (model, snapshot):
            assert each.recommend(user, None) == unseen
            assert each.recommend(user, 2, exclude=[str(unseen[0]), "?"]) == unseen[1:3]
        assert set(snapshot.answer({"history": own, "top": 40})["ranking"]) == set(unseen)
        question = {"user": user, "items": [own[0][0], unseen[0]], "exclude": [unseen[0]]}
        assert model._answer(question)["ranking"] == [own[0][0]]
    with pytest.raises(BadRecord, match="exclude is a list"):
        model.recommend(0, exclude="item")
