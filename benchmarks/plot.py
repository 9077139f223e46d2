"""Draw perplexity against CPU time, with the peers given more and more passes or sweeps."""

import argparse
from functools import partial
from pathlib import Path

import learners
import matplotlib.pyplot as plt
from corpus import Corpus, read
from scipy.sparse import vstack
from threadpoolctl import threadpool_limits

K = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds 20newsgroups as JSON Lines")
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    corpus = Corpus.of(read(options.folder, "20newsgroups"), 0)

    def point(learn, passes=1, rounds=1):
        counts = vstack([corpus.train] * passes).tocsr()
        runs = (learn(counts, corpus.words, K) for _ in range(rounds))
        topics, seconds = min(runs, key=lambda run: run[1])
        return seconds, corpus.perplexity(topics)

    def passes(learn, *numbers):
        return [point(learn, n, 3 if n == 1 else 1) for n in numbers]

    curves = {
        "MiniBatchNMF, 1 to 8 passes": passes(learners.nmf, 1, 2, 4, 8),
        "Vowpal Wabbit, 1 to 8 passes": passes(learners.vowpal_wabbit, 1, 2, 4, 8),
        "scikit-learn online LDA, 1 to 4 passes": passes(learners.scikit_learn, 1, 2, 4),
        "Gibbs sampling, 25 to 400 sweeps": [
            point(partial(learners.gibbs, sweeps=n)) for n in (25, 50, 100, 200, 400)
        ],
    }
    figure, axes = plt.subplots(figsize=(7.5, 4.2), layout="constrained")
    ours = point(partial(learners.spectral, kind="AnchorTopics"), rounds=5)
    axes.plot(*ours, "k*", markersize=16, label="streamspec, one pass")
    for (name, points), marker in zip(curves.items(), "sD^o", strict=True):
        axes.plot(*zip(*points, strict=True), marker=marker, markersize=5, label=name)
    axes.set(xscale="log", xlabel="CPU seconds", ylabel="Held-out perplexity (lower is better)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_title(f"20 Newsgroups, {K} topics, one core", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(options.picture, dpi=110)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
