"""Fetch schemas from a Confluent-compatible Schema Registry.

A schema is missing only if the registry says so with one of its own error codes. Any other
failure, such as a proxy's page for status 404, says nothing about the schema.
"""

import json
import ssl
from collections import deque
from collections.abc import Mapping
from http import HTTPStatus
from http.client import HTTPException
from time import monotonic
from typing import Any, NamedTuple, TypeAlias
from urllib.error import HTTPError, URLError
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener, getproxies
from uuid import UUID

from streamspec.errors import BadSource
from streamspec_connectors.schemas.settings import (
    PREFIX,
    make_authorization,
    make_tls_context,
    parse_urls,
)
from streamspec_connectors.web import NoRedirects, describe_failure

TIMEOUT_SECONDS = 10
MAX_ANSWER_BYTES = 16_000_000
MAX_REFERENCES = 500
NOT_FOUND_CODES = (40401, 40402, 40403)
"""The registry has no such subject, version or schema."""
MEDIA_TYPES = "application/vnd.schemaregistry.v1+json, application/json"

SchemaId: TypeAlias = int | UUID


class RegistryUnavailable(Exception):
    """The registry gave no usable answer, and may give one later."""


class UnusableSchema(Exception):
    """The registry has a schema, but no record can be read with it."""


class Schema(NamedTuple):
    """A schema, with all that it refers to."""

    format: str
    """AVRO, PROTOBUF or JSON."""
    text: str
    references: dict[str, str]
    """Their texts by their names. Each comes after those that it refers to."""


class SchemaRegistry:
    """A client that tries the registry's servers in turn, and caches nothing.

    `settings` has the names of `settings.SETTING_TYPES`.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._urls = deque(parse_urls(settings))
        self._headers = {"Accept": MEDIA_TYPES, "User-Agent": "streamspec"}
        self._headers |= make_authorization(settings)
        # A proxy for plain HTTP would see a login that was meant for loopback.
        proxies = ProxyHandler({kind: url for kind, url in getproxies().items() if kind == "https"})
        tls = HTTPSHandler(context=make_tls_context(settings))
        self._opener = build_opener(NoRedirects, proxies, tls)
        self._has_answered = False

    def __str__(self) -> str:
        return f"the Schema Registry at {urlsplit(self._urls[0]).netloc}"

    def fetch(self, schema_id: SchemaId) -> Schema | None:
        """Return a schema, or None if the registry has no such id."""
        path = f"schemas/{'guids' if isinstance(schema_id, UUID) else 'ids'}/{schema_id}"
        answer = self._get_schema(path)
        if answer is None:
            return None
        schema_format, query = answer.get("schemaType") or "AVRO", {}
        if schema_format == "PROTOBUF":  # a registry that can compile it saves us the work
            query = {"format": "serialized"}
            answer = self._get_schema(f"{path}?{urlencode(query)}") or answer
        references: dict[str, str] = {}
        if schema_format != "JSON":  # which is read without its schema
            self._add_references(answer, urlencode(query | {"deleted": "true"}), references, set())
        return Schema(schema_format, answer["schema"], references)

    def _add_references(
        self, answer: Mapping[str, Any], query: str, found: dict[str, str], seen: set[str]
    ) -> None:
        for reference in answer.get("references") or ():
            name, subject, version = map(reference.get, ("name", "subject", "version"))
            if name in seen:
                continue
            seen.add(name)
            if len(seen) > MAX_REFERENCES:
                raise UnusableSchema(f"it has more than {MAX_REFERENCES} references")
            path = f"subjects/{quote(str(subject), safe='')}/versions/{quote(str(version))}"
            inner = self._get_schema(f"{path}?{query}")
            if inner is None:
                raise UnusableSchema(f"version {version} of its reference {subject!r} is gone")
            self._add_references(inner, query, found, seen)
            found[name] = inner["schema"]

    def _get_schema(self, path: str) -> dict[str, Any] | None:
        try:
            status, answer = self._get(path)
            match status, answer:
                case HTTPStatus.OK, {"schema": str()}:
                    self._has_answered = True
                    return dict(answer)
                case HTTPStatus.NOT_FOUND, {"error_code": code} if code in NOT_FOUND_CODES:
                    self._has_answered = True
                    return None
                case HTTPStatus.NOT_FOUND, {"error_code": _} if self._lacks_guids(path):
                    return None
                case HTTPStatus.UNAUTHORIZED | HTTPStatus.FORBIDDEN, _:
                    raise self._refusal(
                        f"refused the login with status {status}. Check {PREFIX}username and "
                        f"{PREFIX}password, or {PREFIX}token, in --kafka-config"
                    )
                case HTTPStatus.OK | HTTPStatus.NOT_FOUND, _:
                    problem = f"status {status}, and not as a registry does. Is its URL right?"
                case _:
                    problem = f"status {status}"
            raise RegistryUnavailable(f"{self} answered with {problem}")
        except RegistryUnavailable:
            self._urls.rotate(-1)
            raise

    def _lacks_guids(self, path: str) -> bool:
        """Say whether a path was not found only because the registry is older than GUIDs."""
        return path.startswith("schemas/guids/") and isinstance(self._get("schemas/types")[1], list)

    def _get(self, path: str) -> tuple[int, Any]:
        """Return the status of an answer, and its JSON if it has any."""
        request = Request(f"{self._urls[0]}/{path}", headers=self._headers)
        deadline, body = monotonic() + TIMEOUT_SECONDS, bytearray()
        try:
            try:
                reply = self._opener.open(request, timeout=TIMEOUT_SECONDS)
            except HTTPError as error:
                reply = error
            with reply:
                while len(body) <= MAX_ANSWER_BYTES and (chunk := reply.read1(1 << 16)):
                    body += chunk
                    if monotonic() > deadline:
                        raise TimeoutError
        except (OSError, HTTPException, ValueError) as error:
            problem = f"cannot be reached: {describe_failure(error, TIMEOUT_SECONDS)}"
            if _is_tls_mismatch(error):
                raise self._refusal(f"{problem}. Check the {PREFIX}ssl_ settings") from None
            raise RegistryUnavailable(f"{self} {problem}") from None
        try:
            return reply.status, json.loads(body)
        except (ValueError, RecursionError):
            return reply.status, None

    def _refusal(self, problem: str) -> Exception:
        """Blame the settings, unless they have worked in this run."""
        return (RegistryUnavailable if self._has_answered else BadSource)(f"{self} {problem}")


def _is_tls_mismatch(error: Exception) -> bool:
    """Tell a refused certificate or protocol from a connection that was merely cut."""
    cause = error.reason if isinstance(error, URLError) else error
    is_refusal = isinstance(cause, ssl.SSLError) and cause.errno == ssl.SSL_ERROR_SSL
    return is_refusal and "EOF" not in str(cause)
