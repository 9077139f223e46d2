"""The columns that votes, ratings and experts add to a table, and their batch predictions."""

import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streamspec

VOTES = [
    {"user": user, "left": left, "right": right, "outcome": int((left < right) == bool(user % 3))}
    for user in range(60)
    for left, right in itertools.permutations("abcde", 2)
]
RATINGS = [
    {"user": user, "item": item, "rating": rating}
    for user in range(100)
    for rating, item in enumerate("abcde" if user % 3 else "edcba", 1)
]


def read_answers(result):
    return pd.DataFrame(map(json.loads, result.out.splitlines()))


@pytest.mark.parametrize(
    ("kind", "rows", "target", "predict"),
    [
        (streamspec.MixedRankings, VOTES, "outcome", lambda model, x: model.predict_one(x)),
        (
            streamspec.RatingRanker,
            RATINGS,
            "rating",
            lambda m, x: m.predict_one(x["user"], x["item"]),
        ),
    ],
)
def test_predict_many_is_predict_one_for_each_row(kind, rows, target, predict):
    estimator = kind()
    estimator.learn_many(rows, [row[target] for row in rows])
    estimator.refresh()
    asked = [*rows[:40], rows[0] | {"user": 999}]
    frame = pd.DataFrame(asked, index=range(100, 141))
    for model in (estimator, estimator.snapshot()):
        expected = [predict(model, row) for row in asked]
        assert len(set(expected)) > 1
        assert model.predict_many(asked) == expected
        assert model.predict_many(frame).to_dict() == dict(enumerate(expected, 100))
        assert model.predict_many(pl.DataFrame(asked)).to_list() == expected
        assert model.predict_many([]) == []
        with pytest.raises(streamspec.BadRecord, match="row 1"):
            model.predict_many([rows[0], {"user": 1}])


def test_votes_get_a_winner_and_the_voters_group(run):
    pd.DataFrame(VOTES).to_csv("votes.csv", index=False)
    run("learn rankings votes.csv --state s --weight none --output out.csv")
    out, answers = pd.read_csv("out.csv"), read_answers(run("predict s votes.csv"))
    assert (out.predicted_winner == out.left.where(out.outcome == 1, out.right)).mean() > 0.95
    halves = out.first_probability + out.tie_probability / 2
    assert halves.tolist() == pytest.approx(answers.left_wins.tolist(), abs=1e-3)
    assert np.allclose(halves + out.tie_probability / 2 + out.second_probability, 1, atol=1e-3)
    assert out.group.tolist() == answers.group.tolist()
    assert set(out.group_label) == {"a > b > c > d", "e > d > c > b"}

    Path("lists.csv").write_text("user,ranking\n0,a > c > e\nnew,e > a > z\n")
    run("predict s lists.csv --output out.csv")
    out = pd.read_csv("out.csv")
    assert out.predicted_ranking[0] == "e > c > a"
    assert (out.group.isna().tolist(), out.unknown_items[1]) == ([False, True], "z")
    assert "does not apply to a model of rankings" in run("predict s votes.csv --by user", 1).err


def test_ratings_get_a_prediction_and_the_items_standing(run):
    pd.DataFrame(RATINGS).to_csv("ratings.csv", index=False)
    run("learn ratings ratings.csv --state s --output out.parquet")
    out, answers = pd.read_parquet("out.parquet"), read_answers(run("predict s ratings.csv"))
    assert out.predicted_rating.tolist() == answers.rating.tolist()
    board = {row.item: row for row in streamspec.load("s").snapshot().leaderboard()}
    assert out.item_rank.tolist() == [board[item].rank for item in out["item"]]
    assert out.item_score.tolist() == pytest.approx([board[item].score for item in out["item"]])
    run("predict s out.parquet --output again.csv")
    assert pd.read_csv("again.csv").group_2.tolist() == out.group.tolist()


def test_experts_label_what_they_have_learnt_without_the_latest_drift(run):
    rng = np.random.default_rng(0)
    rides = pd.DataFrame({"km": rng.uniform(1, 20, 1200).round(1)})
    rides["fare"] = (3 + 2 * rides.km + rng.normal(0, 0.3, 1200) + 5 * (rides.index >= 1150)).round(
        2
    )
    rides.loc[7, "fare"] = 90
    rides.to_csv("rides.csv", index=False)
    result = run("learn experts rides.csv --target fare -k 1 --state s --output learnt.csv")
    assert "The table has the long-run predictions" in result.err
    run("predict s rides.csv --output again.csv")
    rides[["km"]].to_csv("later.csv", index=False)
    run("predict s later.csv --long-run --output long.csv")
    run("predict s later.csv --output next.csv")
    out, answers = pd.read_csv("learnt.csv"), read_answers(run("predict s rides.csv --long-run"))
    assert out.equals(pd.read_csv("again.csv"))
    assert out.prediction.equals(pd.read_csv("long.csv").prediction)
    assert (pd.read_csv("next.csv").prediction - out.prediction).mean() > 3
    assert np.allclose(out.prediction, answers.prediction)
    assert np.allclose(out[["prediction_low", "prediction_high"]], answers.interval.tolist())
    assert np.allclose(out.residual, out.fare - out.prediction)
    assert out.anomaly_score[7] == out.anomaly_score.max()
    assert out.expert_label[0].startswith("fare = ")

    Path("new.csv").write_text("id,km\n1,10\n2,far\n3,\n")
    run("predict s new.csv --output out.csv")
    out = pd.read_csv("out.csv")
    assert "residual" not in out
    assert ("must be a number" in out.error[1], out.missing_features[2]) == (True, "km")


def test_an_outcome_is_no_unknown_item_and_frames_are_tabulated():
    model = streamspec.MixedRankings()
    model.learn_many(VOTES, [row["outcome"] for row in VOTES])
    asked = [{"user": 1, "left": "a", "right": right, "winner": "tie"} for right in "bz"]
    columns = model.snapshot().tabulate(pd.DataFrame(asked))
    assert columns == model.snapshot().tabulate(asked)
    assert columns["unknown_items"] == [None, "z"]


def test_experts_read_a_table_by_its_columns_or_refuse_it():
    model = streamspec.SpectralExperts(1, target="fare")
    model.learn_many([{"km": km} for km in range(50)], [3 + 2 * km for km in range(50)])
    model.refresh()
    snapshot, rides = model.snapshot(), pd.DataFrame({"km": [5, 10], "fare": [15, None]})
    expected = snapshot.tabulate([{"x": {"km": 5}, "y": 15}, {"x": {"km": 10}}])
    assert expected["prediction"] == pytest.approx([13, 23], abs=0.01)
    assert snapshot.tabulate(rides) == snapshot.tabulate(rides.to_dict("records")) == expected
    for ask in (model.predict_many, snapshot.predict_many, snapshot.tabulate):
        for table in (rides.to_numpy(), rides.rename(columns=str.upper)):
            with pytest.raises(streamspec.BadRecord, match="none of the features 'km'"):
                ask(table)


def test_an_equation_has_its_slopes_before_its_categories():
    rows = [{"city": city, "km": km} for km in range(30) for city in ("Lyon", "Lyon", "Nice")]
    model = streamspec.SpectralExperts(1)
    model.learn_many(rows, [3 + 2 * row["km"] + 5 * (row["city"] == "Nice") for row in rows])
    model.refresh()
    assert list(model.snapshot().labels().values()) == ["y = 3 + 2 × km + (5 if city = Nice)"]


@pytest.mark.parametrize(("other", "winner"), [("Up", "1917"), ("300", 1917)])
def test_the_predicted_winner_has_the_type_of_its_column(run, other, winner):
    Path("votes.csv").write_text("winner,loser\n" + f"1917,{other}\n" * 20 + f"{other},1917\n")
    run("learn rankings votes.csv --output out.jsonl")
    first = json.loads(Path("out.jsonl").read_text().splitlines()[0])
    assert first["predicted_winner"] == first["winner"] == winner
