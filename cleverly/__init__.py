"""Targeted-learning estimators, and a harness that validates any estimator by simulation.

The imports are lazy, so importing the package loads no numerical library.
"""

lazy from cleverly.availability import available_methods
lazy from cleverly.collaborative import CTMLE, PropensityArrays, logistic_plugin
lazy from cleverly.exceptions import (
    CapabilityError,
    CleverlyError,
    ConvergenceWarning,
    DataError,
    DataWarning,
    DeclarationError,
    EvidenceError,
    ParameterSpaceWarning,
    RunError,
    SparseInfluenceWarning,
)
lazy from cleverly.longitudinal import (
    IPSI,
    LTMLE,
    MSM,
    SDR,
    DynamicRegimen,
    Incremental,
    LongitudinalData,
    Repeated,
    SequentialGComputation,
    SequentialIPW,
)
lazy from cleverly.point import IPW, TMLE, GComputation, Predictions
lazy from cleverly.serialization import load

__all__ = [
    "CTMLE",
    "IPSI",
    "IPW",
    "LTMLE",
    "MSM",
    "SDR",
    "TMLE",
    "CapabilityError",
    "CleverlyError",
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "DeclarationError",
    "DynamicRegimen",
    "EvidenceError",
    "GComputation",
    "Incremental",
    "LongitudinalData",
    "ParameterSpaceWarning",
    "Predictions",
    "PropensityArrays",
    "Repeated",
    "RunError",
    "SequentialGComputation",
    "SequentialIPW",
    "SparseInfluenceWarning",
    "available_methods",
    "load",
    "logistic_plugin",
]
