"""Whole estimators on a real GPU. Without one, every test here is skipped."""

import threading

import numpy as np
import pytest
from planted import assert_same
from test_faults import ESTIMATORS, learnt, records

import streamspec
from streamspec.solvers import device as devices


@pytest.fixture(autouse=True)
def cupy():
    try:
        return devices.choose_device("cuda", 0).namespace
    except RuntimeError:
        pytest.skip("CuPy parity needs a GPU")


def parameters(snapshot):
    name = next(name for name in ("topic_word", "scores", "lines") if hasattr(snapshot, name))
    return getattr(snapshot, name)


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize(("k", "half_life"), [(3, None), (3, 2000), ("auto", None)])
def test_the_life_cycle_gives_the_results_of_the_cpu(name, k, half_life, tmp_path):
    def snapshots(device):
        model = getattr(streamspec, name)(k, half_life=half_life, device=device)
        stream = records(name, 8000)
        yield learnt(model, stream[:300]).snapshot()
        with streamspec.in_background(model):
            learnt(model, stream[300:4000])
        model.merge(learnt(model.clone(), stream[4000:]))
        model.save(tmp_path / device)
        yield learnt(streamspec.load(tmp_path / device), []).snapshot()
        yield model.resized(2).snapshot()

    for there, here in zip(snapshots("cuda"), snapshots("cpu"), strict=True):
        assert there.ids == here.ids
        np.testing.assert_allclose(there.weights, here.weights, atol=1e-2)
        np.testing.assert_allclose(parameters(there), parameters(here), atol=1e-2)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_auto_goes_on_with_the_cpu_when_the_memory_is_full(name, cupy, monkeypatch, caplog):
    monkeypatch.setattr(devices, "_gpu_has_failed", threading.Event())
    monkeypatch.setattr(devices, "MIN_GPU_ENTRIES", 0)
    pool = cupy.cuda.MemoryPool()
    pool.set_limit(size=512)
    kind, stream = getattr(streamspec, name), records(name, 2000)
    polish = name != "RatingRanker"  # whose polished fit has no step for a GPU
    models = [kind(3, polish=polish, device=each) for each in ("auto", "cpu")]
    with cupy.cuda.using_allocator(pool.malloc):
        there, here = (learnt(model, stream).snapshot() for model in models)
    assert_same(there, here)
    assert caplog.text.count("OutOfMemoryError") == 1
