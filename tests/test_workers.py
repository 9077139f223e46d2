"""`--workers` on files, with real processes."""

import gzip
import json
import logging
import os
import re
import signal
import ssl
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from subprocess import TimeoutExpired

import numpy as np
import pytest
from planted import World
from regimes import PlantedExperts
from running import new_model, stored, texts

import streamspec
from streamspec.daemon.workers.pool import WorkerPool, WorkerProcess
from streamspec.errors import BadSource
from streamspec.pipeline.shards import ShardTemplate, merge_shard
from streamspec_connectors.files.sharing import share_files
from streamspec_connectors.files.source import FileSource

TEXTS = texts(1200)
thorough = pytest.mark.thorough


def write(path, records):
    """Write JSON Lines. A string is a text, and bytes are a line as it is."""
    lines = [
        each.decode()
        if isinstance(each, bytes)
        else json.dumps({"text": each} if isinstance(each, str) else each)
        for each in records
    ]
    path.parent.mkdir(exist_ok=True)
    with path.open("a") as file:
        file.writelines(f"{line}\n" for line in lines)
    return path


@pytest.fixture
def soak(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "benchmarks")
    import soak

    return soak


@pytest.fixture
def on_worker_start(caplog):
    """Have a function called with the process id of each worker, as the log gives it."""
    caplog.set_level(logging.INFO, "streamspec")

    def register(act):
        def watch(record):
            if match := re.fullmatch(r"worker \d+ is process (\d+)", record.getMessage()):
                act(int(match[1]))
            return True

        caplog.handler.addFilter(watch)

    yield register
    caplog.handler.filters.clear()


def test_shares_are_even_and_keep_copies_together(tmp_path):
    for number, size in enumerate([600, 200, 200, 100]):
        write(tmp_path / f"{number}.jsonl", [f"file {number}", *TEXTS[:size]])
    write(tmp_path / "4.jsonl", ["file 3", *TEXTS[:50]])
    shares = share_files([FileSource(str(tmp_path))], 2)
    assert [[path.stem for _, path in share._files] for share in shares] == [["0"], list("1234")]
    assert len(share_files([FileSource(str(tmp_path))], 8)) == 4


def test_what_cannot_be_split_is_read_by_one_process(tmp_path, caplog):
    first, second = (
        write(tmp_path / "a.jsonl", TEXTS[:40]),
        write(tmp_path / "b.jsonl", TEXTS[40:80]),
    )
    assert streamspec.learn(new_model(), first, TEXTS[100:120], workers=2).learnt == 60
    assert streamspec.learn(new_model(half_life=50), first, second, workers=2).learnt == 80
    reasons = [message.partition("since ")[2] for message in caplog.messages]
    assert reasons == [
        "--workers needs several files that differ",
        "--workers splits only files and topics",
        "a half-life needs files in their order",
    ]


def test_later_shards_outweigh_earlier_ones_under_a_half_life_in_records():
    model = streamspec.AnchorTopics(2, half_life=100)
    for word in ("old", "new"):
        shard = ShardTemplate.for_model(model).new_sketch(0)
        shard.learn_many([{word: 2, "both": 1}] * 300)
        merge_shard(model, shard)
    vocabulary = model._learner.engine.state.corpus.vocabulary
    weights = dict(zip(vocabulary.tokens, vocabulary.frequency, strict=True))
    assert weights["old"] / weights["new"] == pytest.approx(0.5**3)


def test_the_residuals_of_an_unsolved_shard_do_not_correct_a_models_ratings():
    model = streamspec.RatingRanker(2)
    shard = ShardTemplate.for_model(model).new_sketch(0)
    for n in range(200):
        shard.learn_one(n % 20, n % 7, 1 + n % 5)
    shard._learner.flush()
    model.merge(shard)
    assert shard._learner.engine.state.recent.statistics.any()
    assert not model._learner.engine.state.recent.statistics.any()


@pytest.mark.parametrize("order", ["ffssssss", "sfsfssss", "sssssfsf"])
def test_each_record_gets_the_weight_of_its_time_whichever_worker_is_ahead(order):
    model, day = streamspec.AnchorTopics(2, half_life=timedelta(days=1)), 86_400
    times = {"f": np.linspace(0, 30 * day, 2000), "s": np.linspace(0, 30 * day, 6000)}
    shards = {worker: iter(each.reshape(-1, 1000)) for worker, each in times.items()}
    for worker in order:
        shard = ShardTemplate.for_model(model).new_sketch(0)
        shard.learn_many([{worker: 2, "both": 1}] * 1000, t=next(shards[worker]))
        merge_shard(model, shard)
    vocabulary = model._learner.engine.state.corpus.vocabulary
    weights = dict(zip(vocabulary.tokens, vocabulary.frequency, strict=True))
    assert weights["f"] / weights["s"] == pytest.approx(1 / 3, rel=0.3)


def test_a_small_shard_of_wrong_dates_does_not_erase_the_model():
    model = streamspec.AnchorTopics(2, half_life=timedelta(days=1))
    model.learn_many([{"true": 2, "both": 1}] * 2000, t=np.arange(2000.0))
    shard = ShardTemplate.for_model(model).new_sketch(0)
    shard.learn_many([{"wrong": 2, "both": 1}] * 200, t=np.full(200, 4e9))
    merge_shard(model, shard)
    assert model._learner.clock.now < 2000


def test_shards_with_a_warm_start_make_the_experts_as_precise_as_one_stream():
    world, model = PlantedExperts(d=12, k=2), streamspec.SpectralExperts(2)

    def learn(estimator, n):
        x, y, _ = world.draw(n)
        estimator.learn_many([dict(zip(world.features, row, strict=True)) for row in x.tolist()], y)

    learn(model, 2000)
    model.refresh()
    for number in range(3):
        shard = ShardTemplate.for_model(model).new_sketch(number)
        learn(shard, 300)
        shard._learner.warm_start(model._learner)
        learn(shard, 12_000)
        model.merge(shard)
    model.refresh()
    best_possible = world.noise / (model.n_seen / 2) ** 0.5
    assert world.error(model) < 1.6 * best_possible
    assert world.standard_errors_of(model.snapshot()).mean() < 1.6 * best_possible


@thorough
def test_each_record_counts_once_as_files_grow_and_are_copied(tmp_path):
    world, folder, state = World(3, prefix="word"), tmp_path / "in", tmp_path / "state"
    records = world.texts(3000)
    a = write(folder / "a.jsonl", [*records[:500], b"{broken", *records[500:1000]])
    b = write(folder / "b.jsonl", [*records[1000:2000], {"text": 7}])
    (folder / "copy.jsonl.gz").write_bytes(gzip.compress(a.read_bytes()))
    options = {"state": state, "export": tmp_path / "export", "workers": 2}
    model = new_model()
    summary = streamspec.learn(model, folder, checkpoint_every=300, **options)
    assert (summary.learnt, summary.rejected, summary.skipped) == (2000, 2, 1001)
    letters = map(json.loads, (state / "rejected.jsonl").read_text().splitlines())
    assert {each["position"]: each["record"] for each in letters} == {
        f"{a}:501": "{broken",
        f"{b}:1001": '{"text": 7}',
    }
    ids = world.ids(model)

    # The bad record at the end of a file is tried again, so it may be mended in place.
    b.write_text("".join(b.read_text().splitlines(keepends=True)[:-1]))
    write(b, records[2000:2500])
    write(folder / "c.jsonl", records[2500:])
    model = new_model()
    assert streamspec.learn(model, folder, **options).learnt == 1000
    assert world.error(model) < 0.1
    assert world.ids(model) == ids
    assert streamspec.load(tmp_path / "export").n_seen == 3000
    assert streamspec.learn(new_model(), folder, state=state).learnt == 0

    b.write_text("".join(reversed(b.read_text().splitlines(keepends=True))))
    write(a, records[:10])
    with pytest.raises(BadSource, match=r"b\.jsonl has changed"):
        streamspec.learn(new_model(), folder, **options)
    assert stored(state) == 3010


@thorough
def test_a_mistyped_field_or_an_ambiguous_file_stops_the_run(tmp_path, run, monkeypatch):
    write(tmp_path / "a.jsonl", TEXTS[:20])
    write(tmp_path / "b.jsonl", TEXTS[20:40])
    error = run("learn topics a.jsonl b.jsonl --workers 2 --field body --state s", 1).err
    assert "no usable record in a.jsonl and 1 more" in error
    assert stored(tmp_path / "s") == 0
    (tmp_path / "a.csv").write_text("x;y\n1,234;2\n")
    (tmp_path / "b.csv").write_text("x;y\n1;2\n")
    reply = WorkerProcess.reply

    def reply_late(worker, answer):  # as a busy run does, when the worker has failed and gone
        with suppress(TimeoutExpired):
            worker.process.wait(1)
        reply(worker, answer)

    monkeypatch.setattr(WorkerProcess, "reply", reply_late)
    monkeypatch.setattr(WorkerPool, "_replace", lambda *_: pytest.fail("an error was missed"))
    assert "--decimal" in run("learn experts a.csv b.csv --target y --workers 2", 1).err


@thorough
def test_a_column_that_files_spell_in_two_ways_is_one_feature(tmp_path):
    for name, header, start in [("a", "area,y", 0), ("b", "AREA,Y", 20)]:
        rows = "".join(f"{n},{2 * n}\n" for n in range(start, start + 20))
        (tmp_path / f"{name}.csv").write_text(f"{header}\n{rows}")
    model = streamspec.SpectralExperts(2)
    assert streamspec.learn(model, tmp_path, target="y", workers=2).learnt == 40
    assert model._columns == ["area"]


@thorough
def test_a_run_gives_up_on_a_worker_that_always_dies(tmp_path, on_worker_start):
    files = write(tmp_path / "a.jsonl", TEXTS[:20]), write(tmp_path / "b.jsonl", TEXTS[20:40])
    on_worker_start(lambda process: os.kill(process, signal.SIGKILL))
    with pytest.raises(BadSource, match=r"died 5 times .* killed by signal 9"):
        streamspec.learn(new_model(), *files, workers=2)


def test_a_setting_that_cannot_reach_a_process_is_refused(tmp_path):
    files = write(tmp_path / "a.jsonl", TEXTS[:20]), write(tmp_path / "b.jsonl", TEXTS[20:40])
    secure = {"ssl_context": ssl.create_default_context()}
    with pytest.raises(ValueError, match="--workers cannot pass a setting to a process"):
        streamspec.learn(new_model(), *files, workers=2, kafka_config=secure)


@thorough
def test_no_record_is_lost_or_doubled_when_any_process_is_killed(soak, tmp_path):
    counts = soak.kill_repeatedly("topics", soak.Files(tmp_path / "in"), 2, 3, tmp_path)
    assert counts["run"] and counts["worker"]  # noqa: PT018
    assert counts["errors"] == 0
