import numpy as np
import pytest
from planted import World, assert_same, bags, feed, fit

import streamspec

KINDS = [
    "AnchorTopics",
    *(pytest.param(n, marks=pytest.mark.thorough) for n in ("TensorTopics", "SparseTopics")),
]
SHARES = [30, 30, 30, 30, 30, 3]  # the last subject is too small for one of five topics
KEYWORDS = ["w100", "W101"]


@pytest.fixture
def world():
    return World(6)


def stream(world, n, shares=SHARES):
    return world.documents(n, shares, concentration=0)


def measure(model, world, topic):
    """The shares of the small subject's documents, and of the others', that get a topic."""
    own, others = stream(world, 50, np.eye(6)[5]), stream(world, 200, 1 - np.eye(6)[5])
    return [np.mean([i == topic for i in model.predict_many(X)]) for X in (own, others)]


@pytest.mark.parametrize("name", KINDS)
def test_a_small_subject_gets_a_topic_only_with_a_seed(world, name):
    plain, seeded = getattr(streamspec, name)(5), getattr(streamspec, name)(5)
    topic = seeded.seed_topic(KEYWORDS, "Small")
    documents = stream(world, 1500)
    assert world.match(fit(plain, documents).snapshot())[0][5] > 1
    errors, ids = world.match(fit(seeded, documents).snapshot())
    assert (ids[5], len(seeded.snapshot().ids)) == (topic, 5)
    assert seeded.snapshot().names == {topic: "Small"}
    assert np.sum(errors < 0.5) >= 3
    assert measure(seeded, world, topic)[0] > 0.95
    assert [e.kind for e in seeded.events if e.id == topic and e.kind != "shifted"] == ["born"]


def test_a_seed_on_a_live_model_appears_at_once_and_leaves_the_other_ids(world):
    model = fit(streamspec.AnchorTopics(8), stream(world, 400, [1, 1, 1, 1, 1, 0]))
    before = model.snapshot().ids
    feed(model, stream(world, 400))
    topic = model.seed_topic(KEYWORDS)
    assert model.snapshot().ids == (*before, topic)
    assert measure(model, world, topic) == [1, 0]
    assert model.seed_topic(KEYWORDS[::-1]) == topic


def test_a_seed_takes_over_a_topic_that_is_the_same(world):
    model = fit(streamspec.AnchorTopics(8), stream(world, 600, None))
    topic = model.seed_topic(KEYWORDS)
    for _ in range(2):
        assert len(model.snapshot().ids) == 6
        assert measure(model, world, topic) == [1, 0]
        fit(model, stream(world, 600, None))


@pytest.mark.parametrize("settings", [{"half_life": 1000}, {"n_topics": "auto"}])
def test_a_seed_waits_for_its_words_and_then_stays(world, settings):
    model = streamspec.AnchorTopics(**{"n_topics": 5} | settings)
    topic = model.seed_topic(KEYWORDS)
    fit(model, stream(world, 300, [1, 1, 1, 1, 1, 0]))
    assert topic not in model.snapshot().ids
    for _ in range(3):
        fit(model, stream(world, 600))
        assert measure(model, world, topic)[0] > 0.95
        assert len(model.snapshot().ids) <= 6
    assert not {"retired", "joined"} & {e.kind for e in model.events if e.id == topic}


def test_seeds_are_saved_merged_and_the_same_in_batches(world, tmp_path):
    one, many, matrix = (
        streamspec.AnchorTopics(5),
        streamspec.AnchorTopics(5),
        world.matrix(600, SHARES, 0),
    )
    for model in (one, many):
        model.seed_topic(KEYWORDS, "Small")
    feed(one, bags(matrix[:300], world.words)).save(tmp_path / "model")
    one = fit(streamspec.load(tmp_path / "model"), bags(matrix[300:], world.words))
    many.learn_many(matrix, words=world.words)
    many.refresh()
    assert_same(one.snapshot(), many.snapshot())

    merged = fit(streamspec.AnchorTopics(5, seed=1), stream(world, 300))
    merged.merge(one)
    merged.merge(many)
    merged.refresh()
    (seed,) = merged.curation.seeds
    assert merged.snapshot().names == {seed.id: "Small"}
    assert measure(merged, world, seed.id)[0] > 0.95
    merged.unseed_topic(seed.id)
    assert not merged.curation.seeds


def test_seeds_that_cannot_work_are_refused(world):
    model = streamspec.AnchorTopics(2)
    model.add_stop_words(["w1"])
    model.seed_topic(["w2", "w3"])
    for words, message in [([], "from 1 to 100"), (["w1"], "stop word"), (["w3"], "of topic 0")]:
        with pytest.raises(ValueError, match=message):
            model.seed_topic(words)
    with pytest.raises(ValueError, match="keyword of topic 0"):
        model.add_stop_words(["w2"])
    model.seed_topic(["w30"])
    with pytest.raises(ValueError, match="3 seeds are too many"):
        model.seed_topic(["w50"])
    with pytest.raises(ValueError, match="2 seeds are too many"):
        fit(model, stream(world, 200)).resized(1)
    with pytest.raises(ValueError, match="polish=True"):
        streamspec.AnchorTopics(polish=False).seed_topic(["w1"])
    for kind in (streamspec.OnlineNMF, streamspec.NetworkTopics, streamspec.PersistentTopics):
        with pytest.raises(ValueError, match="take seeds"):
            kind().seed_topic(["w1"])
