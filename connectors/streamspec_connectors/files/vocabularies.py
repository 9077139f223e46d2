"""The words that a file of counts refers to by number."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from xopen import xopen

from streamspec.errors import BadSource
from streamspec.records.source import Counts
from streamspec_connectors.files import formats
from streamspec_connectors.files.formats import Piece

NONE = "none"
_NUMBERED = re.compile(r"(\d+)\t([^\t]+)\t\d+")  # gensim's Dictionary.save_as_text


class Vocabulary(NamedTuple):
    name: str
    words: list[str]


def beside(path: Path) -> Path | None:
    """The first that exists, from the names for this corpus alone to those for any."""
    name = formats.uncompressed(path.name)
    stem = Path(name).stem
    usual = [re.sub("(?i)^docword", "vocab", name), f"{name}.vocab"]
    usual += [stem + end for end in (".vocab", ".tokens", ".vocab.txt", "_vocab.txt")]
    usual += [re.sub("(_bow|_tfidf)?$", "_wordids.txt", stem, count=1), f"vocab.{stem}.txt"]
    usual += ["vocab.txt", "vocabulary.txt"]
    endings = ("", *formats.COMPRESSED)
    paths = (path.with_name(each + end) for each in usual if each != name for end in endings)
    return next(filter(Path.is_file, paths), None)


def load(named: str | None, corpus: Path | None, encoding: str) -> Vocabulary | None:
    """None if the words are to be the column numbers."""
    if named == NONE:
        return None
    if not (path := Path(named) if named else corpus and beside(corpus)):
        raise BadSource(
            "there is no vocabulary beside it: name a file with a word on each line with "
            f"--vocabulary, or give --vocabulary {NONE} to use the column numbers"
        )
    pieces = list(formats.text_lines(formats.decoded(xopen(path, "rb", threads=0), encoding)))
    for line, piece in enumerate(pieces, 1):
        if piece.problem or piece.line != line:
            problem = "blank" if piece.line != line else piece.problem
            raise BadSource(f"line {line} of the vocabulary {path} is {problem}")
    return Vocabulary(str(path), _words([piece.raw.strip() for piece in pieces], path))


def document(
    number: int, entries: Iterable[tuple[int, float]], vocabulary: Vocabulary | None
) -> Piece:
    """Its checksum is of the words, so another vocabulary is noticed on resuming."""
    counts = Counts()
    for column, count in sorted(entries):
        word = vocabulary.words[column] if vocabulary else column
        counts[word] = counts.get(word, 0) + (int(count) if count.is_integer() else count)
    return Piece(number, _spelt(counts), counts)


def _spelt(counts: Mapping[str | int, float]) -> str:
    return " ".join([f"{word}:{count}" for word, count in counts.items()])


def _words(lines: list[str], path: Path) -> list[str]:
    if not any("\t" in line for line in lines):
        return lines
    matches = [_NUMBERED.fullmatch(line) for line in lines[lines[0].isdecimal() :]]
    by_id = {int(match[1]): match[2] for match in matches if match}
    if sorted(by_id) != list(range(len(matches))):
        raise BadSource(f"the vocabulary {path} has several columns; it needs a word on each line")
    return [by_id[i] for i in range(len(by_id))]
