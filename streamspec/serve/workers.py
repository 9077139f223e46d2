"""Run the server in several processes that share one socket, and end them with their parent."""

import logging
import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import rmtree
from tempfile import TemporaryDirectory

from prometheus_client.multiprocess import mark_process_dead
from uvicorn import Config
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

METRICS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")

log = logging.getLogger(__name__)


@contextmanager
def sharing_metrics() -> Iterator[Path]:
    """Yield a folder in which the workers that start within the block will keep their metrics."""
    with TemporaryDirectory(prefix="streamspec-serve-") as folder:
        os.environ[METRICS_VARIABLE] = folder  # prometheus_client reads it when it is imported
        try:
            yield Path(folder)
        finally:
            del os.environ[METRICS_VARIABLE]


def run_workers(config: Config, listener: socket.socket) -> None:
    """Keep the workers running until Ctrl-C or SIGTERM."""
    supervisor = _Supervisor(config, [listener])
    supervisor.run()
    if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
        raise ValueError("a worker could not start")


class _Supervisor(Multiprocess):
    """uvicorn's supervisor, which replaces a worker that has died or hangs."""

    def keep_subprocess_alive(self) -> None:
        """Also leave the workers that have ended out of the gauges."""
        before = {worker.pid for worker in self.processes}
        super().keep_subprocess_alive()
        for pid in before - {worker.pid for worker in self.processes}:
            log.warning("worker %s has ended, and another takes its place", pid)
            mark_process_dead(pid)  # type: ignore[no-untyped-call]

    def handle_signals(self) -> None:
        """Stop as one process would. uvicorn would restart, or change the number of workers."""
        while self.signal_queue:
            if signal.Signals(self.signal_queue.pop()).name in STOP_SIGNALS:
                self.should_exit.set()


@contextmanager
def ending_with_parent(metrics_folder: Path) -> Iterator[None]:
    """In a worker, stop as at SIGTERM once the parent is gone, and tidy up in its place."""
    parent = multiprocessing.parent_process()
    assert parent

    def wait_for_parent() -> None:
        parent.join()
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=wait_for_parent, daemon=True).start()
    try:
        yield
    finally:
        if not parent.is_alive():
            rmtree(metrics_folder, ignore_errors=True)
