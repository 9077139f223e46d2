"""A state folder: the model with its source positions, under a lock."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from streamspec.core.estimator import Estimator
from streamspec.core.loading import load_with_notes
from streamspec.core.snapshot import Snapshot
from streamspec.errors import BadFile
from streamspec.storage.files import MODEL_FILE, model_file

REJECTED_FILE = "rejected.jsonl"
OWN_FILES = (MODEL_FILE, REJECTED_FILE)


@dataclass
class Checkpoint:
    """What is written together, so that no record is lost or counted twice."""

    model: Any
    positions: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # how records are read

    @classmethod
    def read(cls, path: Path, device: str | None = None) -> "Checkpoint":
        """From a folder or a model file. No lock is needed, since writes are atomic."""
        if not model_file(path).exists():
            raise BadFile(f"there is no model at {path}: `streamspec learn --state` makes one")
        model, notes = load_with_notes(path, device)
        return cls(model, notes.get("positions", {}), notes.get("options", {}))

    def write(self, folder: Path) -> None:
        notes = {"positions": self.positions, "options": self.options}
        self.estimator.save(folder / MODEL_FILE, notes)

    @property
    def estimator(self) -> Estimator[Any, Any, Any]:
        if not isinstance(self.model, Estimator):
            raise BadFile("a snapshot holds no sketches, which this takes: give a state folder")
        return self.model

    def snapshot(self) -> Any:
        return self.model if isinstance(self.model, Snapshot) else self.model.snapshot()


@contextmanager
def locked(folder: Path, *patterns: str) -> Iterator[None]:
    """Create the folder if need be, and keep other writers out.

    Drafts of the files that match the patterns were left by a kill, and are deleted.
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
