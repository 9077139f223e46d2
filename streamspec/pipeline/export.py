"""An export folder: numbered snapshots, and a pointer to the latest."""

import dataclasses
import hashlib
import json
import re
import secrets
from copy import copy
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from streamspec.core.algorithm import SnapshotT
from streamspec.core.estimator import Estimator
from streamspec.core.learner import Learner
from streamspec.core.loading import load
from streamspec.core.snapshot import Snapshot
from streamspec.errors import BadFile
from streamspec.pipeline.folder import Checkpoint
from streamspec.storage.atomic import SHARED, write_atomically
from streamspec.storage.files import LATEST_FILE, MODEL_FILE

EXPORT_VERSION = 1
EXPORTED_FILES = ("snapshot-*", LATEST_FILE)
DIGITS = 7
_NAME = re.compile(r"snapshot-(\d+)\.(?:json|safetensors)")


def number_of(path: Path) -> int | None:
    return int(match[1]) if (match := _NAME.fullmatch(path.name)) else None


def numbered(folder: Path) -> list[tuple[int, Path]]:
    """The snapshots' files, newest first."""
    found = ((number_of(path), path) for path in folder.iterdir())
    return sorted(((number, path) for number, path in found if number is not None), reverse=True)


def preview(model: Estimator[Any, Any, SnapshotT]) -> SnapshotT:
    """Return the most recent model that has the current ids, which is worked out on a copy.

    An id or an event's number that only a copy had given out would later mean something else.
    """
    for step in (Learner.refresh, Learner.flush) if model.n_unsolved else ():
        ahead = copy(model)
        step(ahead._learner)
        if ahead._current().ids == model._current().ids:
            return dataclasses.replace(ahead.snapshot(), events=model.events)
    return model.snapshot()


def claim(folder: Path, checkpoint: Checkpoint, state: Path | None, replace: bool) -> str:
    """The lineage under which a model may publish to a folder. Another model's is refused."""
    model, pointer = checkpoint.estimator, _pointer(folder)
    if pointer.get("lineage") in model._learner.lineages:
        return str(pointer["lineage"])
    if pointer and not replace and ("lineage" in pointer or not _continues(model, folder)):
        raise BadFile(
            f"{folder} holds the snapshots of another model, which has learnt "
            f"{pointer['n_seen']:,} records. Check --state, or publish this model in its place "
            "with --replace-export"
        )
    if not model._learner.lineages:
        model._learner.lineages = (secrets.token_hex(8),)  # only here, so other runs are repeatable
        if state and (state / MODEL_FILE).exists():  # it may have nothing else to save
            checkpoint.write(state)
    return model._learner.lineages[0]


def _continues(model: Estimator[Any, Any, Any], folder: Path) -> bool:
    """For an export that names no lineage: whether it shows an earlier stage of this model."""
    stage = load(folder)
    events = {event.number: (event.kind, event.n_seen) for event in model.events}
    shared = (event for event in stage.events if event.number in events)
    return (
        stage.family == model.family
        and stage.n_seen <= model.n_seen
        and all(events[event.number] == (event.kind, event.n_seen) for event in shared)
    )


def _pointer(folder: Path) -> dict[str, Any]:
    """Empty if it is missing or damaged, in which case no reader depends on it."""
    try:
        pointer = json.loads((folder / LATEST_FILE).read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return pointer if isinstance(pointer, dict) and "n_seen" in pointer else {}


class Exporter:
    def __init__(self, folder: Path, keep: int, users: bool = False, lineage: str = "") -> None:
        self.folder, self._keep, self._users, self._lineage = folder, keep, users, lineage
        self._may_hold_unwanted_users = not users

    def publish(self, snapshot: Any) -> dict[str, Any]:
        """Write the files and then the pointer, unless it points at this model. Returns it."""
        snapshot = (snapshot.sharing_users() if self._users else snapshot).shareable()
        data = {"export_format": EXPORT_VERSION} | snapshot.portable() | snapshot.changes()
        content = json.dumps(data, separators=(",", ":"), default=_plain).encode()
        pointer = self._current(content) or self._write(snapshot, content)
        files = numbered(self.folder)
        kept = sorted({number for number, _ in files})[-self._keep :]
        if self._may_hold_unwanted_users:  # an earlier run may have been asked to export them
            kept = [number for number in kept if self._is_without_users(number)]
            self._may_hold_unwanted_users = False
        for number, path in files:
            if number not in kept and number != pointer["number"]:
                path.unlink(missing_ok=True)
        return pointer

    def _is_without_users(self, number: int) -> bool:
        """A search is far quicker than parsing, and a quote inside a JSON string is escaped."""
        path = self.folder / f"snapshot-{number:08d}.json"
        return path.exists() and not re.search(rb'"users":\[[^\]]', path.read_bytes())

    def _current(self, content: bytes) -> dict[str, Any] | None:
        """The pointer, if it leads to whole files of this content."""
        try:
            pointer = _pointer(self.folder)
            same = (pointer["sha256"]["json"], pointer["lineage"]) == (
                _digest(content),
                self._lineage,
            )
            return pointer if same and pointer["sha256"] == self._digests(pointer) else None
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def _write(self, snapshot: Snapshot, content: bytes) -> dict[str, Any]:
        number = max((number for number, _ in numbered(self.folder)), default=0) + 1
        names = {kind: f"snapshot-{number:08d}.{kind}" for kind in ("safetensors", "json")}
        snapshot.save(self.folder / names["safetensors"])
        write_atomically(self.folder / names["json"], content, SHARED)
        pointer = {
            "export_format": EXPORT_VERSION,
            "lineage": self._lineage,
            "number": number,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "n_seen": snapshot.n_seen,
            "ready": snapshot.ready,
            **names,
            "sha256": self._digests(names),
        }
        write_atomically(self.folder / LATEST_FILE, json.dumps(pointer).encode() + b"\n", SHARED)
        return pointer

    def _digests(self, names: dict[str, Any]) -> dict[str, str]:
        kinds = ("safetensors", "json")
        return {kind: _digest((self.folder / names[kind]).read_bytes()) for kind in kinds}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _plain(array: Any) -> Any:
    """An array as lists. A matrix goes row by row, so that other threads get their turn."""
    if array.ndim > 1:
        return list(array)
    if array.dtype.kind != "f":
        return array.tolist()
    values = array.astype(np.float64)
    scale = 10 ** (DIGITS - 1 - np.floor(np.log10(np.abs(values) + 1e-200)))
    return (np.round(values * scale) / scale).tolist()
