"""The daemon against Apache Kafka. Other files share the broker, so no test here stops it."""

import functools
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from datetime import timedelta
from itertools import pairwise

import pytest
from cluster import RUN, Topic, admin, broker, fact
from kafka import KafkaConsumer
from planted import World, assert_same, fit
from regimes import PlantedExperts, fit_experts
from running import (
    ask,
    at_each_step,
    daemon,
    eventually,
    free_port,
    metrics,
    new_model,
    stop_timers,
    stored,
    texts,
)
from test_experts_streams import SHIFT_AT, shifting_rows
from voting import PlantedGroups, PreferenceVariant
from voting import fit as fit_on

import streamspec
from streamspec.topics.anchor import AnchorAlgorithm
from streamspec_connectors.kafka.admin import TopicAdmin
from streamspec_connectors.kafka.fetcher import Fetcher
from streamspec_connectors.kafka.sink import KafkaSink

TEXTS = texts(1500)
SAVE_OFTEN = {"checkpoint_seconds": 0.1}


@pytest.fixture(scope="module", autouse=True)
def _broker():
    if not broker("status"):
        fail_or_skip = pytest.fail if os.environ.get("STREAMSPEC_REQUIRE_KAFKA") else pytest.skip
        fail_or_skip(
            "the Kafka tests need a broker: run `tests/broker.sh start`, with Java 17 and Maven"
        )


@pytest.fixture(autouse=True)
def _check_metadata_often(monkeypatch):
    monkeypatch.setattr("streamspec_connectors.kafka.source.IDLE_METADATA_SECONDS", 0.5)


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


def catch_up(topic, state, model=None, **options):
    return streamspec.learn(model or new_model(), topic.url, state=state, until_end=True, **options)


def before_the_first_fetch(monkeypatch, act):
    fetch, act_once = Fetcher.fetch, functools.cache(act)

    def act_and_fetch(self):
        act_once()
        return fetch(self)

    monkeypatch.setattr(Fetcher, "fetch", act_and_fetch)


def rejected(state):
    return [json.loads(line) for line in (state / "rejected.jsonl").read_text().splitlines()]


def test_partitions_are_merged_by_time_into_the_model_of_a_plain_loop(state, monkeypatch):
    monkeypatch.setattr("streamspec_connectors.kafka.fetcher.MAX_POLL_RECORDS", 70)
    topic, times = Topic(), [int(time.time()) - 5000 + n for n in range(900)]
    topic.send(TEXTS[:900], times=times)
    model, plain = (new_model(half_life=timedelta(seconds=400)) for _ in range(2))
    assert catch_up(topic, state, model).learnt == 900
    for text, t in zip(TEXTS, times, strict=False):
        plain.learn_one(text, t)
    assert_same(model.snapshot(), fit(plain, []).snapshot())


@pytest.mark.thorough
def test_until_end_stops_where_the_topic_ended_at_the_start(state, monkeypatch):
    topic = Topic()
    assert catch_up(topic, state).learnt == 0
    topic.send(TEXTS[:100])
    before_the_first_fetch(monkeypatch, lambda: topic.send(TEXTS[100:200]))
    assert [catch_up(topic, state).learnt for _ in range(3)] == [100, 100, 0]


def test_bad_records_and_tombstones_are_rejected_once(state):
    topic = Topic(1, max_message_bytes="20000000")
    bad = {
        b'{"text": "cut sho': "not JSON",
        b"just words": "--values text",
        b"\xff\xfe": "not UTF-8",
        b"\0\0\0\0\1avro": "binary",
        b"[]": "not a JSON object",
        b'{"text": 7}': "not text",
        b'{"a":' * 200 + b"1" + b"}" * 200: "nested more than",
        b'{"text": "%s"}' % (b"x" * 10_000_000): "longer than",
        None: "tombstone",
    }
    topic.send([*TEXTS[:100], *bad], max_request_size=20_000_000)
    summaries = [catch_up(topic, state) for _ in range(2)]
    assert [(each.learnt, each.rejected) for each in summaries] == [(100, len(bad)), (0, 0)]
    for offset, (entry, cause) in enumerate(zip(rejected(state), bad.values(), strict=True), 100):
        assert entry["position"] == f"{topic.name}/0@{offset}"
        assert cause in entry["reason"]
    topic.send([None])
    assert [catch_up(topic, state).rejected for _ in range(2)] == [1, 0]


@pytest.mark.thorough
def test_a_mistyped_option_loses_no_record(run, state):
    topic = Topic()
    topic.send([{"post": {"body": text}} for text in TEXTS[:200]])
    with daemon(new_model(), topic.url, state=state, **SAVE_OFTEN):
        eventually(lambda: (state / "rejected.jsonl").exists() and len(rejected(state)) == 200)
    learn = f"learn topics {topic.url} --until-end --state state"
    assert "the fields are 'post.body'" in run(learn, code=1).err
    run(f"{learn} -k 3 --field post.body")
    topic.send([{"post": {"body": text}} for text in TEXTS[200:300]])
    assert "the fields are 'post.body'" in run(f"{learn} --field post.bdy", code=1).err
    run(learn)
    assert stored(state) == 300


@pytest.mark.thorough
def test_a_field_is_trusted_only_on_a_topic_where_it_has_worked(run, state):
    topic, other = Topic(), Topic()
    topic.send(TEXTS[:210])
    with daemon(new_model(), topic.url, state=state, **SAVE_OFTEN):
        eventually(lambda: stored(state) == 210)
    catch_up(topic, state, field="txet")  # there is nothing new, but it refreshes and saves
    topic.send(TEXTS[:90])
    with pytest.raises(streamspec.BadSource, match="no field 'txet'"):
        catch_up(topic, state, field="txet")
    assert catch_up(topic, state).learnt == 90

    other.send([{"body": text} for text in TEXTS[:50]])
    catch_up(other, "other", field="body")
    run("merge state other --state both")
    other.send([{"body": text} for text in TEXTS[:50]])
    with pytest.raises(streamspec.BadSource, match="no field 'text'"):
        catch_up(other, "both")
    assert catch_up(other, "both", field="body").learnt == 50


def test_a_long_run_of_unusable_records_at_the_start_can_be_skipped(state, monkeypatch):
    monkeypatch.setattr("streamspec.records.source.Source.max_unusable_records", 20)
    topic = Topic(1)
    topic.send([None] * 30 + [b"an old format"] * 30 + TEXTS[:10])
    with pytest.raises(streamspec.BadSource, match=r"among 20: .*@30: not JSON.*--skip-lost"):
        catch_up(topic, state)
    assert catch_up(topic, state, skip_lost=True).learnt == 10


@pytest.mark.thorough
def test_a_record_that_the_client_cannot_unpack_is_reported_and_can_be_skipped(state):
    class NotUnicode(str):
        def encode(self, *_):
            return b"\xff\xfe"

    topic = Topic(2)
    topic.send([*TEXTS[:59], {"body": TEXTS[59]}])  # which a replay reads, and then the batch too
    with topic.producer() as producer:
        producer.send(topic.name, b"{}", partition=1, headers=[(NotUnicode("ab"), b"")]).get(60)
    topic.send(TEXTS[60:100])
    with pytest.raises(streamspec.BadSource, match=r"/1@30: .*unpacked.*--skip-lost"):
        catch_up(topic, state)
    catch_up(topic, state, skip_lost=True)
    assert (stored(state), [x["position"][-2:] for x in rejected(state)]) == (99, ["29", "30"])
    topic.send([{"body": TEXTS[0]}, TEXTS[1]], partition=1)
    catch_up(topic, state)
    assert catch_up(topic, state, replay=True, field="body").learnt == 2


def test_many_partitions_with_batches_larger_than_their_fetches(state):
    topic = Topic(40)
    topic.send([{"text": text, "more": "x" * 300_000} for text in TEXTS[:60]])
    assert catch_up(topic, state, partitions=range(40)).learnt == 60


@pytest.mark.thorough
def test_large_records_are_fetched_few_at_a_time(state, monkeypatch):
    topic, buffered_bytes, fetch = Topic(1), [], Fetcher.fetch
    sizes = [9_000_000] * 6 + [11_000_000] * 6
    large = [b'{"text": "word1", "more": "%s"}' % (b"x" * size) for size in sizes]
    topic.send(large, compression_type="zstd", max_request_size=20_000_000)

    def fetch_and_measure(self):
        has_records = fetch(self)
        buffered_bytes.append(sum(len(record.value) for record in self.partitions[0].buffer))
        return has_records

    monkeypatch.setattr(Fetcher, "fetch", fetch_and_measure)
    assert catch_up(topic, state).learnt == 6
    assert 9_000_000 < max(buffered_bytes) < 10_000_000


def test_the_values_option_is_stored_with_the_model(run, state):
    topic = Topic()
    learn = f"learn topics {topic.url} --until-end --state state"
    for options in ("-k 3 --values text", ""):
        topic.send([text.encode() for text in TEXTS[:100]])
        run(f"{learn} {options}")
    assert stored(state) == 200
    assert "values is text, not json" in run(f"{learn} --values json", code=1).err


def test_every_codec(state):
    topic = Topic()
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        topic.send(TEXTS[:50], compression_type=codec)
    assert catch_up(topic, state).learnt == 200


def test_a_batch_that_cannot_be_unpacked_stops_the_run_and_loses_nothing(state, monkeypatch):
    topic = Topic(1)
    topic.send(TEXTS[:50])
    topic.send(TEXTS[50:100], compression_type="zstd")
    with monkeypatch.context() as patch:
        patch.setattr("kafka.codec.has_zstd", lambda: False)
        with pytest.raises(streamspec.BadSource, match="zstd"):
            catch_up(topic, state)
    assert stored(state) + catch_up(topic, state).learnt == 100


@pytest.mark.thorough
def test_only_committed_transactions_count(state):
    topic = Topic()
    with topic.producer(transactional_id=topic.name) as producer:
        producer.init_transactions()
        for end in (producer.commit_transaction, producer.abort_transaction) * 2:
            producer.begin_transaction()
            topic.send(TEXTS[:60], producer)
            end()
        producer.begin_transaction()
        topic.send(TEXTS[:30], producer)
        eventually(lambda: catch_up(topic, state) and stored(state) == 120)
        port = free_port()
        with daemon(
            new_model(), topic.url, state=state, group=topic.name, listen=port, **SAVE_OFTEN
        ):
            producer.commit_transaction()
            eventually(lambda: topic.committed(topic.name) == 270 + 5 * 3)  # with the markers
            assert metrics(port)["lag_records"] == 0
    assert stored(state) == 150


@pytest.mark.thorough
def test_a_compacted_topic(state):
    eager = {"min_cleanable_dirty_ratio": "0", "segment_ms": "60000"}
    topic, keys = Topic(1, cleanup_policy="compact", **eager), [b"%d" % n for n in range(200)]
    topic.send(TEXTS[:100], keys=keys, times=[time.time() - 600] * 100)
    assert catch_up(topic, state).learnt == 100
    topic.send(TEXTS[:200], keys=keys[100:] * 2, times=[time.time() - 600] * 200)
    topic.send(TEXTS[:1], keys=[b"starts a new segment"])
    eventually(lambda: len(topic.records()) == 201)
    assert catch_up(topic, state).learnt == 101


@pytest.mark.thorough
def test_expired_offsets_stop_the_run_until_the_loss_is_accepted(run, state):
    topic = Topic(1)
    learn = f"learn topics {topic.url} --until-end -k 3 --state state"
    topic.send(TEXTS[:100])
    run(learn)
    topic.send(TEXTS[100:200])
    topic.expire(130)
    error = run(learn, code=1).err
    assert f"offsets 100 to 129 of {topic.name}/0 expired" in error
    assert "--skip-lost" in error
    assert "expired" in run(f"{learn} --skip-lost").err
    run(learn)
    assert stored(state) == 170


@pytest.mark.thorough
def test_offsets_that_expire_under_a_running_daemon(state, monkeypatch):
    topic = Topic(1)
    topic.send(TEXTS[:100])
    before_the_first_fetch(monkeypatch, lambda: topic.expire(30))
    with pytest.raises(streamspec.BadSource, match="offsets 0 to 29"):
        catch_up(topic, state)


@pytest.mark.thorough
def test_a_recreated_topic_stops_the_run_until_the_loss_is_accepted(state):
    topic = Topic()
    topic.send(TEXTS[:90])
    with daemon(new_model(), topic.url, state=state, **SAVE_OFTEN) as outcome:
        eventually(lambda: stored(state) == 90)
        topic.delete()
        time.sleep(1)  # long enough for a careless client to have it created again
        topic.partitions = 2
        topic.create()
        topic.send(TEXTS[:300])  # past the stored offsets, so only its id shows the change
        assert "deleted and made anew" in str(outcome.exception(90))
    with pytest.raises(streamspec.BadSource, match=r"made anew.*--skip-lost"):
        catch_up(topic, state)
    assert [catch_up(topic, state, skip_lost=skip).learnt for skip in (True, False)] == [300, 0]
    assert stored(state) == 390


def test_a_missing_topic_is_reported_and_not_created(run):
    url = f"kafka://{fact('address')}/no-such-topic"
    assert "there is no such topic" in run(f"learn topics {url}", code=1).err
    with admin() as client:
        assert "no-such-topic" not in client.list_topics()


@pytest.mark.thorough
def test_daemons_split_a_topic_and_overlapping_states_do_not_merge(run, tmp_path):
    topic = Topic(4)
    topic.send(TEXTS[:400])
    learn = f"learn topics {topic.url} --until-end -k 3 --state"
    for name, share in (("even", "0/2"), ("odd", "1,3"), ("some", "2-3")):
        run(f"{learn} {name} --partitions {share}")
    assert f"{topic.name}/2 would count twice" in run("merge even some --state no", code=1).err
    run("merge even odd --state both")
    topic.send(TEXTS[400:500])
    for name in ("both", "even"):
        run(f"{learn} {name}")
    assert [stored(tmp_path / name) for name in ("both", "even")] == [500, 250]
    assert World(3, prefix="word").error(streamspec.load("both")) < 0.2
    assert "reads partitions [2]" in run(f"{learn} even --partitions 0", code=1).err
    assert "none of the 4" in run(f"{learn} new --partitions 9", code=1).err
    run(f"{learn} even --partitions all")
    assert stored(tmp_path / "even") == 500


def test_predictions_dead_letters_and_announcements(run, tmp_path):
    topic, predictions, dead, updates = Topic(), Topic(), Topic(1), Topic(1)
    values = [{"id": n, "text": text} for n, text in enumerate(TEXTS[:600])] + [b"bad"]
    outputs = (
        f"--predictions {predictions.url} --dead-letters {dead.name} --announce {updates.name}"
    )
    for part in (range(300), range(300, 601)):  # so that the second has a model from its start
        topic.send([values[n] for n in part], keys=[b"key-%d" % n for n in part])
        run(f"learn topics {topic.url} --until-end -k 3 --state state --export export {outputs}")
    answers = {record.key: json.loads(record.value) for record in predictions.records()}
    assert [answers[b"key-%d" % n]["id"] for n in range(600)] == list(range(600))
    model, late = streamspec.load("state"), [x for x in answers.values() if x["topic"] is not None]
    assert len(late) >= 300
    assert sum(x["topic"] == model.predict_one(TEXTS[x["id"]]) for x in late) > 0.9 * len(late)
    assert [(x["position"], x["record"]) for x in dead.messages()] == [
        (f"{topic.name}/0@200", "bad")
    ]
    assert not (tmp_path / "state/rejected.jsonl").exists()
    announced = updates.messages()[-1]
    assert streamspec.load(f"{announced.pop('folder')}/{announced['safetensors']}").n_seen == 600
    assert announced == json.loads((tmp_path / "export/latest.json").read_text())


def test_no_checkpoint_passes_a_prediction_that_was_refused(state):
    topic, needs_keys = Topic(), Topic(1, cleanup_policy="compact")
    topic.send(TEXTS[:3], keys=[None] * 3)
    with pytest.raises(OSError, match=f"cannot write to {needs_keys.url}"):
        catch_up(topic, state, predictions=needs_keys.name)
    assert stored(state) == 0


@pytest.mark.parametrize("size", [5000, 2_000_000])  # the topic's limit, and the client's
@pytest.mark.thorough
def test_a_prediction_that_is_too_large_becomes_a_dead_letter(state, monkeypatch, size):
    def label(value):
        return {} if value["text"] else {"id": "x" * size}

    monkeypatch.setattr("streamspec.pipeline.predictions.label", label)
    topic, predictions = Topic(1), Topic(1, max_message_bytes="2000")
    topic.send([*TEXTS[:20], "", *TEXTS[20:40], ""])
    assert [catch_up(topic, state, predictions=predictions.name).learnt for _ in range(2)] == [
        42,
        0,
    ]
    large = [f"{topic.name}/0@{n}" for n in (20, 41)]
    assert [letter["position"] for letter in rejected(state)] == large
    assert "too large" in rejected(state)[0]["reason"]
    assert len({message["position"] for message in predictions.messages()} - set(large)) == 40


@pytest.mark.thorough
def test_a_renamed_field_stops_the_daemon_and_loses_nothing(state):
    topic, port = Topic(), free_port()
    renamed = [{"body": text} for text in TEXTS[100:1200]]
    topic.send(TEXTS[:100])
    with daemon(
        new_model(), topic.url, state=state, listen=port, group="g", **SAVE_OFTEN
    ) as outcome:
        eventually(lambda: stored(state) == 100)
        topic.send(renamed[:150])
        eventually(lambda: topic.committed("g") == 250)
        assert ask(port, "/readyz") == (503, "the last 150 records were all unusable\n")
        topic.send(renamed[150:])
        with pytest.raises(
            streamspec.BadSource, match=r"last 1,000 .*no field 'text'.*--skip-lost"
        ):
            outcome.result(60)
    assert topic.committed("g") == 100
    assert catch_up(topic, state, field="body").learnt == 1100


@pytest.mark.thorough
def test_a_renamed_target_may_be_corrected_but_no_other_may_take_its_place(state):
    topic, rows = Topic(1), PlantedExperts(2, 2).rows(200)

    def learn(target):
        return catch_up(topic, state, streamspec.SpectralExperts(), target=target)

    topic.send([x | {"y": y} for x, y in rows[:50]])
    learn("y")
    topic.send([x | {"fare": y} for x, y in rows[50:]])
    for wrong in ("y", "fair"):
        with pytest.raises(streamspec.BadSource, match=f"no field '{wrong}'"):
            learn(wrong)
    assert learn("fare").learnt == 150
    with pytest.raises(ValueError, match="--target is fare, not x0"):
        learn("x0")


@pytest.mark.thorough
def test_a_run_of_rejections_is_remembered_across_restarts(state):
    topic = Topic()
    topic.send(TEXTS[:50])
    catch_up(topic, state)
    topic.send([{"body": text} for text in TEXTS[:60]])
    assert catch_up(topic, state).rejected == 60
    assert catch_up(topic, state, field="body").learnt == 60  # corrected before the run was long

    topic.send(TEXTS[:60])
    assert catch_up(topic, state).rejected == 60
    topic.send([*TEXTS[:60], *[None] * 9])
    with pytest.raises(streamspec.BadSource, match="the last 120 records"):
        catch_up(topic, state)
    assert catch_up(topic, state, skip_lost=True).rejected == 129
    topic.send([{"body": TEXTS[0]}])
    assert catch_up(topic, state).learnt == 1
    assert catch_up(topic, state, field="text").learnt == 0


@pytest.mark.thorough
def test_a_kill_at_each_step_of_a_checkpoint(tmp_path, monkeypatch):
    topic, predictions, crash_states = Topic(), Topic(1), []
    topic.send([*TEXTS[:99], b"bad", *TEXTS[99:300]], times=[time.time() + n for n in range(301)])
    live, out = tmp_path / "live", predictions.topic_partition(0)
    with KafkaConsumer(bootstrap_servers=fact("address"), group_id=topic.name) as observer:

        def kill(step):
            crash_state = shutil.copytree(live, tmp_path / f"{len(crash_states)} {step}")
            committed = sum(observer.committed(topic.topic_partition(n)) or 0 for n in range(3))
            crash_states.append((crash_state, observer.end_offsets([out])[out], committed))

        with at_each_step(monkeypatch, kill, (KafkaSink, "flush"), (TopicAdmin, "commit")):
            options = {"predictions": predictions.name, "group": topic.name}
            model = new_model()
            catch_up(topic, live, model, checkpoint_every=200, checkpoint_seconds=900, **options)
    assert {stored(crash_state) for crash_state, *_ in crash_states} == {0, 200, 300}
    assert crash_states[-1][1:] == (300, 301)
    for crash_state, predicted, committed in crash_states:
        assert committed - 1 <= stored(crash_state) <= predicted
    distinct = {}
    for folder, *_ in crash_states:
        listing = tuple((path.name, path.stat().st_size) for path in sorted(folder.iterdir()))
        distinct[listing] = folder
    for crash_state in distinct.values():
        resumed = new_model()
        catch_up(topic, crash_state, resumed)
        assert_same(resumed.snapshot(), model.snapshot())
        assert len(rejected(crash_state)) == 1


@pytest.mark.thorough
@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_daemon_process_is_killed_then_stopped_and_keeps_out_a_second(run, state):
    topic, port = Topic(), free_port()
    learn = f"learn topics {topic.url} -k 3 --state {state} --listen {port}"
    command = [sys.executable, "-m", "streamspec", *learn.split()]
    slow = ["--checkpoint-every", "400", "--checkpoint-seconds", "900"]
    for n, stop, saved in ((1000, signal.SIGKILL, 800), (1500, signal.SIGTERM, 1500)):
        topic.send(TEXTS[: 1000 if n == 1000 else 500])
        with subprocess.Popen([*command, *slow], stderr=subprocess.PIPE, text=True) as process:
            try:
                eventually(lambda n=n: metrics(port).get("model_records") == n)
                assert "another streamspec process" in run(learn, code=1).err
            finally:
                process.send_signal(stop)
            log = process.stderr.read()
        assert stored(state) == saved
    assert process.returncode == 0
    assert "1,500 records are saved" in log


@pytest.mark.thorough
def test_reading_and_predicting_go_on_during_a_long_solve(state, monkeypatch):
    topic, predictions, port = Topic(), Topic(1), free_port()
    solve, release = AnchorAlgorithm.propose, threading.Event()

    def slow(self, state, context, rng):
        assert context.n_seen != 600 or release.wait(90)
        return solve(self, state, context, rng)

    monkeypatch.setattr(AnchorAlgorithm, "propose", slow)
    options = {"state": state, "predictions": predictions.name, "listen": port, **SAVE_OFTEN}
    topic.send(TEXTS[:600])
    with daemon(new_model(refresh_every=300), topic.url, **options) as outcome:
        try:
            eventually(lambda: metrics(port).get("model_records") == 600)
            time.sleep(1)  # several polls, and a checkpoint falls due
            topic.send(TEXTS[600:890])
            eventually(lambda: len(predictions.records()) == 890)
            assert ask(port, "/readyz")[0] == 200
        finally:
            release.set()
        eventually(lambda: stored(state) == 890)
    assert outcome.result().learnt == 890
    assert predictions.messages()[-1]["topic"] is not None


@pytest.mark.thorough
def test_an_idle_topic_is_saved_and_exported_and_then_left_alone(tmp_path, state, monkeypatch):
    topic, export, port, fetches = Topic(), tmp_path / "export", free_port(), []
    fetch = Fetcher.fetch

    def count_and_fetch(self):
        fetches.append(1)
        return fetch(self)

    monkeypatch.setattr(Fetcher, "fetch", count_and_fetch)
    with daemon(new_model(), topic.url, state=state, export=export, listen=port, **SAVE_OFTEN):
        topic.send(TEXTS[:50])
        eventually(lambda: stored(export) == 50 == stored(state))
        assert len(streamspec.load(export).ids) == 3
        written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.*")}
        time.sleep(1)
        started, before = time.monotonic(), len(fetches)
        time.sleep(2)
        assert len(fetches) - before <= 2 + 6 * (time.monotonic() - started)  # it does not spin
    assert written == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.*")}


@pytest.mark.thorough
def test_tls_and_sasl_from_a_file_and_the_environment(run, tmp_path, monkeypatch, caplog):
    topic, out, password = Topic(), Topic(1), fact("password")
    topic.send(TEXTS[:100])
    config, printed = tmp_path / "kafka.toml", []
    url = f"kafka://{fact('secure-address')}/{topic.name}"
    learn = f"learn topics {url} --until-end --kafka-config kafka.toml --state state --export x"
    login = f'sasl_plain_username = "tester"\nsasl_plain_password = "not {password}"\n'
    trust = f'ssl_cafile = "{RUN / "ca.pem"}"\n'
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("STREAMSPEC_KAFKA_BOOTSTRAP_TIMEOUT_MS", "2000")
    for content, cause in (
        (login, "certificate verify failed"),
        (login + trust, "password"),
        (f"sasl_plain_password = {password}", "must be TOML"),
        (f'sasl_plain_password = ["{password}"]', "must be a str"),
        (f'password = "{password}"', "no Kafka setting 'password'"),
    ):
        config.write_text(content)
        printed.append(run(learn, code=1).err)
        assert cause in printed[-1]
    config.write_text(login + trust)
    monkeypatch.delenv("STREAMSPEC_KAFKA_BOOTSTRAP_TIMEOUT_MS")
    monkeypatch.setenv("STREAMSPEC_KAFKA_SASL_PLAIN_PASSWORD", password)
    printed += run(f"{learn} --announce {out.name} --group {topic.name}")[1:]
    assert (stored("state"), topic.committed(topic.name)) == (100, 100)
    topic.send(TEXTS[:10])
    monkeypatch.setenv("STREAMSPEC_KAFKA_SASL_MECHANISM", "SCRAM-SHA-512")
    printed += run(learn)[1:]
    assert stored("state") == 110
    written = [path.read_bytes() for path in tmp_path.glob("*/**/*.*")]
    assert password not in str([printed, caplog.text, written, out.messages()])


@pytest.mark.parametrize("name", ["tensor", "ratings"])
@pytest.mark.thorough
def test_votes_and_ratings_are_predicted_before_they_are_learnt(state, name):
    family, topic, out = PreferenceVariant(name), Topic(1), Topic(1)
    stream, plain = family.stream(PlantedGroups(2, 10), 60), family.new()
    rows, targets = family.batch(stream)
    values = [
        x | {"rating" if family.rates else "outcome": y} for x, y in zip(rows, targets, strict=True)
    ]
    for part in (values[:500], [b"{}", *values[500:]]):
        topic.send(part)
        model = family.new()
        summary = catch_up(topic, state, model, predictions=out.name)
    assert summary.rejected == 1
    assert_same(model.snapshot(), fit_on(fit_on(plain, stream[:500]), stream[500:]).snapshot())
    answers = out.messages()
    assert len(answers) == len(stream)
    assert answers[0].get("left_wins", answers[0].get("rating")) == (0 if family.rates else 0.5)
    assert (answers[0]["known"], answers[-1]["known"]) == (False, True)


@pytest.mark.thorough
def test_rows_are_predicted_and_scored_before_they_are_learnt(state):
    topic, out, pairs = Topic(1), Topic(1), PlantedExperts(2, 2).rows(600)
    values, plain = [x | {"y": y} for x, y in pairs], streamspec.SpectralExperts()
    for part in (values[:300], [{"x0": 1}, *values[300:]]):
        topic.send(part)
        model = streamspec.SpectralExperts()
        summary = catch_up(topic, state, model, target="y", predictions=out.name)
    assert summary.rejected == 1
    assert_same(
        model.snapshot(), fit_experts(pairs[300:], fit_experts(pairs[:300], plain)).snapshot()
    )
    answers = out.messages()
    assert (len(answers), answers[0]["prediction"], answers[0]["expert"]) == (600, 0, None)
    before = fit_experts(pairs[:300])
    assert answers[300]["log_density"] == pytest.approx(before.log_density_one(*pairs[300]), 1e-3)


@pytest.mark.thorough
def test_a_level_shift_is_sent_once_and_dated_without_a_half_life(state):
    topic, out, start = Topic(1), Topic(1), int(time.time()) - 5000
    rows = shifting_rows(SHIFT_AT + 100)
    for first, end in pairwise((0, SHIFT_AT + 1, SHIFT_AT + 30, len(rows))):
        topic.send(rows[first:end], times=range(start + first + 1, start + end + 1))
        options = {"state": state, "target": "fare", "events": out.url, "event_kind": "alerts"}
        with daemon(streamspec.SpectralExperts(1), topic.url, **options, **SAVE_OFTEN) as summary:
            eventually(lambda end=end: stored(state) == end)
        summary.result()
    [event] = out.messages()
    assert (event["kind"], event["label"]) == ("rose", "fare")
    assert event["time"] == start + event["n_seen"] <= start + SHIFT_AT + 30
    assert event["since_time"] == start + event["since"]


def test_events_go_to_a_topic_and_are_dated_by_the_records_timestamps(state):
    topic, out, start = Topic(), Topic(1), int(time.time()) - 5000
    topic.send(TEXTS[:100], times=range(start + 1, start + 101))
    with pytest.raises(ValueError, match="--events names a topic that is being read"):
        catch_up(topic, state, events=topic.url)
    catch_up(topic, state, model := new_model(half_life=1000), events=out.url)
    assert model.events
    assert [(each["number"], each["time"]) for each in out.messages()] == [
        (event.number, start + event.n_seen) for event in model.events
    ]


@pytest.mark.thorough
def test_a_fallback_and_a_rollback_replay_from_their_offsets(state, monkeypatch):
    stop_timers(monkeypatch)
    topic = Topic()
    options = {"group": topic.name}
    for start in (0, 100, 200):
        topic.send(TEXTS[start : start + 100])
        catch_up(topic, state, **options)
    first = next(each for each in streamspec.list_checkpoints(state) if each.n_seen == 100)
    os.truncate(state / "model.safetensors", 1000)
    assert (catch_up(topic, state, **options).learnt, stored(state)) == (100, 300)
    streamspec.roll_back(state, first.number)
    assert (catch_up(topic, state, **options).learnt, stored(state)) == (200, 300)
    streamspec.roll_back(state, first.number, skip=True)
    topic.send(TEXTS[300:310])
    assert (catch_up(topic, state, **options).learnt, stored(state)) == (10, 110)
    assert topic.committed(topic.name) == 310
