"""Brokers that stop, die and lose records, in a cluster that these tests have to themselves."""

import json
import shutil
from contextlib import closing
from itertools import islice

import pytest
from cluster import Topic, admin, broker, fact
from receivers import texts_of
from running import ask, daemon, eventually, free_port, metrics, new_model, stored
from test_kafka import SAVE_OFTEN, TEXTS, _broker, _check_metadata_often, catch_up  # noqa: F401
from test_kafka_source import open_source

import streamspec
from streamspec.pipeline.folder import Checkpoint
from streamspec.records.source import Record
from streamspec_connectors.kafka.address import Address
from streamspec_connectors.kafka.client import Connector
from streamspec_connectors.kafka.sink import KafkaSink

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module", autouse=True)
def _own_cluster(_broker, tmp_path_factory):  # noqa: F811
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cluster.RUN", tmp_path_factory.mktemp("cluster") / "run")
        try:
            assert broker("start")
            yield
        finally:
            broker("stop")


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


def replicated_topic(partitions, **configs):
    """Make a topic that node 2 leads and node 3 follows."""
    assert broker("start", 2)
    assert broker("start", 3)
    return Topic(partitions, replicas=(2, 3), **configs)


def only_position(state):
    (position,) = Checkpoint.read(state).positions.values()
    return position


def test_a_broker_restart_and_a_new_partition(state):
    topic, predictions, spare, port = Topic(2), Topic(1), Topic(1), free_port()
    topic.send(TEXTS[:200])
    options = {
        "predictions": predictions.name,
        "group": topic.name,
        "listen": port,
        **SAVE_OFTEN,
    }
    with daemon(new_model(), topic.url, state=state, **options) as outcome:
        eventually(lambda: stored(state) == 200)
        abandoned, delayed = (
            KafkaSink(Address.parse(spare.url), Connector(), lambda t=t: t) for t in (1, 90)
        )
        try:
            assert broker("pause")
            for sink in (abandoned, delayed):
                sink.write({"patient": sink is delayed})
            with pytest.raises(OSError, match="no answer"):
                abandoned.flush()
            eventually(lambda: ask(port, "/readyz")[0] == 503)
            assert ask(port, "/healthz")[0] == 200
        finally:
            assert broker("start")
        with closing(delayed):
            delayed.flush()
        assert {"patient": True} in spare.messages()
        with admin() as client:
            client.create_partitions({topic.name: 3})
            eventually(lambda: len(client.describe_topics([topic.name])[0]["partitions"]) == 3)
        topic.partitions = 3
        topic.send(TEXTS[200:500])
        eventually(lambda: outcome.done() or topic.committed(topic.name) == 500)
        assert ask(port, "/readyz")[0] == 200
    assert outcome.result().learnt == stored(state) == 500
    assert len({x["position"] for x in predictions.messages()}) == len(predictions.records()) == 500


def test_events_wait_for_a_broker_that_goes_away(state, monkeypatch):
    monkeypatch.setattr("streamspec.daemon.destinations.MAX_KAFKA_OUTAGE_SECONDS", 0.5)
    out, port, model = Topic(1), free_port(), new_model()

    def source():
        assert broker("pause")
        try:
            yield from TEXTS[:300]
            eventually(lambda: metrics(port)["failed_deliveries_total"])
            assert stored(state) == 300
        finally:
            assert broker("start")

    streamspec.learn(model, source(), state=state, events=out.url, listen=port)
    by_key = {record.key.decode(): json.loads(record.value) for record in out.records()}
    assert [each["text"] for each in by_key.values()] == list(texts_of(model.events))
    assert list(by_key) == [each["key"] for each in by_key.values()]


def test_an_unclean_election_is_noticed_although_the_partition_has_grown_again(tmp_path):
    topic = replicated_topic(1, unclean_leader_election_enable="true")
    down, behind, old, idle, skipping = (tmp_path / name for name in "abcde")
    topic.send(TEXTS[:100])
    catch_up(topic, behind)
    assert broker("pause", 3)
    topic.send([*TEXTS[100:120], b"bad", *TEXTS[121:150]])  # which only node 2 has
    assert catch_up(topic, down).learnt == 149
    for copy in (old, idle, skipping):
        shutil.copytree(down, copy)
    checkpoint = Checkpoint.read(old)
    del checkpoint.positions[f"kafka:{topic.name}/0"]["epoch"]  # as an earlier version saved it
    checkpoint.write(old)
    lost = rf"{topic.name}/0 has been truncated.* offsets 100 to 149 were read.*--skip-lost"

    with (
        daemon(new_model(), topic.url, state=idle) as stopped,
        daemon(new_model(), topic.url, state=skipping, skip_lost=True, **SAVE_OFTEN) as going_on,
        open_source(topic) as busy,  # it is not asked for more until the partition has grown again
    ):
        records = (item for item in busy.read({}) if isinstance(item, Record))
        assert len(list(islice(records, 150))) == 150
        assert broker("pause", 2)
        assert broker("start", 3)
        eventually(lambda: topic.leaders() == {3})
        with pytest.raises(streamspec.BadSource, match=lost):
            stopped.result(90)
        topic.send(TEXTS[200:280])
        with pytest.raises(streamspec.BadSource, match=lost):
            next(records)
        eventually(lambda: going_on.done() or stored(skipping) == 149 + 80)
    assert going_on.result().learnt == 80

    with pytest.raises(streamspec.BadSource, match=lost):
        catch_up(topic, down)
    assert stored(down) == 149
    assert catch_up(topic, down, skip_lost=True).learnt == 80
    assert catch_up(topic, down, replay=True).learnt == 0  # offset 120 is another record now
    assert catch_up(topic, behind).learnt == 80
    assert catch_up(topic, old).learnt == 30  # without an epoch, nothing shows the truncation
    assert only_position(old)["epoch"] == only_position(down)["epoch"] > 0


def test_each_record_counts_once_when_a_leader_is_killed(tmp_path, state):
    topic, predictions, down = replicated_topic(2), Topic(1), tmp_path / "down"
    values = [{"id": n, "text": text} for n, text in enumerate(TEXTS[:600])]
    topic.send(values[:200])
    catch_up(topic, down)
    url = f"kafka://{fact('node-2/address')}/{topic.name}"  # the only broker that it is told of
    with daemon(new_model(), url, state=state, predictions=predictions.url, **SAVE_OFTEN) as run:
        eventually(lambda: stored(state) == 200)
        topic.send(values[200:400])
        assert broker("kill", 2)
        eventually(lambda: topic.leaders() == {3})
        topic.send(values[400:])
        eventually(lambda: run.done() or stored(state) >= 600)
    assert run.result().learnt == 600
    assert sorted(each["id"] for each in predictions.messages()) == list(range(600))
    assert catch_up(topic, down).learnt == 400
