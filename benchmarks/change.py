"""Count false alarms on streams that do not change, and time the detection of a new subject."""

import csv
import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import find_file, parse_data_folder, read_documents
from results import write_table
from threadpoolctl import threadpool_limits
from xopen import xopen

import streamspec

Post = tuple[dict[str, int], str]  # its word counts and its newsgroup

N_SEEDS, HALF_LIFE = 3, 2000
EVENT_KINDS = ("born", "retired", "shifted", "surged")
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


def measure_false_alarms(folder: Path, posts: list[Post]) -> None:
    half_lives, alarms = Counter(), defaultdict(Counter)
    for seed in range(N_SEEDS):
        for name, model, stream in make_stationary_streams(folder, posts, random.Random(seed)):
            for record in stream:
                model.learn_one(*record)
            warm_up = WARM_UP_HALF_LIVES * model.half_life
            alarms[name].update(event.kind for event in model.events if event.n_seen > warm_up)
            half_lives[name] += (model.n_seen - warm_up) / model.half_life
    rows = [
        [name, f"{half_lives[name]:.0f}", *(counts[kind] for kind in EVENT_KINDS)]
        for name, counts in alarms.items()
    ]
    write_table("false-alarms", ["Stream", "Half-lives", *EVENT_KINDS], rows)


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


def main() -> None:
    folder, tokenize = parse_data_folder(__doc__), streamspec.Tokenizer()
    posts = [(tokenize(r["text"]), r["label"]) for r in read_documents(folder, "20newsgroups")]
    measure_false_alarms(folder, posts)
    measure_delays(posts)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
