"""Run the routes on a socket."""

import logging
import signal
from collections.abc import Sequence
from ipaddress import ip_address
from pathlib import Path

try:
    import uvicorn

    from streamspec.serve.app import create
except ModuleNotFoundError:
    raise ValueError("serve needs streamspec's serve extra: pip install '.[serve]'") from None

from streamspec.pipeline.monitor import listening_socket, url_of
from streamspec.serve.latest import Latest

log = logging.getLogger(__name__)


def serve(path: Path, address: str, max_request_bytes: int, hosts: Sequence[str]) -> None:
    """Until Ctrl-C or SIGTERM, which let the requests in progress finish."""
    latest = Latest(path)
    with listening_socket(address) as listener, latest.watched():
        url, host = url_of(listener), listener.getsockname()[0]
        is_open = not hosts and not ip_address(host).is_loopback
        names = None if is_open else ["localhost", *map(str.lower, hosts)]
        config = uvicorn.Config(
            create(latest, max_request_bytes, names),
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=10,
        )
        if not latest.served:
            log.info("waiting: %s", latest.problem)
        log.info("listening at %s, with the report there and documentation at /docs", url)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # uvicorn sends it again once it has stopped
        uvicorn.Server(config).run([listener])
