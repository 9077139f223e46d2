"""Check an estimator's settings, alone and against another's."""

from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from river import base

CHANGEABLE_SETTINGS = ("device", "false_alarm_rate", "follow_drift", "target", "moment")
"""A run may go on from a stored model that differs in these."""
FREE_SETTINGS = ("seed", "refresh_every", *CHANGEABLE_SETTINGS)
"""Shards may differ in these and still merge."""


def check_integer(
    name: str, value: object, low: int, high: float = np.inf, other: str = ""
) -> None:
    """Require an integer within limits. `other` names an alternative, for the message."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        limits = f"of at least {low}" if high == np.inf else f"from {low} to {high:,}"
        raise ValueError(f"{name} must be an integer {limits}{other}, not {value!r}")


def check_size(name: str, value: object, high: int) -> None:
    """Require a number of components, or "auto"."""
    if not (isinstance(value, str) and value == "auto"):
        check_integer(name, value, 1, high, ', or "auto"')


def check_rate(name: str, value: object, high: float) -> None:
    """Require a number from 0 to a limit."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= high:
        raise ValueError(f"{name} must be a number from 0 to {high}, not {value!r}")


def check_choice(name: str, value: object, choices: Iterable[Any]) -> None:
    """Require one of the choices."""
    if value not in tuple(choices):
        raise ValueError(f"{name} must be one of {tuple(choices)}, not {value!r}")


def check_mergeable(mine: base.Estimator, other: base.Estimator) -> None:
    """Require another estimator of the same class, and of the same settings but the free ones."""
    if other is mine:
        raise ValueError("merging an estimator with itself would count its records twice")
    if type(other) is not type(mine):
        raise TypeError(f"cannot merge {type(other).__name__} into {type(mine).__name__}")
    if differences := _differences(mine, other, FREE_SETTINGS):
        raise ValueError(f"cannot merge: {differences}")


def check_resumable(mine: base.Estimator, stored: base.Estimator) -> None:
    """Require a stored estimator of the same class, whose fixed settings are the same."""
    if type(stored) is not type(mine):
        differences = f"it is {type(stored).__name__}, not {type(mine).__name__}"
    else:
        differences = _differences(mine, stored, CHANGEABLE_SETTINGS)
    if differences:
        raise ValueError(f"the stored model differs: {differences}")


def _differences(mine: base.Estimator, other: base.Estimator, free: Sequence[str]) -> str:
    return "; ".join(
        f"{name} is {getattr(mine, name)!r} here and {getattr(other, name)!r} there"
        for name in mine._get_params()
        if name not in free and getattr(mine, name) != getattr(other, name)
        if not (callable(getattr(mine, name)) or callable(getattr(other, name)))  # none is saved
    )
