"""Modified treatment policies, for longitudinal and point treatments."""

from functools import partial

import numpy as np
from case import FIT_OPTIONS, make_fit_call, register_workload

register_policy_workload = partial(register_workload, target_speedup=10)


def make_policy(case, policy_kind, node):
    shift = case.import_object("Shift")(0.3, cap=2.0)
    if policy_kind == "dose":
        return shift
    tilt = case.import_object("RiskRatioTilt")(0.7)
    if policy_kind == "tilt":
        return tilt
    return case.import_object("JointPolicy")("policy", {f"A{node}": tilt, f"D{node}": shift}, policy_kind="known")


def get_treatment_columns(policy_kind, node):
    return {"tilt": f"A{node}", "dose": f"D{node}", "vector": [f"A{node}", f"D{node}"]}[policy_kind]


def draw_dose_panel(case, node_count):
    frame, roles = case.draw_panel_data(node_count)
    doses = {
        f"D{node}": 0.4 * frame[f"L{node}"] + 0.3 * frame[f"A{node}"] + case.rng.normal(size=case.row_count)
        for node in range(node_count)
    }
    return frame.assign(**doses), roles


@register_policy_workload("policy-ltmle-classifier", class_name="LTMLE", policy_kind="dose")
@register_policy_workload("policy-ltmle-density", class_name="LTMLE", policy_kind="dose", ratio="density")
@register_policy_workload("policy-ltmle-tilt", class_name="LTMLE", policy_kind="tilt")
@register_policy_workload("policy-ltmle-vector-classifier", class_name="LTMLE", policy_kind="vector")
@register_policy_workload("policy-ltmle-vector-density", class_name="LTMLE", policy_kind="vector", ratio="density")
@register_policy_workload("policy-sdr-classifier", class_name="SDR", policy_kind="dose")
@register_policy_workload("policy-sdr-density", class_name="SDR", policy_kind="dose", ratio="density")
def prepare_longitudinal_policy(case, class_name, policy_kind, ratio="classifier", node_count=3):
    frame, roles = draw_dose_panel(case, node_count)
    roles["treatment"] = [get_treatment_columns(policy_kind, node) for node in range(node_count)]
    roles["continuous_treatment"] = [f"D{node}" for node in range(node_count) if policy_kind != "tilt"]
    policies = tuple(make_policy(case, policy_kind, node) for node in range(node_count))
    regimens = {"policy": case.import_object("DynamicRegimen")("policy", policies)}
    return make_fit_call(case.make_sequential_estimator(class_name, regimens, ratio=ratio), frame, roles)


@register_policy_workload("policy-point-classifier", ratio="classifier")
@register_policy_workload("policy-point-density", ratio="density")
def prepare_point_policy(case, ratio):
    frame, roles = case.draw_point_data()
    frame["A"] = frame["A"] / 2 + np.asarray(0.4 * frame["W0"]) + case.rng.normal(size=case.row_count)
    roles |= {"treatment_kind": "continuous"} if case.is_peer else {"continuous_treatment": True}
    policies = [case.import_object("Shift")(delta, cap=2.5) for delta in (0.2, 0.5)]
    options = case.make_classifiers("outcome", "treatment") | FIT_OPTIONS
    estimator = case.import_object("TMLE")(policies=policies, ratio=ratio, n_folds=10, **options)
    if case.is_peer:
        return lambda: estimator.fit(frame, **roles).single().to_frame()
    return make_fit_call(estimator, frame, roles)
