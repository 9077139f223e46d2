"""Whole estimators on a real GPU if there is one, and on the strict device that stands for one."""

import pickle
import threading
from dataclasses import fields, is_dataclass

import numpy as np
import pytest
import strict_device
from planted import NAMES, World, assert_same, feed, fit
from test_faults import ESTIMATORS, each_estimator, learnt, records

import streamspec
from streamspec.solvers import device as devices

BAGS = NAMES[:4]  # the models whose state stays on the device
each_bag_model = pytest.mark.parametrize(
    "name", [BAGS[0], *(pytest.param(name, marks=pytest.mark.thorough) for name in BAGS[1:])]
)


def parameters(snapshot):
    name = next(name for name in ("topic_word", "scores", "lines") if hasattr(snapshot, name))
    return getattr(snapshot, name)


def assert_alike(snapshots):
    """The snapshots that a function yields for the device "cuda" are those for "cpu"."""
    for there, here in zip(snapshots("cuda"), snapshots("cpu"), strict=True):
        assert there.ids == here.ids
        np.testing.assert_allclose(there.weights, here.weights, atol=1e-2)
        np.testing.assert_allclose(parameters(there), parameters(here), atol=1e-2)


@pytest.fixture
def auto_uses_gpu(monkeypatch):
    monkeypatch.setattr(devices, "_gpu_has_failed", threading.Event())
    monkeypatch.setattr(devices, "MIN_GPU_ENTRIES", 0)


@each_estimator("AnchorTopics")
@pytest.mark.parametrize(("k", "half_life"), [(3, None), (3, 2000), ("auto", None)])
@pytest.mark.usefixtures("other_device")
def test_the_life_cycle_gives_the_results_of_the_cpu(name, k, half_life, tmp_path):
    def snapshots(device):
        model = getattr(streamspec, name)(k, half_life=half_life, device=device)
        stream = records(name, 3000)
        yield learnt(model, stream[:300]).snapshot()
        with streamspec.in_background(model):
            learnt(model, stream[300:1500])
        model.merge(learnt(model.clone(), stream[1500:]))
        learnt(model, []).save(tmp_path / device)
        yield learnt(streamspec.load(tmp_path / device), []).snapshot()
        yield model.resized(2).snapshot()

    assert_alike(snapshots)


@each_bag_model
@pytest.mark.parametrize("half_life", [None, 500])
@pytest.mark.usefixtures("other_device")
def test_a_changing_stream_gives_the_results_of_the_cpu(name, half_life):
    """Words are evicted, the sample is outgrown, a subject is born, and the user steps in."""

    def snapshots(device):
        settings = {"max_vocabulary": 90, "sample_size": 10_000, "half_life": half_life}
        model, world = getattr(streamspec, name)(4, device=device, **settings), World(4)
        yield fit(model, [{}] * 20).snapshot()
        yield fit(model, world.documents(1000, [1, 1, 1, 1e-9])).snapshot()
        model.add_stop_words(["w0", "w21"])
        yield fit(model, world.documents(1000)).snapshot()
        if name != "NetworkTopics":
            model.seed_topic(["w41", "w42"])
        yield feed(model, [*world.documents(300), *[{}] * 400]).snapshot()
        yield fit(model, world.documents(300)).snapshot()

    assert_alike(snapshots)


def arrays_of(value):
    if is_dataclass(value):
        for field in fields(value):
            yield from arrays_of(getattr(value, field.name))
    elif hasattr(value, "dtype") and value.ndim:
        yield value


@each_bag_model
def test_what_grows_with_words_times_topics_or_with_the_sample_stays_there(name, other_device):
    world = World(3, own=1000, common=1000)
    model = getattr(streamspec, name)(3, device="cuda")
    model.learn_many(world.matrix(1000))
    model.refresh()
    state = model._state
    large = [
        array
        for part in (state.topics, state.tracker, state.corpus)
        for array in arrays_of(part)
        if array.size > len(world.words) and array is not state.corpus.vocabulary.fingerprints
    ]
    assert len(large) >= 5
    assert {id(devices.device_of(array)) for array in large} == {id(other_device)}


def test_a_flush_sends_its_buffer_once_and_fetches_nothing_large(monkeypatch):
    monkeypatch.setattr(devices, "_gpu", lambda: strict_device.STRICT)
    world = World(20, own=250, common=0)
    model = streamspec.AnchorTopics(20, device="cuda", refresh_every=10**6)
    model.learn_many(world.matrix(3000))
    model.refresh()
    model.learn_many(batch := world.matrix(4000, length=100))
    with strict_device.count_transfers() as (sent, fetched):
        model._learner.flush()
    assert sum(size >= 4 * batch.nnz for size in sent) == 2  # the counts, and their columns
    assert max(fetched) < 4 * len(world.words) * 20


@pytest.mark.parametrize("prior", ["dirichlet", "single"])
def test_a_batch_is_predicted_there_as_on_the_cpu(other_device, prior, world, tmp_path):
    model = fit(streamspec.TensorTopics(4, prior, device="cuda"), world.documents(400))
    model.snapshot().save(tmp_path / "snapshot")
    loaded, batch = streamspec.load(tmp_path / "snapshot"), [*world.documents(50), {}]
    np.testing.assert_allclose(model.transform_many(batch), loaded.transform_many(batch), atol=1e-3)
    assert devices.device_of(model._current()._predictor._on_gpu) is other_device
    assert loaded.device == "cpu"
    assert model.predict_many([{}]) == [None]
    assert model.transform_many([]).shape == (0, 4)


@pytest.mark.usefixtures("other_device")
def test_a_pickle_opens_on_a_machine_without_the_device(monkeypatch, world):
    model = fit(streamspec.AnchorTopics(4, device="cuda"), world.documents(400))
    expected, pickled = model.snapshot(), pickle.dumps((model, model.snapshot()))
    monkeypatch.setattr(devices, "_gpu", lambda: "no driver")
    model, snapshot = pickle.loads(pickled)
    np.testing.assert_array_equal(model.snapshot().topic_word, expected.topic_word)
    assert snapshot.predict_many(batch := world.documents(9)) == model.predict_many(batch)
    assert world.error(fit(model, world.documents(400))) < 0.2


@pytest.mark.usefixtures("auto_uses_gpu")
def test_auto_takes_the_state_back_from_a_device_that_fails(monkeypatch, caplog, world):
    monkeypatch.setattr(devices, "_gpu", lambda: strict_device.STRICT)
    stream = world.documents(800)
    model = fit(streamspec.AnchorTopics(4), stream[:400])
    assert model._state.topics.device is strict_device.STRICT
    monkeypatch.setattr(strict_device.StrictCsr, "__matmul__", lambda *_: 1 / 0)
    fit(model, stream[400:])
    expected = fit(fit(streamspec.AnchorTopics(4, device="cpu"), stream[:400]), stream[400:])
    assert model._state.topics.device is devices.CPU
    np.testing.assert_allclose(*(each.snapshot().topic_word for each in (model, expected)), 0, 1e-4)
    assert caplog.text.count("the GPU has failed") == 1


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.usefixtures("auto_uses_gpu")
def test_auto_goes_on_with_the_cpu_when_cupy_has_no_memory(name, caplog):
    try:
        cupy = devices.choose_device("cuda", 0).namespace
    except RuntimeError:
        pytest.skip("CuPy parity needs a GPU")
    pool = cupy.cuda.MemoryPool()
    pool.set_limit(size=512)
    kind, stream = getattr(streamspec, name), records(name, 2000)
    polish = name != "RatingRanker"  # whose polished fit has no step for a GPU
    models = [kind(3, polish=polish, device=each) for each in ("auto", "cpu")]
    with cupy.cuda.using_allocator(pool.malloc):
        there, here = (learnt(model, stream).snapshot() for model in models)
    assert_same(there, here)
    assert caplog.text.count("OutOfMemoryError") == 1
