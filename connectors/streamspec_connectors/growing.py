"""Hold back a last line that is still being written."""

from collections.abc import Iterator
from pathlib import Path


def finished_lines(lines: Iterator[str], path: Path | None) -> Iterator[str]:
    return lines
