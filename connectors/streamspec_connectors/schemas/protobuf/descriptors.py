"""Build Protobuf descriptors from a registry's schemas, which are compiled or in .proto text."""

import re
import subprocess
import sys
from base64 import b64decode
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import confluent_kafka  # noqa: F401  (it has the descriptors of confluent/*.proto)
import grpc_tools
from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool

from streamspec_connectors.schemas.registry import Schema, UnusableSchema

ROOT_FILE = "streamspec-schema.proto"
MAX_COMPILE_SECONDS = 60
_BASE64 = re.compile(r"[A-Za-z0-9+/]+=*")
_IMPORT = re.compile(r"""import\s*(?:public|weak)?\s*["']([^"']+)["']""")
_BUILT_IN = re.compile(r"(google/protobuf|google/type|confluent|confluent/types?)/[a-z_]+\.proto")
"""The files that a schema may import without a reference to them."""


def build_message_types(schema: Schema) -> list[Descriptor]:
    """Return the top-level messages of a schema, in the order of its file.

    Each schema has a pool of its own, since two versions declare the same names.
    """
    files: dict[str, FileDescriptorProto] = {}  # each after those that it imports
    for name, text in [*schema.references.items(), (ROOT_FILE, schema.text)]:
        if name in files:  # a built-in file that was registered too
            continue
        if _BASE64.fullmatch(text):
            file = FileDescriptorProto.FromString(b64decode(text))
            _add_built_ins(file.dependency, files)
        else:
            _add_built_ins(_IMPORT.findall(text), files)
            file = _compile(text, files.values())
        file.name = name
        files[name] = file
    pool = DescriptorPool()
    for file in files.values():
        pool.AddSerializedFile(file.SerializeToString())
    by_name = pool.FindFileByName(ROOT_FILE).message_types_by_name
    return [by_name[message.name] for message in files[ROOT_FILE].message_type]


def _add_built_ins(names: Iterable[str], files: dict[str, FileDescriptorProto]) -> None:
    for name in names:
        if name not in files and _BUILT_IN.fullmatch(name):
            package = "confluent_kafka.schema_registry." if name.startswith("confluent") else ""
            module = package + name.removesuffix(".proto").replace("/", ".") + "_pb2"
            try:
                serialized = import_module(module).DESCRIPTOR.serialized_pb
            except ModuleNotFoundError:
                continue  # if the schema does need it, the error will name it
            file = FileDescriptorProto.FromString(serialized)
            _add_built_ins(file.dependency, files)
            files[name] = file


def _compile(text: str, imports: Iterable[FileDescriptorProto]) -> FileDescriptorProto:
    """Run protoc in a process of its own, since it writes its errors to standard error."""
    with TemporaryDirectory() as name:
        folder, source = Path(name), "source.streamspec.proto"
        (folder / source).write_text(text, "utf-8")
        (folder / "in").write_bytes(FileDescriptorSet(file=imports).SerializeToString())
        command = [sys.executable, "-m", f"{grpc_tools.__name__}.protoc", "--proto_path=."]
        command += ["--descriptor_set_in=in", "--descriptor_set_out=out", source]
        done = subprocess.run(
            command, cwd=folder, capture_output=True, timeout=MAX_COMPILE_SECONDS, check=False
        )
        if done.returncode:
            errors = re.findall(
                rf"(?m)^{source}: ?(?!.*warning:)(.*)", done.stderr.decode("latin-1")
            )
            if not errors:  # it was killed, say
                raise OSError(f"protoc ended with status {done.returncode}")
            raise UnusableSchema(f"protoc says {errors[0].strip()!r:.300}")
        return FileDescriptorSet.FromString((folder / "out").read_bytes()).file[0]
