"""Bound the number of connections, and the time and memory that each may take.

uvicorn times only the pause between two requests. Its limit on connections refuses newcomers, so
stalled clients would keep all others out. This module adds the rest to its protocol class.
"""

import asyncio
import json
import sys
from functools import partial
from http import HTTPStatus
from time import monotonic
from typing import Any, NamedTuple

import httptools
from prometheus_client import Counter
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

MAX_HEADER_BYTES = 65_536
MAX_PIPELINED_REQUESTS = 100
N_OTHER_FILES = 64
"""What a worker may have open besides its connections."""
SHUTDOWN_SECONDS = 10
STATE_KEY = "connection_limits"
PROBLEMS = {
    "timeout": (HTTPStatus.REQUEST_TIMEOUT, "the request took longer than --timeout to arrive"),
    "capacity": (HTTPStatus.SERVICE_UNAVAILABLE, "there are more than --max-connections"),
    "headers": (HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "the headers are too large"),
    "invalid": (HTTPStatus.BAD_REQUEST, "this is not an HTTP request that the server takes"),
}


class ConnectionLimits(NamedTuple):
    """One worker's limits. The protocol finds them under `STATE_KEY` in the lifespan's state."""

    timeout: float
    max_connections: int
    dropped: Counter  # by the keys of `PROBLEMS`


def reserve_files(max_connections: int) -> None:
    """Raise this process's limit on open files, or it could be reached before the other."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = max_connections + N_OTHER_FILES
    if hard != resource.RLIM_INFINITY and hard < needed:
        raise ValueError(
            f"{max_connections:,} connections need {needed:,} open files, and the limit is "
            f"{hard:,}: lower --max-connections, or raise `ulimit -n`"
        )
    if soft != resource.RLIM_INFINITY and soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))


class BoundedProtocol(HttpToolsProtocol):
    """A connection that is closed once the server has waited too long for its client.

    The clock starts again when the connection opens, a request begins, and a reply is ready. More
    bytes do not restart it, so sending or reading slowly gains a client nothing. When there are too
    many connections, the one that has been waited for longest is closed. One whose client has gone
    counts until the work on its request ends, or clients that give up and retry could queue
    requests without limit.
    """

    _answering: RequestResponseCycle | None = None  # `cycle` may be a later, pipelined request
    _head_without_upgrade = b""
    _n_header_bytes = 0  # received since the last part of a body, or the end of a request
    _n_tasks = 0
    _is_reply_owed = True  # an idle client would take a message for its next request's reply

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Start the clock, and make room."""
        super().connection_made(transport)
        self._limits: ConnectionLimits = self.app_state[STATE_KEY]
        self._since = monotonic()
        self._timer = self.loop.call_later(self._limits.timeout, self._check_clock)
        if len(self.connections) > self._limits.max_connections:
            connections: set[Any] = self.connections
            waiting = (each for each in connections if each._awaits_client())  # this one does
            min(waiting, key=lambda each: each._since)._drop("capacity")

    def connection_lost(self, exc: Exception | None) -> None:
        """Stop the clock, and the reply in progress."""
        self._timer.cancel()
        if self._answering:
            self._answering.disconnected = True
        super().connection_lost(exc)
        if self._n_tasks and self._is_answering():
            self.connections.add(self)

    def data_received(self, data: bytes) -> None:
        """Parse more of a request. httptools itself would hold headers of any size."""
        self._unset_keepalive_if_required()
        self._n_header_bytes += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self._drop("invalid")
        else:
            if self._n_header_bytes > MAX_HEADER_BYTES:
                self._drop("headers")

    def on_message_begin(self) -> None:
        """Give the request its own time."""
        super().on_message_begin()
        self._since, self._is_reply_owed = monotonic(), True

    def on_headers_complete(self) -> None:
        """Start on the request, unless it must be parsed again."""
        if len(self.pipeline) >= MAX_PIPELINED_REQUESTS or self.parser.get_method() == b"CONNECT":
            raise httptools.HttpParserError
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            return
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        headers = (b"%s: %s\r\n" % pair for pair in self.headers if pair[0] != b"upgrade")
        first_line = b"%s %s HTTP/%s\r\n" % (method, self.url, version)
        self._head_without_upgrade = b"".join([first_line, *headers, b"\r\n"])

    def on_body(self, body: bytes) -> None:
        """Pass on the body, which has its own limit."""
        self._n_header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        """End the request."""
        self._n_header_bytes = 0
        if not self._head_without_upgrade:
            super().on_message_complete()

    def on_response_complete(self) -> None:
        """Give the client its time to read the reply."""
        self._since, self._is_reply_owed = monotonic(), False
        super().on_response_complete()

    def shutdown(self) -> None:
        """Let a request in progress finish, for a while."""
        super().shutdown()
        self.loop.call_later(SHUTDOWN_SECONDS, self._drop, "timeout")

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._answering = cycle
        self._n_tasks += 1
        super()._start_asgi_task(cycle, partial(self._run_app, app))

    async def _run_app(self, app: Any, *arguments: Any) -> None:
        try:
            await app(*arguments)
        finally:
            self._n_tasks -= 1
            if self._is_lost():
                self.connections.discard(self)

    def _decline_upgrade(self, rest: bytes) -> None:
        """Go on in HTTP/1.1. Java's client offers HTTP/2, and httptools then skips the body."""
        head, self._head_without_upgrade = self._head_without_upgrade, b""
        self.parser = httptools.HttpRequestParser(self)
        self.data_received(head + rest)

    def _is_lost(self) -> bool:
        return self._timer.cancelled()

    def _is_answering(self) -> bool:
        """Say whether a whole request has come, and its reply is unfinished."""
        cycle = self._answering
        return cycle is not None and not cycle.more_body and not cycle.response_complete

    def _awaits_client(self) -> bool:
        return self.flow.write_paused or not self._is_answering()

    def _check_clock(self) -> None:
        remaining = self._since + self._limits.timeout - monotonic()
        if remaining <= 0 and self._awaits_client():
            self._drop("timeout")
        # This goes on after a drop, whose message may itself never be read.
        delay = remaining if remaining > 0 else self._limits.timeout
        self._timer = self.loop.call_later(delay, self._check_clock)

    def _drop(self, reason: str) -> None:
        """Close the connection, and say why if the client is waiting for a reply."""
        if self._is_lost():
            return
        is_unread = self.transport.get_write_buffer_size() > 0
        if self in self.connections and (is_unread or self._is_reply_owed):
            self._limits.dropped.labels(reason).inc()
        self.connections.discard(self)
        if is_unread or self._is_answering() or self.transport.is_closing():
            self.transport.abort()  # `close` would wait for the client to read
        else:
            if self._is_reply_owed:
                self.transport.write(_format_reply(*PROBLEMS[reason]))
            self.transport.close()
        if self._answering:
            self._answering.disconnected = True


def _format_reply(status: HTTPStatus, problem: str) -> bytes:
    body = json.dumps({"error": problem})
    return (
        f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: application/json\r\n"
        f"content-length: {len(body)}\r\nconnection: close\r\n\r\n{body}"
    ).encode()
