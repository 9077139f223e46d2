"""Time every estimator through each interface, on a small and a large input, beside a peer."""

import json
import resource
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import learners
import numpy as np
import pandas as pd
from harness import (
    find_file,
    format_rate,
    learn_stream,
    parse_data_folder,
    read_documents,
    timed,
    timed_with_steps,
)
from leaderboard import Elo
from results import write_table
from river import compose, feature_extraction, optim, reco, tree
from sklearn.cluster import MiniBatchKMeans
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.random_projection import GaussianRandomProjection
from streams import Stream
from threadpoolctl import threadpool_limits

import streamspec

K, N_SMALL, N_TEXTS, N_RECORDS, N_CODES, N_DIMENSIONS = 20, 1000, 10_000, 50_000, 100, 128
METHODS = {
    "AnchorTopics": "anchor",
    "TensorTopics": "tensor",
    "SparseTopics": "sparse",
    "NetworkTopics": "network",
    "OnlineNMF": "nmf",
}


@dataclass
class Case:
    """An estimator, and the same records in the form that each interface takes."""

    new: Callable[[], Any]
    records: list[tuple]  # the arguments of `learn_one`
    batch: tuple  # those of `learn_many`
    table: pd.DataFrame  # for the command line
    command: list[str]
    new_pipeline: Callable[[], Any] | None
    peer: tuple[str, Callable[[], float]]  # its name, and what gives its CPU seconds
    has_target: bool = False  # whether the last argument is withheld from `predict_one`


def predict_then_learn(model: Any, records: list[tuple], has_target: bool) -> None:
    for record in records:
        model.predict_one(*(record[:-1] if has_target else record))
        model.learn_one(*record)


def after_selection(kind: Any, columns: list[str]) -> Any:
    return compose.Select(*columns) | kind()


def time_loop(new: Callable[[], Any], records: list[tuple]) -> float:
    return timed(predict_then_learn, new(), records, True)[1]


def time_on_counts(learn: Callable, texts: list[str]) -> float:
    vectorizer = CountVectorizer(stop_words="english", max_features=30_000)
    counts, seconds = timed(vectorizer.fit_transform, texts)
    return seconds + learn(counts, list(vectorizer.get_feature_names_out()), K)[1]


def cluster(vectors: Any, counts: Any, words: list[str], k: int) -> learners.Result:
    """Cluster the vectors, and sum the counts of each cluster's words."""
    labels, seconds = timed(MiniBatchKMeans(k, random_state=0).fit_predict, vectors)
    return np.eye(k)[labels].T @ counts, seconds


def text_cases(texts: list[str]) -> Iterator[Case]:
    table, topics = pd.DataFrame({"text": texts}), ["topics", "-k", str(K), "--method"]
    vowpal_wabbit = "Vowpal Wabbit", partial(time_on_counts, learners.vowpal_wabbit, texts)
    nmf = "MiniBatchNMF", partial(time_on_counts, learners.nmf, texts)
    for name, method in METHODS.items():
        kind = getattr(streamspec, name)
        yield Case(
            partial(kind, K, tokenizer=streamspec.Tokenizer()),
            [(text,) for text in texts],
            (texts,),
            table,
            [*topics, method],
            lambda kind=kind: feature_extraction.BagOfWords() | kind(K),
            nmf if method == "nmf" else vowpal_wabbit,
        )

    # The commonest words stand for event codes.
    lists = [streamspec.Tokenizer().split(text) for text in texts]
    common = dict(Counter(word for words in lists for word in words).most_common(N_CODES))
    lists = [[word for word in words if word in common and word != "."] for words in lists]
    joined = list(map(" ".join, lists))
    yield Case(
        partial(streamspec.PersistentTopics, K),
        [(words,) for words in lists],
        (lists,),
        pd.DataFrame({"text": joined}),
        [*topics, "persistent"],
        lambda: compose.FuncTransformer(list) | streamspec.PersistentTopics(K),
        ("Vowpal Wabbit", partial(time_on_counts, learners.vowpal_wabbit, joined)),
    )

    # A random projection stands for an encoder, whose time would hide all else.
    projection = GaussianRandomProjection(N_DIMENSIONS, random_state=0)
    vectors = projection.fit_transform(TfidfVectorizer().fit_transform(texts)).round(4)
    yield Case(
        partial(streamspec.EmbeddingTopics, K),
        [(text, None, vector) for text, vector in zip(texts, vectors, strict=True)],
        (texts, None, vectors),
        table.assign(vector=list(map(str, vectors.tolist()))),
        [*topics, "embedding", "--field", "text", "--embedding-field", "vector"],
        None,
        ("MiniBatchKMeans", partial(time_on_counts, partial(cluster, vectors), texts)),
    )


def other_cases(folder: Path, n: int) -> Iterator[Case]:
    drawn = pd.DataFrame(map(json.loads, Stream("rankings").draw(n)))
    is_swapped = drawn.index % 2 == 1
    left, right = (
        drawn.winner.mask(is_swapped, drawn.loser),
        drawn.loser.mask(is_swapped, drawn.winner),
    )
    X, y = pd.DataFrame({"user": drawn.user, "left": left, "right": right}), ~is_swapped
    votes = list(zip(X.to_dict("records"), y.tolist(), strict=True))
    yield Case(
        streamspec.MixedRankings,
        votes,
        (X, y),
        drawn,
        ["rankings"],
        partial(after_selection, streamspec.MixedRankings, list(X)),
        ("Elo", partial(time_loop, partial(Elo, 16), votes)),
        has_target=True,
    )

    table = pd.read_csv(find_file(folder, "movielens*"), nrows=n)[["user", "item", "rating"]]
    ratings = list(table.itertuples(index=False, name=None))
    biased_mf = partial(reco.BiasedMF, 10, optim.SGD(0.05), optim.SGD(0.05), seed=0)
    yield Case(
        streamspec.RatingRanker,
        ratings,
        (table[["user", "item"]], table.rating),
        table,
        ["ratings"],
        None,
        ("BiasedMF", partial(time_loop, biased_mf, ratings)),
        has_target=True,
    )

    table = pd.read_csv(find_file(folder, "diamonds*")).sample(n, random_state=0)
    X, y = table.drop(columns="price"), table.price
    rows = list(zip(X.to_dict("records"), y.tolist(), strict=True))
    numbers = list(zip(X.select_dtypes("number").to_dict("records"), y.tolist(), strict=True))
    yield Case(
        streamspec.SpectralExperts,
        rows,
        (X, y),
        table,
        ["experts", "--target", "price"],
        partial(after_selection, streamspec.SpectralExperts, list(X)),
        ("Hoeffding tree", partial(time_loop, tree.HoeffdingTreeRegressor, numbers)),
        has_target=True,
    )


def learn_at_once(model: Any, batch: tuple) -> None:
    model.learn_many(*batch)
    model.refresh()


def time_command(case: Case) -> float:
    with TemporaryDirectory() as folder:
        case.table.to_csv(path := Path(folder, "records.csv"), index=False)
        command = [sys.executable, "-m", "streamspec", "learn", *case.command, path]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(case: Case) -> list[str]:
    at_once, in_steps = timed_with_steps(learn_at_once, case.new(), case.batch)
    seconds = [
        timed(learn_stream, case.new(), case.records)[1],
        at_once,
        timed(predict_then_learn, case.new(), case.records, case.has_target)[1],
        case.new_pipeline and timed(learn_stream, case.new_pipeline(), case.records)[1],
        time_command(case),
        in_steps,
        case.peer[1](),
    ]
    *own, peer = (format_rate(len(case.records), each) if each else "" for each in seconds)
    return [type(case.new()).__name__, f"{len(case.records):,}", *own, f"{peer}, {case.peer[0]}"]


def main() -> None:
    folder = parse_data_folder(__doc__)
    texts = [record["text"] for record in read_documents(folder, "arxiv")]
    small, large = (
        [*text_cases(texts[:n_texts]), *other_cases(folder, n_records)]
        for n_texts, n_records in ((N_SMALL, N_SMALL), (N_TEXTS, N_RECORDS))
    )
    rows = []
    for few, many in zip(small, large, strict=True):
        measure(few)  # compiles
        rows += [measure(few), measure(many)]
        print(*rows[-2:], sep="\n", file=sys.stderr, flush=True)
    interfaces = ["`learn_one`", "`learn_many`", "Predict, then learn", "Pipeline", "Command line"]
    write_table("interfaces", ["Estimator", "Records", *interfaces, "Steps alone", "Peer"], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
