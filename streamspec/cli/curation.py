"""The commands that curate a stored model's topics."""

from collections.abc import Callable

COMMANDS: tuple[Callable[..., None], ...] = ()
