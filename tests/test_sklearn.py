"""The scikit-learn estimators, by scikit-learn's own checks and as its users use them."""

import importlib
import pickle
import subprocess
import sys
from collections import Counter
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from planted import World, assert_same
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks
from themes import THEMES, make_rides, make_texts

import streamspec
from streamspec.sklearn import ExpertRegressor, TopicTransformer
from streamspec.sklearn.columns import assign_columns

TEXTS, LABELS = make_texts(300)
RIDES = make_rides(600)
X, Y = RIDES.drop(columns="fare"), RIDES["fare"]


def assert_themes(top_words):
    assert sorted(map(sorted, filter(None, top_words))) == sorted(map(sorted, THEMES))


@pytest.fixture(scope="module")
def topics():
    return TopicTransformer(6).fit(TEXTS)


@pytest.fixture(scope="module")
def experts():
    return ExpertRegressor().fit(X, Y)


@parametrize_with_checks([TopicTransformer(3), ExpertRegressor()])
def test_the_checks_of_scikit_learn(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "name",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
    ],
)
def test_the_further_checks_that_its_own_transformers_pass(name):
    getattr(estimator_checks, name)("TopicTransformer", TopicTransformer(3))


def test_experts_check_the_names_of_columns():
    estimator_checks.check_dataframe_column_names_consistency("ExpertRegressor", ExpertRegressor())


@pytest.mark.thorough
def test_streamspec_itself_does_not_import_scikit_learn():
    program = "import sys; sys.modules['sklearn'] = None; from streamspec import *; AnchorTopics()"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_fit_gives_the_model_that_streamspec_itself_learns(topics):
    model = streamspec.AnchorTopics(6, tokenizer=streamspec.Tokenizer())
    model.learn_many(TEXTS)
    model.refresh()
    assert_same(topics.snapshot_, model.snapshot())
    assert topics.score(TEXTS) == -np.log(streamspec.evaluate(model, TEXTS)["perplexity"])


def test_there_are_as_many_columns_as_were_asked_for(topics):
    shares, is_used = topics.transform(TEXTS), topics.topic_ids_ >= 0
    assert shares.shape == (300, 6) == (300, len(topics.get_feature_names_out()))
    assert is_used.sum() == 3
    assert not shares[:, ~is_used].any()
    np.testing.assert_allclose(shares.sum(axis=1), 1, rtol=1e-5)
    assert topics.predict(TEXTS).tolist() == shares.argmax(axis=1).tolist()
    assert topics.topic_ids_[topics.predict(TEXTS)].tolist() == topics.model_.predict_many(TEXTS)
    assert topics.predict(["zebra", None, "of the"]).tolist() == [-1, -1, -1]
    assert topics.predict(pd.DataFrame({"body": [None]})).tolist() == [-1]


def test_components_have_the_words_of_each_column_and_no_function_words(topics):
    assert_themes(topics.top_words(6))
    for row, words in zip(topics.components_, topics.top_words(6), strict=True):
        assert set(topics.words_[row > 0.01]) == set(words)


@pytest.mark.parametrize(
    "convert", [pd.Series, pl.Series, np.array, tuple, lambda x: pd.DataFrame({"body": x})]
)
def test_texts_come_in_any_column(topics, convert):
    shares = clone(topics).fit(convert(TEXTS)).transform(convert(TEXTS))
    np.testing.assert_array_equal(shares, topics.transform(TEXTS))


def test_a_text_may_be_split_or_counted_already():
    tokens = [text.split() for text in TEXTS]
    for batch, vectorizer in (
        (tokens, None),
        (list(map(Counter, tokens)), None),
        (tokens, CountVectorizer(analyzer=list)),
    ):
        assert_themes(TopicTransformer(3, vectorizer=vectorizer).fit(batch).top_words(6))


@pytest.mark.parametrize("vectorizer", [CountVectorizer(), TfidfVectorizer(stop_words="english")])
def test_after_a_vectorizer_the_top_words_are_words(vectorizer):
    pipeline = make_pipeline(vectorizer, TopicTransformer(3)).fit(TEXTS)
    words, topics = pipeline[:-1].get_feature_names_out(), pipeline[-1]
    assert_themes(topics.top_words(6, words))
    assert topics.components_.shape == (3, len(words))
    [column] = pipeline.predict(["rocket"])
    assert topics.components_[:, list(words).index("rocket")].argmax() == column
    with pytest.raises(ValueError, match="2 names for"):
        topics.top_words(6, ["a", "b"])


def test_a_model_that_is_told_the_words_sets_function_words_aside():
    vectorizer = CountVectorizer()
    inside = TopicTransformer(3, vectorizer=vectorizer).fit([*TEXTS, None])
    assert not hasattr(vectorizer, "vocabulary_")
    counts, words = vectorizer.fit_transform(TEXTS), vectorizer.get_feature_names_out()
    named = TopicTransformer(3, words=words).fit(counts)
    framed = TopicTransformer(3).fit(pd.DataFrame(counts.toarray(), columns=words))
    for topics in (inside, named, framed):
        assert_themes(topics.top_words(6))
        assert topics.words_.tolist() == words.tolist()
        assert not topics.components_[:, vectorizer.vocabulary_["the"]].any()


def test_topics_are_features_for_a_classifier():
    table = pd.DataFrame({"body": TEXTS, "length": list(map(len, TEXTS))})
    columns = make_column_transformer((TopicTransformer(4), "body"))
    pipeline = make_pipeline(columns, LogisticRegression()).set_output(transform="pandas")
    assert cross_val_score(pipeline, table, LABELS, cv=2).min() > 0.95
    assert len(pipeline.fit(table, LABELS)[:-1].get_feature_names_out()) == 4


def test_a_search_finds_the_number_of_topics(world):
    search = GridSearchCV(TopicTransformer(), {"n_topics": [1, 2, 3, 4]}, cv=2)
    scores = search.fit(world.matrix(400)).cv_results_["mean_test_score"]
    assert (np.diff(scores) > 0.05).all()


@pytest.mark.thorough
def test_a_topic_keeps_its_column_while_others_come_and_go():
    world, topics = World(k=4), TopicTransformer(3, half_life=150)
    probes = csr_array(np.kron(np.eye(4, 5), np.ones(20)))

    def learn(shares):
        for _ in range(8):
            topics.partial_fit(world.matrix(200, np.array(shares) + 1e-9, concentration=0))
        return topics.refresh().predict(probes), topics.topic_ids_

    (before, old_ids), (after, new_ids) = learn([1, 1, 1, 0]), learn([0, 1, 1, 1])
    assert after[[3, 1, 2]].tolist() == before[:3].tolist()
    assert (old_ids != new_ids).tolist() == (np.arange(3) == before[0]).tolist()
    assert topics.transform(probes).argmax(axis=1)[1:].tolist() == after[1:].tolist()


def test_joining_and_hiding_topics_moves_no_column():
    topics, probes = TopicTransformer(3).fit(TEXTS), [" ".join(theme) for theme in THEMES]
    columns = topics.predict(probes)
    first, second, third = topics.topic_ids_[columns].tolist()
    topics.model_.join_topics([second, first])
    topics.model_.hide_topic(third)
    assert topics.refresh().predict(probes).tolist() == [columns[1], columns[1], -1]
    assert topics.transform(probes).any(axis=0)[columns].tolist() == [False, True, False]
    topics.model_.separate_topics(second)
    topics.model_.unhide_topic(third)
    assert topics.refresh().predict(probes).tolist() == columns.tolist()


def test_a_topic_that_returns_gets_its_column_back():
    columns = assign_columns({}, [0, 1], 3)
    columns = assign_columns(columns, [1, 2], 3)
    assert assign_columns(columns, [0, 1, 2], 3) == {0: 0, 1: 1, 2: 2}
    assert assign_columns(columns, [1, 2, 3], 3) == {3: 0, 1: 1, 2: 2}


def test_partial_fit_may_start_with_too_little_and_survives_a_bad_batch():
    topics = TopicTransformer(3, vectorizer=HashingVectorizer(n_features=512, alternate_sign=False))
    assert topics.partial_fit([""]).transform(TEXTS[:2]).tolist() == [[0, 0, 0]] * 2
    assert topics.predict(TEXTS[:1]).tolist() == [-1]
    assert topics.components_.shape == (3, 512)
    with pytest.raises(ValueError, match="texts"):
        topics.partial_fit(np.ones((2, 512)))
    assert topics.partial_fit(TEXTS).refresh().model_.n_seen == 301
    assert len(set(zip(topics.predict(TEXTS), LABELS, strict=True))) == 3


def test_fit_fixes_an_automatic_number_of_topics(world):
    with pytest.raises(ValueError, match="give n_topics a number"):
        TopicTransformer("auto").partial_fit(TEXTS)
    topics = TopicTransformer("auto").fit(world.matrix(300, [1, 1, 1, 1e-9], concentration=0))
    topics.partial_fit(world.matrix(300)).refresh()
    assert topics.transform(world.matrix(5)).shape == (5, 3)


@pytest.mark.thorough
def test_times_reach_a_half_life():
    days = pd.date_range("2024-01-01", periods=300)
    topics = TopicTransformer(3, half_life=timedelta(days=400)).fit(TEXTS, t=days)
    experts = ExpertRegressor(half_life=timedelta(days=400)).fit(X[:300], Y[:300], t=days)
    for model in (topics, experts):
        assert days[0].timestamp() < model.snapshot_.history.times[-1] < days[-1].timestamp()


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["tensor", "single", "sparse", "network", "nmf"])
def test_the_other_methods(method):
    topics = TopicTransformer(3, method=method, settings={"max_vocabulary": 500}).fit(TEXTS)
    assert_themes(topics.top_words(6))
    assert topics.model_.max_vocabulary == 500
    assert topics.score(TEXTS) > -np.log(15)  # without topics the perplexity is about 17


@pytest.mark.parametrize(
    ("topics", "batch", "message"),
    [
        (TopicTransformer(method="persistent"), TEXTS, "method must be one of"),
        (TopicTransformer(0), TEXTS, "n_topics must be"),
        (TopicTransformer(words=["a"]), TEXTS, "leave it out for texts"),
        (TopicTransformer(words=["a"]), np.ones((9, 2)), "as many distinct words"),
        (TopicTransformer(vectorizer=CountVectorizer()), np.ones((9, 2)), "without a vectorizer"),
        (TopicTransformer(), "one text", "a list, a series"),
        (TopicTransformer(), pd.DataFrame({"body": TEXTS, "n": 1}), "one-column frame"),
        (TopicTransformer(), iter(TEXTS), r"pass list\(X\)"),
        (TopicTransformer(), ["rocket", 7], "row 1: a document is a text"),
        (TopicTransformer(), ["", ""], "no topics with n_samples=2"),
    ],
)
def test_a_bad_fit_says_why_and_leaves_no_model(topics, batch, message):
    with pytest.raises(ValueError, match=message):
        topics.fit(batch)
    with pytest.raises(NotFittedError):
        topics.transform(batch)


def test_texts_and_counts_are_not_mixed_up(topics, world):
    with pytest.raises(ValueError, match="fit a model on counts"):
        topics.transform(world.matrix(3))
    with pytest.raises(ValueError, match="fitted on counts"):
        TopicTransformer(4).fit(world.matrix(100)).transform(TEXTS)


def test_experts_read_categories_gaps_and_dates(experts):
    later = make_rides(300, seed=1).dropna()
    assert experts.score(later.drop(columns="fare"), later["fare"]) > 0.99
    assert {"km", "zone=airport", "when@year"} <= set(experts.snapshot_.features)
    assert experts.snapshot_.target == "fare"
    typed = X.astype({"km": "Float64", "zone": "category"})
    for table in (typed, pl.from_pandas(X)):
        np.testing.assert_allclose(clone(experts).fit(table, Y).predict(table), experts.predict(X))
    with pytest.warns(UserWarning, match="feature names"):
        np.testing.assert_allclose(experts.predict(X.to_numpy()), experts.predict(X))


def test_a_sorted_table_spoils_neither_predictions_nor_intervals():
    rides, later = RIDES.dropna().sort_values("fare"), make_rides(500, seed=1).dropna()
    experts = ExpertRegressor(1).fit(rides[["km"]], rides["fare"])
    low, high = experts.predict_interval(later[["km"]], 0.8).T
    assert later["fare"].between(low, high).mean() == pytest.approx(0.8, abs=0.08)
    assert abs(np.mean(experts.predict(later[["km"]]) - later["fare"])) < 2
    assert {event.kind for event in experts.model_.events} == {"born"}


def test_experts_follow_a_drift_if_asked():
    km = np.random.default_rng(0).uniform(1, 20, (1040, 1))
    fares = 2 * km[:, 0] + 5 * (np.arange(1040) >= 1000) + np.sin(np.arange(1040) ** 2)
    following, steady = ExpertRegressor(1, follow_drift=True), ExpertRegressor(1)
    for model, expected in ((following, 25), (steady, 20)):
        model.partial_fit(km[:1000], fares[:1000]).partial_fit(km[1000:], fares[1000:])
        assert model.predict([[10]]) == pytest.approx([expected], abs=0.6)
    assert following.fit(km, fares).model_.events[-1].kind == "rose"


@pytest.mark.parametrize("categorical", [["code"], [1], "code"])
def test_categorical_columns_go_by_name_or_position(categorical):
    table = pd.DataFrame({"km": np.arange(90.0), "code": np.arange(90) % 3})
    experts = ExpertRegressor(1, categorical=categorical).fit(table, table["code"] == 1)
    assert "code=1" in experts.snapshot_.features


def test_experts_refuse_bad_tables():
    with pytest.raises(ValueError, match=r"positions of X's columns, not \['town'\]"):
        ExpertRegressor(categorical=["town"]).fit(X, Y)
    with pytest.raises(ValueError, match=r"row 17: 'km'"):
        ExpertRegressor().fit(X.assign(km=X["km"].where(X.index != 17, np.inf)), Y)
    with pytest.raises(ValueError, match="without one-hot encoding"):
        ExpertRegressor().fit(csr_array((600, 10**7)), Y)
    with pytest.raises(ValueError, match="0 sample"):
        ExpertRegressor().fit(X[:0], Y[:0])


@pytest.mark.thorough
def test_a_search_finds_the_number_of_experts():
    encoder = make_column_transformer((OneHotEncoder(), ["zone"]), ("passthrough", ["km"]))
    grid = {"expertregressor__n_experts": [1, 2]}
    search = GridSearchCV(make_pipeline(encoder, ExpertRegressor()), grid, cv=2).fit(X, Y)
    assert search.best_params_ == {"expertregressor__n_experts": 2}


def test_a_pickle_and_the_saved_model_predict_the_same(topics, experts, tmp_path):
    for model, batch in ((topics, (TEXTS,)), (experts, (X, Y))):
        predictions = model.predict(batch[0])
        copy = pickle.loads(pickle.dumps(model))
        np.testing.assert_array_equal(copy.predict(batch[0]), predictions)
        assert copy.partial_fit(*batch).model_.n_seen == 2 * model.model_.n_seen
        model.model_.save(tmp_path / "state")
        loaded = streamspec.load(tmp_path / "state")
        assert list(loaded.predict_many(batch[0])) == list(model.snapshot_.predict_many(batch[0]))


def test_random_state_gives_the_seed():
    states = [7, np.random.RandomState(1), np.random.RandomState(1), None, None]
    seeds = [ExpertRegressor(random_state=s).fit(X[:20], Y[:20]).model_.seed for s in states]
    assert (seeds[0], seeds[1], len(set(seeds))) == (7, seeds[2], 4)


@pytest.mark.thorough
def test_other_processes_give_the_same_scores():
    for model, batch in ((TopicTransformer(3), (TEXTS,)), (ExpertRegressor(), (X, Y))):
        alone, shared = (cross_val_score(model, *batch, cv=2, n_jobs=n) for n in (1, 2))
        np.testing.assert_allclose(alone, shared)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    monkeypatch.delitem(sys.modules, "streamspec.sklearn")
    with pytest.raises(ImportError, match=r"streamspec\[sklearn\]"):
        importlib.import_module("streamspec.sklearn")
