import copy
import json
import pickle

import numpy as np
import pytest
from planted import World, assert_same, feed, fit

import streamspec


@pytest.fixture
def model(kind, world):
    return fit(kind(4), world.documents(600))


def about(world, topic, n=1):
    return world.documents(n, np.eye(world.k)[topic], concentration=0)


def kinds_of(model, topic):
    return [event.kind for event in model.events if event.id == topic]


def test_a_name_is_the_label_everywhere(model, world, tmp_path):
    topic = world.ids(model)[0]
    model.name_topic(topic, "  Lost\ncards ")
    model.snapshot().save(tmp_path / "shared")
    for snapshot in (model.snapshot(), streamspec.load(tmp_path / "shared")):
        assert snapshot.names == {topic: "Lost cards"}
        assert snapshot.labels()[topic] == "Lost cards"
        assert snapshot.tabulate(about(world, 0))["topic_label"] == ["Lost cards"]
        assert {t["id"]: t["label"] for t in snapshot.describe()["topics"]} == snapshot.labels()
        assert snapshot.history.labels[snapshot.history.ids.index(topic)] == "Lost cards"
        assert {e.label for e in snapshot.events if e.id == topic} == {"Lost cards"}
    assert snapshot.events == model.events[:-1]  # the log of edits is not shared
    assert str(model.events[-1]) == f'curated at record 600: named id {topic} "Lost cards"'


def test_joined_topics_sum_and_a_hidden_one_takes_its_documents_along(model, world):
    before, (a, b, c, d) = model.snapshot(), world.ids(model)
    model.join_topics([b, a], "Both")
    model.hide_topic(c)
    after, documents = model.snapshot(), [about(world, i)[0] for i in range(4)]
    assert after.ids == tuple(sorted([b, d]))
    assert model.predict_many(documents) == [b, b, None, d]
    assert [after.answer(x)["topic"] for x in documents] == [b, b, None, d]
    assert after.tabulate(documents)["topic_label"][:3] == ["Both", "Both", None]
    assert after.tabulate(documents)["topic_share"][2] is None

    def pool(values):
        by_id = dict(zip(before.ids, values, strict=True))
        return [by_id[a] + by_id[b] if i == b else by_id[d] for i in after.ids]

    np.testing.assert_allclose(after.weights, pool(before.weights))
    shares = np.transpose(pool(before.transform_many(documents).T))
    np.testing.assert_allclose(after.transform_many(documents), shares)
    np.testing.assert_allclose(list(after.transform_one(documents[0]).values()), shares[0], 1e-4)
    np.testing.assert_allclose(after.history.of(b), before.history.of(a) + before.history.of(b))
    np.testing.assert_allclose(after.topic_word.sum(axis=1), 1, 1e-4)
    assert after.topic_correlation.shape == (2, 2)
    assert after.labels()[d] == before.labels()[d]
    assert after.score_one(documents[2]) == before.score_one(documents[2])
    assert not {a, c} & {*after.history.ids, *(event.id for event in after.events)}
    assert kinds_of(model, b).count("born") == 1


def test_each_edit_can_be_undone(model, world):
    a, b, c, _ = world.ids(model)
    model.name_topic(a, "First")
    before = model.snapshot()
    model.join_topics([b, a])
    assert model.snapshot().names == {b: "First"}
    model.name_topic(b, "Both")
    model.name_topic(c, "Third")
    model.hide_topic(b)
    model.add_stop_words(["w1", "w70"])
    model.remove_stop_words(["W1", "w70"])
    model.unhide_topic(b)
    model.name_topic(c, None)
    model.separate_topics(a)
    after = model.snapshot()
    assert (after.curation, after.labels()) == (before.curation, before.labels())
    assert np.array_equal(after.topic_word, before.topic_word)


def test_curation_lasts_and_does_not_change_what_is_learnt(model, world, tmp_path):
    plain, (a, b, c, d) = copy.copy(model), world.ids(model)
    model.name_topic(d, "Last")
    model.join_topics([a, b], "Both")
    model.hide_topic(c)
    model.save(tmp_path / "model")
    models = [model, streamspec.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))]
    more = world.documents(600)
    for each in (plain, *models):
        fit(each, more)
    for each in models:
        assert_same(each.snapshot(), model.snapshot())
    assert np.array_equal(model.snapshot().uncurated.topic_word, plain.snapshot().topic_word)
    for each in (model, model.resized(5)):
        assert each.snapshot().names == {a: "Both", d: "Last"}
        assert c not in each.snapshot().ids


def test_stop_words_go_at_once_and_can_come_back_after_a_refresh(model, world):
    ids, word = world.ids(model), model.snapshot().top_words(1)[world.ids(model)[0]][0]
    model.add_stop_words([word.upper(), "unseen"])
    for _ in range(2):
        snapshot = model.snapshot()
        texts = [*snapshot.labels().values(), *snapshot.history.labels]
        texts += [event.label for event in snapshot.events if event.kind != "curated"]
        assert word not in " ".join(texts).split()
        assert word not in snapshot.top_words(100)[ids[0]]
        assert model.predict_one(world.document({word: 6})) is None
        np.testing.assert_allclose(snapshot.topic_word.sum(axis=1), 1, 1e-4)
        fit(model, world.documents(500))
    assert world.ids(model) == ids
    model.remove_stop_words([word])
    assert model.refresh().adopted
    assert word in model.snapshot().top_words(10)[ids[0]]


def test_a_model_outlasts_stopping_every_word(model, world):
    model.add_stop_words(world.words)
    assert not feed(model, world.documents(100)).refresh().adopted
    assert model.predict_one(about(world, 0)[0]) is None
    with pytest.raises(ValueError, match="no k can be suggested"):
        model.suggest_k()
    model.remove_stop_words(world.words)
    assert world.error(fit(model, [])) < 0.4


def test_a_refresh_gives_the_place_of_a_topic_of_stop_words_to_another(world):
    chatter = [{"hello": 9, "thanks": 9 + i % 5, "regards": 9 + i % 7} for i in range(700)]
    pairs = zip(world.documents(700), chatter, strict=True)
    model = fit(streamspec.AnchorTopics(4, filter_words=False), (x for p in pairs for x in p))
    assert world.error(model) > 0.6
    model.add_stop_words(chatter[0])
    model.refresh()
    assert world.error(model) < 0.3


def test_a_name_waits_for_a_retired_topic_to_return():
    old, new = World(3, prefix="a"), World(3, prefix="b")
    model = fit(streamspec.AnchorTopics(3, half_life=300), old.documents(600))
    topic = old.ids(model)[0]
    model.name_topic(topic, "Seasonal")
    fit(model, new.documents(2500))
    assert not model.snapshot().names
    (gone,) = (e for e in model.events if e.id == topic and e.kind in ("retired", "joined"))
    assert str(gone).endswith(": Seasonal; the name is kept in case it returns")
    fit(model, old.documents(2500))
    assert model.snapshot().names == {old.ids(model)[0]: "Seasonal"}


def test_joined_topics_keep_their_id_when_its_own_member_is_retired(world):
    model = fit(streamspec.AnchorTopics(4), world.documents(900, [1, 6, 6, 6]))
    small, large, *_ = world.ids(model)
    model.join_topics([small, large], "Both")
    smaller = model.resized(3)
    assert small not in smaller.snapshot().uncurated.ids
    assert smaller.predict_one(about(world, 1)[0]) == small
    assert kinds_of(smaller, small)[-1] == "shifted"


def test_alerts_carry_the_name_and_a_hidden_topic_raises_none(world):
    model = fit(streamspec.AnchorTopics(4, half_life=4000), world.documents(3000, [1, 9, 9, 9], 0))
    topic = world.ids(model)[0]
    model.name_topic(topic, "Outage")
    feed(model, world.documents(300, [20, 9, 9, 9], 0))
    (surge,) = (event for event in model.events if event.kind == "surged")
    assert str(surge).startswith(f'id {topic} "Outage" surged')
    model.hide_topic(topic)
    assert not [event for event in model.events if event.incident]


def test_a_merge_matches_curated_topics_by_their_words(bag_kind, world):
    mine = fit(bag_kind(4), world.documents(500, [4, 2, 1, 1e-9], 0))
    theirs = fit(bag_kind(4, seed=1), world.documents(500, [1e-9, 1, 2, 4], 0))
    my_ids = [mine.predict_one(about(world, i)[0]) for i in range(4)]
    their_ids = [theirs.predict_one(about(world, i)[0]) for i in range(4)]
    mine.name_topic(my_ids[1], "Mine")
    theirs.name_topic(their_ids[1], "Theirs")
    theirs.hide_topic(their_ids[2])
    theirs.name_topic(their_ids[3], "Only theirs")
    theirs.add_stop_words(["w99"])
    mine.merge(theirs)
    mine.refresh()
    labels = mine.snapshot().tabulate([about(world, i)[0] for i in range(1, 4)])["topic_label"]
    assert labels == ["Mine", None, "Only theirs"]
    assert mine.curation.stop_words == ("w99",)
    assert any(e.label.startswith('left out the name "Theirs"') for e in mine.events)
    assert kinds_of(mine, mine.predict_one(about(world, 3)[0])) == ["born"]


def test_an_empty_model_takes_all_of_a_merged_curation(model, world):
    a, b, c, _ = world.ids(model)
    model.join_topics([a, b], "Both")
    model.hide_topic(c)
    empty = model.clone()
    empty.merge(model)
    empty.refresh()
    labels = empty.snapshot().tabulate([about(world, i)[0] for i in range(3)])["topic_label"]
    assert labels == ["Both", "Both", None]


def test_bad_edits_are_refused_and_change_nothing(world):
    model = fit(streamspec.AnchorTopics(4), world.documents(300))
    a, b, c, d = world.ids(model)
    model.join_topics([a, b, c])
    model.hide_topic(d)
    before = model.snapshot()
    for message, edit, *arguments in [
        ("no topic 99: the ids are", model.name_topic, 99, "Lost"),
        ("is an integer", model.hide_topic, "3"),
        ("printable characters", model.name_topic, a, " "),
        ("printable characters", model.name_topic, a, "\x1b[2J"),
        ("printable characters", model.name_topic, a, "x" * 101),
        (f"is joined to {a}", model.name_topic, b, "Lost"),
        ("two or more", model.join_topics, [a, a]),
        ("is hidden", model.join_topics, [a, d]),
        ("the last that is shown", model.hide_topic, a),
        ("not one string", model.add_stop_words, "hello"),
        ("is a string", model.add_stop_words, ["hello", None]),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            edit(*arguments)
    assert_same(model.snapshot(), before)
    with pytest.raises(ValueError, match="no topics yet"):
        streamspec.AnchorTopics().name_topic(0, "Lost")


def test_the_report_shows_the_curated_topics(model, world, tmp_path):
    a, b, c, _ = world.ids(model)
    model.join_topics([a, b], "Lost cards")
    model.hide_topic(c)
    assert "Lost cards" in model.snapshot()._repr_html_()
    assert json.dumps(model.snapshot().describe())
