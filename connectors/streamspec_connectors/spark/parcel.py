"""What one worker hands to the next."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa

from streamspec.core.loading import load
from streamspec.storage.files import MODEL_FILE
from streamspec_connectors.spark.summary import Summary

SCHEMA = "number long, sketch binary, rows binary, summary string"


@dataclass
class Parcel:
    sketch: Any = None  # an estimator that has never been solved
    rows: Any = None  # an Arrow table of the latest few, which the sketch has not learnt
    summary: Summary = field(default_factory=Summary)

    def packed(self, number: int) -> Any:
        """As an Arrow table of one row."""
        sketch = None if self.sketch is None else _saved(self.sketch)
        rows = None if self.rows is None else _streamed(self.rows)
        columns = {
            "number": pa.array([number], pa.int64()),
            "sketch": pa.array([sketch], pa.binary()),
            "rows": pa.array([rows], pa.binary()),
            "summary": pa.array([json.dumps(asdict(self.summary))]),
        }
        return pa.table(columns)

    @classmethod
    def unpacked(cls, row: dict[str, Any]) -> "Parcel":
        sketch = _loaded(row["sketch"]) if row["sketch"] else None
        rows = pa.ipc.open_stream(row["rows"]).read_all() if row["rows"] else None
        return cls(sketch, rows, Summary(**json.loads(row["summary"])))


def _saved(model: Any) -> bytes:
    with TemporaryDirectory() as folder:
        model.save(file := Path(folder, MODEL_FILE))
        return file.read_bytes()


def _loaded(content: bytes) -> Any:
    with TemporaryDirectory() as folder:
        Path(folder, MODEL_FILE).write_bytes(content)
        return load(folder)


def _streamed(table: Any) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())
