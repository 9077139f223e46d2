import json
import queue
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from running import at_each_step, daemon, eventually, new_model, stored, texts
from test_docs import read_blocks, run_page

import streamspec
from streamspec.pipeline import edits
from streamspec.pipeline.folder import Checkpoint, locked
from streamspec.topics.curation.choices import Curation, Edit

TEXTS = texts(300)


@pytest.fixture
def state(run):
    streamspec.learn(new_model(), TEXTS, state="state")
    return Path("state")


def notes(model):
    return [event.label for event in model.events if event.kind == "curated"]


def test_the_command_edits_a_stored_model_and_undoes_that(run, state):
    Path("words.txt").write_text("word2\nword3\n")
    _, out, err = run(
        "curate state --name 1=[b]Lost --join 1,0 --hide 2 "
        "--stop-words word1,Word4 --stop-words words.txt"
    )
    assert err.splitlines()[:3] == ['Named id 1 "[b]Lost".', "Joined ids 1, 0.", "Hid id 2."]
    assert out == run("show state").out == run("curate state").out
    assert 'Topic 1 "[b]Lost" joins 1, 0.\nTopic 2 is hidden: word' in out
    assert "Stop words: word1, word2, word3, word4." in out
    (topic,) = json.loads(run("show state --json").out)["topics"]
    assert (topic["id"], topic["label"]) == (1, "[b]Lost")
    assert "hid id 2" in run("events state --kind curated").out
    assert "already" in run("curate state --hide 2").err

    run(
        "curate state --separate 1 --unname 1 --unhide 2 "
        "--remove-stop-words word1,word2,word3,word4 --refresh"
    )
    assert streamspec.load(state).curation == Curation()
    assert not edits.list_requests(state)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("state --name 0=Fine --hide 9", "no topic 9: the ids are 0, 1, 2. Nothing was changed"),
        ("state --name Lost", "--name takes ids"),
        ("state --name 0", "an id and a name"),
        ("state --join 0", "two or more"),
        ("state --stop-words missing.txt", "no file missing.txt"),
        ("state/model.safetensors --hide 0", "no state folder"),
        ("missing --hide 0", "no model at missing"),
    ],
)
def test_a_bad_command_changes_nothing(run, state, options, message):
    assert message in run(f"curate {options}", code=1).err
    assert streamspec.load(state).curation == Curation()
    assert not edits.list_requests(state)


@pytest.mark.parametrize("seed", ["First=word1", "word1"])
def test_a_seed_that_is_given_again_leaves_later_names_alone(run, seed):
    Path("texts.txt").write_text("\n".join(TEXTS) + "\n")
    command = f"learn topics texts.txt -k 3 --state state --seed-topic {seed}"
    run(command)
    other = streamspec.load("state").snapshot().ids[1]
    run(f"curate state --name 0=Renamed --join {other},0=Both")
    before = streamspec.load("state").curation
    assert f'"Both" joins {other}, 0; it has 0 seeded with word1.' in run(command).out
    assert streamspec.load("state").curation == before


def test_learn_takes_seeds_on_the_first_run_and_again(run):
    Path("texts.txt").write_text("\n".join(TEXTS) + "\n")
    command = "learn topics texts.txt -k 3 --state state --seed-topic First=word1,word2"
    for more in ("", "", " --seed-topic word30 --seed-topic Absent=zebra"):
        out = run(command + more).out
        assert 'Topic 0 "First" is seeded with word1, word2.' in out
    assert '"Absent" is seeded with zebra; it waits for five documents' in out
    model = streamspec.load("state")
    assert [model.predict_one(word) for word in ("word5", "word35")] == [
        0,
        model.curation.seeds[1].id,
    ]


def test_racing_edits_reach_an_idle_run_and_its_export(run, state, quick_timer):
    records, model = queue.Queue(), new_model()
    with daemon(model, iter(records.get, None), state=state, export="export") as summary:
        try:
            eventually(lambda: model.n_seen)  # so the run has the lock
            requests = [edits.submit(state, [Edit("name", [i], f"Topic {i}")]) for i in range(3)]
            with ThreadPoolExecutor(3) as pool:
                assert all(pool.map(edits.wait_for, requests, [60] * 3))
            assert "no topic 9" in run("curate state --hide 9", code=1).err
            records.put(TEXTS[0])
            assert "Topic 2" in run("curate state --hide 1").out
            eventually(lambda: stored("export") and streamspec.load("export").ids == (0, 2))
            assert not summary.done()
        finally:
            records.put(None)
    summary.result()
    assert model.snapshot().names == streamspec.load("export").names == {0: "Topic 0", 2: "Topic 2"}
    assert (streamspec.load(state).n_seen, len(notes(streamspec.load(state)))) == (301, 4)


def test_an_edit_is_applied_once_whenever_its_process_is_killed(state, monkeypatch):
    # If either were applied twice, the second seed would get another id.
    request = edits.submit(state, [Edit("seed", words=["zebra"]), Edit("unseed", [3])])
    remains = []

    def kill(_):
        remains.append(shutil.copytree(state, f"killed{len(remains)}"))

    with at_each_step(monkeypatch, kill):
        edits.wait_for(request, 0)
    assert {bool(Checkpoint.read(Path(each)).edits) for each in remains} == {False, True}
    for folder in remains:
        model = new_model()
        streamspec.learn(model, TEXTS[:1], state=folder)
        assert notes(model) == ["seeded id 3 with zebra", "took the seed of id 3 away"]
        assert not edits.list_requests(Path(folder))


def test_an_edit_waits_for_a_writer_that_does_not_answer(run, state, monkeypatch):
    monkeypatch.setattr("streamspec.cli.editing.WAIT_SECONDS", 0)
    (state / "edit-0-0.json").write_text("[[")
    with locked(state):
        assert "The edit waits in" in run("curate state --name 0=Early", code=1).err
    run("curate state --name 1=Late")
    assert streamspec.load(state).snapshot().names == {0: "Early", 1: "Late"}


def test_edits_from_python_and_from_the_command_both_outlast_a_resumption(run, state):
    model = streamspec.load(state)
    model.name_topic(0, "Python")
    run("curate state --name 1=Shell")
    streamspec.learn(model, TEXTS[:5], state=state)
    assert streamspec.load(state).snapshot().names == {0: "Python", 1: "Shell"}
    run("curate state --name 0=Renamed")
    streamspec.learn(model, TEXTS[:5], state=state)
    assert model.snapshot().names == {0: "Renamed", 1: "Shell"}


def test_the_documented_reader_follows_the_curation(run, state):
    run("curate state --join 2,0=Both --hide 1 --stop-words word1")
    streamspec.learn(new_model(), TEXTS[:1], state=state, export="export")
    reader, snapshot = run_page("docs/export-topics.md"), streamspec.load("export")
    assert [topic["label"] for topic in reader["model"]["topics"]] == ["Both"]
    for text in TEXTS[:10]:
        expected = {2: snapshot.transform_one(text)["topic_2"]}
        assert reader["shares"](snapshot.tokenizer(text)) == pytest.approx(expected, abs=1e-3)


def test_the_page_on_curation(run, capsys):
    run_page("docs/curation.md")
    assert capsys.readouterr().out == "Cards\nFees\nNone\n"
    commands = read_blocks("docs/curation.md", "sh")[0].replace("streamspec ", "").splitlines()
    *_, events = map(run, commands)
    assert "separated ids 1, 2" in events.out
