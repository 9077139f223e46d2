"""An export folder: numbered snapshots, and a pointer to the latest.

The folder belongs to a lineage, which is a random name that a model passes on to its copies,
resizes and merges. So a mistyped `--state` cannot replace a long-trained model with a new one.
"""

import hashlib
import json
import re
import secrets
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypedDict, cast

import numpy as np
from numpy.typing import NDArray

from streamspec.core.algorithm import SnapshotT
from streamspec.core.estimator import AnyEstimator, Estimator
from streamspec.core.learner import Learner
from streamspec.core.loading import load
from streamspec.core.registry import get_task
from streamspec.core.snapshot import Snapshot
from streamspec.errors import BadFile, FileInUse
from streamspec.pipeline.folder import Checkpoint
from streamspec.pipeline.manifest import update_settings
from streamspec.storage.atomic import SHARED, write_atomically
from streamspec.storage.files import LATEST_FILE, MODEL_FILE
from streamspec.storage.sharing import delete_if_free, read_bytes

EXPORT_VERSION = 1
EXPORTED_FILES = ("snapshot-*", LATEST_FILE)
SIGNIFICANT_DIGITS = 7
_FORMATS = ("safetensors", "json")
_SNAPSHOT_NAME = re.compile(r"snapshot-(\d+)\.(?:json|safetensors)")
_NONEMPTY_USERS = re.compile(rb'"users":\[[^\]]')


class ExportPointer(TypedDict):
    """The content of `latest.json`."""

    export_format: int
    lineage: str
    number: int
    created: str
    n_seen: int
    ready: bool
    safetensors: str  # the names of the snapshot's two files
    json: str
    sha256: dict[str, str]  # of each, by its format


class Exporter:
    """Publishes snapshots to a folder, and keeps the latest `keep` of them.

    With `users`, a snapshot of votes or ratings includes what is known of each user.
    """

    def __init__(self, folder: Path, keep: int, users: bool = False, lineage: str = "") -> None:
        self.folder = folder
        self._keep, self._includes_users, self._lineage = keep, users, lineage
        self._must_purge_users = not users  # an earlier run may have been asked to export them

    def note_in(self, state: Path) -> None:
        """Tell a state folder of this export, so that a rollback can publish there."""
        paths = {"state": str(state.resolve()), "folder": str(self.folder.resolve())}
        update_settings(state, export=paths | {"keep": self._keep, "users": self._includes_users})

    def publish(self, snapshot: Any) -> ExportPointer:
        """Write the files and then the pointer, unless it points at this model. Return it."""
        if self._includes_users:
            snapshot = snapshot.sharing_users()
        snapshot = snapshot.shareable()
        data = {"export_format": EXPORT_VERSION} | snapshot.portable() | snapshot.changes()
        content = json.dumps(data, separators=(",", ":"), default=_array_to_lists).encode()
        pointer = self._find_pointer_to(content) or self._write(snapshot, content)
        self._delete_old_snapshots(pointer["number"])
        return pointer

    def _find_pointer_to(self, content: bytes) -> ExportPointer | None:
        """Return the folder's pointer, if it leads to undamaged files of this JSON content."""
        try:
            pointer = _read_pointer(self.folder)
            is_current = (
                pointer["lineage"] == self._lineage
                and pointer["sha256"]["json"] == _sha256(content)
                and pointer["sha256"] == self._hash_files(pointer)
            )
        except (OSError, ValueError, LookupError, TypeError):
            return None
        return cast(ExportPointer, pointer) if is_current else None

    def _write(self, snapshot: Snapshot, content: bytes) -> ExportPointer:
        numbers = [number for number, _ in list_snapshot_files(self.folder)]
        pointed_at = _read_pointer(self.folder).get("number")  # its files may have been deleted
        number = max([*numbers, pointed_at if isinstance(pointed_at, int) else 0]) + 1
        names = {suffix: _file_name(number, suffix) for suffix in _FORMATS}
        snapshot.save(self.folder / names["safetensors"])
        write_atomically(self.folder / names["json"], content, SHARED)
        pointer = ExportPointer(
            export_format=EXPORT_VERSION,
            lineage=self._lineage,
            number=number,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            n_seen=snapshot.n_seen,
            ready=snapshot.ready,
            safetensors=names["safetensors"],
            json=names["json"],
            sha256=self._hash_files(names),
        )
        line = json.dumps(pointer).encode() + b"\n"
        try:
            write_atomically(self.folder / LATEST_FILE, line, SHARED)
        except FileInUse:  # or the files of every further try would pile up
            for name in names.values():
                delete_if_free(self.folder / name)
            raise
        return pointer

    def _hash_files(self, names: Mapping[str, str]) -> dict[str, str]:
        return {suffix: _sha256((self.folder / names[suffix]).read_bytes()) for suffix in _FORMATS}

    def _delete_old_snapshots(self, current: int) -> None:
        files = list_snapshot_files(self.folder)
        kept = sorted({number for number, _ in files})[-self._keep :]
        if self._must_purge_users:
            kept = [number for number in kept if self._is_without_users(number)]
        unwanted = [path for number, path in files if number not in kept and number != current]
        for path in unwanted:
            delete_if_free(path)
        self._must_purge_users &= any(path.exists() for path in unwanted)

    def _is_without_users(self, number: int) -> bool:
        # A search is far quicker than parsing, and safe since a quote inside a string is escaped.
        path = self.folder / _file_name(number, "json")
        return path.exists() and not _NONEMPTY_USERS.search(path.read_bytes())


def preview(model: Estimator[Any, Any, SnapshotT], may_solve: bool = True) -> SnapshotT:
    """Return the most recent model that has the current ids, which is worked out on a copy.

    An id or an event's number that only a copy had given out would later mean something else.
    So if a refresh would change the ids, the copy is only flushed, as it is without `may_solve`.

    A model that follows drift is current as it is, and its export must predict just as it does.
    """
    if not model.n_unsolved or get_task(model.family).follows_drift:
        return model.snapshot()
    for step in (Learner.refresh, Learner.flush) if may_solve else (Learner.flush,):
        ahead = copy(model)
        step(ahead._learner)
        if ahead._current().ids == model._current().ids:
            engine = ahead._learner.engine
            log = replace(engine.log, events=model._learner.engine.log.events)
            ahead._learner.engine = replace(engine, log=log)
            return ahead.snapshot()
    return model.snapshot()


def choose_lineage(
    folder: Path, checkpoint: Checkpoint, state: Path | None, may_replace: bool
) -> str:
    """Return the lineage under which a model is to publish, and give it one if it has none.

    Raises `BadFile` if the folder holds another model's snapshots, unless it may replace them.
    """
    model, pointer = checkpoint.estimator, _read_pointer(folder)
    learner = model._learner
    if pointer.get("lineage") in learner.lineages:
        return str(pointer["lineage"])
    if pointer and not may_replace and ("lineage" in pointer or not _continues(model, folder)):
        raise BadFile(
            f"{folder} holds the snapshots of another model, which has learnt "
            f"{pointer['n_seen']:,} records. Check --state, or publish this model in its place "
            "with --replace-export"
        )
    if not learner.lineages:
        # It is drawn only for an export, so that other runs are repeatable to the last bit.
        learner.lineages = (secrets.token_hex(8),)
        if state and (state / MODEL_FILE).exists():  # the run may have nothing else to save
            checkpoint.write(state)
    return learner.lineages[0]


def read_lineage(folder: Path) -> str:
    """Return the lineage that an export folder belongs to, or "" if there is none."""
    return str(_read_pointer(folder).get("lineage", "")) if folder.is_dir() else ""


def snapshot_number(path: Path) -> int | None:
    """Return the number in the name of a snapshot's file, or None for any other file."""
    match = _SNAPSHOT_NAME.fullmatch(path.name)
    return int(match[1]) if match else None


def list_snapshot_files(folder: Path) -> list[tuple[int, Path]]:
    """List the snapshots' files with their numbers, newest first."""
    files = ((snapshot_number(path), path) for path in folder.iterdir())
    return sorted(((number, path) for number, path in files if number is not None), reverse=True)


def _continues(model: AnyEstimator, folder: Path) -> bool:
    """Say whether an export that names no lineage shows an earlier stage of this model."""
    exported = load(folder)
    if exported.family != model.family or exported.n_seen > model.n_seen:
        return False
    events = {event.number: (event.kind, event.n_seen) for event in model.events}
    return all(
        events[event.number] == (event.kind, event.n_seen)
        for event in exported.events
        if event.number in events
    )


def _read_pointer(folder: Path) -> dict[str, Any]:
    """Read `latest.json`. A missing or damaged one, on which no reader depends, gives {}."""
    try:
        pointer = json.loads(read_bytes(folder / LATEST_FILE))
    except (FileNotFoundError, ValueError):
        return {}
    return pointer if isinstance(pointer, dict) and "n_seen" in pointer else {}


def _file_name(number: int, suffix: str) -> str:
    return f"snapshot-{number:08d}.{suffix}"


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _array_to_lists(array: NDArray[Any]) -> object:
    """Convert an array for `json.dumps`, with its floats rounded to `SIGNIFICANT_DIGITS`."""
    if array.ndim > 1:
        return list(array)  # each row comes back here, which gives other threads their turn
    if array.dtype.kind != "f":
        return array.tolist()
    values = array.astype(np.float64)
    scale = 10 ** (SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(np.abs(values) + 1e-200)))
    return (np.round(values * scale) / scale).tolist()
