"""Requests to curate the model in a state folder, whether or not a run holds its lock.

A request is a file in the folder. Whoever has the lock applies it, writes its name and outcome
into the checkpoint along with the model, and only then deletes it. So a request is applied once
however a process ends, and requests that race are applied one after the other.
"""

import json
import logging
import secrets
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from streamspec.errors import BadFile
from streamspec.pipeline.folder import STATE_FILES, Checkpoint, drop_unsaved_events, locked
from streamspec.pipeline.published import last_event_number
from streamspec.storage.atomic import SHARED, write_atomically
from streamspec.storage.sharing import delete_if_free
from streamspec.topics.curation.choices import Edit

MAX_AT_ONCE, MAX_OUTCOMES = 32, 128
"""So many requests go into one checkpoint, which remembers the outcomes of so many."""
POLL_SECONDS = 0.05

log = logging.getLogger(__name__)


def submit(folder: Path, edits: Sequence[Edit]) -> Path:
    """Leave a request in a state folder. Its edits will all be applied, or none."""
    request = folder / f"edit-{time.time_ns():020d}-{secrets.token_hex(4)}.json"
    write_atomically(request, json.dumps(edits).encode(), SHARED)
    return request


def list_requests(folder: Path) -> list[Path]:
    """List the oldest of the requests that wait in a state folder."""
    return sorted(folder.glob("edit-*-*.json"))[:MAX_AT_ONCE]


def apply_requests(checkpoint: Checkpoint, requests: Sequence[Path]) -> None:
    """Apply those that the checkpoint has not, and note in it what became of each."""
    model = checkpoint.estimator
    for request in requests:
        if request.name in checkpoint.edits:  # a kill came between the checkpoint and the deletion
            continue
        model._learner.collect()
        n_events = model._learner.engine.log.n_events
        try:
            model._edit([Edit(*edit) for edit in json.loads(request.read_bytes())])
        except (ValueError, TypeError, OSError) as error:
            log.info("refused an edit: %s", error)
            checkpoint.edits[request.name] = {"error": str(error)}
        else:
            checkpoint.edits[request.name] = {
                "events": [n_events, model._learner.engine.log.n_events]
            }
    for name in list(checkpoint.edits)[:-MAX_OUTCOMES]:
        del checkpoint.edits[name]


def delete_requests(requests: Sequence[Path]) -> None:
    """Delete requests that a written checkpoint holds, which tells their senders so."""
    for request in requests:
        delete_if_free(request)


def wait_for(request: Path, seconds: float) -> bool:
    """Wait until a request has been applied, by this process if the lock is free. Say if it was."""
    folder, deadline = request.parent, time.monotonic() + seconds
    while request.exists():
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(folder, *STATE_FILES))
            except BadFile:
                if time.monotonic() > deadline:
                    return False
                time.sleep(POLL_SECONDS)
                continue
            checkpoint, requests = Checkpoint.read(folder), list_requests(folder)
            drop_unsaved_events(folder, last_event_number(checkpoint.estimator))
            apply_requests(checkpoint, requests)
            checkpoint.write(folder)
            delete_requests(requests)
    return True
