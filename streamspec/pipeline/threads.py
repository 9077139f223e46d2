"""Run an estimator's flushes and refreshes in another thread, while it goes on buffering."""

import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

from streamspec.core.engine import Batch, Engine, Refresh
from streamspec.core.estimator import AnyEstimator, Estimator
from streamspec.core.events import Event
from streamspec.core.learner import StepRunner
from streamspec.pipeline.summary import Timing

MAX_PENDING = 2
"""With more buffers than this waiting, learning waits for the oldest, so memory stays bounded."""

ResultT = TypeVar("ResultT")
AnyEngine: TypeAlias = Engine[Any, Any, Any]
Submit: TypeAlias = Callable[[Callable[[], AnyEngine]], Future[AnyEngine]]
"""Starts a function in another thread, as `Executor.submit` does."""
RefreshCallback: TypeAlias = Callable[[Refresh, int], None]
"""Is called in that thread with each refresh's outcome and record count."""

log = logging.getLogger(__name__)


class Job(NamedTuple):
    """A step that has been handed to the thread."""

    future: Future[AnyEngine]
    is_refresh: bool


@dataclass(frozen=True, kw_only=True)
class ThreadRunner(StepRunner[Any, Any, Any]):
    """Runs the steps in order in another thread, each on the engine that the one before gave.

    A job that has failed stays, and raises its error whenever it is collected. So nothing can
    be saved without its records, until `recover` has flushed them.
    """

    submit: Submit | None  # None if the thread takes no more steps, which then run at once
    on_refresh: RefreshCallback | None
    process_id: int  # of the process that has the thread
    jobs: tuple[Job, ...] = ()  # one for each pending batch

    def flush(self, batch: Batch[Any]) -> Self:
        """Start a flush."""
        return self._start(batch, lambda engine: engine.flush(batch), is_refresh=False)

    def refresh(self, batch: Batch[Any], is_provisional: bool) -> Self:
        """Start a refresh."""
        on_refresh = self.on_refresh

        def step(engine: AnyEngine) -> AnyEngine:
            engine, outcome = engine.refresh(batch, is_provisional)
            if on_refresh:
                on_refresh(outcome, engine.n_seen)
            return engine

        return self._start(batch, step, is_refresh=True)

    def collect(self, wait: bool) -> Self:
        """Take the finished jobs' results. Wait until none, or else `MAX_PENDING`, are left."""
        if not self.jobs:
            return self
        self.check()
        engine, n_done = self.engine, 0
        n_required = len(self.jobs) - (0 if wait else MAX_PENDING)
        for job in self.jobs:
            if n_done >= n_required and not job.future.done():
                break
            engine = job.future.result()
            n_done += 1
        if not n_done:
            return self
        return replace(self, engine=engine, pending=self.pending[n_done:], jobs=self.jobs[n_done:])

    def check(self) -> None:
        """Refuse work in a forked child, which would wait for ever for a thread that it lacks."""
        if self.process_id != os.getpid() and (self.submit or self.jobs):
            raise RuntimeError(
                "this process was forked inside `in_background`, whose thread it does not have. "
                "It can predict, but to learn or save, fork before or after that block"
            )

    def recover(self) -> Self:
        """Wait for every job, and flush the batches of those that failed, without a refresh."""
        engine = self.engine
        for batch, job in zip(self.pending, self.jobs, strict=True):
            engine = engine.flush(batch) if job.future.exception() else job.future.result()
        return replace(self, engine=engine, pending=(), jobs=())

    def _start(
        self, batch: Batch[Any], step: Callable[[AnyEngine], AnyEngine], is_refresh: bool
    ) -> Self:
        # One call of `learn_many` may start any number of steps, so each must respect the bound.
        runner = self.collect(wait=self.submit is None)
        if self.submit is None:
            return replace(runner, engine=step(runner.engine))
        previous = runner.jobs[-1].future if runner.jobs else completed_future(runner.engine)
        is_being_read = runner.engine.has_snapshot

        def run() -> AnyEngine:
            engine = step(previous.result())
            if is_being_read:
                _ = engine.snapshot  # or the next prediction would have to build it
            return engine

        job = Job(self.submit(run), is_refresh)
        return replace(runner, pending=(*runner.pending, batch), jobs=(*runner.jobs, job))


def completed_future(result: ResultT) -> Future[ResultT]:
    """Return a future that already has its result."""
    future: Future[ResultT] = Future()
    future.set_result(result)
    return future


@contextmanager
def running_steps_with(
    model: AnyEstimator, submit: Submit, on_refresh: RefreshCallback | None = None
) -> Iterator[None]:
    """Hand the model's scheduled steps to another thread, and wait for them at the end.

    A block that raises does not wait, since a job's error would hide its own. The model keeps
    the jobs that are left, and collects them when it next learns or is saved.
    """
    learner = model._learner
    learner.collect()
    outer = learner.runner
    learner.runner = ThreadRunner(
        learner.engine, submit=submit, on_refresh=on_refresh, process_id=os.getpid()
    )
    try:
        yield
        learner.collect()
    finally:
        inner = learner.runner
        assert isinstance(inner, ThreadRunner)
        # Jobs are left only after an error. They stay, and later steps run where the outer ones do.
        if not inner.jobs:
            learner.runner = replace(outer, engine=inner.engine)
        elif isinstance(outer, ThreadRunner):
            learner.runner = replace(inner, submit=outer.submit, on_refresh=outer.on_refresh)
        else:
            learner.runner = replace(inner, submit=None, on_refresh=None)


@contextmanager
def in_background(model: AnyEstimator) -> Iterator[None]:
    """Leave an estimator's flushes and scheduled refreshes to another thread, within a block.

    The model ends the same to the last bit. Until a step is done, predictions come from the model
    before it. `refresh`, `save`, `merge` and the end of the block wait for the thread, and raise
    any error that it met.

    Parameters
    ----------
    model : Estimator
        The estimator itself, and not a river pipeline around it.

    Raises
    ------
    TypeError
        If `model` is not a streamspec estimator.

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
        try:
            yield
        finally:
            model._learner.collect()  # even after an error, which the caller may well handle


class RunThreads:
    """The threads of a run.

    `solver` runs flushes, refreshes and exports, one at a time and in order. `tokenizer` counts
    the words of one batch of texts while the next is read.
    """

    def __init__(self, model: AnyEstimator, solves: Timing) -> None:
        self.solver = ThreadPoolExecutor(1, "streamspec-solver")
        self.tokenizer = ThreadPoolExecutor(1, "streamspec-tokenizer")
        self._model, self._learner = model, model._learner
        self._solves = solves
        self.on_events: Callable[[tuple[Event, ...]], None] | None = None
        """Gets the log after each step, in the solver's thread, before older events drop out."""

    @property
    def is_refreshing(self) -> bool:
        """Whether a refresh has been handed to the thread, and not collected."""
        runner = self._learner.runner
        return isinstance(runner, ThreadRunner) and any(job.is_refresh for job in runner.jobs)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Take over the model's steps within a block, at whose end the threads are joined."""
        steps = running_steps_with(self._model, self._submit_step, self._report_refresh)
        with self.solver, self.tokenizer, steps:
            yield

    def collect(self, wait: bool = True) -> None:
        """Give the model the results of its steps. Unless told not to, wait for them all."""
        self._learner.collect(wait)

    def recover(self) -> None:
        """Make the model whole after an error, leaving out the refreshes that failed.

        Raises if any buffer cannot be flushed, since the model must then not be saved.
        """
        learner = self._learner
        if isinstance(learner.runner, ThreadRunner):
            learner.runner = learner.runner.recover()
        learner.copy().flush()  # a trial of the open buffer, which a checkpoint holds as it is

    def _submit_step(self, step: Callable[[], AnyEngine]) -> Future[AnyEngine]:
        def run() -> AnyEngine:
            engine = step()
            if self.on_events:
                self.on_events(engine.events)
            return engine

        return self.solver.submit(run)

    def _report_refresh(self, outcome: Refresh, n_seen: int) -> None:
        self._solves.add(outcome.seconds)
        action = "refreshed" if outcome.adopted else "kept the model"
        log.debug("%s at %s records: %s", action, f"{n_seen:,}", outcome.reason)
