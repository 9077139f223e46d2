"""`streamspec events`, and the incidents that `show` and the server give."""

import json
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from planted import assert_same, fit
from receivers import START, every_kind
from running import new_model, texts

import streamspec
from streamspec.pipeline.export import Exporter
from streamspec.pipeline.folder import Checkpoint

EVENTS = every_kind((0, 1, 2))


@pytest.fixture(scope="module")
def snapshot():
    return fit(new_model(), texts(100)).snapshot()


@pytest.fixture
def publish(snapshot, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def publish(events):
        Path("export").mkdir(exist_ok=True)
        Exporter(Path("export"), keep=1).publish(replace(snapshot, events=events))

    return publish


def numbers_in(text):
    return [int(line.split()[0]) for line in text.splitlines()]


@pytest.mark.parametrize(
    ("options", "numbers"),
    [
        ("", range(1, 12)),
        ("--since 9", [10, 11]),
        ("--since 2023-11-16T22:00", [10, 11]),
        ("--since 2023-11-16T23:00-01:00", [11]),
        ("--since 2023-11-16", range(2, 12)),
        ("--since 2h", [10, 11]),
        ("--kind alerts", [1, 2, 9, 10, 11]),
        ("--kind burst --kind split,joined --since 1", [4, 5, 11]),
    ],
)
def test_events_are_selected(run, publish, options, numbers, monkeypatch):
    publish(EVENTS)
    monkeypatch.setattr(time, "time", lambda: START + 60 * 3000)
    assert numbers_in(run(f"events export {options}").out) == list(numbers)


def test_json_has_dates_and_a_line_and_the_terminal_gets_no_control_character(run, publish):
    publish(every_kind((0, 1, 2), "\x1b[2J"))
    line = json.loads(run("events export --json --since 10").out)
    assert (line["date"], line["since_date"]) == ("2023-11-17T00:03:20Z", "2023-11-16T23:33:20Z")
    assert line["label"] in line["text"]
    for command in ("events", "show"):
        assert "\\x1b[2J" in run(f"{command} export").out


def test_a_selection_that_cannot_work_is_explained(run, publish):
    publish(tuple(replace(event, time=None) for event in EVENTS))
    assert "takes burst, surged" in run("events export --kind bursts", code=1).err
    assert "--since takes a date" in run("events export --since 01/02/24", code=1).err
    assert "no dates" in run("events export --since 2d", code=1).err
    assert "no such events. The latest is 11" in run("events export --since 2024").err


def test_show_opens_on_the_open_incidents(run, publish):
    publish(EVENTS)
    head, first, second, gap, *_ = run("show export").out.splitlines()
    assert (head, gap) == ("Happening now:", "")
    assert (first.strip(), second.strip()) == (str(EVENTS[10]), str(EVENTS[9]))
    publish(EVENTS[:9])
    assert "Happening" not in run("show export").out


def test_following_outlasts_a_folder_that_is_missing_damaged_or_replaced(run, publish, monkeypatch):
    other = tuple(replace(event, n_seen=7) for event in EVENTS[:2])
    steps = [
        lambda: None,
        lambda: publish(EVENTS[:3]),
        *[lambda: None] * 5,
        lambda: Path("export/latest.json").write_text("{"),
        lambda: publish(EVENTS[:4]),
        lambda: publish(EVENTS[8:]),
        lambda: shutil.rmtree("export"),
        lambda: publish(other),
        lambda: signal.default_int_handler(signal.SIGINT, None),  # even if the shell ignores it
    ]
    reads, read = [], Checkpoint.read
    monkeypatch.setattr(Checkpoint, "read", lambda *args: reads.append(args) or read(*args))
    monkeypatch.setattr("streamspec.cli.events._pause", lambda: steps.pop(0)())
    _, out, err = run("events export --follow --since 1")
    assert numbers_in(out) == [2, 3, 4, 9, 10, 11, 1, 2]
    assert len(reads) == 4
    expected = ["no model", "damaged", "5 to 8 are gone", "no model", "another model"]
    for line, words in zip(err.splitlines(), expected, strict=True):
        assert words in line


@pytest.mark.thorough
def test_following_ends_quietly_when_its_reader_does(publish):
    publish(EVENTS[:1])
    command = [sys.executable, "-m", "streamspec", "events", "export", "-f", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert json.loads(process.stdout.readline())["number"] == 1
            publish(EVENTS[:2])
            assert json.loads(process.stdout.readline())["number"] == 2
            process.stdout.close()
            assert (process.wait(60), process.stderr.read()) == (0, b"")
        finally:
            process.kill()


def test_a_later_run_may_change_the_rate_of_false_alarms(run):
    stream = texts(200)
    Path("a.txt").write_text("\n".join(stream[:100]))
    Path("b.txt").write_text("\n".join(stream[100:]))
    run("learn topics a.txt -k 3 --half-life 500 --state state")
    run("learn topics b.txt --state state --false-alarm-rate 1e-7")
    model = streamspec.load("state")
    assert model.false_alarm_rate == model._learner.engine.algorithm.false_alarm_rate == 1e-7
    plain = fit(fit(new_model(half_life=500), stream[:100]), stream[100:])
    assert_same(model.snapshot(), plain.snapshot())
    assert (
        "false_alarm_rate must"
        in run("learn topics b.txt --state state --false-alarm-rate 2", 1).err
    )
