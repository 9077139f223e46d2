"""Snapshots' tables as data frames."""

from dataclasses import replace
from datetime import timedelta

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pytest
from themes import THEMES, make_rides, make_texts
from toy_modes import HistogramModes

import streamspec
from streamspec.core.registry import TASKS
from streamspec.frames import BACKENDS

DAYS = pd.date_range("2024-01-01", periods=300, tz="UTC")
TABLES = {
    "AnchorTopics": ["topics", "words"],
    "NetworkTopics": ["topics", "words", "edges"],
    "MixedRankings": ["leaderboard", "groups", "group_items", "score_history"],
    "RatingRanker": ["leaderboard", "groups", "group_items", "score_history"],
    "SpectralExperts": ["experts", "coefficients"],
}


@pytest.fixture(scope="module")
def topics():
    model = streamspec.AnchorTopics(3, tokenizer=streamspec.Tokenizer(), half_life=timedelta(500))
    model.learn_many(make_texts(300)[0], DAYS)
    model.refresh()
    return model.snapshot()


@pytest.fixture(scope="module")
def votes():
    model = streamspec.MixedRankings(half_life=100)
    for n in range(600):
        model.learn_one({"user": f"u{n % 40}", "left": 7, "right": 8 + n % 2}, n < 300)
    model.refresh()
    return model.snapshot()


@pytest.fixture(scope="module")
def experts():
    model, rides = streamspec.SpectralExperts(), make_rides(600).dropna()
    model.learn_many(rides[["km", "zone"]], rides["fare"])
    model.refresh()
    return model.snapshot()


def read_schemas(snapshot, backend):
    return {name: nw.from_native(t).schema for name, t in snapshot.to_frames(backend).items()}


@pytest.mark.parametrize("name", TABLES)
def test_a_model_that_has_learnt_nothing_has_empty_tables(name):
    tables = getattr(streamspec, name)().snapshot().to_frames()
    assert list(tables) == [*TABLES[name], "history", "events"]
    assert all(len(table) == 0 < len(table.columns) for table in tables.values())


def test_the_types_depend_neither_on_the_library_nor_on_the_rows(topics, votes, experts):
    for snapshot in (topics, votes, experts):
        first, *others = (read_schemas(snapshot, backend) for backend in BACKENDS)
        assert others == [first, first]
        assert all(nw.Object not in schema.values() for schema in first.values())
    for snapshot, new in ((topics, streamspec.AnchorTopics), (experts, streamspec.SpectralExperts)):
        assert read_schemas(snapshot, "pandas") == read_schemas(new().snapshot(), "pandas")


def test_topics_and_their_words(topics):
    tables = topics.to_frames(n=6)
    assert (
        dict(zip(tables["topics"]["id"], tables["topics"]["label"], strict=True)) == topics.labels()
    )
    assert tables["topics"]["weight"].tolist() == sorted(topics.weights, reverse=True)
    words = tables["words"]
    assert words.groupby("id")["word"].agg(list).to_dict() == topics.top_words(6)
    assert set(words["word"][:6]) == set(THEMES[2])
    assert words["rank"].tolist() == [1, 2, 3, 4, 5, 6] * 3
    best = words.iloc[0]
    column = topics.topic_word[:, topics.words.index(best["word"])]
    assert best["in_topic"] == column[topics.ids.index(best["id"])]
    assert best["in_stream"] == pytest.approx(topics.weights @ column)


def test_the_tables_follow_the_curation():
    model = streamspec.AnchorTopics(3, tokenizer=streamspec.Tokenizer())
    model.learn_many(make_texts(300)[0])
    before, (hidden, named, _) = model.snapshot().to_frames(), model.snapshot().ids
    model.hide_topic(hidden)
    model.name_topic(named, "Mine")
    tables = model.snapshot().to_frames()
    for name in ("topics", "history"):
        assert hidden not in set(tables[name]["id"])
        assert set(tables[name].query("id == @named")["label"]) == {"Mine"}
    kept = before["words"][before["words"]["id"] != hidden]
    assert tables["words"].to_numpy().tolist() == kept.to_numpy().tolist()
    assert "Mine" in set(tables["events"]["name"])


def test_the_history_and_the_events_have_dates(topics):
    tables = topics.to_frames()
    history, events = tables["history"], tables["events"]
    shares = history.pivot(index="n_seen", columns="id", values="share")
    np.testing.assert_array_equal(shares, topics.history.shares)
    assert history["time"].between(DAYS[0], DAYS[-1]).all()
    assert set(history["label"]) >= set(topics.labels().values())
    assert events["text"].tolist() == list(map(str, topics.events))
    assert [time.timestamp() for time in events["time"]] == [e.time for e in topics.events]
    assert (events["incident"].dtype, events["incident"].isna().all()) == ("Int64", True)


def test_events_have_every_field_but_the_examples(topics):
    event = replace(topics.events[0], time=1e30)  # no date
    events = replace(topics, events=(event,)).to_frames("polars")["events"]
    assert set(events.columns) == vars(event).keys() - {"examples"} | {"text"}
    assert events["time"].to_list() == [None]


def test_the_leaderboard_is_whole_and_numbered_items_stay_numbers(votes):
    tables = votes.to_frames("polars", n=1)
    assert tables["leaderboard"].rows() == votes.leaderboard()
    assert tables["groups"]["id"].to_list() == list(votes.ids)
    best = tables["group_items"].filter(list="best")
    assert best["item"].to_list() == [order[0] for order in votes.orders]
    scores = tables["score_history"].filter(item=7)["score"]
    assert scores.max() > 0 > scores[-1]
    assert 7 in tables["events"].filter(kind="fell")["item"]


@pytest.mark.parametrize(("item", "text"), [("tea", "tea"), (("a", 1), "a_1"), (2**70, str(2**70))])
def test_items_of_mixed_types_become_text(item, text):
    model = streamspec.MixedRankings()
    model.learn_one({"winner": item, "loser": 7})
    assert model.snapshot().to_frames("polars")["leaderboard"]["item"].to_list() == [text, "7"]


def test_experts_have_rules_equations_and_coefficients(experts):
    tables = experts.to_frames("polars")
    [city] = tables["experts"].filter(pl.col("rule").str.contains("= city")).rows(named=True)
    assert city["equation"] == str(experts.equations()[city["id"]])
    assert city["rule"] == str(experts.rules()[city["id"]])
    assert city["accuracy"] > 0.95
    assert city["noise"] == pytest.approx(0.3, abs=0.05)
    terms = tables["coefficients"].filter(id=city["id"])
    values = dict(terms.select("feature", "coefficient").rows())
    expected = {"(intercept)": 3, "km": 2, "zone=city": None, "zone=airport": None}
    assert values == pytest.approx(expected, abs=0.1)


def test_a_new_family_has_a_table_of_its_components(monkeypatch):
    monkeypatch.setitem(TASKS, "modes", "toy_modes:MODES")
    model = HistogramModes()
    for value in [20, 70, 70] * 30:
        model.learn_one(value)
    model.refresh()
    assert model.snapshot().to_frames()["modes"]["label"].tolist() == ["around 70", "around 20"]


def test_bad_arguments_are_refused(topics):
    with pytest.raises(ValueError, match=r"backend must be one of .*'polars'"):
        topics.to_frames("excel")
    with pytest.raises(ValueError, match="n must be an integer"):
        topics.to_frames(n=-1)
