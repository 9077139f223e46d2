import os
from pathlib import Path

import pytest
from cluster import Topic, broker
from running import daemon, eventually, new_model, stored, texts

import streamspec
from streamspec.pipeline import edits
from streamspec.pipeline.folder import Checkpoint
from streamspec.topics.curation.choices import Edit

pytestmark = pytest.mark.thorough


def test_an_edit_reaches_a_kafka_daemon_and_saves_no_offset_past_unproven_records(run):
    if not broker("status"):
        fail_or_skip = pytest.fail if os.environ.get("STREAMSPEC_REQUIRE_KAFKA") else pytest.skip
        fail_or_skip("the Kafka tests need a broker: run `tests/broker.sh start`")
    streamspec.learn(new_model(), texts(300), state="state")
    topic, rejected = Topic(1), Path("state/rejected.jsonl")
    topic.send([{"other": "field"}])
    with daemon(new_model(), topic.url, state="state", export="export") as summary:
        eventually(lambda: Path("export").exists())
        run("curate state --name 0=Idle")
        eventually(
            lambda: run(f"curate state --name 1=N{rejected.exists():d}") and rejected.exists()
        )
        assert not [name for name in Checkpoint.read(Path("state")).positions if "kafka" in name]
        topic.send(texts(20))
        eventually(lambda: stored("state") == 320)
        run("curate state --hide 1")
        eventually(lambda: dict(streamspec.load("export").names) == {0: "Idle"})
    assert (summary.result().learnt, streamspec.load("export").ids) == (20, (0, 2))


def test_a_spark_follower_takes_edits_between_batches(tmp_path):
    types = pytest.importorskip("pyspark.sql.types")
    from streamspec_connectors.spark.reading import FrameOptions
    from streamspec_connectors.spark.streaming import MicroBatchConsumer

    streamspec.learn(new_model(), texts(300), state=tmp_path)
    checkpoint = Checkpoint.read(tmp_path)
    reading = FrameOptions.of(
        checkpoint.model, types.StructType().add("value", "string"), values="text"
    )
    consumer = MicroBatchConsumer(checkpoint, tmp_path, reading, None, skip_lost=False)
    request = edits.submit(tmp_path, [Edit("name", [0], "Cards")])
    assert (consumer.take_edits(), consumer.take_edits()) == (True, False)
    assert (
        checkpoint.model.curation.names == streamspec.load(tmp_path).curation.names == {0: "Cards"}
    )
    assert request.name in Checkpoint.read(tmp_path).edits
