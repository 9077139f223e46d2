"""Missing texts, arrays of strings and lists of tokens, in every topic method."""

import pickle
from collections import Counter
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from planted import World, assert_same, feed, fit

import streamspec
from streamspec import AnchorTopics, BadRecord, OnlineNMF, Tokenizer
from streamspec.serve.schemas import Question

GAPS = {3: None, 40: np.nan, 41: pd.NA}


def new(kind, **settings):
    return kind(4, **settings) if kind.ordered else kind(4, tokenizer=Tokenizer(), **settings)


def buffered(model):
    rows = [list(zip(*row, strict=True)) for row in model._learner.buffer.to_table().rows()]
    return rows if model.ordered else list(map(dict, rows))


def test_every_form_of_a_batch_gives_the_same_records_and_mixes(kind):
    texts = ["" if i in GAPS else text for i, text in enumerate(World(prefix="word").texts(120))]
    gappy = [GAPS.get(i, text) for i, text in enumerate(texts)]
    lists, nulls = [text.split() or None for text in texts], [text or None for text in texts]
    expected = fit(new(kind), texts)
    rows = buffered(feed(new(kind, refresh_every=1000), texts))
    mixes = expected.transform_many(texts)
    assert mixes.shape[1] > 1
    for batch in (
        pd.Series(gappy, dtype=object),
        pd.Series(nulls, dtype="string").array,
        pd.DataFrame({"text": nulls}),
        pl.Series(nulls),
        np.array(texts),
        np.array(gappy, object)[:, None],
        lists,
        pl.Series(lists),
        pd.Series([each and np.array(each) for each in lists]),
    ):
        (model := new(kind, refresh_every=1000)).learn_many(batch)
        assert buffered(model) == rows
        np.testing.assert_array_equal(np.asarray(expected.transform_many(batch)), mixes)
        assert streamspec.evaluate(expected, batch)["documents"] == len(texts)
    for stream in (gappy, lists):
        assert buffered(feed(new(kind, refresh_every=1000), stream)) == rows
        assert list(map(expected.predict_one, stream)) == list(map(expected.predict_one, texts))
    snapshot = expected.snapshot()
    assert snapshot.answer(Question(tokens=lists[0]).asked_of(snapshot)) == snapshot.answer(
        texts[0]
    )


def test_tokens_are_taken_as_they_are_but_for_stop_words():
    tokens = ["New York", "C", "The", ("a", "b"), "C", ""]
    for tokenizer, kept in (
        (None, tokens[:5]),
        (Tokenizer(stop_words=("the",)), [*tokens[:2], *tokens[3:5]]),
    ):
        listed, counted = (AnchorTopics(tokenizer=tokenizer) for _ in range(2))
        listed.learn_one(tokens)
        counted.learn_one(Counter(kept))
        assert buffered(listed) == buffered(counted)


@pytest.mark.parametrize("missing", ["nan", "absent"])
def test_a_list_of_rows_with_gaps(missing):
    rows = [{"a": i % 3, "b": None if i % 5 else 2, "c": 1 + i % 4} for i in range(40)]
    (model := OnlineNMF(2, missing=missing)).learn_many(rows)
    assert_same(fit(model, []).snapshot(), fit(OnlineNMF(2, missing=missing), rows).snapshot())


SECRET = "my card number is 4111 1111 1111 1111 and my password is swordfish"


@pytest.mark.parametrize(
    "batch",
    [
        ["fine", SECRET.encode()],
        [["fine"], [SECRET]],
        [["fine"], [3, 0, 1]],
        [{"fine": 1}, {"a": SECRET}],
        pd.DataFrame({"a": [1, 2], "b": [1, SECRET]}),
    ],
    ids=range(5),
)
def test_a_refused_batch_names_its_row_and_quotes_little(bag_kind, batch):
    model = new(bag_kind)
    before = pickle.dumps(model)
    for method in (model.learn_many, model.transform_many):
        with pytest.raises(BadRecord, match="row 1") as refusal:
            method(batch)
        assert "swordfish" not in str(refusal.value)
    assert pickle.dumps(model) == before


def test_a_bad_time_names_its_row(kind):
    model = new(kind, half_life=timedelta(days=1))
    with pytest.raises(BadRecord, match="row 1: t must be"):
        model.learn_many(["one", "two"], t=[0, np.nan])
    assert model.n_seen == 0
