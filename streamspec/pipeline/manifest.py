"""What a state folder knows apart from its checkpoints: two small JSON files beside them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streamspec.pipeline.published import Published
from streamspec.storage.atomic import PRIVATE, write_atomically
from streamspec.storage.codec import decode, encode
from streamspec.storage.history import HISTORY_FOLDER
from streamspec.storage.sharing import read_bytes

PUBLISHED_FILE, SETTINGS_FILE = "published.json", "settings.json"


def write_published(folder: Path, published: Published, rollback: Mapping[str, Any]) -> None:
    """Note what the next checkpoint has published, and its note of the latest rollback."""
    _write(folder, PUBLISHED_FILE, {"published": encode(published, {}, ""), "rollback": rollback})


def read_published(folder: Path) -> tuple[Published | None, dict[str, Any]]:
    """Return what `write_published` noted last, or nothing if its file is missing or damaged."""
    data = _read(folder, PUBLISHED_FILE)
    try:
        return decode(data["published"], {}), data["rollback"]
    except (KeyError, TypeError):
        return None, {}


def read_settings(folder: Path) -> dict[str, Any]:
    """Return what the folder's runs have noted for its other writers, such as `curate`."""
    return _read(folder, SETTINGS_FILE)


def update_settings(folder: Path, **settings: Any) -> None:
    """Change some of those settings."""
    _write(folder, SETTINGS_FILE, read_settings(folder) | settings)


def _read(folder: Path, name: str) -> dict[str, Any]:
    try:
        data = json.loads(read_bytes(folder / HISTORY_FOLDER / name))
    except (FileNotFoundError, ValueError):
        return {}
    return data if isinstance(data, dict) else {}


def _write(folder: Path, name: str, data: dict[str, Any]) -> None:
    """Replace a file, unless it has this content already, as it mostly does."""
    if data != _read(folder, name):
        (folder / HISTORY_FOLDER).mkdir(exist_ok=True)
        write_atomically(folder / HISTORY_FOLDER / name, json.dumps(data).encode() + b"\n", PRIVATE)
