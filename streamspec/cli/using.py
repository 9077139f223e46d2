"""The commands that only read a model."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from streamspec.cli import display
from streamspec.cli.settings import tokenizer_of
from streamspec.cli.terminal import say
from streamspec.daemon.options import Options
from streamspec.errors import BadRecord, BadSource
from streamspec.models.snapshot import Snapshot
from streamspec.runner.fields import Fields, label, lookup
from streamspec.runner.folder import Checkpoint
from streamspec.runner.reading import fields_of
from streamspec.runner.source import Record
from streamspec_connectors.files import FileSource


def show(path: Path, n_words: int | None, as_json: bool) -> None:
    snapshot = Checkpoint.read(path, "cpu").snapshot()
    if as_json:
        print(json.dumps(snapshot.describe(n_words or 10)))
    else:
        display.model(snapshot, n_words)


def predict(path: Path, names: Sequence[str], options: Options) -> None:
    """One line out for each record in, so that the two can be laid side by side."""
    checkpoint = Checkpoint.read(path, "cpu")
    snapshot = checkpoint.snapshot()
    options.check_for(family := snapshot.family)
    if family == "topics" and not snapshot.ordered:
        tokenizer_of(snapshot)
    if not snapshot.ready:
        raise ValueError(f"the model has no {family} yet: {snapshot.reason}")
    reading = replace(options, target=None).reading(family, checkpoint.options)
    fields = fields_of(family, reading | {"target": options.target or reading.get("target")})
    named = {
        name: field
        for name in ("user", "left", "right", "item", "target")
        if (field := getattr(options, name))
    }
    how = (options.format, options.encoding, path, options.needs_fields(family))
    for source in [FileSource(name, *how) for name in names]:
        answered, refused, first = 0, 0, "it is empty"
        live = source.progress() is None  # a pipe, whose reader may be waiting for each answer
        for record in source.read({}):
            try:
                answer = _answer(snapshot, fields, record, named)
                answered += 1
            except BadRecord as error:
                answer, refused = {"error": str(error)}, refused + 1
                first = f"{record.where}: {error}" if refused == 1 else first
            print(json.dumps({"position": record.where} | answer), flush=live)
        if not answered:
            raise BadSource(f"no usable record in {source.name}: {first}")
        if refused:
            say(f"No prediction for {display.counted(refused, 'bad record')}. The first: {first}")


def _answer(
    snapshot: Snapshot, fields: Fields, record: Record, named: dict[str, str]
) -> dict[str, Any]:
    if record.problem:
        raise BadRecord(record.problem)
    for option, path in named.items():  # a field that was named for this run must be there
        lookup(record.value, path, f"--{option}")
    return label(record.value) | snapshot.answer(fields.question(record.value))
