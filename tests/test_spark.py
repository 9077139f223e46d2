"""The Spark connector, on a real local Spark and the real broker."""

import json
import os
import re
import shutil
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import planted
import pyarrow as pa
import pytest
import sparks
from cluster import Topic, broker, fact
from clusters import PlantedClusters
from planted import World, assert_same
from regimes import PlantedExperts
from running import eventually, new_model, stored
from voting import PlantedGroups

import streamspec
from streamspec import BadFile, BadSource

try:
    from pyspark import TaskContext
    from pyspark.sql import functions

    from streamspec_connectors.spark import fit, follow
    from streamspec_connectors.spark.reading import FrameOptions
    from streamspec_connectors.spark.tree import MergeTree
except ImportError as error:
    MISSING_REQUIREMENT = str(error)
else:
    MISSING_REQUIREMENT = "" if shutil.which("java") else "there is no Java"

pytestmark = [pytest.mark.spark, pytest.mark.filterwarnings("ignore:PySpark does not yet fully")]
DAY = timedelta(days=1)
START = datetime(2020, 1, 1, tzinfo=UTC)


@pytest.fixture(scope="module")
def spark():
    if MISSING_REQUIREMENT:
        end = pytest.fail if os.environ.get("STREAMSPEC_REQUIRE_SPARK") else pytest.skip
        end(f"the Spark tests need the spark extra and Java 17: {MISSING_REQUIREMENT}")
    jars = sparks.kafka_jars() if broker("status") else []
    settings = {"spark.driver.extraClassPath": os.pathsep.join(map(str, jars))}
    master = "local[2, 2]"  # two cores, and two tries for each task
    with sparks.session(master, settings | sparks.QUICK_START) as session:
        yield session


@pytest.fixture
def frame(spark):
    def frame(partitions=2, **columns):
        return sparks.partitioned_frame(spark, pa.table(columns), partitions)

    yield frame
    spark.conf.unset("spark.sql.leafNodeDefaultParallelism")


@pytest.fixture
def world():
    return World(3, prefix="word")


@pytest.fixture
def topic():
    if not broker("status"):
        end = pytest.fail if os.environ.get("STREAMSPEC_REQUIRE_KAFKA") else pytest.skip
        end("this test needs a broker: run `tests/broker.sh start`")
    return Topic()


def kafka(reader, topic):
    address = {"kafka.bootstrap.servers": fact("address"), "startingOffsets": "earliest"}
    return reader.format("kafka").options(subscribe=topic.name, **address).load()


class Inbox:
    """A folder that Spark follows, in which each file is one batch."""

    def __init__(self, spark, home, schema="text string"):
        self.spark, self.schema, self.sent = spark, schema, 0
        self.folder, self.state, self.checkpoint = home / "in", home / "state", home / "state/spark"
        self.folder.mkdir()

    def send(self, rows):
        lines = (json.dumps(row if isinstance(row, dict) else {"text": row}) for row in rows)
        self.sent += 1
        draft = self.folder / ".draft"
        draft.write_text("\n".join(lines))
        os.utime(draft, (time.time(), time.time() + self.sent))
        draft.rename(self.folder / f"{self.sent}.jsonl")

    def stream(self):
        return self.spark.readStream.option("maxFilesPerTrigger", 1).json(
            str(self.folder), self.schema
        )

    def follow(self, model=None, **options):
        return follow(model or new_model(), self.stream(), self.state, until_end=True, **options)

    def delete_from_checkpoint(self, *names):
        for name in map(self.checkpoint.joinpath, names):
            name.unlink()
            name.with_name(f".{name.name}.crc").unlink(missing_ok=True)


@pytest.fixture
def inbox(spark, tmp_path):
    home = tmp_path / "a b"
    home.mkdir()
    return Inbox(spark, home)


@contextmanager
def following(model, stream, state, **options):
    with ThreadPoolExecutor(1) as pool:
        stop = threading.Event()
        running = pool.submit(follow, model, stream, state, stop=stop, trigger_seconds=0, **options)
        try:
            yield running
        finally:
            stop.set()
        running.result()


# Frames


def test_sixteen_shards_by_subject_are_as_good_as_one_worker(frame):
    world = World(8, prefix="word")
    subjects = [world.documents(600, np.eye(8)[i] * 20 + 1) for i in range(8)]
    documents, held_out = [each for subject in subjects for each in subject], world.documents(500)
    shards = frame(16, text=pa.array(documents, pa.map_(pa.string(), pa.int32())))
    assert shards.rdd.getNumPartitions() == 16
    merged, alone = streamspec.AnchorTopics(8), planted.fit(streamspec.AnchorTopics(8), documents)
    summary = fit(merged, shards)
    assert (summary.learnt, summary.rejected, merged.n_seen) == (4800, 0, 4800)
    many, one = (streamspec.evaluate(model, held_out)["perplexity"] for model in (merged, alone))
    assert many < 1.05 * one
    assert world.error(merged) < 0.15


def test_the_bytes_that_a_worker_sends_do_not_grow(spark):
    """Each document has words that no other has."""

    def bytes_sent(n):
        words = "transform(sequence(1, 100), i -> if(i < 3, id * 3 + i + 200, i + id % 2 * 100))"
        rows = spark.range(0, n, 1, 1).selectExpr(f"{words} text")
        model = streamspec.AnchorTopics(max_vocabulary=500)
        leaves = MergeTree.for_model(model, FrameOptions.of(model, rows.schema)).sketch_partitions(
            rows
        )
        return leaves.selectExpr("length(sketch) + length(summary)").collect()[0][0]

    assert bytes_sent(72_000) < 1.1 * bytes_sent(24_000)  # only the validation set may still grow


def test_slow_and_failing_tasks_change_nothing_but_the_seed_does(frame, world):
    rows = frame(6, text=world.texts(1200))

    def unreliable(batches):
        task = TaskContext.get()
        time.sleep(task.partitionId() == 0)
        yield from batches
        if task.partitionId() == 2 and not task.attemptNumber():
            raise OSError("a worker was lost")

    models = new_model(), new_model(), new_model(seed=1)
    for model, each in zip(
        models, (rows, rows.mapInArrow(unreliable, rows.schema), rows), strict=True
    ):
        assert fit(model, each).learnt == 1200
    assert_same(models[0].snapshot(), models[1].snapshot())
    draws = [model._state.corpus.sample.priorities for model in models]
    assert len(set(draws[0])) == len(draws[0]) > 1000  # no two shards drew alike
    assert not set(draws[0]) & set(draws[2])


def test_earlier_learning_counts_once_and_keeps_its_ids(frame, world):
    model = planted.fit(new_model(), world.texts(500))
    ids = world.ids(model)
    fit(model, frame(text=world.texts(3)).repartition(12))  # most partitions are empty
    fit(model, frame(9, text=world.texts(900)), shards=2)
    assert (model.n_seen, model.n_unsolved, world.ids(model)) == (1403, 0, ids)
    assert model._state.corpus.documents == pytest.approx(1403)


@pytest.mark.parametrize("name", planted.NAMES)
def test_every_topic_model_from_arrays_of_tokens(frame, world, name):
    model = getattr(streamspec, name)(3)
    world.ordered = model.ordered
    tokens = [text.split() for text in world.texts(2000)]
    fit(model, frame(post=[{"tokens": each} for each in tokens]), field="post.tokens")
    assert model.n_seen == 2000
    assert world.error(model) < 0.3


def test_vectors_and_a_column_a_word(spark, frame, world):
    from pyspark.ml.linalg import Vectors

    counts = world.matrix(800).toarray()
    rows = [(Vectors.sparse(80, {i: n for i, n in enumerate(row) if n}),) for row in counts[1:]]
    rows += [(Vectors.dense(counts[0]),), (Vectors.dense([1, 2]),), (None,)]
    model = streamspec.AnchorTopics(3)
    summary = fit(model, spark.createDataFrame(rows, ["counts"]), field="counts", words=world.words)
    assert (summary.learnt, summary.rejected) == (800, 2)
    assert "its vector has 2 places, and there are 80 words" in summary.first_rejection
    wide = streamspec.OnlineNMF(3)
    fit(wide, frame(**dict(zip(world.words, counts.T, strict=True))))
    assert max(world.error(model), world.error(wide)) < 0.2


def test_a_users_votes_are_brought_together(frame):
    """With so few active users, a user whose votes were scattered would be evicted after each."""
    crowd, model = PlantedGroups(), streamspec.MixedRankings(3, max_users=10)
    users, left, right, won = crowd.table(600, 30, concentration=0.2)
    votes = frame(4, voter=users, left=left, right=right, outcome=won, note=["x"] * len(won))
    assert fit(model, votes, user="voter").learnt == 18_000
    assert crowd.error(model) < 0.05
    assert set(model._state.sample_users().histories.lengths) == {30}


def test_ratings(frame):
    crowd, model = PlantedGroups(), streamspec.RatingRanker(3)
    users, items, stars = zip(*crowd.ratings(600), strict=True)
    fit(model, frame(user=users, item=items, stars=stars), rating="stars")
    guesses = [model.predict_one(*pair) for pair in zip(users[:500], items, strict=False)]
    assert np.std(np.subtract(guesses, stars[:500])) < 0.65


def test_experts_from_columns_and_from_a_vector(frame):
    from pyspark.ml.functions import array_to_vector

    laws, model = PlantedExperts(), streamspec.SpectralExperts(3)
    x, y, _ = laws.draw(4000)
    rows = frame(3, **dict(zip(laws.features, x.T, strict=True)), y=[None, *y[1:]], leak=y)
    summary = fit(model, rows, target="y", ignore=["leak"])
    assert (summary.learnt, laws.error(model) < 0.05) == (3999, True)
    assert summary.first_rejection.endswith("the target is missing")

    packed = rows.withColumn("v", array_to_vector(functions.array(*laws.features)))
    model = streamspec.SpectralExperts(3)
    fit(model, packed, target="y", features="v")
    laws.features = [f"v.{i}" for i in range(4)]
    assert laws.error(model) < 0.05


def test_experts_take_timestamps_and_the_name_of_their_target(spark, frame):
    times = [START + timedelta(hours=i) for i in range(480)]
    sales = np.random.default_rng(0).normal([3 * (t.hour == 13) for t in times], 0.1)
    spark.conf.set("spark.sql.session.timeZone", "America/New_York")
    try:
        fit(model := streamspec.SpectralExperts(1), frame(when=times, sales=sales), target="sales")
    finally:
        spark.conf.unset("spark.sql.session.timeZone")
    assert model.snapshot().target == "sales"
    assert model.predict_one({"when": "2020-01-10 08:00-05:00"}) == pytest.approx(3, abs=0.1)


def test_event_time_in_any_order_and_with_dates_that_mean_never(frame, world):
    days = np.linspace(0, 100, 4000)
    times = [START + DAY * day for day in days] + [datetime(9999, 1, 1, tzinfo=UTC)] * 300 + [None]
    rows, model = frame(text=world.texts(4301), at=times), new_model(half_life=10 * DAY)
    rows = rows.repartition(2).sortWithinPartitions("text")
    summary = fit(model, rows, time_field="at")
    assert Counter(letter["reason"][:22] for letter in summary.dead_letters) == {
        "it is dated more than ": 300,
        "the field 'at' holds N": 1,
    }
    now = (model._learner.clock.now - START.timestamp()) / DAY.total_seconds()
    assert 96 < now < 100
    weights = 0.5 ** ((now - days).clip(0) / 10)
    assert model._state.corpus.documents == pytest.approx(weights.sum(), rel=0.1)


def test_a_column_of_weights_can_be_ignored(frame):
    votes = frame(1, winner=["a", "b"] * 50, loser=["b", "a"] * 50, weight=[9, 1] * 50)
    chances = []
    for options in ({}, {"weight": "none"}):
        fit(model := streamspec.MixedRankings(1), votes, **options)
        chances.append(model.predict_proba_one({"left": "a", "right": "b"})[True])
    assert chances == pytest.approx([0.9, 0.5], abs=0.03)


def test_bad_rows_are_counted_and_listed(frame, world, caplog):
    rows = frame(1, raw=[text.encode() for text in world.texts(100)] + [b"\xff"] + [None] * 1500)
    model = new_model()
    summary = fit(model, rows.selectExpr("cast(raw as string) text"))
    assert (summary.learnt, summary.rejected, len(summary.dead_letters)) == (100, 1501, 1000)
    assert summary.first_rejection.startswith("partition 0, row 101: it cannot be read")
    assert "set aside 1,501 of 1,601 rows" in caplog.text

    for condition, reason in [("raw is null", "it is null"), ("false", "it is empty")]:
        with pytest.raises(BadSource, match=f"no usable row.*{reason}"):
            fit(model, rows.where(condition).selectExpr("cast(raw as string) text"))
    assert model.n_seen == 100


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (new_model(), {}, "no field 'text' .*'body', 'n'.* name one with field="),
        (new_model(), {"field": "bdy"}, "no field 'bdy'"),
        (new_model(), {"field": "body.title"}, "no field 'body.title'"),
        (new_model(), {"field": "n"}, "'n' holds int: a document is"),
        (new_model(), {"field": "body", "target": "n"}, "topics has no option target"),
        (new_model(), {"field": "body", "time_field": "n"}, "time_field is for"),
        (new_model(), {"field": "body", "shards": 0}, "shards must be"),
        (new_model(), {"values": "text"}, "needs a column 'value'"),
        (new_model(half_life=100), {"field": "body"}, "half-life in records"),
        (new_model(half_life=DAY), {"field": "body"}, "needs a time_field"),
        (new_model(half_life=DAY), {"field": "body", "time_field": "t"}, "no field 't'"),
        (streamspec.AnchorTopics(), {}, "no field 'text'"),
        (streamspec.AnchorTopics(), {"field": "body"}, "give the model tokenizer="),
        (streamspec.MixedRankings(), {}, "no field 'winner'"),
        (streamspec.MixedRankings(), {"winner": "body", "loser": "n"}, "no field 'user'"),
        (streamspec.RatingRanker(), {"item": "body", "user": "user_id"}, "no field 'rating'"),
        (streamspec.SpectralExperts(), {"target": "n", "features": ["km"]}, "no field 'km'"),
        (streamspec.Tokenizer(), {}, "pass a streamspec estimator"),
    ],
)
def test_a_mistake_is_named_before_any_row_is_read(spark, model, options, message):
    rows = spark.range(1).selectExpr("string(raise_error('read')) body", "1 n", "2 user_id")
    with pytest.raises((ValueError, TypeError), match=message):
        fit(model, rows, **options)


# Streams


def test_a_replayed_batch_counts_once_and_a_failed_one_is_tried_again(inbox, world, run):
    inbox.send([*world.texts(300), None])
    inbox.send([])
    inbox.send(world.texts(2500))  # partly as a sketch
    first = new_model()
    summary = inbox.follow(first)
    assert (summary.learnt, summary.rejected, first.n_unsolved) == (2800, 1, 0)
    letter = json.loads((inbox.state / "rejected.jsonl").read_text())
    assert letter["position"] == "batch 0, partition 0, row 301"

    inbox.delete_from_checkpoint("commits/2")  # as after a crash before Spark's commit
    again = new_model()
    summary = inbox.follow(again)
    assert (summary.learnt, summary.skipped) == (0, 2500)
    assert_same(first.snapshot(), again.snapshot())

    inbox.send([*world.texts(200), None])
    (inbox.state / "rejected.jsonl").unlink()
    (inbox.state / "rejected.jsonl").mkdir()  # so that the batch fails just before its save
    with pytest.raises(IsADirectoryError):
        inbox.follow(again)
    assert again.n_seen == stored(inbox.state) == 2800
    (inbox.state / "rejected.jsonl").rmdir()
    assert inbox.follow(again).learnt == 200
    assert world.ids(again) == world.ids(first)

    Path("state").symlink_to(inbox.state)
    assert json.loads(run("show state --json").out)["n_seen"] == 3000
    run("report state -o page.html")
    assert again.snapshot().history.ends[-1] == 3000


def test_a_query_goes_on_after_a_rollback_only_if_it_skips(inbox, world, tmp_path):
    for n in (100, 110):
        inbox.send(world.texts(n))
        inbox.follow(export=tmp_path / "export")
    first = next(each for each in streamspec.list_checkpoints(inbox.state) if each.n_seen == 100)
    undo = streamspec.roll_back(inbox.state, first.number).replaced.number
    assert stored(tmp_path / "export") == 100
    inbox.send(world.texts(120))
    with pytest.raises(BadSource, match="records would be lost"):
        inbox.follow()
    streamspec.roll_back(inbox.state, undo)
    streamspec.roll_back(inbox.state, first.number, skip=True)
    (inbox.state / "model.safetensors").unlink()  # Spark falls back too
    assert (inbox.follow().learnt, stored(inbox.state)) == (120, 220)


def test_a_checkpoint_that_does_not_match_the_state_is_refused(inbox, world, tmp_path):
    inbox.send(world.texts(100))
    inbox.follow()
    older = (inbox.state / "model.safetensors").read_bytes()
    shutil.copytree(inbox.checkpoint, tmp_path / "older")
    inbox.send(world.texts(110))
    inbox.follow()
    inbox.send(world.texts(120))

    (inbox.folder / "2.jsonl").unlink()  # so the older checkpoint's batch 1 is another
    with pytest.raises(BadSource, match="older than the state"):
        inbox.follow(checkpoint=tmp_path / "older")

    newer = (inbox.state / "model.safetensors").read_bytes()
    (inbox.state / "model.safetensors").write_bytes(older)
    with pytest.raises(BadSource, match="at batch 2 and the state needs batch 1"):
        inbox.follow()
    (inbox.state / "model.safetensors").write_bytes(newer)

    shutil.rmtree(inbox.checkpoint)
    with pytest.raises(BadSource, match="new or was deleted") as refusal:
        inbox.follow()
    assert stored(inbox.state) == 210
    assert not inbox.checkpoint.exists()

    (inbox.folder / "1.jsonl").unlink()
    replaces = re.search("replaces='(.*)'", str(refusal.value))[1]
    assert inbox.follow(replaces=replaces).learnt == 120
    with pytest.raises(BadSource, match="was replaced"):
        inbox.follow(checkpoint=tmp_path / "older")
    shutil.rmtree(inbox.checkpoint)
    with pytest.raises(BadSource, match="new or was deleted"):  # `replaces` admits just one query
        inbox.follow(replaces=replaces)
    with pytest.raises(ValueError, match="stored model differs"):
        inbox.follow(new_model(polish=False))
    assert stored(inbox.state) == 330


def test_a_running_stream_is_locked_exported_and_seldom_solved(inbox, world, tmp_path):
    model = planted.fit(new_model(), world.texts(500))
    inbox.send(world.texts(20))
    with following(model, inbox.stream(), inbox.state, export=tmp_path / "export") as running:
        eventually(lambda: stored(inbox.state) == 520 or running.done())
        with pytest.raises(BadFile, match="another streamspec process"):
            inbox.follow()
        inbox.send(world.texts(20))
        eventually(lambda: stored(tmp_path / "export") == 540 or running.done())
    assert (running.result().learnt, model.n_seen, model.n_unsolved) == (40, 540, 40)
    assert not inbox.spark.streams.active


def test_the_python_on_the_spark_page(spark, topic, world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tickets = [{"body": text} for text in world.texts(300)]
    spark.createDataFrame(tickets).write.parquet(str(tmp_path / "tickets"))
    topic.send(tickets)
    page, names = (Path(__file__).parent.parent / "docs/spark.md").read_text("utf-8"), {}
    for old, new in {
        'parquet("tickets")': f'parquet("{tmp_path}/tickets")',
        "localhost:9092": fact("address"),
        '"subscribe", "tickets"': f'"subscribe", "{topic.name}"',
        'export="export"': 'export="export", until_end=True',
    }.items():
        assert old in page
        page = page.replace(old, new)
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    assert stored("topics.state") == stored("export") == 300


def test_a_new_topic_takes_over_under_a_half_life(spark, tmp_path):
    inbox, world = Inbox(spark, tmp_path, "text string, at double"), World(4, prefix="word")
    for week, shares in enumerate([(1, 1, 1, 1e-9)] + [(1e-9, 1, 1, 1)] * 2):
        times = START.timestamp() + 7 * 86_400 * (week + world.rng.random(5000))
        inbox.send(
            {"text": x, "at": t} for x, t in zip(world.texts(5000, shares), times, strict=True)
        )
    model = new_model(half_life=2 * DAY)
    inbox.follow(model, time_field="at")
    errors, ids = world.match(model.snapshot())
    assert errors[1:].max() < 0.15
    assert [event.id for event in model.events if event.kind == "born"][3:] == [ids[3]]
    assert model._state.corpus.documents == pytest.approx(5000 / 7 * 2 / np.log(2), rel=0.1)


def test_kafka_json_across_a_restart(spark, topic, world, tmp_path):
    stream, state = kafka(spark.readStream, topic), tmp_path / "state"
    topic.send([*({"body": text} for text in world.texts(600)), b"\xff", b"prose", None])
    with pytest.raises(BadSource, match=r"no usable row.*no field 'bdy'"):
        follow(new_model(), stream, state, field="bdy", until_end=True)
    summary = follow(new_model(), stream, state, field="body", until_end=True)
    assert (summary.learnt, summary.rejected) == (600, 3)
    assert summary.first_rejection == f"batch 0, {topic.name}/0@200: not UTF-8 text"

    for name in ("0", ".0.crc"):
        (state / "spark/commits" / name).unlink(missing_ok=True)
    topic.send([{"body": text} for text in world.texts(400)])
    model = new_model()
    with following(model, stream, state, field="body") as running:
        eventually(lambda: stored(state) >= 1000 or running.done())
    assert (running.result().skipped, model.n_seen) == (603, 1000)
    assert world.error(model) < 0.2

    topic.send([{"renamed": text} for text in world.texts(100)])
    with pytest.raises(BadSource, match=r"last 100 rows .*no field 'body'"):
        follow(new_model(), stream, state, field="body", until_end=True)
    assert follow(new_model(), stream, state, field="renamed", until_end=True).learnt == 100


def test_embeddings_come_from_a_column(spark, frame):
    world, model = PlantedClusters(), streamspec.EmbeddingTopics(4)
    texts, vectors, _ = world.draw(400)
    fit(model, frame(text=texts, v=vectors.tolist()), embedding_field="v")
    assert (model.n_seen, world.accuracy(model) > 0.98) == (400, True)


def test_kafka_text_decays_by_its_timestamps(spark, topic, world):
    times = time.time() - 3600 * np.linspace(6, 0, 1500)
    topic.send([text.encode() for text in world.texts(1500)], times=times.tolist())
    model = new_model(half_life=DAY / 12)
    fit(model, kafka(spark.read, topic), values="text")
    assert model.n_seen == 1500
    assert times[-300] < model._learner.clock.now < times[-1]


def test_kafka_votes_and_a_start_that_is_skipped(spark, topic, tmp_path):
    stream, crowd, model = (
        kafka(spark.readStream, topic),
        PlantedGroups(),
        streamspec.MixedRankings(3),
    )
    topic.send([b"hello"])
    assert follow(model, stream, tmp_path, until_end=True, skip_lost=True).rejected == 1
    topic.send([x | {"outcome": y} for x, y in crowd.votes(300, 30, concentration=0.2)])
    assert follow(model, stream, tmp_path, until_end=True).learnt == 9000
    assert crowd.error(model) < 0.05
