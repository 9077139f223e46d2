"""How an option is declared.

The command line, the keywords of `streamspec.learn` and of Spark, and the options that a
checkpoint stores are all derived from these declarations. `streamspec --help` reads them, so
nothing here may import NumPy.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any, Literal, get_args, get_origin

MODEL_PANEL = "The model"
RECORDS_PANEL = "Reading records"


@dataclass(frozen=True)
class Option:
    """One option. Its flag is its name with hyphens, unless `flags` says otherwise."""

    name: str
    help: str
    type: Any = None  # on the command line; by default the attribute's annotation, or else str
    default: Any = None  # None stands for the stored model's value, or else for `default_text`
    default_text: str = ""  # for --help
    panel: str | None = MODEL_PANEL  # the section of --help
    flags: tuple[str, ...] = ()
    metavar: str | None = None
    commands: tuple[str, ...] = ()  # those that take it, besides `learn`
    minimum: int | None = None  # of an integer
    needs: str = ""  # another option, without which it means nothing
    source: Literal["files", "kafka"] | None = None  # the only kind of source that it applies to
    holds_many: bool = False  # whether it may name several fields, with commas between them
    parse: Callable[[str], Any] | None = None  # reads the command line's text
    convert: Callable[[str, Any], Any] | None = None  # checks a name's value, and normalises it

    @property
    def flag(self) -> str:
        """The long form on the command line."""
        return flag(self.name)

    @property
    def choices(self) -> tuple[Any, ...]:
        """The values that a `Literal` type allows."""
        literals = [t for t in (self.type, *get_args(self.type)) if get_origin(t) is Literal]
        return get_args(literals[0]) if literals else ()

    def check(self, value: object) -> Any:
        """Return a value in its normal form, or raise `ValueError` or `TypeError`."""
        if value is None and self.default is None:
            return None
        if self.minimum is not None:
            from streamspec.core.settings import check_integer  # which imports NumPy

            check_integer(self.name, value, self.minimum)
        if self.choices and value not in self.choices:
            raise ValueError(f"{self.flag} must be one of {', '.join(map(repr, self.choices))}")
        return self.convert(self.name, value) if self.convert else value


def flag(name: str) -> str:
    """Spell an option's name as the command line does."""
    return "--" + name.replace("_", "-")


def declare(help: str, panel: str | None, default: object = None, **details: Any) -> Any:
    """Declare a dataclass's attribute as an option. The details are those of `Option`."""
    option = Option("", help, default=default, panel=panel, **details)
    return field(default=default, metadata={"option": option})


def declare_field(help: str, default: str | None = None, name: str = "", **details: Any) -> Any:
    """Declare an attribute of `FieldOptions`. Give a `name` if users know it by another."""
    usual: dict[str, Any] = {
        "type": str,
        "default_text": default or "",
        "metavar": "FIELD",
        "commands": ("predict", "evaluate"),
        "convert": _check_field_name,
    }
    option = Option(name, help, panel=RECORDS_PANEL, **usual | details)
    return field(default=default, metadata={"option": option})


def declare_field_list(help: str, default_text: str = "") -> Any:
    """Declare an attribute of `FieldOptions` that holds names of fields, as a line of CSV."""
    return declare_field(
        help,
        type=list[str],
        default_text=default_text,
        commands=(),
        holds_many=True,
        convert=lambda _, names: names if isinstance(names, str) else join_names(names),
    )


def declare_ordered_fields(help: str, **details: Any) -> Any:
    """Declare an attribute of `FieldOptions` that names one field, or several in order."""

    def convert(option: str, names: Any) -> str:
        listed = names if isinstance(names, list | tuple) else [names]
        return ",".join(_check_field_name(option, name) for name in listed)

    return declare_field(help, holds_many=True, convert=convert, **details)


def size_option(name: str, help: str, long_flag: str, default_text: str) -> Option:
    """Return the option -k, which gives the number of components."""
    return Option(
        name,
        f"{help} Or auto.",
        type=Any,
        default_text=default_text,
        flags=("-k", long_flag),
        metavar="K",
        parse=_parse_size,
    )


def options_of(cls: type) -> Mapping[str, Option]:
    """Return the options that a dataclass declares, by attribute."""
    return _collect_options(cls)


@cache  # the server asks for each request
def _collect_options(cls: Any) -> dict[str, Option]:
    options = {}
    for attribute in fields(cls):
        if option := attribute.metadata.get("option"):
            name, kind = option.name or attribute.name, option.type or attribute.type
            options[attribute.name] = replace(option, name=name, type=kind)
    return options


def join_names(names: Iterable[object]) -> str:
    """Write names as a line of CSV.

    >>> join_names(["age", "a,b"])
    '"age","a,b"'
    """
    return ",".join('"' + str(name).replace('"', '""') + '"' for name in names)


def _check_field_name(option: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{option} is the name of a field, as a string, not {value!r}")
    return value


def _parse_size(text: str) -> int | str:
    if text == "auto":
        return text
    if not str(text).removeprefix("-").isdecimal():
        raise ValueError(f"{text!r} is neither a whole number nor auto")
    return int(text)


@dataclass(frozen=True, kw_only=True)
class FieldOptions:
    """The options that say in which fields of a record a task finds its data.

    Each task has a subclass. A checkpoint stores the attributes under their own names, so these
    are part of the file format.
    """

    time: str | None = declare_field(
        "The field of the time, for a half-life in time, a report's dates or experts' features.",
        name="time_field",
        default_text="Kafka's timestamp",
        commands=("report",),
    )
