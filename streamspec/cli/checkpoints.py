"""The commands that list a state folder's checkpoints, and go back to one."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def checkpoints(
    state: Annotated[Path, Argument(metavar="DIR", help="A state folder. A run may be using it.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the checkpoints that a state folder has kept, and check each."""
    from streamspec.cli import restoring

    restoring.print_checkpoints(state, as_json)


def rollback(
    state: Annotated[Path, Argument(metavar="DIR", help="A state folder that no run is using.")],
    to: Annotated[
        str,
        Option(
            metavar="WHEN",
            help="A checkpoint's number. Or the newest from before a date such as "
            "2024-05-17T09:30, in UTC unless it says, or from a time ago such as 2d.",
        ),
    ],
    skip: Annotated[
        bool,
        Option("--skip", help="Leave out the records since then, rather than read them again."),
    ] = False,
    export: Annotated[
        Path | None,
        Option(metavar="DIR", help="The model's export folder.", show_default="the last run's"),
    ] = None,
) -> None:
    """Go back to an earlier checkpoint, and publish it. This can be undone."""
    from streamspec.cli import restoring

    restoring.roll_back(state, to, skip, export)


COMMANDS: tuple[Callable[..., None], ...] = (checkpoints, rollback)
