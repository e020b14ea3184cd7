"""Interventions on the treatment. Each one is evaluated at a node as a `Kernel`, which the estimators consume."""

from cleverly.interventions.density_ratio import DensityRatioMethod, attach_supplied_ratio
from cleverly.interventions.deterministic import DynamicRule, NoIntervention, StaticIntervention, get_trait_name
from cleverly.interventions.incremental import Incremental, IncrementalKernel
from cleverly.interventions.kernel import Intervention, InterventionContext, Kernel, each_node, require_known
from cleverly.interventions.modified_policies import (
    JointPolicy,
    ModifiedPolicy,
    Piecewise,
    Randomizer,
    RiskRatioTilt,
    Scale,
    Shift,
)
from cleverly.interventions.policy_kernel import summarize_policy
from cleverly.interventions.policy_maps import Piece
from cleverly.interventions.regimens import DynamicRegimen, read_regimens
from cleverly.interventions.stochastic import Stochastic
from cleverly.interventions.treatment import (
    Support,
    Treatment,
    check_column_order,
    infer_treated_code,
    read_dose_supports,
)

__all__ = [
    "DensityRatioMethod",
    "DynamicRegimen",
    "DynamicRule",
    "Incremental",
    "IncrementalKernel",
    "Intervention",
    "InterventionContext",
    "JointPolicy",
    "Kernel",
    "ModifiedPolicy",
    "NoIntervention",
    "Piece",
    "Piecewise",
    "Randomizer",
    "RiskRatioTilt",
    "Scale",
    "Shift",
    "StaticIntervention",
    "Stochastic",
    "Support",
    "Treatment",
    "attach_supplied_ratio",
    "check_column_order",
    "each_node",
    "get_trait_name",
    "infer_treated_code",
    "read_dose_supports",
    "read_regimens",
    "require_known",
    "summarize_policy",
]
