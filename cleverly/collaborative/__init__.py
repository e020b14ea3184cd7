"""Collaborative TMLE: the propensity model is chosen to remove the residual bias of the outcome regression."""

from cleverly.collaborative.ctmle import CTMLE, per_arm_parametric_support
from cleverly.collaborative.derivative import DerivativeRecord
from cleverly.collaborative.outcome_adaptive import AdaptiveRecord, SupportVerdict, uncorrected
from cleverly.collaborative.result import CTMLEResult, logistic_plugin
from cleverly.collaborative.selection import Selection
from cleverly.collaborative.strategies import PropensityArrays

__all__ = [
    "CTMLE",
    "AdaptiveRecord",
    "CTMLEResult",
    "DerivativeRecord",
    "PropensityArrays",
    "Selection",
    "SupportVerdict",
    "logistic_plugin",
    "per_arm_parametric_support",
    "uncorrected",
]
