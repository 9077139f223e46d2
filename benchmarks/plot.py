"""Draw docs/race.png: perplexity against CPU time, as the other learners make more passes."""

from functools import partial

import learners
import matplotlib.pyplot as plt
from corpus import Corpus
from harness import fastest, parse_data_folder, read_documents
from results import ROOT
from scipy.sparse import vstack
from threadpoolctl import threadpool_limits

K = 20


def main() -> None:
    corpus = Corpus.from_records(read_documents(parse_data_folder(__doc__), "20newsgroups"))

    def measure(learn, n_passes=1, n_runs=1):
        counts = vstack([corpus.train] * n_passes).tocsr()
        topics, seconds = fastest(learn(counts, corpus.words, K) for _ in range(n_runs))
        return seconds, corpus.perplexity(topics)

    curves = {
        "MiniBatchNMF, 1 to 4 passes": [measure(learners.nmf, n) for n in (1, 2, 4)],
        "Vowpal Wabbit, 1 to 4 passes": [measure(learners.vowpal_wabbit, n) for n in (1, 2, 4)],
        "scikit-learn online LDA, 1 and 2 passes": [
            measure(learners.scikit_learn, n) for n in (1, 2)
        ],
        "Gibbs sampling, 25 to 400 sweeps": [
            measure(partial(learners.gibbs, sweeps=n)) for n in (25, 100, 400)
        ],
    }
    figure, axes = plt.subplots(figsize=(7.5, 4.2), layout="constrained")
    ours = measure(learners.spectral, n_runs=3)
    axes.plot(*ours, "k*", markersize=16, label="streamspec, one pass")
    for (name, points), marker in zip(curves.items(), "sD^o", strict=True):
        axes.plot(*zip(*points, strict=True), marker=marker, markersize=5, label=name)
    axes.set(xscale="log", xlabel="CPU seconds", ylabel="Held-out perplexity (lower is better)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_title(f"20 Newsgroups, {K} topics, one core", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(ROOT / "docs/race.png", dpi=110)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
