"""The protocol of `result.diagnostics`, its report type, and the reports that several estimators share."""

from cleverly.diagnostics.builders import (
    build_balance_report,
    build_learner_report,
    build_nuisance_fit_report,
    build_overlap_report,
    build_policy_report,
    build_score_report,
    build_support_report,
    build_truncation_report,
)
from cleverly.diagnostics.metrics import compute_effective_size
from cleverly.diagnostics.protocol import Diagnostics
from cleverly.diagnostics.report import Report, make_dot_plotter, make_line_plotter

__all__ = [
    "Diagnostics",
    "Report",
    "build_balance_report",
    "build_learner_report",
    "build_nuisance_fit_report",
    "build_overlap_report",
    "build_policy_report",
    "build_score_report",
    "build_support_report",
    "build_truncation_report",
    "compute_effective_size",
    "make_dot_plotter",
    "make_line_plotter",
]
