"""Send an outbox's messages, with a thread for each destination, so that learning never waits."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from time import monotonic, sleep
from typing import Protocol, TypeAlias

from streamspec.errors import Undelivered
from streamspec.pipeline.outbox import Outbox
from streamspec.pipeline.sink import Message, Refused, Sink

FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS = 0.5, 30.0
WARN_EVERY_SECONDS = 60
FINAL_WAIT_SECONDS = 60
"""At its end, a run waits for its destinations until none has taken a message for so long."""
FINAL_WAIT_SECONDS_WHEN_STOPPING = 5
"""A run that was stopped, or has failed, waits so long in all."""

log = logging.getLogger(__name__)


class ClosableSink(Sink, Protocol):
    """A sink that may hold a connection."""

    def close(self) -> None:
        """Give up any connection."""


SinkOpener: TypeAlias = Callable[[], ClosableSink]


class Sender:
    """Delivers one destination's messages in order, and retries with exponential back-off.

    The sink is opened at once, so that a mistyped one is an error, and again after each failure.
    """

    def __init__(self, name: str, open_sink: SinkOpener, outbox: Outbox) -> None:
        self.name, self._open_sink, self._outbox = name, open_sink, outbox
        self.n_delivered = self.n_failures = 0
        self.problem = ""  # of the latest attempt that failed
        self._sink: ClosableSink | None = open_sink()
        self._passed = 0  # the number of the last message that was delivered or refused
        self._warned_at: float | None = None
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run, name="streamspec-sender", daemon=True)
        self._thread.start()

    @property
    def is_busy(self) -> bool:
        """Whether any message is still to be tried."""
        return self._outbox.peek(self.name, self._passed) is not None

    def stop(self) -> None:
        """Try nothing more. The thread ends once the outbox is closed."""
        self._done.set()

    def join(self) -> None:
        """Wait for the thread, unless its sink holds it up."""
        self._thread.join(1)

    def _run(self) -> None:
        delay = FIRST_RETRY_SECONDS
        while not self._done.is_set():
            try:
                if not (message := self._outbox.wait_for(self.name, self._passed)):
                    break
                self._deliver(message)
                delay = FIRST_RETRY_SECONDS
            except Exception as error:  # whatever it is, the message must be tried again
                self._close_sink()
                self._count_failure(error)
                self._done.wait(delay)
                delay = min(2 * delay, MAX_RETRY_SECONDS)
        self._close_sink()

    def _deliver(self, message: Message) -> None:
        number = message["number"]
        self._sink = self._sink or self._open_sink()
        try:
            self._sink.write(message, message["key"].encode())
            self._sink.flush()
        except Refused as error:  # it must not hold up the others
            self.n_failures, self.problem = self.n_failures + 1, str(error)
            log.warning("%s refused event %d, which the next run retries: %s", self, number, error)
        else:
            self._outbox.remove(self.name, number)
            self.n_delivered += 1
            if self._warned_at is not None:
                log.info("%s takes events again", self)
            self._warned_at = None
        self._passed = number

    def _count_failure(self, error: Exception) -> None:
        self.n_failures, self.problem = self.n_failures + 1, str(error)
        is_due = self._warned_at is None or monotonic() - self._warned_at >= WARN_EVERY_SECONDS
        if is_due and not self._done.is_set():
            self._warned_at = monotonic()
            log.warning("cannot send events to %s, and retrying: %s", self, error)

    def _close_sink(self) -> None:
        sink, self._sink = self._sink, None
        if sink:
            sink.close()

    def __str__(self) -> str:
        return self.name


class Delivery:
    """A run's outbox and senders."""

    def __init__(self, path: Path | None, last_saved: int) -> None:
        self.outbox, self._path = Outbox(path, last_saved), path
        self.senders: list[Sender] = []

    @contextmanager
    def sending(
        self, destinations: Mapping[str, SinkOpener], is_stopping: Callable[[], bool]
    ) -> Iterator[None]:
        """Send within a block, and wait at its end.

        Raises `Undelivered` if the run came to its own end, and a message is still not taken.
        """
        has_ended = False
        try:
            for name, n_waiting in self.outbox.count().items():
                if name not in destinations:
                    log.warning("%d events wait for %s, which --events lacks", n_waiting, name)
            for name, open_sink in destinations.items():
                self.senders.append(Sender(name, open_sink, self.outbox))
            yield
            has_ended = True
        finally:
            try:
                self._wait(lambda: not has_ended or is_stopping())
                if problem := self._describe_undelivered():
                    if has_ended and not is_stopping():
                        raise Undelivered(problem)
                    log.warning("%s", problem)
            finally:
                for sender in self.senders:
                    sender.stop()
                self.outbox.close()
                for sender in self.senders:
                    sender.join()

    def _wait(self, is_stopping: Callable[[], bool]) -> None:
        started = progressed_at = monotonic()
        n_delivered = 0
        while any(sender.is_busy for sender in self.senders):
            now, n_before = monotonic(), n_delivered
            n_delivered = sum(sender.n_delivered for sender in self.senders)
            if n_delivered > n_before:
                progressed_at = now
            if now - progressed_at > FINAL_WAIT_SECONDS:
                return
            if is_stopping() and now - started > FINAL_WAIT_SECONDS_WHEN_STOPPING:
                return
            sleep(0.02)

    def _describe_undelivered(self) -> str:
        counts = self.outbox.count()
        parts = [
            f"{counts[sender.name]:,} for {sender}" + (sender.problem and f" ({sender.problem})")
            for sender in self.senders
            if sender.name in counts
        ]
        fate = "The next run sends them" if self._path else "Without --state they are lost"
        return f"some events are undelivered: {', '.join(parts)}. {fate}" if parts else ""
