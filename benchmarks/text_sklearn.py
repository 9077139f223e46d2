"""Raw text to topics with scikit-learn. As a script, it takes a JSON Lines file and k."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path

from sklearn.decomposition import LatentDirichletAllocation
from sklearn.feature_extraction.text import CountVectorizer


def top_words(texts: Iterable[str], k: int) -> object:
    """Learn by `partial_fit`, since `fit` would make a second pass to compute its bound."""
    vectorizer = CountVectorizer(stop_words="english", min_df=5, max_features=30_000)
    counts = vectorizer.fit_transform(texts)
    model = LatentDirichletAllocation(
        k, total_samples=counts.shape[0], batch_size=256, random_state=0
    ).partial_fit(counts)
    return vectorizer.get_feature_names_out()[(-model.components_).argsort()[:, :10]]


if __name__ == "__main__":
    with Path(sys.argv[1]).open() as lines:
        print(top_words((json.loads(line)["text"] for line in lines), int(sys.argv[2])))
