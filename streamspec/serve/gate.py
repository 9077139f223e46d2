"""The middleware that admits each request, and times it."""

import json
from collections.abc import Mapping
from time import perf_counter

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamspec.serve.access import CHALLENGES, OPEN_ROUTES, Access
from streamspec.serve.metrics import ServerMetrics

NO_TOKEN = (
    "send the server's token as `Authorization: Bearer TOKEN`, "
    "or in a browser give it as the password, with any user name"
)


class Gate:
    """Checks the host and the token before any route sees a request, or its body is read."""

    def __init__(self, app: ASGIApp, access: Access, metrics: ServerMetrics) -> None:
        self._app, self._access, self._metrics = app, access, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle a request."""
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started = perf_counter()

        async def record_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")  # never the caller's own text
                self._metrics.requests(route, message["status"]).observe(perf_counter() - started)
            await send(message)

        await self._choose_app(scope)(scope, receive, record_and_send)

    def _choose_app(self, scope: Scope) -> ASGIApp:
        headers = Headers(scope=scope)
        if not self._access.allows_host(headers.get("host", "")):
            problem = "this host's name needs `streamspec serve --allow-host`"
            return json_reply({"error": problem}, 400)
        is_authorized = self._access.authorizes(headers.get("authorization", ""))
        scope["state"]["is_authorized"] = is_authorized
        if is_authorized or scope["path"] in OPEN_ROUTES:
            return self._app
        refusal = json_reply({"error": NO_TOKEN}, 401)
        for challenge in CHALLENGES:  # a browser reads one from each header
            refusal.headers.append("WWW-Authenticate", challenge)
        return refusal


def json_reply(
    data: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    """Reply in ASCII, since a word may be half of a surrogate pair."""
    return Response(json.dumps(data), status, headers, "application/json")
