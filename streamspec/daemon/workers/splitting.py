"""Decide which of a run's sources its workers read."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import groupby
from typing import cast

from streamspec.daemon.endpoints import Endpoints
from streamspec.daemon.workers.pool import RunContext, WorkerPool
from streamspec.records.source import Source
from streamspec_connectors.files.sharing import share_files
from streamspec_connectors.files.source import FileSource

log = logging.getLogger(__name__)


def split_sources(
    sources: Sequence[Source], endpoints: Endpoints, run: RunContext, stack: ExitStack
) -> list[Source]:
    """Replace each topic, and each series of files, with a pool of workers that reads it."""
    n_workers = run.options.workers
    result: list[Source] = []

    def add_pool(whole: Source, shares: Sequence[Endpoints]) -> None:
        result.append(stack.enter_context(closing(WorkerPool(whole, shares, run))))

    def leave_whole(series: Sequence[Source], reason: str) -> None:
        log.warning("one process reads %s, since %s", series[0].name, reason)
        result.extend(series)

    for are_files, group in groupby(sources, _can_share_files):
        if not are_files:
            for source in group:
                if shares := endpoints.share_topic(sources.index(source), n_workers):
                    add_pool(source, shares)
                else:
                    leave_whole([source], "--workers splits only files and topics")
            continue
        files = cast(list[FileSource], list(group))
        if run.checkpoint.estimator.half_life:
            leave_whole(files, "a half-life needs files in their order")
            continue
        for file in files:
            file.known = None  # the run's index would lack the files that workers read
        file_shares = share_files(files, n_workers)
        if len(file_shares) > 1:
            first_values = (value for file in files for value in file.peek_each_file())
            run.fields.note_columns(first_values, run.checkpoint.estimator)
            add_pool(file_shares[0], [endpoints.with_only(share) for share in file_shares])
        else:
            leave_whole(files, "--workers needs several files that differ")
    return result


def _can_share_files(source: Source) -> bool:
    return isinstance(source, FileSource) and not source.is_pipe
