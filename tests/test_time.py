"""Half-lives, event time, and ids through change."""

import pickle
from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
import pandas as pd
import pytest
from planted import World, assert_same, assert_sound, feed, fit

import streamspec
from streamspec import BadRecord
from streamspec.core.clock import Clock

DAY = 86_400.0
both_ways = pytest.mark.parametrize("polish", [False, True])


def timed(model, stream, start, per_day=1000):
    for i, bag in enumerate(stream):
        model.learn_one(bag, t=(start + i / per_day) * DAY)
    return model


def remembered(model):
    return fit(model, [])._state.corpus.documents


def weight_of(model, topic):
    snapshot = model.snapshot()
    return snapshot.weights[snapshot.ids.index(topic)]


@both_ways
def test_ids_hold_when_topics_swap_popularity(kind, world, polish):
    model = fit(kind(4, half_life=800, polish=polish), world.documents(3000, [6, 2, 1, 1]))
    ids = world.ids(model)
    fit(model, world.documents(5000, [2, 6, 1, 1]))
    assert world.ids(model) == ids
    assert weight_of(model, ids[1]) == pytest.approx(0.6, abs=0.06)


@both_ways
def test_ids_hold_as_the_window_shifts_by_four_percent(kind, world, polish):
    model = fit(kind(4, half_life=1000, polish=polish), world.documents(4000))
    ids = world.ids(model)
    for _ in range(20):
        assert world.ids(fit(model, world.documents(58))) == ids


@pytest.mark.thorough
@both_ways
def test_a_quiet_topic_keeps_its_words_and_id_until_its_place_is_needed(kind, polish):
    world = World(5, 8, 8) if kind.ordered else World(5)
    # Each passing word would be a burst, and alerts have no effect on the topics.
    settings = {"max_vocabulary": 80 if kind.ordered else 400, "false_alarm_rate": 0}
    model = kind(4, half_life=500, polish=polish, **settings)
    ids = world.ids(fit(model, world.documents(3000, [1, 1, 1, 1, 0])))
    for i, bag in enumerate(world.documents(12_000, [1, 1, 1, 0, 0])):
        passing = {f"passing{i // 6}": 1} if i > 7000 or not kind.ordered else {}
        model.learn_one(bag | passing)  # these compete for its words' places
    errors, later = world.match(model.snapshot())
    assert later[:4] == ids[:4]
    assert errors[3] < 0.4
    assert weight_of(model, ids[3]) < 0.02

    fit(model, world.documents(2000, [1, 1, 1, 1, 0]))
    assert world.ids(model)[:4] == ids[:4]
    assert weight_of(model, ids[3]) > 0.15

    errors, later = world.match(fit(model, world.documents(4000, [1, 1, 1, 0, 1])).snapshot())
    assert later[:3] == ids[:3]
    assert errors[4] < 0.25
    assert later[4] > max(i for i in ids if i is not None)


def test_a_topic_that_drifts_far_in_small_steps_keeps_its_id_and_says_so(kind):
    world = World(4)
    start, end = world.topics[2].copy(), world.topics[3].copy()
    model = fit(kind(3, half_life=400, false_alarm_rate=0), world.documents(1200, [1, 1, 1, 0]))
    ids = world.ids(model)
    for step in np.linspace(0, 1, 30):
        world.topics[2] = (1 - step) * start + step * end
        feed(model, world.documents(150, [1, 1, 1, 0]))
    assert set(model.snapshot().ids) == set(ids[:3])
    assert {(e.kind, e.id) for e in model.events if e.n_seen > 1200} == {("shifted", ids[2])}


def test_weights_halve_each_half_life(kind, world):
    by_count = kind(4, half_life=1000, polish=False)
    by_time = kind(4, half_life=timedelta(days=1), polish=False)
    old, new = (world.documents(1000, shares, 0) for shares in ([1, 0, 0, 0], [0, 1, 0, 0]))
    for model in (feed(by_count, old + new), timed(by_time, old + new, 0)):
        model.refresh()
        assert weight_of(model, world.ids(model)[0]) == pytest.approx(1 / 3, abs=0.02)


def test_ten_thousand_half_lives(kind, world):
    model = fit(kind(4, half_life=0.1), world.documents(1000))
    assert_sound(model.snapshot())
    model = timed(kind(4, half_life=timedelta(days=1)), world.documents(500), 0)
    timed(model, [world.document({})] * 1000, 1, per_day=0.1)
    assert_sound(model.snapshot())
    assert world.error(timed(model, world.documents(2500), 10_001)) < 0.2


@both_ways
def test_a_gap_of_years(kind, world, polish):
    model = timed(kind(4, half_life=timedelta(days=1), polish=polish), world.documents(3000), 0)
    ids = world.ids(model)
    for part in range(20):
        assert_sound(timed(model, world.documents(60), 3000 + part * 0.06).snapshot())
    model.refresh()
    assert world.ids(model) == ids
    assert world.error(model) < 0.25


@cache
def remembered_with_a_right_clock(kind):
    return remembered(timed(kind(4, half_life=timedelta(days=1)), World().documents(2000), 0))


@pytest.mark.parametrize("position", [0, 1, 1500])
@pytest.mark.parametrize("wrong", [-1e11, 1e11])
def test_one_wrong_clock_does_not_erase_the_model(kind, world, position, wrong):
    stream, times = world.documents(2000), np.arange(2000) * DAY / 1000
    model = kind(4, half_life=timedelta(days=1))
    for i, bag in enumerate(stream):
        model.learn_one(bag, t=wrong if i == position else times[i])
    assert remembered(model) == pytest.approx(remembered_with_a_right_clock(kind), rel=0.01)
    assert world.error(model) < 0.15


def test_late_records_are_discounted(kind, world):
    model = kind(4, half_life=timedelta(days=1))
    recent, late = (world.documents(1500, s, 0) for s in ([1, 0, 0, 0], [0, 1, 0, 0]))
    for day, stream in ((10, recent), (8, late)):
        for bag in stream:
            model.learn_one(bag, t=day * DAY)
    model.refresh()
    assert weight_of(model, world.ids(model)[1]) == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize("flip", [False, True])
def test_a_merge_decays_both_sides_to_the_later_clock(kind, world, flip):
    shards = [
        timed(kind(4, half_life=timedelta(days=1)), world.documents(1000, shares, 0), day)
        for day, shares in ((0, [1, 0, 0, 0]), (2, [0, 1, 0, 0]))
    ]
    model, other = reversed(shards) if flip else shards
    model.merge(other)
    model.refresh()
    assert weight_of(model, world.ids(model)[0]) == pytest.approx(0.2, abs=0.02)


def test_every_spelling_of_time_gives_the_same_model(world):
    counts, start = world.matrix(300), datetime(2030, 1, 1, tzinfo=UTC)
    times = [start + timedelta(minutes=i) for i in range(300)]
    naive = [t.replace(tzinfo=None) for t in times]
    snapshots = []
    for t in (
        times,
        naive,
        [t.timestamp() for t in times],
        np.array(naive, "M8[s]"),
        pd.Series(times),
    ):
        model = streamspec.AnchorTopics(4, half_life=timedelta(hours=2))
        model.learn_many(counts, t=t)
        snapshots.append(model.snapshot())
        assert_same(snapshots[0], snapshots[-1])


@pytest.mark.parametrize("t", [None, "yesterday", float("nan"), pd.NaT, np.datetime64("NaT", "s")])
def test_event_time_needs_a_timestamp(kind, world, t):
    model = kind(4, half_life=timedelta(days=1))
    before = pickle.dumps(model)
    with pytest.raises(BadRecord, match=r"timestamp|t must be"):
        model.learn_one(world.document({"a": 1}), t=t)
    with pytest.raises(BadRecord, match=r"timestamp|t must be"):
        model.learn_many(np.ones((2, 2), int), t=[0, t])
    with pytest.raises(BadRecord, match="1 timestamps for 2 records"):
        model.learn_many(np.ones((2, 2), int), t=[0])
    assert pickle.dumps(model) == before


def test_a_run_of_wrong_clocks_is_outvoted(kind, world):
    model = timed(kind(4, half_life=timedelta(days=1)), world.documents(1000), 0)
    timed(model, world.documents(60), 1e6)
    timed(model, world.documents(3000), 1)
    assert model._state.corpus.documents > 1000
    assert world.error(model) < 0.15


@pytest.mark.parametrize("flip", [False, True])
def test_a_shard_with_one_wrong_timestamp_does_not_set_the_clock(kind, world, flip):
    shards = [kind(4, half_life=timedelta(days=1)) for _ in range(2)]
    timed(shards[0], world.documents(1000), 0)
    timed(shards[1], world.documents(1), 1e6)
    model, other = reversed(shards) if flip else shards
    model.merge(other)
    assert model._state.corpus.documents > 700


@cache
def with_right_dates(kind, n):
    """Return what a model remembers after n records and after 200 more, and then its ids."""
    stream, model = World().documents(n + 200), kind(4, half_life=timedelta(days=1))
    early = remembered(timed(model, stream[:n], 0, 10_000))
    return early, remembered(timed(model, stream[n:], n / 10_000, 10_000)), model.snapshot().ids


@pytest.mark.parametrize("wrong", [60, 400])
@pytest.mark.parametrize("ahead", [3, 3650, 1e9])
def test_a_run_of_wrong_dates_costs_nothing(bag_kind, world, wrong, ahead):
    stream, times = world.documents(2200 + wrong), np.arange(2200 + wrong) * DAY / 10_000
    early, late, ids = with_right_dates(bag_kind, 2000 + wrong)
    model = bag_kind(4, half_life=timedelta(days=1))
    for i, bag in enumerate(stream):
        model.learn_one(bag, t=times[i] + ahead * DAY * (2000 <= i < 2000 + wrong))
        if i == 1999 + wrong:
            assert remembered(model) == pytest.approx(early, rel=0.03)
    assert remembered(model) == pytest.approx(late, rel=0.03)
    assert model.snapshot().ids == ids


def test_milliseconds_taken_for_seconds_cost_nothing(world):
    model = timed(streamspec.AnchorTopics(4, half_life=timedelta(1)), world.documents(3000), 50)
    before = remembered(model)
    timed(model, world.documents(300), 53_000, per_day=1)
    assert remembered(timed(model, world.documents(100), 53)) > before
    assert model.snapshot().history.times.max() < 53_500 * DAY


@pytest.mark.parametrize(("refreshing", "most"), [(False, 0.02), (True, 0.3)])
def test_a_real_gap_is_forgotten_once_the_stream_has_gone_on(world, refreshing, most):
    model = streamspec.AnchorTopics(4, half_life=timedelta(days=1), polish=False)
    timed(model, world.documents(4200, [1, 0, 0, 0], 0), 0)
    for part in range(20):
        timed(model, world.documents(50, [0, 1, 0, 0], 0), 100 + part / 20)
        assert not refreshing or remembered(model) > 400
    model.refresh()
    assert weight_of(model, world.ids(model)[1]) > 1 - most


def test_a_stream_that_resumes_at_a_trickle_still_confirms_its_gap():
    clock = Clock(DAY)
    for t in (*np.linspace(0, DAY, 50_000), *(100 + np.arange(1100) / 10) * DAY):
        clock.tick(t)
    assert clock.now > 200 * DAY


@pytest.mark.parametrize("flip", [False, True])
def test_a_small_shard_with_a_wrong_clock_does_not_erase_a_large_one(world, flip):
    shards = [streamspec.AnchorTopics(4, half_life=timedelta(days=1)) for _ in range(2)]
    before = remembered(timed(shards[0], world.documents(2000), 0))
    timed(shards[1], world.documents(200), 3650)
    model, other = reversed(shards) if flip else shards
    model.merge(other)
    assert remembered(timed(model, world.documents(200), 2)) > before


def test_small_shards_together_confirm_a_gap(world):
    model = timed(streamspec.AnchorTopics(4, half_life=timedelta(1)), world.documents(2000), 0)
    for part in range(5):
        model.merge(timed(model.clone(), world.documents(100), 100 + part / 10))
    assert remembered(model) == pytest.approx(450, abs=50)
