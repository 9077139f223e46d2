"""How long single calls take, with and without a second thread. Prints a Markdown table."""

import argparse
from contextlib import nullcontext
from pathlib import Path
from time import perf_counter, sleep

import numpy as np
from corpus import Corpus, read
from learners import bags
from threadpoolctl import threadpool_limits

import streamspec

K, WORDS, RATE, RECORDS = 20, 70, 5000, 100_000
QUANTILES = (0.5, 0.99, 0.999, 0.9999, 1)


def durations(call, documents, rate: float | None = None) -> np.ndarray:
    """Of each call. With a `rate` the records come no faster than that, as a live stream's do."""
    times, begun = np.zeros(len(documents)), perf_counter()
    for i, document in enumerate(documents):
        if rate and (early := begun + i / rate - perf_counter()) > 0.002:
            sleep(early)
        started = perf_counter()
        call(document)
        times[i] = perf_counter() - started
    return times


def show(label: str, times: np.ndarray) -> None:
    cells = (f"{value * 1e6:,.0f}" for value in (times.mean(), *np.quantile(times, QUANTILES)))
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds 20newsgroups as JSON Lines")
    corpus = Corpus.of(read(parser.parse_args().folder, "20newsgroups"), 0)
    documents, model = bags(corpus.train, corpus.words), streamspec.AnchorTopics(K)
    durations(model.learn_one, documents)
    usual = [bag for bag in documents if len(bag) == WORDS]
    durations(model.transform_one, usual)  # compiles
    print("| Call, in µs | Mean | Median | 99% | 99.9% | 99.99% | Longest |\n|---|" + "--:|" * 6)
    show(f"`transform_one`, {WORDS} words", durations(model.transform_one, usual * 1000))
    stream = [documents[i % len(documents)] for i in range(RECORDS)]
    for label, context in {"": nullcontext, " in the background": streamspec.in_background}.items():
        with context(model := streamspec.AnchorTopics(K)):
            show(f"`learn_one`{label}", durations(model.learn_one, stream, RATE))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
