"""`--workers` on a topic, with real processes and Apache Kafka."""

import os
import signal
from contextlib import closing

import pytest
from cluster import Topic, fact
from planted import assert_same
from running import ask, daemon, eventually, free_port, metrics, new_model, stored, texts
from test_kafka import SAVE_OFTEN, TEXTS, _broker, catch_up  # noqa: F401
from test_workers import on_worker_start, soak  # noqa: F401

from streamspec.errors import BadSource

pytestmark = pytest.mark.thorough


def test_a_live_stream_gives_the_model_of_one_process_through_a_workers_death(
    tmp_path,
    caplog,
    on_worker_start,  # noqa: F811
):
    topic, port, processes, state = Topic(), free_port(), [], tmp_path / "state"
    on_worker_start(processes.append)
    topic.send(TEXTS[:100], partition=0)
    options = {"state": state, "group": topic.name, "listen": port, **SAVE_OFTEN}
    config = options["kafka_config"] = tmp_path / "kafka.toml"
    config.touch()
    model, alone = new_model(), new_model()
    with daemon(model, topic.url, workers=2, **options):
        eventually(lambda: stored(state) == 100)
        # To the first replacement, which cannot connect, this is an outage.
        config.write_text('security_protocol = "SSL"\nbootstrap_timeout_ms = 100')
        os.kill(processes[0], signal.SIGKILL)
        os.kill(processes[1], signal.SIGTERM)  # which a service manager sends to every process
        eventually(lambda: len(processes) > 3)
        config.write_text("")
        topic.send(TEXTS[100:200], partition=2)
        eventually(lambda: stored(state) == 200)
        topic.send(TEXTS[200:300], partition=1)
        eventually(lambda: topic.committed(topic.name) == 300)
        assert ask(port, "/readyz")[0] == 200
        assert metrics(port)["records_total"] == 300
        assert ask(port, "/metrics")[1].count("streamspec_lag_records{") == 3
    assert "worker 1 cannot connect" in caplog.text
    assert "worker 2 was killed" not in caplog.text
    for process in processes:
        with pytest.raises(ProcessLookupError):
            os.kill(process, 0)
    with daemon(alone, topic.url, state=tmp_path / "alone", **SAVE_OFTEN):
        eventually(lambda: stored(tmp_path / "alone") == 300)
    assert_same(model.snapshot(), alone.snapshot())


def test_a_backlog_is_sketched_with_its_predictions_and_dead_letters(tmp_path):
    topic, predictions, letters, state = Topic(), Topic(), Topic(), tmp_path / "state"
    records = [*TEXTS[:700], b"{broken", None, {"body": TEXTS[0]}, *TEXTS[700:]]
    topic.send(records)
    outputs = {"predictions": predictions.name, "dead_letters": letters.name}
    summary = catch_up(topic, state, workers=2, group=topic.name, **outputs)
    assert topic.committed(topic.name) == len(records)
    assert (summary.learnt, summary.rejected) == (len(TEXTS), 3)
    answers = {each["position"]: each["topic"] for each in predictions.messages()}
    assert len(answers) == len(TEXTS)
    assert list(answers.values()).count(None) <= 2 * 64
    assert sorted(each.key for each in letters.records()) == [b"key-700", b"key-701", b"key-702"]
    assert catch_up(topic, state, workers=2, replay=True, field="body").learnt == 1
    assert catch_up(topic, state, replay=True).learnt == 0


def test_a_prediction_that_a_worker_cannot_send_becomes_a_dead_letter(tmp_path):
    topic, predictions = Topic(partitions=2), Topic(max_message_bytes=600)
    topic.send([{"text": TEXTS[0], "id": os.urandom(490).hex()}])
    summary = catch_up(topic, tmp_path, workers=2, predictions=predictions.name)
    assert (summary.learnt, summary.rejected) == (1, 1)
    assert "too large for the broker" in (tmp_path / "rejected.jsonl").read_text()


def test_a_run_of_rejections_stops_the_workers_before_its_first_record(tmp_path):
    topic, state = Topic(partitions=2), tmp_path / "state"
    renamed = [{"body": text} for text in texts(1100)]
    topic.send([*TEXTS[:300], *renamed], partition=1)
    with pytest.raises(BadSource, match="the last 1,000 records"):
        catch_up(topic, state, workers=2)
    assert catch_up(topic, state, workers=3, field="body").learnt == 1100
    assert stored(state) == 1400


def test_no_record_is_lost_or_doubled_when_any_process_is_killed(soak, tmp_path):  # noqa: F811
    with closing(soak.Topic(fact("address"))) as topic:
        counts = soak.kill_repeatedly("rankings", topic, 2, 3, tmp_path)
    assert (counts["run"], counts["worker"], counts["errors"]) == (2, 1, 0)
