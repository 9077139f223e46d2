"""Replace a file so that a crash leaves either the old one or the new one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamspec.errors import FileInUse
from streamspec.storage.sharing import when_free

PRIVATE = 0o600
SHARED = 0o666  # narrowed by the umask


def write_atomically(path: Path, content: bytes, mode: int) -> None:
    """Replace a file by this content."""
    with replacing(path, mode) as draft, open(draft, "r+b") as file:  # noqa: PTH123
        file.write(content)


@contextmanager
def replacing(path: Path, mode: int) -> Iterator[Path]:
    """Provide an empty draft. Once it is written, force it to the disk and rename it."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.draft")
    try:
        draft.touch(mode, exist_ok=False)
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        when_free(path, lambda: draft.replace(path))
    except FileInUse:
        raise
    except OSError as error:  # a full disk names no file, and the draft's name would mislead
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    """Force a folder to the disk, without which a new name in it is not durable."""
    if os.name == "posix":
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
