"""Score the topics of small files against the files' labels."""

from typing import Any

import numpy as np
import tomotopy
from corpus import TOKENIZATION
from harness import parse_data_folder, read_documents
from results import write_table
from sklearn.decomposition import NMF
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.metrics import adjusted_mutual_info_score
from threadpoolctl import threadpool_limits

import streamspec

FILES = (("banking77", 500, 10), ("bbc", 100, 5), ("20newsgroups", 1000, 20))  # texts, and k
N_DRAWS = 3


def assign_by_streamspec(texts: list[str], k: int) -> list[str]:
    model = streamspec.AnchorTopics(k, tokenizer=streamspec.Tokenizer())
    model.learn_many(texts)
    model.refresh()
    return [str(model.predict_one(text)) for text in texts]


def assign_by_gibbs(counts: Any, k: int) -> np.ndarray:
    model, nonempty = tomotopy.LDAModel(k=k, seed=0), np.flatnonzero(counts.getnnz(axis=1))
    for row in counts[nonempty]:
        model.add_doc(np.repeat(row.indices, row.data).astype(str).tolist())
    model.train(500, workers=1)
    topics = np.full(counts.shape[0], -1)
    topics[nonempty] = [document.get_topic_dist().argmax() for document in model.docs]
    return topics


def assign_by_nmf(counts: Any, k: int) -> np.ndarray:
    model = NMF(k, init="nndsvda", max_iter=1000, random_state=0)
    return model.fit_transform(TfidfTransformer().fit_transform(counts)).argmax(axis=1)


def score_learners(records: list[dict[str, Any]], k: int) -> list[float]:
    """Compare the main topic that each learner gives each text with the text's label."""
    texts = [record["text"] for record in records]
    labels = [str(record["label"]) for record in records]
    counts = CountVectorizer(**TOKENIZATION, min_df=2).fit_transform(texts)
    found = assign_by_streamspec(texts, k), assign_by_gibbs(counts, k), assign_by_nmf(counts, k)
    return [adjusted_mutual_info_score(labels, topics) for topics in found]


def main() -> None:
    folder, rows = parse_data_folder(__doc__), []
    for name, n_texts, k in FILES:
        records, scores = read_documents(folder, name), []
        for draw in range(N_DRAWS):
            chosen = np.random.default_rng(100 + draw).choice(len(records), n_texts, replace=False)
            scores.append(score_learners([records[i] for i in chosen], k))
        rows.append([name, f"{n_texts:,}", k, *(f"{mean:.2f}" for mean in np.mean(scores, axis=0))])
    write_table("small-files", ["Corpus", "Texts", "k", "AnchorTopics", "Gibbs", "NMF"], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
