"""A JSON document gives the records that JSON Lines would, and structured data is never prose."""

import io
import json
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import pytest

import streamspec
from streamspec.errors import BadSource
from streamspec_connectors.files import inputs, json_documents
from streamspec_connectors.files.reader import StructureOptions
from streamspec_connectors.files.source import FileSource

ROWS = [{"text": "café 東京", "n": 10**20}, {"text": "fig", "n": 0.5, "tags": [{"a": None}]}]
FLAT, PRETTY = json.dumps(ROWS), json.dumps(ROWS, indent=1, ensure_ascii=False)


@pytest.fixture
def read(tmp_path, monkeypatch):
    def read(content, name="a.json", columns=("text",), records=None, **options):
        data = content.encode(options.get("encoding", "utf-8"))
        if name == "-":
            pipe = io.BufferedReader(io.BytesIO(data))
            monkeypatch.setattr("sys.stdin", SimpleNamespace(buffer=pipe))
        else:
            name = tmp_path / name
            name.write_bytes(data)
        source = FileSource(str(name), structure=StructureOptions(records=records), **options)
        source.columns = columns
        return (record.problem or record.value for record in source.read({}))

    return read


@pytest.mark.parametrize("name", ["a.json", "a.js", "-"])
@pytest.mark.parametrize(
    "content",
    [
        FLAT,
        "\ufeff\r\n" + PRETTY.replace("\n", "\r\n"),
        f'{{"count": 2, "users": [{{"id": 1}}], "results": {FLAT}, "next": null}}',
        f'{{\n"a.b": {{"hits":\n{PRETTY}}}}}',
        f"window.YTD.tweets.part0 = {PRETTY}",
        f"const data = {FLAT};\n",
        f'callback({{"data": {FLAT}}});',
        "\n".join(json.dumps(row, indent=1) for row in ROWS),
        "\n".join(json.dumps([row]) for row in ROWS),
    ],
    ids=range(9),
)
def test_every_form_of_document_gives_the_same_records(read, name, content):
    assert list(read(content, name)) == ROWS


def test_other_encodings_and_an_array_of_texts(read):
    assert list(read(PRETTY, encoding="utf-16")) == ROWS
    assert list(read('["fig", "pear", 7]', "-")) == ["fig", "pear", "not a JSON object"]


def test_json_lines_with_arrays_stay_records(read):
    rows = [{"files": ROWS}, {"text": "pear"}]
    assert list(read("\n".join(map(json.dumps, rows)))) == rows
    assert list(read(json.dumps(row := {"text": "pear", "files": ROWS}))) == [row]
    assert list(read('{"text": "cu\n{"text": "fig"}'))[1] == {"text": "fig"}
    assert list(read('t": "cut"}\n' + '{"text": "fig"}\n' * 2, "-"))[1] == {"text": "fig"}


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"data": ROWS, "more": {"tweets": ROWS}}, "any of 'data', 'more.tweets'.*--records"),
        ({"text": "title", "data": ROWS}, "give --records data, or --records ."),
    ],
)
def test_an_ambiguous_document_needs_the_option(read, document, cause):
    content = json.dumps(document, indent=1)
    with pytest.raises(BadSource, match=cause):
        next(read(content))
    assert list(read(content, records="data")) == ROWS
    assert list(read(content, records=".")) == [document]
    with pytest.raises(BadSource, match="no records under 'date'"):
        next(read(content, records="date"))


def test_pages_of_an_api(read):
    pages = [{"data": [row]} for row in ROWS]
    assert list(read("\n".join(map(json.dumps, pages)), "a.jsonl", records="data")) == ROWS
    assert list(read(json.dumps(pages), records="data")) == ROWS


@pytest.mark.parametrize(
    ("end", "cause"), [(', {"text": "pe', "cut short"), (', {"n": NaN}]', "no NaN"), ("}", "parse")]
)
def test_a_damaged_array_gives_what_comes_before(read, end, cause):
    records = read(FLAT[:-1] + end)
    assert [next(records), next(records)] == ROWS
    with pytest.raises(BadSource, match=f"after record 2: .*{cause}"):
        next(records)


def test_a_record_past_a_limit_is_rejected_alone(read, monkeypatch):
    monkeypatch.setattr(json_documents, "MAX_RECORD_LENGTH", 1000)
    deep, long = "[" * 5000 + "]" * 5000, json.dumps({"a": [["x" * 600] * 3]})
    first, too_deep, too_long, last = read(f'[{{"a": 1}}, {deep}, {long}, {{"a": 2}}]')
    assert (first, last) == ({"a": 1}, {"a": 2})
    assert too_deep.startswith("nested")
    assert too_long.startswith("longer")


def test_memory_does_not_grow_with_an_array_on_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_RECORD_LENGTH", 100_000)
    monkeypatch.setattr(json_documents, "MAX_RECORD_LENGTH", 100_000)
    (tmp_path / "a.json").write_text(json.dumps({"data": [{"text": "x" * 4000}] * 2500}))
    tracemalloc.start()
    try:
        assert sum(1 for _ in FileSource(str(tmp_path / "a.json")).read({})) == 2500
        assert tracemalloc.get_traced_memory()[1] < 4_000_000
    finally:
        tracemalloc.stop()


def test_a_longer_export_resumes_and_a_history_is_one_query(run):
    rows = [{"user": i % 6, "item": i % 5, "rating": i % 9 / 2} for i in range(40)]
    for n, indent in ((25, None), (40, 2)):
        Path("a.json").write_text(json.dumps({"total": n, "ratings": rows[:n]}, indent=indent))
        run("learn ratings a.json --state state")
    assert streamspec.load("state").n_seen == 40
    assert len(run("predict state a.json --records ratings").out.splitlines()) == 40
    Path("b.json").write_text(json.dumps({"ratings": [{"item": 1, "rating": 2}] * 3}))
    assert len(run("predict state b.json").out.splitlines()) == 1


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        ('<?xml version="1.0"?>\n<a>fig</a>\n', "XML"),
        ("<!DOCTYPE html>\n<p>fig\n", "HTML"),
        ("<posts>\n<post>fig</post>\n</posts>\n", "markup"),
        (f"// Exported today\n{PRETTY}\n", "JSON with other text around it"),
        ("{'text': 'fig'}\n", "data as Python prints it"),
        ("From ann@example.org Thu Feb  1 15:04:05 2024\nTo: bob\n", "a mailbox"),
    ],
)
def test_other_structured_data_is_refused_by_name(read, content, kind):
    with pytest.raises(BadSource, match=f"it is {kind}.*--format lines"):
        next(read(content, "-"))
    assert next(read(content, "-", format="lines")) == content.splitlines()[0]


@pytest.mark.parametrize("name", ["a.txt", "-"])
def test_a_table_is_not_prose_and_prose_is_not_structured(read, name):
    assert next(read("id\ttext\n1\tfig\n", name)) == {"id": "1", "text": "fig"}
    assert next(read("id,body\n1,fig\n2,pear\n", name)) == {"id": "1", "body": "fig"}
    for line in ("[1] A note", "x = [1, 2] is a list", "<b>Bold</b> words", "<3 you", "fig,pear"):
        assert list(read(f"{line}\n" * 3, name)) == [line] * 3
