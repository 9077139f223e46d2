"""What the runner needs of a place to send messages."""

from collections.abc import Callable
from typing import Any, Protocol


class Sink(Protocol):
    on_too_large: Callable[[dict[str, Any], bytes | None], None] | None
    """Gets each message that can never be delivered for its size, with its key."""

    def write(self, message: dict[str, Any], key: bytes | None = None) -> None:
        """Take JSON data, perhaps only into a buffer."""

    def flush(self) -> None:
        """Return once every message is safe, or raise `OSError`."""
