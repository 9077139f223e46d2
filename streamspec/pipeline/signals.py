"""Let signals and timers act between two records, and never inside one."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

TICK = 0.25
IDLE_TICKS = 4

log = logging.getLogger(__name__)


class SignalGuard:
    """Ctrl-C, SIGTERM and timed work all wait until a `with shield:` block ends.

    A block or a chore that fails may leave its work half done, so every later block fails too.
    """

    def __init__(self, stop: threading.Event | None = None) -> None:
        self._stop, self._signalled = stop, False
        self._lock = threading.Lock()
        self._raised = self._interrupted = False
        self._chore: Callable[[], None] | None = None
        self._failure: BaseException | None = None

    def __enter__(self) -> None:
        self._raised = True
        self._lock.acquire()
        if self._failure:
            self.__exit__()

    def __exit__(self, _: Any = None, error: BaseException | None = None, *__: Any) -> None:
        self._failure = self._failure or error
        if self._chore:
            self._do_chore()
        self._lock.release()
        self._raised = False
        if self._failure and not error:
            raise self._failure
        if self._interrupted and not error:
            self._interrupted = False
            raise KeyboardInterrupt

    def clear_failure(self) -> bool:
        """Let blocks run again, for a caller that repairs the damage. Says if one had failed."""
        failure, self._failure, self._chore = self._failure, None, None
        return failure is not None

    def is_stopping(self) -> bool:
        """Whether a signal or the caller has asked for the run to end."""
        return self._signalled or (self._stop is not None and self._stop.is_set())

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
    def ticking(self, work: Callable[[], None]) -> Iterator[None]:
        """Do some work at every tick: after a record, or in a thread if none comes for a second.

        The thread is the last resort because the allocator gives it memory of its own.
        """
        done = threading.Event()

        def repeat() -> None:
            waited = 0
            while not done.wait(TICK):
                waited, self._chore = waited + 1 if self._chore else 0, work
                if waited >= IDLE_TICKS and not self._failure and self._lock.acquire(False):
                    self._do_chore()
                    self._lock.release()
                    if self._failure:  # it is raised at the next record, which may be long coming
                        log.error("%s", self._failure)

        timer = threading.Thread(target=repeat, daemon=True)
        timer.start()
        try:
            yield
        finally:
            done.set()
            timer.join()

    def _do_chore(self) -> None:
        chore, self._chore = self._chore, None
        try:
            if chore and not self._failure:
                chore()
        except Exception as error:
            self._failure = error

    def _interrupt(self, *_: Any) -> None:
        self._signalled = True
        if not self._raised:
            raise KeyboardInterrupt
        self._interrupted = True
