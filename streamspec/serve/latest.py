"""The newest sound snapshot at a path."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from streamspec.pipeline.export import number_of, numbered
from streamspec.pipeline.folder import Checkpoint
from streamspec.storage.files import LATEST_FILE, model_file

LOOK_SECONDS = 1.0

log = logging.getLogger(__name__)


class Served(NamedTuple):
    snapshot: Any
    number: int | None  # in its export folder
    written_at: float


class Latest:
    """`served` is replaced in one assignment, so a request keeps the snapshot it began with."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise FileNotFoundError(f"there is no file or folder {path}")
        self.path = path
        self.served: Served | None = None
        self.problem = f"there is no snapshot in {path} yet"
        self.failures = 0
        self._seen: object = None
        self.look()
        if not self.served and path.is_dir() and (path / LATEST_FILE).exists():
            older = (file for _, file in numbered(path) if file.suffix == ".safetensors")
            any(map(self._load, older))
        if not self.served and path.is_file():
            raise ValueError(self.problem)

    def look(self) -> None:
        """Load the model if it has changed. One that cannot be loaded leaves the old in place."""
        try:
            file = model_file(self.path)
            status = file.stat()
            seen: object = (file, status.st_ino, status.st_ctime_ns, status.st_size)
        except (OSError, ValueError) as error:
            is_early = not self.served and not (self.path / LATEST_FILE).exists()
            if self._seen != str(error) and not is_early:
                self._refuse(error)
            self._seen = str(error)
            return
        if seen != self._seen:
            self._seen = seen
            self._load(file)

    @contextmanager
    def watched(self) -> Iterator[None]:
        done = threading.Event()

        def watch() -> None:
            while not done.wait(LOOK_SECONDS):
                self.look()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _load(self, file: Path) -> bool:
        try:
            written_at = file.stat().st_mtime
            snapshot = Checkpoint.read(file, "cpu").snapshot().shareable()
            snapshot.warm_up()
        except Exception as error:  # whatever is in the file, the old snapshot must stay
            self._refuse(error)
            return False
        self.served = Served(snapshot, number_of(file), written_at)
        log.info("serving %s, of %s records", file, f"{snapshot.n_seen:,}")
        return True

    def _refuse(self, error: Exception) -> None:
        self.failures, self.problem = self.failures + 1, str(error)
        log.warning("%s: %s", "keeping the old snapshot" if self.served else "cannot load", error)
