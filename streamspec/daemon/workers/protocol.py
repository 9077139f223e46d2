"""What a run and its workers tell each other, as pickles on a worker's standard streams.

The run sends a `Job`, and then a `Reply` to each `Report`. A worker sends no further report until
it has that reply, but it may send a `LogLine` or a `Failure` at any time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streamspec.core.estimator import AnyEstimator
from streamspec.daemon.endpoints import Endpoints
from streamspec.pipeline.shards import ShardTemplate
from streamspec.records.fields import Fields
from streamspec.records.source import Mark, Record
from streamspec_connectors.files.resuming import FileTally


class Job(NamedTuple):
    """What a worker is to read, and from where."""

    number: int
    endpoints: Endpoints  # whose only source is the worker's share
    template: ShardTemplate
    field_options: dict[str, Any]
    fields: Fields  # which have seen the names of all the files' columns
    stored_options: dict[str, Any]
    positions: dict[str, Any]
    max_shard_records: float
    max_shard_seconds: float
    log_level: int


@dataclass(frozen=True)
class Status:
    """A worker's answers to the questions that a run asks of its `Source`."""

    trouble: str = ""
    lag: Mapping[str, int] = field(default_factory=dict)
    progress: float | None = None
    skipped: int = 0


class Report(NamedTuple):
    """What a worker has read since its last report. It may be nothing."""

    items: Sequence[Record | Mark]
    status: Status
    wants_model: bool = False
    is_last: bool = False
    tally: FileTally | None = None  # in the last report on files


class Reply(NamedTuple):
    """Says that the run has taken a report's items."""

    model: AnyEstimator | None = None  # a copy of the run's, if one was wanted


class LogLine(NamedTuple):
    """A message for the run's log."""

    logger: str
    level: int
    text: str


class Failure(NamedTuple):
    """An error that ends the whole run, since another worker would meet it too."""

    error: Exception
