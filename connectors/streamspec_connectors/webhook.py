"""An HTTP endpoint as a sink for JSON messages.

Any part of a webhook's URL may be its secret, so no message here quotes any.
"""

import json
import re
from collections.abc import Callable
from http import HTTPStatus
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import Request, build_opener

from streamspec.errors import Undelivered
from streamspec.pipeline.sink import Message, Refused
from streamspec_connectors.web import NoRedirects, basic_authorization, describe_failure

TIMEOUT_SECONDS = 10
REFUSALS = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
)
"""These blame the message, and not the endpoint."""


class WebhookSink:
    """Posts each message as it is written. A user and password go as basic authentication."""

    on_too_large: Callable[[Message, bytes | None], None] | None = None  # never called

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            is_valid = bool(parts.hostname and parts.port != 0 and re.fullmatch("[!-~]+", url))
        except ValueError:
            is_valid = False
        if not is_valid:
            raise ValueError("a webhook is written https://HOST[:PORT]/PATH, in ASCII and unspaced")
        credentials, _, host = parts.netloc.rpartition("@")
        self._url = parts._replace(netloc=host).geturl()
        self._headers = {"Content-Type": "application/json", "User-Agent": "streamspec"}
        if credentials:
            pair = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
            self._headers["Authorization"] = basic_authorization(pair)
        self._opener = build_opener(NoRedirects)

    def write(self, message: Message, key: bytes | None = None) -> None:
        """Post a message, and raise `Undelivered` unless the status is 2xx."""
        headers = self._headers | ({"Idempotency-Key": key.decode()} if key else {})
        request = Request(self._url, json.dumps(message).encode(), headers)
        try:
            self._opener.open(request, timeout=TIMEOUT_SECONDS).close()
        except HTTPError as reply:
            reply.close()
            error = Refused if reply.code in REFUSALS else Undelivered
            raise error(f"it answered with status {reply.code}") from None
        except (OSError, HTTPException, ValueError) as error:
            raise Undelivered(describe_failure(error, TIMEOUT_SECONDS)) from None

    def flush(self) -> None:
        """Do nothing, since `write` has waited for the answer."""

    def close(self) -> None:
        """Do nothing, since each message has its own connection."""
