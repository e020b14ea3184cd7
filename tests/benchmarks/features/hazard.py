"""Survival curves under a baseline treatment: hazard-based TMLE, and the isotonic projection."""

import numpy as np
from case import FIT_OPTIONS, STATIC_REGIMENS, register_workload

HAZARD_TMLE = {"survival_model": "hazard", "target_speedup": 10}


def draw_event_times(case, node_count, cause_count):
    """Return a frame of times and event codes, and its column roles. Under half have an event, at any `node_count`."""
    frame = case.draw_covariates()
    baseline, treatment = list(frame), case.draw_bernoulli(0.5 * frame.W0 - 0.4 * frame.W1)
    relative_rates = [np.exp(0.4 * frame.W0 - 0.4 * treatment), np.exp(0.3 * frame.W2 + 0.2 * treatment)]
    event_rates = [0.7 / cause_count * rate for rate in relative_rates[:cause_count]]
    censoring_rate = 0.25 * np.exp(0.2 * frame.W1)
    times = case.rng.exponential(1 / (np.array([censoring_rate, *event_rates]) / node_count))
    frame = frame.assign(A=treatment, time=np.ceil(times.min(axis=0)), event=times.argmin(axis=0))
    return frame, {"time": "time", "event": "event", "treatment": "A", "baseline": baseline}


@register_workload("hazard-per-horizon", **HAZARD_TMLE)
@register_workload("hazard-one-step", targeting="one_step", **HAZARD_TMLE)
@register_workload("hazard-competing-per-horizon", cause_count=2, node_count=4, **HAZARD_TMLE)
@register_workload("hazard-competing-one-step", targeting="one_step", cause_count=2, node_count=4, **HAZARD_TMLE)
@register_workload("isotonic-curve", isotonic=True)
def prepare_survival_curve(case, node_count=8, cause_count=1, **options):
    frame, roles = draw_event_times(case, node_count, cause_count)
    options |= case.make_classifiers("outcome", "treatment", "censoring") | FIT_OPTIONS
    if "isotonic" in options:
        options["pseudo_learner"] = case.make_regressor()
    estimator = case.import_object("LTMLE")(STATIC_REGIMENS, n_folds=5, **options)
    read_data, grid = case.import_object("LongitudinalData").from_time_to_event, list(range(1, node_count + 1))
    return lambda: estimator.fit(read_data(frame, grid=grid, **roles)).to_frame()
