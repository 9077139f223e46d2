"""Avro, Protobuf and JSON Schema records, whose schemas are in a Confluent-compatible registry.

`avro` and `protobuf` need their extras, and are imported when the first such schema is met.
"""
