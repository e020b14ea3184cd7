"""The strategies of collaborative TMLE that select a propensity model."""

from case import FIT_OPTIONS, make_fit_call, register_workload


@register_workload("ctmle-greedy", strategy="greedy", target_speedup=20)
@register_workload("ctmle-greedy-cross-fitted", strategy="greedy", fold_count=5)
@register_workload("ctmle-greedy-arms", strategy="greedy", has_three_arms=True)
@register_workload("ctmle-greedy-weighted-missing", strategy="greedy", has_missing_outcomes=True)
@register_workload("ctmle-ordered", strategy="ordered")
@register_workload("ctmle-ordered-patience", strategy="ordered", patience=2)
@register_workload("ctmle-ordered-correlation", strategy="ordered", preorder="partial_correlation")
@register_workload("ctmle-discrete", strategy="discrete")
@register_workload("ctmle-lasso", strategy="lasso", target_speedup=10)
@register_workload("ctmle-lasso-arms", strategy="lasso", has_three_arms=True)
@register_workload("ctmle-learners", strategy="learners")
def prepare_selector(case, strategy, fold_count=1, has_three_arms=False, has_missing_outcomes=False, **options):
    from sklearn.dummy import DummyClassifier

    frame, roles = case.draw_point_data()
    covariates, nuisances = roles["covariates"], ["outcome", "treatment"]
    if has_three_arms:
        frame["A"] += case.draw_bernoulli(0.4 * frame.W1)
    if has_missing_outcomes:
        observed = case.draw_bernoulli(1.5 + 0.4 * frame.W1)
        frame = frame.assign(Delta=observed, Y=frame.Y.where(observed == 1), w=case.rng.uniform(1, 3, case.row_count))
        roles |= {"delta": "Delta", "weights": "w"}
        nuisances.append("missingness")
    if strategy == "discrete":
        options["candidates"] = [[], covariates[:1], covariates[:2], covariates[:3], covariates]
    if strategy == "learners":
        is_built_in = not case.is_peer and case.learner_kind == "built-in"
        constant_learner = case.make_learner("Constant") if is_built_in else DummyClassifier()
        options["treatment_candidates"] = [constant_learner, case.make_classifier()]
    options |= case.make_classifiers(*nuisances) | case.get_fold_options(fold_count) | FIT_OPTIONS
    return make_fit_call(case.import_object("CTMLE")(strategy=strategy, estimands=("ate",), **options), frame, roles)


@register_workload("ctmle-logistic-plugin", uses_learners=False)
def prepare_logistic_plugin(case):
    frame, roles = case.draw_point_data()
    options = case.make_classifiers("outcome", "treatment") | case.get_fold_options(1)
    options |= {"candidates": [roles["covariates"][:3]], "random_state": 0}
    result = case.import_object("CTMLE")(strategy="discrete", estimands=("ate",), **options).fit(frame, **roles)
    if case.is_peer:
        result = result.single()
    logistic_plugin = case.import_object("logistic_plugin")
    return lambda: logistic_plugin(result)
