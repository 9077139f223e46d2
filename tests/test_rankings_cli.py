"""Votes, lists and ratings through the command line, the runner and the export."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from planted import assert_same
from test_docs import run_page
from voting import PlantedGroups, PreferenceVariant, fit

import streamspec
from streamspec import MixedRankings, RatingRanker

CROWD = PlantedGroups(2, 10)
VOTES, RATINGS = CROWD.votes(120, 20), CROWD.ratings(200)
TIED = [(x, 0.5 if i % 9 == 0 else y) for i, (x, y) in enumerate(VOTES)]
SIDE = {1: "left", 0: "right", 0.5: "tie"}


def write(name, rows):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        if name.endswith(".jsonl"):
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            table = csv.DictWriter(file, rows[0].keys())
            table.writeheader()
            table.writerows(rows)


def ends(x, won):
    return (x["left"], x["right"]) if won else (x["right"], x["left"])


def assert_learnt(model, stream):
    assert_same(streamspec.load("state").snapshot(), fit(model, stream).snapshot())


def lines(result):
    return [json.loads(line) for line in result.out.splitlines()]


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["votes.csv", "votes.jsonl"])
@pytest.mark.parametrize(
    ("row", "options"),
    [
        (lambda x, y: x | {"outcome": y}, ""),
        (lambda x, y: x | {"outcome": SIDE[y].upper()}, ""),
        (lambda x, y: x | {"winner": "draw" if y == 0.5 else ends(x, y)[0]}, ""),
        (
            lambda x, y: (
                {"who": x["user"], "a": x["left"], "b": x["right"], "ranking": 3}
                | {"winner": {1: "a", 0: "b", 0.5: "tie (both bad)"}[y]}
            ),
            "--user who --left a --right b",
        ),
    ],
    ids=["codes", "sides", "the winning item", "other names"],
)
def test_votes_with_an_outcome_give_the_model_of_a_plain_loop(run, name, row, options):
    write(name, [row(*vote) for vote in TIED])
    assert "2 of 3 groups" in run(f"learn rankings {name} -k 3 --state state {options}").out
    assert_learnt(MixedRankings(3), TIED)


def test_winners_and_losers_and_a_second_file_of_another_form(run):
    decided = [
        dict(zip(("user", "w", "l"), (x["user"], *ends(x, y)), strict=True)) for x, y in VOTES
    ]
    write("first.csv", decided)
    write("second.jsonl", [x | {"result": y} for x, y in TIED])
    run("learn rankings first.csv --winner w --loser l --method novel_pairs --state state")
    assert "Skipped 2,400" in run("learn rankings first.csv --state state").err
    run("learn rankings second.jsonl --outcome result --state state")
    first = [({"user": r["user"], "winner": r["w"], "loser": r["l"]}, True) for r in decided]
    assert_learnt(fit(MixedRankings(method="novel_pairs"), first), TIED)


@pytest.mark.parametrize(
    ("name", "rows", "options"),
    [
        ("l.jsonl", [{"ranking": ["c", ["a", "b"], 7]}, {"ranking": ["7", "a"]}], ""),
        ("l.csv", [{"ranking": "c > a = b > 7"}, {"ranking": '[7, "a"]'}], ""),
        (
            "l.csv",
            [{"a": 2, "b": 2, "c": 1, "7": 10}, {"a": 2, "b": "", "c": "", "7": 1}],
            "--ranks a,b,c,7",
        ),
        (
            "l.csv",
            [
                dict(zip("pqrsPQRS", row, strict=True))
                for row in ("7abc4221", [*"a7", "", "", 2, 1, "", ""])
            ],
            "--ranking p,q,r,s --ranks P,Q,R,S",
        ),
    ],
)
def test_lists_in_each_form(run, name, rows, options):
    write(name, rows)
    run(f"learn rankings {name} --state state {options}")
    assert_learnt(MixedRankings(), [({"ranking": r},) for r in (["c", ["a", "b"], 7], [7, "a"])])


def test_a_list_over_several_columns_may_end_early(run):
    write(
        "l.csv",
        [{"first": "b", "second": "a", "third": "c"}, {"first": "c", "second": "b", "third": ""}],
    )
    run("learn rankings l.csv --ranking first,second,third --state state")
    assert_learnt(MixedRankings(), [({"ranking": list(r)},) for r in ("bac", "cb")])


PREFLIB = """# FILE NAME: snacks.toi
# NUMBER VOTERS: 14
# ALTERNATIVE NAME 1: Figs: dried
# ALTERNATIVE NAME 2: Nuts
# ALTERNATIVE NAME 3: Nuts
8: 2,{1,3}
3: 3, 1
2: 1
"""


def test_preflib(run):
    Path("snacks.toi").write_text(PREFLIB + "1: 4,1\n1: 1,,2\n9999999: 1,2\n")
    assert "Set aside 4" in run("learn rankings snacks.toi --state state").err
    orders = [["Nuts", ["Figs: dried", "Nuts (3)"]]] * 8 + [["Nuts (3)", "Figs: dried"]] * 3
    orders += [["Figs: dried", ["Nuts", "Nuts (3)"]]] * 2
    assert_learnt(MixedRankings(), [({"ranking": r},) for r in orders])
    reasons = Path("state/rejected.jsonl").read_text()
    for why in (
        "no alternative '4'",
        "not a PrefLib",
        "1,000,000 voters",
        "14 voters, and the file 13",
    ):
        assert why in reasons


@pytest.mark.parametrize(
    ("command", "rows", "why"),
    [
        ("rankings", [{"a": 1, "b": 2}], "no field 'winner' (the fields are 'a', 'b')"),
        ("rankings", [{"userId": 1, "winner": 1, "loser": 2}], "--user"),
        ("rankings --user voter", [{"winner": 1, "loser": 2}], "no field 'voter'"),
        ("rankings", [{"left": 5, "right": 6, "winner": 1}], "one of the two items"),
        ("rankings", [{"left": 5, "right": 6, "outcome": 5}], "1, 0, 0.5"),
        ("rankings", [{"winner": 5, "loser": "5"}], "with itself"),
        ("rankings", [{"ranking": "a,b,c"}], "a > b = c"),
        ("rankings", [{"ranking": "a"}], "one item"),
        ("rankings --ranks a,b", [{"a": 1, "b": 0}], "ranks start at 1"),
        ("rankings", [{"winner": 1, "loser": " "}], "the field 'loser' is empty"),
        ("rankings --left a --loser b", [{"a": 1}], "different forms"),
        ("ratings", [{"user": 1, "item": 2, "rating": "3/5"}], "not a number"),
        ("ratings", [{"item": 2, "rating": 3}], "--user"),
        ("ratings --export-users", [{"item": 2}], "needs --export"),
    ],
)
def test_a_file_that_cannot_be_read_says_why_and_saves_nothing(run, command, rows, why):
    write("bad.csv", rows)
    assert why in run(f"learn {command} bad.csv --state state", 1).err
    assert not Path("state/model.safetensors").exists()


def test_ratings_from_a_table_and_the_stored_settings(run):
    write("stars.csv", [{"userId": u, "film": i, "rating": y} for u, i, y in RATINGS])
    run("learn ratings stars.csv --user userId --item film -k 3 --state state")
    assert_learnt(model := RatingRanker(3), RATINGS)
    answers = lines(run("predict state stars.csv"))
    expected = [model.predict_one(user, item) for user, item, _ in RATINGS]
    assert [answer["rating"] for answer in answers] == pytest.approx(expected, abs=1e-4)
    assert "n_groups is 3" in run("learn ratings stars.csv -k 4 --state state", 1).err
    assert "is of ratings" in run("learn rankings stars.csv --state state", 1).err
    assert "does not apply" in run("predict state stars.csv --left a", 1).err


def test_show_predict_and_merge(run):
    for name, half in (("a", VOTES[::2]), ("b", VOTES[1::2])):
        write(f"{name}.csv", [x | {"outcome": y} for x, y in half])
        run(f"learn rankings {name}.csv --state {name}")
    assert "After 2,400 records" in run("merge a b --state both").out
    model, shown = streamspec.load("both"), json.loads(run("show both --json --items 3").out)
    assert CROWD.error(model) < 0.05
    assert sorted(g["best"] for g in shown["groups"]) == sorted(
        o[:3] for o in model.snapshot().orders
    )
    history = [x | {"outcome": y} for x, y in VOTES if x["user"] == 5]
    questions = [{"user": "5", "winner": 1, "loser": 2}, {"votes": history, "top": 4}]
    write("ask.jsonl", [*questions, {"items": [3, "?"], "id": 7}, {"left": 1}, {"text": "?"}])
    pair, best, stranger, *bad = lines(run("predict both ask.jsonl"))
    chance = model.predict_proba_one({"user": 5, "winner": 1, "loser": 2})[True]
    assert (pair["left_wins"], pair["known"]) == (pytest.approx(chance, abs=1e-4), True)
    assert (best["ranking"], best["group"]) == (model.rank(5)[:4], pair["group"])
    assert (stranger["id"], stranger["known"], set(stranger["ranking"])) == (7, False, {3, "?"})
    assert (stranger["unknown"], "unknown" in pair) == (["?"], False)
    assert all("error" in answer for answer in bad)


def test_a_table_as_other_programs_write_it(run):
    header = "user,winner,loser,outcome\n"
    Path("v.csv").write_text(f"{header}1.0,21,47.0,\n{header}NA,47,21.0,Tie\n1,21,4")
    assert "repeats the header" in run("learn rankings v.csv --state state").err
    votes = [(1, 21, 47, 1), (None, 47, 21, 0.5)]
    assert_learnt(
        MixedRankings(), [({"user": u, "winner": a, "loser": b}, y) for u, a, b, y in votes]
    )
    with Path("v.csv").open("a") as file:
        file.write("7,\n")
    assert "Learnt 1 record " in run("learn rankings v.csv --state state").err


def test_a_half_written_rating_is_reported(run):
    for end in ("1", "10\n"):
        Path("r.csv").write_text(f"user,item,rating\nu,a,{end}")
        assert ("half written" in run("learn ratings r.csv --state state").err) == (end != "1")


@pytest.mark.parametrize(
    ("question", "options", "why"),
    [
        ({"userId": 1, "item": 2}, "", "no field 'user'"),
        ({"User": 1, "Item": 2}, "", ""),
        ({"user": 1, "Item": 2, "ITEM": 3}, "", "did you mean 'item'"),
        ({"user": 1, "film": 2}, "--item flim", "no field 'flim'"),
        ({"user": 1, "left": 2, "right": 3}, "", "cannot be asked"),
        ({"votes": [], "item": 2}, "", "cannot be asked"),
        ({"user": 1, "item": 2, "ratings": "5", "votes": "3", "top": "a", "text": "Good"}, "", ""),
    ],
)
def test_a_question_is_never_taken_for_another(run, question, options, why):
    fit(RatingRanker(), RATINGS[:50]).save("model")
    write("ask.jsonl", [question])
    (answer,) = lines(run(f"predict model ask.jsonl {options}", int(bool(why))))
    assert why in answer["error"] if why else "rating" in answer


def test_a_list_asks_about_its_own_items_alone(run):
    write("l.csv", [{"ranking": "4111 > tea"}, {"ranking": "tea > coffee > milk"}])
    run("learn rankings l.csv --state state")
    assert lines(run("predict state l.csv"))[1]["ranking"] == ["tea", "coffee", "milk"]


def test_pairs_from_python_take_the_options_too():
    pairs = [({"who": "7", "a": "1", "b": "2"}, True)]
    streamspec.learn(model := MixedRankings(), pairs, user="who", left="a", right="b")
    assert (model.snapshot().users, model.snapshot().orders) == (("7",), [["1", "2"]])


def test_names_stay_text_in_the_terminal(run):
    write("v.jsonl", [{"winner": "\x1b[2J[bold]", "loser": "=1+1"}])
    out = run("learn rankings v.jsonl").out
    assert out.index(r"\x1b[2J[bold]") < out.index("=1+1")
    assert "name no user" in out


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["tensor", "ratings"])
@pytest.mark.parametrize("users", [False, True])
def test_an_export_names_users_only_if_asked_and_its_json_predicts(
    tmp_path, monkeypatch, name, users
):
    monkeypatch.chdir(tmp_path)
    family, rng = PreferenceVariant(name), np.random.default_rng(0)
    liking = rng.normal(size=(150, 3)) @ rng.normal(size=(3, 12))
    stream = [(u, i, liking[u, i]) for u in range(150) for i in range(12)]
    if not family.rates:
        stream = [
            ({"user": u, "left": a, "right": b}, bool(row[a] > row[b]))
            for u, row in enumerate(liking)
            for a in range(12)
            for b in range(a)
        ]
    stream = family.renamed(stream, "user-{}".format, users_only=True)
    streamspec.learn(model := family.new(), stream, export="export", export_users=users)
    assert_same(model.snapshot(), fit(family.new(), stream).snapshot())
    assert model.snapshot().model.factors
    for file in Path("export").glob("snapshot-*"):
        assert (b"user-" in file.read_bytes()) == users
    reader = run_page("docs/export-rankings.md")
    for user, (a, b) in zip(["user-1", "user-2", "?"], [(0, 1), (5, 3), (2, 7)], strict=True):
        found = reader["rating"](user, a) if family.rates else reader["left_wins"](user, a, b)
        assert found == pytest.approx(
            family.predict(model, (users and user) or None, a, b), abs=1e-4
        )


def test_an_option_of_another_family_is_refused():
    for model, option in ((MixedRankings(), "field"), (streamspec.AnchorTopics(), "user")):
        with pytest.raises(ValueError, match=f"--{option} does not apply"):
            streamspec.learn(model, [{}], **{option: "name"})
