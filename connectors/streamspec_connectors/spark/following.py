"""Follow a Structured Streaming source."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import replace
from pathlib import Path
from threading import Event, Lock
from typing import Any

from pyspark.errors import AnalysisException, StreamingQueryException
from pyspark.sql import DataFrame

from streamspec.core.estimator import Estimator
from streamspec.core.settings import check_integer
from streamspec.pipeline.checkpointer import Schedule
from streamspec.pipeline.export import EXPORTED_FILES, Exporter, claim, preview
from streamspec.pipeline.folder import OWN_FILES, Checkpoint, locked
from streamspec.records.rows import contradiction
from streamspec.storage.files import MODEL_FILE
from streamspec_connectors.spark.fitting import check_frame
from streamspec_connectors.spark.follower import Follower
from streamspec_connectors.spark.ledger import Ledger
from streamspec_connectors.spark.reading import Reading
from streamspec_connectors.spark.summary import Summary

LOOK_SECONDS = 0.1
EXPORTS_KEPT = 10


def follow(
    model: Estimator[Any, Any, Any],
    stream: DataFrame,
    state: str | os.PathLike[str],
    *,
    until_end: bool = False,
    stop: Event | None = None,
    trigger_seconds: int = 10,
    export: str | os.PathLike[str] | None = None,
    replace_export: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    replaces: str | None = None,
    skip_lost: bool = False,
    shards: int | None = None,
    **options: Any,
) -> Summary:
    """Learn each micro-batch once, until `stop` is set or, with `until_end`, nothing is left.

    If the folder `state` holds a model of the same settings, `model` goes on from it. Spark's own
    `checkpoint` is kept in that folder unless it is given. The other options are those of `fit`.
    """
    check_frame(stream, shards, streaming=True)
    check_integer("trigger_seconds", trigger_seconds, 0)
    if not hasattr(stream.sparkSession, "sparkContext"):
        raise TypeError("follow keeps its state on the driver, so it cannot use Spark Connect")
    reading, folder = Reading.of(model, stream.schema, **options), Path(state).resolve()
    if export and Path(export).resolve() == folder:
        raise ValueError("export needs a folder of its own, since the state holds records")
    location = os.fspath(checkpoint or f"file:{folder / 'spark'}")
    writer = stream.writeStream.option("checkpointLocation", location)
    if until_end:
        writer = writer.trigger(availableNow=True)
    else:
        writer = writer.trigger(processingTime=f"{trigger_seconds} seconds")

    with ExitStack() as stack:
        stack.enter_context(locked(folder, *OWN_FILES))
        follower = Follower(_resumed(model, folder, reading), folder, reading, shards, skip_lost)
        exporter = None
        if export:
            stack.enter_context(locked(Path(export), *EXPORTED_FILES))
            lineage = claim(Path(export), follower.checkpoint, folder, replace_export)
            exporter = Exporter(Path(export), EXPORTS_KEPT, lineage=lineage)
        if positions := follower.checkpoint.positions:
            # Beforehand too: a refused query would leave its starting offsets for the next try.
            Ledger(dict(positions), _query_at(stream, location)).admit(replaces)
        stop, turn, schedule, exported = stop or Event(), Lock(), Schedule(), 0
        file = folder / MODEL_FILE  # ids that were not saved must not reach readers
        with _running(writer, follower, replaces, turn) as query:
            while not stop.wait(LOOK_SECONDS) and not query.awaitTermination(0.001):
                if exporter and schedule.is_due() and model.n_seen > exported and file.exists():
                    with turn:
                        saved = copy(model)
                    exported = exporter.publish(preview(saved))["n_seen"]
                    schedule.restart()
        if not stop.is_set():
            follower.finish()
        if exporter and file.exists():
            exporter.publish(preview(model))
    return follower.summary


@contextmanager
def _running(writer: Any, follower: Follower, replaces: str | None, turn: Lock) -> Iterator[Any]:
    """Spark calls from a thread of its own. That thread changes nothing once this has ended."""
    ledger: Ledger | None = None
    failures: list[Exception] = []

    def take(batch: DataFrame, number: int) -> None:
        with turn:
            try:
                if ledger:
                    return follower.take(batch, number, ledger)
            except Exception as error:
                failures.append(error)
        # Spark matches a failure's text with a pattern that overflows its stack on a long one.
        raise InterruptedError("the batch is left for the next run")

    query = None
    try:
        with turn:  # the first batch may be ready before the query's id is known
            query = writer.foreachBatch(take).start()
            (admitted := Ledger(follower.checkpoint.positions, str(query.id))).admit(replaces)
            ledger = admitted
        yield query
    except StreamingQueryException:
        if failures:  # as it was raised, and not wrapped in a Java stack trace
            raise failures[0] from None
        raise
    finally:
        ledger = None
        if query:
            query.stop()
        with turn:  # a batch may still be saving
            pass


def _query_at(stream: DataFrame, location: str) -> str:
    """The id in Spark's checkpoint, or "" if there is none yet."""
    try:
        found = stream.sparkSession.read.json(f"{location}/metadata", "id string").collect()
    except AnalysisException:
        return ""
    return "".join(row["id"] or "" for row in found)


def _resumed(model: Estimator[Any, Any, Any], folder: Path, reading: Reading) -> Checkpoint:
    if not (folder / MODEL_FILE).exists():
        return Checkpoint(model)
    stored = Checkpoint.read(folder, model.device)
    if model.n_seen not in (0, stored.estimator.n_seen):
        raise ValueError(
            f"this model has learnt {model.n_seen:,} records and the stored one "
            f"{stored.estimator.n_seen:,}: pass a new estimator to go on from the stored one"
        )
    sides = stored.options, reading.options
    if all("target" in side for side in sides) and (differences := contradiction(*sides)):
        raise ValueError(f"the stored model differs: {differences}")
    model._resume(stored.estimator)
    return replace(stored, model=model)
