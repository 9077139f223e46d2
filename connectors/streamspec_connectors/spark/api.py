"""Learn a whole DataFrame with `fit`, or a Structured Streaming source with `follow`."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql.streaming.query import StreamingQuery

from streamspec.core.estimator import AnyEstimator
from streamspec.core.settings import check_integer
from streamspec.errors import BadSource
from streamspec.pipeline.checkpointer import IntervalTimer
from streamspec.pipeline.export import EXPORTED_FILES, Exporter, choose_lineage, preview
from streamspec.pipeline.folder import STATE_FILES, Checkpoint, locked, open_state, resume
from streamspec.storage.files import MODEL_FILE
from streamspec_connectors.spark.reading import FrameOptions
from streamspec_connectors.spark.streaming import BatchOffsets, MicroBatchConsumer, read_query_id
from streamspec_connectors.spark.summary import SparkSummary
from streamspec_connectors.spark.tree import MergeTree

POLL_SECONDS = 0.1
EXPORTS_KEPT = 10


def fit(
    model: AnyEstimator, frame: DataFrame, *, shards: int | None = None, **options: Any
) -> SparkSummary:
    """Add a frame's rows to what a model has learnt, and refresh it.

    Each partition is sketched by a worker, and the sketches are merged in a tree. The same seed,
    and the same rows in the same order in the same partitions, give the same model. If the rows
    cannot be learnt, the model stays as it was.

    Parameters
    ----------
    model : Estimator
        It keeps its earlier learning and its ids. Any half-life must be a `timedelta`.
    frame : pyspark.sql.DataFrame
        A frame that has an end. A row that the model refuses is set aside and counted.
    shards : int, optional
        The most sketches to make. By default there is one for each partition, or for votes and
        ratings, which are shuffled by user, one for each core.
    **options
        `field`, `time_field`, `user`, `target` and the like name columns, as they name fields for
        `streamspec.learn`. With `values="json"` or `values="text"` the record is in the column
        `value`; Kafka's rows are read as JSON by default. `words` gives the word for each place
        of a vector.

    Returns
    -------
    SparkSummary
        The numbers of rows that were learnt and set aside, with the first dead letters.

    Raises
    ------
    BadSource
        If a column is missing or of the wrong type, or if no row is usable.
    TypeError
        If `model` is not an estimator, `frame` is a stream, or the model has no such option.
    ValueError
        If the half-life is in records, or the options do not suit the model.

    See Also
    --------
    follow : The same for a stream.

    Examples
    --------
    >>> import streamspec
    >>> topics = streamspec.AnchorTopics(20, tokenizer=streamspec.Tokenizer())
    >>> summary = fit(topics, spark.read.parquet("tickets"), field="body")  # doctest: +SKIP
    """
    _check_frame(frame, shards, is_streaming=False)
    reading = FrameOptions.of(model, frame.schema, **options)
    result = MergeTree.for_model(model, reading).reduce(frame, shards)
    if result.sketch is None or not result.summary.has_usable_row:
        raise BadSource(f"no usable row in the frame: {result.summary.first_problem()}")
    result.summary.log_rejections()
    model.merge(result.sketch)
    model.refresh()
    return result.summary


def follow(
    model: AnyEstimator,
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
) -> SparkSummary:
    """Learn each micro-batch of a stream once, and save the model after each.

    The query's id and its last batch are in the model's own file, which is saved before Spark
    commits that batch. So no crash loses a row or counts one twice.

    Parameters
    ----------
    model : Estimator
        If `state` holds a model, this one goes on from it. It must then have the same settings,
        and be new or have the same number of records.
    stream : pyspark.sql.DataFrame
        A frame from `readStream`, of a session that does not use Spark Connect.
    state : str or path
        A folder on the driver for the model and `rejected.jsonl`. It is locked meanwhile.
    until_end : bool, default False
        Learn what is there at the start, refresh, and return.
    stop : threading.Event, optional
        Ends the run, as Ctrl-C does. An unfinished batch is left for the next run.
    trigger_seconds : int, default 10
        The time between micro-batches.
    export : str or path, optional
        A folder for snapshots, which are written about once a minute and at the end.
    replace_export : bool, default False
        Publish to `export` even if it holds another model's snapshots.
    checkpoint : str or path, optional
        The location of Spark's own checkpoint, by default `spark` in the state folder. A query
        with aggregates or joins needs one that the workers can reach.
    replaces : str, optional
        The id of the query that the state has followed so far, to admit a new one in its place.
        The stream must then start after all that was learnt.
    skip_lost : bool, default False
        Read on past batches that have no usable row.
    shards : int, optional
        The most sketches to make of each batch, as for `fit`.
    **options
        The options that name columns, as for `fit`.

    Returns
    -------
    SparkSummary
        The numbers of rows that this run learnt, set aside and skipped.

    Raises
    ------
    BadSource
        If a column is missing, or if Spark's checkpoint does not match the state. Without
        `skip_lost`, also if the first batch has no usable row, or if batches in a row have none
        among 100 rows. That batch is not committed, so corrected options can read it.
    BadFile
        If another process is writing to either folder, or `export` belongs to another model.
    TypeError
        If `stream` is not a stream or uses Spark Connect, and as for `fit`.
    ValueError
        If the stored model differs from `model`, and as for `fit`.

    See Also
    --------
    fit : The same for a frame that has an end.

    Examples
    --------
    >>> import streamspec
    >>> topics = streamspec.AnchorTopics(20, tokenizer=streamspec.Tokenizer())
    >>> stream = spark.readStream.json("inbox", "body string")  # doctest: +SKIP
    >>> summary = follow(topics, stream, "state", field="body", until_end=True)  # doctest: +SKIP
    """
    _check_frame(stream, shards, is_streaming=True)
    check_integer("trigger_seconds", trigger_seconds, 0)
    if not hasattr(stream.sparkSession, "sparkContext"):
        raise TypeError("follow keeps its state on the driver, so it cannot use Spark Connect")
    reading, folder = FrameOptions.of(model, stream.schema, **options), Path(state).resolve()
    if export and Path(export).resolve() == folder:
        raise ValueError("export needs a folder of its own, since the state holds records")
    stop = stop or Event()
    location = os.fspath(checkpoint or f"file:{folder / 'spark'}")
    writer = stream.writeStream.option("checkpointLocation", location)
    if until_end:
        writer = writer.trigger(availableNow=True)
    else:
        writer = writer.trigger(processingTime=f"{trigger_seconds} seconds")

    with ExitStack() as stack:
        stack.enter_context(locked(folder, *STATE_FILES))
        stored = _open_state(model, folder, reading)
        exporter = None
        if export:
            stack.enter_context(locked(Path(export), *EXPORTED_FILES))
            lineage = choose_lineage(Path(export), stored, folder, replace_export)
            exporter = Exporter(Path(export), EXPORTS_KEPT, lineage=lineage)
            exporter.note_in(folder)
        if stored.positions:
            # A trial before the query starts. One that was refused only then would leave its
            # starting offsets in Spark's checkpoint, for the next try to use.
            query_id = read_query_id(stream.sparkSession, location)
            BatchOffsets(dict(stored.positions), query_id).admit_query(replaces)
        consumer = MicroBatchConsumer(stored, folder, reading, shards, skip_lost)
        with consumer.running(writer, replaces) as query:
            _export_until_stopped(query, stop, consumer, exporter)
        if not stop.is_set():
            consumer.finish()
        if exporter and _is_saved(folder):
            exporter.publish(preview(model))
    return consumer.summary


def _check_frame(frame: object, shards: int | None, is_streaming: bool) -> None:
    if not isinstance(frame, DataFrame):
        raise TypeError(f"this takes a Spark DataFrame, not {type(frame)}")
    if frame.isStreaming != is_streaming:
        raise TypeError("fit takes a frame that has an end, and follow one from readStream")
    if shards is not None:
        check_integer("shards", shards, 1)


def _open_state(model: AnyEstimator, folder: Path, reading: FrameOptions) -> Checkpoint:
    """Return a checkpoint of the caller's model, which goes on from any that the folder holds."""
    stored = open_state(folder, model.device)
    if stored is None:
        return Checkpoint(model)
    if conflicts := reading.fields.find_conflicts(stored.options, reading.options):
        raise ValueError(f"the stored model differs: {conflicts}")
    resume(model, stored.estimator)
    checkpoint = replace(stored, model=model)
    if model._unsaved_edits:  # the run may have nothing else to save
        checkpoint.write(folder)
    return checkpoint


def _export_until_stopped(
    query: StreamingQuery, stop: Event, consumer: MicroBatchConsumer, exporter: Exporter | None
) -> None:
    """Wait for the query's end or for `stop`, and meanwhile export from time to time."""
    timer, n_exported = IntervalTimer(), 0
    while not stop.wait(POLL_SECONDS) and not _has_ended(query):
        is_edited = consumer.take_edits()
        is_due = timer.is_due() and consumer.checkpoint.estimator.n_seen > n_exported
        # Ids that a crash could take back must not reach readers, so the model must be saved.
        if exporter and (is_due or is_edited) and _is_saved(consumer.folder):
            n_exported = exporter.publish(preview(consumer.copy_model()))["n_seen"]
            timer.restart()


def _has_ended(query: StreamingQuery) -> bool:
    """Say whether a query has ended, and raise its error if it has failed."""
    return bool(query.awaitTermination(0.001))  # type: ignore[arg-type]  # it takes fractions too


def _is_saved(folder: Path) -> bool:
    return (folder / MODEL_FILE).exists()
