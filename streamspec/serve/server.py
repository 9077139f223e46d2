"""Run the routes on a socket, or say that the serve extra is missing."""

import logging
import signal
from collections.abc import Sequence
from ipaddress import ip_address
from pathlib import Path

try:
    import uvicorn

    from streamspec.serve.app import create_app
except ModuleNotFoundError:
    raise ValueError("serve needs streamspec's serve extra: pip install '.[serve]'") from None

from streamspec.pipeline.monitor import listening_socket, url_of
from streamspec.serve.watcher import SnapshotWatcher

log = logging.getLogger(__name__)


def serve(path: Path, address: str, max_request_bytes: int, hosts: Sequence[str]) -> None:
    """Serve until Ctrl-C or SIGTERM, which let the requests in progress finish."""
    watcher = SnapshotWatcher(path)
    with listening_socket(address) as listener, watcher.polling():
        url, host = url_of(listener), listener.getsockname()[0]
        allows_any_name = not hosts and not ip_address(host).is_loopback
        names = None if allows_any_name else ["localhost", *map(str.lower, hosts)]
        config = uvicorn.Config(
            create_app(watcher, max_request_bytes, names),
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=10,
        )
        if not watcher.served:
            log.info("waiting: %s", watcher.problem)
        log.info("listening at %s, with the report there and documentation at /docs", url)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # uvicorn sends it again once it has stopped
        uvicorn.Server(config).run([listener])
