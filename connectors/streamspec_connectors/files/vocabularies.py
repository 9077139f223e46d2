"""Find and load the vocabulary that gives words to the ids of a bag-of-words file."""

import re
from pathlib import Path
from typing import NamedTuple

from xopen import xopen

from streamspec.errors import BadSource
from streamspec_connectors.files.inputs import (
    COMPRESSION_SUFFIXES,
    decode_lines,
    strip_compression_suffix,
)
from streamspec_connectors.files.raw_records import parse_lines

NO_VOCABULARY = "none"
"""The value of --vocabulary that makes the ids themselves the words."""

_GENSIM_ENTRY = re.compile(r"(\d+)\t([^\t]+)\t\d+")  # id, word and document frequency


class VocabularyFile(NamedTuple):
    """The words of a corpus in the order of their ids, and the file that they came from."""

    path: Path
    words: list[str]


def find_vocabulary(corpus: Path) -> Path | None:
    """Look beside a corpus for a file with one of the usual names, the most specific first."""
    name = strip_compression_suffix(corpus.name)
    stem = Path(name).stem
    candidates = [
        re.sub("(?i)^docword", "vocab", name),  # UCI
        f"{name}.vocab",
        f"{stem}.vocab",
        f"{stem}.tokens",
        f"{stem}.vocab.txt",
        f"{stem}_vocab.txt",
        re.sub("(_bow|_tfidf)?$", "_wordids.txt", stem, count=1),  # gensim
        f"vocab.{stem}.txt",
        "vocab.txt",
        "vocabulary.txt",
    ]
    for candidate in candidates:
        for suffix in ("", *COMPRESSION_SUFFIXES):
            path = corpus.with_name(candidate + suffix)
            if candidate != name and path.is_file():
                return path
    return None


def load_vocabulary(
    option: str | None, corpus: Path | None, encoding: str
) -> VocabularyFile | None:
    """Load the file that --vocabulary names, or else the one beside the corpus.

    Returns None if the `option` is `NO_VOCABULARY`.
    """
    if option == NO_VOCABULARY:
        return None
    path = Path(option) if option else None
    if path is None and corpus:
        path = find_vocabulary(corpus)
    if path is None:
        raise BadSource(
            "there is no vocabulary beside it: name a file with a word on each line with "
            f"--vocabulary, or give --vocabulary {NO_VOCABULARY} to use the column numbers"
        )
    records = list(parse_lines(decode_lines(xopen(path, "rb", threads=0), encoding)))
    for line, record in enumerate(records, 1):
        problem = record.problem if record.line == line else "blank"
        if problem:  # skipping the line would shift the ids of all later words
            raise BadSource(f"line {line} of the vocabulary {path} is {problem}")
    return VocabularyFile(path, _parse_words([record.text.strip() for record in records], path))


def _parse_words(lines: list[str], path: Path) -> list[str]:
    """Accept a word on each line, or what gensim's `Dictionary.save_as_text` writes."""
    if not any("\t" in line for line in lines):
        return lines
    if lines[0].isdecimal():  # gensim starts with the number of documents
        lines = lines[1:]
    word_by_id = {int(match[1]): match[2] for match in map(_GENSIM_ENTRY.fullmatch, lines) if match}
    if sorted(word_by_id) != list(range(len(lines))):
        raise BadSource(f"the vocabulary {path} has several columns; it needs a word on each line")
    return [word_by_id[word_id] for word_id in range(len(lines))]
