"""Run an estimator's flushes and refreshes in another thread, while it goes on buffering."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias

from streamspec.core.engine import Batch, Engine, Refresh
from streamspec.core.estimator import AnyEstimator, Estimator
from streamspec.core.learner import StepRunner

MAX_PENDING = 2
"""With more buffers than this waiting, learning waits for the oldest, so memory stays bounded."""

AnyEngine: TypeAlias = Engine[Any, Any, Any]
StepResult: TypeAlias = tuple[AnyEngine, Refresh | None]
Submit: TypeAlias = Callable[[Callable[[], StepResult]], Future[StepResult]]
"""Starts a function in another thread, as `Executor.submit` does."""


class Job(NamedTuple):
    """A step that has been handed to the thread."""

    future: Future[StepResult]
    is_refresh: bool


@dataclass(frozen=True, kw_only=True)
class ThreadRunner(StepRunner[Any, Any, Any]):
    """Runs the steps in order in another thread, each on the engine that the one before gave.

    A job that has failed stays, and raises its error whenever it is collected. So nothing can
    be saved without its records, until `recover` has flushed them.
    """

    submit_flush: Submit
    submit_refresh: Submit
    process: int  # the id of the process that has the thread
    jobs: tuple[Job, ...] = ()  # one for each pending batch

    def flush(self, batch: Batch[Any]) -> Self:
        return self._start(batch, lambda engine: (engine.flush(batch), None), is_refresh=False)

    def refresh(self, batch: Batch[Any], is_provisional: bool) -> Self:
        return self._start(
            batch, lambda engine: engine.refresh(batch, is_provisional), is_refresh=True
        )

    def collect(self, wait: bool) -> Self:
        if not self.jobs:
            return self
        self.check()
        engine, n_done = self.engine, 0
        n_required = len(self.jobs) - (0 if wait else MAX_PENDING)
        for job in self.jobs:
            if n_done >= n_required and not job.future.done():
                break
            engine, n_done = job.future.result()[0], n_done + 1
        if not n_done:
            return self
        return replace(self, engine=engine, pending=self.pending[n_done:], jobs=self.jobs[n_done:])

    def check(self) -> None:
        """Refuse work in a forked child, which would wait for ever for a thread that it lacks."""
        if self.process != os.getpid():
            raise RuntimeError(
                "this process was forked inside `in_background`, whose thread it does not have. "
                "It can predict, but to learn or save, fork before or after that block"
            )

    def _start(
        self, batch: Batch[Any], step: Callable[[AnyEngine], StepResult], is_refresh: bool
    ) -> Self:
        previous = self.jobs[-1].future if self.jobs else None
        engine, is_being_read = self.engine, self.engine.has_snapshot

        def run() -> StepResult:
            result = step(previous.result()[0] if previous else engine)
            if is_being_read:
                _ = result[0].snapshot  # or the next prediction would have to build it
            return result

        submit = self.submit_refresh if is_refresh else self.submit_flush
        job = Job(submit(run), is_refresh)
        return replace(self, pending=(*self.pending, batch), jobs=(*self.jobs, job))


@contextmanager
def running_steps_with(
    model: AnyEstimator, submit_refresh: Submit, submit_flush: Submit | None = None
) -> Iterator[None]:
    """Hand the model's scheduled steps to another thread, and wait for them at the end."""
    learner = model._learner
    learner.collect()
    outer = learner.runner
    learner.runner = ThreadRunner(
        learner.engine,
        submit_flush=submit_flush or submit_refresh,
        submit_refresh=submit_refresh,
        process=os.getpid(),
    )
    try:
        yield
    finally:
        # The wait may be interrupted, and the model must then go on without the thread.
        if isinstance(runner := learner.runner, ThreadRunner):
            learner.runner = replace(runner, submit_flush=_run_now, submit_refresh=_run_now)
        learner.collect()
        learner.runner = replace(outer, engine=learner.engine)


def _run_now(step: Callable[[], StepResult]) -> Future[StepResult]:
    future: Future[StepResult] = Future()
    future.set_result(step())
    return future


def is_refreshing(model: AnyEstimator) -> bool:
    """Say whether a refresh has been handed to the thread, and not collected."""
    runner = model._learner.runner
    return isinstance(runner, ThreadRunner) and any(job.is_refresh for job in runner.jobs)


def recover(model: AnyEstimator) -> None:
    """After an error, flush the buffers of the jobs that failed, without their refreshes.

    Raises if any buffer cannot be flushed, since the model must then not be saved.
    """
    learner = model._learner
    if isinstance(runner := learner.runner, ThreadRunner):
        engine = runner.engine
        for batch, job in zip(runner.pending, runner.jobs, strict=True):
            engine = engine.flush(batch) if job.future.exception() else job.future.result()[0]
        learner.runner = replace(runner, engine=engine, pending=(), jobs=())
    learner.copy().flush()


@contextmanager
def in_background(model: AnyEstimator) -> Iterator[None]:
    """Leave an estimator's flushes and scheduled refreshes to another thread, within a block.

    The model ends the same to the last bit. Until a step is done, predictions come from the model
    before it. `refresh`, `save`, `merge` and the end of the block wait for the thread.

    Parameters
    ----------
    model : Estimator
        The estimator itself, and not a river pipeline around it.

    Examples
    --------
    >>> import streamspec
    >>> model = streamspec.AnchorTopics(2)
    >>> with streamspec.in_background(model):
    ...     for document in [{"rocket": 2, "orbit": 1}, {"goal": 1, "team": 2}] * 200:
    ...         model.learn_one(document)
    >>> model.snapshot().reason
    'the data supports 2 of 2 topics'
    """
    if not isinstance(model, Estimator):
        raise TypeError(
            f"pass the streamspec estimator itself, not a {type(model).__name__}; "
            "the pipeline around it can then be used as usual"
        )
    with ThreadPoolExecutor(1, "streamspec-solver") as pool, running_steps_with(model, pool.submit):
        yield
