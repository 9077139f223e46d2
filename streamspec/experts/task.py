"""The task of learning a mixture of linear regressions, as the registry describes it."""

from dataclasses import dataclass
from typing import Literal

from streamspec.core.options import (
    FieldOptions,
    Option,
    declare_field,
    declare_field_list,
    size_option,
)
from streamspec.core.registry import Method, ReportSection, Task

SPECTRAL_EXPERTS = "streamspec.experts.estimator:SpectralExperts"


@dataclass(frozen=True, kw_only=True)
class RowOptions(FieldOptions):
    """Which of a row's columns are the target and the features."""

    target: str | None = declare_field(
        "The number to predict.", default_text="target", commands=("predict", "evaluate", "report")
    )
    features: str | None = declare_field_list("Use just these, such as age,city.", "all but id")
    ignore: str | None = declare_field_list("Leave these out.")
    categorical: str | None = declare_field_list(
        "These hold categories, even if they look like numbers or ids."
    )


EXPERTS = Task(
    help="Learn the linear models that the rows of a table mix, and print them.",
    noun="expert",
    methods={
        "centred": Method(SPECTRAL_EXPERTS, {"method": "centred"}),
        "nuclear": Method(SPECTRAL_EXPERTS, {"method": "nuclear"}),
    },
    method_help="Regress moments plainly, or under nuclear norms.",
    size=size_option("n_experts", "The most lines to find.", "--experts", "3"),
    settings=(
        Option("solver", "For --method nuclear.", Literal["admm", "cvxpy"], default_text="admm"),
        Option(
            "max_features",
            "The most features to keep, with each category.",
            int,
            default_text="256",
        ),
        Option(
            "follow_drift",
            "Correct the predictions by the latest rows. Not for a table that is merely sorted.",
            bool | None,
            default_text="follow",
            flags=("--follow-drift/--no-follow-drift",),
        ),
        Option(
            "false_alarm_rate",
            "Alerts per record that chance may raise. 0 for no alerts.",
            float,
            default_text="5e-5",
        ),
    ),
    follows_drift=True,
    field_options=RowOptions,
    fields="streamspec.records.rows:RowFields",
    question="streamspec.records.rows:ExpertQuestion",
    answer="streamspec.experts.answers:ExpertAnswer",
    description="streamspec.experts.answers:ExpertDescription",
    example_question={"age": 41, "city": "Lyon", "target": 1250.0},
    display="streamspec.cli.experts:draw_experts",
    report=ReportSection(
        "streamspec.report.experts:section", shows_records=True, needs_targets=True
    ),
    scorer="streamspec.evaluation.predictions:RowScorer",
)
