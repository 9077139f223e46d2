"""The address, TLS and login of a Schema Registry. No message here quotes a setting's value."""

import ipaddress
import re
import ssl
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from streamspec_connectors.web import basic_authorization

PREFIX = "schema_registry_"
SETTING_TYPES: dict[str, type] = {
    "url": str,
    "username": str,
    "password": str,
    "token": str,
    "allow_plaintext": bool,
    "ssl_check_hostname": bool,
    "ssl_cafile": str,
    "ssl_certfile": str,
    "ssl_keyfile": str,
    "ssl_password": str,
}
"""Users write these with the `PREFIX`, among the broker's settings."""

_URL = re.compile(
    r"https?://([\w.-]+|\[[0-9a-f:.]+\])(:\d{1,5})?(/[\w.~%:/-]*)?", re.ASCII | re.IGNORECASE
)


def parse_urls(settings: Mapping[str, Any]) -> list[str]:
    """Return the URLs of the registry's servers, after checking that they suit the login.

    >>> parse_urls({"url": "https://a:8081/, https://b:8081"})
    ['https://a:8081', 'https://b:8081']
    """
    urls = [url.strip().rstrip("/") for url in settings["url"].split(",")]
    if not all(map(_URL.fullmatch, urls)):
        raise ValueError(
            "a Schema Registry is written https://HOST:PORT, or with http or a path, and with no "
            "user, password or options; those go in --kafka-config"
        )
    has_login = "password" in settings or "token" in settings
    for parts in map(urlsplit, urls):
        if parts.scheme == "https":
            continue
        if any(name.startswith("ssl_") for name in settings):
            raise ValueError(f"the {PREFIX}ssl_ settings need a Schema Registry at https://")
        if has_login and not (settings.get("allow_plaintext") or _is_loopback(parts.hostname)):
            raise ValueError(
                "http:// would send the Schema Registry's login in the clear: use https://, or "
                f"set {PREFIX}allow_plaintext = true"
            )
    return urls


def make_authorization(settings: Mapping[str, Any]) -> dict[str, str]:
    """Return the header that logs in, if there is a login."""
    user, password, token = map(settings.get, ("username", "password", "token"))
    if (user is None) != (password is None) or (user is not None and token is not None):
        raise ValueError(f"give both {PREFIX}username and {PREFIX}password, or only {PREFIX}token")
    if user is not None:
        return {"Authorization": basic_authorization(f"{user}:{password}".encode())}
    if token is None:
        return {}
    if not re.fullmatch("[!-~]+", token.strip()):
        raise ValueError(f"the Kafka setting {PREFIX}token must be in ASCII and unspaced")
    return {"Authorization": f"Bearer {token.strip()}"}


def make_tls_context(settings: Mapping[str, Any]) -> ssl.SSLContext:
    """Return a context that verifies the server, and has any certificate of the client's."""
    try:
        context = ssl.create_default_context(cafile=settings.get("ssl_cafile"))
    except OSError:
        raise ValueError(f"the Kafka setting {PREFIX}ssl_cafile names no PEM certificate") from None
    context.check_hostname = settings.get("ssl_check_hostname", True)
    if "ssl_certfile" in settings or "ssl_keyfile" in settings:
        try:
            # Without any password, OpenSSL would ask for one at the terminal.
            password = settings.get("ssl_password", "")
            certfile, keyfile = settings.get("ssl_certfile", ""), settings.get("ssl_keyfile")
            context.load_cert_chain(certfile, keyfile, password)
        except OSError:
            raise ValueError(
                f"{PREFIX}ssl_certfile, ssl_keyfile and ssl_password do not give a PEM "
                "certificate with its key"
            ) from None
    return context


def _is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"
