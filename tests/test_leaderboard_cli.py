"""The leaderboard, its users and its events on the command line."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
from rich.cells import cell_len
from scipy.special import expit
from test_rankings_cli import lines, write

import streamspec
from streamspec import MixedRankings, RatingRanker


def draw_votes(scores, n, bias=0.0, ties=0.0, seed=0):
    rng, votes = np.random.default_rng(seed), []
    for i in range(n):
        left, right = rng.choice(list(scores), 2, replace=False).tolist()
        left_wins = rng.random() < expit(scores[left] - scores[right] + bias)
        outcome = 0.5 if rng.random() < ties else float(left_wins)
        votes.append({"user": f"user-{i % 40}", "left": left, "right": right, "outcome": outcome})
    return votes


@pytest.fixture(scope="module")
def arena(tmp_path_factory):
    """A state and an export of 25 items, with a bias, ties, and a user who attacks the best."""
    folder = tmp_path_factory.mktemp("arena")
    votes = draw_votes({f"m{i}": -i / 6 for i in range(25)}, 3000, bias=0.6, ties=0.2)
    votes += [{"user": "user-rigger", "winner": "m24", "loser": "m0"}] * 200
    streamspec.learn(MixedRankings(1), votes, state=folder / "state", export=folder / "export")
    return folder


def test_three_votes_give_a_board_on_which_a_tie_reads_as_one(run):
    Path("v.csv").write_text("winner,loser\ntea,cocoa\ntea,milk\nwater,sand\n")
    header, *rows, gap, state = run("learn rankings v.csv --state state").out.splitlines()
    assert header.split() == ["rank", "item", "score", "95%", "interval", "rank", "range", "votes"]
    ranks = {row.split()[1]: row.split()[0] for row in rows}
    assert (len(ranks), ranks["tea"], ranks["cocoa"], ranks["milk"]) == (5, "1", "=3", "=3")
    assert (gap, state[:16]) == ("", "After 3 records,")
    assert "=3" in run("show state --items 3").out


def test_a_model_without_groups_has_a_board(run):
    model = MixedRankings()
    model.learn_one({"winner": "tea", "loser": "milk"})
    model.save("model")
    assert re.search("(?s)1 +tea.*2 +milk.*no groups yet", run("show model").out)


def test_every_form_has_the_rows_of_the_snapshot(run, arena):
    snapshot = streamspec.load(arena / "export")
    for option, scale in (("", None), ("--elo", "elo")):
        board, show = snapshot.leaderboard(scale=scale), f"show {arena}/export {option}"
        rows = json.loads(run(f"{show} --json").out)["leaderboard"]
        assert rows == [pytest.approx(row._asdict()) for row in board]
        table = list(csv.reader(run(f"{show} --csv --items 3").out.splitlines()))
        assert table == [list(rows[0]), *([*map(str, row.values())] for row in rows[:3])]
        _, first, *rest = run(show).out.splitlines()
        _, name, score, low, _, high, *_ = first.split()
        expected = pytest.approx(board[0][3:6], abs=(board[0].high - board[0].low) / 20)
        assert (name, tuple(map(float, (score, low, high)))) == (board[0].name, expected)
    assert rest[19].startswith("and 5 more")
    assert f"{snapshot.position_bias:.2f} log-odds for the left" in rest[21]
    assert f"{snapshot.tie_rate:.1%}" in rest[22]


def test_users_are_named_only_from_a_state_and_on_request(run, arena):
    for form in ("", "--json", "--csv"):
        assert "user-" not in run(f"show {arena}/state {form}").out
        assert "user-rigger" in run(f"show {arena}/state --users --items 1 {form}").out
        assert "only a state folder" in run(f"show {arena}/export --users {form}", 1).err
    assert "less weight" in run(f"show {arena}/state").out
    assert "less weight" not in run(f"show {arena}/export").out


def test_hostile_and_long_names_stay_text_in_80_columns(run, monkeypatch):
    names = ["\x1b[2J[bold]", "=1+1", "茶" * 70, "x" * 900 + "a", "x" * 900 + "b", "a\u202eb\x9b"]
    model = RatingRanker()
    for item, name in enumerate(names):
        model.learn_one("\x1b[1m", item, 1e6 * item, name=name)
    model.refresh()
    model.save("model")
    monkeypatch.setattr("streamspec.cli.display.UNLIMITED_WIDTH", 80)
    board = run("show model").out.partition("\n\n")[0]
    assert max(map(cell_len, board.splitlines())) <= 80
    assert (board.count("茶"), "[3]" in board, "[4]" in board) == (70, True, True)
    for form in ("", "--csv", "--json", "--users"):
        assert run(f"show model {form}").out.replace("\n", "").isprintable()
    assert ",'=1+1," in run("show model --csv").out


def test_options_that_do_not_apply_are_refused(run):
    RatingRanker().save("ratings")
    streamspec.SpectralExperts().save("experts")
    assert "Elo scale is for votes" in run("show ratings --elo", 1).err
    assert "either" in run("show ratings --csv --json", 1).err
    assert "--csv is for a leaderboard" in run("show experts --csv", 1).err
    assert json.loads(run("show ratings --json").out)["leaderboard"] == []


def test_recommendations_leave_out_what_is_rated_or_excluded(run):
    rated = [(user, item) for user in range(6) for item in range(6) if user or item > 3]
    write("r.csv", [{"user": u, "item": i, "rating": i, "item_name": f"#{i}"} for u, i in rated])
    run("learn ratings r.csv --state state")
    Path("ask.csv").write_text('user,Exclude,city\n0,,Lyon\n0,"[3, 1]",Lyon\n')
    first, second = lines(run("predict state ask.csv"))
    assert (first["ranking"], second["ranking"]) == ([3, 2, 1, 0], [2, 0])
    assert second["names"] == ["#2", "#0"]


@pytest.mark.thorough
def test_a_rise_and_a_fall_are_listed_and_sent(run):
    scores = {name: i / 4 for i, name in enumerate(["@all", *"abcdef", "best"])}
    swapped = scores | {"@all": 2.5, "best": -1}
    write("v.csv", draw_votes(scores, 3000) + draw_votes(swapped, 2000, seed=1))
    learn = "learn rankings v.csv -k 1 --half-life 500 --state state --export export"
    run(f"{learn} --events sent.jsonl --event-kind alerts")
    sent = [json.loads(line) for line in Path("sent.jsonl").read_text().splitlines()]
    assert {("rose", "@all"), ("fell", "best")} <= {(e["kind"], e["label"]) for e in sent}
    for event in sent:
        assert (event["score"] > event["previous_score"]) == (event["kind"] == "rose")
        assert "@" not in event["text"]
    for folder in ("state", "export"):
        listed = lines(run(f"events {folder} --kind rose,fell --json"))
        assert [event["number"] for event in listed] == [event["number"] for event in sent]
    assert "Happening now" not in run("show state").out
