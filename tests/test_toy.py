"""A new task needs one file and one line in the registry. `toy_modes.py` is that file."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from reports import content_of
from running import ask, eventually, free_port
from toy_modes import HistogramModes

import streamspec
from streamspec.core.registry import TASKS

TASK_PATH = "toy_modes:MODES"
MAIN_WITH_TOY = f"""
from streamspec.cli import main
from streamspec.core.registry import TASKS
TASKS["modes"] = "{TASK_PATH}"
main()
"""


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(TASKS, "modes", TASK_PATH)


def draw(*modes, n=600):
    rng = np.random.default_rng(modes)
    return (rng.choice(modes, n) + rng.normal(0, 2, n)).round(2).tolist()


def write_table(name, values):
    Path(name).write_text("id,age\n" + "".join(f"r{i},{x}\n" for i, x in enumerate(values)))


def id_near(snapshot, value):
    [index] = np.flatnonzero(abs(snapshot.modes - value) < 2)
    return snapshot.ids[index]


def test_it_learns_shows_and_predicts_from_the_command_line(run):
    write_table("a.csv", [*draw(20, 70), 500])
    assert "--number" in run("learn modes --help").out
    learnt = run("learn modes a.csv -k 2 --number age --half-life 5000 --state state")
    assert "Set aside 1 bad record" in learnt.err
    assert learnt.out == run("show state").out
    assert "around 20" in learnt.out
    assert "around 70" in learnt.out
    assert json.loads(run("show state --json").out)["n_seen"] == 600

    snapshot = streamspec.load("state").snapshot()
    write_table("b.csv", [25, "many", 60])
    young, bad, old = map(json.loads, run("predict state b.csv").out.splitlines())
    assert young == {"position": "b.csv:2", "id": "r0", "mode": id_near(snapshot, 20)}
    assert old["mode"] == id_near(snapshot, 70)
    assert "not a number" in bad["error"]
    assert run("events state").out.count("born") == 2


def test_its_options_are_stored_and_checked_like_any_other(run):
    write_table("a.csv", draw(20, 70))
    write_table("b.csv", draw(70, 20))
    run("learn modes a.csv -k 2 --number age --state state")
    assert "Learnt 600 records" in run("learn modes b.csv --state state").err
    assert "n_modes is 2, not 3" in run("learn modes b.csv -k 3 --state state", code=1).err
    assert "--user does not apply" in run("predict state b.csv --user id", code=1).err
    with pytest.raises(ValueError, match="--number does not apply to a model of experts"):
        streamspec.learn(streamspec.SpectralExperts(), [], number="age")


def test_the_parts_that_it_leaves_out_have_a_default_or_a_message(run):
    write_table("a.csv", draw(20, 70))
    run("learn modes a.csv --number age --state state --report page.html")
    data = content_of(Path("page.html").read_text("utf-8"))
    assert {each["label"] for each in data["components"]} == {"around 20", "around 70"}
    assert "around 20" in streamspec.load("state").snapshot()._repr_html_()
    assert "has no scorer" in run("evaluate state a.csv", code=1).err
    assert "no rule" in run("suggest state", code=1).err


def test_a_merge_keeps_the_first_models_ids(run):
    for name, modes in (("a", (20, 50)), ("b", (50, 80))):
        write_table(f"{name}.csv", draw(*modes))
        run(f"learn modes {name}.csv --number age --state {name}")
    run("merge a b --state both")
    first, both = (streamspec.load(name).snapshot() for name in ("a", "both"))
    assert (both.n_seen, len(both.ids)) == (1200, 3)
    assert [id_near(both, value) for value in (20, 50)] == [id_near(first, x) for x in (20, 50)]


def test_a_saved_model_goes_on_as_if_it_had_not_stopped(tmp_path):
    values, unbroken, resumed = draw(20, 70, n=1500), HistogramModes(), HistogramModes()
    for i, value in enumerate(values):
        if i == 700:
            resumed.save(tmp_path / "model")
            resumed = streamspec.load(tmp_path / "model")
        unbroken.learn_one(value)
        resumed.learn_one(value)
    assert resumed.snapshot().ids == unbroken.snapshot().ids
    assert resumed.snapshot().weights.tolist() == unbroken.snapshot().weights.tolist()


@pytest.mark.thorough
def test_its_export_can_be_read_as_json_and_served(tmp_path):
    model = HistogramModes(2)
    streamspec.learn(model, [{"value": x} for x in draw(20, 70)], export=tmp_path)
    latest = json.loads((tmp_path / "latest.json").read_text())
    exported = json.loads((tmp_path / latest["json"]).read_text())
    assert (exported["family"], sorted(exported["modes"])) == ("modes", [20, 70])
    assert exported["ids"] == list(model.snapshot().ids)

    port = free_port()
    command = [sys.executable, "-c", MAIN_WITH_TOY, "serve", tmp_path, "--listen", str(port)]
    search_path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": search_path}) as server:
        try:
            eventually(lambda: server.poll() is not None or ask(port, "/readyz")[0] == 200)
            answer = json.loads(ask(port, "/predict", b'{"id": "a", "value": 65}')[1])
            assert answer == {"id": "a", "mode": id_near(model.snapshot(), 70), "snapshot": 1}
            assert ask(port, "/predict", b'{"value": -1}')[0] == 422
            assert json.loads(ask(port, "/model")[1])["n_seen"] == 600
            assert ask(port, "/openapi.json")[0] == ask(port, "/report.json")[0] == 200
        finally:
            server.terminate()


def test_without_the_registry_line_the_error_says_where_it_goes(monkeypatch):
    monkeypatch.delitem(TASKS, "modes")
    with pytest.raises(ValueError, match=r"add it to streamspec\.core\.registry\.TASKS"):
        streamspec.learn(HistogramModes(), [{"value": 1}])
