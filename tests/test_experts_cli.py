"""Tables through the command line, `streamspec.learn` and the export."""

import json
import re
from pathlib import Path

import pytest
from planted import assert_same
from regimes import PlantedExperts, fit_experts
from rich.console import Console
from test_docs import run_page
from test_rankings_cli import lines, write

import streamspec
from streamspec.cli.experts import draw_experts

PAIRS = [
    (x | {"shop": "ab"[i % 2]}, y + i % 2)
    for i, (x, y) in enumerate(PlantedExperts(2, 2, gated=True).rows(400))
]
ROWS = [{"id": i} | x | {"y": y} for i, (x, y) in enumerate(PAIRS)]
LEARN = "learn experts rows.csv --target y --state state"


@pytest.fixture(scope="module")
def model():
    return fit_experts(PAIRS)


@pytest.fixture
def learnt(run):
    write("rows.csv", ROWS)
    return run(f"{LEARN} --export export")


def features():
    return streamspec.load("state").snapshot().features


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_a_file_gives_the_model_that_python_does(run, model, name):
    write(name, ROWS)
    run(f"learn experts {name} --target y --state state")
    assert_same(streamspec.load("state").snapshot(), model.snapshot())


def test_pairs_and_options_from_python(model):
    streamspec.learn(new := streamspec.SpectralExperts(), PAIRS)
    assert_same(new.snapshot(), model.snapshot())
    streamspec.learn(new := streamspec.SpectralExperts(), ROWS, target="y", ignore=["x0", "shop"])
    assert new.snapshot().features == ("x1",)


def test_show_prints_coefficients_with_errors_and_json_has_them_all(run, learnt, model):
    assert run("show state").out == run("show export").out == learnt.out
    assert re.search(r"\nshop=b +0\.\d+ ± 0\.0\d+ +0\.\d+ ± 0\.0\d+\n", learnt.out)
    assert all(f"line  {label}\n" in learnt.out for label in model.snapshot().labels().values())
    assert learnt.out.count("  when  ") == 2
    assert "and 3 more" in run("show state --features 1").out
    shown, snapshot = json.loads(run("show state --json").out), model.snapshot()
    assert shown["features"] == ["shop=a", "shop=b", "x0", "x1"]
    for expert in shown["experts"]:
        assert expert["coefficients"] == list(
            snapshot.coefficients[snapshot.ids.index(expert["id"])]
        )


@pytest.mark.parametrize("source", ["state rows.csv", "export rows.csv --target y"])
def test_predict_answers_as_python_does(run, learnt, model, source):
    answers = lines(run(f"predict {source}"))
    assert [answer["id"] for answer in answers] == [str(i) for i in range(len(PAIRS))]
    for answer, (x, y) in zip(answers[:20], PAIRS, strict=False):
        responsibilities = model.responsibilities_one(x, y)
        assert answer["prediction"] == pytest.approx(model.predict_one(x))
        assert answer["interval"] == pytest.approx(model.predict_interval_one(x))
        assert answer["log_density"] == pytest.approx(model.log_density_one(x, y), abs=1e-4)
        assert answer["expert"] == max(responsibilities, key=responsibilities.get)


def test_predict_lists_missing_and_unknown_features_and_refuses_bad_ones(run, learnt):
    good = {"x0": 1, "x1": "2", "shop": "a"}
    asked = [good, good | {"interval_level": 0.5}, {"x0": 1, "x9": 2, "shop": "z"}]
    write("new.jsonl", [*asked, good | {"x0": "1,5,7"}, {"text": "hi"}, good | {"y": "high"}])
    whole, narrow, partial, *bad = lines(run("predict state new.jsonl"))
    assert not whole.keys() & {"missing", "unknown", "log_density"}
    assert (
        whole["interval"][0] < narrow["interval"][0] < narrow["interval"][1] < whole["interval"][1]
    )
    assert (partial["missing"], partial["unknown"]) == (["x1"], ["shop=z"])
    for answer, cause in zip(bad, ("'x0' must be", "none of the features", "target"), strict=True):
        assert cause in answer["error"]


def test_the_export_page_reads_an_export(learnt, model):
    predict = run_page("docs/export-experts.md")["predict"]
    assert not model.snapshot().predicts_as_line
    for x, _ in PAIRS[:10]:
        assert predict(x) == pytest.approx(model.predict_one(x), rel=1e-9)


def test_cells_as_people_write_them(run):
    rows = [
        {"": i, "n": ["1", " 2.5 ", "NA", ""][i % 4], "zip": ["02139", "NA", "7.0"][i % 3]}
        | {"day": f"2020-01-{1 + i % 9:02d}", "y": i % 5}
        for i in range(40)
    ]
    odd = [{"n": "1,2"}, {"n": "inf"}, {"n": "45%"}, {"y": ""}, {"y": "many"}]
    write("rows.csv", rows + [rows[0] | change for change in odd])
    assert "Set aside 5 bad records" in run(f"{LEARN} --categorical zip").err
    assert features() == ("day@year", "n", "zip=7", "zip=02139", "zip=NA")
    write("new.jsonl", [{"n": 1, "zip": 7}, {"n": 1, "zip": "02139"}])
    assert not any("unknown" in answer for answer in lines(run("predict state new.jsonl")))


def test_nested_json_is_flattened(run):
    rows = [
        {"car": {"age": i % 7, "y": i}, "at": [i % 2, i % 3], "own": {"a": i}} for i in range(30)
    ]
    write("rows.jsonl", rows)
    run("learn experts rows.jsonl --target car.y --ignore own --state state")
    assert features() == ("at.0", "at.1", "car.age")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "name one with --target"),
        ("--target y --features x0,x9", "no field 'x9' for --features"),
        ("--target y --ignore z0", "no field 'z0' for --ignore"),
        ("--target y --time-field at", "no field 'at' for --time-field"),
        ("--target y --time-field x0", "not a date"),
        ("--target shop", "is not a number"),
    ],
)
def test_a_mistyped_name_stores_nothing(run, options, cause):
    write("rows.csv", ROWS[:30])
    assert cause in run(f"learn experts rows.csv {options} --state state", 1).err
    assert not Path("state/model.safetensors").exists()


def test_resuming_and_merging_keep_the_options_and_the_target(run):
    for name, rows in (
        ("rows.csv", ROWS[:150]),
        ("more.csv", ROWS[150:300]),
        ("b.csv", ROWS[300:]),
    ):
        write(name, rows)
    run(f"{LEARN} --features x0,x1")
    assert "--target is y, not x0" in run("learn experts more.csv --target x0 --state state", 1).err
    run("learn experts more.csv --state state")
    assert features() == ("x0", "x1")
    run("learn experts b.csv --target x0 --state other")
    assert "--target is x0, not y" in run("merge state other --state both", 1).err
    run("learn experts b.csv --target y --features x0,x1 --state shard")
    assert "After 400 records" in run("merge state shard --state both").out


def test_an_ignored_column_stays_ignored_in_later_runs(run):
    rows = [{"x": i % 7, "a": i % 2, "b": i % 3, "b.c": i % 4, "target": i % 5} for i in range(40)]
    for name in ("rows.csv", "more.csv", "last.csv"):
        write(name, rows)
    run("learn experts rows.csv --ignore a --ignore b --state state")
    write("more.csv", [row | {"d": i} for i, row in enumerate(rows)])
    run("learn experts more.csv --ignore d --state state")
    run("learn experts last.csv --state state")
    assert features() == ("b.c", "x")
    for options in ("--target x", "--categorical x", "--features x"):
        assert "differs" in run(f"learn experts more.csv {options} --state state", 1).err
    Path("twice.csv").write_text("x,x,target\n1,2,3\n")
    assert "two columns are called 'x'" in run("learn experts twice.csv", 1).err


def test_booleans_and_codes_mean_the_same_everywhere(run):
    rows = [{"vip": i % 2 == 0, "hour": i % 3, "target": i % 7} for i in range(60)]
    write("rows.csv", [row | {"y": 10 * row["vip"] + row["hour"] ** 2} for row in rows])
    run(f"{LEARN} --categorical hour --export export")
    write("new.jsonl", [row := {"vip": True, "hour": 2, "target": 3}])
    (answer,) = lines(run("predict export new.jsonl"))
    assert answer["prediction"] == streamspec.load("export").predict_one(row) == pytest.approx(14)
    assert not answer.keys() & {"unknown", "log_density"}  # that target is a feature


def test_experts_that_do_not_fit_a_terminal_go_in_another_table(model):
    parts = list(draw_experts(model.snapshot(), 30, Console(width=40)))
    assert [len(part.columns) for part in parts[2::2]] == [2, 2]


def test_names_stay_text_in_the_terminal(run):
    write(
        "rows.jsonl", [{"[red]\x1b[2J": "[/b]\x07" * (i % 2) + "x", "y": i % 2} for i in range(20)]
    )
    out = run("learn experts rows.jsonl --target y").out
    assert "[red]" in out
    assert "[/b]" in out
    assert not set(out) & {"\x1b", "\x07"}
