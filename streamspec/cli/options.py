"""The options that the commands share: those of `learn` are the same for every kind of model."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

MODEL, WORDS = "The model", "Splitting text into words"
_RECORDS, _SAVING, _KAFKA, _OUTPUTS = "Reading records", "Checkpoints", "Kafka", "Outputs"
FILES = "Files, folders, or - for standard input. They may be compressed."


def option(help: str, panel: str, *names: str, default: str | bool = True, **more: Any) -> Any:
    """With a `default` in words, None stands for it, or for the value stored with the model."""
    return Option(*names, help=help, rich_help_panel=panel, show_default=default, **more)


def size(help: str, name: str, default: str) -> Any:
    return option(
        f"{help} Or auto.", MODEL, "-k", name, default=default, metavar="K", parser=parse_size
    )


def parse_size(text: str) -> Any:
    if text != "auto" and not str(text).removeprefix("-").isdecimal():
        raise BadParameter(f"{text!r} is neither a whole number nor auto")
    return text if text == "auto" else int(text)


def _field(help: str, default: str | bool) -> Any:
    return option(help, _RECORDS, default=default, metavar="FIELD")


def _topic(help: str) -> Any:
    return option(f"{help} A name on the source's cluster, or a URL.", _OUTPUTS, metavar="TOPIC")


Sources = Annotated[
    list[str], Argument(metavar="SOURCE...", help=f"{FILES} Or kafka://HOST:PORT/TOPIC.")
]
Model = Annotated[
    Path, Argument(metavar="DIR", help="A state or export folder, or a saved model's file.")
]
State = Annotated[
    Path | None, Option(metavar="DIR", help="Keep the model here, and go on from it if it is.")
]

Files = Annotated[list[str] | None, Argument(metavar="[SOURCE]...", help=FILES, show_default="-")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
NewState = Annotated[Path, Option("--state", metavar="DIR", help="A new folder for the result.")]

HalfLife = Annotated[
    str | None,
    option("Forget the past: records, or a time such as 7d or 12h.", MODEL, default="never"),
]
RefreshEvery = Annotated[
    int | None, option("Solve this often.", MODEL, default="as it grows", metavar="RECORDS")
]
MaxUsers = Annotated[int | None, option("The most users to know at once.", MODEL, default="100000")]
MaxItems = Annotated[int | None, option("The most items to keep.", MODEL, default="50000")]
Seed = Annotated[int | None, option("Seeds every random choice.", MODEL, default="0")]
Device = Annotated[
    Literal["auto", "cpu", "cuda"] | None, option("Where to solve.", MODEL, default="auto")
]

Field = Annotated[
    str | None, option("The text's column, or field such as post.body.", _RECORDS, default="text")
]
User = Annotated[str | None, _field("Who voted or rated.", "user")]
Winner = Annotated[str | None, _field("The item that won, or left, right or tie.", "winner")]
Loser = Annotated[str | None, _field("The item that lost.", "loser")]
Left = Annotated[str | None, _field("The first item of a pair.", "left")]
Right = Annotated[str | None, _field("The second item of a pair.", "right")]
Outcome = Annotated[str | None, _field("left, right or tie; or 1, 0 or 0.5.", "outcome")]
Ranking = Annotated[
    str | None, _field("A list, best first; or several fields, such as first,second.", "ranking")
]
Ranks = Annotated[
    str | None, _field("Fields with the ranks of --ranking's items, or named after theirs.", False)
]
Weight = Annotated[
    str | None, _field("How many votes the record stands for, or none.", "count or weight")
]
RatingWeight = Annotated[str | None, _field("How many ratings the record stands for.", False)]
Item = Annotated[str | None, _field("The item that is rated.", "item")]
Rating = Annotated[str | None, _field("The number that it got.", "rating")]
Target = Annotated[str | None, _field("The number to predict.", "target")]
Features = Annotated[list[str] | None, _field("Use just these, such as age,city.", "all but id")]
Ignore = Annotated[list[str] | None, _field("Leave these out.", False)]
Categorical = Annotated[
    list[str] | None, _field("These hold categories, even if they look like numbers or ids.", False)
]
TimeField = Annotated[
    str | None,
    option(
        "The field of the time, for such a half-life or a report.",
        _RECORDS,
        default="Kafka's timestamp",
    ),
]
FormatName = Literal[
    "jsonl",
    "json",
    "csv",
    "tsv",
    "workbook",
    "parquet",
    "preflib",
    "uci",
    "ldac",
    "mm",
    "mm-transposed",
    "lines",
    "paragraphs",
    "whole",
]
Format = Annotated[
    FormatName | None,
    option(
        "jsonl, json, csv, tsv, workbook, parquet or preflib; counts as uci, ldac, mm or "
        "mm-transposed; or plain text as lines, paragraphs or whole files.",
        _RECORDS,
        default="by the file's name",
        metavar="FORMAT",
    ),
]
Encoding = Annotated[str, option("The files' encoding.", _RECORDS)]
Columns = Annotated[
    str | None,
    option(
        "Name the columns of a table that has no header, such as user,item,rating.",
        _RECORDS,
        metavar="NAMES",
    ),
]
Separator = Annotated[
    str | None,
    option(
        "What is between a table's cells, such as ::, tab or space.",
        _RECORDS,
        default="as the file shows",
        metavar="TEXT",
    ),
]
Sheet = Annotated[
    str | None,
    option(
        "A workbook's sheet, or * for each.",
        _RECORDS,
        default="the one with the fields",
        metavar="NAME",
    ),
]
Records = Annotated[
    str | None,
    option(
        "The JSON array that holds the records, such as data.items.",
        _RECORDS,
        default="the one with the fields",
        metavar="KEY",
    ),
]
Decimal = Annotated[
    Literal[".", ","] | None, option("The decimal mark.", _RECORDS, default="as the file shows")
]
DateOrder = Annotated[
    Literal["dmy", "mdy", "ymd"] | None,
    option("How to read a date such as 01/02/24.", _RECORDS, default="as the file shows"),
]
Vocabulary = Annotated[
    str | None,
    option(
        "The words of a file of counts, or none for column numbers.",
        _RECORDS,
        default="the one beside it",
        metavar="FILE",
    ),
]

CheckpointEvery = Annotated[
    int | None, option("Save this often, besides by time.", _SAVING, min=1, metavar="RECORDS")
]
CheckpointSeconds = Annotated[
    float | None, option("Save this often.", _SAVING, default="about 60", metavar="SECONDS")
]

Values = Annotated[
    Literal["json", "text"] | None, option("What a record's value is.", _KAFKA, default="json")
]
Partitions = Annotated[
    str | None, option("Such as 0,2 or 0-3; 0/2 and 1/2 are the halves.", _KAFKA, default="all")
]
UntilEnd = Annotated[bool, option("Stop where the topic ends now.", _KAFKA, "--until-end")]
Group = Annotated[str | None, option("Commit offsets to this group, for lag monitors.", _KAFKA)]
SkipLost = Annotated[
    bool, option("Go on if offsets have expired, or the topic is new.", _KAFKA, "--skip-lost")
]
KafkaConfig = Annotated[
    Path | None, option("TLS and SASL settings, in TOML.", _KAFKA, metavar="FILE")
]

Export = Annotated[Path | None, option("Publish snapshots here.", _OUTPUTS, metavar="DIR")]
ExportSeconds = Annotated[
    float | None,
    option("Publish this often.", _OUTPUTS, default="at timed checkpoints", metavar="SECONDS"),
]
ExportUsers = Annotated[
    bool, option("Publish the users' ids and tastes too.", _OUTPUTS, "--export-users")
]
ReplaceExport = Annotated[
    bool,
    option(
        "Take over a folder that holds another model's snapshots.", _OUTPUTS, "--replace-export"
    ),
]
Report = Annotated[
    Path | None, option("At the end, write an HTML report here.", _OUTPUTS, metavar="FILE")
]
Keep = Annotated[int, option("How many snapshots to keep.", _OUTPUTS, min=1)]
Announce = Annotated[str | None, _topic("Tell of each snapshot here.")]
Predictions = Annotated[str | None, _topic("Write each record's prediction here.")]
DeadLetters = Annotated[str | None, _topic("List bad records here, and not in the state folder.")]
Listen = Annotated[
    str | None,
    option("Answer /healthz, /readyz and /metrics here.", _OUTPUTS, metavar="[HOST:]PORT"),
]


def reading(
    format: Format = None,
    encoding: Encoding = "utf-8",
    columns: Columns = None,
    separator: Separator = None,
    sheet: Sheet = None,
    records: Records = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    vocabulary: Vocabulary = None,
) -> None:
    """The options of every command that reads files."""


def asking(
    field: Field = None,
    user: User = None,
    left: Left = None,
    right: Right = None,
    item: Item = None,
    target: Target = None,
) -> None:
    """The fields of a record that is put to a model of any family."""


def voting(
    user: User = None,
    winner: Winner = None,
    loser: Loser = None,
    left: Left = None,
    right: Right = None,
    outcome: Outcome = None,
    ranking: Ranking = None,
    ranks: Ranks = None,
    weight: Weight = None,
) -> None:
    """The fields of a vote or a ranked list."""


def taking(*groups: Callable[..., None]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Make a command's last parameter, such as `**files`, stand for the options of the groups."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        parameters = dict(inspect.signature(command).parameters)
        parameters.popitem()
        for group in groups:
            parameters |= inspect.signature(group).parameters
            command.__annotations__ |= group.__annotations__
        command.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
        return command

    return decorate
