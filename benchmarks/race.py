"""Compare topic quality and CPU time with other learners, on one thread."""

from collections import defaultdict
from functools import partial

import learners
from corpus import Corpus
from harness import fastest, parse_data_folder, read_documents
from results import write_table
from threadpoolctl import threadpool_limits

import streamspec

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
HEADER = ["Learner", "CPU s", "Perplexity", "NPMI", "Perplexity, sorted by subject"]
IN_README = ("AnchorTopics", "Vowpal Wabbit", GIBBS)


def compare(corpus: Corpus, k: int) -> list[list[str]]:
    # The learners take turns, so that a change in the machine's load affects them all.
    runs = defaultdict(list)
    for turn in range(max(n_runs for _, n_runs in LEARNERS.values())):
        for name, (learn, n_runs) in LEARNERS.items():
            if turn < n_runs:
                runs[name].append(learn(corpus.train, corpus.words, k))

    rows = []
    for name, (learn, _) in LEARNERS.items():
        topics, seconds = fastest(runs[name])
        scores = [f"{corpus.perplexity(topics):.0f}", f"{corpus.coherence(topics):.3f}"]
        when_sorted = ""
        if name != GIBBS:  # a batch method
            topics, _ = learn(corpus.sort_by_label(), corpus.words, k)
            when_sorted = f"{corpus.perplexity(topics):.0f}"
        rows.append([name, f"{seconds:.2f}", *scores, when_sorted])
    return rows


def main() -> None:
    folder = parse_data_folder(__doc__)
    for name, k in N_TOPICS.items():
        rows = compare(Corpus.from_records(read_documents(folder, name)), k)
        write_table(f"topics-{name}", HEADER, rows)
        if name == "20newsgroups":
            headline = [row for row in rows if row[0] in IN_README]
            write_table("headline", HEADER, headline, page="README.md")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
