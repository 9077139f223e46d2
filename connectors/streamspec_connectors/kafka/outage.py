"""Wait for a service that a source needs, without holding up signals and checkpoints."""

import logging
from collections.abc import Callable, Generator
from time import monotonic, sleep
from typing import TypeVar

from streamspec.errors import BadSource
from streamspec.records.source import Mark

RETRY_SECONDS = 0.5

Result = TypeVar("Result")

log = logging.getLogger("streamspec.kafka")


class OutageWaiter:
    """Repeats a step that has failed for want of a service, for up to `max_seconds`."""

    def __init__(self, source_name: str, max_seconds: float) -> None:
        self.trouble = ""  # what is being waited for, if anything
        self._source_name, self._max_seconds = source_name, max_seconds

    def retry(
        self, step: Callable[[], Result], outage: type[Exception], verb: str = "read"
    ) -> Generator[Mark, None, Result]:
        """Return the result of `step`, and yield a heartbeat each time that it raises `outage`."""
        started, name = monotonic(), self._source_name
        while True:
            try:
                result = step()
                break
            except outage as error:
                if monotonic() - started > self._max_seconds:
                    raise BadSource(f"cannot {verb} {name}: {error}") from error
                if not self.trouble:
                    log.warning("cannot %s %s, and waiting: %s", verb, name, error)
                self.trouble = f"cannot {verb} {name}"
            yield Mark()
            sleep(RETRY_SECONDS)
        if self.trouble:
            log.warning("%s is back", name)
        self.trouble = ""
        return result
