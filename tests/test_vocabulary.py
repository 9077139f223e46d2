"""Words that come late, never come again, are unknown, or are not plain strings."""

import pickle
from copy import copy

import numpy as np
import pytest
from planted import World, assert_sound, feed, fit

import streamspec


def test_a_word_that_first_appears_after_a_million_records(kind):
    world = World(3, own=12, common=4)
    model = feed(kind(3, max_vocabulary=40), world.documents(16_384, length=6))
    for _ in range(6):  # each merge doubles the stream
        model.merge(copy(model))
    assert model.n_seen > 1_000_000
    before = world.ids(model)
    fit(model, (bag | {"latecomer": 1} for bag in world.documents(5000, length=6)))
    assert "latecomer" in model.snapshot().words
    assert len(model.snapshot().words) == 40
    assert world.ids(model) == before
    assert world.error(model) < 0.15


@pytest.mark.thorough
def test_millions_of_tokens_that_never_repeat(world, tmp_path):
    model, sizes = streamspec.AnchorTopics(4, max_vocabulary=500), []
    for step in range(8):
        for i, bag in enumerate(world.documents(16_384)):
            model.learn_one(bag | {f"id{step}x{i}x{j}": 1 for j in range(16)})
        model.save(tmp_path / "model")
        sizes.append(((tmp_path / "model").stat().st_size, model._raw_memory_usage))
    assert (np.max(sizes[4:], axis=0) < 1.05 * np.max(sizes[:4], axis=0)).all()
    assert world.error(model) < 0.1


@pytest.mark.parametrize("polish", [False, True])
def test_a_late_topic_made_only_of_new_words(kind, world, polish):
    late = World(1, common=0, prefix="late")
    model = fit(kind(5, polish=polish), world.documents(20_000, concentration=0.1))
    before = world.ids(model)
    fit(model, late.documents(1500))
    assert late.error(model) < 0.1
    assert world.error(model) < 0.1
    assert world.ids(model) == before
    assert late.ids(model)[0] not in before


def test_unknown_words_get_the_prior_and_change_nothing(mixing_kind, world):
    model = fit(mixing_kind(4), world.documents(1500, [1, 1, 1, 5]))
    before, snapshot = pickle.dumps(model), model.snapshot()
    for document in map(world.document, ({"unheard": 3}, {})):
        np.testing.assert_allclose(list(model.transform_one(document).values()), snapshot.weights)
        assert (model.predict_one(document), model.score_one(document)) == (None, 1)
    plain, padded = map(world.document, ({"w0": 2}, {"w0": 2, "unheard": 2}))
    assert model.transform_one(padded) == pytest.approx(
        model.transform_one(plain), abs=0.3 * mixing_kind.ordered
    )
    assert pickle.dumps(model) == before


def test_tokens_keep_their_type(kind, world, tmp_path):
    spellings = [
        lambda i: ("new", f"york{i}"),
        np.int64,
        lambda i: f"слово{i}",
        lambda i: f"{i - 2}",
    ]
    words = [spellings[i % 4](i) for i in range(96)] + [
        "\ud800",
        2**80,
        (1, ("a",)),
        np.str_("東京"),
    ]
    world.words = words
    shards = [feed(kind(4), world.documents(700)) for _ in range(2)]
    shards[1].save(tmp_path / "shard")
    shards[0].merge(streamspec.load(tmp_path / "shard"))
    shards[0].refresh()
    shards[0].snapshot().save(tmp_path / "export")
    exported = streamspec.load(tmp_path / "export")
    assert set(exported.words) == set(words)
    assert {type(word) for word in exported.words} == {str, int, tuple}
    assert exported.top_words() == shards[0].snapshot().top_words()
    assert_sound(exported)


def test_a_token_that_is_too_long_is_ignored(world):
    stream = [{**bag, "x" * 1001: 1, "y" * 2000: 1} for bag in world.documents(300)]
    assert set(fit(streamspec.AnchorTopics(4), stream).snapshot().words) == set(world.words)
