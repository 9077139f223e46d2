"""The fields that stand for a message's key, headers and whole value."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from kafka.consumer.fetcher import ConsumerRecord

from streamspec.errors import BadRecord
from streamspec.records.decoding import parse_json
from streamspec.records.fields import lookup
from streamspec_connectors.schemas.values import read_bytes

KEY, RAW_KEY, HEADER, VALUE = "@key", "@raw_key", "@header.", "@value"


class MessageFields:
    """Adds to a value those of the fields, such as `@key` and `@header.NAME`, that are in `paths`.

    No others are added, since a mixture of experts would take them for features. A value that is
    no object goes under `document_field`. `read_key` decodes a message's key, and is told whether
    it must give an object.
    """

    def __init__(
        self,
        paths: Iterable[str],
        document_field: str | None,
        read_key: Callable[[ConsumerRecord, bool], Any],
    ) -> None:
        self.names = {path for path in paths if path.startswith("@")}
        self._key_paths = sorted(path for path in self.names if path.partition(".")[0] == KEY)
        self._headers = {p.removeprefix(HEADER): p for p in self.names if p.startswith(HEADER)}
        # A mistyped name, such as @headers.body, must be missed, and not stand for the value.
        self._document_field = None if document_field in self.names else document_field
        self._read_key = read_key

    def add(self, value: Any, message: ConsumerRecord) -> dict[str, Any]:
        """Return a value with the named fields. One that it has already is kept."""
        added: dict[str, Any] = {}
        for name, raw in message.headers:  # the last of a name counts, as in Kafka's own clients
            if name in self._headers:
                added[self._headers[name]] = None if raw is None else read_bytes(raw)
        if RAW_KEY in self.names:
            added[RAW_KEY] = None if message.key is None else read_bytes(message.key)
        if key_paths := self._key_paths:
            key = self._read_key(message, key_paths != [KEY])
            for path in key_paths:
                with suppress(BadRecord):  # whatever needs the field will say that it is missing
                    added[path] = _find_in_key(key, path)
        if isinstance(value, dict):
            return added | value
        if VALUE in self.names:
            added[VALUE] = value
        return added if self._document_field is None else {self._document_field: value} | added


def _find_in_key(key: Any, path: str) -> Any:
    if path == KEY or key is None:
        return key
    return lookup(parse_json(key) if isinstance(key, str) else key, path.partition(".")[2], "")
