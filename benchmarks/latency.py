"""Measure how long single calls take, with and without a background thread."""

from time import perf_counter, sleep

import numpy as np
from corpus import Corpus
from harness import parse_data_folder, read_documents
from learners import to_bags
from results import write_table
from threadpoolctl import threadpool_limits

import streamspec

K, N_WORDS, RECORDS_PER_SECOND, N_RECORDS = 20, 70, 5000, 100_000
QUANTILES = {"Median": 0.5, "99%": 0.99, "99.99%": 0.9999, "Longest": 1}


def time_calls(call, documents, rate: float = np.inf) -> list[str]:
    """Return quantiles of the calls' microseconds, with at most `rate` calls a second."""
    seconds, begun = np.zeros(len(documents)), perf_counter()
    for i, document in enumerate(documents):
        early = begun + i / rate - perf_counter()
        if early > 0.002:
            sleep(early)
        started = perf_counter()
        call(document)
        seconds[i] = perf_counter() - started
    return [f"{value * 1e6:,.0f}" for value in np.quantile(seconds, list(QUANTILES.values()))]


def main() -> None:
    corpus = Corpus.from_records(read_documents(parse_data_folder(__doc__), "20newsgroups"))
    documents = to_bags(corpus.train, corpus.words)
    typical = [bag for bag in documents if len(bag) == N_WORDS]
    stream = [documents[i % len(documents)] for i in range(N_RECORDS)]

    model = streamspec.AnchorTopics(K)
    time_calls(model.learn_one, documents)
    time_calls(model.transform_one, typical)  # compiles
    rows = [[f"`transform_one`, {N_WORDS} words", *time_calls(model.transform_one, typical * 1000)]]

    model = streamspec.AnchorTopics(K)
    rows.append(["`learn_one`", *time_calls(model.learn_one, stream, RECORDS_PER_SECOND)])

    model = streamspec.AnchorTopics(K)
    with streamspec.in_background(model):
        cells = time_calls(model.learn_one, stream, RECORDS_PER_SECOND)
    rows.append(["`learn_one` in the background", *cells])
    write_table("latency", ["Call, in µs", *QUANTILES], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
