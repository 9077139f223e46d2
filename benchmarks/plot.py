"""Draw docs/race.png: perplexity against CPU time, as the other learners make more passes."""

from functools import partial

import learners
import matplotlib.pyplot as plt
from corpus import Corpus
from harness import fastest, parse_data_folder
from race import SOURCES, STREAM_TOPICS, describe_stream
from results import ROOT
from scipy.sparse import vstack
from threadpoolctl import threadpool_limits


def main() -> None:
    corpus = Corpus.from_sources(parse_data_folder(__doc__), SOURCES)
    stream = corpus.sort_by_label()

    def measure(learn, n_passes=1, n_runs=1):
        counts = vstack([stream] * n_passes).tocsr()
        topics, seconds = fastest(learn(counts, corpus.words, STREAM_TOPICS) for _ in range(n_runs))
        return seconds, corpus.perplexity(topics)

    curves = {
        "MiniBatchNMF, 1 to 4 passes": [measure(learners.nmf, n) for n in (1, 2, 4)],
        "Vowpal Wabbit, 1 to 4 passes": [measure(learners.vowpal_wabbit, n) for n in (1, 2, 4)],
        "scikit-learn online LDA, one pass": [measure(learners.scikit_learn)],
        "Gibbs sampling, 20 to 200 sweeps": [
            measure(partial(learners.gibbs, sweeps=n)) for n in (20, 60, 200)
        ],
    }
    figure, axes = plt.subplots(figsize=(7.5, 4.2), layout="constrained")
    ours = measure(learners.spectral, n_runs=3)
    axes.plot(*ours, "k*", markersize=16, label="streamspec, one pass")
    for (name, points), marker in zip(curves.items(), "sD^o", strict=True):
        axes.plot(*zip(*points, strict=True), marker=marker, markersize=5, label=name)
    axes.set(xscale="log", xlabel="CPU seconds", ylabel="Held-out perplexity (lower is better)")
    axes.xaxis.set_major_formatter("{x:g}")
    title = f"{len(SOURCES)} sources in turn: {describe_stream(corpus)}; {STREAM_TOPICS} topics"
    axes.set_title(title, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(ROOT / "docs/race.png", dpi=110)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
