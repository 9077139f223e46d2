"""What every solver returns."""

from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

T = TypeVar("T", covariant=True)

Status = Literal["solved", "inexact", "deficient"]


@dataclass(frozen=True)
class Solution(Generic[T]):
    """The best value found, whether or not the solver got all the way.

    The status is "inexact" when the steps ran out first, and "deficient" when the input holds
    fewer components than were asked for. Each solver says what its residual measures.
    """

    value: T
    status: Status
    residual: float
