"""Suggesting k, solving for another, and "auto"."""

import json
import pickle

import numpy as np
import pytest
import voting
from planted import World, assert_same, assert_sound, feed, fit
from regimes import PlantedExperts, fit_experts

import streamspec


def test_the_planted_number_of_topics_is_suggested_from_above_and_below(kind):
    world = World(6, own=8)
    stream = world.documents(2500)
    for asked in (3, 10):
        model = feed(kind(asked), stream)
        before, suggestion = pickle.dumps(model), model.suggest_k()
        assert suggestion.k == 6
        assert suggestion.spectrum[5] > 2 * suggestion.spectrum[6]
        assert suggestion.scores[6] > suggestion.scores[3] > suggestion.scores[1] == 0
        resized = model.resized("auto")
        assert pickle.dumps(model) == before
        assert world.error(resized) < 0.25
        assert world.error(fit(resized, world.documents(300))) < 0.25
    assert set(resized.snapshot().ids) <= set(model.snapshot().ids)


def test_resizing_retires_ids_until_they_return_and_stops_at_what_the_sketch_holds(kind):
    model = fit(kind(6), World(6, own=8).documents(1500))
    smaller = model.resized(4)
    assert len(smaller.snapshot().ids) == 4
    left = {e.id for e in smaller.events[len(model.events) :] if e.kind in ("retired", "joined")}
    assert left == set(model.snapshot().ids) - set(smaller.snapshot().ids)
    assert {(e.kind, e.id) for e in smaller.resized(6).events[-2:]} == {
        ("returned", i) for i in left
    }
    assert all(event.share > 0.05 for event in smaller.resized(6).events[-2:])
    most = model.suggest_k().most
    assert_sound((larger := model.resized(most)).snapshot())
    assert 10 < most <= 16
    for each in (model, larger):
        with pytest.raises(ValueError, match=f"from 1 to {most}"):
            each.resized(17)


def test_auto_finds_the_planted_topics_and_is_saved_and_merged_as_any_setting(kind, tmp_path):
    world = World(5, own=8)
    stream = world.documents(1500)
    feed(kind("auto"), stream[:700]).save(tmp_path / "model")
    model = fit(streamspec.load(tmp_path / "model"), stream[700:])
    assert_same(model.snapshot(), fit(kind("auto"), stream).snapshot())
    model.merge(feed(kind("auto"), world.documents(200)))
    assert model.refresh().reason.startswith("the data supports 5 of 5")
    assert world.error(model) < 0.25


def test_an_auto_nmf_considers_no_more_components_than_its_sketch_holds():
    model = feed(streamspec.OnlineNMF("auto", max_vocabulary=12), World(3, own=4).documents(600))
    suggestion = model.suggest_k()
    assert suggestion.k <= suggestion.most <= 12
    assert_sound(model.resized(suggestion.most).snapshot())


def test_auto_makes_room_for_a_new_theme():
    world, model = World(5), streamspec.AnchorTopics("auto", half_life=500)
    old = set(feed(model, world.documents(2500, [1, 1, 1, 1, 1e-9])).snapshot().ids)
    assert len(old) == 4
    assert set(world.ids(feed(model, world.documents(1500)))[:4]) == old
    assert len(model.snapshot().ids) == 5


def test_without_a_gap_the_held_out_score_stops_at_the_topics_that_matter():
    world = World(40, own=6, common=0)
    model = feed(streamspec.AnchorTopics(12), world.documents(4000, [60] * 5 + [1] * 35, 0.3))
    suggestion = model.suggest_k()
    assert 5 <= suggestion.k < suggestion.most == 24
    assert len(suggestion.solid_angles) > 5


def test_the_held_out_gain_is_that_on_unseen_documents():
    """Most words are rare, and would give their documents away to a sketch that had seen them."""
    world = World(12, own=250, common=0)
    model = feed(streamspec.AnchorTopics(12), world.documents(900, length=20))
    unseen = streamspec.evaluate(model.resized(12), world.documents(500, length=20))
    gain = np.log(unseen["unigram_perplexity"] / unseen["perplexity"])
    assert 0 < max(model.suggest_k().scores.values()) < gain + 0.1


def test_without_a_polish_the_spectrum_alone_decides(world):
    suggestion = feed(streamspec.TensorTopics(8, polish=False), world.documents(1500)).suggest_k()
    assert (suggestion.k, suggestion.scores) == (4, {})


@pytest.mark.parametrize("name", ["tensor", "ratings"])
def test_the_planted_number_of_taste_groups(name):
    family, crowd = voting.PreferenceVariant(name), voting.PlantedGroups(4, 20)
    stream = family.stream(crowd, 500)
    model = voting.feed(family.new(2), stream)
    suggestion = model.suggest_k()
    assert suggestion.k == 4
    assert suggestion.scores[4] > suggestion.scores[2]
    assert suggestion.spectrum[2] > 2 * suggestion.spectrum[3]
    for found in (model.resized(4), voting.fit(family.new("auto"), stream)):
        assert len(found.snapshot().ids) == 4
        assert crowd.error(found) < 0.05
    assert len(found.resized(2).snapshot().ids) == 2


def test_the_planted_number_of_experts():
    laws = PlantedExperts(4, 4)
    rows = laws.rows(2000)
    model = fit_experts(rows, n_experts=2)
    suggestion = model.suggest_k()
    assert suggestion.k == 4
    assert suggestion.scores[4] > suggestion.scores[2] > 0
    assert laws.error(model.resized(4)) < 0.05
    assert laws.error(found := fit_experts(rows, n_experts="auto")) < 0.05
    assert len(found.resized(2).snapshot().ids) == 2


@pytest.mark.parametrize("name", ["AnchorTopics", "OnlineNMF", "MixedRankings", "SpectralExperts"])
def test_an_empty_model_and_a_bad_k_get_clear_errors(name):
    kind = getattr(streamspec, name)
    with pytest.raises(ValueError, match="no k can be suggested"):
        kind("auto").suggest_k()
    with pytest.raises(ValueError, match="cannot solve for k = 2"):
        kind().resized(2)
    with pytest.raises(ValueError, match='or "auto"'):
        kind("many")


def test_the_commands(run, tmp_path):
    (tmp_path / "posts.txt").write_text("\n".join(World(5, prefix="word").texts(1200)))
    assert "5 of 5 topics" in run("learn topics posts.txt -k auto").out
    run("learn topics posts.txt -k 3 --state small")
    assert json.loads(run("suggest small --json").out)["k"] == 5
    assert "suggests k = 5: the spectrum has a gap" in run("suggest small").out
    assert "5 of 5 topics" in run("resize small --state right").out
    assert "Skipped 1,200" in run("learn topics posts.txt -k 5 --state right").err
    assert "already holds" in run("resize small -k 2 --state right", 1).err
    assert "from 1 to 13" in run("resize small -k 14 --state large", 1).err
    assert "neither" in run("learn topics posts.txt -k some", 2).err


def test_a_resized_model_refreshes_when_its_saved_self_would(world, tmp_path):
    small = fit(streamspec.AnchorTopics(12), world.documents(100)).resized(3)
    small.save(tmp_path / "small")
    loaded = streamspec.load(tmp_path / "small")
    for document in world.documents(200):
        small.learn_one(document)
        loaded.learn_one(document)
    assert small.n_unsolved == loaded.n_unsolved == 300 - 256
