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
        self._chores: list[Callable[[], None]] = []

    def __enter__(self) -> None:
        self._raised = True
        self._lock.acquire()

    def __exit__(self, error: type[BaseException] | None, *_: Any) -> None:
        try:
            if self._chores and not error:
                self._chores.pop()()
        finally:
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
        """Do some work periodically: after a record, or in a thread if none comes for a second.

        The thread is the last resort because the allocator gives it memory of its own.
        """
        done = threading.Event()

        def repeat() -> None:
            while not done.wait(seconds):
                self._chores[:] = [work]
                done.wait(1)
                with self._lock:
                    if self._chores and not done.is_set():
                        self._chores.pop()()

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
