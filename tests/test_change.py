"""Arrivals, events and the history of shares."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest
import voting
from planted import World, assert_same, feed, fit
from regimes import PlantedExperts

import streamspec
from streamspec.core import history as spans
from streamspec.core.events import find_surges
from streamspec.core.history import History, Mixtures
from streamspec.core.tracking import MAX_RETIRED, ComponentTracker, match_signatures, trend
from streamspec.pipeline.threads import running_steps_with
from streamspec.sketches.reservoir import Reservoir
from streamspec.topics.replacement import find_rising_words

BEFORE, AFTER = [1, 1, 1, 1e-9], [1, 1, 1e-9, 1]
thorough = pytest.mark.thorough


def news(model, after):
    """List the events other than alerts, which have a start."""
    return sorted((e.kind, e.id) for e in model.events if e.n_seen > after and e.since is None)


def assert_one_gave_way(model, start, old, new, arrivals=("born",)):
    """The third of four components ended at `start`, and the fourth began."""
    assert new[:2] == old[:2]
    assert new[3] not in old
    changes = [each for each in news(model, start) if each[0] in (*arrivals, "retired")]
    assert changes in [sorted([(kind, new[3]), ("retired", old[2])]) for kind in arrivals]
    history = model.snapshot().history
    assert not history.of(new[3])[history.ends <= start].any()
    assert history.of(new[3])[-8:].mean() == pytest.approx(1 / 3, abs=0.12)
    assert not history.of(old[2])[-1]


def test_a_new_theme_takes_the_place_of_one_that_has_ended(kind):
    world, model = World(4), kind(3, half_life=600)
    old = world.ids(feed(model, world.documents(5000, BEFORE)))
    assert not news(model, 2500)
    feed(model, world.documents(2400, AFTER))
    assert_one_gave_way(model, 5000, old, world.ids(model))
    born = next(event for event in reversed(model.events) if event.kind == "born")
    assert set(born.label.split()) <= set(world.words[60:80])


@pytest.mark.parametrize(
    "name", ["tensor", *(pytest.param(name, marks=thorough) for name in ("novel_pairs", "ratings"))]
)
def test_a_new_taste_group_takes_the_place_of_one_that_has_ended(name):
    family, crowd = voting.PreferenceVariant(name), voting.PlantedGroups(4, 20, seed=1)
    model, users = family.new(3, half_life=3000), 60 if family.rates else 25

    def arrive(rounds, shares):
        for _ in range(rounds):
            voting.feed(
                model,
                family.stream(crowd, range(model.n_seen, model.n_seen + users), shares=shares),
            )

    arrive(28, BEFORE)
    old, start = crowd.ids(model), model.n_seen
    assert not news(model, 9000)
    arrive(16, AFTER)
    assert crowd.match(model.snapshot())[0][3] < 0.1
    # A refresh in between may blend the old group with the new, which then splits from it.
    assert_one_gave_way(model, start, old, crowd.ids(model), ("born", "split"))


@pytest.mark.parametrize(
    ("seed", "gated"), [(0, False), *(pytest.param(s, s > 2, marks=thorough) for s in range(1, 5))]
)
def test_a_new_regime_takes_the_place_of_one_that_has_ended(seed, gated):
    laws, model = (
        PlantedExperts(4, 4, seed=seed, gated=gated),
        streamspec.SpectralExperts(3, half_life=800),
    )

    def nearest():
        snapshot = model.snapshot()
        apart = np.abs(laws.lines[:, None] - laws.lines_of(snapshot)).max(axis=2)
        return [snapshot.ids[row.argmin()] if row.min() < 0.25 else None for row in apart]

    voting.feed(model, laws.rows(5000, weights=BEFORE))
    old = nearest()
    assert not news(model, 2500)
    voting.feed(model, laws.rows(2000, weights=AFTER))
    new = nearest()
    assert None not in new[:2] + new[3:]
    assert new[:2] == old[:2]
    assert [e for e in news(model, 5000) if e[0] != "surged"] == [
        ("born", new[3]),
        ("retired", old[2]),
    ]


@pytest.mark.parametrize("name", ["AnchorTopics", pytest.param("TensorTopics", marks=thorough)])
def test_with_more_themes_than_topics_just_the_new_one_is_let_in(name):
    """Any eight of the twelve would do, so each fresh solve picks others."""
    world, model = World(13, own=12), getattr(streamspec, name)(8, half_life=1000)
    model.learn_many(world.matrix(4500, [1] * 12 + [1e-9], 0.2), words=world.words)
    old = set(model.snapshot().ids)
    assert not news(model, 1500)
    model.learn_many(world.matrix(1500, [1] * 12 + [4], 0.2), words=world.words)
    new = model.predict_one(dict.fromkeys(world.words[144:156], 1))
    assert set(model.snapshot().ids) - old == {new}


def test_a_change_of_share_is_no_shift_but_a_change_of_words_is():
    world, model = World(6), streamspec.AnchorTopics(6, half_life=1000, false_alarm_rate=0)
    model.learn_many(world.matrix(1500), words=world.words)
    ids = world.ids(model)
    model.learn_many(world.matrix(1500, [6, 1, 1, 1, 1, 1]), words=world.words)
    assert not news(model, 1500)
    world.words[20:30] = [f"new{i}" for i in range(10)]
    model.learn_many(world.matrix(3000, [6, 1, 1, 1, 1, 1]), words=world.words)
    assert news(model, 1500) == [("shifted", ids[1])]
    assert world.ids(model) == ids


def test_a_theme_that_comes_back_returns_under_its_old_id(kind):
    n = 900 if kind.ordered else 300  # a fourth moment needs more documents
    world, model = World(4), kind(3, half_life=n, false_alarm_rate=0)
    old = world.ids(feed(model, world.documents(3 * n, BEFORE)))
    assert old[2] not in feed(model, world.documents(5 * n, AFTER)).snapshot().ids
    new = world.ids(feed(model, world.documents(5 * n, BEFORE)))
    assert new[2] == old[2]
    if not kind.ordered:  # whose solves blend the other themes while four are in the sketch
        assert new[:2] == old[:2]
    assert ("returned", old[2]) in news(model, 8 * n)


def test_without_a_half_life_a_topic_that_splits_says_so(world):
    pooled = np.vstack([world.topics[:2], world.topics[2:].mean(axis=0)])
    world.k, parts, world.topics = 3, world.topics, pooled
    model = fit(streamspec.AnchorTopics(4), world.documents(300, concentration=0))
    whole, start = world.ids(model)[2], model.n_seen
    world.k, world.topics = 4, parts
    ids = world.ids(fit(model, world.documents(700, concentration=0)))
    (split,) = (event for event in model.events if event.n_seen > start)
    assert (split.kind, split.related) == ("split", whole)
    assert {split.id, whole} == set(ids[2:])


def test_the_tracker_relates_ids_and_remembers_a_bounded_number():
    axes = np.eye(MAX_RETIRED + 10)

    def step(tracker, *groups):
        signatures = np.transpose([axes[g].sum(axis=0) / np.sqrt(len(g)) for g in groups])
        old = tracker.origins.reshape(len(axes), -1)[:, : len(tracker.ids)]
        return tracker.assign_ids(signatures, match_signatures(old, signatures), None)

    tracker = step(step(ComponentTracker(), [0], [1, 2]), [0], [1], [2])
    assert (tracker.ids, dict(tracker.relations)) == ((0, 1, 2), {2: 1})
    tracker = step(tracker, [1, 2])
    assert (tracker.ids, tracker.retired, dict(tracker.relations)) == ((1,), (0, 2), {2: 1})
    tracker = step(tracker, [0], [1, 2])
    assert (tracker.ids, dict(tracker.relations)[0]) == ((0, 1), 0)
    for axis in range(3, len(axes)):
        tracker = step(tracker, [axis])
    assert tracker.origins.shape[1] - 1 == len(tracker.retired) == MAX_RETIRED
    assert not tracker.relations
    assert step(tracker, [0]).ids == (tracker.next_id,)


def test_a_topic_is_announced_once_it_has_a_label():
    world = World(8, own=12, common=0)
    model = feed(streamspec.AnchorTopics(8), world.documents(70, concentration=0, length=3))
    assert len(model.events) < len(model.snapshot().ids)
    fit(model, world.documents(900, concentration=0, length=3))
    assert all(event.label for event in model.events)
    assert {event.id for event in model.events} >= set(model.snapshot().ids)


def test_copies_of_a_document_are_no_new_subject():
    world = World(13, own=12)
    model = streamspec.AnchorTopics(8, half_life=1000, false_alarm_rate=0)
    copies = np.minimum(world.rng.pareto(1.5, 1200).astype(int) + 1, 35)
    rows = world.matrix(1200, concentration=0.2, length=8)[np.repeat(np.arange(1200), copies)]
    model.learn_many(rows, words=world.words)
    assert {kind for kind, _ in news(model, 1500)} <= {"shifted"}


def test_new_words_reach_their_topic_between_refreshes(world):
    model = streamspec.AnchorTopics(4, half_life=2000, false_alarm_rate=0)
    model.learn_many(world.matrix(2100), words=world.words)
    first, world.words[0] = world.ids(model)[0], "new"
    model.learn_many(world.matrix(80), words=world.words)
    assert model.n_unsolved > 80
    assert model.predict_one({"new": 3}) == first


def test_a_word_rises_only_if_the_stream_did_not_use_it_before(world):
    rows = world.matrix(2000).tolil()
    totals = rows.sum(axis=0)
    rows[:1750, :2] = 0  # as if the second had been background until then
    totals[0] = rows[:, [0]].sum()
    window, earlier = Reservoir(rows[1750:].tocsr(), np.ones(250)), Reservoir(rows[:1750].tocsr())
    assert np.flatnonzero(find_rising_words(window, earlier, totals)).tolist() == [0]


def test_a_refresh_returns_the_events_since_the_one_before(world):
    model = feed(streamspec.AnchorTopics(4, refresh_every=10_000), world.documents(500))
    adopted, *_ = outcome = model.refresh()
    assert adopted
    assert len(outcome) == 4
    assert outcome.events == model.events == model.snapshot().events
    assert [(e.number, e.kind, e.n_seen) for e in outcome.events] == [
        (n, "born", 500) for n in (1, 2, 3, 4)
    ]
    assert sum(event.share for event in outcome.events) == pytest.approx(1, abs=0.001)
    assert model.refresh().events == ()


def test_the_history_follows_the_planted_shares_by_date(world):
    model = streamspec.AnchorTopics(4, half_life=timedelta(days=8))
    for day in range(20):
        for document in world.documents(150, [1 + 4 * (day >= 10), 1, 1, 1], 0):
            model.learn_one(document, t=day * 86_400)
    history, first = fit(model, ()).snapshot().history, world.ids(model)[0]
    np.testing.assert_allclose(history.shares.sum(axis=1), 1, atol=1e-3)
    assert history.sizes.sum() == history.ends[-1] == 3000
    late, known = history.times >= 10 * 86_400, history.of(first) > 0
    means = [
        np.average(history.of(first), weights=history.sizes * part)
        for part in (~late & known, late)
    ]
    assert means == pytest.approx([0.25, 0.625], abs=0.04)


@pytest.mark.parametrize("seed", range(3))
def test_thinning_is_bounded_and_keeps_each_total(seed, monkeypatch):
    monkeypatch.setattr(spans, "MAX_SPANS", 40)
    rng, history, totals, end = (
        np.random.default_rng(seed),
        History().with_labels({0: "a", 1: "b"}, (0, 1)),
        0,
        0,
    )
    for n in rng.integers(1, 200, 300).tolist():
        mixes, end = rng.dirichlet([1, 3], n), end + n
        history = history.extend((1, 0), Mixtures(mixes, np.ones(n)), np.zeros(n), end)
        totals += mixes.sum(axis=0)
    assert len(history) == 40
    np.testing.assert_allclose(history.sizes @ history.shares, totals[::-1], rtol=1e-4)
    np.testing.assert_array_equal(history.ends, np.cumsum(history.sizes))
    assert history.sizes[:5].min() > 5 * history.sizes[-5:].max()


def test_retired_ids_and_events_are_bounded(monkeypatch):
    monkeypatch.setattr(spans, "MAX_RETIRED_IDS", 3)
    monkeypatch.setattr("streamspec.core.events.MAX_EVENTS", 10)
    model = streamspec.AnchorTopics(2, half_life=100)
    for era in range(6):
        feed(model, World(2, common=0, prefix=f"era{era}-").documents(500))
    snapshot = model.snapshot()
    assert len(snapshot.history.ids) == 5
    assert set(snapshot.ids) <= set(snapshot.history.ids)
    assert len(model.events) == 10 < model.events[0].number


def test_a_bursty_stream_is_no_surge():
    def surged(shares):
        n = len(shares)
        sizes = np.full(n, 100)
        history = History(
            (0,), ("",), np.c_[shares], np.cumsum(sizes), sizes, np.zeros(n), sizes * 1.0
        )
        return dict(find_surges(history, 100 * n - 200, ()))

    assert surged([0.1] * 12 + [0.4] * 2) == {0: pytest.approx(0.4)}
    assert not surged([0.01, 0.01, 0.01, 0.4] * 3 + [0.4] * 2)


def test_a_trend_takes_more_than_a_few_records():
    weights = 0.5 ** np.linspace(3, 0, 600)
    assert trend(1.0 * (np.arange(600) > 500), weights) > 2
    assert trend(1.0 * (np.arange(600) < 200), weights) < 0.5
    assert trend(1.0 * (np.arange(600) % 7 == 0), weights) == trend(np.eye(600)[-1], weights) == 1


def test_topics_are_frozen_while_few_recent_documents_remain(world):
    model = streamspec.AnchorTopics(4, half_life=timedelta(days=1))
    model.learn_many(world.matrix(2000), 0, world.words)
    ids, word_topics = fit(model, ()).snapshot().ids, []
    for times in np.split(10_000.0 * np.arange(400), 2):
        model.learn_many(world.matrix(200, length=5), times, world.words)
        assert not model.refresh().adopted
        word_topics.append(model._state.topics.word_topic)
    np.testing.assert_array_equal(*word_topics)
    assert model.snapshot().ids == ids


def test_events_are_the_same_when_solved_in_the_background_or_reloaded(tmp_path):
    world = World(4)
    stream = world.documents(1500, BEFORE) + world.documents(1500, AFTER)
    plain, threaded = (streamspec.AnchorTopics(3, half_life=300) for _ in range(2))
    with ThreadPoolExecutor(1) as pool, running_steps_with(threaded, pool.submit):
        feed(threaded, stream)
    feed(plain, stream[:1700]).save(tmp_path / "model")
    reloaded = feed(streamspec.load(tmp_path / "model"), stream[1700:])
    assert news(reloaded, 1500)
    assert_same(reloaded.snapshot(), threaded.snapshot())


def test_events_reach_the_log_the_export_and_the_terminal(world, run, tmp_path, caplog):
    model = streamspec.AnchorTopics(4)
    with caplog.at_level(logging.INFO, "streamspec"):
        streamspec.learn(model, world.documents(600), state="state", export="export")
    assert [line for line in caplog.messages if line.startswith("event")] == [
        f"event {event.number}: {event}" for event in model.events
    ]
    exported = json.loads(max((tmp_path / "export").glob("snapshot-*.json")).read_text())
    assert exported["events"] == list(map(json.loads, run("events export --json").out.splitlines()))
    for line, event in zip(run("events state").out.splitlines(), model.events, strict=True):
        assert line.endswith(str(event))
    assert np.shape(exported["history"]["shares"]) == model.snapshot().history.shares.shape
    assert {e["id"] for e in exported["events"] if e["kind"] == "born"} >= set(exported["ids"])


def test_labels_hold_no_rare_token(kind, world):
    stream = world.documents(70)
    for i in range(4):
        stream[i] |= {"secret": 200}
    model = fit(kind(4), stream)
    assert model.events
    assert "secret" not in repr((model.events, model.snapshot().history.labels))
