"""The real Schema Registry that tests/registry.sh runs, a gateway before it, and serializers."""

import json
import os
import subprocess
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import urlopen

from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf.message_factory import GetMessageClass

from streamspec_connectors.schemas import registry
from streamspec_connectors.schemas.protobuf.descriptors import build_message_types

SCRIPT = Path(__file__).parent / "registry.sh"
JSON_SCHEMA = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}


def is_running():
    return os.name == "posix" and subprocess.run([SCRIPT, "status"]).returncode == 0


def url():
    return (SCRIPT.parent.parent / ".broker/registry/url").read_text().strip()


def client():
    return SchemaRegistryClient({"url": url()})


def new_subject():
    return uuid.uuid4().hex


def record(name, **fields):
    """An Avro record. A field is given as its type, or as a pair of that and other attributes."""
    pairs = {key: kind if isinstance(kind, tuple) else (kind, {}) for key, kind in fields.items()}
    listed = [{"name": key, "type": kind, **more} for key, (kind, more) in pairs.items()]
    return {"type": "record", "name": name, "fields": listed}


def register(name, text, kind, references=()):
    """Register a schema under a new subject. Return its id, and a reference to it."""
    subject = new_subject()
    schema_id = client().register_schema(subject, Schema(text, kind, list(references)))
    return schema_id, SchemaReference(name, subject, 1)


def framed(schema_id, payload):
    return b"\0" + schema_id.to_bytes(4) + payload


def _bind(serializer_class, schema, registry_client, settings):
    """Return a function of a value, and of a list to which any header is added."""
    subject = new_subject()
    naming = {
        "subject.name.strategy": lambda *_: subject,
        **(
            {"reference.subject.name.strategy": lambda _, file: f"{subject}-{hash(file.name)}"}
            if serializer_class is ProtobufSerializer
            else {}
        ),
    }
    arguments = [schema, registry_client or client()]
    if serializer_class is AvroSerializer:
        arguments.reverse()
    serializer = serializer_class(*arguments, conf=naming | settings)

    def serialize(value, headers=None, part="value"):
        return serializer(value, SerializationContext("topic", part, headers))

    return serialize


def avro(schema, references=(), registry_client=None, **settings):
    schema = Schema(json.dumps(schema), "AVRO", list(references))
    return _bind(AvroSerializer, schema, registry_client, settings)


def json_schema(registry_client=None, **settings):
    return _bind(JSONSerializer, json.dumps(JSON_SCHEMA), registry_client, settings)


def protobuf(message_class, registry_client=None, **settings):
    return _bind(ProtobufSerializer, message_class, registry_client, settings)


def message_classes(text, references=None):
    types = build_message_types(registry.Schema("PROTOBUF", text, references or {}))
    return SimpleNamespace(**{each.name: GetMessageClass(each) for each in types})


def forward(path, headers):
    """Return the status and the body of the real registry's answer."""
    try:
        reply = urlopen(url() + path, timeout=60)
    except HTTPError as error:
        reply = error
    with reply:
        return reply.status, reply.read()


@contextmanager
def gateway(answer=forward, tls=None):
    """Serve on loopback. `answer` is like `forward`, or returns None to hang up."""
    state = SimpleNamespace(answer=answer, paths=[], url="")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.paths.append(self.path)
            if reply := state.answer(self.path, self.headers):
                self.send_response(reply[0])
                self.send_header("Location", "/elsewhere")
                self.end_headers()
                self.wfile.write(reply[1])

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *args: None  # a client that has timed out hangs up
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        state.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield state
        finally:
            server.shutdown()
