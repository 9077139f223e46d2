"""One-hot outcomes, sides, display names and misspelt keys, from a record to what a model takes."""

from pathlib import Path

import pytest

import streamspec
from streamspec import BadRecord, MixedRankings, RatingRanker
from streamspec.records.fields import fields_of
from streamspec.records.source import Record

PAIR, ARENA = {"left": "x", "right": "y"}, {"model_a": "x", "model_b": "y"}
ARENA_OUTCOMES = ("winner_model_a", "winner_model_b", "winner_tie")


def read_vote(row, **options):
    return fields_of("rankings", options).sample(Record("", row), MixedRankings()).arguments[:2]


@pytest.mark.parametrize(
    ("hot", "cold"),
    [(1, 0), ("1", ""), ("1.0", "0.0"), ("1,0", "NA"), ("TRUE", "false"), (True, None)],
)
@pytest.mark.parametrize(
    ("pair", "columns", "options"),
    [
        (ARENA, ARENA_OUTCOMES, {}),
        (ARENA, ("a_wins", "b_wins", "winner_tie_bothbad"), {}),
        (PAIR, ("left_wins", "right_wins", "tie"), {}),
        (PAIR, "pqr", {"outcome": "p, q,r"}),
        (ARENA, "pqr", {"outcome": "p,q,r"}),
        ({"h": "x", "a": "y"}, ("h_won", "a_won", "draw"), {"left": "h", "right": "a"}),
    ],
)
def test_one_hot_columns_give_the_outcome(pair, columns, options, hot, cold):
    for column, outcome in zip(columns, (1, 0, 0.5), strict=True):
        row = pair | dict.fromkeys(columns, cold) | {column: hot}
        assert read_vote(row, **options) == (PAIR | {"user": None}, outcome)


@pytest.mark.parametrize(
    ("cells", "options", "why"),
    [
        ({"left_wins": 0, "right_wins": "", "tie": 0}, {}, "none of 'left_wins', 'right_wins', "),
        ({"left_wins": 0, "right_wins": 0}, {}, "name a column of ties"),
        ({"left_wins": 1, "right_wins": 0, "tie": 1}, {}, "'left_wins' and 'tie' are each 1"),
        ({"left_wins": 12, "right_wins": 0}, {}, "'left_wins' holds 12, not 1, 0"),
        ({"left_wins": 1}, {}, "no field 'outcome'"),
        ({"left_wins": 1, "right_wins": 0, "left_won": 0, "right_won": 1}, {}, "several columns"),
        ({"a": 1, "b": 0}, {"outcome": "a,b,c"}, "no field 'c'"),
    ],
)
def test_a_row_without_exactly_one_outcome_is_refused(cells, options, why):
    with pytest.raises(BadRecord, match=why):
        read_vote(PAIR | cells, **options)


def test_an_outcome_in_one_field_comes_first():
    assert read_vote(ARENA | {"winner": "model_b"})[1] == 0
    assert read_vote(ARENA | {"winner": "tie (bothbad)"})[1] == 0.5
    assert read_vote(PAIR | {"outcome": "right", "left_wins": 7, "right_wins": 3})[1] == 0
    assert read_vote(PAIR | {"won, or not": 0}, outcome="won, or not")[1] == 0


def test_winners_and_losers_have_no_sides():
    vote, fields = {"winner": "x", "loser": "y"}, fields_of("rankings", {})
    asked = vote | {"user": None}
    assert read_vote(vote) == read_vote({"w": "x", "l": "y"}, winner="w", loser="l") == (asked, 1)
    assert read_vote(vote | {"outcome": "draw"}) == (asked, 0.5)
    assert fields.sample(Record("", vote, target=True), None).arguments[:2] == (asked, True)
    assert fields.question(vote | {"votes": [vote]}) == asked | {"history": [(vote, True)]}


@pytest.mark.parametrize(
    ("row", "options", "names"),
    [
        ({"left_name": "Tea", "right_name": "NA"}, {}, {"left_name": "Tea"}),
        ({"p": "Tea", "q": 1984}, {"name": "p,q"}, {"left_name": "Tea", "right_name": 1984}),
        ({"left_name": "Tea", "right_name": "Milk"}, {"name": "none"}, {}),
    ],
)
def test_display_names_of_a_pair(row, options, names):
    assert read_vote(PAIR | {"outcome": 1} | row, **options)[0] == PAIR | {"user": None} | names


def test_display_names_are_remembered_and_namesakes_stay_apart(run):
    Path("a.csv").write_text("user,item,rating,Title\n1,7,5,Hamlet\n1,8,1,Hamlet\n")
    Path("b.csv").write_text("user,item,rating,title\n2,9,3,Emma\n2,7,5,\n")
    Path("c.csv").write_text("user,item,rating\n3,10,3\n")
    assert "no field 'tilte'" in run("learn ratings a.csv --name tilte --state state", 1).err
    run("learn ratings a.csv --name title --state state")
    out = run("learn ratings b.csv c.csv --state state").out
    assert out.index("Hamlet [7]") < out.index("Emma  ") < out.index("Hamlet [8]")
    assert streamspec.load("state").n_seen == 5

    Path("v.csv").write_text("w,l,wt,lt\n1,2,Tea,Milk\n")
    Path("l.csv").write_text("first,second\n2,3\n")
    votes = "learn rankings v.csv --winner w --loser l --state votes --name"
    assert "a field for each item" in run(f"{votes} wt", 1).err
    run(f"{votes} wt,lt")
    assert "Milk" in run("learn rankings l.csv --ranking first,second --state votes").out


def test_an_arena_file_needs_no_options_and_others_are_remembered(run):
    rows = "x,y,1,0,0\nx,y,1,0,0\ny,x,0,1,0\ny,x,0,0,1\n"
    Path("arena.csv").write_text(f"Model_A,model_b,{','.join(ARENA_OUTCOMES)}\n{rows}x,y,1,1,0\n")
    assert "arena.csv:6: a vote has one outcome" in run("learn rankings arena.csv --state a").err
    assert "left_wins" in run("predict a arena.csv").out
    Path("own.csv").write_text(f"left,right,p,q,r\n{rows}")
    streamspec.learn(model := MixedRankings(), "own.csv", outcome=["p", "q", "r"], state="b")
    assert model.snapshot().scores == pytest.approx(streamspec.load("a").snapshot().scores)
    assert "log_loss" in run("evaluate b own.csv").out


@pytest.mark.parametrize(
    ("family", "question", "why"),
    [
        ("ratings", {"user": 1, "exlude": [2]}, "'exlude': did you mean 'exclude'"),
        ("ratings", {"user": 1, "exlude": 2}, "did you mean 'exclude'"),
        ("ratings", {"user": 1, "topp": "3"}, "did you mean 'top'"),
        ("ratings", {"items": [1, 2], "top_n": 1}, "did you mean 'top'"),
        ("ratings", {"usr": 1, "item": 2}, "did you mean 'user'"),
        ("ratings", {"item": 2, "rating": [{"item": 1, "rating": 5}]}, "did you mean 'ratings'"),
        ("rankings", {"user": 1, "itmes": "[1, 2]"}, "did you mean 'items'"),
        ("rankings", {"ranking": "a > b", "tpo": 1}, "did you mean 'top'"),
        ("rankings", {"votes": [PAIR | {"outcome": 1, "cout": 9}]}, "votes.0: unknown key 'cout'"),
    ],
)
def test_a_misspelt_key_is_refused(family, question, why):
    fields = fields_of(family, {})
    for read in (fields.question, lambda body: fields.read_request(body, None)):
        with pytest.raises(BadRecord, match=why):
            read(question)


@pytest.mark.parametrize(
    ("asked", "others"),
    [
        ({"user": 1}, {"topic": "a", "tip": 2, "stop": 1, "notes": "b", "rating": 1500}),
        ({"user": 1, "item": 2}, {"users": 40, "excluded": "no", "tops": 1, "exclude": False}),
        ({"user": 1, "exclude": [3, "a"], "top": 5}, {"tags": ["new"], "name": "Ann"}),
    ],
)
def test_a_row_may_have_other_columns_but_a_request_may_not(asked, others):
    fields = fields_of("ratings", {})
    assert fields.question(asked | others) == fields.read_request(asked, None) == asked
    with pytest.raises(BadRecord, match=f"unknown key '{next(iter(others))}'"):
        fields.read_request(asked | others, None)


def test_the_records_in_a_request_may_have_no_other_keys():
    fields, body = fields_of("ratings", {}), {"ratings": [{"item": 1, "rating": 5, "weight": 3}]}
    assert fields.question(body)["history"] == [(1, 5)]
    with pytest.raises(BadRecord, match=r"ratings\.0: unknown key 'weight'"):
        fields.read_request(body, RatingRanker().snapshot())


def test_a_misspelt_level_of_an_interval_is_refused():
    row, snapshot = {"km": 1, "intervl_level": 0.8}, streamspec.SpectralExperts().snapshot()
    with pytest.raises(BadRecord, match="did you mean 'interval_level'"):
        fields_of("experts", {}).question_for(row, snapshot)
