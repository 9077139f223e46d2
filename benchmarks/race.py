"""Quality and CPU time beside other topic learners, on one thread. Prints a Markdown table."""

import argparse
from functools import partial
from pathlib import Path

import learners
import numpy as np
from corpus import Corpus, read
from threadpoolctl import threadpool_limits

ANCHOR = partial(learners.spectral, kind="AnchorTopics")
ONE_PASS = {
    "AnchorTopics": ANCHOR,
    "TensorTopics": partial(learners.spectral, kind="TensorTopics"),
    "Vowpal Wabbit": learners.vowpal_wabbit,
    "scikit-learn online LDA": learners.scikit_learn,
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
    print("| Learner | CPU s | Perplexity | NPMI | Perplexity, sorted by label |")
    print("|---|--:|--:|--:|--:|")
    contenders = ONE_PASS | {"AnchorTopics, 4 shards merged": partial(ANCHOR, shards=4)}
    for name, learn in (contenders | {"tomotopy, 200 Gibbs sweeps": learners.gibbs}).items():
        # The fastest of three leaves out compiling, and most of a shared machine's noise.
        runs = [learn(corpus.train, corpus.words, k) for _ in range(3 if name in contenders else 1)]
        topics, seconds = min(runs, key=lambda run: run[1])
        ordered = ""
        if name in contenders:
            ordered = f"{corpus.perplexity(learn(by_label, corpus.words, k)[0]):.0f}"
        scores = f"{corpus.perplexity(topics):.0f} | {corpus.coherence(topics):.3f}"
        print(f"| {name} | {seconds:.2f} | {scores} | {ordered} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
