"""Quality and CPU time beside other topic learners, on one thread. Prints a Markdown table."""

import argparse
from functools import partial
from pathlib import Path

import learners
import numpy as np
from corpus import Corpus, read
from threadpoolctl import threadpool_limits

ANCHOR = partial(learners.spectral, kind="AnchorTopics")
MARK, GIBBS = "Vowpal Wabbit", "tomotopy, 200 Gibbs sweeps"
LEARNERS = {  # and how many rounds each takes part in
    "AnchorTopics": (ANCHOR, 5),
    "AnchorTopics, `learn_many`": (learners.batched, 5),
    "TensorTopics": (partial(learners.spectral, kind="TensorTopics"), 3),
    MARK: (learners.vowpal_wabbit, 5),
    "scikit-learn online LDA": (learners.scikit_learn, 1),
    "scikit-learn MiniBatchNMF": (learners.nmf, 3),
    GIBBS: (learners.gibbs, 1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds JSON Lines files with text and label")
    parser.add_argument("name", help="how the file's name starts")
    parser.add_argument("-k", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0, help="for the shuffle and the split")
    options = parser.parse_args()
    corpus, k = Corpus.of(read(options.folder, options.name), options.seed), options.k
    by_label = corpus.train[np.argsort(corpus.labels, kind="stable")]

    print(f"{corpus.train.shape[0]:,} documents, {corpus.train.sum():,} tokens, k = {k}\n")
    # In turns, so that a shared machine's moods fall on all. The fastest leaves out compiling.
    runs = {name: [] for name in LEARNERS}
    for turn in range(max(rounds for _, rounds in LEARNERS.values())):
        for name, (learn, rounds) in LEARNERS.items():
            if turn < rounds:
                runs[name].append(learn(corpus.train, corpus.words, k))
    best = {name: min(each, key=lambda run: run[1]) for name, each in runs.items()}
    print("| Learner | CPU s | Speed | Perplexity | NPMI | Sorted by label |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, (topics, seconds) in best.items():
        ordered = ""
        if name != GIBBS:
            ordered = f"{corpus.perplexity(LEARNERS[name][0](by_label, corpus.words, k)[0]):.0f}"
        scores = f"{corpus.perplexity(topics):.0f} | {corpus.coherence(topics):.3f} | {ordered}"
        print(f"| {name} | {seconds:.2f} | {best[MARK][1] / seconds:.2f} | {scores} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
