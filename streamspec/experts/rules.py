"""Short rules that say when each expert applies."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, TypeAlias

from streamspec.sketches.encoding import Feature
from streamspec.storage.codec import stored
from streamspec.types import Token

Operator: TypeAlias = Literal[
    "=", "<=", ">", "between", "outside", "in", "not in", "missing", "present"
]


@stored("rule_condition")
@dataclass(frozen=True)
class Condition:
    """A test of one column. A missing number passes only "missing".

    Attributes
    ----------
    column : str
        The column, or a part of a date such as "when@hour".
    operator : str
        For a number, "=", "<=", ">", "between" (above the first value, and at most the second),
        "outside" (the opposite), "missing" or "present". For categories, "in" or "not in".
    values : tuple
        The thresholds or the categories.
    text : str
        The test in words.
    """

    column: Token
    operator: Operator
    values: tuple[float, ...] | tuple[str, ...]
    text: str

    @property
    def features(self) -> list[Feature]:
        """The features that it names."""
        return [(self.column, v) for v in self.values if isinstance(v, str)] or [(self.column,)]


@stored("expert_rule")
@dataclass(frozen=True)
class Rule:
    """When an expert applies. `str` gives it in words, such as "smoker = yes and bmi > 30".

    Attributes
    ----------
    conditions : tuple of Condition
        All must hold. With none, the rule is "otherwise": it holds where no other expert's does.
    accuracy : float
        The share of the rows that meet the rule which follow the expert.
    coverage : float
        The share of the expert's rows that meet the rule.

    Examples
    --------
    >>> str(Rule((Condition("bmi", ">", (30.0,), "bmi > 30"),), accuracy=0.98, coverage=0.95))
    'bmi > 30'
    """

    conditions: tuple[Condition, ...]
    accuracy: float
    coverage: float

    def __str__(self) -> str:
        texts = [condition.text for condition in self.conditions]
        if len(texts) > 1:
            texts = [f"({text})" if " or " in text else text for text in texts]
        return " and ".join(texts) or "otherwise"


def keep_rules(
    rules: tuple[Rule | None, ...], features: Collection[Feature]
) -> tuple[Rule | None, ...]:
    """Drop all the rules if one names another feature, since "otherwise" depends on them all."""
    named = {f for rule in rules if rule for each in rule.conditions for f in each.features}
    return rules if named.issubset(features) else ()
