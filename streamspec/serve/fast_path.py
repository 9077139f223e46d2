"""Answer a small request to /predict at once, in the event loop.

FastAPI's routing and its thread pool cost more than most predictions do. Any other request, and any
that is at fault, goes on to FastAPI, so that each error is worded in one place.
"""

import json
from collections.abc import Callable
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamspec.serve.schemas import Question
from streamspec.serve.watcher import SnapshotWatcher

MAX_FAST_BYTES = 16_384
"""The work grows with the body, and other requests must wait for what the event loop does."""


class FastPath:
    """The middleware. `predict` is the function of the route that it stands in for."""

    def __init__(
        self,
        app: ASGIApp,
        predict: Callable[[Question], Response],
        watcher: SnapshotWatcher,
        max_request_bytes: int,
    ) -> None:
        self._app, self._predict, self._watcher = app, predict, watcher
        self._max_bytes = min(max_request_bytes, MAX_FAST_BYTES)
        self._route = Route("/predict", predict)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle a request."""
        if not self._applies_to(scope):
            await self._app(scope, receive, send)
            return
        try:
            body = await Request(scope, receive).body()
        except ClientDisconnect:
            return

        async def receive_again() -> Message:
            return {"type": "http.request", "body": body}

        app = self._app
        with suppress(ValueError, RecursionError, HTTPException):
            app = self._predict(Question.model_validate(json.loads(body)))
            scope["route"] = self._route  # for the metrics
        await app(scope, receive_again, send)

    def _applies_to(self, scope: Scope) -> bool:
        if scope.get("path") != self._route.path or scope["method"] != "POST":
            return False
        headers, served = Headers(scope=scope), self._watcher.served
        return (
            0 < int(headers.get("content-length", "0")) <= self._max_bytes
            and headers.get("content-type", "").partition(";")[0] == "application/json"
            and not scope["query_string"]
            # An encoder takes many milliseconds, during which other threads can run.
            and not (served and getattr(served.snapshot, "embeds", False))
        )
