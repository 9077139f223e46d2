"""False alarms, arrivals and the choice of k, on real data. Prints Markdown tables."""

import argparse
import csv
import random
from collections import Counter
from pathlib import Path
from typing import Any

from corpus import read
from threadpoolctl import threadpool_limits
from xopen import xopen

import streamspec

TEXTS = ("20newsgroups", "reuters", "arxiv", "tweets")
KINDS = ("born", "retired", "shifted", "surged")
SUBJECTS = ("sci.space", "sci.crypt", "sci.med", "rec.sport.hockey", "talk.politics.mideast")
HALF_LIFE, YOUTH, SETTLED, RATE = 2000, 3, 11_000, 0.12


def bags(folder: Path, name: str) -> list[tuple[Any, Any]]:
    tokenize = streamspec.Tokenizer()
    return [(tokenize(record["text"]), record.get("label")) for record in read(folder, name)]


def table(folder: Path, name: str) -> list[dict[str, str]]:
    with xopen(next(folder.rglob(f"{name}*.csv*")), encoding="utf-8") as lines:
        return list(csv.DictReader(lines))


def steady_streams(folder: Path, rng: random.Random) -> Any:
    """Shuffled, so that nothing changes. A user's ratings stay together."""
    for name in TEXTS:
        documents = [(bag,) for bag, _ in bags(folder, name)]
        rng.shuffle(documents)
        yield name, streamspec.AnchorTopics(20, half_life=HALF_LIFE), documents
    ratings = [(row["user"], row["item"], float(row["rating"])) for row in table(folder, "jester")]
    turns = {user: rng.random() for user, *_ in ratings}
    ratings.sort(key=lambda rating: turns[rating[0]])
    yield "jester", streamspec.RatingRanker(half_life=30_000), ratings
    rows = [
        ({"carat": float(row["carat"]), "cut": row["cut"]}, float(row["price"]))
        for row in table(folder, "diamonds")
    ]
    rng.shuffle(rows)
    yield "diamonds", streamspec.SpectralExperts(half_life=5000), rows


def alarms(folder: Path, seeds: int) -> None:
    halves: Counter[str] = Counter()
    counts: dict[str, Counter[str]] = {}
    for seed in range(seeds):
        for name, model, records in steady_streams(folder, random.Random(seed)):
            for record in records:
                model.learn_one(*record)
            late = (event.kind for event in model.events if event.n_seen > YOUTH * model.half_life)
            counts.setdefault(name, Counter()).update(late)
            halves[name] += model.n_seen / model.half_life - YOUTH
    print(f"| Stream | Half-lives | {' | '.join(KINDS)} |\n|---|{'--:|' * 5}")
    for name, found in counts.items():
        print(f"| {name} | {halves[name]:.0f} | {' | '.join(str(found[k]) for k in KINDS)} |")


def arrivals(folder: Path, seeds: int) -> None:
    """A subject is held back, and then takes its part of the stream."""
    posts = bags(folder, "20newsgroups")
    print("| Subject | Found after so many documents, by seed | Ids kept |\n|---|--:|--:|")
    for subject in SUBJECTS:
        runs = [arrival(posts, subject, random.Random(seed)) for seed in range(seeds)]
        print(f"| {subject} | {' | '.join(map('; '.join, zip(*runs, strict=True)))} |", flush=True)


def arrival(posts: list[tuple[Any, Any]], subject: str, rng: random.Random) -> tuple[str, str]:
    posts = rng.sample(posts, len(posts))
    new, old = ([bag for bag, label in posts if (label == subject) == is_new] for is_new in (1, 0))
    model, probes = streamspec.AnchorTopics(20, half_life=HALF_LIFE), new[:100]
    for bag in old[:SETTLED]:
        model.learn_one(bag)
    before = set(model.snapshot().ids)
    for n, bag in enumerate(old[SETTLED : SETTLED + 3 * HALF_LIFE], 1):
        model.learn_one(new.pop() if rng.random() < RATE else bag)
        if n % 250 == 0:
            topic, count = Counter(map(model.predict_one, probes)).most_common(1)[0]
            if topic not in before and count > len(probes) / 3:
                return f"{n:,}", str(len(before & set(model.snapshot().ids)))
    return "not found", "-"


def chosen(folder: Path, seeds: int) -> None:
    print("| Corpus | Labels | k, by seed |\n|---|--:|--:|")
    for name in ("bbc", "agnews", "gnad", *TEXTS):
        documents, found = bags(folder, name), []
        for seed in range(seeds):
            model = streamspec.AnchorTopics("auto", seed=seed)
            for bag, _ in documents:
                model.learn_one(bag)
            model.refresh()
            found.append(str(len(model.snapshot().ids)))
        labels = len({str(label) for _, label in documents if label is not None})
        print(f"| {name} | {labels or ''} | {'; '.join(found)} |", flush=True)


def main() -> None:
    tables = {"alarms": alarms, "arrivals": arrivals, "k": chosen}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("folder", type=Path, help="holds the data, as for the other benchmarks")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    tables[options.table](options.folder, options.seeds)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
