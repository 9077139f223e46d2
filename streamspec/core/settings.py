"""Check an estimator's settings, alone and against another's."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

FREE_SETTINGS = ("seed", "refresh_every", "device")
"""Shards may differ in these and still merge."""


def check_integer(name: str, value: Any, least: int, most: float = np.inf, other: str = "") -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        limits = f"of at least {least}" if most == np.inf else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be an integer {limits}{other}, not {value!r}")


def check_size(name: str, value: Any, most: int) -> None:
    if not (isinstance(value, str) and value == "auto"):
        check_integer(name, value, 1, most, ', or "auto"')


def check_choice(name: str, value: Any, choices: Iterable[Any]) -> None:
    if value not in tuple(choices):
        raise ValueError(f"{name} must be one of {tuple(choices)}, not {value!r}")


def check_mergeable(mine: Any, other: Any) -> None:
    if other is mine:
        raise ValueError("merging an estimator with itself would count its records twice")
    if type(other) is not type(mine):
        raise TypeError(f"cannot merge {type(other).__name__} into {type(mine).__name__}")
    if differences := _differences(mine, other, FREE_SETTINGS):
        raise ValueError(f"cannot merge: {differences}")


def check_resumable(mine: Any, stored: Any) -> None:
    if type(stored) is not type(mine):
        differences = f"it is {type(stored).__name__}, not {type(mine).__name__}"
    else:
        differences = _differences(mine, stored, ("device",))
    if differences:
        raise ValueError(f"the stored model differs: {differences}")


def _differences(mine: Any, other: Any, free: Sequence[str]) -> str:
    return "; ".join(
        f"{name} is {getattr(mine, name)!r} here and {getattr(other, name)!r} there"
        for name in mine._get_params()
        if name not in free and getattr(mine, name) != getattr(other, name)
    )
