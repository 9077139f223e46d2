"""The rules for a log, such as a Kafka topic, on one that needs no broker."""

import json
import math

import pytest
from running import new_model, stored, texts

import streamspec
from streamspec.daemon.endpoints import Endpoints
from streamspec.errors import Undelivered
from streamspec.records.decoding import TOMBSTONE
from streamspec.records.source import Record, Source
from streamspec.topics.snapshot import TopicSnapshot

TEXTS = texts(300)


class ListLog(Source):
    """A log of one partition, in which None is a tombstone."""

    name = log = "the log"

    def __init__(self, values, skip_lost=False):
        self.values = values
        if skip_lost:
            self.max_unusable_records = math.inf

    def read(self, positions):
        start = positions.get("partition", {"offset": 0})["offset"]
        for offset, value in enumerate(self.values[start:], start):
            problem = TOMBSTONE if value is None else ""
            yield Record(f"offset {offset}", value, problem, "partition", {"offset": offset + 1})


class ListSink:
    on_too_large = None

    def __init__(self):
        self.messages = []

    def write_many(self, messages, keys):
        self.messages += messages

    def flush(self):
        pass


def in_field(name, n):
    return [{name: TEXTS[i % len(TEXTS)]} for i in range(n)]


@pytest.fixture
def learn(tmp_path):
    def learn(values, skip_lost=False, **options):
        return streamspec.learn(new_model(), ListLog(values, skip_lost), state=tmp_path, **options)

    return learn


@pytest.fixture
def predictions(monkeypatch):
    sink = ListSink()
    monkeypatch.setattr(
        Endpoints, "open_sink", lambda self, name, *_: sink if name == "predictions" else None
    )
    return sink


def test_a_mistyped_field_loses_no_record(learn, tmp_path):
    values = in_field("body", 150)
    with pytest.raises(streamspec.BadSource, match=r"no usable record.*offset 0: no field 'bdy'"):
        learn(values, field="bdy")
    assert stored(tmp_path) == 0
    assert learn(values, field="body").learnt == 150
    assert learn([*values, *in_field("body", 10)]).learnt == 10  # the field has been stored


def test_a_log_that_starts_with_many_unusable_records_is_refused(learn, monkeypatch):
    monkeypatch.setattr(ListLog, "max_unusable_records", 20)
    values = [None] * 30 + in_field("old", 30) + in_field("text", 10)
    with pytest.raises(streamspec.BadSource, match=r"among 20: offset 30: .*--skip-lost"):
        learn(values)
    assert learn(values, skip_lost=True).learnt == 10


@pytest.mark.parametrize(("n_renamed", "n_read"), [(100, "100"), (1200, "1,000")])
def test_a_long_run_of_rejections_is_left_for_the_next_run(learn, tmp_path, n_renamed, n_read):
    values = in_field("text", 50) + in_field("body", n_renamed)
    with pytest.raises(streamspec.BadSource, match=f"last {n_read} records .*no field 'text'"):
        learn(values)
    assert stored(tmp_path) == 50
    assert learn(values, field="body").learnt == n_renamed


def test_a_short_run_of_rejections_is_read_again_only_with_other_fields(learn):
    values = in_field("text", 50) + in_field("body", 30)
    assert [learn(values).rejected for _ in range(2)] == [30, 0]
    assert learn(values, field="body").learnt == 30


def test_a_run_of_rejections_outlasts_a_restart_and_can_be_skipped(learn):
    values = in_field("text", 50) + in_field("body", 120)
    learn(values[:110])
    with pytest.raises(streamspec.BadSource, match="last 120 records"):
        learn(values)
    assert learn(values, skip_lost=True).rejected == 120


def test_tombstones_make_no_run_of_rejections(learn):
    values = [*in_field("text", 20), *[None] * 1200, *in_field("text", 5)]
    summary = learn(values)
    assert (summary.learnt, summary.rejected) == (25, 1200)


def test_a_record_whose_prediction_fails_is_not_learnt_again(
    learn, predictions, tmp_path, monkeypatch
):
    answer_many = TopicSnapshot.answer_many

    def fail(snapshot, questions):
        if "poison" in getattr(questions, "texts", questions):
            raise ZeroDivisionError
        return answer_many(snapshot, questions)

    monkeypatch.setattr(TopicSnapshot, "answer_many", fail)
    values = [*in_field("text", 30), {"text": "poison"}, *in_field("text", 19)]
    with pytest.raises(ZeroDivisionError, match="records are saved"):
        learn(values, checkpoint_every=40)
    letter = json.loads((tmp_path / "rejected.jsonl").read_text())
    assert letter["position"] == "offset 30"
    assert letter["reason"] == "learnt, but not predicted: ZeroDivisionError"
    learn(values)
    assert stored(tmp_path) == 50
    assert len(predictions.messages) == 49


def test_no_checkpoint_passes_a_prediction_that_the_sink_dropped(
    learn, predictions, tmp_path, monkeypatch
):
    def write_many(messages, keys):
        if any(message["position"] == "offset 30" for message in messages):
            raise ZeroDivisionError

    monkeypatch.setattr(predictions, "write_many", write_many)
    with pytest.raises(ZeroDivisionError):
        learn(in_field("text", 50), checkpoint_every=20)
    assert stored(tmp_path) == 20


def test_no_checkpoint_passes_an_undelivered_prediction(learn, predictions, tmp_path, monkeypatch):
    def flush():
        if len(predictions.messages) > 20:
            raise Undelivered("the broker has gone")

    monkeypatch.setattr(predictions, "flush", flush)
    with pytest.raises(Undelivered):
        learn(in_field("text", 50), checkpoint_every=20)
    assert stored(tmp_path) == 20
