"""Files: what they hold, who can read them, and how they fail."""

import gzip
import os
import shutil
import stat
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fixtures.write import ESTIMATORS, RECORDS, SECONDS_APART, stream, tickets
from planted import World, assert_same, fit
from regimes import PlantedExperts
from voting import PlantedGroups, PreferenceVariant

import streamspec
from streamspec import BadFile
from streamspec.core.loading import load_with_notes
from streamspec.storage import codec, files

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def saved(world, tmp_path):
    fit(streamspec.TensorTopics(4), world.documents(100)).save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("kept", [0, 5, 0.01, 0.5, -1])
def test_a_truncated_file_is_refused(saved, kept):
    content = saved.read_bytes()
    saved.write_bytes(content[: kept if isinstance(kept, int) else int(kept * len(content))])
    with pytest.raises(BadFile, match="truncated"):
        streamspec.load(saved)


def test_a_flipped_bit_anywhere_is_refused(saved):
    content, rng = saved.read_bytes(), np.random.default_rng(0)
    header = 8 + int.from_bytes(content[:8], "little")
    for place in [
        *range(8),
        *rng.integers(header, size=400),
        *rng.integers(len(content), size=100),
    ]:
        if content[:place].endswith(b'"streamspec_format":"'):
            continue  # an earlier version's number reads the same content
        damaged = bytearray(content)
        damaged[place] ^= 1 << rng.integers(8)
        saved.write_bytes(damaged)
        with pytest.raises(BadFile, match=r"damaged|newer"):
            streamspec.load(saved)


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(files, "FORMAT_VERSION", files.FORMAT_VERSION + 1)
        streamspec.AnchorTopics().save(tmp_path / "model")
    with pytest.raises(BadFile, match=r"newer.*upgrade"):
        streamspec.load(tmp_path / "model")


def test_a_failed_write_leaves_the_old_file_whole(saved, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        streamspec.AnchorTopics().save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_state_is_private_and_snapshots_follow_the_umask(saved):
    umask = os.umask(0o027)
    try:
        streamspec.load(saved).snapshot().save(saved.with_name("snapshot"))
    finally:
        os.umask(umask)
    modes = [stat.S_IMODE(saved.with_name(name).stat().st_mode) for name in ("model", "snapshot")]
    assert modes == [0o600, 0o640]


def test_a_saved_snapshot_holds_no_token_seen_in_fewer_than_five_documents(kind, world, tmp_path):
    stream = world.documents(1000)
    for i in range(5):
        stream[200 * i] |= {"seen-five-times": 1} | ({"4111111111111111": 50} if i else {})
    snapshot = fit(kind(4), stream).snapshot()
    snapshot.save(tmp_path / "snapshot")
    shared = streamspec.load(tmp_path / "snapshot")
    assert b"4111111111111111" not in (tmp_path / "snapshot").read_bytes()
    assert set(shared.words) == {*world.words, "seen-five-times"}
    assert shared.anchors == snapshot.anchors
    shares = [each.answer(stream[1])["shares"] for each in (shared, snapshot)]
    assert shares[0] == pytest.approx(shares[1], abs=0.02)


def test_a_snapshot_of_common_words_is_saved_exactly(kind, world, tmp_path):
    settings = {} if kind.ordered else {"tokenizer": streamspec.Tokenizer()}
    snapshot = fit(kind(4, **settings), world.documents(500)).snapshot()
    snapshot.save(tmp_path / "snapshot")
    assert_same(streamspec.load(tmp_path / "snapshot"), snapshot)


def test_files_of_format_1_open_whole():
    """Both were saved after 330 documents of this world, a minute apart: 74 since a fold."""
    world = World(3, own=6, common=2, prefix="word")
    model, snapshot = (
        streamspec.load(FIXTURES / f"{name}-1.safetensors") for name in ("state", "snapshot")
    )
    assert (model.n_seen, model.n_unsolved, model.half_life.days) == (330, 74, 1)
    assert model.tokenizer == snapshot.tokenizer == streamspec.Tokenizer(stop_words=("skip",))
    assert model.snapshot().ids == snapshot.ids
    np.testing.assert_allclose(model.snapshot().topic_word, snapshot.topic_word, atol=1e-3)
    assert snapshot.predict_one("word0 word1 skip") == world.match(snapshot)[1][0]
    assert model.refresh().adopted
    assert model._state.corpus.documents == pytest.approx(313, abs=3)
    assert world.error(model) < 0.2


@pytest.mark.parametrize(
    ("name", "prediction"), [("tensor", 0.0323), ("novel_pairs", 0.0327), ("ratings", 1.7263)]
)
def test_rankings_and_ratings_of_format_1_open_whole(name, prediction):
    """Each was saved after 11 entries from each of 100 users, with room for 40 and some waiting."""
    crowd, family = PlantedGroups(2, 6, 0.1), PreferenceVariant(name)
    model = streamspec.load(FIXTURES / f"{name}-state-1.safetensors")
    snapshots = map(streamspec.load, FIXTURES.glob(f"{name}-snapshot-1.safetensors"))
    for loaded in (model, *snapshots):
        assert loaded.n_seen == 1100
        assert family.predict(loaded, 99, 0, 1) == pytest.approx(
            prediction, abs=0.005 + 0.05 * (loaded is model and family.rates)
        )
    assert model.refresh().adopted
    assert crowd.error(model) < 0.01
    assert model._state.sketch.totals.counts.sum() * (1 + family.rates) == pytest.approx(
        2040, abs=5
    )


def test_experts_of_format_1_open_whole():
    """Saved after 1,100 rows with gaps and a category, with a sample of 150 and some waiting."""
    model, x = streamspec.load(FIXTURES / "experts-state-1.safetensors"), {"x0": 0.1, "x1": 1}
    for loaded in (model, streamspec.load(FIXTURES / "experts-snapshot-1.safetensors")):
        answers = (
            loaded.predict_one(x | {"shop": "a"}),
            loaded.log_density_one(x | {"shop": "a"}, 0),
        )
        assert (loaded.n_seen, *answers) == pytest.approx((1100, 0.256, -4.502), abs=0.001)
    assert model.refresh().adopted
    assert PlantedExperts(2, 2, seed=3).error(model) < 0.1
    assert model._state.sketch.gram.weight == pytest.approx(914.8, abs=0.1)


@pytest.mark.parametrize(
    ("name", "share"),
    [
        ("stable", 0.6591),
        ("sparse", 0.6525),
        ("network", 0.6469),
        ("persistent", 0.6185),
        ("nmf", 0.7076),
    ],
)
def test_the_other_topic_models_of_format_1_open_whole(name, share):
    """Each was saved after 4,110 documents of this world, with a small sample and 14 waiting."""
    model, snapshot = (
        streamspec.load(FIXTURES / f"{name}-{part}-1.safetensors") for part in ("state", "snapshot")
    )
    world = World(3, own=3, common=0)
    world.ordered = model.ordered
    for loaded, ask in [(model, model._answer), (snapshot, snapshot.answer)]:
        answer = ask(world.document({"w0": 4, "w4": 2}))
        assert (loaded.n_seen, max(answer["shares"].values())) == pytest.approx(
            (4110, share), abs=0.002
        )
    model.refresh()
    assert world.error(model) < 0.06
    assert model._state.corpus.documents > 3800
    for each in (snapshot, model.snapshot()) if name == "network" else ():
        assert list(each.edges.values()) == pytest.approx([0.5], abs=0.03)


def test_files_of_format_2_open_whole():
    """Saved after 610 documents, 30 s apart, of which the last 310 had a third topic."""
    model, snapshot = (
        streamspec.load(FIXTURES / f"{name}-2.safetensors") for name in ("state", "snapshot")
    )
    for loaded in (model.snapshot(), snapshot):
        born = [(event.kind, event.id, event.n_seen) for event in loaded.events]
        assert born == [("born", 0, 64), ("born", 1, 64), ("born", 2, 376)]
        history = loaded.history
        assert (len(history), history.ends[-1], history.times[-1]) == (13, 592, 17_265)
        assert history.of(2)[-1] == pytest.approx(0.3035, abs=1e-4)
    assert (model.n_topics, model.n_unsolved, model.refresh().events) == ("auto", 114, ())
    assert World(3, own=4, common=0).error(model) < 0.2


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("version", range(2, files.FORMAT_VERSION + 1))
def test_every_estimator_of_every_format_answers_as_it_did_and_goes_on(name, version):
    model, notes = load_with_notes(FIXTURES / f"{name}-state-{version}.safetensors")
    snapshot = streamspec.load(FIXTURES / f"{name}-snapshot-{version}.safetensors")
    answer = pd.json_normalize(model._answer(notes["question"])).iloc[0]
    # The overall scores are refitted, with the waiting records, when an older state is opened.
    tolerance = 0.05 if version < 5 and snapshot.family in ("rankings", "ratings") else 0.001
    for key, value in pd.json_normalize(notes["answer"]).iloc[0].items():
        is_calibrated = key == "interval" and version < 6  # by the rows that were waiting
        assert answer[key] == pytest.approx(value, abs=0.5 if is_calibrated else tolerance)
    assert snapshot.labels() == model.snapshot().labels()
    assert snapshot.weights == pytest.approx(model.snapshot().weights, abs=1e-6)
    for i, record in enumerate(stream(name, 100)[0], RECORDS):
        model.learn_one(*record, t=SECONDS_APART * i + 1e9 * (i < RECORDS + 60))
    model.refresh()
    assert model.n_seen == RECORDS + 100
    assert set(model.snapshot().ids) >= set(snapshot.ids)


def test_a_run_of_format_2_resumes_its_log_and_keeps_its_export(run, tmp_path):
    """The log had 100 lines, and has since been moved and compressed."""
    shutil.copytree(FIXTURES / "run-2", tmp_path, dirs_exist_ok=True)
    with gzip.open("app.txt.gz", "at") as log:
        log.write("word0 word1 word2\n")
    run("learn topics app.txt.gz --state other --export export", code=1)
    run("learn topics app.txt.gz --state state --export export")
    exported = streamspec.load("export")
    assert (exported.n_seen, len(exported.words), exported.ids) == (101, 8, (0, 1))


def test_a_model_of_format_1_starts_its_history_without_false_births():
    for path in FIXTURES.glob("*state-1.safetensors"):
        model = streamspec.load(path)
        ids = model.snapshot().ids
        assert not [
            event for event in model.refresh().events if event.id in ids and event.kind == "born"
        ]
        assert set(model.snapshot().history.ids) >= set(ids)


def test_a_model_of_a_later_release_is_refused(saved, monkeypatch):
    monkeypatch.delitem(codec._CLASSES, "corpus")
    with pytest.raises(BadFile, match=r"'corpus'.*upgrade"):
        streamspec.load(saved)


def test_an_incident_that_was_saved_open_goes_on_and_ends():
    model = streamspec.load(FIXTURES / "incident-state-4.safetensors")
    [alert] = [event for event in model.events if event.kind == "burst"]
    assert "shiny" in model.snapshot().passages[0].words
    model.learn_many(list(tickets(430))[400:] + list(tickets(300)))
    [end] = [event for event in model.events if event.kind == "ended"]
    assert (end.incident, end.since) == (alert.number, 301)
    assert end.observed == pytest.approx(44, abs=4)


@pytest.mark.parametrize("name", ["MixedRankings", "RatingRanker"])
def test_an_older_state_and_snapshot_give_the_leaderboard_of_their_records(name):
    fresh = getattr(streamspec, name)(2, half_life=timedelta(days=1))
    for i, record in enumerate(stream(name, RECORDS)[0]):
        fresh.learn_one(*record, t=SECONDS_APART * i)
    state, snapshot = (
        streamspec.load(FIXTURES / f"{name}-{part}-4.safetensors") for part in ("state", "snapshot")
    )
    expected, *boards = (
        pd.DataFrame(each.leaderboard()).set_index("item").sort_index()
        for each in (fresh.snapshot(), state.snapshot(), snapshot)
    )
    for board, tolerance in zip(boards, (0.03, 0.2), strict=True):
        assert board.score.tolist() == pytest.approx(expected.score.tolist(), abs=tolerance)
        assert (board.low < board.score).all()
    assert boards[0].high.tolist() == pytest.approx(expected.high.tolist(), abs=0.03)
