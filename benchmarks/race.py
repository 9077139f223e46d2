"""Compare topic quality and CPU time with other learners, on one thread."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

import learners
from corpus import Corpus
from harness import fastest, parse_data_folder, read_documents
from results import write_table
from threadpoolctl import threadpool_limits

import streamspec
from streamspec.sketches.reservoir import ENTRIES_PER_RECORD
from streamspec.topics.refine import default_sample_size

N_TOPICS = {"20newsgroups": 20, "reuters": 50, "news_t": 50}
GIBBS = "tomotopy, 200 Gibbs sweeps"
LEARNERS = {  # with the number of runs to take the fastest of
    "AnchorTopics": (learners.spectral, 3),
    "TensorTopics": (partial(learners.spectral, estimator=streamspec.TensorTopics), 2),
    "Vowpal Wabbit": (learners.vowpal_wabbit, 3),
    "scikit-learn online LDA": (learners.scikit_learn, 1),
    "scikit-learn MiniBatchNMF": (learners.nmf, 2),
    GIBBS: (learners.gibbs, 1),
}
SCORES = ["CPU s", "Perplexity", "NPMI"]

SOURCES, STREAM_TOPICS = ("20newsgroups", "reuters", "arxiv_1", "agnews_test", "bbc"), 20
"""The headline's stream, one source after another."""
IN_HEADLINE = ("AnchorTopics", "Vowpal Wabbit", GIBBS)


def describe_stream(corpus: Corpus) -> str:
    """Say how long the stream is, beside the sample that a model keeps by default."""
    counts = corpus.train
    n_entries = counts.nnz + ENTRIES_PER_RECORD * counts.shape[0]
    ratio = n_entries / default_sample_size(STREAM_TOPICS)
    return f"{counts.shape[0]:,} documents, {ratio:.1f} times the sample"


def compare(
    corpus: Corpus, k: int, names: Iterable[str], counts: Any, reordered: Any
) -> list[list[str]]:
    """Time and score learners on `counts`, and score them on the same in another order."""
    entrants = {name: LEARNERS[name] for name in names}
    # The learners take turns, so that a change in the machine's load affects them all.
    runs = defaultdict(list)
    for turn in range(max(n_runs for _, n_runs in entrants.values())):
        for name, (learn, n_runs) in entrants.items():
            if turn < n_runs:
                runs[name].append(learn(counts, corpus.words, k))

    rows = []
    for name, (learn, _) in entrants.items():
        topics, seconds = fastest(runs[name])
        scores = [f"{corpus.perplexity(topics):.0f}", f"{corpus.coherence(topics):.3f}"]
        when_reordered = ""
        if name != GIBBS:  # a batch method
            topics, _ = learn(reordered, corpus.words, k)
            when_reordered = f"{corpus.perplexity(topics):.0f}"
        rows.append([name, f"{seconds:.2f}", *scores, when_reordered])
    return rows


def main() -> None:
    folder = parse_data_folder(__doc__)
    corpus = Corpus.from_sources(folder, SOURCES)
    rows = compare(corpus, STREAM_TOPICS, IN_HEADLINE, corpus.sort_by_label(), corpus.train)
    header = [describe_stream(corpus), *SCORES, "Perplexity, shuffled"]
    write_table("headline", header, rows, page="README.md")
    write_table("topics-stream", header, rows)

    for name, k in N_TOPICS.items():
        corpus = Corpus.from_records(read_documents(folder, name))
        rows = compare(corpus, k, LEARNERS, corpus.train, corpus.sort_by_label())
        write_table(f"topics-{name}", ["Learner", *SCORES, "Perplexity, sorted by subject"], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
