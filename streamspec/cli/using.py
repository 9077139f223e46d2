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
from streamspec.runner.fields import TextFields
from streamspec.runner.folder import Checkpoint
from streamspec.runner.source import Record, Source


def show(path: Path, n_words: int, as_json: bool) -> None:
    snapshot = _snapshot(Checkpoint.read(path, "cpu"))
    if not as_json:
        display.topics(snapshot, n_words)
        return
    status = {"n_seen": snapshot.n_seen, "ready": snapshot.ready, "reason": snapshot.reason}
    print(json.dumps(status | {"topics": display.describe(snapshot, n_words)}))


def predict(path: Path, sources: Sequence[Source], field: str | None) -> None:
    """One line out for each record in, so that the two can be laid side by side."""
    checkpoint = Checkpoint.read(path, "cpu")
    snapshot = _snapshot(checkpoint)
    tokenizer_of(snapshot)
    if not snapshot.ready:
        raise ValueError(f"the model has no topics yet: {snapshot.reason}")
    fields = TextFields(field or checkpoint.options.get("text", TextFields.text))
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
    shares = snapshot.transform_one(fields.document(record.value)).values()
    ranked = sorted(zip(snapshot.ids, shares, strict=True), key=lambda pair: -pair[1])
    given = record.value.get("id") if isinstance(record.value, dict) else None
    label = {"id": given} if isinstance(given, str | int) else {}
    return label | {"topic": ranked[0][0], "shares": {i: round(share, 4) for i, share in ranked}}


def _snapshot(checkpoint: Checkpoint) -> TopicSnapshot:
    model = checkpoint.model
    snapshot: TopicSnapshot = model if isinstance(model, TopicSnapshot) else model.snapshot()
    return snapshot
