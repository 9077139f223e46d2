"""`--events`: every event reaches a file or a real webhook, at least once."""

import json
import logging
import shutil
import sqlite3
import threading
from base64 import b64encode
from contextlib import closing
from pathlib import Path

import pytest
from planted import World
from receivers import SECRET, texts_of, webhook
from running import at_each_step, daemon, eventually, free_port, metrics, new_model, texts

import streamspec
from streamspec.pipeline import delivery
from streamspec.pipeline.origins import Origins

TEXTS = texts(300)


@pytest.fixture(autouse=True)
def _hurry(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(delivery, "FIRST_RETRY_SECONDS", 0.01)


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def numbers_of(model):
    assert model.events
    return list(range(1, model.events[-1].number + 1))


def test_a_file_and_a_webhook_get_the_same_messages_once(run):
    Path("a.txt").write_text("\n".join(TEXTS))
    Path("events.jsonl").write_text('{"cut sho')
    with webhook() as hook:
        learn = f"learn topics a.txt -k 3 --state state --events events.jsonl --events {hook.url}"
        run(learn), run(learn)
    model = streamspec.load("state")
    cut_short, *lines = Path("events.jsonl").read_text().splitlines()
    assert (cut_short, list(map(json.loads, lines))) == ('{"cut sho', hook.taken)
    assert [message["text"] for message in hook.taken] == list(texts_of(model.events))
    assert len({message["key"] for message in hook.taken}) == len(model.events) >= 3
    path, headers = hook.requests[0]
    assert (path, headers["Idempotency-Key"]) == (f"/{SECRET}?a=1,{SECRET}", hook.taken[0]["key"])
    assert headers["Authorization"] == "Basic " + b64encode(f"me:{SECRET}".encode()).decode()


def test_kinds_can_be_selected():
    streamspec.learn(new_model(), TEXTS, events=Path("none"), event_kind="alerts")
    streamspec.learn(new_model(), TEXTS, events=["born"], event_kind=["born"])
    assert (lines_of("none"), {line["kind"] for line in lines_of("born")}) == ([], {"born"})


def test_a_batch_may_raise_more_events_than_the_model_keeps(monkeypatch):
    monkeypatch.setattr("streamspec.core.events.MAX_EVENTS", 6)
    eras = [World(2, common=0, prefix=f"era{era}x").texts(300) for era in range(6)]
    model = streamspec.AnchorTopics(2, half_life=60, tokenizer=streamspec.Tokenizer())
    streamspec.learn(model, [text for era in eras for text in era], events="events")
    assert len(numbers_of(model)) > 2 * len(model.events)
    assert [line["number"] for line in lines_of("events")] == numbers_of(model)


@pytest.mark.usefixtures("quick_timer")
@pytest.mark.thorough
def test_learning_goes_on_while_a_webhook_is_down_and_the_metrics_say_so(caplog):
    caplog.set_level(logging.DEBUG, "streamspec")
    port, model, more = free_port(), new_model(), threading.Event()

    def pausing_source():
        yield from TEXTS
        more.wait(90)

    with webhook(lambda message: 503) as hook:
        options = {"events": [hook.url, "file"], "listen": port, "checkpoint_seconds": 3600}
        with daemon(model, pausing_source(), state="state", **options) as summary:
            try:
                eventually(lambda: metrics(port).get("failed_deliveries_total", 0) >= 3)
                eventually(lambda: metrics(port)["model_records"] == len(TEXTS))
                eventually(lambda: metrics(port)["delivered_events_total"] == len(model.events))
                seen = metrics(port)
                assert seen["events_total"] == seen["undelivered_events"] == len(lines_of("file"))
                stored = b"".join(path.read_bytes() for path in Path("state").rglob("*.*"))
                hook.answer = lambda message: 200
                eventually(lambda: metrics(port)["undelivered_events"] == 0)
            finally:
                more.set()
            summary.result()
    assert hook.numbers == numbers_of(model)
    assert (
        "cannot send events to webhook 1, and retrying: it answered with status 503" in caplog.text
    )
    assert SECRET not in caplog.text
    assert SECRET.encode() not in stored


@pytest.mark.parametrize(
    ("status", "problem"), [(302, "status 302"), (None, "no answer"), (0, "Connection refused")]
)
def test_what_a_run_cannot_deliver_goes_to_the_next_runs_url(status, problem, monkeypatch):
    model, released = new_model(), threading.Event()
    with monkeypatch.context() as patch, webhook(lambda m: status or released.wait(9)) as hook:
        patch.setattr(delivery, "FINAL_WAIT_SECONDS", 0.3)
        patch.setattr("streamspec_connectors.webhook.TIMEOUT_SECONDS", 0.05 if not status else 9)
        url = f"http://127.0.0.1:{free_port()}/{SECRET}" if status == 0 else hook.url
        with pytest.raises(OSError, match=f"undelivered.*{problem}.*next run") as error:
            streamspec.learn(model, TEXTS[:70], state="state", events=url)
        released.set()
    assert SECRET not in str(error.value)
    with webhook() as hook:
        streamspec.learn(new_model(), TEXTS[:70], state="state", events=hook.url)
    assert hook.numbers == numbers_of(model)


def test_a_refused_message_holds_up_no_other_and_is_kept():
    model = new_model()
    with webhook(lambda message: 400 if message["number"] == 1 else 200) as hook:
        with pytest.raises(OSError, match=r"1 for webhook 1 \(it answered with status 400"):
            streamspec.learn(model, TEXTS, state="state", events=hook.url)
        hook.answer = lambda message: 200
        streamspec.learn(new_model(), TEXTS, state="state", events=hook.url)
    assert hook.numbers == [*numbers_of(model)[1:], 1]


def test_a_kill_at_each_step_loses_no_event_and_sends_none_that_it_takes_back(monkeypatch):
    images = []  # the disk, as a kill at that moment would leave it

    def learn(folder, records):
        model = new_model()
        streamspec.learn(model, records, state=folder, events=f"{folder}/log", checkpoint_every=100)
        return model

    def copy_disk(step):
        if threading.current_thread() is threading.main_thread() and "replace" in step:
            images.append(image := Path(str(len(images))))
            with closing(sqlite3.connect("live/outbox.sqlite")) as outbox:
                outbox.execute("BEGIN IMMEDIATE")  # so that the sender drops no message meanwhile
                shutil.copytree("live", image)

    with at_each_step(monkeypatch, copy_disk):
        learn("live", TEXTS[:100])
    assert {(image / "model.safetensors").exists() for image in images} == {False, True}
    for image in images:  # other records follow the kill, as they would from a pipe
        model = learn(image, World(3, prefix="other").texts(70))
        by_key = {line["key"]: line["text"] for line in lines_of(image / "log")}
        assert list(by_key.values()) == list(texts_of(model.events))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (f"--events htps://a/{SECRET}", "--events takes a file"),
        (f"--events https://a:{SECRET}/", "a webhook is written"),
        (f"--events https:///{SECRET}", "a webhook is written"),
        (f"--events kafka://me:{SECRET}@a/b", "a Kafka topic is written"),
        ("--events a.txt", "which the run reads"),
        ("--events state/model.safetensors --state state", "which the run reads or owns"),
        ("--events nowhere/log", "No such file"),
        ("--events log --event-kind alarm", "--event-kind takes burst"),
        ("--event-kind burst", "--event-kind needs --events"),
    ],
)
def test_a_mistyped_destination_is_refused_at_the_start(run, options, message):
    Path("a.txt").write_text(TEXTS[0])
    error = run(f"learn topics a.txt {options}", code=1).err
    assert message in error
    assert SECRET not in error


def test_origins_are_bounded_and_keep_those_that_events_name(monkeypatch):
    monkeypatch.setattr("streamspec.pipeline.origins.HORIZON", 100)
    event = streamspec.Event(1, "burst", None, "a", 0.1, 9, None, None, 1, 5, None, 3, 1.0, (0, 7))
    origins = Origins()
    for count in range(1, 2000):
        origins.by_count[count] = f"queue/0@{count - 1}", 60.0 * count
        origins.trim(count, [event])
        assert len(origins.by_count) <= 203
    restored = Origins(origins.pack(1990, [event], 10))
    assert list(restored.by_count) == [5, 7, 9, *range(1981, 1991)]
    located = restored.locate(event)
    assert located.positions == (None, "queue/0@6")
    assert located.portable()["since_date"] == "1970-01-01T00:05:00Z"
    assert str(located).endswith("record 0, queue/0@6")


@pytest.mark.usefixtures("quick_timer")
def test_an_alert_on_a_slow_queue_waits_for_no_checkpoint_and_names_its_records(run):
    world, options = World(3, prefix="word"), {"checkpoint_seconds": 3600, "event_kind": "alerts"}
    usual = world.texts(1100, length=12)
    incident = [f"{text} charged twice" for text in world.texts(30, length=6)]
    tokenizer = streamspec.Tokenizer()
    Path("old.txt").write_text("\n".join(usual + incident[:2]))
    run("learn topics old.txt -k 3 --half-life 2000 --state state")

    def slow_queue():
        yield from incident[2:]
        eventually(lambda: Path("export/latest.json").exists() and hook.taken)
        eventually(lambda: "Happening now" in run("show export").out)
        assert hook.taken[0]["text"].partition(": ")[2] in run("events state --kind alerts").out

    with webhook() as hook:
        model = streamspec.AnchorTopics(3, half_life=2000, tokenizer=tokenizer)
        more = {"state": "state", "export": "export", "events": hook.url}
        streamspec.learn(model, slow_queue(), **options, **more)
    [alert] = hook.taken
    assert (alert["kind"], "twice" in alert["label"]) == ("burst", True)
    origins = [f"old.txt:{n}" if n <= 1102 else f"item {n - 1102}" for n in alert["examples"]]
    assert alert["positions"] == origins
    assert origins[0].startswith("old.txt")  # which an earlier run has read
    assert alert["text"].endswith(", ".join(origins))


def test_a_label_cannot_call_everyone_in_a_chat_room():
    documents = World(2, common=0, prefix="<!here>@").documents(70)
    streamspec.learn(streamspec.AnchorTopics(2, filter_words=False), documents, events="events")
    line, *_ = lines_of("events")
    assert "<!here>@" in line["label"]
    assert "‹!here>＠" in line["text"]
