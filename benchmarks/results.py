"""Write measured tables into the documentation, so that none is copied by hand.

A page marks the place of each table with these two lines, and all between them is replaced:

    <!-- table: NAME -->
    <!-- end of table -->

A script in `benchmarks/ablation` imports this module, and its neighbours, after
`sys.path.append(str(Path(__file__).parents[1]))`.
"""

import fcntl
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
END_MARKER = "<!-- end of table -->"


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]], n_labels: int) -> str:
    """Format a Markdown table, with all but the first `n_labels` columns aligned to the right."""
    lines = ["| " + " | ".join(map(str, cells)) + " |" for cells in (header, *rows)]
    alignments = ["---"] * n_labels + ["--:"] * (len(header) - n_labels)
    lines.insert(1, "|" + "|".join(alignments) + "|")
    return "\n".join(lines)


def write_table(
    name: str,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    n_labels: int = 1,
    page: str = "docs/benchmarks.md",
) -> None:
    """Print a table, and put it in place of the one of that name on the page."""
    table = format_table(header, rows, n_labels)
    print(f"{name}\n\n{table}\n", flush=True)

    path, marker = ROOT / page, f"<!-- table: {name} -->"
    place = re.compile(f"{re.escape(marker)}.*?{re.escape(END_MARKER)}", re.DOTALL)
    with path.open("r+", encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # another script may be writing its own table
        parts = place.split(file.read())
        if len(parts) != 2:
            raise SystemExit(f"{page} must have {marker} once, followed by {END_MARKER}")
        file.seek(0)
        file.write(f"{marker}\n\n{table}\n\n{END_MARKER}".join(parts))
        file.truncate()
