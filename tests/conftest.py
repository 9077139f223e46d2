import os

# Small matrices gain nothing from threads, and lose much when the cores are busy.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import sys
from typing import NamedTuple

import pytest
from planted import NAMES, World
from strict_device import STRICT

import streamspec
from streamspec.cli import main
from streamspec.solvers.device import CPU, choose_device

# Many tests start a process, which without bytecode would compile every module again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


@pytest.fixture(autouse=True)
def _files_are_finished(monkeypatch):
    """Skip the second for which a new file without a final newline is watched."""
    monkeypatch.setattr("streamspec_connectors.files.inputs.QUIET_SECONDS", 0)


@pytest.fixture
def quick_timer(monkeypatch):
    """Shorten the waits after which a run acts although its source is blocked."""
    monkeypatch.setattr("streamspec.pipeline.signals.TICK_SECONDS", 0.05)
    monkeypatch.setattr("streamspec.pipeline.text_batch.MAX_WAIT_SECONDS", 0.2)


def devices(*names):
    """A fixture of the devices with these names."""

    @pytest.fixture(params=names)
    def fixture(request, monkeypatch):
        if request.param == "numpy":
            return CPU
        if request.param == "strict":
            monkeypatch.setattr("streamspec.solvers.device._gpu", lambda: STRICT)
        try:
            return choose_device("cuda", 0)
        except RuntimeError:
            pytest.skip("CuPy parity needs a GPU")

    return fixture


device = devices("numpy", "strict", "cupy")
other_device = devices("strict", "cupy")  # for a comparison with NumPy


def kinds(without=""):
    """A fixture of the topic estimators, with documents to suit each."""
    others = [
        pytest.param(name, marks=pytest.mark.thorough) for name in NAMES[1:] if name != without
    ]

    @pytest.fixture(params=[NAMES[0], *others])
    def fixture(request, monkeypatch):
        kind = getattr(streamspec, request.param)
        monkeypatch.setattr(World, "ordered", kind.ordered)
        return kind

    return fixture


kind = kinds()
bag_kind = kinds(without="PersistentTopics")  # those that take counts
mixing_kind = kinds(without="OnlineNMF")  # those that answer with shares


@pytest.fixture
def world():
    return World()


class Result(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(line, code=0):
        monkeypatch.setattr(sys, "argv", ["streamspec", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        result = Result(stop.value.code, *capsys.readouterr())
        assert result.code == code, result
        return result

    return run
