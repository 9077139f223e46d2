import os

# Small matrices gain nothing from threads, and lose much when the cores are busy.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from planted import World

import streamspec


@pytest.fixture(params=["AnchorTopics", "TensorTopics"])
def kind(request):
    """Every topic estimator: a test that takes this holds for them all."""
    return getattr(streamspec, request.param)


@pytest.fixture
def world():
    return World()
