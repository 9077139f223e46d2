"""What the runner needs of a place to send messages."""

from typing import Any, Protocol


class Sink(Protocol):
    def write(self, message: dict[str, Any], key: bytes | None = None) -> None:
        """Take JSON data, perhaps only into a buffer."""

    def flush(self) -> None:
        """Return once every message is safe, or raise `OSError`."""
