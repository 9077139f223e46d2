"""Dates as features of the experts."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import evaluate, metrics
from test_docs import run_page

import streamspec
from streamspec import BadRecord, SpectralExperts
from streamspec.experts import records

START = datetime(2023, 1, 2)
EFFECTS = {
    "hour": lambda when: 3.0 * (7 <= when.hour < 19),
    "weekday": lambda when: 3.0 * (when.weekday() > 4),
    "month": lambda when: 3.0 * (when.month in (6, 7, 8)),
}


def sales(parts, n=1500, days=900, seed=0):
    """Rows at random times, which gain 5 a year, and 3 at certain times of each part."""
    rng = np.random.default_rng(seed)
    for day in np.sort(rng.uniform(0, days, n)):
        when, price = START + timedelta(seconds=round(86_400 * day)), rng.normal()
        level = 5 * day / 365.25 + sum(EFFECTS[part](when) for part in parts)
        yield {"when": when, "price": price}, level - price + rng.normal(0, 0.3)


def fit(rows, **settings):
    model, (X, y) = SpectralExperts(1, **settings), zip(*rows, strict=True)
    model.learn_many(list(X), y)
    model.refresh()
    return model


def parts_of(snapshot):
    return {name[5:].split("=")[0] for name in snapshot.features if "=" in name}


@pytest.mark.parametrize("parts", [(), ("hour",), ("weekday", "month"), tuple(EFFECTS)])
def test_a_date_gives_a_trend_and_just_the_parts_that_pay(parts):
    snapshot = fit(sales(parts)).snapshot()
    assert parts_of(snapshot) == set(parts)
    assert snapshot.coefficients[0, snapshot.features.index("when@year")] == pytest.approx(
        5, abs=0.1
    )
    assert (snapshot.columns, snapshot.date_columns) == ({"price": True, "when": False}, ("when",))
    assert "leaves out" not in snapshot.reason
    later = [(x, y) for x, y in sales(parts, 400, 1200, seed=1) if x["when"].year == 2026]
    assert np.std([snapshot.shareable().predict_one(x) - y for x, y in later]) < 0.4


def test_a_level_shift_is_not_taken_for_a_season():
    rows = [(x, y + 4 * (i > 1430)) for i, (x, y) in enumerate(sales((), days=40))]
    assert not parts_of(fit(rows).snapshot())


def test_a_part_may_pay_only_with_another():
    def swing(when):
        return (2 * EFFECTS["hour"](when) - 3) * (when.weekday() > 4)

    rows = [(x, y + swing(x["when"])) for x, y in sales(["hour"], 3000, 100)]
    assert parts_of(fit(rows).snapshot()) == {"hour", "weekday"}


def test_a_small_tables_hours_are_shared():
    rows = [({"when": START + timedelta(hours=i)}, i % 24 + i % 5 / 9) for i in range(24 * 6)]
    snapshot = fit(rows).snapshot()
    assert len(snapshot.shareable().features) == len(snapshot.features) == 25


def test_every_form_of_a_date_gives_the_same_cells():
    when = datetime(2024, 2, 29, 23, 30)
    forms = [pd.Timestamp(when), np.datetime64(when, "ns"), str(when), " 2024-02-29T23:30Z"]
    for form in forms:
        assert records.read_cells({"t": form}) == records.read_cells({"t": when})
    assert records.read_cells({"t": date(2024, 2, 29)}) == records.read_cells({"t": "2024-02-29"})
    for gap in (pd.NaT, np.datetime64("NaT")):
        assert records.read_cells({"t": gap}) == ((), [])
    features, values = records.read_cells({"t": when.replace(tzinfo=timezone(timedelta(hours=9)))})
    assert features[1:3] == (("t@hour", "23:00"), ("t@weekday", "Thu"))
    assert values == records.read_cells({"t": datetime(2024, 2, 29, 14, 30, tzinfo=UTC)})[1]


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_gives_its_dates_and_the_targets_name(library):
    rows = list(sales(["hour"], 400, 30))
    frame, model = library.DataFrame([x | {"sold": y} for x, y in rows]), SpectralExperts(1)
    model.learn_many(frame[["when", "price"]], frame["sold"])
    model.refresh()
    assert model.snapshot().target == "sold"
    assert model.predict_one(rows[0][0]) == fit(rows).predict_one(rows[0][0])


def test_a_categorical_column_keeps_its_dates_as_categories():
    rows = [({"day": date(2024, 1, 1 + i % 2)}, i % 2 + i % 7 / 99) for i in range(60)]
    snapshot = fit(rows, categorical=["day"]).snapshot()
    assert snapshot.features == ("day=2024-01-01", "day=2024-01-02")
    for day in (date(2024, 1, 2), "2024-01-02"):
        assert snapshot.predict_one({"day": day}) == pytest.approx(1, abs=0.1)


def test_shards_that_differ_in_their_parts_merge(tmp_path):
    rows = list(sales(["hour"], 1200, 60))
    early, late = fit(rows[:20]), fit(rows[20:])
    assert (parts_of(early.snapshot()), parts_of(late.snapshot())) == (set(), {"hour"})
    early.merge(late)
    early.save(tmp_path / "model")
    model = streamspec.load(tmp_path / "model")
    model.refresh()
    assert np.std([model.predict_one(x) - y for x, y in rows]) < 0.35


def test_rivers_moment_is_the_time_of_a_half_life():
    rows, model = (
        list(sales(["hour"], 600, 30)),
        SpectralExperts(half_life=timedelta(days=20), moment="when"),
    )
    error = evaluate.progressive_val_score(rows, model, metrics.MAE(), "when", timedelta(hours=1))
    assert error.get() < 1
    given = model.clone()
    given.learn_many(*map(list, zip(*rows, strict=True)), t=[x["when"] for x, _ in rows])
    assert model.predict_one(rows[-1][0]) == given.predict_one(rows[-1][0])
    with pytest.raises(BadRecord, match="pass t="):
        model.learn_one({"born": START}, 1)


def test_a_trend_goes_on_for_as_long_as_its_dates_span():
    model = fit(sales((), days=365))
    at_end, *later = model.predict_many(
        [{"when": START + timedelta(365 * years), "price": 0} for years in (1, 2, 50)]
    )
    assert later - at_end == pytest.approx([5, 5], abs=0.3)


def test_the_documented_reader_of_an_export_reads_dates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = list(sales(tuple(EFFECTS)))
    streamspec.learn(model := fit(rows[:-1]), rows[-1:], export="export")
    assert parts_of(model.snapshot()) == set(EFFECTS)
    predict, tokyo = run_page("docs/export-experts.md")["predict"], timezone(timedelta(hours=9))
    for when in (*(x["when"] for x, _ in rows[::100]), datetime(2099, 7, 4, 8, tzinfo=tokyo)):
        x = {"when": when, "price": 1}
        assert predict(x) == pytest.approx(model.predict_one(x), abs=1e-6)


def test_the_parts_of_a_date_displace_no_other_feature():
    rows = [(x | {"shop": "abc"[i % 3]}, y + i % 3) for i, (x, y) in enumerate(sales(["hour"]))]
    features = fit(rows, max_features=20).snapshot().features
    assert {"price", "shop=a", "shop=b", "shop=c", "when@hour=07:00"} <= set(features)


def test_a_number_may_be_named_like_a_trend():
    model = fit([({"sales@year": i}, 2 * i + i % 3) for i in range(100)])
    assert model.snapshot().date_columns == ()
    assert model.predict_one({"sales@year": 1000}) == pytest.approx(2001, abs=5)
