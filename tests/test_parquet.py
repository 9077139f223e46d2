"""Parquet gives the records that JSON Lines would."""

import gzip
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from planted import assert_same
from test_rankings_cli import lines, write

import streamspec
from streamspec.errors import BadSource
from streamspec_connectors.files import parquet, raw_records
from streamspec_connectors.files.source import FileSource


def values(path):
    return [record.problem or record.value for record in FileSource(str(path)).read({})]


def test_typed_cells(tmp_path):
    nanoseconds, iso_time = 1_700_000_000_000_001_999, "2023-11-14T22:13:20.000001"
    columns = {
        "price": (pa.array([Decimal("1.25"), None]), 1.25),
        "key": (pa.array([Decimal(10**20), None]), 10**20),
        "x": (pa.array([0.5, float("nan")]), 0.5),
        "at": (pa.array([nanoseconds, None], pa.timestamp("ns", "UTC")), f"{iso_time}+00:00"),
        "day": (pa.array([date(2024, 1, 2), None]), "2024-01-02"),
        "city": (pa.array(["Lyon", None]).dictionary_encode(), "Lyon"),
        "old": (pa.array(["é".encode(), None]), "é"),
        "times": (pa.array([[nanoseconds], None], pa.list_(pa.timestamp("ns"))), [iso_time]),
        "car": (pa.array([{"age": Decimal(3)}, None]), {"age": 3}),
        "map": (pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())), {"a": 1}),
    }
    pq.write_table(pa.table({name: array for name, (array, _) in columns.items()}), tmp_path / "a")
    (tmp_path / "a.gz").write_bytes(gzip.compress((tmp_path / "a").read_bytes()))
    expected = [{name: first for name, (_, first) in columns.items()}, dict.fromkeys(columns)]
    assert values(tmp_path / "a") == values(tmp_path / "a.gz") == expected


def test_int96_timestamps_do_not_wrap_around(tmp_path):
    times = [datetime(1, 1, 1), datetime(2024, 1, 2, 3), datetime(9999, 12, 31)]
    pq.write_table(pa.table({"at": times}), tmp_path / "a", use_deprecated_int96_timestamps=True)
    assert values(tmp_path / "a") == [{"at": time.isoformat()} for time in times]


def test_a_date_outside_the_range_of_python_is_read_as_text(tmp_path):
    times = [datetime(2024, 1, 2, tzinfo=UTC), datetime(9999, 12, 31, 23, 30, tzinfo=UTC)]
    at = pa.array(times, pa.timestamp("ms", "+01:00"))
    columns = {
        "at": at,
        "day": pa.array([0, 3_000_000], pa.date32()),
        "post": pa.StructArray.from_arrays(
            [pa.array(["fig", "pear"]), pa.ListArray.from_arrays([0, 1, 2], at)], ["text", "seen"]
        ),
        "map": pa.MapArray.from_arrays([0, 1, 2], ["a", "b"], at),
    }
    pq.write_table(pa.table(columns), tmp_path / "a")
    near, far = "2024-01-02T01:00:00+01:00", "9999-12-31T23:30:00.000Z"
    assert [list(row.values()) for row in values(tmp_path / "a")] == [
        [near, "1970-01-01", {"text": "fig", "seen": [near]}, {"a": near}],
        [far, "10183-09-21", {"text": "pear", "seen": [far]}, {"b": far}],
    ]


def test_too_many_rows_are_refused_at_once(tmp_path, monkeypatch):
    pq.write_table(pa.table({"n": [1, 2, 3]}), tmp_path / "a")
    monkeypatch.setattr(raw_records.check_declared_size, "__defaults__", (2,))
    with pytest.raises(BadSource, match="claims 3 rows, and the limit is 2"):
        next(FileSource(str(tmp_path / "a")).read({}))


def test_a_partitioned_folder_is_read_without_its_metadata(tmp_path):
    pq.write_to_dataset(pa.table({"n": [1, 2], "city": ["La Paz", None]}), tmp_path, ["city"])
    (tmp_path / "_temporary").mkdir()
    for name in ("_SUCCESS", "_metadata", "a.parquet.crc", "_temporary/a.parquet"):
        (tmp_path / name).write_text("not a part")
    assert values(tmp_path) == [{"n": 1, "city": "La Paz"}, {"n": 2, "city": None}]
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(BadSource, match="Delta table"):
        values(tmp_path)


def test_a_truncated_file_and_a_missing_extra_are_reported(tmp_path, monkeypatch):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"n": [1]}), path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(BadSource, match=r"cannot read .*a\.parquet"):
        values(path)
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(BadSource, match=r"streamspec\[parquet\]"):
        values(path)


def test_parquet_resumes_and_gives_the_same_model_as_json_lines(run, monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_ROWS", 7)
    rows = [{"id": i, "user": i % 6, "item": i % 5, "rating": i % 9 / 2} for i in range(40)]
    write("a.jsonl", rows)
    table = pa.Table.from_pylist([row | {"user": float(row["user"])} for row in rows])
    for n, state in ((25, "resumed"), (40, "resumed"), (40, "whole")):
        pq.write_table(
            table[:n].rename_columns(["ID", "User", "Item", "Rating"]), Path("a.parquet")
        )
        run(f"learn ratings a.parquet --state {state}")
    run("learn ratings a.jsonl --state json")
    assert streamspec.load("resumed").n_seen == 40
    assert_same(streamspec.load("whole").snapshot(), streamspec.load("json").snapshot())
    assert [answer["id"] for answer in lines(run("predict whole a.parquet"))] == list(range(40))
