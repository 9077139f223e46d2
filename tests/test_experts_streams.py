"""Dates, the target's name and drift, through the commands, the daemon's outputs and the export."""

import json
from datetime import datetime, timedelta, timezone
from threading import Event

import numpy as np
import pytest
from planted import assert_same
from regimes import fit_experts
from running import daemon, eventually, stored
from test_rankings_cli import lines, write

import streamspec
from streamspec.errors import BadRecord
from streamspec.records.fields import fields_of

START = datetime(2024, 1, 10, tzinfo=timezone(timedelta(hours=-5)))
SHIFT_AT, SHIFT = 1040, 5.0


def hourly_rows(n):
    """Sales that are 3 higher at 08:00 by the local clock."""
    rng, times = np.random.default_rng(0), [START + timedelta(hours=i) for i in range(n)]
    return [{"when": t, "sales": 3 * (t.hour == 8) + rng.normal(0, 0.1)} for t in times]


def shifting_rows(n):
    """One line, whose level rises after row `SHIFT_AT`."""
    km, noise = np.random.default_rng(0).normal(size=(n, 2)).T
    fares = 2 * km + 0.5 * noise + SHIFT * (np.arange(n) >= SHIFT_AT)
    return [{"km": x, "fare": y} for x, y in zip(km.tolist(), fares.tolist(), strict=True)]


def write_dated(name, rows, form):
    write(name, [row | {"when": form(row["when"])} for row in rows])


@pytest.fixture(scope="module")
def hourly():
    rows = hourly_rows(250)
    pairs = [({"when": row["when"]}, row["sales"]) for row in rows]
    return rows, fit_experts(pairs, n_experts=1, target="sales").snapshot()


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("a.csv", "{:%m/%d/%Y %I:%M %p %z}".format),
        pytest.param("a.jsonl", datetime.isoformat, marks=pytest.mark.thorough),
    ],
)
def test_written_dates_give_the_model_and_the_answers_of_python(run, hourly, name, form):
    rows, expected = hourly
    write_dated(name, rows, form)
    run(f"learn experts {name} -k 1 --target sales --state state --export export")
    assert_same(streamspec.load("state").snapshot(), expected)
    answer = lines(run(f"predict export {name}"))[8]
    assert answer["prediction"] == pytest.approx(3, abs=0.15)
    assert "log_density" in answer  # so the export has found the target under its own name
    assert json.loads(run(f"evaluate export {name} --json").out)["rmse"] < 0.11


def test_a_request_gives_a_date_in_any_form_and_the_target_under_either_name(hourly):
    def ask(**body):
        return snapshot.answer(fields_of("experts", {}).read_request(body, snapshot))

    _, snapshot = hourly
    expected = ask(when="2024-01-15T08:00:00Z", target=3)
    assert expected["prediction"] == pytest.approx(3, abs=0.15)
    for when in ("15 Jan 2024 8:00", 1705305600, "1705305600000", 202401150800):
        assert ask(when=when, sales=3) == expected
    for when, cause in (("soon", "not a date"), (7, "not a date"), ("1/2/2024", "YYYY-MM-DD")):
        with pytest.raises(BadRecord, match=cause):
            ask(when=when)
    with pytest.raises(BadRecord, match="did you mean 'sales'"):
        ask(when=1705305600, sale=3)


@pytest.mark.thorough
def test_the_time_field_is_a_feature_unless_it_is_left_out(run):
    rows = [row | {"km": i % 7} for i, row in enumerate(hourly_rows(50))]
    write_dated("a.csv", rows, datetime.timestamp)
    cases = {"": ("when",), "--half-life 9d": ("when",), "--ignore when": (), "--features km": ()}
    for i, (options, columns) in enumerate(cases.items()):
        run(f"learn experts a.csv -k 1 --target sales --time-field when --state {i} {options}")
        assert streamspec.load(str(i)).snapshot().date_columns == columns


@pytest.mark.thorough
def test_a_stray_cell_among_dates_is_missing_and_a_question_with_one_is_refused(run):
    rows = [row | {"when": row["when"].isoformat()} for row in hourly_rows(60)]
    rows[30]["when"] = "unknown"
    write("a.csv", rows)
    assert "Set aside" not in run("learn experts a.csv -k 1 --target sales --state state").err
    assert streamspec.load("state").snapshot().columns == {"when": False}
    assert json.loads(run("evaluate state a.csv --json").out)["rows"] == 60
    assert "not a date" in lines(run("predict state a.csv"))[30]["error"]
    write("b.csv", [{"when": "01/02/2024"}])
    assert "--date-order" in run("predict state b.csv", 1).err


@pytest.mark.thorough
def test_the_name_of_the_target_outlasts_resuming_and_merging(run):
    rows = shifting_rows(90)
    for i, name in enumerate("abc"):
        write(f"{name}.csv", rows[i::3])
    streamspec.learn(streamspec.SpectralExperts(1, target="fare"), "a.csv", state="one")
    run("learn experts b.csv --state one")
    run("learn experts c.csv -k 1 --target fare --state two")
    run("merge two one --state both")
    assert {streamspec.load(name).snapshot().target for name in ("one", "two", "both")} == {"fare"}


def test_a_shift_is_reported_and_the_long_run_model_can_be_had(run):
    rows = shifting_rows(SHIFT_AT + 100)
    write("a.csv", rows)
    write("early.csv", rows[:100])
    said = run("learn experts a.csv -k 1 --target fare --state state").err
    assert "Raised 1 alert" in said
    assert "--long-run" in said
    [event] = lines(run("events state --kind alerts --json"))
    assert (event["kind"], event["label"]) == ("rose", "fare")

    both = json.loads(run("evaluate state early.csv --json").out)
    alone = json.loads(run("evaluate state early.csv --json --long-run").out)
    assert both["rmse"] == pytest.approx(SHIFT, abs=0.5)
    assert both["long_run_rmse"] == alone["rmse"] < 1
    assert "long_run_rmse" not in alone
    expected = streamspec.load("state").snapshot().without_drift().predict_one(rows[0])
    long_run = run("predict state early.csv --long-run")
    assert lines(long_run)[0]["prediction"] == expected
    assert "--long-run" not in long_run.err
    assert "--long-run" in run("predict state early.csv").err

    # These runs have no new rows, and must save all the same.
    assert "drift" not in run("learn experts a.csv --state state --no-follow-drift").err
    run("learn experts a.csv --state state --false-alarm-rate 0")
    model = streamspec.load("state")
    assert (model.follow_drift, model.false_alarm_rate) == (False, 0)


@pytest.mark.thorough
def test_an_idle_daemon_sends_a_shift_once_and_exports_it_without_a_flush(tmp_path, quick_timer):
    def stream(n):
        yield from rows[:n]
        is_checked.wait()
        raise ConnectionError  # which ends the run without a refresh

    rows, is_checked, sent = shifting_rows(SHIFT_AT + 200), Event(), tmp_path / "sent"
    options = {"state": tmp_path / "state", "export": tmp_path / "export", "export_seconds": 0.1}
    options |= {"events": sent, "event_kind": "alerts"}
    for n in (SHIFT_AT + 30, SHIFT_AT + 40, len(rows)):
        is_checked.clear()
        model = streamspec.SpectralExperts(1, target="fare")
        with daemon(model, stream(n), **options):
            try:
                eventually(lambda n=n: stored(options["export"]) == n)
                eventually(sent.read_text)
                exported = streamspec.load(options["export"])
                assert model.n_unsolved
                assert exported.predict_one({"km": 1}) == model.predict_one({"km": 1})
                assert exported.predict_one({"km": 1}) == pytest.approx(2 + SHIFT, abs=1)
                assert exported.events == model.events
            finally:
                is_checked.set()
    [message] = map(json.loads, sent.read_text().splitlines())
    assert message["kind"] == "rose"
    assert SHIFT_AT < message["n_seen"] <= SHIFT_AT + 30
