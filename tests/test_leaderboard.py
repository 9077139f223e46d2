"""The leaderboard against planted truth: its intervals, its order, and attempts to rig it."""

import itertools
from copy import copy

import numpy as np
import pytest
from scipy.special import expit
from voting import PlantedGroups, PreferenceVariant, feed, fit

import streamspec
from streamspec import BadRecord, MixedRankings, RatingRanker
from streamspec.preferences.buffer import hash_users
from streamspec.solvers.bradley_terry import predict_ties


class Crowd:
    """Users whose scores scatter around the true ones, and who either vote or rate."""

    def __init__(self, rates, n_items=10, n_users=60, scatter=0.0, seed=0):
        self.rates, self.rng = rates, np.random.default_rng(seed)
        self.scores = np.linspace(1, -1, n_items)
        self.deviations = self.rng.normal(0, scatter, (n_users, n_items))

    def new(self, **settings):
        return RatingRanker(1, **settings) if self.rates else MixedRankings(1, **settings)

    def stream(self, n, bias=0.0, tie_rate=0.0):
        rng, (n_users, n_items) = self.rng, self.deviations.shape
        users, a = rng.integers(n_users, size=n), rng.integers(n_items, size=n)
        b, own = (a + rng.integers(1, n_items, n)) % n_items, self.scores + self.deviations
        if self.rates:
            ratings = own[users, a] + rng.normal(size=n)
            return list(zip(users.tolist(), a.tolist(), ratings.tolist(), strict=True))
        shares, draws = expit(own[users, a] - own[users, b] + bias), rng.random(n)
        ties = predict_ties(shares, tie_rate)
        outcomes = (draws < shares - ties / 2) / 2 + (draws < shares + ties / 2) / 2
        rows = zip(users.tolist(), a.tolist(), b.tolist(), outcomes.tolist(), strict=True)
        return [({"user": user, "left": a, "right": b}, y) for user, a, b, y in rows]

    def favour(self, user, liked, other):
        """Return records by which a user puts one item above another."""
        if self.rates:
            return [(user, liked, 3.0), (user, other, -3.0)]
        return [({"user": user, "left": liked, "right": other}, True)]


@pytest.fixture(params=["votes", "ratings"])
def rates(request):
    return request.param == "ratings"


def board(model):
    return {row.item: row for row in model.snapshot().leaderboard()}


def largest_shift(before, after):
    return max(abs(after[item].score - row.score) for item, row in before.items())


def width(rows):
    return np.median([row.high - row.low for row in rows.values()])


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("n_users", "scatter", "max_users"), [(1, 0, 99), (200, 0, 999), (12, 0.4, 99), (200, 0, 5)]
)
def test_intervals_and_ranges_of_ranks_cover_the_truth(rates, n_users, scatter, max_users):
    covered, errors = [], []
    for seed in range(6):
        crowd = Crowd(rates, 20, n_users, scatter, seed)
        model = crowd.new(max_users=max_users, refresh_every=10**6)
        for item, row in board(feed(model, crowd.stream(2500))).items():
            truth = crowd.scores[item]
            covered.append(
                (row.low <= truth <= row.high, row.best_rank <= item + 1 <= row.worst_rank)
            )
            errors.append((row.score - truth) / (row.high - row.low) * 3.92)
    assert (np.mean(covered, axis=0) >= (0.9, 0.95)).all()
    assert np.std(errors) > 0.7


def test_intervals_widen_when_a_few_users_each_repeat_themselves(rates):
    crowd = Crowd(rates, n_users=6, scatter=0.8)
    stream = crowd.stream(2000)
    anonymous = [(None, *r[1:]) if rates else (r[0] | {"user": None}, r[1]) for r in stream]
    by_user, independent = (width(board(feed(crowd.new(), s))) for s in (stream, anonymous))
    assert by_user > 2 * independent
    assert by_user == pytest.approx(3.92 * 0.8 / np.sqrt(6), rel=0.35)


def test_a_list_counts_for_what_it_is_worth():
    rng = np.random.default_rng(0)
    lists = [({"ranking": rng.permutation(12).tolist()},) for _ in range(200)]
    # A rank has variance (n² - 1) / 12, and moves by n / 4 for a unit of log-odds.
    expected = 3.92 * np.sqrt(143 / 12 / 200) / 3
    assert width(board(feed(MixedRankings(1), lists))) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("name", ["tensor", "ratings"])
def test_every_view_has_one_overall_order_at_every_moment(name, tmp_path):
    family = PreferenceVariant(name)
    model, stream = family.new(), family.stream(PlantedGroups(2, 12), 100, 15)
    for start, stop in itertools.pairwise((0, 1, 30, 1111, 1500)):
        snapshot = feed(model, stream[start:stop]).snapshot()
        order = [row.item for row in snapshot.leaderboard()]
        assert order == model.rank("stranger") == snapshot.rank(None)
        assert order[:10] == snapshot.answer({})["ranking"] == model._answer({})["ranking"]
        chances = [family.predict(model, None, item, "unknown") for item in order]
        assert chances == sorted(chances, reverse=True)
    snapshot.save(tmp_path / "snapshot")
    assert len(snapshot.ids) == 2
    assert streamspec.load(tmp_path / "snapshot").leaderboard() == snapshot.leaderboard()
    assert [row["item"] for row in snapshot.portable()["leaderboard"]] == order


def test_a_tie_reads_as_a_tie_and_elo_is_a_change_of_scale():
    votes = [({"winner": w, "loser": loser},) for w, loser in ("ab", "ba", "ac", "bc") * 40]
    snapshot = fit(MixedRankings(), votes).snapshot()
    rows, elo = snapshot.leaderboard(), snapshot.leaderboard(2, "elo")
    assert [row[:1] + row[6:] for row in rows] == [(1, 1, 2, 120), (1, 1, 2, 120), (3, 3, 3, 80)]
    assert sum(row.score for row in rows) == pytest.approx(0, abs=1e-9)
    expected = snapshot.predict_proba_one({"left": elo[0].item, "right": "c"})[True]
    gap = elo[0].score - snapshot.leaderboard(scale="elo")[2].score
    assert (len(elo), 1 / (1 + 10 ** (-gap / 400))) == pytest.approx((2, expected))
    with pytest.raises(ValueError, match="own scale"):
        RatingRanker().snapshot().leaderboard(scale="elo")


@pytest.mark.parametrize("n", [7, 45])
def test_a_tie_needs_no_refresh(n):
    votes = [({"winner": w, "loser": loser},) for w, loser in ("ab", "ba") * n]
    assert [row.rank for row in feed(MixedRankings(), votes).snapshot().leaderboard()] == [1, 1]


def test_equal_ratings_are_ranked_by_their_number():
    purchases = [(user, item, 1) for user, item in enumerate("abbccdddd")]
    rows = fit(RatingRanker(), purchases).snapshot().leaderboard()
    assert [(row.rank, row.n) for row in rows] == [(1, 4), (2, 2), (2, 2), (4, 1)]


def test_thousands_of_rare_items_do_not_blur_the_ranks_of_well_known_ones():
    crowd = Crowd(True, 2000, 500)
    known = [(user, "best", 1.5 + crowd.rng.normal()) for user in range(500)]
    row = board(fit(crowd.new(), crowd.stream(4000) + known))["best"]
    assert (row.rank, row.best_rank) == (1, 1)
    assert row.worst_rank < 100


def test_a_newcomer_is_there_from_its_first_entry_and_blurs_no_other_rank(rates):
    crowd = Crowd(rates)
    model = fit(crowd.new(), crowd.stream(4200))
    before = board(model)
    first = board(feed(model, crowd.favour(0, "new", 5)))
    assert (first["new"].n, first["new"].high - first["new"].low > 5 * width(before)) == (1, True)
    assert all(first[item].worst_rank <= row.worst_rank + 1 for item, row in before.items())
    for user in range(1, 15):
        feed(model, crowd.favour(user, "new", user % 10))
    assert model.n_unsolved == len(model._learner.buffer.weights)
    assert model.rank(None)[0] == "new"
    assert board(model)["new"].score == pytest.approx(board(fit(model, []))["new"].score, rel=0.15)


@pytest.mark.parametrize("when", ["first", "last", "weighted"])
def test_one_user_moves_no_score_far(rates, when):
    crowd = Crowd(rates)
    honest, attack = crowd.stream(2100), crowd.favour("bot", 9, 0)
    model = fit(crowd.new(), honest)
    before = board(model)
    if when == "weighted":
        for record in attack:
            model.learn_one(*record, w=1e9)
    else:
        model = (
            feed(model, attack * 300)
            if when == "last"
            else feed(crowd.new(), attack * 500 + honest)
        )
    for _ in ("before a refresh", "and after"):
        assert largest_shift(before, board(model)) < 0.2
        assert 0.9 < width(board(model)) / width(before) < 1.2
        bot, other = model.disagreeing_users(2)
        assert (bot.user, bot.weight < 0.05, bot.ratio > 3, other.weight) == ("bot", True, True, 1)
        model.refresh()
    assert model.snapshot().orders[0][0] == 0


def test_a_bot_that_has_left_stays_limited(rates):
    crowd = Crowd(rates, n_users=30)
    model = fit(crowd.new(max_users=31), crowd.stream(2000))
    before = board(model)
    fit(model, crowd.favour("bot", 9, 0) * 1000)
    fit(model, [record for user in range(100, 131) for record in crowd.favour(user, "x", "y")])
    assert "bot" not in model.snapshot().users
    after = board(model)
    assert after[0].score - after[9].score > before[0].score - before[9].score - 0.5


def test_a_users_own_items_move_no_other_score():
    crowd = Crowd(False)
    model = fit(crowd.new(), crowd.stream(2000))
    before = board(model)
    after = board(
        fit(model, [r for n in range(200) for r in crowd.favour("bot", f"own{n}", n % 10)])
    )
    assert largest_shift(before, after) < 0.1
    assert width({item: after[item] for item in before}) < 1.1 * width(before)


def test_one_user_does_not_decide_an_item_that_few_have_seen(rates):
    crowd = Crowd(rates)
    losses = [record for user in range(8) for record in crowd.favour(user, 5, "rare")]
    model = fit(crowd.new(), crowd.stream(2000) + losses)
    feed(model, [record for n in range(250) for record in crowd.favour("bot", "rare", 3 + n % 5)])
    assert model.rank(None)[0] == fit(model, []).rank(None)[0] == 0


@pytest.mark.parametrize(("rating", "n", "w"), [(1e6, 1, 100), (999, 100, 1)])
def test_one_user_cannot_stretch_the_scale_of_ratings(rating, n, w):
    crowd = Crowd(True)
    model = fit(crowd.new(), crowd.stream(2000))
    before = board(model)
    for _ in range(n):
        model.learn_one("bot", 9, rating, w=w)
    for after in (board(model), board(fit(model, []))):
        assert largest_shift(before, after) < 0.3
        assert width(after) < 2 * width(before)


def test_users_whose_checksums_collide_stay_apart():
    assert len(set(hash_users(["plumless", "buckeroo"]).tolist())) == 2


def test_a_flood_that_agrees_does_not_close_the_intervals():
    crowd = Crowd(False)
    model = fit(crowd.new(), crowd.stream(600))
    before = width(board(model))
    for a, b in itertools.permutations(range(10), 2):
        share = model.predict_proba_one({"left": a, "right": b})[True]
        for y, w in ((True, share), (False, 1 - share)):
            model.learn_one({"user": "bot", "left": a, "right": b}, y, w=1e4 * w)
    assert width(board(fit(model, []))) > 0.5 * before


def test_one_judge_counts_in_full_and_withstands_a_bot_and_visitors():
    crowd = Crowd(False, 20, n_users=1)
    stream = crowd.stream(3000)
    judged = fit(crowd.new(), stream)
    before = board(judged)
    anonymous = board(fit(crowd.new(), [(x | {"user": None}, y) for x, y in stream]))
    assert largest_shift(before, anonymous) < 0.01
    assert width(before) == pytest.approx(width(anonymous), rel=0.05)

    visits = [record for user in range(1, 7) for record in crowd.favour(user, user, "secret")[:1]]
    visited = fit(copy(judged), visits[:1] * 6 + [(x | {"user": 9}, y) for x, y in stream[:20]])
    assert largest_shift(before, board(visited)) < 0.15
    assert set(visited.snapshot().shareable().items) == set(range(20))
    assert largest_shift(before, board(fit(judged, crowd.favour("bot", 19, 0) * 500))) < 0.35


def test_a_position_bias_is_measured_and_kept_out_of_the_scores():
    crowd, rng = PlantedGroups(2, 8, 0.3, seed=1), np.random.default_rng(0)
    fair = [
        (x | {"left": 0, "right": x["left"]}, not y) if x["right"] == 0 else (x, y)
        for x, y in crowd.votes(200, 30)
    ]
    biased = [(x, y or rng.random() < 0.25) for x, y in fair]
    unbiased, snapshot = (fit(MixedRankings(2), votes).snapshot() for votes in (fair, biased))
    assert (unbiased.position_bias, snapshot.position_bias) == (0, pytest.approx(0.55, abs=0.12))
    for ours, theirs in zip(*(sorted(s.orders) for s in (snapshot, unbiased)), strict=True):
        assert abs(ours.index(0) - theirs.index(0)) <= 1
    sided, unsided = (
        snapshot.predict_proba_one(dict(zip(keys, ("?", "!"), strict=True)))[True]
        for keys in (("left", "right"), ("winner", "loser"))
    )
    assert (sided, unsided) == (expit(snapshot.position_bias), 0.5)


def test_an_item_that_is_always_on_the_left_gains_nothing():
    crowd = Crowd(False, 4)
    crowd.scores[:] = 0
    votes = [(x, y) for x, y in crowd.stream(6000, bias=0.6) if x["right"] != 0]
    row = board(feed(crowd.new(), votes))[0]
    assert row.low < 0 < row.high < 0.15


@pytest.mark.parametrize(
    "sides", ["the winner first", "the winner first, or a tie", "the better item first", "none"]
)
def test_sides_that_follow_a_rule_show_no_bias(sides):
    rng, votes = np.random.default_rng(0), []
    for better, worse in list(itertools.combinations(range(6), 2)) * 60:
        is_upset = rng.random() < 0.15
        winner, loser = (worse, better) if is_upset else (better, worse)
        forms = {
            "the winner first": ({"left": winner, "right": loser}, True),
            "the winner first, or a tie": (
                {"left": winner, "right": loser},
                0.5 if rng.random() < 0.4 else True,
            ),
            "the better item first": ({"left": better, "right": worse}, not is_upset),
            "none": ({"winner": winner, "loser": loser},),
        }
        votes.append(forms[sides])
    snapshot = fit(MixedRankings(), votes).snapshot()
    assert (snapshot.position_bias, snapshot.rank(None)) == (0, list(range(6)))


def test_the_chance_of_a_tie_is_predicted():
    crowd = Crowd(False)
    model = feed(crowd.new(), crowd.stream(3000, tie_rate=0.4))
    tie = float(predict_ties(expit(2.0), 0.4))
    expected = {"left": expit(2) - tie / 2, "tie": tie, "right": expit(-2) - tie / 2}
    assert model.predict_outcomes({"left": 0, "right": 9}) == pytest.approx(expected, abs=0.04)
    assert model.snapshot().tie_rate == pytest.approx(0.4, abs=0.03)
    assert fit(crowd.new(), crowd.stream(100)).snapshot().tie_rate == 0
    with pytest.raises(BadRecord, match="winner"):
        model.learn_one({"winner": 0, "loser": 1}, False)


def test_a_rise_and_a_fall_are_announced_once_and_the_only_group_keeps_its_id(rates):
    crowd = Crowd(rates, 8)
    model = feed(crowd.new(half_life=600), crowd.stream(4000))
    assert [event.kind for event in model.events] == ["born"]
    crowd.scores[[0, 7]] = -1, 1
    snapshot = feed(model, crowd.stream(2000)).snapshot()
    moves = sorted((event.kind, event.item, event.label) for event in snapshot.events[1:])
    assert (moves, snapshot.ids) == ([("fell", 0, "0"), ("rose", 7, "7")], (0,))
    assert all(4000 < event.n_seen < 4700 for event in snapshot.events[1:])
    history = snapshot.score_history
    riser = history.scores[:, history.items.index(7)]
    assert np.interp([4000, 6000], history.ends, riser) == pytest.approx([-1, 0.8], abs=0.4)


def test_the_history_of_scores_is_bounded_and_names_no_rare_item(monkeypatch):
    monkeypatch.setattr("streamspec.preferences.movement.MAX_POINTS", 8)
    crowd = Crowd(False, 4)
    model = crowd.new(half_life=200)
    for won in (True, False):
        secret = [({"user": 0, "left": "secret", "right": 1}, won)]
        feed(model, [record for each in crowd.stream(400) for record in (each, *secret)])
    history = model.snapshot().score_history
    assert (len(history), history.ends[-1] > 1500) == (8, True)
    assert "secret" not in repr(
        (history.items, model.events, model.snapshot().shareable().portable())
    )


def test_display_names_are_shown_and_merge_no_namesakes(tmp_path):
    model, other = RatingRanker(), RatingRanker()
    for user in range(20):
        model.learn_one(user, 1, 5, name="Hamlet")
        other.learn_many([{"user": user, "item": 2, "item_name": "Hamlet"}], [1])
        model.learn_one(user, 3, 3)
    model.merge(other)
    model.learn_one(0, 4, 0, name="my secret")
    with pytest.raises(BadRecord, match="display name"):
        model.learn_one(0, 1, 5, name=["Hamlet"])
    assert model._answer({"top": 1})["names"] == ["Hamlet"]
    snapshot = fit(model, []).snapshot()
    snapshot.save(tmp_path / "snapshot")
    rows = streamspec.load(tmp_path / "snapshot").leaderboard()
    assert [(row.item, row.name) for row in rows] == [(1, "Hamlet"), (3, "3"), (2, "Hamlet")]
    assert snapshot.name_of("4") == "my secret"
    assert b"my secret" not in (tmp_path / "snapshot").read_bytes()
