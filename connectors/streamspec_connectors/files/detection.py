"""Detect a file's format from its name and its first lines."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from streamspec.errors import BadSource
from streamspec_connectors.files import layout
from streamspec_connectors.files.bag_of_words import MATRIX_MARKET_BANNER
from streamspec_connectors.files.inputs import strip_compression_suffix
from streamspec_connectors.files.json_documents import SCRIPT_PREFIX

BAG_OF_WORDS_FORMATS = ("uci", "ldac", "mm", "mm-transposed")
AMBIGUOUS_SUFFIXES = (".mm", ".dat")
"""Bag-of-words files have these, and so do unrelated files."""

_SUFFIXES_BY_FORMAT = {
    "jsonl": (".jsonl", ".ndjson"),
    "json": (".json",),
    "workbook": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "csv": (".csv",),
    "tsv": (".tsv",),
    "parquet": (".parquet", ".parq", ".pq"),
    "preflib": (".soc", ".soi", ".toc", ".toi"),
    "uci": (".uci",),
    "ldac": (".ldac", ".lda-c", ".blei"),
    "mm": (".mtx",),
}
_FORMAT_BY_SUFFIX = {
    suffix: format for format, suffixes in _SUFFIXES_BY_FORMAT.items() for suffix in suffixes
}
_UCI_FILE_NAME = re.compile(r"docword(\..+)?\.txt")
_LDAC_LINE = re.compile(r"\d+(\s+\d+:[\d.]+)+\s*")
_STRING_ARRAY_START = re.compile(r'\[+"[^"]*"[],]')
_JSON_OBJECT_LINE = re.compile(r'\{\s*".*\}')
_JSON_FRAGMENT_LINE = re.compile(r'"[^"]*"\s*:.*|[][{}, ]+|[^{]*\{\s*"[^"]*"\s*:.*\},?')
_TAG_LINE = re.compile(r"</?[A-Za-z][^<>]*>")


class _Signature(NamedTuple):
    suffixes: tuple[str, ...]
    first_line_pattern: str


_UNSUPPORTED_FORMATS = {
    "HTML": _Signature((".html", ".htm", ".xhtml"), r"(?i)<(!doctype html|html)[\s>]"),
    "XML": _Signature((".xml", ".rss", ".atom"), r"<(\?xml|!DOCTYPE|rss|feed)[\s>]"),
    "YAML": _Signature((".yaml", ".yml"), "%YAML "),
    "TOML": _Signature((".toml",), r"\[\[[\w.-]+\]\]\s*$"),
    "an SQL dump": _Signature(
        (".sql",), r"-- (MySQL|MariaDB) dump|(CREATE TABLE|INSERT INTO) \S+ ?(\(|VAL)"
    ),
    "a mailbox or an e-mail": _Signature(
        (".mbox", ".eml"), r"From \S+ +\w{3} \w{3} +\d+ \d\d:\d\d"
    ),
    "RTF": _Signature((".rtf",), r"\{\\rtf"),
    "data as Python prints it": _Signature((), r"\[?\{'[^']*': "),
}
"""Structured formats that have no parser, and would be misread as lines of prose."""


def format_suffix(path: Path | None) -> str:
    """Return the suffix that precedes any suffix of compression, in lower case."""
    return Path(strip_compression_suffix(path.name)).suffix.lower() if path else ""


def detect_format_by_name(path: Path | None) -> str | None:
    """Return the format that a file's suffix names, if it names one."""
    if path and _UCI_FILE_NAME.fullmatch(strip_compression_suffix(path.name).lower()):
        return "uci"
    return _FORMAT_BY_SUFFIX.get(format_suffix(path))


def detect_text_format(
    path: Path | None,
    first_line: str,
    sample: list[str],
    *,
    columns: Collection[str],
    has_fields: bool,
    has_table_options: bool,
    in_folder: bool,
) -> str:
    """Detect the format of a file that is neither Parquet nor a workbook.

    Parameters
    ----------
    path
        The file, or None for standard input.
    first_line
        The first line that is not blank.
    sample
        The first such lines, as far as they can be had without waiting for a pipe's writer.
    columns
        The fields that the model reads.
    has_fields
        Whether records must have fields, so that plain text will not do.
    has_table_options
        Whether the user has given column names or a separator.
    in_folder
        Whether the file was found in a folder. There a file is by default one document, so it
        takes stronger evidence to detect another format.

    Returns
    -------
    str
        One of `reader.FORMATS`. "json" covers JSON Lines too, unless something has settled that.
    """
    start = "".join(first_line[:200].split())
    suffix, named_format = format_suffix(path), detect_format_by_name(path)
    could_be_json = start.removeprefix("[")[:2] in ("", "{", '{"')
    if has_table_options and not named_format and not could_be_json:
        return "csv"

    is_json_document = start in ("[", "{", "[{") or start.startswith('[{"')
    if named_format == "jsonl" and is_json_document:
        return "json"
    if named_format and named_format != "workbook":  # many a CSV file is called .xls
        return named_format

    is_script = (suffix == ".js" or not in_folder) and SCRIPT_PREFIX.match(first_line)
    is_commented_script = suffix == ".js" and not in_folder and start.startswith(("//", "/*"))
    if start.startswith('{"') or is_script or is_commented_script:
        return "json"
    if start.lower().startswith(MATRIX_MARKET_BANNER) or (suffix == ".mm" and not in_folder):
        return "mm"
    if suffix == ".dat" and _LDAC_LINE.fullmatch(first_line):
        return "ldac"
    if start.startswith("#FILENAME:") and has_fields:
        return "preflib"
    if is_json_document or (not in_folder and _STRING_ARRAY_START.match(start)):
        return "json"
    if start.startswith("%PDF-"):
        raise BadSource("it is a PDF: extract its text first")

    expects_prose = in_folder or suffix == ".txt"
    if layout.is_header(first_line, columns, allow_one_column=not expects_prose):
        return "csv"
    if in_folder:
        return "whole"
    if _matches_often(_JSON_OBJECT_LINE, sample):
        return "jsonl"
    if unsupported := _detect_unsupported_format(first_line, sample, suffix):
        raise BadSource(
            f"it is {unsupported}, whose lines are not records. Convert it to JSON Lines or CSV, "
            "or give --format whole or --format lines to read it as plain text"
        )
    if (has_fields and not expects_prose) or layout.is_table(sample):
        return "csv"
    return "lines"


def _detect_unsupported_format(first_line: str, sample: list[str], suffix: str) -> str | None:
    for name, signature in _UNSUPPORTED_FORMATS.items():
        if suffix in signature.suffixes:
            return name
        if re.match(signature.first_line_pattern, first_line.lstrip()):
            return name
    if _matches_often(_JSON_FRAGMENT_LINE, sample):
        return "JSON with other text around it"
    if _matches_often(_TAG_LINE, sample, share=0.2):
        return "markup, such as XML or HTML"
    return None


def _matches_often(pattern: re.Pattern[str], lines: list[str], share: float = 0.5) -> bool:
    """Tell whether the pattern matches at least two lines, and more than `share` of them."""
    n_matches = sum(1 for line in lines if pattern.fullmatch(line.strip()))
    return n_matches > max(1, share * len(lines))
