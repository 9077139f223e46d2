"""Decide who may use the server: by a token, by where it listens, and by the name asked for."""

import os
import re
import socket
from base64 import b64decode
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from hmac import compare_digest
from ipaddress import ip_address
from pathlib import Path
from typing import Self

from streamspec.pipeline.monitor import parse_address

TOKEN_VARIABLE = "STREAMSPEC_SERVE_TOKEN"
MIN_TOKEN_LENGTH, MAX_TOKEN_LENGTH = 16, 4096
"""Nothing slows a client that guesses, so a short token would be found."""
OPEN_ROUTES = ("/healthz", "/readyz")
"""Probes need no token, since many load balancers can send none."""
CHALLENGES = ('Bearer realm="streamspec"', 'Basic realm="streamspec"')
"""The second makes a browser ask for the token, as a password, and send it from then on."""

_TOKEN = re.compile(rb"[!-~]{%d,%d}" % (MIN_TOKEN_LENGTH, MAX_TOKEN_LENGTH))
_PORT = re.compile(r":\d*$")


@dataclass(frozen=True)
class Access:
    """What a request must have."""

    token_digest: bytes | None = field(repr=False)
    """The SHA-256 of the token, if there is one. Comparing digests hides its length too."""
    names: tuple[str, ...] | None
    """The names allowed in a Host header besides IP addresses, or None to allow any."""

    @classmethod
    def from_options(
        cls, address: str, token_file: Path | None, no_token: bool, hosts: Sequence[str]
    ) -> Self:
        """Read the token, and refuse to be open to other machines by accident."""
        token, is_private = _read_token(token_file), _is_loopback(address)
        if token and no_token:
            raise ValueError(f"--no-token cannot go with --token-file or {TOKEN_VARIABLE}")
        if not (token or no_token or is_private):
            raise ValueError(
                f"other machines could read the model at {address}: give a token in --token-file "
                f"or {TOKEN_VARIABLE}, or pass --no-token to let anyone in"
            )
        names = ("localhost", *map(str.lower, hosts)) if hosts or is_private else None
        return cls(sha256(token).digest() if token else None, names)

    def allows_host(self, header: str) -> bool:
        """Guard against DNS rebinding, by which a web page reaches loopback under its own name."""
        host = _PORT.sub("", header).strip("[]").lower()
        if self.names is None or host in self.names:
            return True
        try:
            return not host or ip_address(host) is not None
        except ValueError:
            return False

    def authorizes(self, header: str) -> bool:
        """Check an Authorization header: a bearer token, or the same as any user's password."""
        if self.token_digest is None:
            return True
        scheme, _, credentials = header.partition(" ")
        given = credentials.strip().encode()
        if scheme.lower() == "basic":
            try:
                given = b64decode(given, validate=True).partition(b":")[2]
            except ValueError:
                return False
        elif scheme.lower() != "bearer":
            return False
        return compare_digest(sha256(given).digest(), self.token_digest)


def _read_token(file: Path | None) -> bytes | None:
    """Read the file, or else the environment. An empty token is an error."""
    if file:
        try:
            with file.open("rb") as stream:
                source, token = "--token-file", stream.read(2 * MAX_TOKEN_LENGTH)
        except OSError as error:  # its message quotes the name, which may be the token by mistake
            raise ValueError(f"cannot read --token-file: {error.strerror}") from None
    elif TOKEN_VARIABLE in os.environ:
        source, token = TOKEN_VARIABLE, os.fsencode(os.environ[TOKEN_VARIABLE])
    else:
        return None
    if not _TOKEN.fullmatch(token.strip()):
        raise ValueError(
            f"{source} must hold {MIN_TOKEN_LENGTH} to {MAX_TOKEN_LENGTH:,} ASCII characters "
            "without spaces: `openssl rand -hex 32` makes a token"
        )
    return token.strip()


def _is_loopback(address: str) -> bool:
    host, port = parse_address(address)
    try:
        found = socket.getaddrinfo(host, port)
    except socket.gaierror as error:
        raise ValueError(f"--listen: cannot find the host {host!r}: {error.strerror}") from None
    return all(ip_address(socket_address[0]).is_loopback for *_, socket_address in found)
