"""The example on the OpenAPI page suits the model that is served."""

import json
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from regimes import fit_experts
from reports import embedded, fixture

from streamspec.serve.examples import make_example
from streamspec.serve.schemas import Question
from streamspec.topics.embedding import records

SNAPSHOTS = sorted(Path(__file__).with_name("fixtures").glob("*snapshot-[16].safetensors"))


def try_example(snapshot):
    snapshot = snapshot.shareable()
    example = json.loads(json.dumps(make_example(snapshot)))
    return example, snapshot.answer(Question(**example).asked_of(snapshot))


@pytest.mark.parametrize("name", [path.name for path in SNAPSHOTS])
def test_every_kind_of_model_knows_what_its_example_asks_about(name):
    snapshot = fixture(name)
    example, answer = try_example(snapshot)
    if snapshot.family == "topics":
        assert answer["topic"] == snapshot.ids[snapshot.weights.argmax()]
    elif snapshot.family == "experts":
        assert example.keys() == snapshot.columns.keys()
    else:
        assert answer["known"]


def test_numbered_words_are_sent_as_tokens_and_rare_ones_not_at_all():
    snapshot = fixture("persistent-snapshot-1.safetensors")
    numbered = replace(snapshot, words=tuple(range(len(snapshot.words))))
    example, answer = try_example(numbered)
    assert answer["topic"] is not None
    hidden = replace(numbered, rare=np.isin(numbered.words, example["tokens"]))
    assert set(try_example(hidden)[0]["tokens"]).isdisjoint(example["tokens"])


def test_a_model_of_embeddings_gets_a_vector_unless_it_has_an_encoder(monkeypatch):
    _, vectors, snapshot = embedded()
    *_, last = ids = snapshot.ids
    joined = snapshot.curated(snapshot.curation.with_join([last, *ids[:2]], None))
    example, answer = try_example(joined)
    assert (example.keys(), answer["topic"]) == ({"text", "embedding"}, last)
    monkeypatch.setattr(records, "load_encoder", lambda name: lambda texts: vectors[:1])
    assert try_example(replace(snapshot, encoder="a name"))[0].keys() == {"text"}


def test_a_row_has_a_typical_number_category_and_date():
    start = datetime(2024, 1, 1)
    rows = [
        ({"km": i % 11, "zone": "ab"[i % 4 > 0], "when": start + timedelta(days=i)}, 2.0 * (i % 11))
        for i in range(220)
    ]
    example, answer = try_example(fit_experts(rows, n_experts=1).snapshot())
    assert (example["km"], example["zone"], example["when"][:7]) == (5, "b", "2024-04")
    assert answer["prediction"] == pytest.approx(10, abs=0.1)
