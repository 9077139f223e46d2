"""Where a new state starts, and the replay of records that were set aside."""

import shutil
import time
from datetime import UTC, datetime, timedelta

import pytest
from cluster import Topic, admin
from regimes import PlantedExperts
from running import at_each_step, daemon, eventually, new_model, stored
from test_kafka import SAVE_OFTEN, TEXTS, _broker, catch_up  # noqa: F401

import streamspec
from streamspec_connectors.kafka.fetcher import Fetcher


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


def mixed(n, is_bad):
    """Number some documents, and put the text of the bad ones in another field."""
    return [{"id": i, "body" if is_bad(i) else "text": TEXTS[i % len(TEXTS)]} for i in range(n)]


def counts(summary):
    return summary.learnt, summary.rejected


@pytest.mark.thorough
def test_a_new_state_starts_at_a_time_in_every_partition(tmp_path):
    topic, now = Topic(3), int(time.time())
    topic.send(TEXTS[:40], times=[now - 3600 * (40 - n) for n in range(40)], partition=0)
    topic.send(TEXTS[:10], times=[now - 3600 * 50] * 10, partition=1)  # and the third is empty
    expected = {
        "oldest": 50,
        "1960-01-01": 50,
        "20.5h": 20,
        timedelta(days=30): 50,
        datetime.fromtimestamp(now - 3600 * 7, UTC): 7,
    }
    for n, (start, n_records) in enumerate(expected.items()):
        assert catch_up(topic, tmp_path / str(n), start=start).learnt == n_records
    topic.send(TEXTS[:3])
    assert catch_up(topic, tmp_path / "2", start="1s").learnt == 3


@pytest.mark.thorough
def test_the_start_outlasts_a_kill_and_a_mistyped_field(state, tmp_path, monkeypatch):
    topic, killed = Topic(2), tmp_path / "killed"
    topic.send(TEXTS[:50])

    def kill(self):
        shutil.copytree(state, killed)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Fetcher, "fetch", kill)
        with pytest.raises(KeyboardInterrupt):
            streamspec.learn(new_model(), topic.url, state=state, start="end")
    with admin() as client:
        client.create_partitions({topic.name: 3})
        eventually(lambda: len(client.describe_topics([topic.name])[0]["partitions"]) == 3)
    topic.partitions = 3
    topic.send(TEXTS[:30])
    with pytest.raises(streamspec.BadSource, match="no field 'txet'"):
        catch_up(topic, killed, start="end", field="txet")
    assert catch_up(topic, killed, start="end").learnt == 30


@pytest.mark.parametrize("start", ["latest", "1700000000", "-2d", "2999-01-01", "2026-13-01"])
def test_a_bad_start_is_refused(run, start, state):
    error = run(f"learn topics kafka://127.0.0.1:1/t --state state --start={start}", code=1).err
    assert "--start" in error
    assert not state.exists()


@pytest.mark.thorough
def test_a_replay_learns_each_mended_record_once(state):
    topic, predictions = Topic(2), Topic(1)
    values = mixed(5000, lambda i: i in (3, 4, 5, 6) or (i > 4000 and i % 7 == 0))  # a seek apart
    n_bad = sum("body" in value for value in values)
    topic.send([b"beyond repair", None, *values])
    assert counts(catch_up(topic, state)) == (5000 - n_bad, n_bad + 2)
    assert counts(catch_up(topic, state, replay=True)) == (0, n_bad + 1)  # not the tombstone
    with pytest.raises(streamspec.BadSource, match="no usable record"):
        catch_up(topic, state, replay=True, field="bdy")
    assert counts(catch_up(topic, state, field="body")) == (0, 0)
    topic.send([{"id": 5000, "body": TEXTS[0]}])
    mend = {"replay": True, "field": "body", "predictions": predictions.name}
    assert [counts(catch_up(topic, state, **mend)) for _ in range(2)] == [(n_bad + 1, 1), (0, 1)]
    replayed = sorted(each["id"] for each in predictions.messages())
    assert replayed == [*(value["id"] for value in values if "body" in value), 5000]
    assert stored(state) == 5001


@pytest.mark.thorough
def test_a_kill_at_each_step_of_a_replay(state, tmp_path, monkeypatch):
    topic, crash_states = Topic(2), {}
    topic.send([*mixed(240, lambda i: i % 3 == 0), b"bad"])
    catch_up(topic, state)
    topic.send(mixed(20, lambda i: True))

    def kill(step):
        if (n := stored(state)) not in crash_states:
            crash_states[n] = shutil.copytree(state, tmp_path / str(n))

    with at_each_step(monkeypatch, kill):
        catch_up(topic, state, replay=True, field="body", checkpoint_every=30)
    assert crash_states.keys() >= {160, 190, 220, 250, 260}  # and any that time has brought
    catch_up(topic, crash_states[190], field="body")  # a run without the flag leaves the rest
    for folder in crash_states.values():
        assert catch_up(topic, folder, replay=True, field="body").rejected == 1
        assert stored(folder) == 260


@pytest.mark.thorough
def test_a_replay_says_what_it_cannot_find(state, monkeypatch, caplog):
    monkeypatch.setattr("streamspec_connectors.kafka.rejections.MAX_REJECTED_RANGES", 15)
    topic = Topic(1)
    topic.send(mixed(200, lambda i: i % 10 == 5))
    catch_up(topic, state)
    assert "--replay will miss the oldest" in caplog.text
    topic.expire(80)
    assert catch_up(topic, state, replay=True, field="body").learnt == 12
    assert "the 5 oldest records" in caplog.text
    assert "3 of the records that were set aside" in caplog.text
    caplog.clear()
    assert catch_up(topic, state, replay=True, field="body").learnt == 0
    assert "replayed" not in caplog.text


@pytest.mark.thorough
def test_a_replay_may_give_the_target_a_new_name(state):
    topic, rows = Topic(1), PlantedExperts(2, 2).rows(100)
    topic.send([x | {"fare" if 20 <= i < 50 else "y": y} for i, (x, y) in enumerate(rows)])

    def learn(**options):
        return catch_up(topic, state, streamspec.SpectralExperts(), **options).learnt

    assert learn(target="y", start="1h") == 70
    with pytest.raises(ValueError, match="--target is y, not fare"):
        learn(target="fare")
    assert learn(target="fare", replay=True) == 30
    topic.send([x | {"y": y} for x, y in rows[:5]])
    assert learn(target="y", replay=True) == 5  # although nothing is left to replay
    assert learn(target="y") == 0


@pytest.mark.thorough
def test_workers_keep_and_replay_what_either_process_rejects(state):
    topic = Topic(2)
    topic.send([*mixed(300, lambda i: i % 5 == 1), b"bad", *TEXTS[:2]])
    with daemon(new_model(), topic.url, state=state, workers=2, **SAVE_OFTEN):  # passes them on
        eventually(lambda: stored(state) == 242)
    topic.send([b"bad", b"bad", *mixed(10, lambda i: True)])
    mend = {"replay": True, "field": "body"}
    assert counts(catch_up(topic, state, workers=2, **mend)) == (70, 3)  # and here they sketch
    assert counts(catch_up(topic, state, **mend)) == (0, 3)
