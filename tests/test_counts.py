"""UCI, LDA-C and Matrix Market files give their documents, and never other ones."""

import gzip
import io
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from planted import World, fit
from scipy.io import mmwrite
from scipy.sparse import coo_array, csc_array

import streamspec
from streamspec.errors import BadSource
from streamspec_connectors.files.source import FileSource

WORDS = "id\ntext\nplum\n"
DOCUMENTS = [{"id": 2, "plum": 1}, {}, {"text": 3, "plum": 12}, {}]
MATRIX = np.array([[2, 0, 1], [0, 0, 0], [0, 3, 12], [0, 0, 0]])
UCI = "4\n3\n4\n1 1 2\n1 3 1\n3 2 3\n3 3 12\n"
LDAC = "2 2:1 0:2\n0\n2 1:3 2:12\n0 \n"


def market(matrix):
    mmwrite(out := io.BytesIO(), matrix, comment="a note")
    return out.getvalue().decode()


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(files, source=None, **options):
        for name, text in files.items():
            content = text.encode()
            Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        records = FileSource(source or next(iter(files)), **options).read({})
        return (record.problem or record.value for record in records)

    return read


@pytest.mark.parametrize("source", [None, "."])
@pytest.mark.parametrize(
    "files",
    [
        {"docword.a.txt.gz": UCI, "vocab.a.txt": WORDS},
        {"a.uci": "\ufeff" + UCI.replace("\n", "  \r\n"), "a.uci.vocab": WORDS + "\n"},
        {"a.ldac": LDAC, "a.tokens.gz": WORDS},
        {"a.dat": LDAC, "vocab.txt": WORDS},
        {"a.mtx": market(coo_array(MATRIX)), "a.vocab": WORDS},
        {"a.mtx.gz": market(csc_array(MATRIX * 1.0)), "a.vocab": WORDS},
        {"a.mtx": market(coo_array(MATRIX.T)), "a.vocab": WORDS},
        {"a.mtx": market(MATRIX), "a.vocab": WORDS},
        {
            "a_bow.mm": market(coo_array(MATRIX)),
            "a_wordids.txt": "4\n0\tid\t1\n2\tplum\t2\n1\ttext\t1\n",
            "a_bow.mm.index": "\0",
        },
    ],
)
def test_each_form_alone_and_in_a_folder(read, files, source):
    assert list(read(files, source)) == DOCUMENTS


def test_standard_input_and_column_numbers(read, monkeypatch):
    pipe = io.BufferedReader(io.BytesIO(market(coo_array(MATRIX.T)).encode()))
    monkeypatch.setattr("sys.stdin", SimpleNamespace(buffer=pipe))
    documents = read({}, "-", format="mm-transposed", vocabulary="none")
    assert list(documents) == [{0: 2, 2: 1}, {}, {1: 3, 2: 12}, {}]


@pytest.mark.parametrize(
    ("name", "content", "words", "cause"),
    [
        ("a.uci", UCI, None, "no vocabulary beside it"),
        ("a.uci", UCI, "word\n" + WORDS, "3 words, but the vocabulary vocab.txt has 4"),
        ("a.uci", UCI, "id\n\nplum\n", "line 2 of the vocabulary"),
        ("a.uci", UCI[:-7], WORDS, "cut short"),
        ("a.uci", UCI[:-4], WORDS, "line 7 is '3 3'"),
        ("a.uci", UCI.replace("3 3 12", "3 0 12"), WORDS, "line 7 .* numbered from 1"),
        ("a.uci", UCI[6:], WORDS, "a UCI file starts"),
        ("a.ldac", "1 1:1\n1 3:1\n", WORDS, "line 2 has the id 3.* start at 0"),
        ("a.ldac", "".join(f"1 {i}:1\n" for i in range(30)), "w\n" * 31, "up to 29 and no other"),
        ("a.mtx", market(coo_array(MATRIX[:3])), WORDS, "square"),
        ("a.mtx", market(coo_array(np.eye(3))), WORDS, "symmetric"),
        ("a.mtx", market(coo_array(MATRIX * 1j)), WORDS, "complex"),
        ("a.mtx", UCI, WORDS, "starts with a %%MatrixMarket"),
        ("a.uci", f"{10**12}{UCI[1:]}", WORDS, "claims 1,000,000,000,000 documents"),
        ("a.uci", f"{10**7}{UCI[1:]}", WORDS, "9,999,996 more documents than entries"),
        ("a.uci", f"4\n3\n{10**12}\n", WORDS, "entries, and the limit is 10,000,000,000"),
        ("a.mtx", f"%%MatrixMarket matrix array real general\n{10**9} 0\n", WORDS, "the limit"),
        ("a.soi", f"# NUMBER VOTERS: {10**20}\n1: 1,2\n", None, "voters, and the limit"),
        ("a.soi", f"# NUMBER ALTERNATIVES: {10**9}\n1: 1\n", None, "alternatives, and the limit"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_fault_is_found_before_the_first_document(read, name, content, words, cause):
    with pytest.raises(BadSource, match=cause):
        next(read({name: content} | ({"vocab.txt": words} if words else {})))


def test_a_ballot_of_one_tier_puts_it_above_the_rest(read):
    ballots = read({"a.toi": "# NUMBER ALTERNATIVES: 3\n1: 2\n1: {1,3}\n1: 3,1\n1: {1,2,3}\n"})
    assert [ballot["ranking"] for ballot in ballots] == [
        [["2"], ["1", "3"]],
        [["1", "3"], ["2"]],
        [["3"], ["1"]],
        [["1", "2", "3"]],
    ]


def test_a_cut_line_of_ldac_costs_only_itself(read):
    documents = read({"a.ldac": "2 0:1\n1 2:1\n1 2:", "a.vocab": WORDS})
    short, whole, cut = documents
    assert (short, whole) == ("it promises 2 words and has 1", {"plum": 1})
    assert cut.startswith("not an LDA-C document")


def test_learn_resume_and_predict(run):
    documents = [dict(sorted(document.items())) for document in World(3).documents(300)] + [{}]
    words = sorted(set().union(*documents))
    lines = [
        " ".join([str(len(each)), *(f"{words.index(w)}:{n}" for w, n in each.items())]) + "\n"
        for each in documents
    ]
    Path("words").write_text("\n".join(words))
    learn = "learn topics a.ldac -k 3 --vocabulary words --state"
    for n, state in ((200, "resumed"), (301, "resumed"), (301, "whole")):
        Path("a.ldac").write_text("".join(lines[:n]))
        run(f"{learn} {state}")
    assert streamspec.load("resumed").n_seen == 301
    (model := fit(streamspec.AnchorTopics(3), documents)).save("python")
    assert np.array_equal(
        streamspec.load("whole").snapshot().topic_word, model.snapshot().topic_word
    )
    answers = run("predict python a.ldac --vocabulary words").out.splitlines()
    assert [json.loads(line)["topic"] for line in answers] == [
        model.snapshot().answer(document)["topic"] for document in documents
    ]
    Path("words").write_text("\n".join(reversed(words)))
    assert "has changed" in run(f"{learn} whole", 1).err
