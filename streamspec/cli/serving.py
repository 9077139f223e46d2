"""The `serve` command and its arguments. Its docstring is the text of --help."""

import logging
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamspec.cli.terminal import logging_at

ServedPath = Annotated[
    Path, Argument(metavar="DIR", help="A state or export folder, or a saved model's file.")
]
TOKEN_HELP = "Require the bearer token in this file. By default, any in STREAMSPEC_SERVE_TOKEN."
TIMEOUT_HELP = "The time that a client has to send a request, or to read a reply."


def serve(
    model: ServedPath,
    listen: Annotated[
        str, Option(metavar="[HOST:]PORT", help="Without a host, this machine alone can connect.")
    ] = "8000",
    token_file: Annotated[Path | None, Option(metavar="FILE", help=TOKEN_HELP)] = None,
    no_token: Annotated[
        bool, Option("--no-token", help="Let other machines in without a token.")
    ] = False,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="A name that a proxy asks for. Repeatable.")
    ] = None,
    workers: Annotated[int, Option(min=1, help="Processes, each with a copy of the model.")] = 1,
    timeout: Annotated[int, Option(min=1, metavar="SECONDS", help=TIMEOUT_HELP)] = 20,
    max_connections: Annotated[
        int, Option(min=1, help="For each worker. Past it, the longest stalled is closed.")
    ] = 500,
    max_request_bytes: Annotated[int, Option(min=1, help="Refuse a larger body.")] = 1_000_000,
) -> None:
    """Answer predictions over HTTP, from the latest snapshot. Needs the serve extra."""
    from streamspec.serve import server
    from streamspec.serve.access import Access

    access = Access.from_options(listen, token_file, no_token, allow_host or [])
    settings = server.Settings(model, access, max_request_bytes, max_connections, timeout)
    with logging_at(logging.INFO):
        server.serve(settings, listen, workers, partial(logging_at, logging.INFO))
