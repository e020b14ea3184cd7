"""Sensitivity analyses: how strong a violation of an assumption must be to change a conclusion."""

from cleverly.sensitivity.omitted_variable import OMITTED_VARIABLE_ELEMENTS, OmittedVariableBound
from cleverly.sensitivity.refutation import Refutation
from cleverly.sensitivity.thresholds import LOG_RATIO_PER_SD, EValue, TippingPoint, e_value, find_nearest_root

__all__ = [
    "LOG_RATIO_PER_SD",
    "OMITTED_VARIABLE_ELEMENTS",
    "EValue",
    "OmittedVariableBound",
    "Refutation",
    "TippingPoint",
    "e_value",
    "find_nearest_root",
]
