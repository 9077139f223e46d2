"""The commands that only read a model."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from streamspec.cli import display
from streamspec.cli.settings import tokenizer_of
from streamspec.cli.terminal import say
from streamspec.errors import BadRecord, BadSource
from streamspec.models.topics.snapshot import TopicSnapshot
from streamspec.runner.fields import TextFields, fields_of, label
from streamspec.runner.folder import Checkpoint
from streamspec.runner.source import Record
from streamspec_connectors.files import FileSource


def show(path: Path, n_words: int, as_json: bool) -> None:
    snapshot = Checkpoint.read(path, "cpu").snapshot()
    if as_json:
        print(json.dumps(snapshot.describe(n_words)))
    else:
        display.topics(snapshot, n_words)


def predict(path: Path, sources: Sequence[FileSource], field: str | None) -> None:
    """One line out for each record in, so that the two can be laid side by side."""
    checkpoint = Checkpoint.read(path, "cpu")
    snapshot = checkpoint.snapshot()
    tokenizer_of(snapshot)
    if not snapshot.ready:
        raise ValueError(f"the model has no topics yet: {snapshot.reason}")
    fields = TextFields(field) if field else fields_of(checkpoint.options)
    for source in sources:
        answered, refused, first = 0, 0, "it is empty"
        live = source.progress() is None  # a pipe, whose reader may be waiting for each answer
        for record in source.read({}):
            try:
                answer = _answer(snapshot, fields, record)
                answered += 1
            except BadRecord as error:
                answer, refused = {"error": str(error)}, refused + 1
                first = f"{record.where}: {error}" if refused == 1 else first
            print(json.dumps({"position": record.where} | answer), flush=live)
        if not answered:
            raise BadSource(f"no usable record in {source.name}: {first}")
        if refused:
            say(f"No prediction for {display.counted(refused, 'bad record')}. The first: {first}")


def _answer(snapshot: TopicSnapshot, fields: TextFields, record: Record) -> dict[str, Any]:
    if record.problem:
        raise BadRecord(record.problem)
    return label(record.value) | snapshot.answer(fields.document(record.value))
