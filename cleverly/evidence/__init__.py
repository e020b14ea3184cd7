"""The validation harness: declare a study, run its replications, and gate a release on its verdicts.

Every import is lazy, so that the command line starts quickly.
"""

lazy from cleverly.evidence.claims.base import Claim
lazy from cleverly.evidence.claims.primary import Accuracy, Agreement
lazy from cleverly.evidence.claims.properties import Efficiency, Necessity, Probe, Robustness, RootN
lazy from cleverly.evidence.claims.uncertainty import (
    BootstrapInterval,
    Calibration,
    Clusters,
    Overfitting,
    SimultaneousCoverage,
    Testing,
)
lazy from cleverly.evidence.commands.explain import explain
lazy from cleverly.evidence.commands.gate import gate
lazy from cleverly.evidence.commands.judge import judge
lazy from cleverly.evidence.commands.listing import list_studies
lazy from cleverly.evidence.commands.plan import plan
lazy from cleverly.evidence.commands.replay import replay
lazy from cleverly.evidence.commands.report import report
lazy from cleverly.evidence.commands.run import run
lazy from cleverly.evidence.commands.scaffold import copy, init, new
lazy from cleverly.evidence.commands.site import site
lazy from cleverly.evidence.implementations import Estimate, Method
lazy from cleverly.evidence.laws.base import Sampler
lazy from cleverly.evidence.laws.formulas import Table, reading
lazy from cleverly.evidence.laws.law import Law
lazy from cleverly.evidence.laws.nodes import Bernoulli, Beta, Categorical, Computed, Normal, Tilt, Uniform
lazy from cleverly.evidence.laws.plasmode import Plasmode
lazy from cleverly.evidence.laws.targets import mean, odds, projection, share
lazy from cleverly.evidence.r.environment import install_r
lazy from cleverly.evidence.r.function import RFunction
lazy from cleverly.evidence.study import Study
lazy from cleverly.evidence.verdicts import measures
lazy from cleverly.evidence.verdicts.cells import Amendment, Cell, Clause, Reporting

__all__ = [
    "Accuracy",
    "Agreement",
    "Amendment",
    "Bernoulli",
    "Beta",
    "BootstrapInterval",
    "Calibration",
    "Categorical",
    "Cell",
    "Claim",
    "Clause",
    "Clusters",
    "Computed",
    "Efficiency",
    "Estimate",
    "Law",
    "Method",
    "Necessity",
    "Normal",
    "Overfitting",
    "Plasmode",
    "Probe",
    "RFunction",
    "Reporting",
    "Robustness",
    "RootN",
    "Sampler",
    "SimultaneousCoverage",
    "Study",
    "Table",
    "Testing",
    "Tilt",
    "Uniform",
    "copy",
    "explain",
    "gate",
    "init",
    "install_r",
    "judge",
    "list_studies",
    "mean",
    "measures",
    "new",
    "odds",
    "plan",
    "projection",
    "reading",
    "replay",
    "report",
    "run",
    "share",
    "site",
]
