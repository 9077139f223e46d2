"""Time, memory and recovery on long streams from known topics, on one thread. Prints Markdown."""

import argparse
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from copy import copy
from pathlib import Path
from time import process_time

import numpy as np
import synthetic
from threadpoolctl import threadpool_limits

import streamspec

DOCUMENTS = 300_000


def peak_megabytes() -> float:
    """Unlike `getrusage`, this does not start from the parent's peak."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM"))


def learn(path: Path, kind: str, marks: tuple[int, ...], length: int) -> list[tuple]:
    """At each mark: CPU seconds so far and of a refresh, peak megabytes, and the errors."""
    topics, rows, seconds = np.load(path), [], 0.0
    model, warm = (
        getattr(streamspec, kind)(len(topics), max_vocabulary=synthetic.WORDS, device="cpu")
        for _ in range(2)
    )
    with threadpool_limits(1):
        warm.learn_many(next(synthetic.batches(topics, synthetic.AT_ONCE))[:1024, :2000])
        for batch in synthetic.batches(topics, marks[-1], length):
            started = process_time()
            model.learn_many(batch)
            seconds += process_time() - started
            if model.n_seen in marks:
                ended, started = copy(model), process_time()
                ended.refresh()
                last, snapshot = process_time() - started, ended.snapshot()
                peak, errors = peak_megabytes(), synthetic.errors(snapshot, topics)
                rows.append((model.n_seen, seconds + last, last, peak, errors))
                del ended, snapshot
    return rows


def apart(*arguments: object) -> list[tuple]:
    """In a process of its own, so that the peak is this run's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(learn, *arguments).result()


def papers(folder: Path, sizes: list[int]) -> Iterator[str]:
    yield "| Model | k | CPU s | Last refresh, s | Peak MB | Mean error | Median | Lost | Floor |"
    yield "|---|" + "--:|" * 8
    for k in sizes:
        path = synthetic.fitted_topics(folder, k)
        floor = synthetic.least_error(np.load(path), DOCUMENTS * synthetic.LENGTH)
        for kind in ("AnchorTopics", "TensorTopics")[: 1 + (k <= 150)]:
            [(_, seconds, last, peak, errors)] = apart(path, kind, (DOCUMENTS,), synthetic.LENGTH)
            recovery = f"{errors.mean():.3f} | {np.median(errors):.3f} | {np.sum(errors > 1)}"
            costs = f"{seconds:.0f} | {last:.1f} | {peak:.0f}"
            yield f"| {kind} | {k} | {costs} | {recovery} | {floor:.3f} |"


def growth(folder: Path) -> Iterator[str]:
    yield "| Documents | CPU s | µs a document | Peak MB | Mean error |"
    yield "|--:|--:|--:|--:|--:|"
    path, marks = synthetic.fitted_topics(folder, 20), (20_000, 200_000, 2_000_000)
    for n, seconds, _, peak, errors in apart(path, "AnchorTopics", marks, 100):
        costs = f"{seconds:.1f} | {seconds / n * 1e6:.0f} | {peak:.0f}"
        yield f"| {n:,} | {costs} | {errors.mean():.3f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["papers", "growth"])
    parser.add_argument("folder", type=Path, help=f"holds {', '.join(synthetic.CORPORA)}")
    parser.add_argument("-k", type=int, nargs="+", default=[20, 100, 300], help="for papers")
    options = parser.parse_args()
    is_growth = options.table == "growth"
    for line in growth(options.folder) if is_growth else papers(options.folder, options.k):
        print(line, flush=True)


if __name__ == "__main__":
    main()
