"""A state folder: the model with its source positions, and the records that were set aside."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from streamspec.errors import BadFile
from streamspec.models.lifecycle import Estimator
from streamspec.models.loading import load_with_notes
from streamspec.runner.source import Record
from streamspec.storage.atomic import PRIVATE, write_atomically
from streamspec.storage.files import MODEL_FILE, model_file

REJECTED_FILE = "rejected.jsonl"
OWN_FILES = (MODEL_FILE, REJECTED_FILE)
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
        if not model_file(path).exists():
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
            for draft in chain(*(path.glob(f".{name}.*.draft") for name in OWN_FILES)):  # of a kill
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

    def write_rejected(self) -> None:
        """Add to the list of bad records those that it lacks, as far as there is room."""
        if self._rejected:
            listed = self.rejected_path.read_bytes() if self.rejected_path.exists() else b""
            lines = b"".join(dict.fromkeys((listed + self._rejected).splitlines(keepends=True)))
            lines = lines[: lines.rfind(b"\n", 0, REJECTED_BYTES) + 1]
            write_atomically(self.rejected_path, lines, PRIVATE)
            self._rejected.clear()

    def write(self, checkpoint: Checkpoint) -> None:
        self.write_rejected()  # first, so that no position passes a record that is not listed
        notes = {"positions": checkpoint.positions, "options": checkpoint.options}
        checkpoint.estimator.save(self.path / MODEL_FILE, notes)
