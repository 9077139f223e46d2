"""The commands and their options."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from streamspec.cli import learners
from streamspec.cli import options as shared

app = typer.Typer(
    help="Learn hidden structure from a stream, in one pass and bounded memory.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(learners.app, name="learn")


@app.command()
def demo(
    n_topics: Annotated[int, Option("-k", "--topics", help="How many topics.")] = 20,
) -> None:
    """Learn the topics of the State of the Union addresses. Needs the demo extra."""
    from streamspec.cli import learning, settings, terminal
    from streamspec.daemon.options import Options
    from streamspec_connectors.demo import AddressSource

    source = AddressSource()
    terminal.say("Streaming the State of the Union, {} to {}, by paragraph.".format(*source.years))
    learning.learn([source], settings.Asked("topics", model={"n_topics": n_topics}), Options())


@app.command()
def show(
    model: shared.Model,
    words: Annotated[
        int | None,
        Option(
            "--words",
            "--items",
            "--features",
            min=1,
            help="How many to show.",
            show_default="10, or 30 features",
        ),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Print a model's topics, taste groups or experts."""
    from streamspec.cli import using

    using.show(model, words, as_json)


@app.command()
@shared.taking(shared.reading)
def predict(
    model: shared.Model,
    sources: Annotated[
        list[str] | None, Argument(metavar="[SOURCE]...", help=shared.FILES, show_default="-")
    ] = None,
    field: shared.Field = None,
    user: shared.User = None,
    left: shared.Left = None,
    right: shared.Right = None,
    item: shared.Item = None,
    target: shared.Target = None,
    **reading: Any,
) -> None:
    """Print a line of JSON for each record, with its prediction."""
    from streamspec.cli import using
    from streamspec.daemon.options import Options
    from streamspec_connectors.kafka.address import is_url

    if any(map(is_url, sources or ())):
        raise ValueError("predict reads files; for Kafka there is `streamspec learn --predictions`")
    fields: dict[str, Any] = {"user": user, "left": left, "right": right, "item": item}
    options = Options(field=field, target=target, **fields, **reading)
    using.predict(model, sources or ["-"], options)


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
