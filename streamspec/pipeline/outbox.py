"""Messages that wait on disk until their destinations have taken them.

A message is added before the checkpoint that holds its event is written, and released after it.
So no crash loses one, and none is sent about an event that a crash could still take back.
"""

import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from streamspec.pipeline.sink import Message
from streamspec.storage.atomic import PRIVATE


class Outbox:
    """A queue of numbered messages for each destination, which any thread may use.

    `last_saved` is the number of the checkpoint's last event. Later messages were left by a crash,
    and are dropped, since their records will be read again. Without a path the queues are in a
    temporary file.
    """

    def __init__(self, path: Path | None, last_saved: int) -> None:
        self._path, self._released, self._is_closed = path, last_saved, False
        self._changed = threading.Condition()
        if path:
            path.touch(PRIVATE)
        with self._as_os_error():
            self._database = sqlite3.connect(path or "", check_same_thread=False)
        with self._transaction() as database:
            database.execute(
                "CREATE TABLE IF NOT EXISTS messages (destination TEXT, number INTEGER, "
                "message TEXT, PRIMARY KEY (destination, number))"
            )
            database.execute("DELETE FROM messages WHERE number > ?", (last_saved,))

    def add(self, destinations: Iterable[str], messages: list[Message]) -> None:
        """Store each message for each destination, durably, unless it is there already."""
        rows = ((name, m["number"], json.dumps(m)) for name in destinations for m in messages)
        with self._transaction() as database:
            database.executemany("INSERT OR IGNORE INTO messages VALUES (?, ?, ?)", rows)
            self._changed.notify_all()  # that of a rollback is released already

    def release(self, number: int) -> None:
        """Let the messages up to this number be sent."""
        with self._changed:
            if number > self._released:
                self._released = number
                self._changed.notify_all()

    def peek(self, destination: str, after: int) -> Message | None:
        """Return a destination's first released message after a number, if it has one."""
        with self._transaction() as database:
            row = database.execute(
                "SELECT message FROM messages WHERE destination = ? AND number > ? "
                "AND number <= ? ORDER BY number LIMIT 1",
                (destination, after, self._released),
            ).fetchone()
        return json.loads(row[0]) if row else None

    def wait_for(self, destination: str, after: int) -> Message | None:
        """Wait until `peek` finds a message. Return None once the outbox is closed."""
        with self._changed:
            while not self._is_closed:
                if message := self.peek(destination, after):
                    return message
                self._changed.wait()
        return None

    def remove(self, destination: str, number: int) -> None:
        """Forget a message that has been delivered."""
        with self._transaction() as database:
            database.execute(
                "DELETE FROM messages WHERE destination = ? AND number = ?", (destination, number)
            )

    def count(self) -> dict[str, int]:
        """Count the messages of each destination that has any."""
        with self._transaction() as database:
            return dict(database.execute("SELECT destination, COUNT(*) FROM messages GROUP BY 1"))

    def close(self) -> None:
        """Close the file, and wake the threads that wait."""
        with self._changed:
            self._is_closed = True
            self._database.close()
            self._changed.notify_all()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._changed, self._as_os_error(), self._database:
            yield self._database

    @contextmanager
    def _as_os_error(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            where = self._path or "a temporary file"
            raise OSError(f"cannot keep undelivered events in {where}: {error}") from error
