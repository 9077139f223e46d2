"""The work that an estimator has handed to another thread.

A block of records does not depend on the state. So blocks can go on filling while earlier ones
are folded and solved, in order, which gives the very model that working on the spot would.
"""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from threading import RLock
from typing import Any, NamedTuple, TypeAlias

MOST_BLOCKS = 2
"""With more than this many waiting, learning waits for the oldest, so that memory stays bounded."""

Submit: TypeAlias = Callable[[Callable[[], Any]], Future[Any]]
"""Starts a function in another thread, as `Executor.submit` does."""


class Step(NamedTuple):
    done: Future[Any]
    deputy: Any  # the copy of the estimator that does the work
    block: Any
    solves: bool


@dataclass
class Backlog:
    solve: Submit | None = None
    fold: Submit | None = None
    steps: deque[Step] = field(default_factory=deque)
    process: int = 0  # the id of the process that has the other thread
    lock: RLock = field(default_factory=RLock)  # held by the thread that is changing the estimator

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of an estimator has neither its thread nor its lock."""
        return Backlog, ()

    def check_process(self) -> None:
        """A fork copies no thread, so the child would wait for ever for its work."""
        if self.process != os.getpid():
            raise RuntimeError(
                "this process was forked inside `in_background`, whose thread it does not have. "
                "It can predict, but to learn or save, fork before or after that block"
            )

    def finished(self, leaving: int) -> Any | None:
        """The deputy of the latest step that is done, once no more than `leaving` are left.

        A step that has failed stays, and raises its error each time.
        """
        steps, count = self.steps, 0
        if steps:
            self.check_process()
        while count < len(steps) and (len(steps) - count > leaving or steps[count].done.done()):
            steps[count].done.result()
            count += 1
        return [steps.popleft() for _ in range(count)][-1].deputy if count else None
