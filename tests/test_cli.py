"""The commands, as a user runs them."""

import csv
import gzip
import json
import os
import signal
import subprocess
import sys

import pytest
from planted import World, assert_same, fit

import streamspec
from streamspec.core.registry import get_task
from streamspec.pipeline.folder import locked

COMMAND = [sys.executable, "-m", "streamspec"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and terminals")


@pytest.fixture
def world():
    return World(3, prefix="word")


@pytest.fixture
def write(tmp_path, world):
    def write(name, n, field="text", mode="w"):
        with (tmp_path / name).open(mode) as file:
            for i, text in enumerate(world.texts(n)):
                print(json.dumps({"id": i, field: text}), file=file)
        return tmp_path / name

    return write


def shown(run, state="state"):
    return json.loads(run(f"show {state} --json").out)


@pytest.mark.parametrize("method", [m for m in get_task("topics").methods if m != "embedding"])
def test_learn_show_and_predict(run, write, world, method):
    world.ordered = method == "persistent"
    write("a.jsonl", 600)
    learnt = run(f"learn topics a.jsonl -k 3 --state state --method {method}")
    assert learnt.out == run("show state").out
    assert "Learnt 600 records" in learnt.err
    model = shown(run)
    assert model["n_seen"] == 600
    assert sum(topic["weight"] for topic in model["topics"]) == pytest.approx(1)
    owners = [{int(word[4:]) // 20 for word in topic["words"]} for topic in model["topics"]]
    assert sorted(map(list, owners)) == [[0], [1], [2]]

    answers = [json.loads(line) for line in run("predict state a.jsonl").out.splitlines()]
    assert [answer["id"] for answer in answers] == list(range(600))
    with open("a.jsonl") as file:  # noqa: PTH123
        python = streamspec.load("state")
        assert [a["topic"] for a in answers] == [
            python.predict_one(json.loads(x)["text"]) for x in file
        ]
    assert run("learn topics a.jsonl -k 3 --state state --export export").out == learnt.out
    assert shown(run, "export") == model
    other = "sparse" if method == "network" else "network"
    assert (
        f"method is {method}" in run(f"learn topics a.jsonl --state state --method {other}", 1).err
    )


def test_a_list_of_integers_is_a_record_only_for_persistent_topics(run, world, tmp_path):
    world.ordered, world.words = True, list(range(80))
    lines = (json.dumps({"events": tokens}) for tokens in world.documents(600))
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    learn = "learn topics a.jsonl -k 3 --field events"
    assert "a list of tokens holds strings" in run(learn, code=1).err
    assert "3 of 3" in run(f"{learn} --method persistent --boundaries pairs --state state").out
    assert run("predict state a.jsonl").out.count('"shares"') == 600


def test_the_tokenizer_and_the_field_travel_with_the_model(run, world, tmp_path):
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["body"], *([text.upper()] for text in world.texts(400))])
    (tmp_path / "stop.txt").write_text("word1 word2")
    run("learn topics a.csv -k 3 --state state --field body --keep-case --stop-words stop.txt")
    streamspec.load("state").snapshot().save("snapshot")
    assert {"WORD1", "WORD3"} & set(streamspec.load("snapshot").words) == {"WORD3"}
    (tmp_path / "b.csv").write_text("body\nWORD3 WORD4\nword3 word4\n")
    for model in ("state", "snapshot --field body"):
        known, unknown = map(json.loads, run(f"predict {model} b.csv").out.splitlines())
        assert max(known["shares"].values()) > 0.8
        assert (unknown["topic"], unknown["shares"], unknown["novelty"]) == (None, {}, 1)


def test_bad_records_are_set_aside(run, write, tmp_path):
    with write("a.jsonl", 100).open("ab") as file:
        file.write(b'{"text": "cut\n\xff\n{"text": 7}\n{"body": "x"}\n{"text": ""}\n')
    write("a.jsonl", 100, mode="a")
    assert "Set aside 4 bad records" in run("learn topics a.jsonl -k 3 --state state").err
    assert shown(run)["n_seen"] == 201
    assert "Skipped 205 records" in run("learn topics a.jsonl --state state").err
    rejected = tmp_path / "state/rejected.jsonl"
    entries = [json.loads(line) for line in rejected.read_text().splitlines()]
    assert [entry["position"] for entry in entries] == [f"a.jsonl:{n}" for n in range(101, 105)]
    assert entries[2]["reason"] == "the field 'text' holds 7, not text"
    assert os.name != "posix" or rejected.stat().st_mode & 0o777 == 0o600
    answers = [json.loads(line) for line in run("predict state a.jsonl").out.splitlines()]
    assert [i for i, answer in enumerate(answers) if "error" in answer] == [100, 101, 102, 103]


def test_the_list_of_bad_records_is_capped(run, write, tmp_path, monkeypatch):
    monkeypatch.setattr("streamspec.pipeline.sink.MAX_REJECTED_BYTES", 1000)
    write("a.jsonl", 10)
    write("a.jsonl", 50, "other", "a")
    assert "Set aside 50" in run("learn topics a.jsonl --state state").err
    assert 0 < (tmp_path / "state/rejected.jsonl").stat().st_size <= 1000


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", b'{"body": "some words"}', "no field 'text' (the fields are 'body')"),
        ("a.csv", b"id,body\n1,some words", "no field 'text' (the fields are 'id', 'body')"),
        ("a.csv", b"id,text\n", "it is empty"),
        ("a.txt", b"", "it is empty"),
        ("a.txt", b"1 2 3\n4 5 6", "no words"),
        ("a.txt", "some words".encode("utf-16"), "--encoding"),
        ("a.gz", gzip.compress(b"some words", mtime=0)[:-9], "cannot read a.gz"),
    ],
)
def test_a_file_with_no_usable_record_is_an_error(run, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert cause in run(f"learn topics {name} --state state", code=1).err
    assert "there is no model" in run("show state", code=1).err


def test_an_error_in_one_source_loses_nothing_of_the_others(run, write):
    write("a.jsonl", 100)
    write("b.jsonl", 50, "body")
    run("learn topics a.jsonl b.jsonl -k 3 --state state", code=1)
    assert shown(run)["n_seen"] == 100
    run("learn topics a.jsonl b.jsonl --field body --state state")
    assert shown(run)["n_seen"] == 150


def test_a_mistyped_field_or_a_half_written_line_loses_nothing(run, write):
    path = write("a.jsonl", 400)
    whole = path.read_bytes()
    path.write_bytes(whole[: whole.index(b'{"id": 200') + 30])
    for _ in range(2):
        assert "Set aside 1 bad" in run("learn topics a.jsonl -k 3 --state state").err
    assert len(path.with_name("state").joinpath("rejected.jsonl").read_text().splitlines()) == 1
    path.write_bytes(whole)
    assert "no field 'txt'" in run("learn topics a.jsonl --field txt --state state", code=1).err
    run("learn topics a.jsonl --state state")
    assert shown(run)["n_seen"] == 400


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("missing.txt", "no file or folder missing.txt"),
        ("a.jsonl -k 0", "n_topics must be"),
        ("a.jsonl --l1 1", "--l1 does not apply to --method anchor, but only to nmf"),
        ("a.jsonl --method persistent --min-length 3", "has no word options"),
        ("a.jsonl --method stable --prior-parameter 2", "at most 0.99"),
        ("a.jsonl --half-life soon", "--half-life takes"),
        ("a.jsonl --half-life 7d", "--time-field"),
        ("a.jsonl --half-life 7d --time-field when", "no field 'when'"),
        ("a.jsonl --encoding klingon", "no encoding"),
        ("a.jsonl --stop-words missing.txt", "missing.txt"),
    ],
)
def test_bad_options(run, write, options, cause):
    write("a.jsonl", 3)
    assert cause in run(f"learn topics {options}", code=1).err


def test_each_record_counts_once_over_several_runs(run, write):
    write("a.jsonl", 300)
    run("learn topics a.jsonl a.jsonl -k 3 --state state")
    first = shown(run)
    run("learn topics a.jsonl -k 3 --state state")
    assert shown(run) == first
    write("a.jsonl", 200, mode="a")
    run("learn topics . --state state")
    assert (first["n_seen"], shown(run)["n_seen"]) == (300, 500)
    path = write("a.jsonl", 1, mode="a")
    path.write_text(path.read_text().replace('{"id": 250', '{"id": 0'))
    assert "has changed" in run("learn topics a.jsonl --state state", code=1).err


def test_options_that_contradict_the_model_and_a_second_writer_are_refused(run, write, tmp_path):
    write("a.jsonl", 10)
    run("learn topics a.jsonl -k 3 --state state")
    error = run("learn topics a.jsonl -k 4 --keep-case --method tensor --state state", code=1).err
    assert "method is anchor, not tensor; n_topics is 3, not 4; lowercase is True" in error
    with locked(tmp_path / "state"):
        assert "another streamspec" in run("learn topics a.jsonl --state state", code=1).err


def test_a_half_life_in_event_time(run, world, tmp_path):
    with (tmp_path / "a.jsonl").open("w") as file:
        for when, shares in (
            ("2030-01-01", [1, 0, 0]),
            (1_894_665_600, [0, 1, 0]),
            (2030, [0, 0, 1]),
        ):
            for text in world.texts(300, shares, 0):
                print(json.dumps({"text": text, "when": when}), file=file)
    result = run("learn topics a.jsonl -k 3 --state state --half-life 1w --time-field when")
    assert "Set aside 300" in result.err
    assert [topic["weight"] for topic in shown(run)["topics"]] == pytest.approx(
        [0.8, 0.2], abs=0.02
    )


def test_merge(run, write, world):
    for name, k in (("a", 3), ("b", 3), ("c", 4)):
        write(f"{name}.jsonl", 400)
        run(f"learn topics {name}.jsonl -k {k} --state {name}")
    run("merge a b --state both")
    assert (shown(run, "both")["n_seen"], shown(run, "b")["n_seen"]) == (800, 400)
    assert world.error(streamspec.load("both")) < 0.15
    assert "Skipped 400" in run("learn topics b.jsonl --state both").err
    assert "would count twice" in run("merge both a --state again", code=1).err
    assert "different models" in run("merge a a/model.safetensors --state again", code=1).err
    write("a.jsonl", 50)  # the same path, as on another machine
    run("learn topics a.jsonl -k 3 --state elsewhere")
    run("merge a elsewhere --state two-machines")
    assert "n_topics is 3 here and 4 there" in run("merge a c --state again", code=1).err
    assert "already holds a model" in run("merge a b --state both", code=1).err


def test_a_model_that_is_not_ready_says_so(run, tmp_path):
    (tmp_path / "a.txt").write_text("two words\n")
    assert "no topics yet" in run("learn topics a.txt --state state").out
    assert (shown(run)["ready"], shown(run)["topics"]) == (False, [])
    assert "no topics yet" in run("predict state a.txt", code=1).err


def test_a_model_from_python_is_shown_with_its_tokens_as_text(run, write):
    fit(streamspec.AnchorTopics(1), World(1, prefix="\x1b[2J[bold]").documents(200)).save("model")
    out = run("show model").out
    assert "\\x1b[2J[bold]" in out
    assert "\x1b" not in out
    write("a.jsonl", 1)
    assert "learnt from word counts" in run("predict model a.jsonl", code=1).err


@pytest.mark.thorough
def test_compressed_standard_input(write, tmp_path):
    piped = gzip.compress(write("a.jsonl", 300).read_bytes())
    learn = [*COMMAND, "learn", "topics", "-", "-k", "3", "--state", tmp_path / "state"]
    subprocess.run(learn, input=piped, check=True)
    predict = [*COMMAND, "predict", tmp_path / "state"]
    with subprocess.Popen(predict, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b"word0 word1 word2\n")
        process.stdin.flush()
        answer = json.loads(process.stdout.readline())  # before the input has ended
    assert answer["topic"] == streamspec.load(tmp_path / "state").predict_one("word0 word1 word2")


@pytest.mark.thorough
@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_stopped_run_resumes_to_the_same_model(run, write, tmp_path, name):
    write("a.jsonl", 1500)
    learn = "learn topics a.jsonl -k 3 --checkpoint-every 200 --state"
    stop_inside_a_record = f"""
import os, signal, streamspec.cli
from streamspec.pipeline.text_batch import TextBatch
add = TextBatch.add
def stopping(self, record):
    if record.where == "a.jsonl:701":
        os.kill(os.getpid(), signal.{name})
    return add(self, record)
TextBatch.add = stopping
streamspec.cli.main()
"""
    stopped = subprocess.run([sys.executable, "-c", stop_inside_a_record, *learn.split(), "state"])
    killed = name == "SIGKILL"
    assert stopped.returncode == (-signal.SIGKILL if killed else 130)
    assert shown(run)["n_seen"] == (600 if killed else 701)
    run(f"{learn} state")
    run(f"{learn} unbroken")
    assert_same(streamspec.load("state").snapshot(), streamspec.load("unbroken").snapshot())


@pytest.mark.thorough
@posix_only
def test_a_terminal_gets_a_progress_bar(write):
    ours, theirs = os.openpty()
    command = [*COMMAND, "learn", "topics", write("a.jsonl", 100)]
    environment = os.environ | {"TERM": "xterm"}
    seen = b""
    with subprocess.Popen(command, stderr=theirs, stdout=subprocess.DEVNULL, env=environment):
        os.close(theirs)
        while b"Learnt" not in seen and (more := os.read(ours, 65536)):
            seen += more
    os.close(ours)
    assert "━" in seen.decode()
    assert b" 100 records" in seen.partition(b"Learnt")[0]


def test_help_does_not_wait_for_the_numerics():
    probe = """
import sys, streamspec.cli
streamspec.cli.create_app()
sys.exit(bool({"numpy", "river"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", probe]).returncode == 0


@pytest.mark.thorough
def test_it_runs_where_no_cache_can_be_written(world):
    # With this locator alone, numba finds no place for the cache of a module in a file.
    environment = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    command, text = [*COMMAND, "learn", "topics", "-", "-k", "3"], "\n".join(world.texts(300))
    out = subprocess.run(
        command, input=text.encode(), env=environment, stdout=subprocess.PIPE
    ).stdout
    assert b"3 of 3 topics" in out


@pytest.mark.thorough
def test_the_demo(run):
    topics = [set(line.split()[2:]) for line in run("demo").out.replace(",", "").splitlines()[1:-1]]
    assert len(topics) == 20
    words = set().union(*topics)
    assert all(word.replace("-", "").isalpha() for word in words)
    assert not words & {"the", "of", "and", "shall", "upon", "which"}
    pairs = [
        "gold silver",
        "army navy",
        "court courts",
        "health care",
        "treaty states",
        "world peace",
    ]
    assert sum(any(set(pair.split()) <= topic for topic in topics) for pair in pairs) >= 3


@pytest.mark.parametrize(
    ("learn", "good", "field"),
    [
        ("topics --time-field t --half-life 1d", {"text": "two words", "t": 2e9}, "t"),
        ("rankings", {"left": "a", "right": "b", "winner": "left"}, "winner"),
        ("ratings", {"user": "u", "item": "a", "rating": 3}, "rating"),
        ("experts --target y", {"x": 1.5, "y": 2}, "y"),
    ],
)
def test_a_rejected_value_is_whole_only_in_the_private_file(run, tmp_path, learn, good, field):
    records = [good, good | {field: "hunter2pw"}, good]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    result = run(f"learn {learn} a.jsonl --state state")
    assert "'hunt…'" in result.err
    assert "hunter2pw" not in result.err + result.out
    assert "hunter2pw" in (tmp_path / "state" / "rejected.jsonl").read_text()


def test_the_first_row_of_a_table_without_a_header_is_not_shown_whole(run, tmp_path):
    (tmp_path / "a.csv").write_text("ann@example.com,hunter2pw\nbob@example.com,swordfish\n")
    assert "(the fields are 'ann@exa…', 'hunt…')" in run("learn topics a.csv", code=1).err


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.js", '// exported\n/* by\n us */\nvar x = [{"text": "fig"}, {"text": "pear"}];', ""),
        ("a.json", '[[1, "fig"], [2, "pear"]]', "--columns id,text"),
        (
            "a.csv",
            'text,t\nfig,/Date(1706693400000)/\npear,"Jan 31, 2024 @ 09:30:00.000"\n',
            "--time-field t --half-life 1d",
        ),
    ],
)
def test_more_ways_in_which_records_are_saved(run, tmp_path, name, content, options):
    (tmp_path / name).write_text(content)
    run(f"learn topics {name} {options} --state state")
    model = streamspec.load(tmp_path / "state")
    assert set(model._state.corpus.vocabulary.words) == {"fig", "pear"}
    assert model._learner.clock.recent == [1706693400] * 2 * ("time" in options)


@pytest.mark.parametrize(
    ("line", "kind"),
    [('09:30 stdout F {"text": "fig"}', "JSON with other text"), ("[[posts]]", "TOML")],
)
def test_structured_lines_are_not_taken_for_prose(run, tmp_path, line, kind):
    (tmp_path / "a.log").write_text(f"{line}\n" * 5)
    assert f"it is {kind}" in run("learn topics a.log", code=1).err
