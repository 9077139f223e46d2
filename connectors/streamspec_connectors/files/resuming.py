"""Recognise files by their content, and yield the records that a model has not read yet.

Names cannot identify a file, since logs are rotated, compressed, copied and moved. So a position
holds checksums of the records, of two kinds:

- An *exact* checksum is of the records as written. Positions of file format 2 have no other. It
  also shows whether the last record was read while it was half written.
- A *normalised* checksum is of the records without what may differ between two exports of one
  table, such as quotes. It lets a table resume after it has been exported again with more rows.

Both are stored, so the bytes that go into either must never change.
"""

import logging
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from hashlib import blake2b
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict
from zlib import crc32

from streamspec.errors import BadSource
from streamspec.records.source import Mark, Record
from streamspec_connectors.files.inputs import is_regular_file
from streamspec_connectors.files.raw_records import RawRecord

STREAM_PREFIX = "file:"
MAX_KNOWN_FILES = 100_000
"""Beyond this many, the oldest files are forgotten, except those that the run has seen."""
N_END_RECORDS = 16
"""How many records at either end of a file have checksums of their own."""
MIN_SHARED_FRACTION = 0.75
"""A file that has this fraction of the records at one end of a known file is a version of it."""
STAMP_BYTES = 1 << 16

_SEPARATORS_TO_COMMAS = bytes.maketrans(b";\t", b",,")

log = logging.getLogger("streamspec.files")


class FilePosition(TypedDict):
    """How far a file has been read, as a checkpoint stores it.

    A position of file format 2 has only the required keys, and its stream is the file's path.
    """

    records: int
    """How many records were read."""
    crc: int
    """The running exact checksum after them."""
    last_size: int
    """The length in bytes of the last of them."""
    first: int
    """The exact checksum of the first record."""
    name: NotRequired[str]
    """A 64-bit hash of the normalised first record."""
    plain: NotRequired[int]
    """The running normalised checksum."""
    marks: NotRequired[list[int]]
    """The values of `plain` at milestones: after 1, 2, 3, ... records, in growing steps."""
    head: NotRequired[list[int]]
    """The normalised checksum of each of the first records."""
    tail: NotRequired[list[int]]
    """The same for the last records, once the file has been read to its end."""
    path: NotRequired[str]
    """Where the file was last seen."""
    stamp: NotRequired[int]
    """A checksum of the file's size and first bytes, which does not depend on how it is parsed."""


class _Fingerprint(TypedDict):
    """The keys of a `FilePosition` that are known as soon as the first record is."""

    first: int
    name: str
    path: str
    stamp: int


class _Match(NamedTuple):
    stream: str
    n_read: int
    """How many of the file's records the model has read."""


class FileTally(NamedTuple):
    """What a reader has found among its files, for `KnownFiles.finish`."""

    seen_streams: set[str]
    changed_labels: list[str]


class FileChanged(BadSource):
    """A file shares records with a known one, but neither continues it nor is a copy of it."""

    def __init__(self, label: str) -> None:
        super().__init__(
            f"{label} has changed since this model read it, other than by new records at its end, "
            "or was read with other options, such as --columns, --format or --encoding. Repeat "
            "those, give just its new records in a file of their own, or use a new --state"
        )


class _Scan:
    """One pass over a file. Iterating over `records` keeps the checksums up to date."""

    def __init__(self, records: Iterator[RawRecord]) -> None:
        self.count = 0
        self.latest, self.latest_line = b"", 0  # encoded, with a final newline
        self.exact_crc = self.previous_exact_crc = self.normalized_crc = 0
        self.milestones: list[int] = []
        self.is_at_milestone = False
        self.head: list[int] = []
        self.tail: deque[int] = deque(maxlen=N_END_RECORDS)
        self.records = self._update_checksums(records)

    def _update_checksums(self, records: Iterator[RawRecord]) -> Iterator[RawRecord]:
        next_milestone = 1
        for record in records:
            self.count += 1
            self.latest, self.latest_line = _encode(record), record.line
            self.previous_exact_crc = self.exact_crc
            self.exact_crc = crc32(self.latest, self.exact_crc)
            normalized = _normalize(self.latest)
            self.normalized_crc = crc32(normalized, self.normalized_crc)
            self.tail.append(crc32(normalized))
            self.is_at_milestone = self.count == next_milestone
            if self.is_at_milestone:
                self.milestones.append(self.normalized_crc)
                if self.count <= N_END_RECORDS:  # each of these is at a milestone
                    self.head.append(self.tail[-1])
                next_milestone += max(next_milestone // 8, 1)
            yield record

    def contradicts(self, known: FilePosition) -> bool:
        """Tell whether the latest record shows that this is not the known file."""
        if self.count == known["records"]:
            as_read = self.latest[:-1][: known["last_size"]] + b"\n"  # perhaps half written then
            is_exact_match = crc32(as_read, self.previous_exact_crc) == known["crc"]
            return not is_exact_match and self.normalized_crc != known.get("plain")
        if not self.is_at_milestone:
            return False
        index, known_milestones = len(self.milestones) - 1, known.get("marks", [])
        return index < len(known_milestones) and known_milestones[index] != self.normalized_crc

    def completes_last_record(self, known: FilePosition) -> bool:
        """Tell whether the latest record is the known file's last with more text at its end."""
        is_longer = len(self.latest) - 1 > known["last_size"]
        return is_longer and self.normalized_crc != known.get("plain")


class KnownFiles:
    """Decides, from a checkpoint's positions, which records of a file are new.

    A file is resumed if it starts with all the records of a known one, and skipped if it is an
    earlier copy of one. If it shares records with one in any other way, it is refused.

    The caller updates `positions` as it consumes the records, so a file that was read earlier in
    the same run is known too.
    """

    def __init__(self, positions: Mapping[str, Any]) -> None:
        self.n_skipped = 0
        self._positions = positions
        self.tally = FileTally(set(), [])
        self._streams_by_first_record: dict[int | str, list[str]] = defaultdict(list)
        self._streams_by_path: dict[str, list[str]] = defaultdict(list)
        for stream, known in _file_positions(positions).items():
            self._add_to_index(stream, known.get("name", known["first"]), known.get("path", stream))

    def read_new_records(
        self, path: Path | None, part: str, label: str, read: Callable[[], Iterator[RawRecord]]
    ) -> Iterator[Record | Mark]:
        """Yield the records of a file that are still unread, with their positions.

        Each call of `read` starts from the top of the file, or of the sheet or JSON array that
        `part` names. `label` is the file's name in messages.
        """
        if not is_regular_file(path):  # a pipe cannot be read twice, so it has no position
            for record in filter(_has_content, read()):
                yield _make_record(label, record, "", None)
            return
        records = read()
        first = next(records, None)
        if first is None:
            return
        fingerprint = _take_fingerprint(path, part, first)
        scan = _Scan(chain([first], records))
        candidates = self._find_candidates(fingerprint)
        match = _find_longest_match(scan, candidates, fingerprint["path"]) if candidates else None

        if match:
            stream, known = match.stream, candidates[match.stream]
            self.n_skipped += match.n_read
            self.tally.seen_streams.add(stream)
            if match.n_read < known["records"]:  # an earlier copy
                return
            if scan.count > match.n_read:  # ruling out other candidates took it too far
                scan = _Scan(read())
                deque(islice(scan.records, match.n_read), maxlen=0)
            if scan.completes_last_record(known):
                log.warning("%s:%d was learnt when it was half written", label, scan.latest_line)
        else:
            if candidates:
                if _is_changed_version(read(), candidates, fingerprint):
                    self.tally.changed_labels.append(label)
                    return
                scan = _Scan(read())
            stream = self._add_stream(fingerprint)
        yield from self._read_rest(scan, stream, label, fingerprint)

    def finish(self, *others: FileTally) -> Iterator[Mark]:
        """Forget the files beyond the limit, and then raise `FileChanged` if any had changed.

        The error waits until here so that a changed file blocks no other. `others` are the
        tallies of any workers.
        """
        seen, changed = self.tally
        for other in others:
            seen |= other.seen_streams
            changed += other.changed_labels
        if len(self._positions) > MAX_KNOWN_FILES:
            files = _file_positions(self._positions)
            unseen = [stream for stream in files if stream not in seen]
            # Deleted files go first. The sort is stable, so within each kind the oldest does.
            unseen.sort(key=lambda stream: Path(files[stream].get("path", stream)).exists())
            for stream in unseen[: max(len(files) - MAX_KNOWN_FILES, 0)]:
                yield Mark(stream)
        if changed:
            raise FileChanged(changed[0])

    def _read_rest(
        self, scan: _Scan, stream: str, label: str, fingerprint: _Fingerprint
    ) -> Iterator[Record | Mark]:
        # All positions share these two lists, which grow with the scan.
        shared = {**fingerprint, "marks": scan.milestones, "head": scan.head}
        for record in scan.records:
            if _has_content(record):
                position = {
                    "records": scan.count,
                    "crc": scan.exact_crc,
                    "last_size": len(scan.latest) - 1,
                    "plain": scan.normalized_crc,
                    **shared,
                }
                yield _make_record(label, record, stream, position)
        # The caller's position may stop short of the end, if the last records were rejected.
        if reached := self._positions.get(stream):
            yield Mark(stream, reached | shared | {"tail": list(scan.tail)})

    def _add_to_index(self, stream: str, first_record_hash: int | str, path: str) -> None:
        self._streams_by_first_record[first_record_hash].append(stream)
        self._streams_by_path[path].append(stream)

    def _find_candidates(self, fingerprint: _Fingerprint) -> dict[str, FilePosition]:
        """Find the known files that have the same first record or the same path."""
        streams = [
            *self._streams_by_first_record.get(fingerprint["name"], ()),
            *self._streams_by_first_record.get(fingerprint["first"], ()),
            *self._streams_by_path.get(fingerprint["path"], ()),
        ]
        return {stream: self._positions[stream] for stream in streams if stream in self._positions}

    def _add_stream(self, fingerprint: _Fingerprint) -> str:
        stream = f"{STREAM_PREFIX}{fingerprint['name']}:{fingerprint['stamp']:08x}"
        while stream in self._positions:
            stream += "+"
        self._add_to_index(stream, fingerprint["name"], fingerprint["path"])
        self.tally.seen_streams.add(stream)
        return stream


def _find_longest_match(
    scan: _Scan, candidates: dict[str, FilePosition], path: str
) -> _Match | None:
    """Scan for as long as some known file agrees with this one and has more records."""
    match, agreeing = None, dict(candidates)
    for _ in scan.records:
        for stream, known in list(agreeing.items()):
            if scan.contradicts(known):
                del agreeing[stream]
            elif known["records"] == scan.count:
                match = _Match(stream, scan.count)
                del agreeing[stream]
        if not agreeing:
            return match
    if match and match.n_read == scan.count:
        return match
    # The file is shorter than those that still agree, and its records after the last milestone
    # cannot be checked. That will do for a copy elsewhere. A file that has shrunk in place was
    # edited, unless it lacks only a last line that is being held back as unfinished.
    for stream, known in agreeing.items():
        is_verified = scan.is_at_milestone or scan.count + 1 == known["records"]
        if "marks" in known and (is_verified or known["path"] != path):
            return _Match(stream, scan.count)
    return match


def _is_changed_version(
    records: Iterator[RawRecord], candidates: dict[str, FilePosition], fingerprint: _Fingerprint
) -> bool:
    """Tell a known file that was edited, sorted or given rows at its top from a new file.

    Only records that occur once count as evidence, since a common vote is in every file.
    """
    known_ends = []
    for stream, known in candidates.items():
        if known.get("stamp") == fingerprint["stamp"]:  # the same bytes, parsed in another way
            return True
        if "head" in known:
            known_ends.append(known["head"])
        elif stream == fingerprint["path"]:  # file format 2 knows only the first record
            known_ends.append([known["first"]])
        known_ends.append(known.get("tail", []))
    wanted = set(chain(*known_ends))
    forms = (form for exact in map(_encode, records) for form in {exact, _normalize(exact)})
    occurrences = Counter(crc for crc in map(crc32, forms) if crc in wanted)
    for end in filter(None, known_ends):
        n_shared = sum(occurrences[crc] == 1 for crc in set(end))
        if n_shared >= MIN_SHARED_FRACTION * len(end):
            return True
    return False


def find_shared_files(positions: Mapping[str, Any], others: Mapping[str, Any]) -> Iterator[str]:
    """Yield the paths of the files that two models have both read, wholly or in part."""
    by_first_record = defaultdict(list)
    for theirs in _file_positions_with_paths(others):
        for key in _first_record_hashes(theirs):
            by_first_record[key].append(theirs)
    for ours in _file_positions_with_paths(positions):
        candidates = (each for key in _first_record_hashes(ours) for each in by_first_record[key])
        if any(_is_same_file(ours, theirs) for theirs in candidates):
            yield ours["path"]


def _first_record_hashes(position: FilePosition) -> list[int | str]:
    return [position["first"], position["name"]] if "name" in position else [position["first"]]


def _is_same_file(a: FilePosition, b: FilePosition) -> bool:
    """Compare the positions of two files that have the same first record."""
    if min(a["records"], b["records"]) == 1:  # the same document, or only a common first line
        return Path(a["path"]).name == Path(b["path"]).name
    if a["records"] == b["records"]:
        return a["crc"] == b["crc"] or ("plain" in a and a["plain"] == b.get("plain"))
    if "marks" in a and "marks" in b:
        return all(x == y for x, y in zip(a["marks"], b["marks"], strict=False))
    return True  # nothing shows that they differ


def _file_positions(positions: Mapping[str, Any]) -> dict[str, FilePosition]:
    return {stream: position for stream, position in positions.items() if "first" in position}


def _file_positions_with_paths(positions: Mapping[str, Any]) -> Iterator[FilePosition]:
    for stream, position in _file_positions(positions).items():
        yield {**position, "path": position.get("path", stream)}


def name_by_first_record(first: RawRecord) -> str:
    """Return a hash that a file shares with its copies, and with its longer versions."""
    return blake2b(_normalize(_encode(first)), digest_size=8).hexdigest()


def _take_fingerprint(path: Path, part: str, first: RawRecord) -> _Fingerprint:
    with path.open("rb") as file:
        stamp = crc32(f"{path.stat().st_size} {part!a}".encode() + file.read(STAMP_BYTES))
    return {
        "first": crc32(_encode(first)),
        "name": name_by_first_record(first),
        "path": str(path.resolve()),
        "stamp": stamp,
    }


def _encode(record: RawRecord) -> bytes:
    return record.text.encode(errors="surrogatepass") + b"\n"


def _normalize(encoded: bytes) -> bytes:
    """Drop quotes, spaces, closing brackets, the choice of separator, and each final ".0".

    One missing value makes pandas write all the integers of its column as floats.
    """
    cells = encoded.translate(_SEPARATORS_TO_COMMAS, b'" ').rstrip(b"]}\n") + b","
    return cells.replace(b".0,", b",")


def _has_content(record: RawRecord) -> bool:
    return bool(record.problem) or record.value is not None


def _make_record(label: str, record: RawRecord, stream: str, position: object) -> Record:
    value = record.text if record.problem else record.value
    return Record(f"{label}:{record.line}", value, record.problem, stream, position)
