"""Let signals and timers act between two records, and never inside one."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

TICK_SECONDS = 0.25
MAX_MISSED_TICKS = 4
"""If no record comes for so many ticks, the timer's own thread does the timed work."""

log = logging.getLogger(__name__)


class SignalGuard:
    """Makes Ctrl-C, SIGTERM and timed work wait until a `with guard:` block ends.

    A block or timed work that fails may be left half done. So every later block raises the same
    error, until `clear_failure` is called.
    """

    def __init__(self, stop: threading.Event | None = None) -> None:
        self._stop = stop
        self._lock = threading.Lock()  # held during a block, and during timed work
        self._is_in_block = False
        self._was_signalled = False
        self._has_deferred_interrupt = False
        self._due_work: Callable[[], None] | None = None
        self._failure: BaseException | None = None

    def __enter__(self) -> None:
        self._is_in_block = True  # first, or a signal could leave the lock held
        self._lock.acquire()
        if self._failure:
            self.__exit__(None, None, None)  # which raises it

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._failure = self._failure or error
        if self._due_work:
            self._run_due_work()
        self._lock.release()
        self._is_in_block = False
        if error:
            return
        if self._failure:
            raise self._failure
        if self._has_deferred_interrupt:
            self._has_deferred_interrupt = False
            raise KeyboardInterrupt

    def clear_failure(self) -> bool:
        """Let blocks run again, for a caller that repairs the damage. Say if one had failed."""
        had_failed = self._failure is not None
        self._failure = self._due_work = None
        return had_failed

    def is_stopping(self) -> bool:
        """Say whether a signal or the caller has asked for the run to end."""
        return self._was_signalled or (self._stop is not None and self._stop.is_set())

    @contextmanager
    def handling_signals(self) -> Iterator[None]:
        """Turn SIGINT and SIGTERM into a `KeyboardInterrupt` that is raised outside any block."""
        is_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
        old_handlers = {number: signal.signal(number, self._handle_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in old_handlers.items():
                signal.signal(number, handler)

    @contextmanager
    def ticking(self, work: Callable[[], None]) -> Iterator[None]:
        """Do some work at every tick: at the end of a block, or in a thread if none comes.

        The thread is the last resort because the allocator gives it memory of its own.
        """
        done = threading.Event()
        timer = threading.Thread(target=self._run_timer, args=(work, done), daemon=True)
        timer.start()
        try:
            yield
        finally:
            done.set()
            timer.join()

    def _run_timer(self, work: Callable[[], None], done: threading.Event) -> None:
        n_missed = 0
        while not done.wait(TICK_SECONDS):
            n_missed = n_missed + 1 if self._due_work else 0
            self._due_work = work
            if n_missed < MAX_MISSED_TICKS or self._failure:
                continue
            if self._lock.acquire(blocking=False):
                self._run_due_work()
                self._lock.release()
                if self._failure:  # it is raised at the next record, which may be long in coming
                    log.error("%s", self._failure)

    def _run_due_work(self) -> None:
        work, self._due_work = self._due_work, None
        try:
            if work and not self._failure:
                work()
        except Exception as error:
            self._failure = error

    def _handle_signal(self, number: int, frame: object) -> None:
        self._was_signalled = True
        if not self._is_in_block:
            raise KeyboardInterrupt
        self._has_deferred_interrupt = True
