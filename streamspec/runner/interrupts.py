"""Let Ctrl-C and SIGTERM stop a run between two records, and never inside one."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Shield:
    """Within `with shield:` an interrupt waits until the block ends."""

    def __init__(self) -> None:
        self._raised = self._waiting = False

    @classmethod
    @contextmanager
    def installed(cls) -> Iterator["Shield"]:
        shield, main = cls(), threading.current_thread() is threading.main_thread()
        signals = (signal.SIGINT, signal.SIGTERM) if main else ()
        before = {number: signal.signal(number, shield._interrupt) for number in signals}
        try:
            yield shield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def __enter__(self) -> None:
        self._raised = True

    def __exit__(self, *_: Any) -> None:
        self._raised = False
        if self._waiting:
            self._waiting = False
            raise KeyboardInterrupt

    def _interrupt(self, *_: Any) -> None:
        if not self._raised:
            raise KeyboardInterrupt
        self._waiting = True
