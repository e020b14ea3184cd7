"""Estimators for treatments given over time, and for outcomes measured over time."""

from cleverly.interventions import DynamicRegimen, Incremental, each_node
from cleverly.longitudinal.core.trace import Convergence
from cleverly.longitudinal.core.working_model import MSM
from cleverly.longitudinal.data import LongitudinalData, Repeated
from cleverly.longitudinal.estimators.baselines import SequentialGComputation, SequentialIPW
from cleverly.longitudinal.estimators.ipsi import IPSI
from cleverly.longitudinal.estimators.ltmle import LTMLE
from cleverly.longitudinal.estimators.sdr import SDR
from cleverly.longitudinal.results.incremental import IncrementalResult
from cleverly.longitudinal.results.result import LongitudinalResult, MSMResult, constant_node_parameters

__all__ = [
    "IPSI",
    "LTMLE",
    "MSM",
    "SDR",
    "Convergence",
    "DynamicRegimen",
    "Incremental",
    "IncrementalResult",
    "LongitudinalData",
    "LongitudinalResult",
    "MSMResult",
    "Repeated",
    "SequentialGComputation",
    "SequentialIPW",
    "constant_node_parameters",
    "each_node",
]
