"""Files, folders and standard input as sources, compressed or not."""

import codecs
import io
import logging
import os
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from xopen import xopen

from streamspec.errors import BadSource
from streamspec.runner.folder import OWN_FILES
from streamspec.runner.source import Record, Source
from streamspec_connectors import formats, preflib
from streamspec_connectors.formats import Piece, lines_of

READERS: dict[str, Callable[[Iterator[str]], Iterator[Piece]]] = {
    "jsonl": formats.json_lines,
    "csv": lambda lines: formats.table(lines, ","),
    "tsv": lambda lines: formats.table(lines, "\t"),
    "preflib": preflib.orders,
    "lines": formats.text_lines,
    "paragraphs": formats.paragraphs,
    "whole": formats.whole_file,
}
COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
BY_SUFFIX = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".csv": "csv", ".tsv": "tsv"}
BY_SUFFIX |= dict.fromkeys(preflib.SUFFIXES, "preflib")

log = logging.getLogger("streamspec.files")


class Changed(BadSource):
    def __init__(self, label: str) -> None:
        super().__init__(
            f"{label} has changed since this model read it, or was read with another --format or "
            "--encoding. Give just its new records on standard input, or use a new --state"
        )


class FileSource(Source):
    """A file, every visible file under a folder, or "-" for standard input.

    A file's position is the number of records read and their checksum, so a file that has grown
    is resumed and one that was replaced is noticed.
    """

    def __init__(
        self,
        name: str,
        format: str | None = None,
        encoding: str = "utf-8",
        state: Path | None = None,
        has_fields: bool = False,
        export: Path | None = None,
    ) -> None:
        """A folder is read without `export` and the files of `state`. If records must have
        fields, input of no known format is taken for CSV and not for plain text."""
        self.name = "standard input" if name == "-" else name
        self._format, self._has_fields = format, has_fields
        own = {(state / name).resolve() for name in OWN_FILES} if state else set()
        own |= {export.resolve()} if export else set()
        try:
            self._encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        except LookupError:
            raise BadSource(f"there is no encoding called {encoding!r}") from None
        path = None if name == "-" else Path(name)
        if path and not path.exists():
            raise BadSource(f"there is no file or folder {name}")
        if path and path.resolve() in own:
            raise BadSource(f"{name} cannot be both a source and an output")
        self._in_folder = path is not None and path.is_dir()
        self._paths = list(_files_under(path, own)) if path and self._in_folder else [path]
        self._size = sum(path.stat().st_size for path in self._paths if path and path.is_file())
        self._bytes_done = 0
        self._open: Any = None

    def read(self, positions: Mapping[str, Any]) -> Iterator[Record]:
        streams = [str(path.resolve()) if path and path.is_file() else "" for path in self._paths]
        files = zip(self._paths, streams, strict=True)
        # Known files go first: if they were rotated, that shows before a renamed one is relearnt.
        for path, stream in sorted(files, key=lambda file: file[1] not in positions):
            label = str(path or self.name)
            try:
                yield from self._after(positions.get(stream), self._pieces(path), label, stream)
            except Changed:
                raise
            except BadSource as error:
                if not self._in_folder:
                    raise BadSource(f"cannot read {label}: {error}") from error
                yield Record(label, "", str(error))
            self._bytes_done += path.stat().st_size if path and path.is_file() else 0

    def progress(self) -> float | None:
        if not self._size:
            return None
        try:  # this may run in a display's thread, so it asks the system and not the buffer
            within = os.lseek(self._open.fileno(), 0, os.SEEK_CUR)
        except (AttributeError, OSError, ValueError):
            within = 0
        return min((self._bytes_done + within) / self._size, 1.0)

    def _after(
        self, position: Any, pieces: Iterator[Piece], label: str, stream: str
    ) -> Iterator[Record]:
        known, count, checksum, first = position["records"] if position else 0, 0, 0, 0
        for count, piece in enumerate(pieces, 1):
            raw = piece.raw.encode(errors="surrogatepass")
            if count == known:  # it may have been half written, so only its start must agree
                if zlib.crc32(raw[: position["last_size"]] + b"\n", checksum) != position["crc"]:
                    raise Changed(label)
                if len(raw) > position["last_size"]:
                    log.warning("%s:%d was learnt when it was half written", label, piece.line)
                self.skipped += known
            checksum = zlib.crc32(raw + b"\n", checksum)
            first = first or checksum
            if count > known:
                here = {"records": count, "crc": checksum, "last_size": len(raw), "first": first}
                value = piece.raw if piece.problem else piece.value
                yield Record(f"{label}:{piece.line}", value, piece.problem, stream, here)
        if count < known:
            raise Changed(label)

    def _pieces(self, path: Path | None) -> Iterator[Piece]:
        try:
            with ExitStack() as stack:
                self._open = stack.enter_context(path.open("rb")) if path else sys.stdin.buffer
                plain = xopen(self._open, "rb", threads=0)
                text = io.TextIOWrapper(plain, self._encoding, "surrogateescape", newline="")
                lines = lines_of(stack.enter_context(text))
                blanks, first = _first_line(lines)
                reader = READERS[self._format or self._format_of(path, "".join(first))]
                yield from reader(chain(repeat("\n", blanks), first, lines))
        except BadSource:
            raise
        except Exception as error:  # every decompressor has errors of its own
            raise BadSource(str(error) or type(error).__name__) from error

    def _format_of(self, path: Path | None, first_line: str) -> str:
        name = path.name.lower() if path else ""
        suffix = Path(Path(name).stem if name.endswith(COMPRESSED) else name).suffix
        start = "".join(first_line[:200].split())
        if start == "[" or start.startswith('[{"'):
            raise BadSource("it is one JSON array; `jq -c '.[]'` turns that into JSON Lines")
        if suffix in BY_SUFFIX:
            return BY_SUFFIX[suffix]
        if start.startswith('{"'):
            return "jsonl"
        if start.startswith("#FILENAME:") and self._has_fields:
            return "preflib"
        if self._in_folder:
            return "whole"
        return "csv" if self._has_fields and suffix != ".txt" else "lines"


def _first_line(lines: Iterator[str]) -> tuple[int, list[str]]:
    """How many blank lines come first, and the line after them if there is one."""
    return next(((n, [line]) for n, line in enumerate(lines) if not line.isspace()), (0, []))


def _files_under(folder: Path, exclude: set[Path]) -> Iterator[Path | None]:
    """In name order, without hidden entries and without following links to folders."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.resolve() in exclude:
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _files_under(path, exclude)
