"""Give each partition the columns that a model reads, in an order that it can learn from."""

from collections.abc import Iterator
from functools import partial
from time import time

import pyarrow as pa
from pyspark.sql import Column, DataFrame, functions, types

from streamspec.errors import BadRecord
from streamspec.records.fields import columns_of, timestamp
from streamspec.records.source import Record
from streamspec_connectors.spark.reading import KAFKA_POSITION_COLUMNS, FrameOptions
from streamspec_connectors.spark.records import (
    CELLS,
    ROW_ID,
    TIME,
    TIME_PROBLEM,
    read_time_records,
)
from streamspec_connectors.spark.schemas import is_vector, locate_column

MAX_FUTURE_SECONDS = 86_400
"""A row that is dated later than this from now is set aside.

Sorting would line up the dates that stand for "never", and together they would move the clock.
"""


def partition_rows(
    frame: DataFrame, reading: FrameOptions, is_dated: bool, shards: int | None
) -> DataFrame:
    """Return the frame with the columns that `learn_rows` expects, and a partition for each shard.

    Votes and ratings are grouped by user. If the model is dated, each partition is sorted by time.
    """
    columns = [
        functions.struct(*_select_columns(frame, reading, is_dated)).alias(CELLS),
        functions.monotonically_increasing_id().alias(ROW_ID),
    ]
    user = _user_column(frame, reading)
    sort_key: Column | None = None
    if user is None:
        rows = frame.select(*columns)
        if shards:
            rows = rows.coalesce(shards)
    else:
        # A shard forgets a user to make room for others, so a user's entries must come together.
        rows = frame.select(*columns, user.alias("user"))
        sort_key = functions.xxhash64(functions.coalesce(rows["user"], rows[ROW_ID].cast("string")))
        rows = rows.repartition(shards or _count_cores(frame), sort_key)
    if is_dated:  # the clock follows the latest records, and counts any from its future as new
        rows = _add_times(rows, reading)
        sort_key = rows[TIME]
    return rows if sort_key is None else rows.sortWithinPartitions(sort_key, ROW_ID)


def _select_columns(frame: DataFrame, reading: FrameOptions, is_dated: bool) -> list[Column]:
    fields, names = reading.fields, frame.columns
    if reading.values:
        metadata = (*KAFKA_POSITION_COLUMNS, "timestamp") if is_dated else KAFKA_POSITION_COLUMNS
        value = frame["value"].cast("binary").alias("value")
        return [value, *(frame[name] for name in metadata if name in names)]
    if reading.document:
        paths = dict.fromkeys(fields.columns())
        return [locate_column(frame.schema, path)[0].alias(path) for path in paths]
    if not fields.reads_every_column:
        names = [name for name in names if name in columns_of(fields)]
    return [_without_vector_type(frame, name).alias(name) for name in names]


def _without_vector_type(frame: DataFrame, name: str) -> Column:
    """Return a column, as plain arrays if it holds Spark ML vectors."""
    column, data_type = locate_column(frame.schema, name)
    if not is_vector(data_type):
        return column
    from pyspark.ml.functions import vector_to_array  # which is slow to import

    return functions.when(column.isNotNull(), vector_to_array(column))


def _user_column(frame: DataFrame, reading: FrameOptions) -> Column | None:
    """Return each row's user as a string, or None if the rows have none."""
    path = reading.fields.user_field
    if path is None:
        return None
    if reading.values:
        return functions.get_json_object(functions.col("value").cast("string"), f"$.{path}")
    if path not in frame.columns and path.partition(".")[0] not in frame.columns:
        return None
    return locate_column(frame.schema, path)[0].cast("string")


def _count_cores(frame: DataFrame) -> int:
    session = frame.sparkSession
    if hasattr(session, "sparkContext"):
        return int(session.sparkContext.defaultParallelism)
    # Spark Connect does not tell, and its number of shuffle partitions is the nearest thing.
    return int(str(session.conf.get("spark.sql.shuffle.partitions")))


def _add_times(rows: DataFrame, reading: FrameOptions) -> DataFrame:
    """Add the columns `TIME` and `TIME_PROBLEM`, by the same parser as for any other source."""
    new_fields = (
        types.StructField(TIME, types.DoubleType()),
        types.StructField(TIME_PROBLEM, types.StringType()),
    )
    add = partial(_add_times_to_batches, reading, time() + MAX_FUTURE_SECONDS)
    return rows.mapInArrow(add, types.StructType([*rows.schema, *new_fields]))


def _add_times_to_batches(
    reading: FrameOptions, latest_time: float, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        records = read_time_records(batch, reading)
        parsed = [_parse_time(record, reading.options["time"], latest_time) for record in records]
        times = pa.array([seconds for seconds, _ in parsed], pa.float64())
        problems = pa.array([problem for _, problem in parsed], pa.string())
        yield batch.append_column(TIME, times).append_column(TIME_PROBLEM, problems)


def _parse_time(
    record: Record, time_field: str | None, latest_time: float
) -> tuple[float | None, str | None]:
    """Return a record's time, or else the reason why it has none."""
    if record.problem:
        return None, record.problem
    try:
        seconds = timestamp(record, time_field)
    except BadRecord as error:
        return None, str(error)
    if seconds > latest_time:
        return None, "it is dated more than a day from now"
    return seconds, None
