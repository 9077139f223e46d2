"""The run's side: start the workers, replace those that die, and yield what they report."""

import logging
import math
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue
from threading import Thread
from time import monotonic
from typing import IO, Any, TypeAlias

from typing_extensions import override

from streamspec.core.estimator import AnyEstimator
from streamspec.daemon.endpoints import Endpoints
from streamspec.daemon.options import RunOptions
from streamspec.daemon.workers.protocol import Failure, Job, LogLine, Reply, Report, Status
from streamspec.errors import BadSource, Unreachable
from streamspec.pipeline.folder import Checkpoint
from streamspec.pipeline.health import SLOW_SECONDS, STUCK_SECONDS
from streamspec.pipeline.shards import ShardTemplate
from streamspec.pipeline.signals import TICK_SECONDS
from streamspec.records.fields import Fields
from streamspec.records.source import Mark, Record, Source
from streamspec_connectors.files.resuming import FileTally, KnownFiles

MAX_FRUITLESS_STARTS = 5
"""A run that has an end gives up on a share whose worker dies so often without a record."""

Message: TypeAlias = Report | LogLine | Failure | None  # None once the process has ended

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunContext:
    """What the workers need of their run."""

    checkpoint: Checkpoint
    options: RunOptions
    field_options: dict[str, Any]
    fields: Fields
    copy_model: Callable[[], AnyEstimator]


class WorkerProcess:
    """One process, and the thread that talks to it so that the run never blocks on a pipe."""

    def __init__(self, job: Job, inbox: "SimpleQueue[tuple[int, Message]]") -> None:
        try:
            content = pickle.dumps(job)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise ValueError(f"--workers cannot pass a setting to a process: {error}") from None
        self.status = Status(trouble=f"worker {job.number + 1} is starting")
        self.heard_at = monotonic()
        self._number, self._inbox = job.number, inbox
        self._replies: SimpleQueue[Reply | None] = SimpleQueue()
        # Unlike `multiprocessing`, this does not run the user's main module again.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "streamspec.daemon.workers.process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"OMP_NUM_THREADS": "1", **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            process_group=0,  # out of the reach of Ctrl-C, even while it starts
        )
        self._thread = Thread(target=self._converse, args=(content,), daemon=True)
        self._thread.start()

    def reply(self, reply: Reply) -> None:
        """Answer its latest report."""
        self.heard_at = monotonic()
        self._replies.put(reply)

    def kill(self) -> None:
        """End it, and wait for that."""
        self.process.kill()
        self._replies.put(None)
        self._thread.join()

    def _converse(self, job: bytes) -> None:
        stdin, stdout = self.process.stdin, self.process.stdout
        assert stdin
        assert stdout
        try:
            with suppress(OSError, EOFError, pickle.UnpicklingError), stdin, stdout:
                _send(job, stdin)
                while True:
                    message = pickle.load(stdout)
                    self._inbox.put((self._number, message))
                    if isinstance(message, Report):
                        _send(pickle.dumps(self._replies.get(), pickle.HIGHEST_PROTOCOL), stdin)
        except Exception as error:
            self._inbox.put((self._number, Failure(error)))
        self.process.kill()
        self.process.wait()
        self._inbox.put((self._number, None))


class WorkerPool(Source):
    """A source whose shares are read by a process each.

    Parameters
    ----------
    whole
        The source that was split, or one of the same name and kind.
    shares
        For each worker, the endpoints whose only source is its share.
    """

    def __init__(self, whole: Source, shares: Sequence[Endpoints], run: RunContext) -> None:
        self.name, self.log, self.endless = whole.name, whole.log, whole.endless
        self.max_unusable_records = whole.max_unusable_records
        self._whole, self._shares, self._run = whole, shares, run
        self._inbox: SimpleQueue[tuple[int, Message]] = SimpleQueue()
        self._workers: dict[int, WorkerProcess] = {}
        self._finished: set[int] = set()
        self._replaced: set[int] = set()
        self._n_fruitless_starts = [0] * len(shares)
        self._n_taken = [0] * len(shares)  # records, from each share
        self._n_inherited = [0] * len(shares)  # of those, from its workers that have died
        self._tallies: list[FileTally] = []

    @override
    def read(self, positions: Mapping[str, Any]) -> Iterator[Record | Mark]:
        for number in range(len(self._shares)):
            self._start(number, positions)
        while len(self._finished) < len(self._shares):
            try:
                number, message = self._inbox.get(timeout=TICK_SECONDS)
            except Empty:
                pass
            else:
                yield from self._take(number, message, positions)
            self._kill_stuck_workers()
            yield Mark()
        if self._tallies:
            yield from KnownFiles(positions).finish(*self._tallies)

    @override
    def update_position(self, stored: Any, position: Any, rejected: Record | None = None) -> Any:
        return self._whole.update_position(stored, position, rejected)

    @override
    def progress(self) -> float | None:
        known = [each.progress for each in self._statuses() if each.progress is not None]
        return sum(known) / len(known) if known else None

    @override
    def trouble(self) -> str:
        for number, seconds in self._silences().items():
            if seconds > SLOW_SECONDS:
                return f"worker {number + 1} has been silent for {seconds:.0f} s"
        return next((each.trouble for each in self._statuses() if each.trouble), "")

    @override
    def lag(self) -> dict[str, int]:
        return {stream: n for each in self._statuses() for stream, n in each.lag.items()}

    @override
    def saved(self, positions: Mapping[str, Any]) -> None:
        """Commit from this process, since the workers have ended before the last checkpoint."""
        if self._workers and not self.trouble():
            self._whole.commit(positions)

    @override
    def close(self) -> None:
        """Kill the workers. What they have not reported is read again by the next run."""
        for worker in self._workers.values():
            worker.kill()

    def _statuses(self) -> list[Status]:
        return [worker.status for worker in list(self._workers.values())]

    def _silences(self) -> dict[int, float]:
        """Time the workers on a log. On a file they are silent while they pass known records."""
        workers = self._workers.copy() if self.log else {}  # a monitor's thread may be asking
        return {n: monotonic() - w.heard_at for n, w in workers.items() if n not in self._finished}

    def _kill_stuck_workers(self) -> None:
        for number, seconds in self._silences().items():
            if seconds > STUCK_SECONDS and self._inbox.empty():
                self._workers[number].process.kill()

    def _start(self, number: int, positions: Mapping[str, Any]) -> None:
        run = self._run
        job = Job(
            number,
            self._shares[number],
            ShardTemplate.for_model(run.checkpoint.estimator),
            run.field_options,
            run.fields,
            run.checkpoint.options,
            dict(positions),
            max_shard_records=run.options.checkpoint_every or math.inf,
            max_shard_seconds=run.options.checkpoint_seconds or math.inf,
            log_level=logging.getLogger("streamspec").getEffectiveLevel(),
        )
        self._workers[number] = worker = WorkerProcess(job, self._inbox)
        self._n_fruitless_starts[number] += 1
        log.info("worker %d is process %d", number + 1, worker.process.pid)

    def _take(
        self, number: int, message: Message, positions: Mapping[str, Any]
    ) -> Iterator[Record | Mark]:
        if isinstance(message, Report):
            yield from self._take_report(number, message)
        elif isinstance(message, LogLine):
            logging.getLogger(message.logger).log(message.level, "%s", message.text)
        elif isinstance(message, Failure):
            # The first worker has shown that the settings are right, so this is an outage.
            is_outage = isinstance(message.error, Unreachable) and number in self._replaced
            if not (is_outage and self.endless):
                raise message.error
            log.warning("worker %d %s", number + 1, message.error)
        elif number not in self._finished:
            self._replace(number, positions)

    def _take_report(self, number: int, report: Report) -> Iterator[Record | Mark]:
        worker = self._workers[number]
        worker.status = report.status
        yield from report.items
        n_records = sum(map(_count_records, report.items))
        self._n_taken[number] += n_records
        # In a file, bad records after the last good one are read again, so they are no progress.
        has_shard = any(isinstance(item, Mark) and item.shard for item in report.items)
        if has_shard or (n_records and self.log):
            self._n_fruitless_starts[number] = 0
        worker.reply(Reply(self._run.copy_model() if report.wants_model else None))
        if report.is_last:
            worker.status = replace(report.status, progress=1.0)
            self._finished.add(number)
            self._tallies += [report.tally] if report.tally else []
            self.skipped += max(report.status.skipped - self._n_inherited[number], 0)

    def _replace(self, number: int, positions: Mapping[str, Any]) -> None:
        """Start a new worker. All that the old one sent has been taken, so `positions` is exact."""
        status = self._workers[number].process.returncode
        cause = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        if not self.endless and self._n_fruitless_starts[number] >= MAX_FRUITLESS_STARTS:
            raise BadSource(
                f"worker {number + 1} has died {MAX_FRUITLESS_STARTS} times without a record of "
                f"{self.name}, and last {cause}. If memory is short, use fewer --workers"
            )
        log.warning("worker %d %s; another will take over its share", number + 1, cause)
        self._n_inherited[number] = self._n_taken[number]
        self._replaced.add(number)
        self._start(number, positions)


def _send(content: bytes, pipe: IO[bytes]) -> None:
    with suppress(OSError):  # a worker that has ended may have left a `Failure` to be read
        pipe.write(content)
        pipe.flush()


def _count_records(item: Record | Mark) -> int:
    if isinstance(item, Record):
        return 1
    return item.shard.n_records if item.shard else 0
