"""Sequential regression estimators, under static regimens."""

from case import STATIC_REGIMENS, make_fit_call, register_workload


@register_workload("ltmle", class_name="LTMLE", target_speedup=10)
@register_workload("sdr", class_name="SDR", target_speedup=10)
@register_workload("survival-curve", class_name="LTMLE", node_count=8, outcome_kind="event", target_speedup=10)
@register_workload("ltmle-in-sample", class_name="LTMLE", n_folds=1)
@register_workload("ltmle-repeated", class_name="LTMLE", outcome_kind="repeated")
@register_workload("ltmle-competing", class_name="LTMLE", outcome_kind="competing")
@register_workload("sdr-survival", class_name="SDR", outcome_kind="event")
def prepare_sequential_fit(case, class_name, node_count=5, outcome_kind="end", **options):
    frame, roles = case.draw_panel_data(node_count, "event" if outcome_kind == "competing" else outcome_kind)
    if outcome_kind == "repeated":
        roles["outcome"] = case.import_object("Repeated")(roles["outcome"])
    if outcome_kind == "competing":
        is_relapse, event_columns = case.draw_bernoulli(0), roles["outcome"]
        roles["outcome"] = {cause: [f"{cause} {column}" for column in event_columns] for cause in ("relapse", "death")}
        for indicator, cause_columns in zip((is_relapse, 1 - is_relapse), roles["outcome"].values(), strict=True):
            frame[cause_columns] = frame[event_columns].mul(indicator, axis=0)
    return make_fit_call(case.make_sequential_estimator(class_name, STATIC_REGIMENS, **options), frame, roles)
