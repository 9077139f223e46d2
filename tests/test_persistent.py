"""More topics than words, from tokens in order."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from planted import World, assert_same, assert_sound, feed, fit
from river import compose
from structured import SparseWorld

from streamspec import BadRecord, BadSource, PersistentTopics

POSITIONS = np.arange(40)


@pytest.fixture
def world(monkeypatch):
    """Twelve topics over nine words."""
    monkeypatch.setattr(World, "ordered", True)
    return SparseWorld(12, 9, 3, seed=8)


def starts(law, n, rng):
    return {
        "pairs": POSITIONS % 2 == 0,
        "shifted pairs": (POSITIONS + rng.integers(2, size=(n, 1))) % 2 == 0,
        "staying": rng.random((n, 40)) > 0.7,
    }[law]


@pytest.mark.thorough
@pytest.mark.parametrize("polish", [False, True])
@pytest.mark.parametrize(
    ("law", "runs"),
    [("pairs", (1, 0, True)), ("shifted pairs", (1, 0, False)), ("staying", (0.7, 0.7, False))],
)
def test_overcomplete_topics_and_their_runs(world, law, runs, polish):
    stream = world.lists(world.mixes(8000, concentration=2), starts(law, 8000, world.rng))
    snapshot = fit(PersistentTopics(15, polish=polish), stream).snapshot()
    assert len(snapshot.ids) == 12 > len(snapshot.words)
    assert world.match(snapshot)[0].mean() < 0.06
    assert tuple(vars(snapshot.runs).values()) == pytest.approx(runs, abs=0.1)


@pytest.mark.parametrize("boundaries", ["pairs", "unknown"])
def test_boundaries_may_be_given(world, boundaries):
    snapshot = fit(PersistentTopics(12, boundaries), world.documents(4000)).snapshot()
    assert snapshot.runs.aligned == (boundaries == "pairs")
    assert world.match(snapshot)[0].mean() < 0.06


def test_a_stream_without_runs_says_so(world):
    stream = world.lists(world.mixes(1000), POSITIONS >= 0)
    assert "no runs show" in fit(PersistentTopics(5), stream).snapshot().reason


def test_order_decides_the_topics_of_a_document():
    rng, model = np.random.default_rng(0), PersistentTopics(4)
    for _ in range(2000):
        habits = rng.choice(["ab", "cd", "ac", "bd"], 2)
        model.learn_one([c for h in rng.choice(habits, 10) for c in rng.choice(list(h), 2)])
    names = {i: "".join(sorted(w)) for i, w in fit(model, []).snapshot().top_words(2).items()}
    for tokens, wanted in (("abbacd", "ab"), ("accabd", "ac"), ("??abbacd", "ab")):
        assert names[model.predict_one(list(tokens))] == wanted


def test_too_large_a_vocabulary_is_refused_quickly():
    with pytest.raises(ValueError, match="300"):
        PersistentTopics(max_vocabulary=301)
    model, rng = PersistentTopics(), np.random.default_rng(0)
    with pytest.raises(BadRecord, match="at most 300 different tokens, and this document has 301"):
        model.learn_one(list(range(301)))
    with pytest.raises(BadSource, match="at most 300 different tokens"):
        feed(model, rng.integers(2000, size=(5000, 50)))
    assert model.n_seen == 64
    assert not model.snapshot().ready
    assert "at most 300" in model.refresh().reason


def test_early_topics_say_so_if_the_vocabulary_then_outgrows_the_limit(world):
    model = fit(PersistentTopics(4), world.documents(300))
    snapshot = fit(model, np.random.default_rng(0).integers(2000, size=(200, 50))).snapshot()
    assert snapshot.ready
    assert "first records, since PersistentTopics takes at most 300" in snapshot.reason


@pytest.mark.thorough
def test_tokens_that_never_repeat_leave_their_places_as_gaps(world):
    stream, sizes, model = (
        world.documents(24_000, length=20),
        [],
        PersistentTopics(12, max_vocabulary=30),
    )
    for i, tokens in enumerate(stream):
        tokens[i % 20] = f"id{i}"
        model.learn_one(tokens)
        if i % 4000 == 3999:
            sizes.append(len(model._state.corpus.vocabulary.tokens))
    assert max(sizes) <= 10_030
    assert model.snapshot().runs.aligned
    assert world.match(fit(model, []).snapshot())[0].mean() < 0.1


@pytest.mark.parametrize("batch", [list, np.array, pd.Series, pl.Series])
def test_batches_and_texts_give_the_same_model(world, batch):
    stream = list(map(list, world.documents(300)))
    one, many, spelt = (PersistentTopics(4, half_life=200) for _ in range(3))
    for start in range(0, 300, 70):
        many.learn_many(batch(stream[start : start + 70]))
    assert_same(feed(one, stream).snapshot(), many.snapshot())
    assert_same(one.snapshot(), feed(spelt, map(" ".join, stream)).snapshot())
    mixes = np.asarray(many.transform_many(batch(stream[:3])))
    assert mixes.tolist() == [list(one.transform_one(x).values()) for x in stream[:3]]


def test_it_ends_a_pipeline(world):
    model = compose.FuncTransformer(str.lower) | PersistentTopics(4)
    feed(model, (text.upper() for text in world.texts(300)))
    assert sum(model.transform_one("W1 W2").values()) == pytest.approx(1)


@pytest.mark.parametrize(
    "record",
    [{"a": 1}, {"a"}, 7, ["a", None], ["a", 1.5], [["a"]], [True], ["x" * 1001]],
    ids=range(8),
)
def test_a_bad_record_changes_nothing(world, record):
    model = feed(PersistentTopics(4), world.documents(70))
    before = pickle.dumps(model)
    with pytest.raises(BadRecord, match="token"):
        model.learn_one(record)
    with pytest.raises(BadRecord, match="row 1"):
        model.learn_many([["a", "b"], record])
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("first", [[], ["w0"], ["w0"] * 4])
def test_a_first_batch_with_next_to_nothing_in_it(world, first):
    model = fit(PersistentTopics(12), [first] * 100)
    assert_sound(model.snapshot())
    assert world.match(fit(model, world.documents(3000)).snapshot())[0].mean() < 0.1


@pytest.mark.thorough
def test_a_million_tokens_and_ten_thousand_copies(world):
    model = fit(PersistentTopics(12), world.documents(4000))
    fit(model, [["w1", "w2"] * 500_000] + world.documents(1) * 10_000)
    assert world.match(model.snapshot())[0].mean() < 0.1
    with pytest.raises(BadRecord, match="1,000,000"):
        model.learn_one(["w1"] * 1_000_001)


@pytest.mark.parametrize("length", [10, 40])
def test_long_runs_and_a_document_that_breaks_them(world, length):
    stream = world.lists(world.mixes(3000), POSITIONS % length == 0)
    model = fit(PersistentTopics(12), stream)
    mixed = [token for tokens in stream[:5] for token in tokens]
    assert np.isfinite(list(model.transform_one(mixed).values())).all()
    assert_sound(fit(model, [mixed]).snapshot())
    assert ("no runs show" in model.snapshot().reason) == (length == 40)
    assert world.match(model.snapshot())[0].mean() < 0.06


def test_a_later_flood_of_words_is_left_out_and_reported(world):
    model = fit(PersistentTopics(12), world.documents(2000))
    fit(model, world.rng.integers(2000, size=(300, 40)))
    assert fit(model, world.documents(100)).n_seen == 2400
    assert "left out" in model.snapshot().reason


def test_documents_that_are_too_short_say_so(world):
    assert "too short" in fit(PersistentTopics(), world.documents(200, length=3)).snapshot().reason
