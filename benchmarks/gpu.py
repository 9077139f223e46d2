"""Run the CuPy parity tests, then time each solver on the GPU and on the CPU. Needs no data.

Times are by the wall clock, with every transfer, and with as many BLAS threads as the machine has.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

import numpy as np
import synthetic
from results import format_table, write_table

import streamspec
from streamspec.core.algorithm import Context
from streamspec.sketches.gram import Gram
from streamspec.solvers import tensor_regression
from streamspec.solvers.device import CPU, Device, choose_device, to_host
from streamspec.topics.sparse import SparseState

TESTS = Path(__file__).parent.parent / "tests"
PARITY = ["test_solvers.py", "test_long_streams.py", "test_structured_numerics.py", "test_gpu.py"]

Stage = Callable[[Device], np.ndarray]
"""Gives a result as columns, which are compared across devices."""


def algorithm_of(model):
    return model._learner.engine.algorithm


def stages(k: int, n_words: int, n_documents: int, n_features: int) -> dict[str, Stage]:
    """A solve's cost depends on the state's size, which stops growing once the sample is full."""
    rng = np.random.default_rng(0)
    topics = synthetic.zipf_topics(k, n_words)
    settings = {"max_vocabulary": n_words, "refresh_every": 10**9, "device": "cpu"}
    tensor = streamspec.TensorTopics(k, **settings)
    batches = list(synthetic.batches(topics, n_documents))
    for batch in batches:
        tensor.learn_many(batch)
    tensor._learner.flush()
    context = Context(0, tensor.n_seen)
    state = algorithm_of(tensor).prepare(tensor._state, context)
    anchor, sparse = (
        kind(k, **settings) for kind in (streamspec.AnchorTopics, streamspec.SparseTopics)
    )
    anchor._learner.engine = replace(anchor._learner.engine, state=state)
    state = SparseState(**vars(state))  # which every solver can take
    start = algorithm_of(anchor).solve(state, k, CPU, rng)
    z = np.vstack([np.ones(20_000), rng.normal(size=(n_features, 20_000))])
    y = (rng.normal(size=(len(z), 3))[:, rng.integers(3, size=20_000)] * z).sum(axis=0)
    problem = Gram.from_points(np.vstack([z, y]), np.ones(20_000), 3).regression()

    def solving(model) -> Stage:
        return lambda on: (
            algorithm_of(model)
            .solve(state, k, on, np.random.default_rng(0))
            .state.topics.word_topic
        )

    def polishing(on: Device) -> np.ndarray:
        return (
            algorithm_of(anchor)
            .refine(state, start, context, on, np.random.default_rng(0))
            .value.word_topic
        )

    def regressing(on: Device) -> np.ndarray:
        found = tensor_regression.nuclear(problem._make(map(on.put, problem)), 0.1)
        return to_host(found.value).reshape(-1, 1)

    def refreshing(on: Device) -> np.ndarray:
        with patch("streamspec.topics.algorithm.choose_device", lambda name, size: on):
            (twin := copy(anchor)).refresh()
        return twin._state.topics.word_topic

    def learning(on: Device) -> np.ndarray:
        model = streamspec.AnchorTopics(k, max_vocabulary=n_words)
        with patch("streamspec.topics.algorithm.choose_device", lambda name, size: on):
            for batch in batches:
                model.learn_many(batch)
            model.refresh()
        return model._state.topics.word_topic

    def sketching(on: Device) -> np.ndarray:
        pairs, weights = state.corpus.pairs, state.corpus.sample.weights
        added = pairs.update(state.corpus.sample.rows, weights, 2 * k, np.random.default_rng(0), on)
        return added.values[:k]

    return {
        "An update of the second moment": sketching,
        "Whitening and tensor power": solving(tensor),
        "Anchor recovery": solving(anchor),
        "l1": solving(sparse),
        f"Low-rank regression, {n_features} features": regressing,
        "The polish": polishing,
        "All of AnchorTopics' `refresh()`": refreshing,
        f"A whole run of AnchorTopics, {n_documents:,} documents": learning,
    }


def compared(work: dict[str, Stage], gpu: Device) -> Iterator[tuple[str, float, float, float]]:
    """Seconds on each device, of a second run, and the results' relative l1 difference."""
    for name, stage in work.items():
        seconds, results = [], []
        for on in (CPU, gpu):
            stage(on)  # compiles
            started = perf_counter()
            results.append(stage(on))
            seconds.append(perf_counter() - started)
        here, there = results
        gap = (
            np.abs(here - there).sum() / np.abs(here).sum() if here.shape == there.shape else np.inf
        )
        yield name, *seconds, float(gap)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", type=int, default=100)
    parser.add_argument("--words", type=int, default=synthetic.WORDS)
    parser.add_argument("--documents", type=int, default=30_000, help="enough to fill the sample")
    parser.add_argument("--features", type=int, default=20, help="of the regression")
    options = parser.parse_args()
    try:
        gpu = choose_device("cuda", 0)
    except RuntimeError as error:
        raise SystemExit(f"nothing was measured: {error}") from None
    parity = [sys.executable, "-m", "pytest", "-n", "auto", "-m", "", "-k", "cupy or test_gpu"]
    if subprocess.run([*parity, *(TESTS / name for name in PARITY)]).returncode:
        raise SystemExit("the parity tests failed, so nothing was timed")
    work = stages(options.k, options.words, options.documents, options.features)
    header = ["Stage", "CPU, s", "GPU, s", "Ratio", "Difference"]
    rows = [
        [name, f"{on_cpu:.2f}", f"{on_gpu:.2f}", f"{on_cpu / on_gpu:.1f}", f"{gap:.0e}"]
        for name, on_cpu, on_gpu, gap in compared(work, gpu)
    ]
    if options == parser.parse_args([]):
        write_table("gpu", header, rows)
    else:  # the page describes the default sizes
        print(format_table(header, rows, n_labels=1))


if __name__ == "__main__":
    main()
