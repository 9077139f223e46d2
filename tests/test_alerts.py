"""Bursts and surges: what raises an alert, what does not, and what the alert says."""

import copy
import pickle
from datetime import timedelta

import numpy as np
import pytest
from scipy.stats import binom

import streamspec
from streamspec import AnchorTopics
from streamspec.kernels.bursts import rise_score
from streamspec.topics.alerts import window
from streamspec.topics.alerts.monitor import BurstMonitor
from streamspec.topics.buffer import DocumentBuffer

HOUR, DAY = 3600, 86_400
MONDAY = 1_704_067_200
STORY = ["charged", "twice", "double", "refund", "duplicate", "billing"]


def spell(n):
    return "".join("bcdfghjklm"[int(digit)] + "a" for digit in f"{n:03}")


WORDS = np.array([spell(n) for n in range(3000)])
ZIPF = np.cumsum(1 / np.arange(2, 102)) / np.sum(1 / np.arange(2, 102))


class Queue:
    """Tickets on five subjects of 100 words each, with a few rare words in every ticket."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)

    def ticket(self, subject=None, length=8):
        subject = self.rng.integers(5) if subject is None else subject
        own = 100 * subject + np.searchsorted(ZIPF, self.rng.random(length))
        return WORDS[[*own, *self.rng.integers(1000, 3000, 2)]].tolist()

    def usual(self, n):
        return [self.ticket() for _ in range(n)]

    def story(self, words=STORY):
        return [*self.rng.choice(words, 4, replace=False).tolist(), *self.ticket(length=2)]

    def mixed(self, n, share, make):
        return [make() if self.rng.random() < share else self.ticket() for _ in range(n)]


def learnt(documents, times=None, kind=AnchorTopics, k=5, **settings):
    half_life = 2000 if times is None else timedelta(days=14)
    model = kind(k, **{"half_life": half_life, **settings})
    model.learn_many(documents, t=times)
    return model


def alerts(model):
    return [event for event in model.events if event.incident == event.number]


def monitored(documents, times=None, rate=5e-5, half_life=None):
    """Return the alerts and ends of a monitor alone, which is quicker than a model."""
    monitor = BurstMonitor(
        rate, half_life or (2000 if times is None else 14 * DAY), times is not None
    )
    times = np.arange(len(documents)) if times is None else times
    buffer = DocumentBuffer()
    for document in documents:
        buffer.append(document, np.ones(len(document), np.float32))
    return monitor.observe(buffer, np.array(times, float), len(documents))


def starts(found):
    return [alert for alert in found if not alert.has_ended]


@pytest.fixture(scope="module")
def outbreak():
    queue = Queue()
    documents = queue.usual(2000) + queue.mixed(1500, 0.04, queue.story) + queue.usual(1000)
    times = MONDAY + 60.0 * np.arange(len(documents))
    return documents, times, learnt(documents, times)


def test_a_small_story_is_one_alert_that_says_what_and_since_when(outbreak):
    documents, times, model = outbreak
    positions = [n for n, words in enumerate(documents, 1) if set(words) & set(STORY)]
    [alert] = alerts(model)
    assert alert.kind == "burst"
    assert alert.n_seen <= positions[11]
    assert set(alert.label.split()) <= set(STORY)
    assert alert.label
    assert alert.since in positions[:2]
    assert alert.since_time == times[alert.since - 1]
    assert alert.time == times[alert.n_seen - 1]
    assert alert.observed == sum(alert.since <= n <= alert.n_seen for n in positions)
    assert alert.expected < 1
    assert len(alert.examples) == 5
    assert set(alert.examples) <= set(positions)

    [end] = [event for event in model.events if event.kind == "ended"]
    assert end.incident == alert.number
    assert positions[-1] < end.n_seen < positions[-1] + 700
    assert end.observed == pytest.approx(len(positions), abs=2)
    assert "2024-01-02" in str(alert)
    assert f"{alert.observed} against" in str(alert)


def test_alerts_are_the_same_however_the_records_come(outbreak, tmp_path):
    documents, times, whole = outbreak
    model = whole.clone()
    with streamspec.in_background(model):
        for document, time in zip(documents[:2050], times, strict=False):
            model.learn_one(document, t=time)
    for start, end in [(2050, 2400), (2400, 3300), (3300, 4500)]:
        model.save(tmp_path / "model")
        model = pickle.loads(pickle.dumps(streamspec.load(tmp_path / "model")))
        copy.copy(model).learn_many(documents[:100], t=times[start])  # which leaves it alone
        model.learn_many(documents[start:end], t=times[start:end])
    assert model.events == whole.events


def test_a_window_that_is_trimmed_and_reloaded_raises_the_same_alerts(monkeypatch):
    monkeypatch.setattr(window, "MAX_DOCUMENTS", 1000)
    queue = Queue(1)
    documents = queue.usual(3000) + queue.mixed(900, 0.1, queue.story) + queue.usual(400)
    expected = monitored(documents)
    assert [alert.has_ended for alert in expected] == [False, True]
    monitor, found = BurstMonitor(5e-5, 2000, False), []
    for n, document in enumerate(documents, 1):
        if n % 37 == 1:
            buffer, monitor = DocumentBuffer(), copy.copy(monitor)
        buffer.append(document[::-1], np.ones(len(document), np.float32))
        found += monitor.observe(buffer, np.array([n - 1.0]), n)
    assert found == expected


def test_the_state_is_bounded_when_every_word_is_new(monkeypatch):
    monkeypatch.setattr(window, "MAX_ENTRIES", 5000)
    monitor = BurstMonitor(5e-5, 2000, False)
    for n in range(300):
        buffer = DocumentBuffer()
        buffer.append([*range(400 * n, 400 * n + 400), "x" * 500], np.ones(401, np.float32))
        monitor.observe(buffer, np.array([float(n)]), n + 1)
    saved = monitor.to_saved().window
    assert len(saved.entries) <= 5000
    assert len(saved.tokens) <= 5001


def test_a_topic_that_rises_as_a_whole_has_surged():
    queue = Queue(2)
    rare = [queue.ticket(queue.rng.choice(5, p=[0.05, 0.2, 0.25, 0.25, 0.25])) for _ in range(3000)]
    model = learnt(rare + queue.mixed(150, 0.1, lambda: queue.ticket(0)))
    [alert] = [each for each in alerts(model) if each.n_seen > 3000]
    assert (alert.kind, alert.id) == ("surged", model.predict_one(queue.ticket(0)))
    assert alert.n_seen < 3000 + 100
    assert alert.expected == pytest.approx(0.05 * (alert.n_seen - alert.since), rel=0.4)


@pytest.mark.thorough
def test_a_story_names_its_nearest_topic_and_the_topic_that_it_becomes():
    queue = Queue(3)
    story = queue.mixed(2500, 0.25, lambda: [*queue.story(), *queue.story()[:4]])
    model = learnt(queue.usual(2300) + story, k=6, half_life=1000)
    alert, topic = alerts(model)[0], model.predict_one(STORY)
    [birth] = [e for e in model.events if e.kind in ("born", "split") and e.id == topic][-1:]
    assert birth.incident == alert.number
    assert birth.n_seen > alert.n_seen

    known = queue.mixed(300, 0.1, lambda: [*queue.story()[:4], *queue.ticket(2), WORDS[200]])
    model = learnt(queue.usual(2000) + known)
    assert alerts(model)[0].id == model.predict_one(queue.ticket(2))


@pytest.mark.parametrize("kind", ["TensorTopics", "OnlineNMF", "PersistentTopics"])
def test_other_topic_models_announce_a_burst(kind):
    rng = np.random.default_rng(0)

    def document(words):
        return np.repeat(rng.choice(words, 6), 2).tolist()

    usual = [document(WORDS[20 * rng.integers(3) :][:20]) for _ in range(600)]
    story = [document([*STORY, *WORDS[:6]]) for _ in range(30)]
    model = getattr(streamspec, kind)(3, half_life=1000)
    for each in usual + story:
        model.learn_one(each)
    assert set(alerts(model)[0].label.split()) & set(STORY)


def test_without_a_half_life_or_with_a_rate_of_zero_there_are_no_alerts(outbreak):
    documents = outbreak[0][1000:2600]
    assert alerts(learnt(documents))
    assert not alerts(learnt(documents, half_life=None))
    assert not alerts(learnt(documents, false_alarm_rate=0))


def test_turning_alerts_off_ends_the_open_incidents(outbreak):
    model = learnt(outbreak[0][1000:2600])
    quiet = model.clone({"false_alarm_rate": 0}, include_attributes=True)
    assert quiet.events[:-1] == model.events
    assert (quiet.events[-1].kind, quiet.events[-1].incident) == ("ended", alerts(model)[0].number)


def test_a_subject_that_always_trickles_in_is_announced_early_in_its_flood():
    queue = Queue(11)
    found = monitored(queue.mixed(3000, 0.015, queue.story) + queue.mixed(175, 0.9, queue.story))
    assert [3000 < alert.n_seen < 3025 for alert in found] == [True]


@pytest.mark.parametrize("rate", [-1, 0.5, "1e-4", None, float("nan"), True])
def test_a_bad_rate_is_refused(rate):
    with pytest.raises(ValueError, match="false_alarm_rate must be a number from 0 to"):
        AnchorTopics(false_alarm_rate=rate)


@pytest.mark.thorough
def test_false_alarms_stay_within_their_rate():
    documents = Queue(4).usual(12_000)
    assert len(starts(monitored(documents))) <= 1
    assert 1 <= len(starts(monitored(documents, rate=5e-3))) <= 5e-3 * len(documents)


def test_repeated_texts_and_long_threads_raise_nothing():
    queue, documents = Queue(5), []
    for size in (5, 12, 40):
        documents += queue.usual(700) + [queue.story(WORDS[600 + size :][:6])] * size
    for first in (700, 800):  # each reply quotes the last few messages, and other tickets come too
        messages = [WORDS[first : first + 15].tolist()]
        documents += queue.usual(500)
        for _ in range(60):
            messages.append([*queue.ticket(), *queue.rng.choice(messages[0], 3).tolist()])
            documents += [np.concatenate(messages[-4:]).tolist(), *queue.usual(2)]
    assert not [
        alert for alert in monitored(documents) if set(alert.label.split()) & set(WORDS[600:1000])
    ]


def test_a_text_that_always_trickles_in_is_an_alert_only_when_it_floods():
    queue = Queue(13)
    text = queue.story()
    documents = queue.mixed(5000, 0.02, lambda: text) + queue.mixed(150, 0.5, lambda: text)
    assert [5000 < alert.n_seen < 5150 for alert in monitored(documents)] == [True]


def test_a_flood_of_identical_complaints_is_an_alert_without_its_private_words():
    queue = Queue(6)
    complaint = [*WORDS[[3, 110, 215]].tolist(), "mrsjones", "acct"]
    model = learnt(queue.usual(2000) + queue.mixed(200, 0.9, lambda: complaint) + queue.usual(200))
    [alert] = alerts(model)
    assert alert.n_seen < 2100
    assert alert.observed > 40
    assert set(alert.label.split()) == set(complaint[:3])
    assert [e.incident for e in model.events if e.kind == "ended"] == [alert.number]


@pytest.mark.thorough
def test_a_long_footer_raises_nothing_and_hides_nothing():
    queue = Queue(12)
    documents = queue.usual(2500) + queue.mixed(600, 0.05, queue.story)
    first = next(n for n, document in enumerate(documents) if set(document) & set(STORY))
    footer = WORDS[600:630].tolist()
    model = learnt([each + footer * (queue.rng.random() < 0.7) for each in documents])
    [alert] = alerts(model)
    assert first < alert.n_seen < first + 300
    assert alert.label.split()[0] in STORY
    assert not set(alert.label.split()) & set(footer)


def test_a_shared_snapshot_keeps_the_label_of_a_new_alert(outbreak):
    documents, _, whole = outbreak
    model = learnt(documents[: alerts(whole)[0].n_seen + 10])
    assert alerts(model.snapshot().shareable()) == alerts(model) != []


def weeks(queue, n_weeks, per_hour, outage=()):
    """Tickets with a rush by day, one subject at night, and another on Monday mornings."""
    documents, times = [], []
    for hour in range(168 * n_weeks):
        is_night = hour % 24 < 5
        for _ in range(queue.rng.poisson(per_hour * (0.5 if is_night else 1.2))):
            draw = queue.rng.random()
            if hour in outage or (8 <= hour % 168 < 12 and draw < 0.4):
                documents.append(queue.story())
            elif is_night and draw < 0.6:
                documents.append(queue.story(WORDS[600:606]))
            else:
                documents.append(queue.ticket())
            times.append(MONDAY + HOUR * (hour + queue.rng.random()))
    return documents, np.sort(times)


@pytest.mark.parametrize("capacity", [16_384, 1000])
def test_a_daily_or_weekly_rhythm_is_news_only_at_first(capacity, monkeypatch):
    monkeypatch.setattr(window, "MAX_DOCUMENTS", capacity)  # the smaller holds half a week
    outage = 168 * 3 + 60
    documents, times = weeks(Queue(7), 4, 12, [outage])
    found = starts(monitored(documents, times))
    rhythmic = [alert for alert in found if alert.label.split()[0] in [*STORY, *WORDS[600:606]]]
    hours = [(alert.time - MONDAY) // HOUR for alert in rhythmic]
    assert [hour for hour in hours if hour > 168 + 24] == [outage]


def test_a_flood_at_a_busy_hour_is_an_alert():
    queue = Queue(8)
    documents, times = weeks(queue, 3, 6)
    night = times[-1] - 20 * HOUR
    at = np.searchsorted(times, night)
    flood = queue.mixed(150, 0.9, queue.story)
    found = monitored(documents[:at] + flood, [*times[:at], *(night + np.arange(150) * 60)])
    [alert] = [each for each in starts(found) if each.n_seen > at]
    assert alert.n_seen < at + 40
    assert set(alert.label.split()[:3]) <= set(STORY)


def test_a_surge_does_not_hide_a_new_story_within_its_topic():
    queue = Queue(2)
    rare = [queue.ticket(queue.rng.choice(5, p=[0.05, 0.2, 0.25, 0.25, 0.25])) for _ in range(3000)]

    def story():
        return queue.ticket(0) + (queue.story()[:4] if queue.rng.random() < 0.5 else [])

    model = learnt(
        rare + queue.mixed(400, 0.2, lambda: queue.ticket(0)) + queue.mixed(200, 0.3, story)
    )
    surge, burst = [each for each in alerts(model) if each.n_seen > 3000]
    assert (surge.kind, burst.kind, burst.label.split()[0] in STORY) == ("surged", "burst", True)
    assert 3400 < burst.n_seen < 3520


@pytest.mark.parametrize(("half_life", "gap"), [(14 * DAY, 0), (DAY, 3 * DAY)])
def test_a_subject_that_floods_again_is_a_new_alert(half_life, gap):
    """Neither a half-life of very many records nor a pause in the first incident hides it."""
    queue = Queue(14)
    documents = queue.usual(2000) + queue.mixed(300, 0.2, queue.story) + queue.usual(3000)
    documents += queue.mixed(60, 0.8, queue.story)
    times = MONDAY + np.arange(len(documents)) + gap * (np.arange(len(documents)) > 2200)
    found = monitored(documents, times, half_life=half_life)
    found = [alert for alert in found if set(alert.label.split()) & set(STORY)]
    assert [alert.has_ended for alert in found] == [False, True, False]


def test_an_outage_straight_after_a_rush_is_an_alert():
    noon = 168 * 2 + 12
    documents, times = weeks(Queue(15), 3, 12, [noon, noon + 1, noon + 2])
    hours = [(alert.time - MONDAY) // HOUR for alert in starts(monitored(documents, times))]
    assert len([hour for hour in hours if noon <= hour <= noon + 2]) == 1


def test_a_merge_ends_the_open_incidents(outbreak):
    model = learnt(outbreak[0][1000:2600])
    model.merge(learnt(outbreak[0][:100]))
    assert [(e.incident, e.n_seen) for e in model.events if e.kind == "ended"] == [
        (alerts(model)[0].number, 1600)
    ]


def test_a_lasting_change_ends_once_it_has_become_usual():
    queue = Queue(9)
    found = monitored(queue.usual(3000) + queue.mixed(4000, 0.2, queue.story), half_life=500)
    assert [alert.has_ended for alert in found] == [False, True]
    assert 4000 <= found[1].n_seen < 4100


def test_the_usual_subjects_do_not_surge_when_a_long_flood_ends():
    queue = Queue(10)
    found = monitored(queue.usual(800) + queue.mixed(3000, 0.95, queue.story) + queue.usual(600))
    assert [alert.has_ended for alert in found] == [False, True]


def test_one_wrong_clock_does_not_date_an_alert(outbreak):
    documents, times, model = outbreak
    [alert] = alerts(model)
    wrong = times.copy()
    wrong[[alert.since - 1, alert.n_seen - 1]] = 0, 4e9
    start = monitored(documents[:2600], wrong[:2600])[0]
    assert times[1990] < start.since_time < start.time < times[2600]


@pytest.mark.parametrize(
    ("recent", "total", "share"), [(5, 5, 0.01), (8, 40, 0.02), (60, 400, 0.05)]
)
def test_the_score_is_the_binomial_tail(recent, total, share):
    exact = -binom.logsf(recent - 1, total, share)
    assert rise_score(float(recent), float(total), share) == pytest.approx(exact, abs=0.5)


def test_scores_are_those_of_a_slow_reference():
    """Each document has one word that recurs, so its neighbours are that word's documents."""
    words = np.random.default_rng(0).zipf(1.5, 600) % 40
    words[500:560:4] = 39
    monitor, buffer = BurstMonitor(1e-300, 2000, False), DocumentBuffer()
    for n, word in enumerate(words):
        buffer.append([int(word), f"only{n}"], np.ones(2, np.float32))
    monitor.observe(buffer, np.arange(600.0), 600)

    def reference(n):
        ages, best = n - np.flatnonzero(words[:n] == words[n])[::-1], 0.0
        for count, age in list(enumerate(ages, 1))[3:128]:
            share = max(age + 1, 32) / (n + 1)
            if count < share * len(ages):
                break
            if count > 2 * share * len(ages):
                best = max(best, -binom.logsf(count - 1, len(ages), share) - np.log(2))
        return best

    expected = [reference(n) for n in range(200, 600)]
    assert max(expected) > 10
    np.testing.assert_allclose(monitor._window.documents["score"][200:], expected, atol=0.7)
