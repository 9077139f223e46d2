"""What the HTTP clients share: they follow no redirect, and their errors quote nothing."""

import os
import ssl
from base64 import b64encode
from urllib.error import URLError
from urllib.request import HTTPRedirectHandler


class NoRedirects(HTTPRedirectHandler):
    """urllib would turn a POST into a GET, and send the login to whichever host is named."""

    def redirect_request(self, *args: object, **kwargs: object) -> None:
        """Leave the redirect to be raised as an `HTTPError`."""


def basic_authorization(user_and_password: bytes) -> str:
    """Return the Authorization header for b"user:password"."""
    return f"Basic {b64encode(user_and_password).decode()}"


def describe_failure(error: object, timeout_seconds: float) -> str:
    """Name a request's failure without its own text, which may hold the URL or a header."""
    if isinstance(error, URLError):
        error = error.reason
    if isinstance(error, TimeoutError):
        return f"no answer in {timeout_seconds} s"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed with {getattr(error, 'reason', None)}"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno) if error.errno > 0 else "its host cannot be found"
    return f"the request failed with {type(error).__name__}"
