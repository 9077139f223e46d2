"""The commands and their options."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from streamspec.cli import options as shared
from streamspec.cli.options import MODEL, WORDS, option

app = typer.Typer(
    help="Learn hidden structure from a stream, in one pass and bounded memory.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
learn = typer.Typer(help="Learn a model from files, standard input or Kafka.", no_args_is_help=True)
app.add_typer(learn, name="learn")


@learn.command()
def topics(
    context: typer.Context,
    sources: shared.Sources,
    state: shared.State = None,
    n_topics: Annotated[
        int | None, option("How many topics.", MODEL, "-k", "--topics", default="20")
    ] = None,
    method: Annotated[
        Literal["anchor", "tensor", "single"] | None,
        option("Anchor words, or tensors for mixed or single topics.", MODEL, default="anchor"),
    ] = None,
    half_life: shared.HalfLife = None,
    max_vocabulary: Annotated[
        int | None, option("The most words to keep.", MODEL, default="30000")
    ] = None,
    refresh_every: shared.RefreshEvery = None,
    seed: shared.Seed = None,
    device: shared.Device = None,
    field: shared.Field = None,
    time_field: shared.TimeField = None,
    format: shared.Format = None,
    encoding: shared.Encoding = "utf-8",
    stop_words: Annotated[Path | None, option("A UTF-8 file of more words to drop.", WORDS)] = None,
    min_length: Annotated[int | None, option("Drop shorter words.", WORDS, default="2")] = None,
    lowercase: Annotated[
        bool | None,
        option("Ignore letter case.", WORDS, "--lowercase/--keep-case", default="lowercase"),
    ] = None,
    checkpoint_every: shared.CheckpointEvery = None,
    checkpoint_seconds: shared.CheckpointSeconds = None,
    values: shared.Values = None,
    partitions: shared.Partitions = None,
    until_end: shared.UntilEnd = False,
    group: shared.Group = None,
    skip_lost: shared.SkipLost = False,
    kafka_config: shared.KafkaConfig = None,
    export: shared.Export = None,
    export_seconds: shared.ExportSeconds = None,
    keep: shared.Keep = 10,
    announce: shared.Announce = None,
    predictions: shared.Predictions = None,
    dead_letters: shared.DeadLetters = None,
    listen: shared.Listen = None,
) -> None:
    """Learn topics from documents, and print them."""
    from streamspec.cli import learning, settings

    asked = settings.Asked(
        method=method,
        model={
            "n_topics": n_topics,
            "half_life": settings.parse_half_life(half_life),
            "max_vocabulary": max_vocabulary,
            "refresh_every": refresh_every,
            "seed": seed,
        },
        tokenizer={
            "stop_words": stop_words and tuple(stop_words.read_text("utf-8-sig").split()),
            "min_length": min_length,
            "lowercase": lowercase,
        },
        device=device,
    )
    learning.learn(sources, asked, _run_options(context.params))


@app.command()
def demo(
    n_topics: Annotated[int, Option("-k", "--topics", help="How many topics.")] = 20,
) -> None:
    """Learn the topics of the State of the Union addresses. Needs the demo extra."""
    from streamspec.cli import learning, settings, terminal
    from streamspec_connectors.demo import AddressSource

    source = AddressSource()
    terminal.say("Streaming the State of the Union, {} to {}, by paragraph.".format(*source.years))
    learning.learn([source], settings.Asked(model={"n_topics": n_topics}), _run_options({}))


@app.command()
def show(
    model: shared.Model,
    words: Annotated[int, Option(min=1, help="How many words to show for each topic.")] = 10,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Print a model's topics."""
    from streamspec.cli import using

    using.show(model, words, as_json)


@app.command()
def predict(
    model: shared.Model,
    sources: Annotated[
        list[str] | None, Argument(metavar="[SOURCE]...", help=shared.FILES, show_default="-")
    ] = None,
    field: shared.Field = None,
    format: shared.Format = None,
    encoding: shared.Encoding = "utf-8",
) -> None:
    """Print a line of JSON for each record, with its topics."""
    from streamspec.cli import using
    from streamspec_connectors.files import FileSource
    from streamspec_connectors.kafka.address import is_url

    if any(map(is_url, sources or ())):
        raise ValueError("predict reads files; for Kafka there is `streamspec learn --predictions`")
    opened = [FileSource(name, format, encoding, model, bool(field)) for name in sources or ["-"]]
    using.predict(model, opened, field)


@app.command()
def merge(
    models: Annotated[list[Path], Argument(metavar="DIR...", help="The first keeps its ids.")],
    state: Annotated[Path, Option(metavar="DIR", help="A new folder for the result.")],
) -> None:
    """Join models that learnt from different records."""
    from streamspec.cli import learning

    learning.merge(models, state)


@app.command()
def serve(
    model: shared.Model,
    listen: Annotated[
        str, Option(metavar="[HOST:]PORT", help="Without a host, this machine alone can connect.")
    ] = "8000",
    max_request_bytes: Annotated[int, Option(min=1, help="Refuse a larger body.")] = 1_000_000,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="A name that a proxy asks for. Repeatable.")
    ] = None,
) -> None:
    """Answer predictions over HTTP, from the latest snapshot. Needs the serve extra."""
    import logging

    from streamspec.cli.terminal import logging_at
    from streamspec.serve import server

    with logging_at(logging.INFO):
        server.serve(model, listen, max_request_bytes, allow_host or [])


def _run_options(given: dict[str, Any]) -> Any:
    from streamspec.daemon.options import Options

    return Options(**{name: given[name] for name in given.keys() & Options.__annotations__.keys()})
