"""Files in every form give the same records, and a bad record spoils no other."""

import csv
import io
import json

import pytest
from xopen import xopen

from streamspec.errors import BadSource
from streamspec_connectors.files import inputs, raw_records
from streamspec_connectors.files.source import FileSource

TEXTS = ["plain words", 'a "quote", and a comma', "naïve café 東京"]


def make_table(delimiter):
    out = io.StringIO()
    writer = csv.writer(out, delimiter=delimiter)
    writer.writerows([("id", "text"), *enumerate(TEXTS)])
    return out.getvalue()


CONTENT = {
    "a.jsonl": "".join(json.dumps({"text": text}) + "\n" for text in TEXTS),
    "a.CSV": make_table(","),
    "a.tsv": make_table("\t"),
    "a.txt": "\n\n".join(TEXTS),
}
CONTENT["unnamed"] = CONTENT["a.jsonl"]


def read(path, positions=None, **options):
    return list(FileSource(str(path), **options).read(positions or {}))


def texts(records):
    values = (record.value for record in records if not record.problem)
    return [value if isinstance(value, str) else value["text"] for value in values]


def problems(records):
    return {r.where.rpartition(":")[2]: r.problem for r in records if r.problem}


@pytest.mark.parametrize("compression", ["", ".gz", ".bz2", ".xz", ".zst"])
@pytest.mark.parametrize("name", CONTENT)
def test_every_format_and_compression(tmp_path, name, compression):
    with xopen(tmp_path / (name + compression), "wb", threads=0) as file:
        file.write(CONTENT[name].encode())
    assert texts(read(tmp_path / (name + compression))) == TEXTS


@pytest.mark.parametrize("name", CONTENT)
@pytest.mark.parametrize(("written", "asked"), [("utf-8-sig", "utf-8"), ("utf-16", "utf-16")])
def test_byte_order_marks_and_windows_newlines(tmp_path, name, written, asked):
    content = "\r\n" + CONTENT[name].replace("\r", "").replace("\n", "\r\n") + "\r\n\r\n"
    (tmp_path / name).write_bytes(content.encode(written))
    assert texts(read(tmp_path / name, encoding=asked)) == TEXTS


def test_a_folder_has_a_document_in_each_text_file(tmp_path):
    files = {
        "b/deep.txt": "one\ntwo",
        "a.jsonl": CONTENT["a.jsonl"],
        ".git/x": "no",
        "state/rejected.jsonl": "no",
    }
    for name, content in (files | {"c.png": "\0\1", "d.txt": "", "e.gz": "not gzip"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content, "utf-8")
    records = read(tmp_path, state=tmp_path / "state")
    assert texts(records) == [*TEXTS, "one\ntwo"]
    assert sum(bool(record.problem) for record in records) == 2


def test_paragraphs(tmp_path):
    (tmp_path / "a.txt").write_text("one\ntwo\n \n\nthree\n")
    records = read(tmp_path / "a.txt", format="paragraphs")
    assert [(r.where[-2:], r.value) for r in records] == [(":1", "one\ntwo"), (":5", "three")]


def test_bad_json_lines(tmp_path, monkeypatch):
    for module in (inputs, raw_records):
        monkeypatch.setattr(module, "MAX_RECORD_LENGTH", 200_000)
    good = b'{"text": "fine"}'
    bad = [
        b'{"text": "cut',
        b"\xff\xfe",
        b"[]",
        b"[" * 100_000,
        b'{"text": "%s"}' % (b"x" * 500_000),
    ]
    (tmp_path / "a.jsonl").write_bytes(b"\n".join([good, *bad, good]))
    records = read(tmp_path / "a.jsonl")
    assert texts(records) == ["fine", "fine"]
    expected = {
        "2": "not JSON",
        "3": "encoding",
        "4": "object",
        "5": "nested",
        "6": "longer than",
    }
    assert problems(records).keys() == expected.keys()
    assert all(expected[line] in problem for line, problem in problems(records).items())


def test_bad_table_rows(tmp_path):
    rows = ["id,text", '1,"two\nlines"', "2,too,many", '3,"never closed', "4,kept", '5,"and, kept"']
    (tmp_path / "a.csv").write_text("\n".join([*rows, '6,"open at the end', "7,last"]))
    records = read(tmp_path / "a.csv")
    assert texts(records) == ["two\nlines", "kept", "and, kept", "last"]
    assert list(problems(records)) == ["4", "5", "8"]


def test_a_header_that_cannot_be_read_is_not_replaced_by_a_row(tmp_path):
    (tmp_path / "a.csv").write_bytes("größe,text\n1,text\n2,more\n".encode("latin-1"))
    with pytest.raises(BadSource, match=r"header.*encoding"):
        read(tmp_path / "a.csv")


def test_quotes_in_a_tsv_file_that_does_not_escape_them(tmp_path):
    cells = ['"Quoted" headline', '"Open quote', "between", 'closing quote"']
    (tmp_path / "a.tsv").write_text("id\ttext\n" + "".join(f"0\t{cell}\n" for cell in cells))
    assert texts(read(tmp_path / "a.tsv")) == cells


def test_naming_a_field_means_a_table_and_an_empty_cell_is_a_record(tmp_path):
    (tmp_path / "piped").write_text('text\none\n""\n\ntwo\n')
    assert texts(read(tmp_path / "piped", has_fields=True)) == ["one", "", "two"]


def test_a_folder_is_read_without_report_pages(tmp_path):
    tag = '<meta name="generator" content="streamspec">'
    kept = {"a.html": "<p>pear", "b.html": "x" * 300 + tag, "c.txt": tag}
    for name, text in (kept | {"d.HTM": f"<!doctype html>{tag}", "e.html": tag}).items():
        (tmp_path / name).write_text(text)
    assert texts(read(tmp_path)) == list(kept.values())
