"""The commands and their options."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

app = typer.Typer(
    help="Learn hidden structure from a stream, in one pass and bounded memory.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
learn = typer.Typer(help="Learn a model from files or standard input.", no_args_is_help=True)
app.add_typer(learn, name="learn")

_RECORDS, _MODEL, _WORDS = "Reading records", "The model", "Splitting text into words"
_SOURCES = "Files, folders, or - for standard input. They may be compressed."

Model = Annotated[Path, Argument(metavar="DIR", help="A state folder, or a saved model's file.")]
Words = Annotated[int, Option(min=1, help="How many words to show for each topic.")]
Field = Annotated[
    str | None,
    Option(help="The field or column of the text.", show_default="text", rich_help_panel=_RECORDS),
]
Format = Annotated[
    Literal["jsonl", "csv", "tsv", "lines", "paragraphs", "whole"] | None,
    Option(
        help="The last three are plain text: a document is a line, a paragraph or a file.",
        show_default="by the file's name",
        metavar="jsonl|csv|tsv|lines|paragraphs|whole",
        rich_help_panel=_RECORDS,
    ),
]
Encoding = Annotated[str, Option(help="The files' encoding.", rich_help_panel=_RECORDS)]


def _setting(help: str, default: str, *names: str, panel: str = _MODEL) -> object:
    """An option that is stored with the model, so that leaving it out means "as before"."""
    return Option(*names, help=help, show_default=default, rich_help_panel=panel)


@learn.command()
def topics(
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help=_SOURCES)],
    state: Annotated[
        Path | None, Option(metavar="DIR", help="Keep the model here, and go on from it if it is.")
    ] = None,
    n_topics: Annotated[int | None, _setting("How many topics.", "20", "-k", "--topics")] = None,
    method: Annotated[
        Literal["anchor", "tensor", "single"] | None,
        _setting("Anchor words, or tensors for mixed or single topics.", "anchor"),
    ] = None,
    half_life: Annotated[
        str | None, _setting("Forget the past: records, or a time such as 7d or 12h.", "never")
    ] = None,
    max_vocabulary: Annotated[int | None, _setting("The most words to keep.", "30000")] = None,
    seed: Annotated[int | None, _setting("Seeds every random choice.", "0")] = None,
    device: Annotated[
        Literal["auto", "cpu", "cuda"] | None, _setting("Where to solve.", "auto")
    ] = None,
    field: Field = None,
    time_field: Annotated[
        str | None, _setting("The field of the time, for such a half-life.", "none", panel=_RECORDS)
    ] = None,
    format: Format = None,
    encoding: Encoding = "utf-8",
    stop_words: Annotated[
        Path | None, _setting("A UTF-8 file of more words to drop.", "none", panel=_WORDS)
    ] = None,
    min_length: Annotated[int | None, _setting("Drop shorter words.", "2", panel=_WORDS)] = None,
    lowercase: Annotated[
        bool | None,
        _setting("Ignore letter case.", "lowercase", "--lowercase/--keep-case", panel=_WORDS),
    ] = None,
    checkpoint_every: Annotated[
        int | None, Option(min=1, metavar="RECORDS", help="Save this often, besides each minute.")
    ] = None,
) -> None:
    """Learn topics from documents, and print them."""
    from streamspec.cli import learning, settings
    from streamspec_connectors.files import FileSource

    asked = settings.Asked(
        method=method,
        model={
            "n_topics": n_topics,
            "half_life": settings.parse_half_life(half_life),
            "max_vocabulary": max_vocabulary,
            "seed": seed,
        },
        tokenizer={
            "stop_words": stop_words and tuple(stop_words.read_text("utf-8-sig").split()),
            "min_length": min_length,
            "lowercase": lowercase,
        },
        fields={"text": field, "time": time_field},
        device=device,
    )
    opened = [FileSource(name, format, encoding, state, bool(field)) for name in sources]
    learning.learn_topics(opened, asked, state, checkpoint_every)


@app.command()
def demo(
    n_topics: Annotated[int, Option("-k", "--topics", help="How many topics.")] = 20,
) -> None:
    """Learn the topics of the State of the Union addresses. Needs the demo extra."""
    from streamspec.cli import learning, settings, terminal
    from streamspec_connectors.demo import AddressSource

    source = AddressSource()
    terminal.say("Streaming the State of the Union, {} to {}, by paragraph.".format(*source.years))
    learning.learn_topics([source], settings.Asked(model={"n_topics": n_topics}), None, None)


@app.command()
def show(
    model: Model,
    words: Words = 10,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Print a model's topics."""
    from streamspec.cli import using

    using.show(model, words, as_json)


@app.command()
def predict(
    model: Model,
    sources: Annotated[
        list[str] | None, Argument(metavar="[SOURCE]...", help=_SOURCES, show_default="-")
    ] = None,
    field: Field = None,
    format: Format = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Print a line of JSON for each record, with its topics."""
    from streamspec.cli import using
    from streamspec_connectors.files import FileSource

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
