"""Measure how ids last, how soon a new subject gets a topic, and the lag behind a refresh."""

import copy
import csv
import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from corpus import TOKENIZATION, Corpus
from harness import find_file, learn_stream, parse_data_folder, read_documents, timed
from results import write_table
from sklearn.feature_extraction.text import CountVectorizer
from threadpoolctl import threadpool_limits
from xopen import xopen

import streamspec

Post = tuple[dict[str, int], str]  # its word counts and its newsgroup

N_SEEDS, HALF_LIFE = 3, 2000
ARRIVALS = ("born", "split", "returned")
STEADY_TEXTS = ("banking77", "tweets_t")
ORDERED_TEXTS = ("reuters21578", "20newsgroups", "tweets_t")
N_STOPS, N_UPCOMING = 24, 200
WARM_UP_HALF_LIVES = 3
NEW_SUBJECTS = ("sci.space", "sci.med", "talk.politics.mideast")
N_POSTS_BEFORE, NEW_SUBJECT_SHARE = 11_000, 0.12


def read_csv(folder: Path, name: str) -> list[dict[str, str]]:
    with xopen(find_file(folder, f"{name}*.csv*"), encoding="utf-8") as lines:
        return list(csv.DictReader(lines))


def make_stationary_streams(folder: Path, posts: list[Post], rng: random.Random) -> Iterator[Any]:
    """Yield a name, a model and a shuffled stream. Each user's ratings stay together."""
    documents = [(bag,) for bag, _ in posts]
    rng.shuffle(documents)
    yield "20newsgroups", streamspec.AnchorTopics(20, half_life=HALF_LIFE), documents

    for name in STEADY_TEXTS:
        texts = [(record["text"],) for record in read_documents(folder, name)]
        rng.shuffle(texts)
        tokenizer = streamspec.Tokenizer()
        yield name, streamspec.AnchorTopics(20, half_life=HALF_LIFE, tokenizer=tokenizer), texts

    ratings = [(r["user"], r["item"], float(r["rating"])) for r in read_csv(folder, "jester")]
    position = {user: rng.random() for user, *_ in ratings}
    ratings.sort(key=lambda rating: position[rating[0]])
    yield "jester", streamspec.RatingRanker(half_life=30_000), ratings

    rows = [
        ({"carat": float(row["carat"]), "cut": row["cut"]}, float(row["price"]))
        for row in read_csv(folder, "diamonds")
    ]
    rng.shuffle(rows)
    yield "diamonds", streamspec.SpectralExperts(half_life=5000), rows


def measure_churn(folder: Path, posts: list[Post]) -> None:
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for seed in range(N_SEEDS):
        for name, model, stream in make_stationary_streams(folder, posts, random.Random(seed)):
            warm_up = WARM_UP_HALF_LIVES * model.half_life
            ids = set(learn_stream(model, stream[:warm_up]).snapshot().ids)
            kept = ids & set(learn_stream(model, stream[warm_up:]).snapshot().ids)
            totals[name].update(event.kind for event in model.events if event.n_seen > warm_up)
            totals[name].update(ids=len(ids), kept=len(kept))
            totals[name]["half-lives"] += (model.n_seen - warm_up) / model.half_life
    rows = [
        [
            name,
            f"{total['half-lives']:.0f}",
            f"{total['kept']} of {total['ids']}",
            sum(total[kind] for kind in ARRIVALS),
            total["shifted"],
            total["surged"] + total["burst"],
        ]
        for name, total in totals.items()
    ]
    header = ["Stream", "Half-lives", "Ids that last", "Arrivals", "Shifts", "Alerts"]
    write_table("false-alarms", header, rows)


def detect_subject(posts: list[Post], subject: str, rng: random.Random) -> tuple[str, str]:
    """Hold a subject back, then mix it in. Return the delay and the number of ids kept."""
    posts = rng.sample(posts, len(posts))
    new = [bag for bag, label in posts if label == subject]
    old = [bag for bag, label in posts if label != subject]
    model, probes = streamspec.AnchorTopics(20, half_life=HALF_LIFE), new[:100]
    for bag in old[:N_POSTS_BEFORE]:
        model.learn_one(bag)
    old_ids = set(model.snapshot().ids)
    for n, bag in enumerate(old[N_POSTS_BEFORE : N_POSTS_BEFORE + 3 * HALF_LIFE], 1):
        model.learn_one(new.pop() if rng.random() < NEW_SUBJECT_SHARE else bag)
        if n % 250 == 0:
            topic, count = Counter(map(model.predict_one, probes)).most_common(1)[0]
            if topic not in old_ids and count > len(probes) / 3:
                return f"{n:,}", str(len(old_ids & set(model.snapshot().ids)))
    return "not found", "-"


def measure_delays(posts: list[Post]) -> None:
    rows = []
    for subject in NEW_SUBJECTS:
        runs = [detect_subject(posts, subject, random.Random(seed)) for seed in range(N_SEEDS)]
        delays, ids_kept = zip(*runs, strict=True)
        rows.append([subject, "; ".join(delays), "; ".join(ids_kept)])
    write_table("detection", ["Subject", "Delay in documents, by seed", "Ids kept"], rows)


def score_upcoming(model: Any, corpus: Corpus) -> float:
    """Return the logarithm of the model's perplexity on the corpus's held-out documents."""
    snapshot = model.snapshot()
    column = {word: i for i, word in enumerate(snapshot.words)}
    padded = np.pad(snapshot.topic_word, ((0, 0), (0, 1)))
    return np.log(corpus.perplexity(padded[:, [column.get(word, -1) for word in corpus.words]]))


def compare_with_refresh(records: list[dict[str, Any]]) -> list[str]:
    """Stop an ordered stream at random, and score the model as it is and after a refresh."""
    records = sorted(records, key=lambda record: record.get("date") or "")
    vectorizer = CountVectorizer(**TOKENIZATION, min_df=5, max_features=10_000)
    counts = vectorizer.fit_transform(record["text"] for record in records)
    words = vectorizer.get_feature_names_out().tolist()
    stops = np.random.default_rng(0).integers(2 * HALF_LIFE, len(records) - N_UPCOMING, N_STOPS)
    model, scores, seconds = streamspec.AnchorTopics(20, half_life=HALF_LIFE), [], 0.0
    for stop in np.unique(stops):
        seconds += timed(model.learn_many, counts[model.n_seen : stop], None, words)[1]
        refreshed = copy.deepcopy(model)
        refreshed.refresh()
        corpus = Corpus(counts[:stop], np.zeros(0), counts[stop : stop + N_UPCOMING], words)
        scores.append([score_upcoming(each, corpus) for each in (model, refreshed)])
    live, fresh = np.exp(np.mean(scores, axis=0))
    return [f"{live:,.0f}", f"{live / fresh:.3f}", f"{seconds / model.n_seen * 1e6:.0f}"]


def measure_lag(folder: Path) -> None:
    rows = [[name, *compare_with_refresh(read_documents(folder, name))] for name in ORDERED_TEXTS]
    write_table("lag", ["Stream", "Perplexity", "Over a refresh's", "CPU µs a document"], rows)


def main() -> None:
    folder, tokenize = parse_data_folder(__doc__), streamspec.Tokenizer()
    posts = [(tokenize(r["text"]), r["label"]) for r in read_documents(folder, "20newsgroups")]
    measure_churn(folder, posts)
    measure_delays(posts)
    measure_lag(folder)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
