"""The predictions of a run, which an `Ingester` writes to a sink."""

import streamspec
from streamspec.pipeline.ingest import Ingester
from streamspec.pipeline.summary import Summary
from streamspec.records.fields import fields_class, fields_of
from streamspec.records.source import Record


class ListSink:
    on_too_large = None

    def __init__(self):
        self.messages = []

    def write(self, message, key=None):
        self.messages.append(message)

    def flush(self):
        pass


def open_ingester(model):
    sink, fields = ListSink(), fields_of(model.family, fields_class(model.family).default_options())
    return Ingester(model, fields, Summary(), predictions=sink), sink


def test_answers_come_from_the_predictor():
    model, trained = (streamspec.AnchorTopics(2, tokenizer=streamspec.Tokenizer()) for _ in "ab")
    trained.learn_many(["rocket rocket orbit", "goal team team"] * 50)
    ingester, sink = open_ingester(model)
    ingester.predictor = trained
    ingester.ingest(Record("1", {"text": "orbit"}))
    ingester.catch_up()
    assert sink.messages == [{"position": "1", **trained.snapshot().answer("orbit")}]
    assert sink.messages[0]["topic"] is not None
    assert (model.n_seen, trained.n_seen) == (1, 100)
