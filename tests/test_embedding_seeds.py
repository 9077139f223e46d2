"""Seeded topics of an EmbeddingTopics, on planted clusters."""

import numpy as np
import pytest
from clusters import SUBJECTS, PlantedClusters
from test_embedding import assert_same, fit

import streamspec
from streamspec import EmbeddingTopics

SMALL_LAST = [30, 30, 30, 30, 2]


@pytest.fixture
def world():
    return PlantedClusters(k=5)


def test_a_small_subject_gets_a_topic_only_with_a_seed(world):
    texts, vectors, labels = world.draw(1500, SMALL_LAST)
    *large, small = world.ids(fit(EmbeddingTopics(4), texts, vectors))
    assert small in large

    model = EmbeddingTopics(4)
    seed = model.seed_topic(["river"], "Nature")
    for _ in range(2):
        fit(model, texts, vectors)
        found = np.array(model.predict_many(texts, embeddings=vectors))
        assert (found[labels == 4] == seed).all()
        shares = [np.mean(found == topic) for topic in model.snapshot().ids]
        assert len(shares) == 4
        np.testing.assert_allclose(model.snapshot().weights, shares, atol=0.02)
    assert model.refresh().reason.endswith("1 is seeded")
    assert model.snapshot().labels()[seed] == "Nature"


@pytest.mark.parametrize("k", [5, 8, "auto"])
def test_a_seed_takes_over_a_topic_that_is_the_same(world, k):
    model = fit(EmbeddingTopics(k), *world.draw(600))
    before = world.ids(model)
    seed = model.seed_topic(["Rocket"])
    for _ in range(2):
        assert world.ids(model) == [seed, *before[1:]]
        assert len(model.snapshot().ids) == 5
        assert world.accuracy(model) > 0.99
        model.refresh()
    assert set(model.snapshot().top_words(5)[seed]) == set(SUBJECTS[0].split())


def test_a_seed_on_a_live_model_appears_at_once_and_spares_the_named_topics(world):
    model = fit(EmbeddingTopics(4), *world.draw(1500, SMALL_LAST))
    before = world.ids(model)
    for topic in before[:3]:
        model.name_topic(topic, f"Topic {topic}")
    seed = model.seed_topic(["river", "lake"])
    assert model.snapshot().ids == (*sorted(before[:3]), seed)
    assert world.ids(model)[4] == seed


@pytest.mark.parametrize("half_life", [None, 400])
def test_a_seed_waits_for_its_words_and_is_the_same_after_saving(world, half_life, tmp_path):
    model = EmbeddingTopics(5, half_life=half_life)
    seed = model.seed_topic(["river"])
    fit(model, *world.draw(300, [1, 1, 1, 1, 0]))
    assert seed not in model.snapshot().ids
    model.save(tmp_path / "model")
    loaded, (texts, vectors, _) = streamspec.load(tmp_path / "model"), world.draw(500)
    model.learn_many(texts, embeddings=vectors)
    for text, vector in zip(texts, vectors, strict=True):
        loaded.learn_one(text, embedding=vector)
    model.refresh()
    loaded.refresh()
    assert world.ids(model)[4] == seed
    assert_same(model, loaded)


def test_every_place_may_be_seeded_and_a_merge_brings_seeds(world):
    first, second = EmbeddingTopics(2), EmbeddingTopics(2, seed=1)
    first.seed_topic(SUBJECTS[0].split(), "Space")
    second.seed_topic(SUBJECTS[1].split(), "Sport")
    fit(first, *world.draw(200, [1, 0, 0, 0, 0]))
    first.merge(fit(second, *world.draw(200, [0, 1, 0, 0, 0])))
    first.refresh()
    assert [first.snapshot().labels()[i] for i in world.ids(first)[:2]] == ["Space", "Sport"]
    with pytest.raises(ValueError, match="3 seeds are too many"):
        first.seed_topic(["flour"])
    with pytest.raises(ValueError, match="2 seeds are too many"):
        first.resized(1)
    with pytest.raises(ValueError, match="polish=True"):
        EmbeddingTopics(polish=False).seed_topic(["flour"])
