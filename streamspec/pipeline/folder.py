"""A state folder: the model with its source positions, under a lock."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from filelock import FileLock, Timeout

from streamspec.core.estimator import AnyEstimator, Estimator
from streamspec.core.loading import load_with_notes
from streamspec.core.snapshot import Snapshot
from streamspec.errors import BadFile
from streamspec.pipeline.origins import LocatedEvent, Origins
from streamspec.storage.files import MODEL_FILE, model_file

REJECTED_FILE = "rejected.jsonl"
OUTBOX_FILE = "outbox.sqlite"
STATE_FILES = (MODEL_FILE, REJECTED_FILE, OUTBOX_FILE)


@dataclass
class Checkpoint:
    """A model and how far its sources have been read.

    They are written in one atomic file, so that no record is lost or counted twice.
    """

    model: Any  # an estimator, or a snapshot if the file held one
    positions: dict[str, Any] = field(default_factory=dict)  # JSON data for each stream
    options: dict[str, Any] = field(default_factory=dict)  # how records are read
    origins: str = ""  # of the records that events name, as `Origins.pack` writes them
    edits: dict[str, Any] = field(default_factory=dict)  # the outcome of each latest request

    @classmethod
    def read(cls, path: Path, device: str | None = None) -> Self:
        """Open a folder or a model file. No lock is needed, since writes are atomic."""
        if not model_file(path).exists():
            raise BadFile(f"there is no model at {path}: `streamspec learn --state` makes one")
        model, notes = load_with_notes(path, device)
        positions, options = notes.get("positions", {}), notes.get("options", {})
        return cls(model, positions, options, notes.get("origins", ""), notes.get("edits", {}))

    def write(self, folder: Path) -> None:
        """Replace the model file of a state folder."""
        notes: dict[str, Any] = {"positions": self.positions, "options": self.options}
        if self.origins:
            notes["origins"] = self.origins
        if self.edits:
            notes["edits"] = self.edits
        self.estimator.save(folder / MODEL_FILE, notes)
        self.estimator._forget_edits()

    @property
    def estimator(self) -> AnyEstimator:
        """The model, for a caller that needs its sketches. A snapshot raises `BadFile`."""
        if not isinstance(self.model, Estimator):
            raise BadFile("a snapshot holds no sketches, which this takes: give a state folder")
        return self.model

    def snapshot(self) -> Any:
        """Return the model as a snapshot of its family."""
        return self.model if isinstance(self.model, Snapshot) else self.model.snapshot()

    def located_events(self) -> list[LocatedEvent]:
        """Return the model's events, with what a state folder knows of their records."""
        return list(map(Origins(self.origins).locate, self.model.events))


def open_state(folder: Path, device: str | None = None) -> Checkpoint | None:
    """Return the checkpoint that a run goes on from, or None if the locked folder is new."""
    return Checkpoint.read(folder, device) if (folder / MODEL_FILE).exists() else None


class FileIdentity(NamedTuple):
    """What tells a model's file from the one that replaces it, without reading either."""

    file: Path
    inode: int
    changed_at: int
    size: int


def identify_model_file(path: Path) -> FileIdentity:
    """Find the model's file at a path. Raises `OSError` or `BadFile` if there is none."""
    file = model_file(path)
    status = file.stat()
    return FileIdentity(file, status.st_ino, status.st_ctime_ns, status.st_size)


def resume(model: AnyEstimator, stored: AnyEstimator) -> None:
    """Make a caller's estimator go on from a stored one, unless it would lose its own records."""
    if model.n_seen not in (0, stored.n_seen):
        raise ValueError(
            f"this model has learnt {model.n_seen:,} records and the stored one "
            f"{stored.n_seen:,}: pass a new estimator to go on from the stored one"
        )
    model._resume(stored)


@contextmanager
def locked(folder: Path, *patterns: str) -> Iterator[None]:
    """Create the folder if need be, and keep other writers out.

    Any draft of a file that matches one of the patterns was left by a kill, and is deleted.
    """
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock", timeout=0).acquire()
    except Timeout:
        raise BadFile(f"another streamspec process is writing to {folder}") from None
    with lock:
        for pattern in patterns:
            for draft in folder.glob(f".{pattern}.*.draft"):
                draft.unlink()
        yield
