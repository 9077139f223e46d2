"""Assemble the page: as a file, for a notebook, or live."""

import os
from base64 import b64encode
from collections.abc import Iterable
from functools import cache
from hashlib import sha256
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from streamspec.core.registry import get_task
from streamspec.core.snapshot import Snapshot
from streamspec.report.content import Example, Examples, describe, encode
from streamspec.report.formatting import pack
from streamspec.storage.atomic import PRIVATE, SHARED, write_atomically

SCRIPTS = (
    *("elements", "address", "charts", "timeline", "incidents", "topics", "tree", "breakdown"),
    *("experts", "items", "leaderboard", "scores", "groups", "live", "main"),
)


def write(
    snapshot: Snapshot,
    path: str | os.PathLike[str],
    examples: Iterable[Example] = (),
    title: str | None = None,
    target: str | None = None,
    by: str | None = None,
) -> None:
    """Write the page, which only its owner can read if it holds examples.

    `target` names the y axis of the experts' charts, and `by` the column of the examples' groups.
    """
    scan = Examples(given=examples, by=by)
    page = _assemble(describe(snapshot, scan, title, target))
    write_atomically(Path(path), page.encode(), PRIVATE if scan.n_read else SHARED)


def html(
    snapshot: Snapshot,
    examples: Iterable[Example] = (),
    title: str | None = None,
    target: str | None = None,
) -> str:
    """Return the page."""
    return _assemble(describe(snapshot, Examples(given=examples), title, target))


def notebook(snapshot: Snapshot) -> str:
    """Return the page in a sandboxed frame, which can reach neither the notebook nor another."""
    has_board = snapshot.n_seen > 0 and get_task(snapshot.family).report.leaderboard
    if not (snapshot.ready or has_board):
        return f"<pre>{escape(repr(snapshot))}</pre>"
    return (
        '<iframe title="streamspec report" sandbox="allow-scripts allow-downloads" '
        'style="width: 100%; height: 760px; border: 1px solid #ddd; resize: vertical" '
        f'srcdoc="{escape(html(snapshot))}"></iframe>'
    )


def live() -> str:
    """Return a page without content, which polls `report.json` beside it."""
    return _assemble(None)


def _assemble(data: dict[str, Any] | None) -> str:
    """Put a page together. One without data is live, and may ask its own server for them."""
    script = "\n".join(_read_static(f"{name}.js") for name in SCRIPTS)
    # Plotly is nearly all of a page's size, and a leaderboard by itself needs none.
    has_charts = data is None or "components" in data or data.get("board", {}).get("history")
    library, library_hash = _pack_plotly() if has_charts else ("", "")
    connect_source = "'self'" if data is None else "'none'"
    policy = (
        f"default-src 'none'; script-src {_policy_hash(script.encode())} {library_hash}; "
        f"style-src 'unsafe-inline'; img-src data:; connect-src {connect_source}; "
        "base-uri 'none'; form-action 'none'"
    )
    return Template(_read_static("page.html")).substitute(
        policy=policy,
        style=_read_static("page.css"),
        data="null" if data is None else encode(data),
        library=library,
        script=script,
    )


def _read_static(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text("utf-8")


@cache
def _pack_plotly() -> tuple[str, str]:
    """Return plotly.js, compressed to under half its size, and the hash that lets it run."""
    source = files("plotly").joinpath("package_data", "plotly.min.js").read_bytes()
    return pack(source), _policy_hash(source)


def _policy_hash(script: bytes) -> str:
    return f"'sha256-{b64encode(sha256(script).digest()).decode()}'"
