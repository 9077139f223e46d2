"""Rules, equations and constant features: what a person reads must be what the model does."""

import csv
import json
import re
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache

import numpy as np
import pytest
from regimes import PlantedExperts
from reports import content_for, fixture
from rich.console import Console

import streamspec
from streamspec.cli.experts import draw_experts
from streamspec.experts.conditions import split_columns
from streamspec.experts.constants import MAX_WITHDRAWAL
from streamspec.experts.dates import expand_date
from streamspec.experts.equations import make_redactor
from streamspec.experts.rule_search import find_rules
from streamspec.solvers.mixture_regression import e_step

NUMBER = r"\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?"


def evaluate(text, x):
    """Work out the right-hand side of an equation as a reader would, from its text alone."""

    def number(digits):
        return float(digits.replace(",", "").replace(" ", ""))

    def slope(size, name, centre="0"):
        return 0 if x.get(name) is None else number(size) * (x[name] + number(centre))

    def lookup(name, entries):
        return number(dict(re.findall(rf"(\S+) ([-+]{NUMBER}), ", entries)).get(x.get(name), "0"))

    def elapsed(size, unit, start, name):
        length = timedelta(365.2425) if unit == "years" else timedelta(**{unit: 1})
        return number(size) * ((x[name] - datetime.fromisoformat(start)) / length)

    forms = {
        rf"({NUMBER}) × \((\w+) from ([-\d: ]+\d)(?: UTC)? to (\S+)\)": elapsed,
        rf"({NUMBER}) × \((\S+) ([-+] {NUMBER})\)": slope,
        rf"({NUMBER}) × (\S+)": slope,
        rf"\(({NUMBER}) if (\S+) is missing\)": lambda a, name: number(a) * (x.get(name) is None),
        rf"\(({NUMBER}) if (\S+) = (\S+)\)": lambda a, name, one: number(a) * (x.get(name) == one),
        r"\(by (\S+): ([^)]*)else 0\)": lookup,
        rf"({NUMBER})": number,
    }
    head = re.match(r"(?:\S+ [=≈] )?(-?)", text)
    total, rest = 0, f" {head[1] or '+'} {text[head.end() :]}"
    while rest:
        term, value = next(
            (m, f) for p, f in forms.items() if (m := re.match(f" ([-+]) {p}", rest))
        )
        total += (-1 if term[1] == "-" else 1) * value(*term.groups()[1:])
        rest = rest[term.end() :]
    return total


def fit(rows, y, k, **settings):
    model = streamspec.SpectralExperts(k, **settings)
    model.learn_many(rows, list(y))
    model.refresh()
    return model


def claims(n, seed):
    """Charges by three lines: for non-smokers, and for smokers either side of a bmi of 30."""
    rng = np.random.default_rng(seed)
    age, bmi, year = rng.integers(18, 65, n), rng.normal(30, 6, n), rng.integers(2008, 2015, n)
    smokes, region = rng.random(n) < 0.4, rng.integers(3, size=n)
    regimes = smokes * (1 + (bmi > 30))
    lines = [260 * age + 500 * region, 9000 + 500 * bmi, 30_000 + 100 * age + 900 * (year - 2011)]
    columns = age.tolist(), bmi.tolist(), year.tolist(), smokes.tolist(), region.tolist()
    rows = [
        {"age": a, "bmi": b, "year": c, "smoker": "yes" if d else "no", "region": "nse"[e]}
        for a, b, c, d, e in zip(*columns, strict=True)
    ]
    return rows, np.choose(regimes, lines) + rng.normal(0, 300, n), regimes


@cache
def insurer():
    rows, y, regimes = claims(900, 0)
    snapshot = fit(rows, y, 3, target="charges").snapshot()
    gates = [snapshot.gate_one(rows[i]) for i in (np.argmax(regimes == h) for h in range(3))]
    return snapshot, [max(gate, key=gate.get) for gate in gates]


def rules_for(rows, responsibilities):
    """Fit rules to rows of features with their values, and to known responsibilities."""
    features = tuple(sorted({feature for row in rows for feature in row}))
    cells = np.array([[row.get(feature, np.nan) for feature in features] for row in rows], float)
    columns = list(split_columns(features, cells))
    return find_rules(columns, np.array(responsibilities, float), np.ones(len(rows)))


def test_rules_are_the_planted_ones():
    snapshot, ids = insurer()
    rules = [snapshot.rules()[i] for i in ids]
    expected = ["smoker = no", "smoker = yes and bmi ≤ 30", "smoker = yes and bmi > 30"]
    assert list(map(str, rules)) == expected
    assert all(0.95 < each < 1 for rule in rules for each in (rule.accuracy, rule.coverage))
    experts = json.loads(json.dumps(snapshot.describe()))["experts"]
    assert next(e for e in experts if e["id"] == ids[2])["rule"]["conditions"] == [
        {"column": "smoker", "operator": "in", "values": ["yes"]},
        {"column": "bmi", "operator": ">", "values": [30]},
    ]


@cache
def mixed_table(n=1200):
    rng = np.random.default_rng(0)
    times = [datetime(2023, 1, 1) + timedelta(hours=int(h)) for h in rng.integers(17_000, size=n)]
    columns = {
        "km": rng.gamma(3, 3, n).tolist(),
        "age": rng.integers(18, 70, n).tolist(),
        "vip": rng.integers(2, size=n).tolist(),
        "tip": [None if gap < 0.3 else gap for gap in rng.random(n).tolist()],
        "city": rng.choice(list("abcdef"), n).tolist(),
        "when": times,
    }
    plain = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    cells = [
        {(name,): x[name] for name in ("km", "age", "vip", "tip") if x[name] is not None}
        | {("city", x["city"]): 1}
        | dict(zip(*expand_date("when", x["when"]), strict=True))
        for x in plain
    ]
    return plain, cells


WORDINGS = {
    "km > 12.5": lambda x: x["km"] > 12.5,
    "km between 5 and 8": lambda x: 5 < x["km"] <= 8,
    "km not between 5 and 15": lambda x: not 5 < x["km"] <= 15,
    "age ≥ 40": lambda x: x["age"] >= 40,
    "age from 25 to 34": lambda x: 25 <= x["age"] <= 34,
    "vip = 1 and km ≤ 7": lambda x: x["vip"] and x["km"] <= 7,
    "tip is missing": lambda x: x["tip"] is None,
    "city is b or e": lambda x: x["city"] in "be",
    "city ≠ c": lambda x: x["city"] != "c",
    "hour from 07:00 to 18:59": lambda x: 7 <= x["when"].hour < 19,
    "hour from 22:00 to 05:59": lambda x: not 6 <= x["when"].hour < 22,
    "hour from 07:00 to 09:59 or from 17:00 to 18:59": lambda x: (
        x["when"].hour in (7, 8, 9, 17, 18)
    ),
    "weekday is Sat or Sun": lambda x: x["when"].weekday() > 4,
    "month from Nov to Feb": lambda x: x["when"].month in (11, 12, 1, 2),
    "when from 2024-03-01": lambda x: x["when"] >= datetime(2024, 3, 1),
}


@pytest.mark.parametrize("text", WORDINGS)
def test_each_kind_of_condition_is_found_and_reads_naturally(text):
    plain, cells = mixed_table()
    (rule,) = rules_for(cells, [list(map(WORDINGS[text], plain))])
    assert str(rule) == text


def test_a_time_of_day_in_a_rule_is_labelled_utc():
    times = [datetime(2024, 2, 29) + timedelta(minutes=5 * i) for i in range(400)]
    cells = [{("when@year",): expand_date("when", each)[1][0]} for each in times]
    (rule,) = rules_for(cells, [np.arange(400) >= 180])
    assert str(rule) == "when from 2024-02-29 15:00 UTC"


def test_neighbouring_rules_share_a_threshold():
    age = np.repeat(np.arange(18, 65), 20)
    young, old = (age < 37) + 0.4 * (age == 37), (age > 37) + 0.4 * (age == 37)
    rules = rules_for([{("age",): each} for each in age.tolist()], [young, old])
    assert len({rule.conditions[0].values for rule in rules}) == 1


def test_a_few_rows_that_go_astray_together_add_no_condition():
    _, cells = mixed_table()
    is_flat = np.arange(len(cells)) < 70
    cells = [x | {("code",): 1 + flat} for x, flat in zip(cells, is_flat.tolist(), strict=True)]
    is_astray = np.array([("when@hour", "14:00") in x for x in cells])
    cells[:5] = [x | {("code",): 2} for x in np.array(cells)[is_astray][:5]]
    is_astray[:5] = True
    assert str(rules_for(cells, [is_flat & ~is_astray])[0]) == "code = 2"


def test_the_remainder_is_otherwise():
    plain, cells = mixed_table()
    first = np.array([x["vip"] and x["km"] > 9 for x in plain], bool)
    assert list(map(str, rules_for(cells, [first, ~first]))) == ["vip = 1 and km > 9", "otherwise"]


@pytest.mark.thorough
def test_stated_accuracy_holds_on_new_rows_and_chance_gives_no_rule():
    rng, excesses = np.random.default_rng(0), []
    for _ in range(12):
        x = rng.normal(size=(300, 6))
        rows = [{(j,): value for j, value in enumerate(row)} for row in x.tolist()]
        assert rules_for(rows, [rng.random(300) < 0.4]) == (None,)
        (rule,) = rules_for(rows, [rng.logistic(size=300) < 3 * x[:, 0] - 1])
        new = rng.normal(size=(5000, 6))
        for each in rule.conditions:
            new = new[(new[:, each.column] > each.values[0]) == (each.operator == ">")]
        excesses.append(rule.accuracy - np.mean(rng.logistic(size=len(new)) < 3 * new[:, 0] - 1))
    assert abs(np.mean(excesses)) < 0.025


def test_when_the_features_do_not_tell_it_says_so():
    rows, y = zip(*PlantedExperts(2, 2, noise=0.1).rows(400), strict=True)
    snapshot = fit(list(rows), y, 2).snapshot()
    assert (len(snapshot.ids), snapshot.rules()) == (2, {})
    assert show(snapshot).count("no short rule tells") == 2


def test_the_line_that_several_experts_predict_by_is_shown():
    rows, y = zip(*PlantedExperts(2, 2, noise=0.1).rows(400), strict=True)
    snapshot = fit(list(rows), y, 2).snapshot().without_drift()
    line = snapshot.describe()["line"]
    for x in rows[:20]:
        assert evaluate(line, x) == pytest.approx(snapshot.predict_one(x), abs=0.08)
    assert line in show(snapshot)
    assert line == " ".join(content_for(snapshot)["line"])
    assert insurer()[0].describe()["line"] is None


@pytest.mark.parametrize(
    ("step", "start"),
    [
        (timedelta(seconds=10), "minutes from 2024-04-10 00:00 UTC"),
        (timedelta(hours=1), "days from 2024-04-01"),
        (timedelta(days=30), "years from 2029-01-01"),
    ],
)
def test_dates_count_from_one_round_time_in_a_unit_that_suits_them(step, start):
    rng = np.random.default_rng(0)
    begin = [datetime(2024, 4, 10) + i * step for i in rng.permutation(300).tolist()]
    rows = [{"begin": each, "end": each + rng.uniform(0, 20) * step} for each in begin]
    y = [5 + (x["end"] - x["begin"]) / step + rng.normal(0, 0.1) for x in rows]
    snapshot = fit(rows, y, 1).snapshot().without_drift()
    (label,) = snapshot.labels().values()
    assert label.count(f"({start} to ") == 2
    for x in rows[:30]:
        assert evaluate(label, x) == pytest.approx(snapshot.predict_one(x), abs=0.1)
    assert make_redactor("y", snapshot.tokens)(label) == label
    assert make_redactor("y", (("end@year",),))(label).endswith(" ...")
    shown = re.search(r"intercept +(\S+)", show(snapshot))[1]
    assert float(shown) == pytest.approx(5, abs=0.2)
    assert list(content_for(snapshot)["intercepts"].values()) == [shown]


def show(snapshot, width=200):
    console = Console(width=width)
    with console.capture() as capture:
        console.print(*draw_experts(snapshot, None, console))
    return capture.get()


def test_what_is_shown_works_out_to_what_each_expert_predicts():
    snapshot, ids = insurer()
    rows, _, regimes = claims(200, 1)
    equations, page = snapshot.equations(), content_for(snapshot)
    for x, regime in zip(rows, regimes, strict=True):
        equation = equations[ids[regime]]
        expected = snapshot.predict_experts_one(x)[ids[regime]]
        assert evaluate(str(equation), x) == pytest.approx(expected, abs=1.5 * equation.tolerance)
        assert equation.tolerance < 200
    assert "× (year - 201" in str(equations[ids[2]])
    for i, card in zip(snapshot.ids, page["components"], strict=True):
        assert snapshot.labels()[i] == str(equations[i]) == " ".join(card["equation"])
        assert str(equations[i]).startswith("charges ≈ ")
        assert str(equations[i]) in show(snapshot)


@pytest.mark.parametrize("scale", [1e-9, 1e12])
def test_gaps_offsets_and_rare_large_terms_are_written(scale):
    rng, rows, y = np.random.default_rng(0), [], []
    for i in range(300):
        x = {"t": 1.7e9 + 1e3 * rng.normal(), "toll": 1 * (i % 60 == 0), "noise": rng.normal()}
        x |= {"size": 500 + rng.normal()} if i % 3 else {}
        x |= {"city": "ab"[i % 2]} if i % 5 else {}
        effects = [(x["t"] - 1.7e9) / 500, 40 * x["toll"], 3 * (x.get("size", 503) - 500)]
        rows.append(x)
        y.append(scale * (1e6 + sum(effects) + {"a": 5, "b": 7}.get(x.get("city"), 0)))
    snapshot = fit(rows, y + scale * rng.normal(0, 0.1, 300), 1).snapshot().without_drift()
    (text,) = map(str, snapshot.equations().values())
    assert "noise" not in text
    for x in rows:
        (expected,) = snapshot.predict_experts_one(x).values()
        assert evaluate(text, x) == pytest.approx(expected, abs=0.1 * scale, rel=0)


@pytest.mark.thorough
def test_a_long_equation_is_described_in_a_label_and_not_cut():
    rows, y = zip(*PlantedExperts(40, 1, noise=0.01).rows(120), strict=True)
    snapshot = fit(list(rows), y, 1).snapshot()
    (label,), (equation,) = snapshot.labels().values(), snapshot.equations().values()
    assert re.fullmatch(r"y ≈ \S+ on average, mainly by x\d+, x\d+, x\d+", label)
    assert make_redactor("y", snapshot.tokens)(label) == label
    assert evaluate(str(equation), rows[0]) == pytest.approx(y[0], abs=0.05)


@pytest.mark.parametrize("code", [int, "r{}".format])
def test_a_flat_fare_is_one_number(code):
    rng = np.random.default_rng(0)
    km, codes = rng.gamma(3, 3, 800), np.where(np.arange(800) % 6, 1, 2)
    fares = np.where(codes == 2, 52, 3 + 2.5 * km + rng.normal(0, 0.5, 800))
    codes[700], fares[700] = 5, 69  # a stray, which a slope along the code would fit exactly
    rows = [{"km": a, "code": code(b)} for a, b in zip(km.tolist(), codes.tolist(), strict=True)]
    snapshot = fit(rows, fares, 2, target="fare").snapshot()
    (flat,) = (i for i, label in snapshot.labels().items() if "km" not in label)
    # As a category the stray keeps its term, since no other expert has had that code.
    assert re.fullmatch(r"fare = 52( \+ \(17 if code = r5\))?", snapshot.labels()[flat])
    assert str(snapshot.rules()[flat]) == f"code = {code(2)}"


def test_a_constant_feature_has_no_coefficient_anywhere():
    snapshot, ids = insurer()
    smoker = [snapshot.features.index(f"smoker={each}") for each in ("no", "yes")]
    assert not snapshot.coefficients[:, smoker].any()
    assert not snapshot.standard_errors[:, smoker].any()
    for expert in snapshot.describe()["experts"]:
        assert [j for j, varies in enumerate(expert["varies"]) if not varies] == smoker
    assert re.search(r"smoker=yes +- +- +-", show(snapshot))
    table = csv.DictReader(content_for(snapshot)["tables"]["coefficients"].splitlines())
    assert all((row["coefficient"] == "") == ("smoker" in row["feature"]) for row in table)

    # The intercept and its error are those of least squares on the expert's own rows.
    rows, y, regimes = claims(900, 0)
    contrasts = {"n": [1, 0], "s": [0, 1], "e": [-1, -1]}
    z = np.array([[1, x["age"], x["bmi"], x["year"], *contrasts[x["region"]]] for x in rows])
    line, squares, *_ = np.linalg.lstsq(own := z[regimes == 0], y[regimes == 0])
    error = np.sqrt(squares[0] / (len(own) - 6) * np.linalg.inv(own.T @ own)[0, 0])
    i = snapshot.ids.index(ids[0])
    assert snapshot.intercepts[i] == pytest.approx(line[0], abs=error / 3)
    assert snapshot.intercept_errors[i] == pytest.approx(error, rel=0.15)


@pytest.mark.parametrize("seed", [1, 3, 6])
def test_a_stray_row_does_not_inflate_the_errors_of_lines_that_lie_apart(seed):
    rows, y, _ = claims(900, seed)
    assert fit(rows, y, 3)._state.experts.inflation.max() < 1.1


def test_a_number_that_an_expert_always_has_or_lacks_adds_no_term_for_a_gap():
    rng = np.random.default_rng(0)
    x, w, has_w = rng.normal(size=300), rng.normal(100, 5, 300), np.arange(300) % 2 == 0
    rows = [{0: a} | ({"w": b} if c else {}) for a, b, c in zip(x, w, has_w, strict=True)]
    snapshot = fit(rows, np.where(has_w, w / 2, 7 - x) + rng.normal(0, 0.002, 300), 2).snapshot()
    labels = {str(snapshot.rules()[i]): label for i, label in snapshot.labels().items()}
    assert labels == {
        "w is missing": "y = 7 - 1 × x[0]",
        "w is not missing": "y = 50 + 0.5 × (w - 100)",
    }
    assert sorted(snapshot.intercepts) == pytest.approx([0, 7], abs=0.02)


def shops(n, seed=0):
    """Two lines: one in the shops a, b and c, and the other in d. Delivery adds 10 to both."""
    rng = np.random.default_rng(seed)
    x, shop, delivery = rng.normal(size=n), rng.integers(4, size=n), rng.integers(2, size=n)
    y = np.where(shop < 3, 2 * x + 3 * shop, 20 - 3 * x) + 10 * delivery + rng.normal(0, 0.1, n)
    cells = zip(x.tolist(), shop.tolist(), delivery.tolist(), strict=True)
    return [{"x": a, "shop": "abcd"[b], "delivery": c} for a, b, c in cells], y


def test_the_categories_that_an_expert_has_are_centred_also_when_shared():
    rows, y = shops(600)
    for i in range(3):  # a rare one, on the first line
        rows[100 * i + 50] |= {"shop": "secret", "x": i, "delivery": 0}
        y[100 * i + 50] = 2 * i + 9
    snapshot = fit(rows, y, 2).snapshot()
    shared = snapshot.shareable()
    assert "secret" in str(snapshot.describe())
    assert "secret" not in str([shared.portable(), shared.changes(), snapshot.labels()])
    assert shared.rules() == snapshot.rules() != {}
    positions = [shared.features.index(f"shop={name}") for name in "abcd"]
    larger, smaller = np.argsort(-shared.weights)
    assert shared.coefficients[larger, positions] == pytest.approx([-3, 0, 3, 0], abs=0.05)
    assert shared.coefficients[larger, positions[-1]] == 0
    assert shared.intercepts[larger] == pytest.approx(3, abs=0.05)
    assert shared.intercepts[smaller] == pytest.approx(20, abs=0.05)
    assert not shared.drop_features(np.array([f[0] == "shop" for f in shared.tokens])).rules()


def test_an_expert_borrows_the_effect_of_a_category_that_has_only_begun():
    rng = np.random.default_rng(0)
    x, is_new = rng.normal(size=500), np.arange(500) >= 496
    x[is_new] = np.abs(x[is_new]) + 0.5
    y = np.where(x > 0, 5 + x, -4 * x) + 30 * is_new + rng.normal(0, 0.1, 500)
    kinds = np.where(is_new, "new", rng.choice(["a", "b"], 500))
    rows = [{"x": a, "kind": b} for a, b in zip(x.tolist(), kinds.tolist(), strict=True)]
    snapshot = fit(rows, y, 2).snapshot().without_drift()
    assert snapshot.predict_one({"x": -1, "kind": "new"}) == pytest.approx(34, abs=5)


@pytest.mark.parametrize("spell", [int, "s{}".format])
@pytest.mark.thorough
def test_an_expert_has_less_say_on_the_rows_that_it_lacks(spell):
    rng = np.random.default_rng(0)
    x, smokes = rng.normal(size=400), rng.integers(2, size=400)
    rows = [{"x": a, "smoker": spell(b)} for a, b in zip(x.tolist(), smokes.tolist(), strict=True)]
    model = fit(rows, np.where(smokes, 30 - x, x) + rng.normal(0, 0.1, 400), 2)
    snapshot, state = model.snapshot().without_drift(), model._state
    raw = state.sketch.sample.rows
    learnt = e_step(state.experts.params, state.sketch.encode(raw, np.ones(len(raw))))
    shown = [min(snapshot.gate_one(row).values()) for row in rows]
    assert np.log(np.mean(shown) / learnt.gate_probabilities.min(axis=0).mean()) == pytest.approx(
        -MAX_WITHDRAWAL, abs=0.1
    )


@pytest.mark.thorough
def test_a_narrow_range_keeps_its_slope():
    rng = np.random.default_rng(0)
    is_small = np.arange(500) % 2 == 0
    x = np.where(is_small, 20 * rng.random(500), 1e3 + 1e3 * rng.random(500))
    y = np.where(is_small, x / 5, 100 - x / 100) + rng.normal(0, 0.01, 500)
    snapshot = fit([{"x": value} for value in x.tolist()], y, 2).snapshot()
    assert sorted(snapshot.coefficients[:, 0]) == pytest.approx([-0.01, 0.2], rel=0.02)


@pytest.mark.parametrize(
    ("label", "is_kept"),
    [
        ("y = 3 +2 km -1.2e+04 city=New York ...", True),
        ("y = 3 +2 km -5 city=New York Ann", False),
        ("y = 3 +2 city=Ann +1 km", False),
        ("a=b ≈ 3 + 2 × (km - 10) - (5 if city = New York) + (1 if km is missing)", True),
        ("a=b = 3 + (by city: New York +12,000, 75001 -2, else 0)", True),
        ("a=b = 3 + (by city: New York +1, 75002 -2, else 0)", False),
        ("a=b = 3 + (5 if city = Ann)", False),
        ("a=b = 3 + 2 × card", False),
        ("a=b ≈ 3 on average, mainly by km, card", False),
        ("a=b", True),
    ],
)
def test_labels_old_and_new_lose_what_may_not_be_shared(label, is_kept):
    redact = make_redactor("a=b", (("km",), ("city", "New York"), ("city", "75001")))
    assert redact(label) == (label if is_kept else f"{label.partition(' 3')[0]} 3 ...")
    assert redact(redact(label)) == redact(label)


@pytest.mark.parametrize("term", ["2 × km", "-2 × km", "(5 if km is missing)", "-(5 if km = far)"])
def test_a_label_may_have_no_intercept(term):
    assert make_redactor("y", (("km",), ("km", "far")))(f"y = {term}") == f"y = {term}"
    assert make_redactor("y", (("age",),))(f"y = {term}") == "y = 0 ..."


def test_a_tilt_is_not_passed_off_as_a_shift():
    rng = np.random.default_rng(0)
    x = rng.normal(size=700)
    y = np.where(np.arange(700) < 600, 5, 2) * x + rng.normal(0, 0.1, 700)
    rows = [{"x": each} for each in x.tolist()]
    model = fit(rows[:600], y[:600], 1)
    assert model.snapshot().labels() == {0: "y = 5 × x"}
    model.learn_many(rows[600:], list(y[600:]))
    assert "depends much on the features" in model.snapshot().describe()["lately"]


@pytest.mark.thorough
def test_a_stored_snapshot_keeps_its_rules_and_an_old_one_gets_equations(tmp_path):
    snapshot, _ = insurer()
    snapshot.save(tmp_path / "model.safetensors")
    assert streamspec.load(tmp_path / "model.safetensors").describe() == snapshot.describe()
    old, (x, *_) = replace(snapshot, profile=None, expert_rules=()), claims(1, 0)[0]
    for i, expected in old.predict_experts_one(x).items():
        assert evaluate(str(old.equations()[i]), x) == pytest.approx(expected, abs=300)
    assert "holds no rules" in show(old)
    assert fixture("experts-snapshot-1.safetensors").labels()


def test_a_drift_is_said_and_its_correction_adds_to_the_equation():
    rows, y = shops(1100)
    model = fit(rows[:1000], y[:1000], 2, target="price")
    steady = model.snapshot()
    assert steady.describe()["lately"] is None
    assert "ately" not in show(steady) + content_for(steady)["lately"]
    model.learn_many(rows[1000:], list(y[1000:] + 0.5))
    snapshot = model.snapshot()
    description = snapshot.describe()
    shift = re.match(r"Lately price has run (\S+) above", description["lately"])[1]
    assert float(shift) == pytest.approx(0.5, abs=0.15)
    assert "depends" not in description["lately"]
    assert description["lately"] in show(snapshot)
    limits = re.search(r"fades outside (\S+) to (\S+)\)", show(snapshot)).groups()
    assert tuple(map(float, limits)) == pytest.approx(snapshot.drift_limits, abs=0.05)
    larger = description["experts"][0]
    for x in (x for x in rows[:20] if x["shop"] != "d"):
        shown = evaluate(larger["equation"], x) + evaluate(larger["correction"], x)
        assert shown == pytest.approx(snapshot.predict_experts_one(x)[larger["id"]], abs=0.1)
