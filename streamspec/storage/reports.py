"""Tell streamspec's own report pages from other files."""

from pathlib import Path

GENERATOR = '<meta name="generator" content="streamspec">'
HEAD_BYTES = 300


def is_report(path: Path) -> bool:
    """Say whether a file is a report. One that is missing or unreadable is not."""
    if path.suffix.lower() not in (".html", ".htm"):
        return False
    try:
        if not path.is_file():  # a named pipe would block
            return False
        with path.open("rb") as file:
            return GENERATOR.encode() in file.read(HEAD_BYTES)
    except OSError:
        return False
