"""The estimators as river sees them."""

from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from planted import World, assert_same, fit
from river import checks, evaluate, feature_extraction, linear_model, metrics
from sklearn.feature_extraction.text import CountVectorizer

import streamspec
from streamspec import AnchorTopics, BadRecord, PersistentTopics, TensorTopics, Tokenizer
from streamspec.topics.persistent import records as token_lists


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(AnchorTopics(), id="anchor"),
        pytest.param(TensorTopics(), id="tensor"),
        # These are ready within the few rows that the checks feed.
        pytest.param(
            AnchorTopics(3, refresh_every=10, seed=None, half_life=100, tokenizer=Tokenizer()),
            id="anchor-early",
        ),
        pytest.param(
            TensorTopics(3, "single", refresh_every=10, seed=None),
            id="single-early",
            marks=pytest.mark.thorough,
        ),
        pytest.param(streamspec.NetworkTopics(3, refresh_every=50), id="network"),
        pytest.param(streamspec.OnlineNMF(2, refresh_every=90), id="nmf"),
    ],
)
def test_check_estimator_with_no_skips(model):
    assert not model._unit_test_skips()
    checks.check_estimator(model)


@pytest.mark.thorough
def test_check_estimator_on_persistent_topics(monkeypatch):
    """River has no data set for a model of text, and its checks edit a record as a dict.

    So they get documents as `{position: word}`, which are put in order as they are read.
    """
    world = World(3, 4, 2)
    documents = world.lists(world.mixes(400), np.arange(40) % 2 == 0)
    rows = [{i: world.words.index(word) for i, word in enumerate(each)} for each in documents]
    read_one, learn_one, n_topics = token_lists.read_one, PersistentTopics.learn_one, []

    def datasets(model, scale=1):
        yield [(row, None) for row in rows[: 100 * scale]]

    def read_in_order(x):
        return read_one([int(x[i]) for i in sorted(x)] if isinstance(x, dict) else x)

    def list_rows(X):
        return X.to_dict("records") if isinstance(X, pd.DataFrame) else X

    def learn_and_count(model, x):
        learn_one(model, x)
        if isinstance(x, dict):
            n_topics.append(len(model.snapshot().ids))

    monkeypatch.setattr(checks, "_yield_datasets", datasets)
    monkeypatch.setattr(token_lists, "read_one", read_in_order)
    monkeypatch.setattr(token_lists, "list_documents", list_rows)
    monkeypatch.setattr(PersistentTopics, "learn_one", learn_and_count)
    model = PersistentTopics(3, refresh_every=25)
    assert not model._unit_test_skips()
    checks.check_estimator(model)
    assert len(n_topics) > 1000
    assert n_topics.count(3) > len(n_topics) / 2  # so most checks saw a model that was ready


@pytest.mark.parametrize("series", [pd.Series, pl.Series])
def test_one_and_many_mode_agree_after_bag_of_words(bag_kind, world, series):
    texts = [*world.texts(400), "", "unheard"]
    one, many = (feature_extraction.BagOfWords() | bag_kind(4) for _ in range(2))
    for text in texts:
        one.learn_one(text)
    for start in range(0, len(texts), 100):
        many.learn_many(series(texts[start : start + 100]))
    assert_same(one[-1].snapshot(), many[-1].snapshot())
    frame = many.transform_many(series(texts[-5:]))
    assert type(frame).__module__.split(".")[0] == series.__module__.split(".")[0]
    expected = [one.transform_one(text) for text in texts[-5:]]
    assert list(frame.columns) == list(expected[0])
    np.testing.assert_array_equal(frame.to_numpy(), [list(mix.values()) for mix in expected])


@pytest.mark.parametrize("series", [pd.Series, pl.Series])
def test_a_batch_before_the_model_is_ready_keeps_its_rows(bag_kind, series):
    model = feature_extraction.BagOfWords() | bag_kind(4)
    model.learn_many(series(["", "one word"]))
    assert model[-1].n_seen == 2
    assert model.transform_many(series(["aa", "", "bb"])).shape == (3, 0)


def test_a_pandas_batch_of_empty_texts_is_counted(bag_kind):
    model = feature_extraction.BagOfWords() | bag_kind(4)
    model.learn_many(pd.Series(["", "", ""]))
    assert model[-1].n_seen == 3


def test_sparse_frames_of_weights_and_ngrams(bag_kind, world):
    model = feature_extraction.TFIDF(ngram_range=(1, 2)) | bag_kind(4)
    model.learn_many(pd.Series(world.texts(300)))
    assert {type(word) for word in model[-1].snapshot().words} == {str, tuple}


def test_a_sparse_matrix_from_scikit_learn(bag_kind, world):
    texts, vectorizer = world.texts(1000), CountVectorizer()
    counts, words = vectorizer.fit_transform(texts), vectorizer.get_feature_names_out()
    named, numbered = bag_kind(4), bag_kind(4)
    named.learn_many(counts, words=words)
    numbered.learn_many(counts)
    assert world.error(fit(named, [])) < 0.15
    assert sorted(numbered.snapshot().words) == list(range(100))
    mixes = named.transform_many(counts, words=words)
    assert mixes.shape == numbered.transform_many(counts).shape == (1000, 4)
    with pytest.raises(BadRecord, match="words="):
        named.transform_many(counts)
    first = dict(zip(words[counts[0].indices], counts[0].data, strict=True))
    assert mixes[0].tolist() == list(named.transform_one(first).values())


def test_topics_as_features_for_a_classifier(bag_kind, world):
    texts = [world.texts(600, shares, 0) for shares in ([1, 1, 0, 0], [0, 0, 1, 1])]
    stream = [
        (text, bool(label)) for pair in zip(*texts, strict=True) for label, text in enumerate(pair)
    ]
    model = feature_extraction.BagOfWords() | bag_kind(4) | linear_model.LogisticRegression()
    assert evaluate.progressive_val_score(stream, model, metrics.Accuracy()).get() > 0.85


def test_a_pipeline_passes_the_time_on(bag_kind, world):
    model = feature_extraction.BagOfWords() | bag_kind(4, half_life=timedelta(hours=1))
    for t, text in enumerate(world.texts(300)):
        model.learn_one(text, t=t)
    assert model.predict_one("w0 w1", t=300) == world.ids(model[-1])[0]


@pytest.mark.parametrize("batch", [list, pd.Series, pl.Series])
def test_a_model_with_a_tokenizer_takes_batches_of_text(bag_kind, batch):
    texts = [*World(prefix="word").texts(300), ""]
    one, many = (bag_kind(4, tokenizer=Tokenizer()) for _ in range(2))
    many.learn_many(batch(texts))
    assert_same(fit(one, texts).snapshot(), fit(many, []).snapshot())
    mixes = np.asarray(many.transform_many(batch(texts[-3:])))
    assert mixes.tolist() == [list(one.transform_one(text).values()) for text in texts[-3:]]
