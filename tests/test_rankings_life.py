"""Saving, merging, decay, bounds and bad input, for the estimators of votes and of ratings."""

import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from planted import assert_same
from river import checks
from voting import PlantedGroups, PreferenceVariant, feed, fit

import streamspec
from streamspec import BadRecord, MixedRankings, RatingRanker
from streamspec.pipeline.threads import running_steps_with


@pytest.fixture(
    params=["tensor", pytest.param("novel_pairs", marks=pytest.mark.thorough), "ratings"]
)
def family(request):
    return PreferenceVariant(request.param)


def assert_well_formed(snapshot):
    for array in (snapshot.scores, snapshot.weights, snapshot.dispersions, snapshot.user_mixes):
        assert np.isfinite(array).all()
    assert len(set(snapshot.ids)) == len(snapshot.orders) == len(snapshot.dispersions)
    assert not snapshot.ready or snapshot.weights.sum() == pytest.approx(1)


def test_at_zero_records(family, tmp_path):
    model = family.new()
    model.save(tmp_path / "model")
    model.snapshot().save(tmp_path / "snapshot")
    loaded = streamspec.load(tmp_path / "model")
    loaded.merge(family.new())
    assert not loaded.refresh().adopted
    for snapshot in (model.snapshot(), loaded.snapshot(), streamspec.load(tmp_path / "snapshot")):
        assert (snapshot.ready, snapshot.n_seen, snapshot.orders) == (False, 0, [])
        assert (snapshot.memberships(1), snapshot.rank(1, "ba")) == ({}, ["b", "a"])
        assert family.predict(snapshot, 1, "a", "b") in (0, 0.5)
        assert snapshot.portable()["groups"] == []


@pytest.mark.thorough
@pytest.mark.parametrize("polish", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_small_and_odd_streams_give_finite_numbers(family, polish, seed):
    rng = np.random.default_rng(seed)
    for _ in range(6):
        crowd = PlantedGroups(
            2, rng.choice([2, 3, 5, 40]), rng.choice([0.01, 0.9]), rng.integers(99)
        )
        stream = family.stream(crowd, int(rng.choice([1, 2, 9, 60])), rng.choice([1, 2, 3, 12]))
        limits = {"max_users": rng.choice([1, 99]), "max_items": rng.choice([2, 4, 99])}
        model = family.new(rng.choice([1, 2, 50]), polish=polish, **limits)
        assert_well_formed(fit(model, stream).snapshot())
        assert np.isfinite(family.predict(model, 0, 0, 1))


@pytest.mark.parametrize(("k", "found"), [(50, 3), (2, 2), (1, 1)])
def test_the_reason_says_what_the_data_supports(family, k, found):
    snapshot = fit(family.new(k), family.stream(PlantedGroups(), 400)).snapshot()
    assert snapshot.reason == f"the data supports {found} of {k} groups"


@pytest.mark.parametrize(("size", "form"), [(1, list), (7, pl.DataFrame), (1000, pd.DataFrame)])
def test_batches_of_any_size_give_the_same_model(family, size, form):
    stream = family.stream(PlantedGroups(2, 8), 80, 15)
    one, many = (family.new(half_life=700, max_users=70) for _ in range(2))
    for start in range(0, len(stream), size):
        X, y = family.batch(stream[start : start + size])
        many.learn_many(form(X), y)
    assert_same(feed(one, stream).snapshot(), many.snapshot())
    assert_same(fit(one, []).snapshot(), fit(many, []).snapshot())


@pytest.mark.thorough
def test_another_process_and_hash_seed_give_the_same_model(tmp_path):
    script = """
import sys, voting
for name in ("tensor", "ratings"):
    family = voting.PreferenceVariant(name)
    stream = family.renamed(family.stream(voting.PlantedGroups(), 200), str)
    voting.fit(family.new(), stream).snapshot().sharing_users().save(sys.argv[1] + name)
"""
    for seed in "12":
        environment = os.environ | {
            "PYTHONHASHSEED": seed,
            "PYTHONPATH": str(Path(__file__).parent),
        }
        subprocess.run([sys.executable, "-c", script, tmp_path / seed], env=environment, check=True)
    for name in ("tensor", "ratings"):
        assert_same(*(streamspec.load(tmp_path / f"{seed}{name}") for seed in "12"))


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(3))
def test_saving_copying_reading_and_threads_change_nothing(family, tmp_path, seed):
    rng, stream = np.random.default_rng(seed), family.stream(PlantedGroups(), 150, interleaved=seed)
    settings = {"half_life": [None, 2000][seed % 2], "max_users": 100, "polish": seed < 2}
    plain = family.new(seed=None, max_items=18, **settings)
    interrupted, threaded = copy.deepcopy(plain), copy.deepcopy(plain)
    stops = {0, 1, 64, *rng.integers(len(stream), size=6).tolist()}
    with ThreadPoolExecutor(1) as pool, running_steps_with(threaded, pool.submit):
        for i, record in enumerate(stream):
            if i in stops:
                before = pickle.dumps(interrupted)
                for model in (interrupted, threaded):
                    model.snapshot(), model.rank(1), family.predict(model, "?", 0, "?")
                assert pickle.dumps(interrupted) == before
                interrupted.save(tmp_path / "model")
                interrupted = pickle.loads(pickle.dumps(streamspec.load(tmp_path / "model")))
            for model in (interrupted, threaded):
                model.learn_one(*record)
    for model in (interrupted, threaded):
        assert_same(fit(model, []).snapshot(), fit(copy.copy(plain), stream).snapshot())


def test_a_snapshot_stands_alone_and_predicts_as_the_model_did(family):
    crowd = PlantedGroups()
    model = feed(family.new(), family.stream(crowd, 170))
    snapshot, expected = model.snapshot(), [family.predict(model, u, 0, 1) for u in range(171)]
    kept = copy.deepcopy(snapshot)
    snapshot.scores[:], snapshot.dispersions[:] = 0, 0
    fit(model, family.stream(crowd, 100))
    assert_same(snapshot, kept)
    assert [family.predict(snapshot, u, 0, 1) for u in range(171)] == pytest.approx(expected, 1e-3)


def test_a_saved_snapshot_holds_no_users_unless_asked_and_no_rare_item(family, tmp_path):
    stream = family.renamed(family.stream(PlantedGroups(), 300), "user-{}".format, users_only=True)
    secret = [family.record("user-1", "4111111111111111", 0)] * 4
    snapshot = fit(family.new(), stream + secret).snapshot()
    snapshot.save(tmp_path / "plain")
    snapshot.sharing_users().save(tmp_path / "personal")
    assert b"user-" not in (tmp_path / "plain").read_bytes()
    plain, personal = (streamspec.load(tmp_path / name) for name in ("plain", "personal"))
    assert sorted(plain.items) == sorted(personal.items) == list(range(20))
    for user, loaded in (("user-2", personal), (None, plain)):
        expected = family.predict(snapshot, user, 0, 1)
        assert family.predict(loaded, "user-2", 0, 1) == pytest.approx(expected)


def test_names_keep_their_type_and_either_spelling_is_understood(family, tmp_path):
    names = [("a", 1), "ελλάδα", 7, "8", np.int64(9), 10.0]
    stream = family.renamed(
        family.stream(PlantedGroups(2, 6), 100), lambda i: names[i] if i < 6 else i
    )
    model, other = feed(family.new(), stream[::2]), feed(family.new(), stream[1::2])
    model.merge(other)
    fit(model, []).save(tmp_path / "model")
    items = streamspec.load(tmp_path / "model").snapshot().items
    assert sorted(map(repr, items)) == sorted(map(repr, [*names[:4], 9, 10]))
    assert family.predict(model, "50", "7", 8) == family.predict(model, 50, 7, "8")


BAD_NAMES = [None, "", "x" * 1001, 1.5, float("nan"), True, b"a", [1], {}, 10**40]


@pytest.mark.parametrize(
    "record",
    [
        *(({"left": 0, "right": 1}, y) for y in (None, np.nan, np.inf, -1, 2, 0.3, "left")),
        *(({"left": name, "right": "new"}, True) for name in BAD_NAMES),
        ({"user": [1], "left": "new", "right": 1}, True),
        ({"left": 1, "right": 1}, True),
        ({"left": 1}, True),
        ("a > b", True),
        *(({"ranking": r},) for r in ("ab", None, [1, 1], [1, [2, [3]]], list(range(1001)))),
        *((1, "new", y) for y in (None, np.nan, -np.inf, 1e13, "four", 1j, [4], np.ones(2))),
        *((1, name, 3) for name in BAD_NAMES),
    ],
    ids=lambda record: repr(record)[:50],
)
def test_a_bad_record_changes_nothing(record):
    family = PreferenceVariant("ratings" if len(record) == 3 else "tensor")
    stream = family.stream(PlantedGroups(), 3, 3)
    model = feed(family.new(), stream)
    before = pickle.dumps(model)
    with pytest.raises(BadRecord):
        model.learn_one(*record)
    with pytest.raises(BadRecord, match="row 9"):
        model.learn_many(*family.batch([*stream, (*record, None)[: len(stream[0])]]))
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "setting",
    [{"n_rankings": 0}, {"n_rankings": 65}, {"method": "?"}, {"max_users": 0}, {"max_items": 1}],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        MixedRankings(**setting)


def test_a_merge_that_makes_no_sense_is_refused():
    with pytest.raises(ValueError, match="method is 'tensor' here"):
        MixedRankings().merge(MixedRankings(method="novel_pairs"))
    with pytest.raises(TypeError, match="RatingRanker"):
        MixedRankings().merge(RatingRanker())


@pytest.mark.thorough
@pytest.mark.parametrize("failure", ["worse", "raises", "not finite"])
def test_a_worse_or_failed_solve_leaves_the_model(family, monkeypatch, failure):
    model = fit(family.new(), family.stream(PlantedGroups(), 900, 20))
    algorithm = type(model._learner.engine.algorithm)
    before, real = model.snapshot(), algorithm.fit

    def fail(*arguments):
        if failure == "raises":
            raise np.linalg.LinAlgError("it raises")
        fitted = real(*arguments)
        scores, blend = fitted.model.scores * (np.nan if failure != "worse" else 1), (0.0, 0.0)
        return fitted._replace(model=replace(fitted.model, scores=scores, blend_weights=blend))

    monkeypatch.setattr(algorithm, "fit", fail)
    refresh = model.refresh()
    assert (refresh.adopted, failure in refresh.reason) == (False, True)
    assert_same(model.snapshot(), before)


@pytest.mark.thorough
def test_memory_levels_off_under_endless_users_and_items(family, monkeypatch):
    monkeypatch.setattr("streamspec.preferences.sketch.MAX_SAMPLE_ENTRIES", 3000)
    monkeypatch.setattr("streamspec.sketches.vocabulary.MIN_CANDIDATES", 100)
    crowd, model, sizes = PlantedGroups(2), family.new(max_users=100, max_items=50), []
    for start in range(1000, 9000, 2000):
        feed(model, family.stream(crowd, range(start, start + 2000), 6, interleaved=False))
        fit(model, [family.record(-i, f"x{i}", f"y{i}") for i in range(start, start + 2000)])
        sizes.append(len(pickle.dumps(model)))
    assert max(sizes) < 1.2 * sizes[0]
    assert crowd.error(model) < 0.1


def test_a_late_item_gets_in_and_is_placed_before_any_refresh(family):
    crowd = PlantedGroups()
    model = fit(family.new(max_items=21), [*family.stream(crowd, 300), family.record(0, "?", 0)])
    ids = crowd.ids(model)
    model._learner.next_refresh = 10**9
    feed(model, [family.record(i % 300, "late", i % 20) for i in range(model.n_seen // 2)])
    assert all("late" in order[:8] for order in model.snapshot().orders)
    assert crowd.ids(model) == ids


@pytest.mark.thorough
def test_ids_hold_as_groups_swap_shares_go_quiet_and_appear(family):
    crowd, model, users = PlantedGroups(4, 25), family.new(4, half_life=5000), 0

    def learn_period(shares, n):
        nonlocal users
        users += n
        stream = family.stream(crowd, range(users - n, users), 25, shares, interleaved=False)
        return crowd.match(fit(model, stream).snapshot())

    ids = learn_period([4, 1, 2, 0], 500)[1]
    assert learn_period([1, 4, 2, 0], 500)[1] == ids
    errors, quiet = learn_period([1, 1, 0, 0], 2000)
    assert quiet == ids
    assert errors[2] < 0.1
    errors, last = learn_period([1, 1, 0, 1], 600)
    assert last[:3] == ids[:3]
    assert errors[3] < 0.1


@pytest.mark.thorough
def test_timestamps_may_jump_jitter_and_span_many_half_lives(family):
    crowd, model = PlantedGroups(2, 12), family.new(half_life=timedelta(hours=1))
    with pytest.raises(BadRecord, match="timestamp"):
        model.learn_one(*family.record(0, 0, 1))

    def learn_period(first_user, start, step):
        stream = family.stream(crowd, range(first_user, first_user + 150), 15, interleaved=False)
        for i, record in enumerate(stream):
            jitter = 1e12 if i == 1000 else crowd.rng.uniform(-100, 100)
            model.learn_one(*record, t=start + i * step + jitter)
        assert_well_formed(model.snapshot())

    learn_period(0, 0, 1)
    ids = crowd.ids(fit(model, []))
    assert crowd.error(model) < 0.08
    learn_period(150, 1e8, 1)
    assert crowd.ids(fit(model, [])) == ids
    learn_period(300, 2e8, 20_000)  # 12,500 half-lives
    assert not model._answer({"user": 0})["known"]


@pytest.mark.parametrize("days", [5, 12, 5000])
def test_evicted_users_fade_away_while_none_has_two_entries(family, days):
    model = family.new(max_users=30, half_life=timedelta(days=1))
    for record in family.stream(PlantedGroups(), 120, 12, interleaved=False):
        model.learn_one(*record, t=0)
    for i in range(200):
        model.learn_one(*family.record(1000 + i, i % 20, 20), t=days * 86_400 + i)
    assert_well_formed(fit(model, []).snapshot())


def test_entries_that_cancel_and_frames_of_lists_and_votes():
    ratings = [(0, 4, 1), (0, 4, 2), (0, 4, 5), (1, 2, 5), (1, 0, 5)]
    assert_well_formed(fit(RatingRanker(), ratings).snapshot())
    rows = [{"user": 1, "left": 1, "right": 2}, {"ranking": [2, 3]}]
    model = MixedRankings()
    model.learn_many(pd.DataFrame(rows), [True, None])
    assert fit(model, []).snapshot().orders == [[1, 2, 3]]


@pytest.mark.thorough
def test_a_user_who_changes_their_mind_is_followed():
    crowd = PlantedGroups(2)
    model = feed(MixedRankings(2, half_life=2000), crowd.votes(["changing"], 100, [1, 0], 0))
    fit(model, crowd.votes(300) + crowd.votes(["changing"], 30, [0, 1], 0))
    assert model.memberships("changing")[crowd.ids(model)[1]] > 0.8


@pytest.mark.parametrize("method", ["tensor", "novel_pairs"])
@pytest.mark.thorough
def test_rivers_checks_with_votes_in_place_of_its_table(method, monkeypatch):
    votes = PlantedGroups().votes(20, 10)
    monkeypatch.setattr(checks, "_yield_datasets", lambda model, **_: [votes])
    model = MixedRankings(3, method)
    needs_no_fields = {
        "check_learn_one_constant",
        "check_learn_many_matches_learn_one",
        "check_emerging_features",
        "check_disappearing_features",
        "check_radically_disappearing_features",
    }
    chosen = [c for c in checks.yield_checks(model) if c.__name__ not in needs_no_fields]
    assert len(chosen) > 15
    for check in chosen:
        check(model.clone())


def test_rivers_checks_on_ratings():
    checks.check_estimator(RatingRanker(3))
