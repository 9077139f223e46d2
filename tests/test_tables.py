"""A table is read the same however it was saved, or else the error names the cause."""

import io
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from planted import assert_same

import streamspec
from streamspec.errors import BadRecord, BadSource
from streamspec.records.fields import lookup, timestamp
from streamspec.records.notation import number_in
from streamspec.records.rows import RowFields
from streamspec.records.source import Record
from streamspec_connectors.files.reader import StructureOptions
from streamspec_connectors.files.source import FileSource

CLEAN = 'user,text,n\nann,"one, two",1\nbob,three; four,2\n'
ROWS = [
    {"user": "ann", "text": "one, two", "n": "1"},
    {"user": "bob", "text": "three; four", "n": "2"},
]


@pytest.fixture
def read(tmp_path, monkeypatch):
    def read(content, columns=("user", "text", "n"), name="a.csv", **options):
        if name == "-":
            pipe = io.BufferedReader(io.BytesIO(content.encode()))
            monkeypatch.setattr("sys.stdin", SimpleNamespace(buffer=pipe))
        else:
            name = tmp_path / name
            name.write_bytes(content.encode())
        source = FileSource(str(name), **{"has_fields": True} | options)
        source.columns = columns
        return source.read({})

    return read


@pytest.mark.parametrize("name", ["a.csv", "-"])
@pytest.mark.parametrize(
    "content",
    [
        '\ufeffUSER;Text ;N\r\nann;one, two;1\r\n;;\r\n"";"";""\r\nbob;"three; four";2\r\n',
        "user\ttext\tn\nann\tone, two\t1\nbob\tthree; four\t2",
        'user, text, n\nann, "one, two", 1\nbob, three; four, 2\n',
        "sep=|\nuser|text|n\nann|one, two|1\nbob|three; four|2\n",
        "Notes, March\n\n" + CLEAN,
        "Text,,\nUser,carol,\nRows,2,\n,,\n" + CLEAN,
        "who,what,what\n" + CLEAN,
        "user::text::n\nann::one, two::1\nbob::three; four::2\n",
        'user  text n\n ann "one, two"   1 \nbob "three; four" 2\n',
        "user\x01text\x01n\nann\x01one, two\x011\nbob\x01three; four\x012\n",
        CLEAN.replace("user,text", "\u200buser\u00a0,\uff54ext"),
    ],
)
def test_every_layout_gives_the_same_rows(read, name, content):
    assert [record.value for record in read(content, name=name)] == ROWS


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('id,Body\n1,"pear,\nplum"\n', {"id": "1", "body": "pear,\nplum"}),
        ("body\npear\n", {"body": "pear"}),
        ("My card was charged twice\n", "My card was charged twice"),
        ("Good for mind, body, and soul\n", "Good for mind, body, and soul"),
    ],
)
def test_a_pipe_is_a_table_if_its_header_names_the_stored_field(read, content, expected):
    [record] = read(content, ["body"], "-", has_fields=False)
    assert record.value == expected


def test_a_cell_that_holds_a_wanted_name_is_no_header(read):
    records = read("id,kind,body\na,text,hello\nb,image,cat\n", ["text"])
    assert [record.value["body"] for record in records] == ["hello", "cat"]


def test_a_rare_separator_does_not_split_a_column_of_text(read):
    [first, _] = read("review text\nquite good\nnot good at all\n", ["text"])
    assert first.value == {"review text": "quite good"}


@pytest.mark.parametrize("name", ["u.data", "a.txt", "a.csv", "-"])
@pytest.mark.parametrize("separator", ["\t", "; ", "::", " ", "<>"])
def test_a_table_without_a_header(read, name, separator):
    content = 'ann@"one, two"@1\nbob@"three; four"@2@\n'.replace("@", separator)
    structure = StructureOptions(("user", "text", "n"), separator if separator == "<>" else None)
    assert [record.value for record in read(content, name=name, structure=structure)] == ROWS


def test_every_command_takes_the_columns_and_asks_for_them(run):
    Path("u.data").write_text("".join(f"{i % 7}\t{i % 5}\t{i % 4}\t9\n" for i in range(40)))
    error = run("learn ratings u.data", 1).err
    assert "no header, name its columns with --columns" in error
    assert "--separator" not in error
    assert "4 cells, but --columns has 3" in run("learn ratings u.data --columns a,b,c", 1).err
    reading = "u.data --columns user,item,rating,when --separator tab"
    run(f"learn ratings {reading} --state state")
    assert len(run(f"predict state {reading}").out.splitlines()) == 40
    assert "rmse" in run(f"evaluate state {reading} --json").out
    model = streamspec.RatingRanker()
    assert streamspec.learn(model, "u.data", columns=["user", "item", "rating", ""]).learnt == 40
    assert_same(model.snapshot(), streamspec.load("state").snapshot())


def test_repeated_columns_are_joined_for_text(read):
    content = "Caf\u00e9 note,id,Cafe\u0301 note,id,Caf\u00e9\u00a0note\nfig,7,,7,pear\n"
    [record] = read(content, ["caf\u00e9 note"])
    assert lookup(record.value, "caf\u00e9 note", "--field") == "fig\npear"
    assert lookup(record.value, "id", "--user") == "7"


@pytest.mark.parametrize("column", ["user", "item", "rating"])
def test_a_repeated_id_or_number_stops_the_run(run, column):
    Path("a.csv").write_text(f"user,item,rating,{column}\n1,1,1,1\n2,2,2,3\n4,4,4,4\n")
    assert f"a.csv:3: two columns are called '{column}'" in run("learn ratings a.csv", 1).err


def test_a_nested_name_matches_in_any_unicode_form():
    assert lookup({"a": {"e\u0301\u00a0b": 1}}, "a.\u00e9 b", "--user") == 1


def test_a_row_of_totals_is_rejected_and_a_user_called_total_is_not(read):
    problems = [record.problem for record in read(CLEAN + "Total,,3\nPrinted today\n")]
    assert problems[:3] == ["", "", "it is a row of totals"]
    assert not any(record.problem for record in read(CLEAN + "Total,,3\nann,five,1\nTotal,,4\n"))


@pytest.mark.parametrize(
    ("last", "is_total"),
    [
        ("Gesamt;25;10002,5\nPrinted today;;", True),
        ("Total (5 rides);5;7", True),
        ("Total of all rides;5;10002,5", True),
        ("Total Recall;5;7", False),
        (";25;10002,5", False),
        ("Total;25;10002,5\nb;5;7", False),
    ],
)
def test_totals_are_recognised_by_their_label(read, last, is_total):
    records = list(read("name;x;y\n" + "a;5;2.000,5\n" * 5 + last, ["x"]))
    assert [bool(record.problem) for record in records[:6]] == [False] * 5 + [is_total]


def values_or_problems(read_one, records):
    found = []
    for record in records:
        try:
            found.append(read_one(record))
        except BadRecord as error:
            found.append(str(error))
    return found


def read_numbers(records):
    def x(record):
        return number_in(record.value, "x", record.value["x"], {"x", "y"})

    return values_or_problems(x, records)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x;y\n1.234;a\n1.234,5;b\n\u22120,5;c\n1\u00a0234;d", {}, [1234, 1234.5, -0.5, 1234]),
        ("x;y\n1,234;a\n2,5;b", {}, [1.234, 2.5]),
        ("x;y\n1,234;a\n2.5;b", {}, [1234, 2.5]),
        ("x;y\n1.234;a", {"decimal": "."}, [1.234]),
        ("x;y\n1.234;7.5", {"decimal": ","}, [1234]),
        ("x;y\n7;1,234", {}, [7]),
        ("x\ty\tunread\n1.234\t3\t1,3", {}, [1.234]),
        ("x y\n1.234 7", {}, [1.234]),
        ("x\ty\n1.234\ta\n1.234.567\tb", {}, [1234, 1234567]),
        ("x,y\n1.234,a\n10.100.100.200,b", {}, [1.234, "10.100.100.200"]),
        ('x,y\n1.234,a\n"2,5",b', {}, [1234, 2.5]),
        ("x;y\n2,5;a\n1.234;b", {"name": "-"}, [2.5, 1234]),
    ],
)
def test_the_decimal_mark_comes_from_the_file_or_an_option(read, content, options, expected):
    assert read_numbers(read(content, ["x"], **options)) == expected


@pytest.mark.parametrize(
    "content",
    [
        "x;y\n1.234;a",
        "x;y\n1.234;2.1",
        "x;y\n1.234;7,5",
        "x\ty\n1.234\t7\n5\t7,5",
        'x,y\n"1,234",7.5',
        "x;unread\n1.234;2,1",
        "x\ty\n1,234\t3",
        'x,y\n"1,234",a',
        'x,y\n1.234,"1,2"',
        "x;y\n1.234;1.2\n5;1.2.3",
        "x;y\n1.234;a\n2,5;b\n2.5;c",
    ],
)
def test_an_ambiguous_number_is_never_guessed(read, content):
    with pytest.raises(BadSource, match=r"a.csv:2: 'x' holds '1.234'.*--decimal"):
        read_numbers(read(content, ["x"]))


@pytest.mark.parametrize("option", ["ignore", "categorical"])
def test_only_columns_that_are_read_as_numbers_show_the_decimal_mark(read, option):
    fields, model = RowFields(target="y", **{option: "codes"}), streamspec.SpectralExperts(1)
    [record] = read('x,codes,y\n1.234,"1,3",2.345', ["y"])
    assert fields.sample(record, model).arguments[1] == 2.345


def test_a_pipe_stops_when_it_contradicts_the_decimal_point_that_was_assumed(read):
    fields, model = RowFields(target="y"), streamspec.SpectralExperts(1)
    records = read("x\ty\n2\t1.234\n2,5\t2.345", ["y"], "-")
    with pytest.raises(BadSource, match=r"'y' holds '1.234'.*--decimal"):
        values_or_problems(lambda record: fields.sample(record, model), records)


def read_dates(read, *cells, **options):
    records = read("x;y\n" + "".join(f"{cell};1\n" for cell in cells), ["x"], **options)

    def day(record):
        return f"{datetime.fromtimestamp(timestamp(record, 'x'), UTC):%F %R}".removesuffix(" 00:00")

    return values_or_problems(day, records)


def test_the_date_order_comes_from_the_file_or_an_option(read):
    assert read_dates(read, "01/02/2024", "13/02/2024") == ["2024-02-01", "2024-02-13"]
    assert read_dates(read, "1/2/24 12:30 AM", "1/13/24") == ["2024-01-02 00:30", "2024-01-13"]
    assert read_dates(read, "01.02.24", date_order="dmy") == ["2024-02-01"]
    unambiguous = [
        "2024/2/1",
        "1 Feb 2024",
        "February 1st, 2024",
        "Thu, 01 Feb 2024 01:00:00 +0100",
    ]
    assert read_dates(read, *unambiguous, "01-FEB-24") == ["2024-02-01"] * 5
    for others in ((), ("13/01/2024", "01/13/2024")):
        with pytest.raises(BadSource, match=r":2: 'x' holds '01/02/2024'.*--date-order mdy"):
            read_dates(read, "01/02/2024", *others)
    assert "serial number" in read_dates(read, "45315,5")[0]
    assert "not a date" in read_dates(read, "13/02/2024", date_order="mdy")[0]
    with pytest.raises(BadRecord, match="not a date"):  # a log cannot be scanned for its order
        timestamp(Record("", {"x": "13/02/2024"}), "x")


@pytest.mark.parametrize(
    "stamp",
    [
        "Thu Feb 01 15:04:05 +0000 2024",
        "Thu, 01 Feb 2024 10:04:05 EST",
        "Thu, 1 Feb 2024 07:04:05 -0800 (PST)",
        "Thu Feb 01 16:04:05 CET 2024",
        "Thu Feb 01 2024 16:04:05 GMT+0100 (Central European Standard Time)",
        "01/Feb/24 3:04:05 PM",
        "[01/Feb/2024:08:04:05 -0700]",
        "2024-02-01T16:04:05.000+0100",
        "2024-02-01 15:04:05 UTC",
        "2024-02-01 20:34:05.000000001 +0530 IST",
        "2024-02-01T16:04:05+01:00[Europe/Paris]",
        "2024/02/01 4:04:05 PM GMT+1",
        "February 1, 2024 at 3:04:05\u202fpm",
        "2024\u5e742\u67081\u65e5 15:04:05",
        "1706799845.000000",
        1706799845_000,
        "1706799845000000",
        1706799845 * 10**9,
        1706799845e9,
    ],
)
def test_the_dates_of_common_apis(stamp):
    assert timestamp(Record("", {"x": stamp}), "x") == pytest.approx(1706799845, abs=1e-3)


@pytest.mark.parametrize(
    "stamp",
    ["May 2024", "Feb 1 15:04:05", "Mon May 2024", "31 Feb 2024", "1 Feb 2024 15:04 IST", 2024],
)
def test_a_date_is_never_completed_or_put_in_a_guessed_zone(stamp):
    with pytest.raises(BadRecord, match="not a date with its day, month and year"):
        timestamp(Record("", {"x": stamp}), "x")


def test_two_digit_years_do_not_depend_on_the_present(read):
    assert read_dates(read, "1 Feb 68", "1 Feb 69") == ["2068-02-01", "1969-02-01"]


def test_hours_without_separators_are_not_unix_seconds(read):
    *found, bad = read_dates(read, "2024010100", "2024013123", "20240131235900", "2024013125")
    assert found == ["2024-01-01", "2024-01-31 23:00", "2024-01-31 23:59"]
    assert "YYYYMMDDHH" in bad
    assert read_dates(read, "2024010100", name="-") == ["2024-01-01"]
    assert read_dates(read, "2024010100", "2024010160") == ["2034-02-20 01:01", "2034-02-20 01:02"]


def read_features(records, **options):
    """Read the feature x as experts do. A date is given as ISO 8601 writes it, in brackets."""
    fields, model = RowFields(target="y", **options), streamspec.SpectralExperts()
    cells = values_or_problems(lambda each: fields.sample(each, model).question["x"]["x"], records)
    return [[c.isoformat().removesuffix("+00:00")] if isinstance(c, datetime) else c for c in cells]


def column(*cells):
    return "x;y\n" + "".join(f"{cell};1\n" for cell in cells)


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["2024-02-01 08:30:00-05:00"], "2024-02-01T08:30:00-05:00"),
        (["Thu, 01 Feb 2024 23:30:00 +0900"], "2024-02-01T23:30:00+09:00"),
        (["1/2/11", "1/13/11"], "2011-01-02T00:00:00"),
        (["01/02/2024, 20:15", "13/02/2024, 20:15"], "2024-02-01T20:15:00"),
        (["1.2.99", "15.12.99"], "1999-02-01T00:00:00"),
        (["2024\u5e742\u67081\u65e5"], "2024-02-01T00:00:00"),
        (["01-FEB-24"], "2024-02-01T00:00:00"),
    ],
)
def test_a_date_is_a_feature_with_its_own_clock_and_zone(read, cells, first):
    assert read_features(read(column(*cells), ["x"]))[0] == [first]


@pytest.mark.parametrize(
    "cells",
    [
        ["1.2.10", "1.2.11", "2.10.12"],
        ["10.12.14", "10.12.6"],
        ["1.2.1000", "10.0.19041", "1.2.10a", "v1.2.10", "1.2.3-rc1", "10.1.1.12"],
        ["May 2024", "1/2/3", "5-10", "12:30", "555-12-3456", "12 May Street"],
    ],
)
def test_versions_and_codes_are_no_dates(read, cells):
    assert read_features(read(column(*cells), ["x"])) == cells


def test_an_ambiguous_date_is_missing_unless_its_column_was_asked_for(read, caplog):
    table = column("01/01/2024", "01/02/2024", "01/03/2024", "31/31/2024")
    assert read_features(read(table, ["x"])) == [None] * 4
    [warning] = caplog.messages
    assert ":3: 'x' holds '01/02/2024', which is 2024-02-01 with --date-order dmy" in warning
    assert read_features(read(table, ["x"], date_order="mdy"))[1] == ["2024-01-02T00:00:00"]
    for options in ({"features": "x"}, {"time": "x"}):
        with pytest.raises(BadSource, match=r":3: 'x' holds '01/02/2024'.*--date-order mdy"):
            read_features(read(table, ["x"]), **options)
    piped = read(column("01/02/2024", "13/02/2024", "01/03/2024"), ["x"], name="-")
    assert read_features(piped) == [None, ["2024-02-13T00:00:00"], ["2024-03-01T00:00:00"]]

    messages = [Record("", {"x": cell, "y": 1}) for cell in ("13/02/2024", "13 Feb 2024")]
    assert read_features(messages) == [None, ["2024-02-13T00:00:00"]]
    assert "write it as YYYY-MM-DD" in caplog.messages[-1]
    assert "write it as YYYY-MM-DD" in read_features(messages, features="x")[0]


def test_a_number_is_a_date_only_in_the_time_field(read):
    table = column(1706799845, 202402011504, "NA", "soon")
    assert read_features(read(table, ["x"])) == [1706799845, 202402011504, None, "soon"]
    dates = [["2024-02-01T15:04:05"], ["2024-02-01T15:04:00"]]
    assert read_features(read(table, ["x"]), time="x") == [*dates, None, None]


def write_csv(name, rows, german_style=False):
    def cell(value):
        if isinstance(value, datetime):
            return f"{value:%d.%m.%Y}" if german_style else f"{value:%F}"
        return str(value).replace(".", "," if german_style else ".")

    header = [key.upper() for key in rows[0]] if german_style else list(rows[0])
    lines = [header, *(map(cell, row.values()) for row in rows)]
    text = "\n".join(map((";" if german_style else ",").join, lines))
    title = "\ufeffExport\n\n" if german_style else ""
    Path(name).write_text(title + text, "utf-8", newline="\r\n")


TABLE = [
    {"user": i % 7, "left": "ab"[i % 2], "right": "cde"[i % 3], "outcome": i % 3 / 2}
    | {"item": i % 5, "rating": i % 9 / 2, "text": f"pear plum fig{'s' * (i % 3)}"}
    | {"when": datetime(2024, 1, 1) + timedelta(i)}
    for i in range(40)
]


@pytest.mark.parametrize(
    ("kind", "settings", "options"),
    [
        ("AnchorTopics", {"tokenizer": streamspec.Tokenizer()}, {}),
        ("MixedRankings", {}, {}),
        ("RatingRanker", {}, {}),
        ("SpectralExperts", {}, {"target": "rating", "features": "outcome,left"}),
    ],
)
def test_every_family_learns_the_same_model(tmp_path, kind, settings, options):
    models = [getattr(streamspec, kind)(1, half_life=timedelta(30), **settings) for _ in "ab"]
    for german_style, model in enumerate(models):
        write_csv(tmp_path / "a.csv", TABLE, german_style)
        assert (
            streamspec.learn(model, tmp_path / "a.csv", time_field="when", **options).learnt == 40
        )
    assert_same(*(model.snapshot() for model in models))


def test_features_keep_their_first_spelling(run):
    rows = [{"Km": i * 7 % 40 / 8, "day": TABLE[i]["when"]} for i in range(40)]
    rows = [row | {"fare": 2 + 2 * row["Km"]} for row in rows]
    write_csv("a.csv", rows)
    write_csv("b.csv", rows, german_style=True)
    run("learn experts a.csv --target fare --state state")
    run("learn experts b.csv --state state")
    assert set(streamspec.load("state").snapshot().columns) == {"Km", "day"}
    clean, german = (
        [json.loads(line) | {"position": 0} for line in run(f"predict state {n}").out.splitlines()]
        for n in ("a.csv", "b.csv")
    )
    assert clean == german
    assert clean[9]["prediction"] == pytest.approx(rows[9]["fare"], abs=0.01)
    Path("c.csv").write_text("km;note\n1.500;x\n")
    assert "c.csv:2: 'Km' holds '1.500'" in run("predict state c.csv", 1).err
    assert json.loads(run("predict state c.csv --decimal .").out)["prediction"] == pytest.approx(
        5, abs=0.01
    )


def test_a_run_that_stops_at_an_ambiguity_resumes_with_the_option(run):
    Path("a.csv").write_text("user;item;rating\nu;a;3\nu;b;1,500\nv;a;2\n")
    assert "a.csv:3: 'rating' holds" in run("learn ratings . --state state", 1).err
    assert "Skipped 1 record " in run("learn ratings a.csv --state state --decimal ,").err
    assert streamspec.load("state").n_seen == 3
