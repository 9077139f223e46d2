"""Every topic model on one corpus, with a large vocabulary and a small. Prints a Markdown table."""

import argparse
from pathlib import Path
from typing import Any

import learners
from corpus import Corpus, read
from threadpoolctl import threadpool_limits

import streamspec
from streamspec.cli.settings import METHODS

VOCABULARIES = (10_000, 300)


def cells(corpus: Corpus, kind: Any, k: int, settings: dict[str, str]) -> str:
    documents = corpus.in_order() if kind.ordered else learners.bags(corpus.train, corpus.words)
    try:  # the fastest of three leaves out compiling, and most of a shared machine's noise
        runs = [learners.streamed([kind(k, **settings)], documents, corpus.words) for _ in range(3)]
    except (streamspec.BadRecord, streamspec.BadSource):
        return "refuses | | |"
    topics, seconds = min(runs, key=lambda run: run[1])
    scores = f"{corpus.perplexity(topics):.0f} | {corpus.coherence(topics):.3f}"
    return f"{len(topics)} | {scores} | {seconds:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds JSON Lines files with text and label")
    parser.add_argument("name", help="how the file's name starts")
    parser.add_argument("-k", type=int, default=20)
    options = parser.parse_args()
    records = read(options.folder, options.name)
    corpora = [Corpus.of(records, 0, size) for size in VOCABULARIES]
    columns = (f"Topics, {size:,} words | Perplexity | NPMI | CPU s" for size in VOCABULARIES)
    print(f"| `--method` | {' | '.join(columns)} |\n|---|{'--:|' * 4 * len(corpora)}")
    for method, (name, settings) in METHODS["topics"].items():
        row = (cells(corpus, getattr(streamspec, name), options.k, settings) for corpus in corpora)
        print(f"| `{method}` | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
