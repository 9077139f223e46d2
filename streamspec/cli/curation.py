"""The commands that curate a stored model's topics."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

UNDO_PANEL = "Undoing"


def _repeatable(metavar: str, help: str, panel: str | None = None) -> Any:
    return Option(metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


def curate(
    state: Annotated[Path, Argument(metavar="DIR", help="A state folder. A run may be using it.")],
    name: Annotated[list[str] | None, _repeatable("ID=NAME", "Name a topic.")] = None,
    join: Annotated[
        list[str] | None, _repeatable("ID,ID[=NAME]", "Show topics as one, under the first id.")
    ] = None,
    hide: Annotated[
        list[str] | None, _repeatable("IDS", "Leave topics out of every output.")
    ] = None,
    stop_words: Annotated[
        list[str] | None, _repeatable("WORDS", "Leave out these words, or those of a UTF-8 file.")
    ] = None,
    seed_topic: Annotated[
        list[str] | None, _repeatable("[NAME=]WORDS", "Add a topic about these keywords.")
    ] = None,
    refresh: Annotated[
        bool, Option("--refresh", help="Then solve again, so that stop words reshape the topics.")
    ] = False,
    unname: Annotated[list[str] | None, _repeatable("IDS", "Undo --name.", UNDO_PANEL)] = None,
    separate: Annotated[list[str] | None, _repeatable("IDS", "Undo --join.", UNDO_PANEL)] = None,
    unhide: Annotated[list[str] | None, _repeatable("IDS", "Undo --hide.", UNDO_PANEL)] = None,
    remove_stop_words: Annotated[
        list[str] | None, _repeatable("WORDS", "Undo --stop-words.", UNDO_PANEL)
    ] = None,
    unseed: Annotated[
        list[str] | None, _repeatable("IDS", "Undo --seed-topic.", UNDO_PANEL)
    ] = None,
) -> None:
    """Name, join, hide or seed topics, or add stop words, even while a run is learning.

    Options may be repeated, and commas separate ids and words. If one is refused, none is applied.
    """
    from streamspec.cli import editing

    # In the order in which they are applied.
    options = {
        "--separate": separate,
        "--unhide": unhide,
        "--unname": unname,
        "--unseed": unseed,
        "--remove-stop-words": remove_stop_words,
        "--name": name,
        "--join": join,
        "--hide": hide,
        "--stop-words": stop_words,
        "--seed-topic": seed_topic,
    }
    editing.curate(state, options, refresh)


COMMANDS: tuple[Callable[..., None], ...] = (curate,)
