"""The earlier checkpoints of a state folder: their files, and which of them to keep.

A checkpoint joins them just before the next one replaces it, by a hard link. That writes no data,
and once the model's file has been replaced, no two checkpoints share a byte on the disk.
"""

import re
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from streamspec.storage.atomic import PRIVATE, replacing, sync_folder
from streamspec.storage.files import MODEL_FILE
from streamspec.storage.sharing import delete_if_free, when_free

HISTORY_FOLDER = "checkpoints"
HORIZON = timedelta(weeks=1)
"""Four or more kept checkpoints reach at least this far back."""
RESOLUTION = timedelta(minutes=5)
"""This is added to each age, or a high rate of checkpoints would spend the places on seconds."""

_TIME_FORMAT = "%Y%m%dT%H%M%S%z"
_FILE_NAME = re.compile(r"(\d+)-(\d{8}T\d{6}Z)(-damaged)?\.safetensors")


class CheckpointFile(NamedTuple):
    """The file of one checkpoint. The numbers rise in the order in which they were saved."""

    number: int
    saved: datetime
    path: Path
    is_damaged: bool = False  # as far as is known without reading it

    @property
    def name(self) -> str:
        """What identifies the checkpoint, wherever its file is."""
        return f"{self.number:08d}-{self.saved:%Y%m%dT%H%M%SZ}"


def list_kept(folder: Path) -> list[CheckpointFile]:
    """List the files in a state folder's history, newest first."""
    paths = (folder / HISTORY_FOLDER).glob("*.safetensors")
    files = (
        CheckpointFile(
            int(found[1]), datetime.strptime(found[2], _TIME_FORMAT), path, bool(found[3])
        )
        for path in paths
        if (found := _FILE_NAME.fullmatch(path.name))
    )
    return sorted(files, reverse=True)


def list_files(folder: Path) -> list[CheckpointFile]:
    """List each of a state folder's checkpoints once, newest first, from the model's own file."""
    kept, model = list_kept(folder), folder / MODEL_FILE
    if not model.exists():
        return kept
    with suppress(FileNotFoundError):  # a run may have deleted the file since it was listed
        if kept and model.samefile(kept[0].path):  # a write has got no further than the link
            return [kept[0]._replace(path=model), *kept[1:]]
    saved = datetime.fromtimestamp(int(model.stat().st_mtime), UTC)
    return [CheckpointFile(kept[0].number + 1 if kept else 1, saved, model), *kept]


def has_checkpoint(folder: Path) -> bool:
    """Say whether a folder has held a model, even if its newest file is missing."""
    return (folder / MODEL_FILE).exists() or bool(list_kept(folder))


def keep_current(folder: Path) -> CheckpointFile | None:
    """Put the model's file in the history, if there is one, and return it as it is there."""
    model = folder / MODEL_FILE
    if not model.exists():
        return None
    current = list_files(folder)[0]
    path = _path_of(folder, current)
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        try:
            path.hardlink_to(model)
        except OSError:  # FAT and many network file systems have no hard links
            with replacing(path, PRIVATE) as draft:
                shutil.copyfile(model, draft)
        sync_folder(path.parent)
    return current._replace(path=path)


def mark_damaged(folder: Path, file: CheckpointFile) -> Path:
    """Rename a file of the history, so that it is never used or deleted."""
    path = _path_of(folder, file._replace(is_damaged=True))
    return when_free(file.path, lambda: file.path.replace(path))


def delete(folder: Path, names: Collection[str]) -> None:
    """Delete the checkpoints of these names from the history, except the damaged ones."""
    for file in list_kept(folder):
        if file.name in names and not file.is_damaged:
            delete_if_free(file.path)


def thin(folder: Path, keep: int, spared: Collection[str]) -> None:
    """Delete checkpoints until `keep` are left, besides the damaged and those of these names."""
    files = [f for f in list_files(folder) if not f.is_damaged and f.name not in spared]
    while len(files) > keep:
        delete_if_free(files.pop(choose_to_drop([file.saved for file in files])).path)


def choose_to_drop(times: Sequence[datetime]) -> int:
    """Return the index of the checkpoint that is least needed, given their times, newest first.

    It is the one whose two neighbours are closest in the logarithm of their age. The two newest
    are not candidates. Once the oldest is beyond the horizon, neither is the next, so that it can
    grow old enough to take its place.

    >>> hours = [0, 0.1, 1, 20, 22, 24, 100]
    >>> hours[choose_to_drop([datetime(2024, 5, 17) - timedelta(hours=h) for h in hours])]
    22
    """
    ages = [max(times[0] - time, timedelta(0)) for time in times]  # a clock may have been set back
    candidates = range(2, len(ages) - (2 if ages[-1] >= HORIZON else 1))
    if not candidates or ages[-2] >= HORIZON:
        return len(ages) - 1
    return min(candidates, key=lambda i: (ages[i + 1] + RESOLUTION) / (ages[i - 1] + RESOLUTION))


def format_time(time: datetime) -> str:
    """Write a checkpoint's time for a message."""
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _path_of(folder: Path, file: CheckpointFile) -> Path:
    mark = "-damaged" if file.is_damaged else ""
    return folder / HISTORY_FOLDER / f"{file.name}{mark}.safetensors"
