"""EmbeddingTopics with a real encoder, all-MiniLM-L6-v2, which is fetched from the Hub."""

import json
import logging
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from test_docs import run_page

import streamspec
from streamspec.topics.embedding.encoder import load_encoder

pytestmark = pytest.mark.thorough

NAME = "Xenova/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def folder():
    try:
        load_encoder(NAME)
    except ValueError as error:
        if os.environ.get("STREAMSPEC_REQUIRE_ENCODER"):
            raise
        pytest.skip(str(error))
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(NAME, "tokenizer.json", local_files_only=True)).parent


def test_the_page_groups_texts_by_meaning_and_not_by_words(folder):
    model = run_page("docs/embeddings.md")["model"]
    labels = model.snapshot().labels()
    assert "parcel" in labels[model.predict_one("The courier never showed up")]
    assert "password" in labels[model.predict_one("Cannot sign in")]
    assert model.score_one("My dog ate my homework") > 0.8 > model.score_one("Where is my parcel?")


def test_a_vector_does_not_depend_on_its_batch_and_any_text_has_one(folder):
    encode = load_encoder(NAME)
    vectors = encode(["Lost card", "word " * 100_000, "\ud800 \0 😀"])
    assert vectors.shape == (3, 384)
    assert np.isfinite(vectors).all()
    np.testing.assert_array_equal(vectors[0], encode(["Lost card"])[0])


def test_a_model_in_the_cache_is_opened_without_a_request_or_a_progress_bar(folder, capfd, caplog):
    load_encoder.cache_clear()
    with caplog.at_level(logging.INFO):  # at which each request to the Hub is logged
        assert load_encoder(NAME)(["Lost card"]).shape == (1, 384)
    assert (capfd.readouterr().err, caplog.text) == ("", "")


def test_a_folder_is_found_again_from_elsewhere(folder, run, tmp_path, monkeypatch):
    shutil.copytree(folder, "encoder")
    things = ["card", "parcel", "order", "refund", "phone", "invoice"]
    texts = [f"{start} my {x}" for start in ("Where is", "I lost", "Cancel") for x in things] * 2
    Path("in.txt").write_text("\n".join(texts))
    run("learn topics in.txt --method embedding --encoder encoder -k 3 --state state")
    run("learn topics in.txt --encoder encoder --state state")
    monkeypatch.chdir("state")
    answers = list(map(json.loads, run("predict . ../in.txt").out.splitlines()))
    expected = streamspec.load(".").predict_many(texts, embeddings=load_encoder(NAME)(texts))
    assert [answer["topic"] for answer in answers] == expected
    assert len(set(expected)) == 3


def test_a_folder_without_a_model_is_refused_before_any_record(folder, run, tmp_path):
    error = run(f"learn topics missing.csv --method embedding --encoder {tmp_path}", 1).err
    assert "needs tokenizer.json" in error
