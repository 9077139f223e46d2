"""A state folder: the model with its source positions, under a lock."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple, Self

from filelock import FileLock, Timeout

from streamspec.core.estimator import AnyEstimator, Estimator
from streamspec.core.loading import load_with_notes
from streamspec.core.snapshot import Snapshot
from streamspec.errors import BadFile, DamagedFile
from streamspec.pipeline.manifest import read_published, read_settings, write_published
from streamspec.pipeline.origins import LocatedEvent, Origins
from streamspec.pipeline.outbox import Outbox
from streamspec.pipeline.published import Published
from streamspec.storage import history
from streamspec.storage.files import MODEL_FILE, model_file
from streamspec.storage.sharing import delete_if_free

REJECTED_FILE = "rejected.jsonl"
OUTBOX_FILE = "outbox.sqlite"
STATE_FILES = (MODEL_FILE, REJECTED_FILE, OUTBOX_FILE, history.HISTORY_FOLDER)
DEFAULT_KEEP = 8

log = logging.getLogger(__name__)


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
    # The `time` of the latest rollback, and the names of the checkpoints that are `abandoned`.
    rollback: dict[str, Any] = field(default_factory=dict)
    unsent_event: int = 0  # the number of a "restored" event that no run has passed on yet

    @classmethod
    def read(cls, path: Path, device: str | None = None) -> Self:
        """Open a folder or a model file. No lock is needed, since writes are atomic."""
        if not model_file(path).exists() and not history.has_checkpoint(path):
            raise BadFile(f"there is no model at {path}: `streamspec learn --state` makes one")
        model, notes = load_with_notes(path, device)
        return cls(model, **{name: notes[name] for name in _NOTES if name in notes})

    def write(self, folder: Path) -> None:
        """Replace the model file of a locked state folder, and thin the earlier checkpoints."""
        self.append(folder)
        abandoned = self.rollback.get("abandoned", ())  # these stay a while, for an undo
        if time.time() - self.rollback.get("time", 0) > history.HORIZON.total_seconds():
            history.delete(folder, abandoned)
        history.thin(folder, read_settings(folder).get("keep", DEFAULT_KEEP), spared=abandoned)

    def append(self, folder: Path) -> history.CheckpointFile | None:
        """Replace the model file, and delete nothing. Return the one before, in the history."""
        notes = {name: getattr(self, name) for name in _NOTES if getattr(self, name)}
        notes = {"positions": self.positions, "options": self.options} | notes
        replaced = history.keep_current(folder)
        write_published(folder, Published.by(self.estimator), self.rollback)
        self.estimator.save(folder / MODEL_FILE, notes)  # the step that commits
        self.estimator._forget_edits()
        return replaced

    def take_over(self, folder: Path, number: int, current: "Checkpoint | None") -> None:
        """Prepare this earlier checkpoint, of this number, to follow the folder's current one.

        That one is None if it cannot be read. Nothing is written.
        """
        published = Published.by(current.estimator) if current else read_published(folder)[0]
        if published is None:
            log.warning("%s has lost its record of the latest ids, so some may be reused", folder)
            published = Published.by(self.estimator)
        published.pass_to(self.estimator, current.estimator if current else None)
        self.unsent_event = self.estimator._learner.engine.log.n_events
        self.edits = current.edits if current else self.edits
        earlier = self.rollback.get("abandoned", ())
        files = history.list_files(folder)
        abandoned = [file.name for file in files if file.number > number or file.name in earlier]
        self.rollback = {"time": int(time.time()), "abandoned": abandoned}

    def write_restored(self, folder: Path, replaces_damaged: bool) -> Path | None:
        """Write a checkpoint after `take_over`, and return where the file that it replaces is."""
        drop_unsaved_events(folder, self.unsent_event - 1)
        replaced = self.append(folder)
        if replaced is None:
            return None
        return history.mark_damaged(folder, replaced) if replaces_damaged else replaced.path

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


_NOTES = [each.name for each in fields(Checkpoint) if each.name != "model"]


def open_state(folder: Path, device: str | None = None) -> Checkpoint | None:
    """Return the checkpoint that a run goes on from, or None if the locked folder is new.

    If the newest is damaged or missing, it is set aside, and the one before takes its place.
    """
    if not history.has_checkpoint(folder):
        return None
    checkpoint, file, damaged = _read_newest_sound(folder, device)
    if file.path == folder / MODEL_FILE:
        return checkpoint
    checkpoint.take_over(folder, file.number, None)
    aside = checkpoint.write_restored(folder, replaces_damaged=True)
    for each in damaged:
        if each.path != folder / MODEL_FILE:
            log.warning("%s is damaged too", history.mark_damaged(folder, each))
    log.warning(
        "%s %s. Going on from checkpoint %d, of %s, at record %s. The records since are read "
        "again from the sources that still have them",
        folder / MODEL_FILE,
        f"was damaged, and is now {aside}" if aside else "was missing",
        file.number,
        history.format_time(file.saved),
        f"{checkpoint.estimator.n_seen:,}",
    )
    return checkpoint


def peek_state(folder: Path | None) -> Checkpoint | None:
    """Return the checkpoint that `open_state` would find, without a lock and without writing."""
    if not folder or not history.has_checkpoint(folder):
        return None
    return _read_newest_sound(folder, "cpu")[0]


def _read_newest_sound(
    folder: Path, device: str | None
) -> tuple[Checkpoint, history.CheckpointFile, list[history.CheckpointFile]]:
    """Return the newest checkpoint that a run can go on from, its file, and the damaged ones."""
    abandoned = read_published(folder)[1].get("abandoned", ())
    damaged: list[history.CheckpointFile] = []
    problem = f"{folder / MODEL_FILE} is missing"
    for file in history.list_files(folder):
        is_current = file.path == folder / MODEL_FILE
        if is_current or not (file.is_damaged or file.name in abandoned):
            try:
                return Checkpoint.read(file.path, device), file, damaged
            except DamagedFile as error:
                damaged.append(file)
                problem = error.problem if is_current else problem
    raise DamagedFile(
        problem,
        f"No earlier checkpoint can take its place: restore {folder} from a backup, "
        "or use a new --state",
    )


def drop_unsaved_events(folder: Path, last_saved: int) -> None:
    """Drop the messages that a crash left in the outbox, before other events take their numbers."""
    if (folder / OUTBOX_FILE).exists():
        Outbox(folder / OUTBOX_FILE, last_saved).close()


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
            for draft in (*folder.glob(f".{pattern}.*.draft"), *folder.glob(f"{pattern}/.*.draft")):
                delete_if_free(draft)
        yield
