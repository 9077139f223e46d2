"""How foreign a document is, and the batches in which topics are predicted."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from planted import fit

from streamspec import AnchorTopics, Tokenizer
from streamspec.kernels.novelty import PRIOR_WORDS
from streamspec.topics.predictor import MIN_FOREIGN_WORDS, UNIGRAM_SMOOTHING


def test_novelty_rises_with_the_share_of_unknown_words(kind, world):
    model = kind(4)
    assert model.score_one(world.document({"w0": 1})) == 0
    fit(model, world.documents(600))
    scores = [
        model.score_one(world.document({"w0": 4 - n, "w1": 4 - n, "unheard": 2 * n}))
        for n in range(5)
    ]
    assert (np.diff(scores) > 0.1).all()
    assert scores[-1] == 1


def test_a_batch_gives_each_documents_topic_or_none(kind, world):
    model = fit(kind(4), world.documents(600))
    documents = [*world.documents(20), world.document({}), world.document({"unheard": 1})]
    topics = model.predict_many(documents)
    assert topics == list(map(model.predict_one, documents))
    assert [topic is None for topic in topics] == [False] * 20 + [True] * 2
    table = model.snapshot().tabulate(documents)
    assert table["novelty"] == pytest.approx(list(map(model.score_one, documents)), abs=1e-4)


@pytest.mark.parametrize("series", [lambda texts: pd.Series(texts, index=[7, 8]), pl.Series])
def test_a_series_gives_a_series_of_whole_ids(world, series):
    model = fit(AnchorTopics(4, tokenizer=Tokenizer()), world.texts(300))
    topics = model.predict_many(texts := series([*world.texts(1), "qzxv"]))
    assert type(topics) is type(texts)
    assert [type(topic) for topic in topics] == [int, type(None)]


def test_novelty_is_the_posterior_share_of_uniform_words(world):
    snapshot = fit(AnchorTopics(4), world.documents(600)).snapshot()
    counts = {"w0": 3, "w25": 1, "w50": 2}
    mix = np.array([*snapshot.transform_one(counts | {"unheard": 1}).values()])
    mix = (7 * mix + PRIOR_WORDS * snapshot.weights) / (7 + PRIOR_WORDS)
    mix += UNIGRAM_SMOOTHING * (snapshot.weights - mix)
    probabilities = mix @ snapshot.topic_word[:, list(map(snapshot.words.index, counts))]
    uniform = 1 / (1 + probabilities * MIN_FOREIGN_WORDS)
    expected = (uniform @ [*counts.values()] + 1) / 7
    assert snapshot.score_one(counts | {"unheard": 1}) == pytest.approx(expected, abs=1e-4)
