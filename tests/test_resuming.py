"""Each record counts once, whatever happens to its file."""

import csv
import gzip
import random
import shutil
import sys
import threading
from pathlib import Path

import pandas as pd
import pytest
from running import new_model, stored, texts

import streamspec
from streamspec.errors import BadSource
from streamspec.records.source import Mark
from streamspec_connectors.files import inputs, resuming
from streamspec_connectors.files.source import FileSource

LINES = [f"record number {n}" for n in range(400)]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("logs").mkdir()


def write(name, lines):
    content = "".join(f"{line}\n" for line in lines).encode()
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)


def read(positions, path="logs", format="lines"):
    """Return the new records, and update the positions as a run would."""
    new = []
    for item in FileSource(path, format).read(positions):
        if not isinstance(item, Mark):
            new.append(item.value)
        positions[item.stream] = item.position
        if item.position is None:
            del positions[item.stream]
    return new


def to_format_2(positions):
    keys = ("records", "crc", "last_size", "first")
    return {each["path"]: {key: each[key] for key in keys} for each in positions.values()}


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("banner", [[], ["the service has started"]])
def test_any_history_of_appending_rotating_compressing_copying_and_moving(seed, banner):
    rng, positions, fresh = random.Random(seed), {}, iter(range(10**6))
    live, written, learnt = [*banner], [], []
    for step in range(25):
        more = [f"record {next(fresh)}" for _ in range(rng.choice([0, 1, 3, 40]))]
        written += more
        live += more
        write("logs/app", live)
        name = f"logs/{rng.choice('az')}{step}{rng.choice(['', '.gz'])}"
        match rng.choice(["rotate", "copy", "move", "nothing"]):
            case "rotate":
                write(name, live)
                live = [*banner]
                write("logs/app", live)
            case "copy":
                write(name, live)
            case "move" if old := sorted(set(Path("logs").iterdir()) - {Path("logs/app")}):
                path = rng.choice(old)
                path.rename(path.with_name(f"m{path.name}"))
        if rng.random() < 0.6:
            learnt += read(positions)
    learnt += read(positions)
    assert sorted(line for line in learnt if line not in banner) == sorted(written)


@pytest.mark.parametrize(
    "edited",
    [
        ["a new first row", *LINES[:100]],
        [*LINES[:50], "edited", *LINES[51:120]],
        LINES[40:140],
        LINES[:100][::-1],
        LINES[:95],
    ],
)
def test_an_edited_file_is_refused_and_blocks_no_other(edited):
    write("logs/a", LINES[:100])
    positions = {}
    read(positions)
    write("logs/a", edited)
    write("logs/b", LINES[200:])
    with pytest.raises(BadSource, match="logs/a has changed"):
        read(positions)
    assert sorted(each["records"] for each in positions.values()) == [100, 200]


def test_a_rotated_log_of_a_few_common_records_is_a_new_file():
    rng, positions = random.Random(0), {}
    for _ in range(30):
        votes = rng.choices(["a,b", "b,a", "a,c", "c,a"], k=200)
        write("logs/votes", votes)
        assert read(positions) == votes


def test_the_same_file_in_another_format_is_refused():
    write("logs/a", LINES)
    positions = {}
    read(positions)
    with pytest.raises(BadSource, match="other options, such as --columns, --format"):
        read(positions, format="whole")


def test_a_position_of_format_2_resumes_after_a_rotation():
    write("logs/app", LINES[:100])
    positions = {}
    read(positions)
    positions = to_format_2(positions)
    write("logs/app", ["a new first row", *LINES[:100]])
    with pytest.raises(BadSource, match="has changed"):
        read(positions)
    write("logs/app.1.gz", LINES[:120])
    write("logs/app", LINES[120:150])
    assert sorted(read(positions)) == sorted(LINES[100:150])
    write("logs/backup", LINES[:70])
    assert read(positions) == []


def test_the_oldest_files_that_are_gone_are_forgotten(monkeypatch):
    monkeypatch.setattr(resuming, "MAX_KNOWN_FILES", 3)
    positions = {}
    for n in range(8):
        write(f"logs/{n}", LINES[10 * n : 10 * n + 10])
        read(positions, f"logs/{n}")
        if n:
            Path(f"logs/{n}").unlink()
    assert [Path(each["path"]).name for each in positions.values()] == ["0", "6", "7"]


def test_a_finished_file_without_a_final_newline_is_learnt_whole(caplog):
    Path("logs/a").write_text("one\ntwo")
    positions = {}
    assert read(positions) == ["one", "two"]
    Path("logs/a").write_text("one\ntwo\nthree")
    assert read(positions) == ["three"]
    assert not caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says who has a file open")
def test_a_line_whose_writer_has_paused_waits_for_the_next_run(caplog):
    with Path("logs/a").open("wb", buffering=0) as file:
        file.write(b"one\ntw")
        positions = {}
        assert read(positions) == ["one"]
        assert "still being written" in caplog.text
        file.write(b"o\nthree")
        assert read(positions) == ["two"]
    assert read(positions) == ["three"]


def test_a_line_that_grows_while_it_is_read_waits_for_the_next_run(monkeypatch):
    def append(_):
        with Path("logs/a").open("a") as file:
            file.write("o\nthree\n")

    monkeypatch.setattr(inputs, "QUIET_SECONDS", threading.TIMEOUT_MAX)
    monkeypatch.setattr(inputs, "sleep", append)
    Path("logs/a").write_text("one\ntw")
    positions = {}
    assert read(positions) == ["one"]
    assert read(positions) == ["two", "three"]


@pytest.mark.parametrize(
    ("other", "is_shared"),
    [(LINES[:100], True), (LINES[:300], True), (LINES[:5], True), (LINES[:1] + LINES[200:], False)],
)
def test_two_models_share_a_file_by_its_content(other, is_shared):
    write("a", LINES[:100])
    write("b.gz", other)
    mine = {}
    read(mine, "a")
    theirs = {}
    read(theirs, "b.gz")
    assert bool(list(resuming.find_shared_files(mine, theirs))) == is_shared


def test_the_commands_count_a_rotated_log_once_and_refuse_to_merge_a_copy(run):
    lines = texts(150)
    write("logs/app.txt", lines[:100])
    run("learn topics logs --format lines -k 3 --state state")
    write("logs/app.1.txt.gz", lines[:120])
    write("logs/app.txt", lines[120:])
    shutil.move("logs", "archive")
    for _ in range(2):
        run("learn topics archive --format lines --state state")
        assert stored("state") == 150
    write("copy.txt", lines[120:])
    streamspec.learn(new_model(), "copy.txt", state="other")
    assert "app.txt would count twice" in run("merge state other --state both", code=1).err


def to_csv_with_quotes_once_grown(frame, name):
    frame.to_csv(name, index=False, quoting=csv.QUOTE_ALL if len(frame) > 40 else csv.QUOTE_MINIMAL)


@pytest.mark.parametrize(
    ("name", "export"),
    [
        ("a.csv", lambda frame, name: frame.to_csv(name, index=False)),
        ("a.csv", to_csv_with_quotes_once_grown),
        ("a.json", lambda frame, name: frame.to_json(name, orient="records")),
        ("a.jsonl", lambda frame, name: frame.to_json(name, orient="records", lines=True)),
        ("a.parquet", lambda frame, name: frame.to_parquet(name)),
    ],
)
def test_a_table_resumes_although_a_missing_value_has_turned_its_integers_into_floats(
    name, export, caplog
):
    rows, positions = [{"n": n, "text": LINES[n], "m": n} for n in range(40)], {}
    export(pd.DataFrame(rows), name)
    assert len(read(positions, name, None)) == 40
    before = dict(positions)
    export(pd.DataFrame([*rows, {"text": "new"}]), name)
    assert [row["text"] for row in read(positions, name, None)] == ["new"]
    assert not caplog.text
    other = {}
    read(other, name, None)
    assert list(resuming.find_shared_files(before, other))


def test_each_sheet_of_a_workbook_resumes_by_itself():
    def learn(sheet, **lengths):
        with pd.ExcelWriter("a.xlsx") as book:
            for title, n in lengths.items():
                pd.DataFrame({"text": [f"{title} {line}" for line in LINES[:n]]}).to_excel(
                    book, sheet_name=title
                )
        return streamspec.learn(new_model(), "a.xlsx", sheet=sheet, state="state").learnt

    assert learn("Jan", Jan=20, Feb=30) == 20
    assert streamspec.learn(new_model(), "a.xlsx", sheet="Feb", state="state").learnt == 30
    assert learn("*", Jan=22, Feb=33, Mar=4) == 9
