"""List a state folder's checkpoints, and go back to one of them."""

import logging
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal, TypeAlias

from streamspec.core.loading import load_with_notes
from streamspec.errors import BadFile, DamagedFile
from streamspec.pipeline.export import EXPORTED_FILES, Exporter, preview, read_lineage
from streamspec.pipeline.folder import STATE_FILES, Checkpoint, locked
from streamspec.pipeline.manifest import read_published, read_settings
from streamspec.storage.files import MODEL_FILE
from streamspec.storage.history import format_time, has_checkpoint, list_files

Status: TypeAlias = Literal["current", "earlier", "abandoned", "damaged", "unreadable"]
Target: TypeAlias = int | datetime | timedelta

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CheckpointInfo:
    """One of the checkpoints that a state folder holds.

    Attributes
    ----------
    number : int
        Higher than the numbers of the folder's earlier checkpoints.
    saved : datetime
        When it was saved, in UTC.
    status : str
        "current" for the one that a run goes on from, and "earlier" for a stage on the way to it.
        One that a rollback has left behind is "abandoned". A "damaged" one cannot be used, and
        an "unreadable" one cannot be opened or needs a newer release, as a warning then says.
    n_seen, n_components : int or None
        The records that it had learnt, and its topics, groups or experts. None if it is damaged
        or unreadable.
    size : int
        The bytes of its file.
    path : Path
        That file, which `streamspec.load` opens.

    Examples
    --------
    See `list_checkpoints`.
    """

    number: int
    saved: datetime
    status: Status
    n_seen: int | None
    n_components: int | None
    size: int
    path: Path


@dataclass(frozen=True)
class Rollback:
    """What `roll_back` has done.

    Attributes
    ----------
    restored : CheckpointInfo
        The checkpoint that the model has gone back to.
    replaced : CheckpointInfo or None
        The one that was current, unless it was missing. A rollback to its number undoes this one.
    export : Path or None
        The folder in which the restored model has been published, if any.

    Examples
    --------
    See `roll_back`.
    """

    restored: CheckpointInfo
    replaced: CheckpointInfo | None
    export: Path | None


def list_checkpoints(state: str | os.PathLike[str]) -> list[CheckpointInfo]:
    """Read and check each checkpoint of a state folder. A run may be using the folder.

    Parameters
    ----------
    state : str or path
        The folder.

    Returns
    -------
    list of CheckpointInfo
        The newest first.

    Raises
    ------
    BadFile
        If it is no state folder.

    Examples
    --------
    >>> import streamspec, tempfile
    >>> model = streamspec.AnchorTopics(2, tokenizer=streamspec.Tokenizer())
    >>> texts = ["rocket orbit", "goal team", "rocket launch"]
    >>> often = {"checkpoint_every": 2, "checkpoint_seconds": 3600}
    >>> with tempfile.TemporaryDirectory() as state:
    ...     _ = streamspec.learn(model, texts, state=state, **often)
    ...     [(c.number, c.status, c.n_seen) for c in streamspec.list_checkpoints(state)]
    [(2, 'current', 3), (1, 'earlier', 2)]
    """
    folder = _check_folder(state)
    latest_rollback, listed = read_published(folder)[1], []
    for file in list_files(folder):
        status: Status = "earlier"
        size, n_seen, n_components = 0, None, None
        try:
            size = file.path.stat().st_size
            model, notes = load_with_notes(file.path, "cpu")
        except FileNotFoundError:  # a run has just deleted it
            continue
        except DamagedFile:
            status = "damaged"
        except (BadFile, OSError) as error:  # the other checkpoints may still be of use
            status = "unreadable"
            log.warning("checkpoint %d is unreadable: %s", file.number, error)
        else:
            n_seen, n_components = model.n_seen, len(Checkpoint(model).snapshot().ids)
            if file.path.name == MODEL_FILE:  # whose own note counts, if a rollback was cut short
                status, latest_rollback = "current", notes.get("rollback", {})
            elif file.name in latest_rollback.get("abandoned", ()):
                status = "abandoned"
        listed.append(
            CheckpointInfo(file.number, file.saved, status, n_seen, n_components, size, file.path)
        )
    return listed


def roll_back(
    state: str | os.PathLike[str],
    to: Target,
    *,
    skip: bool = False,
    export: str | os.PathLike[str] | None = None,
) -> Rollback:
    """Make an earlier checkpoint the current one, and publish it. No run may be using the folder.

    The model keeps its latest curation, and never again gives out an id or an event's number that
    it has used since. The checkpoints that it leaves behind are kept for a week.

    Parameters
    ----------
    state : str or path
        The state folder.
    to : int, datetime or timedelta
        A checkpoint's number. A date, or a time ago, stands for the newest sound checkpoint that
        was saved by then. A date without a time zone is in UTC.
    skip : bool, default False
        Whether to keep the current positions in the sources, so that the records since that
        checkpoint are left out. By default the next run reads them again.
    export : str or path, optional
        The model's export folder. By default it is the one that this state's runs last used.

    Returns
    -------
    Rollback
        The two checkpoints, and the export folder.

    Raises
    ------
    BadFile
        If a folder is in use, the checkpoint is damaged, or `export` is another model's.
    ValueError
        If there is no such checkpoint, or `skip` could count a record twice or leaves none out.

    Examples
    --------
    >>> import streamspec, tempfile
    >>> model = streamspec.AnchorTopics(2, tokenizer=streamspec.Tokenizer())
    >>> texts = ["rocket orbit", "goal team", "buy cheap pills"]
    >>> often = {"checkpoint_every": 2, "checkpoint_seconds": 3600}
    >>> with tempfile.TemporaryDirectory() as state:
    ...     _ = streamspec.learn(model, texts, state=state, **often)
    ...     done = streamspec.roll_back(state, 1, skip=True)
    ...     done.replaced.n_seen, streamspec.load(state).n_seen
    (3, 2)
    """
    if isinstance(to, bool) or not isinstance(to, Target):
        raise TypeError(f"to is a checkpoint's number, a datetime or a timedelta, not {to!r}")
    folder = _check_folder(state)
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(folder, *STATE_FILES))
        except BadFile as error:
            raise BadFile(f"{error}: stop it, roll back, and then start it again") from None
        listed = list_checkpoints(folder)
        target = _choose(listed, to)
        checkpoint = Checkpoint.read(target.path)
        current = Checkpoint.read(folder, "cpu") if listed[0].status == "current" else None
        if skip:
            _take_positions(checkpoint, target, current)
        checkpoint.take_over(folder, target.number, current)
        exporter = _open_export(folder, export, checkpoint, stack)
        replaced = listed[0] if listed[0].path == folder / MODEL_FILE else None
        aside = checkpoint.write_restored(folder, replaces_damaged=listed[0].status == "damaged")
        if replaced and aside:
            status: Status = "abandoned" if current else replaced.status
            replaced = replace(replaced, path=aside, status=status)
        # The same again, so that a fallback from the next checkpoint cannot undo the rollback.
        checkpoint.append(folder)
        if exporter:
            exporter.publish(preview(checkpoint.estimator))
    return Rollback(target, replaced, exporter.folder if exporter else None)


def _check_folder(state: str | os.PathLike[str]) -> Path:
    if not has_checkpoint(Path(state)):
        raise BadFile(f"{state} is no state folder: give the one that `learn --state` wrote")
    return Path(state)


def _choose(listed: Sequence[CheckpointInfo], to: Target) -> CheckpointInfo:
    """Find the checkpoint that a number or a time stands for."""
    if isinstance(to, int):
        target = next((each for each in listed if each.number == to), None)
        if not target:
            numbers = ", ".join(str(each.number) for each in reversed(listed))
            raise ValueError(f"there is no checkpoint {to}: the numbers are {numbers}")
    else:
        when = datetime.now(UTC) - to if isinstance(to, timedelta) else to
        when = when if when.tzinfo else when.replace(tzinfo=UTC)
        sound = [each for each in listed if each.status in ("current", "earlier")]
        target = next((each for each in sound if each.saved <= when), None)
        if not target:
            oldest = f": the oldest is of {format_time(sound[-1].saved)}" if sound else ""
            raise ValueError(f"no checkpoint is from {format_time(when)} or before{oldest}")
    if target.status == "current":
        raise ValueError(
            f"checkpoint {target.number}, of {format_time(target.saved)}, is the current one"
        )
    return target


def _take_positions(
    checkpoint: Checkpoint, target: CheckpointInfo, current: Checkpoint | None
) -> None:
    """Give a checkpoint the current positions, if they are past all that it has learnt."""
    if not current:
        raise ValueError(
            "--skip keeps the positions of the current checkpoint, which cannot be read. Roll "
            "back to the newest sound one first, and then further with --skip"
        )
    if target.status == "abandoned":
        raise ValueError(
            f"checkpoint {target.number} was abandoned by a rollback, so with --skip its records "
            "could count twice. Leave --skip out, or undo that rollback first"
        )
    if (current.positions, current.model.n_seen) == (checkpoint.positions, target.n_seen):
        raise ValueError(
            f"the current checkpoint has read no further than checkpoint {target.number}, so "
            "--skip would leave nothing out. If a rollback took it back, undo that first"
        )
    checkpoint.positions, checkpoint.options = current.positions, current.options


def _open_export(
    folder: Path, export: str | os.PathLike[str] | None, checkpoint: Checkpoint, stack: ExitStack
) -> Exporter | None:
    """Lock the given export folder, or else the one of the folder's runs if it is still theirs."""
    noted = read_settings(folder).get("export", {})
    lineages = checkpoint.estimator._learner.lineages
    if export is None:
        if noted.get("state") != str(folder.resolve()):  # a copy must not publish for its original
            return None
        if read_lineage(Path(noted["folder"])) not in lineages:
            return None
    path = Path(noted["folder"] if export is None else export)
    lineage = read_lineage(path)
    if lineage not in lineages:
        raise BadFile(f"{path} holds no export of this model: `learn --export` starts one")
    stack.enter_context(locked(path, *EXPORTED_FILES))
    if noted.get("folder") == str(path.resolve()):
        return Exporter(path, noted["keep"], noted["users"], lineage)
    return Exporter(path, sys.maxsize, lineage=lineage)  # the next run knows how many to keep
