"""The JSON that an expert snapshot returns."""

from typing import Any, NotRequired

from typing_extensions import TypedDict  # pydantic refuses the standard one before Python 3.12


class ExpertAnswer(TypedDict):
    """The prediction for one row."""

    prediction: float
    """The mean of the row's target."""
    interval: NotRequired[list[float]]
    """The lower and upper ends of the prediction interval, once the model is ready."""
    expert: int | None
    """The id of the row's likeliest expert, or None until the model is ready."""
    experts: NotRequired[dict[int, float]]
    """What each expert predicts, by id."""
    shares: dict[int, float]
    """Each expert's probability before the target is known, the largest first."""
    responsibilities: NotRequired[dict[int, float]]
    """Each expert's probability given the target, if the row has one."""
    log_density: NotRequired[float]
    """The log density of the target, if the row has one: the lower, the more of an anomaly."""
    score: NotRequired[float]
    """The share of ordinary rows that would look less strange, if the row has a target."""
    missing: NotRequired[list[Any]]
    """The features that the row lacks."""
    unknown: NotRequired[list[Any]]
    """The row's categories that the model does not know, which it takes to be average."""


class ConditionSummary(TypedDict):
    """A test of one column. A missing number passes only "missing"."""

    column: Any
    """The column, or a part of a date such as "when@hour"."""
    operator: str
    """For a number "=", "<=", ">", "between" (above the first value, and at most the second),
    "outside", "missing" or "present". For categories "in" or "not in"."""
    values: list[Any]
    """The thresholds or the categories."""


class RuleSummary(TypedDict):
    """When an expert applies."""

    text: str
    """The rule in words."""
    conditions: list[ConditionSummary]
    """All must hold. With none, the rule holds where no other expert's does."""
    accuracy: float
    """The share of the rows that meet the rule which follow the expert."""
    coverage: float
    """The share of the expert's rows that meet the rule."""


class ExpertSummary(TypedDict):
    """One expert's linear model."""

    id: int
    """The expert's id, which it keeps across refreshes."""
    weight: float
    """Its share of the stream."""
    recent_weight: float
    """Its share at present, which on a steady stream is `weight`."""
    rule: RuleSummary | None
    """When it applies, or None if it is the only expert or no short rule tells."""
    equation: str
    """Its long-run line, rounded so that a person can evaluate it."""
    correction: str | None
    """What a drift adds to that at present, in the same form, or None."""
    noise: float
    """The standard deviation of the target around its line."""
    intercept: float
    """Its prediction where every feature is zero."""
    intercept_error: float
    """The standard error of the intercept."""
    coefficients: list[float]
    """Its slopes, in the order of `features`."""
    standard_errors: list[float]
    """The standard errors of the coefficients."""
    varies: list[bool]
    """Whether each feature varies in its rows. If not, its coefficient and error are given as 0."""
    high: list[Any]
    """Features that are high in its rows."""
    low: list[Any]
    """Features that are low in its rows."""


class ExpertDescription(TypedDict):
    """A summary of a mixture of linear experts."""

    n_seen: int
    """The number of records that have been learnt."""
    ready: bool
    """Whether the model has any experts."""
    reason: str
    """Why the model is not ready, or else what the data supports."""
    target: str
    """The name of what is predicted."""
    predicts_as_line: bool
    """Whether predictions come from least squares, since the mixture's are no better."""
    line: str | None
    """That line as an equation, if there are several experts, and otherwise None."""
    level_shift: float
    """By how much a drift has raised the latest predictions, on average."""
    lately: str | None
    """A sentence on how the latest rows differ from the long run, or None if they do not."""
    features: list[Any]
    """Numeric features by their names, and categories as "name=value"."""
    experts: list[ExpertSummary]
    """The experts, the heaviest first."""
