"""Time the announcement of new subjects, count false alarms, and measure what alerts cost.

Some labels of a corpus are held back from its shuffled stream, and then break out one at a time.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from corpus import TOKENIZATION
from harness import fastest, parse_data_folder, read_documents, timed
from results import write_table
from river.cluster import TextClust
from scipy.stats import binom
from sklearn.feature_extraction.text import CountVectorizer
from threadpoolctl import threadpool_limits

import streamspec

Alerts = Iterator[tuple[int, list[str]]]  # the number of documents seen, and the label

HALF_LIFE, WARM_UP, N_SUBJECTS, N_SEEDS = 2000, 3000, 4, 4
OUTBREAKS = {"tweets_t": (60, 0.03), "banking77": (60, 0.05), "20newsgroups": (150, 0.1)}
"""By corpus: the documents of each subject, and their share of the stream while it lasts."""
SEARCHED, N_RESULTS = 2000, 7


@dataclass
class Stream:
    """Texts, their labels, and the words that each has."""

    texts: list[str]
    labels: np.ndarray
    subjects: list[str]
    size: int

    def __post_init__(self) -> None:
        vectorizer = CountVectorizer(**TOKENIZATION, binary=True)
        self.has_word = vectorizer.fit_transform(self.texts)
        self.words, self.columns = vectorizer.get_feature_names_out(), vectorizer.vocabulary_

    def score(self, alerts: Alerts) -> tuple[list[int], int]:
        """Return each subject's documents before its alert, and the number of other alerts.

        An alert is a subject's if a search of the latest texts for its label mostly finds that.
        """
        delays, n_false = {}, 0
        for n_seen, label in alerts:
            if n_seen <= WARM_UP:
                continue
            columns = [self.columns[word] for word in label if word in self.columns]
            hits = np.ravel(self.has_word[n_seen - SEARCHED : n_seen][:, columns].sum(axis=1))
            best = np.argsort(-hits, kind="stable")[:N_RESULTS]
            found = Counter(self.labels[n_seen - SEARCHED + best[hits[best] > 0]])
            named = [subject for subject in self.subjects if 2 * found[subject] > N_RESULTS]
            for subject in named:
                delays.setdefault(subject, int(np.sum(self.labels[:n_seen] == subject)))
            n_false += not named
        return [delays.get(subject, self.size) for subject in self.subjects], n_false


def make_stream(records: list[dict[str, Any]], size: int, share: float, seed: int) -> Stream:
    rng = np.random.default_rng(seed)
    labels = np.array([str(record["label"]) for record in records])
    order = rng.permutation(len(records))
    small = [name for name, n in sorted(Counter(labels).items()) if size <= n < len(labels) / 15]
    subjects = rng.choice(small, N_SUBJECTS, replace=False).tolist()
    length = round(size / share)
    rows = order[~np.isin(labels[order], subjects)][: WARM_UP + N_SUBJECTS * length]
    for i, subject in enumerate(subjects):
        places = WARM_UP + i * length + rng.choice(length, size, replace=False)
        rows[places] = order[labels[order] == subject][:size]
    return Stream([records[row]["text"][:3000] for row in rows], labels[rows], subjects, size)


def new_model(**settings: Any) -> streamspec.AnchorTopics:
    return streamspec.AnchorTopics(
        20, half_life=HALF_LIFE, tokenizer=streamspec.Tokenizer(), **settings
    )


def run_streamspec(stream: Stream) -> Alerts:
    model = new_model()
    model.learn_many(stream.texts)
    for event in model.events:
        if event.kind in ("burst", "surged"):
            yield event.n_seen, event.label.replace("-", " ").split()


def run_bursty_terms(stream: Stream) -> Alerts:
    """Every 50 texts, test each word's count in the latest 200, 500 and 1,500 at 1e-8."""
    has_word, announced = stream.has_word, set()
    for end in range(WARM_UP + 50, len(stream.texts) + 1, 50):
        totals = np.ravel(has_word[:end].sum(axis=0))
        for width in (200, 500, 1500):
            latest = has_word[end - width : end]
            counts, share = np.ravel(latest.sum(axis=0)), width / end
            doubled = np.flatnonzero(counts > np.maximum(3, 2 * share * totals))
            for word in doubled[binom.sf(counts[doubled] - 1, totals[doubled], share) < 1e-8]:
                if word in announced:
                    continue
                users = latest[latest[:, word].nonzero()[0]]
                together = np.ravel(users.sum(axis=0))
                lift = (together + 1e-9) / users.shape[0] / ((totals + 1) / end)
                label = np.argsort(-together * np.log(lift) * (together > 1))[:6]
                announced.update([word, *label])
                yield end, stream.words[label].tolist()


def run_textclust(stream: Stream) -> Alerts:
    """Announce each micro-cluster when it first weighs as much as five texts."""
    model, announced = TextClust(radius=0.7, fading_factor=1 / HALF_LIFE), set()
    for n_seen, row in enumerate(stream.has_word, 1):
        model.learn_one(dict.fromkeys(stream.words[row.indices].tolist(), 1))
        for key, cluster in model.micro_clusters.items():
            if cluster.weight >= 5 and key not in announced:
                announced.add(key)
                counts = {w: n["tf"] if isinstance(n, dict) else n for w, n in cluster.tf.items()}
                yield n_seen, sorted(counts, key=counts.get, reverse=True)[:6]


def summarise(streams: list[Stream], detector: Callable[[Stream], Alerts]) -> list[str]:
    scores = [stream.score(detector(stream)) for stream in streams]
    delays = np.concatenate([each for each, _ in scores])
    n_watched = sum(len(stream.texts) - WARM_UP for stream in streams)
    per_10000 = 10_000 * sum(n for _, n in scores) / n_watched
    n_found = np.sum(delays < streams[0].size)
    return [f"{n_found} of {len(delays)}", f"{delays.mean():.0f}", f"{per_10000:.1f}"]


def measure_delays(corpora: dict[str, list[dict[str, Any]]]) -> None:
    rows = []
    for name, records in corpora.items():
        streams = [make_stream(records, *OUTBREAKS[name], seed) for seed in range(N_SEEDS)]
        rows.append([name, "streamspec", *summarise(streams, run_streamspec)])
        with patch("streamspec.topics.alerts.monitor.MIN_PRECISION", 0):
            rows.append(["", "With no wait for a label", *summarise(streams, run_streamspec)])
        rows.append(["", "Bursty terms", *summarise(streams, run_bursty_terms)])
        if name != "20newsgroups":  # on which it would take hours
            rows.append(["", "TextClust", *summarise(streams[:1], run_textclust)])
    header = ["Corpus", "Detector", "Announced", "Delay", "Other alerts in 10,000"]
    write_table("alert-delays", header, rows, n_labels=2)


def learn_each(model: Any, texts: list[str]) -> None:
    for text in texts:
        model.learn_one(text)


def measure_cost(corpora: dict[str, list[dict[str, Any]]]) -> None:
    """Shuffled, so that every alert is false."""
    rows = []
    for name, records in corpora.items():
        order = np.random.default_rng(0).permutation(len(records))[:10_000]
        texts, row = [records[i]["text"] for i in order], [name]
        for learn in (learn_each, streamspec.AnchorTopics.learn_many):
            seconds = [
                fastest(timed(learn, new_model(**settings), texts) for _ in range(2))[1]
                for settings in ({}, {"false_alarm_rate": 0})
            ]
            row += [f"{1e6 * seconds[0] / len(texts):.0f}", f"{1 - seconds[1] / seconds[0]:.0%}"]
        model = new_model()
        model.learn_many(
            [record["text"] for record in np.random.default_rng(1).permutation(records)]
        )
        n_false = sum(event.kind in ("burst", "surged") for event in model.events)
        rows.append([*row, f"{n_false} in {len(records):,}"])
    header = ["Corpus", "`learn_one`, µs", "Alerts", "`learn_many`, µs", "Alerts", "False alarms"]
    write_table("alert-cost", header, rows)


def main(folder: Path) -> None:
    corpora = {name: read_documents(folder, name) for name in OUTBREAKS}
    measure_delays(corpora)
    measure_cost(corpora)


if __name__ == "__main__":
    with threadpool_limits(1):
        main(parse_data_folder(__doc__))
