"""Start a model from the options, or check them against the one that is stored."""

import inspect
import re
from dataclasses import asdict, dataclass, field, replace
from datetime import timedelta
from typing import Any

import streamspec
from streamspec.daemon.options import flag
from streamspec.solvers.device import choose
from streamspec.text.tokenizer import Tokenizer

METHODS: dict[str, dict[str, tuple[str, dict[str, str]]]] = {
    "topics": {
        "anchor": ("AnchorTopics", {}),
        "tensor": ("TensorTopics", {"prior": "dirichlet"}),
        **{p: ("TensorTopics", {"prior": p}) for p in ("single", "stable", "inverse_gaussian")},
        "network": ("NetworkTopics", {}),  # before the class that it extends
        "sparse": ("SparseTopics", {}),
        "persistent": ("PersistentTopics", {}),
        "nmf": ("OnlineNMF", {}),
    },
    "rankings": {name: ("MixedRankings", {"method": name}) for name in ("tensor", "novel_pairs")},
    "ratings": {"tensor": ("RatingRanker", {})},
    "experts": {name: ("SpectralExperts", {"method": name}) for name in ("centred", "nuclear")},
}
"""The estimator and settings that each name stands for. A family's first is its default."""
UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "y": 31_557_600}


def parse_half_life(text: str | None) -> int | timedelta | None:
    """
    >>> parse_half_life("5000"), parse_half_life("1.5d")
    (5000, datetime.timedelta(days=1, seconds=43200))
    """
    if text is None or text.isdecimal():
        return None if text is None else int(text)
    if match := re.fullmatch(r"(\d{1,6}(?:\.\d+)?)([smhdwy])", text):
        return timedelta(seconds=float(match[1]) * UNITS[match[2]])
    raise ValueError(
        f"--half-life takes a number of records, or a time in {', '.join(UNITS)} such as 7d, "
        f"not {text!r}"
    )


def tokenizer_of(model: Any) -> Tokenizer:
    if not isinstance(model.tokenizer, Tokenizer):
        raise ValueError(
            "this model learnt from word counts, and how to split text as they were split is "
            "unknown: use it from Python, or learn with tokenizer=streamspec.Tokenizer()"
        )
    return model.tokenizer


@dataclass(frozen=True)
class Asked:
    """The options as given: None means the stored value, or else the default."""

    family: str
    method: str | None = None
    model: dict[str, Any] = field(default_factory=dict)
    tokenizer: dict[str, Any] = field(default_factory=dict)
    device: str | None = None

    def __post_init__(self) -> None:
        try:
            choose(self.device or "cpu", 0)
        except RuntimeError as error:
            raise ValueError(error) from error

    def estimator(self, stored: Any) -> Any:
        return self._new() if stored is None else self._checked(stored)

    def _new(self) -> Any:
        method = self.method or next(iter(METHODS[self.family]))
        name, fixed = METHODS[self.family][method]
        kind = getattr(streamspec, name)
        settings = self._settings(kind, method) | _given({"device": self.device}) | fixed
        if _takes(kind, "tokenizer"):
            settings["tokenizer"] = Tokenizer(**_given(self.tokenizer))
        return kind(**settings)

    def _settings(self, kind: type, method: str) -> dict[str, Any]:
        """The options that were given, under the estimator's names for them."""
        settings = _given(self.model)
        if "n_topics" in settings and _takes(kind, "n_components"):
            settings["n_components"] = settings.pop("n_topics")
        for name in settings:
            if not _takes(kind, name):
                raise ValueError(f"{flag(name)} does not apply to --method {method}")
        if _given(self.tokenizer) and not _takes(kind, "tokenizer"):
            raise ValueError(f"--method {method} splits at white space, and has no word options")
        return settings

    def _checked(self, model: Any) -> Any:
        if model.family != self.family:
            raise ValueError(f"the stored model is of {model.family}: use another --state")
        method = next(
            name
            for name, (kind, fixed) in METHODS[self.family].items()
            if isinstance(model, getattr(streamspec, kind)) and fixed.items() <= vars(model).items()
        )
        stored, wanted = vars(model) | {"method": method}, _given({"method": self.method})
        if self.method in (None, method):
            wanted |= self._settings(type(model), method)
        wanted |= {name: value for name, value in _given(self.model).items() if name in stored}
        if _takes(type(model), "tokenizer"):
            stored |= asdict(tokenizer_of(model))
            wanted |= asdict(replace(model.tokenizer, **_given(self.tokenizer)))
        differences = [
            f"{name} is {stored[name]!s:.80}, not {value!s:.80}"
            for name, value in wanted.items()
            if value != stored[name]
        ]
        if differences:
            raise ValueError(
                f"the stored model differs: {'; '.join(differences)}. "
                "Leave those options out, or use another --state"
            )
        return model


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _takes(kind: type, name: str) -> bool:
    return name in inspect.signature(kind).parameters
