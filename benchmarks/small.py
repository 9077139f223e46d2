"""Topics of small files, scored against the files' labels. Prints a Markdown table."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tomotopy
from corpus import SPLITTING, read
from learners import timed
from sklearn.decomposition import NMF
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.metrics import adjusted_mutual_info_score

import streamspec

FILES = (
    ("banking77", 200, 10),
    ("banking77", 500, 10),
    ("banking77", 2000, 20),
    ("news_t", 500, 20),
    ("tweets", 1000, 20),
    ("agnews", 500, 10),
    ("bbc", 100, 5),
    ("20newsgroups", 1000, 20),
)


def learn(model: Any, texts: list[str]) -> None:
    model.learn_many(texts)
    model.refresh()


def assign_by_rivals(texts: list[str], k: int) -> tuple[list[int], list[int]]:
    """Each text's main topic after 500 Gibbs sweeps, and by batch NMF on tf-idf weights."""
    counts = CountVectorizer(**SPLITTING, min_df=2).fit_transform(texts)
    gibbs, filled = tomotopy.LDAModel(k=k, seed=0), np.flatnonzero(counts.getnnz(axis=1))
    for row in counts[filled]:
        gibbs.add_doc(np.repeat(row.indices, row.data).astype(str).tolist())
    gibbs.train(500, workers=1)
    sampled = np.full(len(texts), -1)
    sampled[filled] = [document.get_topic_dist().argmax() for document in gibbs.docs]
    nmf = NMF(k, init="nndsvda", max_iter=1000, random_state=0)
    amounts = nmf.fit_transform(TfidfTransformer().fit_transform(counts))
    return sampled.tolist(), amounts.argmax(axis=1).tolist()


def measure(records: list[dict[str, Any]], k: int, kind: str) -> list[float]:
    texts, labels = [each["text"] for each in records], [str(each["label"]) for each in records]
    model, automatic = (
        getattr(streamspec, kind)(size, tokenizer=streamspec.Tokenizer()) for size in (k, "auto")
    )
    seconds = timed(partial(learn, model, texts))
    learn(automatic, texts)
    assignments = [str(model.predict_one(text)) for text in texts], *assign_by_rivals(texts, k)
    scores = [adjusted_mutual_info_score(labels, each) for each in assignments]
    return [len(model.snapshot().ids), *scores, seconds, len(automatic.snapshot().ids)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the data sets, at any depth")
    parser.add_argument("--model", default="AnchorTopics")
    parser.add_argument("--draws", type=int, default=3)
    options = parser.parse_args()
    print('| Corpus | Texts | k | Found | streamspec | Gibbs | NMF | CPU s | "auto", by draw |')
    print("|---" + "|--:" * 8 + "|")
    for name, n, k in FILES:
        records, results = read(options.folder, name), []
        for draw in range(options.draws):
            chosen = np.random.default_rng(100 + draw).choice(len(records), n, replace=False)
            results.append(measure([records[i] for i in chosen], k, options.model))
        found, *scores, seconds, automatic = np.transpose(results)
        cells = [name, f"{n:,}", str(k), f"{found.min():.0f}"]
        cells += [f"{each.mean():.2f}" for each in scores]
        cells += [f"{seconds.min():.1f}", "; ".join(f"{each:.0f}" for each in automatic)]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
