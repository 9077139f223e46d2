"""Empty, bad and enormous documents."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from planted import assert_same, assert_sound, feed, fit
from scipy.sparse import csr_array

import streamspec
from streamspec import BadRecord


@pytest.mark.parametrize("first", [{}, {"w0": 1}, {"w0": 0}, {"w0": 1e-300}])
def test_a_first_batch_with_nothing_in_it(bag_kind, world, first):
    model = fit(bag_kind(4), [first] * 300)
    assert (model.n_seen, model.snapshot().ready, model.predict_one(first)) == (300, False, None)
    fit(model, [record for bag in world.documents(2000) for record in (bag, first)])
    assert model.n_seen == 4300
    assert world.error(model) < 0.1


def test_output_rows_line_up_with_input_rows(bag_kind, world):
    documents = [{}, {"w0": 1}, {"unknown": 4}, {"w30": 2, "w31": 1}, {"w50": 0.25, "w3": 0.5}]
    frame = pd.DataFrame(documents, index=list("edcba")).fillna(0)
    model = bag_kind(4)
    assert model.transform_many(frame).shape == (5, 0)
    mixes = fit(model, world.documents(800)).transform_many(frame)
    assert list(mixes.index) == list("edcba")
    assert mixes.to_dict("records") == [model.transform_one(bag) for bag in documents]


BAD_COUNTS = [float("nan"), float("inf"), -1, -0.5, 1e13, 10**400, "two", None, 1j, [1], pd.NA]


@pytest.mark.parametrize(
    "record",
    [{"fresh": 1, "w0": count} for count in BAD_COUNTS]
    + [{"fresh": 1, token: 1} for token in (None, 1.5, b"x", ("a", None))]
    + ["raw text", "", [3, 0, 1], [("fresh", 2)], 7],
    ids=lambda record: repr(record)[:40],
)
def test_a_bad_record_is_refused_and_changes_nothing(bag_kind, world, record):
    model = feed(bag_kind(4), world.documents(70))
    before = pickle.dumps(model)
    with pytest.raises(BadRecord, match=r"'w0' has|tokens must be|a dict of token counts"):
        model.learn_one(record)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("wrap", [np.array, csr_array, pd.DataFrame])
@pytest.mark.parametrize("count", [np.nan, np.inf, -1])
def test_one_bad_row_refuses_the_whole_batch(bag_kind, wrap, count):
    model = bag_kind(2)
    before = pickle.dumps(model)
    with pytest.raises(BadRecord, match="row 1"):
        model.learn_many(wrap(np.array([[1, 2], [3, count]])))
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (pd.DataFrame({"n": [1, 2], "text": [None, "a b"]}), "row 1: 'text' has 'a b'"),
        (pd.DataFrame({"a": [pd.Timestamp(0)]}), "row 0: 'a' has Timestamp"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "its own token"),
        (pd.DataFrame({"a": pd.arrays.SparseArray([1, np.nan])}), "row 1"),
        (pd.Series(["a b"]), "row 0: .* pass tokenizer="),
        ([{"a": 1}, {None: 1}], "row 1: tokens must be"),
        ({"a": 1}, "data frame or a matrix"),
        (np.ones(3), "row for each document"),
    ],
)
def test_a_batch_of_the_wrong_kind(batch, message):
    with pytest.raises(BadRecord, match=message):
        streamspec.AnchorTopics().learn_many(batch)


@pytest.mark.parametrize("number", [float, np.float32, np.int64, Decimal])
def test_any_kind_of_number_is_a_count(world, number):
    stream = world.documents(200)
    recast = [{word: number(n) for word, n in bag.items()} for bag in stream]
    assert_same(*(fit(streamspec.AnchorTopics(4), each).snapshot() for each in (stream, recast)))


@pytest.mark.parametrize("polish", [False, True])
@pytest.mark.parametrize("copies", [1, 10_000])
def test_a_million_token_document(bag_kind, world, copies, polish):
    giant = {f"spam{i}": 20_000 for i in range(50)}
    model = fit(bag_kind(4, polish=polish), world.documents(4000))
    ids = world.ids(model)
    fit(model, [giant] * copies + world.documents(500))
    assert model.n_seen == 4500 + copies
    assert world.ids(model) == ids
    assert world.error(model) < 0.4  # with no topic to spare, one must carry a few copies


@pytest.mark.thorough
def test_a_million_different_tokens_in_one_document(world):
    model = fit(streamspec.AnchorTopics(4, max_vocabulary=1000), world.documents(3000))
    fit(model, [{f"t{i}": 1 for i in range(1_000_000)}])
    assert world.error(model) < 0.15


def test_an_ordinary_document_ten_thousand_times(bag_kind, world):
    model = fit(bag_kind(4), world.documents(3000) + world.documents(1) * 10_000)
    assert np.sort(world.match(model.snapshot())[0])[-2] < 0.1
    assert world.error(model) < 0.4


@pytest.mark.parametrize(("k", "half_life"), [(1, 3), (2, None), (3, 3), (5, None), (5, 3)])
def test_wild_counts_give_finite_models(bag_kind, k, half_life):
    rng = np.random.default_rng([k, half_life or 0])
    model = bag_kind(k, refresh_every=7, half_life=half_life)
    for _ in range(150):
        words = rng.choice(12, rng.integers(5), replace=False).tolist()
        model.learn_one({word: 10 ** rng.uniform(-12, 12) for word in words})
        assert_sound(model.snapshot())


@pytest.mark.parametrize(
    "parts",
    [([], [], [0, 5_000_000, 0]), ([1], [7], [0, 1, 1]), ([1e12] * 3, [0] * 3, [0, 3, 3])],
)
def test_a_damaged_sparse_matrix_is_refused(parts):
    arrays = tuple(map(np.array, parts, (float, int, int)))
    with pytest.raises(BadRecord, match=r"damaged|counts must be"):
        streamspec.AnchorTopics(2).learn_many(csr_array(arrays, shape=(2, 2)))
