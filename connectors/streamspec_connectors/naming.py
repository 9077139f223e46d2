"""What a file's name says: its format, and whether in a folder it holds records at all."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from streamspec.errors import BadSource
from streamspec.storage.reports import is_report
from streamspec_connectors import layout, matrices, preflib, vocabularies
from streamspec_connectors.formats import uncompressed

COUNTS = ("uci", "ldac", "mm", "mm-transposed")
_SUFFIXES = {
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "csv": (".csv",),
    "tsv": (".tsv",),
    "parquet": (".parquet", ".parq", ".pq"),
    "preflib": preflib.SUFFIXES,
    "uci": (".uci",),
    "ldac": (".ldac", ".lda-c", ".blei"),
    "mm": (".mtx",),
}
BY_SUFFIX = {suffix: format for format, suffixes in _SUFFIXES.items() for suffix in suffixes}
SHARED_SUFFIXES = (".mm", ".dat")
"""Files of counts have these, and so do other files."""
_LDAC = re.compile(r"\d+(\s+\d+:[\d.]+)+\s*")


def format_by_name(path: Path | None) -> str | None:
    is_uci = path and re.fullmatch(r"docword(\..+)?\.txt", uncompressed(path.name).lower())
    return "uci" if is_uci else BY_SUFFIX.get(_suffix(path))


def format_of(
    path: Path | None, first_line: str, has_fields: bool, columns: Collection[str], in_folder: bool
) -> str:
    start, suffix = "".join(first_line[:200].split()), _suffix(path)
    if start == "[" or start.startswith('[{"'):
        raise BadSource("it is one JSON array; `jq -c '.[]'` turns that into JSON Lines")
    if format := format_by_name(path):
        return format
    if start.startswith('{"'):
        return "jsonl"
    if start.lower().startswith(matrices.BANNER) or (suffix == ".mm" and not in_folder):
        return "mm"
    if suffix == ".dat" and _LDAC.fullmatch(first_line):
        return "ldac"
    if start.startswith("#FILENAME:") and has_fields:
        return "preflib"
    if in_folder:
        return "whole"
    is_table = suffix != ".txt" and (has_fields or layout.is_header(first_line, columns))
    return "csv" if is_table else "lines"


def files_under(folder: Path, exclude: set[Path], format: str | None) -> list[Path]:
    """In name order, without reports and what only accompanies a file of records."""
    paths = [path for path in _visible(folder, exclude) if not is_report(path)]
    formats = {path: format or format_by_name(path) for path in paths}
    if "parquet" in formats.values() or folder / "_SUCCESS" in formats:
        if (folder / "_delta_log").exists():
            raise BadSource(f"{folder} is a Delta table, whose files may hold deleted rows")
        paths = [path for path in paths if not _is_bookkeeping(path.relative_to(folder))]
    companions: set[Path | None] = set()
    for path in paths:
        if formats[path] in COUNTS or _suffix(path) in SHARED_SUFFIXES:
            companions |= {vocabularies.beside(path), path.with_name(f"{path.name}.index")} - {path}
    return [path for path in paths if path not in companions]


def _is_bookkeeping(path: Path) -> bool:
    """What Spark and Hadoop leave among part files. A partition may be called _day=1."""
    is_marked = any(part.startswith("_") and "=" not in part for part in path.parts)
    return is_marked or path.suffix == ".crc"


def _suffix(path: Path | None) -> str:
    return Path(uncompressed(path.name)).suffix.lower() if path else ""


def _visible(folder: Path, exclude: set[Path]) -> Iterator[Path]:
    """Without hidden entries, and without following links to folders."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.resolve() in exclude:
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _visible(path, exclude)
