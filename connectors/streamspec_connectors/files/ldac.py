"""LDA-C files: on each line, the number of different words and then id:count for each."""

from collections.abc import Callable, Iterator

from streamspec.errors import BadRecord, BadSource
from streamspec_connectors.files.formats import Piece, text_lines
from streamspec_connectors.files.vocabularies import Vocabulary, document

FEW_WORDS, MANY_WORDS = 20, 1000


def documents(lines: Callable[[], Iterator[str]], vocabulary: Vocabulary | None) -> Iterator[Piece]:
    if vocabulary:
        _check(lines(), vocabulary)
    for piece in text_lines(lines()):
        try:
            yield document(piece.line, _entries(piece), vocabulary)
        except BadRecord as error:
            yield piece._replace(problem=str(error))


def _entries(piece: Piece) -> list[tuple[int, float]]:
    if piece.problem:
        raise BadRecord(piece.problem)
    try:
        size, *pairs = piece.raw.split()
        entries = [(int(word), float(count)) for word, count in (p.split(":") for p in pairs)]
        promised = int(size)
    except ValueError:
        raise BadRecord("not an LDA-C document, such as 2 0:1 7:3") from None
    if promised != len(entries):
        raise BadRecord(f"it promises {promised:,} words and has {len(entries):,}")
    if entries and min(entries)[0] < 0:
        raise BadRecord("an id is negative")
    return entries


def _check(lines: Iterator[str], vocabulary: Vocabulary) -> None:
    """The format states no size, so the ids in use are all that can show a wrong vocabulary."""
    size, used = len(vocabulary.words), set[int]()
    has = f"the vocabulary {vocabulary.name} has {size:,} words"
    for piece in text_lines(lines):
        try:
            used.update(ids := [word for word, _ in _entries(piece)])
        except BadRecord:
            continue
        if (last := max(ids, default=-1)) >= size:
            hint = ". Ids start at 0 in LDA-C, not at 1" * (last == size and 0 not in used)
            raise BadSource(f"line {piece.line} has the id {last}, but {has}{hint}")
    # A sample of the right corpus leaves gaps among its ids, unless it is tiny.
    is_telling = len(used) >= max(FEW_WORDS, min(MANY_WORDS, size / 2))
    if is_telling and max(used) + 1 == len(used) < size:
        raise BadSource(
            f"it uses every id up to {max(used)} and no other, but {has}. If that is the right "
            f"one, give its first {len(used):,} words with --vocabulary"
        )
