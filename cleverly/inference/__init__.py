"""Inference from influence curves, the base class of every estimator, and the result that it returns."""

from cleverly.inference.bands import Band
from cleverly.inference.contrasts import Contrast, difference, identity, odds_ratio, ratio
from cleverly.inference.estimate import Estimate
from cleverly.inference.estimates import Estimates
from cleverly.inference.estimator import Estimator
from cleverly.inference.intervals import InferenceOptions, Interval
from cleverly.inference.result import EstimatorResult
from cleverly.inference.validation_status import FitTraits

__all__ = [
    "Band",
    "Contrast",
    "Estimate",
    "Estimates",
    "Estimator",
    "EstimatorResult",
    "FitTraits",
    "InferenceOptions",
    "Interval",
    "difference",
    "identity",
    "odds_ratio",
    "ratio",
]
