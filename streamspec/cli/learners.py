"""`streamspec learn`: a command for each family of models."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import typer

from streamspec.cli import options as shared
from streamspec.cli.options import MODEL, WORDS, option
from streamspec.cli.process import importing

app = typer.Typer(help="Learn a model from files, standard input or Kafka.", no_args_is_help=True)

TopicMethod = Literal[
    "anchor",
    "tensor",
    "single",
    "stable",
    "inverse_gaussian",
    "sparse",
    "network",
    "persistent",
    "nmf",
]


def _run(
    half_life: shared.HalfLife = None,
    refresh_every: shared.RefreshEvery = None,
    seed: shared.Seed = None,
    device: shared.Device = None,
    time_field: shared.TimeField = None,
    checkpoint_every: shared.CheckpointEvery = None,
    checkpoint_seconds: shared.CheckpointSeconds = None,
    values: shared.Values = None,
    partitions: shared.Partitions = None,
    until_end: shared.UntilEnd = False,
    group: shared.Group = None,
    skip_lost: shared.SkipLost = False,
    kafka_config: shared.KafkaConfig = None,
    report: shared.Report = None,
    export: shared.Export = None,
    export_seconds: shared.ExportSeconds = None,
    replace_export: shared.ReplaceExport = False,
    keep: shared.Keep = 10,
    announce: shared.Announce = None,
    predictions: shared.Predictions = None,
    dead_letters: shared.DeadLetters = None,
    listen: shared.Listen = None,
) -> None:
    """The options that every family has."""


def _family(*groups: Callable[..., None]) -> Callable[[Callable[..., None]], Any]:
    """Register a command, whose `**run` stands for these options and those that all share."""
    return lambda command: app.command()(shared.taking(*groups, shared.reading, _run)(command))


@_family()
def topics(
    sources: shared.Sources,
    state: shared.State = None,
    n_topics: Annotated[Any, shared.size("How many topics.", "--topics", "20")] = None,
    method: Annotated[
        TopicMethod | None,
        option(
            f"One of {', '.join(get_args(TopicMethod))}.", MODEL, metavar="NAME", default="anchor"
        ),
    ] = None,
    prior_parameter: Annotated[
        float | None, option("For tensor, stable and inverse_gaussian.", MODEL, default="learnt")
    ] = None,
    solver: Annotated[
        Literal["admm", "cvxpy"] | None, option("For sparse and network.", MODEL, default="admm")
    ] = None,
    boundaries: Annotated[
        Literal["auto", "pairs", "unknown"] | None,
        option("For persistent: where runs of tokens start.", MODEL, default="auto"),
    ] = None,
    l1: Annotated[float | None, option("For nmf: a penalty on sums.", MODEL, default="0")] = None,
    l2: Annotated[float | None, option("For nmf: one on squares.", MODEL, default="0")] = None,
    max_vocabulary: Annotated[
        int | None, option("The most words to keep.", MODEL, default="30000")
    ] = None,
    field: shared.Field = None,
    stop_words: Annotated[Path | None, option("A UTF-8 file of more words to drop.", WORDS)] = None,
    min_length: Annotated[int | None, option("Drop shorter words.", WORDS, default="2")] = None,
    lowercase: Annotated[
        bool | None,
        option("Ignore letter case.", WORDS, "--lowercase/--keep-case", default="lowercase"),
    ] = None,
    **run: Any,
) -> None:
    """Learn topics from documents, and print them."""
    more = stop_words and tuple(stop_words.read_text("utf-8-sig").split())
    tokenizer = {"stop_words": more, "min_length": min_length, "lowercase": lowercase}
    model: dict[str, Any] = {"n_topics": n_topics, "max_vocabulary": max_vocabulary}
    model |= {"l1": l1, "l2": l2}
    model |= {"prior_parameter": prior_parameter, "solver": solver, "boundaries": boundaries}
    _learn("topics", method, model, sources, run | {"state": state, "field": field}, tokenizer)


@_family(shared.voting)
def rankings(
    sources: shared.Sources,
    state: shared.State = None,
    n_rankings: Annotated[Any, shared.size("The most rankings to find.", "--groups", "10")] = None,
    method: Annotated[
        Literal["tensor", "novel_pairs"] | None,
        option("Moments of items, or of ordered pairs.", MODEL, default="tensor"),
    ] = None,
    max_users: shared.MaxUsers = None,
    max_items: shared.MaxItems = None,
    export_users: shared.ExportUsers = False,
    **run: Any,
) -> None:
    """Learn taste groups from votes or ranked lists, and print them."""
    model = {"n_rankings": n_rankings, "max_users": max_users, "max_items": max_items}
    run |= {"state": state, "export_users": export_users}
    _learn("rankings", method, model, sources, run)


@_family()
def ratings(
    sources: shared.Sources,
    state: shared.State = None,
    n_groups: Annotated[Any, shared.size("The most groups to find.", "--groups", "5")] = None,
    max_users: shared.MaxUsers = None,
    max_items: shared.MaxItems = None,
    user: shared.User = None,
    item: shared.Item = None,
    rating: shared.Rating = None,
    weight: shared.RatingWeight = None,
    export_users: shared.ExportUsers = False,
    **run: Any,
) -> None:
    """Learn to predict ratings, and print the taste groups behind them."""
    model = {"n_groups": n_groups, "max_users": max_users, "max_items": max_items}
    run |= {"state": state, "export_users": export_users}
    run |= {"user": user, "item": item, "rating": rating, "weight": weight}
    _learn("ratings", None, model, sources, run)


@_family()
def experts(
    sources: shared.Sources,
    state: shared.State = None,
    n_experts: Annotated[Any, shared.size("The most lines to find.", "--experts", "3")] = None,
    method: Annotated[
        Literal["centred", "nuclear"] | None,
        option("Regress moments plainly, or under nuclear norms.", MODEL, default="centred"),
    ] = None,
    solver: Annotated[
        Literal["admm", "cvxpy"] | None, option("For --method nuclear.", MODEL, default="admm")
    ] = None,
    max_features: Annotated[
        int | None, option("The most features to keep, with each category.", MODEL, default="256")
    ] = None,
    target: shared.Target = None,
    features: shared.Features = None,
    ignore: shared.Ignore = None,
    categorical: shared.Categorical = None,
    **run: Any,
) -> None:
    """Learn the linear laws that the rows of a table mix, and print them."""
    model = {"n_experts": n_experts, "solver": solver, "max_features": max_features}
    lists = {"features": features, "ignore": ignore, "categorical": categorical}
    run |= {name: ",".join(given) for name, given in lists.items() if given}
    _learn("experts", method, model, sources, run | {"state": state, "target": target})


def _learn(
    family: str,
    method: str | None,
    model: dict[str, Any],
    sources: list[str],
    run: dict[str, Any],
    tokenizer: dict[str, Any] | None = None,
) -> None:
    with importing():
        from streamspec.cli import learning, settings
        from streamspec.daemon.options import Options

    model |= {name: run.pop(name) for name in ("refresh_every", "seed")}
    model["half_life"] = settings.parse_half_life(run.pop("half_life"))
    asked = settings.Asked(family, method, model, tokenizer or {}, run.pop("device"))
    report = run.pop("report")
    learning.learn(sources, asked, Options(**run), report)
