"""Follow the newest sound snapshot at a path."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import time
from typing import NamedTuple

from streamspec.core.snapshot import Snapshot
from streamspec.pipeline.export import list_snapshot_files, snapshot_number
from streamspec.pipeline.folder import Checkpoint, identify_model_file
from streamspec.serve.examples import warm_up
from streamspec.storage.files import LATEST_FILE

POLL_SECONDS = 0.5

log = logging.getLogger(__name__)


class ServedSnapshot(NamedTuple):
    """A snapshot, and the file that it came from."""

    snapshot: Snapshot
    number: int | None  # in its export folder
    written_at: float

    @property
    def age(self) -> float:
        """The seconds since its file was written."""
        return time() - self.written_at


class SnapshotWatcher:
    """Loads the model at a path whenever it changes.

    `served` is replaced in one assignment, so a request keeps the snapshot that it began with.
    """

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise FileNotFoundError(f"there is no file or folder {path}")
        self.path = path
        self.served: ServedSnapshot | None = None
        self.problem = f"there is no snapshot in {path} yet"
        self.n_failures = 0
        self.is_behind = False  # whether the newest model at the path could not be loaded
        self._last_seen: object = None  # what identifies the file, or else the error

    def load_first(self) -> None:
        """Load the newest model, or if that is damaged the newest sound one of an export."""
        self.poll()
        if not self.served and self.path.is_dir() and (self.path / LATEST_FILE).exists():
            for _, older_file in list_snapshot_files(self.path):
                if older_file.suffix == ".safetensors" and self._load(older_file):
                    break

    def poll(self) -> None:
        """Load the model if it has changed. One that cannot be loaded leaves the old in place."""
        try:
            identity = identify_model_file(self.path)
        except (OSError, ValueError) as error:
            awaits_first = not self.served and not (self.path / LATEST_FILE).exists()
            if self._last_seen != str(error) and not awaits_first:
                self._count_failure(error)
            self._last_seen = str(error)
            return
        if identity != self._last_seen:
            self._last_seen = identity
            self.is_behind = not self._load(identity.file)

    @contextmanager
    def polling(self, report: Callable[[], None]) -> Iterator[None]:
        """Poll in a thread until the block ends, and call `report` after each poll."""
        done = threading.Event()

        def poll_until_done() -> None:
            while not done.wait(POLL_SECONDS):
                self.poll()
                report()

        threading.Thread(target=poll_until_done, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _load(self, file: Path) -> bool:
        try:
            written_at = file.stat().st_mtime
            snapshot = Checkpoint.read(file, "cpu").snapshot().shareable()
            warm_up(snapshot)
        except Exception as error:  # whatever is in the file, the old snapshot must stay
            self._count_failure(error)
            return False
        self.served = ServedSnapshot(snapshot, snapshot_number(file), written_at)
        log.info("serving %s, of %s records", file, f"{snapshot.n_seen:,}")
        return True

    def _count_failure(self, error: Exception) -> None:
        self.n_failures += 1
        self.is_behind = True
        self.problem = str(error)
        log.warning("%s: %s", "keeping the old snapshot" if self.served else "cannot load", error)
