"""Measure time, memory and error as a stream from known topics grows, on one thread of Linux."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from copy import copy
from pathlib import Path

import numpy as np
import synthetic
from harness import parse_data_folder, timed
from results import write_table
from threadpoolctl import threadpool_limits

import streamspec

DOCUMENT_LENGTH = 100
STREAM_LENGTHS = {20: (20_000, 200_000, 2_000_000), 100: (300_000,)}  # by the number of topics


def peak_megabytes() -> float:
    """Read this process's peak from the kernel, since `getrusage` starts from the parent's."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM"))


def measure_growth(topics_file: Path, lengths: tuple[int, ...]) -> list[list[str]]:
    topics, rows, seconds = np.load(topics_file), [], 0.0
    model = streamspec.AnchorTopics(len(topics), max_vocabulary=synthetic.WORDS, device="cpu")
    with threadpool_limits(1):
        first_batch = next(synthetic.batches(topics, synthetic.BATCH_SIZE))
        model.clone().learn_many(first_batch[:1024, :2000])  # compiles
        for batch in synthetic.batches(topics, lengths[-1], DOCUMENT_LENGTH):
            seconds += timed(model.learn_many, batch)[1]
            if model.n_seen in lengths:
                rows.append(summarise(copy(model), seconds, topics))
    return rows


def summarise(model: streamspec.AnchorTopics, seconds: float, topics: np.ndarray) -> list[str]:
    seconds += timed(model.refresh)[1]
    peak = peak_megabytes()
    error = synthetic.errors(model.snapshot(), topics).mean()
    return [str(len(topics)), f"{model.n_seen:,}", f"{seconds:.1f}", f"{peak:.0f}", f"{error:.3f}"]


def main() -> None:
    folder, rows = parse_data_folder(__doc__), []
    for k, lengths in STREAM_LENGTHS.items():
        topics_file = synthetic.fitted_topics(folder, k)
        # A new process, so that the peak leaves out the fitting of the true topics.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            rows += pool.submit(measure_growth, topics_file, lengths).result()
    write_table(
        "scale", ["Topics", "Documents", "CPU s", "Peak MB", "Mean error"], rows, n_labels=0
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
