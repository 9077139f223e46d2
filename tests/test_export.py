"""The export folder, as a reader without streamspec sees it."""

import hashlib
import json
import os

import numpy as np
import pytest
from planted import World, assert_same, fit
from running import eventually, new_model, stored, texts
from scipy.optimize import minimize
from test_docs import run_page
from voting import PlantedGroups

import streamspec
from streamspec.pipeline.export import Exporter, snapshot_number
from streamspec.pipeline.folder import locked

TEXTS = texts(600)


def latest(folder):
    return json.loads((folder / "latest.json").read_text())


def test_snapshots_are_numbered_across_runs_and_the_oldest_are_deleted(tmp_path, run):
    folder = tmp_path / "export"
    folder.mkdir()
    (folder / "snapshot-notes.txt").write_text("not ours")
    for n in (200, 300, 400, 400):
        streamspec.learn(new_model(), TEXTS[:n], state=tmp_path / "state", export=folder, keep=2)
    pointer = latest(folder)
    assert (pointer["number"], pointer["n_seen"], pointer["ready"]) == (3, 400, True)
    kinds = ("json", "safetensors")
    names = [f"snapshot-0000000{n}.{kind}" for n in (2, 3) for kind in kinds]
    assert sorted(path.name for path in folder.glob("s*")) == [*names, "snapshot-notes.txt"]
    for kind in kinds:
        content = (folder / pointer[kind]).read_bytes()
        assert hashlib.sha256(content).hexdigest() == pointer["sha256"][kind]
    assert run("show export").out == run("show state").out

    (folder / pointer["safetensors"]).write_bytes(b"damaged")
    streamspec.learn(new_model(), TEXTS[:400], state=tmp_path / "state", export=folder)
    assert (latest(folder)["number"], streamspec.load(folder).n_seen) == (4, 400)


def test_an_export_is_for_others_to_read_and_gives_no_record_away(tmp_path):
    umask = os.umask(0o027)
    try:
        streamspec.learn(new_model(), [*TEXTS, *["word1 swordfish"] * 4], export=tmp_path)
    finally:
        os.umask(umask)
    for path in tmp_path.glob("[ls]*"):
        assert b"swordfish" not in path.read_bytes()
        assert os.name != "posix" or path.stat().st_mode & 0o777 == 0o640


def test_a_second_writer_is_refused_and_exports_are_not_read_as_records(tmp_path):
    (tmp_path / "a.txt").write_text(TEXTS[0])
    for _ in range(2):
        options = {"export": tmp_path / "export", "replace_export": True}
        assert streamspec.learn(new_model(), tmp_path, **options).learnt == 1
    with locked(tmp_path / "export"), pytest.raises(ValueError, match="another streamspec"):
        streamspec.learn(new_model(), TEXTS, export=tmp_path / "export")


@pytest.mark.thorough
def test_timed_exports_leave_the_model_as_it_would_have_been(tmp_path):
    def pausing_source():
        for n, text in enumerate(TEXTS):
            yield text
            if n in (150, 400):
                eventually(lambda n=n: stored(tmp_path) > n)

    model = new_model()
    streamspec.learn(model, pausing_source(), export=tmp_path, export_seconds=0.01)
    assert latest(tmp_path)["number"] >= 3
    assert_same(model.snapshot(), fit(new_model(), TEXTS).snapshot())


@pytest.mark.thorough
def test_the_final_refresh_is_exported_even_without_a_new_record(tmp_path):
    world = World(3, prefix="word")

    def pausing_source():
        yield from world.texts(256, [1, 1, 0], 0) + world.texts(400)
        eventually(lambda: stored(tmp_path) == 656)
        assert len(streamspec.load(tmp_path).ids) == 2

    model = new_model()
    streamspec.learn(model, pausing_source(), export=tmp_path, export_seconds=0.01)
    assert_same(streamspec.load(tmp_path), model.snapshot().shareable())
    assert len(model.snapshot().ids) == 3


@pytest.mark.parametrize("prior", ["dirichlet", "single"])
def test_the_documented_reader_predicts_as_the_snapshot_does(tmp_path, monkeypatch, prior):
    monkeypatch.chdir(tmp_path)
    model = streamspec.TensorTopics(3, prior=prior, tokenizer=streamspec.Tokenizer())
    streamspec.learn(model, [f"the and of the and of of the {x}" for x in TEXTS], export="export")
    reader, snapshot = run_page("docs/export-topics.md"), streamspec.load("export")
    assert reader["model"]["background"]
    for text in (*TEXTS[:5], "word1 the unknown word25 word25", "unknown"):
        shares = reader["shares"](model.tokenizer(text))
        assert [*shares.values()] == pytest.approx(
            [*snapshot.transform_one(text).values()], abs=1e-3
        )


@pytest.mark.parametrize("has_gap", [False, True])
def test_the_documented_objectives_give_the_embeddings_of_an_nmf(tmp_path, world, has_gap):
    stream = world.documents(300)
    model = fit(streamspec.OnlineNMF(4, l1=0.02, l2=0.02, missing="nan"), stream)
    pointer = Exporter(tmp_path, 1).publish(model.snapshot())
    data = json.loads((tmp_path / pointer["json"]).read_text())
    x = stream[0] | {"w0": np.nan} if has_gap else stream[0]
    row, topics = np.array([x.get(word, 0) for word in data["words"]]), np.array(data["topic_word"])
    _, l1, l2, mean, covariance, noise = map(np.array, data["nmf"].values())

    def objective(u):
        errors = (row - u @ topics) ** 2
        if has_gap:
            return np.nansum(errors / noise) + (u - mean) @ np.linalg.solve(covariance, u - mean)
        return errors.sum() / 2 + l1 @ u + l2 @ u**2 / 2

    best = minimize(objective, mean, bounds=[(0, None)] * 4, tol=1e-12).x
    assert list(model._answer(x)["embedding"].values()) == pytest.approx(best, abs=0.01)


def test_the_json_keeps_the_types_of_tokens_and_the_numbers(tmp_path):
    world = World(2)
    world.words[:3] = [("new", "york"), 7, "東京\ud800"]
    snapshot = fit(streamspec.AnchorTopics(2), world.documents(300)).snapshot()
    Exporter(tmp_path, 1).publish(snapshot)
    data = json.loads((tmp_path / latest(tmp_path)["json"]).read_text("ascii"))
    assert all(word in data["words"] for word in (["new", "york"], 7, "東京\ud800"))
    np.testing.assert_allclose(data["topic_word"], snapshot.topic_word, rtol=1e-6)
    np.testing.assert_allclose(data["topic_correlation"], snapshot.topic_correlation, rtol=1e-6)


def test_an_export_belongs_to_one_lineage(run, tmp_path):
    for name, part in (("a", TEXTS[:200]), ("b", TEXTS[200:203]), ("c", TEXTS[300:400])):
        (tmp_path / f"{name}.txt").write_text("".join(f"{text}\n" for text in part))
    run("learn topics a.txt -k 3 --state state --export export")
    for wrong_state in ("--state stat", ""):
        error = run(f"learn topics b.txt {wrong_state} --export export", code=1).err
        assert "another model, which has learnt 200 records" in error
    run("learn topics c.txt -k 3 --state other")
    run("merge other state --state both")
    run("resize both -k 2 --state two")
    run("learn topics b.txt --state two --export export")
    assert stored("export") == 303

    run("learn topics c.txt --state other --export export", code=1)
    run("learn topics c.txt --state other --export export --replace-export")
    run("learn topics c.txt --state other --export export")
    run("learn topics a.txt --state state --export export", code=1)
    assert stored("export") == 100


def test_a_model_in_memory_goes_on_exporting(tmp_path):
    model = new_model()
    for part in (TEXTS[:100], TEXTS[100:200]):
        streamspec.learn(model, part, export=tmp_path)
    assert stored(tmp_path) == 200


def test_an_export_without_a_lineage_is_kept_for_the_model_that_it_shows(tmp_path):
    model = new_model()
    streamspec.learn(model, TEXTS[:200], state=tmp_path / "state")
    folder = tmp_path / "export"
    folder.mkdir()
    pointer = Exporter(folder, 10).publish(model.snapshot())
    del pointer["lineage"]
    (folder / "latest.json").write_text(json.dumps(pointer))
    for other_model in (new_model(), fit(new_model(refresh_every=50), TEXTS)):
        with pytest.raises(streamspec.BadFile, match="another model"):
            streamspec.learn(other_model, TEXTS[:3], export=folder)
    for n in (200, 300):
        streamspec.learn(new_model(), TEXTS[:n], state=tmp_path / "state", export=folder)
    assert stored(folder) == 300


def test_users_leave_every_snapshot_once_they_are_not_asked_for(tmp_path):
    votes = [
        x | {"user": f"voter{x['user']}", "winner": "left"}
        for x, _ in PlantedGroups().votes(30, 20)
    ]
    # No export may fall due by time, as it would while the kernels compile.
    options = {
        "state": tmp_path / "state",
        "export": tmp_path / "export",
        "checkpoint_seconds": 999,
    }
    for n, users in ((200, False), (300, True), (400, True), (400, False)):
        streamspec.learn(streamspec.MixedRankings(), votes[:n], export_users=users, **options)
        files = sorted((tmp_path / "export").glob("snapshot*"))
        assert any(b"voter7" in path.read_bytes() for path in files) == users
    assert [snapshot_number(path) for path in files] == [1, 1, 4, 4]
