"""What a file's name says: its format, and whether in a folder it holds records at all."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from streamspec.errors import BadSource
from streamspec.storage.reports import is_report
from streamspec_connectors.files import arrays, layout, matrices, preflib, vocabularies
from streamspec_connectors.files.formats import uncompressed

COUNTS = ("uci", "ldac", "mm", "mm-transposed")
_SUFFIXES = {
    "jsonl": (".jsonl", ".ndjson"),
    "json": (".json",),
    "workbook": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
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

_JSON_LINE = re.compile(r'\{\s*".*\}')
_JSON_MEMBER = re.compile(r'"[^"]*"\s*:.*|[][{}, ]+|[^{]*\{\s*"[^"]*"\s*:.*\},?')
_LONE_TAG = re.compile(r"</?[A-Za-z][^<>]*>")
_UNREAD = {
    "HTML": ((".html", ".htm", ".xhtml"), r"(?i)<(!doctype html|html)[\s>]"),
    "XML": ((".xml", ".rss", ".atom"), r"<(\?xml|!DOCTYPE|rss|feed)[\s>]"),
    "YAML": ((".yaml", ".yml"), "%YAML "),
    "TOML": ((".toml",), r"\[\[[\w.-]+\]\]\s*$"),
    "an SQL dump": ((".sql",), r"-- (MySQL|MariaDB) dump|(CREATE TABLE|INSERT INTO) \S+ ?(\(|VAL)"),
    "a mailbox or an e-mail": ((".mbox", ".eml"), r"From \S+ +\w{3} \w{3} +\d+ \d\d:\d\d"),
    "RTF": ((".rtf",), r"\{\\rtf"),
    "data as Python prints it": ((), r"\[?\{'[^']*': "),
}
"""Structured formats that have no reader, with their suffixes and how they start."""


def format_by_name(path: Path | None) -> str | None:
    is_uci = path and re.fullmatch(r"docword(\..+)?\.txt", uncompressed(path.name).lower())
    return "uci" if is_uci else BY_SUFFIX.get(_suffix(path))


def format_of(
    path: Path | None,
    first_line: str,
    sample: list[str],
    has_fields: bool,
    columns: Collection[str],
    in_folder: bool,
) -> str:
    """`sample` holds the first lines, as far as they can be had without waiting for a writer.

    "json" stands for JSON Lines too, unless the file's name settles that.
    """
    start, suffix = "".join(first_line[:200].split()), _suffix(path)
    is_document = start in ("[", "{", "[{") or start.startswith('[{"')
    if (format := format_by_name(path)) and format != "workbook":  # many a CSV is called .xls
        return "json" if is_document and format == "jsonl" else format
    is_script = (suffix == ".js" or not in_folder) and arrays.SCRIPT.match(first_line)
    is_commented = suffix == ".js" and not in_folder and start.startswith(("//", "/*"))
    if start.startswith('{"') or is_script or is_commented:
        return "json"
    if start.lower().startswith(matrices.BANNER) or (suffix == ".mm" and not in_folder):
        return "mm"
    if suffix == ".dat" and _LDAC.fullmatch(first_line):
        return "ldac"
    if start.startswith("#FILENAME:") and has_fields:
        return "preflib"
    if is_document or (not in_folder and re.match(r'\[+"[^"]*"[],]', start)):
        return "json"
    if start.startswith("%PDF-"):
        raise BadSource("it is a PDF: extract its text first")
    is_named_text = in_folder or suffix == ".txt"
    if layout.is_header(first_line, columns, may_be_alone=not is_named_text):
        return "csv"
    if in_folder:
        return "whole"
    if _most(sample, _JSON_LINE):
        return "jsonl"
    if kind := _structure_of(first_line, sample, suffix):
        raise BadSource(
            f"it is {kind}, whose lines are not records. Convert it to JSON Lines or CSV, or give "
            "--format whole or --format lines to read it as plain text"
        )
    return "csv" if (has_fields and not is_named_text) or layout.is_table(sample) else "lines"


def _structure_of(first_line: str, sample: list[str], suffix: str) -> str | None:
    """Name the kind of a file that would be misread line by line."""
    for kind, (suffixes, start) in _UNREAD.items():
        if suffix in suffixes or re.match(start, first_line.lstrip()):
            return kind
    if _most(sample, _JSON_MEMBER):
        return "JSON with other text around it"
    return "markup, such as XML or HTML" if _most(sample, _LONE_TAG, share=0.2) else None


def _most(lines: list[str], pattern: re.Pattern[str], share: float = 0.5) -> bool:
    return sum(bool(pattern.fullmatch(line.strip())) for line in lines) > max(1, share * len(lines))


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
    """Without hidden entries or the lock files of Excel, and without following links to folders."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "~$")) or path.resolve() in exclude:
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _visible(path, exclude)
