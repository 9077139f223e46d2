"""Nothing stops or poisons a run: gaps, errors, a failing GPU, threads and forks."""

import os
import pickle
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import count

import numpy as np
import pytest
from planted import NAMES, World, assert_same, feed, fit
from regimes import PlantedExperts
from running import new_model, stored, texts
from voting import PlantedGroups

import streamspec
from streamspec.core.learner import Learner
from streamspec.records.documents import TextFields
from streamspec.solvers import device as devices
from streamspec.topics.anchor import AnchorAlgorithm

DAY = 86_400.0
TEXTS = texts(300)
ESTIMATORS = (*NAMES, "MixedRankings", "RatingRanker", "SpectralExperts")
QUICK = ("AnchorTopics", "MixedRankings", "RatingRanker", "SpectralExperts")


def each_estimator(*quick):
    marks = {name: [] if name in quick else [pytest.mark.thorough] for name in ESTIMATORS}
    return pytest.mark.parametrize("name", [pytest.param(n, marks=m) for n, m in marks.items()])


def records(name, n, seed=0):
    """The arguments of `learn_one`, of which `predict_one` takes all but any target."""
    if name == "SpectralExperts":
        return PlantedExperts(gated=True, seed=seed).rows(n)
    if name == "RatingRanker":
        return PlantedGroups(seed=seed).ratings(n // 10, 10)
    if name == "MixedRankings":
        return PlantedGroups(seed=seed).votes(n // 20, 20)
    world = World(3, seed=seed)
    world.ordered = getattr(streamspec, name).ordered
    return [(document,) for document in world.documents(n)]


def learnt(model, stream):
    for record in stream:
        model.learn_one(*record)
    model.refresh()
    return model


@each_estimator(*QUICK)
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.thorough)])
def test_random_gaps_leaps_merges_and_reloads(name, seed, tmp_path):
    rng, now, retired, ids, n = np.random.default_rng(seed), 1e9, set(), set(), 0
    model = getattr(streamspec, name)(3, half_life=timedelta(days=1))
    for change in rng.permutation(["gap", "leap", "merge", "reload", "refresh"] * 2):
        jump = DAY * rng.choice([1.5, 30, 1e4])
        now += jump * (change == "gap")
        wrong = jump * rng.choice([-1, 1]) * (change in ("leap", "merge"))
        learner = model.clone() if change == "merge" else model
        for record in records(name, int(rng.choice([20, 80, 300])), rng.integers(2)):
            answer = model.predict_one(*record[: max(len(record) - 1, 1)])
            assert answer is None or np.isfinite(answer)
            now, n = now + rng.exponential(DAY / 300), n + 1
            learner.learn_one(*record, t=now + wrong)
        if change == "merge":
            model.merge(learner)
        elif change == "reload":
            model.save(tmp_path / "model")
            model = streamspec.load(tmp_path / "model")
        elif change == "refresh":
            model.refresh()
        snapshot = model.snapshot()
        retired, ids = retired | (ids - set(snapshot.ids)), set(snapshot.ids)
        assert len(ids) == len(snapshot.ids) == len(snapshot.weights)
        assert np.isfinite(snapshot.weights).all()
        assert ids & retired <= {event.id for event in model.events if event.kind == "returned"}
    assert model.n_seen == n
    assert model.snapshot().ready


@pytest.mark.parametrize(
    ("owner", "method", "call", "fewest"),
    [
        (TextFields, "question", 200, 199),
        (streamspec.AnchorTopics, "learn_many", 1, 1),
        (AnchorAlgorithm, "update", 1, 64),
        (AnchorAlgorithm, "propose", 2, 256),
        (AnchorAlgorithm, "propose", 3, 300),
    ],
)
@pytest.mark.parametrize("from_file", [False, True])
def test_an_unexpected_error_saves_what_was_learnt_and_names_the_record(
    tmp_path, monkeypatch, owner, method, call, fewest, from_file
):
    real, calls = getattr(owner, method), count(1)
    source = tmp_path / "a.txt" if from_file else TEXTS
    (tmp_path / "a.txt").write_text("".join(f"{text}\n" for text in TEXTS))
    monkeypatch.setattr(owner, method, lambda *args: 1 / (next(calls) != call) and real(*args))
    with pytest.raises(ZeroDivisionError) as caught:
        streamspec.learn(new_model(), source, state=tmp_path / "state")
    where, what = caught.value.__notes__
    assert fewest <= int(re.search(r"(?:a\.txt:|item )(\d+),", where)[1]) <= 300
    assert what.startswith(f"{stored(tmp_path / 'state')} records are saved")
    assert stored(tmp_path / "state") >= fewest
    streamspec.learn(model := new_model(), source, state=tmp_path / "state")
    assert fit(model, [])._state.corpus.documents == model.n_seen == 300


def test_a_buffer_that_cannot_be_flushed_is_not_saved(tmp_path, monkeypatch):
    streamspec.learn(new_model(), TEXTS[:100], state=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(AnchorAlgorithm, "update", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError, match="100 records are saved"):
            streamspec.learn(new_model(), TEXTS, state=tmp_path)
    assert streamspec.learn(new_model(), TEXTS, state=tmp_path).learnt == 200


class BrokenGpu:
    def __getattr__(self, name):
        raise MemoryError("the GPU is full")


@pytest.fixture
def broken_gpu(monkeypatch):
    monkeypatch.setattr(devices, "_gpu", lambda: devices.Device(BrokenGpu()))
    monkeypatch.setattr(devices, "_gpu_has_failed", threading.Event())
    monkeypatch.setattr(devices, "MIN_GPU_ENTRIES", 0)


@each_estimator("AnchorTopics", "SpectralExperts")
@pytest.mark.usefixtures("broken_gpu")
def test_auto_falls_back_to_the_cpu_once_and_loses_nothing(name, caplog):
    stream, kind = records(name, 2000 if "Rank" in name else 300), getattr(streamspec, name)
    settings = {"polish": False} if name == "RatingRanker" else {}  # its polish needs no GPU
    models = (kind(3, device=each, **settings) for each in ("auto", "cpu"))
    assert_same(*(learnt(model, stream).snapshot() for model in models))
    assert caplog.text.count("the GPU is full") == 1


@pytest.mark.usefixtures("broken_gpu")
def test_cuda_by_name_does_not_fall_back(world):
    with pytest.raises(MemoryError):
        fit(streamspec.AnchorTopics(3, device="cuda"), world.documents(60))


def test_a_model_saved_with_cuda_works_on_a_machine_without_one(run, monkeypatch):
    monkeypatch.setattr(devices, "_gpu", lambda: devices.CPU)
    for name, part in (("a", TEXTS[:150]), ("b", TEXTS[150:])):
        streamspec.learn(model := new_model(device="cuda"), part, state=name)
    assert streamspec.load("a").device == "cuda"
    monkeypatch.setattr(devices, "_gpu", lambda: "no driver")
    run("merge a b --state both")
    run("resize both -k 2 --state two")
    assert (stored("two"), len(streamspec.load("two").snapshot().ids)) == (300, 2)
    assert pickle.loads(pickle.dumps(model)).resized(2).device == "auto"


@each_estimator(*ESTIMATORS)
def test_a_second_thread_is_refused_before_it_changes_anything(name, monkeypatch, tmp_path):
    model, (first, second, *_) = getattr(streamspec, name)(3), records(name, 20)
    calls = {"learn_one": second, "refresh": (), "merge": (model.clone(),), "save": (tmp_path,)}
    real, errors = Learner.count, []
    with ThreadPoolExecutor(1) as other, monkeypatch.context() as patch:

        def interrupted(*given):
            errors.extend(other.submit(getattr(model, m), *a).exception() for m, a in calls.items())
            real(*given)

        patch.setattr(Learner, "count", interrupted)
        model.learn_one(*first)
        patch.undo()
        other.submit(model.learn_one, *second).result()  # taking turns is fine
    assert ["another thread" in str(error) for error in errors] == [True] * 4
    assert model.n_seen == 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_in_the_background_predicts_but_does_not_learn(world):
    documents = world.documents(300)
    model = fit(streamspec.AnchorTopics(4), documents[:200])
    expected = model.predict_one(documents[0])
    with streamspec.in_background(model):
        if not (child := os.fork()):
            try:
                assert model.predict_one(documents[0]) == expected
                with pytest.raises(RuntimeError, match="forked inside"):
                    model.learn_one(documents[0])
                os._exit(0)
            finally:
                os._exit(1)
        feed(model, documents[200:])
    assert os.waitpid(child, 0)[1] == 0
    assert model.n_seen == 300


@each_estimator("AnchorTopics", "OnlineNMF", "MixedRankings", "RatingRanker", "SpectralExperts")
def test_numbers_may_come_as_strings(name):
    def spelt(value):
        return {k: str(v) for k, v in value.items()} if isinstance(value, dict) else str(value)

    stream = records(name, 100)
    n_names = {"RatingRanker": 2, "MixedRankings": 1, "PersistentTopics": 1}.get(name, 0)
    plain, strings = (getattr(streamspec, name)(3, half_life=timedelta(1)) for _ in range(2))
    for t, record in enumerate(stream):
        plain.learn_one(*record, t=t)
        strings.learn_one(*record[:n_names], *map(spelt, record[n_names:]), t=str(t))
    assert_same(learnt(strings, []).snapshot(), learnt(plain, []).snapshot())
