"""How an estimator leaves its folds and refreshes to a thread that someone lends it."""

import abc
import copy
import functools
import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self, TypeVar, cast

from streamspec.core.algorithm import Family, Published, State
from streamspec.core.backlog import MOST_BLOCKS, Backlog, Step, Submit
from streamspec.core.chronicle import Chronicle
from streamspec.core.progress import Progress, Refresh

Method = TypeVar("Method", bound=Callable[..., Any])


def exclusive(method: Method) -> Method:
    """Refuse a call, before it changes anything, while another thread is in such a method."""

    @functools.wraps(method)
    def guarded(self: "Delegating[Any, Any]", *args: Any, **kwargs: Any) -> Any:
        backlog = self._backlog
        if backlog.solve:
            backlog.check_process()
        if not backlog.lock.acquire(False):
            raise RuntimeError(
                f"{method.__name__} was called while another thread was changing this estimator. "
                "Put a lock around the calls, or give each thread an estimator and merge them"
            )
        try:
            return method(self, *args, **kwargs)
        finally:
            backlog.lock.release()

    return cast(Method, guarded)


class Delegating(Family[State, Published]):
    _backlog: Backlog
    _progress: Progress
    _chronicle: Chronicle
    _published: Published | None

    @contextmanager
    def solving_with(self, solve: Submit, fold: Submit | None = None) -> Iterator[None]:
        """Hand the automatic refreshes and folds to another thread. The model is the same to the
        last bit, but predictions come from the one before until a record finds the work done."""
        outer = self._backlog.solve, self._backlog.fold
        self._backlog.solve, self._backlog.fold = solve, fold or solve
        self._backlog.process = os.getpid()
        try:
            yield
        finally:
            self._backlog.solve, self._backlog.fold = outer

    def start_refresh(self, provisional: bool = False) -> None:
        """Refresh, in the other thread if there is one."""
        if submit := self._backlog.solve:
            self._hand_over(submit, lambda deputy: deputy._refresh(provisional), solves=True)
        else:
            self._refresh(provisional)

    @property
    def is_solving(self) -> bool:
        return any(step.solves for step in self._backlog.steps)

    def settle(self, wait: bool = True) -> bool:
        """Adopt what the other thread has done, and say whether that was all of its work."""
        if deputy := self._backlog.finished(0 if wait else MOST_BLOCKS):
            self._follow(deputy)
        return not self._backlog.steps

    def recover(self) -> None:
        """After an error, make the estimator whole again without the refreshes that failed.

        Raises if a buffer cannot be flushed, since the estimator must then not be saved.
        """
        last, has_failed = self, False
        for step in self._backlog.steps:
            is_failure = step.done.exception() is not None
            if has_failed:  # then this step never started
                step.deputy._follow(last)
            if has_failed := is_failure:
                step.deputy._fold_block()
            last = step.deputy
        self._follow(last)
        self._backlog.steps.clear()
        self.twin()._fold_block()

    # What the life cycle supplies

    @abc.abstractmethod
    def twin(self) -> Self: ...

    @abc.abstractmethod
    def _refresh(self, provisional: bool) -> Refresh: ...

    @abc.abstractmethod
    def _fold_block(self) -> None: ...

    @abc.abstractmethod
    def _start_block(self) -> None: ...

    @abc.abstractmethod
    def _mark_solved(self) -> None: ...

    @abc.abstractmethod
    def _current(self) -> Published: ...

    # Internals

    def _start_fold(self) -> None:
        if submit := self._backlog.fold:
            self._hand_over(submit, lambda deputy: deputy._fold_block(), solves=False)
        else:
            self._fold_block()

    def _hand_over(self, submit: Submit, work: Callable[[Self], Any], solves: bool) -> None:
        """Give the waiting block to a deputy, which starts from where the one before has ended."""
        deputy, successor = self._stand_in(Backlog()), self._stand_in(replace(self._backlog))
        steps, is_read = self._backlog.steps, self._published is not None
        earlier = steps[-1] if steps else None

        def step() -> Any:
            if earlier:
                earlier.done.result()
                deputy._follow(earlier.deputy)
            outcome = work(deputy)
            if is_read:  # or the next prediction would wait for it
                deputy._current()
            return outcome

        successor._start_block()
        if solves:
            successor._mark_solved()
        successor._backlog.steps = deque([*steps, Step(submit(step), deputy, self._block, solves)])
        vars(self).update(vars(successor))  # at once, or an interrupt could leave the block to both
        self.settle(wait=False)

    def _stand_in(self, backlog: Backlog) -> Self:
        """Unlike a twin, it shares the block and waits for nothing."""
        new = object.__new__(type(self))
        vars(new).update(vars(self), _progress=copy.deepcopy(self._progress), _backlog=backlog)
        return new

    def _follow(self, deputy: Self) -> None:
        self._state, self._chronicle = deputy._state, deputy._chronicle
        self._progress.reason = deputy._progress.reason
        self._progress.provisional = deputy._progress.provisional
        self._published = deputy._published
