"""The promises that every estimator keeps."""

import copy
import os
import pickle
import subprocess
import sys
from dataclasses import FrozenInstanceError, replace
from pathlib import Path

import numpy as np
import pytest
from planted import NAMES, World, assert_same, assert_sound, feed, fit

import streamspec
from streamspec.core.algorithm import Context, Proposal
from streamspec.sketches.token_pairs import to_symbols


def test_at_zero_records(kind, world, tmp_path):
    model, x = kind(3), world.document({"a": 1})
    model.save(tmp_path / "model")
    model.snapshot().save(tmp_path / "snapshot")
    loaded = streamspec.load(tmp_path / "model")
    loaded.merge(kind(3))
    assert not loaded.refresh().adopted
    for snapshot in (model.snapshot(), loaded.snapshot(), streamspec.load(tmp_path / "snapshot")):
        assert (snapshot.ready, snapshot.n_seen, snapshot.ids) == (False, 0, ())
        assert (snapshot.transform_one(x), snapshot.predict_one(x)) == ({}, None)
        assert (snapshot.top_words(), dict(snapshot.anchors)) == ({}, {})
        assert_sound(snapshot)


@pytest.mark.parametrize("polish", [False, True])
@pytest.mark.parametrize(
    ("world", "n", "k", "supported"),
    [((3, 12, 8), 30, 10, {1, 2, 3}), ((3, 20, 20), 5000, 50, {3}), ((3, 20, 20), 500, 1, {1})],
)
def test_the_status_says_what_the_data_supports(kind, world, n, k, supported, polish):
    snapshot = fit(kind(k, polish=polish), World(*world).documents(n, length=20)).snapshot()
    assert_sound(snapshot)
    assert len(snapshot.ids) in supported
    assert f"supports {len(snapshot.ids)} of {k} " in snapshot.reason
    gaps = np.abs(snapshot.topic_word[:, None] - snapshot.topic_word).sum(axis=2)
    assert (gaps + np.eye(len(gaps)) > 0.5).all()


@pytest.mark.parametrize("half_life", [None, 300])
def test_batches_of_any_size_give_the_same_model(bag_kind, world, half_life):
    counts, one = world.matrix(1100), bag_kind(4, half_life=half_life)
    for row in counts.toarray():
        one.learn_one(dict(reversed(list(zip(world.words, row.tolist(), strict=True)))))
    unrefreshed, refreshed = one.snapshot(), fit(one, []).snapshot()
    for size in (1, 7, 1000):
        many = bag_kind(4, half_life=half_life)
        for start in range(0, 1100, size):
            many.learn_many(counts[start : start + size], words=world.words)
        assert_same(unrefreshed, many.snapshot())
        assert_same(refreshed, fit(many, []).snapshot())


@pytest.mark.thorough
def test_another_process_and_hash_seed_give_the_same_model(tmp_path):
    script = f"""
import sys, planted, streamspec
for name in {NAMES}:
    kind = getattr(streamspec, name)
    planted.World.ordered = kind.ordered
    stream = planted.World().documents(600)
    stream = stream if kind.ordered else [{{w: bag[w] for w in set(bag)}} for bag in stream]
    planted.fit(kind(4, max_vocabulary=90), stream).snapshot().save(sys.argv[1] + name)
"""
    for seed in "12":
        environment = os.environ | {
            "PYTHONHASHSEED": seed,
            "PYTHONPATH": str(Path(__file__).parent),
        }
        subprocess.run([sys.executable, "-c", script, tmp_path / seed], env=environment, check=True)
    for name in NAMES:
        first, second = (streamspec.load(tmp_path / (seed + name)) for seed in "12")
        assert first.ready
        assert_same(first, second)


@pytest.mark.parametrize("seed", range(4))
def test_saving_copying_and_reading_at_any_point_change_nothing(kind, world, tmp_path, seed):
    rng, stream = np.random.default_rng(seed), world.documents(1500)
    settings = {"half_life": [None, 400][seed % 2], "max_vocabulary": 90, "polish": seed < 3}
    unbroken = kind(4, seed=None, **settings)
    broken = copy.deepcopy(unbroken)
    stops = {0, 1, 64, *rng.integers(1500, size=6).tolist()}
    for i, bag in enumerate(stream):
        if i in stops:
            broken.transform_one(bag)
            broken.save(tmp_path / "model")
            broken = pickle.loads(pickle.dumps(streamspec.load(tmp_path / "model")))
        broken.learn_one(bag)
    assert_same(fit(broken, []).snapshot(), fit(unbroken, stream).snapshot())


def test_refreshes_run_by_themselves(world):
    def refreshed_at(model, n):
        stream = enumerate(world.documents(n, length=5), 1)
        return [i for i, bag in stream if not feed(model, [bag]).n_unsolved]

    assert refreshed_at(streamspec.AnchorTopics(4), 9000) == [64, 256, 1024, 4096, 8192]
    assert refreshed_at(streamspec.AnchorTopics(11), 17_000) == [64, 128, 256, 512, 2048, 8192]
    assert refreshed_at(streamspec.AnchorTopics(4, refresh_every=70), 250) == [70, 140, 210]
    assert max(np.diff(refreshed_at(streamspec.AnchorTopics(4, half_life=100), 1000))) == 100


def test_a_snapshot_is_immutable_and_stands_alone(kind, world):
    model = fit(kind(4), world.documents(300))
    snapshot = model.snapshot()
    kept = copy.deepcopy(snapshot)
    fit(model, world.documents(1000))
    assert_same(snapshot, kept)
    x = world.document({"w1": 1})
    assert kept.transform_one(x) == snapshot.transform_one(x)
    with pytest.raises(ValueError, match="read-only"):
        kept.topic_word[0, 0] = 1
    with pytest.raises(FrozenInstanceError):
        snapshot.ids = ()


def algorithm_of(model):
    return type(model._learner.engine.algorithm)


def test_a_clearly_worse_solve_is_not_adopted(mixing_kind, world, monkeypatch):
    model = fit(mixing_kind(4), world.documents(4000))
    before, solve = model.snapshot(), algorithm_of(model).solve
    monkeypatch.setattr(
        algorithm_of(model),
        "solve",
        lambda self, state, k, *rest: solve(self, state, 2, *rest),
    )
    refresh = model.refresh()
    assert not refresh.adopted
    assert "worse" in refresh.reason
    assert_same(model.snapshot(), before)


@pytest.mark.parametrize(("n", "polish"), [(300, True), (4000, False)])
def test_without_a_validation_set_any_valid_solve_is_adopted(
    mixing_kind, world, monkeypatch, n, polish
):
    model = fit(mixing_kind(4, polish=polish), world.documents(n))
    solve = algorithm_of(model).solve
    monkeypatch.setattr(
        algorithm_of(model),
        "solve",
        lambda self, state, k, *rest: solve(self, state, 2, *rest),
    )
    refresh = model.refresh()
    assert refresh.adopted
    assert refresh.residuals
    assert len(model.snapshot().ids) == 2


@pytest.mark.parametrize("polish", [False, True])
@pytest.mark.parametrize("failure", ["raises", "not finite"])
def test_a_failed_solve_leaves_the_model(mixing_kind, world, monkeypatch, failure, polish):
    model = fit(mixing_kind(4, polish=polish), world.documents(500))
    solve = algorithm_of(model).solve

    def fail(*arguments):
        if failure == "raises":
            raise np.linalg.LinAlgError("it raises")
        estimate = solve(*arguments)
        topics = estimate.state.topics
        return estimate.with_topics(replace(topics, word_topic=topics.word_topic * np.nan))

    before = model.snapshot()
    monkeypatch.setattr(algorithm_of(model), "solve", fail)
    refresh = model.refresh()
    assert not refresh.adopted
    assert failure in refresh.reason
    assert_same(model.snapshot(), before)


@pytest.mark.parametrize("polish", [False, True])
def test_shards_with_different_words_and_seeds_merge(kind, world, polish):
    pairs = [[1, 1, 0, 0], [0, 0, 1, 1], [0, 1, 1, 0]]
    streams = [world.documents(3000, shares, concentration=0) for shares in pairs]
    first, *others = (feed(kind(4, seed=i, polish=polish), s) for i, s in enumerate(streams))
    ids, untouched = world.ids(first)[:2], pickle.dumps(others)
    for other in others:
        first.merge(other)
    assert pickle.dumps(others) == untouched
    assert first.n_seen == first.snapshot().n_seen == 9000
    assert set(first.snapshot().ids) == set(ids)
    first.refresh()
    assert world.error(first) < 0.1
    assert world.ids(first)[:2] == ids


@pytest.mark.parametrize("seed", range(3))
def test_merging_is_commutative_and_associative_with_an_identity(kind, seed):
    world = World(seed=seed)
    a, b, c = (feed(kind(4, polish=False), world.documents(n)) for n in (900, 30, 2000))

    def merged(*models):
        result = copy.deepcopy(models[0])
        for model in models[1:]:
            result.merge(model)
        return result

    def sums(model):
        """The sketches, in forms that depend on neither the order of words nor the basis."""
        corpus = model._state.corpus
        order = np.argsort(corpus.vocabulary.words)
        if kind.ordered:
            order = to_symbols(*(order[each] for each in np.triu_indices(len(order), 0)))[::5]
        factors = (corpus.pairs.basis * corpus.pairs.spread[:, None])[order, :4]
        yield from (corpus.pairs.totals[order], factors * corpus.pairs.values[:4] @ factors.T)
        if getattr(algorithm_of(model), "has_third_moment", False):
            third = sum(fold.third for fold in getattr(corpus.triples, "folds", [corpus.triples]))
            yield np.einsum("ijk,wi,wj,wk->w", third, *[corpus.triples.basis[order]] * 3)

    expected = list(sums(merged(a, b, c)))
    for model in (merged(c, b, a), merged(a, merged(b, c)), merged(kind(4, polish=False), a, b, c)):
        assert model.n_seen == 2930
        for found, wanted in zip(sums(model), expected, strict=True):
            assert np.linalg.norm(found - wanted) <= 0.02 * np.linalg.norm(wanted)


def test_a_merge_that_makes_no_sense_is_refused(kind):
    model = kind(4)
    with pytest.raises(ValueError, match="is 4 here and 5 there; half_life"):
        model.merge(kind(5, half_life=10))
    with pytest.raises(ValueError, match="twice"):
        model.merge(model)
    with pytest.raises(TypeError, match="Snapshot"):
        model.merge(model.snapshot())


@pytest.mark.parametrize(
    "setting",
    [
        {"n_topics": 0},
        {"n_topics": 2.5},
        {"n_topics": 5000},
        {"max_vocabulary": 1},
        {"half_life": 0},
        {"half_life": "7d"},
        {"half_life": np.timedelta64(7, "D")},
        {"refresh_every": 0},
        {"seed": -1},
        {"device": "tpu"},
    ],
)
def test_a_bad_setting_is_named(kind, setting):
    if kind is streamspec.OnlineNMF and "n_topics" in setting:
        setting = {"n_components": setting["n_topics"]}
    with pytest.raises(ValueError, match=next(iter(setting))):
        kind(**setting)


@pytest.mark.parametrize(
    "prior", [("flat", None), ("single", 1.0), ("dirichlet", 0), ("stable", 1)]
)
def test_a_bad_prior_is_named(prior):
    with pytest.raises(ValueError, match="prior"):
        streamspec.TensorTopics(3, *prior)


@pytest.mark.parametrize("n", [30, 100, 1000])
def test_noise_is_one_topic(kind, n):
    model = kind(20)
    rng = np.random.default_rng(n)
    noise = rng.integers(100, size=(n, 50)), rng.multinomial(50, np.full(500, 1 / 500), n)
    model.learn_many(noise[not kind.ordered])
    assert fit(model, []).snapshot().reason.startswith("the data supports 1 of 20")


def test_ids_are_retired_only_for_a_gain(monkeypatch):
    algorithm = streamspec.AnchorTopics()._learner.engine.algorithm

    def rejection(gains, retires_ids):
        monkeypatch.setattr(type(algorithm), "validate", lambda *_: (gains, np.ones(100)))
        return algorithm.test_proposal(None, Proposal(None, "", {}, retires_ids), Context(0, 0))

    gains = np.tile([1.0, -1.02], 50)
    assert not rejection(gains, retires_ids=False)
    assert "retire ids" in rejection(gains, retires_ids=True)
    assert not rejection(-gains, retires_ids=True)
