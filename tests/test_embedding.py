"""EmbeddingTopics on planted clusters: its moments, its answers and its life cycle."""

import copy
import json
import pickle
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from clusters import SUBJECTS, PlantedClusters
from river import checks
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from test_docs import run_page

import streamspec
from streamspec import BadRecord, EmbeddingTopics
from streamspec.sketches.vector_moments import VectorMoments
from streamspec.solvers.directions import DirectionEM, to_unit_length
from streamspec.storage.files import FORMAT_VERSION
from streamspec.topics.embedding.spectral import find_centres


def hash_words(texts):
    """An encoder under which texts are close if they share words."""
    vectors = np.zeros((len(texts), 64))
    for vector, text in zip(vectors, texts, strict=True):
        for word in text.split():
            vector += np.random.default_rng(zlib.crc32(word.encode())).normal(size=64)
    return vectors


def fit(model, texts, vectors, *_):
    model.learn_many(texts, embeddings=vectors)
    model.refresh()
    return model


def assert_same(first, second):
    first, second = first.snapshot(), second.snapshot()
    assert (first.ids, first.labels(), first.events) == (second.ids, second.labels(), second.events)
    np.testing.assert_array_equal(first.centres, second.centres)


@pytest.fixture
def world():
    return PlantedClusters()


@pytest.mark.parametrize("seed", range(3))
def test_the_moments_merge_and_decay_as_sums_do(seed):
    rng = np.random.default_rng(seed)
    vectors, weights = rng.exponential(size=(300, 6)).cumsum(axis=1), rng.random(300)
    vectors[:100] += 3
    parts = [
        VectorMoments.of(vectors[i : i + 100], weights[i : i + 100], 6, rng) for i in (0, 100, 200)
    ]
    merged = parts[0].decay(0.3).merge(VectorMoments().merge(parts[2], 6).merge(parts[1], 6), 6)
    weights[:100] *= 0.3
    centred = vectors - np.average(vectors, 0, weights)
    points = centred @ merged.basis
    assert merged.effective_size == pytest.approx(weights.sum() ** 2 / (weights @ weights))
    np.testing.assert_allclose(merged.scatter, centred.T * weights @ centred, rtol=1e-4)
    exact = np.einsum("n,ni,nj,nk->ijk", weights, points, points, points)
    np.testing.assert_allclose(merged.cubes, exact, atol=1e-4 * np.abs(exact).max())


@pytest.mark.parametrize("is_sorted", [False, True])
def test_the_moments_alone_find_the_centres_ever_more_closely(is_sorted, device):
    errors = []
    for n in (500, 20_000):
        world, moments = PlantedClusters(5, 40), VectorMoments()
        labels = world.rng.choice(5, n, p=[0.4, 0.25, 0.2, 0.1, 0.05])
        labels = np.sort(labels) if is_sorted else labels
        for batch in np.split(world.centres[labels] + world.rng.normal(0, 0.1, (n, 40)), 10):
            moments = moments.merge(VectorMoments.of(batch, np.ones(n // 10), 12, world.rng), 12)
        found, _ = find_centres(moments, 5, device, world.rng)
        distances = np.linalg.norm(found[:, None] - world.centres, axis=2)
        errors.append(distances[linear_sum_assignment(distances)].max())
    assert errors[1] < min(errors[0] / 3, 0.05)


def test_the_search_leaves_a_local_optimum(world):
    _, vectors, _ = world.draw(600)
    em = DirectionEM(np.float32(vectors), np.full(600, 1 / 600, np.float32), 0.01)
    start = world.centres[[0, 0, 1, 1]] + world.rng.normal(0, 0.01, (4, world.d))
    start[2:] = world.centres[1:].mean(axis=0), -world.centres[0]
    stuck, best = em.run(to_unit_length(start)), em.run(world.centres)
    assert stuck.objective < best.objective - 0.01
    assert em.search(stuck, 2, world.rng).objective == pytest.approx(best.objective, rel=1e-3)


@pytest.mark.parametrize("polish", [True, False])
@pytest.mark.parametrize(("k", "n", "weights"), [(4, 60, None), (5, 2000, None), (2, 900, [9, 1])])
def test_planted_clusters_are_found_and_named(k, n, weights, polish):
    world = PlantedClusters(k, noise=0.06)
    texts, vectors, labels = world.draw(n, weights)
    model = fit(EmbeddingTopics(10, polish=polish), texts, vectors)
    snapshot = model.snapshot()
    assert snapshot.reason == f"the data supports {k} of 10 topics"
    assert world.accuracy(model) > 0.98
    for label, topic in enumerate(world.ids(model)):
        assert set(snapshot.top_words(5)[topic]) == set(SUBJECTS[label].split())
        weight = snapshot.weights[snapshot.ids.index(topic)]
        assert weight == pytest.approx(np.mean(labels == label), abs=0.02)


def test_the_number_of_topics_can_be_chosen_and_changed(world):
    batch = world.draw(600)
    assert len(fit(EmbeddingTopics("auto"), *batch).snapshot().ids) == 4
    small = fit(EmbeddingTopics(2), *batch)
    assert small.suggest_k().k == 4
    assert world.accuracy(small.resized(4)) > 0.98
    assert len(fit(EmbeddingTopics(5), *PlantedClusters(1).draw(600)).snapshot().ids) == 1


def test_few_dimensions_may_hold_many_topics():
    world = PlantedClusters(5, 2, noise=0.05)
    world.centres = np.array([(np.cos(a), np.sin(a)) for a in np.arange(5) * 2 * np.pi / 5])
    assert world.accuracy(fit(EmbeddingTopics(5), *world.draw(500))) > 0.98


def test_a_sorted_stream_that_outgrows_the_sample_gives_the_same_topics(world):
    texts, vectors, labels = world.draw(5000)
    order = np.argsort(labels)
    model = fit(EmbeddingTopics(4, sample_size=10_000), [texts[i] for i in order], vectors[order])
    assert len(model._state.corpus.embedded.weights) < 600
    assert world.accuracy(model) > 0.98


def test_answers_agree_and_a_blank_or_foreign_text_stands_out(world):
    model = fit(EmbeddingTopics(4), *world.draw(400))
    texts, vectors, _ = world.draw(5)
    shares, topics = (
        model.transform_many(texts, vectors),
        model.predict_many(texts, embeddings=vectors),
    )
    for text, vector, row, topic in zip(texts, vectors, shares, topics, strict=True):
        assert [*model.transform_one(text, embedding=1e200 * vector).values()] == pytest.approx(
            row, abs=1e-3
        )
        assert model.predict_one(text, embedding=list(vector)) == topic
        assert model.score_one(text, embedding=vector) < 0.5
    assert model.score_one("", embedding=world.rng.normal(size=world.d)) > 0.7
    assert (
        model.predict_many(["", None, "rocket"], embeddings=[None, None, np.zeros(32)])
        == [None] * 3
    )
    assert list(model.predict_many(pd.Series(texts), embeddings=pd.DataFrame(vectors))) == topics
    frame = pl.DataFrame({"text": texts, "vector": vectors.tolist()})
    assert list(model.predict_many(frame["text"], embeddings=frame["vector"])) == topics


@pytest.mark.parametrize(
    ("text", "vector", "message"),
    [
        ("rocket", None, "no embedding"),
        ("rocket", [1, 2], "have 32 numbers, and this has 2"),
        ("rocket", [np.nan] * 32, "NaN"),
        ("rocket", "many", "list of numbers"),
        ("rocket", [[1] * 32], "shape"),
        ("rocket", np.ones(5000), "4,096"),
        ({"rocket": 1}, [1] * 32, "is a text"),
    ],
)
def test_a_bad_record_changes_nothing(world, text, vector, message):
    model = fit(EmbeddingTopics(4), *world.draw(50))
    before = pickle.dumps(model)
    with pytest.raises(BadRecord, match=message):
        model.learn_one(text, embedding=vector)
    with pytest.raises(BadRecord, match=message):
        model.learn_many(["goal", text], embeddings=[world.centres[0], vector])
    with pytest.raises(BadRecord, match=message):
        model.predict_one(text, embedding=vector)
    assert pickle.dumps(model) == before


def test_vectors_may_come_in_any_dense_table_and_may_have_gaps(world):
    class Tensor:  # as those of PyTorch and JAX, which are no sequences
        def __array__(self, dtype=None, copy=None):
            return world.centres

    model, texts = fit(EmbeddingTopics(4), *world.draw(200)), SUBJECTS[:4]
    ids = world.ids(model)
    assert model.predict_many(texts, embeddings=Tensor()) == ids
    gaps = pd.Series([world.centres[0], np.nan, pd.NA])
    assert model.predict_many(["rocket", None, ""], embeddings=gaps) == [ids[0], None, None]
    framed = model.clone({"encoder": lambda _: pd.DataFrame(world.centres)}, True)
    assert framed.predict_many(texts) == ids
    with pytest.raises(BadRecord, match="toarray"):
        model.predict_many(texts, embeddings=csr_array(world.centres))
    with pytest.raises(BadRecord, match="by name"):
        model.learn_many(texts, world.centres)


def test_evaluate_takes_the_texts_own_vectors(world):
    model, (texts, vectors, _) = fit(EmbeddingTopics(4), *world.draw(200)), world.draw(50)
    novelties = list(map(model.snapshot().score_one, texts, vectors))
    scores = streamspec.evaluate(model, texts, embeddings=vectors)
    assert scores["novelty"] == pytest.approx(np.mean(novelties), abs=1e-4)
    counting = streamspec.AnchorTopics(4, tokenizer=streamspec.Tokenizer())
    counting.learn_many(texts * 2)
    with pytest.raises(ValueError, match="embeddings are for EmbeddingTopics"):
        streamspec.evaluate(counting, texts, embeddings=vectors)


def test_a_model_is_not_ready_without_vectors_or_words(world, tmp_path):
    model = EmbeddingTopics()
    for n_blank in (0, 100):
        model.learn_many([""] * n_blank)
        model.save(tmp_path / "model")
        model = streamspec.load(tmp_path / "model")
        assert "too few documents" in model.refresh().reason
        assert (model.predict_one("a"), model.transform_one("a"), model.score_one("a")) == (
            None,
            {},
            0,
        )
    model.learn_one(None)
    assert "no words" in fit(model, [""] * 50, world.draw(50)[1]).snapshot().reason
    assert world.accuracy(fit(model, *world.draw(300))) > 0.98


@pytest.mark.parametrize("half_life", [None, 200])
def test_batches_saving_and_reading_change_nothing(world, half_life, tmp_path):
    texts, vectors, _ = world.draw(700)
    many, one = (EmbeddingTopics(4, half_life=half_life) for _ in range(2))
    many.learn_many(texts, embeddings=vectors)
    for i, (text, vector) in enumerate(zip(texts, vectors, strict=True)):
        one.predict_one(text, embedding=vector)
        one.learn_one(text, embedding=vector)
        if i % 150 == 7:
            one.save(tmp_path / "model")
            one = copy.deepcopy(pickle.loads(pickle.dumps(streamspec.load(tmp_path / "model"))))
    assert_same(one, many)
    assert one.refresh().adopted == many.refresh().adopted
    assert_same(one, many)


def test_shards_of_different_subjects_merge_and_keep_their_names(world):
    first, second = (
        fit(EmbeddingTopics(4), *world.draw(300, w)) for w in ([1, 1, 0, 0], [0, 0, 1, 1])
    )
    ids = world.ids(first)[:2]
    second.name_topic(world.ids(second)[3], "Music")
    for other in (second, EmbeddingTopics(4)):
        first.merge(other)
    first.refresh()
    assert world.accuracy(first) > 0.98
    assert world.ids(first)[:2] == ids
    assert first.snapshot().labels()[world.ids(first)[3]] == "Music"
    with pytest.raises(ValueError, match="32 numbers here and 8 there"):
        first.merge(fit(EmbeddingTopics(4), *PlantedClusters(d=8).draw(20)))


def test_curation_shows_in_a_saved_snapshot(world, tmp_path):
    model = fit(EmbeddingTopics(4), *world.draw(400))
    a, b, c, d = world.ids(model)
    model.join_topics([a, b], "Joined")
    model.hide_topic(c)
    model.add_stop_words(["piano"])
    fit(model, *world.draw(400)).snapshot().save(tmp_path / "snapshot")
    snapshot = streamspec.load(tmp_path / "snapshot")
    assert world.ids(snapshot) == [a, a, None, d]
    assert snapshot.labels()[a] == "Joined"
    assert set(snapshot.top_words(4)[d]) == {"violin", "chord", "melody", "tempo"}


def test_a_new_subject_raises_an_alert_and_takes_the_place_of_one_that_has_ended():
    world, model = PlantedClusters(5), EmbeddingTopics(4, half_life=400)
    texts, vectors, _ = world.draw(3000, [1, 1, 1, 1, 0])
    model.learn_many(texts, embeddings=vectors)
    before = world.ids(model)
    assert not [event for event in model.events if event.n_seen > 1000]
    texts, vectors, _ = world.draw(1600, [1, 1, 1, 0, 1])
    model.learn_many(texts, embeddings=vectors)
    after, news = world.ids(model), [event for event in model.events if event.n_seen > 3000]
    assert after[:3] == before[:3]
    assert after[4] not in before
    assert (news[0].kind, news[0].n_seen < 3100) == ("burst", True)
    assert set(news[0].label.split()) <= set(SUBJECTS[4].split())


def test_a_few_outlying_texts_get_no_centre_of_their_own(world):
    texts, vectors, _ = world.draw(300)
    vectors[:2] = -world.centres.mean(axis=0)
    snapshot = fit(EmbeddingTopics(20), texts, vectors).snapshot()
    assert snapshot.weights.min() * 300 >= 4.5


def test_a_callable_encoder_is_used_and_can_be_given_back_after_saving(world, tmp_path):
    texts, _, _ = world.draw(300)
    model = fit(EmbeddingTopics(4, hash_words), texts, None)
    assert_same(model, fit(EmbeddingTopics(4), texts, hash_words(texts)))
    model.save(tmp_path / "model")
    model.snapshot().save(tmp_path / "snapshot")
    for name in ("snapshot", "model"):
        loaded = streamspec.load(tmp_path / name)
        assert loaded.predict_many(texts, embeddings=hash_words(texts)) == model.predict_many(texts)
    loaded = loaded.clone({"encoder": hash_words}, include_attributes=True)
    assert loaded.predict_many(texts) == model.predict_many(texts)
    assert (
        streamspec.evaluate(model, texts)["novelty"] < streamspec.evaluate(model, ["qq"])["novelty"]
    )
    for n_seen in (300, 600):
        model = EmbeddingTopics(4, hash_words)
        streamspec.learn(model, [f"{n_seen} {text}" for text in texts], state=tmp_path / "state")
        assert model.n_seen == n_seen
    with pytest.raises(ValueError, match="a vector for each"):
        EmbeddingTopics(encoder=lambda texts: None).learn_one("rocket")


def test_rivers_checks_of_a_model_of_text():
    checks.check_estimator(EmbeddingTopics(3, hash_words))


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_the_commands_take_vectors_from_a_column(run, world, suffix, tmp_path):
    texts, vectors, labels = world.draw(200)
    frame = pd.DataFrame({"body": texts, "vector": vectors.round(4).tolist()})
    frame.loc[7, "vector"] = None
    write = {"csv": frame.to_csv, "parquet": frame.to_parquet}.get(suffix)
    write(f"in.{suffix}") if write else frame.to_json("in.jsonl", orient="records", lines=True)
    options = "--method embedding --field body --embedding-field vector -k 4"
    run(f"learn topics in.{suffix} {options} --state state --report report.html --output out.csv")
    out = pd.read_csv("out.csv")
    assert list(out["error"].dropna().index) == [7]
    assert len(set(zip(out["topic"].drop(7), np.delete(labels, 7), strict=True))) == 4
    assert json.loads(run(f"evaluate state in.{suffix} --json").out)["novelty"] < 0.4
    assert (
        "is for --method embedding"
        in run(f"learn topics in.{suffix} --field body --embedding-field vector", 1).err
    )


def test_the_command_asks_for_vectors_or_an_encoder(run, tmp_path):
    (tmp_path / "in.txt").write_text("rocket launch\n")
    assert "--encoder" in run("learn topics in.txt --method embedding", 1).err


def test_the_documented_reader_of_an_export(world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts, vectors, _ = world.draw(300)
    rows = [{"text": text, "v": list(vector)} for text, vector in zip(texts, vectors, strict=True)]
    streamspec.learn(model := EmbeddingTopics(4), rows, embedding_field="v", export="export")
    reader = run_page("docs/export-topics.md")
    for vector in (vectors[0], world.centres[:2].mean(axis=0)):
        expected = [*model.transform_one("", embedding=vector).values()]
        assert [*reader["embedding_shares"](list(vector)).values()] == pytest.approx(
            expected, abs=0.01
        )


@pytest.mark.parametrize("version", range(6, FORMAT_VERSION + 1))
def test_a_curated_model_of_every_format_answers_and_goes_on(version):
    model, snapshot = (
        streamspec.load(Path(__file__).parent / f"fixtures/embedding-{kind}-{version}.safetensors")
        for kind in ("state", "snapshot")
    )
    world = PlantedClusters(3, 16)
    for each in (snapshot, model.snapshot(), fit(model, *world.draw(100)).snapshot()):
        assert [each.labels().get(i) for i in world.ids(each)] == ["Joined", "Joined", None]
        assert each.curation.stop_words == ("moon",)


def test_labels_have_phrases(world):
    texts, vectors, labels = world.draw(300)
    texts = [f"{x}, solar wind" if i == 0 else x for x, i in zip(texts, labels, strict=True)]
    model = fit(EmbeddingTopics(4), texts, vectors)
    assert "solar wind" in model.snapshot().labels()[world.ids(model)[0]].split(", ")


def test_a_flood_of_one_text_counts_only_up_to_a_limit(world):
    model = fit(EmbeddingTopics(5), *world.draw(2048))
    text, vector = "win a free prize now click this link", world.rng.normal(size=world.d)
    snapshot = fit(model, [text] * 4096, [vector] * 4096).snapshot()
    assert snapshot.weights[snapshot.ids.index(model.predict_one(text, embedding=vector))] < 0.2
