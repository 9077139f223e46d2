"""A model file: safetensors with a format version, a JSON description and a SHA-256."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from streamspec.errors import BadFile, DamagedFile
from streamspec.storage.atomic import write_atomically
from streamspec.storage.codec import decode, encode
from streamspec.storage.sharing import read_bytes, when_free

FORMAT_VERSION = 6
MODEL_FILE = "model.safetensors"
"""The name of the model inside a state folder."""
LATEST_FILE = "latest.json"
"""The pointer to the newest snapshot in an export folder."""


def model_file(path: Path) -> Path:
    """Resolve a path to a file: itself, a state folder's model, or an export's latest snapshot."""
    if not path.is_dir():
        return path
    if (path / MODEL_FILE).exists() or not (path / LATEST_FILE).exists():
        return path / MODEL_FILE
    try:
        return path / Path(json.loads(read_bytes(path / LATEST_FILE))["safetensors"]).name
    except (ValueError, LookupError, TypeError) as error:
        raise BadFile(f"{path / LATEST_FILE} is damaged: it names no snapshot") from error


def write(path: Path, sections: dict[str, Any], notes: dict[str, Any], mode: int) -> None:
    """Store `sections`, which hold storable objects, beside `notes`, which are plain JSON."""
    arrays: dict[str, Any] = {}
    encoded = {name: encode(value, arrays, name) for name, value in sections.items()}
    content = json.dumps({"sections": encoded, "notes": notes}, separators=(",", ":"))
    # As a tensor, because a vocabulary can outgrow the limit on a safetensors header.
    arrays["content"] = np.frombuffer(content.encode(), np.uint8)
    header = {"streamspec_format": str(FORMAT_VERSION), "sha256": _digest(arrays)}
    write_atomically(path, safetensors.numpy.save(arrays, header), mode)


def read(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the sections and the notes that `write` stored."""
    header, arrays = when_free(path, lambda: _copy_tensors(path))
    if header.get("sha256") != _digest(arrays):
        raise DamagedFile(f"{path} is damaged: its checksum does not match its content")
    content = json.loads(arrays["content"].tobytes())
    try:
        sections = {name: decode(data, arrays) for name, data in content["sections"].items()}
    except KeyError as tag:
        raise BadFile(f"{path} holds a {tag}, which is unknown here: upgrade streamspec") from None
    return sections, content["notes"]


def _copy_tensors(path: Path) -> tuple[dict[str, str], dict[str, Any]]:
    """Return a file's metadata and copies of its tensors, so that nothing keeps it open."""
    # safetensors calls every failure to open "not found". On Windows this handle also keeps the
    # file from being replaced before safetensors has opened it.
    with path.open("rb"):
        try:
            with safe_open(path, "numpy") as file:
                header = file.metadata() or {}
                _check_version(path, header.get("streamspec_format", ""))
                return header, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (SafetensorError, TypeError) as error:
            raise DamagedFile(f"{path} is truncated, damaged or not a model: {error}") from error


def _check_version(path: Path, version: str) -> None:
    if not version.isdecimal():
        raise DamagedFile(f"{path} is damaged or not a streamspec model: it has no format version")
    if int(version) > FORMAT_VERSION:
        raise BadFile(
            f"{path} has format version {version}, newer than the {FORMAT_VERSION} "
            "that this release reads: upgrade streamspec"
        )
    if int(version) < 1:
        raise DamagedFile(f"{path} is damaged: there is no format version {version}")


def _digest(arrays: dict[str, Any]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {list(array.shape)}".encode())
        digest.update(array.reshape(-1))
    return digest.hexdigest()
