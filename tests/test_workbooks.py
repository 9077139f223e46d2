"""A workbook gives the records that its sheet would as CSV."""

import gzip
import io
import zipfile
from datetime import date, datetime
from pathlib import Path
from types import SimpleNamespace

import openpyxl
import pytest
from planted import assert_same

import streamspec
from streamspec.errors import BadSource
from streamspec_connectors.files import workbooks
from streamspec_connectors.files.reader import StructureOptions
from streamspec_connectors.files.source import FileSource

TABLE = [["text", "n"], ["fig", 1], ["pear", 2.5]]
ROWS = [{"text": "fig", "n": "1"}, {"text": "pear", "n": 2.5}]


def save(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def read(path, **structure):
    source = FileSource(str(path), structure=StructureOptions(**structure))
    source.columns = ["text"]
    return list(source.read({}))


def values(path, **structure):
    return [record.problem or record.value for record in read(path, **structure)]


def test_titles_empty_rows_and_totals(tmp_path):
    rows = [[], ["Notes, March"], [], ["Text", "n"], TABLE[1], [" "], TABLE[2], ["Total", 3.5]]
    path = save(tmp_path / "a.xlsx", a=[[None, *row] for row in rows])
    assert values(path) == [*ROWS, "it is a row of totals"]
    assert [record.where[-2:] for record in read(path)] == [":5", ":7", ":8"]


def test_typed_cells_and_no_header(tmp_path):
    path = save(tmp_path / "a.xlsx", a=[[date(2024, 1, 2), datetime(2024, 1, 2, 3), True, "#N/A"]])
    [row] = values(path, names="abcd")
    assert row == {"a": "2024-01-02", "b": "2024-01-02T03:00:00", "c": "True", "d": ""}


def test_a_workbook_may_be_compressed_or_piped(tmp_path, monkeypatch):
    data = save(tmp_path / "a", a=TABLE).read_bytes()
    (tmp_path / "a.xlsx.gz").write_bytes(gzip.compress(data))
    monkeypatch.setattr("sys.stdin", SimpleNamespace(buffer=io.BufferedReader(io.BytesIO(data))))
    assert values(tmp_path / "a") == values(tmp_path / "a.xlsx.gz") == values("-") == ROWS


def test_the_sheet_with_the_wanted_fields_is_chosen(tmp_path):
    others = {"about": [["Made today"]], "empty": [], "hidden": TABLE[:2]}
    assert values(save(tmp_path / "a.xlsx", **others, May=TABLE)) == ROWS
    path = save(tmp_path / "a.xlsx", **others, May=TABLE, June=TABLE[:2])
    with pytest.raises(BadSource, match=r"'May', 'June' all have.*--sheet"):
        values(path)
    assert values(path, sheet="june") == values(path, sheet="hidden") == ROWS[:1]
    assert values(path, sheet="*") == [*ROWS, ROWS[0]]
    with pytest.raises(BadSource, match=r"no sheet 'July'.*'May'"):
        values(path, sheet="July")


def test_a_formula_without_a_result_gives_a_warning(tmp_path, caplog):
    path = save(tmp_path / "a.xlsx", a=[TABLE[0], ["fig", "=1+1"]])
    assert values(path) == [{"text": "fig", "n": ""}]
    assert "formulas have no saved result" in caplog.text


def test_archives_and_oversized_workbooks_are_refused(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", "text\nfig\n")
    with pytest.raises(BadSource, match="zip archive"):
        values(tmp_path / "a.zip")
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "text"
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(BadSource, match=r"limit.*Save the sheet as CSV"):
        values(tmp_path / "far.xlsx")
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 10_000)
    with pytest.raises(BadSource, match="limit for a workbook is 10,000"):
        values(save(tmp_path / "a.xlsx", a=TABLE))


def test_a_workbook_resumes_and_gives_the_same_model_as_csv(run):
    rows = [["user", "item", "rating"], *([i % 6, i % 5, i % 9 / 8] for i in range(40))]
    Path("a.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    run("learn ratings a.csv --state csv")
    for table, state in ((rows[:25], "resumed"), ([*rows[:-1], [*rows[-1], "note"]], "resumed")):
        save("a.xlsx", a=table)
        run(f"learn ratings a.xlsx --state {state}")
    assert streamspec.load("resumed").n_seen == 40
    model = streamspec.RatingRanker()
    streamspec.learn(model, "a.xlsx", sheet="a")
    assert_same(model.snapshot(), streamspec.load("csv").snapshot())
    assert len(run("predict csv a.xlsx --sheet a").out.splitlines()) == 40
