"""Names, weights, equal ratings and one-item rankings; and which items an export may hold."""

import json
import pickle
from array import array
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted import assert_same
from scipy.sparse import csr_array
from voting import PlantedGroups, PreferenceVariant, feed, fit

import streamspec
from streamspec import BadRecord, MixedRankings, RatingRanker
from streamspec.preferences import buffer, migration, records
from streamspec.serve.schemas import Question
from streamspec.sketches.item_users import ItemUsers

CAFE, SPELLINGS = "café noir", ["cafe\u0301 noir", "café\u00a0noir", " café  noir\u200b"]


@pytest.fixture(params=["tensor", "ratings"])
def family(request):
    return PreferenceVariant(request.param)


def save_and_load(model, tmp_path):
    model.save(tmp_path / "model")
    return streamspec.load(tmp_path / "model")


def load_as_older_file(model, tmp_path):
    """Reload a model with an older file's totals, and without the two fields that it lacks."""
    sketch = model._state.sketch
    totals, n_items = sketch.totals, sketch.items.size
    if model.family == "ratings":
        sums = np.bincount(totals.items[:, 0], totals.cell_counts * totals.means, n_items)
        means, ends = sums / totals.counts, (totals.lowest, totals.highest)
        old = migration._RatingTotals(totals.counts, means, np.zeros(n_items), *ends)
    else:
        wins = np.tile(totals.cell_counts, 2) * np.append(totals.means, 1 - totals.means)
        pairs = np.vstack([totals.items, totals.items[:, ::-1]])
        old = migration._WinCounts(csr_array((wins, tuple(pairs.T)), (n_items, n_items)))
    vars(sketch).update(totals=old, item_users=ItemUsers.empty(0, limit=0))
    model._learner.buffer.weights = array("d")
    return save_and_load(model, tmp_path)


def find_shared_items(model):
    return set(fit(model, []).snapshot().shareable().items)


def draw_misspelt_stream(family, spellings):
    """Draw a stream in which item 0 and user 0 are spelt in turn in each of these ways."""
    stream = family.stream(PlantedGroups(2, 6), 30, 10)
    return [
        family.renamed([record], lambda n, i=i: n or spellings[i % len(spellings)])[0]
        for i, record in enumerate(stream)
    ]


def test_spellings_of_a_name_are_one_name(family):
    clean, mixed = (
        fit(family.new(), draw_misspelt_stream(family, each)) for each in ([CAFE], SPELLINGS)
    )
    assert_same(clean.snapshot(), mixed.snapshot())
    snapshot = mixed.snapshot()
    for model, answer in ((mixed, mixed._answer), (snapshot, snapshot.answer)):
        answers = {family.predict(model, name, name, 1) for name in (CAFE, *SPELLINGS)}
        assert len(answers) == 1
        assert "unknown" not in answer({"user": SPELLINGS[0], "items": SPELLINGS})
    assert records.as_name(("a", SPELLINGS[0])) == ("a", CAFE)
    with pytest.raises(BadRecord, match="with itself"):
        MixedRankings().learn_one({"user": "u", "left": CAFE, "right": SPELLINGS[0]}, True)


@pytest.mark.parametrize("spellings", [SPELLINGS[:1], [*SPELLINGS, CAFE]])
def test_an_older_file_with_raw_names_answers_and_goes_on(family, spellings, monkeypatch, tmp_path):
    stream = draw_misspelt_stream(family, spellings)
    with monkeypatch.context() as patch:
        patch.setattr(records, "normalize_name", str)
        old = feed(fit(family.new(), stream[:290]), stream[290:])
        snapshot = replace(old.snapshot(), has_normal_names=False)
    assert set(spellings) <= set(snapshot.items)
    model = load_as_older_file(old, tmp_path)
    for ask in (snapshot.answer, model._answer):
        answer = ask({"user": spellings[0], "items": [CAFE, *spellings]})
        assert (answer["known"], "unknown" in answer) == (True, False)
    new, clean = (fit(m, stream[:50]).snapshot() for m in (model, feed(family.new(), stream)))
    counts = [dict(zip(each.items, each.counts, strict=True)) for each in (new, clean)]
    assert counts[0] == pytest.approx(counts[1])
    assert set(new.users) == set(clean.users)


@pytest.mark.thorough
def test_a_weight_is_equivalent_to_repeats(family, tmp_path):
    crowd = PlantedGroups(2, 12)
    stream = family.stream(crowd, 120, 12)
    counts = crowd.rng.integers(4, size=len(stream)).tolist()
    weighted, batched = family.new(2), family.new(2)
    for i, (record, n) in enumerate(zip(stream, counts, strict=True)):
        weighted.learn_one(*record, w=n)
        weighted = save_and_load(weighted, tmp_path) if i == 700 else weighted
    batched.learn_many(*family.batch(stream), w=pd.Series(counts))
    assert_same(fit(weighted, []).snapshot(), fit(batched, []).snapshot())
    copies = [record for record, n in zip(stream, counts, strict=True) for _ in range(n)]
    repeated = fit(family.new(2), copies)
    ours, theirs = (
        (
            dict(zip(sketch.items.words, sketch.totals.counts, strict=True)),
            sketch.active.histories.lengths.sum(),
        )
        for sketch in (weighted._state.sketch, repeated._state.sketch)
    )
    assert ours == theirs
    # Separate records may also show a user's own deviation, which one record cannot.
    found, expected = (
        [family.predict(m, None, i, 0) for i in range(1, 12)] for m in (weighted, repeated)
    )
    assert found == pytest.approx(expected, abs=0.01)
    found, expected = (
        [m.memberships(u)[crowd.ids(m)[0]] for u in range(120)] for m in (weighted, repeated)
    )
    assert np.corrcoef(found, expected)[0, 1] > 0.95


def test_a_weight_counts_at_once_and_in_a_history():
    crowd = PlantedGroups(2, 8)
    model = fit(MixedRankings(2), crowd.votes(100, 20, concentration=0))
    gaps = crowd.places[0] - crowd.places[1]
    vote = {"left": int(gaps.argmin()), "right": int(gaps.argmax())}
    model.learn_one(vote | {"user": "weighted"}, True, w=6)
    model.learn_one(vote | {"user": "weighted"}, False)
    feed(model, [(vote | {"user": "repeated"}, i < 6) for i in range(7)])
    expected = model.memberships("repeated")
    assert expected[crowd.ids(model)[0]] > 0.6
    assert model.memberships("weighted") == pytest.approx(expected, abs=1e-4)
    question = Question(votes=[vote | {"outcome": 1, "count": 6}, vote | {"outcome": 0}])
    snapshot = model.snapshot()
    assert snapshot.answer(question.asked_of(snapshot))["shares"] == pytest.approx(
        expected, abs=1e-3
    )


def test_counted_lists_without_users_are_that_many_users():
    model, orders = MixedRankings(3), {"abcdef": 300, "fedcba": 100}
    model.learn_many(pd.DataFrame({"ranking": map(list, orders), "count": orders.values()}))
    snapshot = fit(model, []).snapshot()
    shares = dict(zip(map("".join, snapshot.orders), snapshot.weights, strict=True))
    assert shares == pytest.approx({"abcdef": 0.75, "fedcba": 0.25}, abs=0.03)
    assert streamspec.evaluate(model, [{"ranking": ["a", "b"], "count": 7}])["votes"] == 7


@pytest.mark.parametrize("user", [None, "judge"])
def test_huge_weights_keep_their_ratio(user):
    model, ranker = MixedRankings(), RatingRanker()
    for won, w in ((True, 9e11), (False, 1e11)):
        model.learn_one({"user": user, "left": "a", "right": "b"}, won, w=w)
        ranker.learn_one(user, "a", 1 + 4 * won, w=w)
    assert fit(model, []).predict_proba_one({"left": "a", "right": "b"})[True] == pytest.approx(0.9)
    assert fit(ranker, []).predict_one(None, "a") == pytest.approx(4.6, abs=0.01)
    assert len(pickle.dumps(model)) < 100_000


def test_copies_are_bounded_for_any_number_of_heavy_records():
    owners, lengths = np.arange(-1, 5000), np.full(5001, 10)
    copies, _ = buffer.repeat_records(owners, lengths, np.full(5001, 1e12))
    assert lengths[copies].sum() <= lengths.sum() + buffer.MAX_COPIED_ENTRIES


@pytest.mark.parametrize("w", [-1, np.nan, np.inf, 1e13, "two", pd.NA, 1j, np.ones(1)], ids=repr)
def test_a_bad_weight_changes_nothing(family, w):
    model, stream = family.new(), [family.record(0, 1, 2)] * 2
    before = pickle.dumps(model)
    with pytest.raises(BadRecord, match="weight is a number from 0"):
        model.learn_one(*stream[0], w=w)
    with pytest.raises(BadRecord, match="row 1: a count or weight"):
        model.learn_many(*family.batch(stream), w=[1, w])
    with pytest.raises(BadRecord, match="w has 1 values"):
        model.learn_many(*family.batch(stream), w=[1])
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("header", "option", "order"),
    [
        ("winner,loser,count", "", "AB"),
        ("Winner,Loser,Weight", "", "AB"),
        ("winner,loser,n", "--weight n", "AB"),
        ("winner,loser,count", "--weight none", "BA"),
        ("winner,loser,count", "--user count", "BA"),
    ],
)
def test_a_table_of_totals(run, header, option, order):
    Path("t.csv").write_text(f"{header}\nA,B,1000\nB,A,1\nB,A,2\nB,A,0\n")
    run(f"learn rankings t.csv --state state {option}")
    assert streamspec.load("state").snapshot().orders == [list(order)]


def test_weights_that_are_unclear_and_those_of_ratings(run):
    Path("both.csv").write_text("winner,loser,count,weight\nA,B,3,0.5\n")
    assert "choose one with --weight" in run("learn rankings both.csv", 1).err
    Path("kg.csv").write_text("winner,loser,weight\nA,B,70 kg\n")
    assert "--weight none" in run("learn rankings kg.csv", 1).err
    Path("stars.csv").write_text("user,item,rating,count\n1,a,5,3\n2,a,1,1\n")
    for option, state, count in (("", "plain", 2), ("--weight count", "weighted", 4)):
        run(f"learn ratings stars.csv --state {state} {option}")
        assert streamspec.load(state).snapshot().counts.tolist() == [count]


def test_equal_ratings_rank_items_by_their_number():
    buyers = {"b": 9, "c": 30, "a": 20}
    model = fit(RatingRanker(), [(u, item, 4.3) for item, n in buyers.items() for u in range(n)])
    assert "every rating is 4.3" in model.snapshot().reason
    assert model.snapshot().orders == [model.rank(0)] == [list("cab")]
    assert model.rank("stranger", ["new", "b", "a"]) == ["a", "b", "new"]
    ties = fit(MixedRankings(), [({"left": "a", "right": "b"}, 0.5)])
    assert "every pair of items is tied" in ties.snapshot().reason


def test_a_ranking_of_one_item(run):
    for ranking in (["pie"], [["pie"]], np.array(["pie"])):
        with pytest.raises(BadRecord, match=r"row 1: a ranking of one item.*as one tie"):
            MixedRankings().learn_many([{"ranking": ["a", "b"]}, {"ranking": ranking}])
    Path("poll.csv").write_text("soup,pie,rice\n" + ",1,\n" * 6 + "1,3,2\n" * 2 + ",,3\n")
    assert "one item, 'rice'" in run("learn rankings poll.csv --ranks soup,pie,rice --state s").err
    assert streamspec.load("s").snapshot().orders == [["pie", "soup", "rice"]]


def test_an_export_needs_five_distinct_users_through_decay_merges_and_reloads(family, tmp_path):
    def shard(users):
        stream = [family.record(user, "secret", 0) for user in users for _ in range(6)]
        return feed(family.new(half_life=20), stream + family.stream(PlantedGroups(2, 4), 30, 10))

    model = shard([1, 2, 3])
    model.learn_one(*family.record(1, "secret", 0), w=1000)
    model.merge(shard([2, 3, 4]))
    model = save_and_load(model, tmp_path)
    assert find_shared_items(model) == {0, 1, 2, 3}
    model.merge(shard([5]))
    assert find_shared_items(model) == {0, 1, 2, 3, "secret"}


@pytest.mark.parametrize("older", [False, True])
@pytest.mark.parametrize(
    ("users", "votes", "ratings"),
    [
        ([None], {0, 1}, {0}),
        (["judge"], {0, 1, 2}, set()),
        (["a", "b"], {0, 1}, set()),
        (range(6), {0, 1}, {0}),
    ],
)
def test_streams_with_few_users_or_none(family, users, votes, ratings, older, tmp_path):
    stream = [family.record(user, 0, 1) for user in users for _ in range(5)]
    stream += [family.record(users[0], 2, 1)] * (4 if users[0] is None else 5)
    model = fit(family.new(), stream)
    model = load_as_older_file(model, tmp_path) if older else model
    assert find_shared_items(model) == (ratings if family.rates else votes)
    assert ("no item is shared" in model.snapshot().shareable().reason) == (
        not find_shared_items(model)
    )


def test_a_label_from_when_there_was_one_user_is_not_exported(tmp_path):
    stream = [({"user": "first", "left": "secret", "right": i % 4}, True) for i in range(70)]
    model = feed(MixedRankings(), stream)
    assert "secret" in model.events[0].label
    streamspec.learn(model, PlantedGroups(2, 4).votes(30, 10), export=tmp_path)
    assert not any(b"secret" in file.read_bytes() for file in tmp_path.iterdir())
    assert len(json.loads(next(tmp_path.glob("snapshot-*.json")).read_text())["items"]) == 4


def test_a_buffer_of_zero_weights_after_a_heavy_past(family):
    model = family.new(half_life=timedelta(hours=1))
    for w in (1e12, 0, 1e-12):
        model.learn_one(*family.record(0, 1, 2), t=0, w=w)
        model.refresh()
    assert np.isfinite(family.predict(model, 0, 1, 2))
