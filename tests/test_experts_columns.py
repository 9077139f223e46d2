"""Which columns become features, and how their cells are read."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from planted import assert_same
from regimes import fit_experts
from test_docs import run_page
from test_rankings_cli import lines, write

import streamspec
from streamspec import BadRecord, SpectralExperts

FIXTURES = Path(__file__).parent / "fixtures"
ZONES = ("Caf\u00e9 Nord", "south")


def rides(n=120, **columns):
    """The fare is 2 a kilometre, and 5 more in the first zone. A column is a function of i."""
    rng, rows = np.random.default_rng(0), []
    for i in range(n):
        km = round(9 * rng.random(), 3)
        x = {"km": km, "zone": ZONES[i % 2]} | {name: cell(i) for name, cell in columns.items()}
        rows.append((x, 2 * km + 5 * (i % 2 == 0) + rng.normal(0, 0.1)))
    return rows


def fit(rows, **settings):
    return fit_experts(rows, n_experts=1, **settings)


def shared_text(model):
    """Return all that a shared snapshot says, in lower case."""
    snapshot = model.snapshot().shareable()
    return repr([snapshot.portable(), snapshot.changes()]).lower()


PLAIN_FEATURES = ("km", *(f"zone={zone}" for zone in ZONES))


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("who", lambda i: f"Buyer{i % 3}@example.com"),
        ("who", lambda i: ["sk_9f8e7d6c5b4a", "sk_00aa11bb22cc", "sk_abcdefabcdef"][i % 3]),
        ("who", lambda i: f"+44 20 7946 000{i % 3}"),
        ("who", lambda i: f"192.0.2.{i % 3}"),
        ("who", lambda i: f"411111111111111{i % 3}"),
        ("who", lambda i: "hunter"),
        ("who", lambda i: f"ann{i // 4}"),
        ("who", lambda i: "ann" if i % 15 == 0 else f"bob{i}"),
        ("customerId", lambda i: f"c{i % 3}x"),
        ("ticket_id", lambda i: 1000 + i),
    ],
    ids=["e-mail", "key", "phone", "ip", "card", "constant", "sorted", "handful", "name", "number"],
)
def test_identifiers_and_constant_text_are_not_features(name, cell):
    model = fit(rides(**{name: cell}))
    assert model.snapshot().features == PLAIN_FEATURES
    assert f"leaves out {name!r}" in model.snapshot().reason
    assert f"{name}=".lower() not in shared_text(model)
    assert model.predict_one({"km": 1, "zone": ZONES[0], name: cell(0)}) == pytest.approx(7, 0.02)


def test_many_values_of_a_handful_of_rows_each_are_learnt_but_not_shared():
    rows = [(x, y + i // 6) for i, (x, y) in enumerate(rides(who=lambda i: f"ann{i // 6}"))]
    model = fit(rows)
    assert [model.predict_one(x) for x, _ in rows] == pytest.approx([y for _, y in rows], abs=0.5)
    assert "ann" not in shared_text(model)


def test_addresses_are_left_out_where_they_name_the_columns():
    names = ["seen.ann@example.com", "seen.192.0.2.1", "bob@example.com"]
    model = fit(rides(**dict.fromkeys(names, lambda i: i % 3)))
    assert model.snapshot().features == PLAIN_FEATURES
    assert "example.com" not in shared_text(model)
    assert "192.0.2" not in shared_text(model)


def test_a_named_column_is_used_whatever_it_looks_like(tmp_path):
    rows = rides(who=lambda i: f"buyer{i % 3}@example.com", hour=lambda i: [7, "7", 8.0][i % 3])
    model = fit(rows[:60], categorical=["who", "hour"])
    model.save(tmp_path / "model")
    model = streamspec.load(tmp_path / "model")
    model.merge(fit(rows[60:], categorical=("hour", "who")))
    who = {f"who=buyer{i}@example.com" for i in range(3)}
    assert set(model.snapshot().shareable().features) == {*PLAIN_FEATURES, "hour=7", "hour=8", *who}


@pytest.mark.parametrize("option", ["--categorical who", "--features km,zone,who"])
def test_a_column_named_on_the_command_line_is_used(run, option):
    rows = rides(who=lambda i: f"buyer{i % 2}@example.com", key=lambda i: "hunter")
    write("rows.csv", [x | {"target": y} for x, y in rows])
    run("learn experts rows.csv -k 1 --export plain")
    published = b"".join(path.read_bytes() for path in Path("plain").iterdir())
    assert b"buyer" not in published
    assert b"hunter" not in published
    run(f"learn experts rows.csv -k 1 {option} --export named")
    assert "who=buyer1@example.com" in streamspec.load("named").features


def test_a_row_counts_once_however_often_it_is_delivered():
    rows = rides(60)
    secret = rows[0][0] | {"zone": "swordfish", "pin 1234": 1}, 3.0
    model = fit(rows + [secret] * 20)
    model.merge(fit([secret] * 20))
    assert model.snapshot().shareable().features == PLAIN_FEATURES
    assert "swordfish" not in shared_text(model)
    assert fit(rides(30, who=lambda i: f"ann{i}") * 12).snapshot().features == PLAIN_FEATURES


def test_text_that_is_constant_but_for_a_few_rows_is_not_shared():
    model = fit(rides(key=lambda i: "hunter" if i != 50 else None))
    assert "hunter" not in shared_text(model)
    x = {"km": 1, "zone": "south", "key": "hunter"}
    assert model.snapshot().shareable().predict_one(x) == pytest.approx(model.predict_one(x))


def test_rows_that_are_equal_by_chance_all_count():
    rows = [({"shop": f"s{i % 15}"}, i % 15 % 2) for i in range(300)]
    assert fit(rows).snapshot().shareable().predict_one({"shop": "s3"}) == pytest.approx(1, 1e-3)


@pytest.mark.parametrize("order", ["mixed", "sorted", "shards"])
def test_many_categories_are_learnt_from_all_their_rows(order):
    rng = np.random.default_rng(0)
    levels, shops = rng.normal(0, 5, 20), np.arange(240) % 20
    shops = np.sort(shops) if order == "sorted" else shops
    y = levels[shops] + rng.normal(0, 0.1, len(shops))
    rows = [({"shop": f"s{shop}"}, target) for shop, target in zip(shops, y, strict=True)]
    model = fit(rows[:120] if order == "shards" else rows)
    if order == "shards":
        model.merge(fit(rows[120:]))
        model.refresh()
    means = np.bincount(shops, y) / 12
    assert model.predict_many([{"shop": f"s{i}"} for i in range(20)]) == pytest.approx(
        means, abs=2e-3
    )
    assert model.snapshot().noise == pytest.approx([0.1], rel=0.15)


@pytest.mark.thorough
def test_as_many_equally_common_categories_as_there_is_room_for():
    rng = np.random.default_rng(0)
    shops = rng.permutation(np.arange(350 * 12) % 350)
    rows, y = [{"shop": f"s{shop}"} for shop in shops], shops + rng.normal(0, 0.1, len(shops))
    for max_features, expected in ((400, 350), (100, 0)):
        model = SpectralExperts(1, max_features=max_features, polish=False)
        model.learn_many(rows, y)
        model.refresh()
        assert len(model.snapshot().features) == expected


def test_a_column_that_starts_constant_keeps_its_first_rows():
    rows = sorted(rides(), key=lambda row: row[0]["zone"])
    assert fit(rows[:60]).snapshot().features == ("km",)
    assert fit(rows).predict_one({"km": 1, "zone": ZONES[0]}) == pytest.approx(7, abs=0.1)


def test_the_spellings_of_a_category_are_one_feature(run):
    odd = {0: "CAF\u00c9 NORD", 1: " South", 2: "Cafe\u0301\u00a0Nord", 77: "\uff53outh"}
    rows = rides(zone=lambda i: odd.get(i, ZONES[i % 2]))
    clean, untidy = fit(rides()).snapshot(), fit(rows).snapshot()
    assert untidy.features == PLAIN_FEATURES
    np.testing.assert_allclose(untidy.lines, clean.lines, atol=1e-6)

    write("rows.jsonl", [x | {"target": y} for x, y in rows])
    run("learn experts rows.jsonl -k 1 --export export")
    predict = run_page("docs/export-experts.md")["predict"]
    answers = run("predict export rows.jsonl")
    for (x, _), answer in zip(rows[:3], lines(answers), strict=False):
        assert "unknown" not in answer
        assert [answer["prediction"], predict(x)] == pytest.approx([untidy.predict_one(x)] * 2)


@pytest.mark.parametrize("place", [0, 1, 119])
def test_one_text_cell_among_numbers_is_missing(place):
    rows = rides()
    rows[place][0]["km"] = "about 6.1"
    snapshot = fit(rows).snapshot()
    assert snapshot.features == PLAIN_FEATURES
    assert snapshot.coefficients[0] == pytest.approx([2, 2.5, -2.5], abs=0.03)
    assert "stray text among the numbers of 'km'" in snapshot.reason
    assert "6.1" not in snapshot.reason


def test_recurring_text_among_numbers_is_a_category_and_one_number_among_text_is_missing():
    rows = rides(cap=lambda i: i if i % 9 else "none", size=lambda i: "SML"[i % 3] if i else 42)
    features = fit(rows).snapshot().features
    assert features == ("cap", "cap=none", "km", "size=L", "size=M", "size=S", *PLAIN_FEATURES[1:])


@pytest.mark.parametrize("form", ["dicts", "strings", "objects", "pandas", "polars"])
def test_numbers_as_text_and_gaps_in_any_batch(form):
    rows = [({0: x["km"], 1: x["zone"]}, y) for x, y in rides(60)]
    rows[7][0][0] = rows[9][0][1] = None
    cells, y = [list(x.values()) for x, _ in rows], np.array([y for _, y in rows])
    texts = np.array([["nan" if cell is None else cell for cell in row] for row in cells])
    X = {
        "dicts": lambda: [dict(enumerate(row)) for row in texts],
        "strings": lambda: texts,
        "objects": lambda: np.array(cells, object),
        "pandas": lambda: pd.DataFrame(cells).convert_dtypes(),
        "polars": lambda: pl.DataFrame(cells, ["0", "1"], orient="row"),
    }[form]()
    if form == "polars":
        rows = [({str(name): cell for name, cell in x.items()}, y) for x, y in rows]
    model, expected = SpectralExperts(1), fit(rows)
    model.learn_many(X, y.astype(str))
    assert_same(fit_experts([], model).snapshot(), expected.snapshot())
    assert list(model.predict_many(X)) == [expected.predict_one(x) for x, _ in rows]


def test_a_refused_batch_names_its_row_and_cuts_the_value():
    model = fit(rides(20))
    before, long = pickle.dumps(model), "secret" * 50
    X = np.array([["1"], ["2"], [long * 9]])
    for refused in (
        lambda: model.learn_many(X, [1, 2, 3]),
        lambda: model.learn_many(X[[0, 0, 0]], np.array(["1", "2", long])),
        lambda: model.predict_many([{}, {}, {"km": [long]}]),
    ):
        with pytest.raises(BadRecord, match=r"^row 2: .{,120}$"):
            refused()
    assert pickle.dumps(model) == before


def test_a_model_of_0_7_0_keeps_its_features_and_shares_no_identifier():
    """Saved with the hours as strings, one SOUTH among south, two buyers and a constant key."""
    model = streamspec.load(FIXTURES / "experts-untidy-2.safetensors")
    features = model.snapshot().features
    assert {"hour=07", "key=hunter", "who=buyer1@example.com", "zone=North"} < set(features)
    x = {"km": 1, "zone": "North", "hour": "07", "who": "buyer1@example.com"}
    assert (
        model.predict_one(x) == model.predict_one(x | {"zone": "north"}) == pytest.approx(11, 0.01)
    )
    more = [(x | {"km": km, "zone": "NORTH", "key": "hunter"}, 9 + 2 * km) for km in range(20)]
    assert fit_experts(more, model).snapshot().features == features
    assert model.predict_one(x) == pytest.approx(11, 0.01)
    assert "buyer" not in shared_text(model)
    assert "hunter" not in shared_text(model)
    assert "zone=north" in shared_text(model)
