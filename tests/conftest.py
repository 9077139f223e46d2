import os

# Small matrices gain nothing from threads, and lose much when the cores are busy.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import sys
from typing import NamedTuple

import pytest
from planted import World

import streamspec
from streamspec.cli import main


@pytest.fixture(params=["AnchorTopics", "TensorTopics"])
def kind(request):
    """Every topic estimator: a test that takes this holds for them all."""
    return getattr(streamspec, request.param)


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
