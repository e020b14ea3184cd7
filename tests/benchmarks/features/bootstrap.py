"""The bootstrap, and the untargeted baselines, which the peer lacks."""

import numpy as np
from case import POINT_OPTIONS, STATIC_REGIMENS, make_fit_call, register_workload

REPLICATE_COUNT = 500


@register_workload("bootstrap-point", fold_count=1, target_speedup=10)
@register_workload("bootstrap-point-cross-fitted", fold_count=5, target_speedup=10)
@register_workload("bootstrap-point-clusters", fold_count=1, is_clustered=True, target_speedup=10)
def prepare_point_bootstrap(case, fold_count, is_clustered=False):
    frame, roles = case.draw_point_data()
    if is_clustered:
        frame, roles = frame.assign(site=np.arange(case.row_count) // 4), roles | {"id": "site"}
    options = case.make_classifiers("outcome", "treatment") | case.get_fold_options(fold_count) | POINT_OPTIONS
    return make_fit_call(case.import_object("TMLE")(**options, n_bootstrap=REPLICATE_COUNT), frame, roles)


@register_workload("bootstrap-ltmle", class_name="LTMLE", target_speedup=10)
@register_workload("bootstrap-sdr", class_name="SDR", fold_count=5, target_speedup=10)
@register_workload(
    "bootstrap-survival-bca", class_name="LTMLE", outcome_kind="event", interval="bca", target_speedup=10
)
def prepare_sequential_bootstrap(case, class_name, fold_count=1, outcome_kind="end", interval="percentile"):
    frame, roles = case.draw_panel_data(3, outcome_kind)
    options = {"n_folds": fold_count, "n_bootstrap": REPLICATE_COUNT, "bootstrap_interval": interval}
    return make_fit_call(case.make_sequential_estimator(class_name, STATIC_REGIMENS, **options), frame, roles)


@register_workload("g-computation", has_peer=False, class_name="GComputation", nuisances=["outcome"])
@register_workload("ipw", has_peer=False, class_name="IPW", nuisances=["treatment"])
def prepare_point_baseline(case, class_name, nuisances):
    estimator = case.import_object(class_name)(**case.make_classifiers(*nuisances))
    return make_fit_call(estimator, *case.draw_point_data())


@register_workload(
    "g-computation-sequential", has_peer=False, class_name="SequentialGComputation", nuisances=["outcome"]
)
@register_workload("ipw-sequential", has_peer=False, class_name="SequentialIPW", nuisances=["treatment", "censoring"])
def prepare_sequential_baseline(case, class_name, nuisances):
    estimator = case.import_object(class_name)(STATIC_REGIMENS, **case.make_classifiers(*nuisances))
    return make_fit_call(estimator, *case.draw_panel_data(5, "event"))
