"""The `serve` command and its arguments. Its docstring is the text of --help."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamspec.cli.terminal import logging_at

ServedPath = Annotated[
    Path, Argument(metavar="DIR", help="A state or export folder, or a saved model's file.")
]


def serve(
    model: ServedPath,
    listen: Annotated[
        str, Option(metavar="[HOST:]PORT", help="Without a host, this machine alone can connect.")
    ] = "8000",
    max_request_bytes: Annotated[int, Option(min=1, help="Refuse a larger body.")] = 1_000_000,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="A name that a proxy asks for. Repeatable.")
    ] = None,
) -> None:
    """Answer predictions over HTTP, from the latest snapshot. Needs the serve extra."""
    from streamspec.serve import server

    with logging_at(logging.INFO):
        server.serve(model, listen, max_request_bytes, allow_host or [])
