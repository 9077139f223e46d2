"""The page as a file, in a notebook, and live."""

import gzip
import os
from base64 import b64encode
from collections.abc import Iterable
from functools import cache
from hashlib import sha256
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template

from streamspec.core.snapshot import Snapshot
from streamspec.report.content import content
from streamspec.report.examples import Example, Examples
from streamspec.storage.atomic import PRIVATE, SHARED, write_atomically

__all__ = ["Example", "html", "live", "notebook", "write"]

SCRIPTS = ("elements", "charts", "timeline", "topics", "groups", "experts", "main")


def write(
    snapshot: Snapshot,
    path: str | os.PathLike[str],
    examples: Iterable[Example] = (),
    title: str | None = None,
    target: str | None = None,
) -> None:
    """Only its owner can read a file that holds examples. `target` names the experts' y axis."""
    given = Examples(examples)
    page = _page(content(snapshot, given, title, target))
    write_atomically(Path(path), page.encode(), PRIVATE if given.n_read else SHARED)


def html(
    snapshot: Snapshot,
    examples: Iterable[Example] = (),
    title: str | None = None,
    target: str | None = None,
) -> str:
    return _page(content(snapshot, Examples(examples), title, target))


def notebook(snapshot: Snapshot) -> str:
    """In a frame with an origin of its own, which can reach neither the notebook nor another."""
    if not snapshot.ready:
        return f"<pre>{escape(repr(snapshot))}</pre>"
    return (
        '<iframe title="streamspec report" sandbox="allow-scripts allow-downloads" '
        'style="width: 100%; height: 760px; border: 1px solid #ddd; resize: vertical" '
        f'srcdoc="{escape(html(snapshot))}"></iframe>'
    )


def live() -> str:
    """A page without content, which keeps asking for `report.json` beside it."""
    return _page("null", connect="'self'")


def _page(data: str, connect: str = "'none'") -> str:
    script = "\n".join(_static(f"{name}.js") for name in SCRIPTS)
    library, library_hash = _library()
    policy = (
        f"default-src 'none'; script-src {_hash(script.encode())} {library_hash}; "
        f"style-src 'unsafe-inline'; img-src data:; connect-src {connect}; "
        "base-uri 'none'; form-action 'none'"
    )
    return Template(_static("page.html")).substitute(
        policy=policy, style=_static("page.css"), data=data, library=library, script=script
    )


def _static(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text("utf-8")


@cache
def _library() -> tuple[str, str]:
    """plotly.js, packed to under half its size, and the hash that lets it run."""
    source = files("plotly").joinpath("package_data", "plotly.min.js").read_bytes()
    return b64encode(gzip.compress(source, 6, mtime=0)).decode(), _hash(source)


def _hash(script: bytes) -> str:
    return f"'sha256-{b64encode(sha256(script).digest()).decode()}'"
