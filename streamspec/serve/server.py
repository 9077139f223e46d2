"""Run the routes on a socket, or say that the serve extra is missing."""

import logging
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

try:
    import uvicorn

    from streamspec.serve.app import create_app
    from streamspec.serve.connections import (
        SHUTDOWN_SECONDS,
        STATE_KEY,
        BoundedProtocol,
        ConnectionLimits,
        reserve_files,
    )
except ModuleNotFoundError:
    raise ValueError("serve needs streamspec's serve extra: pip install '.[serve]'") from None

from streamspec.pipeline.monitor import listening_socket, url_of
from streamspec.serve.access import Access
from streamspec.serve.metrics import ServerMetrics
from streamspec.serve.watcher import SnapshotWatcher
from streamspec.serve.workers import ending_with_parent, run_workers, sharing_metrics

HUNG_WORKER_SECONDS = 30
"""How long a worker may fail to answer its parent. It cannot while it imports this module."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    """What each worker serves, to whom, and within which limits."""

    path: Path
    access: Access
    max_request_bytes: int
    max_connections: int
    timeout: int


def serve(
    settings: Settings,
    address: str,
    n_workers: int,
    logging_in_worker: Callable[[], AbstractContextManager[None]],
) -> None:
    """Serve until Ctrl-C or SIGTERM, which let the requests in progress finish."""
    reserve_files(settings.max_connections)
    watcher = SnapshotWatcher(settings.path)
    if n_workers == 1 or settings.path.is_file():  # a folder may yet get a sound model
        watcher.load_first()
        if not watcher.served and settings.path.is_file():
            raise ValueError(watcher.problem)
    configure = partial(
        uvicorn.Config,
        http=BoundedProtocol,
        ws="none",
        lifespan="on",
        workers=n_workers,
        proxy_headers=False,
        log_config=None,
        access_log=False,
        timeout_keep_alive=settings.timeout,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS + 1,  # it logs a traceback for each request
        timeout_worker_healthcheck=HUNG_WORKER_SECONDS,
    )
    with listening_socket(address) as listener:
        url = url_of(listener)
        log.info("listening at %s, with the report there and documentation at /docs", url)
        if settings.access.token_digest:
            log.info("requests need the token: a browser asks for it as the password")
        if n_workers == 1:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # uvicorn sends it again after it stops
            uvicorn.Server(configure(_assemble(settings, watcher, ExitStack()))).run([listener])
        else:
            del watcher
            with sharing_metrics() as folder:
                start = partial(_start_worker, settings, folder, logging_in_worker)
                run_workers(configure(start, factory=True), listener)


def _start_worker(
    settings: Settings,
    metrics_folder: Path,
    logging_in_worker: Callable[[], AbstractContextManager[None]],
) -> Any:
    """Load the model in a new process, which takes no connection until then."""
    resources = ExitStack()
    resources.enter_context(logging_in_worker())
    resources.enter_context(ending_with_parent(metrics_folder))
    watcher = SnapshotWatcher(settings.path)
    watcher.load_first()
    return _assemble(settings, watcher, resources, metrics_folder)


def _assemble(
    settings: Settings,
    watcher: SnapshotWatcher,
    resources: ExitStack,
    metrics_folder: Path | None = None,
) -> Any:
    """Build one worker's app, which follows the snapshots and at its end closes `resources`."""
    metrics = ServerMetrics(watcher, metrics_folder)
    limits = ConnectionLimits(settings.timeout, settings.max_connections, metrics.dropped)
    if not watcher.served:
        log.info("waiting: %s", watcher.problem)

    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[dict[str, Any]]:
        with resources, watcher.polling(metrics.record_snapshot):
            yield {STATE_KEY: limits}

    return create_app(watcher, metrics, settings.access, settings.max_request_bytes, lifespan)
