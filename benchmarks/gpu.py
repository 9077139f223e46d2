"""Run the CuPy parity tests, then time whole runs on the GPU and on the CPU. Needs no data.

Times are by the wall clock, with every transfer, and with as many BLAS threads as the machine has.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import synthetic
from results import format_table, write_table

import streamspec
from streamspec.solvers.device import choose_device

TESTS = Path(__file__).parent.parent / "tests"
PARITY = ["test_solvers.py", "test_long_streams.py", "test_structured_numerics.py", "test_gpu.py"]
LENGTH, SHORTER_RUNS = 100, 5

Run = Callable[[str], tuple[float, float]]
"""Works on the device of that name, and gives its seconds and the quality of its result."""


def list_runs(k: int, n_words: int, n_documents: int) -> dict[str, Run]:
    """The quality of topics is their mean l1 error, and that of shares is the mean largest one."""
    topics = synthetic.zipf_topics(k, n_words)
    batches = list(synthetic.batches(topics, n_documents, LENGTH))
    fewer = batches[: max(len(batches) // SHORTER_RUNS, 1)]

    def learn(kind, stream, device: str, threads=nullcontext):
        model = kind(k, max_vocabulary=n_words, device=device)
        with threads(model):
            for batch in stream:
                model.learn_many(batch)
        model.refresh()
        return model.snapshot()

    def run(*given, **options) -> tuple[float, float]:
        started, snapshot = perf_counter(), learn(*given, **options)
        return perf_counter() - started, synthetic.errors(snapshot, topics).mean()

    def transform(device: str) -> tuple[float, float]:
        snapshot, started = learn(streamspec.AnchorTopics, fewer, device), perf_counter()
        shares = [snapshot.transform_many(batch) for batch in fewer]
        return perf_counter() - started, np.vstack(shares).max(axis=1).mean()

    whole = partial(run, streamspec.AnchorTopics, batches)
    others = (streamspec.TensorTopics, streamspec.SparseTopics, streamspec.OnlineNMF)
    return {
        "AnchorTopics": whole,
        "AnchorTopics, `in_background`": partial(whole, threads=streamspec.in_background),
        **{f"{kind.__name__}, a fifth": partial(run, kind, fewer) for kind in others},
        "`transform_many`, a fifth": transform,
    }


def compare(runs: dict[str, Run]) -> Iterator[tuple[str, float, float, float, float]]:
    """Yield each run's seconds on the CPU and on the GPU, and then its quality on each."""
    for name, run in runs.items():
        seconds, qualities = zip(run("cpu"), run("cuda"), strict=True)
        yield name, *seconds, *qualities


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", type=int, default=100)
    parser.add_argument("--words", type=int, default=synthetic.WORDS)
    parser.add_argument("--documents", type=int, default=300_000)
    options = parser.parse_args()
    try:
        choose_device("cuda", 0)
    except RuntimeError as error:
        raise SystemExit(f"nothing was measured: {error}") from None
    parity = [sys.executable, "-m", "pytest", "-n", "auto", "-m", "", "-k", "cupy"]
    if subprocess.run([*parity, *(TESTS / name for name in PARITY)]).returncode:
        raise SystemExit("the parity tests failed, so nothing was timed")
    list(compare(list_runs(options.k, options.words // 10, synthetic.BATCH_SIZE)))  # compiles
    header = ["Run", "CPU, s", "GPU, s", "Ratio", "Quality, CPU", "Quality, GPU"]
    rows = [
        [name, f"{cpu:.1f}", f"{gpu:.1f}", f"{cpu / gpu:.1f}", f"{here:.3f}", f"{there:.3f}"]
        for name, cpu, gpu, here, there in compare(
            list_runs(options.k, options.words, options.documents)
        )
    ]
    if options == parser.parse_args([]):
        write_table("gpu", header, rows)
    else:  # the page describes the default sizes
        print(format_table(header, rows, n_labels=1))


if __name__ == "__main__":
    main()
