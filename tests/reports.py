"""Models to report on, and a way to read a page's content without a browser."""

import gzip
import json
import re
from base64 import b64decode
from dataclasses import replace
from datetime import timedelta
from functools import cache
from pathlib import Path

import numpy as np
from clusters import PlantedClusters
from planted import World, fit
from regimes import fit_experts

import streamspec
from streamspec.core.events import Event
from streamspec.core.history import History
from streamspec.report.content import Example
from streamspec.report.page import html

FIXTURES = sorted(Path(__file__).with_name("fixtures").glob("*snapshot-1.safetensors"))
HOSTILE = [
    "</script><!--",
    "=1+1",
    "<img src=x onerror=alert(1)>",
    "<b>&amp;</b>%{x}$data",
    '<a href="x">@a</a>',
    "שלום",
    "東京",
    "a\u202e\ud800",
]
DAY = 86_400


def content_of(page):
    data = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])
    return json.loads(gzip.decompress(b64decode(data["packed"]))) if "packed" in data else data


def content_for(snapshot, examples=()):
    return content_of(html(snapshot, examples))


def fixture(name):
    return streamspec.load(Path(__file__).with_name("fixtures") / name)


@cache
def arriving():
    """A world whose last topic comes in the second half, its documents, and a snapshot."""
    world = World(4)
    stream = world.documents(1500, [1, 1, 1, 1e-9]) + world.documents(1500)
    return world, stream, fit(streamspec.AnchorTopics(4), stream).snapshot()


def dated(stream):
    return [Example(x, None, 1.7e9 + i * DAY / 10, f"d{i}") for i, x in enumerate(stream)]


def grouped(stream):
    """Dated examples, in a few groups with hostile names or in none."""
    groups = [*HOSTILE[:5], None]
    return [x._replace(group=groups[i % 6]) for i, x in enumerate(dated(stream))]


def with_retired_topics():
    """Topic 90 had a quarter of the first 6,000 records, and 91 was there only at the start."""
    *_, snapshot = arriving()
    a, b, c, late = snapshot.ids
    ends = np.arange(1, 101) * 100
    shares = np.array([[1, 1, 1, end > 6000, end <= 6000, end <= 200] for end in ends], float)
    history = History(
        (a, b, c, late, 90, 91),
        ("a", "b", "c", "late", "old", "brief"),
        shares / shares.sum(axis=1, keepdims=True),
        *(ends, np.full(100, 100), ends - 50.0, np.full(100, 100.0)),
    )
    kinds = [("born", i, 100) for i in (a, b, c, 90, 91)]
    kinds += [("retired", 91, 256), ("retired", 90, 6100), ("born", late, 6100)]
    events = tuple(Event(n, kind, i, "", 0.2, at, None) for n, (kind, i, at) in enumerate(kinds, 1))
    return replace(snapshot, n_seen=10_000, history=history, events=events)


def related_topics(k):
    """Topics whose ids agree modulo 4 appear together, except that the last is alone."""
    groups = np.append(np.arange(k - 1) % 4, -1)
    correlation = np.where(groups[:, None] == groups, 0.3, -0.05) + 0.7 * np.eye(k)
    return replace(huge_topics(k, 300), topic_correlation=correlation)


@cache
def embedded():
    """Texts, their vectors, and a snapshot of their clusters that has no encoder."""
    texts, vectors, _ = PlantedClusters().draw(300)
    model = streamspec.EmbeddingTopics(4)
    model.learn_many(texts, embeddings=vectors)
    model.refresh()
    return texts, vectors, model.snapshot()


def hostile_topics():
    """Every word that a topic shows begins with one of `HOSTILE`."""
    *_, snapshot = arriving()
    words = tuple(f"{HOSTILE[i % len(HOSTILE)]} {i}" for i in range(len(snapshot.words)))
    return replace(snapshot, words=words)


def hostile_votes():
    model, rng = streamspec.MixedRankings(2), np.random.default_rng(0)
    for user in range(300):
        order = np.argsort(np.arange(len(HOSTILE)) * (-1) ** user + rng.normal(size=len(HOSTILE)))
        model.learn_one({"user": user, "ranking": [HOSTILE[i] for i in order]})
    model.refresh()
    return model.snapshot()


ARENA_NAMES = dict(enumerate(["Hamlet", *HOSTILE[:7], *(f"Film {i}" for i in range(8, 30))]))
ARENA_NAMES |= {26: 'a;=1, "b"', 27: "Amélie à Łódź", 28: "Hamlet", 29: "Straße"}
RISER = 28


@cache
def arena():
    """Dated votes with ties and a bias to the left. Item 0 is best until its namesake rises."""
    model, rng = streamspec.MixedRankings(1, half_life=timedelta(days=10)), np.random.default_rng(0)
    scores, n_votes = np.linspace(1, -1.5, len(ARENA_NAMES)), 6000
    scores[0] = 2
    for n in range(n_votes):
        if n == n_votes // 4:
            scores[RISER] = 5
        left, right = rng.choice(len(scores), 2, replace=False).tolist()
        lead = scores[left] - scores[right] + 0.5 + rng.logistic()
        x = {"user": n % 500, "left": left, "right": right}
        x |= {"left_name": ARENA_NAMES[left], "right_name": ARENA_NAMES[right]}
        model.learn_one(x, 0.5 if abs(lead) < 0.4 else bool(lead > 0), t=1.7e9 + n * DAY / 100)
    model.refresh()
    return model.snapshot()


def first_votes():
    """Too few votes for a refresh. They form two islands, on one of which all is tied."""
    model = streamspec.MixedRankings()
    for user in range(6):
        model.learn_one({"user": user, "winner": 21, "loser": "21"})
        model.learn_one({"user": user, "winner": "tea", "loser": "milk"}, 0.5)
    return model.snapshot()


def hostile_rows(n=400):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, len(HOSTILE)))
    y = np.where(np.arange(n) % 2, 3 * x[:, 0] + 5, -2 * x[:, 0]) + 0.1 * rng.normal(size=n)
    rows = [(dict(zip(HOSTILE, a, strict=True)), b) for a, b in zip(x.tolist(), y, strict=True)]
    return fit_experts(rows, n_experts=2).snapshot(), [Example(*row) for row in rows]


def huge_topics(k=100, n_words=30_000):
    *_, snapshot = arriving()
    rng, nothing = np.random.default_rng(0), np.zeros(n_words, bool)
    return streamspec.TopicSnapshot(
        tuple(range(k)),
        np.full(k, 1 / k),
        n_seen=1,
        reason="it is made up",
        words=tuple(range(n_words)),
        topic_word=rng.dirichlet(np.full(n_words, 0.1), k).astype(np.float32),
        topic_correlation=np.corrcoef(rng.normal(size=(k, 300))),
        prior_parameter=snapshot.prior_parameter,
        tokenizer=None,
        single=False,
        background=nothing,
        rare=nothing,
        anchor_rows=np.full(k, -1),
        solid_angles=np.zeros(k),
    )
