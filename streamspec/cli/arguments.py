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
    n_topics: Annotated[Any, shared.size("How many topics.", "--topics", "20")] = 20,
    report: shared.Report = Path("streamspec-demo.html"),
) -> None:
    """Learn the topics of the State of the Union addresses. Needs the demo extra."""
    from streamspec.cli import learning, settings, terminal
    from streamspec.daemon.options import Options
    from streamspec_connectors.demo import AddressSource

    source = AddressSource()
    terminal.say("Streaming the State of the Union, {} to {}, by paragraph.".format(*source.years))
    asked = settings.Asked("topics", model={"n_topics": n_topics})
    learning.learn([source], asked, Options(), report, source.name)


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
    as_json: shared.AsJson = False,
) -> None:
    """Print a model's topics, taste groups or experts."""
    from streamspec.cli import using

    using.show(model, words, as_json)


@app.command()
@shared.taking(shared.asking, shared.reading)
def predict(model: shared.Model, sources: shared.Files = None, **reading: Any) -> None:
    """Print a line of JSON for each record, with its prediction."""
    from streamspec.cli import using
    from streamspec.daemon.options import Options

    using.predict(model, sources or ["-"], Options(**reading))


@app.command()
def events(model: shared.Model, as_json: shared.AsJson = False) -> None:
    """Print the latest births, retirements, shifts and surges of components."""
    from streamspec.cli import using

    using.events(model, as_json)


@app.command()
@shared.taking(shared.reading)
def report(
    model: shared.Model,
    sources: Annotated[
        list[str] | None,
        Argument(metavar="[SOURCE]...", help="Documents to quote, or rows to plot."),
    ] = None,
    output: Annotated[Path, Option("-o", "--output", metavar="FILE")] = Path("report.html"),
    title: Annotated[str | None, Option(help="The page's heading.")] = None,
    field: shared.Field = None,
    time_field: Annotated[str | None, Option(metavar="FIELD", help="The documents' dates.")] = None,
    target: shared.Target = None,
    **reading: Any,
) -> None:
    """Write one HTML file that shows a model, and works offline."""
    from streamspec.cli import examining
    from streamspec.daemon.options import Options
    from streamspec.pipeline.folder import Checkpoint

    examining.check_page(output)
    options = Options(field=field, time_field=time_field, target=target, **reading)
    examining.report(
        Checkpoint.read(model, "cpu"), model, sources or [], options, output, title
    ).tell()


@app.command()
@shared.taking(shared.asking, shared.voting, shared.reading)
def evaluate(
    model: shared.Model,
    sources: shared.Files = None,
    as_json: shared.AsJson = False,
    rating: shared.Rating = None,
    **reading: Any,
) -> None:
    """Score a model on records that it has not learnt."""
    from streamspec.cli import examining
    from streamspec.daemon.options import Options

    examining.evaluate(model, sources or ["-"], Options(rating=rating, **reading), as_json)


@app.command()
def suggest(model: shared.Model, as_json: shared.AsJson = False) -> None:
    """Suggest the number of components from a stored state, with the evidence."""
    from streamspec.cli import sizing

    sizing.suggest(model, as_json)


@app.command()
def resize(
    model: shared.Model,
    state: shared.NewState,
    k: Annotated[Any, shared.size("How many components.", "--components", "auto")] = "auto",
) -> None:
    """Solve a stored state for another number of components, without its records."""
    from streamspec.cli import sizing

    sizing.resize(model, k, state)


@app.command()
def merge(
    models: Annotated[list[Path], Argument(metavar="DIR...", help="The first keeps its ids.")],
    state: shared.NewState,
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
