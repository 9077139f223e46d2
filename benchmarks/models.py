"""Compare streamspec's models of word counts on 20 Newsgroups, on one thread."""

from functools import partial

import learners
from corpus import Corpus
from harness import fastest, parse_data_folder, read_documents
from results import write_table
from threadpoolctl import threadpool_limits

import streamspec

K, N_RUNS = 20, 2
METHODS = {
    "anchor": streamspec.AnchorTopics,
    "tensor": streamspec.TensorTopics,
    "single": partial(streamspec.TensorTopics, prior="single"),
    "stable": partial(streamspec.TensorTopics, prior="stable"),
    "inverse_gaussian": partial(streamspec.TensorTopics, prior="inverse_gaussian"),
    "sparse": streamspec.SparseTopics,
    "network": streamspec.NetworkTopics,
    "nmf": streamspec.OnlineNMF,
}


def main() -> None:
    corpus = Corpus.from_records(read_documents(parse_data_folder(__doc__), "20newsgroups"))
    rows = []
    for method, estimator in METHODS.items():
        runs = (learners.spectral(corpus.train, corpus.words, K, estimator) for _ in range(N_RUNS))
        topics, seconds = fastest(runs)
        scores = [f"{corpus.perplexity(topics):.0f}", f"{corpus.coherence(topics):.3f}"]
        rows.append([f"`{method}`", f"{seconds:.1f}", *scores])
    write_table("topic-models", ["`--method`", "CPU s", "Perplexity", "NPMI"], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
