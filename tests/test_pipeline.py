"""`streamspec.learn`: iterables, fields, checkpoints and monitoring, without Kafka."""

import errno
import json
import os
import shutil
import threading
from datetime import UTC, datetime, timedelta
from itertools import count

import pandas as pd
import pytest
from planted import assert_same, fit
from river import feature_extraction, stream
from running import (
    ask,
    at_each_step,
    daemon,
    eventually,
    free_port,
    images_of_kills,
    metrics,
    new_model,
    stored,
    texts,
)

import streamspec
from streamspec.pipeline import checkpointer
from streamspec.pipeline.sink import RejectedFile
from streamspec.records.decoding import MAX_RECORD_DEPTH, parse_json_object
from streamspec.records.fields import lookup, timestamp
from streamspec.records.source import Record

TEXTS = texts(300)
WITH_BAD = [*TEXTS[:100], {"text": 7}, *TEXTS[100:]]


def test_river_streams_texts_and_counts_give_the_model_of_a_plain_loop(bag_kind, tmp_path):
    pd.DataFrame({"body": TEXTS, "y": 1}).to_csv(tmp_path / "a.csv", index=False)
    tokenizer = streamspec.Tokenizer()
    expected = fit(bag_kind(3, tokenizer=tokenizer), TEXTS).snapshot()
    for source in (TEXTS, stream.iter_csv(tmp_path / "a.csv", target="y"), tmp_path / "a.csv"):
        model = bag_kind(3, tokenizer=tokenizer)
        assert streamspec.learn(model, source, field="body").learnt == 300
        assert_same(model.snapshot(), expected)
    for wrap in (lambda x: x, lambda x: {"text": x}):
        model = bag_kind(3)
        streamspec.learn(model, (wrap(tokenizer(text)) for text in TEXTS))
        assert (model.snapshot().topic_word == expected.topic_word).all()


def test_an_iterable_that_is_replayed_counts_once_and_a_new_one_in_full(tmp_path):
    def learn(items):
        summary = streamspec.learn(new_model(), iter(items), state=tmp_path)
        return summary.skipped, summary.learnt

    assert [learn(TEXTS[:n]) for n in (16, 100, 200)] == [(0, 16), (16, 84), (100, 100)]
    for changed in (TEXTS[:150], [*TEXTS[:50], "other", *TEXTS[51:]]):
        with pytest.raises(streamspec.BadSource, match="then differs"):
            learn(changed)
    assert learn([*TEXTS[:15], *TEXTS[200:]]) == (0, 115)
    assert learn(TEXTS[:200]) == (200, 0)
    for unrecognizable in (TEXTS[:15], ["all is well"] * 20):
        assert learn(unrecognizable) == learn(unrecognizable) == (0, len(unrecognizable))
    assert stored(tmp_path) == 385


def test_what_came_before_an_iterable_failed_is_saved(tmp_path):
    def failing_source():
        yield from [*TEXTS[:80], object(), {"text": {1, 2}}]
        raise ConnectionError

    with pytest.raises(ConnectionError):
        streamspec.learn(new_model(), failing_source(), state=tmp_path)
    assert stored(tmp_path) == 80
    assert len((tmp_path / "rejected.jsonl").read_text().splitlines()) == 2


def test_a_model_that_would_lose_records_or_settings_is_refused(tmp_path):
    model = new_model()
    streamspec.learn(model, TEXTS[:100], state=tmp_path)
    streamspec.learn(model, TEXTS[100:], state=tmp_path)
    refusals = {
        "half_life is 5 here and None there": new_model(half_life=5),
        "it is AnchorTopics, not TensorTopics": streamspec.TensorTopics(3),
        "learnt 7 records and the stored one 300": fit(new_model(), TEXTS[:7]),
    }
    for cause, other in refusals.items():
        with pytest.raises(ValueError, match=cause):
            streamspec.learn(other, TEXTS, state=tmp_path)
    assert stored(tmp_path) == model.n_seen == 300


@pytest.mark.parametrize(
    ("model", "source", "cause"),
    [
        (feature_extraction.BagOfWords() | new_model(), TEXTS, "cannot be checkpointed"),
        (new_model(), pd.DataFrame({"text": TEXTS}), "does not iterate over records"),
        (streamspec.AnchorTopics(), [{"text": "some words"}], "pass tokenizer="),
    ],
)
def test_likely_mistakes_are_named(model, source, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        streamspec.learn(model, source)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("- --group g", "--group needs --state"),
        ("- --partitions 0", "is for a kafka:// source"),
        ("- --announce a", "--announce needs --export"),
        ("- --predictions out", "kafka://HOST:PORT/TOPIC"),
        ("- --state s --export s", "a folder of its own"),
        (". --export .", "both a source and an output"),
        ("- --checkpoint-seconds 0", "must be a positive number"),
        ("- --listen nowhere", "PORT or HOST:PORT"),
        ("- --time-field when", "is for a --half-life"),
        ("kafka://127.0.0.1:1", "kafka://HOST:PORT/TOPIC"),
        ("kafka://me:hunter2@127.0.0.1:1/a", "no user, password"),
        ("kafka+ssl://me:hunter2@127.0.0.1:1/a", "no user, password"),
        ("kafka://127.0.0.1:1/a -", "must be the last source"),
        ("kafka://127.0.0.1:1/a --partitions 2/2", "--partitions takes"),
        ("kafka://127.0.0.1:1/a --format lines", "Kafka has --values"),
        ("kafka://127.0.0.1:1/a --dead-letters a", "is being read"),
    ],
)
def test_options_that_make_no_sense_are_refused_before_any_connection(run, options, cause):
    error = run(f"learn topics {options}", code=1).err
    assert cause in error
    assert "hunter2" not in error


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("SASL_PLAIN_USERNAME", "hunter2", "sasl_plain_password is missing"),
        ("SASL_PASSWORD", "hunter2", "no Kafka setting 'sasl_password'"),
        ("SASL_MECHANISM", "hunter2", "must be one of PLAIN"),
        ("SSL_CAFILE", "hunter2", "ssl_cafile names no file"),
        ("SSL_CHECK_HOSTNAME", "hunter2", "must be a bool"),
    ],
)
def test_bad_kafka_settings_are_named_but_not_quoted(run, monkeypatch, variable, value, cause):
    monkeypatch.setenv(f"STREAMSPEC_KAFKA_{variable}", value)
    error = run("learn topics kafka://127.0.0.1:1/a", code=1).err
    assert cause in error
    assert value not in error


def test_nested_fields_and_times():
    value = {"a.b": 1, "a": {"b": 2, "c": [{"d": 3}], "ms": 1_700_000_000_500, "s": "1700000000.5"}}
    assert [lookup(value, path, "") for path in ("a.b", "a.c.0.d")] == [1, 3]
    for path in ("a.x", "a.c.1.d", "a.b.c.d", "a.", ""):
        with pytest.raises(streamspec.BadRecord, match=r"no field .* fields are 'a"):
            lookup(value, path, "")
    record = Record("", value | {"at": datetime.fromtimestamp(1_700_000_000.5, UTC)}, time=5.0)
    assert {timestamp(record, path) for path in ("a.ms", "a.s", "at")} == {1_700_000_000.5}
    assert timestamp(record, None) == 5.0


def test_a_time_beside_the_counts_is_not_a_word():
    model = streamspec.AnchorTopics(1, half_life=timedelta(1), filter_words=False)
    streamspec.learn(
        model, [{"one": 1, "two": i % 9 + 1, "t": 2e9} for i in range(99)], time_field="t"
    )
    assert set(model.snapshot().words) == {"one", "two"}


def test_the_limit_on_nesting():
    def nested(depth):
        return '{"a":' + "[" * (depth - 1) + "]" * (depth - 1) + "}"

    assert parse_json_object(nested(MAX_RECORD_DEPTH))
    assert parse_json_object(json.dumps({"a": "[" * 500, "b": [[]] * 500}))
    for depth in (MAX_RECORD_DEPTH + 1, 1_000_000):
        with pytest.raises(streamspec.BadRecord, match="nested more than"):
            parse_json_object(nested(depth))


def test_a_full_file_of_dead_letters_keeps_the_latest(tmp_path, monkeypatch):
    monkeypatch.setattr("streamspec.pipeline.sink.MAX_REJECTED_BYTES", 100)
    sink = RejectedFile(tmp_path / "list")
    for n in range(100, 140):
        sink.write({"n": n})
        if n % 13 == 0:
            sink.flush()
    sink.flush()
    assert [json.loads(x)["n"] for x in sink.path.read_text().splitlines()] == [*range(131, 140)]


def learn_with_checkpoints(folder):
    options = {"state": folder / "state", "export": folder / "export", "checkpoint_every": 200}
    model = new_model()
    streamspec.learn(model, WITH_BAD, **options)
    return model


def assert_resumes(folder, expected):
    assert stored(folder / "export") in (0, stored(folder / "state"))
    assert stored(folder / "state") in (0, 200, 300)
    assert_same(learn_with_checkpoints(folder).snapshot(), expected)
    assert stored(folder / "export") == 300
    assert len((folder / "state/rejected.jsonl").read_text().splitlines()) == 1
    assert not list(folder.rglob("*.draft"))


def test_a_kill_at_each_step_of_a_checkpoint_and_an_export(tmp_path, monkeypatch):
    with images_of_kills(monkeypatch, tmp_path / "live") as images:
        expected = learn_with_checkpoints(tmp_path / "live").snapshot()
    assert {stored(image / "state") for image in images} == {0, 200, 300}
    assert any(list(image.rglob("*.draft")) for image in images)
    for image in images:
        assert_resumes(image, expected)


@pytest.mark.thorough
def test_a_full_disk_at_each_step_of_a_checkpoint_and_an_export(tmp_path, monkeypatch):
    steps = []
    with at_each_step(monkeypatch, steps.append):
        expected = learn_with_checkpoints(tmp_path / "unbroken").snapshot()
    for last in (n for n, step in enumerate(steps) if step.startswith("before")):

        def fill_disk(step, last=last, taken=count()):  # noqa: B008
            if next(taken) >= last:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with at_each_step(monkeypatch, fill_disk), pytest.raises(OSError, match="No space"):
            learn_with_checkpoints(tmp_path / str(last))
        assert_resumes(tmp_path / str(last), expected)


def test_a_write_that_the_system_cuts_short_leaves_the_last_checkpoint(tmp_path):
    resource = pytest.importorskip("resource")
    streamspec.learn(new_model(), TEXTS[:100], state=tmp_path)
    before = (tmp_path / "model.safetensors").read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match=r"too large.*model\.safetensors"):
            streamspec.learn(new_model(), TEXTS, state=tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "model.safetensors").read_bytes() == before


@pytest.mark.usefixtures("quick_timer")
def test_a_source_that_blocks_is_still_saved_exported_and_monitored(tmp_path, monkeypatch):
    more, port = threading.Event(), free_port()

    def pausing_source():
        yield from WITH_BAD
        more.wait(90)

    options = {"state": tmp_path / "s", "export": tmp_path / "x", "checkpoint_seconds": 0.1}
    with daemon(new_model(), pausing_source(), listen=port, **options):
        try:
            eventually(lambda: stored(tmp_path / "x") == 300)
            eventually(lambda: metrics(port)["snapshot_age_seconds"] >= 0)
            seen = metrics(port)
            assert [ask(port, path)[0] for path in ("/healthz", "/readyz", "/")] == [200, 200, 404]
            monkeypatch.setattr("streamspec.pipeline.health.STUCK_SECONDS", -1)
            assert ask(port, "/healthz")[0] == 503
        finally:
            more.set()
    counts = ("records_total", "rejected_records_total", "unsaved_records", "solve_seconds_count")
    assert [seen[name] for name in counts] == [300, 1, 0, 2]
    assert min(seen["checkpoint_age_seconds"], seen["solve_seconds_sum"]) > 0
    assert ask(port, "/healthz")[0] is None


@pytest.mark.usefixtures("quick_timer")
def test_a_failure_while_the_source_blocks_ends_the_run(tmp_path, caplog):
    def pausing_source():
        yield TEXTS[0]
        shutil.rmtree(tmp_path / "state")
        eventually(lambda: str(tmp_path / "state") in caplog.text)
        (tmp_path / "state").mkdir()
        yield TEXTS[1]

    model = new_model()
    with pytest.raises(FileNotFoundError):
        streamspec.learn(model, pausing_source(), state=tmp_path / "state", checkpoint_seconds=0.1)
    assert model.n_seen == 1


def test_solves_back_to_back_do_not_starve_the_checkpoints(tmp_path, monkeypatch):
    monkeypatch.setattr("streamspec.pipeline.text_batch.MAX_TEXTS", 10)  # a save waits for a batch

    def until_saved():
        for n in range(20_000):
            if n % 20 == 0 and stored(tmp_path):
                return
            yield TEXTS[n % 300]
        pytest.fail("nothing was saved")

    model = new_model(refresh_every=2)
    assert streamspec.learn(model, until_saved(), state=tmp_path, checkpoint_seconds=0.1).learnt


@pytest.mark.parametrize("cost", [0.01, 1, 30])
def test_the_default_timer_keeps_checkpoints_under_a_twentieth_of_the_time(monkeypatch, cost):
    now = spent = 0
    monkeypatch.setattr(checkpointer, "monotonic", lambda: now)
    timer = checkpointer.IntervalTimer()
    while now < 86_400:
        now += 1
        if timer.is_due():
            now, spent = now + cost, spent + cost
            timer.restart(cost)
    assert min(cost / 65, 0.035) < spent / now < 0.05
