"""The commands that only read a model."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from streamspec.cli import display
from streamspec.cli.settings import tokenizer_of
from streamspec.cli.terminal import printable, say
from streamspec.daemon.endpoints import file_source
from streamspec.daemon.options import Options
from streamspec.errors import BadRecord, BadSource
from streamspec.pipeline.folder import Checkpoint
from streamspec.records.fields import Fields, label, lookup
from streamspec.records.notation import Row, refuse_repeated
from streamspec.records.preferences import PreferenceFields
from streamspec.records.reading import columns_of, fields_of
from streamspec.records.rows import RowFields
from streamspec.records.source import JoinedCells, Record, Source
from streamspec_connectors.kafka.address import is_url


def show(path: Path, n_words: int | None, as_json: bool) -> None:
    snapshot = Checkpoint.read(path, "cpu").snapshot()
    if as_json:
        print(json.dumps(snapshot.describe(n_words or 10)))
    else:
        display.model(snapshot, n_words)


def events(path: Path, as_json: bool) -> None:
    for event in Checkpoint.read(path, "cpu").model.events:
        print(json.dumps(asdict(event)) if as_json else printable(str(event)))


def opened(
    path: Path | None,
    snapshot: Any,
    stored: Mapping[str, Any],
    names: Sequence[Any],
    options: Options,
) -> tuple[Fields, list[Any]]:
    """The files to put to the model at `path`, and how to find its fields in their records."""
    reading = replace(options, target=None).reading(snapshot.family, stored)
    reading["target"] = options.target or reading.get("target")
    fields = fields_of(snapshot.family, reading)
    if any(map(is_url, names)):
        raise ValueError("this reads files; for Kafka there is `streamspec learn --predictions`")
    options = replace(options, state=path)
    sources: list[Any] = [
        name if isinstance(name, Source) else file_source(name, options, snapshot.family)
        for name in names
    ]
    for source in sources:
        source.columns = columns_of(fields, snapshot)
    return fields, sources


def predict(path: Path, names: Sequence[str], options: Options) -> None:
    """One line out for each record in, so that the two can be laid side by side."""
    checkpoint = Checkpoint.read(path, "cpu")
    snapshot = checkpoint.snapshot()
    options.check_for(family := snapshot.family)
    if not snapshot.ready:
        raise ValueError(f"the model has no {family} yet: {snapshot.reason}")
    fields, sources = opened(path, snapshot, checkpoint.options, names, options)
    named = {
        name: field
        for name in ("user", "left", "right", "item", "target")
        if (field := getattr(options, name))
    }
    for source in sources:
        source.own_arrays = [fields.history] if isinstance(fields, PreferenceFields) else []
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


def _answer(snapshot: Any, fields: Fields, record: Record, named: dict[str, str]) -> dict[str, Any]:
    if record.problem:
        raise BadRecord(record.problem)
    for option, path in named.items():  # a field that was named for this run must be there
        lookup(record.value, path, f"--{option}")
    if isinstance(fields, RowFields) and isinstance(record.value, Row):
        for column in snapshot.columns:
            if type(record.value.get(column)) is JoinedCells:
                refuse_repeated(record.value, column)
    question = fields.question(record.value)
    if isinstance(question, str) and not snapshot.ordered:
        tokenizer_of(snapshot)
    answer: dict[str, Any] = snapshot.answer(question)
    return label(record.value) | answer
