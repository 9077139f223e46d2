"""Open what `save` wrote."""

import os
from pathlib import Path
from typing import Any

from streamspec.core.estimator import ESTIMATOR_CLASSES
from streamspec.core.registry import import_estimators
from streamspec.errors import BadFile, DamagedFile
from streamspec.solvers.device import usable_device
from streamspec.storage import files
from streamspec.storage.history import list_kept


def load(path: str | os.PathLike[str], *, device: str | None = None) -> Any:
    """Open a saved estimator or snapshot. Loading never unpickles.

    Parameters
    ----------
    path : str or path
        A file that `save` wrote, a state folder, or an export folder.
    device : {"auto", "cpu", "cuda"}, optional
        Replaces the saved setting, for a model that has moved to another machine.

    Returns
    -------
    Estimator or Snapshot
        Whichever was saved. An export folder gives its latest snapshot.

    Raises
    ------
    BadFile
        If the file is damaged, is not a model, or comes from a newer release.

    Examples
    --------
    >>> import streamspec, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     streamspec.AnchorTopics(n_topics=5).save(f"{folder}/topics.safetensors")
    ...     streamspec.load(f"{folder}/topics.safetensors").n_topics
    5
    """
    return load_with_notes(Path(path), device)[0]


def load_with_notes(path: Path, device: str | None = None) -> tuple[Any, dict[str, Any]]:
    """Open a saved model, and return it with the notes that were saved beside it."""
    import_estimators()
    sections, notes = _read_file(files.model_file(path))
    if "snapshot" in sections:
        return sections["snapshot"], notes
    if sections["kind"] not in ESTIMATOR_CLASSES:
        raise BadFile(f"{path} holds a {sections['kind']}: import its class, or upgrade streamspec")
    settings = dict(sections["settings"])
    if "device" in settings:
        settings["device"] = device or usable_device(settings["device"])
    model = ESTIMATOR_CLASSES[sections["kind"]](**settings)
    model._learner.restore(sections)
    return model, notes


def _read_file(file: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Read a model's file. If it is a state folder's and is lost, name the remedy."""
    try:
        return files.read(file)
    except (DamagedFile, FileNotFoundError) as error:
        folder = file.parent
        if file.name != files.MODEL_FILE or all(kept.is_damaged for kept in list_kept(folder)):
            raise
        problem = error.problem if isinstance(error, DamagedFile) else f"{file} is missing"
        raise DamagedFile(
            problem,
            "The next `streamspec learn` goes on from an earlier checkpoint. Or list "
            f"those with `streamspec checkpoints {folder}`, and choose one with `streamspec "
            "rollback`",
        ) from error
