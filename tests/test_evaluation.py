"""Held-out scores against their definitions, and the commands that read files for them."""

import json
import os
import stat
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import voting
from planted import World, fit
from regimes import PlantedExperts, fit_experts
from scipy.stats import entropy

import streamspec
from streamspec import BadRecord, evaluate


def test_perplexity_nears_that_of_the_planted_topics(kind, world):
    model = fit(kind(4), world.documents(1500, concentration=0))
    held_out = world.documents(300, concentration=0)
    scores = evaluate(model, iter(held_out))
    best, unigram = entropy(world.topics, axis=1).mean(), entropy(world.topics.mean(axis=0))
    assert scores["perplexity"] == pytest.approx(np.exp(best), rel=0.2 if kind.ordered else 0.06)
    assert scores["unigram_perplexity"] == pytest.approx(np.exp(unigram), rel=0.03)
    assert (scores["documents"], scores["unknown_words"]) == (300, 0)
    assert evaluate(model, [each | {"unseen": 10} for each in held_out])["unknown_words"] == 0.2


def test_coherence_is_the_mean_npmi_and_any_form_of_batch_gives_it(world):
    model, matrix = fit(streamspec.AnchorTopics(4), world.documents(500)), world.matrix(60)
    occurs, expected = pd.DataFrame(matrix.toarray() > 0, columns=world.words), []
    for top in model.snapshot().top_words(10, relevance=1).values():
        for a, b in combinations(top, 2):
            both = (occurs[a] & occurs[b]).mean()
            expected.append(
                np.log(both / occurs[a].mean() / occurs[b].mean()) / -np.log(both) if both else -1
            )
    scores = evaluate(model, matrix, words=world.words)
    assert scores["coherence"] == pytest.approx(np.mean(expected))
    assert (
        evaluate(model, pd.DataFrame(matrix.toarray(), columns=world.words).iloc[:, ::-1]) == scores
    )


def test_votes_and_ratings_are_scored_by_their_predictions():
    for family in map(voting.PreferenceVariant, ("tensor", "ratings")):
        stream = family.stream(voting.PlantedGroups(2, 12), 150)
        model, held_out = voting.fit(family.new(), stream[200:]), stream[:200]
        scores = evaluate(model, *family.batch(held_out))
        snapshot = model.snapshot()
        if family.rates:
            name, errors = (
                "rmse",
                [snapshot.predict_one(user, item) - y for user, item, y in held_out],
            )
            expected = np.sqrt(np.mean(np.square(errors)))
        else:
            name, expected = (
                "log_loss",
                -np.mean([np.log(snapshot.predict_proba_one(x)[y]) for x, y in held_out]),
            )
        assert scores[name] == pytest.approx(expected)
        assert scores[name] < 0.9 * scores[f"stranger_{name}"]
        assert scores["known_users"] == 1


def test_ties_are_scored_and_a_position_bias_does_not_help_votes_without_sides():
    rng = np.random.default_rng(0)
    X = [{"left": a, "right": (a + d) % 6} for a in range(6) for d in range(1, 6)] * 100
    y = rng.choice([1, 0.5, 0], len(X), p=[0.5, 0.3, 0.2])
    model = streamspec.MixedRankings(1)
    model.learn_many(X[:2400], y[:2400])
    model.refresh()
    scores = evaluate(model, X[2400:], y[2400:])
    assert scores["ties"] == np.mean(y[2400:] == 0.5)
    assert scores["predicted_ties"] == pytest.approx(0.3, abs=0.03)
    assert scores["constant_tie_log_loss"] == pytest.approx(entropy(np.bincount(y[2400:] == 0.5)))
    assert scores["tie_log_loss"] == pytest.approx(scores["constant_tie_log_loss"], abs=0.01)
    assert scores["log_loss"] < 0.67
    wins = [{"winner": x["left"], "loser": x["right"]} for x in X[:30]]
    for sideless in (wins, [{"ranking": list(x.values())} for x in wins]):
        scores = evaluate(model, sideless)
        assert scores["log_loss"] == pytest.approx(np.log(2), abs=0.01)
        assert "ties" not in scores


def test_experts_reach_the_planted_density_and_refuse_other_columns():
    laws = PlantedExperts(2, 1, noise=0.5)
    model = fit_experts(laws.rows(1000), n_experts=1)
    X, y = map(list, zip(*laws.rows(1000), strict=True))
    scores = evaluate(model, pd.DataFrame(X), y)
    expected = {
        "rows": 1000,
        "rmse": 0.5,
        "line_rmse": 0.5,
        "log_density": -0.726,
        "coverage": 0.95,
    }
    assert scores == pytest.approx(expected, abs=0.04)
    with pytest.raises(BadRecord, match="row 1: it has none of the features"):
        evaluate(model, [X[0], {"other": 1}], [1, 2])
    with pytest.raises(BadRecord, match="2 values for 1000"):
        evaluate(model, X, [1, 2])
    with pytest.raises(BadRecord, match="more records than values"):
        evaluate(model, iter(X), [1, 2])
    with pytest.raises(ValueError, match="no topics yet"):
        evaluate(streamspec.AnchorTopics(), [{"a": 1}])


@pytest.mark.thorough
def test_the_evaluate_command_for_each_family(run):
    crowd, rows = voting.PlantedGroups(2, 12), PlantedExperts(2, 2).rows(400)
    tables = {
        "topics": ("perplexity", {"text": World(prefix="word").texts(400)}),
        "rankings": (
            "log_loss",
            dict(zip(("user", "left", "right", "outcome"), np.int_(crowd.table(40)), strict=True)),
        ),
        "ratings": (
            "rmse",
            [dict(zip(("user", "item", "rating"), r, strict=True)) for r in crowd.ratings(80)],
        ),
        "experts": ("log_density", [x | {"target": y} for x, y in rows]),
    }
    for family, (score, table) in tables.items():
        frame = pd.DataFrame(table)
        frame[100:].to_csv(f"{family}.csv", index=False)
        frame[:100].to_csv("held.csv", index=False)
        run(f"learn {family} {family}.csv -k 4 --state {family}")
        result = run(f"evaluate {family} held.csv --json")
        scores = json.loads(result.out)
        assert (next(iter(scores.values())), result.err) == (100, "")
        assert f"{scores[score]:.5g}" in run(f"evaluate {family} held.csv").out
        frame[100:].to_csv("copy.csv.gz", index=False)
        assert "flatter" in run(f"evaluate {family} copy.csv.gz").err
    assert "no usable record" in run("evaluate topics held.csv", 1).err


def test_one_command_leads_from_tickets_to_a_report(run, tmp_path):
    days = pd.date_range("2024-01-01", periods=400, freq="D")
    texts = World(prefix="word").texts(400)
    pd.DataFrame({"Body": texts, "created": days}).to_csv("tickets.csv", index=False)
    learn = "learn topics tickets.csv --field body -k 4 --time-field created"
    assert "must end in .html" in run(f"{learn} --report tickets.csv", 1).err
    for _ in range(2):
        assert "quotes records" in run(f"{learn} --state model --report report.html").err
        page = (tmp_path / "report.html").read_text()
        assert '"date":"2024-' in page
        assert any(text[:100] in page for text in texts)
    assert os.name != "posix" or stat.S_IMODE((tmp_path / "report.html").stat().st_mode) == 0o600
    assert "quotes" not in run("report model --title Support").err
    assert not any(text[:100] in (tmp_path / "report.html").read_text() for text in texts[:20])
    assert "no field 'when'" in run("report model tickets.csv --time-field when", 1).err
    mistyped = run("learn topics tickets.csv --field body --time-field when --report other.html")
    assert "by position" in mistyped.err
    assert (tmp_path / "other.html").exists()
    (tmp_path / "mine.html").write_text("<p>Mine</p>")
    assert "is no report" in run("report model -o mine.html", 1).err
    assert "no folder" in run("report model -o nowhere/report.html", 1).err
