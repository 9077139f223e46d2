"""How fast Kafka messages are decoded, in each format. Needs the `test` extra."""

import argparse
import json
import sys
from datetime import UTC, datetime
from pathlib import Path

from harness import fastest, format_rate, timed
from results import write_table

from streamspec.records.fields import fields_of
from streamspec_connectors.kafka.client import Connector
from streamspec_connectors.kafka.messages import MessageDecoder

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import schemas
from cluster import message
from running import texts

N_RECORDS = 10_000
PROTO = """syntax = "proto3"; import "google/protobuf/timestamp.proto";
message Ticket {
  int64 id = 1; string user = 2; string text = 3; double score = 4;
  google.protobuf.Timestamp at = 5;
}"""


def main() -> None:
    argparse.ArgumentParser(
        description=f"{__doc__} Run tests/registry.sh start first."
    ).parse_args()
    at = datetime(2024, 1, 31, tzinfo=UTC)
    timestamp = {"type": "long", "logicalType": "timestamp-millis"}
    types = {"id": "long", "user": "string", "text": "string", "score": "double", "at": timestamp}
    ticket = schemas.message_classes(PROTO).Ticket
    as_avro, as_json = schemas.avro(schemas.record("Ticket", **types)), schemas.json_schema()
    as_protobuf = schemas.protobuf(ticket)

    def as_plain_json(row):
        return json.dumps(row | {"at": at.isoformat()}).encode()

    formats = {
        "Plain JSON": (as_plain_json, {}),
        "Plain JSON, and a field from a header": (as_plain_json, {"time": "@header.at"}),
        "JSON Schema": (lambda row: as_json(row | {"at": at.isoformat()}), {}),
        "Avro": (lambda row: as_avro(row | {"at": at}), {}),
        "Protobuf": (lambda row: as_protobuf(ticket(**row, at={"seconds": 1706659200})), {}),
    }
    records = [
        {"id": i, "user": f"user{i}", "text": text[:300], "score": i / 7}
        for i, text in enumerate(texts(N_RECORDS))
    ]
    registry, rows = Connector().open_registry(schemas.url()), []
    for name, (serialize, options) in formats.items():
        headers = [("at", b"2024-01-31")] if options else []
        messages = [message(serialize(row), headers=headers) for row in records]
        decoder = MessageDecoder("json", fields_of("topics", options), registry)
        n_problems, seconds = fastest(timed(count_problems, decoder, messages) for _ in range(5))
        assert not n_problems
        rows.append([name, format_rate(N_RECORDS, seconds)])
    write_table("formats", ["Format", "Records a CPU second"], rows, page="docs/kafka-formats.md")


def count_problems(decoder, messages):
    return sum(bool(decoder.decode(each)[1]) for each in messages)


if __name__ == "__main__":
    main()
