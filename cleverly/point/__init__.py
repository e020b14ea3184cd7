"""Estimators for a treatment that is assigned at one time point."""

from cleverly.point.baselines import IPW, GComputation
from cleverly.point.reading import Predictions
from cleverly.point.result import TMLEResult
from cleverly.point.tmle import TMLE

__all__ = ["IPW", "TMLE", "GComputation", "Predictions", "TMLEResult"]
