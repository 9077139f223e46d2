"""Teach a model a batch of rows, and set the bad ones aside."""

from itertools import groupby
from typing import Any

from streamspec.errors import BadRecord
from streamspec.records.fields import Fields, TextFields
from streamspec.records.source import Record
from streamspec_connectors.spark.reading import Reading
from streamspec_connectors.spark.records import records
from streamspec_connectors.spark.summary import Summary

BATCH_ROWS = 2048
"""As Python objects, rows take many times the room that they do in Arrow."""


def teach(model: Any, rows: Any, reading: Reading, summary: Summary) -> None:
    fields = TextFields() if reading.document else reading.fields  # its time is in the record
    takes_texts = isinstance(fields, TextFields) and model.tokenizer

    def text_of(record: Record) -> str | None:
        value = record.value
        text = value.get(reading.options["text"]) if type(value) is dict else value
        return text if isinstance(text, str) and not record.problem else None

    for batch in rows.to_batches(BATCH_ROWS):
        found = records(batch, reading, getattr(model, "ordered", False))
        for are_texts, group in groupby(found, lambda r: takes_texts and text_of(r) is not None):
            run = list(group)
            if are_texts:  # no text is a bad record
                model.learn_many(list(map(text_of, run)), [record.time for record in run])
                summary.learnt += len(run)
                summary.useful += len(run)
            else:
                for record in run:
                    _teach_one(model, record, fields, summary)


def _teach_one(model: Any, record: Record, fields: Fields, summary: Summary) -> None:
    try:
        if record.problem:
            raise BadRecord(record.problem)
        sample = fields.sample(record, model)
        model.learn_one(*sample.arguments)
    except BadRecord as error:
        summary.reject(record, str(error))
        return
    summary.learnt += 1
    if problem := sample.doubt or sample.lack:
        summary.doubt = summary.doubt or f"{record.where}: {problem}"
    else:
        summary.useful += 1
