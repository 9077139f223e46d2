"""The command `curate`: read its options as edits, and see them applied."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from streamspec.cli import display
from streamspec.cli.terminal import say
from streamspec.core.snapshot import Snapshot
from streamspec.pipeline import edits as requests
from streamspec.pipeline.folder import Checkpoint
from streamspec.storage.files import MODEL_FILE
from streamspec.topics.curation.choices import Action, Edit

WAIT_SECONDS = 60.0
ACTIONS_ON_IDS: dict[str, Action] = {
    "--hide": "hide",
    "--unhide": "unhide",
    "--separate": "separate",
    "--unname": "name",
    "--unseed": "unseed",
}


def curate(state: Path, options: Mapping[str, Sequence[str] | None], refresh: bool) -> None:
    """Apply the options to the model in a state folder, and print the result."""
    edits = [e for flag, values in options.items() for v in values or () for e in parse(flag, v)]
    edits += [Edit("refresh")] if refresh else []
    checkpoint = Checkpoint.read(state, "cpu")
    if checkpoint.model.family != "topics":
        raise ValueError(
            f"only topics can be curated, and this model is of {checkpoint.model.family}"
        )
    if not (state / MODEL_FILE).exists() or isinstance(checkpoint.model, Snapshot):
        raise ValueError(f"{state} is no state folder: curate the one that `learn --state` wrote")
    if edits:
        request = requests.submit(state, edits)
        checkpoint = _wait_for(request)
        outcome = checkpoint.edits.get(request.name, {})
        if "error" in outcome:
            raise ValueError(f"{outcome['error']}. Nothing was changed")
        after, last = outcome.get("events", (0, 0))
        events = [event for event in checkpoint.model.events if after < event.number <= last]
        for event in events:
            say(
                f"{event.label[0].upper()}{event.label[1:]}."
                if event.kind == "curated"
                else str(event)
            )
        if not events and not refresh:
            say("The model was curated in this way already.")
    display.print_model(checkpoint.snapshot())


def parse(flag: str, value: str) -> list[Edit]:
    """Read one value of an option.

    >>> parse("--join", "3,7=Lost cards")
    [Edit(action='join', ids=[3, 7], name='Lost cards', words=())]
    >>> parse("--seed-topic", "Fees=fee, charge")
    [Edit(action='seed', ids=(), name='Fees', words=['fee', 'charge'])]
    """
    if flag in ACTIONS_ON_IDS:
        return [Edit(ACTIONS_ON_IDS[flag], [i]) for i in _parse_ids(flag, value)]
    if flag == "--seed-topic":
        name, has_name, words = value.rpartition("=")
        return [Edit("seed", (), name if has_name else None, _split(words))]
    if flag in ("--stop-words", "--remove-stop-words"):
        if os.path.isfile(value):  # noqa: PTH113  # a long list of words would make `Path` raise
            value = Path(value).read_text("utf-8-sig")
        elif value.endswith(".txt") or os.sep in value:
            raise ValueError(f"{flag} takes words or a file of them, and there is no file {value}")
        return [Edit("stop" if flag == "--stop-words" else "unstop", words=_split(value))]
    listed, has_name, name = value.partition("=")
    ids = _parse_ids(flag, listed)
    if flag == "--join":
        return [Edit("join", ids, name if has_name else None)]
    if len(ids) > 1 or not name:
        raise ValueError(f'--name takes an id and a name, as in 3="Lost cards", not {value!r}')
    return [Edit("name", ids, name)]


def _wait_for(request: Path) -> Checkpoint:
    """Return the checkpoint that has a request's outcome."""
    queued = f"The edit waits in {request}, and the next to write the model will apply it."
    try:
        is_applied = requests.wait_for(request, WAIT_SECONDS)
    except KeyboardInterrupt:
        if request.exists():
            say(queued)
        raise
    if not is_applied:
        raise TimeoutError(f"the run that is using {request.parent} has yet to answer. {queued}")
    return Checkpoint.read(request.parent, "cpu")


def _parse_ids(flag: str, text: str) -> list[int]:
    parts = _split(text)
    if not parts or not all(map(str.isdecimal, parts)):
        raise ValueError(f"{flag} takes ids, which `streamspec show` lists, not {text!r}")
    return list(map(int, parts))


def _split(text: str) -> list[str]:
    return re.findall(r"[^\s,]+", text)
