"""Know files by their content, and find the records that a model has not read yet.

A file's position holds:

    records, crc    how many records were read, and the running checksum after them
    last_size       the length of the last one
    first           the checksum of the first
    name            a longer hash of the first record's plain form
    plain           the running checksum of the plain forms
    marks           the same after 1, 2, 3, ... records, at ever wider steps
    head, tail      the checksums of single plain forms at either end
    path, stamp     where the file was last seen, and a checksum of its size and first bytes

A record's plain form lacks what may differ between two exports of one table. A position in file
format 2 has only the first four entries, and is stored under the file's path.
"""

import logging
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from hashlib import blake2b
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

from streamspec.errors import BadSource
from streamspec.records.source import Mark, Record
from streamspec_connectors.files.formats import Piece

MOST_FILES = 100_000
"""Past this many, the oldest files are forgotten, except those that the run has met."""
END_RECORDS, SHARED_PART = 16, 0.75
"""A file that has this part of the records at one end of a known file is a version of it."""
STAMP_BYTES = 1 << 16
PREFIX = "file:"
_TO_COMMAS = bytes.maketrans(b";\t", b",,")

log = logging.getLogger("streamspec.files")


class Changed(BadSource):
    def __init__(self, label: str) -> None:
        super().__init__(
            f"{label} has changed since this model read it, other than by new records at its end, "
            "or was read with other options, such as --columns, --format or --encoding. Repeat "
            "those, give just its new records in a file of their own, or use a new --state"
        )


class _Scan:
    """One pass over a file's records, with their checksums so far."""

    def __init__(self, pieces: Iterator[Piece]) -> None:
        self.count = self.crc = self.crc_before = self.plain = 0
        self.raw, self.line = b"", 0
        self.marks: list[int] = []
        self.head: list[int] = []
        self.tail: deque[int] = deque(maxlen=END_RECORDS)
        self.is_at_mark = False
        self.pieces = self._checked(pieces)

    def _checked(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        next_mark = 1
        for self.count, piece in enumerate(pieces, 1):
            self.raw, self.line = _encoded(piece), piece.line
            self.crc_before, self.crc = self.crc, crc32(self.raw, self.crc)
            plain = _plain(self.raw)
            self.plain = crc32(plain, self.plain)
            self.tail.append(crc32(plain))
            self.is_at_mark = self.count == next_mark
            if self.is_at_mark:
                self.marks.append(self.plain)
                self.head += [self.tail[-1]] * (self.count <= END_RECORDS)
                next_mark += max(next_mark // 8, 1)
            yield piece

    def contradicts(self, position: Any) -> bool:
        """Whether the latest record shows that this is not the file of that position."""
        if self.count == position["records"]:  # the last one may have been half written
            start = self.raw[:-1][: position["last_size"]]
            is_same = crc32(start + b"\n", self.crc_before) == position["crc"]
            return not (is_same or self.plain == position.get("plain"))
        theirs = position.get("marks", ())[len(self.marks) - 1 : len(self.marks)]
        return self.is_at_mark and bool(theirs) and theirs[0] != self.plain


class _Match(NamedTuple):
    stream: str
    records: int  # how many of the file's records have been read


class KnownFiles:
    """Decides, from a checkpoint's positions, which records of a file are new.

    A file is resumed if it starts with all the records of a known one, and skipped if it is an
    earlier copy of one. If it shares records with one in any other way, it is refused.
    """

    def __init__(self, positions: Mapping[str, Any]) -> None:
        self._positions, self.skipped = positions, 0
        self._changed: list[str] = []
        self._met: set[str] = set()
        self._by_first: dict[int | str, list[str]] = defaultdict(list)
        self._by_path: dict[str, list[str]] = defaultdict(list)
        for stream, position in _files(positions):
            self._index(stream, position)

    def unread(
        self, path: Path | None, part: str, label: str, read: Callable[[], Iterator[Piece]]
    ) -> Iterator[Record | Mark]:
        """Yield the new records with their positions.

        `read` starts from the top of the file, or of the sheet or array that `part` names.
        """
        if not (path and path.is_file()):
            yield from (_record(label, piece, "", None) for piece in filter(_is_record, read()))
            return
        pieces = read()
        if (first := next(pieces, None)) is None:
            return
        about: dict[str, Any] = {
            "first": crc32(_encoded(first)),
            "name": blake2b(_plain(_encoded(first)), digest_size=8).hexdigest(),
            "path": str(path.resolve()),
            "stamp": _stamp(path, part),
        }
        scan, stream = _Scan(chain([first], pieces)), ""
        if related := self._related(about):
            if match := self._longest_match(scan, related, about["path"]):
                stream = match.stream
                self._met.add(stream)
                self.skipped += match.records
                if match.records < related[stream]["records"]:
                    return
            elif _is_a_version(read(), related, about):
                self._changed.append(label)
                return
            if not match or scan.count > match.records:
                scan = _Scan(read())
                deque(islice(scan.pieces, match.records if match else 0), maxlen=0)
            is_longer = match and len(scan.raw) - 1 > related[stream]["last_size"]
            if is_longer and scan.plain != related[stream].get("plain"):
                log.warning("%s:%d was learnt when it was half written", label, scan.line)
        yield from self._rest(scan, stream or self._new_stream(about), label, about)

    def finish(self) -> Iterator[Mark]:
        """Forget files past the limit. A changed file is reported last, so it blocks no other."""
        if len(self._positions) > MOST_FILES:
            files = dict(_files(self._positions))
            unmet = [stream for stream in files if stream not in self._met]
            unmet.sort(key=lambda stream: Path(files[stream].get("path", stream)).exists())
            yield from (Mark(stream) for stream in unmet[: max(len(files) - MOST_FILES, 0)])
        if self._changed:
            raise Changed(self._changed[0])

    def _rest(
        self, scan: _Scan, stream: str, label: str, about: dict[str, Any]
    ) -> Iterator[Record | Mark]:
        about = about | {"marks": scan.marks, "head": scan.head}
        for piece in scan.pieces:
            if _is_record(piece):
                here = {"records": scan.count, "crc": scan.crc, "last_size": len(scan.raw) - 1}
                yield _record(label, piece, stream, {**here, "plain": scan.plain, **about})
        if position := self._positions.get(stream):  # the runner has moved it, past good records
            yield Mark(stream, position | about | {"tail": list(scan.tail)})

    def _index(self, stream: str, position: Any) -> None:
        self._by_first[position.get("name", position["first"])].append(stream)
        self._by_path[position.get("path", stream)].append(stream)

    def _related(self, about: dict[str, Any]) -> dict[str, Any]:
        """The known files with the same first record or the same path."""
        streams = [*self._by_first.get(about["name"], ()), *self._by_first.get(about["first"], ())]
        streams += self._by_path.get(about["path"], ())
        return {stream: self._positions[stream] for stream in streams if stream in self._positions}

    def _new_stream(self, about: dict[str, Any]) -> str:
        stream = f"{PREFIX}{about['name']}:{about['stamp']:08x}"
        while stream in self._positions:
            stream += "+"
        self._index(stream, about)
        self._met.add(stream)
        return stream

    def _longest_match(self, scan: _Scan, related: dict[str, Any], path: str) -> _Match | None:
        """Read on for as long as some known file agrees, and has more records."""
        match, agreeing = None, related
        for _ in scan.pieces:
            agreeing = {s: known for s, known in agreeing.items() if not scan.contradicts(known)}
            for stream in [s for s, known in agreeing.items() if known["records"] == scan.count]:
                match = _Match(stream, scan.count)
                del agreeing[stream]
            if not agreeing:
                return match
        if match and match.records == scan.count:
            return match
        # The records after the last mark cannot be checked. That will do for a copy elsewhere, but
        # a file that has shrunk in place was edited, unless its last line is just being held back.
        for stream, known in agreeing.items():
            is_checked = scan.is_at_mark or scan.count + 1 == known["records"]
            if "marks" in known and (is_checked or known["path"] != path):
                return _Match(stream, scan.count)
        return match


def shared_files(positions: Mapping[str, Any], others: Mapping[str, Any]) -> Iterator[str]:
    """The paths of the files that two models have both read, wholly or in part."""
    by_first = defaultdict(list)
    for stream, position in _files(others):
        for key in _first_hashes(position):
            by_first[key].append({"path": stream} | position)
    for stream, position in _files(positions):
        mine = {"path": stream} | position
        alike = (theirs for key in _first_hashes(mine) for theirs in by_first[key])
        if any(_is_same_file(mine, theirs) for theirs in alike):
            yield mine["path"]


def _first_hashes(position: Any) -> list[int | str]:
    return [position[key] for key in ("first", "name") if key in position]


def _is_same_file(a: Any, b: Any) -> bool:
    """For two files with the same first record."""
    if min(a["records"], b["records"]) == 1:  # a document that is in both, or a common first line
        return Path(a["path"]).name == Path(b["path"]).name
    if a["records"] == b["records"]:
        return bool(a["crc"] == b["crc"] or a.get("plain", -1) == b.get("plain"))
    if "marks" in a and "marks" in b:
        return all(x == y for x, y in zip(a["marks"], b["marks"], strict=False))
    return True  # nothing shows that they differ


def _is_a_version(pieces: Iterator[Piece], related: dict[str, Any], about: dict[str, Any]) -> bool:
    """Whether a file was edited, sorted or given rows at its top, and not replaced by a new one.

    Only records that occur once count as evidence: a common vote is in every file.
    """
    ends = []
    for stream, known in related.items():
        if known.get("stamp") == about["stamp"]:
            return True
        ends += [known.get("head", [known["first"]] * (stream == about["path"]))]
        ends += [known.get("tail", [])]
    wanted = set(chain(*ends))
    forms = (form for raw in map(_encoded, pieces) for form in {raw, _plain(raw)})
    counts = Counter(crc for crc in map(crc32, forms) if crc in wanted)
    return any(
        sum(counts[crc] == 1 for crc in set(end)) >= SHARED_PART * len(end) for end in ends if end
    )


def _files(positions: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    return ((stream, position) for stream, position in positions.items() if "first" in position)


def _stamp(path: Path, part: str) -> int:
    with path.open("rb") as file:
        return crc32(f"{path.stat().st_size} {part!a}".encode() + file.read(STAMP_BYTES))


def _plain(raw: bytes) -> bytes:
    """Without quotes, spaces, a choice of separator, or the .0 that one gap gives to integers."""
    cells = raw.translate(_TO_COMMAS, b'" ').rstrip(b"]}\n") + b","
    return cells.replace(b".0,", b",")


def _encoded(piece: Piece) -> bytes:
    return piece.raw.encode(errors="surrogatepass") + b"\n"


def _is_record(piece: Piece) -> bool:
    return bool(piece.problem) or piece.value is not None


def _record(label: str, piece: Piece, stream: str, position: Any) -> Record:
    value = piece.raw if piece.problem else piece.value
    return Record(f"{label}:{piece.line}", value, piece.problem, stream, position)
