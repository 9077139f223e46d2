"""Open what `save` wrote."""

import os
from pathlib import Path
from typing import Any

from streamspec.core.estimator import Estimator
from streamspec.errors import BadFile
from streamspec.experts import estimator  # noqa: F401
from streamspec.preferences import mixed, ranker  # noqa: F401
from streamspec.storage import files
from streamspec.topics import anchor, network, tensor  # noqa: F401 (they register classes)
from streamspec.topics.nmf import estimator as nmf  # noqa: F401
from streamspec.topics.persistent import estimator as persistent  # noqa: F401


def load(path: str | os.PathLike[str], *, device: str | None = None) -> Any:
    """Return the estimator or snapshot in a file, or the estimator in a state folder.

    `device` replaces the saved setting, for a model that has moved to another machine. Loading
    never unpickles.
    """
    return load_with_notes(Path(path), device)[0]


def load_with_notes(path: Path, device: str | None = None) -> tuple[Any, dict[str, Any]]:
    sections, notes = files.read(files.model_file(path))
    if "snapshot" in sections:
        return sections["snapshot"], notes
    if sections["kind"] not in Estimator.kinds:
        raise BadFile(f"{path} holds a {sections['kind']}: import its class, or upgrade streamspec")
    return Estimator._restore(sections, {"device": device} if device else {}), notes
