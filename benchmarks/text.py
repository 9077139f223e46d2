"""Time raw text to topics against scikit-learn, on one core of Linux, and measure footers' harm."""

import json
import os
import random
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import text_sklearn
from harness import parse_data_folder, read_documents
from results import write_table
from sklearn.metrics import adjusted_mutual_info_score
from threadpoolctl import threadpool_limits

import streamspec

K, N_RUNS = 20, 2
N_TICKETS, N_SEEDS = 6000, 3
DISCLAIMER = (
    "This e-mail and its attachments are confidential. If you are not the addressee, do not copy "
    "or forward them, but notify the sender and delete every copy."
)
SHORT_FOOTERS = ("Sent from my iPhone", "Get Outlook for Android", "Kind regards", "")
WARNING = "Never share your card number or PIN. We will not ask you to transfer money."


def top_words(texts: list[str], k: int) -> object:
    model = streamspec.AnchorTopics(k, tokenizer=streamspec.Tokenizer())
    model.learn_many(texts)
    model.refresh()
    return model.snapshot().top_words(10)


def run_python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def cpu_seconds(work: Callable[[], object]) -> float:
    """Time a call, with the processes that it starts."""
    started = sum(os.times()[:4])
    work()
    return sum(os.times()[:4]) - started


def compare(label: str, *contenders: Callable[[], object]) -> list[str]:
    turns = [[cpu_seconds(work) for work in contenders] for _ in range(N_RUNS)]
    return [label, *(f"{min(seconds):.2f}" for seconds in zip(*turns, strict=True))]


def add_footers(texts: list[str], rng: random.Random) -> dict[str, list[str]]:
    """Return the texts with each kind of repeated passage, by its description."""

    def name() -> str:
        return "".join(rng.choice("bdgklmnprstv") + rng.choice("aeiou") for _ in range(3))

    roles = ("Account Manager", "Sales Director", "Head of Finance")
    signatures = [f"{name()} {name()}, {rng.choice(roles)}, {name()} Ltd" for _ in range(100)]
    names, half = [name() for _ in range(30)], len(texts) // 2
    return {
        "Nothing": texts,
        "A disclaimer on all": [f"{text} {DISCLAIMER}" for text in texts],
        "The same from halfway": texts[:half] + [f"{text} {DISCLAIMER}" for text in texts[half:]],
        "Three short footers": [f"{text} {rng.choice(SHORT_FOOTERS)}" for text in texts],
        "A footer of banking words": [f"{text} {rng.choice([WARNING, ''])}" for text in texts],
        "A template with a name": [f"{rng.choice(names)} has a new request: {t}" for t in texts],
        "100 signatures": [f"{text} {rng.choice(signatures)}" for text in texts],
    }


def score_footers(tickets: list[dict[str, Any]], seed: int) -> dict[str, tuple[float, ...]]:
    """Score the agreement with the labels, with the search for passages and without it."""
    rng = random.Random(seed)
    tickets = rng.sample(tickets, N_TICKETS)
    labels = [each["label"] for each in tickets]

    def score(texts: list[str]) -> float:
        model = streamspec.AnchorTopics(K, tokenizer=streamspec.Tokenizer(), seed=seed)
        model.learn_many(texts)
        model.refresh()
        return adjusted_mutual_info_score(labels, model.transform_many(texts).argmax(axis=1))

    scores = {}
    for label, texts in add_footers([each["text"] for each in tickets], rng).items():
        with patch("streamspec.topics.passage_search.search", return_value=((), ())):
            kept = score(texts)
        scores[label] = (score(texts), kept)
    return scores


def main() -> None:
    data = parse_data_folder(__doc__)
    tickets = read_documents(data, "banking77")
    runs = [score_footers(tickets, seed) for seed in range(N_SEEDS)]
    means = {label: np.mean([run[label] for run in runs], axis=0) for label in runs[0]}
    rows = [[label, *(f"{score:.3f}" for score in scores)] for label, scores in means.items()]
    write_table("passages", ["Added to the tickets", "Passages left out", "Passages kept"], rows)

    texts = [each["text"] for each in read_documents(data, "20newsgroups")]
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    in_python = compare(
        "In Python, from a list",
        partial(top_words, texts, K),
        partial(text_sklearn.top_words, texts, K),
    )
    with TemporaryDirectory() as folder:
        file = Path(folder, "texts.jsonl")
        file.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        as_process = compare(
            "A whole process, from a file",
            partial(run_python, "-m", "streamspec", "learn", "topics", file, "-k", K),
            partial(run_python, text_sklearn.__file__, file, K),
        )
    write_table("raw-text", ["CPU s", "streamspec", "scikit-learn"], [in_python, as_process])


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
