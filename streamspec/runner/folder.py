"""A state folder: the model with its source positions, and the records that were set aside."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from streamspec.errors import BadFile
from streamspec.models.lifecycle import Estimator
from streamspec.models.loading import load_with_notes
from streamspec.runner.source import Record
from streamspec.storage.atomic import PRIVATE
from streamspec.storage.files import MODEL_FILE

REJECTED_FILE = "rejected.jsonl"
REJECTED_BYTES = 10_000_000
EXCERPT = 2000


@dataclass
class Checkpoint:
    """What is written together, so that no record is lost or counted twice."""

    model: Any
    positions: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # how records are read

    @classmethod
    def read(cls, path: Path, device: str | None = None) -> "Checkpoint":
        """From a state folder or a model file. No lock is needed, since writes are atomic."""
        if not (path / MODEL_FILE if path.is_dir() else path).exists():
            raise BadFile(f"there is no model at {path}: `streamspec learn --state` makes one")
        model, notes = load_with_notes(path, device)
        return cls(model, notes.get("positions", {}), notes.get("options", {}))

    @property
    def estimator(self) -> Estimator[Any, Any]:
        if not isinstance(self.model, Estimator):
            raise BadFile("a snapshot holds no sketches, so it can neither learn nor merge")
        return self.model


class StateFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.rejected_path = path, path / REJECTED_FILE
        self._rejected = bytearray()

    @classmethod
    @contextmanager
    def locked(cls, path: Path) -> Iterator["StateFolder"]:
        """Create the folder if need be, and keep other writers out."""
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(path / ".lock", timeout=0).acquire()
        except Timeout:
            raise BadFile(f"another streamspec process is writing to {path}") from None
        with lock:
            for draft in path.glob(f".{MODEL_FILE}.*.draft"):  # left by a kill in mid-write
                draft.unlink()
            yield cls(path)

    @property
    def has_model(self) -> bool:
        return (self.path / MODEL_FILE).exists()

    def set_aside(self, record: Record, reason: str) -> None:
        """Note a bad record, to be written with the next checkpoint."""
        if len(self._rejected) < REJECTED_BYTES:
            value = record.value if isinstance(record.value, str) else json.dumps(record.value)
            entry = {"position": record.where, "reason": reason, "record": value[:EXCERPT]}
            self._rejected += json.dumps(entry).encode() + b"\n"

    def write(self, checkpoint: Checkpoint) -> None:
        # Rejections go first: a crash in between repeats them, where the other order loses them.
        if self._rejected:
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
            with os.fdopen(os.open(self.rejected_path, flags, PRIVATE), "ab") as file:
                room = max(REJECTED_BYTES - file.tell(), 0)
                file.write(self._rejected[: self._rejected.rfind(b"\n", 0, room) + 1])
            self._rejected.clear()
        notes = {"positions": checkpoint.positions, "options": checkpoint.options}
        checkpoint.estimator.save(self.path / MODEL_FILE, notes)
