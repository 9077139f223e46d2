"""`predict --output` gives every row and cell back, in each format, with the model's columns."""

import csv
import io
import json
import os
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from planted import World
from python_calamine import CalamineWorkbook
from test_docs import read_blocks, run_page

import streamspec
from streamspec_connectors.labelled import excel, spool, text

ADDED = ["topic", "topic_label", "topic_share", "novelty"]
SUFFIXES = ["csv", "tsv", "xlsx", "parquet", "jsonl"]
TEXTS = World(3, prefix="word").texts(300)
A, B, C = TEXTS[:3]


@pytest.fixture(scope="module")
def snapshot():
    model = streamspec.AnchorTopics(3, tokenizer=streamspec.Tokenizer())
    model.learn_many(TEXTS)
    model.refresh()
    return model.snapshot().shareable()


@pytest.fixture
def label(run, snapshot):
    """Label files, and return the output's rows, of which the first is the header."""
    snapshot.save("model")

    def label(inputs, suffix="csv"):
        label.result = run(f"predict model {inputs} --output out.{suffix}")
        return read(f"out.{suffix}")

    return label


def write_csv(name, rows, **options):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows(rows)


def write_jsonl(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def read(name):
    match Path(name).suffix:
        case ".xlsx":
            return list(map(list, openpyxl.load_workbook(name).worksheets[0].values))
        case ".parquet":
            table = pq.read_table(name)
            return [table.column_names, *(list(row.values()) for row in table.to_pylist())]
        case ".jsonl":
            rows = list(map(json.loads, Path(name).read_text("utf-8").splitlines()))
            names = list(dict.fromkeys(name for row in rows for name in row))
            return [names, *([row.get(name) for name in names] for row in rows)]
    with Path(name).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file, delimiter="\t" if name.endswith("tsv") else ","))


def column(rows, name):
    return [row[rows[0].index(name)] for row in rows[1:]]


def as_text(cells):
    return ["" if cell is None else str(cell) for cell in cells]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_row_comes_back_in_order_with_its_topic(label, snapshot, suffix, monkeypatch):
    monkeypatch.setattr("streamspec.records.labelling.MAX_BATCH_ROWS", 7)
    texts = [f"{A}\nMerci, «Zoë»", "", "nothing known", *TEXTS[:20]]
    rows = [[f"{i:03}", body, str(10**18 + i)] for i, body in enumerate(texts)]
    write_csv("in.csv", [["Ticket no", "TEXT", "account"], *rows])
    out = label("in.csv", suffix)
    assert out[0] == ["Ticket no", "TEXT", "account", *ADDED]
    assert [as_text(row[:3]) for row in out[1:]] == rows
    for name, cells in snapshot.tabulate(texts).items():
        found = as_text(column(out, name))
        if name in ADDED[:2]:
            assert found == as_text(cells)  # so no id is 2.0
        else:
            assert [float(cell) if cell else None for cell in found] == pytest.approx(cells)
    assert as_text(column(out, "topic"))[1:3] == ["", ""]
    assert f"The table of 23 rows is in out.{suffix}." in label.result.err


def test_empty_and_bad_rows_keep_their_places(label):
    lines = ["Tickets", "", "id,text", f"1,{A}", ",", "", f"4,{B},more,", "5", '6,"open', f"7,{C}"]
    Path("in.csv").write_bytes("\n".join(lines).encode() + b"\n8,caf\xe9\n\n\n")
    out = label("in.csv")
    assert out[0] == ["id", "text", "column_3", "unparsed", *ADDED, "error"]
    assert column(out, "id") == ["1", "", "", "4", "5", "", "7", "8"]
    assert [bool(cell) for cell in column(out, "topic")] == [1, 0, 0, 0, 0, 0, 1, 0]
    assert [bool(cell) for cell in column(out, "error")] == [0, 0, 0, 1, 1, 1, 0, 1]
    assert (out[4][1:3], out[6][3], out[8][1]) == ([B, "more"], '6,"open', r"caf\udce9")
    assert "No prediction for 4 bad records. The first: in.csv:7: 4 cells" in label.result.err
    for suffix in SUFFIXES[2:]:
        assert len(label("in.csv", suffix)) == len(out)


def test_a_record_that_only_the_model_refuses_spoils_no_other(label, snapshot):
    write_jsonl("in.jsonl", [{"text": A}, {"text": [{}]}, {"text": B.split()}, {"text": 7}])
    out = label("in.jsonl", "jsonl")
    assert column(out, "topic") == [snapshot.predict_one(A), None, snapshot.predict_one(B), None]
    assert [bool(cell) for cell in column(out, "error")] == [0, 1, 0, 1]
    assert not column(out, "error")[1].startswith("row")


def test_repeated_and_clashing_names_lose_no_column(label):
    write_csv(
        "in.csv", [["note", "text", "note", "Topic", "", "note_2"], ["a", A, "b", "c", "d", "e"]]
    )
    added = ["topic_2", *ADDED[1:]]
    out = label("in.csv")
    assert out[0] == ["note", "text", "note", "Topic", "", "note_2", *added]
    assert "The input has a column 'topic', so the new one is 'topic_2'" in label.result.err
    for suffix in ("jsonl", "parquet"):
        header, row = label("in.csv", suffix)
        assert header == ["note", "text", "note_3", "Topic", "", "note_2", *added]
        assert row[:6] == out[1][:6] == ["a", A, "b", "c", "d", "e"]


def test_a_labelled_table_keeps_its_old_labels(label):
    write_csv("in.csv", [["text"], [f"={A}"], [B]])
    first = label("in.csv")
    Path("out.csv").rename("again.csv")
    second = label("again.csv")
    assert second[0][5:] == [f"{name}_2" for name in ADDED]
    assert [row[:5] for row in second] == first
    assert column(second, "topic") == column(second, "topic_2")


def test_ragged_and_nested_json(label, monkeypatch):
    monkeypatch.setattr("streamspec.records.labelling.MAX_BATCH_ROWS", 1)
    rows = [
        {"post": {"body": A}, "n": 1, "mixed": 1, "big": 2**60 + 1, "none": {}, "code": "12"},
        {"post": {"body": B, "tags": ["é"]}, "n": 2.5, "mixed": "x", "big": 0.5, "late": None},
    ]
    write_jsonl("in.jsonl", rows)
    label("in.jsonl --field post.body", "jsonl")
    lines = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert [{k: v for k, v in line.items() if k not in ADDED} for line in lines] == rows

    out = label("in.jsonl --field post.body")
    assert list(map(json.loads, column(out, "post"))) == [row["post"] for row in rows]
    out = label("in.jsonl --field post.body", "parquet")
    assert out[1][:7] == [{"body": A, "tags": None}, 1, "1", str(2**60 + 1), "{}", "12", None]
    assert out[2][:7] == [rows[1]["post"], 2.5, "x", "0.5", None, None, None]


def test_json_stays_valid(label):
    Path("in.jsonl").write_text('{"text": "\\ud83d", "x": [NaN, Infinity]}\n\n{"text": \n')
    out = label("in.jsonl", "jsonl")
    assert (out[1][:2], column(out, "unparsed")) == (["\ud83d", [None, "inf"]], [None, '{"text": '])
    assert column(label("in.jsonl", "parquet"), "text") == [r"\ud83d", None]


def test_several_inputs_lines_and_standard_input(label, monkeypatch):
    write_csv("a.csv", [["id", "text"], ["1", A]], delimiter=";")
    Path("b.txt").write_text(f"{B}\n\n{C}\n")
    piped = io.BufferedReader(io.BytesIO(json.dumps({"text": A, "id": 2, "via": "app"}).encode()))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
    out = label("a.csv b.txt -", "parquet")
    assert out[0] == ["id", "text", "via", *ADDED, "source_file"]
    assert column(out, "text") == [A, B, None, C, A]
    assert column(out, "id") == [1, None, None, None, 2]
    assert column(out, "source_file") == ["a.csv", *["b.txt"] * 3, "standard input"]


def test_a_folder_of_documents_has_a_row_for_each(label):
    Path("mail").mkdir()
    Path("mail/1.txt").write_text(f"{A}\n{A}")
    Path("mail/2.txt").write_text(B)
    out = label("mail")
    assert column(out, "source_file") == ["mail/1.txt", "mail/2.txt"]
    assert column(out, "text") == [f"{A}\n{A}", B]


FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =cmd|'/c calc'!A0", "\t=1", "{=A1}"]


def test_no_formula_is_live_in_csv_and_numbers_stay(label):
    numbers = ["-5", "-1.5e-3", "+44", "-1,5", "-"]
    write_csv("in.csv", [["=head", "text"], *([cell, A] for cell in FORMULAS[:-1] + numbers)])
    out = label("in.csv")
    cells = [row[0] for row in out]
    assert all(cell.startswith("'") for cell in cells[:7])
    assert cells[7:] == numbers
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def test_text_stays_text_in_a_workbook(label):
    cells = [*FORMULAS, "http://example.org", "<r><t>x</t></r>", "a\x01\x1b b_x0041_", "TRUE"]
    write_csv("in.csv", [["=head", "text"], *([cell, A] for cell in cells)])
    label("in.csv", "xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert {(cell.data_type, cell.hyperlink) for cell in sheet["A"]} == {("s", None)}
    rows = (
        CalamineWorkbook.from_path("out.xlsx")
        .get_sheet_by_name("Rows", load_merged_cells=False)
        .to_python()
    )
    assert [row[0] for row in rows] == ["=head", *cells]


@pytest.mark.parametrize("suffix", SUFFIXES[2:])
def test_only_the_columns_of_a_csv_that_are_numbers_become_numbers(label, suffix):
    header = ["text", "n", "price", "zip", "version", "long", "thousands"]
    rows = [
        [A, "-3", "12.50", "10115", "1.9", "1", "1.250"],
        [B, "", "-0.10", "01067", "1.10", "1" * 16, "9"],
    ]
    write_csv("in.csv", [header, *rows])
    out = label("in.csv", suffix)
    assert [row[1:3] for row in out[1:]] == [[-3, 12.5], [None, -0.1]]
    assert [row[3:7] for row in out[1:]] == [row[3:] for row in rows]


def test_a_workbook_keeps_its_types(label):
    header = ["text", "id", "code", "amount", "paid", "when", "at", "took"]
    rows = [
        [
            A,
            12345678901234,
            "007",
            -2.5,
            True,
            datetime(2024, 5, 17),
            time(9, 30),
            timedelta(hours=30),
        ],
        [None] * 8,
        [B, 2, "12", 3, False, datetime(2024, 5, 18, 9, 30), None, None],
    ]
    book = openpyxl.Workbook()
    for row in (header, *rows):
        book.active.append(row)
    book.save("in.xlsx")
    for suffix in ("xlsx", "parquet"):
        out = label("in.xlsx", suffix)
        assert [row[:8] for row in out] == [header, *rows]
        assert (type(out[1][1]), type(out[1][4]), type(column(out, "topic")[0])) == (int, bool, int)
    expected = [
        "12345678901234",
        "007",
        "-2.5",
        "true",
        "2024-05-17 00:00:00",
        "09:30:00",
        "30:00:00",
    ]
    assert label("in.xlsx")[1][1:8] == expected


def test_a_column_of_times_has_one_form_even_at_midnight(label, monkeypatch):
    monkeypatch.setattr("streamspec.records.labelling.MAX_BATCH_ROWS", 1)
    book, times = openpyxl.Workbook(), [datetime(2024, 5, 17), datetime(2024, 5, 17, 9, 30)]
    for row in (["text", "day", "when"], *([A, date(2024, 5, 17), each] for each in times)):
        book.active.append(row)
    book.save("in.xlsx")
    out = label("in.xlsx", "jsonl")
    assert column(out, "when") == ["2024-05-17T00:00:00", "2024-05-17T09:30:00"]
    assert column(out, "day") == ["2024-05-17"] * 2
    assert column(label("in.xlsx", "parquet"), "when") == times


@pytest.mark.parametrize("name", ["in.jsonl", "in.parquet"])
def test_a_null_text_is_an_empty_one(label, run, name):
    rows = [{"text": A, "team": "web"}, {"text": None, "team": "web"}]
    write_jsonl("in.jsonl", rows)
    pq.write_table(pa.Table.from_pylist(rows), "in.parquet")
    header, _, null = label(f"{name} --by team", "jsonl")
    assert (header, null) == (["text", "team", *ADDED], [None, "web", None, None, None, 1])
    assert "(no topic)" in label.result.out
    assert json.loads(run(f"predict model {name}").out.splitlines()[1])["topic"] is None


def test_parquet_keeps_its_types(label, monkeypatch):
    monkeypatch.setattr("streamspec.records.labelling.MAX_BATCH_ROWS", 2)
    table = pa.table(
        {
            "text": pa.array([A, B, None]).dictionary_encode(),
            "id": pa.array([2**64 - 1, 7, None], pa.uint64()),
            "amount": pa.array([Decimal("-1.10"), Decimal("1234567890123456.78"), None]),
            "zoned": pa.array([datetime(2024, 5, 17, tzinfo=UTC)] * 3),
            "fine": pa.array([1, 2, 3], pa.timestamp("ns")),
            "day": pa.array([date(1850, 1, 1), date(2024, 5, 17), None]),
            "small": pa.array([0.1, float("inf"), None], pa.float32()),
            "tags": pa.array([[("a", 1)], [], None], pa.map_(pa.string(), pa.int8())),
            "blob": [b"\xff", b"ok", None],
        }
    )
    pq.write_table(table, "in.parquet")
    label("in.parquet", "parquet")
    out, given = pq.read_table("out.parquet"), pq.read_table("in.parquet")
    assert out.schema.types[:10] == [*given.schema.types, pa.int64()]
    assert out.select(range(1, 9)).equals(given.select(range(1, 9)))

    first, second, _ = (row[1:9] for row in label("in.parquet", "xlsx")[1:])
    times = ["2024-05-17 00:00:00+00:00", "1970-01-01 00:00:00.000000001", "1850-01-01"]
    assert first == [str(2**64 - 1), -1.1, *times, 0.1, '{"a": 1}', "/w=="]
    assert second[:2] + second[4:6] == [7, "1234567890123456.78", datetime(2024, 5, 17), "inf"]
    assert label("in.parquet")[1][1:3] == [str(2**64 - 1), "-1.10"]


def test_nothing_is_lost_at_the_limits_of_excel(label, monkeypatch):
    monkeypatch.setattr(excel, "MAX_ROWS", 2)
    long = "x" * 32_766 + "😀" * 20_000
    write_csv("in.csv", [["text", "log"], [A, "x" * 32_767], [B, long], [C, ""]])
    out = label("in.csv", "xlsx")
    assert out[0][-2:] == ["log (part 2)", "log (part 3)"]
    pieces = [out[2][1], *out[2][-2:]]
    assert ("".join(pieces), out[1][-2]) == (long, None)
    assert max(len(piece.encode("utf-16-le")) for piece in pieces) <= 2 * 32_767
    header, last = openpyxl.load_workbook("out.xlsx")["Rows 2"].values
    assert (list(header), last[0]) == (out[0], C)
    assert "goes on in 'Rows 2'" in label.result.err
    assert "go on in the column 'log (part 2)'" in label.result.err


def test_too_many_columns_are_refused(label, run, monkeypatch):
    monkeypatch.setattr(spool, "MAX_COLUMNS", 20)
    write_jsonl("in.jsonl", [{"text": A, f"key{i}": 1} for i in range(30)])
    assert "more than 20 columns" in run("predict model in.jsonl -o out.csv", 1).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in.csv -o out.xls", "must end in .csv, .tsv, .xlsx, .parquet or .jsonl"),
        ("in.csv -o out.csv.gz", "must end in"),
        ("in.csv -o nowhere/out.csv", "there is no folder nowhere"),
        ("in.csv -o folder.csv", "not a regular file"),
        ("in.csv -o folder.csv/../in.csv", "is an input"),
        ("in.csv -o link.csv", "is an input"),
        ("in.csv -o hard.csv", "is an input"),
        ("- -o in.csv", "is an input"),
        ("folder.csv -o folder.csv/out.csv", "is in the input folder"),
        ("in.csv -o model.csv", "belongs to the model"),
        ("in.csv -o out.csv --field body", "no usable record in in.csv"),
        ("in.csv -o out.csv --by team", "no field 'team'"),
        ("in.csv --by-output out.csv", "needs --by"),
        ("in.csv --by text -o out.csv --by-output out.csv", "a file of its own"),
    ],
)
def test_a_refusal_changes_no_file(run, snapshot, arguments, message, monkeypatch):
    snapshot.save("model.csv")
    write_csv("in.csv", [["text"], [A]])
    Path("out.csv").write_text("old")
    Path("folder.csv").mkdir()
    Path("link.csv").symlink_to("in.csv")
    os.link("in.csv", "hard.csv")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    with Path("in.csv").open() as redirected:
        monkeypatch.setattr(sys, "stdin", redirected)
        assert message in run(f"predict model.csv {arguments}", 1).err
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_a_missing_extra_is_refused_before_learning(run, monkeypatch):
    write_csv("in.csv", [["text"], [A]])
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "streamspec[parquet]" in run("learn topics in.csv --state s -o out.parquet", 1).err
    assert not Path("s").exists()


def test_a_failed_write_leaves_the_old_table(label, run, monkeypatch):
    def fill_the_disk(path, *_):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    write_csv("in.csv", [["text"], [A]])
    before = label("in.csv")
    assert Path("out.csv").stat().st_mode & 0o077 == 0
    monkeypatch.setattr(text, "write_delimited", fill_the_disk)
    error = run("predict model in.csv -o out.csv", 1).err
    assert f"No space left on device: '{Path('out.csv').resolve()}'" in error
    assert (read("out.csv"), len(list(Path().iterdir()))) == (before, 3)


def test_learn_writes_the_table_that_predict_does(run):
    write_csv("in.csv", [["body"], *zip(TEXTS)])
    run("learn topics in.csv --field body -k 3 --state s --output learnt.csv")
    run("predict s in.csv --output predicted.csv")
    run("learn topics in.csv --state s --output resumed.csv")
    assert read("learnt.csv") == read("predicted.csv") == read("resumed.csv")
    assert set(column(read("learnt.csv"), "topic")) == {"0", "1", "2"}
    assert "belongs to the model" in run("predict s in.csv -o s/rejected.jsonl", 1).err
    assert "reads the records again" in run("learn topics - --output piped.csv", 1).err


def test_the_breakdown_is_printed_and_written(label, run, snapshot):
    topics = snapshot.predict_many(TEXTS)
    rows = [
        [body, "app" if topic == 0 else "=web\x1b"]
        for body, topic in zip(TEXTS, topics, strict=True)
    ]
    write_csv("in.csv", [["text", "Product"], *rows, ["", ""], ["unknown", ""]])
    label("in.csv --by product --by-output by.csv", "xlsx")
    printed = [line.split() for line in label.result.out.splitlines()]
    assert ["app", str(topics.count(0)), "100.0%", "0", *snapshot.labels()[0].split()] in printed
    assert ["(missing)", "1", "100.0%", "(no", "topic)"] in printed
    assert "\x1b" not in label.result.out

    header, *counts = openpyxl.load_workbook("out.xlsx")["Breakdown"].values
    assert header[:4] == ("product", "topic", "topic_label", "records")
    assert ("app", 0, snapshot.labels()[0], topics.count(0), 1, 1) in counts
    assert column(read("by.csv"), "records") == [str(row[3]) for row in counts]
    assert column(read("by.csv"), "product")[0] == "'=web\x1b"


def test_the_breakdown_reaches_the_report(run):
    write_csv(
        "in.csv", [["text", "team"], *([body, f"squad{i % 2}"] for i, body in enumerate(TEXTS))]
    )
    assert "no field 'tem'" in run("learn topics in.csv --state s --by tem", 1).err
    assert not Path("s").exists()
    assert "squad1" in run("learn topics in.csv -k 3 --state s --by team --report a.html").out
    run("report s in.csv --by team -o b.html")
    assert all("squad1" in Path(name).read_text() for name in ("a.html", "b.html"))
    assert "no field 'tem'" in run("report s in.csv --by tem", 1).err
    assert "--by needs the records" in run("report s --by team", 1).err


def test_the_page_on_labelling(run):
    names = run_page("docs/labelling.md")
    table, labelled = names["table"], names["labelled"]
    assert table.topic[0] == table.topic[1] != table.topic[2] is None
    assert table.novelty[0] < 0.5 < table.novelty[1] < table.novelty[2] == 1
    assert list(labelled) == ["body", *ADDED]
    assert "card" in labelled.topic_label[0]

    for name in ("tickets.csv", "new.csv"):
        write_csv(name, [["body", "product"], *([body, "app"] for body in TEXTS)])
    for line in "".join(read_blocks("docs/labelling.md", "sh")).splitlines():
        run(line.removeprefix("streamspec "))
    assert len(read("labelled.xlsx")) == len(read("new-labelled.csv")) == 1 + len(TEXTS)
    assert sum(map(int, column(read("breakdown.csv"), "records"))) == len(TEXTS)


def test_the_tutorial_on_tickets(run):
    subjects = run_page("docs/tutorial-tickets.md")["SUBJECTS"]
    write_csv("more.csv", [["body"], ["Where is my parcel?"], ["I want a refund"]])
    for line in "".join(read_blocks("docs/tutorial-tickets.md", "sh")).splitlines():
        run(line.removeprefix("streamspec "))

    out, teams = read("labelled.xlsx"), ["Delivery", "Login", "Billing", "Billing"]
    assert [row[:3] for row in out] == read("tickets.csv")
    team_of = {
        word: team for words, team in zip(subjects, teams, strict=True) for word in words.split("|")
    }
    expected = [team_of[body.rstrip("?").split()[-1]] for body in column(out, "body")[:-1]]
    assert column(out, "topic_label")[:-1] == expected
    *usual, foreign = column(out, "novelty")
    assert max(usual) < 0.5 < 0.9 < foreign
    breakdown = openpyxl.load_workbook("labelled.xlsx")["Breakdown"]
    assert {cell.value for cell in breakdown["C"][1:]} == set(teams)
    assert "Billing" in Path("report.html").read_text()
    assert column(read("more.xlsx"), "topic_label") == ["Delivery", "Billing"]
