"""Let signals and timers act between two records, and never inside one."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class Shield:
    """Ctrl-C, SIGTERM and timed work all wait until a `with shield:` block ends."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._raised = self._interrupted = False

    def __enter__(self) -> None:
        self._raised = True
        self._lock.acquire()

    def __exit__(self, *_: Any) -> None:
        self._lock.release()
        self._raised = False
        if self._interrupted:
            self._interrupted = False
            raise KeyboardInterrupt

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Turn both signals into a KeyboardInterrupt that respects the shield."""
        main = threading.current_thread() is threading.main_thread()
        signals = (signal.SIGINT, signal.SIGTERM) if main else ()
        before = {number: signal.signal(number, self._interrupt) for number in signals}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    @contextmanager
    def every(self, seconds: float, work: Callable[[], None]) -> Iterator[None]:
        """Do some work periodically, in a thread, since the reader may be waiting on a pipe."""
        done = threading.Event()

        def repeat() -> None:
            while not done.wait(seconds):
                with self._lock:
                    work()

        timer = threading.Thread(target=repeat, daemon=True)
        timer.start()
        try:
            yield
        finally:
            done.set()
            timer.join()

    def _interrupt(self, *_: Any) -> None:
        if not self._raised:
            raise KeyboardInterrupt
        self._interrupted = True
