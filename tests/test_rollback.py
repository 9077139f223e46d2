"""A state folder's earlier checkpoints: thinning, the fallback from damage, and rollbacks."""

import errno
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from planted import NAMES, World
from regimes import PlantedExperts
from running import (
    ask,
    daemon,
    eventually,
    free_port,
    images_of_kills,
    new_model,
    stop_timers,
    stored,
    texts,
)
from voting import PlantedGroups

import streamspec
from streamspec import BadFile, list_checkpoints, roll_back
from streamspec.errors import DamagedFile
from streamspec.pipeline.folder import locked
from streamspec.pipeline.outbox import Outbox
from streamspec.storage import files, history

TEXTS = texts(300)
OTHERS = World(3, prefix="other").texts(900)
MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
MODEL = Path("state/model.safetensors")


def learn(stream=TEXTS, **options):
    options = {"state": "state", "export": "export", "checkpoint_every": 100} | options
    return streamspec.learn(new_model(), stream, **options)


@pytest.fixture(scope="module", autouse=True)
def _no_timed_checkpoints():
    with pytest.MonkeyPatch.context() as patch:
        stop_timers(patch)
        yield


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    learn(state=folder / "state", export=folder / "export")
    return folder


@pytest.fixture
def state(original, run):
    """The working folder gets a state with checkpoints of 100, 200, 300 and 300 records."""
    shutil.copytree(original, ".", dirs_exist_ok=True)
    learn()  # which has nothing to learn, but tells the copy where its export is
    return Path("state")


def learn_changing(stream, **options):
    streamspec.learn(model := new_model(half_life=200), stream, state="state", **options)
    return model


def assert_same_topics(a, b):
    assert a.ids == b.ids
    np.testing.assert_array_equal(a.topic_word, b.topic_word)


def summary(folder="state"):
    return [(each.number, each.status, each.n_seen) for each in list_checkpoints(folder)]


def latest():
    return json.loads(Path("export/latest.json").read_text())


def sent():
    return [json.loads(line) for line in Path("events").read_text().splitlines()]


def flip(path, at=-1):
    with path.open("r+b") as file:  # in place
        file.seek(at, os.SEEK_END if at < 0 else os.SEEK_SET)
        byte = file.read(1)
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte[0] ^ 4]))


# Thinning


@pytest.mark.parametrize(
    ("interval", "duration"),
    [(MINUTE / 4, 1.5 * DAY), (MINUTE, 20 * DAY), (HOUR, 200 * DAY), (DAY, 50 * DAY)],
    ids=str,
)
def test_recent_and_old_checkpoints_stay_at_any_rate(interval, duration):
    start, times = datetime(2024, 1, 1), []
    for step in range(duration // interval):
        times.insert(0, start + step * interval)
        if len(times) > 8:
            del times[history.choose_to_drop(times)]
        if step % 50 == 49:
            ages = [times[0] - time for time in times]
            assert ages[1] == interval
            assert min(step * interval, 7 * DAY) <= ages[-1] <= 14 * DAY
            for wanted in (10 * MINUTE, HOUR, DAY):
                if interval <= wanted <= step * interval:
                    assert min(age for age in ages if age >= wanted) <= 16 * wanted


@pytest.mark.parametrize("keep", [3, 4, 5])
def test_no_checkpoint_stays_for_ever(keep):
    times = []
    for step in range(100 * 24):
        times.insert(0, datetime(2024, 1, 1) + step * HOUR)
        if len(times) > keep:
            del times[history.choose_to_drop(times)]
        assert times[0] - times[-1] <= 14 * DAY


@pytest.mark.parametrize("keep", [1, 2, 3])
def test_every_writer_keeps_as_many_as_the_last_run_asked(run, keep):
    learn(keep_checkpoints=keep, checkpoint_every=50)
    run("curate state --name 0=Zero")
    listed = list_checkpoints("state")
    assert [each.n_seen for each in listed] == [300, 300, 50][:keep]
    assert {each.path.stat().st_mode & 0o077 for each in listed} == {0} or os.name != "posix"


def test_a_file_system_without_hard_links_gets_copies(run, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    learn(TEXTS[:150])
    roll_back("state", 1)
    assert summary()[2:] == [(2, "abandoned", 150), (1, "earlier", 100)]
    assert stored("state") == 100


def test_the_history_is_not_read_as_records(run):
    Path("a.txt").write_text("\n".join(TEXTS[:150]) + "\n")
    summaries = [learn(".", state=".", export=None, format="lines") for _ in range(2)]
    shutil.copytree(".", "backup", ignore=shutil.ignore_patterns("*.txt"))
    summaries.append(learn(".", state="other", export=None, format="lines"))
    assert [(each.learnt, each.rejected) for each in summaries] == [(150, 0), (0, 0), (150, 0)]


# Damage

DAMAGE = {
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "flipped": flip,
    "empty": lambda path: os.truncate(path, 0),
    "missing": Path.unlink,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_falls_back_and_replays(run, state, caplog, damage):
    expected = streamspec.load(state).snapshot()
    DAMAGE[damage](MODEL)
    content = MODEL.read_bytes() if MODEL.exists() else None
    assert "`streamspec checkpoints state`" in run("show state", code=1).err
    previous = history.list_kept(state)[0].path
    assert "already holds" in run(f"resize {previous} -k 2 --state state", code=1).err
    flip(previous)
    assert learn().learnt == 100
    assert "Going on from checkpoint 2, of 20" in caplog.text
    assert_same_topics(streamspec.load(state).snapshot(), expected)
    aside = [each.path.read_bytes() for each in history.list_kept(state) if each.is_damaged]
    assert aside[:-1] == ([] if content is None else [content])
    assert stored("export") == 300


def test_any_flipped_bit_of_a_header_is_damage_or_harmless(state):
    content, notes = MODEL.read_bytes(), files.read(MODEL)[1]
    version = content.index(b'"streamspec_format":"') + len('"streamspec_format":"')
    for at in {*range(9), *range(9, 8 + int.from_bytes(content[:8], "little"), 17)} - {version}:
        flip(MODEL, at)
        with suppress(DamagedFile):
            assert files.read(MODEL)[1] == notes
        flip(MODEL, at)


def test_a_newer_release_is_not_damage_but_can_be_rolled_back(run, state, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(files, "FORMAT_VERSION", files.FORMAT_VERSION + 1)
        run("curate state --name 0=Zero")
    content = MODEL.read_bytes()
    with pytest.raises(BadFile, match="upgrade streamspec"):
        learn()
    assert summary()[0] == (5, "unreadable", None)
    assert roll_back(state, 4).replaced.path.read_bytes() == content
    assert streamspec.load(state).curation.names == {0: "Zero"}


def test_a_file_that_cannot_be_opened_does_not_keep_the_others_from_use(run, state, monkeypatch):
    path, real_open = history.list_kept(state)[0].path, Path.open

    def open_or_fail(self, *arguments, **options):
        if self == path:
            raise OSError(errno.EIO, "Input/output error", str(path))
        return real_open(self, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_or_fail)
    listing = run("checkpoints state")
    assert "unreadable" in listing.out
    assert path.name in listing.err
    run("rollback state --to 1")
    assert stored(state) == 100


def test_a_folder_without_a_sound_checkpoint_is_left_as_it_is(state):
    paths = [each.path for each in list_checkpoints(state)]
    for path in paths:
        flip(path)
    with pytest.raises(BadFile, match=r"checksum.*No earlier checkpoint"):
        learn()
    assert [each.path for each in list_checkpoints(state)] == paths


def test_a_fallback_does_not_undo_a_rollback(state):
    roll_back(state, 1, skip=True)
    flip(MODEL)
    assert (learn().learnt, stored(state)) == (0, 100)
    for each in list_checkpoints(state):
        if each.number > 4 and each.status != "damaged":
            flip(each.path)
    assert learn(TEXTS[:100]).learnt == 0
    assert stored(state) == 100  # and not the 300 of an abandoned one


# Rollbacks


def test_the_commands_list_roll_back_and_undo(run, state):
    assert run("checkpoints state").out.splitlines()[1].split()[4::4] == ["300", "current"]
    listed = json.loads(run("checkpoints state --json").out)
    assert [each["n_seen"] for each in listed] == [300, 300, 200, 100]
    before, number = streamspec.load(state).snapshot(), latest()["number"]
    assert "To undo this: streamspec rollback state --to 4" in run("rollback state --to 1").err
    assert (stored(state), stored("export"), latest()["number"]) == (100, 100, number + 1)
    assert [each[1] for each in summary()] == ["current", "earlier", *["abandoned"] * 3, "earlier"]
    assert "could count twice" in run("rollback state --to 3 --skip", code=1).err
    assert "undo that" in run("rollback state --to 1 --skip", code=1).err
    run("rollback state --to 4")
    assert (stored(state), stored("export"), latest()["number"]) == (300, 300, number + 2)
    assert_same_topics(streamspec.load(state).snapshot(), before)
    assert "leaves out the 100 records" in run("rollback state --to 2 --skip").err
    assert (learn([*TEXTS, *TEXTS[:7]]).learnt, stored(state)) == (7, 207)


def test_a_replay_gives_the_model_of_an_unbroken_run(state):
    expected = streamspec.load(state).snapshot()
    roll_back(state, 1)
    assert learn().learnt == 200
    assert_same_topics(streamspec.load(state).snapshot(), expected)
    assert streamspec.load("export").events[-1].kind == "restored"


def test_a_time_stands_for_the_newest_checkpoint_by_then(run, state):
    now = datetime.now(UTC)
    for file, days in zip(history.list_kept(state), (1, 3, 5), strict=True):
        file.path.rename(file.path.with_stem(file._replace(saved=now - days * DAY).name))
    assert "checkpoint 2," in run("rollback state --to 2d").err
    assert roll_back(state, HOUR).restored.number == 2  # 3 has been abandoned
    assert roll_back(state, (now - 4 * DAY).replace(tzinfo=None)).restored.number == 1


def test_a_refused_rollback_changes_nothing(run, state):
    streamspec.learn(new_model(), TEXTS[:10], export="foreign")
    flip(history.list_kept(state)[0].path)
    before = {path: path.read_bytes() for path in Path().rglob("[!.]*.*")}
    for arguments, message in [
        ("state --to 9", "the numbers are 1, 2, 3, 4"),
        ("state --to 4", "is the current one"),
        ("state --to 3", "is damaged"),
        ("state --to 2001-01-01", "the oldest is of"),
        ("state --to soon", "--to takes"),
        ("state --to 999999y", "--to takes"),
        ("state --to 1 --export foreign", "no export of this model"),
        ("export --to 1", "no state folder"),
        ("nowhere --to 1", "no state folder"),
    ]:
        assert message in run(f"rollback {arguments}", code=1).err
    for folder, message in [("state", "stop it, roll back"), ("export", "another streamspec")]:
        with locked(Path(folder)):
            assert message in run("rollback state --to 1", code=1).err
    assert {path: path.read_bytes() for path in Path().rglob("[!.]*.*")} == before


def test_a_copy_of_a_state_does_not_publish_for_the_original(state):
    shutil.copytree(state, "copy")
    assert (roll_back("copy", 1).export, stored("export")) == (None, 300)
    roll_back("copy", 2, export="export")
    assert stored("export") == 200


def test_an_export_that_began_later_follows_and_reuses_no_number(run):
    learn(TEXTS[:150], export=None)
    learn()
    number = latest()["number"]
    for path in Path("export").glob("snapshot-*"):
        path.unlink()
    roll_back("state", 1)
    assert (stored("export"), latest()["number"]) == (100, number + 1)


def test_abandoned_checkpoints_outlast_thinning_for_a_week(state, monkeypatch):
    roll_back(state, 1)
    learn(TEXTS[:200], keep_checkpoints=1)
    assert [each[1] for each in summary()] == ["current", *["abandoned"] * 3]
    later = time.time() + 8 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    learn(keep_checkpoints=1)
    assert [each[1:] for each in summary()] == [("current", 300)]


@pytest.mark.parametrize("is_damaged", [pytest.param(False, marks=pytest.mark.thorough), True])
def test_ids_and_event_numbers_are_never_reused_and_names_stay(run, is_damaged):
    learn_changing(TEXTS, events="events")
    run("curate state --name 0=Zero")
    learn_changing(OTHERS, events="events")
    before = streamspec.load("state")
    newest = max(before.snapshot().ids)
    assert newest > 2
    run(f"curate state --name {newest}=Other --stop-words word1")
    last = streamspec.load("state").events[-1].number
    left_by_a_crash = Outbox(Path("state/outbox.sqlite"), last)
    left_by_a_crash.add(["file 1"], [{"number": last + 1, "kind": "never saved"}])
    left_by_a_crash.close()
    if is_damaged:
        for each in list_checkpoints("state"):
            if each.n_seen > 300:
                flip(each.path)
    else:
        roll_back("state", next(c.number for c in list_checkpoints("state") if c.n_seen == 300))
    n_sent = len(sent())
    learn_changing(World(3, prefix="third").texts(900), events="events")
    restored, *later = sent()[n_sent:]
    assert (restored["kind"], restored["number"], restored["n_seen"]) == ("restored", last + 1, 300)
    assert min(event["id"] for event in later if event["kind"] == "born") > newest
    numbers = [event["number"] for event in sent()]
    assert numbers == sorted(set(numbers))
    curation = streamspec.load("state").curation
    assert (curation.names, curation.stop_words) == ({0: "Zero", newest: "Other"}, ("word1",))


@pytest.mark.thorough
def test_the_next_run_sends_the_event_of_a_rollback_once(state, monkeypatch):
    real = Outbox.add

    def add_late(self, *arguments):
        eventually(lambda: self._changed._waiters)  # the sender has found nothing, and waits
        real(self, *arguments)

    monkeypatch.setattr(Outbox, "add", add_late)
    roll_back(state, 1, skip=True)
    assert [learn(events="events").learnt for _ in range(2)] == [0, 0]
    assert [event["kind"] for event in sent()] == ["restored"]


def test_the_page_rolls_back(run):
    page = Path(__file__).parents[1] / "docs/rollback.md"
    exec(page.read_text("utf-8").split("```python")[1].split("```")[0], names := {"stream": TEXTS})
    assert (names["topics"].n_seen, names["done"].replaced.n_seen) == (100, 300)


@pytest.mark.thorough
def test_a_named_topic_that_is_learnt_again_gets_its_id_back(run):
    stream = [*TEXTS, *OTHERS[:20]]  # so that the earlier vocabulary has the words
    learn_changing(stream)
    expected = learn_changing([*stream, *OTHERS]).snapshot()
    named = max(expected.ids)
    run(f"curate state --name {named}=Other")
    roll_back("state", 1)
    assert named not in streamspec.load("state").snapshot().ids
    snapshot = learn_changing([*stream, *OTHERS]).snapshot()
    assert snapshot.labels()[named] == "Other"
    answers = [[each.predict_one(t) == named for t in OTHERS[:30]] for each in (snapshot, expected)]
    assert answers[0] == answers[1]
    assert any(answers[0])


def stream_for(name):
    if name == "SpectralExperts":
        return PlantedExperts(gated=True).rows(900)
    if name == "RatingRanker":
        return PlantedGroups().ratings(90, 10)
    if name == "MixedRankings":
        return PlantedGroups().votes(45, 20)
    return texts(900)


@pytest.mark.thorough
@pytest.mark.parametrize("name", [*NAMES, "MixedRankings", "RatingRanker", "SpectralExperts"])
def test_each_estimator_goes_on_after_a_rollback(run, name):
    def learn_first(n):
        has_tokenizer = name in NAMES and name != "PersistentTopics"
        settings = {"tokenizer": streamspec.Tokenizer()} if has_tokenizer else {}
        model = getattr(streamspec, name)(3, half_life=5000, **settings)
        streamspec.learn(
            model, stream[:n], state="state", export="export", checkpoint_every=20 + n // 30 * 100
        )
        return model

    stream = stream_for(name)
    learn_first(25)
    published = learn_first(900)
    if name in NAMES:
        run(f"curate state --name {max(published.snapshot().ids)}=Named")
    last_event = streamspec.load("state").events[-1].number
    roll_back("state", 1)
    assert "restored at record 20" in run("events export").out
    run("report state")
    model = learn_first(900)
    assert (model.n_seen, stored("export"), model.snapshot().ready) == (900, 900, True)
    assert all(event.n_seen <= 20 or event.number > last_event for event in model.events)
    assert model._state.tracker.next_id >= published._state.tracker.next_id


# Kills


@pytest.mark.thorough
@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_kill_at_each_step_of_a_rollback_or_a_fallback(state, monkeypatch, is_damaged):
    live = shutil.copytree(Path.cwd(), Path.cwd() / "live")
    last_event = streamspec.load(state).events[-1].number
    with images_of_kills(monkeypatch, live) as images:
        if is_damaged:
            flip(live / MODEL)
            learn(state=live / "state", export=live / "export")
        else:
            roll_back(live / "state", 1, export=live / "export")
    assert len(images) >= 10
    for image in images:
        listed = summary(image / "state")
        assert {(1, 100), (2, 200), (3, 300)} <= {(number, n) for number, _, n in listed}
        if not is_damaged:
            assert listed[0][1:] in [("current", 300), ("current", 100)]
            assert listed[-4][::2] == (4, 300)  # the undo
            assert (listed[0][2] == 100) == (listed[-2][1] == "abandoned")
        learn(state=image / "state", export=image / "export")
        assert stored(image / "state") == stored(image / "export") == 300
        events = streamspec.load(image / "state").events
        assert all(event.number > last_event for event in events if event.kind == "restored")
        assert not list(image.rglob("*.draft"))


@pytest.mark.thorough
def test_damage_in_place_after_a_kill_at_any_step_spares_the_earlier_ones(tmp_path, monkeypatch):
    with images_of_kills(monkeypatch, tmp_path / "live") as images:
        learn(state=tmp_path / "live", export=None, keep_checkpoints=2)
    images = [image for image in images if stored(image) >= 200]
    assert any((image / MODEL.name).stat().st_nlink == 2 for image in images)
    for image in images:
        flip(image / MODEL.name)
        learn(state=image, export=None)
        assert stored(image) == 300


@pytest.mark.thorough
def test_a_running_server_follows_and_a_running_daemon_refuses(run, state):
    def endless():
        yield from TEXTS
        eventually(Path("done").exists)

    with daemon(new_model(), endless(), state="state", listen=(port := free_port())):
        eventually(lambda: ask(port, "/healthz")[0])
        try:
            assert "stop it, roll back" in run("rollback state --to 1", code=1).err
            assert "current" in run("checkpoints state").out
        finally:
            Path("done").touch()

    def n_served():
        status, body = ask(port, "/model")
        return status == 200 and json.loads(body)["n_seen"]

    command = [sys.executable, "-m", "streamspec", "serve", "export", "--listen", str(port)]
    with subprocess.Popen(command) as server:
        try:
            eventually(lambda: n_served() == 300)
            run("rollback state --to 1")
            eventually(lambda: n_served() == 100)
        finally:
            server.terminate()
