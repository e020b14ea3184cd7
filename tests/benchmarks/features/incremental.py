"""Incremental propensity score interventions and marginal structural models."""

from importlib import import_module

import numpy as np
from case import make_fit_call, register_workload

ODDS_MULTIPLIERS = {f"odds x{delta}": delta for delta in (0.25, 0.5, 1, 2, 4)}
INITIATION_REGIMENS = {"never": (0, 0, 0), "late": (0, 0, 1), "early": (0, 1, 1), "always": (1, 1, 1)}


def make_incremental_interventions(case):
    return [case.import_object("Incremental")(float(delta), label) for label, delta in ODDS_MULTIPLIERS.items()]


def build_msm_design(label, horizon, baseline):
    dose = np.log(ODDS_MULTIPLIERS[label]) if label in ODDS_MULTIPLIERS else sum(INITIATION_REGIMENS[label][:horizon])
    return np.column_stack([np.ones(len(baseline)), np.full(len(baseline), dose), baseline["W0"]])


@register_workload("ipsi", target_speedup=10)
@register_workload("ipsi-in-sample", n_folds=1, target_speedup=10)
@register_workload("ipsi-point", node_count=1, target_speedup=10)
@register_workload("ipsi-survival", outcome_kind="event", target_speedup=10)
@register_workload("ipsi-repeated", node_count=3, outcome_kind="repeated", target_speedup=10)
def prepare_ipsi(case, node_count=5, outcome_kind="end", **options):
    frame, roles = case.draw_panel_data(node_count, outcome_kind)
    if outcome_kind == "repeated":
        roles["outcome"] = case.import_object("Repeated")(roles["outcome"])
    estimator = case.make_sequential_estimator("IPSI", make_incremental_interventions(case), **options)
    return make_fit_call(estimator, frame, roles)


@register_workload("ipsi-three-levels", target_speedup=10)
def prepare_three_level_ipsi(case):
    frame, roles = case.draw_panel_data(3)
    treatments = {name: frame[name] * (1 + case.draw_bernoulli(0.3 * frame["W1"])) for name in roles["treatment"]}
    regimens = [
        case.import_object("Incremental")({2: float(delta)}, label) for label, delta in ODDS_MULTIPLIERS.items()
    ]
    return make_fit_call(case.make_sequential_estimator("IPSI", regimens), frame.assign(**treatments), roles)


@register_workload("msm-ltmle", class_name="LTMLE", target_speedup=10)
@register_workload("msm-ltmle-in-sample", class_name="LTMLE", n_folds=1, target_speedup=10)
@register_workload(
    "msm-ltmle-logit-survival", class_name="LTMLE", link="logit", outcome_kind="event", target_speedup=10
)
@register_workload("msm-sdr", class_name="SDR", target_speedup=10)
@register_workload("msm-ipsi", class_name="IPSI", link="log", target_speedup=10)
def prepare_msm(case, class_name, link="identity", outcome_kind="end", **options):
    frame, roles = case.draw_panel_data(3, outcome_kind)
    if class_name == "IPSI":
        regimens = make_incremental_interventions(case)
    elif case.row_count >= 2000:
        regimens = INITIATION_REGIMENS
    else:  # at 200 rows, too few units follow a regimen that switches treatment
        regimens = {label: INITIATION_REGIMENS[label] for label in ("never", "always")}
    msm_class = import_module("cleverly.msm" if case.is_peer else "cleverly").MSM
    msm = msm_class(build_msm_design, ("intercept", "dose", "W0"), link=link, design_kind="known")
    return make_fit_call(case.make_sequential_estimator(class_name, regimens, msm=msm, **options), frame, roles)
